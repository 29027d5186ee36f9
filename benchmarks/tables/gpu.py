"""The sizes of a GPU's launches, and the bytes that cross its bus. These are counts, and say nothing of its speed.

Unless --device names a real one, the GPU is the tests' stand-in with an H100's 132 multiprocessors. Its kernels are
compiled for this CPU with the GPU's number of lanes, which is far quicker than the emulated warp.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pytest
from harness import DIFFERS, ROOT, Rows, Setting, checked, table

from biolanes import flow, imaging, lanes, linalg, markov, protein
from biolanes.cli.devices.check import difference_between
from biolanes.cli.devices.jobs import ball_of, columns_of
from biolanes.flow.device.cuda import CudaDevice
from biolanes.lanes import cuda
from biolanes.lanes.link import linker

THREADS = 16
FULL_WARPS = 2000
SEARCH_MOVES = 10  # at most so many times the bytes of its files
SOLVER_MOVES = 3  # of its inputs and outputs
Job = tuple[str, int, Callable[[], list[Any]]]
"""Its name, the bytes of its inputs, and a function that gives its results."""


class HostCode(cuda.Driver):
    def load(self, kernel: Any, recipe: Any) -> cuda.Program:
        header, _, code = kernel.build(recipe._replace(target=lanes.host_target())).partition(b"\n")
        entry = linker.link(code)
        fixed = len(cuda.FIXED_PARAMETERS)

        def launch(grid: Any, block: Any, words: tuple[Any, ...]) -> None:
            first, last, _, _, workspace, _ = map(int, words[:fixed])
            entry(first, last, np.array(words[fixed:]).tobytes(), workspace)

        return cuda.Program(launch, 4, frozenset(fixed + int(place) for place in header.split()))


@contextmanager
def gpu_of(setting: Setting) -> Iterator[str]:
    """It is never too busy for a step, so that it gets all the work that it would take."""
    sys.path.append(str(ROOT))
    from tests.lanes.fake_cupy import pretend_cupy

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CudaDevice, "streams", THREADS + 1)
        if not setting.device.startswith("cuda"):
            pretend_cupy(patch, multiprocessors=132, free_bytes=80 << 30, total_bytes=80 << 30)
            patch.setattr(cuda, "CUPY", HostCode())
        yield setting.device if setting.device.startswith("cuda") else "cuda"


def searches(setting: Setting) -> Iterator[Job]:
    for program, search, models, targets in (
        ("hmmsearch", protein.search, "hmm/pfam179.hmm", "seq/uniprot20k.fa"),
        ("hmmsearch", protein.search, "hmm/Pkinase.hmm", "seq/uniprot20k.fa"),
        ("hmm2search", protein.hmm2search, "hmm2/Thioesterase.hmm2", "seq/uniprot20k.fa"),
        ("nhmmer", protein.nhmmer, "dna/MADE1.hmm", "dna/ecoli536.fna"),
        ("nhmmer", protein.nhmmer, "dna/rrna_bacteria.hmm", "dna/ecoli536.fna"),
    ):
        files = [setting.data(f"protein/{name}") for name in (models, targets)]
        size = sum(file.stat().st_size for file in files)
        yield f"{program}, {files[0].stem} x {files[1].stem}", size, lambda f=files, s=search: columns_of(s(*f))


def _solved(a: Any, b: Any) -> list[Any]:
    return [linalg.solve(a, b, reproducible=True)]  # which waits for the compiler


def stacks(setting: Setting) -> Iterator[Job]:
    random = np.random.default_rng(setting.seed)
    model = [random.dirichlet(np.ones(size), rows) for size, rows in ((8, None), (8, 8), (4, 8))]
    symbols = random.integers(0, 4, (5000, 200))
    yield "`markov.viterbi`, 5,000 x 200 steps", symbols.nbytes, lambda: markov.viterbi(*model, symbols)
    yield "`markov.posteriors`, the same", symbols.nbytes, lambda: markov.posteriors(*model, symbols)
    for count, order in (200_000, 8), (5000, 32):
        a = random.random((count, order, order)) + order * np.eye(order)
        b = random.random((count, order, 1))
        yield f"`linalg.solve`, {count:,} of order {order}", a.nbytes + b.nbytes, partial(_solved, a, b)


def solvers(setting: Setting) -> Iterator[Job]:
    ball = ball_of(48)
    moved = ball_of(48, shift=0.1)
    geometry = imaging.Geometry(np.arange(0, 180, 6), 48, 48)
    with flow.Runtime(device="cpu"):
        views = imaging.Projector(geometry).forward((ball - 100) / 1000)
    noise: dict[str, Any] = {"noise": "gaussian", "sigma": 5.0}
    yield "Total variation, 48³", ball.nbytes, lambda: [imaging.denoise(ball, method="tv", **noise).data]
    yield "Deblurring, 48³", ball.nbytes, lambda: [imaging.denoise(ball, blur=1.0, **noise).data]
    yield "`register`, 48³", 2 * ball.nbytes, lambda: [imaging.register(ball, moved).field]
    yield "CT by SART+TV, 48³", views.nbytes, lambda: [imaging.reconstruct_ct(views, geometry=geometry).data]


def _row(job: Job, device: str, most_moved: float | None, must_fill: bool) -> list[str]:
    name, size, run = job
    with flow.Runtime(device="cpu"):
        wanted = run()
    with flow.Runtime(THREADS, device), lanes.traffic() as seen:
        difference = difference_between(wanted, run())
    warps = np.array([count for _, count in seen.launches] or [0])
    full = warps[warps >= FULL_WARPS].sum() / max(1, warps.sum())
    results = sum(np.asarray(each).nbytes for each in wanted)
    moved = (seen.bytes_up + seen.bytes_down) / (size if most_moved == SEARCH_MOVES else size + results)
    return [
        name,
        f"{len(seen.launches):,}",
        f"{np.median(warps):,.0f}",
        checked(f"{full:.0%}", full >= 0.9, "90%") if must_fill else "",
        f"{seen.bytes_up / 1e6:.1f}; {seen.bytes_down / 1e6:.1f}",
        checked(f"{moved:.1f}", most_moved is None or moved <= most_moved, f"{most_moved}"),
        "equal" if not difference else f"{difference:.0e}" if difference < 1e-3 else DIFFERS,
    ]


@table("Job | Launches | Median warps | In full launches | MB up; down | Moved, as a multiple | Difference")
def traffic(setting: Setting) -> Rows:
    with gpu_of(setting) as device:
        yield from (_row(job, device, SEARCH_MOVES, True) for job in searches(setting))
        yield from (_row(job, device, None, True) for job in stacks(setting))
        yield from (_row(job, device, SOLVER_MOVES, False) for job in solvers(setting))
