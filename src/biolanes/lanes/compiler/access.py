"""Arrays, and every way to read and write them."""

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
from biolanes.lanes.compiler import crosslane
from biolanes.lanes.compiler import gpu_narrow as packed
from biolanes.lanes.compiler.elementwise import coerce, convert_to
from biolanes.lanes.compiler.emitter import WARPS_IN_BLOCK, Emitter, Value, implements, suffix
from biolanes.lanes.compiler.types import I1, I8, I32, I64, POINTER, VOID, Buffer, Registers, Vector, size_of
from biolanes.lanes.memory import ALIGNMENT


def make_array(e: Emitter, kind: Buffer, data: Any, shape: Sequence[Any]) -> Value:
    array = e.builder.insert_value(e.llvm_type(kind)(ir.Undefined), e.builder.bitcast(data, POINTER), 0)
    for axis, size in enumerate(shape):
        array = e.builder.insert_value(array, size, [1, axis])
    return Value(e, kind, array)


class Memory:
    """An array inside a kernel. Offsets are int64 and count elements."""

    def __init__(self, e: Emitter, array: Value) -> None:
        if not isinstance(array.type, Buffer):
            raise TypingError(f"this needs an array argument or scratch, not {array.type}")
        self.e = e
        self.kind = array.type
        self.dtype = array.dtype
        self.element = e.context.get_data_type(array.dtype)
        self.data = e.builder.extract_value(array.llvm, 0)
        self.shape = [e.builder.extract_value(array.llvm, [1, axis]) for axis in range(array.type.dimensions)]

    def size(self) -> Any:
        return functools.reduce(self.e.builder.mul, self.shape)

    def offset(self, indices: Sequence[Value], shape: Sequence[Any] | None = None) -> Any:
        """Where the element is; missing indices are 0."""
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
        pointer = self.e.builder.gep(self.data, [offset], source_etype=self.element)
        pointer.type = ir.VectorType(POINTER, offset.type.count) if isinstance(offset.type, ir.VectorType) else POINTER
        return pointer

    def check_indices(self, indices: Sequence[Value]) -> None:
        for index, size in zip(indices, self.shape, strict=False) if self.e.unit.checked else ():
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
        """The offset of a run of elements that all threads share."""
        offset = self.offset(at.parts())
        self.check(Value(self.e, types.int64, offset), span=elements)
        return offset

    def lanes_at(self, at: Value, mask: Value) -> tuple[Any, int]:
        """The address of this thread's lanes, and what it is a multiple of."""
        e = self.e
        indices = at.parts()
        alignment = self.kind.alignment
        if len(indices) == len(self.shape):
            offset = self.offset(indices)
        elif len(indices) == len(self.shape) - 1:
            offset = self.offset(indices, [*self.shape[:-1], I64(e.unit.lanes)])
            alignment = math.gcd(16, alignment * e.unit.width) if e.unit.threads > 1 else alignment
            if e.unit.checked:
                e.require(e.builder.icmp_signed("==", self.shape[-1], I64(e.unit.lanes)), "a row is not count() long")
        else:
            raise TypingError(f"{len(indices)} indices don't say where a vector of {self.kind} is")
        self.check(convert_to(e, crosslane.lane_numbers(e), types.int64) + Value(e, types.int64, offset), mask)
        return self.pointer(e.builder.add(offset, e.first_lane())), alignment

    def block(self, offset: Any, elements: int) -> Any:
        return self.e.builder.load(
            self.pointer(offset), typ=ir.VectorType(self.element, elements), align=self.kind.alignment
        )

    def loaded(self, llvm: Any) -> Value:
        """A vector from memory, where booleans are bytes."""
        if self.dtype == types.boolean:
            return convert_to(self.e, Value(self.e, self.e.vector_of(types.uint8), llvm), types.boolean)
        kind = self.e.vector_of(self.dtype)
        return packed.unpacked(self.e, kind, llvm) or Value(self.e, kind, llvm)

    def storable(self, value: Value) -> Any:
        value = coerce(self.e, value, self.e.vector_of(self.dtype))
        if self.dtype == types.boolean:
            return convert_to(self.e, value, types.uint8).llvm
        return packed.for_storing(self.e, value)


