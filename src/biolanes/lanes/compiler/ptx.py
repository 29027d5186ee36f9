"""A GPU's calling convention, and what a kernel must fit into before LLVM may turn it into PTX.

A block is 32 threads by a few warps. Each warp has a slot, and runs every `slots`-th item in that slot's workspace. The
parameters are those that `cuda.FIXED_PARAMETERS` names, and then the kernel's words.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils

from biolanes.lanes.arguments import leaves, word_format
from biolanes.lanes.compiler import writes
from biolanes.lanes.compiler.abi import call_kernel, fault_text, rebuild
from biolanes.lanes.compiler.emitter import WARPS_IN_BLOCK, Emitter
from biolanes.lanes.compiler.types import I8, I32, I64, POINTER, VOID
from biolanes.lanes.recipe import KernelError, Recipe

_SHARED_BYTES = 48 << 10  # in a block, on every chip
_SCRATCH = re.compile(r"(addrspace\(3\) global \[)(\d+)( x \[(\d+) x i8\])")
_UNROLL_LIMITS = (300, 1200, 5000, 20_000)  # instructions in an unrolled loop; the first is LLVM's default

# On any other call, LLVM's back end ends the process.
_INSTRUCTIONS = re.compile(
    r"llvm\.(nvvm|masked|vector\.reduce|lifetime|experimental\.noalias|assume|mem(set|cpy|move)|"
    r"[su](min|max|cmp)|[su](add|sub|mul)\.(sat|with\.overflow)|abs|ct(pop|lz|tz)|fsh[lr]|bswap|bitreverse|"
    r"fma|fabs|copysign|sqrt|floor|ceil|trunc|rint|nearbyint|round(even)?|(min|max)num|is\.fpclass|fpto[su]i\.sat)\b"
)

# The functions of the C library that are exact, and so are one instruction with the same result.
_EXACT_FUNCTIONS = "\n".join(
    f"define {kind} @{name}{ending}({kind} %x) {{ %y = call {kind} @llvm.{name}.{bits}({kind} %x) ret {kind} %y }}"
    for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fabs")
    for kind, ending, bits in (("float", "f", "f32"), ("double", "", "f64"))
)


def _parameter_types(recipe: Recipe) -> list[Any]:
    """Arrays come as pointers, so that `writes` can tell which of them are written."""
    kinds = [I64, I64, I64, I64, POINTER, POINTER]
    for parameter in leaves(recipe.parameters):
        words = [ir.DoubleType() if code == "d" else I64 for code in word_format((parameter,))]
        kinds += [POINTER, *words[1:]] if parameter.role == "array" else words
    return kinds


def _report_fault(e: Emitter, destination: Any) -> None:
    """Copies the fault's text to where the host can read it."""
    builder = e.builder
    text = fault_text(e)
    with cgutils.for_range(builder, I64(255)) as loop:
        letter = builder.load(builder.gep(text, [loop.index], source_etype=I8), typ=I8)
        builder.store(letter, builder.gep(destination, [loop.index], source_etype=I8))
        with builder.if_then(cgutils.is_null(builder, letter)):
            loop.do_break()


def gpu_entry(lowered: Any, recipe: Recipe) -> ir.Module:
    module = ir.Module()
    entry = ir.Function(module, ir.FunctionType(VOID, _parameter_types(recipe)), "entry")
    entry.calling_convention = "ptx_kernel"
    e = Emitter(lowered.target_context, ir.IRBuilder(entry.append_basic_block()))
    builder = e.builder
    first, last, slots, work_bytes, workspaces, fault, *rest = entry.args
    block, warps = (e.call(f"llvm.nvvm.read.ptx.sreg.{name}", I32) for name in ("ctaid.x", "ntid.y"))
    slot = builder.zext(builder.add(builder.mul(block, warps), e.warp()), I64)
    workspace = builder.gep(workspaces, [builder.mul(slot, work_bytes)], source_etype=I8)
    words = iter(rest)
    values = [rebuild(e, parameter, recipe, words, workspace) for parameter in recipe.parameters]
    with (
        builder.if_then(builder.icmp_signed("<", slot, slots)),
        cgutils.for_range_slice(builder, builder.add(first, slot), last, slots) as (item, _),
    ):
        with cgutils.if_unlikely(builder, call_kernel(e, lowered, item, values)):
            _report_fault(e, fault)
            builder.ret_void()
        if any(parameter.role == "work" for parameter in leaves(recipe.parameters)):
            e.fence()
    builder.ret_void()
    return module


def _for_block(text: str, warps: int, recipe: Recipe) -> str:
    # Not NVIDIA's launch bounds: given those, the assembler either spills or takes up to three times the registers.
    attributes = f'"warps"="{warps}"'
    if recipe.flush_to_zero:
        attributes += ' "denormal-fp-math-f32"="preserve-sign"'
    text = re.sub(r"(?m)^define ptx_kernel .*\)", rf"\g<0> {attributes}", text)
    return _SCRATCH.sub(rf"\g<1>{warps}\g<3>", text)


def _unrolled(optimise: Callable[[], Any]) -> Any:
    """Unrolls ever longer loops until no `registers` are left in memory. If that never helps, unrolls as usual."""
    usual = None
    try:
        for limit in _UNROLL_LIMITS:
            llvm.set_option("", f"-unroll-threshold-aggressive={limit}")
            module = optimise()
            if " = alloca " not in str(module):
                return module
            usual = usual or module
    finally:
        llvm.set_option("", f"-unroll-threshold-aggressive={_UNROLL_LIMITS[0]}")
    return usual


def fitted(name: str, texts: Iterable[str], recipe: Recipe, optimise: Callable[[Iterable[str], Recipe], Any]) -> Any:
    """The optimised module, with as many warps in a block as have room for their scratch."""

    def with_warps(warps: int) -> Any:
        parts = [*(_for_block(text, warps, recipe) for text in texts), _EXACT_FUNCTIONS]
        return _unrolled(lambda: optimise(parts, recipe))

    module = with_warps(WARPS_IN_BLOCK)
    scratch = sum(int(match[4]) for match in _SCRATCH.finditer(str(module)))
    if scratch > _SHARED_BYTES:
        raise KernelError(f"{name} has {scratch} bytes of scratch, and a GPU has {_SHARED_BYTES}: use a Work argument")
    if scratch * WARPS_IN_BLOCK > _SHARED_BYTES:
        module = with_warps(_SHARED_BYTES // scratch)
    needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    foreign = [symbol.removeprefix("llvm.").split(".")[0] for symbol in needed if not _INSTRUCTIONS.match(symbol)]
    if " = frem " in str(module):  # its PTX is not exact
        foreign.append("the remainder of floats")
    if foreign:
        raise KernelError(
            f"{name} needs {', '.join(foreign)}, which a GPU lacks: use the operations of lanes, such as exp and log"
        )
    return module


def header(module: Any) -> bytes:
    """The first line of the PTX, which tells `cuda` how to launch it."""
    parameters = enumerate(module.get_function("entry").arguments)
    written = writes.written(module, {value: place for place, value in parameters if value.type.is_pointer})
    (warps,) = re.findall(r'"warps"="(\d+)', str(module))
    return f"// warps in a block: {warps}; parameters written: {' '.join(map(str, written))}\n".encode()
