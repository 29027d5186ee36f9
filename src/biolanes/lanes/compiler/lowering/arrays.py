"""Arrays: their addresses, attributes, elements, slices and views."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic

from biolanes.lanes import operations
from biolanes.lanes.compiler.emitter import Emitter, Value, implements
from biolanes.lanes.compiler.lowering import crosslane, gpu_narrow
from biolanes.lanes.compiler.lowering.elementwise import coerce, convert_to
from biolanes.lanes.compiler.types import (
    I8,
    I32,
    I64,
    POINTER,
    VOID,
    Buffer,
    Reference,
    Registers,
    Vector,
    alignment_of,
    element_type,
    size_of,
)


def make_array(e: Emitter, kind: Buffer, data: Any, shape: Sequence[Any]) -> Value:
    array = e.builder.insert_value(e.llvm_type(kind)(ir.Undefined), e.builder.bitcast(data, POINTER), 0)
    for axis, size in enumerate(shape):
        array = e.builder.insert_value(array, size, [1, axis])
    return Value(e, kind, array)


def read_element(e: Emitter, dtype: Any, address: Any, alignment: int) -> Value:
    """The scalar at an address, or a reference to the record there."""
    if isinstance(dtype, Reference):
        kind = Reference(dtype.layout, alignment)
        return Value(e, kind, e.builder.insert_value(e.llvm_type(kind)(ir.Undefined), address, 0))
    element = e.builder.load(address, typ=e.context.get_data_type(dtype), align=alignment)
    return Value(e, dtype, e.context.data_model_manager[dtype].from_data(e.builder, element))


def _stored_form(e: Emitter, dtype: Any, value: Value) -> Any:
    """A scalar cast to the element type as NumPy would cast it, or the contents of a record."""
    if isinstance(dtype, Reference):
        if not isinstance(value.type, Reference) or value.type.layout != dtype.layout:
            raise TypingError(f"a {dtype} can't be assigned {value.type}: assign its fields")
        unit = value.type.alignment
        contents = ir.ArrayType(ir.IntType(8 * unit), size_of(dtype) // unit)
        return e.builder.load(e.builder.extract_value(value.llvm, 0), typ=contents, align=unit)
    if not isinstance(value.type, types.Number | types.Boolean):
        raise TypingError(f"an element can't hold {value.type}: use store")
    scalar = e.context.cast(e.builder, value.llvm, value.dtype, dtype)
    return e.context.data_model_manager[dtype].as_data(e.builder, scalar)


def write_element(e: Emitter, dtype: Any, address: Any, alignment: int, value: Value) -> None:
    stored = _stored_form(e, dtype, value)
    # Every thread of a warp stores the same value, but none may do so before all have read what it replaces.
    e.fence()
    e.builder.store(stored, address, align=alignment)
    e.fence()


class Memory:
    """Computes and checks addresses in an array. Offsets are int64 and count elements."""

    def __init__(self, e: Emitter, array: Value, *, columns: bool = False, records: bool = False) -> None:
        """The keywords say whether the operation also takes a column of records, and an array of whole ones."""
        if not isinstance(array.type, Buffer):
            raise TypingError(f"this needs an array argument or scratch, not {array.type}")
        if array.type.stride and not columns:
            raise TypingError("a column's elements are not consecutive: use an index, gather or scatter")
        if isinstance(array.dtype, Reference) and not records:
            raise TypingError(f'this needs numbers, not a {array.dtype}: take a column, as in array["field"]')
        self.e = e
        self.kind = array.type
        self.dtype = array.dtype
        whole_records = isinstance(array.dtype, Reference)
        self.element = ir.ArrayType(I8, size_of(array.dtype)) if whole_records else e.context.get_data_type(array.dtype)
        self.data = e.builder.extract_value(array.llvm, 0)
        self.shape = [e.builder.extract_value(array.llvm, [1, axis]) for axis in range(array.type.dimensions)]

    def size(self) -> Any:
        return functools.reduce(self.e.builder.mul, self.shape)

    def offset(self, indices: Sequence[Value], shape: Sequence[Any] | None = None) -> Any:
        """The offset of an element. Indices that are left out count as 0."""
        builder = self.e.builder
        shape = shape or self.shape
        if len(indices) > len(shape):
            raise TypingError(f"{len(indices)} indices are too many for {self.kind}")
        offset = I64(0)
        for axis, size in enumerate(shape):
            offset = builder.mul(offset, size, flags=["nsw"])
            if axis < len(indices):
                offset = builder.add(offset, self.e.index(indices[axis]), flags=["nsw"])
        return offset

    def pointer(self, offset: Any) -> Any:
        """The address of an offset, or the addresses of a vector of offsets."""
        step = ir.ArrayType(I8, self.kind.stride) if self.kind.stride else self.element
        pointer = self.e.builder.gep(self.data, [offset], source_etype=step)
        pointer.type = ir.VectorType(POINTER, offset.type.count) if isinstance(offset.type, ir.VectorType) else POINTER
        return pointer

    def check_indices(self, indices: Sequence[Value]) -> None:
        if not self.e.unit.checked:
            return
        for index, size in zip(indices, self.shape, strict=False):
            self.e.require(self.e.builder.icmp_unsigned("<", self.e.index(index), size), "an index is out of bounds")

    def check(self, offsets: Value, mask: Value | None = None, span: int = 1) -> None:
        """In checked code, requires `span` elements at the offset, or at each offset in the mask."""
        e = self.e
        if e.unit.checked:
            offsets = convert_to(e, offsets, types.int64)
            outside = (offsets < 0) | (offsets + span > Value(e, types.int64, self.size()))
            if offsets.is_vector:
                outside = crosslane.any_of(e, outside if mask is None or mask.is_none else outside & mask)
            e.require(e.builder.not_(outside.llvm), "a vector access is out of bounds")

    def span(self, at: Value, elements: int) -> Any:
        """The checked offset of consecutive elements that all threads read."""
        offset = self.offset(at.parts())
        self.check(Value(self.e, types.int64, offset), span=elements)
        return offset

    def lanes_at(self, at: Value, mask: Value) -> tuple[Any, int]:
        """The address of this thread's lanes, and its alignment in bytes."""
        e = self.e
        indices = at.parts()
        alignment = self.kind.alignment
        if len(indices) == len(self.shape):
            offset = self.offset(indices)
        elif len(indices) == len(self.shape) - 1:
            offset = self.offset(indices, [*self.shape[:-1], I64(e.unit.lanes)])
            if e.unit.threads > 1 and self.kind.aligned_rows:
                alignment = math.gcd(16, alignment * e.unit.width)
            if e.unit.checked:
                e.require(e.builder.icmp_signed("==", self.shape[-1], I64(e.unit.lanes)), "a row is not count() long")
        else:
            raise TypingError(f"{len(indices)} indices don't say where a vector of {self.kind} is")
        self.check(convert_to(e, crosslane.lane_numbers(e), types.int64) + Value(e, types.int64, offset), mask)
        return self.pointer(e.builder.add(offset, e.first_lane())), alignment

    def block(self, offset: Any, elements: int) -> Any:
        """Loads consecutive elements as an LLVM vector."""
        return self.e.builder.load(
            self.pointer(offset), typ=ir.VectorType(self.element, elements), align=self.kind.alignment
        )

    def loaded(self, llvm: Any) -> Value:
        """A vector in the form that operations take, from its form in memory, where booleans are bytes."""
        if self.dtype == types.boolean:
            return convert_to(self.e, Value(self.e, self.e.vector_of(types.uint8), llvm), types.boolean)
        kind = self.e.vector_of(self.dtype)
        return gpu_narrow.unpacked(self.e, kind, llvm) or Value(self.e, kind, llvm)

    def storable(self, value: Value) -> Any:
        """The reverse of `loaded`."""
        value = coerce(self.e, value, self.e.vector_of(self.dtype))
        if self.dtype == types.boolean:
            return convert_to(self.e, value, types.uint8).llvm
        return gpu_narrow.for_storing(self.e, value)


