"""Long paths, cut into tiles so that each part of one meets only what lies near it.

The box of a shape's rings is halved until few vertices are left in each part, and the rings are clipped to the parts.
Tiles don't overlap, and together they wind as the shape does, so any area is a sum over tiles.

The tree of halves stands in the path itself, parents first. Each node starts with HEADER vertices whose x is NaN, so
that to any other reader they only lift the pen. Their y are the node's box, and its length with all that lies under it.
"""

import math

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Work2
from biolanes.pathology.geometry.kernels.layout import ON_GRID, Box, Path, Shapes, as_int64
from biolanes.pathology.geometry.kernels.packing import copy_path

HEADER = 5
GROWTH = 3
"""A path may grow to this many times its length. Long edges are cut again and again, so some tiles then stay large."""
DEEPEST = 80

_VERTICES = 128


def box_at(values: Array1, at: int) -> Box:
    return values[at], values[at + 1], values[at + 2], values[at + 3]


def overlap(a: Box, b: Box) -> bool:
    return (a[0] < b[2]) & (b[0] < a[2]) & (a[1] < b[3]) & (b[1] < a[3])


def node_end(path: Path, at: int) -> int:
    return at + int(path[1][at + HEADER - 1])


def is_node(path: Path, at: int, end: int) -> bool:
    return at < end and math.isnan(path[0][at])


def next_tile(path: Path, whole: Box, at: int, box: Box) -> tuple[Box, int, int]:
    """The first tile from vertex `at` on that reaches into `box`: its own box, and where it starts and ends.

    After the last one, both are the path's end. A path that was not cut is one tile, whose box is `whole`.
    """
    while is_node(path, at, path[3]):
        own = box_at(path[1], at)
        end = node_end(path, at)
        if not overlap(own, box):
            at = end
        elif is_node(path, at + HEADER, end):
            at += HEADER
        else:
            return own, at + HEADER, end
    return whole, at, path[3]


def open_node(x: Array1, y: Array1, at: int, box: Box) -> int:
    for part in range(HEADER):
        x[at + part] = math.nan
    y[at], y[at + 1], y[at + 2], y[at + 3] = box
    return at + HEADER


def close_node(y: Array1, at: int, end: int) -> None:
    y[at + HEADER - 1] = end - at


def _box_of(x: Array1, y: Array1, first: int, last: int) -> Box:
    left = top = ln.splat(math.inf, np.float64)
    right = bottom = ln.splat(-math.inf, np.float64)
    for at in range(first, last, 8):
        real = ln.iota(np.int64) < last - at
        u = ln.select(real, ln.load(x, at), math.nan)
        v = ln.select(real, ln.load(y, at), math.nan)
        left = ln.minimum(u, left)
        top = ln.minimum(v, top)
        right = ln.maximum(u, right)
        bottom = ln.maximum(v, bottom)
    return ln.smallest(left), ln.smallest(top), ln.largest(right), ln.largest(bottom)


def _add(u: Array1, v: Array1, ring: int, to: int, at_u: float, at_v: float) -> int:
    """Extends the ring. A step along the last one's level or upright line takes its place, so detours cancel."""
    while to > ring + 1 and (u[to - 2] == u[to - 1] == at_u or v[to - 2] == v[to - 1] == at_v):
        to -= 1
    u[to] = at_u
    v[to] = at_v
    return to + (to == ring or u[to - 1] != at_u or v[to - 1] != at_v)


def _stretch_end(u: Array1, at: int, cut: float, side: float, inside: bool) -> int:
    """Where a ring ends or changes sides."""
    while True:
        depth = (ln.load(u, at) - cut) * side
        step = ln.first_of(~(depth > 0) if inside else ~(depth <= 0))
        at += step
        if step < 8:
            return at


