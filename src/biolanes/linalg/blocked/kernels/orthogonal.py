"""Householder QR and least squares for one matrix at a time, with its rows across the lanes.

The reflectors of a panel, which is one vector of columns, form a *block* I - V S^-1 V*. S is the lower triangle of
V* V, with 1 / conj(tau) on its diagonal (the UT transform: Joffrain et al. 2006). A block is kept as -S and then V,
in `count() + rows` rows of a matrix that is one vector wide.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Entry, add_product, conjugate, where
from biolanes.linalg.batched.kernels.stacks import Batch, Source
from biolanes.linalg.blocked.kernels import narrow, views
from biolanes.linalg.blocked.kernels.products import invert_lower, strip_at, substitute, subtract
from biolanes.linalg.blocked.kernels.views import (
    MatrixView,
    Workspace,
    adjoint,
    after,
    blocked_cpu_kernel,
    broadcast,
    conjugated_if,
    first_view,
    flipped,
    load,
    operand,
    part,
    read,
    report,
    scale,
    store,
    transposed,
    upside_down,
    write,
)
from biolanes.linalg.errors import DOUBTFUL
from biolanes.linalg.limits import DOUBTFUL_RANK


def column_products(v: MatrixView, k: int) -> Entry:
    """The product of column k with each column, over the rows below k."""
    w = x = y = z = mx.entry(v.kind, 0.0)
    whole = v.rows - ((v.rows - k - 1) & 3)
    for i in range(k + 1, whole, 4):
        w = add_product(w, conjugate(broadcast(v, i, k)), load(v, i, 0))
        x = add_product(x, conjugate(broadcast(v, i + 1, k)), load(v, i + 1, 0))
        y = add_product(y, conjugate(broadcast(v, i + 2, k)), load(v, i + 2, 0))
        z = add_product(z, conjugate(broadcast(v, i + 3, k)), load(v, i + 3, 0))
    for i in range(whole, v.rows):
        w = add_product(w, conjugate(broadcast(v, i, k)), load(v, i, 0))
    return (w + x) + (y + z)


def annihilate(v: MatrixView, k: int, s: MatrixView, r: MatrixView) -> None:
    """Step k of a panel, with LAPACK's reflector: sets column k of `v`, and row k of `s` and of `r`."""
    lane = ln.iota(v.kind.dtype)
    shrink = ln.splat(1, v.kind.dtype)
    own = lane == k
    later = lane > k
    for attempt in range(3):
        products = column_products(v, k)
        alpha = broadcast(v, k, k)
        tail = mx.add_square(ln.splat(ln.extract(mx.real(products), k), v.kind.dtype), mx.imaginary(alpha))
        boost = views.boost_for(v, mx.add_square(tail, mx.real(alpha)))
        if attempt == 2 or ln.all_of(boost == 1):
            break
        scale(part(v, k, 0, v.rows - k, 1), ln.select(own, boost, 1.0))
        shrink /= boost
    beta, factor = views.reflector(alpha, tail)
    needed = tail > 0
    top = load(v, k, 0)
    products = where(needed, add_product(top, conjugate(factor), products), 0.0)
    change = where(later, conjugate(alpha - beta) * (1.0 / beta) * products, 0.0)
    change = where(needed, change, 0.0)
    store(s, k, 0, where(own, where(needed, conjugate(factor) * beta, 1.0), -products))
    store(r, k, 0, where(later, top + change, ln.select(own, beta * shrink, 0.0)))
    store(v, k, 0, where(own | later, ln.select(own & needed, ln.splat(1, v.kind.dtype), 0.0), top))
    for i in range(k + 1, v.rows):
        entry = broadcast(v, i, k) * factor
        store(v, i, 0, where(own, entry, add_product(load(v, i, 0), entry, change)))


