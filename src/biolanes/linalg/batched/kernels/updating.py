"""Changes of low rank to a Cholesky factor, one in each lane.

Each column of the factor is rotated against x so that x becomes zero in that column's row. An update uses Givens
rotations. A downdate uses hyperbolic ones, and computes the new x from the new column, which is the stable form.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Entry, Matrix, add_product, conjugate, following, span, where
from biolanes.linalg.batched.kernels.elementary import clear_below_diagonal
from biolanes.linalg.batched.kernels.stacks import (
    Batch,
    Source,
    Workspace,
    batched_kernel,
    numbers,
    read,
    report_failures,
    sizes,
    write,
)
from biolanes.linalg.errors import INDEFINITE

Rotation = tuple[Entry, Entry, Entry, Entry]


def find_rotation(like: Matrix, pivot: Entry, x: Entry, adds: bool) -> tuple[Rotation, Vector]:
    """The coefficients of the rotation that zeroes x against the pivot, and the lanes in which there is one."""
    scale = mx.two_to(-mx.exponent_of(mx.larger_magnitude(mx.magnitude(pivot), x)))
    zero = ln.splat(0, like.dtype)
    pivot = pivot * scale
    x = x * scale
    own = mx.add_square(zero, pivot)
    other = mx.add_square(zero, x)
    if adds:
        inverse = 1.0 / ln.sqrt(own + other)
        c = where(mx.magnitude(x) > 0, pivot * inverse, 1.0)
        s = where(mx.magnitude(x) > 0, x * inverse, 0.0)
        return (conjugate(c), conjugate(s), c, s), zero == 0
    size = ln.sqrt(own)
    taken = ln.sqrt(other)
    shrink = ln.sqrt((size - taken) * (size + taken)) / size
    s = x * conjugate(pivot) * (1.0 / own)
    return (mx.entry(like, 1.0 / shrink), -conjugate(s) * (1.0 / shrink), mx.entry(like, shrink), s), size > taken


def apply_rotation(rotation: Rotation, column: Entry, x: Entry, adds: bool) -> tuple[Entry, Entry]:
    p, q, c, s = rotation
    changed = add_product(p * column, q, x)
    return changed, add_product(c * x, -s, column if adds else changed)


@batched_kernel()
def change_factor(
    item: int, form: int, batch: Batch, a: Source, b: Source, columns: Array1[Real], adds: bool, work: Workspace
) -> None:
    """The transposed factor of a a* +- b b*, from the lower triangle of a."""
    order, _, sides = sizes(batch, form)
    number = numbers(item, batch)
    m = following(mx.storage(work.reals, form), order, order)
    x = following(m, order, sides)
    succeeded = ln.splat(True, np.bool_)
    max_abs = mx.larger_magnitude(read(m, a, number), read(x, b, number))
    for j in span(m, 0, sides):
        for k in span(m, 0, order):
            rotation, possible = find_rotation(m, m[k, k], x[k, j], adds)
            succeeded &= possible
            for i in span(m, k, order):
                m[i, k], x[i, j] = apply_rotation(rotation, m[i, k], x[i, j], adds)
    clear_below_diagonal(m.T)
    write(m.T, columns, number)
    report_failures(item, batch, max_abs, succeeded, ~succeeded, INDEFINITE)
