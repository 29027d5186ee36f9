"""Viscous-fluid registration (Christensen, Rabbitt and Miller, 1996).

The gradient of the similarity is a body force. Smoothing it with a Gaussian approximates the solution of the fluid's
equation, and gives the velocity v, which moves the displacement by du/dt = v + (grad u) v. The force is divided by the
smoothed curvature and the fluid has inertia, so a level needs a third of the steps of plain gradient ascent.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging import filters
from biolanes.imaging.registration.folding import unfold
from biolanes.imaging.registration.grids import Grid, Matrix, rescale
from biolanes.imaging.registration.kernels import deformation
from biolanes.imaging.registration.kernels.planes import CURVATURE, FORCE, NEXT_FIELD, RAW_CURVATURE, RAW_FORCE
from biolanes.imaging.registration.levels import Level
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
_LARGE_GAIN = 0.03  # at the finest level, a step raises the similarity of one anatomy's scans by a smaller share
_VOLUME_PLANES = 7  # a grid with this many planes is as thick as the velocity's Gaussian
_COPIES = 13  # of the fixed image: the level's peak memory, without the moving image and the descriptors of edges


class Relaxed(NamedTuple):
    """The field at one level, and whether it converged after so many steps."""

    field: Floats
    converged: bool
    steps: int


def solve(
    compare: Callable[..., Comparison],
    level: Level,
    affine: Matrix,
    start: Floats,
    grid: Grid | None,
    schedule: Schedule,
) -> Relaxed:
    """Finds a field without folds that comes before `affine`, on a device if there is one that holds the level.

    It begins with `start`, which lies on a coarser `grid`; or, with no grid, with no displacement. `compare` takes the
    level's images and a `field`.
    """
    fixed, moving = level
    matrix = fixed.grid.matrix_to(moving.grid, affine)

    def relax_and_unfold() -> Relaxed:
        field = arrays.zeros((3, *fixed.grid.shape)) if grid is None else refined(start, grid, fixed.grid)
        converged, steps = _relax(compare(fixed, moving, field=field), matrix, schedule)
        unfold(field, fixed.grid)
        return Relaxed(field, converged, steps)

    return flow.offload(relax_and_unfold, nbytes=_COPIES * fixed.values.nbytes + moving.values.nbytes)


def _relax(comparison: Comparison, matrix: Matrix, schedule: Schedule) -> tuple[bool, int]:
    """Improves the comparison's field in place. Returns whether it converged, and after how many steps."""
    grid = comparison.grid
    scratch = comparison.scratch
    field = comparison.field
    axes = len(grid.axes)
    momentum = arrays.zeros(field.shape, np.int16)
    gain = GAINS[comparison.metric]
    smooth_field = filters.prepare(scratch[NEXT_FIELD:][:axes], grid.gaussian(schedule.field_sigma), field[:axes])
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
        if step == 1:
            damping = schedule.damping * _typical_curvature(comparison) + 1e-12
            advance = _advance_launch(comparison, gain, damping, momentum)
        elif similarities[-1] < similarities[-2]:
            gain *= 0.8
            advance = _advance_launch(comparison, gain, damping, momentum)
        advance()
        smooth_field()
        enough = 2 * schedule.tolerance * abs(similarities[-1])
        if step >= schedule.least_steps and max(similarities) - max(similarities[:-2]) <= enough:
            return True, step
    return False, schedule.most_steps


def _advance_launch(comparison: Comparison, gain: float, damping: float, momentum: NDArray[Any]) -> Callable[[], None]:
    fluid = deformation.Fluid(np.float32(gain), np.float32(damping), np.float32(INERTIA))
    return comparison.prepare(deformation.advance, comparison.field, fluid, momentum, comparison.scratch)


def _force_launches(comparison: Comparison, in_volume: float, in_slice: float) -> list[Callable[[], None]]:
    """The launches that turn a measurement into the smoothed force and curvature.

    The sigma lies between `in_volume` and `in_slice`, according to the grid's thickness.
    """
    grid = comparison.grid
    scratch = comparison.scratch
    viscous = grid.gaussian(float(np.interp(min(grid.size) ** -0.5, (_VOLUME_PLANES**-0.5, 1), (in_volume, in_slice))))

    def smoothing(source: int, target: int, count: int) -> Callable[[], None]:
        return filters.prepare(scratch[source : source + count], viscous, scratch[target : target + count])

    # Two planes go at a time, since the second pair takes the place of the first one's source.
    launches = [*comparison.force_launches(), smoothing(RAW_FORCE, FORCE, 2)]
    if len(grid.axes) == 3:
        return [*launches, smoothing(RAW_FORCE + 2, FORCE + 2, 2)]
    return [*launches, partial(arrays.assign, scratch[FORCE + 2], 0), smoothing(RAW_CURVATURE, CURVATURE, 1)]


def _typical_curvature(comparison: Comparison) -> float:
    """The mean curvature, weighted by itself, so that an empty background does not change it."""
    sums = arrays.empty((2, comparison.items))
    comparison.prepare(deformation.power_sums, comparison.scratch[CURVATURE], sums)()
    return arrays.total(sums[1]) / (arrays.total(sums[0]) or 1)


def refined(field: Floats, coarse: Grid, fine: Grid) -> Floats:
    """The same displacements on a finer grid."""
    field = arrays.put(field)
    out = arrays.empty((3, *fine.shape))
    for k, gain in enumerate(coarse.matrix_to(fine).diagonal()[:3]):
        rescale(field[k], coarse, fine, out[k], gain)
    return out
