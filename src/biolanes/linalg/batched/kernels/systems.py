"""Linear systems, one in each lane: LU with partial pivoting, Cholesky, triangular solves and products."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Entry, Matrix, add_product, conjugate, flipped, following, part, span, where
from biolanes.linalg.batched.kernels.elementary import (
    clear_below_diagonal,
    largest_from,
    multiply_by,
    set_identity,
    substitute,
    subtract_products,
    swap_rows,
)
from biolanes.linalg.batched.kernels.stacks import (
    Batch,
    Source,
    Workspace,
    batched_kernel,
    is_finite,
    numbers,
    read,
    report,
    sizes,
    write,
)
from biolanes.linalg.errors import INDEFINITE, SINGULAR

LOG_2 = 0.6931471805599453


def shift_into_range(like: Matrix, max_abs: Vector) -> Vector:
    """The exponent of two to scale a matrix by: 0, unless pivots might be subnormal or elimination might overflow."""
    exponent = mx.exponent_of(max_abs)
    small = ln.sqrt(mx.tiny(like))
    excess = exponent + mx.exponent_of(ln.splat(mx.tiny(like), like.dtype)) + 24
    return ln.select((max_abs < small) & (max_abs > 0), -exponent, -ln.maximum(excess, 0))


def keep_in_range(m: Matrix, max_abs: Vector) -> Vector:
    """Multiplies `m` by 2 ** e, where e is `shift_into_range`, and returns e."""
    shift = shift_into_range(m, max_abs)
    if ln.any_of(shift != 0):
        multiply_by(m, mx.two_to(shift))
    return shift


def quotient(x: Entry, pivot: Entry, inverse: Entry) -> Entry:
    """`x / pivot`, corrected so that it is exact if it can be: then a repeated real row is found to be singular."""
    guess = x * inverse
    return add_product(guess, add_product(x, -guess, pivot), inverse)


def eliminate(m: Matrix, pivots: Matrix) -> None:
    """Crout's LU with partial pivoting, in place, with a step for each row of `pivots`. Step k sets

        U[k, j] = A[k, j] - sum(L[k, t] U[t, j] for t < k)                  for j >= k
        L[i, k] = (A[i, k] - sum(L[i, t] U[t, k] for t < k)) / U[k, k]      for i > k

    Any further columns B become L^-1 P B. A subnormal pivot counts as zero, and its column of L is zero.
    """
    for k in span(m, 0, pivots.shape[0]):
        subtract_products(m.T, k, k, m.T, m.T, k)
        pivots[k] = other = largest_from(part(m, 0, k, m.shape[0], 1), k)
        swap_rows(m, k, other)
        usable = mx.magnitude(m[k, k]) >= mx.tiny(m)
        pivot = m[k, k]
        inverse = mx.reciprocal(m[k, k])
        subtract_products(m, k, k + 1, m, m, k)
        for i in span(m, k + 1, m.shape[0]):
            m[i, k] = where(usable, quotient(m[i, k], pivot, inverse), 0.0)


def solve_augmented(item: int, batch: Batch, m: Matrix, max_abs: Vector, checked: Vector, x: Array1[Real]) -> None:
    """Writes A^-1 B for m = [A B]. `max_abs` is the largest magnitude of A, and `checked` that of both."""
    order = m.shape[0]
    sides = m.shape[1] - m.shape[0]
    keep_in_range(m, max_abs)
    eliminate(m, mx.real_following(m, order, 1))
    b = part(m, 0, order, order, sides)
    substitute(flipped(part(m, 0, 0, order, order)), flipped(b), False)
    report(item, batch, checked, is_finite(write(b, x, numbers(item, batch))), SINGULAR)


@batched_kernel(orders=range(2, 9))
def solve(item: int, form: int, batch: Batch, a: Source, b: Source, x: Array1[Real], work: Workspace) -> None:
    """x = a^-1 b."""
    order, _, sides = sizes(batch, form)
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order + sides)
    max_abs = read(part(m, 0, 0, order, order), a, number)
    checked = mx.larger_magnitude(max_abs, read(part(m, 0, order, order, sides), b, number))
    solve_augmented(item, batch, m, max_abs, checked, x)


@batched_kernel(orders=range(2, 7))
def invert(item: int, form: int, batch: Batch, a: Source, x: Array1[Real], work: Workspace) -> None:
    """x = a^-1."""
    order = sizes(batch, form)[0]
    m = following(mx.storage(work.reals, form), order, 2 * order)
    max_abs = read(part(m, 0, 0, order, order), a, numbers(item, batch))
    set_identity(part(m, 0, order, order, order))
    solve_augmented(item, batch, m, max_abs, max_abs, x)


@batched_kernel()
def lu(
    item: int, form: int, batch: Batch, a: Source, factors: Array1[Real], swaps: Array1[np.int32], work: Workspace
) -> None:
    """L and U in one matrix, and the row that each step took as its pivot."""
    rows, columns, _ = sizes(batch, form)
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), rows, columns)
    pivots = mx.real_following(m, ln.minimum(rows, columns), 1)
    max_abs = read(m, a, number)
    restore = mx.two_to(-keep_in_range(m, max_abs))
    eliminate(m, pivots)
    for i in span(m, 0, pivots.shape[0]):
        multiply_by(part(m, i, i, 1, columns - i), restore)
        ln.scatter(swaps, number * pivots.shape[0] + i, ln.convert(pivots[i], np.int32))
    report(item, batch, max_abs, is_finite(write(m, factors, number)), SINGULAR)


def multiply_in(mantissa: Entry, exponent: Vector, x: Entry) -> tuple[Entry, Vector]:
    """`mantissa * 2 ** exponent * x` in the same form, which can't overflow."""
    own = mx.exponent_of(mx.magnitude(x))
    mantissa *= x * mx.two_to(-own)
    carry = mx.exponent_of(mx.magnitude(mantissa))
    return mantissa * mx.two_to(-carry), exponent + own + carry


