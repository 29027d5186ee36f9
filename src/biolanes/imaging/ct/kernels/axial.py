"""The factor H of a cone beam's system matrix, which resamples a line of voxels along the axis into detector rows.

    H[row; z] = |[base + z * height, base + (z + 1) * height] & [row, row + 1]|

Both directions walk up through the intervals that overlap each lane's own, and add each one's value times the overlap.
They compute the edges of the slices in the same way, so they are each other's exact transpose.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.ct.kernels.footprints import ONE, ZERO, Floats1
from biolanes.lanes import Vector

WINDOW = 32
"""The number of elements that one `lookup` can choose from."""


class AxialGeometry(NamedTuple):
    """Where the slices fall on the detector, in row coordinates: row r covers r to r + 1."""

    slice_height: np.float32  # the number of rows that a voxel on the axis covers
    bottom: np.float32  # the volume's lower face, on the axis, measured from the source's plane
    source_level: np.float32  # the source's plane
    margin: int  # zeros at each end of a line: more than a vector can reach beyond the volume or the detector


def magnified(axial: AxialGeometry, magnification: np.float32) -> tuple[np.float32, np.float32]:
    """Returns H's base and height for a line of voxels with that magnification."""
    return axial.bottom * magnification + axial.source_level, axial.slice_height * magnification


def covering_vectors(low: np.float32, high: np.float32, length: int) -> tuple[int, int]:
    """The start and the stop of the whole vectors that cover the coordinates `low` to `high` of a line."""
    first = int(ln.minimum(ln.maximum(low, ZERO), np.float32(length)))
    stop = int(ln.minimum(ln.maximum(high + ONE, ZERO), np.float32(length)))
    return first - first % ln.count(), stop


def fetch(line: Floats1, start: int, offsets: Vector, in_window: bool | np.bool_) -> Vector:
    """`line[start + offsets]`. A look-up is faster than a gather, but needs all the offsets within a window."""
    if in_window:
        return ln.lookup(line, start, offsets, WINDOW)
    return ln.gather(line[start:], offsets)


def slices_to_rows(line: Floats1, margin: int, base: np.float32, height: np.float32, row: int) -> Vector:
    """The sum over z of H[row; z] * line[margin + z], for a vector of rows from `row` on."""
    slices_per_row = ONE / height
    lower = ln.iota(np.float32) + np.float32(row)
    top = lower + ONE
    z = ln.floor((lower - base) * slices_per_row)
    index = ln.convert(z, np.int32)
    first = ln.extract(index, 0)
    offsets = index - first
    in_window = slices_per_row * np.float32(ln.count() - 1) < np.float32(WINDOW - 2)
    total = ln.splat(0, np.float32)
    for tap in range(int(slices_per_row) + 2):
        z = z + ONE
        upper = ln.minimum(ln.fma(z, height, base), top)
        total = ln.fma(upper - lower, fetch(line, margin + first + tap, offsets, in_window), total)
        lower = upper
    return total


def rows_to_slices(line: Floats1, margin: int, base: np.float32, height: np.float32, z: int) -> Vector:
    """The sum over the rows of H[row; z] * line[margin + row], for a vector of slices from `z` on."""
    slices = ln.iota(np.float32) + np.float32(z)
    lower = ln.fma(slices, height, base)
    top = ln.fma(slices + ONE, height, base)
    row = ln.floor(lower)
    index = ln.convert(row, np.int32)
    first = ln.extract(index, 0)
    offsets = index - first
    in_window = height * np.float32(ln.count() - 1) < np.float32(WINDOW - 2)
    total = ln.splat(0, np.float32)
    for tap in range(int(height) + 2):
        row = row + ONE
        upper = ln.minimum(row, top)
        total = ln.fma(upper - lower, fetch(line, margin + first + tap, offsets, in_window), total)
        lower = upper
    return total