def any_array(e: Emitter, array: Value) -> Memory:
    return Memory(e, array, columns=True, records=True)


# Attributes, elements and slices


class _Attributes(AttributeTemplate):
    def generic_resolve(self, owner: Any, name: str) -> Any:
        if name == "dtype":
            return (types.DType if isinstance(owner.dtype, Reference) else types.NumberClass)(owner.dtype)
        if isinstance(owner, Buffer):
            return {"shape": types.UniTuple(types.int64, owner.dimensions), "size": types.int64}.get(name)
        return None


def _lower_attribute(context: Any, builder: Any, owner: Any, llvm: Any, name: str) -> Any:
    if name == "dtype":
        return context.get_dummy_value()
    e = Emitter(context, builder)
    return builder.extract_value(llvm, 1) if name == "shape" else any_array(e, Value(e, owner, llvm)).size()


for _owner in (Buffer, Vector, Registers):
    infer_getattr(type("Attributes", (_Attributes,), {"key": _owner}))
    lower_getattr_generic(_owner)(_lower_attribute)


@implements(len, (Buffer,))
def length(e: Emitter, array: Value) -> Value:
    return Value(e, types.int64, any_array(e, array).shape[0])


def _slice(e: Emitter, memory: Memory, at: Value) -> Value:
    if at.type.has_step:
        raise TypingError("a slice can't have a step")
    ends = e.context.make_helper(e.builder, at.type, at.llvm)
    stop = e.intrinsic("smin", ends.stop, memory.shape[0])
    if e.unit.checked:
        e.require(e.builder.icmp_unsigned("<=", ends.start, memory.shape[0]), "a slice starts out of bounds")
    rows = e.intrinsic("smax", e.builder.sub(stop, ends.start), I64(0))
    first = memory.pointer(memory.offset([Value(e, types.int64, ends.start)]))
    return make_array(e, memory.kind, first, [rows, *memory.shape[1:]])


