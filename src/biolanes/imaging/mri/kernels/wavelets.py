"""One level of a periodic wavelet transform along one axis of a complex image, or its transpose.

Smooth and detail coefficients alternate where their samples were, so both directions are the same filter:

    out[i] = sum over k of taps[i % 2, k] * values[(i + k - reach) % length]
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import load_masked, store_masked
from biolanes.lanes import Array2, Array3, Work1


class Workspace(NamedTuple):
    """One line of real and imaginary parts, with its periodic continuation at each end."""

    line: Work1[np.float32]

    @classmethod
    def sized(cls, length: int, reach: int, lanes: int) -> Self:
        return cls(line=ln.work(2 * (length + 2 * reach) + lanes))


@ln.kernel(lanes=np.float32, constants={"reach": (2, 4)})
def filter_across(
    item: int, reach: int, taps: Array2[np.float32], values: Array3[np.float32], out: Array3[np.float32]
) -> None:
    """Filters along the middle axis. An item is one line of the last axis."""
    length = values.shape[1]
    outer = item // length
    i = item % length
    for at in range(0, values.shape[2], ln.count()):
        total = ln.splat(0, np.float32)
        for k in range(2 * reach + 1):
            source = i + k - reach
            source += length if source < 0 else -length if source >= length else 0
            total = ln.fma(load_masked(values[outer, source], at), taps[i % 2, k], total)
        store_masked(out[outer, i], at, total)


@ln.kernel(lanes=np.float32, constants={"reach": (2, 4)})
def filter_along(
    item: int,
    reach: int,
    taps: Array2[np.float32],
    values: Array2[np.float32],
    out: Array2[np.float32],
    work: Workspace,
) -> None:
    """Filters along the last axis, whose real and imaginary parts alternate. An item is one line."""
    line = work.line
    count = values.shape[1]
    margin = 2 * reach
    for at in range(0, count, ln.count()):
        ln.store(line, margin + at, load_masked(values[item], at))
    ln.sync()
    for at in range(margin):
        line[at] = values[item, count - margin + at]
        line[margin + count + at] = values[item, at]
    for at in range(0, count, ln.count()):
        total = ln.splat(0, np.float32)
        for k in range(2 * reach + 1):
            total = ln.fma(ln.load(line, at + 2 * k), ln.select(ln.iota() & 2 == 0, taps[0, k], taps[1, k]), total)
        store_masked(out[item], at, total)
