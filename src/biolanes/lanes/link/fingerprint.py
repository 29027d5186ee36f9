"""A digest of all that a kernel's machine code depends on.

It follows the function into the helpers, constants and tables that it names, in whatever module, since the compiler
freezes those in. Only code counts: a change to a comment or to another function keeps the compiled kernel.
"""

import enum
import functools
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from biolanes.lanes.link.cache import blake2b
from biolanes.lanes.records import RecordClass

_OPAQUE_MODULES = ("builtins", "math", "cmath", "operator", "_operator", "numpy", "biolanes.lanes")
_PLAIN = frozenset((int, float, bool, str, type(None)))

COMPILED_IN = ("arguments", "link/fingerprint", "foreign", "matrices", "memory", "operations", "records", "targets")
"""The modules of `lanes` that shape compiled code, beside those of `compiler`."""


def is_helper(value: Any) -> bool:
    """Whether this is a Python function that is compiled with its caller, not one that the compiler knows."""
    return isinstance(value, FunctionType) and not _opaque(value.__module__ or "")


def holds_helpers(value: Any) -> bool:
    """Whether this is a module whose functions are helpers."""
    return isinstance(value, ModuleType) and not _opaque(value.__name__)


def _opaque(module: str) -> bool:
    return module in _OPAQUE_MODULES or module.startswith(("numpy.", "biolanes.lanes."))


def names_in(code: CodeType) -> Iterator[str]:
    """The global and attribute names of a function and of the functions nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _numba_settings(wrapper: Any) -> Any:
    """The options and declared signatures of a function under one of Numba's decorators."""
    dispatcher = getattr(wrapper, "_dispatcher", wrapper)  # `vectorize` keeps one inside
    options = [sorted(map(repr, getattr(dispatcher, name, {}).items())) for name in ("targetoptions", "locals")]
    declared = getattr(wrapper, "_frozen", False) or not getattr(wrapper, "_can_compile", True)
    # Signatures that were not declared come and go with the calls.
    signatures = [str(each.signature) for each in dispatcher.overloads.values()] if declared else None
    return type(wrapper).__name__, options, signatures, str(getattr(wrapper, "_sig", ""))


def _describe(value: Any, names: tuple[str, ...], seen: dict[Any, int]) -> Any:
    """A value as plain data whose repr changes if the compiled code would. `names` are those that the code uses.

    `seen` numbers the functions and modules that have been described, since their names need not differ.
    """
    if type(value) in _PLAIN:
        return value
    if is_helper(value):
        if value in seen:
            return "seen", seen[value]
        seen[value] = len(seen)
        names = tuple(names_in(value.__code__))
        scope = value.__globals__
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        reached = (value.__code__, value.__defaults__, cells, *(scope[name] for name in names if name in scope))
        return _describe(reached, names, seen)
    if isinstance(value, CodeType):
        arguments = value.co_varnames[: value.co_argcount]  # a call may name them
        return value.co_code, value.co_names, arguments, _describe(value.co_consts, names, seen)
    if holds_helpers(value):
        if (value, names) in seen:
            return "seen", seen[value, names]
        seen[value, names] = len(seen)
        return [(name, _describe(vars(value)[name], names, seen)) for name in names if name in vars(value)]
    if isinstance(value, tuple):
        return getattr(value, "_fields", ""), [_describe(part, names, seen) for part in value]
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, blake2b(value.tobytes()).digest()
    if isinstance(value, RecordClass):
        return repr(value.dtype)
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if isinstance(value, enum.Enum):
        return type(value).__name__, value.name, _describe(value.value, names, seen)
    if isinstance(value, enum.EnumType):
        return _describe(tuple(value.__members__.items()), names, seen)
    if type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
        return _numba_settings(value), _describe(value.__wrapped__, names, seen)
    if hasattr(value, "__name__"):
        defaults = tuple(getattr(value, "_field_defaults", {}).values())
        return value.__name__, getattr(value, "_fields", ""), _describe(defaults, names, seen)
    return repr(value)


def description(function: FunctionType) -> str:
    """The code, names and constants of a function and of all that it reaches."""
    return repr(_describe(function, (), {}))


def of_function(function: FunctionType) -> bytes:
    """The digest of the function as it is now. It is not remembered, since a program may change a global."""
    return blake2b(description(function).encode()).digest()


@functools.cache
def of_compiler() -> bytes:
    """Covers the compiler's own source and the versions of Python, llvmlite and Numba, without importing Numba."""
    import llvmlite

    here = os.path.dirname(os.path.dirname(__file__))
    paths = []
    for folder in (os.path.join(here, "compiler"), os.path.join(here, "compiler", "lowering")):
        paths += [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(".py")]
    paths += [os.path.join(here, f"{name}.py") for name in COMPILED_IN]
    if (numba := PathFinder.find_spec("numba")) and numba.origin:
        paths.append(os.path.join(os.path.dirname(numba.origin), "_version.py"))
    digest = blake2b(repr((sys.version_info[:2], llvmlite.__version__)).encode())
    for path in paths:
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.digest()
