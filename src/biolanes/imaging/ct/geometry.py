"""Where the source, the detector and the voxels are."""

import math
import numbers
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes.errors import InputError

BEAMS = ("parallel", "fan", "cone")
MOST_REACH = 0.9  # the greatest `Geometry.reach`: the source must stay outside the volume
_MOST_RATIO = 32  # between the sizes of a voxel and of a detector pixel, either way


class Grid(NamedTuple):
    """A box of voxels that is centred on the axis and on the middle of the detector's height."""

    size: int  # voxels across a slice, either way
    slices: int
    voxel: float  # mm within a slice
    thickness: float  # mm from a slice to the next


@dataclass(frozen=True, eq=False)
class Geometry:
    """A scan on a circular orbit with a flat detector. Lengths are in millimetres, or in pixels if none is given.

    At angle t the detector's columns run along (cos t, sin t) and the rays along (-sin t, cos t). Its rows run along z.

    Attributes:
        angles: Degrees, one for each view.
        columns, rows: The detector's size in pixels.
        pixel_size, pixel_height: The distance between columns, and between rows if that differs.
        source_distance, detector_distance: From the source to the axis, and from the axis to the detector.
        axis: The column on which the axis projects, where the first column's centre is 0. By default the middle.
        centre_row: The row that is level with the source of a cone beam. By default the middle.
        size, slices, voxel_size: The volume. By default a voxel is a detector pixel as seen on the axis, and the
            volume is as wide and as high as the detector is there. Only a cone beam has a choice of slices.
    """

    angles: NDArray[np.float64]
    columns: int
    rows: int = 1
    beam: str = "parallel"
    pixel_size: float = 1.0
    pixel_height: float | None = None
    source_distance: float | None = None
    detector_distance: float | None = None
    axis: float | None = None
    centre_row: float | None = None
    size: int | None = None
    slices: int | None = None
    voxel_size: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "angles", checked_angles(self.angles))
        if self.beam not in BEAMS:
            raise InputError(f"the beam must be one of {', '.join(BEAMS)}, not {self.beam!r}")
        for field in fields(self):
            if field.name not in ("angles", "beam") and (value := getattr(self, field.name)) is not None:
                _check_number(field.name, value)
        distances = (self.source_distance, self.detector_distance)
        if self.beam == "parallel" and distances != (None, None):
            raise InputError(
                "a parallel beam has no source_distance or detector_distance; is the beam a fan or a cone?"
            )
        if self.beam != "parallel" and None in distances:
            raise InputError(f"a {self.beam} beam needs source_distance and detector_distance, both from the axis")
        if self.beam != "cone" and self.slices not in (None, self.rows):
            raise InputError(f"a {self.beam} beam gives a slice for each of its {self.rows} rows, not {self.slices}")
        if not -0.5 <= self.axis_column <= self.columns - 0.5:
            raise InputError(f"the axis is at column {self.axis:g}, outside the detector's 0 to {self.columns - 1}")
        for ratio in (self.grid.voxel / self.pitch, self.grid.thickness / self.row_pitch):
            if not 1 / _MOST_RATIO <= ratio <= _MOST_RATIO:
                raise InputError(f"a voxel would be {ratio:.3g} detector pixels, beyond a factor of {_MOST_RATIO}")
        if self.reach(self.grid) > MOST_REACH:
            raise InputError(
                f"the source, {self.source_distance:g} from the axis, is too close to a slice that is "
                f"{self.grid.size * self.grid.voxel:g} wide; are the distances and pixel_size in the same unit?"
            )

    @property
    def magnification(self) -> float:
        """How much larger an object on the axis appears on the detector."""
        return 1 + (self.detector_distance or 0) * self.convergence

    @property
    def convergence(self) -> float:
        """The reciprocal of the source's distance from the axis, which is 0 for a parallel beam."""
        return 1 / self.source_distance if self.source_distance else 0.0

    @property
    def pitch(self) -> float:
        """The distance between columns as seen on the axis."""
        return self.pixel_size / self.magnification

    @property
    def row_pitch(self) -> float:
        """The distance between rows as seen on the axis."""
        return (self.pixel_height or self.pixel_size) / self.magnification

    @property
    def axis_column(self) -> float:
        return (self.columns - 1) / 2 if self.axis is None else self.axis

    @property
    def level_row(self) -> float:
        """The row that is level with the source."""
        return (self.rows - 1) / 2 if self.centre_row is None else self.centre_row

    @property
    def lift(self) -> float:
        """The height of the volume's centre above the source."""
        return ((self.rows - 1) / 2 - self.level_row) * self.row_pitch

    @property
    def grid(self) -> Grid:
        voxel = self.voxel_size or self.pitch
        size = self.size or max(1, round(self.columns * self.pitch / voxel))
        if self.beam != "cone":
            return Grid(size, self.rows, voxel, self.row_pitch)
        thickness = self.voxel_size or self.row_pitch
        return Grid(size, self.slices or max(1, round(self.rows * self.row_pitch / thickness)), voxel, thickness)

    def reach(self, grid: Grid) -> float:
        """How far the grid's corners are from the axis, as a share of the source's distance."""
        return grid.size * grid.voxel * math.sqrt(0.5) * self.convergence

    def tangents(self) -> NDArray[np.float64]:
        """The tangent of each column's fan angle, which is measured from the ray through the axis."""
        return (np.arange(self.columns) - self.axis_column) * self.pitch * self.convergence

    def slant(self) -> NDArray[np.float32]:
        """For each ray `[row, column]`, its length over that of the ray that is normal to the detector."""
        heights = (np.arange(self.rows) - self.level_row) * self.row_pitch * self.convergence * (self.beam == "cone")
        return np.sqrt(1 + self.tangents() ** 2 + heights[:, None] ** 2).astype(np.float32)

    def affine(self) -> NDArray[np.float64]:
        """The affine of the volume `[x, y, z]`. Its origin is on the axis, level with the source."""
        grid = self.grid
        steps = np.array([grid.voxel, grid.voxel, grid.thickness])
        affine = np.diag([*steps, 1.0])
        affine[:3, 3] = -steps * (np.array([grid.size, grid.size, grid.slices]) - 1) / 2
        affine[2, 3] += self.lift
        return affine


