"""`register`: the stages of a registration, from the coarsest level to the finest, and the verdict on its result."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.options import chosen
from biolanes.imaging.registration import contrasts, fluid, initialisation, linear
from biolanes.imaging.registration.contrasts import LEAST_FIT, Alignment
from biolanes.imaging.registration.edges import Agreement, Judge
from biolanes.imaging.registration.grids import Grid, Matrix, finite
from biolanes.imaging.registration.levels import Level, Pyramids, judged, pyramids_of
from biolanes.imaging.registration.metrics import Comparison
from biolanes.imaging.registration.result import LEAST_GAIN, Registration, Stage
from biolanes.imaging.volume import Floats, Volume

TRANSFORMS = ("rigid", "affine", "fluid")
METRICS = ("ncc", "edges", "mi", "ssd")
STARTS = ("headers", "centres")
SMOOTHNESS_RANGE = (0.25, 10)

LINEAR_VOXELS = 150_000
"""Before a fluid stage, the linear ones stop at this size; on their own, at 30 times as many."""
_SURE_FIT_OF_ONE_CONTRAST = 0.3  # which two people's brains reach
_RIVAL_SHARE = 0.8  # of the best fit; a pose that has it is a rival
_SPOILT_SHARE = 0.9  # of a sure fit; a coarse level of the fluid that leaves less is undone
_FAR_TRACE = 2.0  # that of a turn by 60 degrees


def register(
    fixed: Any,
    moving: Any,
    *,
    transform: str = "fluid",
    metric: str | None = None,
    start: str | Matrix = "headers",
    fixed_mask: Any = None,
    moving_mask: Any = None,
    smoothness: float = 1.0,
    threads: int | None = None,
    device: Any = "auto",
) -> Registration:
    """Find where each point of the fixed image lies in the moving image.

    The result is the same for any number of threads, and has no fold.

    Args:
        fixed, moving: Volumes, paths or arrays, both 2D or both 3D, on any grids.
        transform: The last stage: "rigid", then "affine", then "fluid". By edges, a stage is kept only if the images
            support it.
        metric: "ncc" (local correlation), "edges" (their directions), "mi" (mutual information) or "ssd" (squared
            differences). The default is "ncc" if the images have the same contrast, and otherwise "edges".
        start: "headers" if the scans overlap where their headers put them; "centres" if that means nothing; or a
            4 x 4 matrix from the fixed to the moving image in RAS, which then stands for the linear stages.
        fixed_mask, moving_mask: Only the voxels at which these are not 0 are compared. They may have their own grids.
        smoothness: The width of the fluid's smoothing, as a multiple of the default.
    """
    with flow.Runtime(threads, device):
        flow.kept_on_cpu("of a registration's stages, only the fluid runs there")
        fixed, moving = (finite(as_volume(image).measurable()) for image in (fixed, moving))
        result = run_stages(
            fixed, moving, transform, metric, start, fluid.FINEST, (fixed_mask, moving_mask), smoothness
        )
    if not result.converged:
        reason = f": {result.doubt}" if result.doubt else ""
        message = f"{result.moving.name}: the registration did not converge{reason}; check its result"
        warnings.warn(message, InputWarning, stacklevel=2)
    return result


def run_stages(
    fixed: Volume,
    moving: Volume,
    transform: str,
    metric: str | None,
    start: str | Matrix,
    finest: fluid.Schedule,
    masks: tuple[Any, Any] = (None, None),
    smoothness: float = 1.0,
) -> Registration:
    """`register` for finite images, with the schedule of the fluid's last level."""
    if metric is None and fixed.modality and moving.modality and fixed.modality != moving.modality:
        metric = "edges"
    transform = chosen("transform", transform, TRANSFORMS)
    metric = metric if metric is None else chosen("metric", metric, METRICS)
    if not SMOOTHNESS_RANGE[0] <= smoothness <= SMOOTHNESS_RANGE[1]:
        raise InputError("smoothness must be from {} to {}, not {}".format(*SMOOTHNESS_RANGE, smoothness))
    if isinstance(start, str):
        guess = initialisation.by_headers(fixed, moving, chosen("start", start, STARTS) == "headers")
    else:
        guess = initialisation.checked(start)
    by_values = "ncc" if metric is None or metric == "edges" else metric
    pyramids = pyramids_of(fixed, moving, by_values, masks)
    levels = pyramids.levels()
    judge = Judge(*levels[judged(levels)])
    unmoved = Stage("rigid" if isinstance(start, str) else "given", levels[0].fixed.grid.step, 0, True)
    first = Alignment(guess, [unmoved], judge(guess))
    found, rival = _search(pyramids, judge, first, transform, by_values) if isinstance(start, str) else (first, -1.0)
    del pyramids  # so that the fluid can free each level
    linear_fit = found.agreement.fit

    if metric is None and contrasts.proves_one_contrast(levels, judge, found):
        metric = "ncc"
    if metric is None or metric == "edges":
        by_edges = first if found is first else contrasts.align_linearly(levels, judge, first, found, transform)
        deformed = contrasts.deform(levels, judge, by_edges, smoothness) if transform == "fluid" else by_edges
        metric = metric or ("ncc" if contrasts.is_one_contrast(deformed.agreement) else "edges")
        if metric == "edges":
            linear_fit = by_edges.agreement.fit
            flows = transform == "fluid" and contrasts.is_supported(deformed, by_edges)
            found = contrasts.finish(levels, deformed, smoothness) if flows else by_edges
    if metric != "edges" and transform == "fluid":
        schedules = finest.smoothed(smoothness), fluid.COARSE.smoothed(smoothness)
        found = _fluid_stages(levels, judge, found, metric, *schedules)
    fits = found.agreement.fit, first.agreement.fit
    agreement = found.agreement if isinstance(start, str) else found.agreement._replace(chance=0)  # with no search
    doubt = _doubt(agreement, first.agreement.fit, linear_fit, rival, metric)
    return Registration(fixed, moving, found.affine, found.field, metric, tuple(found.stages), *fits, doubt)


