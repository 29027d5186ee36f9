"""hmmbuild, hmmalign, phmmer and jackhmmer beside HMMER 3.4 and pyhmmer: speed and agreement, as a Markdown table.

    python benchmarks/protein_building.py [--data FOLDER] [--threads 1,2] [--rounds N] [--queries N] [COMMAND ...]

Every figure is of a whole process. Programs take turns, and the best time of each counts. HMMER and biolanes write
their main text too, which pyhmmer can't. HMMER's one thread is `--cpu 0`; its hmmalign has no more. The exit status is
1 if a target is missed.
"""

import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from protein import DATABASE, KINASE, Bench, hmmer_binary, instruction_set, measure, parser_for, table

SEEDS = ("Caudal_act", "LuxC", "Patched", "Pkinase", "RRM_1", "SMC_N", "XYPPX", "fn3")

PYHMMER = """
import sys, pyhmmer
from concurrent.futures import ThreadPoolExecutor
from pyhmmer import easel, plan7
command, threads, result, *inputs = sys.argv[1:]
threads, amino, out = int(threads), easel.Alphabet.amino(), open(result, "wb")
def read(path):
    return easel.SequenceFile(path, digital=True, alphabet=amino).read_block()
if command == "hmmbuild":
    def build(alignment):
        return plan7.Builder(amino).build_msa(alignment, plan7.Background(amino))[0]
    for model in ThreadPoolExecutor(threads).map(build, easel.MSAFile(inputs[0], digital=True, alphabet=amino)):
        model.write(out)
elif command == "hmmalign":
    pyhmmer.hmmalign(plan7.HMMFile(inputs[0]).read(), read(inputs[1]), cpus=threads).write(out, "pfam")
else:
    for index, found in enumerate(getattr(pyhmmer, command)(read(inputs[0]), read(inputs[1]), cpus=threads)):
        getattr(found, "hits", found).write(out, "domains", header=not index)
out.close()
"""


class Output(NamedTuple):
    result: Path
    text: Path


class Case(NamedTuple):
    job: str
    inputs: list[Path]
    options: Callable[[Output], list[object]]
    agree: Callable[[Output, Output], tuple[str, bool]]
    target: float


def records(path: Path) -> list[bytes]:
    return [b">" + record + b"\n" for record in (b"\n" + path.read_bytes()).rstrip().split(b"\n>")[1:]]


def saved(bench: Bench, name: str, pieces: list[bytes]) -> Path:
    (bench.scratch / name).write_bytes(b"".join(pieces))
    return bench.scratch / name


def content(path: Path) -> list[bytes]:
    """Without comments and dates."""
    return [line for line in path.read_bytes().split(b"\n") if not line.startswith((b"# ", b"DATE"))]


def share(ours: list, theirs: list) -> float:
    return (Counter(ours) & Counter(theirs)).total() / max(len(ours), len(theirs))


def same_models(ours: Output, theirs: Output) -> tuple[str, bool]:
    import numpy as np

    from biolanes.protein import read_models

    pairs = list(zip(*(read_models(each.result, complete=True) for each in (ours, theirs)), strict=True))
    if any(a.nodes != b.nodes for a, b in pairs):
        return "lengths differ", False
    parameters, calibration = (
        max(np.abs(np.subtract(getattr(a, name), getattr(b, name))).max() for a, b in pairs for name in names)
        for names in (("match", "inserts", "transitions"), ("calibration",))
    )
    lines = share(content(ours.result), content(theirs.result))
    text = (
        f"same lengths; parameters within {parameters:.1g}, calibration within {calibration:.1g}; {lines:.3%} of lines"
    )
    return text, parameters <= 1e-4 and calibration <= 0.05


def same_columns(ours: Output, theirs: Output) -> tuple[str, bool]:
    def places(path: Path) -> Iterator[list[tuple[int, bool]]]:
        """For each residue, how many nodes come before it and whether it is inserted."""
        for line in content(path):
            if line and not line.startswith((b"#", b"//")):
                node, row = 0, []
                for letter in line.split()[1].replace(b".", b""):
                    row += [(node, letter >= ord("a"))] * (letter != ord("-"))
                    node += letter < ord("a")
                yield row

    rows = zip(places(ours.result), places(theirs.result), strict=True)
    same = Counter(a == b for row in rows for a, b in zip(*row, strict=True))
    return f"{same[True] / same.total():.3%} of {same.total():,} residues", same[True] >= 0.999 * same.total()


def same_hits(ours: Output, theirs: Output) -> tuple[str, bool]:
    rows = [[line for line in content(each.result) if line and line[:1] != b"#"] for each in (ours, theirs)]
    pairs = [list({tuple(row.split()[:4]) for row in each}) for each in rows]
    hits, domains = share(*pairs), share(*rows)
    text = f"{hits:.2%} of {len(pairs[1]):,} hits; {domains:.2%} of domain rows identical"
    return text + same_text(ours, theirs), hits >= 0.999 and domains >= 0.995


