"""General eigenproblems, one in each lane: balancing, Hessenberg form, and implicit QR in lockstep.

The steps are those of Golub and Van Loan, Matrix Computations, sections 7.4 to 7.6. A real matrix takes Francis's
double steps, and a complex one single steps. The shifts are LAPACK's, so the eigenvalues come in its order.
All lanes deflate the same row at the same time, and a lane that is done reflects by the identity.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import (
    COMPLEX,
    Entry,
    Matrix,
    add_product,
    conjugate,
    following,
    part,
    real_following,
    span,
    where,
)
from biolanes.linalg.batched.kernels.elementary import (
    annihilate,
    clear_below_diagonal,
    corner,
    form_product,
    multiply_by,
    normalise,
)
from biolanes.linalg.batched.kernels.products import set_product
from biolanes.linalg.batched.kernels.stacks import (
    Batch,
    Source,
    Workspace,
    batched_kernel,
    numbers,
    read,
    report,
    write,
)
from biolanes.linalg.batched.kernels.trust import row_spread, turn_upright

USUAL_STEPS = 9
MOST_STEPS = 19
"""An eigenvalue gets an exceptional shift after USUAL_STEPS QR steps. After MOST_STEPS, LAPACK gets the matrix."""

CLOSEST = 2.0**-16
"""Two eigenvalues that are nearer than this, in a matrix of size 1, may be one defective eigenvalue."""


def square(x: Entry) -> Vector:
    return mx.add_square(mx.real(x) * 0, x)


def balance(m: Matrix, scales: Matrix) -> Vector:
    """Makes m D^-1 m D, with powers of two in D, so that each row is about as long as its column.

    Returns where no row or column is zero off the diagonal. LAPACK would set such an eigenvalue aside, exactly.
    """
    order = m.shape[0]
    for i in span(m, 0, order):
        scales[i] = 1.0
    coupled = ln.splat(True, np.bool_)
    changes = True
    while changes:
        changes = False
        for i in span(m, 0, order):
            row = column = ln.splat(0, m.dtype)
            for j in span(m, 0, order):
                if j != i:
                    row = mx.add_square(row, m[i, j])
                    column = mx.add_square(column, m[j, i])
            coupled &= (row > 0) & (column > 0)
            row = ln.sqrt(mx.add_square(row, m[i, i]))
            column = ln.sqrt(mx.add_square(column, m[i, i]))
            exponent = ln.floor((mx.exponent_of(row / column) + 1) * 0.5)
            gains = coupled & (column * mx.two_to(exponent) + row * mx.two_to(-exponent) < (column + row) * 0.95)
            if ln.any_of(gains):
                changes = True
                exponent = ln.select(gains, exponent, 0.0)
                scales[i] *= mx.two_to(exponent)
                multiply_by(part(m, 0, i, order, 1), mx.two_to(exponent))
                multiply_by(part(m, i, 0, 1, order), mx.two_to(-exponent))
    return coupled


def reduce_to_hessenberg(h: Matrix, z: Matrix, taus: Matrix) -> None:
    """Makes h Z* h Z, which is zero below its subdiagonal, and sets `z` if it has rows."""
    order = h.shape[0]
    for k in span(h, 0, order - 1):
        taus[k] = tau = annihilate(h, k + 1, k)
        for i in span(h, 0, order):
            total = h[i, k + 1]
            for j in span(h, k + 2, order):
                total = add_product(total, h[i, j], h[j, k])
            total *= -tau
            h[i, k + 1] += total
            for j in span(h, k + 2, order):
                h[i, j] = add_product(h[i, j], total, conjugate(h[j, k]))
    form_product(z, h, taus, 1)
    clear_below_diagonal(corner(h, 1, 0))


def deflate(h: Matrix, last: int) -> Vector:
    """Zeroes the negligible entries of the subdiagonal, and returns the first row of the block that ends at `last`."""
    first = ln.splat(0, h.dtype)
    for k in span(h, 1, last + 1):
        below = mx.magnitude(h[k, k - 1])
        own = mx.magnitude(h[k, k])
        gap = mx.magnitude(h[k - 1, k - 1] - h[k, k])
        is_small = below <= (mx.magnitude(h[k - 1, k - 1]) + own) * mx.epsilon(h)
        # Ahues and Tisseur's test, that the eigenvalue too moves by no more than its rounding.
        splits = is_small & (below * mx.magnitude(h[k - 1, k]) <= own * gap * mx.epsilon(h) + mx.tiny(h))
        h[k, k - 1] = where(splits, 0.0, h[k, k - 1])
        first = ln.select(splits, k, first)
    return first


def square_root(x: Entry) -> Entry:
    """A complex square root."""
    larger = ln.sqrt((ln.sqrt(square(x)) + abs(mx.real(x))) * 0.5)
    smaller = ln.select(larger > 0, mx.imaginary(x) * 0.5 / larger, 0.0)
    return where(mx.real(x) >= 0, ln.complex(larger, smaller), ln.complex(smaller, larger))


def block_offsets(h: Matrix, last: int) -> tuple[Entry, Entry]:
    """The eigenvalues of the block of order 2 that ends at `last`, less its last entry: the farther, and the nearer.

    Of a real block's conjugate pair, the first has the positive imaginary part.
    """
    half = (h[last - 1, last - 1] - h[last, last]) * 0.5
    product = h[last - 1, last] * h[last, last - 1]
    root = square_root(add_product(product, half, half))
    farther = where(mx.real(root * conjugate(half)) < 0, -root, root) + half
    return farther, where(mx.magnitude(farther) > 0, mx.reciprocal(farther) * -product, 0.0)


def exceptional_offset(h: Matrix, last: int) -> Entry:
    """Wilkinson's arbitrary shift, less the last entry. It breaks the symmetry that can make the usual ones cycle."""
    size = ln.sqrt(square(h[last, last - 1]))
    if mx.parts(h) == 2:
        return ln.complex(size * 0.75, size * 0)
    size += mx.magnitude(h[last - 1, last - 2])
    return ln.complex(size * 0.75, size * 0.4375**0.5)