def _mask_bits(e: Emitter, mask: Value | None) -> Any:
    if mask is None or mask.is_none:
        return ir.VectorType(I1, e.unit.width)([1] * e.unit.width)
    return coerce(e, mask, e.vector_of(types.boolean)).llvm


def _offsets(e: Emitter, index: Value) -> Any:
    if not index.is_vector or not isinstance(index.dtype, types.Integer):
        raise TypingError(f"this needs a vector of indices, not {index.type}")
    narrow = index.dtype.bitwidth < 32 or index.dtype == types.int32
    return convert_to(e, index, types.int32 if narrow else types.int64).llvm


# Attributes, elements and slices


class _Attributes(AttributeTemplate):
    def generic_resolve(self, owner: Any, name: str) -> Any:
        if name == "dtype":
            return types.NumberClass(owner.dtype)
        if isinstance(owner, Buffer):
            return {"shape": types.UniTuple(types.int64, owner.dimensions), "size": types.int64}.get(name)
        return None


def _lower_attribute(context: Any, builder: Any, owner: Any, llvm: Any, name: str) -> Any:
    if name == "dtype":
        return context.get_dummy_value()
    e = Emitter(context, builder)
    return builder.extract_value(llvm, 1) if name == "shape" else Memory(e, Value(e, owner, llvm)).size()


for _owner in (Buffer, Vector, Registers):
    infer_getattr(type("Attributes", (_Attributes,), {"key": _owner}))
    lower_getattr_generic(_owner)(_lower_attribute)


@implements(len, (Buffer,))
def length(e: Emitter, array: Value) -> Value:
    return Value(e, types.int64, Memory(e, array).shape[0])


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


@implements(operator.getitem, (Buffer, types.Any))
def get_item(e: Emitter, array: Value, at: Value) -> Value:
    memory = Memory(e, array)
    if isinstance(at.type, types.SliceType):
        return _slice(e, memory, at)
    indices = at.parts()
    memory.check_indices(indices)
    pointer = memory.pointer(memory.offset(indices))
    rest = memory.shape[len(indices) :]
    if rest:
        return make_array(e, Buffer(array.dtype, len(rest), memory.kind.alignment), pointer, rest)
    element = e.builder.load(pointer, typ=memory.element, align=memory.kind.alignment)
    return Value(e, array.dtype, e.context.data_model_manager[array.dtype].from_data(e.builder, element))


def _element(e: Emitter, memory: Memory, at: Value, value: Value) -> tuple[Any, Any]:
    """The address of one element, and a scalar cast to its type as NumPy would."""
    if isinstance(at.type, types.SliceType) or len(at.parts()) != len(memory.shape):
        raise TypingError("only one element can be assigned: use a loop, or store")
    if not isinstance(value.type, types.Number | types.Boolean):
        raise TypingError(f"an element can't hold {value.type}: use store")
    memory.check_indices(at.parts())
    scalar = e.context.cast(e.builder, value.llvm, value.dtype, memory.dtype)
    return memory.pointer(memory.offset(at.parts())), e.context.data_model_manager[memory.dtype].as_data(
        e.builder, scalar
    )


@implements(operator.setitem, (Buffer, types.Any, types.Any))
def set_item(e: Emitter, array: Value, at: Value, value: Value) -> None:
    pointer, scalar = _element(e, Memory(e, array), at, value)
    # Every thread of a warp stores the same value, but none may do so before all have read what it replaces.
    e.fence()
    e.builder.store(scalar, pointer, align=array.type.alignment)
    e.fence()


@implements(operations.atomic_add)
def atomic_add(e: Emitter, array: Value, at: Value, value: Value) -> Value:
    pointer, scalar = _element(e, Memory(e, array), at, value)
    result = cgutils.alloca_once_value(e.builder, scalar)
    with e.builder.if_then(e.builder.icmp_signed("==", e.thread(), I32(0))):
        e.builder.store(e.builder.atomic_rmw("fadd" if array.is_float else "add", pointer, scalar, "monotonic"), result)
    before = e.builder.load(result)
    return Value(e, array.dtype, e.from_thread(before, I32(0)) if e.unit.threads > 1 else before)


