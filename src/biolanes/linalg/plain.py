"""The plain LAPACK call for each routine whose results no function of `numpy.linalg` gives as they are."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from biolanes.linalg.arrays import Array, squared_lengths

_SINGLE_PRECISION_FROM = 32
"""NumPy computes in double precision. From this order on, SciPy's single precision repays its slower call."""


@functools.cache
def wrapper(name: str, dtype: np.dtype[Any]) -> Any:
    """SciPy's wrapper of a LAPACK routine. SciPy is imported late, since that takes longer than most stacks do."""
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


def require(info: int) -> None:
    """Raises if a LAPACK routine has reported a failure."""
    if info:
        raise LinAlgError


def eigh(a: Array, vectors: bool) -> tuple[Array, ...]:
    """The eigenvalues, and the eigenvectors if they are wanted, of one matrix or of a stack."""

    def by_scipy(matrix: Array) -> tuple[Array, ...]:
        values, columns, info = wrapper("heevd" if a.dtype.kind == "c" else "syevd", a.dtype)(matrix, vectors, 1)
        require(info)
        return (values, columns) if vectors else (values,)

    if _stays_single(a):
        return _for_each(by_scipy, a)
    return np.linalg.eigh(a) if vectors else (np.linalg.eigvalsh(a),)


def svd(a: Array, full: bool, vectors: bool) -> tuple[Array, ...]:
    """U, S and V*, or S alone, of one matrix or of a stack."""

    def by_scipy(matrix: Array) -> tuple[Array, ...]:
        import scipy.linalg

        found = scipy.linalg.svd(matrix, full, vectors, check_finite=False)
        return found if vectors else (found,)

    if _stays_single(a):
        return _for_each(by_scipy, a)
    return np.linalg.svd(a, full) if vectors else (np.linalg.svdvals(a),)


def _stays_single(a: Array) -> bool:
    return a.dtype.char in "fF" and min(a.shape[-2:]) >= _SINGLE_PRECISION_FROM


def _for_each(function: Callable[[Array], tuple[Array, ...]], a: Array) -> tuple[Array, ...]:
    return function(a) if a.ndim == 2 else tuple(map(np.array, zip(*map(function, a), strict=True)))


def determinant(a: Array, logarithms: bool) -> Any:
    return np.linalg.slogdet(a) if logarithms else np.linalg.det(a)


def solve_definite(a: Array, b: Array) -> Array:
    if not b.size:
        return b.copy()
    _, x, info = wrapper("posv", a.dtype)(a, b, lower=1)
    require(info)
    return x


def solve_triangular(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    if not b.size:
        return b.copy()
    # The transpose of a is in Fortran's order already, so it is not copied.
    x, info = wrapper("trtrs", a.dtype)(a.T, b, lower=not lower, trans=1, unitdiag=unit)
    require(info)
    return x


def lu_factor(a: Array) -> tuple[Array, Array]:
    if not a.size:
        return a.copy(), np.empty(0, np.int32)
    return wrapper("getrf", a.dtype)(a)[:2]


def pivoted_qr(a: Array, mode: str) -> tuple[Array, ...]:
    import scipy.linalg

    modes = {"reduced": "economic", "complete": "full", "r": "r"}
    results = scipy.linalg.qr(a, mode=modes[mode], pivoting=True, check_finite=False)
    return (results[0][: min(a.shape)], results[1]) if mode == "r" else results


def lstsq(a: Array, b: Array, rcond: float) -> tuple[Array, Array, Array, Array]:
    """NumPy's results, except that the residuals are never empty."""
    x, residuals, rank, values = np.linalg.lstsq(a, b, rcond)
    if len(residuals) != b.shape[1]:
        residuals = squared_lengths(b - a @ x if rank < len(a) else b[:0])
    return x, residuals, np.array(rank, np.int32), values


def ldl(a: Array, hermitian: bool) -> tuple[Array, Array]:
    """The packed factors of the lower triangle, transposed, and their pivots."""
    if not a.size:
        return a.copy(), np.empty(0, np.int32)
    name = "hetrf" if hermitian and a.dtype.kind == "c" else "sytrf"
    factors, pivots, _ = wrapper(name, a.dtype)(a, lower=1, lwork=64 * len(a))
    return factors.T, pivots
