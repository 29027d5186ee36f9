"""`biolanes hmmsearch` beside HMMER 3.4 and pyhmmer: agreement, speed, start-up and memory, as Markdown tables.

    python benchmarks/protein.py [--data FOLDER] [--device D] [--also MODELS SEQUENCES] [CASE ...]

Every figure is of a whole process. Programs take turns, and the best time of each counts. All three write --tblout and
--domtblout; HMMER and biolanes also write the main text with its alignments, which pyhmmer can't. HMMER's one thread
is `--cpu 0`, and with `--cpu 2` it has a third thread for reading. The exit status is 1 if a target is missed.
"""

import argparse
import hashlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness import BIOLANES, DATA, ROOT, Cost, Setting, measure, table

MANY = "hmm/pfam179.hmm"
KINASE = "hmm/Pkinase.hmm"
DATABASE = "seq/uniprot20k.fa"
PROTEOME = "seq/prodigal_proteome.faa"
OTHER_SEARCHES = [
    (MANY, PROTEOME),
    (MANY, "seq/query500.fa"),
    ("hmm/abmotifs.hmm", DATABASE),
    ("hmm/SMC_N.hmm", DATABASE),
    ("hmm/Patched.hmm", DATABASE),
    ("hmm/FAAL_cd05931.hmm", PROTEOME),
    ("hmm2/RREFam.hmm2", DATABASE),
]
PEERS = ("HMMER", "pyhmmer")
LEAST_SECONDS = 3.0  # short searches are repeated for this long

PYHMMER = """
import sys, pyhmmer
models, sequences, threads, prefix, *unfiltered = sys.argv[1:]
options = dict(F1=1, F2=1, F3=1, bias_filter=False) if unfiltered else {}
with pyhmmer.plan7.HMMFile(models) as file:
    models = list(file)
with pyhmmer.easel.SequenceFile(sequences, digital=True, alphabet=models[0].alphabet) as file:
    sequences = file.read_block()
with open(prefix + ".tbl", "wb") as targets, open(prefix + ".dom", "wb") as domains:
    for index, hits in enumerate(pyhmmer.hmmsearch(models, sequences, cpus=int(threads), **options)):
        hits.write(targets, "targets", header=not index)
        hits.write(domains, "domains", header=not index)
"""
BIOPYTHON = """
import sys
from Bio import SearchIO
formats = {".txt": "hmmer3-text", ".tbl": "hmmer3-tab", ".dom": "hmmsearch3-domtab"}
print([sum(len(query) for query in SearchIO.parse(sys.argv[1] + end, form)) for end, form in formats.items()])
"""


class Job(NamedTuple):
    program: str
    models: Path
    sequences: Path
    threads: int = 1
    isa: str = ""  # BIOLANES_ISA
    switches: tuple[str, ...] = ()  # only --max


