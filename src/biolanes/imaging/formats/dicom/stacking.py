"""Puts parallel slices on an orthogonal, evenly spaced grid, judging by their positions alone."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.dicom.files import Slice
from biolanes.imaging.formats.voxels import MOST_VOXELS

_TOLERANCE = 0.1  # how far, in pixels or in steps, rounded positions may lie from the grid


def offsets(stack: list[Slice]) -> NDArray[np.float64]:
    """`[slice, 3]`: millimetres from the first slice along its rows, down its columns, and along its normal."""
    positions = np.array([np.zeros(3) if one.position is None else one.position for one in stack])
    return (positions - positions[0]) @ stack[0].directions.T


def refuse_gaps(path: str, stack: list[Slice]) -> None:
    """Refuses a stack that lacks a slice, but not one whose step merely changes.

    A gap shows in either of two ways: the instance numbers skip where the step is long, or one step is a whole
    multiple of the equal steps on both sides of it.
    """
    steps = np.diff(offsets(stack)[:, 2])
    if len(steps) < 2:
        return
    number_steps = np.diff([int(one.header.get("InstanceNumber") or 0) + one.frame for one in stack])
    numbered = (number_steps > 0).all() or (number_steps < 0).all()
    padded = np.pad(steps, 1, "reflect")
    for index, step in enumerate(steps):
        usual = min(padded[index], padded[index + 2], np.median(steps))
        count = round(step / usual)
        is_multiple = count > 1 and abs(step / usual - count) < _TOLERANCE
        isolated = (
            is_multiple
            and np.isclose(padded[index], padded[index + 2], rtol=_TOLERANCE)
            and padded[index] < 0.75 * step
        )
        number_skipped = numbered and abs(number_steps[index]) > np.abs(number_steps).min() and step > 1.5 * usual
        if number_skipped or (isolated and (not numbered or 0 < index < len(steps) - 1)):
            lacking = "a slice is" if count <= 2 else f"{count - 1} slices are"
            raise InputError(
                f"{path}: {lacking} missing between {stack[index].path} and {stack[index + 1].path}, where the gap is "
                f"{step:.3g} mm, not {usual:.3g} mm. To interpolate across it, use --fill-gaps, or fill_gaps=True"
            )


class Grid(NamedTuple):
    """Where a stack's voxels go."""

    sizes: tuple[int, ...]  # along i, j and k
    affine: NDArray[np.float64]  # to LPS
    shifts: NDArray[np.float64] | None  # of each slice of a tilted stack, in columns and rows
    levels: NDArray[np.float64] | None  # of each plane, in slices, if these are unevenly spaced

    @property
    def is_as_stored(self) -> bool:
        return self.shifts is None and self.levels is None

    def resampled(self, planes: NDArray[Any]) -> NDArray[Any]:
        planes = planes if self.shifts is None else _shifted(planes, self.shifts)
        return planes if self.levels is None else _interpolated(planes, self.levels)


def plan_grid(path: str, stack: list[Slice]) -> Grid:
    """The grid for one slice at each position. It warns if they are tilted or uneven, and so must be resampled."""
    first = stack[0]
    positions = offsets(stack)
    shifts = positions[:, :2] / first.spacing
    heights = positions[:, 2]
    corner = np.zeros(2)
    step = heights[-1] / (len(stack) - 1) if len(stack) > 1 else first.thickness or 1
    even = np.abs(heights - step * np.arange(len(stack))).max() <= _TOLERANCE * step
    levels = heights
    if not even:
        steps = np.diff(heights)
        levels = np.linspace(0, heights[-1], round(heights[-1] / max(steps.min(), np.median(steps) / 4)) + 1)
        step = levels[1]
    most = min(MOST_VOXELS, 64 * len(stack) * math.prod(first.shape))
    if len(levels) * np.prod(np.ptp(shifts, axis=0) + first.shape[::-1]) > most:
        raise InputError(f"{path}: the slices' positions are too scattered to be those of one scan")
    if tilted := np.abs(shifts).max() > _TOLERANCE:
        tilt = math.degrees(math.atan2(np.hypot(*positions[-1, :2]), heights[-1]))
        _warn(f"{path}: the slices are offset by a gantry tilt of {tilt:.1f} degrees, and were put on a square grid")
        corner = np.floor(shifts.min(axis=0) + _TOLERANCE)
        shifts = np.maximum(shifts - corner, 0)
    if not even:
        apart = f"{steps.min():.3g} to {steps.max():.3g} mm apart"
        _warn(f"{path}: the slices are unevenly spaced, {apart}, and were interpolated to a step of {step:.3g} mm")
    affine = np.eye(4)
    affine[:3, :3] = first.directions.T * (*first.spacing, step)
    affine[:3, 3] = (0 if first.position is None else first.position) + affine[:3, :2] @ corner
    in_plane = np.rint(shifts.max(axis=0)).astype(int) + first.shape[::-1]
    among_slices = None if even else np.interp(levels, heights, np.arange(len(heights)))
    return Grid((*in_plane.tolist(), len(levels)), affine, shifts if tilted else None, among_slices)


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)


def _shifted(planes: NDArray[Any], shifts: NDArray[np.float64]) -> NDArray[np.float32]:
    """Moves each plane by its (columns, rows) of `shifts`, onto a larger canvas filled with the lowest value."""
    _, rows, columns = planes.shape
    more_columns, more_rows = np.rint(shifts.max(axis=0)).astype(int)
    canvas = np.full((len(planes), rows + more_rows, columns + more_columns), planes.min(), np.float32)
    for plane, shift, out in zip(planes, shifts, canvas, strict=True):
        left, top = np.rint(shift).astype(int)
        moved = _interpolated(plane, np.arange(rows) + top - shift[1])
        out[top : top + rows, left : left + columns] = _interpolated(moved.T, np.arange(columns) + left - shift[0]).T
    return canvas


def _interpolated(values: NDArray[Any], at: NDArray[np.float64]) -> NDArray[np.float32]:
    """Interpolates linearly along the first axis, at fractional indices."""
    at = np.clip(at, 0, len(values) - 1).round(4)
    out = values[np.floor(at).astype(int)].astype(np.float32, copy=False)
    rise = values[np.ceil(at).astype(int)] - out
    rise *= (at % 1).reshape(-1, *[1] * (values.ndim - 1))
    out += rise
    return out
