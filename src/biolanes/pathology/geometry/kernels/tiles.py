"""Long paths, cut into tiles so that each part of one meets only what lies near it.

The box of a shape's rings is halved until few vertices are left in each part, and the rings are clipped to the parts.
Tiles don't overlap, and together they wind as the shape does, so any area is a sum over tiles.

The tree of halves stands in the path itself, parents first. Each node starts with HEADER vertices whose x is NaN, so
that to any other reader they only lift the pen. Their y are the node's box, and its length with all that lies under it.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Work1
from biolanes.pathology.geometry.kernels.layout import (
    ON_GRID,
    PADDING,
    Box,
    Path,
    Shapes,
    overlap,
    set_vertex_range,
    vertex_range,
)
from biolanes.pathology.geometry.kernels.packing import copy_path

HEADER = 5
GROWTH = 3
"""A path may grow to this many times its length. Long edges are cut again and again, so some tiles then stay large."""
DEEPEST = 80

_TILE_VERTICES = 128


class Workspace(NamedTuple):
    """A stack of the rings that wait to be halved."""

    x: Work1[np.float64]
    y: Work1[np.float64]

    @classmethod
    def sized(cls, longest: int) -> Self:
        """For paths of up to `longest` vertices."""
        length = 2 * GROWTH * longest + PADDING
        return cls(x=ln.work(length), y=ln.work(length))


class _OpenNode(ln.Record):
    """A node of the tree whose tiles have not all been written."""

    header: int  # where it starts in the tiled path
    start: int  # where its waiting half starts in the workspace
    budget: int  # how many vertices that half may grow to, or -1 if no half is waiting


def node_box(path: Path, at: int) -> Box:
    return Box(path.y[at], path.y[at + 1], path.y[at + 2], path.y[at + 3])


def node_end(path: Path, at: int) -> int:
    """Returns where the node at `at` ends, with all the nodes under it."""
    return at + int(path.y[at + HEADER - 1])


def is_node(path: Path, at: int, end: int) -> bool:
    return at < end and math.isnan(path.x[at])


def next_tile(path: Path, whole: Box, at: int, box: Box) -> tuple[Box, int, int]:
    """Finds the first tile from vertex `at` on that overlaps `box`. Returns its own box, its start and its end.

    After the last such tile, the start and the end are both the path's end. A path that was not cut is one tile, whose
    box is `whole`.
    """
    while is_node(path, at, path.last):
        node = node_box(path, at)
        end = node_end(path, at)
        if not overlap(node, box):
            at = end
        elif is_node(path, at + HEADER, end):
            at += HEADER
        else:
            return node, at + HEADER, end
    return whole, at, path.last


def open_node(x: Array1, y: Array1, at: int, box: Box) -> int:
    """Writes a node's header, and returns where its content starts. `close_node` adds the length."""
    for part in range(HEADER):
        x[at + part] = math.nan
    y[at], y[at + 1], y[at + 2], y[at + 3] = box
    return at + HEADER


def close_node(y: Array1, at: int, end: int) -> None:
    y[at + HEADER - 1] = end - at


def _bounding_box(x: Array1, y: Array1, first: int, last: int) -> Box:
    left = top = ln.splat(math.inf, np.float64)
    right = bottom = ln.splat(-math.inf, np.float64)
    for at in range(first, last, 8):
        valid = ln.iota(np.int64) < last - at
        u = ln.select(valid, ln.load(x, at), math.nan)
        v = ln.select(valid, ln.load(y, at), math.nan)
        left = ln.minimum(u, left)
        top = ln.minimum(v, top)
        right = ln.maximum(u, right)
        bottom = ln.maximum(v, bottom)
    return Box(ln.smallest(left), ln.smallest(top), ln.largest(right), ln.largest(bottom))


def _add_vertex(u: Array1, v: Array1, ring: int, to: int, at_u: float, at_v: float) -> int:
    """Extends a ring, and returns its new end.

    A step along the same horizontal or vertical line as the last one replaces it, so detours along a cut cancel.
    """
    while to > ring + 1 and (u[to - 2] == u[to - 1] == at_u or v[to - 2] == v[to - 1] == at_v):
        to -= 1
    u[to] = at_u
    v[to] = at_v
    return to + (to == ring or u[to - 1] != at_u or v[to - 1] != at_v)


