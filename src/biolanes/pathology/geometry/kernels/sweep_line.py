"""The boundary of a filled area, found by sweeping an upright line from left to right.

The line keeps the edges that it cuts in order of height. Counting along it gives the winding numbers on both sides of
each, and so the pieces that bound the area. Between two vertices the order changes only by swaps of neighbours that
are in the wrong order at the next vertex, so the sweep ends whatever rounding does, and shared edges, spikes and
crossings at vertices need no cases of their own.
"""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1, Work2
from biolanes.pathology.geometry.kernels import tiles
from biolanes.pathology.geometry.kernels.layout import OFF_GRID, PADDING, SHORT, Box, Path, Shapes, as_int64
from biolanes.pathology.geometry.kernels.packing import path_of

# The columns of an edge. SIDE is 1 while it bounds the area from below, -1 from above, and otherwise 0.
_X0, _Y0, _X1, _Y1, _WEIGHT, _SIDE, _SINCE, _Y_HERE, _Y_NEXT = range(9)
EDGE_COLUMNS = 9
# The columns of a piece, which has the area on its left
_FROM_X, _FROM_Y, _TO_X, _TO_Y = range(4)
PIECE_COLUMNS = 4

_NEAR = SHORT + PADDING
_DEEPEST = tiles.DEEPEST
_OTHERS = 1 << 26
"""An edge of the other shapes weighs this much, so that one sum holds two winding numbers."""
_MOST_EFFORT = 1 << 32
"""Visits to edges in one sweep, which take some seconds."""
HOPELESS = 1 << 40
"""Stands for the room that a sweep needs if it gave up."""


class Clipping(NamedTuple):
    """Of each shape i, the part that any of `others[members[starts[i]:starts[i + 1]]]` covers, or that none does."""

    shapes: Shapes
    others: Shapes
    members: Array1[np.int32]
    starts: Array1[np.int64]
    covered: bool


def _sort_by(order: Array1, keys: Array1, count: int) -> None:
    """Shell's sort of `order[:count]` by `keys[order[i]]`."""
    gap = 1
    while gap * 8 < count:
        gap = gap * 3 + 1
    while gap:
        for at in range(gap, count):
            moved = order[at]
            to = at
            while to >= gap and keys[order[to - gap]] > keys[moved]:
                order[to] = order[to - gap]
                to -= gap
            order[to] = moved
        gap //= 3


def _height(edge: Array1, x: float) -> float:
    if x == edge[_X1]:
        return edge[_Y1]
    return edge[_Y0] + (edge[_Y1] - edge[_Y0]) * ((x - edge[_X0]) / (edge[_X1] - edge[_X0]))


def _collect(path: Path, low: float, high: float, weight: int, edges: Array2, count: int) -> int:
    """Adds the edges that reach between `low` and `high`, each from left to right. Counts on past the table's end."""
    x, y, first, last = path
    for at in range(first, last - 1):
        x0 = x[at]
        x1 = x[at + 1]
        if abs(x1 - x0) > 0 and min(x0, x1) < high and max(x0, x1) > low:
            if count < len(edges):
                start, end = (at, at + 1) if x0 < x1 else (at + 1, at)
                edge = edges[count]
                edge[_X0] = x[start]
                edge[_Y0] = y[start]
                edge[_X1] = x[end]
                edge[_Y1] = y[end]
                edge[_WEIGHT] = weight if x0 < x1 else -weight
                edge[_SIDE] = 0
            count += 1
    return count


def _turn(edges: Array2, number: int, side: int, x: float, pieces: Array2, places: Array1, count: int) -> int:
    """From x on, the edge is on another side. Adds the piece that this ends, with its place along the path."""
    edge = edges[number]
    if edge[_SIDE] != 0 and x > edge[_SINCE]:
        if count < len(pieces):
            start, end = (edge[_SINCE], x) if edge[_SIDE] > 0 else (x, edge[_SINCE])
            piece = pieces[count]
            piece[_FROM_X] = start
            piece[_FROM_Y] = _height(edge, start)
            piece[_TO_X] = end
            piece[_TO_Y] = _height(edge, end)
            places[count] = number + math.copysign(0.4, edge[_WEIGHT]) * (x - edge[_X0]) / (edge[_X1] - edge[_X0])
        count += 1
    edge[_SIDE] = side
    edge[_SINCE] = x
    return count


