"""Boxes, and the part of a scan around one."""

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.imaging.filters import gaussian
from biolanes.imaging.segmentation.morphology import Mask, blank, bounds
from biolanes.imaging.volume import LPS, Floats, Volume, fill_missing, shape_text, spacing_of

UNITS = ("voxels", "ras", "lps")  # indices, or millimetres in the patient as NIfTI or as DICOM has them
LIGHT_BLUR = 0.6  # the sigma of `Region.smooth`, in units of the finest spacing


class Box(NamedTuple):
    """Voxel indices along three axes, with `high` exclusive. A 2D image has one plane."""

    low: NDArray[np.int64]
    high: NDArray[np.int64]

    @classmethod
    def around(cls, mask: NDArray[Any]) -> "Box":
        """The tight box of a mask that is not empty."""
        return cls(*bounds(np.atleast_3d(mask).astype(bool, copy=False)))

    @property
    def size(self) -> NDArray[np.int64]:
        return self.high - self.low

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.low.tolist(), self.high.tolist()))

    def grown(self, voxels: Any, shape: tuple[int, ...]) -> "Box":
        """Widens the box by so many voxels on each side, but not beyond an image of that shape."""
        margin = np.ceil(voxels).astype(np.int64)
        return Box(np.maximum(self.low - margin, 0), np.minimum(self.high + margin, (*shape, 1)[:3]))

    def within(self, outer: "Box") -> "Box":
        """The same box, counted from the corner of one that holds it."""
        return Box(self.low - outer.low, self.high - outer.low)

    def holds(self, voxel: Any) -> bool:
        return bool(((self.low <= voxel) & (self.high > voxel)).all())

    def radii(self, shape: tuple[int, ...]) -> Floats:
        """For each voxel of an image, its distance from the box's middle. That is 1 on the ellipsoid in the box."""
        spans = zip(shape, (self.low + self.high) / 2, self.size / 2, strict=True)
        x, y, z = np.ix_(
            *(((np.arange(size) + 0.5 - middle) / half).astype(np.float32) for size, middle, half in spans)
        )
        return np.sqrt(np.add(x**2 + y**2, z**2, order="F"))

    def mask(self, shape: tuple[int, ...]) -> Mask:
        mask = blank(shape)
        mask[self.slices] = True
        return mask


def crop(volume: Volume, box: Box) -> Volume:
    """A view of the box's voxels, in their own place in the patient."""
    affine = volume.affine.copy()
    affine[:, 3] = volume.affine @ [*box.low, 1]
    return Volume(volume.data[box.slices[: volume.ndim]], affine, volume.modality, volume.date, volume.name)


def checked_box(volume: Volume, corners: Any, units: str = "voxels") -> Box:
    """Parses I0, J0, K0, I1, J1, K1, or I0, J0, I1, J1 for one slice.

    A box that lies mostly inside the image is cut to it, and any other is refused.
    """
    if units != "voxels":
        corners = _box_from_millimetres(volume, corners, units)
    values = _indices(volume, corners, "box", "I0,J0,K0,I1,J1,K1", 2)
    shape = (*volume.shape, 1)[:3]
    low, high = values.reshape(2, -1)
    if len(low) == 2:
        low = np.append(low, 0)
        high = np.append(high, 1)
    written = f"{volume.name}: the box {','.join(map(str, values))}"
    if (high <= low).any():
        raise InputError(f"{written} is empty: give the three starts, and then the three ends, which are exclusive")
    box = Box(low, high).grown(0, shape)
    if (2 * box.size < high - low).any():
        extent = "outside" if (box.size <= 0).any() else "mostly outside"
        raise InputError(f"{written} is {extent} the image, which has {shape_text(volume.shape)} voxels")
    if (box.size < high - low).any():
        warnings.warn(f"{written} is partly outside the image, and was cut to it", InputWarning, stacklevel=3)
    return box


def checked_point(volume: Volume, point: Any, units: str = "voxels") -> Box:
    """The box of the one voxel at I, J, K."""
    if units != "voxels":
        (place,) = _in_ras(volume, point, units, "a point needs 3 millimetre coordinates (X,Y,Z)", 1)
        point = np.rint(np.linalg.solve(volume.affine, [*place, 1])[:3])
    values = _indices(volume, point, "point", "I,J,K", 1)
    low = np.append(values, 0)[:3]
    if (low < 0).any() or (low >= (*volume.shape, 1)[:3]).any():
        written = ",".join(map(str, values))
        raise InputError(
            f"{volume.name}: the point {written} is outside the image, of {shape_text(volume.shape)} voxels"
        )
    return Box(low, low + 1)


