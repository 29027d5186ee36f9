"""`biolanes hmmscan` on public data, beside HMMER 3.4 and pyhmmer, and under Prokka, as Markdown tables.

    python benchmarks/protein_scan.py [--data FOLDER] [CASE ...]

Every figure is of a whole process, and all scan files that HMMER pressed. Programs take turns, and the best time of
each counts. All three write --domtblout; HMMER and biolanes also write the main text with its alignments, which pyhmmer
can't. The exit status is 1 if an output differs or a target is missed.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cases._hmmer import Job, Libraries, hmmer, report, texts_of
from cases.hmmscan import scans
from harness import BIOLANES, Setting, measure, table
from protein import DATABASE, MANY, PROTEOME, parser_for

OTHER_SCANS = [(MANY, "seq/query500.fa"), ("hmm/abmotifs.hmm", DATABASE), ("hmm2/RREFam.hmm2", PROTEOME)]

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


def scan(inputs: Libraries, models: str, sequences: str, target: float = 0) -> Job:
    prepare = partial(scans, inputs.setting, partial(pressed, inputs, models), inputs.real(sequences))
    return Job(f"{Path(models).stem} x {Path(sequences).stem}", prepare, target)


def contig(proteins: list[str]) -> str:
    """Genes for these proteins, each after a ribosome binding site, with codons and spacers drawn at random."""
    draw = random.Random(1)
    parts = []
    for text in proteins:
        gene = "".join(_CODONS.get(letter, "") for letter in text[1:])
        parts.append(f"{'N' * 60}TAAGGAGGTAAAACATG{gene}TAA")
    bases = {"N": "ACGT", "Y": "CT", "R": "AG"}
    return ">contig\n" + "".join(draw.choice(bases.get(code, code)) for code in "".join(parts)) + "\n"


def prokka(inputs: Libraries) -> bool:
    """Prokka presses the library and scans with whichever commands come first on its PATH."""
    if not shutil.which("prokka"):
        print("\nProkka is not installed, so its case is left out.")
        return True
    scratch = inputs.setting.scratch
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
    heading = "Genes | Named by hmmscan | Identical GFF, tables and proteins"
    table("Prokka through the linked commands", heading, [[*counts, "yes" if same else "**no**"]])
    return same


def main() -> None:
    every = ("proteome", "others", "prokka")
    options = parser_for(__doc__, every).parse_args()
    chosen = options.cases or every
    met = []

    def jobs(setting: Setting) -> Iterator[Job]:
        inputs = Libraries(setting)
        if "proteome" in chosen:
            yield scan(inputs, MANY, PROTEOME, 4)
        if "others" in chosen:
            yield from (scan(inputs, *files) for files in OTHER_SCANS)

    if {*chosen} != {"prokka"}:
        met.append(report("hmmscan", options, jobs))
    if "prokka" in chosen:
        with tempfile.TemporaryDirectory(prefix="biolanes-benchmark-") as scratch:
            met.append(prokka(Libraries(Setting(Path(scratch), options.data.parent))))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
