"""The area that each pair of shapes shares, by the method that suits the pair.

`pairs` is an (n, 2) array of indices into `a` and into `b`. Each area kernel takes the pair in row `chosen[item]`, and
writes its area to the same element of `out`.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1, Work2
from biolanes.pathology.geometry.kernels.edge_sum import EdgeTable, edge_sum, rounding_bound
from biolanes.pathology.geometry.kernels.layout import (
    OFF_GRID,
    PADDING,
    ROW_BITS,
    SHORT,
    Box,
    Path,
    Shapes,
    box_of,
    common_box,
    overlap,
    set_box,
    vertex_range,
)
from biolanes.pathology.geometry.kernels.packing import path_of
from biolanes.pathology.geometry.kernels.tiles import next_tile

BITMASK, PIXELBOX, EDGES, INDEX = range(4)

_STACK_DEPTH = 96
"""Each sampling box on the stack is half of the one before, and a coordinate has 41 bits."""
_PIXELS_PER_CORNER = 16
"""Outlines with longer straight edges than this are quicker by their edges than by their pixels."""

# Where a sampling box lies in relation to a shape
_OUTSIDE = 0
_INSIDE = 1
_CROSSED = 2


class PathBuffer(NamedTuple):
    """Room for one path's vertices."""

    x: Work1[np.float64]
    y: Work1[np.float64]

    @classmethod
    def sized(cls, length: int) -> Self:
        return cls(x=ln.work(length), y=ln.work(length))


