"""The area that each pair of shapes shares, by the method that suits the pair.

Every kernel takes `pairs`, an (n, 2) array of objects of `a` and of `b`, does row `chosen[item]`, and writes that
element of `out`.
"""

import math
from typing import Any

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work2
from biolanes.pathology.geometry.kernels.edge_sum import edge_sum, rounding
from biolanes.pathology.geometry.kernels.layout import OFF_GRID, ROW_BITS, SHORT, Box, Path, Shapes
from biolanes.pathology.geometry.kernels.packing import path_of
from biolanes.pathology.geometry.kernels.tiles import box_at, next_tile, overlap

BITMASK, PIXELBOX, EDGES, INDEX = range(4)

STACK_DEPTH = 96
"""Each sampling box on the stack is half of the one before, and a coordinate has 41 bits."""
_PIXELS_PER_CORNER = 16
"""Outlines with longer straight edges than this are quicker by their edges than by their pixels."""
_OUTSIDE = 0
_INSIDE = 1
_UNSETTLED = 2


def _common_box(a: Any, b: Any) -> Box:
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])


def _fetch_ahead(shapes: Shapes, soon: int, later: int) -> None:
    """Pairs come in the order of the slide, and shapes in that of the file, so the processor can't foresee them."""
    ln.prefetch(shapes.paths, (later, 0))
    ln.prefetch(shapes.boxes, (later, 0))
    ln.prefetch(shapes.areas, later)
    first = shapes.paths[soon, 0]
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
    """Also raises `longest[method]` to the most vertices of any path that it meets."""
    i = pairs[item, 0]
    j = pairs[item, 1]
    in_a = a.paths[i, 1] - a.paths[i, 0]
    in_b = b.paths[j, 1] - b.paths[j, 0]
    method = INDEX if max(in_a, in_b) > SHORT else EDGES
    if min(a.bitmask_starts[i], b.bitmask_starts[j]) >= 0:
        method = BITMASK
    elif method == EDGES and a.bitmask_starts[i] != OFF_GRID and b.bitmask_starts[j] != OFF_GRID:
        left, top, right, bottom = _common_box(a.boxes[i], b.boxes[j])
        if right - left + bottom - top <= _PIXELS_PER_CORNER * min(in_a, in_b):
            method = PIXELBOX
    methods[item] = method
    longest[method] = max(longest[method], max(in_a, in_b))


@ln.kernel(lanes=np.uint64)
def bitmask_areas(
    item: int, a: Shapes, b: Shapes, pairs: Array2[np.int32], chosen: Array1[np.int64], out: Array1[np.float64]
) -> None:
    """Counts the bits that two bitmasks share, with a row in each lane."""
    pair = chosen[item]
    i = pairs[pair, 0]
    j = pairs[pair, 1]
    box_a = a.boxes[i]
    box_b = b.boxes[j]
    pixels = ln.splat(0, np.uint64)
    if overlap(box_a, box_b):
        left, top, _, bottom = _common_box(box_a, box_b)
        in_a = a.bitmask_starts[i] + int(top - box_a[1])
        in_b = b.bitmask_starts[j] + int(top - box_b[1])
        height = int(bottom - top)
        for row in range(0, height, ln.count()):
            of_a = ln.load(a.rows, in_a + row) >> int(left - box_a[0])
            of_b = ln.load(b.rows, in_b + row) >> int(left - box_b[0])
            pixels += ln.select(ln.iota(np.int64) < height - row, ln.count_ones(of_a & of_b), 0)
    out[pair] = ln.total(pixels)


@ln.kernel(lanes=np.float64)
def edge_areas(
    item: int,
    a: Shapes,
    b: Shapes,
    pairs: Array2[np.int32],
    chosen: Array1[np.int64],
    out: Array1[np.float64],
    table: Work2[np.float64],
    near: Work2[np.float64],
) -> None:
    """The edge-pair sum, of each two tiles that meet.

    `table` is (TABLE_ROWS, the longest path + PADDING), and `near` is (4, SHORT + PADDING).
    """
    soon = chosen[min(item + 3, len(chosen) - 1)]
    later = chosen[min(item + 8, len(chosen) - 1)]
    _fetch_ahead(a, pairs[soon, 0], pairs[later, 0])
    _fetch_ahead(b, pairs[soon, 1], pairs[later, 1])
    pair = chosen[item]
    i = pairs[pair, 0]
    j = pairs[pair, 1]
    box_a = box_at(a.boxes[i], 0)
    box_b = box_at(b.boxes[j], 0)
    area = 0.0
    noise = 0.0
    if overlap(box_a, box_b):
        p = path_of(a, i, near[0], near[1])
        q = path_of(b, j, near[2], near[3])
        p_end = p[2]
        while p_end < p[3]:
            own, p_start, p_end = next_tile(p, box_a, p_end, box_b)
            q_end = q[2] if p_start < p_end else q[3]
            while q_end < q[3]:
                other, q_start, q_end = next_tile(q, box_b, q_end, own)
                if q_start < q_end:
                    origin = max(own[0], other[0]), max(own[1], other[1])
                    of_p = (p[0], p[1], p_start, p_end)
                    of_q = (q[0], q[1], q_start, q_end)
                    part, magnitude = edge_sum(of_p, of_q, origin, table)
                    area = area + part
                    noise = noise + rounding(magnitude, own, other)
    smaller = min(a.areas[i], b.areas[j])
    out[pair] = 0.0 if area <= noise else smaller if abs(area - smaller) <= noise else area