def _clip(rings: Path, cut: float, side: float, to: int, limit: int) -> int:
    """Writes the parts of closed rings where (u - cut) * side > 0, by Sutherland and Hodgman's method.

    Each ring is followed by a NaN. Returns where they end, which is past `limit` if they didn't fit before it.
    """
    u, v, at, last = rings
    ring = to
    while at < last and to <= limit:
        inside = (u[at] - cut) * side > 0
        end = _stretch_end(u, at, cut, side, inside)
        if inside:
            if to + end - at > limit:
                return limit + 1
            before = to
            while at < end and to <= before:
                before = to
                to = _add(u, v, ring, to, u[at], v[at])
                at = at + 1
            to = copy_path((u, v, at, end), u, v, to)
        if math.isnan(u[end]):
            to = _add(u, v, ring, to, u[ring], v[ring]) if to > ring else to
            u[to] = v[to] = math.nan
            ring = to = to + 1 if to - ring > 3 else ring
            at = end + 1
        else:
            share = (cut - u[end - 1]) / (u[end] - u[end - 1])
            to = _add(u, v, ring, to, cut, v[end - 1] + share * (v[end] - v[end - 1]))
            at = end
    return to


def _halve(x: Array1, y: Array1, first: int, last: int, box: Box, room: int) -> tuple[int, int]:
    """Replaces rings by their two halves, and returns where each ends; or (-1, -1) if they need more than `room`."""
    wide = box[2] - box[0] > box[3] - box[1]
    low, high = (box[0], box[2]) if wide else (box[1], box[3])
    cut = ln.floor((low + high) / 2) if high - low >= 2 else (low + high) / 2  # outlines along pixel edges stay so
    rings = (x, y, first, last) if wide else (y, x, first, last)
    middle = _clip(rings, cut, 1.0, last + 8, last + 8 + room)
    end = _clip(rings, cut, -1.0, middle, last + 8 + room)
    if end > last + 8 + room:
        return -1, -1
    return first + middle - last - 8, copy_path((x, y, last + 8, end), x, y, first)


@ln.kernel(lanes=8)
def tile(item: int, shapes: Shapes, chosen: Array1[np.int64], used: Array1[np.int64], work: Work2[np.float64]) -> None:
    """Gives object `chosen[item]` a path of tiles, from vertex `used[0]` on. Items run in order.

    `work` is (2, 2 * GROWTH * the longest path + PADDING). It is a stack of the rings that wait for their turn.
    """
    shape = chosen[item]
    x = work[0]
    y = work[1]
    to = used[0]
    first = as_int64(shapes.paths[shape, 0])
    last = as_int64(shapes.paths[shape, 1])
    end = copy_path((shapes.x, shapes.y, first, last), x, y, 0) + 1
    x[end - 1] = y[end - 1] = math.nan
    least = 2.0 if shapes.bitmask_starts[shape] == ON_GRID else 0.0
    # For each node that is open: where its header is; and for its later half, where that starts and its room, or -1.
    heads = ln.scratch(np.int64, DEEPEST)
    starts = ln.scratch(np.int64, DEEPEST)
    rooms = ln.scratch(np.int64, DEEPEST)
    start = 0
    room = GROWTH * (last - first)
    depth = 0
    while True:
        box = _box_of(x, y, start, end)
        middle = -1
        after = -1
        heads[depth] = to
        to = open_node(shapes.x, shapes.y, to, box)
        if end - start > _VERTICES and depth < DEEPEST - 1 and max(box[2] - box[0], box[3] - box[1]) >= least:
            middle, after = _halve(x, y, start, end, box, room - 3 * HEADER)
        if middle >= 0:
            spare = room - 3 * HEADER - (after - start)
            later = HEADER + middle - start + int(spare * ((middle - start) / max(after - start, 1)))
            starts[depth] = start
            rooms[depth] = later
            start = middle
            end = after
            room = room - HEADER - later
            depth = depth + 1
            continue
        to = copy_path((x, y, start, end), shapes.x, shapes.y, to)
        rooms[depth] = -1
        while depth >= 0 and rooms[depth] < 0:
            close_node(shapes.y, heads[depth], to)
            depth -= 1
        if depth < 0:
            break
        start, end, room = starts[depth], start, rooms[depth]
        rooms[depth] = -1
        depth = depth + 1
    shapes.paths[shape, 0] = used[0]
    shapes.paths[shape, 1] = to
    used[0] = to
