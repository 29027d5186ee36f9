"""Tells scans of one contrast from scans of two, and registers the latter only as far as their common edges support.

Between contrasts, one scan has structures that the other lacks, and a free transform gains by squeezing them. So each
freer stage must earn its place by raising the fit. The thresholds were chosen on brain MRI (T1, T2 and FLAIR) and on
the PET, CT and MRI of limbs; docs/registration.md has the fits that such pairs reach.
"""

from typing import NamedTuple

import numpy as np

from biolanes.imaging.registration import fluid, folding, linear
from biolanes.imaging.registration.edges import Agreement, EdgeComparison, Judge
from biolanes.imaging.registration.grids import NO_FIELD, Grid, Matrix
from biolanes.imaging.registration.levels import Level, judged
from biolanes.imaging.registration.result import Stage
from biolanes.imaging.volume import Floats

LEAST_FIT = 0.2  # scans of different anatomy stay below this
EXACT_FIT = 0.3  # below this, as between PET and CT, the best fit can lie several millimetres from the truth
SURE_FIT = 0.45  # above this, the scans share enough edges to be followed by however little they differ
_RIGID_GAIN = 0.06  # a weaker fit must beat that of the start by this much
_AFFINE_GAIN = 0.04
_FLUID_GAIN = 0.08  # the fluid gains up to half as much on an aligned PET and CT, and twice as much on a true warp
_COARSE_STIFFNESS = 1.6  # large voxels blend tissues, whose common edge then lies elsewhere in each contrast
_MOST_VOXELS = 2_000_000  # finer levels add nothing to so smooth a field


class Alignment(NamedTuple):
    """A result in the making. `field` lies on `grid`, and `agreement` is measured at the judged level."""

    affine: Matrix
    stages: list[Stage]
    agreement: Agreement
    field: Floats = NO_FIELD
    grid: Grid | None = None


def is_one_contrast(agreement: Agreement, *, surely: bool = False) -> bool:
    """Whether the same side of the common edges is the brighter in both scans, and their intensities go together.

    Edges that meet by chance have either polarity, so the worse the fit, the less is asked, unless `surely`.
    """
    least = np.clip(0.6 + 0.55 * agreement.fit, 0.85 if surely else 0.8, 0.95)
    return bool(agreement.polarity > least and agreement.correlation > 0.6)


def proves_one_contrast(levels: list[Level], judge: Judge, found: Alignment) -> bool:
    """Whether the scans surely have one contrast, as they lie or after a quick, coarse flow by edges.

    A warp that the linear stages left lowers the polarity. The flow restores it in one contrast, but not between two.
    """
    if is_one_contrast(found.agreement, surely=True):
        return True
    coarser = levels[judged(levels) + 1 :]
    if not coarser:
        return False
    flowed = _relaxed(coarser[0], found, 1.0)
    field = fluid.refined(flowed.field, coarser[0].fixed.grid, judge.grid)
    return is_one_contrast(judge(found.affine, field), surely=True)


def align_linearly(levels: list[Level], judge: Judge, start: Alignment, trial: Alignment, transform: str) -> Alignment:
    """The rigid or affine map by edges, from the start or from `trial`, which local correlation has found."""
    level = levels[judged(levels)]
    near = _ascended(level, judge, start.affine, "rigid")
    far = _ascended(level, judge, _rigid_part(trial.affine, level.fixed.grid), "rigid")
    best = far if far.agreement.fit > near.agreement.fit + (0 if far.agreement.fit > SURE_FIT else 0.02) else near
    if best.agreement.fit < min(SURE_FIT, start.agreement.fit + _RIGID_GAIN):
        best = start
    if transform != "rigid":
        source = trial if trial.agreement.fit > best.agreement.fit else best
        stretched = _ascended(level, judge, source.affine, "affine")
        asked_for = transform == "affine" and best.agreement.fit > SURE_FIT
        if asked_for or stretched.agreement.fit > max(best.agreement.fit + _AFFINE_GAIN, EXACT_FIT):
            best = stretched._replace(stages=best.stages + stretched.stages)
    if transform != "fluid" and best.agreement.fit > SURE_FIT:
        for finer in _finer(levels):
            refined = _ascended(finer, judge, best.affine, best.stages[-1].name)
            best = refined._replace(stages=best.stages + refined.stages)
    return best


def deform(levels: list[Level], judge: Judge, start: Alignment, smoothness: float) -> Alignment:
    """The fluid by edges, down to the judged level."""
    index = judged(levels)
    found = start
    for level in levels[index + 1 : index + 2]:
        found = _relaxed(level, found, smoothness * _COARSE_STIFFNESS)
    found = _relaxed(levels[index], found, smoothness)
    return found._replace(agreement=judge(found.affine, found.field))


def is_supported(deformed: Alignment, start: Alignment) -> bool:
    """Whether the evidence is strong enough to keep what `deform` has found."""
    fit = deformed.agreement.fit
    return fit > SURE_FIT or fit > max(start.agreement.fit + _FLUID_GAIN, EXACT_FIT)


def finish(levels: list[Level], found: Alignment, smoothness: float) -> Alignment:
    """Carries the result of `deform` on to the finest level."""
    for level in _finer(levels):
        found = _relaxed(level, found, smoothness)
    grid = levels[0].fixed.grid
    if found.grid is not None and found.grid is not grid:
        found = found._replace(field=fluid.refined(found.field, found.grid, grid), grid=grid)
        folding.unfold(found.field, grid)
    return found


def _finer(levels: list[Level]) -> list[Level]:
    """The levels finer than the judged one that are worth their time, coarsest first. Both scans need the detail."""
    return [
        level
        for level in reversed(levels[: judged(levels)])
        if level.fixed.grid.voxels <= _MOST_VOXELS and level.moving.grid.step < 1.5 * level.fixed.grid.step
    ]


def _ascended(level: Level, judge: Judge, transform: Matrix, name: str) -> Alignment:
    fit = linear.ascend(EdgeComparison(*level), transform, name == "rigid", 0.02)
    stage = Stage(name, level.fixed.grid.step, fit.iterations, fit.converged)
    return Alignment(fit.transform, [stage], judge(fit.transform))


def _relaxed(level: Level, start: Alignment, smoothness: float) -> Alignment:
    grid = level.fixed.grid
    schedule = fluid.ACROSS_CONTRASTS.smoothed(smoothness)
    field, converged, iterations = fluid.solve(EdgeComparison, level, start.affine, start.field, start.grid, schedule)
    stage = Stage("fluid", grid.step, iterations, converged)
    return start._replace(stages=[*start.stages, stage], field=field, grid=grid)


def _rigid_part(transform: Matrix, grid: Grid) -> Matrix:
    """The nearest rigid map that takes the grid's centre to the same place."""
    left, _, right = np.linalg.svd(transform[:3, :3])
    centre = grid.affine @ [*grid.centre, 1]
    rigid = np.eye(4)
    rigid[:3, :3] = left @ right
    rigid[:3, 3] = (transform @ centre - rigid @ centre)[:3]
    return rigid
