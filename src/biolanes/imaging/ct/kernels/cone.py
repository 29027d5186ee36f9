"""The matched CT projectors for a circular cone beam, and for parallel and fan beams whose slices fill the lanes.

A line of voxels along the axis casts its shadow on a few neighbouring columns of the detector, and that shadow is the
same all the way up. So the lanes run along the axis: a volume is `[y, x, z]` and projections are `[view, column, row]`,
with the last axis a multiple of the lane count. In a cone beam, both kernels compute the same edges along the axis.
"""

from typing import NamedTuple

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
    shadows,
    updated,
)
from biolanes.lanes import Array1, Vector, Work1, Work2

BAND = 32
"""Detector columns in an item of `project`."""
RUN = 32
"""Lines of voxels in an item of `back_project`."""
WINDOW = 32
"""Elements that one look-up can choose from."""


class Heights(NamedTuple):
    """Where a cone beam throws the slices. Row r covers the coordinates r to r + 1."""

    rise: np.float32  # rows that a voxel on the axis covers
    bottom: np.float32  # the row coordinate of the volume's lower face, on the axis, from the source's plane
    level: np.float32  # the row coordinate of the source's plane
    margin: int  # zeros at each end of `line`: more than a vector can reach beyond the volume or the detector


def tabulate(left: Vector, right: Vector, chord: Vector, first: Vector, taps: int, weights: Floats2) -> None:
    """The weights in the `taps` columns from `first` on."""
    edge = ln.minimum(ln.maximum(first, left), right)
    for tap in range(taps):
        following = ln.minimum(ln.maximum(first + np.float32(tap + 1), left), right)
        ln.store(weights, tap, (following - edge) * chord)
        edge = following


def fetch(line: Floats1, base: int, offsets: Vector, near: bool | np.bool_) -> Vector:
    """`line[base + offsets]`, by a look-up if the offsets are all within a window."""
    if near:
        return ln.lookup(line, base, offsets, WINDOW)
    return ln.gather(line[base:], offsets)


def covered(start: np.float32, stop: np.float32, length: int) -> tuple[int, int]:
    """The whole vectors of a line of `length` that cover the coordinates from start to stop."""
    first = int(ln.minimum(ln.maximum(start, ZERO), np.float32(length)))
    return first - first % ln.count(), int(ln.minimum(ln.maximum(stop + ONE, ZERO), np.float32(length)))


def slices_to_rows(line: Floats1, margin: int, start: np.float32, rise: np.float32, row: int) -> Vector:
    """A vector of rows, from slices k whose shadows reach from `start + k * rise` to the next one's."""
    step = ONE / rise
    edge = ln.iota(np.float32) + np.float32(row)
    top = edge + ONE
    voxel = ln.floor((edge - start) * step)
    index = ln.convert(voxel, np.int32)
    base = ln.extract(index, 0)
    offsets = index - base
    near = step * np.float32(ln.count() - 1) < np.float32(WINDOW - 2)
    total = ln.splat(0, np.float32)
    for tap in range(int(step) + 2):
        voxel = voxel + ONE
        following = ln.minimum(ln.fma(voxel, rise, start), top)
        total = ln.fma(following - edge, fetch(line, margin + base + tap, offsets, near), total)
        edge = following
    return total


def rows_to_slices(line: Floats1, margin: int, start: np.float32, rise: np.float32, z: int) -> Vector:
    """A vector of slices: the transpose of `slices_to_rows`."""
    voxel = ln.iota(np.float32) + np.float32(z)
    edge = ln.fma(voxel, rise, start)
    top = ln.fma(voxel + ONE, rise, start)
    row = ln.floor(edge)
    index = ln.convert(row, np.int32)
    base = ln.extract(index, 0)
    offsets = index - base
    near = rise * np.float32(ln.count() - 1) < np.float32(WINDOW - 2)
    total = ln.splat(0, np.float32)
    for tap in range(int(rise) + 2):
        row = row + ONE
        following = ln.minimum(row, top)
        total = ln.fma(following - edge, fetch(line, margin + base + tap, offsets, near), total)
        edge = following
    return total


def clear(array: Floats1) -> None:
    for at in range(0, len(array), ln.count()):
        ln.store(array, at, ZERO)


