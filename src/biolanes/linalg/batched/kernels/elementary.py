"""What the factorizations are made of. Every lane takes the same steps; where lanes differ, a mask chooses."""

from biolanes import lanes as ln
from biolanes.lanes import Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Entry, Matrix, add_product, conjugate, part, span, where
from biolanes.linalg.batched.kernels.stacks import is_finite, is_warp

PANEL = 4
"""Factorizations take this many steps on a few columns, and then update the rest of the matrix in one pass."""

LARGEST_IN_REGISTERS = 8

Three = tuple[Entry, Entry, Entry]
Four = tuple[Entry, Entry, Entry, Entry]


def set_identity(m: Matrix) -> None:
    for i in span(m, 0, m.shape[0]):
        for j in span(m, 0, m.shape[1]):
            m[i, j] = 1.0 if i == j else 0.0


def clear_below_diagonal(m: Matrix) -> None:
    for i in span(m, 1, m.shape[0]):
        for j in span(m, 0, ln.minimum(i, m.shape[1])):
            m[i, j] = 0.0


def multiply_by(m: Matrix, factor: Entry) -> None:
    for i in span(m, 0, m.shape[0]):
        for j in span(m, 0, m.shape[1]):
            m[i, j] *= factor


def conjugate_all(m: Matrix) -> None:
    if mx.parts(m) == 2:
        for i in span(m, 0, m.shape[0]):
            for j in span(m, 0, m.shape[1]):
                m[i, j] = conjugate(m[i, j])


def normalise(m: Matrix, max_abs: Vector) -> Vector:
    """Divides `m` by the power of two that brings its largest magnitude near 1, and returns that power.

    Squares then neither overflow nor, where they matter, underflow. A matrix that is not finite becomes zero, so that
    it keeps no iteration going.
    """
    exponent = mx.exponent_of(max_abs)
    finite = is_finite(max_abs)
    factor = mx.two_to(-exponent)
    for i in span(m, 0, m.shape[0]):
        for j in span(m, 0, m.shape[1]):
            m[i, j] = where(finite, m[i, j] * factor, 0.0)
    return mx.two_to(exponent)


def subtract_products(target: Matrix, i: int, first: int, left: Matrix, right: Matrix, depth: int) -> None:
    """`target[i, first:] -= left[i, :depth] @ right[:depth, first:]`. Four sums at a time hide the adder's latency."""
    last = target.shape[1]
    for run in span(target, 0, (last - first) >> 2):
        j = first + 4 * run
        w = target[i, j]
        x = target[i, j + 1]
        y = target[i, j + 2]
        z = target[i, j + 3]
        for t in span(target, 0, depth):
            factor = -left[i, t]
            w = add_product(w, factor, right[t, j])
            x = add_product(x, factor, right[t, j + 1])
            y = add_product(y, factor, right[t, j + 2])
            z = add_product(z, factor, right[t, j + 3])
        target[i, j] = w
        target[i, j + 1] = x
        target[i, j + 2] = y
        target[i, j + 3] = z
    for j in span(target, last - ((last - first) & 3), last):
        w = target[i, j]
        for t in span(target, 0, depth):
            w = add_product(w, -left[i, t], right[t, j])
        target[i, j] = w


def panel_product(value: Entry, row: Four, column: Four) -> Entry:
    """`value - row @ column`."""
    value = add_product(add_product(value, -row[0], column[0]), -row[1], column[1])
    return add_product(add_product(value, -row[2], column[2]), -row[3], column[3])


def panel_row(m: Matrix, i: int) -> Four:
    return m[i, 0], m[i, 1], m[i, 2], m[i, 3]


def subtract_panel(target: Matrix, left: Matrix, right: Matrix, lower: bool) -> None:
    """`target -= left @ right`, where `left` is a PANEL wide; with `lower`, only as far as the diagonal.

    Two rows of `left` wait in registers while the rows of `right` stream past.
    """
    rows, columns = target.shape
    for pair in span(target, 0, rows >> 1):
        i = 2 * pair
        above = panel_row(left, i)
        below = panel_row(left, i + 1)
        for j in span(target, 0, i + 2 if lower else columns):
            column = panel_row(right.T, j)
            target[i, j] = panel_product(target[i, j], above, column)
            target[i + 1, j] = panel_product(target[i + 1, j], below, column)
    if rows & 1:
        last = panel_row(left, rows - 1)
        for j in span(target, 0, columns):
            target[rows - 1, j] = panel_product(target[rows - 1, j], last, panel_row(right.T, j))


def reduced(target: Matrix, i: int, j: int, left: Matrix, right: Matrix, depth: int) -> Entry:
    """`target[i, j] - left[i, :depth] @ right[:depth, j]`, for a depth that is known when the kernel is compiled."""
    value = target[i, j]
    for t in ln.unrolled(0, depth):
        value = add_product(value, -left[i, t], right[t, j])
    return value


def corner(m: Matrix, row: int, column: int) -> Matrix:
    """The view `m[row:, column:]`."""
    return part(m, row, column, m.shape[0] - row, m.shape[1] - column)


