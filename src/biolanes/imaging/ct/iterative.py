"""SART+TV and EM+TV: sweeps over ordered subsets of the views, with a step of regularisation after each.

For each subset S in turn, with A the projector, b the line integrals and L each ray's length in the grid:

    SART   x <- max(x + A_S'((b - A_S x) / L) / A_S'1, 0)
    EM     x <- x + x A_S'((b - A_S x) / (A_S x + background)) / A_S'1

Both start from a smoothed filtered back-projection, and take momentum from one sweep to the next.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.ct.filtered import filtered_back_projection
from biolanes.imaging.ct.geometry import MOST_REACH, Geometry, Grid, orbit
from biolanes.imaging.ct.rays import ADD, Rays, rays_through
from biolanes.imaging.kernels.shadows import Beam
from biolanes.imaging.proximal import Curvature, Loop, Momentum, Variation, afresh, median
from biolanes.imaging.total_variation import NON_NEGATIVE, Convergence, TotalVariation
from biolanes.imaging.volume import Floats

COPIES = 9.5
"""Of the volume, at the peak."""

_FEWEST_SUBSETS, _MOST_SUBSETS, _VIEWS_IN_SUBSET = 15, 45, 4
_TV_STEPS, _FIRST_TV_STEPS, _TV_STEP = 5, 10, 0.25
_BEND_LIMIT, _BEND_SHARE = 0.07, 0.5  # the limit is a share of the typical attenuation
_MODEL_ERROR = 0.0015  # of the typical line integral: what voxels can't represent acts as noise
_EM_SHIFT = 0.5  # of the typical line integral, as a background: without it, rays that graze the object would rule
_SAMPLED_VIEWS = 32
_GOLDEN = (math.sqrt(5) - 1) / 2


_TRUNCATED, _WIDER = 0.35, 1.3
"""If an end of the detector sees this share of the mean view's peak, the object is taken to be this much wider."""


def grid_around_object(integrals: Floats, geometry: Geometry, share: float = 0.05) -> Grid:
    """The volume's grid, grown until it holds all that the rays pass through, or that would be piled up inside it.

    The object is where the mean view has more than `share` of its peak.
    """
    grid, mean = geometry.grid, integrals.mean(axis=0)
    profile = mean.mean(axis=0)
    if not profile.max() > 0:
        return grid
    offsets = np.abs(np.arange(geometry.columns) - geometry.axis_column) * geometry.pitch
    offsets /= np.hypot(1, geometry.tangents())
    cut_off = offsets[[0, -1]][profile[[0, -1]] > _TRUNCATED * profile.max()]
    radius = max(offsets[profile > share * profile.max()].max(), _WIDER * cut_off.max(initial=0))
    if geometry.convergence:
        radius = min(radius, MOST_REACH * math.sqrt(0.5) / geometry.convergence - grid.voxel)
    grid = grid._replace(size=grid.size + 2 * max(math.ceil(radius / grid.voxel - grid.size / 2), 0))
    if geometry.beam != "cone":
        return grid
    by_row = mean.mean(axis=1)
    rows = np.flatnonzero(by_row > 0.03 * by_row.max())[[0, -1]]
    heights = (rows + np.array([-0.5, 0.5]) - geometry.level_row) * geometry.row_pitch
    heights *= 1 + radius * geometry.convergence * (rows == [0, geometry.rows - 1])
    half = np.abs(heights - geometry.lift).max()
    return grid._replace(slices=grid.slices + 2 * max(math.ceil(half / grid.thickness - grid.slices / 2 - 1e-6), 0))


class Plan(NamedTuple):
    """What the data says of how to regularise. All the slabs of a stack share it."""

    level: float  # the typical line integral
    attenuation: float  # the typical value of a voxel
    weight: float  # of the variation, beside half the mean over the views of the squared residual over L
    layer: float  # how far apart slices count in the variation, in voxels: more where they are less alike
    strength: float
    sweeps: int


def make_plan(integrals: Floats, geometry: Geometry, grid: Grid, strength: float, sweeps: int | None) -> Plan:
    views = len(integrals)
    sample = integrals[:: math.ceil(views / _SAMPLED_VIEWS)]
    positive = np.maximum(sample, 0)
    level = float(np.square(positive).sum(dtype=np.float64) / (positive.sum(dtype=np.float64) or 1)) or 1e-12
    inside = sample > 0.1 * level
    width = max(float(inside.sum() / max(inside.any(axis=2).sum(), 1)), 1)
    sparseness = grid.size / views
    noise, edges = _roughness(sample, inside, level, width)
    mismatch = _MODEL_ERROR * level * math.sqrt(sparseness / 8)
    layer = _layer(sample, inside, grid, geometry, math.hypot(noise, mismatch))
    # Slices that are alike average their noise away, but share their other errors.
    noise = math.hypot(noise / (1 + 0.3 / layer**2), edges, mismatch)
    rays_in_voxel = views * grid.voxel / geometry.pitch * grid.thickness / geometry.row_pitch
    weight = strength * noise * (noise / (0.01 * level)) ** 0.25 / (grid.size * grid.voxel * math.sqrt(rays_in_voxel))
    weight *= 0.9 * math.sqrt(max(sparseness / 8, 1))  # very few views leave more room for streaks
    sweeps = sweeps or min(max(round(9.5 * math.sqrt(sparseness)), 10), 30)
    return Plan(level, level / (width * geometry.pitch), weight, layer, strength, sweeps)


