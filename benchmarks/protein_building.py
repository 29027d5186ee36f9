"""hmmbuild, hmmalign, phmmer and jackhmmer on public data, beside HMMER 3.4 and pyhmmer, as a Markdown table.

    python benchmarks/protein_building.py [--data FOLDER] [--threads 1,2] [--rounds N] [--queries N] [COMMAND ...]

Every figure is of a whole process. Programs take turns, and the best time of each counts. HMMER and biolanes write
their main text too, which pyhmmer can't. The exit status is 1 if an output differs or a target is missed.
"""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cases._hmmer import Job, content, hmmer, report, texts_of
from cases.building import SEEDS, Families, commands
from harness import Setting, measure
from protein import DATABASE, KINASE, parser_for

COMMANDS = ("hmmbuild", "hmmalign", "phmmer", "jackhmmer")


def kinases(inputs: Families) -> list[str]:
    """The database's, ten times over."""
    database = inputs.real(DATABASE)()
    found = inputs.setting.scratch / "found"
    measure([hmmer("hmmsearch"), "-o", os.devnull, "--tblout", found, inputs.real(KINASE)(), database])
    names = {line.split()[0] for line in content(found).decode().splitlines()}
    return [text for name, text in texts_of(database).items() if name in names] * 10


def queries(inputs: Families, count: int) -> Path:
    every = list(texts_of(inputs.real("seq/query500.fa")()).values())
    return inputs.made("queries.fa", lambda _: every[::-1][:: len(every) // count][:count])()


def main() -> None:
    parser = parser_for(__doc__, COMMANDS)
    parser.add_argument("--queries", type=int, help="up to 500 (default: 20 for phmmer, 10 for jackhmmer)")
    options = parser.parse_args()

    def jobs(setting: Setting) -> Iterator[Job]:
        inputs = Families(setting)
        every = {
            "hmmbuild": (f"{8 * len(SEEDS)} Pfam seeds", 2, partial(inputs.seeds, 8)),
            "hmmalign": ("whole kinases", 4, inputs.real(KINASE), inputs.made("kinases.fa", lambda _: kinases(inputs))),
        }
        for name, count in ("phmmer", options.queries or 20), ("jackhmmer", options.queries or 10):
            every[name] = f"{count} proteins x uniprot20k", 4, partial(queries, inputs, count), inputs.real(DATABASE)
        for name in options.cases or COMMANDS:
            shape, target, *files = every[name]
            yield Job(f"{name}, {shape}", partial(commands, setting, name, files), target)

    sys.exit(not report("Building and aligning", options, jobs))


if __name__ == "__main__":
    main()
