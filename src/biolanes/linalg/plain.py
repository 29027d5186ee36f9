"""The plain LAPACK call for one matrix, where `numpy.linalg` has none that gives these results."""

import functools
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from biolanes.linalg.arrays import Array, squared_lengths


@functools.cache
def wrapper(name: str, dtype: np.dtype[Any]) -> Any:
    """SciPy's wrapper of a LAPACK routine. SciPy takes longer to import than most stacks take to solve."""
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


def eigh(vectors: bool, a: Array) -> tuple[Array, ...]:
    """In the matrix's own precision, where NumPy would work in double."""
    values, found, info = wrapper("heevd" if a.dtype.kind == "c" else "syevd", a.dtype)(a, vectors, 1)
    if info:
        raise LinAlgError
    return (values, found) if vectors else (values,)


def svd(full: bool, vectors: bool, a: Array) -> tuple[Array, ...]:
    """In the matrix's own precision."""
    import scipy.linalg

    found = scipy.linalg.svd(a, full, vectors, check_finite=False)
    return found if vectors else (found,)


def solve_definite(a: Array, b: Array) -> Array:
    if not b.size:
        return b.copy()
    _, x, info = wrapper("posv", a.dtype)(a, b, 1)
    if info:
        raise LinAlgError
    return x


def solve_triangular(lower: bool, unit: bool, a: Array, b: Array) -> Array:
    if not b.size:
        return b.copy()
    x, info = wrapper("trtrs", a.dtype)(a.T, b, not lower, 1, unit)  # a's transpose is in Fortran's order already
    if info:
        raise LinAlgError
    return x


def lu(a: Array) -> tuple[Array, Array]:
    if not a.size:
        return a.copy(), np.empty(0, np.int32)
    return wrapper("getrf", a.dtype)(a)[:2]


def pivoted_qr(mode: str, a: Array) -> tuple[Array, ...]:
    import scipy.linalg

    modes = {"reduced": "economic", "complete": "full", "r": "r"}
    results = scipy.linalg.qr(a, mode=modes[mode], pivoting=True, check_finite=False)
    return (results[0][: min(a.shape)], results[1]) if mode == "r" else results


def lstsq(rcond: float, a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    """Unlike NumPy's, the residuals are never empty."""
    x, residuals, rank, values = np.linalg.lstsq(a, b, rcond)
    if len(residuals) != b.shape[1]:
        residuals = squared_lengths(b - a @ x if rank < len(a) else b[:0])
    return x, residuals, np.array(rank, np.int32), values


def ldl(hermitian: bool, a: Array) -> tuple[Array, Array]:
    """The packed factors of the lower triangle, transposed, and their pivots."""
    if not a.size:
        return a.copy(), np.empty(0, np.int32)
    factors, pivots, _ = wrapper("hetrf" if hermitian and a.dtype.kind == "c" else "sytrf", a.dtype)(a, 1, 64 * len(a))
    return factors.T, pivots
