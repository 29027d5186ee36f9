"""Finds the detector column of the rotation axis.

A first guess comes from the projections' centres of mass, or from matching opposite rays. A small slice is then
reconstructed about sixteen candidate axes at once, one in each lane, and the candidate whose projections best match the
data wins. That step is skipped if a parallel beam's centres of mass are consistent enough to leave no doubt.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.ct import iterative, planning
from biolanes.imaging.ct.geometry import Geometry, Orbit, orbit
from biolanes.imaging.ct.projector import Projector
from biolanes.imaging.volume import Floats

Doubles = NDArray[np.float64]

_LEAST_ARC = 60  # degrees: over less, a shift of the axis looks like a shift of the object
_MOST_VIEWS = 90
_CANDIDATES = 48
_LEAST_OVERLAP = 0.04  # the share of the detector's width that must lie on each side of the axis
_FINE_STEP = 1.5  # degrees: views this close together can be interpolated
_TRIALS = 16
_TRIAL_COLUMNS = 128
_TRIAL_VIEWS = 32
_TRIAL_SWEEPS = 6
_TRIAL_ROUNDS = 6
_PRECISION = 0.1  # columns: an axis found this near the middle is in the middle
_VIEW_GROUPS = 10  # views are averaged in this many groups before their centres of mass are fitted
_MOST_SCATTER = 0.02  # columns, between a group's centre of mass and the fitted sinusoid
_MOST_BIAS = 0.05  # columns by which uneven air may have moved the axis
_LEAST_MISFIT = 0.1  # columns: centres of mass that stray less from half a turn's sinusoid don't speak against it
_MISFIT_RATIO = 3  # a full turn must fit them this many times better


def find_axis(integrals: Floats, geometry: Geometry) -> float | None:
    """Finds the column from line integrals `[view, row, column]`, or returns None if the data doesn't tell."""
    if geometry.beam == "cone":  # near the source's plane, a cone is a fan
        level = min(max(round(geometry.level_row), 0), geometry.rows - 1)
        integrals = integrals[:, max(level - geometry.rows // 16, 0) : level + geometry.rows // 16 + 1]
    sinogram = integrals.mean(axis=1, dtype=np.float64)
    circle = orbit(geometry.angles)
    if len(sinogram) < 3 or geometry.columns < 8 or circle.arc < _LEAST_ARC or not sinogram.max() > sinogram.min():
        return None
    found = None
    truncated = _is_truncated(sinogram)
    if truncated and circle.arc + circle.step / 2 >= 180:
        found = _by_opposite_rays(sinogram, geometry, circle)
    if found is None or not (circle.closed or circle.step <= _FINE_STEP):
        guess = _by_centres_of_mass(sinogram, geometry.angles) if found is None else found
        found = None if truncated or geometry.beam != "parallel" else _by_consistent_centres(sinogram, circle)
        if found is None:
            found = _by_trial_slices(sinogram, geometry, circle, guess)
        if found is None and not truncated:
            found = guess
    middle = (geometry.columns - 1) / 2
    return middle if found is not None and abs(found - middle) < _PRECISION else found


def is_full_turn(integrals: Floats) -> bool:
    """Whether a parallel beam's evenly spaced views plainly go all the way round, and not half of it."""
    sinogram = integrals.mean(axis=1, dtype=np.float64)
    if len(sinogram) < _VIEW_GROUPS or _is_truncated(sinogram):
        return False
    half, full = (_sinusoid(sinogram, np.linspace(0, arc, len(sinogram), endpoint=False))[1] for arc in (180, 360))
    return half > max(_MISFIT_RATIO * full, _LEAST_MISFIT)


def _is_truncated(sinogram: Doubles) -> bool:
    profile = sinogram.mean(axis=0)
    return bool(profile[[0, -1]].max() > 0.1 * profile.max())


def _by_centres_of_mass(sinogram: Doubles, angles: Doubles) -> float:
    return float(np.clip(_sinusoid(sinogram, angles)[0], 0, sinogram.shape[1] - 1))


def _sinusoid(sinogram: Doubles, angles: Doubles) -> tuple[float, float]:
    """In a parallel beam, the centre of mass of an untruncated view follows a sinusoid about the axis.

    Returns the column about which the best one swings, and the centres' root-mean-square distance from it.
    """
    mass = np.maximum(sinogram - min(sinogram[:, 0].mean(), sinogram[:, -1].mean()), 1e-30)
    centres = mass @ np.arange(mass.shape[1]) / mass.sum(axis=1)
    radians = np.radians(angles)
    terms = np.stack([np.ones_like(radians), np.cos(radians), np.sin(radians)], axis=1)
    fit = np.linalg.lstsq(terms, centres)[0]
    return float(fit[0]), float(np.std(terms @ fit - centres))


def _by_consistent_centres(sinogram: Doubles, circle: Orbit) -> float | None:
    """Like `_by_centres_of_mass`, but returns None unless the fit is beyond doubt.

    All views must have the same mass, their centres must follow the sinusoid, and air must read the same on both sides.
    Drift, beam hardening, truncation and a poor flat field each break one of these conditions.
    """
    columns = sinogram.shape[1]
    masses = sinogram.sum(axis=1)[circle.order]
    if len(sinogram) < _VIEW_GROUPS or circle.arc < 170 or not masses.min() > 0:
        return None
    centres = (sinogram @ np.arange(columns))[circle.order] / masses
    radians = np.radians(circle.angles)
    shifts = (masses / masses.mean() - 1) * columns / 4  # how far a view's excess mass could move its centre
    measures = np.stack([np.ones_like(radians), np.cos(radians), np.sin(radians), centres, shifts], axis=1)
    groups = np.stack([group.mean(axis=0) for group in np.array_split(measures, _VIEW_GROUPS)])
    fit = np.linalg.lstsq(groups[:, :3], groups[:, 3])[0]
    scatter = np.square([groups[:, :3] @ fit - groups[:, 3], groups[:, 4]]).mean(axis=1)
    left = sinogram[:, 0].mean()
    right = sinogram[:, -1].mean()
    lever = columns / masses.mean()
    bias = lever * (abs(left - right) * columns / 12 + abs((left + right) / 2 * (fit[0] - (columns - 1) / 2)))
    return (
        float(fit[0]) if scatter.max() < _MOST_SCATTER**2 and bias < _MOST_BIAS and 0 <= fit[0] <= columns - 1 else None
    )


def _by_trial_slices(sinogram: Doubles, geometry: Geometry, circle: Orbit, guess: float) -> float | None:
    """Searches near `guess` for the axis about which a binned slice best explains the data."""
    chosen = circle.order[:: math.ceil(len(sinogram) / _TRIAL_VIEWS)]
    columns = min(geometry.columns, _TRIAL_COLUMNS)
    binning = geometry.columns / columns
    places = (np.arange(columns) + 0.5) * binning - 0.5
    shifts = np.linspace(-1, 1, _TRIALS) * max(2, binning)
    # A Gaussian blurs alike at every shift. Linear interpolation would favour the shifts at which it smooths most.
    centres = np.clip(places + shifts[:, None], 0, geometry.columns - 1).reshape(-1, 1)
    taps = np.rint(centres).astype(int) + np.arange(-math.ceil(2.5 * binning), math.ceil(2.5 * binning) + 1)
    weights = np.exp(-0.5 * np.square((taps - centres) / (0.6 * binning)))
    shifted = np.einsum(
        "vnt,nt->vn", sinogram[chosen].take(taps, axis=1, mode="clip"), weights / weights.sum(1)[:, None]
    )
    trials = shifted.astype(np.float32).reshape(len(chosen), _TRIALS, columns)
    small = Geometry(
        geometry.angles[chosen],
        columns,
        rows=_TRIALS,
        beam="parallel" if geometry.beam == "parallel" else "fan",
        pixel_size=geometry.pixel_size * binning,
        source_distance=geometry.source_distance,
        detector_distance=geometry.detector_distance,
        size=1,
    )
    for _ in range(_TRIAL_ROUNDS):
        if not 0 <= guess <= geometry.columns - 1:
            break
        misfits = _misfits(trials, replace(small, axis=(guess + 0.5) / binning - 0.5))
        best = int(misfits.argmin())
        if 2 <= best < _TRIALS - 2:
            quadratic, slope, _ = np.polyfit(shifts[best - 2 : best + 3], misfits[best - 2 : best + 3], 2)
            least = np.clip(-slope / (2 * quadratic), *shifts[[best - 1, best + 1]]) if quadratic > 0 else shifts[best]
            return float(np.clip(guess + least, 0, geometry.columns - 1))
        guess += shifts[best] * (1.6 if best in (0, _TRIALS - 1) else 1)
    return None


def _misfits(trials: Floats, geometry: Geometry) -> Doubles:
    """For each row, how much of the data a non-negative slice fails to explain."""
    grid = planning.grid_around_object(trials, geometry, share=0.01)
    plan = planning.make_plan(trials, geometry, grid, 1.0, _TRIAL_SWEEPS)._replace(slice_spacing=math.inf)
    image, _ = iterative.iterate(trials, geometry, grid, plan, False, lambda: None)
    projected = Projector(replace(geometry, size=grid.size), device="cpu").forward(image.T)
    return np.square(projected - trials).sum(axis=(0, 2), dtype=np.float64)


def _by_opposite_rays(sinogram: Doubles, geometry: Geometry, circle: Orbit) -> float | None:
    """The column about which rays best match those that run the other way along the same line."""
    views = sinogram[circle.order]
    angles = circle.angles
    if circle.closed:
        views = np.concatenate([views, views[:1]])
        angles = np.append(angles, angles[0] + 360)
    else:  # half a turn stops a step short of the first view's opposite
        views = np.concatenate([2 * views[:1] - views[1:2], views, 2 * views[-1:] - views[-2:-1]])
        angles = np.concatenate([[2 * angles[0] - angles[1]], angles, [2 * angles[-1] - angles[-2]]])
    chosen = np.linspace(0, len(sinogram) - 1, min(len(sinogram), _MOST_VIEWS)).round().astype(int) + (
        not circle.closed
    )

    def mismatch(doubled: int) -> float:
        """The normalised squared difference between opposite rays, for the axis at `doubled / 2`."""
        columns = np.arange(max(0, doubled - geometry.columns + 1), min(doubled, geometry.columns - 1) + 1)
        fan = np.degrees(np.arctan((columns - doubled / 2) * geometry.pitch * geometry.convergence))
        opposite = (angles[chosen, None] + 180 - 2 * fan - angles[0] + 1e-6) % 360 + angles[0] - 1e-6
        view, column = np.nonzero(opposite <= angles[-1] + 1e-6)
        place = np.interp(opposite[view, column], angles, np.arange(len(angles)))
        lower = np.minimum(place.astype(int), len(angles) - 2)
        own = views[chosen[view], columns[column]]
        mirrored = doubled - columns[column]
        other = views[lower, mirrored] + (place - lower) * (views[lower + 1, mirrored] - views[lower, mirrored])
        spread = own.var() + other.var() if len(own) > 4 else 0
        return float(np.square(own - other).mean() / spread) if spread > 1e-6 * views.var() else np.inf

    # Mirroring about a whole or half column needs no interpolation, which would smooth the noise and so bias the match.
    margin = max(round(2 * geometry.columns * (_LEAST_OVERLAP if circle.closed else 0.2)), 3)
    low = margin
    high = 2 * (geometry.columns - 1) - margin
    stride = 2
    while stride > 1:
        stride = max((high - low) // _CANDIDATES, 1)
        candidates = np.arange(low, high + 1, stride)
        costs = np.array([mismatch(doubled) for doubled in candidates.tolist()])
        best = int(candidates[costs.argmin()])
        low = max(best - stride, margin)
        high = min(best + stride, 2 * (geometry.columns - 1) - margin)
    before, least, after = (mismatch(best + away) for away in (-1, 0, 1))
    if not (least < 0.5 and least <= min(before, after) and least < max(before, after) < np.inf):
        return None
    return (best + (before - after) / (2 * (before - 2 * least + after))) / 2