def write_determinant(
    like: Matrix, mantissa: Entry, exponent: Vector, values: Array1[Real], logarithms: Array1[Real], number: Vector
) -> None:
    """Stores `mantissa * 2 ** exponent`; or, if there is room for `logarithms`, its sign and its logarithm."""
    zero = ln.splat(0, like.dtype)
    if len(logarithms):
        size = ln.sqrt(mx.add_square(zero, mantissa)) if mx.parts(like) == 2 else mx.magnitude(mantissa)
        # Halving a mantissa near 2 keeps the logarithm of a determinant just below 1 from cancelling.
        whole = size
        size = ln.select(whole > 1.5, whole * 0.5, whole)
        exponent = ln.select(whole > 1.5, exponent + 1, exponent)
        mx.scatter_entries(logarithms, number, (ln.log(size) + exponent * LOG_2,))
        sign = mantissa * (1.0 / whole) if mx.parts(like) == 2 else mx.entry(like, ln.copysign(1.0, mx.real(mantissa)))
        mantissa = where(whole > 0, sign, 0.0)
    else:
        least = mx.exponent_of(zero)
        half = ln.minimum(ln.maximum(ln.floor(exponent * 0.5), least), -least)
        mantissa = mantissa * mx.two_to(half) * mx.two_to(ln.minimum(ln.maximum(exponent - half, least), -least))
    mx.scatter_entries(values, number * mx.parts(like), (mantissa + 0.0,))  # without a negative zero


@batched_kernel(orders=(2, 3, 4))
def determinant(
    item: int, form: int, batch: Batch, a: Source, values: Array1[Real], logarithms: Array1[Real], work: Workspace
) -> None:
    """det(a); or, if there is room for `logarithms`, its sign and the logarithm of its magnitude."""
    order = sizes(batch, form)[0]
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order)
    pivots = mx.real_following(m, order, 1)
    max_abs = read(m, a, number)
    exponent = -keep_in_range(m, max_abs) * order
    mantissa = mx.entry(m, 1.0)
    eliminate(m, pivots)
    for k in span(m, 0, order):
        mantissa, exponent = multiply_in(mantissa, exponent, where(pivots[k] == k, m[k, k], -m[k, k]))
    write_determinant(m, mantissa, exponent, values, logarithms, number)
    report(item, batch, max_abs, is_finite(mx.magnitude(mantissa)), SINGULAR)


def factor_definite(m: Matrix) -> Vector:
    """From the lower triangle, puts L below the diagonal and L* above it. Returns where all pivots are positive."""
    order = m.shape[0]
    definite = ln.splat(True, np.bool_)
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


@batched_kernel()
def cholesky(item: int, form: int, batch: Batch, a: Source, lower: Array1[Real], work: Workspace) -> None:
    """a = lower lower*."""
    order = sizes(batch, form)[0]
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order)
    max_abs = read(m, a, number)
    report(item, batch, max_abs, factor_definite(m), INDEFINITE)
    clear_below_diagonal(m.T)
    write(m, lower, number)


@batched_kernel(orders=range(2, 9))
def solve_definite(item: int, form: int, batch: Batch, a: Source, b: Source, x: Array1[Real], work: Workspace) -> None:
    """x = a^-1 b, by Cholesky."""
    order, _, sides = sizes(batch, form)
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order)
    right = following(m, order, sides)
    max_abs = mx.larger_magnitude(read(m, a, number), read(right, b, number))
    definite = factor_definite(m)
    substitute(m, right, False)
    substitute(flipped(m), flipped(right), False)
    report(item, batch, max_abs, definite & is_finite(write(right, x, number)), INDEFINITE)


@batched_kernel()
def solve_triangular(
    item: int,
    form: int,
    batch: Batch,
    a: Source,
    b: Source,
    x: Array1[Real],
    lower: bool,
    unit: bool,
    work: Workspace,
) -> None:
    """x = a^-1 b, from one triangle of a."""
    order, _, sides = sizes(batch, form)
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order)
    right = following(m, order, sides)
    max_abs = mx.larger_magnitude(read(m, a, number), read(right, b, number))
    if lower:
        substitute(m, right, unit)
    else:
        substitute(flipped(m), flipped(right), unit)
    report(item, batch, max_abs, is_finite(write(right, x, number)), SINGULAR)


@batched_kernel(orders=(2, 3, 4))
def multiply(item: int, form: int, batch: Batch, a: Source, b: Source, c: Array1[Real], work: Workspace) -> None:
    """c = a @ b. NaN and infinity pass through, as they do in any product."""
    rows, depth, sides = sizes(batch, form)
    number = numbers(item, batch)
    left = following(mx.storage(work.reals, form), rows, depth)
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
