"""How a group of matrices gets from a stack in memory into the lanes, and back.

Item g of a kernel is the `count()` matrices from number g * count() on. In the last group the spare lanes repeat the
last matrix, so that nothing needs a mask. `Real` is the type in memory. As in NumPy, the arithmetic is always float64.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import COMPLEX, ORDER, Entry, Matrix, span
from biolanes.linalg.errors import DOUBTFUL, NOT_FINITE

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

    reals: ln.Work2[np.float64]

    @classmethod
    def sized(cls, reals: int, lanes: int) -> Self:
        """For so many reals in each lane."""
        return cls(ln.work(reals, lanes))


def batched_kernel(
    orders: Sequence[int] = (), unroll: int = 1, in_workspace: bool = False
) -> Callable[[Callable[..., None]], ln.Kernel]:
    """Declares a kernel with a `form`. On a CPU, real matrices of the given `orders` have a form of their own.

    A GPU has more forms, too many to compile ahead. Each takes a second at its first use. A kernel that is
    `in_workspace` gets none of them.
    """

    def forms(target: ln.Target) -> Sequence[int]:
        return (0, COMPLEX, *(ORDER * order for order in orders if target.threads == 1 or order == 3))

    def declare(function: Callable[..., None]) -> Any:
        kernel: Any = ln.kernel(lanes=np.float64, unroll=unroll, constants={"form": forms})(function)
        kernel.orders = orders
        kernel.in_workspace = in_workspace
        return kernel

    return declare


def is_warp() -> bool:
    """Whether the lanes are a GPU's. Other warps fill a warp's waits, so wide tiles would only cost it registers."""
    return ln.count() >= 32


def sizes(batch: Batch, form: int) -> tuple[int, int, int]:
    """Rows, columns and right-hand sides. A form with an order is for square matrices with one right-hand side."""
    if form >= ORDER:
        return form // ORDER, form // ORDER, 1
    return batch.rows, batch.columns, batch.sides


def numbers(item: int, batch: Batch) -> Vector:
    """Which matrix of the stack each lane has."""
    return ln.minimum(ln.iota(np.int64) + item * ln.count(), batch.size - 1)


def widened(like: Matrix, x: Entry) -> Entry:
    """An entry from memory, in the precision of `like`."""
    return mx.entry(like, ln.complex(ln.convert(mx.real(x), like.dtype), ln.convert(mx.imaginary(x), like.dtype)))


def gather_one(like: Matrix, data: ln.Array1[Real], index: Vector) -> Entry:
    return widened(like, mx.gather_entries(like, data, index, 1)[0])


def gather_four(like: Matrix, data: ln.Array1[Real], index: Vector) -> tuple[Entry, ...]:
    w, x, y, z = mx.gather_entries(like, data, index, 4)
    return widened(like, w), widened(like, x), widened(like, y), widened(like, z)


def scatter_one(like: Matrix, out: ln.Array1[Real], index: Vector, x: Entry) -> None:
    """Stores an entry of the kind of `like`, rounded to the type of `out`."""
    real = ln.convert(mx.real(x), out.dtype)
    if mx.parts(like) == 2:
        ln.scatter_rows(out, index, (real, ln.convert(mx.imaginary(x), out.dtype)))
    else:
        ln.scatter_rows(out, index, (real,))


def scatter_reals(out: ln.Array1[Real], index: Vector, w: Vector, x: Vector, y: Vector, z: Vector) -> None:
    kind = out.dtype
    ln.scatter_rows(out, index, (ln.convert(w, kind), ln.convert(x, kind), ln.convert(y, kind), ln.convert(z, kind)))


def after_group(source: Source, item: int) -> ln.Array1[Real]:
    """The stack from the next group on."""
    return source.data[(item + 1) * ln.count() * source.step :]


def prefetch_pair(like: Matrix, upcoming: ln.Array1[Real], pair: int) -> None:
    """Asks for as much memory as two entries of each of a group's matrices take."""
    reals = 2 * mx.parts(like) * ln.count()
    for line in ln.unrolled(0, (reals + 7) >> 3):
        ln.prefetch(upcoming, pair * reals + 8 * line)


def read(m: Matrix, source: Source, number: Vector) -> Vector:
    """Fills `m`, and returns its largest magnitude, which is NaN or infinite if an entry is.

    The processor can't foresee reads that hop from matrix to matrix, so the next group's are asked for in order.
    """
    return _read(m, source, number, True)


def read_only(m: Matrix, source: Source, number: Vector) -> Vector:
    """`read` without prefetching, for a kernel that spreads that over its arithmetic."""
    return _read(m, source, number, False)


