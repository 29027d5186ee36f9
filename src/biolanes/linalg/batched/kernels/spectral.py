"""Hermitian eigenproblems and singular values, one in each lane: Householder reduction, then implicit QR in lockstep.

The steps are those of Golub and Van Loan, Matrix Computations, sections 8.3 and 8.6, with d for the diagonal and e
for the entries beside it. Matrices are scaled to about 1 first. All lanes deflate the same row at the same time.
A lane that is done rotates by the identity, which is exact, so a result does not depend on its neighbours.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import ORDER, Matrix, add_product, conjugate, following, part, real_following, span
from biolanes.linalg.batched.kernels.elementary import (
    annihilate,
    exchanged,
    form_product,
    make_reflector,
    multiply_by,
    normalise,
    subtract_products,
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
from biolanes.linalg.batched.kernels.trust import diagonal_range, row_spread, turn_upright
from biolanes.linalg.limits import DOUBTFUL_RANK

MOST_STEPS = 30
"""The most QR steps for one eigenvalue or singular value. Two or three are usual."""


FLOOR = 2.0**-16
"""An entry below this many epsilons of the whole matrix counts as zero, whatever its neighbours are."""


def rounding_of(d: Matrix, e: Matrix) -> Vector:
    """An epsilon of the whole matrix."""
    size = ln.splat(0, d.dtype)
    for k in span(d, 0, d.shape[0]):
        size = ln.maximum(size, abs(d[k]) + abs(e[k]))
    return size * mx.epsilon(d)


def is_split(d: Matrix, e: Matrix, k: int, floor: Vector) -> Vector:
    """Whether e[k] is negligible beside the geometric mean of its two neighbours on the diagonal."""
    return e[k] * e[k] <= add_product(floor * floor, abs(d[k] * d[k + 1]), mx.epsilon(d) * mx.epsilon(d))


def rotation(like: Matrix, x: Vector, z: Vector, active: Vector) -> tuple[Vector, Vector, Vector]:
    """c, s and r such that c x + s z = r and c z = s x. Lanes that are idle, or where both vanish, get 1, 0 and x."""
    square = add_product(z * z, x, x)
    rotates = active & (square > mx.tiny(like) / mx.epsilon(like))
    length = ln.sqrt(square)
    inverse = 1.0 / length
    return ln.select(rotates, x * inverse, 1.0), ln.select(rotates, z * inverse, 0.0), ln.select(rotates, length, x)


def rotate_columns(m: Matrix, k: int, c: Vector, s: Vector) -> None:
    for i in span(m, 0, m.shape[0]):
        x = m[i, k]
        y = m[i, k + 1]
        m[i, k] = add_product(s * y, c, x)
        m[i, k + 1] = add_product(c * y, -s, x)


def wilkinson_shift(before: Vector, coupling: Vector, last: Vector) -> Vector:
    """The eigenvalue of [[before, coupling], [coupling, last]] that is nearer to `last`."""
    half = (before - last) * 0.5
    square = coupling * coupling
    return last - square / (half + ln.copysign(ln.sqrt(add_product(square, half, half)), half))


def sort_values(values: Matrix, sign: float, left: Matrix, right: Matrix) -> None:
    """Sorts `values` up if `sign` is 1 and down if it is -1, and the columns of `left` and `right` with them."""
    for k in span(values, 0, values.shape[0] - 1):
        best = values[k] * sign
        other = ln.splat(k, values.dtype)
        for i in span(values, k + 1, values.shape[0]):
            key = values[i] * sign
            other = ln.select(key < best, i, other)
            best = ln.minimum(key, best)
        swap_rows(values, k, other)
        swap_rows(left.T, k, other)
        swap_rows(right.T, k, other)


# Hermitian matrices


def fill_upper_triangle(m: Matrix) -> Vector:
    """Makes `m` Hermitian from its lower triangle, and returns its largest magnitude."""
    max_abs = ln.splat(0, m.dtype)
    for i in span(m, 0, m.shape[0]):
        m[i, i] = mx.real(m[i, i])
        for j in span(m, 0, i + 1):
            m[j, i] = conjugate(m[i, j])
            max_abs = mx.larger_magnitude(max_abs, m[i, j])
    return max_abs


def tridiagonalise(m: Matrix, taus: Matrix, d: Matrix, e: Matrix, w: Matrix) -> None:
    """Q* m Q has the diagonal d and, beside it, e. Q's reflectors are left below the diagonal."""
    order = m.shape[0]
    for k in span(m, 0, order - 1):
        size = order - k - 1
        v = part(m, k + 1, k, size, 1)
        rest = part(m, k + 1, k + 1, size, size)
        p = part(w, 0, 0, size, 1)
        taus[k] = tau = make_reflector(v)
        d[k] = mx.real(m[k, k])
        e[k] = mx.real(v[0])
        v[0] = 1.0
        for i in span(m, 0, size):
            p[i] = 0.0
        subtract_products(p.T, 0, 0, v.T, rest.T, size)
        overlap = mx.entry(m, 0.0)
        for i in span(m, 0, size):
            p[i] *= tau
            overlap = add_product(overlap, conjugate(p[i]), v[i])
        overlap *= tau * -0.5
        for i in span(m, 0, size):
            p[i] = own = add_product(p[i], overlap, v[i])
            for j in span(m, 0, i + 1):
                value = add_product(add_product(rest[i, j], v[i], conjugate(p[j])), own, conjugate(v[j]))
                rest[j, i] = conjugate(value)
                rest[i, j] = value
    d[order - 1] = mx.real(m[order - 1, order - 1])
    e[order - 1] = 0.0