def _box_from_millimetres(volume: Volume, corners: Any, units: str) -> NDArray[np.float64]:
    """The indices of a box whose two opposite corners are given in the patient.

    On an oblique scan, it is the box of voxels around the ellipsoid in the given one, which keeps it close.
    """
    first, second = _in_ras(volume, corners, units, "a box needs 6 millimetre coordinates (X0,Y0,Z0,X1,Y1,Z1)", 2)
    to_voxels = np.linalg.inv(volume.affine)
    middle = (to_voxels @ [*(first + second) / 2, 1])[:3]
    half = np.linalg.norm(to_voxels[:3, :3] * (second - first) / 2, axis=1)
    # It has the voxels whose centres lie within, or else the nearest.
    low = np.minimum(np.ceil(middle - half - 1e-3), np.rint(middle))
    high = np.maximum(np.floor(middle + half + 1e-3), np.rint(middle)) + 1
    return np.concatenate([low, high])


def _in_ras(volume: Volume, given: Any, units: str, needs: str, corners: int) -> NDArray[np.float64]:
    values = _numbers(given)
    if len(values) != 3 * corners or not (np.abs(values) < 1e6).all():
        raise InputError(f"{volume.name}: {needs}, not {given!r}")
    return values.reshape(corners, 3) * (LPS.diagonal()[:3] if units == "lps" else 1)


def _numbers(given: Any) -> NDArray[np.float64]:
    try:
        return np.array(given, np.float64).ravel()
    except (TypeError, ValueError):
        return np.empty(0)


def as_list(corners: Any) -> list[Any]:
    """Takes a single box or point as a list of one."""
    return [corners] if len(corners) and np.isscalar(corners[0]) else list(corners)


def _indices(volume: Volume, given: Any, name: str, form: str, corners: int) -> NDArray[np.int64]:
    counts = (3 * corners, 2 * corners) if (*volume.shape, 1)[2] == 1 else (3 * corners,)
    values = _numbers(given)
    if len(values) not in counts or not (np.abs(values) < 2**31).all() or (values % 1).any():
        raise InputError(
            f"{volume.name}: a {name} needs {counts[-1]} whole voxel indices ({form} in 3D), not {given!r}"
        )
    return values.astype(np.int64)


class Region:
    """The voxels of a part of a scan, with three axes in Fortran order, and their spacing in millimetres."""

    def __init__(self, values: Floats, spacing: NDArray[np.float64]) -> None:
        self.values = values
        self.spacing = spacing
        self.shape = values.shape
        self.axes = [axis for axis, size in enumerate(values.shape) if size > 1]
        """The axes along which there is more than one voxel."""
        self.step = float(spacing[self.axes or 0].min())
        """The finest spacing."""

    @classmethod
    def of(cls, volume: Volume) -> "Region":
        return cls(fill_missing(volume.planes(), volume.name)[0].T, spacing_of(volume.affine))

    def part(self, box: Box) -> "Region":
        return Region(np.asfortranarray(self.values[box.slices]), self.spacing)

    def negative(self) -> "Region":
        other = Region(-self.values, self.spacing)
        other.smooth = -self.smooth
        return other

    def radius(self, box: Box) -> float:
        """The geometric mean of the box's half sides, in millimetres."""
        return float(np.exp(np.log((box.size * self.spacing / 2)[self.axes or 0]).mean()))

    def smoothed(self, sigma: float, values: NDArray[Any] | None = None) -> Floats:
        """The region's voxels, or other values on its grid, after a Gaussian of `sigma` millimetres."""
        return gaussian((self.values if values is None else values).T, (sigma / self.spacing[::-1]).tolist()).T

    @functools.cached_property
    def smooth(self) -> Floats:
        """The voxels after a light blur, which lowers the noise and keeps edges about as sharp."""
        return self.smoothed(LIGHT_BLUR * self.step)

    def gradient_norm(self, values: Floats) -> Floats:
        """The length of the gradient, per millimetre."""
        squares = ((np.gradient(values, axis=axis) / np.float32(self.spacing[axis])) ** 2 for axis in self.axes)
        return np.sqrt(sum(squares, np.zeros_like(values)))
