"""Measures the volume and the diameters of a lesion's mask."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.segmentation.morphology import Mask, Pieces
from biolanes.imaging.volume import spacing_of

Points = NDArray[np.float64]
LEAST_NOISE = 0.1  # the least uncertainty of a volume, as a share of it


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
    pieces: int = 0
    longest_ends: Points | None = None
    perpendicular_ends: Points | None = None


def axial_axis(affine: NDArray[np.float64], shape: tuple[int, ...]) -> int:
    """The axis whose slices are nearest to axial. A single slice is measured as it lies."""
    if 1 in (shape := (*shape, 1)[:3]):
        return 2 - shape[::-1].index(1)
    normals = np.linalg.inv(affine[:3, :3])
    return int(np.argmax(np.abs(normals[:, 2]) / np.linalg.norm(normals, axis=1)))


def measure(mask: Mask, affine: NDArray[np.float64], axis: int) -> Size:
    """Measures a mask with three axes, whose axial slices are stacked along `axis`."""
    if not mask.any():
        return Size()
    voxel_ml = abs(np.linalg.det(affine[:3, :3])) / 1000
    step = np.delete(spacing_of(affine), axis).min()
    pieces = Pieces(mask.T, corners=True)
    voxels = np.argwhere(mask)
    groups = pieces.of_voxels() * mask.shape[axis] + voxels[:, axis]
    order = np.argsort(groups, kind="stable")
    slices = np.split(voxels[order], np.flatnonzero(np.diff(groups[order])) + 1)

    def to_ras(voxels: NDArray[np.intp]) -> Points:
        return voxels @ affine[:3, :3].T + affine[:3, 3]

    spans = [(_farthest_pair(to_ras(_row_ends(voxels, axis))), voxels) for voxels in slices]
    longest, voxels = max(spans, key=lambda span: (round(_length(span[0]), 6), len(span[1])))
    across = _perpendicular_diameter(to_ras(voxels), longest, np.cross(*np.delete(affine[:3, :3], axis, 1).T), step)
    faces = [
        np.count_nonzero(np.diff(mask, axis=a, prepend=False, append=False)) for a in range(3) if mask.shape[a] > 1
    ]
    # Voxels' faces have half as much area again as the smooth surface that they stand for.
    volume = mask.sum() * voxel_ml
    shell = sum(faces) / 1.5 * voxel_ml / 2
    length, width = (float(max(_length(ends), step)) for ends in (longest, across))
    return Size(float(volume), length, width, float(max(shell, LEAST_NOISE * volume)), pieces.count, longest, across)


def _length(ends: Points) -> float:
    return float(np.linalg.norm(ends[1] - ends[0]))


def _row_ends(voxels: NDArray[np.intp], axis: int) -> NDArray[np.intp]:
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
