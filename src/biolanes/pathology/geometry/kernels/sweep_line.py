"""The boundary of a filled area, found by sweeping a vertical line from left to right.

The line keeps the edges that it cuts in order of height. Counting along it gives the winding numbers on both sides of
each, and so the pieces that bound the area. Between two vertices the order changes only by swaps of neighbours that
are in the wrong order at the next vertex, so the sweep ends whatever rounding does, and shared edges, spikes and
crossings at vertices need no cases of their own.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Work1
from biolanes.pathology.geometry.kernels import tiles
from biolanes.pathology.geometry.kernels.layout import (
    OFF_GRID,
    PADDING,
    SHORT,
    Box,
    Path,
    Shapes,
    as_int64,
    box_of,
    empty_box,
    enclosing_box,
    overlap,
    set_box,
    set_vertex_range,
)
from biolanes.pathology.geometry.kernels.packing import path_of

_NEAR = SHORT + PADDING
_DEEPEST = tiles.DEEPEST
_OTHERS = 1 << 26
"""An edge of the other shapes weighs this much, so that one sum holds two winding numbers."""
_MOST_VISITS = 1 << 32
"""The most visits to edges in one sweep. They take some seconds."""
GAVE_UP = 1 << 40
"""The count of pieces that a sweep reports when it exceeds those visits."""


class Clipping(NamedTuple):
    """What to clip, and by what. Shape i is clipped by `others[members[starts[i]:starts[i + 1]]]`.

    With `covered`, the result is its intersection with their union. Otherwise it is the difference.
    """

    shapes: Shapes
    others: Shapes
    members: Array1[np.int32]
    starts: Array1[np.int64]
    covered: bool


class Edge(ln.Record):
    """An edge from left to right, with its state in the sweep."""

    x0: float
    y0: float
    x1: float
    y1: float
    weight: int  # what crossing it adds to the winding number
    side: int  # 1 while the area starts at it, -1 while the area ends at it, and otherwise 0
    since: float  # the x at which `side` last changed
    y_here: float  # on the sweep line
    y_next: float  # at the sweep line's next stop


class Piece(ln.Record):
    """Part of an edge that bounds the area, directed so that the area lies on its left."""

    from_x: float
    from_y: float
    to_x: float
    to_y: float


class Progress(ln.Record):
    """How far `fill` has come."""

    vertices: int  # written so far
    needed: int  # 0, or the capacity that it needed when it ran out of room


class Workspace(NamedTuple):
    """What `fill` needs for one tile."""

    edges: Work1[Edge]
    pieces: Work1[Piece]
    keys: Work1[np.float64]  # to sort by: first each edge's left end, and then each piece's place along the path
    order: Work1[np.int32]  # the edges or the pieces, sorted by those keys
    active: Work1[np.int32]  # the edges that the sweep line cuts, in order of y

    @classmethod
    def sized(cls, capacity: int) -> Self:
        """For up to `capacity` edges, and as many pieces."""
        return cls(*(ln.work(capacity) for _ in cls._fields))


def _sort_by(order: Array1, keys: Array1, count: int) -> None:
    """Sorts `order[:count]` by `keys[order[i]]`, with Shell's method."""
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


def _y_at(edge: Edge, x: float) -> float:
    if x == edge.x1:
        return edge.y1
    return edge.y0 + (edge.y1 - edge.y0) * ((x - edge.x0) / (edge.x1 - edge.x0))


def _add_edges(path: Path, low: float, high: float, weight: int, edges: Array1, count: int) -> int:
    """Adds a path's edges that reach between x = `low` and `high`. The count includes those that don't fit."""
    x, y, first, last = path
    for at in range(first, last - 1):
        x0 = x[at]
        x1 = x[at + 1]
        if abs(x1 - x0) > 0 and min(x0, x1) < high and max(x0, x1) > low:
            if count < len(edges):
                start, end = (at, at + 1) if x0 < x1 else (at + 1, at)
                edge = edges[count]
                edge.x0 = x[start]
                edge.y0 = y[start]
                edge.x1 = x[end]
                edge.y1 = y[end]
                edge.weight = weight if x0 < x1 else -weight
                edge.side = 0
            count += 1
    return count


