"""Eigenproblems, singular values, and what is made of them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import dispatch, originals, routines
from biolanes.linalg.api.products import matmul
from biolanes.linalg.api.systems import cholesky, inv, solve_triangular
from biolanes.linalg.arrays import (
    REAL_TYPE,
    Array,
    adjoint,
    all_finite,
    check_choice,
    in_double,
    in_precision,
    matrices,
    wrapped,
)
from biolanes.linalg.errors import ShapeError
from biolanes.linalg.gpu.exchange import takes_gpu_arrays
from biolanes.linalg.gpu.memory import copied, scale_columns, to_host
from biolanes.linalg.stack import Routine
from biolanes.linalg.structure import Structured

_UNSET: Any = object()


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _hermitian(a: Any, triangle: str, vectors: bool, options: dict[str, Any]) -> tuple[Array, ...]:
    """The eigenvalues, and the eigenvectors if they are wanted."""
    check_choice("UPLO", triangle.upper(), ("L", "U"))
    routine = routines.EIGH if vectors else routines.EIGVALSH
    if isinstance(a, Structured):
        dispatch.checked_options(options, routine.methods)
        if not all_finite(a.data):
            a = np.full(a.shape, np.nan, a.dtype)  # so that it fails in the way that `errors` asks for
        elif found := a.spectrum(vectors):
            return found
        else:
            a = a.lower_triangle()
        triangle = "L"
    a = matrices(a, square=True)
    lower = adjoint(a) if triangle.upper() == "U" else a
    return dispatch.run(dispatch.prepare(routine, (lower,), options))


def _generalised(a: Any, b: Any, triangle: str, vectors: bool, options: dict[str, Any]) -> tuple[Array, ...]:
    """With b = L L*, the values of a x = z b x are those of L^-1 a L^-*, and x is L^-* times its vectors."""
    check_choice("UPLO", triangle.upper(), ("L", "U"))
    a, b = (matrices(to_host(each), square=True) for each in (a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"a of shape {a.shape} and b of shape {b.shape} differ in their order")
    dtype = np.result_type(a, b)
    a, b = (in_double(adjoint(each) if triangle.upper() == "U" else each) for each in (a, b))
    steps = dispatch.placement(options) | {name: options[name] for name in ("errors",) if name in options}
    if options.get("method") in ("lanes", "lapack"):
        steps["method"] = options["method"]
    lower = cholesky(b, **steps)
    whole = np.where(np.tri(a.shape[-1], dtype=bool), a, adjoint(a))
    if dtype.kind == "c":
        np.einsum("...ii->...i", whole)[...] = whole.diagonal(0, -2, -1).real
    half = solve_triangular(lower, whole, lower=True, **steps)
    values, *columns = _hermitian(solve_triangular(lower, adjoint(half), lower=True, **steps), "L", vectors, options)
    columns = [solve_triangular(lower, each, "C", lower=True, **steps) for each in columns]
    return tuple(in_precision(REAL_TYPE[dtype], each) for each in (values, *columns))


def _spectrum(a: Any, second: Any, b: Any, vectors: bool, options: dict[str, Any]) -> tuple[Array, ...]:
    """The second argument is UPLO to NumPy, and b to SciPy."""
    if not isinstance(second, str):
        return _spectrum(a, "L", second if b is None else b, vectors, options)
    return _hermitian(a, second, vectors, options) if b is None else _generalised(a, b, second, vectors, options)


@takes_gpu_arrays
def eigh(a: Any, UPLO: Any = "L", *, b: Any = None, **options: Any) -> EighResult:
    """Ascending eigenvalues and their vectors, in columns, from one triangle of each matrix. As `numpy.linalg.eigh`.

    With a positive definite `b`, which may also stand second, it solves a x = z b x with x* b x = 1, as SciPy does.
    `a` may be a Hermitian `Packed` or `Band`. `method` may also be "two-stage".
    """
    values, vectors = _spectrum(a, UPLO, b, True, options)
    return EighResult(values, wrapped(a, vectors))


@takes_gpu_arrays
def eigvalsh(a: Any, UPLO: Any = "L", *, b: Any = None, **options: Any) -> Array:
    """The eigenvalues of `eigh` alone. `method` may also be "bisection"."""
    return _spectrum(a, UPLO, b, False, options)[0]


def _general(routine: Routine, a: ArrayLike, options: dict[str, Any]) -> tuple[Array, ...]:
    a = matrices(a, square=True)
    results = dispatch.run(dispatch.prepare(routine, (a,), options))
    if a.dtype.kind == "c" or np.count_nonzero(np.abs(to_host(results[0]).imag) > 0):  # a failed matrix has NaN
        return results
    return tuple(copied(each.real) for each in results)


@takes_gpu_arrays
def eig(a: ArrayLike, **options: Any) -> EigResult:
    """Eigenvalues and their right vectors, in columns, as `numpy.linalg.eig`. They are real if all of them are."""
    values, vectors = _general(routines.EIG, a, options)
    return EigResult(values, wrapped(a, vectors))


@takes_gpu_arrays
def eigvals(a: ArrayLike, **options: Any) -> Array:
    """The eigenvalues of `eig` alone."""
    return _general(routines.EIGVALS, a, options)[0]


@takes_gpu_arrays
def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False, **options: Any
) -> Any:
    """a = U @ diag(S) @ Vh with S descending, as `numpy.linalg.svd`.

    `method` may also be "two-stage", or "tall" for a matrix that is far from square, without `full_matrices`.
    """
    if not compute_uv:
        return -np.sort(-np.abs(to_host(eigvalsh(a, **options)))) if hermitian else svdvals(a, **options)
    if hermitian:
        u, values, vh = _svd_by_eigh(matrices(a), options)
    else:
        stack = dispatch.prepare(routines.SVD, (matrices(a),), options, without="tall" if full_matrices else "")
        u, values, vh = dispatch.run(stack, full=bool(full_matrices), vectors=True)
    return SVDResult(wrapped(a, u), values, wrapped(a, vh))


def _svd_by_eigh(a: Array, options: dict[str, Any]) -> SVDResult:
    """A Hermitian matrix's singular values are the magnitudes of its eigenvalues."""
    values, u = map(to_host, eigh(a, **options))
    order = np.argsort(-np.abs(values))
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(u, order[..., None, :], -1)
    return SVDResult(u, np.abs(values), adjoint(u * np.copysign(1, values)[..., None, :]))


