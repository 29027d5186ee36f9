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
    Box,
    Rings,
    Shapes,
    as_int64,
    box_of,
    empty_box,
    enclosing_box,
    set_box,
    set_vertex_range,
)
from biolanes.pathology.geometry.kernels.packing import Usage, path_of

FARTHEST = 1e12
"""The greatest magnitude of a coordinate."""

# The status of an outline
SIMPLE = 0  # it is proven not to cross itself
DOUBTFUL = 1  # it may cross itself
OUT_OF_RANGE = 2

_AHEAD = 256
_ROW_VECTORS = 3
"""How many vectors of rows are rasterised at once."""
_SHORT_PATH = SHORT + 8
_FEW_EDGES = 80
"""Up to this many edges, testing every two edges for a crossing is quicker than the edge-pair sum."""


def _copy_ring(rings: Rings, first: int, last: int, x: Array1, y: Array1, to: int) -> int:
    """Copies and closes a ring, without vertices in the middle of horizontal or vertical lines. Returns its end."""
    x[to] = rings.x[first]
    y[to] = rings.y[first]
    to += 1
    for at in range(first + 1, last - 1, 8):
        valid = ln.iota(np.int64) < last - 1 - at
        ln.prefetch(rings.x, at + _AHEAD)
        ln.prefetch(rings.y, at + _AHEAD)
        here_x = ln.load(rings.x, at, valid)
        here_y = ln.load(rings.y, at, valid)
        in_x = here_x - ln.load(rings.x, at - 1, valid)
        in_y = here_y - ln.load(rings.y, at - 1, valid)
        out_x = ln.load(rings.x, at + 1, valid) - here_x
        out_y = ln.load(rings.y, at + 1, valid) - here_y
        horizontal = (in_y == 0) & (out_y == 0) & (in_x * out_x > 0)
        vertical = (in_x == 0) & (out_x == 0) & (in_y * out_y > 0)
        kept = valid & ~(horizontal | vertical)
        ln.store_selected(x, to, here_x, kept)
        to += ln.store_selected(y, to, here_y, kept)
    if rings.x[last - 1] != rings.x[first] or rings.y[last - 1] != rings.y[first]:
        x[to] = rings.x[last - 1]
        y[to] = rings.y[last - 1]
        to += 1
    x[to] = rings.x[first]
    y[to] = rings.y[first]
    return to + 1


def _measure_ring(x: Array1, y: Array1, first: int, last: int) -> tuple[Box, float, bool, bool]:
    """Returns a ring's box, its signed area, whether it follows pixel edges, and whether it is in range."""
    origin_x = x[first]
    origin_y = y[first]
    left = right = ln.splat(origin_x, np.float64)
    top = bottom = ln.splat(origin_y, np.float64)
    twice_area = ln.splat(0, np.float64)
    off_grid = out_of_range = twice_area != 0
    for at in range(first, last - 1, 8):
        valid = ln.iota(np.int64) < last - 1 - at
        x0 = ln.select(valid, ln.load(x, at), origin_x)
        y0 = ln.select(valid, ln.load(y, at), origin_y)
        x1 = ln.select(valid, ln.load(x, at + 1), origin_x)
        y1 = ln.select(valid, ln.load(y, at + 1), origin_y)
        left = ln.minimum(left, x0)
        right = ln.maximum(right, x0)
        top = ln.minimum(top, y0)
        bottom = ln.maximum(bottom, y0)
        twice_area += (x0 - x1) * ((y0 - origin_y) + (y1 - origin_y))
        off_grid |= ((x0 != x1) & (y0 != y1)) | (ln.floor(x0) != x0) | (ln.floor(y0) != y0)
        out_of_range |= ~(ln.absolute(x0) + ln.absolute(y0) <= 2 * FARTHEST)
    box = Box(ln.smallest(left), ln.smallest(top), ln.largest(right), ln.largest(bottom))
    return box, ln.total(twice_area) / 2, not ln.any_of(off_grid), not ln.any_of(out_of_range)


def _reverse(x: Array1, y: Array1, first: int, last: int) -> None:
    for step in range((last - first) >> 1):
        near = first + step
        far = last - 1 - step
        x[near], x[far] = x[far], x[near]
        y[near], y[far] = y[far], y[near]


def _is_star(x: Array1, y: Array1, first: int, last: int, box: Box) -> bool:
    """Whether a ring is star-shaped about its box's centre, which proves that it doesn't cross itself."""
    centre_x = (box.left + box.right) / 2
    centre_y = (box.top + box.bottom) / 2
    laps = 0
    for at in range(first, last - 1, 8):
        x0 = ln.load(x, at) - centre_x
        y0 = ln.load(y, at) - centre_y
        x1 = ln.load(x, at + 1) - centre_x
        y1 = ln.load(y, at + 1) - centre_y
        valid = (ln.iota(np.int64) < last - 1 - at) & ((x0 != x1) | (y0 != y1))
        laps += ln.total(valid & (y0 < 0) & (y1 >= 0)) + 2 * ln.total(valid & (x0 * y1 <= x1 * y0))
    return laps == 1


