"""Chooses from the data the grid to iterate on, the weight of the regulariser, and the number of sweeps."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.ct.geometry import MOST_REACH, Geometry, Grid
from biolanes.imaging.statistics import upper_median
from biolanes.imaging.volume import Floats

_MODEL_ERROR = 0.0015  # the share of the typical line integral that voxels can't represent, and that acts as noise
_SAMPLED_VIEWS = 32
_COARSE_SIZE = 80
_COARSE_SLICES = 4
_TRUNCATED = 0.35
_WIDER = 1.3
"""If an end of the detector sees this share of the mean view's peak, the object is taken to be this much wider."""


def subdivided(geometry: Geometry) -> Geometry:
    """Cuts each voxel into 2 x 2, if the slices are so coarse that the voxels' corners are the largest error.

    A stack of many slices is left as it is, since neighbouring slices make up for that error.
    """
    grid = geometry.grid
    small = max(grid.size, geometry.columns * geometry.pitch / grid.voxel) <= _COARSE_SIZE
    if geometry.beam == "cone" or not small or grid.slices > _COARSE_SLICES or grid.voxel < 0.75 * geometry.pitch:
        return geometry
    return replace(geometry, size=2 * grid.size, voxel_size=grid.voxel / 2)


def grid_around_object(integrals: Floats, geometry: Geometry, share: float = 0.05) -> Grid:
    """Grows the volume's grid until it holds the whole object.

    Attenuation outside the grid would otherwise pile up inside it. The object is where the mean view has more than
    `share` of its peak.
    """
    grid = geometry.grid
    mean = integrals.mean(axis=0)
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
    """How to regularise a scan. All the slabs of a stack share one plan."""

    level: float  # the typical line integral
    attenuation: float  # the typical value of a voxel
    weight: float  # the weight of the variation; the data term is the mean over the views of residual^2 / 2L
    slice_spacing: float  # in voxels, as the variation counts it: larger where the slices are less alike
    strength: float
    sweeps: int
    subdivided: bool = False  # if so, edges can be sharp, and the variation spares those of the initial image


def make_plan(integrals: Floats, geometry: Geometry, grid: Grid, strength: float, sweeps: int | None) -> Plan:
    """Sets the weight from the noise and the number of views. `sweeps` overrides the usual number."""
    views = len(integrals)
    sample = integrals[:: math.ceil(views / _SAMPLED_VIEWS)]
    positive = np.maximum(sample, 0)
    level = float(np.square(positive).sum(dtype=np.float64) / (positive.sum(dtype=np.float64) or 1)) or 1e-12
    inside = sample > 0.1 * level
    width = max(float(inside.sum() / max(inside.any(axis=2).sum(), 1)), 1)
    sparseness = grid.size / views
    noise, edges = _roughness(sample, inside, level, width)
    mismatch = _MODEL_ERROR * level * math.sqrt(sparseness / 8)
    slice_spacing = _slice_spacing(sample, inside, grid, geometry, math.hypot(noise, mismatch))
    # Slices that are alike average their noise away, but share their other errors.
    noise = math.hypot(noise / (1 + 0.3 / slice_spacing**2), edges, mismatch)
    rays_in_voxel = views * grid.voxel / geometry.pitch * grid.thickness / geometry.row_pitch
    weight = strength * noise * (noise / (0.01 * level)) ** 0.25 / (grid.size * grid.voxel * math.sqrt(rays_in_voxel))
    weight *= 0.9 * math.sqrt(max(sparseness / 8, 1))  # very few views leave more room for streaks
    sweeps = sweeps or min(max(round(9.5 * math.sqrt(sparseness)), 10), 30)
    return Plan(level, level / (width * geometry.pitch), weight, slice_spacing, strength, sweeps)


def _roughness(sample: Floats, inside: NDArray[np.bool_], level: float, width: float) -> tuple[float, float]:
    """Estimates the noise, and the error of putting sharp edges into voxels, for an object `width` columns wide.

    Both come from fourth differences, which leave little of a smooth profile. Their median is the noise, less the
    detail that any object has when it spans few columns. The excess of their mean over their median is due to edges.
    The factors were fitted to the best weights for phantoms and real slices, 32 to 256 pixels wide.
    """
    differences = np.abs(np.diff(sample, 4, axis=2))[inside[..., 2:-2]] / math.sqrt(70)
    if not differences.size:
        return 0.0, 0.0
    by_median = upper_median(differences) / 0.6745
    by_mean = float(differences.mean()) * math.sqrt(math.pi / 2)
    detail = 0.006 * level * (128 / width) ** 1.6
    noise = math.sqrt(max(by_median**2 - detail**2, (0.35 * by_median) ** 2))
    return noise, 1.5 * min(width / 128, 2) ** 0.8 * max(by_mean - by_median, 0)


def _slice_spacing(sample: Floats, inside: NDArray[np.bool_], grid: Grid, geometry: Geometry, noise: float) -> float:
    """How far apart the variation should take slices to be, so that it does not blend unrelated ones.

    It grows with the ratio of the projections' slopes across the rows and along them, after the noise is taken off.
    """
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
