"""The matched CT projectors for a circular cone beam, and for parallel and fan beams whose slices fill the lanes.

With the factors W and H of `footprints`, and for each view:

    project        p[column, row] = sum over x, y of  W[column; x, y]  *  sum over z of  H[row; z] f[y, x, z]
    back_project   s[y, x, z]     = sum over rows of  H[row; z]  *  sum over columns of  W[column; x, y] p[column, row]

W is the same for a whole line of voxels along the axis, and is not 0 in at most `taps` columns. So each kernel first
tabulates W for a vector of neighbouring lines, with a line in each lane. It then takes those lines in turn, with the
lanes along the axis. A volume is `[y, x, z]` and projections are `[view, column, row]`, with the last axis a multiple
of `PADDING`.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.ct.kernels.axial import AxialGeometry, covering_vectors, magnified, rows_to_slices, slices_to_rows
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

PADDING = 16
"""It is the same on every target, so that the result is too. A GPU's last vector of a line may be half empty."""
BAND = 32
"""The most detector columns in an item of `project`."""
LINES = 32
"""The number of lines of voxels in an item of `back_project`."""


class Detector(NamedTuple):
    """Its size without the padding, in which a projection is 0."""

    columns: int
    rows: int


class Workspace(NamedTuple):
    """The footprints of a vector of lines of voxels, and the sums that they add to."""

    first_column: Work1[np.int32]  # [lane]
    weights: Work2[np.float32]  # [tap, lane] is W[first_column + tap]
    magnification: Work1[np.float32]  # [lane]
    gain: Work1[np.float32]  # [lane], the factor on a back-projected sum
    sums: Work2[np.float32]  # p[column, row] of a band with `taps` more columns on each side, or s[lane, z]
    line: Work1[np.float32]  # what H is applied to, between two margins of zeros

    @classmethod
    def sized(cls, taps: int, lanes: int, rows: int, slices: int, margin: int, *, back: bool) -> Self:
        """For `project` or, with `back`, for `back_project`."""
        rows += -rows % lanes
        slices += -slices % lanes
        return cls(
            first_column=ln.work(lanes),
            weights=ln.work(taps, lanes),
            magnification=ln.work(lanes),
            gain=ln.work(lanes),
            sums=ln.work(lanes, slices) if back else ln.work(BAND + 2 * taps, rows),
            line=ln.work((rows if back else slices) + 2 * margin),
        )


def load_along(line: Floats1, at: int) -> Vector:
    """A vector of a line along the axis."""
    if ln.count() > PADDING:
        return load_masked(line, at)
    return ln.load(line, at)


def store_along(line: Floats1, at: int, value: Vector) -> None:
    if ln.count() > PADDING:
        store_masked(line, at, value)
    else:
        ln.store(line, at, value)


def clear(array: Floats1) -> None:
    for at in range(0, len(array), ln.count()):
        ln.store(array, at, ZERO)


def tabulate(left: Vector, right: Vector, chord: Vector, first: Vector, taps: int, weights: Floats2) -> None:
    """weights[tap] = W[first + tap] = chord * |[left, right] & [first + tap, first + tap + 1]|."""
    lower = clamp(first, left, right)
    for tap in range(taps):
        upper = clamp(first + np.float32(tap + 1), left, right)
        ln.store(weights, tap, (upper - lower) * chord)
        lower = upper


def clip_to_side(
    beam: Beam, view: int, y: np.float32, column: np.float32, side: np.float32, low: np.float32, high: np.float32
) -> tuple[np.float32, np.float32]:
    """Cuts the interval of x from `low` to `high` to what projects right (`side` 1) or left (-1) of a column.

    The condition is linear in x: slope * x + offset >= 0. An empty interval comes back with `high` below `low`.
    """
    cos = beam.directions[view].cos
    sin = beam.directions[view].sin
    from_axis = column - beam.axis
    slope = side * (beam.scale * cos + from_axis * beam.convergence * sin)
    offset = side * (beam.scale * y * sin - from_axis * (ONE + beam.convergence * y * cos))
    if slope * low + offset >= ZERO and slope * high + offset >= ZERO:
        return low, high
    if slope * low + offset < ZERO and slope * high + offset < ZERO:
        return low, low - ONE
    crossing = ln.minimum(ln.maximum(-offset / slope, low), high)
    return (crossing, high) if slope > ZERO else (low, crossing)


