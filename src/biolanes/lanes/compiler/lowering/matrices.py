"""A matrix in each lane: where it is kept, its views and entries, and the loops over it."""

import operator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, models, register_model

from biolanes.lanes import matrices
from biolanes.lanes.compiler.emitter import Emitter, Value, implements, register
from biolanes.lanes.compiler.lowering import arrays, loops, scratch, tables
from biolanes.lanes.compiler.lowering.complex import joined, padded, split
from biolanes.lanes.compiler.types import I64, POINTER, Vector, size_of


class Matrix(types.Type):
    """Entries of `parts` vectors, in storage of the given form."""

    def __init__(self, vector: Vector, parts: int, form: int) -> None:
        self.vector = vector
        self.dtype = vector.dtype
        self.parts = parts
        self.in_registers = form >= matrices.ORDER
        # Forms that need the same code share a type, so that Numba types each helper only once for them.
        self.form = form & matrices.COMPLEX | matrices.ORDER * self.in_registers
        super().__init__(f"matrix({parts} x {vector}, form {self.form})")


class View(NamedTuple):
    """A matrix's value. Steps count reals; `end` is that of the storage, for bounds checks."""

    data: Any
    rows: Any
    columns: Any
    row_step: Any
    column_step: Any
    end: Any


@register_model(Matrix)
class _MatrixModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Matrix) -> None:
        super().__init__(manager, kind, ir.LiteralStructType([POINTER, I64, I64, I64, I64, POINTER]))


def _view(e: Emitter, m: Value) -> View:
    if not isinstance(m.type, Matrix):
        raise TypingError(f"this needs a matrix, not {m.type}")
    return View(*(e.builder.extract_value(m.llvm, place) for place in range(len(View._fields))))


def _value(e: Emitter, kind: Matrix, view: View) -> Value:
    fields = e.llvm_type(kind)(ir.Undefined)
    for place, field in enumerate(view):
        fields = e.builder.insert_value(fields, field, place)
    return Value(e, kind, fields)


def _pitch(e: Emitter, kind: Matrix) -> int:
    """The reals from one vector to the next. Outside registers, the other threads' lanes lie between."""
    return e.unit.width if kind.in_registers else e.unit.lanes


def _moved(e: Emitter, kind: Matrix, data: Any, reals: Any) -> Any:
    pointer = e.builder.gep(data, [reals], source_etype=e.llvm_type(kind.dtype))
    pointer.type = POINTER
    return pointer


def _address(e: Emitter, kind: Matrix, view: View, row: Any, column: Any) -> Any:
    builder = e.builder
    return _moved(
        e, kind, view.data, builder.add(builder.mul(row, view.row_step), builder.mul(column, view.column_step))
    )


