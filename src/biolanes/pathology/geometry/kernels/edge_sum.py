"""The area that two paths share, as a sum over pairs of edges.

With s = 1 for an edge that runs to the right and -1 for one that runs to the left,

    area(P and Q) = - sum over e in P, f in Q of  s_e s_f  integral of max(y_e - y_f, 0) dx

over the x that both edges span. There are no crossings to order and no cases for holes, parts or shared edges. A vector
holds consecutive edges of Q, which lie close together, and meets only those edges of P that reach into its x range.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Vector, Work1
from biolanes.pathology.geometry.kernels.layout import Box, Path, as_int64, common_box, enclosing_box

_FEW_WORDS = 4
"""With more words of 64 edges than this, those that lie outside a range of x are skipped whole."""
_TINY = 1e-200
_EPSILON = 2.0**-52


class EdgeTable(NamedTuple):
    """The edges of P, each as the line y = height + slope * x from `left` to `right`."""

    left: Work1[np.float64]
    right: Work1[np.float64]
    slope: Work1[np.float64]
    height: Work1[np.float64]
    sign: Work1[np.float64]
    # The range of x that each word of 64 edges spans
    word_left: Work1[np.float64]
    word_right: Work1[np.float64]

    @classmethod
    def sized(cls, length: int) -> Self:
        """For paths of up to `length` - PADDING vertices."""
        return cls(*(ln.work(length) for _ in cls._fields))


def _lines(path: Path, at: int, origin_x: float, origin_y: float) -> tuple[Vector, ...]:
    """Loads a vector of edges from vertex `at` on. Returns x at both ends, the slope, the height at x = 0, and s."""
    x0 = ln.load(path.x, at) - origin_x
    y0 = ln.load(path.y, at) - origin_y
    x1 = ln.load(path.x, at + 1) - origin_x
    y1 = ln.load(path.y, at + 1) - origin_y
    slope = (y1 - y0) / (x1 - x0)
    return x0, x1, slope, y0 - slope * x0, ln.copysign(ln.splat(1, np.float64), x1 - x0)


def _span(x0: Vector, x1: Vector, edges: int) -> tuple[Vector, Vector]:
    """Returns each edge's range of x. That of a vertical or absent edge is empty."""
    valid = (ln.iota(np.int64) < edges) & (ln.absolute(x1 - x0) > _TINY)
    return ln.select(valid, ln.minimum(x0, x1), math.inf), ln.select(valid, ln.maximum(x0, x1), -math.inf)


def _tabulate(path: Path, edges: int, origin_x: float, origin_y: float, table: EdgeTable) -> None:
    ln.sync()
    for start in range(0, edges, 64):
        lowest = ln.splat(math.inf, np.float64)
        highest = ln.splat(-math.inf, np.float64)
        for at in range(start, min(start + 64, edges), ln.count()):
            x0, x1, slope, height, sign = _lines(path, path.first + at, origin_x, origin_y)
            left, right = _span(x0, x1, edges - at)
            ln.store(table.left, at, left)
            ln.store(table.right, at, right)
            ln.store(table.slope, at, slope)
            ln.store(table.height, at, height)
            ln.store(table.sign, at, sign)
            lowest = ln.minimum(lowest, left)
            highest = ln.maximum(highest, right)
        if edges > 64 * _FEW_WORDS:
            table.word_left[start >> 6] = ln.smallest(lowest)
            table.word_right[start >> 6] = ln.largest(highest)
    ln.sync()


def _reaching(table: EdgeTable, start: int, edges: int, low: float, high: float) -> int:
    """Returns a bit for each of the 64 edges from `start` on, set if it reaches between `low` and `high`."""
    bits = 0
    for at in range(start, min(start + 64, edges), ln.count()):
        inside = (ln.load(table.left, at) < high) & (ln.load(table.right, at) > low)
        bits |= as_int64(ln.bits_of(inside)) << (at - start)
    return bits


def edge_sum(p: Path, q: Path, origin_x: float, origin_y: float, table: EdgeTable) -> tuple[float, float]:
    """Returns the area that two paths share, and the sum of the magnitudes of the terms.

    Coordinates are taken from an origin near the paths, so that the terms stay small.
    """
    edges = p.last - p.first - 1
    _tabulate(p, edges, origin_x, origin_y, table)
    signed = magnitude = ln.splat(0, np.float64)
    for at in range(q.first, q.last - 1, ln.count()):
        x0, x1, slope, height, sign = _lines(q, at, origin_x, origin_y)
        left, right = _span(x0, x1, q.last - 1 - at)
        low = ln.smallest(left)
        high = ln.largest(right)
        signed_terms = ln.splat(0, np.float64)
        word = 0
        while word * 64 < edges:
            if edges > 64 * _FEW_WORDS:
                near = (ln.load(table.word_left, word) < high) & (ln.load(table.word_right, word) > low)
                if ln.first_of(near):
                    word += ln.first_of(near)
                    continue
            bits = _reaching(table, word * 64, edges, low, high)
            while bits:
                edge = word * 64 + ln.trailing_zeros(bits)
                bits &= bits - 1
                start = ln.maximum(left, table.left[edge])
                end = ln.minimum(right, table.right[edge])
                slope_gap = table.slope[edge] - slope
                height_gap = table.height[edge] - height
                d0 = height_gap + slope_gap * start
                d1 = height_gap + slope_gap * end
                # A trapezium if both gaps are positive, a triangle if one is, and otherwise nothing.
                above = ln.maximum(d0, 0) + ln.maximum(d1, 0)
                share = above / (ln.absolute(d0) + ln.absolute(d1))
                term = ln.select((end > start) & (above > 0), (end - start) * above * share, 0)
                signed_terms += term * table.sign[edge]
                magnitude += term
            word += 1
        signed -= signed_terms * sign
    return ln.total(signed) / 2, ln.total(magnitude) / 2


def rounding_bound(magnitude: float, a: Box, b: Box) -> float:
    """Bounds the error in the area that two paths with these boxes share.

    Rounding moves each coordinate by a part in 2^53 of its size, which opens slivers along a shared boundary. The sum's
    own error grows with the magnitude of its terms.
    """
    whole = enclosing_box(a, b)
    common = common_box(a, b)
    reach = max(-min(whole.left, whole.top), max(whole.right, whole.bottom))
    half_perimeter = common.right - common.left + common.bottom - common.top
    return 8 * _EPSILON * (reach * half_perimeter + magnitude)
