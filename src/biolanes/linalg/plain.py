"""The plain LAPACK call for each routine whose results no function of `numpy.linalg` gives as they are."""

import functools
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from biolanes.linalg import originals
from biolanes.linalg.arrays import REAL_TYPE, Array, adjoint, all_finite, cuts, in_double, in_precision, squared_lengths

MANY_SIDES = 64
"""From this many right-hand sides on, least squares is quickest as products with the singular vectors."""
_CACHED_ENTRIES = 1 << 15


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
    return originals.eigh(a) if vectors else (originals.eigvalsh(a),)


def eig(a: Array, vectors: bool) -> tuple[Array, ...]:
    """NumPy's results, but complex even if they are all real."""
    found = originals.eig(a) if vectors else (originals.eigvals(a),)
    return tuple(each.astype(np.promote_types(a.dtype, np.complex64), copy=False) for each in found)


def svd(a: Array, full: bool, vectors: bool) -> tuple[Array, ...]:
    return originals.svd(a, full) if vectors else (originals.svdvals(a),)


def expm(a: Array) -> Array:
    import scipy.linalg

    return scipy.linalg.expm(a) if a.size else a.copy()


def is_singular(a: Array) -> Array:
    """Which matrices NumPy's `solve` and `inv` refuse."""
    with np.errstate(all="ignore"):
        return originals.slogdet(a).sign == 0


def determinant(a: Array, logarithms: bool) -> Any:
    return originals.slogdet(a) if logarithms else originals.det(a)


def solve_definite(a: Array, b: Array) -> Array:
    if not b.size:
        return b.copy()
    wide = in_double(a)
    _, x, info = wrapper("posv", wide.dtype)(wide, b, lower=1)
    require(info)
    return in_precision(REAL_TYPE[a.dtype], x)


def solve_by_cholesky(lower: Array, b: Array) -> Array:
    if not b.size:
        return b.copy()
    return wrapper("potrs", lower.dtype)(lower, b, lower=1)[0]


def solve_by_lu(factors: Array, b: Array, swaps: Array, transposed: bool) -> Array:
    if not b.size:
        return b.copy()
    return wrapper("getrs", factors.dtype)(factors, swaps[:, 0].astype(np.int32), b, trans=int(transposed))[0]


def change_factor(lower: Array, x: Array, adds: bool) -> Array:
    """The transposed factor of lower lower* +- x x*, in O(n^3)."""
    real = REAL_TYPE[lower.dtype]
    lower = np.tril(in_double(lower))
    if adds:
        factor = adjoint(np.asarray(originals.qr(adjoint(np.concatenate([lower, x], axis=-1)), "r")))
    else:
        inside = originals.solve(lower, x)
        factor = lower @ originals.cholesky(np.eye(lower.shape[-1]) - inside @ adjoint(inside))
    phases = np.sign(factor.diagonal(0, -2, -1)).conj()
    return in_precision(real, (factor * np.where(phases == 0, 1, phases)[..., None, :]).mT)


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


def lstsq(a: Array, b: Array, rcond: float) -> tuple[Array, ...]:
    """NumPy's results, for a stack too, except that the residuals are never empty."""
    if a.ndim > 2 or b.shape[1] >= MANY_SIDES or not all_finite(b):
        with np.errstate(all="ignore"):
            return tuple(in_precision(REAL_TYPE[a.dtype], each) for each in _lstsq_by_svd(in_double(a), b, rcond))
    x, residuals, rank, values = originals.lstsq(a, b, rcond)
    if len(residuals) != b.shape[1]:
        residuals = squared_lengths(b - a @ x if rank < len(a) else b[:0])
    return x, residuals, np.array(rank, np.int32), values


def _lstsq_by_svd(a: Array, b: Array, rcond: float) -> tuple[Array, ...]:
    u, values, vh = originals.svd(a, full_matrices=False)
    kept = values > rcond * values[..., :1]
    u *= kept[..., None, :]
    sides = b.shape[-1]
    projected = np.empty((*values.shape, sides), a.dtype)
    residuals = np.empty((*values.shape[:-1], sides))
    for at in cuts(0, sides, max(MANY_SIDES, _CACHED_ENTRIES // max(a.shape[-2], 1))):
        # The transposes have each right-hand side in a row, which is how a stack of them lies in memory.
        rows = b[..., at].mT
        projected[..., at] = (inside := rows @ u.conj()).mT
        outside = inside @ u.mT
        outside -= rows
        residuals[..., at] = np.vecdot(outside, outside).real
    rank = kept.sum(axis=-1, dtype=np.int32)
    residuals *= np.asarray(rank < a.shape[-2])[..., None]
    projected /= np.where(kept, values, np.inf)[..., None]
    return adjoint(vh) @ projected, residuals, np.asarray(rank), values


def ldl(a: Array, hermitian: bool) -> tuple[Array, Array]:
    """The packed factors of the lower triangle, transposed, and their pivots."""
    if not a.size:
        return a.copy(), np.empty(0, np.int32)
    name = "hetrf" if hermitian and a.dtype.kind == "c" else "sytrf"
    factors, pivots, _ = wrapper(name, a.dtype)(a, lower=1, lwork=64 * len(a))
    return factors.T, pivots


def unpacked_lu(a: Array, p_indices: bool) -> tuple[Array, ...]:
    import scipy.linalg

    if not a.size:
        rows = len(a)
        p = np.arange(rows) if p_indices else np.eye(rows, dtype=REAL_TYPE[a.dtype])
        return p, a[:, :0].copy(), a[:0].copy()
    p, lower, upper = scipy.linalg.lu(a, check_finite=False, p_indices=p_indices)
    return p.astype(np.int64 if p_indices else REAL_TYPE[a.dtype]), lower, upper


def unpacked_ldl(a: Array, hermitian: bool) -> tuple[Array, ...]:
    import scipy.linalg

    if hermitian and a.dtype.kind == "c":
        a = a.copy()
        np.fill_diagonal(a, a.diagonal().real)  # SciPy warns of what LAPACK ignores
    outer, d, order = scipy.linalg.ldl(a, hermitian=hermitian, check_finite=False)
    return outer, d, order.astype(np.int64)