def _has_no_crossing(x: Array1, y: Array1, first: int, last: int) -> bool:
    """Whether no edge of a ring meets any but its two neighbours. A ring of many edges is not tested, and fails."""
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


def _horizontal_edges(x: Array1, first: int, last: int) -> int:
    """Returns a bit for each of up to 64 edges, set if the edge has some width."""
    bits = 0
    for at in range(first, last, 8):
        wide = (ln.absolute(ln.load(x, at + 1) - ln.load(x, at)) > 0) & (ln.iota(np.int64) < last - at)
        bits |= as_int64(ln.bits_of(wide)) << (at - first)
    return bits


def _bit(x: float) -> Vector:
    return ln.splat(1, np.uint64) << ln.convert(ln.convert(ln.splat(x, np.float64), np.int64), np.uint64)


def _rasterise(shapes: Shapes, first: int, last: int, box: Box, to: int, area: float) -> bool:
    """Writes a shape's bitmask, and returns whether its winding number is 0 or 1 throughout.

    A horizontal edge from x0 to x1 adds 2^x1 - 2^x0 to every row from its own on. Doing the same with exclusive or
    gives the winding number's parity. The two agree exactly when nothing carries or borrows.
    """
    left = box.left
    top = box.top
    height = int(box.bottom - box.top)
    sums = ln.registers(np.uint64, _ROW_VECTORS)
    parities = ln.registers(np.uint64, _ROW_VECTORS)
    pixels = differing = ln.splat(0, np.uint64)
    for band in range(0, height, 8 * _ROW_VECTORS):
        heights = ln.iota(np.float64) + (top + band)
        for part in range(_ROW_VECTORS):
            sums[part] = parities[part] = ln.splat(0, np.uint64)
        for start in range(first, last - 1, 64):
            horizontal = _horizontal_edges(shapes.x, start, min(start + 64, last - 1))
            while horizontal:
                at = start + ln.trailing_zeros(horizontal)
                horizontal &= horizontal - 1
                before = _bit(shapes.x[at] - left)
                after = _bit(shapes.x[at + 1] - left)
                for part in range(_ROW_VECTORS):
                    reached = heights + 8 * part >= shapes.y[at]
                    sums[part] = ln.select(reached, sums[part] + (after - before), sums[part])
                    parities[part] = ln.select(reached, parities[part] ^ ((after - 1) ^ (before - 1)), parities[part])
        for part in range(_ROW_VECTORS):
            ln.store(shapes.rows, to + band + 8 * part, parities[part])
            pixels += ln.count_ones(parities[part])
            differing = differing | (sums[part] ^ parities[part])
    return ln.all_of(differing == 0) and ln.total(pixels) == area


@ln.kernel(lanes=8)
def prepare(item: int, rings: Rings, shapes: Shapes, statuses: Array1[np.uint8], usage: Array1[Usage]) -> None:
    """Makes shape `item` from its rings, with shells turned one way and holes the other. Items run in order.

    An outline along pixel edges gets a bitmask too, if it is small and `shapes.rows` has room.
    """
    x = shapes.x
    y = shapes.y
    used = usage[0]
    first = last = used.vertices
    box = empty_box()
    area = 0.0
    on_grid = True
    status = SIMPLE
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
        ring_box, signed, ring_on_grid, in_range = _measure_ring(x, y, start, last)
        box = enclosing_box(box, ring_box)
        if (signed < 0) != rings.holes[ring]:
            _reverse(x, y, start, last)
        area += -abs(signed) if rings.holes[ring] else abs(signed)
        on_grid &= ring_on_grid
        status = status if in_range else OUT_OF_RANGE
        parts += 1

    shapes.bitmask_starts[item] = ON_GRID if on_grid else OFF_GRID
    if not parts:
        box = Box(math.nan, math.nan, math.nan, math.nan)
    elif status == SIMPLE:
        height = box.bottom - box.top
        if (
            on_grid
            and box.right - box.left <= ROW_BITS
            and height <= min(MOST_ROWS, len(shapes.rows) - PADDING - used.rows)
        ):
            if _rasterise(shapes, first, last, box, used.rows, area):
                shapes.bitmask_starts[item] = used.rows
                used.rows += int(height)
            else:
                status = DOUBTFUL
        elif parts > 1 or not (_is_star(x, y, first, last, box) or _has_no_crossing(x, y, first, last)):
            status = DOUBTFUL
    set_vertex_range(shapes.paths, item, first, last)
    set_box(shapes.boxes, item, box)
    shapes.areas[item] = area
    statuses[item] = status
    used.vertices = last


@ln.kernel()
def split_points(item: int, points: Array1[np.float64], x: Array1[np.float64], y: Array1[np.float64]) -> None:
    """Splits interleaved coordinates into x and y. There is one item."""
    for at in range(len(x)):
        x[at] = points[2 * at]
        y[at] = points[2 * at + 1]


@ln.kernel(lanes=8)
def centroids(item: int, shapes: Shapes, out: Array2[np.float64]) -> None:
    """Writes the centroid of a shape's area, by Green's theorem, or the centre of its box if it has no area."""
    box = box_of(shapes.boxes, item)
    centre_x = (box.left + box.right) / 2
    centre_y = (box.top + box.bottom) / 2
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