@implements(operations.view_as)
def view_as(e: Emitter, array: Value, dtype: Value) -> Value:
    memory = Memory(e, array)
    itemsize = size_of(dtype.dtype)
    size = e.builder.udiv(e.builder.mul(memory.size(), I64(size_of(array.dtype))), I64(itemsize))
    return make_array(e, Buffer(dtype.dtype, 1, min(itemsize, array.type.alignment)), memory.data, [size])


@implements(operations.prefetch)
def prefetch(e: Emitter, array: Value, at: Value) -> None:
    if e.unit.threads == 1:
        memory = Memory(e, array)
        e.call("llvm.prefetch.p0", VOID, memory.pointer(memory.offset(at.parts())), I32(0), I32(3), I32(1))


# Scratch and registers


def _fixed_shape(shape: Value) -> tuple[int, ...]:
    return tuple(size.literal("shape") for size in shape.parts())


def _shared_memory(e: Emitter, size: int) -> Any:
    """This warp's part of a new variable in its block's shared memory."""
    module = e.builder.module
    part = ir.ArrayType(I8, -(-size // 16) * 16)
    shared = ir.GlobalVariable(module, ir.ArrayType(part, WARPS_IN_BLOCK), module.get_unique_name("scratch"), 3)
    shared.linkage, shared.align, shared.initializer = "internal", 16, shared.value_type(ir.Undefined)
    e.fence()  # a helper's last call may have used it
    return e.builder.gep(e.builder.addrspacecast(shared, POINTER), [e.warp()], source_etype=part)


@implements(operations.scratch)
def scratch(e: Emitter, dtype: Value, shape: Value) -> Value:
    sizes = _fixed_shape(shape)
    size = math.prod(sizes) * size_of(dtype.dtype)
    if e.unit.threads > 1:
        block = _shared_memory(e, size)
    else:
        block = cgutils.alloca_once(e.builder, ir.ArrayType(I8, size))
        block.align = ALIGNMENT
    return make_array(e, Buffer(dtype.dtype, len(sizes)), block, [I64(size) for size in sizes])


@implements(operations.registers)
def registers(e: Emitter, dtype: Value, shape: Value) -> Value:
    kind = Registers(e.vector_of(dtype.dtype), _fixed_shape(shape))
    with e.builder.goto_entry_block():
        block = e.builder.alloca(ir.ArrayType(e.context.get_value_type(kind.vector), math.prod(kind.shape)))
    return Value(e, kind, e.builder.bitcast(block, e.llvm_type(kind)))


def _register(e: Emitter, bank: Value, at: Value) -> Any:
    if len(at.parts()) != len(bank.type.shape):
        raise TypingError(f"{bank.type} needs {len(bank.type.shape)} indices")
    offset = I64(0)
    for index, size in zip(map(e.index, at.parts()), map(I64, bank.type.shape), strict=True):
        if e.unit.checked:
            e.require(e.builder.icmp_unsigned("<", index, size), "a register's index is out of bounds")
        offset = e.builder.add(e.builder.mul(offset, size), index)
    first = e.builder.bitcast(bank.llvm, e.context.get_value_type(bank.type.vector).as_pointer())
    return e.builder.gep(first, [offset], inbounds=True)


@implements(operator.getitem, (Registers, types.Any))
def get_register(e: Emitter, bank: Value, at: Value) -> Value:
    kind = bank.type.vector
    return Value.received(e, kind, e.builder.load(_register(e, bank, at), typ=e.context.get_value_type(kind)))


@implements(operator.setitem, (Registers, types.Any, types.Any))
def set_register(e: Emitter, bank: Value, at: Value, value: Value) -> None:
    e.builder.store(coerce(e, value, bank.type.vector).carried(), _register(e, bank, at))


# Vectors of consecutive elements


@implements(operations.load)
def load(e: Emitter, array: Value, at: Value, mask: Value) -> Value:
    memory = Memory(e, array)
    (pointer, alignment) = memory.lanes_at(at, mask)
    kind = ir.VectorType(memory.element, e.unit.width)
    if mask.is_none:
        return memory.loaded(e.builder.load(pointer, typ=kind, align=alignment))
    name = f"llvm.masked.load.{suffix(kind)}.p0"
    return memory.loaded(e.call(name, kind, pointer, I32(alignment), _mask_bits(e, mask), kind(None)))


@implements(operations.store)
def store(e: Emitter, array: Value, at: Value, value: Value, mask: Value) -> None:
    memory = Memory(e, array)
    (pointer, alignment) = memory.lanes_at(at, mask)
    vector = memory.storable(value)
    if mask.is_none:
        e.builder.store(vector, pointer, align=alignment)
    else:
        e.call(
            f"llvm.masked.store.{suffix(vector.type)}.p0", VOID, vector, pointer, I32(alignment), _mask_bits(e, mask)
        )


@implements(operations.store_selected)
def store_selected(e: Emitter, array: Value, at: Value, value: Value, mask: Value) -> Value:
    memory = Memory(e, array)
    first = memory.offset(at.parts())
    taken = convert_to(e, mask, types.int32)
    index = convert_to(e, crosslane.running_total(e, taken) - taken, types.int64) + Value(e, types.int64, first)
    if e.unit.threads > 1:
        scatter(e, array, index, value, mask)
    else:
        memory.check(index, mask)
        vector = memory.storable(value)
        e.call(f"llvm.masked.compressstore.{suffix(vector.type)}", VOID, vector, memory.pointer(first), mask.llvm)
    return crosslane.true_lanes(e, mask)


# Vectors of scattered elements


@implements(operations.gather)
def gather(e: Emitter, array: Value, index: Value, mask: Value | None = None) -> Value:
    memory = Memory(e, array)
    pointers = memory.pointer(_offsets(e, index))
    kind = ir.VectorType(memory.element, e.unit.width)
    memory.check(index, mask)
    if e.unit.threads > 1:  # lane by lane, or LLVM would not see that the array is only read
        one = ir.VectorType(memory.element, 1)
        result = kind(None)
        for lane, (offset, wanted) in enumerate(
            zip(lane_offsets(e, index), e.split(_mask_bits(e, mask), 1), strict=True)
        ):
            arguments = memory.pointer(offset), I32(memory.kind.alignment), wanted, one(None)
            element = e.builder.extract_element(e.call(f"llvm.masked.load.{suffix(one)}.p0", one, *arguments), I32(0))
            result = e.builder.insert_element(result, element, I32(lane))
        return memory.loaded(result)
    name = f"llvm.masked.gather.{suffix(kind)}.v{kind.count}p0"
    return memory.loaded(e.call(name, kind, pointers, I32(memory.kind.alignment), _mask_bits(e, mask), kind(None)))


@implements(operations.scatter)
def scatter(e: Emitter, array: Value, index: Value, value: Value, mask: Value | None = None) -> None:
    memory = Memory(e, array)
    pointers = memory.pointer(_offsets(e, index))
    vector = memory.storable(value)
    memory.check(index, mask)
    name = f"llvm.masked.scatter.{suffix(vector.type)}.v{vector.type.count}p0"
    e.call(name, VOID, vector, pointers, I32(memory.kind.alignment), _mask_bits(e, mask))


def lane_offsets(e: Emitter, index: Value, every: int = 1) -> list[Any]:
    """The index of every so many of this thread's lanes, as int64 scalars."""
    offsets = _offsets(e, index)
    return [
        e.builder.sext(e.builder.extract_element(offsets, I32(lane)), I64) for lane in range(0, e.unit.width, every)
    ]


def _place_in_group(e: Emitter, group: int) -> Any:
    return e.builder.and_(e.first_lane(), I64(group - 1))


@implements(operations.load_repeated)
def load_repeated(e: Emitter, array: Value, at: Value, group: Value) -> Value:
    memory = Memory(e, array)
    size = crosslane.group_size(e, group)
    run = min(size, e.unit.width)
    block = memory.block(e.builder.add(memory.span(at, size), _place_in_group(e, size)), run)
    return memory.loaded(e.shuffle(block, block, [lane % run for lane in range(e.unit.width)]))


@implements(operations.gather_groups)
def gather_groups(e: Emitter, array: Value, index: Value, offset: Value, group: Value) -> Value:
    memory = Memory(e, array)
    size = crosslane.group_size(e, group)
    memory.check(convert_to(e, index, types.int64) + offset, span=size)
    run = min(size, e.unit.width)
    common = e.builder.add(e.index(offset), _place_in_group(e, size))
    return memory.loaded(
        e.concatenate([memory.block(e.builder.add(first, common), run) for first in lane_offsets(e, index, run)])
    )
