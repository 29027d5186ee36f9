"""`biolanes hmmscan` on public data, beside HMMER 3.4 and pyhmmer.

Every figure is of a whole process, and all scan files that HMMER pressed. All three write --domtblout; HMMER and
biolanes also write the main text with its alignments, which pyhmmer can't.
"""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from cases._hmmer import DATABASE, MANY, PROTEOME, Libraries, hmmer
from cases.hmmscan import scans
from harness import Rows, Setting, compete, measure, table

SCANS = [  # the least gain, the library and the queries
    (4, MANY, PROTEOME),
    (0, MANY, "seq/query500.fa"),
    (0, "hmm/abmotifs.hmm", DATABASE),
    (0, "hmm2/RREFam.hmm2", PROTEOME),
]


def pressed(inputs: Libraries, name: str) -> Path:
    path = Path(shutil.copy(inputs.real(name)(), inputs.setting.scratch / "library.hmm"))
    measure([hmmer("hmmpress"), "-f", path])
    return path


@table("Scan | Threads | HMMER (s) | pyhmmer (s) | biolanes (s) | Gain on the faster")
def speed(setting: Setting) -> Rows:
    inputs = Libraries(setting)
    for target, models, sequences in SCANS:
        for threads in sorted({1, setting.threads}):
            trial = scans(replace(setting, threads=threads), partial(pressed, inputs, models), inputs.real(sequences))
            outcome = compete(trial, rounds=setting.rounds)
            yield [
                f"{Path(models).stem} x {Path(sequences).stem}",
                threads,
                *outcome.seconds(),
                outcome.verdict(target),
            ]