def first_column(h: Matrix, k: int, shift: Entry) -> tuple[Entry, Entry, Entry]:
    """The column that starts a step at row k: that of h - shift or, for a real h, of (h - shift)(h - conj(shift))."""
    if mx.parts(h) == 2:
        return mx.entry(h, shift * -1.0 + h[k, k]), h[k + 1, k], mx.entry(h, 0.0)
    own = h[k, k] - mx.real(shift)
    below = h[k + 1, k]
    top = add_product(own * own, below, h[k, k + 1]) + mx.imaginary(shift) * mx.imaginary(shift)
    return top, below * (own + (h[k + 1, k + 1] - mx.real(shift))), below * h[ln.minimum(k + 2, h.shape[0] - 1), k + 1]


def reflect_three(m: Matrix, k: int, third: int, first: int, last: int, v: tuple[Entry, Entry], tau: Entry) -> None:
    """Applies I - tau u u*, with u = (1, v[0], v[1]), to rows k, k + 1 and `third`, in the columns `first:last`.

    Where there are only two rows, v[1] is zero and `third` is k + 1.
    """
    for j in span(m, first, last):
        x = m[k, j]
        y = m[k + 1, j]
        z = m[third, j]
        total = add_product(add_product(x, conjugate(v[0]), y), conjugate(v[1]), z) * -tau
        m[third, j] = add_product(z, total, v[1])
        m[k + 1, j] = add_product(y, total, v[0])
        m[k, j] = x + total


