"""The kernels of `batched.kernels.systems`, for one matrix at a time, with its rows across the lanes."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Entry, Matrix, add_product, conjugate, where
from biolanes.linalg.batched.kernels.stacks import Batch, Source
from biolanes.linalg.batched.kernels.systems import multiply_in, write_determinant
from biolanes.linalg.blocked.kernels import narrow, views
from biolanes.linalg.blocked.kernels.products import invert_lower, strip_at, substitute
from biolanes.linalg.blocked.kernels.views import (
    MatrixView,
    Workspace,
    adjoint,
    after,
    blocked_kernel,
    broadcast,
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
from biolanes.linalg.limits import TINY_PIVOT


def shift_into_range(like: Matrix, max_abs: Vector) -> Vector:
    """The exponent of two to scale a matrix by: 0, unless pivots might be subnormal or elimination might overflow."""
    exponent = mx.exponent_of(max_abs)
    small = ln.sqrt(mx.tiny(like))
    excess = exponent + mx.exponent_of(ln.splat(mx.tiny(like), like.dtype)) + 24
    return ln.select((max_abs < small) & (max_abs > 0), -exponent, -ln.maximum(excess, 0))


def quotient(x: Entry, pivot: Entry, inverse: Entry) -> Entry:
    """`x / pivot`, corrected so that it is exact if it can be: then a repeated real row gives a zero pivot."""
    guess = x * inverse
    return add_product(guess, add_product(x, -guess, pivot), inverse)


def has_clear_pivots(u: MatrixView, limit: float) -> bool:
    """Whether each entry on the diagonal is above this fraction of the largest in its column of the triangle."""
    clear = True
    for first in range(0, u.rows, ln.count()):
        lane = ln.iota(u.kind.dtype) + first
        above = ln.splat(mx.tiny(u.kind), u.kind.dtype)
        pivots = above
        for i in range(min(first + ln.count(), u.rows)):
            size = mx.magnitude(load(u, i, first))
            above = ln.select(lane > i, ln.maximum(size, above), above)
            pivots = ln.select(lane == i, size, pivots)
        clear &= ln.all_of((pivots > above * limit) | (lane >= u.rows))
    return clear


def swap_rows(m: MatrixView, i: int, other: int) -> None:
    if other != i:
        for j in range(0, m.columns, ln.count()):
            held = load(m, i, j)
            store(m, i, j, load(m, other, j))
            store(m, other, j, held)


def eliminate_panel(m: MatrixView, first: int, swaps: Array1[np.int32]) -> None:
    """LU of the one vector of columns from `first` on.

    Each pass down the rows also finds, in every lane, the largest magnitude (`best`) and its row (`at`), which give
    the next pivot.
    """
    lane = ln.iota(m.kind.dtype) + first
    best = lane * 0
    at = lane * 0 + first
    number = lane * 0 + first
    for i in range(first, m.rows):
        size = mx.magnitude(load(m, i, first))
        at = ln.select(size > best, number, at)
        best = ln.maximum(size, best)
        number = number + 1
    for k in range(first, min(first + ln.count(), m.rows, m.columns)):
        swaps[k] = int(ln.extract(at, k - first))
        swap_rows(m, k, swaps[k])
        pivot = broadcast(m, k, k)
        own = lane == k
        later = lane > k
        inverse = where(mx.magnitude(pivot) >= mx.tiny(m.kind), mx.reciprocal(pivot), 0.0)
        row = where(later, -load(m, k, first), 0.0)
        best = ln.splat(0, m.kind.dtype)
        at = best + (k + 1)
        number = at
        for i in range(k + 1, m.rows):
            factor = quotient(broadcast(m, i, k), pivot, inverse)
            values = add_product(load(m, i, first), factor, row)
            store(m, i, first, where(own, factor, values))
            size = mx.magnitude(values)
            at = ln.select(size > best, number, at)
            best = ln.maximum(size, best)
            number = number + 1


def eliminate(m: MatrixView, swaps: Array1[np.int32]) -> None:
    """Left-looking LU with partial pivoting, in place."""
    for first in range(0, m.columns, ln.count()):
        start, width = strip_at(m, first)
        if first and start < m.rows:
            rows = m.rows - start
            lower = part(m, start, start, rows, min(first - start, rows))
            substitute(lower, part(m, start, first, rows, width), True)
        eliminate_panel(m, first, swaps)


def eliminate_in_range(m: MatrixView, max_abs: Vector, swaps: Array1[np.int32]) -> Vector:
    """Factors `m` times 2 ** e, where e keeps the pivots in range, and returns e."""
    shift = shift_into_range(m.kind, max_abs)
    scale(m, mx.two_to(shift))
    eliminate(m, swaps)
    return shift


def room_for_swaps(m: MatrixView, order: int) -> Array1[np.int32]:
    """At least 2 * order integers behind `m`, which must be the last matrix."""
    behind = after(m, 2, order)
    return ln.view_as(behind.data[behind.first :], np.int32)


@blocked_kernel
def solve(
    item: int, form: int, room: int, batch: Batch, a: Source, b: Source, x: Array1[Real], work: Workspace
) -> None:
    """x = a^-1 b."""
    kind = mx.storage(work.reals, form)
    order = batch.rows
    m = after(first_view(kind, room, work), order, order)
    right = after(m, order, batch.sides)
    swaps = room_for_swaps(right, order)
    max_abs = read(m, operand(kind, a, item, order, order))
    checked = ln.maximum(max_abs, read(right, operand(kind, b, item, order, batch.sides)))
    scale(right, mx.two_to(eliminate_in_range(m, max_abs, swaps)))
    for k in range(order):
        swap_rows(right, k, swaps[k])
    substitute(m, right, True)
    substitute(flipped(m), upside_down(right), False)
    report(item, batch, checked, write(right, x, item) and has_clear_pivots(m, TINY_PIVOT), DOUBTFUL)


@blocked_kernel
def invert(item: int, form: int, room: int, batch: Batch, a: Source, x: Array1[Real], work: Workspace) -> None:
    """x = U^-1 L^-1 P. With the swaps left to the end, a third of the work with L's zeros is saved."""
    kind = mx.storage(work.reals, form)
    order = batch.rows
    m = after(first_view(kind, room, work), order, order)
    inverse = after(m, order, order)
    swaps = room_for_swaps(inverse, order)
    max_abs = read(m, operand(kind, a, item, order, order))
    shift = eliminate_in_range(m, max_abs, swaps)
    invert_lower(m, inverse, True)
    substitute(flipped(m), upside_down(inverse), False)
    scale(inverse, mx.two_to(shift))
    columns = swaps[order:]
    out = views.output(inverse, x, item)
    for k in range(order):
        columns[k] = k
    for k in range(order - 1, -1, -1):
        columns[k], columns[swaps[k]] = columns[swaps[k]], columns[k]
    views.copy_columns(out, inverse, columns)
    trusted = ln.all_of(views.max_abs_of(out) < np.inf) and has_clear_pivots(m, TINY_PIVOT)
    report(item, batch, max_abs, trusted, DOUBTFUL)


