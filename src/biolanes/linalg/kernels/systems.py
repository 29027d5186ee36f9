"""Linear systems, one in each lane: LU with partial pivoting, Cholesky, triangular solves and products."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Vector, Work2
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Entry, Matrix, add_product, conjugate, flipped, following, part, span, where
from biolanes.linalg.kernels.elementary import (
    clear_below_diagonal,
    largest_from,
    multiply_by,
    set_identity,
    substitute,
    subtract_products,
    swap_rows,
)
from biolanes.linalg.kernels.stacks import (
    INDEFINITE,
    SINGULAR,
    Batch,
    Source,
    is_finite,
    numbers,
    read,
    report,
    sizes,
    stack_kernel,
    write,
)


def keep_in_range(m: Matrix, peak: Vector) -> Vector:
    """Multiplies `m` by 2 ** e, and returns e, where pivots might be subnormal or elimination might overflow."""
    exponent, small = mx.exponent_of(peak), ln.sqrt(mx.tiny(m))
    excess = exponent + mx.exponent_of(ln.splat(mx.tiny(m), m.dtype)) + 24
    shift = ln.select((peak < small) & (peak > 0), -exponent, -ln.maximum(excess, 0))
    if ln.any_of(shift != 0):
        multiply_by(m, mx.two_to(shift))
    return shift


def quotient(x: Entry, pivot: Entry, inverse: Entry) -> Entry:
    """`x / pivot`, corrected so that it is exact if it can be: then a repeated real row is found to be singular."""
    guess = x * inverse
    return add_product(guess, add_product(x, -guess, pivot), inverse)


def eliminate(m: Matrix, pivots: Matrix) -> None:
    """Crout's LU with partial pivoting, in place, with a step for each row of `pivots`.

    Columns beyond those steps become L^-1 P B. A subnormal pivot counts as zero, and its column of L is zero.
    """
    for k in span(m, 0, pivots.shape[0]):
        subtract_products(m.T, k, k, m.T, m.T, k)
        pivots[k] = other = largest_from(part(m, 0, k, m.shape[0], 1), k)
        swap_rows(m, k, other)
        usable = mx.magnitude(m[k, k]) >= mx.tiny(m)
        pivot, inverse = m[k, k], mx.reciprocal(m[k, k])
        subtract_products(m, k, k + 1, m, m, k)
        for i in span(m, k + 1, m.shape[0]):
            m[i, k] = where(usable, quotient(m[i, k], pivot, inverse), 0.0)


def solve_augmented(item: int, batch: Batch, m: Matrix, peak: Vector, checked: Vector, x: Array1[Real]) -> None:
    """Writes A^-1 B for m = [A B]. `peak` is the largest magnitude of A, and `checked` that of both."""
    order, sides = m.shape[0], m.shape[1] - m.shape[0]
    keep_in_range(m, peak)
    eliminate(m, mx.real_following(m, order, 1))
    b = part(m, 0, order, order, sides)
    substitute(flipped(part(m, 0, 0, order, order)), flipped(b), False)
    report(item, batch, checked, is_finite(write(b, x, numbers(item, batch))), SINGULAR)


@stack_kernel(orders=range(2, 9))
def solve(item: int, form: int, batch: Batch, a: Source, b: Source, x: Array1[Real], work: Work2[Real]) -> None:
    """x = a^-1 b."""
    (order, _, sides), number = sizes(batch, form), numbers(item, batch)
    m = following(mx.storage(work, form), order, order + sides)
    peak = read(part(m, 0, 0, order, order), a, number)
    solve_augmented(
        item, batch, m, peak, mx.larger_magnitude(peak, read(part(m, 0, order, order, sides), b, number)), x
    )


@stack_kernel(orders=range(2, 7))
def invert(item: int, form: int, batch: Batch, a: Source, x: Array1[Real], work: Work2[Real]) -> None:
    """x = a^-1."""
    order = sizes(batch, form)[0]
    m = following(mx.storage(work, form), order, 2 * order)
    peak = read(part(m, 0, 0, order, order), a, numbers(item, batch))
    set_identity(part(m, 0, order, order, order))
    solve_augmented(item, batch, m, peak, peak, x)


@stack_kernel()
def lu(
    item: int, form: int, batch: Batch, a: Source, factors: Array1[Real], swaps: Array1[Real], work: Work2[Real]
) -> None:
    """L and U in one matrix, and the row that each step took as its pivot."""
    (rows, columns, _), number = sizes(batch, form), numbers(item, batch)
    m = following(mx.storage(work, form), rows, columns)
    pivots = mx.real_following(m, ln.minimum(rows, columns), 1)
    peak = read(m, a, number)
    restore = mx.two_to(-keep_in_range(m, peak))
    eliminate(m, pivots)
    for i in span(m, 0, pivots.shape[0]):
        multiply_by(part(m, i, i, 1, columns - i), restore)
    write(pivots, swaps, number)
    report(item, batch, peak, is_finite(write(m, factors, number)), SINGULAR)


@stack_kernel()
def determinant(
    item: int, form: int, batch: Batch, a: Source, mantissas: Array1[Real], exponents: Array1[Real], work: Work2[Real]
) -> None:
    """det(a) = mantissa * 2 ** exponent, which can't overflow."""
    order, number = sizes(batch, form)[0], numbers(item, batch)
    m = following(mx.storage(work, form), order, order)
    pivots = mx.real_following(m, order, 1)
    peak = read(m, a, number)
    exponent, mantissa = -keep_in_range(m, peak) * order, mx.entry(m, 1.0)
    eliminate(m, pivots)
    for k in span(m, 0, order):
        own = mx.exponent_of(mx.magnitude(m[k, k]))
        mantissa *= where(pivots[k] == k, m[k, k], -m[k, k]) * mx.two_to(-own)
        carry = mx.exponent_of(mx.magnitude(mantissa))
        mantissa, exponent = mantissa * mx.two_to(-carry), exponent + own + carry
    mx.scatter_entries(mantissas, number * mx.parts(m), (mantissa,))
    mx.scatter_entries(exponents, number, (exponent,))
    report(item, batch, peak, is_finite(mx.magnitude(mantissa)), SINGULAR)


