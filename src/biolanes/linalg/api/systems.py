"""Square systems: solutions, inverses, determinants, and the factorizations behind them."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import dispatch, routines, unpacking
from biolanes.linalg.arrays import Array, adjoint, check_choice, inexact_type, matrices, system
from biolanes.linalg.errors import MatrixError
from biolanes.linalg.stack import Stack
from biolanes.linalg.structure import Factorization, Structured

_FEWEST_PRODUCTS = 64
"""With fewer matrices, NumPy's product is done before another method could gain."""


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class LUResult(NamedTuple):
    p: Array
    l: Array  # noqa: E741
    u: Array


class LDLResult(NamedTuple):
    lu: Array
    d: Array
    perm: Array


def solve(a: Any, b: ArrayLike, *, assume: str = "gen", **options: Any) -> Array:
    """x such that a @ x = b, as `numpy.linalg.solve`.

    Args:
        a: (..., n, n), or a `Packed`, `Band` or `Reflectors`, or what `factor` returns.
        b: (n,) or (..., n, k).
        assume: "gen" for LU with partial pivoting. "pos" for Cholesky, which reads only the lower triangle.
        options: Those of every routine (docs/linalg.md). `method` may also be "rows", "strips", "tiles" or "mixed".
    """
    if isinstance(a, Structured | Factorization):
        return _solve_factored(a, np.asarray(b), options)
    a, b, is_vector = system(matrices(a, square=True), b)
    check_choice("assume", assume, ("gen", "pos"))
    stack = dispatch.prepare(routines.SOLVE if assume == "gen" else routines.SOLVE_DEFINITE, (a, b), options)
    shares_one_matrix = a.ndim == 2 and stack.size > 1
    if shares_one_matrix and stack.method != "lanes" and "method" not in options and not stack.options.is_distributed:
        with contextlib.suppress(MatrixError):  # solving them as a stack then finds which failed
            return _solve_side_by_side(a, b, assume, stack)
    (x,) = dispatch.run(stack)
    return x[..., 0] if is_vector else x


def _solve_side_by_side(a: Array, b: Array, assume: str, stack: Stack) -> Array:
    """Solves one matrix with a stack of right-hand sides, and factors it only once."""
    sides = np.moveaxis(b, -2, 0)
    columns = sides.reshape(len(a), stack.size * stack.sides)
    x = solve(a, columns, assume=assume, threads=stack.options.threads, device=stack.options.device)
    return np.ascontiguousarray(np.moveaxis(x.reshape(sides.shape), 0, -2))


def _solve_factored(a: Structured | Factorization, b: Array, options: dict[str, Any]) -> Array:
    if b.ndim > 2:
        return np.array([_solve_factored(a, each, options) for each in b])
    errors = dispatch.checked_options(options).errors
    try:
        return a.solve(b, **options) if isinstance(a, Structured) else a.solve(b)
    except MatrixError:
        if errors == "raise":
            raise
        return np.full(b.shape, np.nan, inexact_type(a.dtype, b.dtype))


def solve_triangular(
    a: ArrayLike, b: ArrayLike, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False, **options: Any
) -> Array:
    """x such that a @ x = b, from one triangle of a, as `scipy.linalg.solve_triangular`.

    `trans` is 0 or "N" for that, 1 or "T" for a's transpose, and 2 or "C" for its conjugate transpose.
    """
    check_choice("trans", trans, (0, 1, 2, "N", "T", "C"))
    a, b, is_vector = system(matrices(a, square=True), b)
    if trans not in (0, "N"):
        a = a.mT if trans in (1, "T") else adjoint(a)
        lower = not lower
    stack = dispatch.prepare(routines.SOLVE_TRIANGULAR, (a, b), options)
    (x,) = dispatch.run(stack, lower=bool(lower), unit=bool(unit_diagonal))
    return x[..., 0] if is_vector else x