@blocked_kernel
def lu(
    item: int,
    form: int,
    room: int,
    batch: Batch,
    a: Source,
    factors: Array1[Real],
    swaps: Array1[np.int32],
    work: Workspace,
) -> None:
    """L and U in one matrix, and the row that each step took as its pivot."""
    kind = mx.storage(work.reals, form)
    steps = min(batch.rows, batch.columns)
    m = after(first_view(kind, room, work), batch.rows, batch.columns)
    max_abs = read(m, operand(kind, a, item, m.rows, m.columns))
    shift = eliminate_in_range(m, max_abs, swaps[item * steps :])
    for i in range(steps if ln.any_of(shift != 0) else 0):
        for j in range(0, m.columns, ln.count()):
            store(m, i, j, load(m, i, j) * ln.select(ln.iota(kind.dtype) >= i - j, mx.two_to(-shift), 1.0))
    report(item, batch, max_abs, write(m, factors, item), DOUBTFUL)


@blocked_kernel
def determinant(
    item: int,
    form: int,
    room: int,
    batch: Batch,
    a: Source,
    values: Array1[Real],
    logarithms: Array1[Real],
    work: Workspace,
) -> None:
    """det(a); or, if there is room for `logarithms`, its sign and the logarithm of its magnitude."""
    kind = mx.storage(work.reals, form)
    order = batch.rows
    m = after(first_view(kind, room, work), order, order)
    swaps = room_for_swaps(m, order)
    max_abs = read(m, operand(kind, a, item, order, order))
    exponent = -eliminate_in_range(m, max_abs, swaps) * order
    mantissa = mx.entry(kind, 1.0)
    for k in range(order):
        mantissa, exponent = multiply_in(mantissa, exponent, broadcast(m, k, k) * (1.0 if swaps[k] == k else -1.0))
    write_determinant(kind, mantissa, exponent, values, logarithms, ln.splat(item, np.int64))
    report(
        item, batch, max_abs, ln.all_of(mx.magnitude(mantissa) < np.inf) and has_clear_pivots(m, TINY_PIVOT), DOUBTFUL
    )


