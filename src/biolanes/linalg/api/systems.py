"""Square systems: solutions, inverses, determinants, and the factorizations behind them."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.errors import InputError
from biolanes.linalg import dispatch, routines
from biolanes.linalg.arrays import Array, adjoint, check_choice, inexact_type, matrices, system, transposed, wrapped
from biolanes.linalg.errors import MatrixError, ShapeError
from biolanes.linalg.gpu.exchange import takes_gpu_arrays
from biolanes.linalg.gpu.memory import conjugated, to_host
from biolanes.linalg.stack import Routine
from biolanes.linalg.structure import Factorization, Structured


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


@takes_gpu_arrays
def solve(a: Any, b: ArrayLike, *, assume: str = "gen", **options: Any) -> Array:
    """x such that a @ x = b, as `numpy.linalg.solve`.

    Args:
        a: (..., n, n), or a `Packed`, `Band` or `Reflectors`, or what `factor` returns.
        b: (n,) or (..., n, k).
        assume: "gen" for LU with partial pivoting. "pos" for Cholesky, which reads only the lower triangle.
        options: Those of every routine (docs/linalg.md). `method` may also be "rows", "strips", "tiles" or "mixed".
    """
    if isinstance(a, Structured | Factorization):
        return _solve_factored(a, np.asarray(to_host(b)), options)
    check_choice("assume", assume, ("gen", "pos"))
    return _solved(routines.SOLVE if assume == "gen" else routines.SOLVE_DEFINITE, matrices(a, square=True), b, options)


def _solved(routine: Routine, a: Array, b: Any, options: dict[str, Any], *more: Array, **settings: Any) -> Any:
    """The solution, in the form of `b`. One matrix with a stack of right-hand sides is factored only once."""
    a, sides, is_vector = system(a, b)
    stack = dispatch.prepare(routine, (a, sides, *[each.astype(a.real.dtype) for each in more]), options)
    if dispatch.shares_one_matrix(stack):
        with contextlib.suppress(MatrixError):  # solving them as a stack then names those that failed
            (x,) = dispatch.run(dispatch.side_by_side(stack), **settings)
            return wrapped(b, dispatch.restacked(stack, x))
    (x,) = dispatch.run(stack, **settings)
    return wrapped(b, x[..., 0] if is_vector else x)


def _solve_factored(a: Structured | Factorization, b: Array, options: dict[str, Any]) -> Array:
    if b.ndim > 2:
        return np.array([_solve_factored(a, each, options) for each in b])
    errors = dispatch.checked_options(options).errors if options else "raise"
    try:
        return a.solve(b)
    except MatrixError:
        if errors == "raise":
            raise
        return np.full(b.shape, np.nan, inexact_type(a.dtype, b.dtype))


@takes_gpu_arrays
def solve_triangular(
    a: ArrayLike, b: ArrayLike, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False, **options: Any
) -> Array:
    """x such that a @ x = b, from one triangle of a, as `scipy.linalg.solve_triangular`.

    `trans` is 0 or "N" for that, 1 or "T" for a's transpose, and 2 or "C" for its conjugate transpose.
    """
    check_choice("trans", trans, (0, 1, 2, "N", "T", "C"))
    a = matrices(a, square=True)
    if trans not in (0, "N"):
        a = transposed(a) if trans in (1, "T") else adjoint(a)
        lower = not lower
    return _solved(routines.SOLVE_TRIANGULAR, a, b, options, lower=bool(lower), unit=bool(unit_diagonal))


@takes_gpu_arrays
def lu_solve(lu_and_piv: tuple[ArrayLike, ArrayLike], b: ArrayLike, trans: int = 0, **options: Any) -> Array:
    """x such that a @ x = b, from what `lu_factor` gave for a, as `scipy.linalg.lu_solve`.

    `trans` is 0 for that, 1 for a's transpose, and 2 for its conjugate transpose.
    """
    check_choice("trans", trans, (0, 1, 2))
    factors = matrices(lu_and_piv[0], square=True)
    swaps = np.asarray(to_host(lu_and_piv[1]))
    if swaps.shape[-1:] != factors.shape[-1:] or swaps.dtype.kind not in "iu":
        raise ShapeError(f"the pivots must be {factors.shape[-1]} whole numbers for each matrix, not {swaps.shape}")
    if swaps.max(initial=-1) >= swaps.shape[-1] or swaps.min(initial=0) < -1:
        raise InputError("a pivot is not the number of a row; they count from 0, as `lu_factor` gives them")
    rows = np.maximum(swaps, 0)[..., None]  # a matrix that failed has -1, and factors of NaN
    return _solved(
        routines.LU_SOLVE, conjugated(factors) if trans == 2 else factors, b, options, rows, transposed=trans > 0
    )


@takes_gpu_arrays
def cho_factor(a: ArrayLike, lower: bool = False, **options: Any) -> tuple[Array, bool]:
    """The Cholesky factor from one triangle, and `lower`, as `scipy.linalg.cho_factor`. The other triangle is zero."""
    return cholesky(a, upper=not lower, **options), lower


@takes_gpu_arrays
def cho_solve(c_and_lower: tuple[ArrayLike, Any], b: ArrayLike, **options: Any) -> Array:
    """x such that a @ x = b, from a's Cholesky factor and whether it is the lower one, as `scipy.linalg.cho_solve`."""
    factor = matrices(c_and_lower[0], square=True)
    is_lower = np.all(to_host(c_and_lower[1]))  # for a stack, SciPy's `cho_factor` repeats it
    return _solved(routines.CHO_SOLVE, factor if is_lower else adjoint(factor), b, options)