def _first_crossing(edges: Array2, cut: Array1, active: int, here: float, ahead: float) -> tuple[int, float]:
    """Of the neighbours that are in the wrong order at `ahead`, the upper of the two that cross first, and where."""
    upper = 0
    where = math.inf
    for at in range(1, active):
        after = edges[cut[at], _Y_NEXT] - edges[cut[at - 1], _Y_NEXT]
        if after < 0:
            before = max(edges[cut[at], _Y_HERE] - edges[cut[at - 1], _Y_HERE], 0.0)
            x = here + (ahead - here) * (before / (before - after))
            if x < where:
                upper = at
                where = x
    return upper, min(where, ahead)


def _take_sides(edges: Array2, cut: Array1, covered: bool, x: float, pieces: Array2, places: Array1, count: int) -> int:
    """Counts along the line to find which edges bound the area from x on."""
    winding = 0
    was_inside = 0
    for at in range(len(cut)):
        winding += int(edges[cut[at], _WEIGHT])
        inside = int(winding & (_OTHERS - 1) != 0 and (winding >= _OTHERS) == covered)
        if inside - was_inside != edges[cut[at], _SIDE]:
            count = _turn(edges, cut[at], inside - was_inside, x, pieces, places, count)
        was_inside = inside
    return count


def _sweep(
    edges: Array2, count: int, limits: tuple[float, float], covered: bool, lists: Array2, keys: Array1, pieces: Array2
) -> int:
    """Finds the pieces between two values of x, and returns how many they are. `keys` ends with their places."""
    order = lists[0]
    cut = lists[1]
    places = keys
    for number in range(count):
        order[number] = number
        keys[number] = edges[number, _X0]
    _sort_by(order, keys, count)
    here = limits[0]
    admitted = 0
    active = 0
    found = 0
    effort = 0
    while here < limits[1] and (active or admitted < count):
        while admitted < count and edges[order[admitted], _X0] <= here:
            number = order[admitted]
            to = active
            height = edges[number, _Y_HERE] = _height(edges[number], here)
            while to and edges[cut[to - 1], _Y_HERE] > height:
                cut[to] = cut[to - 1]
                to -= 1
            cut[to] = number
            admitted = admitted + 1
            active = active + 1
        ahead = min(edges[order[admitted], _X0], limits[1]) if admitted < count else limits[1]
        for at in range(active):
            ahead = min(ahead, edges[cut[at], _X1])
        for at in range(active):
            edges[cut[at], _Y_NEXT] = _height(edges[cut[at]], ahead)

        x = here
        while True:
            effort += active
            if effort > _MOST_EFFORT:
                return HOPELESS
            upper, where = _first_crossing(edges, cut, active, here, ahead)
            if where > x:
                found = _take_sides(edges, cut[:active], covered, x, pieces, places, found)
                x = where
            if not upper:
                break
            cut[upper - 1], cut[upper] = cut[upper], cut[upper - 1]

        kept = 0
        for at in range(active):
            number = cut[at]
            if edges[number, _X1] > ahead and ahead < limits[1]:
                cut[kept] = number
                edges[number, _Y_HERE] = edges[number, _Y_NEXT]
                kept += 1
            else:
                found = _turn(edges, number, 0, ahead, pieces, places, found)
        here = ahead
        active = kept
    return found


def _write(pieces: Array2, order: Array1, count: int, out: Shapes, shape: int, first: int) -> int:
    """Adds pieces to a shape, joined wherever one starts above or below the end of the last. Returns where they end."""
    at = first
    twice_area = 0.0
    box = out.boxes[shape]
    left, top, right, bottom = tiles.box_at(box, 0)
    for number in range(count):
        piece = pieces[order[number]]
        x0 = piece[_FROM_X]
        y0 = piece[_FROM_Y]
        x1 = piece[_TO_X]
        y1 = piece[_TO_Y]
        if number and out.x[at - 1] != x0:
            out.x[at] = math.nan
            out.y[at] = math.nan
            at += 1
        if not number or out.y[at - 1] != y0:
            out.x[at] = x0
            out.y[at] = y0
            at += 1
        out.x[at] = x1
        out.y[at] = y1
        at += 1
        twice_area += (x0 - x1) * ((y0 - pieces[0, _FROM_Y]) + (y1 - pieces[0, _FROM_Y]))
        left = min(left, min(x0, x1))
        top = min(top, min(y0, y1))
        right = max(right, max(x0, x1))
        bottom = max(bottom, max(y0, y1))
    box[0] = left
    box[1] = top
    box[2] = right
    box[3] = bottom
    out.areas[shape] += max(twice_area / 2, 0.0)
    return at


