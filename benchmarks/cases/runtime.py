"""The runtime beside Dask's threads and the standard library's pools, and a user's kernels beside Numba's."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import numpy as np
from harness import Case, Growth, Process, Setting, Trial, run_once

JOBS = Path(__file__).with_name("_runtime_jobs.py")
NUMBA_PROGRAM = """
import numba, numpy as np

@numba.njit(cache=True)
def peaks(x, out):
    for item in range(len(x)):
        best = running = np.float32(0)
        for column in range(x.shape[1]):
            running = max(running + x[item, column], np.float32(0))
            best = max(best, running)
        out[item] = best

peaks(np.ones((100, 8), np.float32), out := np.empty(100, np.float32))
print(out.sum())
"""


def graph(setting: Setting, width: int, steps: int, size: int) -> Trial:
    from cases._runtime_jobs import stencil, stencil_on_dask

    ours, theirs = (partial(run, width, steps, setting.threads, size) for run in (stencil, stencil_on_dask))
    return Trial(ours, {"Dask": theirs}, np.array_equal)


def mapping(setting: Setting, draw: Callable[[np.random.Generator], Any]) -> Trial:
    """`draw` gives each step's rounds of arithmetic, of which a million take about a millisecond."""
    from cases._runtime_jobs import burn

    from biolanes import flow

    costs = draw(np.random.default_rng(setting.seed)).astype(int).tolist()
    threads = setting.threads

    def futures() -> list[float]:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(burn, costs))

    def multiprocessing() -> list[float]:
        with ThreadPool(threads) as pool:
            return list(pool.imap(burn, costs))

    peers = {"concurrent.futures": futures, "ThreadPool.imap": multiprocessing}
    return Trial(lambda: list(flow.map(burn, costs, threads=threads)), peers, np.array_equal)


def repeated(times: int, call: Callable[..., None], *arguments: Any) -> Callable[[], Any]:
    """The last argument is the output, of which each contestant has its own."""
    inputs = arguments[:-1]
    out = np.empty_like(arguments[-1])

    def run() -> Any:
        for _ in range(times):
            call(*inputs, out)
        return out

    return run


def scalar_launches(setting: Setting, rows: int, columns: int, times: int) -> Trial:
    import numba
    from cases._runtime_jobs import peak, peaks

    from biolanes import flow

    x = np.random.default_rng(setting.seed).normal(size=(rows, columns)).astype(np.float32)
    one = numba.njit(inline="always")(peak)

    def every(x: Any, out: Any) -> None:
        for item in numba.prange(len(x)):
            one(item, x, out)

    launches = repeated(times, flow.launch, peaks, rows, x, x[:, 0])

    def ours() -> Any:
        with flow.Runtime(setting.threads):
            return launches()

    return Trial(ours, numba_peers(setting, every, times, x, x[:, 0]), np.array_equal)


def vector_launch(setting: Setting) -> Trial:
    import numba
    from cases._runtime_jobs import softplus

    from biolanes import flow

    x = np.random.default_rng(setting.seed).normal(size=(2000, 1001)).astype(np.float32)

    def every(x: Any, out: Any) -> None:
        for item in numba.prange(len(x)):
            for column in range(x.shape[1]):
                out[item, column] = np.log(np.float32(1) + np.exp(x[item, column]))

    def numpy(x: Any, out: Any) -> None:
        np.log(np.add(np.exp(x, out=out), 1, out=out), out=out)

    ours = repeated(1, partial(flow.launch, softplus, len(x), threads=setting.threads), x, x)
    peers = numba_peers(setting, every, 1, x, x, fastmath=True) | {"NumPy": repeated(1, numpy, x, x)}
    return Trial(ours, peers, partial(np.allclose, atol=1e-6))


def numba_peers(setting: Setting, function: Any, times: int, *arguments: Any, **options: bool) -> dict[str, Any]:
    import numba

    numba.set_num_threads(min(setting.threads, numba.config.NUMBA_NUM_THREADS))
    compiled = {"numba.njit": numba.njit(**options), "numba.prange": numba.njit(parallel=True, **options)}
    peers = {name: repeated(times, decorate(function), *arguments) for name, decorate in compiled.items()}
    for peer in peers.values():
        peer()  # compiles it
    return peers


def job(setting: Setting, name: str, size: int) -> Process:
    output = setting.scratch / "ours.txt"
    return Process([sys.executable, JOBS, name, size, setting.threads], output.read_text, output)


def cached_start(setting: Setting) -> Trial:
    (program := setting.scratch / "with_numba.py").write_text(NUMBA_PROGRAM)
    output = setting.scratch / "theirs.txt"
    run_once(theirs := Process([sys.executable, program], output.read_text, output))  # fills its cache
    return Trial(job(setting, "kernel", 100), {"numba.njit(cache=True)": theirs}, str.__eq__)


def cases(setting: Setting) -> Iterator[Case | Growth]:
    for shape, sizes in {
        "a stencil of 10,000 numbers": (100, 100, 0),
        "a chain of 3,000 steps": (1, 3000, 0),
        "a stencil of 2,000 arrays of 512 KiB": (20, 100, 65536),
    }.items():
        yield Case("flow.Graph", shape, "library", partial(graph, setting, *sizes))
    for shape, draw in {
        "8 empty steps": lambda random: np.zeros(8),
        "20,000 empty steps": lambda random: np.zeros(20_000),
        "2,000 steps of 0.1 ms": lambda random: random.uniform(5e4, 15e4, 2000),
        "300 steps of 0.1 to 30 ms": lambda random: 1e5 * (1 + random.pareto(0.9, 300).clip(max=300)),
    }.items():
        yield Case("flow.map", shape, "library", partial(mapping, setting, draw))
    for shape, sizes in {
        "a scalar kernel, 1,000 launches of 1 µs": (16, 50, 1000),
        "a scalar kernel, 50 launches of 1 ms": (1000, 1000, 50),
        "a scalar kernel, one launch of 30 ms": (3000, 10_000, 1),
    }.items():
        yield Case("flow.launch", shape, "library", partial(scalar_launches, setting, *sizes))
    yield Case("flow.launch", "a vector kernel of exp and log", "library", partial(vector_launch, setting), True)
    yield Case("lanes.kernel", "a script with a cached kernel", "command", partial(cached_start, setting))
    yield Growth("flow.Graph", "a stencil of 20,000 numbers", lambda scale: job(setting, "stencil", 200 * scale))
    yield Growth("flow.map", "5,000 arrays of 128 KiB", lambda scale: job(setting, "map", 5000 * scale))
