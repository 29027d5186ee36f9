"""A digest of all that a kernel's machine code depends on.

It follows the function into the helpers, constants and tables that it names, in whatever module, since the compiler
freezes those in. Only code counts: a change to a comment or to another function keeps the compiled kernel.
"""

import functools
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from biolanes.lanes.cache import blake2b

_OPAQUE_MODULES = ("builtins", "math", "cmath", "operator", "_operator", "numpy", "biolanes.lanes")
_PLAIN = frozenset((int, float, bool, str, type(None)))


def is_helper(value: Any) -> bool:
    """Whether this is a Python function that is compiled with its caller, not one that the compiler knows."""
    return isinstance(value, FunctionType) and not _opaque(value.__module__ or "")


def holds_helpers(value: Any) -> bool:
    return isinstance(value, ModuleType) and not _opaque(value.__name__)


def _opaque(module: str) -> bool:
    return module in _OPAQUE_MODULES or module.startswith(("numpy.", "biolanes.lanes."))


def names_in(code: CodeType) -> Iterator[str]:
    """The global and attribute names of a function and of the functions nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _describe(value: Any, names: tuple[str, ...], seen: set[Any]) -> Any:
    if type(value) in _PLAIN:
        return value
    if is_helper(value):
        if value in seen:
            return value.__qualname__
        seen.add(value)
        names = tuple(names_in(value.__code__))
        scope = value.__globals__
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        reached = (value.__code__, value.__defaults__, cells, *(scope[name] for name in names if name in scope))
        return _describe(reached, names, seen)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_argcount, _describe(value.co_consts, names, seen)
    if holds_helpers(value):
        if (value, names) in seen:
            return value.__name__
        seen.add((value, names))
        return [(name, _describe(vars(value)[name], names, seen)) for name in names if name in vars(value)]
    if isinstance(value, tuple):
        return getattr(value, "_fields", ""), [_describe(part, names, seen) for part in value]
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, blake2b(value.tobytes()).digest()
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if hasattr(value, "__name__"):
        return value.__name__, getattr(value, "_fields", "")
    return repr(value)


def description(function: FunctionType) -> str:
    """The code, names and constants of a function and of all that it reaches."""
    return repr(_describe(function, (), set()))


@functools.cache
def of_function(function: FunctionType) -> bytes:
    return blake2b(description(function).encode()).digest()


@functools.cache
def of_compiler() -> bytes:
    """Covers the compiler's own source and the versions of Python, llvmlite and Numba, without importing Numba."""
    import llvmlite

    here = os.path.dirname(__file__)
    folder = os.path.join(here, "compiler")
    paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(".py")]
    paths += [os.path.join(here, "arguments.py"), os.path.join(here, "operations.py")]
    if (numba := PathFinder.find_spec("numba")) and numba.origin:
        paths.append(os.path.join(os.path.dirname(numba.origin), "_version.py"))
    digest = blake2b(repr((sys.version_info[:2], llvmlite.__version__)).encode())
    for path in paths:
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.digest()