def qr_step(d: Matrix, e: Matrix, q: Matrix, last: int, floor: Vector) -> None:
    """One implicit QR step with Wilkinson's shift, on rows 0 to `last`. The bulge (x, z) restarts below a split."""
    active = ~is_split(d, e, last - 1, floor)
    shift = wilkinson_shift(d[last - 1], e[last - 1], d[last])
    diagonal = d[0]
    coupling = e[0]
    restarts = active
    x = diagonal
    z = coupling
    for k in span(d, 0, last):
        split = is_split(d, e, k, floor)
        below = d[k + 1]
        x = ln.select(restarts, diagonal - shift, x)
        z = ln.select(restarts, coupling, z)
        c, s, r = rotation(d, x, z, active & ~split)
        if k:
            e[k - 1] = ln.select(restarts, 0.0, r)
        w = add_product(s * (below - diagonal), c, coupling + coupling)
        d[k] = add_product(diagonal, s, w)
        diagonal = add_product(below, -s, w)
        x = add_product(-coupling, c, w)
        z = s * e[k + 1]
        coupling = c * e[k + 1]
        restarts = active & split
        rotate_columns(q, k, c, s)
    d[last] = diagonal
    e[last - 1] = x


def reverse_rows(m: Matrix, mask: Vector) -> None:
    last = m.shape[0] - 1
    for i in span(m, 0, m.shape[0] >> 1):
        for j in span(m, 0, m.shape[1]):
            m[last - i, j] = exchanged(m, i, j, mask, m[last - i, j])


def put_larger_end_first(d: Matrix, e: Matrix, q: Matrix) -> None:
    """Reverses a matrix that grows downwards. The QR steps keep small eigenvalues' digits only if they start large."""
    order = d.shape[0]
    grows = abs(d[0]) < abs(d[order - 1])
    reverse_rows(d, grows)
    reverse_rows(part(e, 0, 0, order - 1, 1), grows)
    reverse_rows(q.T, grows)


def diagonalise_tridiagonal(d: Matrix, e: Matrix, q: Matrix) -> Vector:
    """Leaves the eigenvalues in `d`, rotates the columns of `q` with it, and returns where it converged."""
    order = d.shape[0]
    put_larger_end_first(d, e, q)
    floor = rounding_of(d, e) * FLOOR
    converged = ln.splat(True, np.bool_)
    for done in span(d, 1, order):
        last = order - done
        steps = 0
        while not ln.all_of(is_split(d, e, last - 1, floor)) and steps < MOST_STEPS:
            qr_step(d, e, q, last, floor)
            steps += 1
        converged &= is_split(d, e, last - 1, floor)
    return converged