def beyond(
    beam: Beam, view: int, y: np.float32, column: np.float32, side: np.float32, low: np.float32, high: np.float32
) -> tuple[np.float32, np.float32]:
    """The part of a row's interval of x that projects to the right (side 1) or left (-1) of a column."""
    cos = beam.directions[view, 0]
    sin = beam.directions[view, 1]
    away = column - beam.axis
    slope = side * (beam.scale * cos + away * beam.convergence * sin)
    offset = side * (beam.scale * y * sin - away * (ONE + beam.convergence * y * cos))
    if slope * low + offset >= ZERO and slope * high + offset >= ZERO:
        return low, high
    if slope * low + offset < ZERO and slope * high + offset < ZERO:
        return low, low - ONE
    crossing = ln.minimum(ln.maximum(-offset / slope, low), high)
    return (crossing, high) if slope > ZERO else (low, crossing)


def splash(lines: Floats2, columns: Array1[np.int32], taps: int, weights: Floats2, band: Floats2) -> None:
    """Adds each line of voxels to its columns, each slice to its own row."""
    for z in range(0, lines.shape[1], ln.count()):
        for lane in range(len(lines)):
            value = ln.load(lines, (lane, z))
            first = columns[lane]
            for tap in range(taps):
                ln.store(band, (first + tap, z), ln.fma(value, weights[tap, lane], ln.load(band, (first + tap, z))))


def splash_cone(
    up: Heights, voxels: Floats1, lane: int, first: int, taps: int, weights: Floats2, band: Floats2, line: Floats1
) -> None:
    """Like `splash`, magnified along the axis by `weights[taps]`."""
    ln.sync()
    for z in range(0, len(voxels), ln.count()):
        ln.store(line, up.margin + z, ln.load(voxels, z))
    ln.sync()
    rise = up.rise * weights[taps, lane]
    start = up.bottom * weights[taps, lane] + up.level
    lowest, highest = covered(start, start + rise * np.float32(len(voxels)), band.shape[1])
    for row in range(lowest, highest, ln.count()):
        ln.prefetch(voxels, 2 * len(voxels) + row)
        value = slices_to_rows(line, up.margin, start, rise, row)
        for tap in range(taps):
            ln.store(band, (first + tap, row), ln.fma(value, weights[tap, lane], ln.load(band, (first + tap, row))))


@ln.kernel(lanes=np.float32, constants={"taps": (2, 3), "cone": (0, 1)}, flush_to_zero=True)
def project(
    item: int,
    taps: int,
    cone: int,
    beam: Beam,
    up: Heights,
    volume: Floats3,
    projections: Floats3,
    weights: Work2[np.float32],
    band: Work2[np.float32],
    line: Work1[np.float32],
) -> None:
    """Writes one band of one view. A shadow touches at most `taps` columns.

    Work: weights `(taps + 2, lanes)`, band `(BAND + 2 * taps, rows)`, line `slices + 2 * margin`.
    """
    height, width, _ = volume.shape
    bands = (projections.shape[1] + BAND - 1) // BAND
    view = item // bands
    start = item % bands * BAND
    clear(ln.view_as(band, np.float32))
    clear(line)
    middle = np.float32(width - 1) * HALF
    reach = np.float32(taps) * HALF
    for j in range(height):
        y = np.float32(j) - np.float32(height - 1) * HALF
        low, high = beyond(beam, view, y, np.float32(start) - reach, ONE, -middle, middle)
        if low <= high:
            low, high = beyond(beam, view, y, np.float32(start + BAND) + reach, -ONE, low, high)
        stop = int(high + middle) + 1 if low <= high else 0
        for i in range(int(low + middle), stop, ln.count()):
            x = ln.minimum(ln.iota(np.float32) + (np.float32(i) - middle), middle)
            left, right, chord, magnification = shadows(
                beam, 1, beam.directions[view, 0], beam.directions[view, 1], x, y
            )
            first = ln.minimum(ln.maximum(ln.floor(left), np.float32(start - taps)), np.float32(start + BAND))
            ln.sync()
            tabulate(left, right, chord, first, taps, weights)
            ln.store(weights, taps, magnification)
            columns = ln.view_as(weights[taps + 1], np.int32)
            ln.store(columns, 0, ln.convert(first, np.int32) - (start - taps))
            ln.sync()
            lines = volume[j][i : min(i + ln.count(), stop)]
            if cone:
                for lane in range(len(lines)):
                    splash_cone(up, lines[lane], lane, columns[lane], taps, weights, band, line)
            else:
                splash(lines, columns, taps, weights, band)
    for column in range(min(BAND, projections.shape[1] - start)):
        for row in range(0, projections.shape[2], ln.count()):
            ln.store(projections, (view, start + column, row), ln.load(band, (taps + column, row)))


