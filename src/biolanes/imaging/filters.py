"""Separable filters of float32 arrays. Boundaries reflect, so a symmetric filter is its own adjoint."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow, lanes
from biolanes.imaging.kernels.separable import Taps, correlate
from biolanes.imaging.launches import Launch, prepared
from biolanes.imaging.volume import Floats

_BAND_VOXELS = 1 << 13  # in an item, so that its sources stay in the second-level cache
_MOST_LANES = 32


class _Plan(NamedTuple):
    """The launch of a filter on one volume. It is kept, since on a small image it takes as long to make as to run."""

    shape: tuple[int, int, int]
    items: int
    taps: list[Taps]
    band: int
    work: tuple[int, int]


def gaussian(
    image: NDArray[Any], sigma: float | Sequence[float], *, out: Floats | None = None, truncate: float = 3.0
) -> Floats:
    """Like `scipy.ndimage.gaussian_filter`. `sigma` is in voxels: one number, or one for each axis, which may be 0."""
    sigmas = np.ravel(sigma).tolist()
    return _run(_gaussian_plan(image.shape, tuple(sigmas * (image.ndim // len(sigmas))), truncate), image, out)


def gaussian_weights(sigma: float, truncate: float = 3.0) -> NDArray[np.float64]:
    radius = int(truncate * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma or 1)) ** 2)
    return weights / weights.sum()


def separable(image: NDArray[Any], weights: Sequence[ArrayLike], *, out: Floats | None = None) -> Floats:
    """Like `scipy.ndimage.correlate1d` along each axis in turn, with an odd number of weights for each.

    The image has two or three axes, or more, of which all but the last three must have the one weight 1. `out` is
    C-contiguous; it may be `image`, at the cost of a copy.
    """
    return _run(_plan(image.shape, weights), image, out)


def bind(image: Floats, weights: Sequence[ArrayLike], out: Floats) -> Launch:
    """`separable`, for a solver to repeat on two C-contiguous arrays of three axes that don't overlap."""
    plan = _plan(image.shape, weights)
    return prepared(correlate, plan.items, image, *plan.taps, plan.band, out, *plan.work, voxels=image.size)


@functools.lru_cache(maxsize=64)
def _gaussian_plan(shape: tuple[int, ...], sigmas: tuple[float, ...], truncate: float) -> _Plan:
    return _plan(shape, [gaussian_weights(sigma, truncate) for sigma in sigmas])


def _plan(shape: tuple[int, ...], weights: Sequence[ArrayLike]) -> _Plan:
    rows = [np.ascontiguousarray(row, np.float32) for row in [[1], [1], *weights]]
    if len(weights) != len(shape) or any(len(row) % 2 == 0 for row in rows) or any((r != 1).any() for r in rows[:-3]):
        raise ValueError("each axis needs an odd number of weights, and only the last three can be filtered")
    depth, height, width = (1, 1, *shape)[-3:]
    taps = [
        Taps(row, _mirror(size, len(row) // 2)) for row, size in zip(rows[-3:], (depth, height, width), strict=True)
    ]
    halo_j = len(rows[-2]) - 1
    halo_i = len(rows[-1]) - 1
    bands = max(1, height // max(_BAND_VOXELS // width, 4 * halo_j, 1))
    band = -(-height // bands)
    work = (band + halo_j) * width + _MOST_LANES, band * (width + halo_i + _MOST_LANES) + _MOST_LANES
    return _Plan((depth, height, width), depth * -(-height // band), taps, band, work)


def _run(plan: _Plan, image: NDArray[Any], out: Floats | None) -> Floats:
    source = np.ascontiguousarray(image, np.float32)
    if out is None:
        out = lanes.empty(source.shape, np.float32)
    elif out.shape != source.shape or not out.flags.c_contiguous:
        raise ValueError(f"out must be a C-contiguous array of shape {source.shape}")
    elif np.may_share_memory(source, out):
        source = source.copy()
    for one, result in zip(source.reshape(-1, *plan.shape), out.reshape(-1, *plan.shape), strict=True):
        flow.launch(correlate, plan.items, one, *plan.taps, plan.band, result, *plan.work)
    return out


@functools.lru_cache(maxsize=64)
def _mirror(size: int, radius: int) -> NDArray[np.int64]:
    around = np.arange(-radius, size + radius, dtype=np.int64) % (2 * size)
    return np.minimum(around, 2 * size - 1 - around)