def lines_in_band(
    beam: Beam, view: int, y: np.float32, start: int, band: int, taps: int, middle: np.float32
) -> tuple[int, int]:
    """The start and the stop of the lines of voxels at y whose footprints may touch the band from column `start` on."""
    reach = np.float32(taps) * HALF
    low, high = clip_to_side(beam, view, y, np.float32(start) - reach, ONE, -middle, middle)
    if low <= high:
        low, high = clip_to_side(beam, view, y, np.float32(start + band) + reach, -ONE, low, high)
    stop = int(high + middle) + 1 if low <= high else 0
    return int(low + middle), stop


def splat(work: Workspace, taps: int, lane: int, first: int, row: int, value: Vector) -> None:
    """p[column, row] += W[column] * value, in the columns from `first` on, for a vector of rows."""
    for tap in range(taps):
        pixels = (first + tap, row)
        ln.store(work.sums, pixels, ln.fma(value, work.weights[tap, lane], ln.load(work.sums, pixels)))


def project_planar(lines: Floats2, taps: int, work: Workspace) -> None:
    """Adds some lines of voxels to the band where H is the identity: each slice has its own row."""
    for z in range(0, lines.shape[1], ln.count()):
        for lane in range(len(lines)):
            splat(work, taps, lane, work.first_column[lane], z, load_along(lines[lane], z))


def project_cone(axial: AxialGeometry, voxels: Floats1, lane: int, taps: int, work: Workspace) -> None:
    """Adds one line of voxels f to the band: p[column, row] += W[column] * (H f)[row]."""
    first = work.first_column[lane]
    ln.sync()
    for z in range(0, len(voxels), ln.count()):
        ln.store(work.line, axial.margin + z, load_along(voxels, z))
    ln.sync()
    base, height = magnified(axial, work.magnification[lane])
    start, stop = covering_vectors(base, base + height * np.float32(len(voxels)), work.sums.shape[1])
    for row in range(start, stop, ln.count()):
        ln.prefetch(voxels, 2 * len(voxels) + row)  # the line after the next
        splat(work, taps, lane, first, row, slices_to_rows(work.line, axial.margin, base, height, row))


