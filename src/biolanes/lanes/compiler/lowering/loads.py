"""Loads and stores of vectors, at consecutive and at scattered elements."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError

from biolanes.lanes import operations
from biolanes.lanes.compiler.emitter import Emitter, Value, implements, suffix
from biolanes.lanes.compiler.lowering import crosslane
from biolanes.lanes.compiler.lowering.arrays import Memory
from biolanes.lanes.compiler.lowering.elementwise import coerce, convert_to
from biolanes.lanes.compiler.types import (
    I1,
    I32,
    I64,
    VOID,
)


def _mask_bits(e: Emitter, mask: Value | None) -> Any:
    if mask is None or mask.is_none:
        return ir.VectorType(I1, e.unit.width)([1] * e.unit.width)
    return coerce(e, mask, e.vector_of(types.boolean)).llvm


def _offsets(e: Emitter, index: Value) -> Any:
    if not index.is_vector or not isinstance(index.dtype, types.Integer):
        raise TypingError(f"this needs a vector of indices, not {index.type}")
    narrow = index.dtype.bitwidth < 32 or index.dtype == types.int32
    return convert_to(e, index, types.int32 if narrow else types.int64).llvm


# Vectors of consecutive elements


@implements(operations.load)
def load(e: Emitter, array: Value, at: Value, mask: Value) -> Value:
    memory = Memory(e, array)
    pointer, alignment = memory.lanes_at(at, mask)
    kind = ir.VectorType(memory.element, e.unit.width)
    if mask.is_none:
        return memory.loaded(e.builder.load(pointer, typ=kind, align=alignment))
    name = f"llvm.masked.load.{suffix(kind)}.p0"
    return memory.loaded(e.call(name, kind, pointer, I32(alignment), _mask_bits(e, mask), kind(None)))


@implements(operations.store)
def store(e: Emitter, array: Value, at: Value, value: Value, mask: Value) -> None:
    memory = Memory(e, array)
    pointer, alignment = memory.lanes_at(at, mask)
    vector = memory.storable(value)
    if mask.is_none:
        e.builder.store(vector, pointer, align=alignment)
    else:
        name = f"llvm.masked.store.{suffix(vector.type)}.p0"
        e.call(name, VOID, vector, pointer, I32(alignment), _mask_bits(e, mask))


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
    memory = Memory(e, array, columns=True)
    pointers = memory.pointer(_offsets(e, index))
    kind = ir.VectorType(memory.element, e.unit.width)
    memory.check(index, mask)
    if e.unit.threads > 1:  # lane by lane, or LLVM would not see that the array is only read
        one = ir.VectorType(memory.element, 1)
        result = kind(None)
        lanes = zip(lane_offsets(e, index), e.split(_mask_bits(e, mask), 1), strict=True)
        for lane, (offset, wanted) in enumerate(lanes):
            arguments = memory.pointer(offset), I32(memory.kind.alignment), wanted, one(None)
            element = e.builder.extract_element(e.call(f"llvm.masked.load.{suffix(one)}.p0", one, *arguments), I32(0))
            result = e.builder.insert_element(result, element, I32(lane))
        return memory.loaded(result)
    name = f"llvm.masked.gather.{suffix(kind)}.v{kind.count}p0"
    return memory.loaded(e.call(name, kind, pointers, I32(memory.kind.alignment), _mask_bits(e, mask), kind(None)))


@implements(operations.scatter)
def scatter(e: Emitter, array: Value, index: Value, value: Value, mask: Value | None = None) -> None:
    memory = Memory(e, array, columns=True)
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
