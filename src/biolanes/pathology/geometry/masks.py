"""Run-length encoded label masks. Pixel (row, column) is the square from (column, row) to (column + 1, row + 1)."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
from biolanes.pathology.geometry.kernels import runs as kernels
from biolanes.pathology.geometry.kernels.layout import Rings, Runs, Shapes
from biolanes.pathology.geometry.shapes import (
    OutlineError,
    PackedBlock,
    ShapeBuffer,
    out_of_range,
    packed_block,
    prepare_shapes,
    used_part,
)

MOST_CONTOUR_PIXELS = 1 << 28
"""The most pixels in the bounding box of a contour through pixel centres."""

_RUNS_PER_STEP = 1 << 17


Spacing = tuple[float, float, float]
"""A voxel's size along z, y and x."""


class Planes(NamedTuple):
    """What a mask's planes are. They lie one below another in its rows, with a blank row after each."""

    kind: Literal["image", "volume", "patches"] = "image"
    number: int = 1
    spacing: Spacing | None = None


class Mask:
    """A label mask, with each object's area and centroid. The runs' owners are numbered from 0 without gaps.

    Attributes:
        size: The rows and columns of one plane.
        patches: The patch that each object lies in, if the planes are patches.
    """

    def __init__(self, runs: Runs, objects: int, size: tuple[int, int], planes: Planes) -> None:
        self.runs = runs
        self.size = size
        self.planes = planes
        self.plane_rows = 0 if planes.kind == "image" else size[0] + 1
        moments = np.zeros(objects, kernels.Moments)
        kernels.measure(len(runs.rows), runs, self.plane_rows, moments)
        self.areas = moments["area"].copy()
        x, y, z = (moments[axis] / self.areas for axis in ("x", "y", "z"))
        self.centroids = np.column_stack([x, y])
        self.patches = np.rint(z).astype(np.int64) if planes.kind == "patches" else None
        self.pixel_area = math.prod(planes.spacing or [1.0])
        if planes.kind == "volume":
            self.centroids = np.column_stack([x, y - z * self.plane_rows, z + 0.5]) * (planes.spacing or [1.0])[::-1]
            self.areas *= self.pixel_area

    def with_spacing(self, spacing: Spacing) -> "Mask":
        return Mask(self.runs, len(self.areas), self.size, self.planes._replace(spacing=spacing))

    def of_objects(self, objects: NDArray[np.int64]) -> "Mask":
        """Returns the mask of some objects, which are given in order."""
        numbers = np.full(len(self.areas), -1, np.int32)
        numbers[objects] = np.arange(len(objects))
        owners = numbers.take(self.runs.owners)
        kept = np.flatnonzero(owners >= 0)
        return Mask(Runs(*(column[kept] for column in (*self.runs[:3], owners))), len(objects), self.size, self.planes)

    def without(self, other: "Mask") -> "tuple[Mask, NDArray[np.int32]]":
        """Removes the pixels of another mask on the same grid. Also returns the objects of which something is left."""

        def places(runs: Runs) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
            rows = runs.rows.astype(np.int64) << 32
            return rows | runs.starts, rows | runs.ends

        starts, ends = places(self.runs)
        other_starts, other_ends = places(other.runs)
        gap_starts = np.append(0, other_ends)
        gap_ends = np.append(other_starts, np.iinfo(np.int64).max)
        first_gaps = np.searchsorted(gap_ends, starts, "right")
        last_gaps = np.searchsorted(gap_starts, ends)
        gaps = ragged.ranges(first_gaps, last_gaps)
        cut = np.repeat(np.arange(len(starts)), last_gaps - first_gaps)
        lefts = np.maximum(starts[cut], gap_starts[gaps]) & 0xFFFFFFFF
        rights = np.minimum(ends[cut], gap_ends[gaps]) & 0xFFFFFFFF
        kept = lefts < rights
        objects, owners = np.unique(self.runs.owners[cut[kept]], return_inverse=True)
        runs = Runs(*np.array([self.runs.rows[cut[kept]], lefts[kept], rights[kept], owners], np.int32))
        return Mask(runs, len(objects), self.size, self.planes), objects

    def plane(self, number: int) -> "tuple[Mask, NDArray[np.int32]]":
        """Returns one plane as an image, and the objects that it cuts."""
        first, last = np.searchsorted(self.runs.rows, [number * self.plane_rows, (number + 1) * self.plane_rows])
        rows, starts, ends, owners = (column[first:last] for column in self.runs)
        objects, numbers = np.unique(owners, return_inverse=True)
        runs = Runs(rows - number * self.plane_rows, starts, ends, numbers.astype(np.int32))
        return Mask(runs, len(objects), self.size, Planes()), objects

    def traced(self) -> Shapes:
        """Traces each object's outline along the edges of its pixels."""
        order = np.argsort(self.runs.owners, kind="stable")
        starts = ragged.offsets(np.bincount(self.runs.owners, minlength=len(self.areas)))
        cuts = np.unique([0, *np.searchsorted(starts, np.arange(0, len(order), _RUNS_PER_STEP)), len(self.areas)])

        def trace_objects(block: int) -> PackedBlock:
            block_starts = starts[cuts[block] : cuts[block + 1] + 1]
            chosen = order[block_starts[0] : block_starts[-1]]
            rings = trace_rings(Runs(*(column[chosen] for column in self.runs)), block_starts - block_starts[0])
            return packed_block(prepare_shapes(rings).shapes)

        buffer = ShapeBuffer()
        for block, shapes in enumerate(flow.map(trace_objects, range(len(cuts) - 1))):
            buffer.add(shapes, starts[cuts[block + 1]] / len(order))
        return buffer.joined()


