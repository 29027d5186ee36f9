"""What the iterative reconstructions of CT and MRI share: momentum, a penalty on curvature, and their record."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.errors import InputError
from biolanes.imaging.kernels.runs import runs
from biolanes.imaging.solvers.kernels import proximal as kernels
from biolanes.imaging.total_variation import Convergence, TotalVariation
from biolanes.imaging.volume import Floats

SETTLED = 0.01
"""A reconstruction has converged if its last iteration changed the image by less than this share of its norm."""


class Reconstruction(NamedTuple):
    """What a reconstruction chose and did. It is the `history` of the result."""

    method: str
    unit: str  # of the voxels
    weight: float | None  # of the regulariser; None where there is none
    convergence: Convergence | None  # None for a method that does not iterate
    axis: float | None = None  # CT: the detector column of the rotation axis
    coils: int | None = None  # MRI

    def __str__(self) -> str:
        words = [self.method]
        words += [f"axis={self.axis:.2f}"] if self.axis is not None else [f"coils={self.coils}"]
        words += [f"weight={self.weight:.3g}"] if self.weight else []
        if self.convergence:
            words += [f"iterations={self.convergence.steps}"] + ["unconverged"] * (not self.convergence.converged)
        return " ".join(words)


Loop = Callable[..., Iterable[int]]
"""From a count, and the state that iterations hand on, to the numbers of those that are still to do."""


def afresh(count: int, *state: Any) -> range:
    return range(count)


def check_options(method: str, methods: Sequence[str], strength: float, iterations: int | None) -> None:
    if method not in methods:
        raise InputError(f"the method must be one of {', '.join(methods)}, not {method!r}")
    if not 0 <= strength < math.inf:
        raise InputError(f"the strength must be 0 or more, not {strength}")
    if iterations is not None and not (hasattr(iterations, "__index__") and iterations >= 1):
        raise InputError(f"iterations must be a whole number of at least 1, not {iterations!r}")


def median(values: NDArray[Any]) -> float:
    """The upper median, or 0 of nothing. `numpy.median` imports `numpy.ma`, which takes as long as a small job."""
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2]) if values.size else 0.0


def flat(image: NDArray[Any]) -> Floats:
    return image.reshape(-1).view(np.float32)


class Momentum:
    """Nesterov's extrapolation, as in FISTA. `last` is the latest image before it was moved on.

    The momentum rises towards `most`. With a positive `keep`, no value is moved below that share of itself.
    """

    def __init__(self, image: NDArray[Any], keep: float = 0.0, most: float = 1.0) -> None:
        self.last = lanes.empty(image.shape, image.dtype)
        self.last[...] = image
        self._keep = keep
        self._most = most
        self._pace = 1.0
        self._steps = 0
        self._sums = np.zeros((runs(flat(image).size), 2), np.float32)

    def advance(self, image: NDArray[Any]) -> None:
        before, self._pace, self._steps = self._pace, (1 + math.sqrt(1 + 4 * self._pace**2)) / 2, self._steps + 1
        arrays = flat(image), flat(self.last), self._sums.reshape(-1)
        momentum = min((before - 1) / self._pace, self._most)
        offset = 0.0 if self._keep else -math.inf
        flow.launch(kernels.extrapolate, len(self._sums), momentum, self._keep, offset, *arrays)

    def convergence(self) -> Convergence:
        moved, size = self._sums.sum(axis=0, dtype=np.float64)
        change = math.sqrt(moved / size) if size else 0.0
        return Convergence(change < SETTLED, self._steps, change)


class Curvature:
    """A penalty on the Laplacian along some axes: quadratic up to a limit and linear beyond, so that edges stay sharp.

    Total variation alone turns ramps into stairs, and real scans are full of ramps. It adds a tenth to their accuracy.
    """

    def __init__(self, image: NDArray[Any], axes: Sequence[int]) -> None:
        self._strides = np.array([image.strides[axis] // 4 for axis in axes if image.shape[axis] > 2], np.int64)
        self._reach = int(self._strides.max(initial=0))
        self._bend = lanes.full(flat(image).size + 2 * self._reach, 0, np.float32)

    def reduce(self, image: NDArray[Any], limit: float, share: float) -> None:
        """One gradient step, in place, that takes `share` off the finest ripples."""
        if self._reach:
            values = flat(image)
            inner = self._bend[2 * self._reach : -2 * self._reach]
            flow.launch(kernels.measure_bend, runs(inner.size), values, self._strides, limit, inner)
            step = share / (4 * len(self._strides)) ** 2
            flow.launch(kernels.straighten, runs(values.size), self._bend, self._strides, step, values)


class Variation:
    """The proximal step of total variation, for an outer loop that can spare it only a few iterations each time."""

    def __init__(self, solver: TotalVariation) -> None:
        self.solver = solver
        self._change = lanes.full(solver.shape, 0, np.float32)
        self._weight = math.inf

    def reduce(self, image: Floats, weight: float, steps: int, **options: Any) -> None:
        """It starts from the change that it made last time, so the outer loop's fixed point is the exact one."""
        values = flat(image)
        change = flat(self._change)
        flow.launch(kernels.repeat_change, runs(values.size), min(weight / self._weight, 1), values, change)
        self.solver.minimise(image, self._change, weight, steps=steps, tolerance=0, **options)
        np.subtract(image, self._change, out=self._change)
        self._weight = weight
