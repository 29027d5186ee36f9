"""One matrix at a time, with each of its rows across the lanes: views of it, and copies.

This is for matrices that are too few or too large to have a lane each, and that still fit the cache. On a GPU a warp
shares the matrix, which lies in the chip's shared memory. Vector stores stand between two `sync`s, so any lane may read
any entry.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Vector
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import COMPLEX, ORDER, Entry, Matrix
from biolanes.linalg.batched.kernels.stacks import Batch, Source, is_warp
from biolanes.linalg.errors import NOT_FINITE

TILE_FORM = 4 * ORDER
"""The form (see `lanes.matrices`) whose registers have room for a tile of the product."""


def form_of(dtype: np.dtype[Any]) -> int:
    return TILE_FORM + COMPLEX if dtype.kind == "c" else TILE_FORM


ROOMS = (8 << 10, 16 << 10, 32 << 10, 48 << 10)
"""The bytes of shared memory that a warp may have. The less it takes, the more warps a multiprocessor holds."""

_FORMS = (TILE_FORM, TILE_FORM + COMPLEX)


def _rooms(target: ln.Target) -> tuple[int]:
    """The rooms that are compiled ahead of time. The others are compiled at their first use."""
    return (0 if target.threads == 1 else ROOMS[0] // 8,)


def blocked_kernel(function: Callable[..., None]) -> Any:
    """Declares a kernel whose item is one matrix. `room` is the number of reals that it may keep in `scratch`.

    Its other arguments are those of the batched kernel of the same name.
    """
    return ln.kernel(lanes=Real, constants={"form": _FORMS, "room": _rooms})(function)


def blocked_cpu_kernel(function: Callable[..., None]) -> Any:
    """Like `blocked_kernel`, for one that has too many views for a GPU's registers."""
    return ln.kernel(lanes=Real, cpu_only=True, constants={"form": _FORMS, "room": (0,)})(function)


def strip_kernel(function: Callable[..., None]) -> Any:
    """Declares a kernel whose item is a part of one large matrix."""
    return ln.kernel(lanes=Real, cpu_only=True, constants={"form": _FORMS})(function)


class Workspace(NamedTuple):
    """The memory in which a kernel lays out its matrices, one `after` another."""

    reals: ln.Work1[Real]  # type: ignore[valid-type]

    @classmethod
    def sized(cls, entries: int, length: int, dtype: np.dtype[Any], lanes: int) -> Self:
        """For matrices with so many entries in all, and no dimension above `length`.

        Padding the rows can double the entries, and add up to eight vectors to each row.
        """
        parts = 2 if dtype.kind == "c" else 1
        return cls(ln.work((2 * entries + 8 * lanes * (length + max(lanes, 16))) * parts))


class MatrixView(NamedTuple):
    """Entry (i, j) is `data[first + i * row_step + j * column_step]`, and its imaginary part lies `imaginary` further.

    `kind` is the kernel's registers, which carry the type of an entry. A matrix in the workspace has a column step of
    1, and its rows are padded to whole vectors. Only such a matrix can be used with `load` and `store`. The matrices
    that come `after` it go to `spare` once `data` is full.
    """

    kind: Matrix
    data: Any
    spare: Any
    first: int
    row_step: int
    column_step: int
    imaginary: int
    rows: int
    columns: int
    conjugated: bool


# Views


def padded(columns: int) -> int:
    return (columns + ln.count() - 1) & -ln.count()


def first_view(kind: Matrix, room: int, work: Workspace) -> MatrixView:
    """An empty matrix, for others to come `after`: in `scratch` while they fit its room, and then in the workspace."""
    return MatrixView(kind, ln.scratch(work.reals, room) if room else work.reals, work.reals, 0, 0, 1, 0, 0, 0, False)


def after(m: MatrixView, rows: int, columns: int) -> MatrixView:
    """An uninitialised matrix behind `m`. An odd number of vectors in a row spreads a column over a cache's sets."""
    pitch = padded(columns) if is_warp() else padded(columns) | ln.count()
    row_step = pitch * mx.parts(m.kind)
    first = m.first + m.rows * m.row_step
    fits = not is_warp() or first + rows * row_step <= len(m.data)
    data = m.data if fits else m.spare
    return MatrixView(m.kind, data, m.spare, first if fits else 0, row_step, 1, pitch, rows, columns, False)


