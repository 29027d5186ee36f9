"""The arrays that kernels pass to one another. Coordinates are float64, in the units of the file."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from biolanes.lanes import Array1, Array2

as_int64: Callable[[Any], Any] = np.int64
"""Unlike `int`, it widens narrow integers in a kernel. Under this name, type checkers let the result be an int."""

SCATTER = np.uint64(0x9E3779B97F4A7C15)
"""2^64 over the golden ratio, for hashing."""
PADDING = 64
"""Elements after the last vertex or row, so that a vector load may run past it."""
ROW_BITS = 63
"""Pixels in a row's bitmask. One bit is spare, so that `1 << x` exists for both ends of a row."""
MOST_ROWS = 128
"""Taller outlines have no bitmask."""
SHORT = 192
"""A path of more vertices than this is not packed."""
LONG = 1024
"""A path of more vertices than this is cut into tiles."""

Box = tuple[float, float, float, float]
"""Least x, least y, greatest x, greatest y."""
Path = tuple[Array1, Array1, int, int]
"""x, y, the first vertex, and one past the last."""

# The values of `Shapes.first_rows` for shapes with no bitmask
OFF_GRID = -1
ON_GRID = -2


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
    bitmask_starts: Array1[np.int32]  # into rows; or ALIGNED for a large outline along pixel edges; or SMOOTH
    rows: Array1[np.uint64]  # bit i of a shape's row j is the pixel at (i, j) from its box's corner


class Runs(NamedTuple):
    """A label mask, as the stretches of one object in one row, in the order of a raster scan."""

    rows: Array1[np.int32]
    starts: Array1[np.int32]
    ends: Array1[np.int32]
    owners: Array1[np.int32]
