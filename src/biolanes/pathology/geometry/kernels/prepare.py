"""From `Rings` to `Shapes`: paths, boxes, areas and row bitmasks."""

import math

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Vector
from biolanes.pathology.geometry.kernels.layout import (
    MOST_ROWS,
    OFF_GRID,
    ON_GRID,
    PADDING,
    ROW_BITS,
    SHORT,
    Rings,
    Shapes,
    as_int64,
)
from biolanes.pathology.geometry.kernels.packing import path_of

FARTHEST = 1e12
"""The greatest magnitude of a coordinate."""

# What is known of an outline
SIMPLE = 0
DOUBTFUL = 1
OUT_OF_RANGE = 2

_AHEAD = 256
_BANK = 3
"""Vectors of rows that are rasterised at once."""
_SHORT_PATH = SHORT + 8
_FEW_EDGES = 80
"""Up to here, testing every two edges for a crossing is quicker than the edge-pair sum."""


def _copy_ring(rings: Rings, first: int, last: int, x: Array1, y: Array1, to: int) -> int:
    """Copies a ring, closed, without the vertices in the middle of level or upright lines. Returns where it ends."""
    x[to] = rings.x[first]
    y[to] = rings.y[first]
    to += 1
    for at in range(first + 1, last - 1, 8):
        real = ln.iota(np.int64) < last - 1 - at
        ln.prefetch(rings.x, at + _AHEAD)
        ln.prefetch(rings.y, at + _AHEAD)
        here_x = ln.load(rings.x, at, real)
        here_y = ln.load(rings.y, at, real)
        in_x = here_x - ln.load(rings.x, at - 1, real)
        in_y = here_y - ln.load(rings.y, at - 1, real)
        out_x = ln.load(rings.x, at + 1, real) - here_x
        out_y = ln.load(rings.y, at + 1, real) - here_y
        level = (in_y == 0) & (out_y == 0) & (in_x * out_x > 0)
        upright = (in_x == 0) & (out_x == 0) & (in_y * out_y > 0)
        kept = real & ~(level | upright)
        ln.store_selected(x, to, here_x, kept)
        to += ln.store_selected(y, to, here_y, kept)
    if rings.x[last - 1] != rings.x[first] or rings.y[last - 1] != rings.y[first]:
        x[to] = rings.x[last - 1]
        y[to] = rings.y[last - 1]
        to += 1
    x[to] = rings.x[first]
    y[to] = rings.y[first]
    return to + 1


def _measure_ring(x: Array1, y: Array1, first: int, last: int, box: Array1) -> tuple[float, bool, bool]:
    """Widens the box. Returns the signed area, whether the ring follows pixel edges, and whether it is in range."""
    origin_x = x[first]
    origin_y = y[first]
    left = right = ln.splat(origin_x, np.float64)
    top = bottom = ln.splat(origin_y, np.float64)
    twice_area = ln.splat(0, np.float64)
    askew = wild = twice_area != 0
    for at in range(first, last - 1, 8):
        real = ln.iota(np.int64) < last - 1 - at
        x0 = ln.select(real, ln.load(x, at), origin_x)
        y0 = ln.select(real, ln.load(y, at), origin_y)
        x1 = ln.select(real, ln.load(x, at + 1), origin_x)
        y1 = ln.select(real, ln.load(y, at + 1), origin_y)
        left = ln.minimum(left, x0)
        right = ln.maximum(right, x0)
        top = ln.minimum(top, y0)
        bottom = ln.maximum(bottom, y0)
        twice_area += (x0 - x1) * ((y0 - origin_y) + (y1 - origin_y))
        askew |= ((x0 != x1) & (y0 != y1)) | (ln.floor(x0) != x0) | (ln.floor(y0) != y0)
        wild |= ~(ln.absolute(x0) + ln.absolute(y0) <= 2 * FARTHEST)
    box[0], box[1] = min(box[0], ln.smallest(left)), min(box[1], ln.smallest(top))
    box[2], box[3] = max(box[2], ln.largest(right)), max(box[3], ln.largest(bottom))
    return ln.total(twice_area) / 2, not ln.any_of(askew), not ln.any_of(wild)