def operand(kind: Matrix, source: Source, item: int, rows: int, columns: int) -> MatrixView:
    """Matrix number `item` of an operand, where it lies."""
    return MatrixView(
        kind, source.data, source.data, item * source.step, source.row_step, source.column_step, 1, rows, columns, False
    )


def part(m: MatrixView, row: int, column: int, rows: int, columns: int) -> MatrixView:
    first = offset(m, row, column)
    return MatrixView(
        m.kind, m.data, m.spare, first, m.row_step, m.column_step, m.imaginary, rows, columns, m.conjugated
    )


def transposed(m: MatrixView) -> MatrixView:
    return MatrixView(
        m.kind, m.data, m.spare, m.first, m.column_step, m.row_step, m.imaginary, m.columns, m.rows, m.conjugated
    )


def conjugated_if(m: MatrixView, condition: bool) -> MatrixView:
    conjugated = m.conjugated != condition
    return MatrixView(
        m.kind, m.data, m.spare, m.first, m.row_step, m.column_step, m.imaginary, m.rows, m.columns, conjugated
    )


def adjoint(m: MatrixView) -> MatrixView:
    return conjugated_if(transposed(m), True)


def upside_down(m: MatrixView) -> MatrixView:
    first = offset(m, m.rows - 1, 0)
    return MatrixView(
        m.kind, m.data, m.spare, first, -m.row_step, m.column_step, m.imaginary, m.rows, m.columns, m.conjugated
    )


def flipped(m: MatrixView) -> MatrixView:
    """`m[::-1, ::-1]`, which makes an upper triangle a lower one."""
    first = offset(m, m.rows - 1, m.columns - 1)
    return MatrixView(
        m.kind, m.data, m.spare, first, -m.row_step, -m.column_step, m.imaginary, m.rows, m.columns, m.conjugated
    )


# Entries


def offset(m: MatrixView, i: int, j: int) -> int:
    return m.first + i * m.row_step + j * m.column_step


def joined(kind: Matrix, real: Vector, imaginary: Vector) -> Entry:
    """An entry of this kind from its parts. A real entry leaves out the imaginary one."""
    return mx.entry(kind, ln.complex(real, imaginary))


def broadcast(m: MatrixView, i: int, j: int) -> Entry:
    """Entry (i, j) in every lane."""
    at = offset(m, i, j)
    other = ln.splat(m.data[at + m.imaginary * (mx.parts(m.kind) - 1)], m.kind.dtype)
    return joined(m.kind, ln.splat(m.data[at], m.kind.dtype), -other if m.conjugated else other)


def load(m: MatrixView, i: int, j: int) -> Entry:
    """The entries of row i from column j on."""
    at = m.first + i * m.row_step + j
    return joined(m.kind, ln.load(m.data, at), ln.load(m.data, at + m.imaginary * (mx.parts(m.kind) - 1)))


def store(m: MatrixView, i: int, j: int, value: Entry) -> None:
    at = m.first + i * m.row_step + j
    ln.sync()
    ln.store(m.data, at, mx.real(value))
    if mx.parts(m.kind) == 2:
        ln.store(m.data, at + m.imaginary, mx.imaginary(value))
    ln.sync()


# Whole matrices


def set_diagonal(m: MatrixView, value: float) -> None:
    """Makes `m` that multiple of the identity."""
    for i in range(m.rows):
        for j in range(0, m.columns, ln.count()):
            one = ln.select(ln.iota(np.int32) == i - j, ln.splat(value, m.kind.dtype), 0.0)
            store(m, i, j, mx.entry(m.kind, one))


def scale(m: MatrixView, factor: Vector) -> None:
    if ln.any_of(factor != 1):
        for i in range(m.rows):
            for j in range(0, m.columns, ln.count()):
                store(m, i, j, load(m, i, j) * factor)


