"""Distances between the outlines of matched objects, as they were drawn."""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Vector
from biolanes.pathology.geometry.kernels.layout import Box, as_int64

SAMPLES = 192
"""Points at equal steps along an outline, for the percentile."""
_TAIL = 10  # the 95th percentile of the samples is the least of this many of the largest
_HALVINGS = 24
_STACK = _HALVINGS + 2
_TOLERANCE = 1e-6

RUN = 64
"""Edges in a run, and runs in a group. Both are counted from the first vertex of all."""


class Outlines(NamedTuple):
    """Closed rings, as `shapes.as_drawn` gives them, with the boxes of their runs and groups if any is long."""

    x: Array1[np.float64]
    y: Array1[np.float64]
    drawn: Array2[np.int32]
    runs: Array2[np.float64]
    groups: Array2[np.float64]


def _squared_distance(x: Vector, y: Vector, dx: Vector, dy: Vector, inverse: Vector) -> Vector:
    """From (x, y) to the segment from the origin to (dx, dy), whose squared length is 1 / inverse."""
    along = ln.minimum(ln.maximum((x * dx + y * dy) * inverse, 0), 1)
    across_x = x - along * dx
    across_y = y - along * dy
    return across_x * across_x + across_y * across_y


def _bounds(shapes: Outlines, first: int, last: int, segment: Box) -> tuple[float, float, float]:
    """The squared distance to edges first..last from each end of a segment, and a bound on that from all its points.

    The distance to one edge is convex along the segment, so it is greatest at an end.
    """
    x0, y0, x1, y1 = segment
    from_start = from_end = bound = ln.splat(math.inf, np.float64)
    for at in range(first, last, ln.count()):
        x = ln.load(shapes.x, at)
        y = ln.load(shapes.y, at)
        dx = ln.load(shapes.x, at + 1) - x
        dy = ln.load(shapes.y, at + 1) - y
        real = (ln.iota(np.int64) < last - at) & (dx == dx)
        inverse = 1 / ln.maximum(dx * dx + dy * dy, 1e-300)
        near = ln.select(real, _squared_distance(x0 - x, y0 - y, dx, dy, inverse), math.inf)
        far = ln.select(real, _squared_distance(x1 - x, y1 - y, dx, dy, inverse), math.inf)
        from_start = ln.minimum(from_start, near)
        from_end = ln.minimum(from_end, far)
        bound = ln.minimum(bound, ln.maximum(near, far))
    return ln.smallest(from_start), ln.smallest(from_end), ln.smallest(bound)


def _gap(box: Array1, segment: Box) -> float:
    """The squared distance from a box to that of a segment."""
    x0, y0, x1, y1 = segment
    dx = max(max(box[0] - max(x0, x1), min(x0, x1) - box[2]), 0.0)
    dy = max(max(box[1] - max(y0, y1), min(y0, y1) - box[3]), 0.0)
    return dx * dx + dy * dy


