"""Hermitian eigenproblems, singular values, and what is made of them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import dispatch, routines
from biolanes.linalg.api.systems import inv, matmul
from biolanes.linalg.arrays import Array, adjoint, all_finite, check_choice, matrices, rounding_level
from biolanes.linalg.errors import NOT_FINITE, ShapeError
from biolanes.linalg.stack import Options, Routine, Stack
from biolanes.linalg.structure import Structured


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _hermitian(a: Any, triangle: str, vectors: bool, options: dict[str, Any]) -> tuple[Array, ...]:
    """The eigenvalues, and the eigenvectors if they are wanted."""
    if isinstance(a, Structured):
        if not all_finite(a.data):
            a = np.full(a.shape, np.nan, a.dtype)  # so that it fails in the way that `errors` asks for
        elif found := a.spectrum(vectors):
            return found
        else:
            a = a.lower_triangle()
        triangle = "L"
    a = matrices(a, square=True)
    check_choice("UPLO", triangle.upper(), ("L", "U"))
    lower = adjoint(a) if triangle.upper() == "U" else a
    return dispatch.run(dispatch.prepare(routines.EIGH if vectors else routines.EIGVALSH, (lower,), options))


def eigh(a: Any, UPLO: str = "L", **options: Any) -> EighResult:
    """Ascending eigenvalues and their vectors, in columns, from one triangle of each matrix. As `numpy.linalg.eigh`.

    `a` may be a Hermitian `Packed` or `Band`. `method` may also be "two-stage". A vector's sign or phase is arbitrary.
    """
    return EighResult(*_hermitian(a, UPLO, True, options))


def eigvalsh(a: Any, UPLO: str = "L", **options: Any) -> Array:
    """The eigenvalues of `eigh` alone. `method` may also be "bisection"."""
    return _hermitian(a, UPLO, False, options)[0]


def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False, **options: Any
) -> Any:
    """a = U @ diag(S) @ Vh with S descending, as `numpy.linalg.svd`.

    `method` may also be "two-stage", or "tall" for a matrix that is far from square, without `full_matrices`.
    """
    if hermitian:
        return _svd_by_eigh(a, compute_uv, options)
    if not compute_uv:
        return svdvals(a, **options)
    stack = dispatch.prepare(routines.SVD, (matrices(a),), options, without="tall" if full_matrices else "")
    return SVDResult(*dispatch.run(stack, full=bool(full_matrices), vectors=True))


def _svd_by_eigh(a: ArrayLike, vectors: bool, options: dict[str, Any]) -> Any:
    """A Hermitian matrix's singular values are the magnitudes of its eigenvalues."""
    if not vectors:
        return -np.sort(-np.abs(eigvalsh(a, **options)))
    values, u = eigh(a, **options)
    order = np.argsort(-np.abs(values))
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(u, order[..., None, :], -1)
    return SVDResult(u, np.abs(values), adjoint(u * np.copysign(1, values)[..., None, :]))


def svdvals(x: ArrayLike, /, **options: Any) -> Array:
    """The singular values of `svd` alone."""
    (values,) = dispatch.run(dispatch.prepare(routines.SVDVALS, (matrices(x),), options), full=False, vectors=False)
    return values


def pinv(
    a: ArrayLike,
    rcond: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
    **options: Any,
) -> Array:
    """The pseudo-inverse, as `numpy.linalg.pinv`.

    Singular values up to `rcond` (or `rtol`) times the largest count as zero. By default that is 1e-15, or the
    default of `lstsq` if that is more, since rounding makes smaller values out of nothing.
    """
    if rcond is not None and rtol is not None:
        raise ValueError("`rtol` and `rcond` can't both be set")
    u, values, vh = svd(a, full_matrices=False, hermitian=hermitian, **options)
    cutoff = rtol if rcond is None else rcond
    if cutoff is None:
        cutoff = max(1e-15, rounding_level(values.dtype, u.shape[-2], vh.shape[-1]))
    values[values <= np.asarray(cutoff)[..., None] * values[..., :1]] = np.inf
    u *= np.reciprocal(values)[..., None, :]
    shared = {name: options[name] for name in ("threads", "device") if name in options}
    return matmul(adjoint(vh), adjoint(u), **shared)


def cond(x: ArrayLike, p: Any = None, **options: Any) -> Any:
    """The condition number in the norm `p`, as `numpy.linalg.cond`. A singular matrix gives infinity."""
    a = matrices(x, square=p not in (None, 2, -2))
    if 0 in a.shape[-2:]:
        raise ShapeError("an empty matrix has no condition number")
    if p not in (None, 2, -2, "nuc"):
        return _cond_by_inverse(a, p, options)
    values = svdvals(a, **options)
    first = values[..., 0]
    last = values[..., -1]
    with np.errstate(all="ignore"):
        if p == "nuc":
            ratios = values.sum(-1) * np.reciprocal(values).sum(-1)
        else:
            ratios = last / first if p == -2 else first / last
    return (np.where(first == 0, np.inf, ratios) if ratios.ndim or not first else ratios)[()]


def _cond_by_inverse(a: Array, p: Any, options: dict[str, Any]) -> Any:
    inverse = inv(a, **options | {"errors": "nan"})
    with np.errstate(all="ignore"):
        ratios = np.asarray(np.linalg.norm(a, p, (-2, -1)) * np.linalg.norm(inverse, p, (-2, -1)))
    if (failed := np.isnan(ratios)).any():
        ratios[failed] = np.inf  # a singular matrix has not failed, but one with NaN or infinity has
        stack = Stack(Routine("cond", {}), (a,), Options(**options))
        stack.record(~np.isfinite(a).all(axis=(-2, -1)).ravel() * np.uint8(NOT_FINITE))
        stack.finish(ratios)
    return ratios[()]
