"""`biolanes hmmscan` and the commands for model files, beside HMMER 3.4 and pyhmmer, as Markdown tables.

    python benchmarks/protein_scan.py [--data FOLDER] [CASE ...]

Every figure is of a whole process, and all scan files that HMMER pressed. Programs take turns, and the best time of
each counts. All three write --tblout and --domtblout; HMMER and biolanes also write the main text with its alignments,
which pyhmmer can't. The exit status is 1 if a target is missed.
"""

import filecmp
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from protein import (
    DATABASE,
    MANY,
    PEERS,
    PROTEOME,
    Bench,
    Cost,
    Job,
    agreement_of,
    hmmer_binary,
    instruction_set,
    measure,
    parser_for,
    table,
    title,
)

BIOLANES = Path(sys.executable).with_name("biolanes")
QUERIES = "seq/query500.fa"
ENDINGS = (".h3m", ".h3f", ".h3p", ".h3i")
OTHER_SCANS = [(MANY, QUERIES), ("hmm/abmotifs.hmm", DATABASE), ("hmm2/RREFam.hmm2", PROTEOME)]

# For a few queries pyhmmer is faster if it leaves the profiles on disk, and for many if it loads them first.
PYHMMER = """
import sys, pyhmmer
models, sequences, threads, prefix = sys.argv[1:]
with pyhmmer.easel.SequenceFile(sequences, digital=True, alphabet=pyhmmer.easel.Alphabet.amino()) as file:
    sequences = file.read_block()
profiles = pyhmmer.plan7.HMMPressedFile(models)
if len(sequences) > 1:
    profiles = pyhmmer.plan7.OptimizedProfileBlock(sequences.alphabet, profiles)
    scans = pyhmmer.hmmscan(sequences, profiles, cpus=int(threads))
else:
    scans = [pyhmmer.plan7.Pipeline(sequences.alphabet).scan_seq(sequences[0], profiles)]
with open(prefix + ".tbl", "wb") as targets, open(prefix + ".dom", "wb") as domains:
    for index, hits in enumerate(scans):
        hits.write(targets, "targets", header=not index)
        hits.write(domains, "domains", header=not index)
"""

_CODONS = dict(
    zip(
        "ACDEFGHIKLMNPQRSTVWY",
        "GCN TGY GAY GAR TTY GGN CAY ATY AAR CTN ATG AAY CCN CAR CGN TCN ACN GTN TGG TAY".split(),  # noqa: SIM905
        strict=True,
    )
)


def hmmer(program: str) -> Path:
    return hmmer_binary().with_name(program)