def _roughness(sample: Floats, inside: NDArray[np.bool_], level: float, width: float) -> tuple[float, float]:
    """The noise behind an object that is `width` columns wide, and the error of putting its sharp edges into voxels.

    Both come from fourth differences, which leave little of a smooth profile. Their median is noise, less the detail
    that any object has when it spans few columns; what their mean has beyond that is edges. The factors were fitted to
    the best weights for phantoms and real slices, 32 to 256 pixels wide.
    """
    differences = np.abs(np.diff(sample, 4, axis=2))[inside[..., 2:-2]] / math.sqrt(70)
    if not differences.size:
        return 0.0, 0.0
    by_median, by_mean = median(differences) / 0.6745, float(differences.mean()) * math.sqrt(math.pi / 2)
    detail = 0.006 * level * (128 / width) ** 1.6
    noise = math.sqrt(max(by_median**2 - detail**2, (0.35 * by_median) ** 2))
    return noise, 1.5 * min(width / 128, 2) ** 0.8 * max(by_mean - by_median, 0)


def _layer(sample: Floats, inside: NDArray[np.bool_], grid: Grid, geometry: Geometry, noise: float) -> float:
    """The ratio of the projections' slopes across rows and along them, beyond the noise. It parts unrelated slices."""
    if min(sample.shape[1:]) < 2:
        return math.inf
    across, along = (
        math.sqrt(max(float(np.square(np.diff(sample, axis=axis)[within]).mean()) - 2 * noise**2, 0.2 * noise**2))
        if within.any()
        else noise
        for axis, within in ((1, inside[:, 1:] | inside[:, :-1]), (2, inside[..., 1:] | inside[..., :-1]))
    )
    ratio = across * grid.thickness / geometry.row_pitch / (along * grid.voxel / geometry.pitch)
    return max(ratio, 1) ** 1.5


class _Subset(NamedTuple):
    beam: Beam
    measured: Floats  # as `Rays` holds projections
    per_length: Floats  # the same, for one row


def _subsets(integrals: Floats, rays: Rays) -> list[_Subset]:
    """Each subset is spread over the orbit, and lies far from those just before it."""
    geometry, grid = rays.geometry, rays.grid
    order = orbit(geometry.angles, 180).order
    count = min(max(len(order) // _VIEWS_IN_SUBSET, _FEWEST_SUBSETS), _MOST_SUBSETS, len(order))
    cos, sin = (function(np.radians(geometry.angles))[:, None] for function in (np.cos, np.sin))
    tangents = np.resize(geometry.tangents(), rays.view_shape[rays.slice_axis + 1])
    steepest = np.maximum(np.abs(tangents * cos - sin), np.abs(tangents * sin + cos)) / grid.size
    per_length = np.expand_dims(steepest.astype(np.float32), rays.slice_axis or 1)
    per_voxel, subsets = 1 / (geometry.slant() * np.float32(grid.voxel)), []
    for first in np.argsort(np.argsort(np.arange(count) * _GOLDEN % 1)):
        views = order[first::count]
        subsets.append(_Subset(rays.beam(views), rays.pack(integrals[views], per_voxel), per_length[views]))
    return subsets


def iterate(
    integrals: Floats,
    geometry: Geometry,
    grid: Grid,
    plan: Plan,
    em: bool,
    advance: Callable[[], None],
    loop: Loop = afresh,
) -> tuple[Floats, Convergence]:
    """Attenuation `[z, y, x]` from line integrals `[view, row, column]`. It calls `advance` after each sweep."""
    rays, slices = rays_through(geometry, grid), grid.slices
    if not rays.cone and (depth := rays.volume_shape[rays.slice_axis]) > slices:  # it would pull on the last slice
        integrals = integrals[:, np.minimum(np.arange(depth), slices - 1)]
        rays = rays_through(replace(geometry, rows=depth, slices=None), grid._replace(slices=depth))
    image, subsets = filtered_back_projection(integrals, rays), _subsets(integrals, rays)
    spacing, across = ((1, 1, plan.layer), (0, 1)) if rays.slice_axis else ((plan.layer, 1, 1), (1, 2))
    solver = TotalVariation(image.shape, spacing)
    streaks = 0.04 * min(grid.size / len(integrals), 10) * plan.attenuation
    solver.minimise(image, image, streaks, steps=_FIRST_TV_STEPS, tolerance=0, bounds=NON_NEGATIVE)
    floor = np.float32(1e-4 * plan.attenuation * em)
    np.maximum(image, floor * 50, out=image)  # EM can only scale what is there
    update = ADD._replace(floor=floor, normalised=True, multiplicative=em)
    weight = plan.weight * len(subsets) / (plan.attenuation if em else 1)
    curvature, momentum, variation = Curvature(image, across), Momentum(image, keep=0.5 * em), Variation(solver)
    spare = rays.new_views(max(len(subset.measured) for subset in subsets))
    for _ in loop(plan.sweeps, image, momentum, variation):
        for subset in subsets:
            residual = spare[: len(subset.measured)]
            rays.project(image, subset.beam, residual)
            _compare(subset, residual, _EM_SHIFT * plan.level / grid.voxel if em else None)
            rays.back_project(residual, subset.beam, image, update)
        if weight:
            curvature.reduce(image, _BEND_LIMIT * plan.attenuation * plan.strength, _BEND_SHARE)
            np.maximum(image, floor, out=image)
            term, step = ("poisson", _TV_STEP * plan.attenuation) if em else ("quadratic", _TV_STEP)
            variation.reduce(image, weight, _TV_STEPS, term=term, step=step, bounds=(float(floor), math.inf))
        momentum.advance(image)
        advance()
    return rays.planes(momentum.last)[:slices], momentum.convergence()


def _compare(subset: _Subset, projected: Floats, em_shift: float | None) -> None:
    """Turns projections into what is back-projected."""
    factor = subset.per_length if em_shift is None else 1 / (projected + np.float32(em_shift))
    np.subtract(subset.measured, projected, out=projected)
    projected *= factor
    if em_shift is not None:
        np.maximum(projected, -1, out=projected)
