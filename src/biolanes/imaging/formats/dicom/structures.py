"""Masks from RTSTRUCT contours and SEG frames. Both become layers of flat regions, which are then rasterised."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.imaging.formats.dicom import pixels
from biolanes.imaging.formats.dicom.files import blaming, frame_values, headers, slices
from biolanes.imaging.formats.dicom.header import Header
from biolanes.imaging.volume import LPS, Volume

Points = NDArray[np.float64]
_SAME_LAYER_MM = 0.05


class Region(NamedTuple):
    """A flat region. Coordinates are in millimetres along the directions of its structure."""

    height: float
    outline: Points  # [n, 2]: points that span it
    contains: Callable[[Points], NDArray[np.bool_]]


class Structure(NamedTuple):
    """One organ or lesion, as regions in parallel planes."""

    directions: Points  # [3, 3], in LPS: two within the layers, and their normal
    regions: list[Region]  # where two overlap, one is a hole in the other
    thickness: float  # of a layer, or 0 if the file doesn't say


def find(path: str) -> Header | None:
    """The header of the one RTSTRUCT or SEG at or below the path, or None."""
    with blaming(path):
        found = [header for header in headers(path) if header.get("Modality") in ("RTSTRUCT", "SEG")]
    if len(found) > 1:
        raise InputError(f"{path}: holds {len(found)} masks, so name one: {', '.join(one.path for one in found)}")
    if found and not found[0].is_whole:
        raise InputError(f"{found[0].path}: the DICOM file is truncated or corrupt")
    return found[0] if found else None


def read_structures(header: Header, like: Volume, wanted: Sequence[str | int]) -> tuple[NDArray[np.uint8], bool, bool]:
    """Rasterises the wanted structures on the grid of `like`, with the labels 1, 2 and so on.

    Returns the labels, whether the structures hold any region, and whether some of them lie off the grid.
    """
    path = header.path
    is_contours = header["Modality"] == "RTSTRUCT"
    labels = np.zeros((*like.shape, 1)[:3], np.uint8, order="F")
    drawn = False
    outside = False
    with blaming(path):
        if is_contours:
            names = {int(one["ROINumber"]): str(one.get("ROIName", "")) for one in header["StructureSetROISequence"]}
        else:
            names = {int(one["SegmentNumber"]): str(one.get("SegmentLabel", "")) for one in header["SegmentSequence"]}
            names.pop(0, None)  # the background of a label map
        for label, number in enumerate(_choose(path, names, wanted), 1):
            structure = _contours(header, number) if is_contours else _segment(header, number)
            if structure.regions:
                drawn = True
                outside |= _paint(structure, LPS @ like.affine, labels, label)
    return labels.reshape(like.shape, order="F"), drawn, outside


def _choose(path: str, names: dict[int, str], wanted: Sequence[str | int]) -> list[int]:
    listed = ", ".join(f"{number}: {name}" for number, name in names.items())
    if not wanted and len(names) != 1:
        raise InputError(f"{path}: holds {len(names)} structures ({listed}). Choose with --structure, or structure=")
    chosen = []
    for choice in wanted:
        matches = [number for number, name in names.items() if name.strip().lower() == str(choice).strip().lower()]
        matches = matches or [number for number in names if str(number) == str(choice)]
        if len(matches) != 1:
            raise InputError(f"{path}: has {len(matches) or 'no'} structures called {choice!r}; it has {listed}")
        chosen += matches
    return chosen or list(names)


def _contours(header: Header, number: int) -> Structure:
    """A structure of an RTSTRUCT. Its plane is that in which its points spread most."""
    contours = [
        contour
        for one in header["ROIContourSequence"]
        if one["ReferencedROINumber"] == number
        for contour in one.get("ContourSequence", ())
    ]
    closed = [contour for contour in contours if str(contour["ContourGeometricType"]).startswith("CLOSED")]
    polygons = [np.array(contour["ContourData"], float).reshape(-1, 3) for contour in closed]
    polygons = [polygon for polygon in polygons if len(polygon) >= 3]
    if not polygons:
        if contours:
            raise InputError(f"{header.path}: structure {number} is points or lines, which enclose no volume")
        return Structure(np.eye(3), [], 0)
    centred = np.concatenate([polygon - polygon.mean(axis=0) for polygon in polygons])
    directions = np.linalg.eigh(centred.T @ centred)[1].T[::-1]
    regions = []
    for polygon in polygons:
        local = polygon @ directions.T
        if np.ptp(local[:, 2]) > 10 * _SAME_LAYER_MM:
            raise InputError(f"{header.path}: the contours of structure {number} are not in parallel planes")
        regions.append(Region(local[:, 2].mean(), local[:, :2], functools.partial(_in_polygon, local[:, :2])))
    return Structure(directions, regions, float(closed[0].get("ContourSlabThickness") or 0))


def _in_polygon(polygon: Points, points: Points) -> NDArray[np.bool_]:
    """Which points are inside, by the even-odd rule for a ray along x.

    Once the points are sorted by y, those whose rays can cross an edge are consecutive.
    """
    order = np.argsort(points[:, 1])
    start = polygon
    end = np.roll(polygon, 1, axis=0)
    first, last = np.searchsorted(points[order, 1], np.sort([start[:, 1], end[:, 1]], axis=0))
    edge = np.repeat(np.arange(len(polygon)), last - first)
    point = order[np.arange(len(edge)) + (last - np.cumsum(last - first))[edge]]
    along = (points[point, 1] - start[edge, 1]) / (end - start)[edge, 1]
    crosses = points[point, 0] < start[edge, 0] + along * (end - start)[edge, 0]
    return np.bincount(point[crosses], minlength=len(points)) % 2 == 1


def _segment(header: Header, number: int) -> Structure:
    """A segment of a SEG. A fractional one is cut at half of its maximum."""
    frames = slices(header)
    regions = []
    directions = frames[0].directions
    kind = header["SegmentationType"]
    for one, values in zip(frames, pixels.frames(header, range(len(frames))), strict=True):
        if kind == "LABELMAP":
            inside = values == number
        elif frame_values(header, one.frame)("SegmentIdentification", "ReferencedSegmentNumber") == number:
            inside = values >= (header["MaximumFractionalValue"] / 2 if kind == "FRACTIONAL" else 1)
        else:
            continue
        if one.position is None or not one.has_spacing:
            lacking = "ImagePositionPatient" if one.position is None else "PixelSpacing"
            raise InputError(f"{header.path}: its frames have no {lacking}")
        if inside.any():
            corner = directions @ np.array(one.position)
            spans = [np.flatnonzero(inside.any(axis=axis))[[0, -1]] + (-0.499, 0.499) for axis in (0, 1)]
            outline = corner[:2] + np.array(list(itertools.product(*spans))) * one.spacing
            regions.append(Region(corner[2], outline, functools.partial(_in_pixels, inside, corner[:2], one.spacing)))
    return Structure(directions, regions, frames[0].thickness)


def _in_pixels(inside: NDArray[np.bool_], corner: Points, spacing: Any, points: Points) -> NDArray[np.bool_]:
    column, row = np.floor((points - corner) / spacing + 0.5).astype(int).T
    within = (column >= 0) & (column < inside.shape[1]) & (row >= 0) & (row < inside.shape[0])
    return within & inside[row * within, column * within]


def _layers(structure: Structure, slice_step: float) -> list[tuple[float, float, list[Region]]]:
    """Each layer's lower and upper height, and its regions. It reaches half way to the next, except across a gap."""
    regions = sorted(structure.regions, key=lambda region: region.height)
    starts = np.flatnonzero(np.diff([region.height for region in regions], prepend=-np.inf) > _SAME_LAYER_MM)
    heights = np.array([regions[start].height for start in starts])
    gaps = np.diff(heights)
    usual = structure.thickness or (np.sort(gaps)[(len(gaps) - 1) // 2] if len(gaps) > 1 else slice_step)
    reach = np.pad(np.where(gaps < 1.9 * usual, gaps, usual), 1, constant_values=usual) / 2
    groups = [regions[start:stop] for start, stop in itertools.pairwise([*starts, len(regions)])]
    return list(zip(heights - reach[:-1], heights + reach[1:], groups, strict=True))


def _paint(structure: Structure, affine: Points, labels: NDArray[np.uint8], label: int) -> bool:
    """Labels the voxels whose centres are inside. Returns whether the structure reaches beyond the grid."""
    steps = structure.directions @ affine[:3, :3]
    origin = structure.directions @ affine[:3, 3]
    to_index = np.linalg.inv(steps)
    outside = False
    for low, high, regions in _layers(structure, np.abs(steps[2]).max()):
        outline = np.concatenate([region.outline for region in regions])
        bottom, middle, top = (
            (np.column_stack([outline, np.full(len(outline), height)]) - origin) @ to_index.T
            for height in (low, regions[0].height, high)
        )
        outside |= bool((middle < -1).any() or (middle > labels.shape).any())
        first = np.clip(np.ceil(np.minimum(bottom, top).min(axis=0) - 0.01), 0, labels.shape).astype(int)
        stop = np.clip(np.floor(np.maximum(bottom, top).max(axis=0) + 1.01), first, labels.shape).astype(int)
        voxels = np.indices(tuple(stop - first)).reshape(3, -1).T + first
        points = voxels @ steps.T + origin
        # The nudge gives a centre that lies exactly between two layers to one of them.
        within = (points[:, 2] + 1e-3 >= low) & (points[:, 2] + 1e-3 < high)
        inside = np.logical_xor.reduce([region.contains(points[within, :2]) for region in regions])
        labels[tuple(voxels[within][inside].T)] = label
    return outside
