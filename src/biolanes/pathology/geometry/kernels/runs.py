"""Label masks as runs: finding them, connecting them, counting what two masks share, and tracing their outlines."""

from typing import NamedTuple, Self, TypeVar

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1
from biolanes.pathology.geometry.kernels.layout import SCATTER, Rings, Runs, as_int64

Pixel = TypeVar("Pixel", np.uint8, np.uint16, np.uint32, np.uint64)


class Moments(ln.Record):
    """An object's area, and the sums of x, of the row and of the plane over its pixels' centres."""

    area: float
    x: float
    y: float
    z: float


class PixelRectangle(ln.Record):
    left: int
    top: int
    width: int
    height: int


class TraceWorkspace(NamedTuple):
    """What `trace` needs for one object."""

    following: Work1[np.int64]  # for each side of a run, the side that follows it round the ring

    @classmethod
    def sized(cls, most_runs: int) -> Self:
        return cls(following=ln.work(2 * most_runs))


class PaintWorkspace(NamedTuple):
    """What `paint` needs for each pixel of one object's bounding box."""

    windings: Work1[np.int8]  # how the winding number changes at the pixel, from the left
    drawn: Work1[np.int8]  # whether a contour passes through the pixel

    @classmethod
    def sized(cls, most_pixels: int) -> Self:
        return cls(windings=ln.work(most_pixels), drawn=ln.work(most_pixels))


def _append(runs: Runs, at: int, row: int, start: int, end: int) -> None:
    runs.rows[at] = row
    runs.starts[at] = start
    runs.ends[at] = end


@ln.kernel(lanes=32)
def find_runs(item: int, image: Array2[Pixel], runs: Runs, values: Array1[Pixel], used: Array1[np.int64]) -> None:
    """Appends the non-zero runs of row `item`, with their values. `used[0]` counts those that don't fit too."""
    row = image[item]
    width = image.shape[1]
    start = 0
    count = used[0]
    for at in range(0, width, 32):
        if at + 32 < width:
            last_pixels = as_int64(ln.bits_of(ln.load(row, at) != ln.load(row, at + 1)))
        else:
            last_pixels = 1 << (width - 1 - at)
            for x in range(at, width - 1):
                last_pixels |= as_int64(row[x] != row[x + 1]) << (x - at)
        while last_pixels:
            end = at + ln.trailing_zeros(last_pixels) + 1
            last_pixels &= last_pixels - 1
            slot = min(count, len(values) - 1)
            _append(runs, slot, item, start, end)
            values[slot] = row[start]
            count += row[start] != 0
            start = end
    used[0] = count


