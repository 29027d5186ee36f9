"""Has Numba type a kernel and lower it to LLVM IR, and nothing more. All use of Numba's private parts is here.

Numba's own optimiser would tune the code for the host, and would split a warp's shuffles across branches.
"""

import dis
import functools
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from numba import njit
from numba.core import codegen, compiler

from biolanes.lanes.compiler.emitter import Unit
from biolanes.lanes.link.fingerprint import holds_helpers, is_helper, names_in, of_function


class _LibraryOfIR(codegen.JITCodeLibrary):
    """Collects IR, and neither optimises it nor makes machine code."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Pipeline(compiler.Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _LibraryOfIR(self.state.targetctx.codegen(), "lanes")
        return super().define_pipelines()


def _rebound(value: Any, names: frozenset[str], unit: Unit, depth: int = 0) -> Any:
    """What a kernel sees for a global: the unit's copy of a helper, or a module of such copies."""
    if is_helper(value):
        return dispatcher(value, unit)
    if holds_helpers(value) and depth < 4:  # packages refer to one another in circles
        stand_in = ModuleType(value.__name__)
        found = vars(value)
        vars(stand_in).update({name: _rebound(found[name], names, unit, depth + 1) for name in names if name in found})
        return stand_in
    return value


def _globals_in(code: CodeType) -> Iterator[str]:
    """The globals that code loads. Attributes are left out, so that `ln.count` does not bring in a global `count`."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_in(constant)


_cloning: list[FunctionType] = []


def dispatcher(function: FunctionType, unit: Unit) -> Any:
    """A copy of the function for one unit, calling that unit's copies of its helpers.

    Numba keeps a function's code by argument types alone, so one copy would keep the first unit's lane count. A copy
    also freezes the globals that it reaches, so another is made when one of them has changed.
    """
    return _copy(function, unit, of_function(function))


@functools.cache
def _copy(function: FunctionType, unit: Unit, _digest: bytes) -> Any:
    if function in _cloning:
        raise RecursionError(f"{function.__name__} calls itself")
    _cloning.append(function)
    try:
        names = frozenset(names_in(function.__code__))
        scope = function.__globals__
        scope = scope | {
            name: _rebound(scope[name], names, unit) for name in _globals_in(function.__code__) if name in scope
        }
        cells = tuple(CellType(_rebound(cell.cell_contents, names, unit)) for cell in function.__closure__ or ())
    finally:
        _cloning.pop()
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    return njit(
        copy,
        pipeline_class=_Pipeline,
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )


def lower(function: FunctionType, unit: Unit, signature: tuple[Any, ...]) -> Any:
    """Numba's result for the function: `.library` has the IR, and `.fndesc` says how to call it."""
    compiled = dispatcher(function, unit)
    compiled.compile(signature)
    return compiled.overloads[signature]
