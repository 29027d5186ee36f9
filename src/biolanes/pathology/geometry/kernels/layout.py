"""The records that the geometry kernels share, and their accessors. Coordinates are float64, in the file's units."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from biolanes.lanes import Array1, Array2

as_int64: Callable[[Any], Any] = np.int64
"""Unlike `int`, it widens narrow integers in a kernel. Under this name, type checkers let the result be an int."""

SCATTER = np.uint64(0x9E3779B97F4A7C15)
"""The multiplier of Fibonacci hashing: 2^64 over the golden ratio."""
PADDING = 64
"""How many elements follow the last vertex or row, so that a vector load may run past it."""
ROW_BITS = 63
"""The most pixels in a row of a bitmask. One bit is spare, so that `1 << x` exists for both ends of a row."""
MOST_ROWS = 128
"""Taller outlines have no bitmask."""
SHORT = 192
"""A path of more vertices than this is not packed."""
LONG = 1024
"""A path of more vertices than this is cut into tiles."""

# The values of `Shapes.bitmask_starts` for shapes that have no bitmask
OFF_GRID = -1  # the path does not follow pixel edges
ON_GRID = -2  # it does, but it is too large for a bitmask


class Box(NamedTuple):
    """An axis-aligned bounding box. As in an image, y grows downwards, so `top` is the least y."""

    left: float
    top: float
    right: float
    bottom: float


class Path(NamedTuple):
    """The vertices from `first` up to, but not including, `last`. Each is joined to the next, unless either is NaN."""

    x: Array1
    y: Array1
    first: int
    last: int


class Rings(NamedTuple):
    """Outlines as a file has them. A ring may run either way round, and may repeat its first vertex or not."""

    x: Array1[np.float64]
    y: Array1[np.float64]
    ring_starts: Array1[np.int64]  # (rings + 1,), into x and y
    holes: Array1[np.bool_]  # (rings,)
    object_starts: Array1[np.int64]  # (objects + 1,), into the rings


class Shapes(NamedTuple):
    """Outlines that are ready for the area kernels.

    A path is a range of vertices, each joined to the next, in which a NaN lifts the pen. Its winding number is 1 inside
    the shape and 0 elsewhere. It is the outline's closed rings, unless those cross: then it is just the pieces that
    bound the filled area, and may lack vertical edges, which have no area beneath them. A long path is cut into
    tiles, as `tiles` describes.

    A short path whose coordinates are whole hundredths, as those of masks and of QuPath are, may be packed: it is then
    a range of `codes`, which take a quarter of the memory and give back the very same floats.
    """

    x: Array1[np.float64]
    y: Array1[np.float64]
    codes: Array1[np.uint32]  # hundredths from the box's corner: x in the low half, and y in the high
    packed: Array1[np.bool_]  # (objects,)
    paths: Array2[np.int32]  # (objects, 2): first vertex, and one past the last
    drawn: Array2[np.int32]  # (objects, 2): the same for the closed rings, whether or not they cross
    boxes: Array2[np.float64]  # (objects, 4): least x, least y, greatest x, greatest y
    areas: Array1[np.float64]
    bitmask_starts: Array1[np.int32]  # into the rows, or else ON_GRID or OFF_GRID
    rows: Array1[np.uint64]  # bit i of a shape's row j is the pixel at (i, j) from its box's corner


class Runs(NamedTuple):
    """A run-length encoded label mask, in raster order. A run is the pixels of one object from `start` up to `end`."""

    rows: Array1[np.int32]
    starts: Array1[np.int32]
    ends: Array1[np.int32]
    owners: Array1[np.int32]  # the object that each run belongs to


def box_of(boxes: Array2, row: int) -> Box:
    return Box(boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3])


def set_box(boxes: Array2, row: int, box: Box) -> None:
    boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3] = box


def empty_box() -> Box:
    """Returns the box that leaves any other unchanged in `enclosing_box`."""
    return Box(math.inf, math.inf, -math.inf, -math.inf)


def overlap(a: Box, b: Box) -> bool:
    """Whether two boxes share some area. It is not enough that they touch."""
    return (a.left < b.right) & (b.left < a.right) & (a.top < b.bottom) & (b.top < a.bottom)


def common_box(a: Box, b: Box) -> Box:
    return Box(max(a.left, b.left), max(a.top, b.top), min(a.right, b.right), min(a.bottom, b.bottom))


def enclosing_box(a: Box, b: Box) -> Box:
    return Box(min(a.left, b.left), min(a.top, b.top), max(a.right, b.right), max(a.bottom, b.bottom))


def vertex_range(ranges: Array2, shape: int) -> tuple[int, int]:
    """Reads a row of `Shapes.paths` or of `Shapes.drawn`."""
    return as_int64(ranges[shape, 0]), as_int64(ranges[shape, 1])


def set_vertex_range(ranges: Array2, shape: int, first: int, last: int) -> None:
    ranges[shape, 0] = first
    ranges[shape, 1] = last