def inv(a: ArrayLike, **options: Any) -> Array:
    """The inverse of each matrix, as `numpy.linalg.inv`."""
    (inverse,) = dispatch.run(dispatch.prepare(routines.INV, (matrices(a, square=True),), options))
    return inverse


def cholesky(a: ArrayLike, /, *, upper: bool = False, **options: Any) -> Array:
    """L with a = L L*, from the lower triangle; or L* from the upper one. As `numpy.linalg.cholesky`."""
    a = matrices(a, square=True)
    (lower,) = dispatch.run(dispatch.prepare(routines.CHOLESKY, (a.mT if upper else a,), options))
    return lower.mT if upper else lower


def lu_factor(a: ArrayLike, **options: Any) -> tuple[Array, Array]:
    """L and U in one matrix, and the row that each row was swapped with in turn, as `scipy.linalg.lu_factor`.

    A singular matrix has these too, so it does not fail.
    """
    factors, swaps = dispatch.run(dispatch.prepare(routines.LU, (matrices(a),), options))
    return factors, swaps


def lu(a: ArrayLike, *, p_indices: bool = False, **options: Any) -> LUResult:
    """a = p @ l @ u with partial pivoting, as `scipy.linalg.lu`. With `p_indices`, p is such that a = (l @ u)[p]."""
    stack = dispatch.prepare(routines.LU, (matrices(a),), options)
    factors, swaps = dispatch.run(stack)
    results = LUResult(*unpacking.lu(stack, factors, swaps, p_indices))
    stack.finish(*results)
    return results


def ldl(a: ArrayLike, lower: bool = True, hermitian: bool = True, **options: Any) -> LDLResult:
    """a = lu @ d @ lu*, from one triangle, as `scipy.linalg.ldl`; without `hermitian`, a = lu @ d @ lu.T.

    d has blocks of order 1 and 2 on its diagonal, and lu[perm] is triangular. `method` is "tiles" or "lapack".
    """
    a = matrices(a, square=True)
    # Reversing the rows and the columns makes the upper triangle the lower one.
    stack = dispatch.prepare(routines.LDL, (a if lower else a[..., ::-1, ::-1],), options)
    outer, d, order = dispatch.compute(stack, hermitian=bool(hermitian))
    if not lower:
        outer = outer[..., ::-1, ::-1]
        d = d[..., ::-1, ::-1]
        order = stack.rows - 1 - order[..., ::-1]
    stack.finish(outer, d, order)
    return LDLResult(outer, d, order)


def det(a: ArrayLike, **options: Any) -> Any:
    """The determinant of each matrix, as `numpy.linalg.det`. A singular matrix gives 0, and does not fail."""
    (values,) = dispatch.run(dispatch.prepare(routines.DET, (matrices(a, square=True),), options), logarithms=False)
    return values[()]


def slogdet(a: ArrayLike, **options: Any) -> SlogdetResult:
    """The sign and the logarithm of the magnitude of each determinant, as `numpy.linalg.slogdet`."""
    stack = dispatch.prepare(routines.DET, (matrices(a, square=True),), options)
    signs, logarithms = dispatch.run(stack, logarithms=True)
    return SlogdetResult(signs[()], logarithms[()])


def matmul(x1: ArrayLike, x2: ArrayLike, /, **options: Any) -> Array:
    """x1 @ x2, as `numpy.linalg.matmul`. NaN and infinity pass through; nothing fails.

    With `strassen=True`, large products use Strassen-Winograd, whose error is bounded only in norm.
    """
    if not options and type(x1) is np.ndarray and (x1.ndim < 3 or (x1.ndim == 3 and len(x1) < _FEWEST_PRODUCTS)):
        return np.matmul(x1, x2)
    a = np.asarray(x1)
    b = np.asarray(x2)
    if a.ndim < 2 or b.ndim < 2 or a.dtype.char not in "fdFD" or a.shape[-1] != b.shape[-2] or a.dtype != b.dtype:
        return np.matmul(a, b)
    (product,) = dispatch.run(dispatch.prepare(routines.MATMUL, (matrices(a), matrices(b)), options))
    return product