def blank_runs(count: int) -> Runs:
    return Runs(*np.empty((4, count), np.int32))


def trace_rings(runs: Runs, starts: NDArray[np.int64]) -> Rings:
    """Traces rings round the objects. Object i has the runs from `starts[i]` to `starts[i + 1]`."""
    count = int(starts[-1])
    x, y = np.empty((2, 4 * count))
    out = Rings(x, y, np.zeros(count + 1, np.int64), np.empty(count, bool), np.zeros_like(starts))
    kernels.trace(len(starts) - 1, runs, starts, out, kernels.TraceWorkspace.sized(int(np.diff(starts).max(initial=0))))
    return used_part(out, len(starts) - 1)


def covered_pixels(contours: Rings) -> Rings:
    """Widens contours through pixel centres, as OpenCV traces them, to the outer edges of those pixels."""
    count = len(contours.object_starts) - 1
    firsts = contours.ring_starts[contours.object_starts]
    if not (in_range := np.maximum(abs(contours.x), abs(contours.y)) <= 1e9).all():
        raise out_of_range(contours, int(np.searchsorted(firsts, in_range.argmin(), "right")) - 1, 1e9)
    contours = contours._replace(x=np.rint(contours.x), y=np.rint(contours.y))
    boxes = np.zeros(count, kernels.PixelRectangle)
    present = np.diff(firsts) > 0
    for corner, extent, values in (("left", "width", contours.x), ("top", "height", contours.y)):
        least = np.minimum.reduceat(values, firsts[:-1][present])
        boxes[corner][present] = least
        boxes[extent][present] = np.maximum.reduceat(values, firsts[:-1][present]) - least + 1
    pixels = boxes["width"] * boxes["height"]
    if (most := int(pixels.max(initial=0))) > MOST_CONTOUR_PIXELS:
        raise OutlineError(int(pixels.argmax()), f"its box has more than {MOST_CONTOUR_PIXELS:,} pixels")
    starts = np.zeros(count + 1, np.int64)
    capacity = 2 * int(boxes["height"].sum()) + 1
    while True:
        runs = blank_runs(capacity)
        kernels.paint(count, contours, boxes, runs, starts, kernels.PaintWorkspace.sized(most))
        if starts[-1] < capacity:
            return trace_rings(runs, starts)
        capacity = int(starts[-1]) + 1


def connected_components(mask: Mask) -> tuple[Mask, NDArray[np.int32]]:
    """Splits each object into its connected components. Returns them, and the object that each came from."""
    runs = mask.runs
    roots = np.empty(len(runs.rows), np.int64)
    kernels.connect(1, runs, mask.plane_rows if mask.planes.kind == "volume" else 0, roots)
    is_first = roots == np.arange(len(roots))
    owners = (np.cumsum(is_first, dtype=np.int32) - 1)[roots]
    return Mask(runs._replace(owners=owners), int(is_first.sum()), mask.size, mask.planes), runs.owners[is_first]


def shared_pixels(a: Runs, b: Runs, objects: int) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Returns the (n, 2) pairs of objects that share pixels, and how many. Both sets have `objects` in all."""
    slots = 4 << objects.bit_length()
    while True:
        keys = np.empty(slots, np.int64)
        pixels = np.zeros(slots)
        used = np.zeros(1, np.int64)
        kernels.count_shared(1, a, b, keys, pixels, used)
        if 2 * used[0] <= slots:
            filled = np.flatnonzero(pixels != 0)
            return np.column_stack([keys[filled] >> 32, keys[filled] & 0xFFFFFFFF]).astype(np.int32), pixels[filled]
        slots *= 4
