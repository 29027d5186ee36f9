"""The small arrays that a kernel declares for itself: `scratch` and `registers`."""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError

from biolanes.lanes import operations
from biolanes.lanes.compiler.emitter import WARPS_IN_BLOCK, Emitter, Value, implements
from biolanes.lanes.compiler.lowering.arrays import make_array, read_element
from biolanes.lanes.compiler.lowering.elementwise import coerce
from biolanes.lanes.compiler.types import (
    I8,
    I64,
    POINTER,
    Buffer,
    Reference,
    Registers,
    alignment_of,
    size_of,
)
from biolanes.lanes.memory import ALIGNMENT

_SHARED_ADDRESS_SPACE = 3


def _fixed_shape(shape: Value) -> tuple[int, ...]:
    return tuple(size.literal("shape") for size in shape.parts())


def _shared_memory(e: Emitter, size: int) -> Any:
    """This warp's part of a new variable in its block's shared memory."""
    module = e.builder.module
    part = ir.ArrayType(I8, -(-size // 16) * 16)
    name = module.get_unique_name("scratch")
    shared = ir.GlobalVariable(module, ir.ArrayType(part, WARPS_IN_BLOCK), name, _SHARED_ADDRESS_SPACE)
    shared.linkage = "internal"
    shared.align = 16
    shared.initializer = shared.value_type(ir.Undefined)
    e.fence()  # a helper's last call may have used it
    return e.builder.gep(e.builder.addrspacecast(shared, POINTER), [e.warp()], source_etype=part)


@implements(operations.scratch)
def scratch(e: Emitter, dtype: Value, shape: Value) -> Value:
    if shape.is_none and not isinstance(dtype.dtype, Reference):
        raise TypingError("scratch needs a shape, unless it is one record")
    sizes = () if shape.is_none else _fixed_shape(shape)
    size = math.prod(sizes) * size_of(dtype.dtype)
    if e.unit.threads > 1:
        block = _shared_memory(e, size)
    else:
        block = cgutils.alloca_once(e.builder, ir.ArrayType(I8, size))
        block.align = ALIGNMENT
    if shape.is_none:
        return read_element(e, dtype.dtype, e.builder.bitcast(block, POINTER), alignment_of(dtype.dtype))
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