def solve_hermitian(m: Matrix, q: Matrix, d: Matrix, graded: float) -> Vector:
    """Sets `d`, and `q` if it has rows, and returns where they can be trusted. It uses the memory behind `d`."""
    order = m.shape[0]
    e = real_following(d, order, 1)
    taus = following(e, order, 1)
    scale = normalise(m, fill_upper_triangle(m))
    least, most = diagonal_range(m)
    tridiagonalise(m, taus, d, e, following(taus, order, 1))
    form_product(q, m, taus, 1)
    converged = diagonalise_tridiagonal(d, e, q)
    sort_values(d, 1.0, q, part(q, 0, 0, 0, order))
    for j in span(q, 0, order if q.shape[0] else 0):
        turn_upright(q, j)
    largest = ln.maximum(-d[0], d[order - 1])
    smallest = largest
    for k in span(d, 0, order):
        smallest = ln.minimum(abs(d[k]), smallest)
    multiply_by(d, scale)
    return converged & ((least >= most * graded) | (smallest >= largest * graded))


@batched_kernel(orders=(2, 3, 4), unroll=2)
def eigh(
    item: int,
    form: int,
    batch: Batch,
    a: Source,
    values: Array1[Real],
    vectors: Array1[Real],
    graded: float,
    work: Workspace,
) -> None:
    """a = vectors diag(values) vectors*, from the lower triangle, with the values ascending. `vectors` may be empty."""
    order = sizes(batch, form)[0]
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order)
    columns = following(m, order, order if len(vectors) or form >= ORDER else 0)
    q = columns.T  # so each vector is contiguous, for the rotations
    d = real_following(columns, order, 1)
    max_abs = read(m, a, number)
    trusted = solve_hermitian(m, q, d, graded)
    trusted &= write(d, values, number)
    if len(vectors):
        write(q, vectors, number)
    report(item, batch, max_abs, trusted)


# Singular values


def is_coupled(d: Matrix, e: Matrix, k: int, floor: Vector) -> Vector:
    """Whether e[k] counts beside its neighbours. The shift is made of squares, and would not see a smaller one."""
    return abs(e[k]) > add_product(floor, abs(d[k]) + abs(d[k + 1]), mx.epsilon(d))


def golub_kahan_step(d: Matrix, e: Matrix, u: Matrix, v: Matrix, last: int, small: Vector) -> None:
    """One Golub-Kahan step on rows 0 to `last`. Where the bulge (x, z) dies out the matrix has split: start afresh.

    A zero on the diagonal would stop a shifted step. An unshifted one chases it to the end of its block.
    """
    floor = small * FLOOR
    active = is_coupled(d, e, last - 1, floor)
    has_zero = abs(d[0]) <= small
    for k in span(d, 0, last):
        has_zero = (has_zero & is_coupled(d, e, k, floor)) | (abs(d[k + 1]) <= small)
    above = e[last - 2] if last > 1 else small * 0
    before = add_product(above * above, d[last - 1], d[last - 1])
    coupling = e[last - 1]
    shift = wilkinson_shift(before, d[last - 1] * coupling, add_product(coupling * coupling, d[last], d[last]))
    diagonal = d[0]
    coupling = e[0]
    x = small * 0
    z = small * 0
    rotates = ln.splat(False, np.bool_)
    for k in span(d, 0, last):
        restarts = active & (~rotates | (add_product(z * z, x, x) <= floor * floor))
        below = d[k + 1]
        unshifted = has_zero | (abs(diagonal) <= small)
        rotates = active & is_coupled(d, e, k, floor)
        x = ln.select(restarts, ln.select(unshifted, diagonal, add_product(-shift, diagonal, diagonal)), x)
        z = ln.select(restarts, ln.select(unshifted, coupling, diagonal * coupling), z)
        c, s, r = rotation(d, x, z, rotates)
        if k:
            e[k - 1] = ln.select(restarts, 0.0, r)
        rotate_columns(v, k, c, s)
        x = add_product(s * coupling, c, diagonal)
        z = s * below
        coupling = add_product(c * coupling, -s, diagonal)
        below = c * below
        c, s, d[k] = rotation(d, x, z, rotates)
        rotate_columns(u, k, c, s)
        x = add_product(s * below, c, coupling)
        diagonal = add_product(c * below, -s, coupling)
        z = s * e[k + 1]
        coupling = c * e[k + 1]
    d[last] = diagonal
    e[last - 1] = x


