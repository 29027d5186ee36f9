"""hmmsearch on one and two Dask workers, a run that is killed and resumed, and a projection to more nodes.

The database is uniprot20k repeated, so that one worker takes a minute or more. Times are of whole processes, with the
start of the workers.
"""

import random
import subprocess
import time
from pathlib import Path

import numpy as np
from cases._hmmer import texts_of
from cases.building import Families
from harness import BIOLANES, DIFFERS, Rows, Setting, measure, table
from tables import scaling

from biolanes import flow, protein
from biolanes.protein.pipeline import distributed as sharding
from biolanes.protein.records import Filters

PFAM_NODES = 4e6
UNIREF50_RESIDUES = 2e10  # roughly
COPIES = 18


def command(folder: Path, database: str, *options: object) -> list[str]:
    words = [BIOLANES, "hmmsearch", "--quiet", "--threads", 1, "-o", "/dev/null", "--domtblout", folder / "rows"]
    return [str(word) for word in (*words, *options, folder / "models.hmm", folder / database)]


def timed(folder: Path, database: str, *options: object) -> tuple[float, list[str]]:
    seconds = measure(command(folder, database, *options)).seconds
    return seconds, [line for line in (folder / "rows").read_text().splitlines() if not line.startswith("#")]


def prepared(setting: Setting) -> Path:
    """The folder with the models and the databases."""
    folder = setting.scratch
    proteins = setting.data("protein/seq/uniprot20k.fa").read_bytes()
    (folder / "models.hmm").write_bytes(setting.data("protein/hmm/pfam179.hmm").read_bytes())
    (folder / "once.fa").write_bytes(proteins)
    (folder / "many.fa").write_bytes(proteins * COPIES)
    return folder


@table("One worker (s) | Two workers (s) | Gain")
def workers(setting: Setting) -> Rows:
    folder = prepared(setting)
    _, once = timed(folder, "once.fa")
    (one, rows), (two, same_rows) = (timed(folder, "many.fa", "--cluster", f"local:{n}") for n in (1, 2))
    # The copies change the E-values, and with them which weak hits are reported.
    strong = [sorted(row.split()[7] for row in each if float(row.split()[13]) > 40) for each in (once * COPIES, rows)]
    yield [f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}x" if rows == same_rows and strong[0] == strong[1] else DIFFERS]


@table("Steps | Without `--resume` (s) | With it (s) | Killed three times and resumed (s)")
def resuming(setting: Setting) -> Rows:
    folder = prepared(setting)
    plain = min(timed(folder, "once.fa")[0] for _ in range(2))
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
    yield [steps, f"{plain:.1f}", f"{whole:.1f}", f"{spent + rest:.1f}" if rows == expected else DIFFERS]


def step_overhead(setting: Setting) -> float:
    """A step's cost to the client and scheduler, measured on full-size groups of models with nothing to search."""
    models = protein.read_models(setting.data("protein/hmm/pfam179.hmm"))
    group = models[: np.searchsorted(np.cumsum([model.nodes for model in models]), sharding.MOST_NODES)]
    (tiny := setting.scratch / "tiny.fa").write_text(">one\nW\n")
    calls = [(group, sharding.Shard(flow.File(tiny), 0, 7, None), Filters(), False)] * 100
    with flow.Runtime(threads=1, cluster="local:2"):
        for _ in range(2):  # the first round starts the workers; the scheduler runs in this process
            started = time.process_time()
            sum(1 for _ in flow.distribute(sharding.search_shard, calls))
    return (time.process_time() - started) / len(calls)


def projected(cells_per_second: float, overhead: float) -> Rows:
    """From the rate of one node, and a step's cost to the scheduler."""
    cells = PFAM_NODES * UNIREF50_RESIDUES
    for nodes in (1, 16, 256):
        limits = (
            (cells / (nodes * cells_per_second), "The cores"),
            (cells / sharding.MOST_CELLS * overhead, "The scheduler"),
        )
        seconds, bound = max(limits)
        yield [nodes, f"{seconds / 3600:.1f} hours" if seconds > 3600 else f"{seconds / 60:.0f} minutes", bound]


@table("Nodes of 32 cores | Projected time | Bound by")
def projection(setting: Setting) -> Rows:
    """A node's rate is that of the first job of `scaling.protein`, on 32 emulated cores."""
    inputs = Families(setting)
    search = scaling.JOBS[0]
    *_, models, database = search.words(inputs, setting.scratch)
    nodes = sum(model.nodes for model in protein.read_models(models))
    residues = sum(map(len, texts_of(database).values()))
    cost, _ = scaling.timed(inputs, search, 32)
    return projected(nodes * residues / cost.seconds, step_overhead(setting))
