"""Viscous-fluid registration.

The similarity's slope is a body force. Smoothing it with a Gaussian stands for solving the fluid's equation, and gives
the velocity v, which moves the displacement by du/dt = v + (grad u) v. The force is divided by the smoothed curvature
and the fluid has inertia, so a level needs a third of the steps that plain gradient ascent does.
"""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.imaging.filters import bind, gaussian_weights, separable
from biolanes.imaging.launches import Launch
from biolanes.imaging.registration.grids import NO_FIELD, Grid, Image, Matrix
from biolanes.imaging.registration.kernels import deformation
from biolanes.imaging.registration.kernels.bands import band_count
from biolanes.imaging.registration.metrics import Comparison
from biolanes.imaging.volume import Floats


class Schedule(NamedTuple):
    """A level ends when the similarity gains less than `tolerance` of itself in a step.

    Sigmas are in voxels. A Gaussian averages fewer voxels in one slice than in a volume, so against the same noise
    the velocity's must be wider there. In a volume, the first `least_steps` have the `opening_sigma` instead, unless
    one gains much: scans of one anatomy converge in those, and would follow their noise with a narrower one.
    """

    least_steps: int
    most_steps: int
    tolerance: float
    velocity_sigma: float
    slice_velocity_sigma: float
    field_sigma: float
    opening_sigma: float


FINEST = Schedule(6, 25, 0.01, 1.7, 4.1, 0.62, 2.6)
AROUND_A_LESION = Schedule(6, 25, 0.01, 1.95, 4.1, 0.62, 1.95)  # its change is local, however well the rest matches
COARSE = Schedule(6, 100, 0.001, 1.9, 3.1, 0.78, 1.9)
GAINS = {"ncc": 2.5, "mi": 2.5, "ssd": 2.0}
INERTIA = 0.7
DAMPING = 0.03  # of the typical curvature: it keeps flat regions from moving on noise
LEAST_JACOBIAN = 0.02
_UNLIKE = 0.03  # of the similarity: scans of one anatomy gain less in a step at the finest level
_THICK = 7  # planes, which the velocity's Gaussian spans
_LOCAL_ROUNDS = 24
_NEIGHBOURS = np.array(list(itertools.product((-1, 0, 1), repeat=3)))


def relax(comparison: Comparison, matrix: Matrix, schedule: Schedule) -> tuple[bool, int]:
    """Improves the comparison's field in place. Returns whether it converged, and after how many steps."""
    grid = comparison.grid
    pool = comparison.pool
    field = comparison.field
    elastic = _gaussian(grid, schedule.field_sigma)
    momentum = lanes.full(field.shape, 0, np.int16)
    gain = GAINS[comparison.metric]
    damping = 0.0
    settle = [bind(pool[k], elastic, field[k]) for k in range(len(grid.axes))]
    push = _pushing(comparison, schedule.opening_sigma, schedule.slice_velocity_sigma)
    opening = schedule.opening_sigma != schedule.velocity_sigma
    values: list[float] = []
    for step in range(1, schedule.most_steps + 1):
        comparison.warp(matrix)
        values.append(comparison.measure())
        if opening and (step > schedule.least_steps or values[-1] - values[-2:][0] > _UNLIKE * abs(values[-1])):
            opening = False
            push = _pushing(comparison, schedule.velocity_sigma, schedule.slice_velocity_sigma)
        for launch in push:
            launch()
        damping = damping or DAMPING * _typical(pool[3]) + 1e-12
        if step > 1 and values[-1] < values[-2]:
            gain *= 0.8
        fluid = deformation.Fluid(np.float32(gain), np.float32(damping), np.float32(INERTIA))
        for launch in (comparison.prepare(deformation.advance, field, fluid, momentum, pool), *settle):
            launch()
        if step >= schedule.least_steps and max(values) - max(values[:-2]) <= 2 * schedule.tolerance * abs(values[-1]):
            return True, step
    return False, schedule.most_steps


def _pushing(comparison: Comparison, in_volume: float, in_slice: float) -> list[Launch]:
    """From a measurement to the smoothed force and curvature in `pool[:4]`, with a sigma between those two."""
    grid = comparison.grid
    pool = comparison.pool
    viscous = _gaussian(grid, float(np.interp(min(grid.size) ** -0.5, (_THICK**-0.5, 1), (in_volume, in_slice))))
    inverse_squares = ((grid.step / grid.spacing) ** 2).astype(np.float32)
    launches = [comparison.prepare(deformation.body_force, comparison.pair.warped, inverse_squares, pool)]
    for k in range(4):
        still = k == len(grid.axes) == 2  # a slice has no third component
        launches.append(partial(pool[k].fill, 0) if still else bind(pool[k + 1], viscous, pool[k]))
    return launches


def _gaussian(grid: Grid, sigma: float) -> list[NDArray[np.float64]]:
    """Weights for `[z, y, x]` that are round in space. `sigma` is in the grid's mean steps."""
    sigmas = [sigma * grid.step / grid.spacing[axis] if axis in grid.axes else 0 for axis in (2, 1, 0)]
    return [gaussian_weights(sigma, 2.5) for sigma in sigmas]


def _typical(curvature: Floats) -> float:
    """The mean weighted by itself, which no amount of empty background changes."""
    sample = curvature.ravel()[:: curvature.size >> 16 | 1].astype(np.float64)
    return float(np.square(sample).sum() / (sample.sum() or 1))


def refined(field: Floats, coarse: Grid, fine: Grid) -> Floats:
    """The same displacements on a finer grid."""
    matrix = fine.matrix_to(coarse)
    out = lanes.empty((3, *fine.shape), np.float32)
    inside = lanes.empty(fine.shape, np.bool_)
    for k in range(3):
        Image(field[k] / np.float32(matrix[k, k]), coarse).sample(matrix, NO_FIELD, out[k], inside)
    return out


def determinants(field: Floats, grid: Grid) -> tuple[Floats, Floats]:
    """The Jacobian determinant at each voxel, and the least among the eight corners that meet there."""
    mean = lanes.empty(grid.shape, np.float32)
    least = lanes.empty(grid.shape, np.float32)
    flow.launch(deformation.jacobian, band_count(grid.shape), field, grid.size[0], mean, least)
    return mean, least


def unfold(field: Floats, grid: Grid) -> None:
    """Smooths the field around any corner that is folded or nearly so, until none is.

    Should that not do, the whole field is smoothed and shrunk, which must end with no fold.
    """
    for attempt in itertools.count():
        folded = determinants(field, grid)[1] < LEAST_JACOBIAN
        folded[..., grid.size[0] :] = False
        if not (count := np.count_nonzero(folded)):
            return
        if attempt < _LOCAL_ROUNDS and count < 100 + grid.voxels // 1000:
            _smooth_near(field, np.flatnonzero(folded), 1 + attempt // 4)
        else:
            for component in field:
                component[:] = separable(component, _gaussian(grid, 0.8)) * (1 if attempt < _LOCAL_ROUNDS else 0.98)


def _smooth_near(field: Floats, voxels: NDArray[np.intp], sweeps: int) -> None:
    shape, flat = field.shape[1:], field.reshape(3, -1)

    def around(indices: NDArray[np.intp]) -> NDArray[np.intp]:
        places = np.stack(np.unravel_index(indices, shape))[:, :, None] + _NEIGHBOURS.T[:, None]
        return np.ravel_multi_index(tuple(places), shape, mode="clip")

    near = np.unique(around(voxels))
    neighbours = around(near)
    for _ in range(sweeps):
        for component in flat:
            component[near] = component[neighbours].mean(axis=1)
