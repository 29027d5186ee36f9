"""Label masks as runs: finding them, connecting them, counting what two masks share, and tracing their outlines."""

from typing import TypeVar

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1
from biolanes.pathology.geometry.kernels.layout import SCATTER, Rings, Runs, as_int64

Pixel = TypeVar("Pixel", np.uint8, np.uint16, np.uint32, np.uint64)


def _append(runs: Runs, at: int, row: int, start: int, end: int) -> None:
    runs.rows[at] = row
    runs.starts[at] = start
    runs.ends[at] = end


@ln.kernel(lanes=32)
def find_runs(item: int, image: Array2[Pixel], runs: Runs, values: Array1[Pixel], used: Array1[np.int64]) -> None:
    """Appends the runs of row `item` that are not 0, with their values. `used[0]` counts on past the arrays' end."""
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


@ln.kernel()
def measure(item: int, runs: Runs, moments: Array2[np.float64]) -> None:
    """Adds a run to its object's area, and to the sums of its pixels' x and y."""
    sums = moments[runs.owners[item]]
    length = runs.ends[item] - runs.starts[item]
    sums[0] += length
    sums[1] += length * (runs.starts[item] + length / 2)
    sums[2] += length * (runs.rows[item] + 0.5)


def _is_before(runs: Runs, at: int, row: int, x: int) -> bool:
    return runs.rows[at] < row or (runs.rows[at] == row and runs.ends[at] <= x)


def _root(parents: Array1, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@ln.kernel()
def connect(item: int, runs: Runs, roots: Array1[np.int64]) -> None:
    """Gives each run the first run of its piece: the pixels of one owner that are joined by their sides. One item."""
    above = 0
    for run in range(len(roots)):
        roots[run] = run
        row = runs.rows[run] - 1
        while _is_before(runs, above, row, runs.starts[run]):
            above += 1
        other = above
        while runs.rows[other] == row and runs.starts[other] < runs.ends[run]:
            if runs.owners[other] == runs.owners[run]:
                one = _root(roots, run)
                two = _root(roots, other)
                roots[max(one, two)] = min(one, two)
            other += 1
    for run in range(len(roots)):
        roots[run] = roots[roots[run]]


@ln.kernel()
def count_shared(
    item: int, a: Runs, b: Runs, keys: Array1[np.int64], pixels: Array1[np.float64], used: Array1[np.int64]
) -> None:
    """Counts the pixels of each pair of objects in a hash table, of a power of two zeros. There is one item.

    A key is the first owner << 32 | the second. It stops when `used[0]` of the slots are more than half.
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
    """Joins the sides of runs upper..lower to those of lower..last in the next row. From the left, they pair off."""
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
def trace(item: int, runs: Runs, starts: Array1[np.int64], out: Rings, following: Work1[np.int64]) -> None:
    """Appends the rings along the pixel edges of the runs from `starts[item]` to `starts[item + 1]`.

    Side 2r is the left of run r, walked upwards, and side 2r + 1 its right, walked downwards. Items run in order.
    """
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
            then = following[side - 2 * first]
            following[side - 2 * first] = -1
            if _x_of(runs, then) != _x_of(runs, side):
                out.x[at] = _x_of(runs, side)
                out.x[at + 1] = _x_of(runs, then)
                out.y[at] = out.y[at + 1] = runs.rows[side >> 1] + (side & 1)
                at += 2
            side = then
        out.holes[ring], out.ring_starts[ring + 1] = start & 1, at  # a hole starts where a run ends
        ring += 1
    out.object_starts[item + 1] = ring


def _paint_edge(x0: float, y0: float, x1: float, y1: float, width: int, windings: Array1, drawn: Array1) -> None:
    steps = int(max(abs(x1 - x0), abs(y1 - y0)))
    for step in range(steps + 1):
        along = step / max(steps, 1)
        drawn[int(y0 + (y1 - y0) * along + 0.5) * width + int(x0 + (x1 - x0) * along + 0.5)] = 1
    for y in range(int(min(y0, y1)), int(max(y0, y1))):
        windings[y * width + int(x0 + (x1 - x0) * (y - y0) / (y1 - y0) + 0.5)] += 1 if y1 > y0 else -1


@ln.kernel()
def paint(
    item: int,
    rings: Rings,
    boxes: Array2[np.int64],
    runs: Runs,
    starts: Array1[np.int64],
    windings: Work1[np.int8],
    drawn: Work1[np.int8],
) -> None:
    """Appends the runs of the pixels that an object's contours pass through or enclose. Items run in order.

    Coordinates are whole. `boxes[item]` is left, top, width and height. `starts` counts on past the end of the runs.
    """
    left = boxes[item, 0]
    top = boxes[item, 1]
    width = boxes[item, 2]
    height = boxes[item, 3]
    for pixel in range(width * height):
        windings[pixel] = drawn[pixel] = 0
    for ring in range(rings.object_starts[item], rings.object_starts[item + 1]):
        before = rings.ring_starts[ring + 1] - 1
        for at in range(rings.ring_starts[ring], rings.ring_starts[ring + 1]):
            x0 = rings.x[before] - left
            y0 = rings.y[before] - top
            x1 = rings.x[at] - left
            y1 = rings.y[at] - top
            _paint_edge(x0, y0, x1, y1, width, windings, drawn)
            before = at
    count = starts[item]
    for y in range(height):
        winding = 0
        start = -1
        for x in range(width + 1):
            winding += windings[y * width + x] if x < width else 0
            if x < width and (winding != 0 or drawn[y * width + x]):
                start = x if start < 0 else start
            elif start >= 0:
                _append(runs, min(count, len(runs.rows) - 1), top + y, left + start, left + x)
                count = count + 1
                start = -1
    starts[item + 1] = count