def _padded_length(longest: int) -> int:
    """Rounds a length up, so that workspaces come in few sizes and their arrays start on different cache sets."""
    return -(-max(longest, SHORT) // PADDING) * PADDING + PADDING + 8


class EdgeWorkspace(NamedTuple):
    """What `edge_areas` needs for one pair."""

    table: EdgeTable
    a: PathBuffer  # for a packed path
    b: PathBuffer

    @classmethod
    def sized(cls, longest: int) -> Self:
        """For paths of up to `longest` vertices."""
        buffer = PathBuffer.sized(SHORT + PADDING)
        return cls(table=EdgeTable.sized(_padded_length(longest)), a=buffer, b=buffer)


class PixelBoxWorkspace(NamedTuple):
    """What `pixelbox_areas` needs for one pair."""

    a: PathBuffer  # for the tiles near a sampling box
    b: PathBuffer
    stack: Work2[np.float64]  # of sampling boxes
    rows_a: Work1[np.int64]  # the bitmask of a sampling box
    rows_b: Work1[np.int64]

    @classmethod
    def sized(cls, longest: int) -> Self:
        """For paths of up to `longest` vertices."""
        buffer = PathBuffer.sized(_padded_length(longest))
        return cls(a=buffer, b=buffer, stack=ln.work(_STACK_DEPTH, 4), rows_a=ln.work(64), rows_b=ln.work(64))


def _vertex_count(shapes: Shapes, shape: int) -> int:
    first, last = vertex_range(shapes.paths, shape)
    return last - first


def _prefetch(shapes: Shapes, soon: int, later: int) -> None:
    """Prefetches two coming shapes. Loads are scattered, because pairs are not in the order of the file."""
    ln.prefetch(shapes.paths, (later, 0))
    ln.prefetch(shapes.boxes, (later, 0))
    ln.prefetch(shapes.areas, later)
    first, _ = vertex_range(shapes.paths, soon)
    if shapes.packed[soon]:
        for line in range(3):
            ln.prefetch(shapes.codes, first + 16 * line)
    else:
        for line in range(5):
            ln.prefetch(shapes.x, first + 8 * line)
            ln.prefetch(shapes.y, first + 8 * line)


@ln.kernel()
def choose_methods(
    item: int, a: Shapes, b: Shapes, pairs: Array2[np.int32], methods: Array1[np.uint8], longest: Array1[np.int64]
) -> None:
    """Chooses the method for pair `item`, and raises `longest[method]` to the length of its longer path."""
    i = pairs[item, 0]
    j = pairs[item, 1]
    vertices_a = _vertex_count(a, i)
    vertices_b = _vertex_count(b, j)
    method = INDEX if max(vertices_a, vertices_b) > SHORT else EDGES
    if min(a.bitmask_starts[i], b.bitmask_starts[j]) >= 0:
        method = BITMASK
    elif method == EDGES and a.bitmask_starts[i] != OFF_GRID and b.bitmask_starts[j] != OFF_GRID:
        left, top, right, bottom = common_box(box_of(a.boxes, i), box_of(b.boxes, j))
        if right - left + bottom - top <= _PIXELS_PER_CORNER * min(vertices_a, vertices_b):
            method = PIXELBOX
    methods[item] = method
    longest[method] = max(longest[method], max(vertices_a, vertices_b))


@ln.kernel(lanes=np.uint64)
def bitmask_areas(
    item: int, a: Shapes, b: Shapes, pairs: Array2[np.int32], chosen: Array1[np.int64], out: Array1[np.float64]
) -> None:
    """Counts the pixels that two bitmasks share: the sum over rows of popcount(a & b), with a row in each lane."""
    pair = chosen[item]
    i = pairs[pair, 0]
    j = pairs[pair, 1]
    box_a = box_of(a.boxes, i)
    box_b = box_of(b.boxes, j)
    pixels = ln.splat(0, np.uint64)
    if overlap(box_a, box_b):
        left, top, _, bottom = common_box(box_a, box_b)
        first_a = a.bitmask_starts[i] + int(top - box_a.top)
        first_b = b.bitmask_starts[j] + int(top - box_b.top)
        height = int(bottom - top)
        for row in range(0, height, ln.count()):
            rows_a = ln.load(a.rows, first_a + row) >> int(left - box_a.left)
            rows_b = ln.load(b.rows, first_b + row) >> int(left - box_b.left)
            pixels += ln.select(ln.iota(np.int64) < height - row, ln.count_ones(rows_a & rows_b), 0)
    out[pair] = ln.total(pixels)


@ln.kernel(lanes=np.float64)
def edge_areas(
    item: int,
    a: Shapes,
    b: Shapes,
    pairs: Array2[np.int32],
    chosen: Array1[np.int64],
    out: Array1[np.float64],
    work: EdgeWorkspace,
) -> None:
    """Adds up `edge_sum` over every tile of one path and every tile of the other that overlap.

    An area within the rounding error of 0, or of the smaller shape's area, is set to exactly that.
    """
    soon = chosen[min(item + 3, len(chosen) - 1)]
    later = chosen[min(item + 8, len(chosen) - 1)]
    _prefetch(a, pairs[soon, 0], pairs[later, 0])
    _prefetch(b, pairs[soon, 1], pairs[later, 1])
    pair = chosen[item]
    i = pairs[pair, 0]
    j = pairs[pair, 1]
    box_a = box_of(a.boxes, i)
    box_b = box_of(b.boxes, j)
    area = 0.0
    error_bound = 0.0
    if overlap(box_a, box_b):
        p = path_of(a, i, work.a.x, work.a.y)
        q = path_of(b, j, work.b.x, work.b.y)
        p_end = p.first
        while p_end < p.last:
            p_box, p_start, p_end = next_tile(p, box_a, p_end, box_b)
            q_end = q.first if p_start < p_end else q.last
            while q_end < q.last:
                q_box, q_start, q_end = next_tile(q, box_b, q_end, p_box)
                if q_start < q_end:
                    common = common_box(p_box, q_box)
                    p_tile = Path(p.x, p.y, p_start, p_end)
                    q_tile = Path(q.x, q.y, q_start, q_end)
                    part, magnitude = edge_sum(p_tile, q_tile, common.left, common.top, work.table)
                    area += part
                    error_bound += rounding_bound(magnitude, p_box, q_box)
    smaller = min(a.areas[i], b.areas[j])
    if area <= error_bound:
        area = 0.0
    elif abs(area - smaller) <= error_bound:
        area = smaller
    out[pair] = area


def _copy_near(path: Path, box: Box, x: Array1, y: Array1) -> int:
    """Copies the tiles that overlap a box into x and y, and returns their length. The path may be there already."""
    ln.sync()
    length = 0
    end = path.first
    while end < path.last:
        _, start, end = next_tile(path, box, end, box)
        if length and start < end:
            x[length] = math.nan
            y[length] = math.nan
            length += 1
        for at in range(start, end):
            x[length] = path.x[at]
            y[length] = path.y[at]
            length += 1
    return length


def _classify_box(x: Array1, y: Array1, length: int, box: Box) -> int:
    """Returns _CROSSED if an edge passes through a sampling box, and otherwise where its first pixel lies."""
    crossings = 0
    for at in range(0, length - 1, ln.count()):
        x0 = ln.load(x, at)
        y0 = ln.load(y, at)
        x1 = ln.load(x, at + 1)
        y1 = ln.load(y, at + 1)
        valid = (ln.iota(np.int64) < length - 1 - at) & (x0 == x0) & (x1 == x1)
        left = ln.minimum(x0, x1)
        top = ln.minimum(y0, y1)
        right = ln.maximum(x0, x1)
        bottom = ln.maximum(y0, y1)
        if ln.any_of(valid & (left < box.right) & (right > box.left) & (top < box.bottom) & (bottom > box.top)):
            return _CROSSED
        crossings += ln.total(valid & (left <= box.left) & (right > box.left) & (y0 <= box.top))
    return _INSIDE if crossings & 1 else _OUTSIDE


def _rasterise_box(x: Array1, y: Array1, length: int, box: Box, rows: Array1) -> None:
    """Writes the bitmask of a box of up to ROW_BITS a side, by the parity of the edges above each pixel."""
    ln.sync()
    for row in range(0, 64, ln.count()):
        ln.store(rows, row, ln.splat(0, np.int64))
    ln.sync()
    for at in range(length - 1):
        if y[at] < box.bottom and abs(x[at + 1] - x[at]) > 0:
            start = min(max(x[at], box.left), box.right)
            end = min(max(x[at + 1], box.left), box.right)
            before_start = (1 << int(start - box.left)) - 1
            before_end = (1 << int(end - box.left)) - 1
            rows[int(max(y[at] - box.top, 0.0))] ^= before_start ^ before_end
    for row in range(1, int(box.bottom - box.top)):
        rows[row] ^= rows[row - 1]


def _push(stack: Array2, depth: int, box: Box) -> int:
    set_box(stack, depth, box)
    return depth + 1


def _middle(start: float, end: float) -> float:
    """Returns where to halve a side, such that the smallest boxes are as full as they can be."""
    return start + ROW_BITS * ln.floor((end - start + 2 * ROW_BITS - 1) / (2 * ROW_BITS))


@ln.kernel(lanes=np.float64)
def pixelbox_areas(
    item: int,
    a: Shapes,
    b: Shapes,
    pairs: Array2[np.int32],
    chosen: Array1[np.int64],
    out: Array1[np.float64],
    work: PixelBoxWorkspace,
) -> None:
    """Computes the shared area of outlines along pixel edges, by PixelBox (Wang et al. 2012).

    A sampling box that lies inside both shapes counts whole, and one that lies outside either counts nothing. Any other
    box is halved until it fits a bitmask, and then its pixels are counted.
    """
    pair = chosen[item]
    i = pairs[pair, 0]
    j = pairs[pair, 1]
    area = 0.0
    depth = 0
    if overlap(box_of(a.boxes, i), box_of(b.boxes, j)):
        depth = _push(work.stack, 0, common_box(box_of(a.boxes, i), box_of(b.boxes, j)))
    while depth:
        depth -= 1
        box = box_of(work.stack, depth)
        left, top, right, bottom = box
        length_a = _copy_near(path_of(a, i, work.a.x, work.a.y), box, work.a.x, work.a.y)
        length_b = _copy_near(path_of(b, j, work.b.x, work.b.y), box, work.b.x, work.b.y)
        place_a = _classify_box(work.a.x, work.a.y, length_a, box)
        place_b = _classify_box(work.b.x, work.b.y, length_b, box)
        if place_a == _OUTSIDE or place_b == _OUTSIDE:
            continue
        if place_a == _INSIDE and place_b == _INSIDE:
            area += (right - left) * (bottom - top)
        elif max(right - left, bottom - top) <= ROW_BITS:
            _rasterise_box(work.a.x, work.a.y, length_a, box, work.rows_a)
            _rasterise_box(work.b.x, work.b.y, length_b, box, work.rows_b)
            for row in range(0, int(bottom - top), ln.count()):
                shared = ln.count_ones(ln.load(work.rows_a, row) & ln.load(work.rows_b, row))
                area += ln.total(ln.select(ln.iota(np.int64) < int(bottom - top) - row, shared, 0))
        elif right - left > bottom - top:
            middle = _middle(left, right)
            depth = _push(work.stack, depth, Box(left, top, middle, bottom))
            depth = _push(work.stack, depth, Box(middle, top, right, bottom))
        else:
            middle = _middle(top, bottom)
            depth = _push(work.stack, depth, Box(left, top, right, middle))
            depth = _push(work.stack, depth, Box(left, middle, right, bottom))
    out[pair] = area