@takes_gpu_arrays
def svdvals(x: ArrayLike, /, **options: Any) -> Array:
    """The singular values of `svd` alone."""
    (values,) = dispatch.run(dispatch.prepare(routines.SVDVALS, (matrices(x),), options), full=False, vectors=False)
    return values


@takes_gpu_arrays
def pinv(
    a: ArrayLike, rcond: ArrayLike | None = None, hermitian: bool = False, *, rtol: Any = _UNSET, **options: Any
) -> Array:
    """The pseudo-inverse, as `numpy.linalg.pinv`.

    Singular values up to `rcond` (or `rtol`) times the largest count as zero. By default that is 1e-15, and with
    `rtol=None` it is max(m, n) epsilons of the array's type.
    """
    given = matrices(a)
    if rcond is not None and rtol is not _UNSET and rtol is not None:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else max(given.shape[-2:]) * np.finfo(given.dtype).eps if rtol is None else rtol
    u, values, vh = svd(given, full_matrices=False, hermitian=hermitian, **options)
    values = to_host(values)
    values[values <= np.asarray(to_host(rcond))[..., None] * values[..., :1]] = np.inf
    scale_columns(u, np.reciprocal(values))
    return wrapped(a, matmul(adjoint(vh), adjoint(u), **dispatch.placement(options)))


@takes_gpu_arrays
def matrix_rank(
    A: ArrayLike,
    tol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
    **options: Any,
) -> Any:
    """How many singular values are above `tol`, or `rtol` times the largest, as `numpy.linalg.matrix_rank`."""
    tol = to_host(tol)
    rtol = to_host(rtol)
    if np.ndim(A) < 2 or not np.size(A) or (tol is not None and rtol is not None):
        return originals.matrix_rank(to_host(A), tol, hermitian, rtol=rtol)
    values = to_host(svd(A, compute_uv=False, hermitian=hermitian, **options))
    if tol is None:
        tol = values[..., 0] * np.asarray(max(np.shape(A)[-2:]) * np.finfo(values.dtype).eps if rtol is None else rtol)
    return np.count_nonzero(values > np.asarray(tol)[..., None], axis=-1) - np.isnan(values[..., 0])


@takes_gpu_arrays
def cond(x: ArrayLike, p: Any = None, **options: Any) -> Any:
    """The condition number in the norm `p`, as `numpy.linalg.cond`. A singular matrix gives infinity."""
    a = matrices(x, square=p not in (None, 2, -2))
    if 0 in a.shape[-2:]:
        raise ShapeError("an empty matrix has no condition number")
    if p not in (None, 2, -2, "nuc"):
        return _cond_by_inverse(to_host(a), p, options)
    values = to_host(svdvals(a, **options))
    first = values[..., 0]
    last = values[..., -1]
    with np.errstate(all="ignore"):
        if p == "nuc":
            ratios = values.sum(-1) * np.reciprocal(values).sum(-1)
        else:
            ratios = last / first if p == -2 else first / last
    return (np.where(first == 0, np.inf, ratios) if ratios.ndim or not first else ratios)[()]


def _cond_by_inverse(a: Array, p: Any, options: dict[str, Any]) -> Any:
    """As in NumPy, a matrix with NaN gives NaN, and no error."""
    dispatch.checked_options(options, routines.INV.methods)
    inverse = inv(a, **options | {"errors": "nan"})
    with np.errstate(all="ignore"):
        ratios = np.asarray(np.linalg.norm(a, p, (-2, -1)) * np.linalg.norm(inverse, p, (-2, -1)))
    if (failed := np.isnan(ratios)).any():
        ratios[failed & np.isfinite(a).all(axis=(-2, -1))] = np.inf
    return ratios[()]
