"""The matched CT projectors for parallel and fan beams, in which each slice has a detector row of its own.

With the factor W of `footprints`, and for each view:

    project        p[z, column] = sum over x, y of     W[column; x, y] f[z, y, x]
    back_project   s[z, y, x]   = sum over columns of  W[column; x, y] p[z, column]

The arrays have no padding, and the lanes run within a slice, so one slice fills them as well as many do. The slices of
a group share their weights.

Neither direction scatters. In `back_project` the lanes are neighbouring voxels, which look up the columns under their
footprints. In `project` they are neighbouring rays, which cross each line of voxels and look up those around the
crossing. Rays that run more along x than along y go through the transposed volume, where they are steep too. Neither a
line nor the detector may be shorter than `taps`.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.ct.kernels.footprints import (
    HALF,
    ONE,
    ZERO,
    Beam,
    Floats1,
    Floats2,
    Floats3,
    Update,
    clamp,
    footprint,
    updated,
)
from biolanes.imaging.kernels.chunks import load_masked, store_masked
from biolanes.lanes import Vector, Work1, Work2

GROUP = 12
"""Slices in an item."""
BAND = 256
"""Detector columns in an item of `project`, and voxels of a line in one of `back_project`: whole vectors."""
TILE = 8
"""Lines that `transpose` writes at once."""


class ProjectionWorkspace(NamedTuple):
    """A band of rays. The first voxel that a ray may meet in the line at y is floor(intercept + slope * y)."""

    column: Work1[np.float32]
    intercept: Work1[np.float32]
    slope: Work1[np.float32]
    sums: Work2[np.float32]  # [slice, ray]

    @classmethod
    def sized(cls) -> Self:
        return cls(column=ln.work(BAND), intercept=ln.work(BAND), slope=ln.work(BAND), sums=ln.work(GROUP, BAND))


class BackProjectionWorkspace(NamedTuple):
    """A band of one line of voxels."""

    total_weight: Work1[np.float32]
    sums: Work2[np.float32]  # [slice, voxel]

    @classmethod
    def sized(cls) -> Self:
        return cls(total_weight=ln.work(BAND), sums=ln.work(GROUP, BAND))


def nearby(line: Floats1, base: int, offsets: Vector) -> Vector:
    """`line[base + offsets]`, for offsets within two vectors, and 32 at most."""
    if ln.count() > 8:
        return ln.lookup(line, base, offsets, 32)
    return ln.lookup(line, base, offsets, 16)


def accumulate(
    lines: Floats1, step: int, length: int, first: Vector, taps: int, weights: Vector, at: int, sums: Floats2
) -> None:
    """sums[z, at] += the sum of weights[tap] * lines[z * step + first + tap], for each slice z.

    `first` must be monotonic across the lanes.
    """
    index = ln.convert(first, np.int32)
    window = 32 if ln.count() > 8 else 16
    one = ln.extract(index, 0)
    other = ln.extract(index, ln.count() - 1)
    low = min(min(one, other), length - window)
    if low >= 0 and max(one, other) + taps <= low + window:
        index -= low
        for z in range(len(sums)):
            total = ln.load(sums, (z, at))
            for tap in range(taps):
                total = ln.fma(nearby(lines, z * step + low, index + tap), weights[tap], total)
            ln.store(sums, (z, at), total)
    else:
        for z in range(len(sums)):
            total = ln.load(sums, (z, at))
            for tap in range(taps):
                total = ln.fma(ln.gather(lines[z * step + tap :], index), weights[tap], total)
            ln.store(sums, (z, at), total)


def clear(sums: Floats2, count: int) -> None:
    for z in range(len(sums)):
        for at in range(0, count, ln.count()):
            ln.store(sums, (z, at), ZERO)


def is_steep(beam: Beam, view: int, column: int) -> bool:
    """Whether the column's ray runs at least as much along y as along x."""
    cos = beam.directions[view].cos
    sin = beam.directions[view].sin
    tangent = (np.float32(column) + HALF - beam.axis) / beam.scale * beam.convergence
    return abs(cos + tangent * sin) >= abs(sin - tangent * cos)


def sum_rays(
    beam: Beam,
    fan: int,
    taps: int,
    frame: tuple[np.float32, np.float32, np.float32],
    start: int,
    stop: int,
    planes: Floats3,
    work: ProjectionWorkspace,
    sums: Floats2,
) -> None:
    """Sums the steep rays of the columns `start` to `stop`.

    `frame` has the view's cosine and sine in the axes of `planes`, and the step of y from one line to the next.
    """
    cos, sin, y_step = frame
    count = stop - start
    size = planes.shape[1]
    middle = np.float32(size - 1) * HALF
    weights = ln.registers(np.float32, taps)
    for at in range(0, count, ln.count()):
        column = ln.minimum(ln.iota(np.float32) + np.float32(start + at), np.float32(stop - 1))
        offset = (column + (HALF - beam.axis)) / beam.scale
        across = cos + offset * (beam.convergence * sin)
        ln.store(work.column, at, column)
        ln.store(work.intercept, at, offset / across + (middle + ONE - np.float32(taps) * HALF))
        ln.store(work.slope, at, (offset * (beam.convergence * cos) - sin) / across)
    clear(sums, count)
    for j in range(size):
        y = (np.float32(j) - middle) * y_step
        lines = ln.view_as(planes, np.float32)[j * size :]
        for at in range(0, count, ln.count()):
            column = ln.load(work.column, at)
            first = ln.floor(ln.fma(ln.load(work.slope, at), y, ln.load(work.intercept, at)))
            first = clamp(first, ZERO, np.float32(size - taps))
            for tap in range(taps):
                left, right, chord, _ = footprint(beam, fan, cos, sin, first + (np.float32(tap) - middle), y)
                weights[tap] = ln.maximum(ln.minimum(right, column + ONE) - ln.maximum(left, column), ZERO) * chord
            accumulate(lines, size * size, size, first, taps, weights, at, sums)


