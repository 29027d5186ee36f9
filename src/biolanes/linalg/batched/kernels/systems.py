"""Linear systems, one in each lane: LU with partial pivoting, Cholesky, and solves with their factors."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import ORDER, Entry, Matrix, conjugate, flipped, following, part, span, where
from biolanes.linalg.batched.kernels.elementary import (
    PANEL,
    clear_below_diagonal,
    conjugate_all,
    corner,
    reduced,
    set_identity,
    substitute,
    substitute_few,
    subtract_panel,
    swap_rows,
    swap_rows_of_part,
)
from biolanes.linalg.batched.kernels.stacks import (
    Batch,
    Source,
    Workspace,
    after_group,
    batched_kernel,
    numbers,
    prefetch_pair,
    read,
    read_only,
    report,
    report_failures,
    scatter_one,
    sizes,
    write,
    write_columns,
)
from biolanes.linalg.batched.kernels.trust import has_clear_pivots
from biolanes.linalg.errors import INDEFINITE, SINGULAR
from biolanes.linalg.limits import TINY_PIVOT

LOG_2 = 0.6931471805599453

STRIP = 6
"""An inverse is found this many columns at a time, which stay in the cache while the factors stream past."""


def is_in_range(like: Matrix, max_abs: Vector) -> Vector:
    """Where elimination can't overflow, and neither a clear pivot nor its reciprocal can be subnormal."""
    least = mx.tiny(like) / TINY_PIVOT
    return (max_abs > least) & (max_abs < 1 / least)


def reduce_column(panel: Matrix, k: int, inverse: Entry, upcoming: Array1[Real]) -> Vector:
    """Gives column k of a panel its terms, and returns the row of its largest entry from the diagonal down.

    The same pass multiplies the column before it by `inverse`, and prefetches its share of the `upcoming` matrices.
    """
    for i in ln.unrolled(0, k):
        panel[i, k] = reduced(panel, i, k, panel, panel, i)
    best = ln.splat(0, panel.dtype)
    row = ln.splat(k, panel.dtype)
    place = row
    for i in span(panel, k, panel.shape[0]):
        if k:
            panel[i, k - 1] *= inverse
        panel[i, k] = value = reduced(panel, i, k, panel, panel, k)
        place = ln.select(mx.magnitude(value) > best, row, place)
        best = ln.maximum(mx.magnitude(value), best)
        row = row + 1
        prefetch_pair(panel, upcoming, i - k)
    return place


