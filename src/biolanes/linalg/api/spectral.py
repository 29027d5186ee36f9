"""Hermitian eigenproblems, singular values, and what is made of them."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import plain
from biolanes.linalg import tiled as large
from biolanes.linalg.api.systems import inv, matmul
from biolanes.linalg.arrays import Array, adjoint, all_finite, check_choice, matrices, rounding_level
from biolanes.linalg.batched.kernels import spectral as kernels
from biolanes.linalg.batched.kernels.stacks import NOT_CONVERGED, NOT_FINITE
from biolanes.linalg.dispatch import Stack
from biolanes.linalg.errors import ShapeError
from biolanes.linalg.replay import replayed
from biolanes.linalg.structure import Structured


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _in_single_precision(stack: Stack) -> bool:
    """Whether SciPy's LAPACK repays its slower call."""
    return stack.real.char == "f" and min(stack.rows, stack.columns) >= 32


def _hermitian(a: Any, triangle: str, vectors: bool, options: dict[str, Any]) -> tuple[Array, ...]:
    if isinstance(a, Structured):
        # Anything not finite goes on as a full matrix, to fail in the way that `errors` asks for.
        if (finite := all_finite(a.data)) and (found := a.spectrum(vectors)):
            return found
        full = a.lower_triangle() if finite else np.full(a.shape, np.nan, a.dtype)
        return eigh(full, **options) if vectors else (eigvalsh(full, **options),)
    a = matrices(a, square=True)
    if triangle != "L":
        check_choice("UPLO", triangle.upper(), ("L", "U"))
        a = adjoint(a) if triangle.upper() == "U" else a
    stack = Stack("eigh" if vectors else "eigvalsh", (a,), ("bisection", "two-stage")[vectors:], **options)
    order = stack.rows
    if stack.method == "lanes":
        results: tuple[Array, ...] = stack.empty(order, dtype=stack.real), stack.empty(order * vectors, order)
        stack.launch(kernels.eigh, order * (order * (1 + vectors) + 4), results)
    elif stack.method == "two-stage":
        function = large.algorithm("two_stage.eigh", stack, vectors=vectors)
        results = stack.apply(function, NOT_CONVERGED, stacked=False)
    elif stack.method == "bisection":
        results = stack.apply(large.algorithm("values.eigvalsh", stack), NOT_CONVERGED, stacked=False)
    elif _in_single_precision(stack):
        results = stack.apply(functools.partial(plain.eigh, vectors), NOT_CONVERGED, stacked=False)
    else:
        results = stack.apply(np.linalg.eigh if vectors else np.linalg.eigvalsh, NOT_CONVERGED)
    stack.finish(*results)
    return results


@replayed(1)
def eigh(a: Any, UPLO: str = "L", **options: Any) -> EighResult:
    """Ascending eigenvalues and their vectors, in columns, from one triangle of each matrix. As `numpy.linalg.eigh`.

    `a` may be a Hermitian `Packed` or `Band`. `method` may also be "two-stage". A vector's sign or phase is arbitrary.
    """
    return EighResult(*_hermitian(a, UPLO, True, options))


@replayed(1)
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
    return _singular(a, full_matrices, compute_uv, **options)


@replayed(1)
def _singular(a: ArrayLike, full_matrices: bool, compute_uv: bool, **options: Any) -> Any:
    a = matrices(a)
    methods = ("two-stage",) if compute_uv and full_matrices else ("two-stage", "tall")
    stack = Stack("svd" if compute_uv else "svdvals", (a,), methods, **options)
    if stack.method == "lanes":
        results = _svd_in_lanes(stack, full_matrices, compute_uv)
    elif stack.method == "two-stage":
        function = large.algorithm("two_stage.svd", stack, full=full_matrices, vectors=compute_uv)
        results = stack.apply(function, NOT_CONVERGED, stacked=False)
    elif stack.method == "tall":
        results = stack.apply(large.algorithm("tall.svd", stack, vectors=compute_uv), NOT_CONVERGED, stacked=False)
    elif _in_single_precision(stack):
        results = stack.apply(functools.partial(plain.svd, full_matrices, compute_uv), NOT_CONVERGED, stacked=False)
    else:
        results = stack.apply(
            functools.partial(np.linalg.svd, full_matrices=full_matrices, compute_uv=compute_uv), NOT_CONVERGED
        )
    stack.finish(*results)
    return SVDResult(*results) if compute_uv else results[0]


def _svd_in_lanes(stack: Stack, full: bool, vectors: bool) -> tuple[Array, ...]:
    order, length, is_wide = *sorted((stack.rows, stack.columns)), stack.rows < stack.columns
    width = (length if full else order) if vectors else 0
    longer = stack.empty(width, length) if is_wide else stack.empty(length, width)
    values = stack.empty(order, dtype=stack.real)
    shorter = stack.empty(order * bool(vectors), order)
    if is_wide:
        stack.operands = (stack.operands[0].mT,)
    entries = length * (order + width) + order * (order * bool(vectors) + 4)
    stack.launch(kernels.svd, entries, (longer, values, shorter), width, is_wide)
    if not vectors:
        return (values,)
    return (shorter, values, longer) if is_wide else (longer, values, shorter)


def _svd_by_eigh(a: ArrayLike, vectors: bool, options: dict[str, Any]) -> Any:
    if not vectors:
        return -np.sort(-np.abs(eigvalsh(a, **options)))
    values, u = eigh(a, **options)
    order = np.argsort(-np.abs(values))
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(u, order[..., None, :], -1)
    return SVDResult(u, np.abs(values), adjoint(u * np.copysign(1, values)[..., None, :]))


def svdvals(x: ArrayLike, /, **options: Any) -> Array:
    """The singular values of `svd` alone."""
    return _singular(x, False, False, **options)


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
    u, values, vh = svd(a, False, True, hermitian, **options)
    if (cutoff := rtol if rcond is None else rcond) is None:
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
        stack = Stack("cond", (a,), **options)
        ratios[failed] = np.inf
        if (spoilt := ~np.isfinite(a).all(axis=(-2, -1))).any():
            stack.status = spoilt.ravel() * np.uint8(NOT_FINITE)
            stack.finish(ratios)
    return ratios[()]
