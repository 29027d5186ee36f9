"""hmmsearch on one and two Dask workers, a run that is killed and resumed, and a projection to more nodes.

    python benchmarks/cluster.py [--data FOLDER] [--copies N]

The database is uniprot20k repeated, so that one worker takes a minute or more. Times are of whole processes, with the
start of the workers.
"""

import argparse
import math
import random
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import BIOLANES, DATA, Setting, measure, table

from biolanes import flow, protein
from biolanes.protein.pipeline import distributed as sharding
from biolanes.protein.records import Filters

PFAM_NODES, UNIREF50_RESIDUES = 4e6, 2e10  # roughly


def command(folder: Path, database: str, *options: object) -> list[str]:
    words = [BIOLANES, "hmmsearch", "--quiet", "--threads", 1, "-o", "/dev/null", "--domtblout", folder / "rows"]
    return [str(word) for word in (*words, *options, folder / "models.hmm", folder / database)]


def timed(folder: Path, database: str, *options: object) -> tuple[float, list[str]]:
    seconds = measure(command(folder, database, *options)).seconds
    return seconds, [line for line in (folder / "rows").read_text().splitlines() if not line.startswith("#")]


def scaling(folder: Path, copies: int) -> float:
    """Prints the table, and returns one worker's cells a second."""
    _, once = timed(folder, "once.fa")
    (one, rows), (two, same_rows) = (timed(folder, "many.fa", "--cluster", f"local:{n}") for n in (1, 2))
    # The copies change the E-values, and with them which weak hits are reported.
    strong = [sorted(row.split()[7] for row in each if float(row.split()[13]) > 40) for each in (once * copies, rows)]
    assert rows == same_rows and strong[0] == strong[1]
    table("Workers", "One | Two | Gain", [[f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}x"]])
    residues = sum(len(line) for line in (folder / "once.fa").read_text().splitlines() if not line.startswith(">"))
    return copies * residues * sum(model.nodes for model in protein.read_models(folder / "models.hmm")) / one


def killing(folder: Path) -> None:
    whole, expected = timed(folder, "once.fa", "--resume", folder / "whole")
    steps = len(list((folder / "whole").iterdir()))
    rng = random.Random(1)
    spent = 0.0
    for _ in range(3):
        with subprocess.Popen(command(folder, "once.fa", "--resume", folder / "killed")) as process:
            time.sleep(pause := rng.uniform(0.15, 0.3) * whole)
            process.kill()
        spent += pause
    rest, rows = timed(folder, "once.fa", "--resume", folder / "killed")
    assert rows == expected
    print(f"\n{steps} steps in {whole:.1f} s; killed three times and resumed, {spent + rest:.1f} s in all, same rows.")


def projection(folder: Path, rate: float) -> None:
    """A step's cost to the client and scheduler is measured on full-size groups of models with nothing to search."""
    models = protein.read_models(folder / "models.hmm")
    group = models[: np.searchsorted(np.cumsum([model.nodes for model in models]), sharding.MOST_NODES)]
    (folder / "tiny.fa").write_text(">one\nW\n")
    calls = [(group, sharding.Shard(flow.File(folder / "tiny.fa"), 0, 7, None), Filters(), False)] * 100
    with flow.Runtime(threads=1, cluster="local:2"):
        for _ in range(2):  # the first round starts the workers; the scheduler runs in this process
            started = time.process_time()
            sum(1 for _ in flow.distribute(sharding.search_shard, calls))
            overhead = (time.process_time() - started) / len(calls)
    steps = PFAM_NODES * UNIREF50_RESIDUES / sharding.MOST_CELLS
    step = sharding.MOST_CELLS / rate
    print(f"A step takes {step:.1f} core-seconds, and {1000 * overhead:.1f} ms of the client and scheduler.")
    rows = []
    for nodes in (1, 16, 256):
        seconds, bound = max((math.ceil(steps / nodes) * step / 32, "the cores"), (steps * overhead, "the scheduler"))
        rows.append([nodes, f"{seconds / 60:.0f} min", bound])
    table(f"Projection for {steps:,.0f} steps", "Nodes of 32 cores | Time | Bound by", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--copies", type=int, default=18)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="biolanes-benchmark-") as scratch:
        setting = Setting(folder := Path(scratch), options.data)
        proteins = setting.data("protein/seq/uniprot20k.fa").read_bytes()
        (folder / "models.hmm").symlink_to(setting.data("protein/hmm/pfam179.hmm").resolve())
        (folder / "once.fa").write_bytes(proteins)
        (folder / "many.fa").write_bytes(proteins * options.copies)
        rate = scaling(folder, options.copies)
        killing(folder)
        projection(folder, rate)


if __name__ == "__main__":
    main()
