"""Distances between the outlines of pairs of objects."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.pathology.geometry.kernels import distances as kernels
from biolanes.pathology.geometry.kernels.distances import CHAIN
from biolanes.pathology.geometry.kernels.layout import PADDING, Shapes
from biolanes.pathology.geometry.shapes import as_drawn, take_shapes

_PAIRS_PER_STEP = 1 << 11


def _outlines(shapes: Shapes, objects: NDArray[Any]) -> kernels.Outlines:
    """Unpacks some objects' outlines, with the boxes of their chains of edges if any outline is long."""
    drawn = as_drawn(take_shapes(shapes, objects))
    chains = groups = np.empty((0, 4))
    if np.diff(drawn.paths).max() > 4 * CHAIN:
        x = drawn.x[:-PADDING]
        y = drawn.y[:-PADDING]
        firsts = np.arange(0, len(x), CHAIN)
        lasts = np.minimum(firsts + CHAIN, len(x) - 1)
        sides = ((np.fmin, x), (np.fmin, y), (np.fmax, x), (np.fmax, y))
        chains = np.column_stack([end(end.reduceat(axis, firsts), axis[lasts]) for end, axis in sides])
        firsts = np.arange(0, len(chains), CHAIN)
        groups = np.hstack([np.fmin.reduceat(chains[:, :2], firsts), np.fmax.reduceat(chains[:, 2:], firsts)])
    return kernels.Outlines(drawn.x, drawn.y, drawn.drawn, chains, groups)


def hausdorff(a: Shapes, b: Shapes, pairs: NDArray[np.int32]) -> NDArray[np.float64]:
    """Returns a row for each pair: the Hausdorff distance, and the larger of the two directions' 95th percentiles."""

    def measure_distances(first: int) -> NDArray[np.float64]:
        i, j = pairs[first : first + _PAIRS_PER_STEP].T
        distances = np.empty((2, len(i)))
        kernels.hausdorff(len(i), _outlines(a, i), _outlines(b, j), *distances)
        return np.ascontiguousarray(distances.T)

    return np.concatenate([np.empty((0, 2)), *flow.map(measure_distances, range(0, len(pairs), _PAIRS_PER_STEP))])
