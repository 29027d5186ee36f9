"""Calls SciPy's BLAS and LAPACK in place on parts of arrays, and without the GIL. SciPy's own wrappers can do neither.

Routines go by their complex names, without the letter of the type: "herk" is `dsyrk` for float64.
"""

import ctypes
import functools
import struct
from typing import Any

import numpy as np

from biolanes.lanes.memory import address_of
from biolanes.linalg.arrays import Array

ADJOINT = "H"
"""Stands for "C" or "T", since LAPACK's real routines accept only the latter."""

WORK = object()
"""As the last argument, stands for a workspace and its length, which the routine is asked for."""

_REAL_NAMES = {"he": "sy", "hp": "sp", "hb": "sb", "un": "or", "up": "op"}
_LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}
_integer = struct.Struct("i").pack

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def load() -> None:
    """Imports SciPy's BLAS before a job begins, since `flow` can hold only a loaded library to one thread."""
    import scipy.linalg  # noqa: F401


@functools.cache
def address(name: str, code: str) -> int:
    """The address of the routine for the type with this NumPy code."""
    from scipy.linalg import cython_blas, cython_lapack

    if code.islower():
        name = _REAL_NAMES.get(name[:2], name[:2]) + name[2:]
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[_LETTERS[code] + name]
    return _pointer_in(capsule, _name_of(capsule))


@functools.cache
def _function(name: str, code: str) -> Any:
    return ctypes.CFUNCTYPE(None)(address(name, code))


def call(name: str, dtype: np.dtype[Any], *arguments: Any) -> None:
    """Calls a routine. A 2-D array, in Fortran's order, stands for itself and its leading dimension.

    Python's floats become scalars of `dtype`. NumPy's scalars keep their type.
    """
    passed: list[Any] = []
    for value in arguments:
        if type(value) is int:
            passed.append(_integer(value))
        elif isinstance(value, np.ndarray):
            passed.append(ctypes.c_void_p(address_of(value)))
            rows = len(value)
            strides = value.strides
            if strides[0] != value.itemsize and rows > 1 and value.size:
                raise ValueError(f"{name} needs its arrays in Fortran's order")
            if len(strides) == 2:
                passed.append(_integer(max(strides[1] // value.itemsize, rows, 1)))
        elif type(value) is str:
            passed.append(value.encode() if value != ADJOINT else b"C" if dtype.kind == "c" else b"T")
        elif isinstance(value, int | np.integer):
            passed.append(_integer(value))
        else:
            passed.append((value if isinstance(value, np.generic) else dtype.type(value)).tobytes())
    _function(name, dtype.char)(*passed)


def run(name: str, dtype: np.dtype[Any], *arguments: Any) -> int:
    """Like `call`, for a routine whose last argument is `info`, which is left out and returned."""
    info = np.empty(1, np.int32)
    if arguments[-1] is WORK:
        arguments = arguments[:-1]
        size = np.zeros(1, dtype)
        call(name, dtype, *arguments, size, -1, info)
        length = int(size[0].real * 1.001) + 1  # single precision may have rounded it down
        arguments += np.empty(length, dtype), length
    call(name, dtype, *arguments, info)
    if (code := info.item()) < 0:
        raise ValueError(f"argument {-code} of LAPACK's {name} is wrong")
    return code


def empty(rows: int, columns: int, dtype: np.dtype[Any]) -> Array:
    return np.empty((rows, columns), dtype, order="F")


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source`, in blocks that stay in the cache if the copy changes the memory order."""
    if source.strides[0] == source.itemsize:
        target[...] = source
        return
    rows = max(128, 4096 // max(source.shape[1], 1))
    for first in range(0, len(source), rows):
        target[first : first + rows] = source[first : first + rows]


def copy(source: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """A copy in Fortran's order."""
    target = empty(*source.shape, dtype or source.dtype)  # type: ignore[call-arg]
    copy_into(target, source)
    return target