def factor_definite(m: Matrix) -> Vector:
    """From the lower triangle, puts L below the diagonal and L* above it. Returns where all pivots are positive."""
    order, definite = m.shape[0], ln.splat(True, np.bool_)
    for k in span(m, 0, order):
        subtract_products(m.T, k, k, m.T, m.T, k)
        pivot = mx.real(m[k, k])
        definite &= pivot > 0
        m[k, k] = root = ln.sqrt(pivot)
        inverse = 1.0 / root
        for i in span(m, k + 1, order):
            m[i, k] = value = m[i, k] * inverse
            m[k, i] = conjugate(value)
    return definite


@stack_kernel()
def cholesky(item: int, form: int, batch: Batch, a: Source, lower: Array1[Real], work: Work2[Real]) -> None:
    """a = lower lower*."""
    order, number = sizes(batch, form)[0], numbers(item, batch)
    m = following(mx.storage(work, form), order, order)
    peak = read(m, a, number)
    report(item, batch, peak, factor_definite(m), INDEFINITE)
    clear_below_diagonal(m.T)
    write(m, lower, number)


@stack_kernel(orders=range(2, 9))
def solve_definite(
    item: int, form: int, batch: Batch, a: Source, b: Source, x: Array1[Real], work: Work2[Real]
) -> None:
    """x = a^-1 b, by Cholesky."""
    (order, _, sides), number = sizes(batch, form), numbers(item, batch)
    m = following(mx.storage(work, form), order, order)
    right = following(m, order, sides)
    peak = mx.larger_magnitude(read(m, a, number), read(right, b, number))
    definite = factor_definite(m)
    substitute(m, right, False)
    substitute(flipped(m), flipped(right), False)
    report(item, batch, peak, definite & is_finite(write(right, x, number)), INDEFINITE)


@stack_kernel()
def solve_triangular(
    item: int,
    form: int,
    batch: Batch,
    a: Source,
    b: Source,
    x: Array1[Real],
    lower: bool,
    unit: bool,
    work: Work2[Real],
) -> None:
    """x = a^-1 b, from one triangle of a."""
    (order, _, sides), number = sizes(batch, form), numbers(item, batch)
    m = following(mx.storage(work, form), order, order)
    right = following(m, order, sides)
    peak = mx.larger_magnitude(read(m, a, number), read(right, b, number))
    if lower:
        substitute(m, right, unit)
    else:
        substitute(flipped(m), flipped(right), unit)
    report(item, batch, peak, is_finite(write(right, x, number)), SINGULAR)


@stack_kernel()
def multiply(item: int, form: int, batch: Batch, a: Source, b: Source, c: Array1[Real], work: Work2[Real]) -> None:
    """c = a @ b. NaN and infinity pass through, as they do in any product."""
    (rows, depth, sides), number = sizes(batch, form), numbers(item, batch)
    left = following(mx.storage(work, form), rows, depth)
    right = following(left, depth, sides)
    product = following(right, rows, sides)
    read(left, a, number)
    read(right, b, number)
    multiply_by(right, ln.splat(-1, left.dtype))
    for i in span(left, 0, rows):
        for j in span(left, 0, sides):
            product[i, j] = 0.0
        subtract_products(product, i, 0, left, right, depth)
    write(product, c, number)
