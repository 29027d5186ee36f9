"""The jobs that time the runtime. As a script, `stencil|map|kernel SIZE THREADS` is a whole process."""

import itertools
import sys
from typing import Any

import numpy as np

from biolanes import flow, lanes


@lanes.kernel()
def spin(item: int, rounds: int, out: lanes.Array1[np.float64]) -> None:
    x = item + 1.0
    for _ in range(rounds):
        x = x * 0.999999 + 1e-6
    out[item] = x


def burn(rounds: int) -> float:
    out = np.empty(1)
    spin(1, rounds, out)
    return out[0]


def mean(tag: object, *neighbours: Any) -> Any:
    return sum(neighbours) / len(neighbours)


def stencil(width: int, steps: int, threads: int, size: int = 0, counted: bool = False) -> list[Any]:
    """Each item is a number, or an array of `size` numbers."""
    graph = flow.Graph()
    cell = graph.items("cell", readers=(lambda t, x: 3 - (x == 0) - (x == width - 1)) if counted else None)
    relax = graph.step(
        reads=lambda t, x: [cell[t - 1, i] for i in (x - 1, x, x + 1) if 0 <= i < width], writes=lambda t, x: cell[t, x]
    )(mean)
    return graph.run(
        items={cell[0, x]: np.full(size, float(x)) if size else float(x) for x in range(width)},
        tags={relax: itertools.product(range(1, steps), range(width))},
        want=[cell[steps - 1, x] for x in range(width)],
        threads=threads,
    )


def stencil_on_dask(width: int, steps: int, threads: int, size: int = 0) -> list[Any]:
    import dask.threaded

    tasks: dict[Any, Any] = {("cell", 0, x): np.full(size, float(x)) if size else float(x) for x in range(width)}
    for t, x in itertools.product(range(1, steps), range(width)):
        tasks["cell", t, x] = (mean, None, *[("cell", t - 1, i) for i in (x - 1, x, x + 1) if 0 <= i < width])
    return list(dask.threaded.get(tasks, [("cell", steps - 1, x) for x in range(width)], num_workers=threads))


def peak(item: int, x: lanes.Array2[np.float32], out: lanes.Array1[np.float32]) -> None:
    """A scalar loop that Numba compiles as it stands: the largest sum of a stretch of each row."""
    best = running = np.float32(0)
    for column in range(x.shape[1]):
        running = max(running + x[item, column], np.float32(0))
        best = max(best, running)
    out[item] = best


peaks = lanes.kernel()(peak)


@lanes.kernel(lanes=np.float32)
def softplus(item: int, x: lanes.Array2[np.float32], out: lanes.Array2[np.float32]) -> None:
    width = x.shape[1]
    for column in range(0, width, lanes.count()):
        inside = lanes.iota() < width - column
        lanes.store(out, (item, column), lanes.log(1.0 + lanes.exp(lanes.load(x, (item, column), inside))), inside)


if __name__ == "__main__":
    job = sys.argv[1]
    size = int(sys.argv[2])
    threads = int(sys.argv[3])
    if job == "stencil":
        print(sum(stencil(100, size, threads)))
    elif job == "map":
        print(sum(flow.map(np.sum, (np.full(16384, float(n)) for n in range(size)), threads=threads)))
    else:
        peaks(size, np.ones((size, 8), np.float32), out := np.empty(size, np.float32))
        print(out.sum())
