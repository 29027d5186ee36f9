"""The pointwise steps and the stencils of iterative reconstruction. Images are flat, and an item is a chunk."""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import CHUNK, load_masked, store_masked
from biolanes.lanes import Array1, Array2, Vector


def laplacian(image: Array1[np.float32], at: int, strides: Array1[np.int64]) -> Vector:
    twice = load_masked(image, at) * 2
    total = ln.splat(0, np.float32)
    for axis in range(len(strides)):
        total += load_masked(image, at - strides[axis]) + load_masked(image, at + strides[axis]) - twice
    return total


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def clipped_laplacian(
    item: int, image: Array1[np.float32], strides: Array1[np.int64], limit: np.float32, clipped: Array1[np.float32]
) -> None:
    """clipped[n] = the Laplacian at image[strides[0] + n], clipped to +-limit.

    The first stride is the longest.
    """
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(clipped)), ln.count()):
        store_masked(clipped, at, ln.minimum(ln.maximum(laplacian(image, strides[0] + at, strides), -limit), limit))


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def subtract_laplacian(
    item: int,
    clipped: Array1[np.float32],
    strides: Array1[np.int64],
    step: np.float32,
    floor: np.float32,
    image: Array1[np.float32],
) -> None:
    """image <- max(image - step laplacian(clipped), floor), a gradient step on the Huber norm of the Laplacian.

    `clipped` has `strides[0]` more elements than `image` at each end.
    """
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(image)), ln.count()):
        moved = load_masked(image, at) - laplacian(clipped, strides[0] + at, strides) * step
        store_masked(image, at, ln.maximum(floor, moved))


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def extrapolate(
    item: int,
    momentum: np.float32,
    keep: np.float32,
    offset: np.float32,
    image: Array1[np.float32],
    last: Array1[np.float32],
    norms: Array2[np.float32],
) -> None:
    """last <- image, and image <- max(image + momentum (image - last), keep image + offset).

    `norms[:, item]` gets the sums of the squares of the change, and of the image.
    """
    moved = ln.splat(0, np.float32)
    size = ln.splat(0, np.float32)
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(image)), ln.count()):
        value = load_masked(image, at)
        change = value - load_masked(last, at)
        ahead = ln.fma(change, momentum, value)
        store_masked(last, at, value)
        store_masked(image, at, ln.maximum(ahead, ln.fma(value, keep, offset)))
        moved = ln.fma(change, change, moved)
        size = ln.fma(value, value, size)
    norms[0, item] = ln.total(moved)
    norms[1, item] = ln.total(size)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def warm_start(item: int, share: np.float32, image: Array1[np.float32], change: Array1[np.float32]) -> None:
    """image, change = image + share change, image."""
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(image)), ln.count()):
        value = load_masked(image, at)
        store_masked(image, at, ln.fma(load_masked(change, at), share, value))
        store_masked(change, at, value)
