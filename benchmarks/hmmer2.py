"""`biolanes hmm2search` and `hmm2pfam` on public data, beside HMMER 2.3.2 (Debian's hmmer2), as a Markdown table.

    python benchmarks/hmmer2.py [--data FOLDER] [--also MODEL SEQUENCES] [CASE ...]

Every figure is of a whole process with the full output, alignments included. The exit status is 1 if a line differs or
a target is missed.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cases._hmmer import Job, Libraries, report
from cases.hmmer2 import as_command
from harness import Setting
from protein import DATABASE, KINASE, MANY, PROTEOME, parser_for

CASES = {
    "short": (0, "hmm2search", "hmm2/class1.hmm2", DATABASE),
    "medium": (30, "hmm2search", "hmm2/Thioesterase.hmm2", DATABASE),
    "long": (30, "hmm2search", "hmm2/trp_5_FDH.hmm2", DATABASE),
    "many-hits": (30, "hmm2search", KINASE, DATABASE),
    "one-protein": (0, "hmm2pfam", MANY, "seq/7LESS_DROME"),
    "few-proteins": (0, "hmm2pfam", MANY, "seq/globins45.fa"),
    "all-hit": (0, "hmm2pfam", "hmm2/RREFam.hmm2", PROTEOME),
    "forward": (0, "hmm2search", "hmm2/Thioesterase.hmm2", PROTEOME, "--forward"),
}


def main() -> None:
    parser = parser_for(__doc__, CASES)
    parser.add_argument("--also", nargs=2, action="append", default=[], metavar=("MODEL", "SEQUENCES"))
    parser.set_defaults(threads=[1], rounds=1)
    options = parser.parse_args()

    def jobs(setting: Setting) -> Iterator[Job]:
        inputs = Libraries(setting)
        for case in options.cases or CASES:
            target, program, models, sequences, *switches = CASES[case]
            converted = partial(inputs.library, 179 if models == MANY else 1, "hmmer2", models)
            files = inputs.real(models) if models.endswith(".hmm2") else converted, inputs.real(sequences)
            name = " ".join([program, *switches, Path(models).stem, "x", Path(sequences).stem])
            yield Job(name, partial(as_command, setting, program, *files, *switches), target)
        for paths in options.also:
            yield Job(
                " x ".join(paths), partial(as_command, setting, "hmm2search", *(partial(Path, each) for each in paths))
            )

    sys.exit(not report("HMMER 2", options, jobs))


if __name__ == "__main__":
    main()
