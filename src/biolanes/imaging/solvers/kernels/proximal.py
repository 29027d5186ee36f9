"""What iterative reconstructions do to an image between one look at the data and the next. Images are flat."""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.runs import RUN, put, take
from biolanes.lanes import Array1, Vector


def laplacian(image: Array1[np.float32], at: int, strides: Array1[np.int64]) -> Vector:
    twice = take(image, at) * 2
    total = ln.splat(0, np.float32)
    for axis in range(len(strides)):
        total += take(image, at - strides[axis]) + take(image, at + strides[axis]) - twice
    return total


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def measure_bend(
    item: int, image: Array1[np.float32], strides: Array1[np.int64], limit: np.float32, bend: Array1[np.float32]
) -> None:
    """The Laplacian, held to +-limit, at `image[strides[0] + n]` for each n of `bend`. The first stride is longest."""
    for at in range(item * RUN, min((item + 1) * RUN, len(bend)), ln.count()):
        put(bend, at, ln.minimum(ln.maximum(laplacian(image, strides[0] + at, strides), -limit), limit))


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def straighten(
    item: int, bend: Array1[np.float32], strides: Array1[np.int64], step: np.float32, image: Array1[np.float32]
) -> None:
    """A step down the Huber norm of the Laplacian. `bend` has `strides[0]` more elements than `image` at each end."""
    for at in range(item * RUN, min((item + 1) * RUN, len(image)), ln.count()):
        put(image, at, take(image, at) - laplacian(bend, strides[0] + at, strides) * step)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def extrapolate(
    item: int,
    momentum: np.float32,
    keep: np.float32,
    offset: np.float32,
    image: Array1[np.float32],
    last: Array1[np.float32],
    sums: Array1[np.float32],
) -> None:
    """last, image = image, image + momentum (image - last), but not below keep image + offset.

    `sums[2 item]` and the next get the squared norms of the difference and of the image.
    """
    moved = ln.splat(0, np.float32)
    size = ln.splat(0, np.float32)
    for at in range(item * RUN, min((item + 1) * RUN, len(image)), ln.count()):
        value = take(image, at)
        change = value - take(last, at)
        ahead = ln.fma(change, momentum, value)
        put(last, at, value)
        put(image, at, ln.maximum(ahead, ln.fma(value, keep, offset)))
        moved = ln.fma(change, change, moved)
        size = ln.fma(value, value, size)
    sums[2 * item] = ln.total(moved)
    sums[2 * item + 1] = ln.total(size)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def repeat_change(item: int, share: np.float32, image: Array1[np.float32], change: Array1[np.float32]) -> None:
    """image, change = image + share change, image."""
    for at in range(item * RUN, min((item + 1) * RUN, len(image)), ln.count()):
        value = take(image, at)
        put(image, at, ln.fma(take(change, at), share, value))
        put(change, at, value)
