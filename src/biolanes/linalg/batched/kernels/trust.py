"""The tests by which a lane gives its matrix up to LAPACK, and the signs on which the two agree."""

from biolanes import lanes as ln
from biolanes.lanes import Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Entry, Matrix, conjugate, span, where
from biolanes.linalg.limits import TIE, TINY_PIVOT


def diagonal_range(m: Matrix) -> tuple[Vector, Vector]:
    """The smallest and the largest magnitude on the diagonal."""
    least = mx.magnitude(m[0, 0])
    most = least
    for k in span(m, 1, ln.minimum(m.shape[0], m.shape[1])):
        least = ln.minimum(mx.magnitude(m[k, k]), least)
        most = mx.larger_magnitude(most, m[k, k])
    return least, most


def row_spread(m: Matrix) -> Vector:
    """The size of the smallest row as a fraction of that of the largest."""
    least = ln.splat(1 / mx.tiny(m), m.dtype)
    most = ln.splat(mx.tiny(m), m.dtype)
    for i in span(m, 0, m.shape[0]):
        size = ln.splat(0, m.dtype)
        for j in span(m, 0, m.shape[1]):
            size = mx.larger_magnitude(size, m[i, j])
        least = ln.minimum(size, least)
        most = ln.maximum(size, most)
    return least / most


def has_clear_pivots(u: Matrix, max_abs: Vector) -> Vector:
    """Where no pivot of the triangle is tiny beside its own column. `max_abs` is that of the matrix that was factored.

    Rounding decides whether such a pivot is zero, and so whether the matrix is singular.
    """
    clear = diagonal_range(u)[0] > max_abs * TINY_PIVOT
    if ln.all_of(clear):
        return clear
    clear_in_columns = max_abs > 0
    for k in span(u, 0, ln.minimum(u.shape[0], u.shape[1])):
        above = ln.splat(mx.tiny(u) / (TINY_PIVOT * mx.epsilon(u)), u.dtype)
        for i in span(u, 0, k):
            above = mx.larger_magnitude(above, u[i, k])
        clear_in_columns &= mx.magnitude(u[k, k]) > above * TINY_PIVOT
    return clear | clear_in_columns


def turn_upright(m: Matrix, j: int) -> Entry:
    """Multiplies column j by the phase that makes its largest entry real and positive, and returns that phase."""
    zero = ln.splat(0, m.dtype)
    best = zero
    chosen = mx.entry(m, 1.0)
    place = zero
    for i in span(m, 0, m.shape[0]):
        size = mx.add_square(zero, m[i, j]) * (1 - i * TIE)
        chosen = where(size > best, m[i, j], chosen)
        place = ln.select(size > best, i, place)
        best = ln.maximum(size, best)
    if mx.parts(m) == 2:
        phase = conjugate(chosen) * (1.0 / ln.sqrt(mx.add_square(zero, chosen)))
    else:
        phase = mx.entry(m, ln.copysign(1.0, mx.real(chosen)))
    for i in span(m, 0, m.shape[0]):
        turned = m[i, j] * phase
        m[i, j] = where(place == i, mx.real(turned), turned)
    return phase