def max_abs_of(m: MatrixView) -> Vector:
    """The largest magnitude, in every lane. It is NaN or infinite if an entry is."""
    rows = m.rows
    columns = m.columns
    row_step = m.row_step
    step = m.column_step
    if step > row_step and rows > 1:
        rows, columns = columns, rows
        row_step, step = step, row_step
    planes = mx.parts(m.kind)
    max_abs = ln.splat(0, m.kind.dtype)
    other = ln.splat(0, m.kind.dtype)
    if step == planes and m.imaginary == 1:
        columns = columns * planes
        step = 1
        planes = 1
    if step == 1 and row_step == columns:
        columns = rows * columns
        rows = 1
    whole = columns & -2 * ln.count() if step == 1 else 0
    for plane in range(planes if columns else 0):
        for i in range(rows):
            at = m.first + i * row_step + plane * m.imaginary
            for j in range(0, whole, 2 * ln.count()):
                max_abs = mx.larger_magnitude(max_abs, ln.load(m.data, at + j))
                other = mx.larger_magnitude(other, ln.load(m.data, at + j + ln.count()))
            for j in range(whole, columns, ln.count() if step == 1 else 1):
                inside = ln.iota(np.int32) < (columns - j if step == 1 else 1)
                max_abs = mx.larger_magnitude(max_abs, ln.load(m.data, at + j * step, inside))
    max_abs = mx.larger_magnitude(max_abs, other)
    return ln.splat(ln.largest(ln.select(max_abs == max_abs, max_abs, np.inf)), m.kind.dtype)


def store_rows(m: MatrixView, i: int, j: int, values: tuple[Vector, ...]) -> None:
    for t in range(len(values)):
        ln.store(m.data, offset(m, i + t, j), values[t])


def copy(target: MatrixView, source: MatrixView) -> None:
    """Sets the entries of `target`, and not its padding."""
    if target.columns == 1 and target.row_step == 1:  # a column is quicker as a row
        target = transposed(target)
        source = transposed(source)
    is_real = mx.parts(target.kind) == 1
    ln.sync()
    if is_warp():  # its gather of consecutive entries is as quick as a load
        _copy_gathering(target, source)
    elif is_real and source.column_step == 1:
        _copy_rows(target, source)
    elif is_real and source.row_step == 1 and target.columns >= ln.count() and target.rows > 1:
        _copy_transposing(target, source)
    else:
        _copy_entries(target, source)
    ln.sync()


def _copy_rows(target: MatrixView, source: MatrixView) -> None:
    whole = target.columns & -ln.count()
    inside = ln.iota(np.int32) < target.columns - whole
    for i in range(target.rows):
        to = offset(target, i, 0)
        at = offset(source, i, 0)
        for j in range(0, whole, ln.count()):
            ln.store(target.data, to + j, ln.load(source.data, at + j))
        if whole < target.columns:
            ln.store(target.data, to + whole, ln.load(source.data, at + whole, inside), inside)


def _copy_gathering(target: MatrixView, source: MatrixView) -> None:
    lane = ln.iota(np.int64)
    for i in ln.rolled(0, target.rows):
        for j in range(0, target.columns, ln.count()):
            inside = lane < target.columns - j
            to = lane * target.column_step + offset(target, i, j)
            at = lane * source.column_step + offset(source, i, j)
            ln.scatter(target.data, to, ln.gather(source.data, at, inside), inside)
            if mx.parts(target.kind) == 2:
                other = ln.gather(source.data, at + source.imaginary, inside)
                ln.scatter(target.data, to + target.imaginary, -other if source.conjugated else other, inside)


def _copy_transposing(target: MatrixView, source: MatrixView) -> None:
    size = 4 if target.rows >= 4 else 2
    index = ln.iota(np.int64) * source.column_step
    for below in range(0, target.rows, size):
        for beyond in range(0, target.columns, ln.count()):
            i = min(below, target.rows - size)  # the last block in each direction overlaps the one before it
            j = min(beyond, target.columns - ln.count())
            run = source.data[offset(source, i, j) :]
            if size == 4:
                store_rows(target, i, j, ln.gather_rows(run, index, 4))
            else:
                store_rows(target, i, j, ln.gather_rows(run, index, 2))


def _copy_entries(target: MatrixView, source: MatrixView) -> None:
    if target.rows > 4 * target.columns:
        target = transposed(target)
        source = transposed(source)
    for i in range(target.rows):
        for j in ln.rolled(0, target.columns):
            to = offset(target, i, j)
            at = offset(source, i, j)
            target.data[to] = source.data[at]
            if mx.parts(target.kind) == 2:
                other = source.data[at + source.imaginary]
                target.data[to + target.imaginary] = -other if source.conjugated else other