def _gather(path: Path, box: Box, x: Array1, y: Array1) -> int:
    """Writes the tiles that reach into a box, and returns their length. A path that is there already stays."""
    ln.sync()
    length = 0
    end = path[2]
    while end < path[3]:
        _, start, end = next_tile(path, box, end, box)
        if length and start < end:
            x[length] = math.nan
            y[length] = math.nan
            length = length + 1
        for at in range(start, end):
            x[length] = path[0][at]
            y[length] = path[1][at]
            length = length + 1
    return length


def _position(x: Array1, y: Array1, length: int, box: Box) -> int:
    """Where a sampling box lies: unsettled if an edge passes through it, and otherwise as its first pixel does."""
    crossings = 0
    for at in range(0, length - 1, ln.count()):
        x0 = ln.load(x, at)
        y0 = ln.load(y, at)
        x1 = ln.load(x, at + 1)
        y1 = ln.load(y, at + 1)
        real = (ln.iota(np.int64) < length - 1 - at) & (x0 == x0) & (x1 == x1)
        left = ln.minimum(x0, x1)
        top = ln.minimum(y0, y1)
        right = ln.maximum(x0, x1)
        bottom = ln.maximum(y0, y1)
        if ln.any_of(real & (left < box[2]) & (right > box[0]) & (top < box[3]) & (bottom > box[1])):
            return _UNSETTLED
        crossings += ln.total(real & (left <= box[0]) & (right > box[0]) & (y0 <= box[1]))
    return _INSIDE if crossings & 1 else _OUTSIDE


def _test_pixels(x: Array1, y: Array1, length: int, box: Box, rows: Array1) -> None:
    """The bitmask of a box of up to ROW_BITS a side: a pixel is inside if an odd number of edges lie above it."""
    ln.sync()
    for row in range(0, 64, ln.count()):
        ln.store(rows, row, ln.splat(0, np.int64))
    ln.sync()
    for at in range(length - 1):
        if y[at] < box[3] and abs(x[at + 1] - x[at]) > 0:
            start = min(max(x[at], box[0]), box[2])
            end = min(max(x[at + 1], box[0]), box[2])
            rows[int(max(y[at] - box[1], 0.0))] ^= ((1 << int(start - box[0])) - 1) ^ ((1 << int(end - box[0])) - 1)
    for row in range(1, int(box[3] - box[1])):
        rows[row] ^= rows[row - 1]


def _push(stack: Array2, depth: int, left: float, top: float, right: float, bottom: float) -> int:
    stack[depth, 0] = left
    stack[depth, 1] = top
    stack[depth, 2] = right
    stack[depth, 3] = bottom
    return depth + 1


def _middle(start: float, end: float) -> float:
    """Where to halve a side so that the last boxes are full."""
    return start + ROW_BITS * ln.floor((end - start + 2 * ROW_BITS - 1) / (2 * ROW_BITS))


@ln.kernel(lanes=np.float64)
def pixelbox_areas(
    item: int,
    a: Shapes,
    b: Shapes,
    pairs: Array2[np.int32],
    chosen: Array1[np.int64],
    out: Array1[np.float64],
    near: Work2[np.float64],
    stack: Work2[np.float64],
    masks: Work2[np.int64],
) -> None:
    """PixelBox (Wang et al. 2012), for outlines along pixel edges.

    A sampling box that is inside both shapes counts whole, and one that is outside either counts nothing. Any other is
    halved until it is small, and then its pixels are tested. `stack` is (STACK_DEPTH, 4) and `masks` is (2, 64).
    """
    pair = chosen[item]
    i = pairs[pair, 0]
    j = pairs[pair, 1]
    area = 0.0
    depth = 0
    if overlap(a.boxes[i], b.boxes[j]):
        left, top, right, bottom = _common_box(a.boxes[i], b.boxes[j])
        depth = _push(stack, 0, left, top, right, bottom)
    while depth:
        depth -= 1
        box = left, top, right, bottom = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
        in_a = _gather(path_of(a, i, near[0], near[1]), box, near[0], near[1])
        in_b = _gather(path_of(b, j, near[2], near[3]), box, near[2], near[3])
        to_a = _position(near[0], near[1], in_a, box)
        to_b = _position(near[2], near[3], in_b, box)
        if to_a == _OUTSIDE or to_b == _OUTSIDE:
            continue
        if to_a == _INSIDE and to_b == _INSIDE:
            area += (right - left) * (bottom - top)
        elif max(right - left, bottom - top) <= ROW_BITS:
            _test_pixels(near[0], near[1], in_a, box, masks[0])
            _test_pixels(near[2], near[3], in_b, box, masks[1])
            for row in range(0, int(bottom - top), ln.count()):
                shared = ln.count_ones(ln.load(masks, (0, row)) & ln.load(masks, (1, row)))
                area += ln.total(ln.select(ln.iota(np.int64) < int(bottom - top) - row, shared, 0))
        elif right - left > bottom - top:
            middle = _middle(left, right)
            depth = _push(stack, _push(stack, depth, left, top, middle, bottom), middle, top, right, bottom)
        else:
            middle = _middle(top, bottom)
            depth = _push(stack, _push(stack, depth, left, top, right, middle), left, middle, right, bottom)
    out[pair] = area