def factor_definite(m: MatrixView) -> bool:
    """Makes the upper triangle U, with m = U* U, and clears the lower. Returns whether all pivots are positive."""
    for first in range(0, m.rows, 2 * ln.count()):
        last = min(first + 2 * ln.count(), m.rows)
        substitute(adjoint(part(m, 0, 0, first, last)), part(m, 0, first, last, last - first), False)
        for k in range(first, last):
            pivot = mx.real(broadcast(m, k, k))
            if not ln.all_of(pivot > 0):
                return False
            root = ln.sqrt(pivot)
            own = k & -ln.count()
            for j in range(0, own, ln.count()):
                store(m, k, j, mx.entry(m.kind, 0.0))
            for j in range(own, last, ln.count()):
                lane = ln.iota(m.kind.dtype) + j
                row = where(lane > k, load(m, k, j) * (1.0 / root), ln.select(lane == k, root, 0.0))
                store(m, k, j, row)
                for i in range(k + 1, min(j + ln.count(), last)):
                    store(m, i, j, add_product(load(m, i, j), -conjugate(broadcast(m, k, i)), row))
    return True


@blocked_kernel
def cholesky(item: int, form: int, room: int, batch: Batch, a: Source, lower: Array1[Real], work: Workspace) -> None:
    """a = lower lower*. The work is done on the transposes, whose rows are the columns of `lower`."""
    kind = mx.storage(work.reals, form)
    order = batch.rows
    m = after(first_view(kind, room, work), order, order)
    max_abs = read(m, transposed(operand(kind, a, item, order, order)))
    report(item, batch, max_abs, factor_definite(m) and has_clear_pivots(m, TINY_PIVOT**0.5), DOUBTFUL)
    views.copy(views.output(m, lower, item), transposed(m))


@blocked_kernel
def solve_definite(
    item: int, form: int, room: int, batch: Batch, a: Source, b: Source, x: Array1[Real], work: Workspace
) -> None:
    """x = a^-1 b, by Cholesky."""
    kind = mx.storage(work.reals, form)
    order = batch.rows
    m = after(first_view(kind, room, work), order, order)
    right = after(m, order, batch.sides)
    max_abs = read(m, adjoint(operand(kind, a, item, order, order)))
    max_abs = ln.maximum(max_abs, read(right, operand(kind, b, item, order, batch.sides)))
    definite = factor_definite(m) and has_clear_pivots(m, TINY_PIVOT**0.5)
    substitute(adjoint(m), right, False)
    substitute(flipped(m), upside_down(right), False)
    report(item, batch, max_abs, write(right, x, item) and definite, DOUBTFUL)


def substitute_vector(m: MatrixView, b: MatrixView, x: MatrixView, lower: bool, unit: bool) -> None:
    """Sets the row `x`, for a real matrix with contiguous rows, in one pass over it.

    Whole rows are multiplied by x, zeros included, so that NaN or infinity in the other triangle shows in x too.
    """
    views.set_diagonal(x, 0.0)
    whole = (m.columns - 1) & -ln.count()
    for step in range(m.rows):
        i = step if lower else m.rows - 1 - step
        rest = ln.load(m.data, views.offset(m, i, whole), ln.iota(np.int32) < m.columns - whole)
        last = ln.splat(ln.total(rest * mx.real(load(x, 0, whole))), m.kind.dtype)
        value = broadcast(b, i, 0) - narrow.row_product(m, i, part(x, 0, 0, 1, whole), 0) - last
        narrow.exchange(x, 0, i, value if unit else value * mx.reciprocal(broadcast(m, i, i)))


@blocked_kernel
def solve_triangular(
    item: int,
    form: int,
    room: int,
    batch: Batch,
    a: Source,
    b: Source,
    x: Array1[Real],
    lower: bool,
    unit: bool,
    work: Workspace,
) -> None:
    """x = a^-1 b, from one triangle of a, which is used where it lies."""
    kind = mx.storage(work.reals, form)
    order = batch.rows
    m = operand(kind, a, item, order, order)
    start = first_view(kind, room, work)
    right = after(start, order, batch.sides)
    if batch.sides == 1 and mx.parts(kind) == 1 and m.column_step == 1 and order >= 256:
        found = after(start, 1, order)
        side = operand(kind, b, item, order, 1)
        substitute_vector(m, side, found, lower, unit)
        if write(found, x, item):
            batch.status[item] = 0
            return
    max_abs = ln.maximum(views.max_abs_of(m), read(right, operand(kind, b, item, order, batch.sides)))
    substitute(m if lower else flipped(m), right if lower else upside_down(right), unit)
    report(item, batch, max_abs, write(right, x, item), DOUBTFUL)
