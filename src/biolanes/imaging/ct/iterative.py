"""SART+TV and EM+TV: sweeps over ordered subsets of the views, with a step of regularisation after each.

For each subset S in turn, with A the projector, b the line integrals and L each ray's length in the grid:

    SART   x <- max(x + A_S'((b - A_S x) / L) / A_S'1, 0)
    EM     x <- x + x A_S'((b - A_S x) / (A_S x + background)) / A_S'1

SART is that of Andersen and Kak (1984), and the ordered subsets are those of Hudson and Larkin (1994). Both methods
start from a smoothed filtered back-projection, and carry momentum from one sweep over the subsets to the next.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from biolanes import flow
from biolanes.imaging.ct.fbp import filtered_back_projection
from biolanes.imaging.ct.geometry import Geometry, Grid, orbit
from biolanes.imaging.ct.kernels.footprints import Update
from biolanes.imaging.ct.planning import Plan
from biolanes.imaging.ct.rays import ADD, Rays, rays_through
from biolanes.imaging.solvers.iteration import Loop, plain_loop
from biolanes.imaging.solvers.proximal import CurvaturePenalty, Momentum, VariationPenalty
from biolanes.imaging.total_variation import NON_NEGATIVE, Convergence, TotalVariation
from biolanes.imaging.volume import Floats

COPIES = 9.5
"""The peak memory, in copies of the volume. A thin stack needs one more, for its transpose."""

_FEWEST_SUBSETS = 15
_MOST_SUBSETS = 45
_VIEWS_IN_SUBSET = 4
_TV_STEPS = 5
_FIRST_TV_STEPS = 10
_TV_STEP = 0.25
_CURVATURE_LIMIT = 0.07  # as a share of the typical attenuation
_CURVATURE_STEP = 0.5
_EDGE_HEIGHT = 0.3  # a difference of this share of the typical attenuation is half an edge
_WEIGHT_ON_EDGES = 0.26
_WEIGHT_OFF_EDGES = 1.3
_EM_BACKGROUND = 0.5  # as a share of the typical line integral; without it, grazing rays would dominate
_EM_IN_STACKS = 0.6  # EM's weight grows by up to this share where neighbouring slices are alike
_GOLDEN = (math.sqrt(5) - 1) / 2


class _Subset(NamedTuple):
    """A subset of the views, with its prepared passes."""

    project: Callable[[], None]  # writes the subset's projections into `residual`
    back_project: Callable[[], None]  # updates the image from `residual`
    residual: Floats  # this and the next two are in the layout of `Rays`
    measured: Floats
    per_length: Floats  # 1 / L, which is the same for every row

    def correct(self, em_background: float | None) -> None:
        """Updates the image from this subset: by EM if there is a background, and otherwise by SART."""
        self.project()
        residual = self.residual
        factor = self.per_length if em_background is None else 1 / (residual + np.float32(em_background))
        np.subtract(self.measured, residual, out=residual)
        residual *= factor
        if em_background is not None:
            np.maximum(residual, -1, out=residual)
        self.back_project()


def _subsets(integrals: Floats, rays: Rays, image: Floats, update: Update) -> list[_Subset]:
    """Cuts the views into subsets. Each is spread over the orbit, and lies far from those just before it."""
    geometry = rays.geometry
    grid = rays.grid
    order = orbit(geometry.angles, 180).order
    count = min(max(len(order) // _VIEWS_IN_SUBSET, _FEWEST_SUBSETS), _MOST_SUBSETS, len(order))
    cos = np.cos(np.radians(geometry.angles))[:, None]
    sin = np.sin(np.radians(geometry.angles))[:, None]
    tangents = np.resize(geometry.tangents(), rays.view_shape[rays.slice_axis + 1])
    steepest = np.maximum(np.abs(tangents * cos - sin), np.abs(tangents * sin + cos)) / grid.size
    per_length = np.expand_dims(steepest.astype(np.float32), rays.slice_axis or 1)
    per_voxel = 1 / (geometry.slant() * np.float32(grid.voxel))
    residuals = rays.new_views(math.ceil(len(order) / count))
    subsets = []
    for first in np.argsort(np.argsort(np.arange(count) * _GOLDEN % 1)):
        views = order[first::count]
        beam = rays.beam(views)
        residual = residuals[: len(views)]
        passes = rays.projection(image, beam, residual), rays.back_projection(residual, beam, image, update)
        subsets.append(_Subset(*passes, residual, rays.pack(integrals[views], per_voxel), per_length[views]))
    return subsets


def _initial_image(integrals: Floats, rays: Rays, plan: Plan) -> tuple[Floats, TotalVariation]:
    """A filtered back-projection without its streaks, and the solver for the steps of regularisation."""
    image = filtered_back_projection(integrals, rays)
    spacing = (1, 1, plan.slice_spacing) if rays.slice_axis else (plan.slice_spacing, 1, 1)
    solver = TotalVariation(image.shape, spacing)
    streaks = 0.04 * min(rays.grid.size / len(integrals), 10) * plan.attenuation
    solver.minimise(image, image, streaks, steps=_FIRST_TV_STEPS, tolerance=0, bounds=NON_NEGATIVE)
    if plan.subdivided:
        steps = np.hypot(*(np.diff(image, axis=axis, append=image.take([-1], axis)) for axis in rays.slice_plane))
        edges = _WEIGHT_ON_EDGES + (_WEIGHT_OFF_EDGES - _WEIGHT_ON_EDGES) / (
            1 + steps / (_EDGE_HEIGHT * plan.attenuation)
        )
        solver = TotalVariation(image.shape, spacing, edges=edges)
    return image, solver


def _raise_to(image: Floats, floor: np.float32) -> None:
    flow.by_rows(lambda slab: np.maximum(slab, floor, out=slab), image)


def iterate(
    integrals: Floats,
    geometry: Geometry,
    grid: Grid,
    plan: Plan,
    em: bool,
    advance: Callable[[], None],
    loop: Loop = plain_loop,
) -> tuple[Floats, Convergence]:
    """Reconstructs attenuation `[z, y, x]` from line integrals `[view, row, column]`.

    It calls `advance` after each sweep.
    """
    rays = rays_through(geometry, grid)
    slices = grid.slices
    depth = rays.volume_shape[rays.slice_axis]
    if not rays.cone and depth > slices:
        # The padding repeats the last slice, since the variation would pull that slice towards a padding of zeros.
        integrals = integrals[:, np.minimum(np.arange(depth), slices - 1)]
        rays = rays_through(replace(geometry, rows=depth, slices=None), grid._replace(slices=depth))
    image, solver = _initial_image(integrals, rays, plan)
    floor = np.float32(1e-4 * plan.attenuation * em)
    _raise_to(image, floor * 50)  # EM can only scale what is there
    subsets = _subsets(integrals, rays, image, ADD._replace(floor=floor, normalised=True, multiplicative=em))
    weight = plan.weight * len(subsets) * ((1 + _EM_IN_STACKS / plan.slice_spacing) / plan.attenuation if em else 1)
    curvature = CurvaturePenalty(image, () if plan.subdivided else rays.slice_plane)
    momentum = Momentum(image, keep=0.5 * em)
    variation = VariationPenalty(solver)
    for _ in loop(plan.sweeps, image, momentum, variation):
        for subset in subsets:
            subset.correct(_EM_BACKGROUND * plan.level / grid.voxel if em else None)
        if weight:
            curvature.reduce(image, _CURVATURE_LIMIT * plan.attenuation * plan.strength, _CURVATURE_STEP)
            _raise_to(image, floor)
            term = "poisson" if em else "quadratic"
            step = _TV_STEP * plan.attenuation if em else _TV_STEP
            variation.reduce(image, weight, _TV_STEPS, term=term, step=step, bounds=(float(floor), math.inf))
        momentum.advance(image)
        advance()
    return rays.planes(momentum.last)[:slices], momentum.convergence()