@ln.kernel(lanes=np.float32, constants={"taps": (3,), "fan": (0, 1)}, flush_to_zero=True)
def project(
    item: int,
    taps: int,
    fan: int,
    beam: Beam,
    volume: Floats3,
    transposed: Floats3,
    projections: Floats3,
    work: ProjectionWorkspace,
) -> None:
    """p = A f, in one band of one view of a group of slices. A ray meets at most `taps` voxels of a line."""
    views, rows, columns = projections.shape
    bands = (columns + BAND - 1) // BAND
    low = item // (views * bands) * GROUP
    view = item // bands % views
    start = item % bands * BAND
    high = min(low + GROUP, rows)
    end = min(start + BAND, columns)
    cos = beam.directions[view].cos
    sin = beam.directions[view].sin
    sums = work.sums[: high - low]
    while start < end:
        steep = is_steep(beam, view, start)
        stop = start + 1 if fan else end
        while stop < end and is_steep(beam, view, stop) == steep:
            stop += 1
        frame = (cos, sin, ONE) if steep else (sin, -cos, -ONE)
        planes = volume[low:high] if steep else transposed[low:high]
        sum_rays(beam, fan, taps, frame, start, stop, planes, work, sums)
        for z in range(low, high):
            for at in range(0, stop - start, ln.count()):
                store_masked(projections[view, z][start:stop], at, ln.load(sums, (z - low, at)))
        start = stop


@ln.kernel(lanes=np.float32, constants={"taps": (2, 3), "fan": (0, 1)}, flush_to_zero=True)
def back_project(
    item: int,
    taps: int,
    fan: int,
    beam: Beam,
    projections: Floats3,
    update: Update,
    volume: Floats3,
    work: BackProjectionWorkspace,
) -> None:
    """Updates a band of one line of a group of slices with s = A' p. A footprint touches at most `taps` columns."""
    slices, size, _ = volume.shape
    columns = projections.shape[2]
    bands = (size + BAND - 1) // BAND
    low = item // (size * bands) * GROUP
    j = item // bands % size
    start = item % bands * BAND
    sums = work.sums[: min(GROUP, slices - low)]
    count = min(BAND, size - start)
    middle = np.float32(size - 1) * HALF
    weights = ln.registers(np.float32, taps)
    clear(sums, count)
    for at in range(0, count, ln.count()):
        ln.store(work.total_weight, at, ZERO)
    for view in range(len(projections)):
        cos = beam.directions[view].cos
        sin = beam.directions[view].sin
        lines = ln.view_as(projections[view][low:], np.float32)
        for at in range(0, count, ln.count()):
            x = ln.minimum(ln.iota(np.float32) + (np.float32(start + at) - middle), middle)
            left, right, chord, magnification = footprint(beam, fan, cos, sin, x, np.float32(j) - middle)
            chord = chord * magnification if update.magnified else chord
            ln.store(work.total_weight, at, ln.fma(right - left, chord, ln.load(work.total_weight, at)))
            first = clamp(ln.floor(left), ZERO, np.float32(columns - taps))
            lower = clamp(first, left, right)
            for tap in range(taps):
                upper = clamp(first + np.float32(tap + 1), left, right)
                weights[tap] = (upper - lower) * chord
                lower = upper
            accumulate(lines, columns, columns, first, taps, weights, at, sums)
    for at in range(0, count, ln.count()):
        gain = update.gain / ln.load(work.total_weight, at) if update.normalised else ln.splat(update.gain, np.float32)
        for z in range(len(sums)):
            voxels = volume[low + z, j][start : start + count]
            store_masked(voxels, at, updated(update, load_masked(voxels, at), ln.load(sums, (z, at)) * gain))


@ln.kernel(lanes=np.float32)
def transpose(item: int, volume: Floats3, transposed: Floats3) -> None:
    """`transposed[z, x, y] = volume[z, y, x]`, for a tile of lines of one slice."""
    size = volume.shape[1]
    tiles = (size + TILE - 1) // TILE
    plane = volume[item // tiles]
    out = transposed[item // tiles]
    start = item % tiles * TILE
    for j in range(0, size, ln.count()):
        index = ln.minimum(ln.iota() + j, size - 1) * size + start
        if start + TILE <= size:
            lines = ln.gather_rows(plane, index, TILE)
            for i in range(TILE):
                store_masked(out[start + i], j, lines[i])
        else:
            for i in range(size - start):
                store_masked(out[start + i], j, ln.gather(plane, index + i))