def copy_columns(target: MatrixView, source: MatrixView, columns: Array1[np.int32]) -> None:
    """`target[:, j] = source[:, columns[j]]`."""
    for i in range(target.rows):
        for plane in range(mx.parts(target.kind)):
            row = source.data[offset(source, i, 0) + plane * source.imaginary :]
            out = target.data[offset(target, i, 0) + plane * target.imaginary :]
            if is_warp():
                for j in range(0, target.columns, ln.count()):
                    places = ln.iota(np.int64) + j
                    inside = places < target.columns
                    found = ln.gather(row, ln.load(columns, j, inside), inside)
                    ln.scatter(out, places * target.column_step, found, inside)
            else:
                for j in range(target.columns):
                    out[j * target.column_step] = row[columns[j]]
    ln.sync()


def clear_padding(m: MatrixView) -> None:
    if m.columns < padded(m.columns):
        for i in range(m.rows):
            store(m, i, m.columns & -ln.count(), mx.entry(m.kind, 0.0))


def read(m: MatrixView, source: MatrixView) -> Vector:
    """Fills `m`, and returns its largest magnitude."""
    clear_padding(m)
    copy(m, source)
    return max_abs_of(part(m, 0, 0, m.rows, padded(m.columns)))


def output(m: MatrixView, out: Array1[Real], item: int) -> MatrixView:
    """Matrix number `item` of a contiguous stack of matrices with the shape of `m`."""
    step = mx.parts(m.kind)
    return MatrixView(
        m.kind, out, out, item * m.rows * m.columns * step, m.columns * step, step, 1, m.rows, m.columns, False
    )


def write_transposed(m: MatrixView, out: Array1[Real], item: int) -> None:
    """Stores the transpose of a view with few rows."""
    target = output(transposed(m), out, item)
    size = 4 if m.rows >= 4 else 2
    whole = m.columns & -ln.count() if mx.parts(m.kind) == 1 and m.rows > 1 else 0
    index = ln.iota(np.int64) * m.rows
    for j in range(0, whole, ln.count()):
        for below in range(0, m.rows, size):
            i = min(below, m.rows - size)
            run = out[offset(target, j, i) :]
            pair = (mx.real(load(m, i, j)), mx.real(load(m, i + 1, j)))
            if size == 4:
                ln.scatter_rows(run, index, (pair[0], pair[1], mx.real(load(m, i + 2, j)), mx.real(load(m, i + 3, j))))
            else:
                ln.scatter_rows(run, index, pair)
    rest = m.columns - whole
    copy(part(target, whole, 0, rest, m.rows), transposed(part(m, 0, whole, m.rows, rest)))


def write(m: MatrixView, out: Array1[Real], item: int) -> bool:
    """Stores `m` in a contiguous stack, and returns whether it is finite."""
    target = output(m, out, item)
    copy(target, m)
    return ln.all_of(max_abs_of(target) < np.inf)


def report(item: int, batch: Batch, max_abs: Vector, succeeded: bool, otherwise: int) -> None:
    """Sets the matrix's status, from the largest magnitude of its input and from whether the routine succeeded."""
    batch.status[item] = (0 if succeeded else otherwise) if ln.all_of(max_abs < np.inf) else NOT_FINITE


# Reflectors


def boost_for(m: MatrixView, square: Vector) -> Vector:
    """The factor for a column whose squares may have lost digits to underflow, or 1. Two boosts are always enough."""
    small = ln.sqrt(ln.splat(mx.tiny(m.kind), m.kind.dtype))
    return ln.select(square < small, 1.0 / small, 1.0)


def reflector(alpha: Entry, tail: Vector) -> tuple[Vector, Entry]:
    """LAPACK's beta, and 1 / (alpha - beta). `tail` is the squared length of all but alpha's real part."""
    length = ln.sqrt(mx.add_square(tail, mx.real(alpha)))
    beta = ln.select(tail > 0, -ln.copysign(length, mx.real(alpha)), mx.real(alpha))
    return beta, mx.where(tail > 0, mx.reciprocal(alpha - beta), 0.0)
