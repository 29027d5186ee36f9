"""How a group of matrices gets from a stack in memory into the lanes, and back.

Item g of a kernel is the `count()` matrices from number g * count() on. In the last group the spare lanes repeat the
last matrix, so that nothing needs a mask.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import COMPLEX, ORDER, Matrix, span
from biolanes.linalg.errors import NOT_FINITE

Number = TypeVar("Number", np.float32, np.float64, np.complex64, np.complex128)


class Source(NamedTuple):
    """A stack as it lies in memory. The steps count reals, and none is negative.

    Entry (i, j) of matrix n is `data[n * step + i * row_step + j * column_step]`.
    """

    data: ln.Array1[Real]  # type: ignore[valid-type]
    step: int
    row_step: int
    column_step: int


class Batch(NamedTuple):
    """`size` matrices of `rows` x `columns`, each with `sides` right-hand sides. `status` has room for whole groups."""

    size: int
    rows: int
    columns: int
    sides: int
    status: ln.Array1[np.uint8]


class Workspace(NamedTuple):
    """The memory in which a kernel lays out its matrices, unless its form keeps them elsewhere."""

    reals: ln.Work2[Real]  # type: ignore[valid-type]

    @classmethod
    def sized(cls, reals: int, lanes: int) -> Self:
        """For so many reals in each lane."""
        return cls(ln.work(reals, lanes))


def batched_kernel(orders: Sequence[int] = (), unroll: int = 1) -> Callable[[Callable[..., None]], ln.Kernel]:
    """Declares a kernel with a `form`. On a CPU, real matrices of the given `orders` have a form of their own.

    A GPU has more forms, too many to compile ahead. Each takes a second at its first use.
    """

    def forms(target: ln.Target) -> Sequence[int]:
        return (0, COMPLEX, *(ORDER * order for order in orders if target.threads == 1 or order == 3))

    def declare(function: Callable[..., None]) -> Any:
        kernel: Any = ln.kernel(lanes=Real, unroll=unroll, constants={"form": forms})(function)
        kernel.orders = orders
        return kernel

    return declare


def sizes(batch: Batch, form: int) -> tuple[int, int, int]:
    """Rows, columns and right-hand sides. A form with an order is for square matrices with one right-hand side."""
    if form >= ORDER:
        return form // ORDER, form // ORDER, 1
    return batch.rows, batch.columns, batch.sides


def numbers(item: int, batch: Batch) -> Vector:
    """Which matrix of the stack each lane has."""
    return ln.minimum(ln.iota(np.int64) + item * ln.count(), batch.size - 1)


def read(m: Matrix, source: Source, number: Vector) -> Vector:
    """Fills `m`, and returns its largest magnitude, which is NaN or infinite if an entry is."""
    data, step, row_step, column_step = source
    index = number * step
    max_abs = ln.splat(0, m.dtype)
    if m.shape[1] == 1:
        m = m.T
        column_step = row_step
        row_step = 0
    rows, columns = m.shape
    whole = columns & -4 if column_step == mx.parts(m) else 0
    # The processor can't foresee reads that hop from matrix to matrix, so the next group's are asked for in order.
    ahead = (ln.extract(number, 0) + ln.count()) * step
    line = ln.count()
    for i in span(m, 0, rows):
        if column_step == mx.parts(m):
            for run in span(m, 0, columns >> 2):
                j = 4 * run
                at = i * row_step + j * column_step
                w, x, y, z = mx.gather_entries(m, data[at:], index, 4)
                for t in range(4):
                    ln.prefetch(data, ahead + (at + t) * line)
                m[i, j] = w
                m[i, j + 1] = x
                m[i, j + 2] = y
                m[i, j + 3] = z
                pair = mx.larger_magnitude(mx.magnitude(w), x)
                max_abs = mx.larger_magnitude(max_abs, mx.larger_magnitude(mx.larger_magnitude(pair, y), z))
        for j in span(m, 0, columns):
            if j >= whole:
                m[i, j] = x = mx.gather_entries(m, data[i * row_step + j * column_step :], index, 1)[0]
                max_abs = mx.larger_magnitude(max_abs, x)
    return max_abs


def write(m: Matrix, out: ln.Array1[Real], number: Vector) -> Vector:
    """Stores `m` in a contiguous stack, and returns its largest magnitude."""
    if m.shape[1] == 1:
        m = m.T
    rows, columns = m.shape
    index = number * (rows * columns * mx.parts(m))
    max_abs = ln.splat(0, m.dtype)
    for i in span(m, 0, rows):
        for run in span(m, 0, columns >> 2):
            j = 4 * run
            w = m[i, j]
            x = m[i, j + 1]
            y = m[i, j + 2]
            z = m[i, j + 3]
            mx.scatter_entries(out[(i * columns + j) * mx.parts(m) :], index, (w, x, y, z))
            pair = mx.larger_magnitude(mx.magnitude(w), x)
            max_abs = mx.larger_magnitude(max_abs, mx.larger_magnitude(mx.larger_magnitude(pair, y), z))
        for j in span(m, columns & -4, columns):
            mx.scatter_entries(out[(i * columns + j) * mx.parts(m) :], index, (m[i, j],))
            max_abs = mx.larger_magnitude(max_abs, m[i, j])
    return max_abs


def is_finite(x: Vector) -> Vector:
    return x - x == 0


def report(item: int, batch: Batch, max_abs: Vector, succeeded: Vector, otherwise: int) -> None:
    """Sets each matrix's status, from the largest magnitude of its input and from whether the routine succeeded."""
    status = ln.select(is_finite(max_abs), ln.select(succeeded, 0, ln.splat(otherwise, np.int32)), NOT_FINITE)
    ln.store(batch.status, item * ln.count(), ln.convert(status, np.uint8))