def _edges_near(item: int, cuts: Clipping, tile: Path, own: Box, edges: Array2) -> tuple[int, tuple[float, float]]:
    """Collects the edges of a tile and of the others that reach into it. Returns their count, and the x to sweep."""
    low, high = (math.inf, -math.inf) if cuts.covered else (own[0], own[2])
    for at in range(cuts.starts[item], cuts.starts[item + 1]):
        low = min(low, cuts.others.boxes[cuts.members[at], 0])
        high = max(high, cuts.others.boxes[cuts.members[at], 2])
    low = max(low, own[0])
    high = min(high, own[2])
    x = ln.scratch(np.float64, _NEAR)
    y = ln.scratch(np.float64, _NEAR)
    count = _collect(tile, low, high, 1, edges, 0)
    for at in range(cuts.starts[item], cuts.starts[item + 1]):
        path = path_of(cuts.others, as_int64(cuts.members[at]), x, y)
        end = path[2] if tiles.overlap(own, tiles.box_at(cuts.others.boxes[cuts.members[at]], 0)) else path[3]
        while end < path[3]:
            _, start, end = tiles.next_tile(path, own, end, own)
            count = _collect((path[0], path[1], start, end), low, high, _OTHERS, edges, count)
    return count, (low, high)


@ln.kernel(lanes=4)
def fill(
    item: int,
    cuts: Clipping,
    out: Shapes,
    state: Array1[np.int64],
    edges: Work2[np.float64],
    pieces: Work2[np.float64],
    keys: Work1[np.float64],
    lists: Work2[np.int32],
) -> None:
    """Makes shape `item` of `out`. Paths are filled, tile by tile, wherever their winding number is not zero.

    Items run in order. `state` holds the vertices used so far, and then 0 or, if room ran out, how much is needed:
    that is the length of `edges`, `pieces`, `keys` and the two `lists`.
    """
    if state[1]:
        return
    path = path_of(cuts.shapes, item, ln.scratch(np.float64, _NEAR), ln.scratch(np.float64, _NEAR))
    heads, ends = ln.scratch(np.int64, _DEEPEST), ln.scratch(np.int64, _DEEPEST)  # of the nodes that are open
    box = out.boxes[item]
    own = tiles.box_at(cuts.shapes.boxes[item], 0)
    box[0] = math.inf
    box[1] = math.inf
    box[2] = -math.inf
    box[3] = -math.inf
    out.areas[item] = 0.0
    at = path[2]
    to = state[0]
    depth = 0
    while at < path[3]:
        if to + tiles.HEADER * _DEEPEST > len(out.x):
            state[1] = 1
            return
        end = path[3]
        while tiles.is_node(path, at, end):
            own = tiles.box_at(path[1], at)
            end = tiles.node_end(path, at)
            heads[depth] = to
            ends[depth] = end
            depth = depth + 1
            at = at + tiles.HEADER
            to = tiles.open_node(out.x, out.y, to, own)
        count, limits = _edges_near(item, cuts, (path[0], path[1], at, end), own, edges)
        if count <= len(edges):
            count = _sweep(edges, count, limits, cuts.covered, lists, keys, pieces)
        if count > len(pieces) or to + 3 * count > len(out.x):
            state[1] = count
            return
        for number in range(count):
            lists[0, number] = number
        _sort_by(lists[0], keys, count)
        at = end
        to = _write(pieces, lists[0], count, out, item, to)
        while depth and ends[depth - 1] == at:
            depth -= 1
            tiles.close_node(out.y, heads[depth], to)
    out.paths[item, 0] = state[0]
    out.paths[item, 1] = to
    out.bitmask_starts[item] = OFF_GRID
    state[0] = to