def _doubt(agreement: Agreement, start_fit: float, linear_fit: float, rival_fit: float, metric: str) -> str | None:
    """Why a result with these fits is not to be trusted. A fluid can force a middling fit on any two scans."""
    fit = agreement.fit
    if fit < start_fit + LEAST_GAIN and (fit < contrasts.SURE_FIT or fit < 0.95 * start_fit):
        return f"its fit of {fit:.2f} is no better than its start"
    if fit < LEAST_FIT or (linear_fit < LEAST_FIT / 2 and fit < 3 * LEAST_FIT):
        return f"the scans have few edges in common (fit {fit:.2f}), and may not show the same anatomy"
    if min(fit, linear_fit) < agreement.chance and fit < agreement.beyond_chance:
        return f"the scans overlap in so few voxels that a fit of {fit:.2f} may be chance"
    if rival_fit > _RIVAL_SHARE * linear_fit:
        return "the scans fit nearly as well with one of them turned round"
    if metric == "edges" and fit < contrasts.EXACT_FIT:
        return f"the scans have few edges in common (fit {fit:.2f}), so it may be several millimetres off"
    return None


def _search(pyramids: Pyramids, judge: Judge, start: Alignment, transform: str, metric: str) -> tuple[Alignment, float]:
    """The result of the linear stages, and the best fit that was seen in quite another pose.

    If the fit is modest, the moving scan is also tried on its side and upside down.
    """

    def from_guess(guess: Matrix) -> Alignment:
        affine, stages = _linear_stages(pyramids, guess, transform, metric)
        return Alignment(affine, stages, judge(affine))

    found = from_guess(start.affine)
    one_contrast = contrasts.is_one_contrast(found.agreement, surely=True)
    if found.agreement.fit > (_SURE_FIT_OF_ONE_CONTRAST if one_contrast else contrasts.SURE_FIT):
        return found, -1.0
    poses = [(judge(pose).fit, pose) for pose in initialisation.other_poses(pyramids.levels(), start.affine)]
    fit, pose = max(poses, key=lambda each: each[0])
    poses += [(found.agreement.fit, found.affine), (start.agreement.fit, start.affine)]
    if fit > _RIVAL_SHARE * found.agreement.fit:
        turned = from_guess(pose)
        if _RIVAL_SHARE * turned.agreement.fit > max(found.agreement.fit, start.agreement.fit):
            found = turned
    rivals = [fit for fit, pose in poses if np.trace(np.linalg.solve(pose, found.affine)[:3, :3]) < _FAR_TRACE]
    return found, max(rivals, default=-1.0)