def _change_side(edges: Array1, number: int, side: int, x: float, pieces: Array1, places: Array1, count: int) -> int:
    """Gives an edge another side from x on. Adds the piece that ends there, with its place along the path."""
    edge = edges[number]
    if edge.side != 0 and x > edge.since:
        if count < len(pieces):
            start, end = (edge.since, x) if edge.side > 0 else (x, edge.since)
            piece = pieces[count]
            piece.from_x = start
            piece.from_y = _y_at(edge, start)
            piece.to_x = end
            piece.to_y = _y_at(edge, end)
            # Sorting by this puts edges in the path's order, and an edge's pieces in the direction that it runs.
            places[count] = number + (0.4 if edge.weight > 0 else -0.4) * (x - edge.x0) / (edge.x1 - edge.x0)
        count += 1
    edge.side = side
    edge.since = x
    return count


def _first_crossing(edges: Array1, cut_edges: Array1, active: int, here: float, ahead: float) -> tuple[int, float]:
    """Finds the neighbours that cross first before x = `ahead`. Returns the index of the later one, or 0, and the x."""
    upper = 0
    where = math.inf
    for at in range(1, active):
        after = edges[cut_edges[at]].y_next - edges[cut_edges[at - 1]].y_next
        if after < 0:
            before = max(edges[cut_edges[at]].y_here - edges[cut_edges[at - 1]].y_here, 0.0)
            x = here + (ahead - here) * (before / (before - after))
            if x < where:
                upper = at
                where = x
    return upper, min(where, ahead)


def _update_sides(
    edges: Array1, cut_edges: Array1, covered: bool, x: float, pieces: Array1, places: Array1, count: int
) -> int:
    """Sums the winding numbers along the sweep line, to find which edges bound the area from x on."""
    winding = 0
    was_inside = 0
    for at in range(len(cut_edges)):
        winding += edges[cut_edges[at]].weight
        inside = int(winding & (_OTHERS - 1) != 0 and (winding >= _OTHERS) == covered)
        if inside - was_inside != edges[cut_edges[at]].side:
            count = _change_side(edges, cut_edges[at], inside - was_inside, x, pieces, places, count)
        was_inside = inside
    return count


def _sweep_line(work: Workspace, count: int, low: float, high: float, covered: bool) -> int:
    """Sweeps `count` edges from x = `low` to `high`. Returns how many pieces it found, with any that don't fit."""
    edges = work.edges
    pieces = work.pieces
    order = work.order
    cut_edges = work.active
    keys = work.keys
    places = work.keys  # the keys are free again once the edges are sorted
    for number in range(count):
        order[number] = number
        keys[number] = edges[number].x0
    _sort_by(order, keys, count)
    here = low
    admitted = 0
    active = 0
    found = 0
    visits = 0
    while here < high and (active or admitted < count):
        while admitted < count and edges[order[admitted]].x0 <= here:
            number = order[admitted]
            to = active
            height = _y_at(edges[number], here)
            edges[number].y_here = height
            while to and edges[cut_edges[to - 1]].y_here > height:
                cut_edges[to] = cut_edges[to - 1]
                to -= 1
            cut_edges[to] = number
            admitted += 1
            active += 1
        ahead = min(edges[order[admitted]].x0, high) if admitted < count else high
        for at in range(active):
            ahead = min(ahead, edges[cut_edges[at]].x1)
        for at in range(active):
            edges[cut_edges[at]].y_next = _y_at(edges[cut_edges[at]], ahead)

        x = here
        while True:
            visits += active
            if visits > _MOST_VISITS:
                return GAVE_UP
            upper, where = _first_crossing(edges, cut_edges, active, here, ahead)
            if where > x:
                found = _update_sides(edges, cut_edges[:active], covered, x, pieces, places, found)
                x = where
            if not upper:
                break
            cut_edges[upper - 1], cut_edges[upper] = cut_edges[upper], cut_edges[upper - 1]

        kept = 0
        for at in range(active):
            number = cut_edges[at]
            if edges[number].x1 > ahead and ahead < high:
                cut_edges[kept] = number
                edges[number].y_here = edges[number].y_next
                kept += 1
            else:
                found = _change_side(edges, number, 0, ahead, pieces, places, found)
        here = ahead
        active = kept
    return found


