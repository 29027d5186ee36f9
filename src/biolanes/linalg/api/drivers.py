"""Problems for which SciPy has no function."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from biolanes.errors import InputError
from biolanes.linalg import lapack
from biolanes.linalg.api.orthogonal import qr
from biolanes.linalg.api.spectral import SVDResult, svd
from biolanes.linalg.api.systems import solve_triangular
from biolanes.linalg.arrays import Array, adjoint, finite_matrices, in_double, matrices, rounding_level
from biolanes.linalg.errors import MatrixError, ShapeError
from biolanes.linalg.gpu.exchange import takes_gpu_arrays
from biolanes.linalg.gpu.memory import to_host
from biolanes.linalg.lapack import WORK
from biolanes.linalg.plan import one_blas_thread
from biolanes.linalg.tiled.values import bidiagonal_svd

_SMALL = 48
"""Up to this order, all the singular vectors take less time than choosing some."""


class GSVDResult(NamedTuple):
    """a = U @ C @ X* and b = V @ S @ X*, where C^T C + S^T S = I and no row or column of C or S has two entries."""

    U: Array
    V: Array
    X: Array
    C: Array
    S: Array

    @property
    def values(self) -> Array:
        """The generalized singular values, descending. They are infinite where b alone vanishes."""
        with np.errstate(divide="ignore"):
            return self.C.sum(axis=0) / self.S.sum(axis=0)


def _max_abs(a: Array) -> Any:
    """The largest magnitude, or 1 for a matrix of zeros."""
    return np.abs(a).max(initial=0) or a.real.dtype.type(1)


@one_blas_thread()  # its time goes into rotations, and NumPy's and SciPy's threads would take turns at spinning
@takes_gpu_arrays
def gsvd(a: ArrayLike, b: ArrayLike) -> GSVDResult:
    """The generalized SVD of (m, n) and (p, n), by the CS decomposition of an orthonormal basis of the two stacked.

    U is (m, min(m, n)) and V is (p, min(p, n)), with orthonormal columns. X is (n, r), where r is the stack's rank.
    """
    a, b = finite_matrices("gsvd", a, b)
    if a.shape[1] != b.shape[1] or not (a.size and b.size):
        raise ShapeError(f"gsvd needs matrices with the same columns, and not empty; these are {a.shape} and {b.shape}")
    # Once both are scaled, neither is lost in the other's rounding.
    a_scale = _max_abs(a)
    b_scale = _max_abs(b)
    left_a, top = qr(a / a_scale)
    left_b, bottom = qr(b / b_scale)
    basis, sizes, rows = np.linalg.svd(np.vstack([top, bottom]))
    rank = int((sizes > sizes[0] * rounding_level(sizes.dtype, len(basis), len(rows))).sum())
    split = len(top)
    if 0 < rank < len(basis):
        left, middle, right = scipy.linalg.cossin(basis, split, rank)
    else:
        left = np.eye(len(basis), dtype=a.dtype)
        middle = np.eye(len(basis), dtype=sizes.dtype)
        right = basis
    c = middle[:split, :rank] * a_scale
    s = middle[split:, :rank] * b_scale
    lengths = np.hypot(c.sum(axis=0), s.sum(axis=0))
    x = adjoint(right[:rank, :rank] @ (sizes[:rank, None] * rows[:rank])) * lengths
    return GSVDResult(left_a @ left[:split, :split], left_b @ left[split:, split:], x, c / lengths, s / lengths)


def _chosen(values: Array, by_index: Any, by_value: Any) -> Array:
    if by_index is not None:
        return np.arange(by_index[0], by_index[1] + 1)
    return np.flatnonzero((by_value[0] < values) & (values <= by_value[1]))


def _largest_triplets(a: Array, count: int) -> SVDResult | None:
    """From the leading eigenvectors of a* a; or None if squaring has cost them digits, as their residuals show."""
    scale = _max_abs(a)
    scaled = in_double(a) / scale
    order = a.shape[1]
    basis = scipy.linalg.eigh(adjoint(scaled) @ scaled, subset_by_index=(order - count, order - 1), overwrite_a=True)[1]
    u, values, rotation = np.linalg.svd(scaled @ basis, full_matrices=False)
    vh = rotation @ adjoint(basis)
    residual = np.linalg.norm(adjoint(u) @ scaled - values[:, None] * vh, axis=1).max(initial=0)
    if (
        len(values) < count
        or values[-1] <= 1e-4 * values[0]
        or residual > 4 * order**0.5 * np.finfo(a.dtype).eps * values[0]
    ):
        return None
    return SVDResult(u.astype(a.dtype), (values * scale).astype(a.real.dtype), vh.astype(a.dtype))


@takes_gpu_arrays
def svd_subset(
    a: ArrayLike, *, by_index: tuple[int, int] | None = None, by_value: tuple[float, float] | None = None
) -> SVDResult:
    """Some singular values, descending, and their vectors. Only those vectors are transformed back.

    Args:
        by_index: The first and the last, as in `scipy.linalg.eigh`; (0, 2) gives the three largest.
        by_value: Those above the first number and up to the second.
    """
    (a,) = finite_matrices("svd_subset", a)
    rows, order = a.shape
    dtype = a.dtype
    if (by_index is None) == (by_value is None):
        raise InputError("svd_subset needs one of by_index and by_value")
    if by_index is not None and not 0 <= by_index[0] <= by_index[1] < min(a.shape):
        raise InputError(f"by_index must be two ascending numbers from 0 to {min(a.shape) - 1}, not {by_index}")
    if rows < order:
        u, values, vh = svd_subset(a.T, by_index=by_index, by_value=by_value)
        return SVDResult(vh.T, values, u.T)
    if order <= _SMALL:
        u, values, vh = svd(a, False)
        chosen = _chosen(values, by_index, by_value)
        return SVDResult(u[:, chosen], values[chosen], vh[chosen])
    if by_index is not None and by_index[1] < order // 8 and (found := _largest_triplets(a, by_index[1] + 1)):
        return SVDResult(found.U[:, by_index[0] :], found.S[by_index[0] :], found.Vh[by_index[0] :])
    if rows >= 2 * order:
        q, r = qr(a)
        u, values, vh = svd_subset(r, by_index=by_index, by_value=by_value)
        return SVDResult(q @ u, values, vh)
    reduced = lapack.copy(a / _max_abs(a))
    d, e = np.zeros((2, order), a.real.dtype)
    taus = np.empty((2, order), dtype)
    lapack.run("gebrd", dtype, rows, order, reduced, d, e, *taus, WORK)
    left, right = bidiagonal_svd(d, e, True)
    d *= _max_abs(a)
    chosen = _chosen(d, by_index, by_value)
    u = np.zeros((rows, len(chosen)), dtype, order="F")
    v = lapack.copy(right[chosen].T, dtype)
    u[:order] = left[:, chosen]
    lapack.run("unmbr", dtype, "Q", "L", "N", *u.shape, order, reduced, taus[0], u, WORK)
    lapack.run("unmbr", dtype, "P", "L", "N", *v.shape, rows, reduced, taus[1], v, WORK)
    return SVDResult(u, d[chosen], adjoint(v))


def _operands(routine: str, matrices: tuple[ArrayLike, ...], vectors: tuple[ArrayLike, ...]) -> list[Array]:
    if any(np.ndim(vector) != 1 for vector in vectors):
        raise ShapeError(f"{routine} takes its right-hand sides as vectors")
    found = finite_matrices(routine, *matrices, *(np.asarray(to_host(vector))[:, None] for vector in vectors))
    return found[: len(matrices)] + [each[:, 0] for each in found[len(matrices) :]]


def _require_rank(triangle: Array, sizes: Any, complaint: str) -> None:
    """Raises if a pivot is mere rounding. A solve would divide by it, and notice only one that is exactly zero."""
    if (np.abs(triangle.diagonal()) <= 8 * max(len(triangle), 4) * np.finfo(triangle.dtype).eps * sizes).any():
        raise MatrixError(complaint, [()], ["is singular"])


@takes_gpu_arrays
def constrained_lstsq(a: ArrayLike, b: ArrayLike, c: ArrayLike, d: ArrayLike) -> Array:
    """The x that minimises |a @ x - b| subject to c @ x = d, in the null space of c. a is (m, n) and c is (p, n)."""
    a, c, b, d = _operands("constrained_lstsq", (a, c), (b, d))
    m, n = a.shape
    p = len(c)
    if (len(b), len(d), c.shape[1]) != (m, p, n) or not p <= n <= m + p:
        raise ShapeError(
            f"shapes {a.shape}, {b.shape}, {c.shape}, {d.shape} are not (m, n), (m,), (p, n), (p,) with p <= n <= m + p"
        )
    basis, triangle = qr(adjoint(c), "complete")
    _require_rank(
        triangle[:p], np.abs(c).max(axis=1, initial=0), "constrained_lstsq: the constraints depend on each other"
    )
    x = basis[:, :p] @ solve_triangular(triangle[:p], d, "C")
    free = basis[:, p:]
    triangle = qr(np.column_stack([a @ free, b - a @ x]), "r")[: n - p]
    _require_rank(triangle[:, :-1], _max_abs(a), "constrained_lstsq: a and c together don't determine x")
    return x + free @ solve_triangular(triangle[:, :-1], triangle[:, -1])


@takes_gpu_arrays
def glm(a: ArrayLike, b: ArrayLike, d: ArrayLike) -> tuple[Array, Array]:
    """The general linear model: x and the shortest y such that d = a @ x + b @ y, by LAPACK's `ggglm`.

    a is (n, m) and b is (n, p). With noise of covariance b @ b*, which may be singular, x is the best unbiased fit.
    """
    a, b, d = _operands("glm", (a, b), (d,))
    n, m = a.shape
    p = b.shape[1]
    a_scales = np.abs(a).max(axis=0, initial=0)
    b_scale = _max_abs(b)
    if (len(b), len(d)) != (n, n) or not m <= n <= m + p:
        raise ShapeError(f"shapes {a.shape}, {b.shape}, {d.shape} are not (n, m), (n, p), (n,) with m <= n <= m + p")
    a = a.copy("F")
    b = b.copy("F")
    x = np.zeros(m, a.dtype)
    y = np.zeros(p, a.dtype)
    lapack.run("ggglm", a.dtype, n, m, p, a, b, d.copy(), x, y, WORK)
    _require_rank(a[:m], a_scales, "glm: the columns of a depend on each other")
    _require_rank(b[m:, m + p - n :], b_scale, "glm: a and b together can't give every d")
    return x, y


@takes_gpu_arrays
def polyeig(*coefficients: ArrayLike) -> tuple[Array, Array]:
    """The values z and unit vectors x, in columns, for which (a0 + z a1 + z^2 a2 + ...) x = 0.

    There are degree * n values. Some are infinite if the last coefficient is singular.
    """
    if len(coefficients) < 2:
        raise InputError("polyeig needs at least two coefficients")
    terms = finite_matrices("polyeig", *(matrices(each, square=True) for each in coefficients))
    if len({term.shape for term in terms}) > 1:
        raise ShapeError(f"the coefficients must have one shape, not {[term.shape for term in terms]}")
    order = len(terms[0])
    degree = len(terms) - 1
    dtype = terms[0].dtype
    # The companion pencil keeps the backward error small only if the coefficients are near 1.
    unit = _max_abs(terms[0]) ** (1 / degree) / _max_abs(terms[-1]) ** (1 / degree)
    scaled = np.hstack([term * unit**power for power, term in enumerate(terms)])
    scaled /= _max_abs(scaled)
    a = np.eye(order * degree, k=order, dtype=dtype)
    b = np.eye(order * degree, dtype=dtype)
    a[-order:] = -scaled[:, :-order]
    b[-order:, -order:] = scaled[:, -order:]
    values, stacked = scipy.linalg.eig(a, b, check_finite=False)
    # The pencil's vectors are x, z x, z^2 x, ..., of which the largest is the most accurate.
    vectors = np.where(np.abs(values) <= 1, stacked[:order], stacked[-order:])
    values[np.isfinite(values)] *= unit
    return values, vectors / np.linalg.norm(vectors, axis=0)