def _linear_stages(pyramids: Pyramids, guess: Matrix, transform: str, metric: str) -> tuple[Matrix, list[Stage]]:
    """Runs the rigid and affine stages from coarse to fine, and returns the transform and their records."""
    if initialisation.is_slab(pyramids.moving[0].grid, pyramids.fixed[0].grid):
        # The coarse levels of the whole scan would have no voxel inside the slab, so the slab is the one that stays.
        affine, stages = _linear_stages(pyramids.swapped(), np.linalg.inv(guess), transform, metric)
        return np.linalg.inv(affine), stages
    levels = pyramids.levels()
    most = LINEAR_VOXELS * (1 if transform == "fluid" else 30)
    used = [level for level in levels[:-1] if level.fixed.grid.voxels <= most] + levels[-1:]
    affine = initialisation.best(used, guess, metric)
    stages = []
    for number, (fixed, moving) in enumerate(used[-2::-1] or used):
        comparison = Comparison(fixed, moving, metric)
        for name in ["rigid"] if transform == "rigid" else ["rigid", "affine"][min(number, 1) :]:
            affine, converged, iterations = linear.ascend(comparison, affine, name == "rigid", 0.02)
            stages.append(Stage(name, fixed.grid.step, iterations, converged))
    return affine, stages


def _fluid_stages(
    levels: list[Level], judge: Judge, start: Alignment, metric: str, finest: fluid.Schedule, coarse: fluid.Schedule
) -> Alignment:
    """Runs the fluid stage from coarse to fine.

    It removes each level from the list in turn, so that the level's memory is free for the next.
    """
    compare = partial(Comparison, metric=metric)
    field = start.field
    grid = start.grid
    stages = list(start.stages)
    agreement = start.agreement
    with flow.progress("Registering", sum(fixed.grid.voxels for fixed, _ in levels)) as bar:
        while levels:
            level = levels.pop()
            schedule = coarse if levels else finest
            relaxed = fluid.solve(compare, level, start.affine, field, grid, schedule)
            bar.advance(level.fixed.grid.voxels)
            if _spoils(judge, start, relaxed.field, level.fixed.grid):
                continue
            field = relaxed.field
            grid = level.fixed.grid
            stages.append(Stage("fluid", grid.step, relaxed.steps, relaxed.converged))
            if grid is judge.grid:
                agreement = judge(start.affine, field)
    return Alignment(start.affine, stages, agreement, field, grid)


def _spoils(judge: Judge, start: Alignment, field: Floats, grid: Grid) -> bool:
    """Whether a field that is coarser than the judged level pulls apart edges that were together.

    The windows of such a level are wide enough to take a coil's shading for anatomy, and the finer levels can't
    bring back what it has moved far.
    """
    if grid.voxels >= judge.grid.voxels or start.agreement.fit < contrasts.SURE_FIT:
        return False
    return judge(start.affine, fluid.refined(field, grid, judge.grid)).fit < _SPOILT_SHARE * start.agreement.fit
