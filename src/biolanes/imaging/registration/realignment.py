"""`realign`: undoes the rigid motion between the frames of a series."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, kinds
from biolanes.files.writing import open_output
from biolanes.imaging import filters
from biolanes.imaging.capacity import require_memory
from biolanes.imaging.formats.stored import checked_frame
from biolanes.imaging.formats.volumes import as_series
from biolanes.imaging.options import chosen
from biolanes.imaging.registration import contrasts, initialisation, linear
from biolanes.imaging.registration.edges import Agreement, EdgeComparison, Judge
from biolanes.imaging.registration.grids import (
    NO_FIELD,
    Grid,
    Image,
    Matrix,
    finite,
    from_grid,
    grid_of,
    image_of,
    pyramid,
)
from biolanes.imaging.registration.levels import Level, judged
from biolanes.imaging.registration.metrics import Comparison, normalise
from biolanes.imaging.registration.resampling import INTERPOLATIONS, Mapping
from biolanes.imaging.series import Series
from biolanes.imaging.volume import Floats, Volume

COLUMNS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
HEAD_RADIUS = 50  # millimetres, at which the framewise displacement measures a turn
_SMOOTHING = 0.7  # voxels. Interpolation averages noise, which would otherwise draw a frame to half a voxel's shift.
_MOST_VOXELS = 1_000_000  # of the finest level that is used
_SAME_SIGNAL = 0.97  # the correlation above which frames differ only by noise and gain
_FAR = 0.25  # radii; a turn by 14 degrees
_FAR_GAIN = 0.05  # of fit, by which so far a move must beat none
_TOLERANCE = 0.005  # voxels


@dataclass(frozen=True, eq=False, repr=False)
class Realignment:
    """A series without its motion.

    Attributes:
        series: The frames in the reference's position, with their gradient directions turned to match.
        transforms: `[t, 4, 4]`, from a point of the reference to the same anatomy in each frame, in RAS.
        fits: Each frame's agreement with the reference, as `Registration.fit`.
        failed: The frames that could not be aligned, and are left where they were.
    """

    series: Series
    transforms: NDArray[np.float64]
    fits: NDArray[np.float64]
    failed: tuple[int, ...]

    def __repr__(self) -> str:
        return f"<Realignment: {self}>"

    def __str__(self) -> str:
        steps = self.framewise_displacement[1:]
        return (
            f"realigned {len(self.series) - len(self.failed)} of {len(self.series)} frames; "
            f"framewise displacement {steps.mean():.2f} mm on average, {steps.max():.2f} mm at most"
        )

    @property
    def motion(self) -> NDArray[np.float64]:
        """`[t, 6]`: the shift of the grid's centre in RAS millimetres, and radians about x, then y, then z."""
        grid = grid_of(self.series[0])
        centre = grid.affine @ [*grid.centre, 1]
        m = self.transforms
        about_x = np.arctan2(m[:, 2, 1], m[:, 2, 2])
        about_y = -np.arcsin(np.clip(m[:, 2, 0], -1, 1))
        about_z = np.arctan2(m[:, 1, 0], m[:, 0, 0])
        return np.column_stack([(m @ centre - centre)[:, :3], about_x, about_y, about_z])

    @property
    def framewise_displacement(self) -> NDArray[np.float64]:
        """The sum of the six parameters' changes from the frame before, in millimetres (Power and others, 2012)."""
        changes = np.abs(np.diff(self.motion, axis=0, prepend=np.nan))
        return changes @ np.repeat([1, HEAD_RADIUS], 3)

    def write_motion(self, path: FilePath) -> None:
        """Write a TSV table with a row for each frame. The motion of a frame that failed is "n/a"."""
        table = np.column_stack([self.motion, self.framewise_displacement, self.fits])
        for frame in self.failed:
            table[frame, :-1] = np.nan
            table[frame + 1 : frame + 2, -2] = np.nan
        rows = [[f"{value:z.6f}" if np.isfinite(value) else "n/a" for value in row] for row in table.tolist()]
        lines = ["\t".join(cells) + "\n" for cells in [[*COLUMNS, "framewise_displacement", "fit"], *rows]]
        with open_output(path, kinds.TABLE) as stream:
            stream.write("".join(lines).encode())


class _Found(NamedTuple):
    transform: Matrix
    fit: float
    failed: bool = False