@ln.kernel(lanes=32)
def find_channel_runs(item: int, image: Array2[Pixel], channels: int, runs: Runs, used: Array1[np.int64]) -> None:
    """Appends all the runs of row `item` in which no channel changes. A pixel's channels lie side by side."""
    row = image[item]
    compared = image.shape[1] - channels
    start = 0
    count = used[0]
    for at in range(0, compared, 32):
        changes = 0
        if at + 32 <= compared:
            changes = as_int64(ln.bits_of(ln.load(row, at) != ln.load(row, at + channels)))
        else:
            for place in range(at, compared):
                changes |= as_int64(row[place] != row[place + channels]) << (place - at)
        while changes:
            end = (at + ln.trailing_zeros(changes)) // channels + 1
            changes &= changes - 1
            if end > start:
                _append(runs, min(count, len(runs.rows) - 1), item, start, end)
                count += 1
                start = end
    _append(runs, min(count, len(runs.rows) - 1), item, start, image.shape[1] // channels)
    used[0] = count + 1


@ln.kernel()
def measure(item: int, runs: Runs, plane_rows: int, moments: Array1[Moments]) -> None:
    """Adds run `item` to its object's moments. A plane starts every `plane_rows` rows; with 0 there is only one."""
    sums = moments[runs.owners[item]]
    row = runs.rows[item]
    start = runs.starts[item]
    length = runs.ends[item] - start
    sums.area += length
    sums.x += length * (start + length / 2)
    sums.y += length * (row + 0.5)
    if plane_rows:
        sums.z += length * (row // plane_rows)


def _is_before(runs: Runs, at: int, row: int, x: int) -> bool:
    return runs.rows[at] < row or (runs.rows[at] == row and runs.ends[at] <= x)


def _root(parents: Array1, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


def _join_rows(runs: Runs, step: int, roots: Array1) -> None:
    """Unites each run with those of its object that it touches, `step` rows before it."""
    above = 0
    for run in range(len(roots)):
        row = runs.rows[run] - step
        while _is_before(runs, above, row, runs.starts[run]):
            above += 1
        other = above
        while runs.rows[other] == row and runs.starts[other] < runs.ends[run]:
            if runs.owners[other] == runs.owners[run]:
                one = _root(roots, run)
                two = _root(roots, other)
                roots[max(one, two)] = min(one, two)
            other += 1


@ln.kernel()
def connect(item: int, runs: Runs, plane_rows: int, roots: Array1[np.int64]) -> None:
    """Labels each object's components, by union-find: 4-connected, or 6-connected with `plane_rows`. There is one item.

    `roots[i]` becomes the first run of the component that holds run i.
    """
    for run in range(len(roots)):
        roots[run] = run
    _join_rows(runs, 1, roots)
    if plane_rows:
        _join_rows(runs, plane_rows, roots)
    for run in range(len(roots)):
        roots[run] = roots[roots[run]]


@ln.kernel()
def count_shared(
    item: int, a: Runs, b: Runs, keys: Array1[np.int64], pixels: Array1[np.float64], used: Array1[np.int64]
) -> None:
    """Counts the pixels that each pair of objects shares, in a hash table with linear probing. There is one item.

    The table's length is a power of two, and `pixels` starts at zero. A key is `first owner << 32 | second owner`.
    `used[0]` counts the slots in use, and the kernel gives up once that is more than half of them.
    """
    first = 0
    for run in range(len(a.rows)):
        row = a.rows[run]
        start = a.starts[run]
        end = a.ends[run]
        while first < len(b.rows) and _is_before(b, first, row, start):
            first += 1
        other = first
        while other < len(b.rows) and b.rows[other] == row and b.starts[other] < end:
            key = as_int64(a.owners[run]) << 32 | b.owners[other]
            slot = as_int64((np.uint64(key) * SCATTER) >> np.uint64(32)) & (len(keys) - 1)
            while pixels[slot] and keys[slot] != key:
                slot = (slot + 1) & (len(keys) - 1)
            used[0] += pixels[slot] == 0
            if 2 * used[0] > len(keys):
                return
            keys[slot] = key
            pixels[slot] += min(end, b.ends[other]) - max(start, b.starts[other])
            other += 1


def _x_of(runs: Runs, side: int) -> int:
    return runs.ends[side >> 1] if side & 1 else runs.starts[side >> 1]


def _link_line(runs: Runs, upper: int, lower: int, last: int, following: Array1, base: int) -> None:
    """Links the sides of the runs from `upper` to `lower` with those of the next row's, from `lower` to `last`.

    Taken from the left, the sides that meet the line between the two rows pair off.
    """
    above = 2 * upper
    below = 2 * lower
    waiting = -1
    while above < 2 * lower or below < 2 * last:
        # At one x a right side comes first, which keeps pixels that touch by a corner apart.
        from_above = below == 2 * last or (
            above < 2 * lower and 2 * _x_of(runs, above) - (above & 1) <= 2 * _x_of(runs, below) - (below & 1)
        )
        side = above if from_above else below
        above = above + from_above
        below = below + (not from_above)
        if waiting < 0:
            waiting = side
        elif (side & 1) == from_above:
            following[side - base] = waiting
            waiting = -1
        else:
            following[waiting - base] = side
            waiting = -1


@ln.kernel()
def trace(item: int, runs: Runs, starts: Array1[np.int64], out: Rings, work: TraceWorkspace) -> None:
    """Appends the rings round the runs from `starts[item]` to `starts[item + 1]`. Items run in order.

    Side 2r is the left of run r, which is walked upwards. Side 2r + 1 is its right, which is walked downwards.
    """
    following = work.following
    first = starts[item]
    last = starts[item + 1]
    upper = lower = first
    while upper < last:
        end = lower
        if upper == lower or (lower < last and runs.rows[lower] == runs.rows[upper] + 1):
            while end < last and runs.rows[end] == runs.rows[lower]:
                end += 1
        _link_line(runs, upper, lower, end, following, 2 * first)
        upper = lower
        lower = end
    ring = out.object_starts[item]
    at = out.ring_starts[ring]
    for start in range(2 * first, 2 * last):
        if following[start - 2 * first] < 0:
            continue
        side = start
        while following[side - 2 * first] >= 0:
            successor = following[side - 2 * first]
            following[side - 2 * first] = -1
            if _x_of(runs, successor) != _x_of(runs, side):
                out.x[at] = _x_of(runs, side)
                out.x[at + 1] = _x_of(runs, successor)
                out.y[at] = out.y[at + 1] = runs.rows[side >> 1] + (side & 1)
                at += 2
            side = successor
        out.holes[ring] = start & 1  # a hole starts where a run ends
        out.ring_starts[ring + 1] = at
        ring += 1
    out.object_starts[item + 1] = ring


def _paint_edge(x0: float, y0: float, x1: float, y1: float, windings: Array2, drawn: Array2) -> None:
    steps = int(max(abs(x1 - x0), abs(y1 - y0)))
    for step in range(steps + 1):
        along = step / max(steps, 1)
        drawn[int(y0 + (y1 - y0) * along + 0.5), int(x0 + (x1 - x0) * along + 0.5)] = 1
    for y in range(int(min(y0, y1)), int(max(y0, y1))):
        windings[y, int(x0 + (x1 - x0) * (y - y0) / (y1 - y0) + 0.5)] += 1 if y1 > y0 else -1


@ln.kernel()
def paint(
    item: int,
    rings: Rings,
    boxes: Array1[PixelRectangle],
    runs: Runs,
    starts: Array1[np.int64],
    work: PaintWorkspace,
) -> None:
    """Appends the runs of the pixels that an object's contours pass through or enclose. Items run in order.

    Coordinates are whole numbers. `starts[item + 1]` becomes the count of runs so far, with any that don't fit.
    """
    left = boxes[item].left
    top = boxes[item].top
    width = boxes[item].width
    height = boxes[item].height
    for pixel in range(width * height):
        work.windings[pixel] = 0
        work.drawn[pixel] = 0
    windings = ln.reshape(work.windings, (height, width))
    drawn = ln.reshape(work.drawn, (height, width))
    for ring in range(rings.object_starts[item], rings.object_starts[item + 1]):
        before = rings.ring_starts[ring + 1] - 1
        for at in range(rings.ring_starts[ring], rings.ring_starts[ring + 1]):
            x0 = rings.x[before] - left
            y0 = rings.y[before] - top
            x1 = rings.x[at] - left
            y1 = rings.y[at] - top
            _paint_edge(x0, y0, x1, y1, windings, drawn)
            before = at
    count = starts[item]
    for y in range(height):
        winding = 0
        start = -1
        for x in range(width + 1):
            winding += windings[y, x] if x < width else 0
            if x < width and (winding != 0 or drawn[y, x]):
                start = x if start < 0 else start
            elif start >= 0:
                _append(runs, min(count, len(runs.rows) - 1), top + y, left + start, left + x)
                count += 1
                start = -1
    starts[item + 1] = count
