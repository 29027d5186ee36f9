"""`biolanes hmmscan` on public data, beside HMMER 3.4 and pyhmmer, and under Prokka.

Every figure is of a whole process, and all scan files that HMMER pressed. All three write --domtblout; HMMER and
biolanes also write the main text with its alignments, which pyhmmer can't.
"""

import os
import random
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

from cases._hmmer import DATABASE, MANY, PROTEOME, Libraries, hmmer, texts_of
from cases.hmmscan import scans
from harness import BIOLANES, DIFFERS, Rows, Setting, compete, measure, table

SCANS = [  # the least gain, the library and the queries
    (4, MANY, PROTEOME),
    (0, MANY, "seq/query500.fa"),
    (0, "hmm/abmotifs.hmm", DATABASE),
    (0, "hmm2/RREFam.hmm2", PROTEOME),
]

_CODONS = dict(
    zip(
        "ACDEFGHIKLMNPQRSTVWY",
        "GCN TGY GAY GAR TTY GGN CAY ATY AAR CTN ATG AAY CCN CAR CGN TCN ACN GTN TGG TAY".split(),  # noqa: SIM905
        strict=True,
    )
)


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


def contig(proteins: list[str]) -> str:
    """Genes for these proteins, each after a ribosome binding site, with codons and spacers drawn at random."""
    draw = random.Random(1)
    parts = []
    for text in proteins:
        gene = "".join(_CODONS.get(letter, "") for letter in text[1:])
        parts.append(f"{'N' * 60}TAAGGAGGTAAAACATG{gene}TAA")
    bases = {"N": "ACGT", "Y": "CT", "R": "AG"}
    return ">contig\n" + "".join(draw.choice(bases.get(code, code)) for code in "".join(parts)) + "\n"


@table("Genes | Named by hmmscan | GFF, tables and proteins")
def prokka(setting: Setting) -> Rows:
    """Prokka presses the library and scans with whichever commands come first on its PATH."""
    inputs = Libraries(setting)
    scratch = setting.scratch
    proteins = list(texts_of(inputs.real(PROTEOME)()).values())
    genome = scratch / "contig.fa"
    linked = scratch / "linked"
    found = []
    genome.write_text(contig(proteins[:600]))
    subprocess.run([BIOLANES, "link", linked], check=True, capture_output=True)
    for number, commands in enumerate((hmmer("hmmscan").parent, linked)):
        folder = scratch / f"prokka{number}"
        for part in "hmm", "cm", "kingdom/Bacteria":
            (folder / "db" / part).mkdir(parents=True)
        for name in "sprot", "IS", "AMR":  # Debian's package lacks these, and one protein leaves the rest to hmmscan
            shutil.copy(inputs.made("one.fa", lambda _: proteins[:1])(), folder / "db" / "kingdom" / "Bacteria" / name)
        for name in "Archaea", "Bacteria", "Viruses":  # RNA families, which are set up but not searched
            (folder / "db" / "cm" / name).symlink_to("/usr/share/prokka/db/cm/Archaea")
        shutil.copy(inputs.real(MANY)(), folder / "db" / "hmm" / "library.hmm")
        environment = os.environ | {"PATH": f"{commands}:{os.environ['PATH']}"}
        annotate = ["--cpus", "2", "--norrna", "--notrna", "--outdir", folder / "out", "--prefix", "p", genome]
        for words in (["--setupdb"], annotate):
            subprocess.run(
                ["prokka", "--dbdir", folder / "db", *words], check=True, capture_output=True, env=environment
            )
        assert f"{commands}/hmmscan" in (folder / "out" / "p.log").read_text()
        found.append([(folder / "out" / f"p.{ending}").read_text() for ending in ("gff", "tbl", "tsv", "faa")])
    counts = found[0][0].count("\tCDS\t"), found[0][0].count("protein motif:library")
    same = found[0] == found[1] and counts[1] > 0
    yield [*counts, "The same" if same else DIFFERS]
