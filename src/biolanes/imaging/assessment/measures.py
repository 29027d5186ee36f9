"""Measures the volume and the diameters of a lesion's mask."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.segmentation.morphology import Mask, Pieces
from biolanes.imaging.volume import spacing_of

Points = NDArray[np.float64]
Voxels = NDArray[np.intp]
LEAST_NOISE = 0.1  # the least uncertainty of a volume, as a share of it
SPECK_MM = 10  # a speck is shorter than this, and has less than the next share of the largest piece's volume
SPECK_SHARE = 0.03


class Size(NamedTuple):
    """The size of a lesion.

    Diameters run between voxel centres, within one connected piece of the mask, in the axial slice that has the longest
    one. Their ends are in RAS millimetres. `noise_ml` is the volume that moving the whole surface by half a voxel would
    add.
    """

    volume_ml: float = 0.0
    longest_diameter_mm: float = 0.0
    perpendicular_diameter_mm: float = 0.0
    noise_ml: float = 0.0
    fragments: tuple["Diameters", ...] = ()  # of each piece that is no speck, the longest first
    pixel_mm: float = 0.0


class Diameters(NamedTuple):
    """The longest diameter of a piece and the longest at a right angle to it, with their ends."""

    longest_mm: float
    perpendicular_mm: float
    longest_ends: Points
    perpendicular_ends: Points


def axial_axis(affine: NDArray[np.float64], shape: tuple[int, ...]) -> int:
    """The axis whose slices are nearest to axial. A single slice is measured as it lies."""
    if 1 in (shape := (*shape, 1)[:3]):
        return 2 - shape[::-1].index(1)
    normals = np.linalg.inv(affine[:3, :3])
    return int(np.argmax(np.abs(normals[:, 2]) / np.linalg.norm(normals, axis=1)))


def pieces_of(mask: Mask, axis: int) -> list[Voxels]:
    """The voxels of each connected piece, the largest first. One blank slice does not cut a piece in two."""
    bridged = mask.copy()
    slices = np.moveaxis(bridged, axis, 0)
    slices[1:-1] |= slices[:-2] & slices[2:]
    labels = Pieces(bridged.T, corners=True).of_voxels()[mask[bridged]]
    return sorted(_grouped(np.argwhere(mask), labels), key=len, reverse=True) if len(labels) else []


def diameters(voxels: Voxels, affine: NDArray[np.float64], axis: int) -> Diameters:
    """Measures one piece."""
    step = float(np.delete(spacing_of(affine), axis).min())
    spans = [(_farthest_pair(to_ras(_row_ends(one, axis), affine)), one) for one in _grouped(voxels, voxels[:, axis])]
    longest, widest = max(spans, key=lambda span: (round(_length(span[0]), 6), len(span[1])))
    normal = np.cross(*np.delete(affine[:3, :3], axis, 1).T)
    across = _perpendicular_diameter(to_ras(widest, affine), longest, normal, step)
    return Diameters(max(_length(longest), step), max(_length(across), step), longest, across)


def is_speck(piece: Voxels, beside: Voxels, affine: NDArray[np.float64], axis: int) -> bool:
    """Whether a piece is too slight, beside a larger one, to be a lesion or a fragment of its own."""
    if len(piece) >= SPECK_SHARE * len(beside):
        return False
    return len(piece) == 1 or diameters(piece, affine, axis).longest_mm < SPECK_MM


def measure(mask: Mask, affine: NDArray[np.float64], axis: int) -> Size:
    """Measures a mask with three axes, whose axial slices are stacked along `axis`."""
    if not (pieces := pieces_of(mask, axis)):
        return Size()
    sizeable = (piece for piece in pieces if not is_speck(piece, pieces[0], affine, axis))
    fragments = sorted((diameters(piece, affine, axis) for piece in sizeable), key=lambda one: -one.longest_mm)
    faces = [
        np.count_nonzero(np.diff(mask, axis=a, prepend=False, append=False)) for a in range(3) if mask.shape[a] > 1
    ]
    voxel_ml = abs(float(np.linalg.det(affine[:3, :3]))) / 1000
    volume = sum(map(len, pieces)) * voxel_ml
    # Voxels' faces have half as much area again as the smooth surface that they stand for.
    shell = float(sum(faces)) / 1.5 * voxel_ml / 2
    pixel = float(np.delete(spacing_of(affine), axis).max())
    return Size(volume, *fragments[0][:2], max(shell, LEAST_NOISE * volume), tuple(fragments), pixel)


def to_ras(voxels: NDArray[Any], affine: NDArray[Any]) -> Points:
    """Applies an affine to rows of coordinates."""
    return voxels @ affine[:3, :3].T + affine[:3, 3]


def _grouped(voxels: Voxels, keys: NDArray[Any]) -> list[Voxels]:
    """The voxels that have each key, in their order."""
    order = np.argsort(keys, kind="stable")
    return np.split(voxels[order], np.flatnonzero(np.diff(keys[order])) + 1)


def _length(ends: Points) -> float:
    return float(np.linalg.norm(ends[1] - ends[0]))


def _row_ends(voxels: Voxels, axis: int) -> Voxels:
    """The first and last voxel of each row of a slice, which come in order. Only those can end a diameter."""
    turns = np.diff(voxels[:, int(axis == 0)]) != 0
    return voxels[np.append(True, turns) | np.append(turns, True)]


def _farthest_pair(points: Points) -> Points:
    squares = sum(np.subtract.outer(coordinate, coordinate) ** 2 for coordinate in points.T)
    return points[list(np.unravel_index(np.argmax(squares), (len(points),) * 2))]


def _perpendicular_diameter(points: Points, longest: Points, normal: Points, step: float) -> Points:
    """The longest chord at a right angle to `longest`, among those a voxel apart."""
    if not (length := _length(longest)):
        return longest
    along = (longest[1] - longest[0]) / length
    across = np.cross(normal / np.linalg.norm(normal), along)
    strips = np.rint((points - longest[0]) @ along / step).astype(int).clip(0)
    offsets = (points - longest[0]) @ across
    low = np.full(strips.max() + 1, np.inf)
    high = np.full(strips.max() + 1, -np.inf)
    np.minimum.at(low, strips, offsets)
    np.maximum.at(high, strips, offsets)
    widest = int(np.argmax(high - low))
    return longest[0] + widest * step * along + np.outer((low[widest], high[widest]), across)
