"""The function that the host calls: it rebuilds a kernel's arguments from their words, and loops over the items."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from biolanes.lanes.arguments import Parameter, array_places, word_format
from biolanes.lanes.compiler import writes
from biolanes.lanes.compiler.emitter import Emitter, Value, fault_variable
from biolanes.lanes.compiler.lowering.arrays import make_array
from biolanes.lanes.compiler.lowering.elementwise import convert_to
from biolanes.lanes.compiler.types import I8, I32, I64, POINTER, VOID, Buffer, element_type
from biolanes.lanes.recipe import Recipe

_X86_FLUSH = 0x8040  # flush-to-zero and denormals-are-zero, in MXCSR
_ARM_FLUSH = 1 << 24  # in FPCR


def numba_type(parameter: Parameter, recipe: Recipe) -> Any:
    if parameter.role == "tuple":
        return types.BaseTuple.from_types([numba_type(field, recipe) for field in parameter.fields], parameter.dtype)
    if parameter.role == "constant":
        return types.literal(dict(recipe.constants)[parameter.name])
    dtype = element_type(parameter.dtype)
    return dtype if parameter.role == "scalar" else Buffer(dtype, parameter.dimensions)


def rebuild(e: Emitter, parameter: Parameter, recipe: Recipe, words: Iterator[Any], workspace: Any) -> Any:
    """Builds one argument from as many of the words as it takes."""
    kind = numba_type(parameter, recipe)
    builder = e.builder
    if parameter.role == "tuple":
        fields = [rebuild(e, field, recipe, words, workspace) for field in parameter.fields]
        return e.context.make_tuple(builder, kind, fields)
    if parameter.role == "constant":
        return I64(kind.literal_value)
    word = next(words)
    if parameter.role == "scalar":
        return convert_to(e, Value(e, types.float64 if parameter.dtype.kind == "f" else types.int64, word), kind).llvm
    data = builder.gep(workspace, [word], source_etype=I8) if parameter.role == "work" else word
    return make_array(e, kind, data, [next(words) for _ in range(parameter.dimensions)]).llvm


@contextmanager
def flushing(e: Emitter, recipe: Recipe) -> Iterator[None]:
    """Has the processor treat subnormal floats as zero, if the kernel asks for that."""
    builder = e.builder
    triple = recipe.target.triple
    if recipe.flush_to_zero and triple.startswith("x86"):
        before = builder.alloca(I32)
        during = builder.alloca(I32)
        e.call("llvm.x86.sse.stmxcsr", VOID, before)
        builder.store(builder.or_(builder.load(before), I32(_X86_FLUSH)), during)
        e.call("llvm.x86.sse.ldmxcsr", VOID, during)
        yield
        e.call("llvm.x86.sse.ldmxcsr", VOID, before)
    elif recipe.flush_to_zero and triple.startswith(("aarch64", "arm64")):
        before = e.call("llvm.aarch64.get.fpcr", I64)
        e.call("llvm.aarch64.set.fpcr", VOID, builder.or_(before, I64(_ARM_FLUSH)))
        yield
        e.call("llvm.aarch64.set.fpcr", VOID, before)
    else:
        yield


def call_kernel(e: Emitter, lowered: Any, item: Any, values: list[Any]) -> Any:
    """Runs one item, and returns whether it failed."""
    function = e.context.declare_function(e.builder.module, lowered.fndesc)
    signature = lowered.signature
    status, _ = e.context.call_conv.call_function(
        e.builder, function, signature.return_type, signature.args, [item, *values]
    )
    return status.is_error


def fault_text(e: Emitter) -> Any:
    """The address of the reason why an item failed."""
    builder = e.builder
    raised = builder.bitcast(e.context.insert_const_string(builder.module, "an exception was raised"), POINTER)
    fault = builder.load(fault_variable(builder.module), typ=POINTER)
    return builder.select(cgutils.is_null(builder, fault), raised, fault)


def _load_words(builder: Any, block: Any, recipe: Recipe) -> Iterator[Any]:
    arrays = array_places(recipe.parameters)
    for place, code in enumerate(word_format(recipe.parameters)):
        at = builder.gep(block, [I64(place)], source_etype=I64)
        if place in arrays:
            # The optimiser never merges or drops an atomic load, so `header` finds each address by its name.
            yield builder.load_atomic(at, "monotonic", 8, name=f"address.{place}", typ=POINTER)
        else:
            yield builder.load(at, typ=ir.DoubleType() if code == "d" else I64)


def header(module: Any, recipe: Recipe) -> bytes:
    """The line before the object code: the places, among the words, of the arrays that the kernel may write."""
    first_block = next(module.get_function("entry").blocks)
    named = {instruction.name: instruction for instruction in first_block.instructions}
    arrays = {named[f"address.{place}"]: place for place in array_places(recipe.parameters)}
    return " ".join(map(str, writes.written(module, arrays))).encode() + b"\n"


def cpu_entry(lowered: Any, recipe: Recipe) -> ir.Module:
    """A module that defines `linker.Entry` around Numba's function."""
    module = ir.Module()
    context = lowered.target_context
    entry = ir.Function(module, ir.FunctionType(I64, [I64, I64, POINTER, POINTER]), "entry")
    e = Emitter(context, ir.IRBuilder(entry.append_basic_block()))
    builder = e.builder
    first, last, block, workspace = entry.args
    words = _load_words(builder, block, recipe)
    values = [rebuild(e, parameter, recipe, words, workspace) for parameter in recipe.parameters]
    result = cgutils.alloca_once_value(builder, I64(0))
    with (
        flushing(e, recipe),
        cgutils.for_range(builder, last, start=first) as loop,
        cgutils.if_unlikely(builder, call_kernel(e, lowered, loop.index, values)),
    ):
        builder.store(builder.ptrtoint(fault_text(e), I64), result)
        loop.do_break()
    builder.ret(builder.load(result))
    return module