def _search(shapes: Outlines, shape: int, segment: Box, worst: float, hint: int) -> tuple[float, float, int]:
    """As `_bounds` for a whole outline, but with the farther end alone, and then the run that gave the bound.

    The run `hint` is tried first. If it shows that the segment is within `worst`, the distance is given as 0.
    """
    first = as_int64(shapes.drawn[shape, 0])
    last = shapes.drawn[shape, 1] - 1
    if not len(shapes.runs):
        start, end, bound = _bounds(shapes, first, last, segment)
        return max(start, end), bound, hint
    start, end, bound = _bounds(shapes, max(hint * RUN, first), min(hint * RUN + RUN, last), segment)
    run = first // RUN
    while run * RUN < last and bound > worst:
        if (run % RUN == 0 or run == first // RUN) and _gap(shapes.groups[run // RUN], segment) > bound:
            run += RUN - run % RUN
            continue
        if _gap(shapes.runs[run], segment) <= bound:
            found = _bounds(shapes, max(run * RUN, first), min(run * RUN + RUN, last), segment)
            hint = run if found[2] < bound else hint
            start = min(start, found[0])
            end = min(end, found[1])
            bound = min(bound, found[2])
        run += 1
    return max(start, end) if bound > worst else 0.0, bound, hint


def _farthest(a: Outlines, b: Outlines, item: int, worst: float) -> float:
    """Raises a squared distance to the greatest from a's outline to b's, halving the edges that might exceed it."""
    ends = ln.scratch(np.float64, _STACK)
    hint = b.drawn[item, 0] // RUN
    for at in range(a.drawn[item, 0], a.drawn[item, 1] - 1):
        x = a.x[at]
        y = a.y[at]
        dx = a.x[at + 1] - a.x[at]
        dy = a.y[at + 1] - a.y[at]
        start = 0.0
        ends[0] = 1.0
        depth = 0 if math.isnan(dx) else 1
        while depth:
            end = ends[depth - 1]
            segment = x + start * dx, y + start * dy, x + end * dx, y + end * dy
            found, bound, hint = _search(b, item, segment, worst, hint)
            worst = max(worst, found)
            slack = _TOLERANCE * (abs(dx) + abs(dy))
            if ln.sqrt(bound) > ln.sqrt(worst) + slack and end - start > 0.5**_HALVINGS:
                ends[depth] = (start + end) / 2
                depth += 1
            else:
                start = end
                depth = depth - 1
    return worst


def _length(shapes: Outlines, at: int) -> float:
    dx = shapes.x[at + 1] - shapes.x[at]
    dy = shapes.y[at + 1] - shapes.y[at]
    return 0.0 if math.isnan(dx) else ln.sqrt(dx * dx + dy * dy)


def _percentile(a: Outlines, b: Outlines, item: int) -> float:
    """The 95th percentile of the squared distance from a's outline to b's."""
    x = ln.scratch(np.float64, SAMPLES)
    y = ln.scratch(np.float64, SAMPLES)
    least = ln.scratch(np.float64, SAMPLES)
    step = 0.0
    for at in range(a.drawn[item, 0], a.drawn[item, 1] - 1):
        step += _length(a, at) / SAMPLES
    sample = 0
    ahead = step / 2
    for at in range(a.drawn[item, 0], a.drawn[item, 1] - 1):
        length = _length(a, at)
        while ahead < length and sample < SAMPLES:
            x[sample] = a.x[at] + (a.x[at + 1] - a.x[at]) * (ahead / length)
            y[sample] = a.y[at] + (a.y[at + 1] - a.y[at]) * (ahead / length)
            least[sample] = math.inf
            sample = sample + 1
            ahead = ahead + step
        ahead -= length
    for at in range(b.drawn[item, 0], b.drawn[item, 1] - 1):
        dx = b.x[at + 1] - b.x[at]
        dy = b.y[at + 1] - b.y[at]
        inverse = 1 / max(dx * dx + dy * dy, 1e-300)
        for first in range(0, 0 if math.isnan(dx) else SAMPLES, ln.count()):
            to_edge = _squared_distance(ln.load(x, first) - b.x[at], ln.load(y, first) - b.y[at], dx, dy, inverse)
            ln.store(least, first, ln.minimum(ln.load(least, first), to_edge))
    return _largest(least, _TAIL)


def _largest(values: Array1, rank: int) -> float:
    """The least of the `rank` largest values."""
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
def hausdorff(item: int, a: Outlines, b: Outlines, out: Array2[np.float64]) -> None:
    """The Hausdorff distance, and the larger of the two directions' 95th percentiles."""
    percentile = 0.0
    for turn in range(2):
        percentile = max(percentile, _percentile(b if turn else a, a if turn else b, item))
    worst = percentile
    for turn in range(2):
        worst = _farthest(b if turn else a, a if turn else b, item, worst)
    out[item, 0] = ln.sqrt(worst)
    out[item, 1] = ln.sqrt(percentile)
