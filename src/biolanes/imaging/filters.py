"""Separable filters of float32 arrays. Boundaries reflect, so a symmetric filter is its own adjoint."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging.kernels.separable import Taps, Workspace, correlate
from biolanes.imaging.passes import overlap
from biolanes.imaging.volume import Floats

_BAND_VOXELS = 1 << 13  # an item has about this many, so that its sources stay in the second-level cache
_SECONDS_PER_VOXEL = 4e-9


def gaussian(
    image: NDArray[Any], sigma: float | Sequence[float], *, out: Floats | None = None, truncate: float = 3.0
) -> Floats:
    """Like `scipy.ndimage.gaussian_filter`. `sigma` is in voxels: one number, or one for each axis, which may be 0."""
    sigmas = np.ravel(sigma).tolist()
    weights = [gaussian_weights(each, truncate) for each in sigmas]
    return separable(image, weights * (image.ndim // len(sigmas)), out=out)


def gaussian_weights(sigma: float, truncate: float = 3.0) -> NDArray[np.float64]:
    radius = int(truncate * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma or 1)) ** 2)
    return weights / weights.sum()


def separable(image: NDArray[Any], weights: Sequence[ArrayLike], *, out: Floats | None = None) -> Floats:
    """Like `scipy.ndimage.correlate1d` along each axis in turn, with an odd number of weights for each.

    The image has two or three axes, or more, of which all but the last three must have the one weight 1. `out` is
    C-contiguous; it may be `image`, at the cost of a copy.
    """
    odd = all(np.size(row) % 2 for row in weights)
    if len(weights) != image.ndim or not odd or any(np.not_equal(row, 1).any() for row in weights[:-3]):
        raise ValueError("each axis needs an odd number of weights, and only the last three can be filtered")
    source = arrays.put(image, np.float32)
    if out is None:
        out = arrays.empty(source.shape)
    elif out.shape != source.shape or not out.flags.c_contiguous:
        raise ValueError(f"out must be a C-contiguous array of shape {source.shape}")
    elif overlap(source, out):
        source = arrays.copy_of(source)
    prepare(source, [[1], [1], *weights][-3:], out)()
    return out


def prepare(image: Floats, weights: Sequence[ArrayLike], out: Floats) -> Callable[[], None]:
    """Prepares `separable` of the last three axes for a solver to repeat, on C-contiguous arrays that don't overlap."""
    shape = (1, 1, *image.shape)[-3:]
    depth, height, width = shape
    rows = [np.asarray(row, np.float32) for row in weights]
    radii = [len(row) // 2 for row in rows]
    axes = zip(rows, shape, radii, strict=True)
    taps = [Taps(arrays.put(row), arrays.put(_mirror(size, radius))) for row, size, radius in axes]
    _, radius_j, radius_i = radii
    bands = max(1, height // max(_BAND_VOXELS // width, 8 * radius_j, 1))
    band = math.ceil(height / bands)
    sources = image.reshape(-1, *shape)
    items = len(sources) * depth * math.ceil(height / band)
    work = Workspace.sized(band, width, radius_j, radius_i, correlate.lanes())
    arguments = sources, *taps, band, out.reshape(sources.shape), work
    return flow.prepare(correlate, items, *arguments, seconds=_SECONDS_PER_VOXEL * image.size)


@functools.lru_cache(64)
def _mirror(size: int, radius: int) -> NDArray[np.int64]:
    """For each index from -radius to size + radius, the index that lies there after reflection."""
    around = np.arange(-radius, size + radius, dtype=np.int64) % (2 * size)
    return np.minimum(around, 2 * size - 1 - around)
