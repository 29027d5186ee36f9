"""Viscous-fluid registration (Christensen, Rabbitt and Miller, 1996).

The gradient of the similarity is a body force. Smoothing it with a Gaussian approximates the solution of the fluid's
equation, and gives the velocity v, which moves the displacement by du/dt = v + (grad u) v. The force is divided by the
smoothed curvature and the fluid has inertia, so a level needs a third of the steps of plain gradient ascent.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.imaging import arrays, filters
from biolanes.imaging.registration.grids import NO_FIELD, Grid, Image, Matrix, over_bands
from biolanes.imaging.registration.kernels import deformation
from biolanes.imaging.registration.kernels.planes import CURVATURE, FORCE, NEXT_FIELD, RAW_CURVATURE, RAW_FORCE
from biolanes.imaging.registration.metrics import Comparison
from biolanes.imaging.volume import Floats


class Schedule(NamedTuple):
    """The number of steps and the smoothing at one level. Sigmas are in voxels.

    A level ends when a step raises the similarity by less than `tolerance` of itself.

    A Gaussian averages fewer voxels in one slice than in a volume, so against the same noise the velocity's must be
    wider there. In a volume, the first `least_steps` use `opening_sigma` instead, unless one of them gains much. Scans
    of the same anatomy converge within those steps, and would follow their noise with a narrower Gaussian.
    """

    least_steps: int
    most_steps: int
    tolerance: float
    velocity_sigma: float
    slice_velocity_sigma: float
    field_sigma: float
    opening_sigma: float
    damping: float = 0.03  # as a share of the typical curvature; it keeps noise from moving flat regions

    def smoothed(self, smoothness: float) -> "Schedule":
        """The same schedule, with every Gaussian so many times as wide."""
        return self._replace(
            velocity_sigma=smoothness * self.velocity_sigma,
            slice_velocity_sigma=smoothness * self.slice_velocity_sigma,
            field_sigma=smoothness * self.field_sigma,
            opening_sigma=smoothness * self.opening_sigma,
        )


FINEST = Schedule(
    least_steps=6,
    most_steps=25,
    tolerance=0.01,
    velocity_sigma=1.7,
    slice_velocity_sigma=4.1,
    field_sigma=0.62,
    opening_sigma=2.6,
)
COARSE = Schedule(
    least_steps=6,
    most_steps=100,
    tolerance=0.001,
    velocity_sigma=1.9,
    slice_velocity_sigma=3.1,
    field_sigma=0.78,
    opening_sigma=1.9,
)
# A lesion's change is local, however well the rest matches, so the opening steps are no smoother than the others.
AROUND_A_LESION = FINEST._replace(velocity_sigma=1.95, opening_sigma=1.95)
# Across contrasts the field is stiffer, and the strong damping makes each part move in proportion to its evidence.
ACROSS_CONTRASTS = Schedule(
    least_steps=6,
    most_steps=30,
    tolerance=0.003,
    velocity_sigma=2.0,
    slice_velocity_sigma=4.0,
    field_sigma=1.4,
    opening_sigma=2.0,
    damping=1.0,
)
GAINS = {"ncc": 2.5, "mi": 2.5, "ssd": 2.0, "edges": 2.5}
INERTIA = 0.7
LEAST_JACOBIAN = 0.02
_LARGE_GAIN = 0.03  # at the finest level, a step raises the similarity of one anatomy's scans by a smaller share
_VOLUME_PLANES = 7  # a grid with this many planes is as thick as the velocity's Gaussian
_LOCAL_ROUNDS = 24
_NEIGHBOURS = np.array(list(itertools.product((-1, 0, 1), repeat=3)))


def relax(comparison: Comparison, matrix: Matrix, schedule: Schedule) -> tuple[bool, int]:
    """Improves the comparison's field in place. Returns whether it converged, and after how many steps."""
    grid = comparison.grid
    scratch = comparison.scratch
    field = comparison.field
    elastic = _gaussian(grid, schedule.field_sigma)
    momentum = arrays.zeros(field.shape, np.int16)
    gain = GAINS[comparison.metric]
    damping = 0.0
    smooth_field = [filters.prepare(scratch[NEXT_FIELD + k], elastic, field[k]) for k in range(len(grid.axes))]
    compute_force = _force_launches(comparison, schedule.opening_sigma, schedule.slice_velocity_sigma)
    opening = schedule.opening_sigma != schedule.velocity_sigma
    similarities: list[float] = []
    for step in range(1, schedule.most_steps + 1):
        comparison.warp(matrix)
        similarities.append(comparison.measure())
        if opening and (
            step > schedule.least_steps or similarities[-1] - similarities[-2:][0] > _LARGE_GAIN * abs(similarities[-1])
        ):
            opening = False
            compute_force = _force_launches(comparison, schedule.velocity_sigma, schedule.slice_velocity_sigma)
        for launch in compute_force:
            launch()
        damping = damping or schedule.damping * _typical_curvature(scratch[CURVATURE]) + 1e-12
        if step > 1 and similarities[-1] < similarities[-2]:
            gain *= 0.8
        fluid = deformation.Fluid(np.float32(gain), np.float32(damping), np.float32(INERTIA))
        for launch in (comparison.prepare(deformation.advance, field, fluid, momentum, scratch), *smooth_field):
            launch()
        if step >= schedule.least_steps and max(similarities) - max(similarities[:-2]) <= 2 * schedule.tolerance * abs(
            similarities[-1]
        ):
            return True, step
    return False, schedule.most_steps