def eliminate(m: Matrix, pivots: Matrix, keeps_lower: bool, upcoming: Array1[Real]) -> None:
    """LU with partial pivoting, in place, with a step for each row of `pivots`. Step k sets

        U[k, j] = A[k, j] - sum(L[k, t] U[t, j] for t < k)                  for j >= k
        L[i, k] = (A[i, k] - sum(L[i, t] U[t, k] for t < k)) / U[k, k]      for i > k

    The terms of a panel are taken from all the later entries when it ends. Any further columns B become L^-1 P B.
    Unless it `keeps_lower`, the columns of L that are done are left out of the swaps.
    """
    steps = pivots.shape[0]
    for panel in span(m, 0, (steps + PANEL - 1) // PANEL):
        first = panel * PANEL
        width = ln.minimum(PANEL, steps - first)
        rest = corner(m, first, first)
        rows, columns = rest.shape
        inverse = mx.entry(m, 1.0)
        for k in ln.unrolled(0, PANEL):
            if k < width:
                other = reduce_column(rest, k, inverse, upcoming)
                upcoming = upcoming[2 * (rows - k) * mx.parts(m) * ln.count() :]
                pivots[first + k] = other + first
                swap_rows_of_part(corner(m, first, 0 if keeps_lower else first), k, other, m.shape[0])
                inverse = mx.reciprocal(rest[k, k])
        for i in span(m, width, rows):
            rest[i, width - 1] *= inverse
        substitute_few(rest, part(rest, 0, width, width, columns - width), True)
        if rows > PANEL and columns > PANEL:
            subtract_panel(corner(rest, PANEL, PANEL), corner(rest, PANEL, 0), corner(rest, 0, PANEL), False)


def room_for_system(work: Workspace, form: int, order: int, sides: int) -> tuple[Matrix, Matrix]:
    """Room for [A B] and for the pivots. An odd number of entries in a row spreads a column over the cache's sets."""
    padded = following(mx.storage(work.reals, form), order, (order + sides) | 1)
    return part(padded, 0, 0, order, order + sides), mx.real_following(padded, order, 1)


def solve_augmented(m: Matrix, pivots: Matrix, upcoming: Array1[Real]) -> Matrix:
    """A^-1 B, in the place of B, for m = [A B]."""
    order = m.shape[0]
    eliminate(m, pivots, False, upcoming)
    b = corner(m, 0, order)
    substitute(flipped(part(m, 0, 0, order, order)), flipped(b), False)
    return b


def report_solved(item: int, batch: Batch, u: Matrix, max_abs: Vector, finite: Vector) -> None:
    trusted = has_clear_pivots(u, max_abs) & is_in_range(u, max_abs) & finite
    report_failures(item, batch, max_abs, trusted, max_abs == 0, SINGULAR)


@batched_kernel(orders=range(2, 9))
def solve(item: int, form: int, batch: Batch, a: Source, b: Source, x: Array1[Real], work: Workspace) -> None:
    """x = a^-1 b."""
    order, _, sides = sizes(batch, form)
    number = numbers(item, batch)
    m, pivots = room_for_system(work, form, order, sides)
    square = part(m, 0, 0, order, order)
    max_abs = read_only(square, a, number)
    read(corner(m, 0, order), b, number)
    solution = solve_augmented(m, pivots, after_group(a, item))
    report_solved(item, batch, square, max_abs, write(solution, x, number))


def invert_factors(factors: Matrix, inverse: Matrix) -> None:
    """Sets `inverse` to U^-1 L^-1, a strip of columns at a time. The zeros of L^-1 cost nothing."""
    order = factors.shape[0]
    for j in range(0, order, STRIP):
        strip = part(inverse, 0, j, order, min(STRIP, order - j))
        for i in span(strip, 0, order):
            for t in span(strip, 0, strip.shape[1]):
                strip[i, t] = 0.0
        for t in span(strip, 0, strip.shape[1]):
            strip[j + t, t] = 1.0
        substitute(corner(factors, j, j), corner(strip, j, 0), True)
        substitute(flipped(factors), flipped(strip), False)


def row_origins(pivots: Matrix, origins: Matrix) -> None:
    """Sets `origins` to the row that the swaps bring to each place."""
    for i in span(origins, 0, origins.shape[0]):
        origins[i] = ln.splat(i, origins.dtype)
    for k in span(origins, 0, origins.shape[0]):
        swap_rows(origins, k, pivots[k])


@batched_kernel(orders=range(2, 7))
def invert(item: int, form: int, batch: Batch, a: Source, x: Array1[Real], work: Workspace) -> None:
    """x = a^-1 = U^-1 L^-1 P. In registers it is quicker to solve for the identity than to move columns."""
    order = sizes(batch, form)[0]
    number = numbers(item, batch)
    m, pivots = room_for_system(work, form, order, order if form >= ORDER else 0)
    square = part(m, 0, 0, order, order)
    max_abs = read(square, a, number)
    results = x[item * ln.count() * order * order * mx.parts(m) :]
    if form >= ORDER:
        set_identity(corner(m, 0, order))
        finite = write(solve_augmented(m, pivots, results), x, number)
    else:
        origins = mx.real_following(pivots, order, 1)
        inverse = part(following(origins, order, order | 1), 0, 0, order, order)
        eliminate(m, pivots, True, results)
        row_origins(pivots, origins)
        invert_factors(m, inverse)
        finite = write_columns(inverse, origins, x, number)
    report_solved(item, batch, square, max_abs, finite)


@batched_kernel()
def lu(
    item: int, form: int, batch: Batch, a: Source, factors: Array1[Real], swaps: Array1[np.int32], work: Workspace
) -> None:
    """L and U in one matrix, and the row that each step took as its pivot."""
    rows, columns, _ = sizes(batch, form)
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), rows, columns)
    pivots = mx.real_following(m, ln.minimum(rows, columns), 1)
    max_abs = read_only(m, a, number)
    eliminate(m, pivots, True, after_group(a, item))
    for i in span(m, 0, pivots.shape[0]):
        ln.scatter(swaps, number * pivots.shape[0] + i, ln.convert(pivots[i], np.int32))
    report(item, batch, max_abs, has_clear_pivots(m, max_abs) & is_in_range(m, max_abs) & write(m, factors, number))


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
        ln.scatter(logarithms, number, ln.convert(ln.log(size) + exponent * LOG_2, logarithms.dtype))
        sign = mantissa * (1.0 / whole) if mx.parts(like) == 2 else mx.entry(like, ln.copysign(1.0, mx.real(mantissa)))
        mantissa = where(whole > 0, sign, 0.0)
    else:
        least = mx.exponent_of(zero)
        half = ln.minimum(ln.maximum(ln.floor(exponent * 0.5), least), -least)
        mantissa = mantissa * mx.two_to(half) * mx.two_to(ln.minimum(ln.maximum(exponent - half, least), -least))
    scatter_one(like, values, number * mx.parts(like), mantissa + 0.0)  # without a negative zero


@batched_kernel(orders=(2, 3, 4))
def determinant(
    item: int, form: int, batch: Batch, a: Source, values: Array1[Real], logarithms: Array1[Real], work: Workspace
) -> None:
    """det(a); or, if there is room for `logarithms`, its sign and the logarithm of its magnitude."""
    order = sizes(batch, form)[0]
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order)
    pivots = mx.real_following(m, order, 1)
    max_abs = read_only(m, a, number)
    exponent = ln.splat(0, m.dtype)
    mantissa = mx.entry(m, 1.0)
    eliminate(m, pivots, False, after_group(a, item))
    for k in span(m, 0, order):
        mantissa, exponent = multiply_in(mantissa, exponent, where(pivots[k] == k, m[k, k], -m[k, k]))
    write_determinant(m, mantissa, exponent, values, logarithms, number)
    report(item, batch, max_abs, has_clear_pivots(m, max_abs) & is_in_range(m, max_abs))