def qr_step(h: Matrix, z: Matrix, first: Vector, last: int, shift: Entry, active: Vector) -> None:
    """One implicit step on each active lane's rows from `first` to `last`. With `z`, all of h is kept up to date."""
    end = h.shape[0] if z.shape[0] else last + 1
    for k in span(h, int(ln.smallest(ln.select(active, first, last))), last):
        third = ln.minimum(k + 2, last) if mx.parts(h) == 1 else k + 1
        before = ln.maximum(k - 1, 0)
        chases = active & (first < k)
        x, y, w = first_column(h, k, shift)
        x = where(chases, h[k, before], x)
        y = where(chases, h[k + 1, before], y)
        w = where(chases, h[third, before], w) if third > k + 1 else mx.entry(h, 0.0)
        length = mx.add_square(mx.add_square(square(x), y), w)
        reflects = active & (first <= k) & (length > mx.tiny(h) / mx.epsilon(h))
        beta = -ln.copysign(ln.sqrt(length), mx.real(x))
        inverse = mx.reciprocal(x - beta)
        tau = where(reflects, (beta - x) * (1.0 / beta), 0.0)
        v = where(reflects, y * inverse, 0.0), where(reflects, w * inverse, 0.0)
        h[third, before] = where(chases, 0.0, h[third, before])
        h[k + 1, before] = where(chases, 0.0, h[k + 1, before])
        h[k, before] = where(chases & reflects, beta, h[k, before])
        reflect_three(h, k, third, k, end, v, conjugate(tau))
        v = conjugate(v[0]), conjugate(v[1])
        reflect_three(h.T, k, third, 0, ln.minimum(third + 1, last) + 1, v, tau)
        reflect_three(z.T, k, third, 0, z.shape[0], v, tau)


def reduce_to_schur(h: Matrix, z: Matrix, wanted: Vector) -> Vector:
    """Makes h triangular, but for a real one's blocks of order 2. Returns the wanted lanes in which that converged."""
    order = h.shape[0]
    largest_block = 3 - mx.parts(h)
    for done in span(h, 1, order + 1 - largest_block):
        last = order - done
        for step in range(MOST_STEPS + 1):
            first = deflate(h, last)
            active = wanted & (first <= last - largest_block)
            if step == MOST_STEPS:
                wanted &= ~active
            if not ln.any_of(active & wanted):
                break
            offset = exceptional_offset(h, last) if step == USUAL_STEPS else block_offsets(h, last)[1]
            qr_step(h, z, first, last, offset + h[last, last], active)
    return wanted


def rotate_rows(m: Matrix, k: int, c: Entry, s: Entry) -> None:
    for j in span(m, 0, m.shape[1]):
        x = m[k, j]
        m[k, j] = add_product(c * x, s, m[k + 1, j])
        m[k + 1, j] = add_product(conjugate(c) * m[k + 1, j], -conjugate(s), x)


def find_values(h: Matrix, values: Matrix) -> Vector:
    """Sets the eigenvalues of the Schur form, and returns where they are clearly apart."""
    order = h.shape[0]
    for k in span(h, 0, order):
        values[k] = h[k, k]
    for k in span(h, 1, order if mx.parts(h) == 1 else 0):
        is_block = mx.magnitude(h[k, k - 1]) > 0
        farther, nearer = block_offsets(h, k)
        upper = farther + h[k, k]
        lower = where(mx.imaginary(farther) != 0, conjugate(upper), nearer + h[k, k])
        values[k - 1] = where(is_block, upper, values[k - 1])
        values[k] = where(is_block, lower, values[k])
    apart = ln.splat(True, np.bool_)
    for k in span(h, 1, order):
        for i in span(h, 0, k):
            apart &= mx.magnitude(values[k] - values[i]) > CLOSEST
    return apart