def _write_pieces(pieces: Array1, order: Array1, count: int, out: Shapes, shape: int, first: int) -> int:
    """Appends pieces to a shape's path, and returns its end. Pieces are joined where one starts at the last one's x."""
    at = first
    twice_area = 0.0
    box = box_of(out.boxes, shape)
    for number in range(count):
        piece = pieces[order[number]]
        x0 = piece.from_x
        y0 = piece.from_y
        x1 = piece.to_x
        y1 = piece.to_y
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
        twice_area += (x0 - x1) * ((y0 - pieces[0].from_y) + (y1 - pieces[0].from_y))
        box = enclosing_box(box, Box(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)))
    set_box(out.boxes, shape, box)
    out.areas[shape] += max(twice_area / 2, 0.0)
    return at


def _edges_near(item: int, clipping: Clipping, tile: Path, tile_box: Box, edges: Array1) -> tuple[int, float, float]:
    """Collects the edges of a tile, and of the clipping shapes near it. Returns their count and the range to sweep."""
    low, high = (math.inf, -math.inf) if clipping.covered else (tile_box.left, tile_box.right)
    for at in range(clipping.starts[item], clipping.starts[item + 1]):
        other = box_of(clipping.others.boxes, clipping.members[at])
        low = min(low, other.left)
        high = max(high, other.right)
    low = max(low, tile_box.left)
    high = min(high, tile_box.right)
    x = ln.scratch(np.float64, _NEAR)
    y = ln.scratch(np.float64, _NEAR)
    count = _add_edges(tile, low, high, 1, edges, 0)
    for at in range(clipping.starts[item], clipping.starts[item + 1]):
        path = path_of(clipping.others, as_int64(clipping.members[at]), x, y)
        end = path.first if overlap(tile_box, box_of(clipping.others.boxes, clipping.members[at])) else path.last
        while end < path.last:
            _, start, end = tiles.next_tile(path, tile_box, end, tile_box)
            count = _add_edges(Path(path.x, path.y, start, end), low, high, _OTHERS, edges, count)
    return count, low, high


@ln.kernel(lanes=4)
def fill(
    item: int,
    clipping: Clipping,
    out: Shapes,
    progress: Array1[Progress],
    work: Workspace,
) -> None:
    """Clips shape `item`, tile by tile, and writes it to `out`. Paths are filled by the non-zero winding rule.

    Items run in order. Once one runs out of room, it sets `needed` and the rest do nothing.
    """
    state = progress[0]
    if state.needed:
        return
    path = path_of(clipping.shapes, item, ln.scratch(np.float64, _NEAR), ln.scratch(np.float64, _NEAR))
    # For each open node of the tree of tiles: where its header is in the output, and where it ends in the input.
    headers = ln.scratch(np.int64, _DEEPEST)
    ends = ln.scratch(np.int64, _DEEPEST)
    tile_box = box_of(clipping.shapes.boxes, item)
    set_box(out.boxes, item, empty_box())
    out.areas[item] = 0.0
    at = path.first
    to = state.vertices
    depth = 0
    while at < path.last:
        if to + tiles.HEADER * _DEEPEST > len(out.x):
            state.needed = 1
            return
        end = path.last
        while tiles.is_node(path, at, end):
            tile_box = tiles.node_box(path, at)
            end = tiles.node_end(path, at)
            headers[depth] = to
            ends[depth] = end
            depth += 1
            at = at + tiles.HEADER
            to = tiles.open_node(out.x, out.y, to, tile_box)
        count, low, high = _edges_near(item, clipping, Path(path.x, path.y, at, end), tile_box, work.edges)
        if count <= len(work.edges):
            count = _sweep_line(work, count, low, high, clipping.covered)
        if count > len(work.pieces) or to + 3 * count > len(out.x):
            state.needed = count
            return
        for number in range(count):
            work.order[number] = number
        _sort_by(work.order, work.keys, count)
        at = end
        to = _write_pieces(work.pieces, work.order, count, out, item, to)
        while depth and ends[depth - 1] == at:
            depth -= 1
            tiles.close_node(out.y, headers[depth], to)
    set_vertex_range(out.paths, item, state.vertices, to)
    out.bitmask_starts[item] = OFF_GRID
    state.vertices = to
