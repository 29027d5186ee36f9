"""`register`: the stages of a registration, from the coarsest level to the finest."""

import warnings
from typing import Any

import numpy as np

from biolanes import flow, lanes
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.options import chosen
from biolanes.imaging.registration import fluid, initialisation, linear
from biolanes.imaging.registration.grids import NO_FIELD, Image, Matrix, finite, image_of, pyramid
from biolanes.imaging.registration.metrics import Comparison, normalise
from biolanes.imaging.registration.result import Registration, Stage
from biolanes.imaging.volume import Floats, Volume

TRANSFORMS = ("rigid", "affine", "fluid")
METRICS = ("ncc", "mi", "ssd")
STARTS = ("headers", "centres")

LINEAR_VOXELS = 150_000
"""Before a fluid stage, the linear ones stop at this size; on their own, at 30 times as many."""


def register(
    fixed: Any,
    moving: Any,
    *,
    transform: str = "fluid",
    metric: str | None = None,
    start: str | Matrix = "headers",
    threads: int | None = None,
    device: Any = "auto",
) -> Registration:
    """Find where each point of the fixed image lies in the moving image.

    The result is the same for any number of threads, and has no fold.

    Args:
        fixed, moving: Volumes, paths or arrays, both 2D or both 3D, on any grids.
        transform: The last stage: "rigid", then "affine", then "fluid".
        metric: "ncc" (local correlation), "mi" (mutual information) or "ssd" (squared differences). The default is
            "mi" if the files name different modalities, and otherwise "ncc".
        start: "headers" if the scans overlap where their headers put them; "centres" if that means nothing; or a
            4 x 4 matrix from the fixed to the moving image in RAS, which then stands for the linear stages.
    """
    with flow.Runtime(threads, device):
        fixed, moving = (finite(as_volume(image).measurable()) for image in (fixed, moving))
        result = run_stages(fixed, moving, transform, metric, start, fluid.FINEST)
    if not result.converged:
        message = f"{result.moving.name}: the registration did not converge; check its result"
        warnings.warn(message, InputWarning, stacklevel=2)
    return result


def run_stages(
    fixed: Volume, moving: Volume, transform: str, metric: str | None, start: str | Matrix, finest: fluid.Schedule
) -> Registration:
    """`register` for finite images, with the schedule of the fluid's last level."""
    if metric is None:
        metric = "mi" if fixed.modality and moving.modality and fixed.modality != moving.modality else "ncc"
    transform = chosen("transform", transform, TRANSFORMS)
    metric = chosen("metric", metric, METRICS)
    if isinstance(start, str):
        guess = initialisation.by_headers(fixed, moving, chosen("start", start, STARTS) == "headers")
    levels = _levels(fixed, moving, metric)
    if isinstance(start, str):
        affine, stages = _linear_stages(levels, guess, transform, metric)
    else:
        affine = initialisation.checked(start)
        stages = [Stage("given", levels[0][0].grid.step, 0, True)]
    field = _fluid_stages(levels, affine, metric, finest, stages) if transform == "fluid" else NO_FIELD
    return Registration(fixed, moving, affine, field, metric, tuple(stages))


def _levels(fixed: Volume, moving: Volume, metric: str) -> list[tuple[Image, Image]]:
    """Each level of the fixed image's pyramid, finest first, with the moving level of the nearest voxel size."""
    images = image_of(fixed), image_of(moving)
    normalise(images[0].values, images[1].values, metric)
    pyramids = pyramid(images[0]), pyramid(images[1])
    for volume, image in zip((fixed, moving), images, strict=True):
        if not image.grid.axes[1:] or not image.values.any():
            raise InputError(f"{volume.name}: has nothing to register: it is one line of voxels, or they are all equal")
    # Of two levels that are about as near, the finer is preferred, since it loses no detail.
    return [
        (image, min(pyramids[1], key=lambda other: abs(np.log(1.15 * other.grid.step / image.grid.step))))
        for image in pyramids[0]
    ]


def _linear_stages(
    levels: list[tuple[Image, Image]], guess: Matrix, transform: str, metric: str
) -> tuple[Matrix, list[Stage]]:
    """Runs the rigid and affine stages from coarse to fine, and returns the transform and their records."""
    most = LINEAR_VOXELS * (1 if transform == "fluid" else 30)
    used = [level for level in levels[:-1] if level[0].grid.voxels <= most] + levels[-1:]
    affine = initialisation.best(used, guess, metric)
    stages = []
    for number, (fixed, moving) in enumerate(used[-2::-1] or used):
        comparison = Comparison(fixed, moving, metric)
        for name in ["rigid"] if transform == "rigid" else ["rigid", "affine"][min(number, 1) :]:
            affine, converged, iterations = linear.ascend(comparison, affine, name == "rigid", 0.02)
            stages.append(Stage(name, fixed.grid.step, iterations, converged))
    return affine, stages


def _fluid_stages(
    levels: list[tuple[Image, Image]], affine: Matrix, metric: str, finest: fluid.Schedule, stages: list[Stage]
) -> Floats:
    """Runs the fluid stage from coarse to fine, appends to `stages`, and returns the field.

    It removes each level from the list in turn, so that the level's memory is free for the next.
    """
    grid = levels[-1][0].grid
    field = lanes.full((3, *grid.shape), 0, np.float32)
    with flow.progress("Registering", sum(fixed.grid.voxels for fixed, _ in levels)) as bar:
        while levels:
            fixed, moving = levels.pop()
            if fixed.grid is not grid:
                field = fluid.refined(field, grid, fixed.grid)
                grid = fixed.grid
            matrix = grid.matrix_to(moving.grid, affine)
            schedule = fluid.COARSE if levels else finest
            converged, iterations = fluid.relax(Comparison(fixed, moving, metric, field), matrix, schedule)
            fluid.unfold(field, grid)
            stages.append(Stage("fluid", grid.step, iterations, converged))
            bar.advance(grid.voxels)
    return field