def factor_definite(m: Matrix, margins: Matrix) -> tuple[Vector, Vector]:
    """From the lower triangle, puts L below the diagonal and L* above it. `margins` is working space.

    Returns where all the pivots are clearly positive, and where the first that is not is clearly not positive.
    """
    order = m.shape[0]
    definite = ln.splat(True, np.bool_)
    indefinite = ln.splat(False, np.bool_)
    for k in span(m, 0, order):
        margins[k] = abs(mx.real(m[k, k])) * TINY_PIVOT
    for panel in span(m, 0, (order + PANEL - 1) // PANEL):
        rest = corner(m, panel * PANEL, panel * PANEL)
        rows = rest.shape[0]
        for k in ln.unrolled(0, PANEL):
            if k < rows:
                pivot = mx.real(reduced(rest, k, k, rest, rest, k))
                margin = margins[panel * PANEL + k]
                indefinite |= definite & (pivot <= -margin)
                definite &= pivot > margin + mx.tiny(m)
                rest[k, k] = root = ln.sqrt(pivot)
                inverse = 1.0 / root
                for i in span(m, k + 1, rows):
                    rest[i, k] = value = reduced(rest, i, k, rest, rest, k) * inverse
                    rest[k, i] = conjugate(value)
        if rows > PANEL:
            subtract_panel(corner(rest, PANEL, PANEL), corner(rest, PANEL, 0), corner(rest, 0, PANEL), True)
    return definite, indefinite


@batched_kernel()
def cholesky(item: int, form: int, batch: Batch, a: Source, lower: Array1[Real], work: Workspace) -> None:
    """a = lower lower*."""
    order = sizes(batch, form)[0]
    number = numbers(item, batch)
    m, margins = room_for_system(work, form, order, 0)
    max_abs = read(m, a, number)
    definite, indefinite = factor_definite(m, margins)
    report_failures(item, batch, max_abs, definite, indefinite, INDEFINITE)
    clear_below_diagonal(m.T)
    write(m, lower, number)


@batched_kernel(orders=range(2, 9))
def solve_definite(item: int, form: int, batch: Batch, a: Source, b: Source, x: Array1[Real], work: Workspace) -> None:
    """x = a^-1 b, by Cholesky."""
    order, _, sides = sizes(batch, form)
    number = numbers(item, batch)
    both, margins = room_for_system(work, form, order, sides)
    m = part(both, 0, 0, order, order)
    right = corner(both, 0, order)
    max_abs = read(m, a, number)
    read(right, b, number)
    definite, indefinite = factor_definite(m, margins)
    substitute(m, right, False)
    substitute(flipped(m), flipped(right), False)
    report_failures(item, batch, max_abs, definite & write(right, x, number), indefinite, INDEFINITE)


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
    max_abs = read(m, a, number)
    read(right, b, number)
    substitute(m if lower else flipped(m), right if lower else flipped(right), unit)
    report(item, batch, max_abs, write(right, x, number))


@batched_kernel()
def solve_by_cholesky(
    item: int, form: int, batch: Batch, a: Source, b: Source, x: Array1[Real], work: Workspace
) -> None:
    """x = (L L*)^-1 b, where L is the lower triangle of a."""
    order, _, sides = sizes(batch, form)
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order)
    right = following(m, order, sides)
    max_abs = read(m, a, number)
    read(right, b, number)
    substitute(m, right, False)
    conjugate_all(m)
    substitute(flipped(m.T), flipped(right), False)
    report(item, batch, max_abs, write(right, x, number))


@batched_kernel()
def solve_by_lu(
    item: int,
    form: int,
    batch: Batch,
    a: Source,
    b: Source,
    swaps: Source,
    x: Array1[Real],
    transposed: bool,
    work: Workspace,
) -> None:
    """x = A^-1 b or, if `transposed`, A^-T b, where `a` and the column of `swaps` are what `lu` gives for A."""
    order, _, sides = sizes(batch, form)
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order)
    right = following(m, order, sides)
    pivots = mx.real_following(right, order, 1)
    max_abs = read(m, a, number)
    read(right, b, number)
    read(pivots, swaps, number)
    for k in span(m, 0, 0 if transposed else order):
        swap_rows(right, k, pivots[k])
    both = m.T if transposed else m
    substitute(both, right, not transposed)
    substitute(flipped(both), flipped(right), transposed)
    for back in span(m, 0, order if transposed else 0):
        swap_rows(right, order - 1 - back, pivots[order - 1 - back])
    report(item, batch, max_abs, write(right, x, number))
