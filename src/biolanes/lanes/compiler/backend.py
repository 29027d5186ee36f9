"""Optimises a kernel's IR for its target, checks that it stands alone, and makes machine code."""

import functools
import re
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError

from biolanes.lanes.compiler import abi, diagnostics, frontend, ptx
from biolanes.lanes.compiler.emitter import Compiling, Unit
from biolanes.lanes.recipe import KernelError, Recipe
from biolanes.lanes.targets import Target

_C_LIBRARY = re.compile(
    r"mem(set|cpy|move)|"
    r"(exp(2|m1)?|log(2|10|1p)?|pow|a?(sin|cos|tan)h?|atan2|sqrt|cbrt|hypot|erfc?|floor|ceil|trunc|rint|fmod|fabs)f?"
)


@functools.cache
def machine_for(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    found = llvm.Target.from_triple(target.triple)
    return found.create_target_machine(target.processor, target.features, opt=3, reloc="pic", codemodel="default")


def _lowered(function: FunctionType, recipe: Recipe) -> tuple[str, ...]:
    """The unoptimised IR of the entry and of the kernel."""
    signature = (types.int64, *(abi.numba_type(parameter, recipe) for parameter in recipe.parameters))
    with global_compiler_lock:
        Compiling.unit = Unit(recipe.target, recipe.lanes, recipe.checked)
        try:
            lowered = frontend.lower(function, Compiling.unit, signature)
        except (NumbaError, KernelError, RecursionError) as error:
            explanation = diagnostics.explain(error, function)
            raise KernelError(
                f"{function.__name__} can't be compiled for {recipe.target.name}: {explanation}"
            ) from None
        wrap = ptx.gpu_entry if recipe.target.threads > 1 else abi.cpu_entry
        return str(wrap(lowered, recipe)), lowered.library.get_llvm_str()


def _optimised(texts: Iterable[str], recipe: Recipe) -> Any:
    machine = machine_for(recipe.target)
    module, *parts = (llvm.parse_assembly(text) for text in texts)
    for part in (module, *parts):
        part.triple = recipe.target.triple
        part.data_layout = str(machine.target_data)
    for part in parts:
        module.link_in(part)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != "entry":
            value.linkage = "internal"
    for defined in module.functions if recipe.target.threads > 1 else ():
        if not defined.is_declaration:  # a helper that shuffles must not be copied into branches either
            defined.add_function_attribute("convergent")
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = not recipe.lanes
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def optimised_module(function: FunctionType, recipe: Recipe) -> Any:
    """An LLVM module in which the kernel is one function, called `entry`."""
    texts = _lowered(function, recipe)
    if recipe.target.threads > 1:
        return ptx.fitted(function.__name__, texts, recipe, _optimised)
    return _optimised(texts, recipe)


def compile_kernel(function: FunctionType, recipe: Recipe) -> bytes:
    """A line that says which arrays may be written, and then object code for a CPU or PTX for a GPU."""
    module = optimised_module(function, recipe)
    if recipe.target.threads > 1:
        return ptx.header(module) + machine_for(recipe.target).emit_assembly(module).encode()
    needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    if foreign := [name for name in needed if not name.startswith("llvm.") and not _C_LIBRARY.fullmatch(name)]:
        raise KernelError(f"{function.__name__} needs {', '.join(foreign)}, which a kernel can't call")
    return abi.header(module, recipe) + bytes(machine_for(recipe.target).emit_object(module))
