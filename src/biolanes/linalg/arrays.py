"""Turns the caller's arguments into arrays that a routine can take, and holds small helpers for such arrays."""

import itertools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes.errors import InputError
from biolanes.linalg.errors import NOT_FINITE, ShapeError, failure
from biolanes.linalg.gpu.memory import as_array, conjugated, converted, to_host

Array: TypeAlias = NDArray[Any]

REAL_TYPE = {np.dtype(code): np.dtype(code.lower()) for code in "fdFD"}
"""The four element types, each with that of its real part."""


def inexact_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's rule: single precision only if all operands have it, and integers count as double."""
    for dtype in dtypes:
        if dtype.kind not in "biu" and dtype.char not in "fdFD":
            raise TypeError(f"array type {dtype} is unsupported in linalg")
    return np.result_type(*(dtype.char if dtype.kind in "fc" else "d" for dtype in dtypes))


def matrices(a: Any, *, square: bool = False) -> Array:
    """`a` as one matrix or a stack, of one of the four element types."""
    a = as_array(a)
    if a.dtype not in REAL_TYPE:
        a = converted(a, inexact_type(a.dtype))
    if a.ndim < 2:
        raise ShapeError(f"a matrix needs at least two dimensions, and this array has {a.ndim}")
    if square and a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"the last two dimensions must be square, and the shape is {a.shape}")
    return a


def system(a: Array, b: Any) -> tuple[Array, Array, bool]:
    """`a` and `b` in one type, with `b` as matrices; and whether it was a vector. As in NumPy, only a 1-D `b` is."""
    b = as_array(b)
    if b.dtype != a.dtype:
        dtype = inexact_type(a.dtype, b.dtype)
        a = converted(a, dtype)
        b = converted(b, dtype)
    is_vector = b.ndim == 1
    if b.ndim == 0 or b.shape[0 if is_vector else -2] != a.shape[-2]:
        hint = "; a stack of vectors is given as b[..., None]" * (b.shape == a.shape[:-1])
        raise ShapeError(f"Incompatible dimensions: a is {a.shape} and b is {b.shape}, so their rows differ{hint}")
    return a, b[:, None] if is_vector else b, is_vector


def finite_matrices(routine: str, *given: ArrayLike) -> list[Array]:
    """Single matrices in one type and in the CPU's memory, with no NaN or infinity."""
    found = [matrices(to_host(a)) for a in given]
    for a in found:
        if a.ndim != 2:
            raise ShapeError(f"{routine} takes single matrices, not a stack of shape {a.shape}")
        if not all_finite(a):
            raise failure(routine, NOT_FINITE)
    dtype = np.result_type(*found)
    return [a.astype(dtype, copy=False) for a in found]


def all_finite(a: Array) -> bool:
    return np.count_nonzero(np.isfinite(a)) == a.size  # `all` takes longer to start than a small matrix does


def rounding_level(real: np.dtype[Any], rows: int, columns: int) -> float:
    """The fraction of the largest singular value below which others may be mere rounding: max(m, n) epsilons.

    In single precision the factor stops at 32, or a tall matrix would lose values that are far from noise.
    """
    size = max(rows, columns)
    return size * 2.0**-52 if real.char == "d" else min(size, 32) * 2.0**-23


def in_double(a: Array) -> Array:
    return converted(a, np.promote_types(a.dtype, np.float64))


def in_precision(real: np.dtype[Any], a: Array) -> Array:
    """A result in double precision, rounded to that of `real`. Whole numbers stay as they are."""
    if real.char == "d" or a.dtype.char not in "dD":
        return a
    with np.errstate(over="ignore"):
        return converted(a, "f" if a.dtype.char == "d" else "F")


def wrapped(given: Any, result: Array) -> Any:
    """The result as the kind of array that was given, such as a `numpy.matrix` or a tensor. NumPy does the same."""
    return result if type(given) is np.ndarray or not hasattr(given, "__array_wrap__") else given.__array_wrap__(result)


def transposed(a: Array) -> Array:
    return a.swapaxes(-1, -2)


def adjoint(a: Array) -> Array:
    return conjugated(transposed(a))


def squared_lengths(a: Array) -> Array:
    """The squared length of each column."""
    return np.einsum("...ij,...ij->...j", a, a.conj()).real


def cuts(first: int, last: int, width: int) -> list[slice]:
    """Consecutive slices from `first` to `last`, all but the last of which are `width` long."""
    return [slice(*ends) for ends in itertools.pairwise([*range(first, last, width), last])]


def row_order(swaps: Array) -> Array:
    """Which row ends in each place, when row i is exchanged with row swaps[i] in turn."""
    order = list(range(len(swaps)))
    for row, other in enumerate(swaps.tolist()):
        order[row], order[other] = order[other], order[row]
    return np.array(order)


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
