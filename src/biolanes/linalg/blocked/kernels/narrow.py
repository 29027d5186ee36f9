"""Householder QR of one matrix whose rows are too short to fill the lanes. Its columns go across them instead.

`t` is the transpose of the matrix. Each finished entry of R is moved out of it and leaves a zero, so
that no pass needs a mask. Row k ends as the u of the reflector I - g u u*, which is LAPACK's with another scaling.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Entry, add_product, conjugate, where
from biolanes.linalg.blocked.kernels import views
from biolanes.linalg.blocked.kernels.views import MatrixView, broadcast, load, part, store


def is_narrow(rows: int, columns: int) -> bool:
    return columns <= max(2 * ln.count() - 4, 7) and rows >= 8 * (columns + 4)


def row_product(u: MatrixView, k: int, t: MatrixView, j: int) -> Entry:
    """The product of row k's conjugate with row j, in every lane."""
    w = x = y = z = mx.entry(t.kind, 0.0)
    step = ln.count()
    whole = t.columns & -4 * ln.count()
    for i in range(0, whole, 4 * step):
        w = add_product(w, conjugate(load(u, k, i)), load(t, j, i))
        x = add_product(x, conjugate(load(u, k, i + step)), load(t, j, i + step))
        y = add_product(y, conjugate(load(u, k, i + 2 * step)), load(t, j, i + 2 * step))
        z = add_product(z, conjugate(load(u, k, i + 3 * step)), load(t, j, i + 3 * step))
    for i in range(whole, t.columns, step):
        w = add_product(w, conjugate(load(u, k, i)), load(t, j, i))
    w = (w + x) + (y + z)
    real = ln.total(mx.real(w))
    imaginary = ln.total(mx.imaginary(w))
    return views.joined(t.kind, ln.splat(real, t.kind.dtype), ln.splat(imaginary, t.kind.dtype))


def reflect(u: MatrixView, k: int, g: Entry, t: MatrixView, j: int) -> None:
    """Applies I - g u u* to row j of `t`, where the vector is row k of `u`."""
    factor = -g * row_product(u, k, t, j)
    for i in range(0, t.columns, ln.count()):
        store(t, j, i, add_product(load(t, j, i), factor, load(u, k, i)))


def exchange(m: MatrixView, i: int, j: int, value: Entry) -> Entry:
    """Sets one entry, and returns what it was."""
    before = broadcast(m, i, j)
    first = j & -ln.count()
    store(m, i, first, where(ln.iota(np.int32) == j - first, value, load(m, i, first)))
    return before


def triangularise(t: MatrixView, r: MatrixView, scales: MatrixView) -> None:
    """Takes one step for each row of `r`, which gets R. `scales` gets each reflector's g.

    Any further rows of `t` are right-hand sides, and are left with their residuals.
    """
    zero = mx.entry(t.kind, 0.0)
    views.set_diagonal(r, 0.0)
    for k in range(r.rows):
        alpha = exchange(t, k, k, zero)
        shrink = ln.splat(1, t.kind.dtype)
        for attempt in range(3):
            tail = mx.add_square(mx.real(row_product(t, k, t, k)), mx.imaginary(alpha))
            boost = views.boost_for(t, mx.add_square(tail, mx.real(alpha)))
            if attempt == 2 or ln.all_of(boost == 1):
                break
            views.scale(part(t, k, 0, 1, t.columns), boost)
            alpha = alpha * boost
            shrink = shrink / boost
        beta, inverse = views.reflector(alpha, tail)
        g = where(tail > 0, -conjugate(inverse) * (1.0 / beta), 0.0)
        exchange(t, k, k, alpha - beta)
        exchange(r, k, k, mx.entry(t.kind, beta * shrink))
        store(scales, k, 0, g)
        for j in range(k + 1, t.rows):
            reflect(t, k, conjugate(g), t, j)
            exchange(r, k, j, exchange(t, j, k, zero))


def form_product(t: MatrixView, scales: MatrixView, q: MatrixView) -> None:
    """Sets the rows of `q` to the first columns of Q. There are no more of them than reflectors."""
    for k in range(q.rows - 1, -1, -1):
        factor = -load(scales, k, 0) * conjugate(broadcast(t, k, k))
        for i in range(0, t.columns, ln.count()):
            store(q, k, i, factor * load(t, k, i))
        exchange(q, k, k, broadcast(q, k, k) + 1.0)
        for j in range(k + 1, q.rows):
            reflect(t, k, load(scales, k, 0), q, j)
