"""Distances between the outlines of matched objects, as they were drawn."""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Vector
from biolanes.pathology.geometry.kernels.layout import Box, box_of, vertex_range

SAMPLES = 192
"""How many points are taken at equal steps along an outline, for the percentile."""
_TAIL = 10  # the 95th percentile of the samples is the least of this many of the largest
_HALVINGS = 24
_STACK = _HALVINGS + 2
_TOLERANCE = 1e-6

CHAIN = 64
"""How many edges make a chain, and how many chains make a group. Both are counted from vertex 0 of the arrays."""


class Outlines(NamedTuple):
    """Closed rings, as `shapes.as_drawn` gives them. Chains and groups have boxes only if some ring is long."""

    x: Array1[np.float64]
    y: Array1[np.float64]
    drawn: Array2[np.int32]
    chain_boxes: Array2[np.float64]
    group_boxes: Array2[np.float64]


class _Segment(NamedTuple):
    """Part of an edge."""

    x0: float
    y0: float
    x1: float
    y1: float


def _squared_distance(x: Vector, y: Vector, dx: Vector, dy: Vector, inverse: Vector) -> Vector:
    """Measures from (x, y) to the segment from the origin to (dx, dy), whose squared length is 1 / inverse."""
    along = ln.minimum(ln.maximum((x * dx + y * dy) * inverse, 0), 1)
    across_x = x - along * dx
    across_y = y - along * dy
    return across_x * across_x + across_y * across_y


def _edge_range(shapes: Outlines, shape: int) -> tuple[int, int]:
    first, last = vertex_range(shapes.drawn, shape)
    return first, last - 1


def _chain_distances(shapes: Outlines, first: int, last: int, segment: _Segment) -> tuple[float, float, float]:
    """Returns squared distances to a range of edges: from each end of a segment, and a bound for all its points.

    The distance to one edge is convex along the segment, so it is greatest at an end.
    """
    x0, y0, x1, y1 = segment
    from_start = from_end = bound = ln.splat(math.inf, np.float64)
    for at in range(first, last, ln.count()):
        x = ln.load(shapes.x, at)
        y = ln.load(shapes.y, at)
        dx = ln.load(shapes.x, at + 1) - x
        dy = ln.load(shapes.y, at + 1) - y
        valid = (ln.iota(np.int64) < last - at) & (dx == dx)
        inverse = 1 / ln.maximum(dx * dx + dy * dy, 1e-300)
        near = ln.select(valid, _squared_distance(x0 - x, y0 - y, dx, dy, inverse), math.inf)
        far = ln.select(valid, _squared_distance(x1 - x, y1 - y, dx, dy, inverse), math.inf)
        from_start = ln.minimum(from_start, near)
        from_end = ln.minimum(from_end, far)
        bound = ln.minimum(bound, ln.maximum(near, far))
    return ln.smallest(from_start), ln.smallest(from_end), ln.smallest(bound)


def _box_distance(box: Box, segment: _Segment) -> float:
    """Returns the squared distance between a box and a segment's bounding box."""
    x0, y0, x1, y1 = segment
    dx = max(max(box.left - max(x0, x1), min(x0, x1) - box.right), 0.0)
    dy = max(max(box.top - max(y0, y1), min(y0, y1) - box.bottom), 0.0)
    return dx * dx + dy * dy


