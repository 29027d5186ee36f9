"""hmmbuild, hmmalign, phmmer and jackhmmer on public data, beside HMMER 3.4 and pyhmmer.

Every figure is of a whole process. HMMER and biolanes write their main text too, which pyhmmer can't.
"""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from cases._hmmer import DATABASE, KINASE, content, hmmer, texts_of
from cases._proteins import Maker
from cases.building import SEEDS, Families, commands
from harness import Rows, Setting, compete, measure, table

HEADING = "Job | Threads | HMMER (s) | pyhmmer (s) | biolanes (s) | Gain on the faster"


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


def raced(setting: Setting, program: str, shape: str, target: float, *files: Maker) -> Rows:
    for threads in sorted({1, setting.threads}):
        outcome = compete(commands(replace(setting, threads=threads), program, list(files)), rounds=setting.rounds)
        yield [f"{program}, {shape}", threads, *outcome.seconds(), outcome.verdict(target)]


@table(HEADING)
def searches(setting: Setting) -> Rows:
    inputs = Families(setting)
    for program, count in ("phmmer", 20), ("jackhmmer", 10):
        yield from raced(
            setting, program, f"{count} proteins", 4, partial(queries, inputs, count), inputs.real(DATABASE)
        )


@table(HEADING)
def models(setting: Setting) -> Rows:
    inputs = Families(setting)
    yield from raced(setting, "hmmbuild", f"{len(SEEDS)} Pfam seeds 8 times over", 2, partial(inputs.seeds, 8))
    sequences = inputs.made("kinases.fa", lambda _: kinases(inputs))
    yield from raced(
        setting, "hmmalign", "Pkinase and 430 whole kinases 10 times over", 4, inputs.real(KINASE), sequences
    )
