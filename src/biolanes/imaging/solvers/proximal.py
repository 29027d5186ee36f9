"""The steps between two gradient steps of an iterative reconstruction: penalties and momentum."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.flow import arrays
from biolanes.imaging.kernels.chunks import chunk_count
from biolanes.imaging.passes import add, flat_floats, over_chunks
from biolanes.imaging.solvers.kernels.proximal import clipped_laplacian, extrapolate, subtract_laplacian, warm_start
from biolanes.imaging.total_variation import Convergence, TotalVariation
from biolanes.imaging.volume import Floats

CONVERGED_CHANGE = 0.01
"""A reconstruction has converged if its last iteration changed the image by less than this share of its norm."""


class Momentum:
    """Nesterov's extrapolation, as in FISTA (Beck and Teboulle, 2009).

    `last` is the latest image before its extrapolation. The momentum rises towards `most`. With a positive `keep`, no
    value falls below that share of itself.
    """

    def __init__(self, image: NDArray[Any], keep: float = 0.0, most: float = 1.0) -> None:
        self.last = arrays.copy_of(image)
        self._keep = keep
        self._most = most
        self._t = 1.0
        self._steps = 0
        self._norms = arrays.zeros((2, chunk_count(flat_floats(image).size)))

    def advance(self, image: NDArray[Any]) -> None:
        """Moves the image on, in place, along its change since the last call."""
        previous_t = self._t
        self._t = (1 + math.sqrt(1 + 4 * previous_t**2)) / 2
        self._steps += 1
        values = flat_floats(image)
        momentum = min((previous_t - 1) / self._t, self._most)
        offset = 0.0 if self._keep else -math.inf
        over_chunks(extrapolate, values.size, momentum, self._keep, offset, values, flat_floats(self.last), self._norms)

    def convergence(self) -> Convergence:
        moved = arrays.total(self._norms[0])
        size = arrays.total(self._norms[1])
        change = math.sqrt(moved / size) if size else 0.0
        return Convergence(change < CONVERGED_CHANGE, self._steps, change)


class CurvaturePenalty:
    """The Huber norm of the Laplacian along some axes. It is linear beyond a limit, so edges stay sharp.

    Total variation alone turns ramps into stairs, and real scans are full of ramps. This penalty makes their
    reconstructions about a tenth more accurate.
    """

    def __init__(self, image: NDArray[Any], axes: Sequence[int]) -> None:
        strides = [image.strides[axis] // 4 for axis in axes if image.shape[axis] > 2]
        self._strides = arrays.put(np.array(strides, np.int64))
        self._reach = max(strides, default=0)
        self._laplacian = arrays.zeros(flat_floats(image).size + 2 * self._reach)

    def reduce(self, image: NDArray[Any], limit: float, share: float, floor: float = -math.inf) -> None:
        """Takes one gradient step in place, which removes `share` of the highest frequency, and stops at `floor`."""
        if self._reach:
            values = flat_floats(image)
            inner = self._laplacian[2 * self._reach : -2 * self._reach]
            over_chunks(clipped_laplacian, inner.size, values, self._strides, limit, inner)
            step = share / (4 * len(self._strides)) ** 2
            over_chunks(subtract_laplacian, values.size, self._laplacian, self._strides, step, floor, values)


class VariationPenalty:
    """The proximal step of total variation, for an outer loop that can spare it only a few iterations each time."""

    def __init__(self, solver: TotalVariation) -> None:
        self.solver = solver
        self._change = arrays.zeros(solver.shape)
        self._weight = math.inf

    def reduce(self, image: Floats, weight: float, steps: int, **options: Any) -> None:
        """Takes the proximal step in place.

        It starts from the change that it made last time, so the outer loop converges to the exact solution.
        """
        values = flat_floats(image)
        change = flat_floats(self._change)
        over_chunks(warm_start, values.size, min(weight / self._weight, 1), values, change)
        self.solver.minimise(image, self._change, weight, steps=steps, tolerance=0, **options)
        add(image, -1, self._change, self._change)
        self._weight = weight