def _column(e: Emitter, memory: Memory, name: str) -> Value:
    if not isinstance(memory.dtype, Reference):
        raise TypingError(f"{memory.kind} has no fields")
    field = Reference(memory.dtype.layout, memory.kind.alignment).field(name)
    if field.dtype.ndim:
        raise TypingError(f"the field {name} is an array, so it has no column")
    stride = memory.kind.stride or size_of(memory.dtype)
    kind = Buffer(element_type(field.dtype), len(memory.shape), field.alignment, stride=stride)
    return make_array(e, kind, e.builder.gep(memory.data, [I64(field.offset)], source_etype=I8), memory.shape)


@implements(operator.getitem, (Buffer, types.Any))
def get_item(e: Emitter, array: Value, at: Value) -> Value:
    memory = any_array(e, array)
    if isinstance(at.type, types.SliceType):
        return _slice(e, memory, at)
    if isinstance(at.type, types.StringLiteral):
        return _column(e, memory, at.type.literal_value)
    indices = at.parts()
    memory.check_indices(indices)
    pointer = memory.pointer(memory.offset(indices))
    rest = memory.shape[len(indices) :]
    if rest:
        return make_array(e, memory.kind.with_dimensions(len(rest)), pointer, rest)
    return read_element(e, memory.dtype, pointer, memory.kind.alignment)


def _assigned_address(memory: Memory, at: Value) -> Any:
    if isinstance(at.type, types.SliceType) or len(at.parts()) != len(memory.shape):
        raise TypingError("only one element can be assigned: use a loop, or store")
    memory.check_indices(at.parts())
    return memory.pointer(memory.offset(at.parts()))


@implements(operator.setitem, (Buffer, types.Any, types.Any))
def set_item(e: Emitter, array: Value, at: Value, value: Value) -> None:
    write_element(e, array.dtype, _assigned_address(any_array(e, array), at), array.type.alignment, value)


@implements(operations.atomic_add)
def atomic_add(e: Emitter, array: Value, at: Value, value: Value) -> Value:
    pointer = _assigned_address(Memory(e, array, columns=True), at)
    scalar = _stored_form(e, array.dtype, value)
    result = cgutils.alloca_once_value(e.builder, scalar)
    with e.builder.if_then(e.builder.icmp_signed("==", e.thread(), I32(0))):
        e.builder.store(e.builder.atomic_rmw("fadd" if array.is_float else "add", pointer, scalar, "monotonic"), result)
    before = e.builder.load(result)
    return Value(e, array.dtype, e.from_thread(before, I32(0)) if e.unit.threads > 1 else before)


@implements(operations.view_as)
def view_as(e: Emitter, array: Value, dtype: Value) -> Value:
    memory = Memory(e, array, records=True)
    itemsize = size_of(dtype.dtype)
    size = e.builder.udiv(e.builder.mul(memory.size(), I64(size_of(array.dtype))), I64(itemsize))
    return make_array(
        e, Buffer(dtype.dtype, 1, min(alignment_of(dtype.dtype), array.type.alignment)), memory.data, [size]
    )


@implements(operations.reshape)
def reshape(e: Emitter, array: Value, shape: Value) -> Value:
    memory = any_array(e, array)
    builder = e.builder
    sizes = [e.index(size) for size in shape.parts()]
    inferred = [axis for axis, size in enumerate(shape.parts()) if size.type == types.literal(-1)]
    if len(inferred) > 1:
        raise TypingError("only one size can be -1")
    for axis in inferred:
        others = functools.reduce(builder.mul, sizes[:axis] + sizes[axis + 1 :], I64(1))
        sizes[axis] = builder.udiv(memory.size(), e.intrinsic("umax", others, I64(1)))
    if e.unit.checked:
        e.require(builder.icmp_signed(">=", functools.reduce(builder.or_, sizes), I64(0)), "a size is negative")
        fits = builder.icmp_unsigned("<=", functools.reduce(builder.mul, sizes), memory.size())
        e.require(fits, "a shape is larger than its array")
    # A flat array may be a slice that starts anywhere. Only a GPU cares, so a CPU is spared a second type.
    aligned_rows = e.unit.threads == 1 or (memory.kind.aligned_rows and memory.kind.dimensions > 1)
    kind = Buffer(memory.dtype, len(sizes), memory.kind.alignment, aligned_rows, memory.kind.stride)
    return make_array(e, kind, memory.data, sizes)


@implements(operations.prefetch)
def prefetch(e: Emitter, array: Value, at: Value) -> None:
    if e.unit.threads == 1:
        memory = any_array(e, array)
        e.call("llvm.prefetch.p0", VOID, memory.pointer(memory.offset(at.parts())), I32(0), I32(3), I32(1))
