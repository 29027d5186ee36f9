"""The area that two paths share, as a sum over pairs of edges.

With s = 1 for an edge that runs to the right and -1 for one that runs to the left,

    area(P and Q) = - sum over e in P, f in Q of  s_e s_f  integral of max(y_e - y_f, 0) dx

over the x that both edges span. There are no crossings to order and no cases for holes, parts or shared edges. A vector
holds consecutive edges of Q, which lie close together, and meets only those edges of P that reach into its x range.
"""

import math

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Vector
from biolanes.pathology.geometry.kernels.layout import Box, Path, as_int64

# The rows of the workspace. The first five describe each edge of P, and the last two each word of 64 edges.
LEFT, RIGHT, SLOPE, HEIGHT, SIGN, WORD_LEFT, WORD_RIGHT = range(7)
TABLE_ROWS = 7

_FEW_WORDS = 4
_TINY = 1e-200
_EPSILON = 2.0**-52


def _lines(x: Array1, y: Array1, at: int, origin_x: float, origin_y: float) -> tuple[Vector, ...]:
    """The edges from vertex `at` on, as y = height + slope * x. One that is upright or absent spans no x."""
    x0 = ln.load(x, at) - origin_x
    y0 = ln.load(y, at) - origin_y
    x1 = ln.load(x, at + 1) - origin_x
    y1 = ln.load(y, at + 1) - origin_y
    slope = (y1 - y0) / (x1 - x0)
    return x0, x1, slope, y0 - slope * x0, ln.copysign(ln.splat(1, np.float64), x1 - x0)


def _span(x0: Vector, x1: Vector, edges: int) -> tuple[Vector, Vector]:
    real = (ln.iota(np.int64) < edges) & (ln.absolute(x1 - x0) > _TINY)
    return ln.select(real, ln.minimum(x0, x1), math.inf), ln.select(real, ln.maximum(x0, x1), -math.inf)


def _tabulate(x: Array1, y: Array1, first: int, edges: int, origin_x: float, origin_y: float, table: Array2) -> None:
    ln.sync()
    for start in range(0, edges, 64):
        lowest = ln.splat(math.inf, np.float64)
        highest = ln.splat(-math.inf, np.float64)
        for at in range(start, min(start + 64, edges), ln.count()):
            x0, x1, slope, height, sign = _lines(x, y, first + at, origin_x, origin_y)
            left, right = _span(x0, x1, edges - at)
            ln.store(table, (LEFT, at), left)
            ln.store(table, (RIGHT, at), right)
            ln.store(table, (SLOPE, at), slope)
            ln.store(table, (HEIGHT, at), height)
            ln.store(table, (SIGN, at), sign)
            lowest = ln.minimum(lowest, left)
            highest = ln.maximum(highest, right)
        if edges > 64 * _FEW_WORDS:
            table[WORD_LEFT, start >> 6] = ln.smallest(lowest)
            table[WORD_RIGHT, start >> 6] = ln.largest(highest)
    ln.sync()


def _reaching(table: Array2, start: int, edges: int, low: float, high: float) -> int:
    """A bit for each of the 64 edges from `start` on that reaches between `low` and `high`."""
    bits = 0
    for at in range(start, min(start + 64, edges), ln.count()):
        inside = (ln.load(table, (LEFT, at)) < high) & (ln.load(table, (RIGHT, at)) > low)
        bits |= as_int64(ln.bits_of(inside)) << (at - start)
    return bits


def edge_sum(p: Path, q: Path, origin: tuple[float, float], table: Array2) -> tuple[float, float]:
    """The shared area of two paths, and the sum of the terms' magnitudes."""
    edges = p[3] - p[2] - 1
    _tabulate(p[0], p[1], p[2], edges, origin[0], origin[1], table)
    signed = magnitude = ln.splat(0, np.float64)
    for at in range(q[2], q[3] - 1, ln.count()):
        x0, x1, slope, height, sign = _lines(q[0], q[1], at, origin[0], origin[1])
        left, right = _span(x0, x1, q[3] - 1 - at)
        low = ln.smallest(left)
        high = ln.largest(right)
        under = ln.splat(0, np.float64)
        word = 0
        while word * 64 < edges:
            if edges > 64 * _FEW_WORDS:
                near = (ln.load(table, (WORD_LEFT, word)) < high) & (ln.load(table, (WORD_RIGHT, word)) > low)
                if ln.first_of(near):
                    word += ln.first_of(near)
                    continue
            bits = _reaching(table, word * 64, edges, low, high)
            while bits:
                edge = word * 64 + ln.trailing_zeros(bits)
                bits &= bits - 1
                start = ln.maximum(left, table[LEFT, edge])
                end = ln.minimum(right, table[RIGHT, edge])
                tilt = table[SLOPE, edge] - slope
                gap = table[HEIGHT, edge] - height
                d0 = gap + tilt * start
                d1 = gap + tilt * end
                # A trapezium if both gaps are positive, a triangle if one is, and otherwise nothing.
                above = ln.maximum(d0, 0) + ln.maximum(d1, 0)
                share = above / (ln.absolute(d0) + ln.absolute(d1))
                term = ln.select((end > start) & (above > 0), (end - start) * above * share, 0)
                under += term * table[SIGN, edge]
                magnitude += term
            word += 1
        signed -= under * sign
    return ln.total(signed) / 2, ln.total(magnitude) / 2


def rounding(magnitude: float, a: Box, b: Box) -> float:
    """A bound on the error in the area that two paths with these boxes share.

    Rounding moves each coordinate by a part in 2^53 of its size, which opens slivers along a shared boundary, and the
    sum's own error grows with its terms.
    """
    reach = max(-min(min(a[0], a[1]), min(b[0], b[1])), max(max(a[2], a[3]), max(b[2], b[3])))
    girth = min(a[2], b[2]) - max(a[0], b[0]) + min(a[3], b[3]) - max(a[1], b[1])
    return 8 * _EPSILON * (reach * girth + magnitude)