def _less(row: Three, factor: Entry, other: Three) -> Three:
    """`row - factor * other`."""
    x, y, z = row
    return add_product(x, -factor, other[0]), add_product(y, -factor, other[1]), add_product(z, -factor, other[2])


def _three(b: Matrix, i: int, columns: tuple[int, int, int]) -> Three:
    return b[i, columns[0]], b[i, columns[1]], b[i, columns[2]]


def _solved(b: Matrix, i: int, columns: tuple[int, int, int], row: Three, inverse: Entry) -> Three:
    """Stores `row * inverse` in these columns, and returns it."""
    b[i, columns[0]] = x = row[0] * inverse
    b[i, columns[1]] = y = row[1] * inverse
    b[i, columns[2]] = z = row[2] * inverse
    return x, y, z


def _substitute_tile(lower: Matrix, b: Matrix, i: int, columns: tuple[int, int, int], inverses: Four) -> None:
    """Solves for four rows from i on, in three columns, which may be the same. Its sums stay in registers."""
    w = _three(b, i, columns)
    x = _three(b, i + 1, columns)
    y = _three(b, i + 2, columns)
    z = _three(b, i + 3, columns)
    for t in span(b, 0, i):
        known = _three(b, t, columns)
        w = _less(w, lower[i, t], known)
        x = _less(x, lower[i + 1, t], known)
        y = _less(y, lower[i + 2, t], known)
        z = _less(z, lower[i + 3, t], known)
    block = corner(lower, i, i)
    w = _solved(b, i, columns, w, inverses[0])
    x = _solved(b, i + 1, columns, _less(x, block[1, 0], w), inverses[1])
    y = _solved(b, i + 2, columns, _less(_less(y, block[2, 0], w), block[2, 1], x), inverses[2])
    _solved(b, i + 3, columns, _less(_less(_less(z, block[3, 0], w), block[3, 1], x), block[3, 2], y), inverses[3])


def _diagonal_inverse(lower: Matrix, i: int, unit: bool) -> Entry:
    return mx.entry(lower, 1.0) if unit else mx.reciprocal(lower[i, i])


def substitute_few(lower: Matrix, b: Matrix, unit: bool) -> None:
    """`substitute`, for at most a PANEL of rows."""
    for i in ln.unrolled(0, PANEL):
        if i < b.shape[0] and (i or not unit):
            inverse = _diagonal_inverse(lower, i, unit)
            for j in span(b, 0, b.shape[1]):
                b[i, j] = reduced(b, i, j, lower, b, i) * inverse


def substitute(lower: Matrix, b: Matrix, unit: bool) -> None:
    """Overwrites `b` with the solution of a lower triangular system. `flipped` views solve an upper one."""
    order, sides = b.shape
    substitute_few(lower, part(b, 0, 0, order & 3, sides), unit)
    for panel in span(b, 0, order >> 2):
        i = (order & 3) + 4 * panel
        inverses = (
            _diagonal_inverse(lower, i, unit),
            _diagonal_inverse(lower, i + 1, unit),
            _diagonal_inverse(lower, i + 2, unit),
            _diagonal_inverse(lower, i + 3, unit),
        )
        tiles = 0 if is_warp() else (sides + 1) // 3
        for tile in span(b, 0, tiles):
            j = 3 * tile
            _substitute_tile(lower, b, i, (j, j + 1, ln.minimum(j + 2, sides - 1)), inverses)
        for j in span(b, 3 * tiles, sides):
            _substitute_tile(lower, b, i, (j, j, j), inverses)


def largest_from(column: Matrix, k: int) -> Vector:
    """In each lane, the row of the first largest magnitude in `column[k:]`, as a float."""
    best = mx.magnitude(column[k])
    place = ln.splat(k, column.dtype)
    for i in span(column, k + 1, column.shape[0]):
        size = mx.magnitude(column[i])
        place = ln.select(size > best, i, place)
        best = ln.maximum(size, best)
    return place


def exchanged(m: Matrix, i: int, j: int, mask: Vector, held: Entry) -> Entry:
    """Exchanges `m[i, j]` with `held` in the lanes of the mask, and returns the new `held`."""
    taken = m[i, j]
    m[i, j] = where(mask, held, taken)
    return where(mask, taken, held)


def candidate(m: Matrix, k: int, other: Vector, trial: int, by_lane: bool) -> int:
    """A row below k to try for a swap: the one that lane number `trial` wants or, if not `by_lane`, each in turn."""
    if by_lane:
        return max(int(ln.extract(other, ln.minimum(trial, ln.count() - 1))), k + 1)
    return ln.minimum(k + 1 + trial, m.shape[0] - 1)


def swap_rows(m: Matrix, k: int, other: Vector) -> None:
    """Exchanges row k with row `other`, which is each lane's own and not above k."""
    swap_rows_of_part(m, k, other, m.shape[0])