def _read(m: Matrix, source: Source, number: Vector, prefetches: bool) -> Vector:
    data, step, row_step, column_step = source
    index = number * step
    max_abs = ln.splat(0, m.dtype)
    if m.shape[1] == 1:
        m = m.T
        column_step = row_step
        row_step = 0
    rows, columns = m.shape
    ahead = (ln.extract(number, 0) + ln.count()) * step
    if column_step != mx.parts(m):
        for i in span(m, 0, rows):
            for j in span(m, 0, columns):
                at = i * row_step + j * column_step
                m[i, j] = x = gather_one(m, data[at:], index)
                ln.prefetch(data, ahead + at * ln.count())
                max_abs = mx.larger_magnitude(max_abs, x)
        return max_abs
    for i in span(m, 0, rows):
        for run in span(m, 0, columns >> 2):
            j = 4 * run
            at = i * row_step + j * mx.parts(m)
            w, x, y, z = gather_four(m, data[at:], index)
            for t in range(0, 4 * mx.parts(m) * prefetches, 2):
                ln.prefetch(data, ahead + (at + t) * ln.count())
            m[i, j] = w
            m[i, j + 1] = x
            m[i, j + 2] = y
            m[i, j + 3] = z
            pair = mx.larger_magnitude(mx.magnitude(w), x)
            max_abs = mx.larger_magnitude(max_abs, mx.larger_magnitude(mx.larger_magnitude(pair, y), z))
        for j in span(m, columns & -4, columns):
            at = i * row_step + j * mx.parts(m)
            m[i, j] = x = gather_one(m, data[at:], index)
            if prefetches:
                ln.prefetch(data, ahead + at * ln.count())
            max_abs = mx.larger_magnitude(max_abs, x)
    return max_abs


def write(m: Matrix, out: ln.Array1[Real], number: Vector) -> Vector:
    """Stores `m` in a contiguous stack, and returns the lanes in which all that was stored is finite."""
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
            place = out[(i * columns + j) * mx.parts(m) :]
            if mx.parts(m) == 2:
                scatter_reals(place, index, mx.real(w), mx.imaginary(w), mx.real(x), mx.imaginary(x))
                scatter_reals(place[4:], index, mx.real(y), mx.imaginary(y), mx.real(z), mx.imaginary(z))
            else:
                scatter_reals(place, index, mx.real(w), mx.real(x), mx.real(y), mx.real(z))
            pair = mx.larger_magnitude(mx.magnitude(w), x)
            max_abs = mx.larger_magnitude(max_abs, mx.larger_magnitude(mx.larger_magnitude(pair, y), z))
        for j in span(m, columns & -4, columns):
            scatter_one(m, out[(i * columns + j) * mx.parts(m) :], index, m[i, j])
            max_abs = mx.larger_magnitude(max_abs, m[i, j])
    return is_finite(ln.convert(ln.convert(max_abs, out.dtype), m.dtype))


def write_columns(m: Matrix, places: Matrix, out: ln.Array1[Real], number: Vector) -> Vector:
    """Like `write`, but each lane's column j is stored as column `places[j]`."""
    rows, columns = m.shape
    pitch = columns * mx.parts(m)
    max_abs = ln.splat(0, m.dtype)
    for first in range(0, rows, 4):
        group = out[ln.extract(number, 0) * rows * pitch :]
        start = ln.convert(number - ln.extract(number, 0), np.int32) * np.int32(rows * pitch)
        for j in span(m, 0, columns):
            index = start + ln.convert(places[j], np.int32) * np.int32(mx.parts(m))
            size = ln.splat(0, m.dtype)
            for down in ln.unrolled(0, 4):
                i = min(first + down, rows - 1)
                value = m[i, j]
                scatter_one(m, group[i * pitch :], index, value)
                size = mx.larger_magnitude(size, value)
            max_abs = mx.larger_magnitude(max_abs, size)
    return is_finite(ln.convert(ln.convert(max_abs, out.dtype), m.dtype))


def is_finite(x: Vector) -> Vector:
    return x - x == 0


def report(item: int, batch: Batch, max_abs: Vector, trusted: Vector) -> None:
    """Sets each matrix's status, from the largest magnitude of its input and from whether its result is trusted."""
    report_failures(item, batch, max_abs, trusted, ln.splat(False, np.bool_), DOUBTFUL)


def report_failures(item: int, batch: Batch, max_abs: Vector, trusted: Vector, hopeless: Vector, reason: int) -> None:
    """Like `report`. The `hopeless` matrices fail for this reason, since LAPACK could only confirm it."""
    status = ln.select(hopeless, reason, ln.select(trusted, 0, ln.splat(DOUBTFUL, np.int32)))
    ln.store(batch.status, item * ln.count(), ln.convert(ln.select(is_finite(max_abs), status, NOT_FINITE), np.uint8))