def same_text(ours: Output, theirs: Output) -> str:
    return f"; main text {'identical' if content(ours.text) == content(theirs.text) else 'differs'}"


def same_rounds(ours: Output, theirs: Output) -> tuple[str, bool]:
    def included(path: Path) -> Iterator[list[set[bytes]]]:
        for query in path.read_bytes().split(b"\nQuery: ")[1:]:
            lists = re.findall(rb"(?s) -----------\n(.*?)(?:inclusion threshold|\n\n)", query)
            yield [{row[1:].split()[8] for row in rows.split(b"\n") if len(row.split()) > 8} for rows in lists]

    queries = list(zip(included(ours.text), included(theirs.text), strict=True))
    same, rounds = sum(a == b for a, b in queries), sum(len(b) for _, b in queries)
    assert any(any(b) for _, b in queries)
    text = f"the same included sets for {same} of {len(queries)} queries ({rounds} rounds)"
    return text + same_text(ours, theirs), same >= 0.95 * len(queries)


def hmmbuild(bench: Bench) -> Case:
    seeds = [bench.data(f"msa/{name}.sto").read_bytes() for name in SEEDS] * 8
    inputs = [saved(bench, "seeds.sto", seeds)]
    return Case(f"{len(seeds)} Pfam seeds", inputs, lambda out: ["-o", out.text, out.result], same_models, 2)


def hmmalign(bench: Bench) -> Case:
    model, database, found = bench.data(KINASE), bench.data(DATABASE), bench.scratch / "found"
    measure([hmmer_binary(), "-o", os.devnull, "--tblout", found, model, database])
    names = {b">" + line.split()[0] for line in content(found) if line}
    kinases = [record for record in records(database) if record.split()[0] in names]
    copies = [b">%d%s" % (copy, record[1:]) for copy in range(10) for record in kinases]
    inputs, job = [model, saved(bench, "kinases.fa", copies)], f"Pkinase, {len(copies):,} kinases"
    return Case(job, inputs, lambda out: ["--outformat", "pfam", "-o", out.result], same_columns, 4)


def search(bench: Bench, count: int, agree: Callable[[Output, Output], tuple[str, bool]]) -> Case:
    every = records(bench.data("seq/query500.fa"))
    queries = every[::-1][:: len(every) // count][:count]
    inputs, job = [saved(bench, "queries.fa", queries), bench.data(DATABASE)], f"{count} proteins x uniprot20k"
    return Case(job, inputs, lambda out: ["-o", out.text, "--domtblout", out.result], agree, 4)


CASES = {
    "hmmbuild": hmmbuild,
    "hmmalign": hmmalign,
    "phmmer": lambda bench: search(bench, bench.options.queries or 20, same_hits),
    "jackhmmer": lambda bench: search(bench, bench.options.queries or 10, same_rounds),
}


def rows(bench: Bench, name: str) -> Iterator[list[object]]:
    case = CASES[name](bench)
    outputs = [Output(bench.scratch / f"{program}.result", bench.scratch / f"{program}.txt") for program in range(3)]
    for threads in bench.options.threads:
        cpu = [] if name == "hmmalign" else ["--cpu", 0 if threads == 1 else threads]
        ours_alone = ["--quiet", "--cpu", threads, "--device", bench.options.device]
        commands = [
            [hmmer_binary().with_name(name), *cpu, *case.options(outputs[0])],
            [sys.executable, "-c", PYHMMER, name, threads, outputs[1].result],
            [Path(sys.executable).with_name("biolanes"), name, *ours_alone, *case.options(outputs[2])],
        ]
        costs = []
        for _ in range(bench.options.rounds):
            for path in (path for output in outputs for path in output):
                path.unlink(missing_ok=True)  # ext4 waits for the disk when a file is replaced
            costs.append([measure([*command, *case.inputs]) for command in commands])
        *peers, ours = best = [min(cost.seconds for cost in each) for each in zip(*costs, strict=True)]
        ratio, (agreement, enough) = min(peers) / ours, case.agree(outputs[2], outputs[0])
        verdict = bench.verdict(f"{case.target:g}x", ratio >= case.target and enough)
        yield [name, case.job, threads, *(f"{seconds:.2f}" for seconds in best), f"{ratio:.1f}x", agreement, verdict]


def main() -> None:
    parser = parser_for(__doc__, CASES)
    parser.add_argument("--queries", type=int, help="up to 500 (default: 20 for phmmer, 10 for jackhmmer)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="biolanes-benchmark-") as scratch:
        bench = Bench(options, Path(scratch))
        heading = "Command | Job | Threads | HMMER (s) | pyhmmer (s) | biolanes (s) | Gain on the faster"
        every = (row for name in options.cases or CASES for row in rows(bench, name))
        table(f"{os.cpu_count()} CPUs, {instruction_set()}", heading + " | Agreement with HMMER | Target", every)
    sys.exit(bench.missed > 0)


if __name__ == "__main__":
    main()