def _force_launches(comparison: Comparison, in_volume: float, in_slice: float) -> list[Callable[[], None]]:
    """The launches that turn a measurement into the smoothed force and curvature.

    The sigma lies between `in_volume` and `in_slice`, according to the grid's thickness.
    """
    grid = comparison.grid
    scratch = comparison.scratch
    viscous = _gaussian(
        grid, float(np.interp(min(grid.size) ** -0.5, (_VOLUME_PLANES**-0.5, 1), (in_volume, in_slice)))
    )
    launches = comparison.force_launches()
    for k in range(3):
        force = scratch[FORCE + k]
        still = k == len(grid.axes) == 2  # a slice has no third component
        launches.append(partial(force.fill, 0) if still else filters.prepare(scratch[RAW_FORCE + k], viscous, force))
    return [*launches, filters.prepare(scratch[RAW_CURVATURE], viscous, scratch[CURVATURE])]


def _gaussian(grid: Grid, sigma: float) -> list[NDArray[np.float64]]:
    """The weights along `[z, y, x]` of a Gaussian that is isotropic in space. `sigma` is in mean voxel sizes."""
    sigmas = [sigma * grid.step / grid.spacing[axis] if axis in grid.axes else 0 for axis in (2, 1, 0)]
    return [filters.gaussian_weights(sigma, 2.5) for sigma in sigmas]


def _typical_curvature(curvature: Floats) -> float:
    """The mean curvature, weighted by itself, so that an empty background does not change it."""
    sample = curvature.ravel()[:: curvature.size >> 16 | 1].astype(np.float64)
    return float(np.square(sample).sum() / (sample.sum() or 1))


def refined(field: Floats, coarse: Grid, fine: Grid) -> Floats:
    """The same displacements on a finer grid."""
    matrix = fine.matrix_to(coarse)
    out = lanes.empty((3, *fine.shape), np.float32)
    inside = lanes.empty(fine.shape, np.bool_)
    scaled = lanes.empty(coarse.shape, np.float32)
    for k in range(3):
        flow.by_rows(np.divide, field[k], np.float32(matrix[k, k]), scaled)
        Image(scaled, coarse).sample(matrix, NO_FIELD, out[k], inside)
    return out


def determinants(field: Floats, grid: Grid) -> tuple[Floats, Floats]:
    """The Jacobian determinant at each voxel, and the least among the eight corners that meet there."""
    mean = lanes.empty(grid.shape, np.float32)
    least = lanes.empty(grid.shape, np.float32)
    over_bands(grid.shape, deformation.jacobian, field, grid.size[0], mean, least)
    return mean, least


def unfold(field: Floats, grid: Grid) -> None:
    """Smooths the field around any corner that is folded or nearly so, until none is.

    If that fails, the whole field is smoothed and shrunk, which removes every fold in the end.
    """
    for attempt in itertools.count():
        least = determinants(field, grid)[1]
        if not min(flow.by_rows(np.min, least[..., : grid.size[0]])) < LEAST_JACOBIAN:
            return
        folded = least < LEAST_JACOBIAN
        folded[..., grid.size[0] :] = False
        count = np.count_nonzero(folded)
        if attempt < _LOCAL_ROUNDS and count < 100 + grid.voxels // 1000:
            _smooth_near(field, np.flatnonzero(folded), 1 + attempt // 4)
        else:
            for component in field:
                component[:] = filters.separable(component, _gaussian(grid, 0.8)) * (
                    1 if attempt < _LOCAL_ROUNDS else 0.98
                )


def _smooth_near(field: Floats, voxels: NDArray[np.intp], sweeps: int) -> None:
    """Replaces the field around those voxels with the mean of its 27 neighbours, `sweeps` times."""
    shape = field.shape[1:]
    flat = field.reshape(3, -1)

    def around(indices: NDArray[np.intp]) -> NDArray[np.intp]:
        places = np.stack(np.unravel_index(indices, shape))[:, :, None] + _NEIGHBOURS.T[:, None]
        return np.ravel_multi_index(tuple(places), shape, mode="clip")

    near = np.unique(around(voxels))
    neighbours = around(near)
    for _ in range(sweeps):
        for component in flat:
            component[near] = component[neighbours].mean(axis=1)
