"""One level of a periodic wavelet transform along one axis of a complex image, or its transpose.

Smooth and detail coefficients alternate where their samples were, so both directions are the same filter:

    out[i] = sum over k of taps[i % 2, k] * values[(i + k - reach) % length]
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import load_masked, store_masked
from biolanes.lanes import Array2, Array3, Work1


@ln.kernel(lanes=np.float32, constants={"reach": (2, 4)})
def filter_across(
    item: int, reach: int, taps: Array2[np.float32], values: Array3[np.float32], out: Array3[np.float32]
) -> None:
    """Along the middle axis, for one line of the last."""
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
    line: Work1[np.float32],
) -> None:
    """Along one line of real and imaginary parts. Work: `line` is longer by `4 * reach` and a vector."""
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