def _reverse(x: Array1, y: Array1, first: int, last: int) -> None:
    for step in range((last - first) >> 1):
        near = first + step
        far = last - 1 - step
        x[near], x[far], y[near], y[far] = x[far], x[near], y[far], y[near]


def _is_star(x: Array1, y: Array1, first: int, last: int, box: Array1) -> bool:
    """Whether a ring goes once round its box's centre and never turns back, which proves that it doesn't cross."""
    centre_x = (box[0] + box[2]) / 2
    centre_y = (box[1] + box[3]) / 2
    laps = 0
    for at in range(first, last - 1, 8):
        x0 = ln.load(x, at) - centre_x
        y0 = ln.load(y, at) - centre_y
        x1 = ln.load(x, at + 1) - centre_x
        y1 = ln.load(y, at + 1) - centre_y
        real = (ln.iota(np.int64) < last - 1 - at) & ((x0 != x1) | (y0 != y1))
        laps += ln.total(real & (y0 < 0) & (y1 >= 0)) + 2 * ln.total(real & (x0 * y1 <= x1 * y0))
    return laps == 1


def _is_untouched(x: Array1, y: Array1, first: int, last: int) -> bool:
    """Whether a ring has few edges, of which none meets any but its two neighbours."""
    if last - first > _FEW_EDGES:
        return False
    meeting = ln.iota(np.int64) < 0
    for start in range(first + 2, last - 1, 8):
        x0 = ln.load(x, start)
        y0 = ln.load(y, start)
        x1 = ln.load(x, start + 1)
        y1 = ln.load(y, start + 1)
        edges = ln.iota(np.int64) + start
        end_side = (x1 - x0) * (y[first] - y0) - (y1 - y0) * (x[first] - x0)
        for at in range(first, min(start + 6, last - 3)):
            dx = x[at + 1] - x[at]
            dy = y[at + 1] - y[at]
            start_side = end_side
            end_side = (x1 - x0) * (y[at + 1] - y0) - (y1 - y0) * (x[at + 1] - x0)
            sides = (dx * (y0 - y[at]) - dy * (x0 - x[at])) * (dx * (y1 - y[at]) - dy * (x1 - x[at]))
            apart = (edges > at + 1) & (edges < last - 1 - (at == first))
            meeting |= apart & (sides <= 0) & (start_side * end_side <= 0)
    return not ln.any_of(meeting)


def _level_edges(x: Array1, first: int, last: int) -> int:
    """A bit for each of up to 64 edges that has some width."""
    bits = 0
    for at in range(first, last, 8):
        wide = (ln.absolute(ln.load(x, at + 1) - ln.load(x, at)) > 0) & (ln.iota(np.int64) < last - at)
        bits |= as_int64(ln.bits_of(wide)) << (at - first)
    return bits


def _bit(x: float) -> Vector:
    return ln.splat(1, np.uint64) << ln.convert(ln.convert(ln.splat(x, np.float64), np.int64), np.uint64)


def _rasterise(shapes: Shapes, first: int, last: int, box: Array1, to: int, area: float) -> bool:
    """Writes a shape's rows, and returns whether its winding number is 0 or 1 throughout.

    A level edge from x0 to x1 adds 2^x1 - 2^x0 to each row from its own on. The same with
    exclusive or gives the winding number's parity. The two agree when nothing carries or borrows.
    """
    left = box[0]
    top = box[1]
    height = int(box[3] - box[1])
    sums = ln.registers(np.uint64, _BANK)
    flips = ln.registers(np.uint64, _BANK)
    pixels = differing = ln.splat(0, np.uint64)
    for band in range(0, height, 8 * _BANK):
        heights = ln.iota(np.float64) + (top + band)
        for part in range(_BANK):
            sums[part] = flips[part] = ln.splat(0, np.uint64)
        for start in range(first, last - 1, 64):
            level = _level_edges(shapes.x, start, min(start + 64, last - 1))
            while level:
                at = start + ln.trailing_zeros(level)
                level &= level - 1
                before = _bit(shapes.x[at] - left)
                after = _bit(shapes.x[at + 1] - left)
                for part in range(_BANK):
                    reached = heights + 8 * part >= shapes.y[at]
                    sums[part] = ln.select(reached, sums[part] + (after - before), sums[part])
                    flips[part] = ln.select(reached, flips[part] ^ ((after - 1) ^ (before - 1)), flips[part])
        for part in range(_BANK):
            ln.store(shapes.rows, to + band + 8 * part, flips[part])
            pixels = pixels + ln.count_ones(flips[part])
            differing = differing | (sums[part] ^ flips[part])
    return ln.all_of(differing == 0) and ln.total(pixels) == area