def solve_singular(m: Matrix, u: Matrix, v: Matrix, d: Matrix) -> Vector:
    """m = u diag(d) v^T, with `u` and `v` set if they have rows. Returns where that converged."""
    order = m.shape[1]
    converged = ln.splat(True, np.bool_)
    e = real_following(d, order, 1)
    left_taus = following(e, order, 1)
    right_taus = following(left_taus, order, 1)
    for k in span(m, 0, order):
        left_taus[k] = annihilate(m, k, k)
        d[k] = mx.real(m[k, k])
        e[k] = 0.0
        if k + 1 < order:
            right_taus[k] = annihilate(m.T, k + 1, k)
            e[k] = mx.real(m[k, k + 1])
    form_product(u, m, left_taus, 0)
    form_product(v, m.T, right_taus, 1)
    small = rounding_of(d, e)
    for done in span(d, 1, order):
        last = order - done
        steps = 0
        while ln.any_of(is_coupled(d, e, last - 1, small * FLOOR)) and steps < MOST_STEPS:
            golub_kahan_step(d, e, u, v, last, small)
            steps += 1
        converged &= ~is_coupled(d, e, last - 1, small * FLOOR)
    for k in span(d, 0, order):
        multiply_by(part(v, 0, k, v.shape[0], 1), ln.copysign(1.0, d[k]))
        d[k] = abs(d[k])
    sort_values(d, -1.0, part(u, 0, 0, u.shape[0], order), v)
    for j in span(u, 0, u.shape[1] if u.shape[0] else 0):
        if j < order:
            multiply_by(part(u, 0, j, u.shape[0], 1), conjugate(turn_upright(v, j)))
        else:
            turn_upright(u, j)
    return converged


@batched_kernel(orders=(2, 3, 4), unroll=2)
def svd(
    item: int,
    form: int,
    batch: Batch,
    a: Source,
    u: Array1[Real],
    values: Array1[Real],
    vh: Array1[Real],
    width: int,
    transposed: bool,
    graded: float,
    work: Workspace,
) -> None:
    """a = u diag(values) vh for an `a` that is not wide, where u has `width` columns; or the values alone if that is 0.

    If `transposed`, it is the transposes of u and vh that are written.
    """
    rows, order, _ = sizes(batch, form)
    number = numbers(item, batch)
    wanted = width > 0 or form >= ORDER
    m = following(mx.storage(work.reals, form), rows, order)
    left_columns = following(m, rows if width > order else order, rows if wanted else 0)
    right_columns = following(left_columns, order, order if wanted else 0)
    left = left_columns.T
    right = right_columns.T
    d = real_following(right_columns, order, 1)
    max_abs = read(m, a, number)
    scale = normalise(m, max_abs)
    is_even = ln.minimum(row_spread(m), row_spread(m.T)) >= graded
    trusted = solve_singular(m, left, right, d)
    trusted &= d[order - 1] >= d[0] * ln.select(is_even, DOUBTFUL_RANK, ln.splat(graded, m.dtype))
    multiply_by(d, scale)
    report(item, batch, max_abs, trusted & write(d, values, number))
    if width and transposed:
        write(left.T, u, number)
        write(right, vh, number)
    elif width:
        write(left, u, number)
        write(right.T, vh, number)
