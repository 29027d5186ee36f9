"""Householder QR and least squares, one problem in each lane."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Matrix, add_product, conjugate, flipped, following, part, real_following, span
from biolanes.linalg.batched.kernels.elementary import (
    annihilate,
    clear_below_diagonal,
    conjugate_all,
    form_product,
    largest_from,
    multiply_by,
    normalise,
    reflect,
    substitute,
    swap_rows,
)
from biolanes.linalg.batched.kernels.stacks import (
    Batch,
    Source,
    Workspace,
    batched_kernel,
    numbers,
    read,
    report,
    sizes,
    write,
)
from biolanes.linalg.batched.kernels.trust import diagonal_range
from biolanes.linalg.limits import DOUBTFUL_RANK


@batched_kernel()
def qr(
    item: int,
    form: int,
    batch: Batch,
    a: Source,
    q: Array1[Real],
    r: Array1[Real],
    order: Array1[np.int32],
    width: int,
    work: Workspace,
) -> None:
    """a = q r, where q has `width` columns and r as many rows. With a width of 0, the reduced r alone.

    If there is room for their `order`, the columns are pivoted.
    """
    rows, columns, _ = sizes(batch, form)
    number = numbers(item, batch)
    steps = ln.minimum(rows, columns)
    kept = rows if width > steps else steps
    m = following(mx.storage(work.reals, form), rows, columns)
    taus = following(m, steps, 1)
    max_abs = read(m, a, number)
    scale = normalise(m, max_abs)
    lengths = real_following(taus, columns if len(order) else 0, 1)
    places = real_following(lengths, lengths.shape[0], 1)
    for j in span(m, 0, places.shape[0]):
        places[j] = ln.splat(j, m.dtype)
    for k in span(m, 0, steps):
        if len(order):
            swap_rows(places, k, take_longest(m, k, lengths))
        taus[k] = annihilate(m, k, k)
    for j in span(m, 0, places.shape[0]):
        ln.scatter(order, number * columns + j, ln.convert(places[j], np.int32))
    if width:
        product = following(places, rows, kept)
        form_product(product, m, taus, 0)
        write(product, q, number)
    triangle = part(m, 0, 0, kept, columns)
    least, most = diagonal_range(triangle)
    clear_below_diagonal(triangle)
    multiply_by(triangle, scale)
    report(item, batch, max_abs, write(triangle, r, number) & (least >= most * DOUBTFUL_RANK))


def squared_length(column: Matrix) -> Vector:
    length = column.shape[0]
    w = x = y = z = ln.splat(0, column.dtype)
    for run in span(column, 0, length >> 2):
        w = mx.add_square(w, column[4 * run])
        x = mx.add_square(x, column[4 * run + 1])
        y = mx.add_square(y, column[4 * run + 2])
        z = mx.add_square(z, column[4 * run + 3])
    for i in span(column, length & -4, length):
        w = mx.add_square(w, column[i])
    return (w + x) + (y + z)


def take_longest(m: Matrix, k: int, lengths: Matrix) -> Vector:
    """Swaps column k with the longest of `m[k:, k:]`, and returns which that was. `lengths[k:]` is working space."""
    for j in span(m, k, m.shape[1]):
        lengths[j] = squared_length(part(m, k, j, m.shape[0] - k, 1))
    other = largest_from(lengths, k)
    swap_rows(m.T, k, other)
    return other


def has_full_rank(r: Matrix, y: Matrix, rcond: float) -> Vector:
    """Where the condition of the triangle is safely below 1 / rcond.

    Pivoting can hide a small singular value, so this solves r y = (+-1, ...) with the signs that make y grow.
    """
    order = r.shape[0]
    growth = ln.splat(0, r.dtype)
    for back in span(r, 0, order):
        i = order - 1 - back
        total = mx.entry(r, 0.0)
        for j in span(r, i + 1, order):
            total = add_product(total, -r[i, j], y[j])
        y[i] = (total + ln.copysign(1.0, mx.real(total))) * (1.0 / mx.real(r[i, i]))
        growth = mx.larger_magnitude(growth, y[i])
    return growth * mx.magnitude(r[0, 0]) * ln.maximum(rcond, DOUBTFUL_RANK) * (2 * order) < 1


def solve_tall(m: Matrix, taus: Matrix, pivots: Matrix, b: Matrix) -> None:
    """With m P = Q R, sets the first rows of `b` to P R^-1 Q* b. The others have the residual's length."""
    rows, order = m.shape
    sides = b.shape[1]
    for k in span(m, 0, order):
        reflect(part(m, k, k, rows - k, 1), conjugate(taus[k]), part(b, k, 0, rows - k, sides))
    x = part(b, 0, 0, order, sides)
    substitute(flipped(part(m, 0, 0, order, order)), flipped(x), False)
    for back in span(m, 0, order):
        swap_rows(x, order - 1 - back, pivots[order - 1 - back])


def solve_wide(m: Matrix, taus: Matrix, pivots: Matrix, b: Matrix) -> None:
    """With m P = Q R, sets `b` to the shortest x for which m^T x is its first rows: conj(x) = Q conj(R^-T P^T b)."""
    rows, order = m.shape
    sides = b.shape[1]
    y = part(b, 0, 0, order, sides)
    for k in span(m, 0, order):
        swap_rows(y, k, pivots[k])
    substitute(m.T, y, False)
    conjugate_all(y)
    for i in span(m, order, rows):
        for j in span(m, 0, sides):
            b[i, j] = 0.0
    for back in span(m, 0, order):
        k = order - 1 - back
        reflect(part(m, k, k, rows - k, 1), taus[k], part(b, k, 0, rows - k, sides))
    conjugate_all(b)


@batched_kernel()
def least_squares(
    item: int,
    form: int,
    batch: Batch,
    a: Source,
    b: Source,
    x: Array1[Real],
    residuals: Array1[Real],
    r: Array1[Real],
    rcond: float,
    transposed: bool,
    work: Workspace,
) -> None:
    """Minimises |a x - b| for an `a` that is not wide or, if `transposed`, finds the shortest x with a^T x = b.

    `residuals` are squared, and the triangle `r` has the singular values of a.
    """
    rows, order, sides = sizes(batch, form)
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), rows, order)
    right = following(m, rows, sides)
    taus = following(right, order, 1)
    trial = following(taus, order, 1)
    pivots = real_following(trial, order, 1)
    squares = real_following(pivots, sides, 1)
    given = part(right, 0, 0, order if transposed else rows, sides)
    max_abs = read(m, a, number)
    right_max_abs = read(given, b, number)
    scale = normalise(m, max_abs)
    right_scale = normalise(given, right_max_abs)
    for k in span(m, 0, order):
        pivots[k] = take_longest(m, k, pivots)
        taus[k] = annihilate(m, k, k)
    if transposed:
        solve_wide(m, taus, pivots, right)
    else:
        solve_tall(m, taus, pivots, right)
    unknowns = rows if transposed else order
    for j in span(m, 0, sides):
        squares[j] = squared_length(part(right, unknowns, j, rows - unknowns, 1)) * right_scale * right_scale
    write(squares, residuals, number)
    solution = part(right, 0, 0, unknowns, sides)
    triangle = part(m, 0, 0, order, order)
    multiply_by(solution, right_scale / scale)
    succeeded = has_full_rank(triangle, trial, rcond) & write(solution, x, number)
    report(item, batch, mx.larger_magnitude(max_abs, right_max_abs), succeeded)
    clear_below_diagonal(triangle)
    multiply_by(triangle, scale)
    write(triangle, r, number)
