"""Products of small matrices, and the exponential, which is made of them."""

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array3, Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Matrix, add_product, following, span, where
from biolanes.linalg.batched.kernels.elementary import multiply_by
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

TAYLOR_NORM = 1.4
"""Up to this norm, the Taylor polynomial of degree 20 is the exponential of a matrix that differs by rounding."""

MOST_SQUARINGS = 8
"""Each squaring can double the error, so a matrix that needs more is left to SciPy."""


def set_product(target: Matrix, left: Matrix, right: Matrix) -> None:
    """`target = left @ right`, in tiles of two rows and four columns. A tile at an edge repeats its last ones."""
    rows, columns = target.shape
    for pair in span(target, 0, (rows + 1) >> 1):
        i = 2 * pair
        k = ln.minimum(i + 1, rows - 1)
        for run in span(target, 0, (columns + 3) >> 2):
            j0 = 4 * run
            j1 = ln.minimum(j0 + 1, columns - 1)
            j2 = ln.minimum(j0 + 2, columns - 1)
            j3 = ln.minimum(j0 + 3, columns - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = mx.entry(target, 0.0)
            for t in span(target, 0, left.shape[1]):
                a0 = add_product(a0, left[i, t], right[t, j0])
                a1 = add_product(a1, left[i, t], right[t, j1])
                a2 = add_product(a2, left[i, t], right[t, j2])
                a3 = add_product(a3, left[i, t], right[t, j3])
                b0 = add_product(b0, left[k, t], right[t, j0])
                b1 = add_product(b1, left[k, t], right[t, j1])
                b2 = add_product(b2, left[k, t], right[t, j2])
                b3 = add_product(b3, left[k, t], right[t, j3])
            target[i, j0] = a0
            target[i, j1] = a1
            target[i, j2] = a2
            target[i, j3] = a3
            target[k, j0] = b0
            target[k, j1] = b1
            target[k, j2] = b2
            target[k, j3] = b3


@batched_kernel(orders=(2, 3))
def multiply(item: int, form: int, batch: Batch, a: Source, b: Source, c: Array1[Real], work: Workspace) -> None:
    """c = a @ b. NaN and infinity pass through, as they do in any product."""
    rows, depth, sides = sizes(batch, form)
    number = numbers(item, batch)
    left = following(mx.storage(work.reals, form), rows, depth)
    right = following(left, depth, sides)
    product = following(right, rows, sides)
    read(left, a, number)
    read(right, b, number)
    set_product(product, left, right)
    write(product, c, number)


@ln.kernel(lanes=4, constants={"order": range(4, 9)})
def multiply_in_place(item: int, order: int, a: Array3[Real], b: Array3[Real], c: Array3[Real]) -> None:
    """c = a @ b for real square matrices whose rows fill four lanes, so that moving them would cost more than it saves.

    An operand with one matrix serves all. A row is the four columns at its start and the four at its end.
    """
    left = a[min(item, len(a) - 1)]
    right = b[min(item, len(b) - 1)]
    for i in range(order):
        start = ln.load(right, (0, 0)) * left[i, 0]
        end = ln.load(right, (0, order - 4)) * left[i, 0]
        for t in range(1, order):
            start = add_product(start, ln.load(right, (t, 0)), left[i, t])
            end = add_product(end, ln.load(right, (t, order - 4)), left[i, t])
        ln.store(c, (item, i, 0), start)
        ln.store(c, (item, i, order - 4), end)


def one_norm(m: Matrix) -> Vector:
    """The largest sum of a column's magnitudes. For complex entries it is an upper bound."""
    norm = ln.splat(0, m.dtype)
    for j in span(m, 0, m.shape[1]):
        total = ln.splat(0, m.dtype)
        for i in span(m, 0, m.shape[0]):
            total += abs(mx.real(m[i, j]))
            if mx.parts(m) == 2:
                total += abs(mx.imaginary(m[i, j]))
        norm = mx.larger_magnitude(norm, total)
    return norm


def squarings_for(cube: Matrix, fourth: Matrix) -> Vector:
    """The least s for which |A^3|^(1/3) and |A^4|^(1/4) are below 2^s TAYLOR_NORM. They bound the series' tail."""
    by_cube = (mx.exponent_of(one_norm(cube) * TAYLOR_NORM**-3) + 3.5) * (1 / 3)
    by_fourth = (mx.exponent_of(one_norm(fourth) * TAYLOR_NORM**-4) + 4.5) * (1 / 4)
    return ln.maximum(ln.floor(ln.maximum(by_cube, by_fourth)), 0.0)


@batched_kernel(orders=(2, 3))
def exponential(item: int, form: int, batch: Batch, a: Source, out: Array1[Real], work: Workspace) -> None:
    """exp(a) = T(a / 2^s)^(2^s), where T is the Taylor polynomial of degree 20, by Horner's rule in a^4.

    The rule is Paterson and Stockmeyer's, and the choice of s that of Al-Mohy and Higham (2009).
    """
    order = sizes(batch, form)[0]
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order)
    square = following(m, order, order)
    cube = following(square, order, order)
    fourth = following(cube, order, order)
    total = following(fourth, order, order)
    product = following(total, order, order)
    max_abs = read(m, a, number)
    set_product(square, m, m)
    set_product(cube, square, m)
    set_product(fourth, square, square)
    squarings = squarings_for(cube, fourth)
    trusted = (squarings <= MOST_SQUARINGS) & (max_abs < 2.0**MOST_SQUARINGS * TAYLOR_NORM)
    squarings = ln.select(trusted, squarings, 0.0)
    shrink = mx.two_to(-squarings)
    multiply_by(fourth, (shrink * shrink) * (shrink * shrink))
    coefficient = 1 / 2432902008176640000.0  # 1 / 20!
    for i in span(m, 0, order):
        for j in span(m, 0, order):
            product[i, j] = fourth[i, j] * coefficient
    for step in ln.rolled(0, 5):
        power = 16 - 4 * step
        if step:
            set_product(product, total, fourth)
        third = coefficient * (power + 4)
        second = third * (power + 3)
        first = second * (power + 2)
        coefficient = first * (power + 1) if power else 1.0
        weights = shrink * first, shrink * shrink * second, shrink * shrink * shrink * third
        for i in span(m, 0, order):
            for j in span(m, 0, order):
                value = add_product(add_product(product[i, j], cube[i, j], weights[2]), square[i, j], weights[1])
                total[i, j] = add_product(value, m[i, j], weights[0])
            total[i, i] += coefficient
    while ln.any_of(squarings > 0):
        set_product(product, total, total)
        for i in span(m, 0, order):
            for j in span(m, 0, order):
                total[i, j] = where(squarings > 0, product[i, j], total[i, j])
        squarings -= 1
    report(item, batch, max_abs, trusted & write(total, out, number))
