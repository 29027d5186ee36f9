"""Non-local means (Buades, Coll and Morel, 2005).

Each voxel becomes the weighted mean of those neighbours whose surrounding patches look like its own.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging import filters
from biolanes.imaging.passes import padded
from biolanes.imaging.restoration.kernels.nonlocal_means import BAND, Search, Workspace, average
from biolanes.imaging.volume import Floats

_GUIDE_BLUR = 0.45  # voxels. Patches are compared after this much smoothing, which makes the weights less noisy.
_NEIGHBOURS = {0: 96, 1: 124}  # at most, for flat and for cubic patches
_TOLERANCE = {0: 1.0, 1: 0.9}  # the difference between patches, in sigmas, at which a neighbour's weight is about 1/e
_THICK = 2.0  # slices this many times as far apart as pixels have too little in common to share a patch
_FARTHEST = 5  # voxels along an axis
_SECONDS_PER_NEIGHBOUR = 8e-10  # for each voxel, on one core


def is_planar(shape: Sequence[int], spacing: Sequence[float]) -> bool:
    """Whether patches lie within the planes of the first axis."""
    return shape[0] < 3 or spacing[0] >= _THICK * max(spacing[1:])


def nonlocal_means(values: Floats, guide: Floats, spacing: Sequence[float], strength: float = 1.0) -> Floats:
    """Averages `values`, with weights from `guide`, whose noise has a variance of 1. Both are `[k, j, i]`.

    `spacing` is in units of the finest. The neighbours are the nearest in space, so fewer lie across thick slices.
    """
    across = 0 if is_planar(values.shape, spacing) else 1
    reach = 2 - across
    blurs = [_GUIDE_BLUR / step if size > 1 else 0 for size, step in zip(values.shape, spacing, strict=True)]
    variance = math.prod(float(np.square(filters.gaussian_weights(blur)).sum()) for blur in blurs)
    offsets, nearness = _neighbours(values.shape, spacing, _NEIGHBOURS[across])
    margins = np.abs(offsets).max(axis=0, initial=0) + np.array([across, reach, reach])
    padding = [(margin, margin) for margin in margins.tolist()]
    padding[2] = (margins[2], margins[2] + average.lanes())
    patches = padded(filters.gaussian(guide, blurs), padding, "reflect")
    strides = np.array(patches.strides) // patches.itemsize
    # (1 - x / 4)^4 is exp(-x) without its tail. Noise alone adds twice the variance to a distance, which is taken off.
    span = 4 * (strength * _TOLERANCE[across]) ** 2
    patch_size = (2 * across + 1) * (2 * reach + 1) ** 2
    start = np.float32(1 + 2 * variance / span)
    fall = np.float32(1 / (patch_size * span))
    search = Search(offsets @ strides, nearness, start, fall, int(margins @ strides))
    depth, height, width = values.shape
    items = depth * -(-height // BAND) * -(-width // (average.lanes() - 2 * reach))
    out = arrays.empty(values.shape)
    voxels = padded(values, padding, "reflect")
    seconds = _SECONDS_PER_NEIGHBOUR * len(offsets) * values.size
    flow.launch(average, items, across, patches, voxels, search, out, Workspace.sized(average.lanes()), seconds=seconds)
    return out


def _neighbours(shape: Sequence[int], spacing: Sequence[float], most: int) -> tuple[NDArray[np.int64], Floats]:
    """Offsets `[n, 3]`, in the order of memory, and the fourth root of a Gaussian of their lengths."""
    reach = np.minimum(np.array(shape) - 1, _FARTHEST)
    offsets = np.indices(tuple(2 * reach + 1)).reshape(3, -1).T - reach
    squares = np.square(offsets * np.array(spacing)).sum(axis=1).round(3)
    beyond = np.sort(squares)[most + 1] if len(squares) > most + 1 else squares.max() + 1
    chosen = (squares > 0) & (squares < beyond)
    return offsets[chosen], np.exp(-1.25 * squares[chosen] / beyond / 4).astype(np.float32)
