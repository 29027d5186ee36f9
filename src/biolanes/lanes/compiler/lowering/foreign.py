"""Calls through an address. It is an argument of the kernel, so the cached code needs no symbol."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError

from biolanes.lanes import foreign
from biolanes.lanes.compiler.emitter import Emitter, Value, register
from biolanes.lanes.compiler.lowering.arrays import Memory
from biolanes.lanes.compiler.types import I32, POINTER, VOID, Buffer


def call_fortran(e: Emitter, address: Value, *arguments: Value) -> None:
    if e.unit.threads > 1:
        raise TypingError("a GPU can't call the host's routines")
    pointers = []
    for argument in arguments:
        if isinstance(argument.type, Buffer):
            pointers.append(Memory(e, argument).data)
        else:
            whole = isinstance(argument.type, types.Integer)
            scalar = e.builder.trunc(e.index(argument), I32) if whole else argument.llvm
            pointers.append(e.builder.bitcast(cgutils.alloca_once_value(e.builder, scalar), POINTER))
    routine = e.builder.inttoptr(e.index(address), ir.FunctionType(VOID, [POINTER] * len(pointers)).as_pointer())
    e.builder.call(routine, pointers)


register(foreign.call_fortran, call_fortran, *((types.Integer, *[types.Any] * count) for count in range(1, 20)))