def _outline_distances(
    shapes: Outlines, shape: int, segment: _Segment, worst: float, hint: int
) -> tuple[float, float, int]:
    """Returns the squared distance to an outline from a segment's farther end, the bound, and the chain that gave it.

    The chain `hint` is tried first. If the whole segment proves to be within `worst`, the distance is given as 0.
    """
    first, last = _edge_range(shapes, shape)
    if not len(shapes.chain_boxes):
        start, end, bound = _chain_distances(shapes, first, last, segment)
        return max(start, end), bound, hint
    start, end, bound = _chain_distances(shapes, max(hint * CHAIN, first), min(hint * CHAIN + CHAIN, last), segment)
    chain = first // CHAIN
    while chain * CHAIN < last and bound > worst:
        if (chain % CHAIN == 0 or chain == first // CHAIN) and _box_distance(
            box_of(shapes.group_boxes, chain // CHAIN), segment
        ) > bound:
            chain += CHAIN - chain % CHAIN
            continue
        if _box_distance(box_of(shapes.chain_boxes, chain), segment) <= bound:
            from_start, from_end, chain_bound = _chain_distances(
                shapes, max(chain * CHAIN, first), min(chain * CHAIN + CHAIN, last), segment
            )
            hint = chain if chain_bound < bound else hint
            start = min(start, from_start)
            end = min(end, from_end)
            bound = min(bound, chain_bound)
        chain += 1
    return max(start, end) if bound > worst else 0.0, bound, hint


def _directed_hausdorff(a: Outlines, b: Outlines, item: int, worst: float) -> float:
    """Raises the squared distance `worst` to the greatest from any point of a's outline to b's outline.

    This is branch and bound: an edge is halved for as long as some point on it might exceed `worst`.
    """
    ends = ln.scratch(np.float64, _STACK)
    b_first, _ = _edge_range(b, item)
    a_first, a_last = _edge_range(a, item)
    hint = b_first // CHAIN
    for at in range(a_first, a_last):
        x = a.x[at]
        y = a.y[at]
        dx = a.x[at + 1] - a.x[at]
        dy = a.y[at + 1] - a.y[at]
        start = 0.0
        ends[0] = 1.0
        depth = 0 if math.isnan(dx) else 1
        while depth:
            end = ends[depth - 1]
            segment = _Segment(x + start * dx, y + start * dy, x + end * dx, y + end * dy)
            found, bound, hint = _outline_distances(b, item, segment, worst, hint)
            worst = max(worst, found)
            slack = _TOLERANCE * (abs(dx) + abs(dy))
            if ln.sqrt(bound) > ln.sqrt(worst) + slack and end - start > 0.5**_HALVINGS:
                ends[depth] = (start + end) / 2
                depth += 1
            else:
                start = end
                depth -= 1
    return worst


def _edge_length(shapes: Outlines, at: int) -> float:
    dx = shapes.x[at + 1] - shapes.x[at]
    dy = shapes.y[at + 1] - shapes.y[at]
    return 0.0 if math.isnan(dx) else ln.sqrt(dx * dx + dy * dy)


def _percentile(a: Outlines, b: Outlines, item: int) -> float:
    """Returns the 95th percentile of the squared distance from a's outline to b's."""
    x = ln.scratch(np.float64, SAMPLES)
    y = ln.scratch(np.float64, SAMPLES)
    least = ln.scratch(np.float64, SAMPLES)
    a_first, a_last = _edge_range(a, item)
    b_first, b_last = _edge_range(b, item)
    step = 0.0
    for at in range(a_first, a_last):
        step += _edge_length(a, at) / SAMPLES
    sample = 0
    ahead = step / 2
    for at in range(a_first, a_last):
        length = _edge_length(a, at)
        while ahead < length and sample < SAMPLES:
            x[sample] = a.x[at] + (a.x[at + 1] - a.x[at]) * (ahead / length)
            y[sample] = a.y[at] + (a.y[at + 1] - a.y[at]) * (ahead / length)
            least[sample] = math.inf
            sample += 1
            ahead += step
        ahead -= length
    for at in range(b_first, b_last):
        dx = b.x[at + 1] - b.x[at]
        dy = b.y[at + 1] - b.y[at]
        inverse = 1 / max(dx * dx + dy * dy, 1e-300)
        for first in range(0, 0 if math.isnan(dx) else SAMPLES, ln.count()):
            to_edge = _squared_distance(ln.load(x, first) - b.x[at], ln.load(y, first) - b.y[at], dx, dy, inverse)
            ln.store(least, first, ln.minimum(ln.load(least, first), to_edge))
    return _kth_largest(least, _TAIL)


def _kth_largest(values: Array1, rank: int) -> float:
    """Returns the least of the `rank` largest among SAMPLES values."""
    ceiling = math.inf
    for _ in range(rank):
        below = ln.splat(0, np.float64)
        for first in range(0, SAMPLES, ln.count()):
            below = ln.maximum(below, ln.select(ln.load(values, first) < ceiling, ln.load(values, first), 0))
        ceiling = ln.largest(below)
        reaching = 0
        for first in range(0, SAMPLES, ln.count()):
            reaching += ln.total(ln.load(values, first) >= ceiling)
        if reaching >= rank:
            break
    return ceiling


@ln.kernel(lanes=8)
def hausdorff(
    item: int, a: Outlines, b: Outlines, distances: Array1[np.float64], percentiles: Array1[np.float64]
) -> None:
    """Measures outline `item` of `a` against that of `b`, in the units of their coordinates.

        H(A, B) = max(h(A, B), h(B, A)),    h(A, B) = max over p on A of (min over q on B of |p - q|)

    The percentile has the 95th percentile over p in place of the maximum.
    """
    percentile = 0.0
    for reverse in range(2):
        percentile = max(percentile, _percentile(b if reverse else a, a if reverse else b, item))
    worst = percentile
    for reverse in range(2):
        worst = _directed_hausdorff(b if reverse else a, a if reverse else b, item, worst)
    distances[item] = ln.sqrt(worst)
    percentiles[item] = ln.sqrt(percentile)