def blend(view: Floats2, row: int, lane: int, first: int, taps: int, weights: Floats2, total: Vector) -> Vector:
    """`total` plus the weighted columns from `first` on."""
    for tap in range(taps):
        total = ln.fma(ln.load(view, (first + tap, row)), weights[tap, lane], total)
    return total


def collect(view: Floats2, columns: Array1[np.int32], taps: int, weights: Floats2, sums: Floats2) -> None:
    """The transpose of `splash`."""
    for z in range(0, sums.shape[1], ln.count()):
        for lane in range(ln.count()):
            ln.store(sums, (lane, z), blend(view, z, lane, columns[lane], taps, weights, ln.load(sums, (lane, z))))


def collect_cone(
    up: Heights, view: Floats2, lane: int, first: int, taps: int, weights: Floats2, sums: Floats1, line: Floats1
) -> None:
    """The transpose of `splash_cone`."""
    ln.sync()
    for row in range(0, view.shape[1], ln.count()):
        ln.store(line, up.margin + row, blend(view, row, lane, first, taps, weights, ln.splat(0, np.float32)))
    ln.sync()
    rise = up.rise * weights[taps, lane]
    start = up.bottom * weights[taps, lane] + up.level
    lowest, highest = covered(-start / rise, (np.float32(view.shape[1]) - start) / rise, len(sums))
    for z in range(lowest, highest, ln.count()):
        ln.store(sums, z, ln.load(sums, z) + rows_to_slices(line, up.margin, start, rise, z))


def apply(update: Update, gain: np.float32, sums: Floats1, voxels: Floats1) -> None:
    for z in range(0, len(voxels), ln.count()):
        ln.store(voxels, z, updated(update, ln.load(voxels, z), ln.load(sums, z) * gain))


@ln.kernel(lanes=np.float32, constants={"taps": (2, 3), "cone": (0, 1)}, flush_to_zero=True)
def back_project(
    item: int,
    taps: int,
    cone: int,
    beam: Beam,
    up: Heights,
    projections: Floats3,
    update: Update,
    volume: Floats3,
    weights: Work2[np.float32],
    sums: Work2[np.float32],
    line: Work1[np.float32],
) -> None:
    """Updates a run of lines of voxels from every view. The detector has at least `taps` columns.

    Work: weights `(taps + 2, lanes)`, sums `(lanes, slices)`, line `rows + 2 * margin`.
    """
    height, width, _ = volume.shape
    runs = (width + RUN - 1) // RUN
    j = item // runs
    start = item % runs * RUN
    middle = np.float32(width - 1) * HALF
    y = np.float32(j) - np.float32(height - 1) * HALF
    columns = ln.view_as(weights[taps + 1], np.int32)
    clear(line)
    for i in range(start, min(start + RUN, width), ln.count()):
        x = ln.minimum(ln.iota(np.float32) + (np.float32(i) - middle), middle)
        lines = min(ln.count(), width - i)
        coverage = ln.splat(0, np.float32)
        clear(ln.view_as(sums, np.float32))
        for view in range(len(projections)):
            left, right, chord, magnification = shadows(
                beam, 1, beam.directions[view, 0], beam.directions[view, 1], x, y
            )
            chord = chord * magnification if update.magnified else chord
            coverage = ln.fma(
                (right - left) * chord, magnification * up.rise if cone else ln.splat(1, np.float32), coverage
            )
            first = ln.minimum(ln.maximum(ln.floor(left), ZERO), np.float32(projections.shape[1] - taps))
            ln.sync()
            tabulate(left, right, chord, first, taps, weights)
            ln.store(weights, taps, magnification)
            ln.store(columns, 0, ln.convert(first, np.int32))
            ln.sync()
            if cone:
                for lane in range(lines):
                    collect_cone(up, projections[view], lane, columns[lane], taps, weights, sums[lane], line)
            else:
                collect(projections[view], columns, taps, weights, sums)
        ln.sync()
        ln.store(weights, 0, update.gain / coverage if update.normalised else ln.splat(update.gain, np.float32))
        ln.sync()
        for lane in range(lines):
            apply(update, weights[0, lane], sums[lane], volume[j, i + lane])