class Bench:
    """Runs jobs, and remembers their costs and outputs for the cases that share them."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.costs: dict[Job, Cost] = {}
        self.missed = 0

    def data(self, name: str) -> Path:
        return Setting(self.scratch, self.options.data).data(name)

    def repeated(self, path: Path, times: int) -> Path:
        copy = self.scratch / f"{times}x{path.name}"
        with copy.open("wb") as whole:
            for _ in range(times):
                with path.open("rb") as part:
                    shutil.copyfileobj(part, whole)
        return copy

    def output(self, job: Job, ending: str = "") -> Path:
        return self.scratch / (hashlib.sha256(repr(job).encode()).hexdigest()[:12] + ending)

    def once(self, job: Job, **variables: str) -> Cost:
        if job.program == "NumPy":
            return measure([sys.executable, "-c", "import numpy"])
        if job.program == "pyhmmer":
            arguments = job.models, job.sequences, job.threads, self.output(job), *job.switches
            return measure([sys.executable, "-c", PYHMMER, *arguments])
        if job.program == "HMMER":
            command = [hmmer_binary(), "--cpu", 0 if job.threads == 1 else job.threads]
        else:
            command = [BIOLANES, "hmmsearch", "--quiet", "--cpu", job.threads]
            command += ["--device", self.options.device]
        for flag, ending in (("-o", ".txt"), ("--tblout", ".tbl"), ("--domtblout", ".dom")):
            self.output(job, ending).unlink(missing_ok=True)  # ext4 waits for the disk when a file is replaced
            command += [flag, self.output(job, ending)]
        isa = {"BIOLANES_ISA": job.isa} if job.isa else {}
        return measure([*command, *job.switches, job.models, job.sequences], **isa, **variables)

    def best(self, jobs: list[Job]) -> list[Cost]:
        """The first round, which fills the caches of code and files, counts only if it is the fastest."""
        new = [job for job in jobs if job not in self.costs]
        started = time.perf_counter()
        rounds = 0
        while new and (rounds < self.options.rounds or time.perf_counter() - started < LEAST_SECONDS):
            for job in new:
                cost = self.once(job)
                self.costs[job] = min(cost, self.costs.get(job, cost))
            rounds += 1
        return [self.costs[job] for job in jobs]

    def lines(self, job: Job, ending: str) -> Iterator[bytes]:
        """An output without its comments, which hold dates, paths and times."""
        if not self.output(job, ending).exists():
            self.once(job)
        with self.output(job, ending).open("rb") as file:
            yield from (line for line in file if not line.startswith(b"#"))

    def verdict(self, target: str, met: bool) -> str:
        self.missed += not met
        return f"{target}: {'met' if met else '**missed**'}"


@cache
def hmmer_binary() -> Path:
    """The program itself: the `hmmsearch` that its package puts on the path is a Python script, slow to start."""
    package = importlib.util.find_spec("hmmer")
    if package is None or package.origin is None:
        sys.exit(f"The peers are missing. Run: {sys.executable} -m pip install '{ROOT}[benchmark]'")
    return Path(package.origin).parent / "data" / "bin" / "hmmsearch"


def title(job: Job) -> str:
    return " ".join([job.models.stem, "x", job.sequences.stem, *job.switches])


class Agreement(NamedTuple):
    """Shares of the rows of whichever output has more."""

    hits: float
    domains: float  # with the same coordinates, and scores within 0.1 bit
    identical_domains: float

    @property
    def enough(self) -> bool:
        return self.hits >= 0.999 and self.domains >= 0.995


def agreement_of(bench: Bench, job: Job) -> Agreement:
    def share(ours: list, theirs: list) -> float:
        return (Counter(ours) & Counter(theirs)).total() / max(len(ours), len(theirs)) if ours or theirs else 1.0

    pair = job, Job("HMMER", job.models, job.sequences, switches=job.switches)
    hits = [[tuple(line.split()[:4]) for line in bench.lines(each, ".tbl")] for each in pair]
    rows = [list(bench.lines(each, ".dom")) for each in pair]
    scores: list[dict[tuple, list[tuple[float, float]]]] = [{}, {}]
    for found, lines in zip(scores, rows, strict=True):
        for cells in map(bytes.split, lines):
            found.setdefault((cells[0], cells[3], *cells[15:21]), []).append((float(cells[7]), float(cells[13])))
    close = sum(
        max(abs(a - b) for a, b in zip(ours, theirs, strict=True)) < 0.1001
        for key, found in scores[0].items()
        for ours, theirs in zip(found, scores[1].get(key, []), strict=False)
    )
    return Agreement(share(*hits), close / max(map(len, rows)) if any(rows) else 1.0, share(*rows))


def agreement(bench: Bench) -> None:
    def digest(job: Job, *endings: str) -> bytes:
        total = hashlib.sha256()
        for line in (line for ending in endings for line in bench.lines(job, ending)):
            total.update(line)
        return total.digest()

    def parsed(job: Job) -> list[int]:
        return json.loads(subprocess.check_output([sys.executable, "-c", BIOPYTHON, bench.output(job)]))

    def row(job: Job) -> list[object]:
        hmmer, pyhmmer = (job._replace(program=peer) for peer in PEERS)
        found = agreement_of(bench, job)
        every = (".txt", ".tbl", ".dom")
        steady = digest(job, *every) == digest(job._replace(threads=2), *every)
        checks = [digest(job, ".txt") == digest(hmmer, ".txt"), steady, parsed(job) == parsed(hmmer)]
        return [
            title(job),
            *(sum(1 for _ in bench.lines(hmmer, ending)) for ending in (".tbl", ".dom")),
            *(f"{share:.2%}" for share in (*found, agreement_of(bench, pyhmmer).domains)),
            *("yes" if check else "no" for check in checks),
            bench.verdict("99.9%, 99.5%", found.enough and all(checks[1:])),
        ]

    pairs = [(bench.data(models), bench.data(sequences)) for models, sequences in [(MANY, DATABASE), *OTHER_SEARCHES]]
    heading = "Search | HMMER's hits | Its domains | Same hits | Same domains | Identical rows | pyhmmer's same domains"
    heading += " | Identical main text | Same on 2 threads | Biopython reads it alike | Target"
    table("Agreement with HMMER", heading, (row(Job("biolanes", *pair)) for pair in pairs + bench.options.also))


def speed(bench: Bench, models: str, targets: dict[str, float], *switches: str) -> None:
    def rows() -> Iterator[list[object]]:
        for threads in bench.options.threads:
            ours = [search._replace(threads=threads, isa=isa) for isa in targets]
            hmmer, pyhmmer, *costs = bench.best([*(ours[0]._replace(program=peer) for peer in PEERS), *ours])
            for job, cost in zip(ours, costs, strict=True):
                ratio, found = min(hmmer.seconds, pyhmmer.seconds) / cost.seconds, agreement_of(bench, job)
                seconds = (f"{each.seconds:.3f}" for each in (hmmer, pyhmmer, cost))
                target = targets[job.isa]
                verdict = bench.verdict(f"{target:g}x", ratio >= target and found.enough) if target else ""
                yield [
                    threads,
                    job.isa or instruction_set(),
                    *seconds,
                    f"{ratio:.2f}x",
                    f"{found.domains:.2%}",
                    verdict,
                ]

    search = Job("biolanes", bench.data(models), bench.data(DATABASE), switches=switches)
    heading = (
        "Threads | Instructions | HMMER (s) | pyhmmer (s) | biolanes (s) | Gain on the faster | Same domains | Target"
    )
    table(f"Speed: {title(search)}", heading, rows())


@cache
def instruction_set() -> str:
    ask = "from biolanes import lanes; print(lanes.current_target().name)"
    return subprocess.check_output([sys.executable, "-c", ask], text=True).strip()


def held(target: float) -> dict[str, float]:
    """The target for a run held to AVX2, where that is a step down."""
    return {"avx2": target} if instruction_set().startswith("avx512") else {}


def start_up(bench: Bench) -> None:
    def row(models: str) -> list[object]:
        job = Job("biolanes", bench.data(models), bench.data(PROTEOME))
        costs = bench.best([*(job._replace(program=other) for other in ("NumPy", *PEERS)), job])
        numpy, hmmer, _, ours = times = [1000 * cost.seconds for cost in costs]
        met = ours <= 2 * numpy + hmmer and agreement_of(bench, job).enough
        return [title(job), *(f"{each:.0f}" for each in times), bench.verdict(f"{2 * numpy + hmmer:.0f} ms", met)]

    heading = "Search | `import numpy` (ms) | HMMER (ms) | pyhmmer (ms) | biolanes (ms) | Target: 2 x NumPy + HMMER"
    table("Start-up", heading, map(row, (KINASE, "hmm/RRM_1.hmm")))


def cold(bench: Bench) -> None:
    job = Job("biolanes", ROOT / "examples" / "models.hmm", ROOT / "examples" / "proteins.fa")
    first, second = (bench.once(job, BIOLANES_CACHE=str(bench.scratch / "cold")) for _ in range(2))
    row = [f"{first.seconds:.1f}", f"{first.megabytes:.0f}", f"{second.seconds:.2f}"]
    heading = "First run (s) | Its peak (MB) | Second run (s) | Target"
    table("The example with an empty cache", heading, [[*row, bench.verdict("60 s", first.seconds <= 60)]])


def memory(bench: Bench) -> None:
    job = Job("biolanes", bench.data(MANY), bench.data(DATABASE), max(bench.options.threads))
    *peers, usual = bench.best([*(job._replace(program=peer) for peer in PEERS), job])
    longer = job._replace(sequences=bench.repeated(job.sequences, 10))
    large = bench.once(longer)
    rows = [
        [title(job), *(f"{cost.megabytes:.0f}" for cost in (*peers, usual)), f"{usual.seconds:.1f}"],
        [title(longer), "not run", "not run", f"{large.megabytes:.0f}", f"{large.seconds:.1f}"],
    ]
    rows[0].append(bench.verdict("500 MB", usual.megabytes < 500))
    rows[1].append(bench.verdict(f"{1.5 * usual.megabytes:.0f} MB", large.megabytes <= 1.5 * usual.megabytes))
    heading = "Search | HMMER (MB) | pyhmmer (MB) | biolanes (MB) | biolanes (s) | Target"
    table(f"Peak memory on {job.threads} threads", heading, rows)


def scale(bench: Bench, sequences: str) -> None:
    job = Job("biolanes", bench.data(MANY), bench.data(sequences), max(bench.options.threads))
    with job.models.open("rb") as models, job.sequences.open("rb") as targets:
        nodes = [int(line.split()[1]) for line in models if line.startswith(b"LENG")]
        cells = sum(nodes) * sum(len(line.strip()) for line in targets if not line.startswith(b">"))
    times = -(-bench.options.models // len(nodes))
    jobs = [*(job._replace(program=peer) for peer in PEERS), job]
    runs = [(each.program, 1, cost) for each, cost in zip(jobs, bench.best(jobs), strict=True)]
    larger = job._replace(models=bench.repeated(job.models, times))
    runs.append(("biolanes", times, bench.once(larger)))
    rates = [copies * cells / cost.seconds / 1e9 for _, copies, cost in runs]
    rows = [
        [program, copies * len(nodes), f"{cost.seconds:.2f}", f"{rate:.1f}", f"{cost.megabytes:.0f}", ""]
        for (program, copies, cost), rate in zip(runs, rates, strict=True)
    ]
    once = Counter(bench.lines(job, ".dom"))
    same = Counter(bench.lines(larger, ".dom")) == {line: times * count for line, count in once.items()}
    met = runs[-1][2].megabytes < 2000 and rates[-1] >= rates[-2] and same
    rows[-1][-1] = bench.verdict("2 GB, no lower rate, same rows", met)
    larger.models.unlink()
    heading = "Program | Models | Seconds | G cells/s | Peak (MB) | Target"
    table(f"Pfam's scale, against {job.sequences.stem} on {job.threads} threads", heading, rows)


CASES = {
    "many": lambda bench: speed(bench, MANY, {"": 6, **held(3.5)}),
    "single": lambda bench: speed(bench, KINASE, {"": 2, **held(0)}),
    "max": lambda bench: speed(bench, KINASE, {"": 5}, "--max"),
    "start-up": start_up,
    "agreement": agreement,
    "cold": cold,
    "memory": memory,
    "scale": lambda bench: scale(bench, PROTEOME),
    "scale-database": lambda bench: scale(bench, DATABASE),
}
USUAL_CASES = list(CASES)[:-1]


def parser_for(description: str, cases: Collection[str], usual: str = "all") -> argparse.ArgumentParser:
    """The options that the protein benchmarks share."""

    def case(name: str) -> str:
        if name not in cases:
            raise argparse.ArgumentTypeError(f"there is no case {name}")
        return name

    def folder(text: str) -> Path:
        if not Path(text).is_dir():
            raise argparse.ArgumentTypeError(f"{text} is not a folder")
        return Path(text)

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    data = str(DATA / "protein")
    add("cases", nargs="*", type=case, metavar="CASE", help=f"any of {', '.join(cases)} (default: {usual})")
    add("--data", type=folder, default=data, help="the folder of hmm/, msa/ and seq/")
    add("--device", default="auto", help="passed to biolanes")
    add("--threads", type=lambda text: [int(n) for n in text.split(",")], default=[1, 2], help="default: 1,2")
    add("--rounds", type=int, default=2, help="the least number of runs behind a time (default: 2)")
    return parser


def main() -> None:
    parser = parser_for(__doc__, CASES, "all but the last")
    add = parser.add_argument
    add("--models", type=int, default=20_000, help="for the scale cases, which need 0.1 MB of temporary disk for each")
    add("--also", type=Path, nargs=2, action="append", default=[], metavar="FILE", help="more searches for agreement")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="biolanes-benchmark-") as scratch:
        bench = Bench(options, Path(scratch))
        print(f"# hmmsearch on {os.cpu_count()} CPUs, {instruction_set()}, --device {options.device}", flush=True)
        for case in options.cases or USUAL_CASES:
            CASES[case](bench)
    sys.exit(bench.missed > 0)


if __name__ == "__main__":
    main()