def room_for_blocks(m: MatrixView, rows: int, steps: int) -> MatrixView:
    return after(m, views.padded(steps) // ln.count() * (ln.count() + rows), ln.count())


def block_at(blocks: MatrixView, first: int, rows: int, steps: int) -> tuple[MatrixView, MatrixView]:
    """-S and V of the panel that starts at this column."""
    at = first // ln.count() * (ln.count() + rows)
    count = min(ln.count(), steps - first)
    return part(blocks, at, 0, count, count), part(blocks, at + ln.count(), 0, rows - first, count)


def reflect(blocks: MatrixView, first: int, steps: int, strip: MatrixView, is_adjoint: bool) -> None:
    """Multiplies at most two vectors of columns by a block, or by its conjugate transpose."""
    s, v = block_at(blocks, first, strip.rows, steps)
    c = part(strip, first, 0, v.rows, strip.columns)
    y = after(blocks, s.rows, strip.columns)
    views.set_diagonal(y, 0.0)
    subtract(y, adjoint(v), c, False, False)
    substitute(s if is_adjoint else flipped(adjoint(s)), y if is_adjoint else upside_down(y), False)
    subtract(c, v, y, False, False)


def triangularise(m: MatrixView, steps: int, blocks: MatrixView) -> None:
    """Left-looking QR of the first columns, which leaves R and zeros. The further columns become Q* times them."""
    for first in range(0, m.columns, ln.count()):
        start, width = strip_at(m, first)
        for earlier in range(start, min(first, steps), ln.count()):
            reflect(blocks, earlier, steps, part(m, 0, first, m.rows, width), True)
        if first < steps:
            s, v = block_at(blocks, first, m.rows, steps)
            r = part(m, first, first, m.rows - first, ln.count())
            for i in range(v.rows):
                store(v, i, 0, load(r, i, 0))
                store(r, i, 0, mx.entry(m.kind, 0.0))
            for k in range(s.rows):
                annihilate(v, k, s, r)


def multiply_by_q(blocks: MatrixView, steps: int, c: MatrixView, is_identity: bool) -> None:
    for j in range(0, c.columns, 2 * ln.count()):
        strip = part(c, 0, j, c.rows, min(2 * ln.count(), c.columns - j))
        needed = min(steps, j + strip.columns) if is_identity else steps
        for first in range(views.padded(needed) - ln.count(), -1, -ln.count()):
            reflect(blocks, first, steps, strip, False)


def scale_columns(m: MatrixView, split: int, left: Vector, right: Vector) -> None:
    """Multiplies the columns before `split` by `left`, and the others by `right`."""
    for j in range(0, m.columns, ln.count()):
        scale(part(m, 0, j, m.rows, 1), ln.select(ln.iota(m.kind.dtype) < split - j, left, right))


def divisor(max_abs: Vector) -> Vector:
    """The power of two that brings a largest magnitude near 1, or 1 if it is not far from that."""
    exponent = mx.exponent_of(max_abs)
    return mx.two_to(ln.select((abs(exponent) > 16) & (max_abs > 0), exponent, 0.0))


def read_narrow(t: MatrixView, a: MatrixView) -> tuple[Vector, Vector]:
    """Fills the rows of `t` with the columns of `a`, scaled. Returns their largest magnitude and the `divisor`."""
    max_abs = read(t, transposed(a))
    scale(t, 1.0 / divisor(max_abs))
    return max_abs, divisor(max_abs)


@blocked_cpu_kernel
def qr(
    item: int,
    form: int,
    room: int,
    batch: Batch,
    a: Source,
    q: Array1[Real],
    r: Array1[Real],
    order: Array1[np.int32],
    width: int,
    b: Source,
    extra: int,
    work: Workspace,
) -> None:
    """[a b] = q r, where b has `extra` columns, q `width`, and r as many rows. With a width of 0, the reduced r alone.

    There is no pivoting, so `order` is left alone.
    """
    kind = mx.storage(work.reals, form)
    rows = batch.rows
    split = batch.columns
    start = first_view(kind, room, work)
    columns = split + extra
    steps = min(rows, split + extra)
    left = operand(kind, a, item, rows, split)
    right = operand(kind, b, item, rows, extra)
    if narrow.is_narrow(rows, max(columns, width)):
        triangle = after(start, steps, columns)
        scales = after(triangle, steps, 1)
        t = after(scales, columns, rows)
        max_abs, size = read_narrow(part(t, 0, 0, split, rows), left)
        right_max_abs, right_size = read_narrow(part(t, split, 0, extra, rows), right)
        narrow.triangularise(t, triangle, scales)
        narrow.form_product(t, scales, after(t, width, rows))
        views.write_transposed(after(t, width, rows), q, item)
    else:
        m = after(start, rows, columns)
        blocks = room_for_blocks(after(m, rows, width), rows, steps)
        triangle = part(m, 0, 0, max(steps, width), columns)
        views.clear_padding(m)
        views.copy(part(m, 0, 0, rows, split), left)
        views.copy(part(m, 0, split, rows, extra), right)
        max_abs = views.max_abs_of(left)
        right_max_abs = views.max_abs_of(right)
        size = divisor(max_abs)
        right_size = divisor(right_max_abs)
        scale_columns(m, split, 1.0 / size, 1.0 / right_size)
        triangularise(m, steps, blocks)
        product = after(m, rows, width)
        views.set_diagonal(product, 1.0)
        multiply_by_q(blocks, steps, product, True)
        views.copy(views.output(product, q, item), product)
    scale_columns(triangle, split, size, right_size)
    views.copy(views.output(triangle, r, item), triangle)
    report(item, batch, ln.maximum(max_abs, right_max_abs), True, 0)


def squared_lengths(m: MatrixView, j: int) -> Vector:
    """The squared lengths of one vector of columns, from column j on."""
    squares = ln.splat(0, m.kind.dtype)
    for i in range(m.rows):
        squares = mx.add_square(squares, load(m, i, j))
    return squares


def has_full_rank(r: MatrixView, inverse: MatrixView, rcond: Real) -> bool:
    """Whether the triangle's condition is surely below 1 / rcond, by the Frobenius norms of it and of its inverse."""
    invert_lower(transposed(r), inverse, False)
    own = other = ln.splat(0, r.kind.dtype)
    for j in range(0, r.columns, ln.count()):
        own = own + squared_lengths(r, j)
        other = other + squared_lengths(inverse, j)
    return np.sqrt(ln.total(own) * ln.total(other)) * max(rcond, mx.epsilon(r.kind), DOUBTFUL_RANK) < 1


@blocked_cpu_kernel
def least_squares(
    item: int,
    form: int,
    room: int,
    batch: Batch,
    a: Source,
    b: Source,
    x: Array1[Real],
    residuals: Array1[Real],
    r: Array1[Real],
    rcond: Real,
    is_wide: bool,
    work: Workspace,
) -> None:
    """Minimises |a x - b| for an `a` that is not wide or, if `is_wide`, finds the shortest x with a^T x = b.

    `residuals` are squared, and the triangle `r` has the singular values of a.
    """
    kind = mx.storage(work.reals, form)
    rows = batch.rows
    order = batch.columns
    sides = batch.sides
    left = operand(kind, a, item, rows, order)
    start = first_view(kind, room, work)
    if not is_wide and narrow.is_narrow(rows, order + sides):
        both = after(start, order, order + sides)
        scales = after(both, order, 1)
        t = after(scales, order + sides, rows)
        max_abs, size = read_narrow(part(t, 0, 0, order, rows), left)
        right_max_abs, right_size = read_narrow(part(t, order, 0, sides, rows), operand(kind, b, item, rows, sides))
        narrow.triangularise(t, both, scales)
        for j in range(sides):
            square = mx.real(narrow.row_product(t, order + j, t, order + j))
            residuals[item * sides + j] = ln.extract(square * right_size * right_size, 0)
        triangle = after(t, order, order)
        solution = after(triangle, order, sides)
        read(triangle, both)
        read(solution, part(both, 0, order, order, sides))
        inverse = after(solution, order, order)
    else:
        both = after(start, rows, views.padded(order) + sides)
        m = part(both, 0, 0, rows, order)
        right = part(both, 0, views.padded(order), rows, sides)
        inverse = after(both, order, order)
        triangle = part(m, 0, 0, order, order)
        top = part(right, 0, 0, order, sides)
        blocks = room_for_blocks(inverse, rows, order)
        solution = right if is_wide else top
        max_abs = read(m, conjugated_if(left, is_wide))  # so that a wide problem is m* x = b
        views.set_diagonal(part(right, order, 0, rows - order if is_wide else 0, sides), 0.0)
        right_max_abs = read(top if is_wide else right, operand(kind, b, item, rows, sides))
        size = divisor(max_abs)
        right_size = divisor(right_max_abs)
        scale_columns(both, views.padded(order), 1.0 / size, 1.0 / right_size)
        triangularise(m if is_wide else both, order, blocks)
        for j in range(0, sides, ln.count()):
            squares = squared_lengths(part(right, solution.rows, 0, rows - solution.rows, sides), j)
            ln.store(residuals, item * sides + j, squares * right_size * right_size, ln.iota(np.int32) < sides - j)
        if is_wide:
            substitute(adjoint(triangle), top, False)
            multiply_by_q(blocks, order, right, False)
    if not is_wide:
        substitute(flipped(triangle), upside_down(solution), False)
    scale(solution, right_size / size)
    succeeded = has_full_rank(triangle, inverse, rcond) and write(solution, x, item)
    report(item, batch, ln.maximum(max_abs, right_max_abs), succeeded, DOUBTFUL)
    scale(triangle, size)
    views.copy(views.output(triangle, r, item), triangle)