def swap_rows_of_part(m: Matrix, k: int, other: Vector, whole_rows: int) -> None:
    """`swap_rows`, in a part of a matrix with so many rows. Each pass tries four rows, of which some may be the same.

    A matrix that may be in registers needs rows that are known when the kernel is compiled.
    """
    below = m.shape[0] - k - 1
    by_lane = whole_rows > LARGEST_IN_REGISTERS and below > ln.count()
    for run in span(m, 0, ((ln.count() if by_lane else below) + 3) >> 2):
        a = candidate(m, k, other, 4 * run, by_lane)
        b = candidate(m, k, other, 4 * run + 1, by_lane)
        c = candidate(m, k, other, 4 * run + 2, by_lane)
        d = candidate(m, k, other, 4 * run + 3, by_lane)
        wants = other == a, other == b, other == c, other == d
        for j in span(m, 0, m.shape[1]):
            own = m[k, j]
            found = m[a, j], m[b, j], m[c, j], m[d, j]
            # Row k is stored first. Otherwise LLVM makes the next store a masked one, which is slow on AMD's cores.
            taken = where(wants[1], found[1], where(wants[0], found[0], own))
            m[k, j] = where(wants[3], found[3], where(wants[2], found[2], taken))
            m[a, j] = where(wants[0], own, found[0])
            m[b, j] = where(wants[1], own, found[1])
            m[c, j] = where(wants[2], own, found[2])
            m[d, j] = where(wants[3], own, found[3])
        other = ln.select(wants[0] | wants[1] | wants[2] | wants[3], k, other)


def make_reflector(x: Matrix) -> Entry:
    """Finds H = I - tau v v* such that H* x = beta e1 with beta real, as LAPACK does, and returns tau.

    The column `x` becomes beta and then v[1:]; v[0] is 1. Its entries must not be far above 1.
    """
    length = x.shape[0]
    boost = ln.splat(1, x.dtype)
    while True:
        tail = mx.imaginary(x[0]) * mx.imaginary(x[0])
        for i in span(x, 1, length):
            tail = mx.add_square(tail, x[i])
        square = mx.add_square(tail, mx.real(x[0]))
        underflows = (square < mx.tiny(x) / mx.epsilon(x)) & (boost == 1)
        if not ln.any_of(underflows):
            break
        # The squares have lost digits to underflow, and H would not be unitary.
        boost = ln.select(underflows, boost / (ln.sqrt(mx.tiny(x)) * mx.epsilon(x)), boost)
        multiply_by(x, ln.select(underflows, boost, 1.0))
    alpha = x[0]
    needed = tail > 0
    beta = ln.select(needed, -ln.copysign(ln.sqrt(square), mx.real(alpha)), mx.real(alpha))
    factor = where(needed, mx.reciprocal(alpha - beta), 0.0)
    for i in span(x, 1, length):
        x[i] *= factor
    x[0] = beta * mx.two_to(-mx.exponent_of(boost))
    return where(needed, (beta - alpha) * (1.0 / beta), 0.0)


def reflect(v: Matrix, tau: Entry, m: Matrix) -> None:
    """`m -= tau v (v* m)`, with v[0] taken as 1."""
    rows, columns = m.shape
    runs = 0 if is_warp() else columns >> 2
    for run in span(m, 0, runs):
        j = 4 * run
        w = m[0, j]
        x = m[0, j + 1]
        y = m[0, j + 2]
        z = m[0, j + 3]
        for i in span(m, 1, rows):
            factor = conjugate(v[i])
            w = add_product(w, factor, m[i, j])
            x = add_product(x, factor, m[i, j + 1])
            y = add_product(y, factor, m[i, j + 2])
            z = add_product(z, factor, m[i, j + 3])
        w = -tau * w
        x = -tau * x
        y = -tau * y
        z = -tau * z
        factor = mx.entry(m, 1.0)
        for i in span(m, 0, rows):
            factor = v[i] if i else factor
            m[i, j] = add_product(m[i, j], factor, w)
            m[i, j + 1] = add_product(m[i, j + 1], factor, x)
            m[i, j + 2] = add_product(m[i, j + 2], factor, y)
            m[i, j + 3] = add_product(m[i, j + 3], factor, z)
    for j in span(m, 4 * runs, columns):
        w = m[0, j]
        for i in span(m, 1, rows):
            w = add_product(w, conjugate(v[i]), m[i, j])
        w = -tau * w
        m[0, j] += w
        for i in span(m, 1, rows):
            m[i, j] = add_product(m[i, j], v[i], w)


def annihilate(m: Matrix, row: int, column: int) -> Entry:
    """Applies to `m[row:, column:]` the reflector that leaves one entry of its first column, and returns tau."""
    rows = m.shape[0] - row
    columns = m.shape[1] - column
    x = part(m, row, column, rows, 1)
    tau = make_reflector(x)
    reflect(x, conjugate(tau), part(m, row, column + 1, rows, columns - 1))
    return tau


def form_product(q: Matrix, reflectors: Matrix, taus: Matrix, offset: int) -> None:
    """Sets `q` to the first columns of H0 H1 ..., where Hk is kept in column k from row k + offset on."""
    rows, columns = q.shape
    set_identity(q)
    count = ln.minimum(taus.shape[0], rows - offset)
    for back in span(q, 0, count):
        k = count - 1 - back
        at = k + offset
        reflect(part(reflectors, at, k, rows - at, 1), taus[k], part(q, at, at, rows - at, columns - at))
