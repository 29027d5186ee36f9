"""`biolanes hmm2search` and `hmm2pfam` on public data, beside HMMER 2.3.2 (Debian's hmmer2).

Every figure is of a whole process on one thread, with the full output, alignments included.
"""

from dataclasses import replace
from functools import partial

from cases._hmmer import DATABASE, KINASE, MANY, PROTEOME, Libraries
from cases.hmmer2 import as_command
from harness import Rows, Setting, compete, instruction_set, table

JOBS = {  # the least gain with AVX-512, the program, its files and its options
    "515 nodes x database": (30, "hmm2search", "hmm2/trp_5_FDH.hmm2", DATABASE),
    "243 nodes x database": (30, "hmm2search", "hmm2/Thioesterase.hmm2", DATABASE),
    "Pkinase (260 nodes, over 400 hits) x database": (30, "hmm2search", KINASE, DATABASE),
    "20 nodes x database": (0, "hmm2search", "hmm2/class1.hmm2", DATABASE),
    "`--forward`, 243 nodes x proteome": (0, "hmm2search", "hmm2/Thioesterase.hmm2", PROTEOME, "--forward"),
    "179 models x 45 globins": (0, "hmm2pfam", MANY, "seq/globins45.fa"),
    "179 models x one protein of 2,554 residues": (0, "hmm2pfam", MANY, "seq/7LESS_DROME"),
    "10 models x proteome, where every pair is reported": (0, "hmm2pfam", "hmm2/RREFam.hmm2", PROTEOME),
}


@table("Job | HMMER (s) | biolanes (s) | Gain")
def speed(setting: Setting) -> Rows:
    setting = replace(setting, threads=1)
    inputs = Libraries(setting)
    is_wide = instruction_set().startswith("avx512")
    for shape, (target, program, models, sequences, *switches) in JOBS.items():
        converted = partial(inputs.library, 179 if models == MANY else 1, "hmmer2", models)
        files = inputs.real(models) if models.endswith(".hmm2") else converted, inputs.real(sequences)
        outcome = compete(as_command(setting, program, *files, *switches), rounds=setting.rounds)
        yield [f"{program}, {shape}", *outcome.seconds(), outcome.verdict(target if is_wide else 0)]