def find_vectors(h: Matrix, z: Matrix, values: Matrix, vectors: Matrix) -> None:
    """Sets the eigenvectors of z h z*, by back substitution in the complex Schur form t.

    It uses the memory behind `vectors`.
    """
    order = h.shape[0]
    t = following(vectors, order, order)
    basis = following(t, order, order)
    for i in span(h, 0, order):
        for j in span(h, 0, order):
            t[i, j] = h[i, j]
            basis[i, j] = z[i, j]
    for k in span(h, 0, order - 1 if mx.parts(h) == 1 else 0):
        # A block becomes triangular in a basis that starts with its first eigenvector, (c, s).
        is_block = mx.magnitude(h[k + 1, k]) > 0
        if ln.any_of(is_block):
            c = block_offsets(h, k + 1)[0]
            inverse = 1.0 / ln.sqrt(mx.add_square(square(c), h[k + 1, k]))
            c = where(is_block, c * inverse, 1.0)
            s = ln.select(is_block, mx.real(h[k + 1, k]) * inverse, 0.0)
            rotate_rows(corner(t, 0, k), k, conjugate(c), s)
            rotate_rows(part(t.T, 0, 0, order, k + 2), k, c, s)
            rotate_rows(basis.T, k, c, s)
    clear_below_diagonal(t)
    for back in span(h, 0, order):
        k = order - 1 - back  # column k of t becomes the vector, and only earlier columns are needed for that
        t[k, k] = 1.0
        for up in span(h, 0, k):
            i = k - 1 - up
            t[i, k] = entry = t[i, k] * mx.reciprocal(values[k] - values[i])
            for j in span(h, 0, i):
                t[j, k] = add_product(t[j, k], t[j, i], entry)
    set_product(vectors, basis, t)


def finish_vectors(h: Matrix, values: Matrix, scales: Matrix, vectors: Matrix) -> None:
    """Undoes the balancing, and gives each vector length 1 and its phase. A real matrix's are real or in pairs."""
    order = h.shape[0]
    for k in span(h, 0, order):
        length = ln.splat(0, h.dtype)
        for i in span(h, 0, order):
            vectors[i, k] *= scales[i]
            length = mx.add_square(length, vectors[i, k])
        multiply_by(part(vectors, 0, k, order, 1), 1.0 / ln.sqrt(length))
        turn_upright(vectors, k)
        imaginary = mx.imaginary(values[k])
        for i in span(h, 0, order if mx.parts(h) == 1 else 0):
            entry = where(imaginary == 0, mx.real(vectors[i, k]), vectors[i, k])
            vectors[i, k] = where(imaginary < 0, conjugate(vectors[i, ln.maximum(k - 1, 0)]), entry)


@batched_kernel(unroll=2, in_workspace=True)
def eig(
    item: int,
    form: int,
    batch: Batch,
    a: Source,
    values_out: Array1[Real],
    vectors_out: Array1[Real],
    graded: float,
    work: Workspace,
) -> None:
    """a vectors = vectors diag(values). Both are complex, whatever `a` is, and `vectors_out` may be empty."""
    order = batch.rows
    kept = order if len(vectors_out) else 0
    number = numbers(item, batch)
    h = following(mx.storage(work.reals, form), order, order)
    columns = following(h, order, kept)
    z = columns.T  # so each of its columns is contiguous
    taus = following(columns, order - 1, 1)
    scales = real_following(taus, order, 1)
    # The complex matrices lie behind these.
    used = real_following(mx.storage(work.reals, COMPLEX), mx.parts(h) * order * (order + kept + 2), 1)
    values = following(used, order, 1)
    max_abs = read(h, a, number)
    size = normalise(h, max_abs)
    trusted = balance(h, scales)
    trusted &= ln.minimum(row_spread(h), row_spread(h.T)) >= graded
    reduce_to_hessenberg(h, z, taus)
    trusted = reduce_to_schur(h, z, trusted)
    trusted &= find_values(h, values)
    if kept:
        vectors = following(values, order, order)
        find_vectors(h, z, values, vectors)
        finish_vectors(h, values, scales, vectors)
        trusted &= write(vectors, vectors_out, number)
    multiply_by(values, size)
    report(item, batch, max_abs, trusted & write(values, values_out, number))
