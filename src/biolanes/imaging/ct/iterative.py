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
from functools import partial

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging.ct.fbp import filtered_back_projection
from biolanes.imaging.ct.geometry import Geometry, Grid, orbit
from biolanes.imaging.ct.kernels import residuals
from biolanes.imaging.ct.kernels.footprints import Update
from biolanes.imaging.ct.planning import Plan
from biolanes.imaging.ct.rays import ADD, Rays, rays_through
from biolanes.imaging.kernels.chunks import pass_seconds
from biolanes.imaging.passes import raise_to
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


def _subsets(geometry: Geometry) -> list[NDArray[np.intp]]:
    """Cuts the views into subsets. Each is spread over the orbit, and lies far from those just before it."""
    order = orbit(geometry.angles, 180).order
    count = min(max(len(order) // _VIEWS_IN_SUBSET, _FEWEST_SUBSETS), _MOST_SUBSETS, len(order))
    return [order[first::count] for first in np.argsort(np.argsort(np.arange(count) * _GOLDEN % 1))]


def _per_length(rays: Rays) -> Floats:
    """1 / L as `[view, column]`, since it is the same for every row."""
    radians = np.radians(rays.geometry.angles)[:, None]
    cos = np.cos(radians)
    sin = np.sin(radians)
    tangents = np.resize(rays.geometry.tangents(), rays.view_shape[rays.slice_axis + 1])
    steepest = np.maximum(np.abs(tangents * cos - sin), np.abs(tangents * sin + cos))
    return (steepest / rays.grid.size).astype(np.float32)


def _sweep(
    integrals: Floats, rays: Rays, image: Floats, update: Update, background: float
) -> tuple[list[Callable[[], None]], int]:
    """The launches that correct the image by each subset in turn, and the number of subsets."""
    subsets = _subsets(rays.geometry)
    per_length = _per_length(rays)
    per_voxel = 1 / (rays.geometry.slant() * np.float32(rays.grid.voxel))
    with flow.on_host():
        seconds = pass_seconds(2 * integrals.size)
        packed = flow.each(lambda views: rays.pack(integrals[views], per_voxel), subsets, seconds=seconds)
    room = rays.new_views(max(map(len, subsets)))
    launches = []
    for views, measured in zip(subsets, map(arrays.put, packed), strict=True):
        beam = rays.beam(views)
        residual = room[: len(views)]
        prepare = partial(flow.prepare, seconds=pass_seconds(residual.size // 4))
        lines = len(views) * rays.view_shape[0]
        if update.multiplicative:
            compare = prepare(residuals.em, lines, measured, background, residual)
        else:
            factors = arrays.put(per_length[views])
            compare = prepare(residuals.sart, lines, measured, factors, rays.slice_axis == 0, residual)
        launches += [
            rays.projection(image, beam, residual),
            compare,
            rays.back_projection(residual, beam, image, update),
        ]
    return launches, len(subsets)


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
    if em:
        raise_to(image, float(floor * 50))  # EM can only scale what is there
    update = ADD._replace(floor=floor, normalised=True, multiplicative=em)
    sweep, subsets = _sweep(integrals, rays, image, update, _EM_BACKGROUND * plan.level / grid.voxel)
    weight = plan.weight * subsets * ((1 + _EM_IN_STACKS / plan.slice_spacing) / plan.attenuation if em else 1)
    curvature = CurvaturePenalty(image, () if plan.subdivided else rays.slice_plane)
    momentum = Momentum(image, keep=0.5 * em)
    variation = VariationPenalty(solver)
    for _ in loop(plan.sweeps, image, momentum, variation):
        for launch in sweep:
            launch()
        if weight:
            curvature.reduce(image, _CURVATURE_LIMIT * plan.attenuation * plan.strength, _CURVATURE_STEP, float(floor))
            term = "poisson" if em else "quadratic"
            step = _TV_STEP * plan.attenuation if em else _TV_STEP
            variation.reduce(image, weight, _TV_STEPS, term=term, step=step, bounds=(float(floor), math.inf))
        momentum.advance(image)
        advance()
    return rays.planes(momentum.last)[:slices], momentum.convergence()