class Scans(Bench):
    def once(self, job: Job, **variables: str) -> Cost:
        if job.program == "pyhmmer":
            return measure([sys.executable, "-c", PYHMMER, job.models, job.sequences, job.threads, self.output(job)])
        if job.program == "HMMER":
            command = [hmmer("hmmscan"), "--cpu", 0 if job.threads == 1 else job.threads]
        else:
            command = [BIOLANES, "hmmscan", "--quiet", "--cpu", job.threads, "--device", self.options.device]
        for flag, ending in (("-o", ".txt"), ("--tblout", ".tbl"), ("--domtblout", ".dom")):
            self.output(job, ending).unlink(missing_ok=True)  # ext4 waits for the disk when a file is replaced
            command += [flag, self.output(job, ending)]
        return measure([*command, job.models, job.sequences], **({"BIOLANES_ISA": job.isa} if job.isa else {}))

    def pressed(self, name: str, models: int = 0) -> Path:
        """A pressed copy of a file; with `models`, of as many renamed copies as make up that number."""
        path = self.scratch / "pressed" / f"{f'{models}_models' if models else Path(name).stem}.hmm"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            text = self.data(name).read_bytes()
            with path.open("wb") as file:
                for copy in range(-(-models // text.count(b"\n//"))):
                    file.write(re.sub(rb"(?m)^(?:NAME|ACC) +\S+", rb"\g<0>_%d" % copy, text))
                file.write(b"" if models else text)
            subprocess.run([hmmer("hmmpress"), path], check=True, capture_output=True)
        return path

    def proteins(self, count: int, first: int = 0) -> Path:
        """Some from the start of the proteome."""
        path = self.scratch / (f"{count}_proteins.fa" if count > 1 else f"protein_{first + 1}.fa")
        records = (b"\n" + self.data(PROTEOME).read_bytes()).split(b"\n>")[1:]
        path.write_bytes(b"".join(b">%s\n" % record for record in records[first : first + count]))
        return path

    def same_text(self, job: Job) -> bool:
        return list(self.lines(job, ".txt")) == list(self.lines(Job("HMMER", job.models, job.sequences), ".txt"))


def agreement(bench: Scans) -> None:
    def row(models: str, sequences: str) -> list[object]:
        job = Job("biolanes", bench.pressed(models), bench.data(sequences))
        found, same = agreement_of(bench, job), [bench.same_text(job._replace(threads=n)) for n in (1, 2)]
        counts = (sum(1 for _ in bench.lines(job._replace(program="HMMER"), ending)) for ending in (".tbl", ".dom"))
        shares, checks = (f"{share:.2%}" for share in found), ("yes" if check else "no" for check in same)
        return [title(job), *counts, *shares, *checks, bench.verdict("99.9%, 99.5%", found.enough)]

    heading = "Scan | HMMER's hits | Its domains | Same hits | Same domains | Identical rows | Identical main text"
    scans = [(MANY, PROTEOME), *OTHER_SCANS, *[(MANY, DATABASE)] * bench.options.long]
    table("Agreement with HMMER", heading + " | On 2 threads | Target", (row(*pair) for pair in scans))


def speed(bench: Scans, heading: str, jobs: list[tuple[Job, float]]) -> None:
    def row(job: Job, target: float) -> list[object]:
        costs = bench.best([*(job._replace(program=peer, isa="") for peer in PEERS), job])
        ratio, same = min(cost.seconds for cost in costs[:2]) / costs[2].seconds, bench.same_text(job)
        verdict = bench.verdict(f"{target:g}x", ratio >= target and same) if target else ""
        figures = [*(f"{cost.seconds:.3f}" for cost in costs), f"{ratio:.2f}x", f"{costs[2].megabytes:.0f}"]
        return [title(job), job.threads, job.isa or instruction_set(), *figures, "yes" if same else "no", verdict]

    columns = "Scan | Threads | Instructions | HMMER (s) | pyhmmer (s) | biolanes (s) | Gain on the faster | Peak (MB)"
    table(heading, columns + " | Identical main text | Target", (row(*each) for each in jobs))


def proteome(bench: Scans) -> None:
    job = Job("biolanes", bench.pressed(MANY), bench.data(PROTEOME))
    held = [(job._replace(isa="avx2"), 0.0)] * instruction_set().startswith("avx512")
    speed(bench, "A proteome", [*((job._replace(threads=n), 4) for n in bench.options.threads), *held])


def few(bench: Scans) -> None:
    library = bench.pressed(MANY, bench.options.models)
    queries = [
        *(bench.proteins(1, first) for first in range(5)),
        bench.proteins(10),
        *[bench.proteins(100)] * bench.options.long,
    ]
    jobs = [(Job("biolanes", library, each), 0.0) for each in queries]
    speed(bench, "A few proteins (the peak counts the pages of the mapped files)", jobs)


def files(bench: Scans) -> None:
    """Each program gets a folder with its own copy of the library, and all that they leave there must be equal."""
    source, folders = bench.pressed(MANY, bench.options.models // 10), [bench.scratch / name for name in "ab"]
    last = re.findall(r"(?m)^NAME +(\S+)", source.read_text())[-1]
    for folder in folders:
        folder.mkdir()
        shutil.copy(source, folder / "m.hmm")

    def row(command: str, *stale: str) -> list[object]:
        seconds = []
        for folder, start in zip(folders, (f"{hmmer_binary().parent}/", f"{BIOLANES} "), strict=True):
            line = [
                "/bin/sh",
                "-c",
                f'cd "$1" && rm -f out {" ".join(stale)} && exec {start}{command} >out',
                "sh",
                folder,
            ]
            seconds.append(min(measure(line).seconds for _ in range(bench.options.rounds)))
        names = os.listdir(folders[0])
        same = filecmp.cmpfiles(*folders, names, shallow=False)[0] == names
        figures = *(f"{each:.3f}" for each in seconds), f"{seconds[0] / seconds[1]:.2f}x"
        return [f"`{command}`", *figures, bench.verdict("identical files", same)]

    def rows() -> Iterator[list[object]]:
        yield from (row(f"hmmconvert {flag} m.hmm") for flag in ("-a", "-b", "-2"))
        yield row(f"hmmfetch m.hmm {last}")
        yield row("hmmfetch --index m.hmm", "m.hmm.ssi")
        yield row("hmmpress m.hmm", *(f"m.hmm{ending}" for ending in ENDINGS))
        yield row(f"hmmfetch m.hmm {last}")

    table(f"Model files: {source.stem}", "Command | HMMER (s) | biolanes (s) | Gain | Target", rows())


def contig(proteins: Path) -> str:
    """Genes for these proteins, each after a ribosome binding site, with codons and spacers drawn at random."""
    draw, parts = random.Random(1), []
    for record in proteins.read_text().split("\n>"):
        gene = "".join(_CODONS.get(letter, "") for letter in record.partition("\n")[2].replace("\n", "")[1:])
        parts.append(f"{'N' * 60}TAAGGAGGTAAAACATG{gene}TAA")
    bases = {"N": "ACGT", "Y": "CT", "R": "AG"}
    return ">contig\n" + "".join(draw.choice(bases.get(code, code)) for code in "".join(parts)) + "\n"


def prokka(bench: Scans) -> None:
    """Prokka presses the library and scans with whichever commands come first on its PATH."""
    if not shutil.which("prokka"):
        print("\nProkka is not installed, so its case is left out.")
        return
    genome, linked, found = bench.scratch / "contig.fa", bench.scratch / "linked", []
    genome.write_text(contig(bench.proteins(600)))
    subprocess.run([BIOLANES, "link", linked], check=True, capture_output=True)
    for number, commands in enumerate((hmmer_binary().parent, linked)):
        folder = bench.scratch / f"prokka{number}"
        for part in "hmm", "cm", "kingdom/Bacteria":
            (folder / "db" / part).mkdir(parents=True)
        for name in "sprot", "IS", "AMR":  # Debian's package lacks these, and one protein leaves the rest to hmmscan
            shutil.copy(bench.proteins(1), folder / "db" / "kingdom" / "Bacteria" / name)
        for name in "Archaea", "Bacteria", "Viruses":  # RNA families, which are set up but not searched
            (folder / "db" / "cm" / name).symlink_to("/usr/share/prokka/db/cm/Archaea")
        shutil.copy(bench.data(MANY), folder / "db" / "hmm" / "library.hmm")
        environment = os.environ | {"PATH": f"{commands}:{os.environ['PATH']}"}
        annotate = ["--cpus", "2", "--norrna", "--notrna", "--outdir", folder / "out", "--prefix", "p", genome]
        for words in (["--setupdb"], annotate):
            subprocess.run(
                ["prokka", "--dbdir", folder / "db", *words], check=True, capture_output=True, env=environment
            )
        assert f"{commands}/hmmscan" in (folder / "out" / "p.log").read_text()
        found.append([(folder / "out" / f"p.{ending}").read_text() for ending in ("gff", "tbl", "tsv", "faa")])
    counts = found[0][0].count("\tCDS\t"), found[0][0].count("protein motif:library")
    verdict = bench.verdict("identical GFF, tables and proteins", found[0] == found[1] and counts[1] > 0)
    table("Prokka through the linked commands", "Genes | Named by hmmscan | Target", [[*counts, verdict]])


CASES = {"proteome": proteome, "few": few, "agreement": agreement, "files": files, "prokka": prokka}


def main() -> None:
    parser = parser_for(__doc__, CASES)
    add = parser.add_argument
    add("--models", type=int, default=20_000, help="in the large library, which needs 0.25 MB of disk for each")
    add("--long", action="store_true", help="add the scans that take HMMER a minute or so")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="biolanes-benchmark-") as scratch:
        bench = Scans(options, Path(scratch))
        print(f"# hmmscan on {os.cpu_count()} CPUs, {instruction_set()}", flush=True)
        for case in options.cases or CASES:
            CASES[case](bench)
    sys.exit(bench.missed > 0)


if __name__ == "__main__":
    main()