@ln.kernel(lanes=8)
def prepare(item: int, rings: Rings, shapes: Shapes, verdicts: Array1[np.uint8], used: Array1[np.int64]) -> None:
    """Makes object `item` of the shapes. Items run in order: `used` counts the vertices and the rows so far.

    An outline gets a bitmask only while the rows have room.
    """
    x = shapes.x
    y = shapes.y
    box = shapes.boxes[item]
    first = last = used[0]
    box[0] = math.inf
    box[1] = math.inf
    box[2] = -math.inf
    box[3] = -math.inf
    area = 0.0
    aligned = True
    verdict = SIMPLE
    parts = 0
    for ring in range(rings.object_starts[item], rings.object_starts[item + 1]):
        if rings.ring_starts[ring] == rings.ring_starts[ring + 1]:
            continue
        if parts:
            x[last] = math.nan
            y[last] = math.nan
            last += 1
        start = last
        last = _copy_ring(rings, rings.ring_starts[ring], rings.ring_starts[ring + 1], x, y, last)
        signed, on_pixels, in_range = _measure_ring(x, y, start, last, box)
        if (signed < 0) != rings.holes[ring]:
            _reverse(x, y, start, last)
        area += -abs(signed) if rings.holes[ring] else abs(signed)
        aligned &= on_pixels
        verdict = verdict if in_range else OUT_OF_RANGE
        parts += 1

    shapes.bitmask_starts[item] = ON_GRID if aligned else OFF_GRID
    if not parts:
        box[0] = math.nan
        box[1] = math.nan
        box[2] = math.nan
        box[3] = math.nan
    elif verdict == SIMPLE:
        height = box[3] - box[1]
        if aligned and box[2] - box[0] <= ROW_BITS and height <= min(MOST_ROWS, len(shapes.rows) - PADDING - used[1]):
            if _rasterise(shapes, first, last, box, used[1], area):
                shapes.bitmask_starts[item] = used[1]
                used[1] += int(height)
            else:
                verdict = DOUBTFUL
        elif parts > 1 or not (_is_star(x, y, first, last, box) or _is_untouched(x, y, first, last)):
            verdict = DOUBTFUL
    shapes.paths[item, 0] = first
    shapes.paths[item, 1] = last
    shapes.areas[item] = area
    verdicts[item] = verdict
    used[0] = last


@ln.kernel()
def split_points(item: int, points: Array1[np.float64], x: Array1[np.float64], y: Array1[np.float64]) -> None:
    """There is one item."""
    for at in range(len(x)):
        x[at] = points[2 * at]
        y[at] = points[2 * at + 1]


@ln.kernel(lanes=8)
def centroids(item: int, shapes: Shapes, out: Array2[np.float64]) -> None:
    """The centre of a shape's area, or of its box if it has none."""
    box = shapes.boxes[item]
    centre_x = (box[0] + box[2]) / 2
    centre_y = (box[1] + box[3]) / 2
    moment_x = moment_y = 0.0
    x, y, first, last = path_of(shapes, item, ln.scratch(np.float64, _SHORT_PATH), ln.scratch(np.float64, _SHORT_PATH))
    for at in range(first, last - 1):
        x0 = x[at] - centre_x
        y0 = y[at] - centre_y
        x1 = x[at + 1] - centre_x
        y1 = y[at + 1] - centre_y
        if not math.isnan(x0 - x1):
            moment_x += (x0 - x1) * (x0 * (2 * y0 + y1) + x1 * (y0 + 2 * y1))
            moment_y += (x0 - x1) * (y0 * y0 + y0 * y1 + y1 * y1)
    weight = 1 / (6 * shapes.areas[item]) if shapes.areas[item] > 0 else 0.0
    out[item, 0] = centre_x + moment_x * weight
    out[item, 1] = centre_y + moment_y * weight