@implements(matrices.storage)
def storage(e: Emitter, work: Value, form: Value) -> Value:
    order, flags = divmod(form.literal("form"), matrices.ORDER)
    kind = Matrix(e.vector_of(work.dtype), 1 + (flags & matrices.COMPLEX), form.literal("form"))
    if order:
        vectors = 4 * kind.parts * (order + 1) ** 2  # those that go unused cost nothing
        data = e.builder.bitcast(scratch.registers(e, work, e.value(vectors)).llvm, POINTER)
        size = I64(vectors * e.unit.width)
    else:
        if flags & matrices.SHARED:
            work = scratch.scratch(e, work, e.value(matrices.SHARED_BYTES // size_of(work.dtype) * e.unit.lanes))
        memory = arrays.Memory(e, work)
        data = memory.pointer(e.first_lane())
        size = memory.size()
    return _value(e, kind, View(data, I64(0), I64(0), I64(0), I64(0), _moved(e, kind, data, size)))


def _following(e: Emitter, m: Value, rows: Value, columns: Value, parts: int) -> Value:
    view = _view(e, m)
    kind = Matrix(m.type.vector, parts, m.type.form)
    data = _address(e, kind, view, view.rows, I64(0))
    step = I64(parts * _pitch(e, kind))
    view = View(data, e.index(rows), e.index(columns), e.builder.mul(e.index(columns), step), step, view.end)
    if e.unit.checked:
        fits = e.builder.icmp_unsigned("<=", _address(e, kind, view, view.rows, I64(0)), view.end)
        e.require(fits, "a matrix does not fit its storage")
    return _value(e, kind, view)


register(
    matrices.following,
    lambda e, m, rows, columns: _following(e, m, rows, columns, 1 + (m.type.form & matrices.COMPLEX)),
)
register(matrices.real_following, lambda e, m, rows, columns: _following(e, m, rows, columns, 1))


@implements(matrices.part)
def part(e: Emitter, m: Value, row: Value, column: Value, rows: Value, columns: Value) -> Value:
    view = _view(e, m)
    for first, size, limit in ((row, rows, view.rows), (column, columns, view.columns)) if e.unit.checked else ():
        fits = e.builder.icmp_unsigned("<=", e.builder.add(e.index(first), e.index(size)), limit)
        e.require(fits, "a part lies outside its matrix")
    data = _address(e, m.type, view, e.index(row), e.index(column))
    return _value(e, m.type, view._replace(data=data, rows=e.index(rows), columns=e.index(columns)))


@implements(matrices.flipped)
def flipped(e: Emitter, m: Value) -> Value:
    view = _view(e, m)
    builder = e.builder
    data = _address(e, m.type, view, builder.sub(view.rows, I64(1)), builder.sub(view.columns, I64(1)))
    steps = {"row_step": builder.neg(view.row_step), "column_step": builder.neg(view.column_step)}
    return _value(e, m.type, view._replace(data=data, **steps))


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Matrix

    def generic_resolve(self, owner: Matrix, name: str) -> Any:
        return {"dtype": types.NumberClass(owner.dtype), "shape": types.UniTuple(types.int64, 2), "T": owner}.get(name)


@lower_getattr_generic(Matrix)
def _lower_attribute(context: Any, builder: Any, owner: Matrix, llvm: Any, name: str) -> Any:
    if name == "dtype":
        return context.get_dummy_value()
    e = Emitter(context, builder)
    data, rows, columns, row_step, column_step, end = _view(e, Value(e, owner, llvm))
    if name == "shape":
        return cgutils.pack_array(builder, [rows, columns])
    return _value(e, owner, View(data, columns, rows, column_step, row_step, end)).llvm


# Entries


def _places(e: Emitter, m: Value, at: Value) -> list[Any]:
    """The address of each part of an entry."""
    view = _view(e, m)
    row, column = [*map(e.index, at.parts()), I64(0)][:2]
    for index, size in ((row, view.rows), (column, view.columns)) if e.unit.checked else ():
        e.require(e.builder.icmp_unsigned("<", index, size), "an entry's index is out of bounds")
    first = _address(e, m.type, view, row, column)
    return [_moved(e, m.type, first, I64(place * _pitch(e, m.type))) for place in range(m.type.parts)]


@implements(operator.getitem, (Matrix, types.Any))
def get_entry(e: Emitter, m: Value, at: Value) -> Value:
    vector = m.type.vector
    alignment = size_of(m.dtype)
    loaded = [e.builder.load(place, typ=e.llvm_type(vector), align=alignment) for place in _places(e, m, at)]
    return joined(e, [Value(e, vector, llvm) for llvm in loaded])


@implements(operator.setitem, (Matrix, types.Any, types.Any))
def set_entry(e: Emitter, m: Value, at: Value, value: Value) -> None:
    if len(split(e, value)) > m.type.parts:
        raise TypingError("a real matrix can't hold a complex entry")
    for place, each in zip(_places(e, m, at), padded(e, value, m.type.vector, m.type.parts), strict=True):
        e.builder.store(each.llvm, place, align=size_of(m.dtype))


def _tuple(e: Emitter, values: list[Value]) -> Value:
    kind = types.UniTuple(values[0].type, len(values))
    return Value(e, kind, e.context.make_tuple(e.builder, kind, [value.llvm for value in values]))


@implements(matrices.gather_entries)
def gather_entries(e: Emitter, like: Value, array: Value, index: Value, width: Value) -> Value:
    parts = like.type.parts
    reals = tables.gather_rows(e, array, index, e.value(width.literal("width") * parts)).parts()
    return _tuple(e, [joined(e, reals[at : at + parts]) for at in range(0, len(reals), parts)])


@implements(matrices.scatter_entries)
def scatter_entries(e: Emitter, array: Value, index: Value, entries: Value) -> None:
    tables.scatter_rows(e, array, index, _tuple(e, [each for entry in entries.parts() for each in split(e, entry)]))


def _constant(e: Emitter, like: Value, name: str) -> Value:
    return Value(e, like.dtype, e.llvm_type(like.dtype)(float(getattr(np.finfo(like.dtype.name), name))))


@implements(matrices.entry)
def entry(e: Emitter, like: Value, value: Value) -> Value:
    parts = like.type.parts
    return joined(e, padded(e, value, like.type.vector, parts)[:parts])


register(matrices.parts, lambda e, like: Value(e, types.int64, I64(like.type.parts)))
register(matrices.epsilon, lambda e, like: _constant(e, like, "eps"))
register(matrices.tiny, lambda e, like: _constant(e, like, "tiny"))


@implements(matrices.span)
def span(e: Emitter, m: Value, first: Value, last: Value) -> Value:
    # Left to itself, LLVM keeps a nest of triangular loops rolled where registers need it unrolled, and elsewhere it
    # unrolls loops of a few trips by eight, which only makes them slower to compile and to run.
    return (loops.unrolled if m.type.in_registers else loops.rolled)(e, first, last)