@takes_gpu_arrays
def inv(a: ArrayLike, **options: Any) -> Array:
    """The inverse of each matrix, as `numpy.linalg.inv`."""
    (inverse,) = dispatch.run(dispatch.prepare(routines.INV, (matrices(a, square=True),), options))
    return wrapped(a, inverse)


@takes_gpu_arrays
def cholesky(a: ArrayLike, /, *, upper: bool = False, **options: Any) -> Array:
    """L with a = L L*, from the lower triangle; or L* from the upper one. As `numpy.linalg.cholesky`."""
    square = matrices(a, square=True)
    (lower,) = dispatch.run(dispatch.prepare(routines.CHOLESKY, (transposed(square) if upper else square,), options))
    return wrapped(a, transposed(lower) if upper else lower)


@takes_gpu_arrays
def lu_factor(a: ArrayLike, **options: Any) -> tuple[Array, Array]:
    """L and U in one matrix, and the row that each row was swapped with in turn, as `scipy.linalg.lu_factor`.

    A singular matrix has these too, so it does not fail.
    """
    factors, swaps = dispatch.run(dispatch.prepare(routines.LU, (matrices(a),), options))
    return factors, swaps


@takes_gpu_arrays
def lu(a: ArrayLike, *, p_indices: bool = False, **options: Any) -> LUResult:
    """a = p @ l @ u with partial pivoting, as `scipy.linalg.lu`. With `p_indices`, p is such that a = (l @ u)[p]."""
    return LUResult(*dispatch.run(dispatch.prepare(routines.UNPACKED_LU, (matrices(a),), options), p_indices=p_indices))


@takes_gpu_arrays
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


@takes_gpu_arrays
def det(a: ArrayLike, **options: Any) -> Any:
    """The determinant of each matrix, as `numpy.linalg.det`. A singular matrix gives 0, and does not fail."""
    (values,) = dispatch.run(dispatch.prepare(routines.DET, (matrices(a, square=True),), options), logarithms=False)
    return values[()]


@takes_gpu_arrays
def slogdet(a: ArrayLike, **options: Any) -> SlogdetResult:
    """The sign and the logarithm of the magnitude of each determinant, as `numpy.linalg.slogdet`."""
    stack = dispatch.prepare(routines.DET, (matrices(a, square=True),), options)
    signs, logarithms = dispatch.run(stack, logarithms=True)
    return SlogdetResult(signs[()], logarithms[()])
