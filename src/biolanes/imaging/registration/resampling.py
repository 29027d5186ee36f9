"""Carries images and labels onto another grid."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.errors import InputError
from biolanes.imaging import filters
from biolanes.imaging.options import chosen
from biolanes.imaging.registration.grids import (
    MOST_VOXELS,
    Grid,
    Matrix,
    finite,
    grid_of,
    image_of,
    over_bands,
    positions,
    to_grid,
)
from biolanes.imaging.registration.kernels import deformation, warping
from biolanes.imaging.volume import Floats, Volume

INTERPOLATIONS = ("linear", "cubic")
AIR = -1000.0  # Hounsfield units
_BELOW_ANY_NOISE = -20  # a CT in units of attenuation, or a standardised one, has no value as low as this

# This filter turns voxels into the coefficients of the cubic B-spline through them. It is cut off at 3e-5 of its peak.
_SPLINE_RADIUS = 7
_SPLINE_FILTER = (np.sqrt(3) - 2) ** np.abs(np.arange(-_SPLINE_RADIUS, _SPLINE_RADIUS + 1))
_SPLINE_FILTER /= _SPLINE_FILTER.sum()
_SPLINE_REACH = 2  # voxels beyond an edge whose coefficients are used


class Mapping(NamedTuple):
    """Voxel p of the grid takes its value from the point `to_ras @ (p + field[p], 1)` of the source."""

    grid: Grid
    to_ras: Matrix
    field: Floats

    def image(self, volume: Volume, interpolation: str, outside: float | None) -> Floats:
        """The volume's values on the grid. Where it doesn't reach they are `outside`, by default its `background`."""
        cubic = chosen("interpolation", interpolation, INTERPOLATIONS) == "cubic"
        volume = finite(volume)
        values = lanes.empty(self.grid.shape, np.float32)
        inside = lanes.empty(self.grid.shape, np.bool_)
        kernel = warping.interpolate_cubic if cubic else warping.interpolate
        source = _spline(volume) if cubic else (image_of(volume).values,)
        over_bands(self.grid.shape, kernel, *source, self._positions(volume), values, inside)
        flow.by_rows(_fill_outside, values, inside, background(volume) if outside is None else outside)
        return values

    def labels(self, volume: Volume) -> NDArray[Any]:
        """The nearest voxel's value, in the volume's own type, and 0 where it doesn't reach."""
        _, rows, planes = grid_of(volume).size
        index = lanes.empty(self.grid.shape, np.int32)
        over_bands(self.grid.shape, warping.locate, planes, rows, self._positions(volume), index)
        table = np.append(to_grid(volume, volume.data), volume.data.dtype.type(0))
        values = np.empty(self.grid.shape, table.dtype)
        for plane, indices in zip(values, index, strict=True):  # by planes, since NumPy widens the indices
            np.take(table, indices, out=plane, mode="wrap")
        return values

    def _positions(self, volume: Volume) -> warping.Positions:
        source = grid_of(volume)
        return positions(np.linalg.solve(source.affine, self.to_ras), self.field, source.size[0])


def _fill_outside(values: Floats, inside: NDArray[np.bool_], value: float) -> None:
    np.copyto(values, value, where=~inside)


def combined(shape: tuple[int, int, int], of_voxel: Matrix, of_field: Matrix, field: Floats) -> Floats:
    """The field `of_voxel @ (x, y, z, 1) + of_field @ field`, on a grid of that shape."""
    out = lanes.empty((3, *shape), np.float32)
    matrices = (matrix[:3].astype(np.float32) for matrix in (of_voxel, of_field))
    over_bands(shape, deformation.to_world, field, *matrices, out)
    return out


def background(volume: Volume) -> float:
    """What lies beyond a scan: air around a CT in Hounsfield units, and 0 around any other.

    A file that names no modality is taken for a CT if its values are those of air and tissue: many lie near -1000,
    fewer halfway to water, and hardly any just below, where only the padding of some scanners lies.
    """
    if volume.modality not in (None, "CT"):
        return 0.0
    sample = volume.real().ravel("K")[:: volume.data.size >> 16 | 1]
    if volume.modality == "CT":
        return AIR if sample.min() < _BELOW_ANY_NOISE else 0.0
    air = np.count_nonzero((sample > -1050) & (sample < -900))
    below = np.count_nonzero((sample > -1400) & (sample < -1100))
    between = np.count_nonzero((sample > -550) & (sample < -400))
    return AIR if air > 0.002 * sample.size and air > 10 * below and air > between else 0.0


def _spline(volume: Volume) -> tuple[Floats, NDArray[np.int32]]:
    """The B-spline's coefficients and their margins. The image is mirrored about its outermost voxels, as in ITK."""
    values = to_grid(volume, volume.real())
    margins = [_SPLINE_REACH + (_SPLINE_RADIUS if size > 1 else 0) for size in values.shape]
    if np.prod(np.add(values.shape, np.multiply(margins, 2))) > MOST_VOXELS:
        raise InputError(f"{volume.name}: is too large for cubic interpolation")
    padded = np.pad(values, [(margin, margin) for margin in margins], "reflect")
    weights = [_SPLINE_FILTER if size > 1 else np.ones(1) for size in values.shape]
    return filters.separable(padded, weights), np.array(margins, np.int32)