def _next_crossing(u: Array1, at: int, cut: float, side: float, inside: bool) -> int:
    """Returns the first vertex from `at` on that lies on the other side of the cut, or the NaN that ends the ring."""
    while True:
        depth = (ln.load(u, at) - cut) * side
        step = ln.first_of(~(depth > 0) if inside else ~(depth <= 0))
        at += step
        if step < 8:
            return at


def _clip(rings: Path, cut: float, side: float, to: int, limit: int) -> int:
    """Writes the parts of closed rings where (u - cut) * side > 0, by Sutherland and Hodgman's method (1974).

    Each ring is followed by a NaN. Returns where the parts end, which is past `limit` if they did not fit.
    """
    u, v, at, last = rings
    ring = to
    while at < last and to <= limit:
        inside = (u[at] - cut) * side > 0
        end = _next_crossing(u, at, cut, side, inside)
        if inside:
            if to + end - at > limit:
                return limit + 1
            before = to
            while at < end and to <= before:
                before = to
                to = _add_vertex(u, v, ring, to, u[at], v[at])
                at += 1
            to = copy_path(Path(u, v, at, end), u, v, to)
        if math.isnan(u[end]):
            to = _add_vertex(u, v, ring, to, u[ring], v[ring]) if to > ring else to
            u[to] = v[to] = math.nan
            to = to + 1 if to - ring > 3 else ring  # a ring with no area is dropped
            ring = to
            at = end + 1
        else:
            share = (cut - u[end - 1]) / (u[end] - u[end - 1])
            to = _add_vertex(u, v, ring, to, cut, v[end - 1] + share * (v[end] - v[end - 1]))
            at = end
    return to


def _halve(x: Array1, y: Array1, first: int, last: int, box: Box, budget: int) -> tuple[int, int]:
    """Replaces rings by their two halves. Returns where each ends, or (-1, -1) if they exceed the budget."""
    wide = box.right - box.left > box.bottom - box.top
    low, high = (box.left, box.right) if wide else (box.top, box.bottom)
    # A cut at a whole coordinate keeps an outline on the pixel grid.
    cut = ln.floor((low + high) / 2) if high - low >= 2 else (low + high) / 2
    rings = Path(x, y, first, last) if wide else Path(y, x, first, last)
    middle = _clip(rings, cut, 1.0, last + 8, last + 8 + budget)
    end = _clip(rings, cut, -1.0, middle, last + 8 + budget)
    if end > last + 8 + budget:
        return -1, -1
    return first + middle - last - 8, copy_path(Path(x, y, last + 8, end), x, y, first)


@ln.kernel(lanes=8)
def tile(item: int, shapes: Shapes, chosen: Array1[np.int64], used: Array1[np.int64], work: Workspace) -> None:
    """Gives shape `chosen[item]` a tiled path, which is written from vertex `used[0]` on. Items run in order."""
    shape = chosen[item]
    x = work.x
    y = work.y
    to = used[0]
    first, last = vertex_range(shapes.paths, shape)
    end = copy_path(Path(shapes.x, shapes.y, first, last), x, y, 0) + 1
    x[end - 1] = y[end - 1] = math.nan
    least_side = 2.0 if shapes.bitmask_starts[shape] == ON_GRID else 0.0
    nodes = ln.scratch(_OpenNode, DEEPEST)
    start = 0
    budget = GROWTH * (last - first)
    depth = 0
    while True:
        box = _bounding_box(x, y, start, end)
        middle = -1
        after = -1
        nodes[depth].header = to
        to = open_node(shapes.x, shapes.y, to, box)
        if (
            end - start > _TILE_VERTICES
            and depth < DEEPEST - 1
            and max(box.right - box.left, box.bottom - box.top) >= least_side
        ):
            middle, after = _halve(x, y, start, end, box, budget - 3 * HEADER)
        if middle >= 0:
            spare = budget - 3 * HEADER - (after - start)
            waiting_budget = HEADER + middle - start + int(spare * ((middle - start) / max(after - start, 1)))
            nodes[depth].start = start
            nodes[depth].budget = waiting_budget
            start = middle
            end = after
            budget = budget - HEADER - waiting_budget
            depth += 1
            continue
        to = copy_path(Path(x, y, start, end), shapes.x, shapes.y, to)
        nodes[depth].budget = -1
        while depth >= 0 and nodes[depth].budget < 0:
            close_node(shapes.y, nodes[depth].header, to)
            depth -= 1
        if depth < 0:
            break
        end = start
        start = nodes[depth].start
        budget = nodes[depth].budget
        nodes[depth].budget = -1
        depth += 1
    set_vertex_range(shapes.paths, shape, used[0], to)
    used[0] = to