def checked_angles(angles: ArrayLike) -> NDArray[np.float64]:
    try:
        values = np.atleast_1d(np.squeeze(np.array(angles, np.float64)))
    except (TypeError, ValueError):
        raise InputError("the angles must be numbers") from None
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise InputError("the angles must be a list of finite numbers, one for each view")
    return values


def _check_number(name: str, value: Any) -> None:
    whole = name in ("columns", "rows", "size", "slices")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral if whole else numbers.Real):
        raise InputError(f"{name} must be a {'whole ' * whole}number, not {value!r}")
    if not math.isfinite(value):
        raise InputError(f"{name} must be finite, not {value}")
    if name not in ("axis", "centre_row") and (float(value) < 0 or (value == 0 and name != "detector_distance")):
        raise InputError(f"{name} must be above 0, not {value}")


class Orbit(NamedTuple):
    """The views in order around a circle of `period` degrees, starting after the widest gap."""

    order: NDArray[np.intp]
    angles: NDArray[np.float64]  # rising
    step: float  # the usual gap
    closed: bool  # whether the views go all the way round

    @property
    def arc(self) -> float:
        """The degrees that the views cover."""
        return float(self.angles[-1] - self.angles[0]) + self.step


def orbit(angles: NDArray[np.float64], period: float = 360.0) -> Orbit:
    order = np.argsort(angles % period, kind="stable")
    around = angles[order] % period
    gaps = np.diff(around, append=around[0] + period)
    first = (int(np.argmax(gaps)) + 1) % len(gaps)
    others = np.delete(gaps, first - 1)
    step = float(others[others > 1e-6].mean()) if (others > 1e-6).any() else period
    around = np.concatenate([around[first:], around[:first] + period])
    return Orbit(np.roll(order, -first), around, step, gaps.max() <= max(2.5 * step, 1.5 * others.max(initial=0)))