@ln.kernel(lanes=np.float32, constants={"taps": (2, 3), "cone": (0, 1)}, flush_to_zero=True)
def project(
    item: int,
    taps: int,
    cone: int,
    band: int,
    beam: Beam,
    axial: AxialGeometry,
    volume: Floats3,
    projections: Floats3,
    detector: Detector,
    work: Workspace,
) -> None:
    """p = A f, in one band of columns of one view. A pixel adds its voxels in the same order whatever the band."""
    _, columns, rows = projections.shape
    bands = (columns + band - 1) // band
    view = item // bands
    # The halves of the detector take turns, which pairs each long band with a short one and evens out the threads.
    turn = item % bands
    start = (turn // 2 + turn % 2 * ((bands + 1) // 2)) * band
    cos = beam.directions[view].cos
    sin = beam.directions[view].sin
    middle = np.float32(len(volume) - 1) * HALF
    clear(ln.reshape(work.sums, (-1,)))
    clear(work.line)
    for j in range(len(volume)):
        y = np.float32(j) - middle
        first_line, stop = lines_in_band(beam, view, y, start, band, taps, middle)
        for i in range(first_line, stop, ln.count()):
            x = ln.minimum(ln.iota(np.float32) + (np.float32(i) - middle), middle)
            left, right, chord, magnification = footprint(beam, 1, cos, sin, x, y)
            first = clamp(ln.floor(left), np.float32(start - taps), np.float32(start + band))
            ln.sync()
            tabulate(left, right, chord, first, taps, work.weights)
            ln.store(work.magnification, 0, magnification)
            ln.store(work.first_column, 0, ln.convert(first, np.int32) - (start - taps))
            ln.sync()
            lines = volume[j][i : min(i + ln.count(), stop)]
            if cone:
                for lane in range(len(lines)):
                    project_cone(axial, lines[lane], lane, taps, work)
            else:
                project_planar(lines, taps, work)
    for column in range(min(band, columns - start)):
        measured = detector.rows if start + column < detector.columns else 0
        for row in range(0, rows, ln.count()):
            value = ln.select(ln.iota() + row < measured, ln.load(work.sums, (taps + column, row)), ZERO)
            store_along(projections[view, start + column], row, value)


def sum_columns(view: Floats2, work: Workspace, taps: int, lane: int, first: int, row: int, total: Vector) -> Vector:
    """`total` plus the sum of W[column] * p[column, row] over the columns from `first` on: the transpose of `splat`."""
    for tap in range(taps):
        total = ln.fma(load_along(view[first + tap], row), work.weights[tap, lane], total)
    return total


def back_project_planar(view: Floats2, taps: int, work: Workspace) -> None:
    """Adds a view to the sums of a vector of lines where H is the identity."""
    for z in range(0, work.sums.shape[1], ln.count()):
        for lane in range(ln.count()):
            total = ln.load(work.sums, (lane, z))
            ln.store(work.sums, (lane, z), sum_columns(view, work, taps, lane, work.first_column[lane], z, total))


def back_project_cone(axial: AxialGeometry, view: Floats2, lane: int, taps: int, work: Workspace) -> None:
    """Adds a view p to the sums of one line of voxels: s[z] += (H' (W' p))[z]."""
    rows = view.shape[1]
    sums = work.sums[lane]
    first = work.first_column[lane]
    ln.sync()
    for row in range(0, rows, ln.count()):
        ln.store(
            work.line, axial.margin + row, sum_columns(view, work, taps, lane, first, row, ln.splat(0, np.float32))
        )
    ln.sync()
    base, height = magnified(axial, work.magnification[lane])
    start, stop = covering_vectors(-base / height, (np.float32(rows) - base) / height, len(sums))
    for z in range(start, stop, ln.count()):
        ln.store(sums, z, ln.load(sums, z) + rows_to_slices(work.line, axial.margin, base, height, z))


def update_line(update: Update, gain: np.float32, sums: Floats1, voxels: Floats1) -> None:
    for z in range(0, len(voxels), ln.count()):
        store_along(voxels, z, updated(update, load_along(voxels, z), ln.load(sums, z) * gain))


@ln.kernel(lanes=np.float32, constants={"taps": (2, 3), "cone": (0, 1)}, flush_to_zero=True)
def back_project(
    item: int,
    taps: int,
    cone: int,
    beam: Beam,
    axial: AxialGeometry,
    projections: Floats3,
    update: Update,
    volume: Floats3,
    work: Workspace,
) -> None:
    """Updates `LINES` lines of voxels with s = A' p, summed over all the views. There are at least `taps` columns."""
    views, columns, _ = projections.shape
    size = len(volume)
    groups = (size + LINES - 1) // LINES
    j = item // groups
    start = item % groups * LINES
    middle = np.float32(size - 1) * HALF
    y = np.float32(j) - middle
    clear(work.line)
    for i in range(start, min(start + LINES, size), ln.count()):
        x = ln.minimum(ln.iota(np.float32) + (np.float32(i) - middle), middle)
        lines = min(ln.count(), size - i)
        total_weight = ln.splat(0, np.float32)
        clear(ln.reshape(work.sums, (-1,)))
        for view in range(views):
            direction = beam.directions[view]
            left, right, chord, magnification = footprint(beam, 1, direction.cos, direction.sin, x, y)
            if update.magnified:
                chord = chord * magnification
            height = magnification * axial.slice_height if cone else ln.splat(1, np.float32)
            total_weight = ln.fma((right - left) * chord, height, total_weight)
            first = clamp(ln.floor(left), ZERO, np.float32(columns - taps))
            ln.sync()
            tabulate(left, right, chord, first, taps, work.weights)
            ln.store(work.magnification, 0, magnification)
            ln.store(work.first_column, 0, ln.convert(first, np.int32))
            ln.sync()
            if cone:
                for lane in range(lines):
                    back_project_cone(axial, projections[view], lane, taps, work)
            else:
                back_project_planar(projections[view], taps, work)
        ln.sync()
        ln.store(work.gain, 0, update.gain / total_weight if update.normalised else ln.splat(update.gain, np.float32))
        ln.sync()
        for lane in range(lines):
            update_line(update, work.gain[lane], work.sums[lane], volume[j, i + lane])