def realign(
    series: Any, *, reference: int = 0, interpolation: str = "cubic", threads: int | None = None, device: Any = "auto"
) -> Realignment:
    """Align every frame of a series rigidly with one of them. The result is the same for any number of threads.

    Args:
        series: A Series, a path, or an array `[i, j, k, t]`.
        reference: The frame that stays, from 0.
        interpolation: "cubic", or "linear", which blurs a frame the more the nearer its shift is to half a voxel.
    """
    interpolation = chosen("interpolation", interpolation, INTERPOLATIONS)
    with flow.Runtime(threads, device):
        series = as_series(series)
        if len(series) < 2:
            raise InputError(f"{series.name}: has only one frame, so there is nothing to realign")
        checked_frame(series.name, reference, len(series))
        require_memory(4 * series.data.size, f"{series.name}: its realigned copy")
        fixed = _pyramid(finite(series[reference].measurable()))
        if not fixed[0].grid.axes[1:] or not fixed[0].values.any():
            raise InputError(f"{series.name}: frame {reference} is blank or one line, so it can't be the reference")
        grid = grid_of(series[0])
        data = np.empty(series.shape, np.float32, order="F")

        def realign_frame(index: int) -> _Found:
            frame = finite(series[index])
            found = _Found(np.eye(4), 1.0) if index == reference else _align(fixed, _pyramid(frame))
            if index == reference or found.failed:
                data[..., index] = frame.data
            else:
                mapping = Mapping(grid, found.transform @ grid.affine, NO_FIELD)
                values = mapping.image(frame, interpolation, None)
                if frame.data.min() >= 0:  # a spline overshoots beside an edge, but magnitudes are never negative
                    np.maximum(values, 0, out=values)
                data[..., index] = from_grid(frame, values)
            return found

        found = list(flow.map(realign_frame, range(len(series)), name="realign"))
    transforms = np.array([each.transform for each in found], np.float64)
    failed = tuple(index for index, each in enumerate(found) if each.failed)
    if failed:
        listed = ", ".join(map(str, failed[:10])) + ", ..." * (len(failed) > 10)
        message = f"{series.name}: these frames have too little in common with frame {reference}, and were not moved"
        warnings.warn(f"{message}: {listed}", InputWarning, stacklevel=2)
    gradients = series.gradients and series.gradients.rotated(np.linalg.inv(transforms))
    result = replace(series, data=data, gradients=gradients, history=f"realigned to frame {reference}")
    return Realignment(result, transforms, np.array([each.fit for each in found]), failed)


def _pyramid(frame: Volume) -> list[Image]:
    image = image_of(frame)
    sigmas = [_SMOOTHING * image.grid.step / image.grid.spacing[axis] * (axis in image.grid.axes) for axis in (2, 1, 0)]
    mask = _acquired(image)
    image = image._replace(values=filters.gaussian(image.values, sigmas))
    normalise([image], "ncc")
    levels = pyramid(image)
    levels[0] = image._replace(mask=mask)
    return [level for level in levels[:-1] if level.grid.voxels <= _MOST_VOXELS] + levels[-1:]


def _acquired(image: Image) -> Floats | None:
    """The voxels away from the grid's faces and from any filling with zeros, whose edges don't move with the head.

    It is None if these are few, as in a thin slab.
    """
    known = (image.values != 0).astype(np.float32)
    for axis in image.grid.long_axes:
        np.moveaxis(known, 2 - axis, 0)[[0, image.grid.size[axis] - 1]] = 0
    window = [np.ones(3) / 3 if axis in image.grid.long_axes else np.ones(1) for axis in (2, 1, 0)]
    clear = filters.separable(known, window) > 0.95
    return clear.astype(np.float32) if np.count_nonzero(clear) > np.count_nonzero(known) / 3 else None


def _align(fixed: list[Image], moving: list[Image]) -> _Found:
    """By local correlation from where the frame lies or, if that fits badly, from further off. Then `_refine`."""
    levels = [Level(*pair) for pair in zip(fixed, moving, strict=True)]
    judge = Judge(*levels[judged(levels)])
    transform = _approach(levels, np.eye(4))
    agreement = judge(transform)
    if agreement.fit < contrasts.SURE_FIT:
        other = _approach(levels, initialisation.best(levels, np.eye(4), "ncc"))
        if (rival := judge(other)).fit > agreement.fit:
            transform = other
            agreement = rival
    transform = _refine(levels[0], transform, agreement)
    agreement = judge(transform)
    least = max(contrasts.LEAST_FIT, agreement.chance)
    if _is_far(transform, judge.grid):  # in a small crop, one tract can fit as well when it is turned round
        least = max(least, agreement.beyond_chance, judge(np.eye(4)).fit + _FAR_GAIN)
    if agreement.fit < least:
        return _Found(np.eye(4), agreement.fit, failed=True)
    return _Found(transform, agreement.fit)


def _is_far(transform: Matrix, grid: Grid) -> bool:
    """Whether a rigid map moves the grid's rim by a large share of its radius."""
    centre = grid.affine @ [*grid.centre, 1]
    shift = np.linalg.norm(transform @ centre - centre) / np.linalg.norm(grid.extent / 2)
    return bool(shift + np.linalg.norm(transform[:3, :3] - np.eye(3), 2) > _FAR)


def _approach(levels: list[Level], transform: Matrix) -> Matrix:
    for level in levels[:0:-1] or levels:
        transform = linear.ascend(Comparison(*level, "ncc"), transform, True, 10 * _TOLERANCE).transform
    return transform


def _refine(level: Level, transform: Matrix, agreement: Agreement) -> Matrix:
    """The last ascent, by the most exact metric that the frames' likeness allows."""
    if not contrasts.is_one_contrast(agreement, surely=True):
        comparison: Comparison = EdgeComparison(*level)
    elif agreement.correlation < _SAME_SIGNAL:
        comparison = Comparison(*level, "ncc")
    else:
        comparison = Comparison(*level, "ssd")
        comparison.warp(comparison.grid.matrix_to(level.moving.grid, transform))
        fixed, warped = (values[comparison.pair.inside] for values in (comparison.pair.fixed, comparison.pair.warped))
        level.moving.values[...] *= fixed.sum() / warped.sum()  # the scanner's gain drifts
    return linear.ascend(comparison, transform, True, _TOLERANCE).transform
