"""Square systems: solutions, inverses, determinants, and the factorizations behind them."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import large, plain
from biolanes.linalg.arrays import Array, adjoint, check_choice, inexact_type, matrices, system
from biolanes.linalg.errors import MatrixError
from biolanes.linalg.kernels import systems as kernels
from biolanes.linalg.kernels.stacks import INDEFINITE, SINGULAR
from biolanes.linalg.stack import Stack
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


def solve(a: Any, b: ArrayLike, *, assume: str = "gen", **options: Any) -> Array:
    """x such that a @ x = b, as `numpy.linalg.solve`.

    Args:
        a: (..., n, n), or a `Packed`, `Band` or `Reflectors`, or what `factor` returns.
        b: (n,) or (..., n, k).
        assume: "gen" for LU with partial pivoting. "pos" for Cholesky, which reads only the lower triangle.
        options: Those of every routine (docs/linalg.md). `method` may also be "tiles" or "mixed".
    """
    if isinstance(a, Structured | Factorization):
        return _solve_factored(a, np.asarray(b), options)
    a, b, is_vector = system(matrices(a, square=True), b)
    if definite := assume != "gen":
        check_choice("assume", assume, ("gen", "pos"))
    stack = Stack("solve_definite" if definite else "solve", (a, b), ("tiles", "mixed"), **options)
    order, reason = stack.rows, INDEFINITE if definite else SINGULAR
    if stack.method == "lanes":
        x = stack.empty(order, stack.sides)
        stack.launch(kernels.solve_definite if definite else kernels.solve, order * (order + stack.sides + 1), (x,))
    elif stack.method != "lapack":
        name = "solving.solve_mixed" if stack.method == "mixed" else "solving.solve"
        (x,) = stack.apply(large.algorithm(name, stack, definite=definite), reason, stacked=False, checked=True)
    else:
        (x,) = stack.apply(
            plain.solve_definite if definite else np.linalg.solve, reason, stacked=not definite, checked=True
        )
    stack.finish(x)
    return x[..., 0] if is_vector else x


def _solve_factored(a: Structured | Factorization, b: Array, options: dict[str, Any]) -> Array:
    if b.ndim > 2:
        return np.array([_solve_factored(a, each, options) for each in b])
    stack = Stack("solve", (np.empty((0, 0), a.dtype),), **options)
    try:
        return (a.factor(b.dtype) if isinstance(a, Structured) else a).solve(b)
    except MatrixError:
        if stack.errors == "raise":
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
        a, lower = a.mT if trans in (1, "T") else adjoint(a), not lower
    stack = Stack("solve_triangular", (a, b), **options)
    if stack.method == "lanes":
        x = stack.empty(stack.rows, stack.sides)
        entries = stack.rows * (stack.rows + stack.sides)
        stack.launch(kernels.solve_triangular, entries, (x,), bool(lower), bool(unit_diagonal))
    else:
        function = functools.partial(plain.solve_triangular, lower, unit_diagonal)
        (x,) = stack.apply(function, SINGULAR, stacked=False, checked=True)
    stack.finish(x)
    return x[..., 0] if is_vector else x


def inv(a: ArrayLike, **options: Any) -> Array:
    """The inverse of each matrix, as `numpy.linalg.inv`."""
    stack = Stack("inv", (matrices(a, square=True),), **options)
    if stack.method == "lanes":
        x = stack.empty(stack.rows, stack.rows)
        stack.launch(kernels.invert, stack.rows * (2 * stack.rows + 1), (x,))
    else:
        (x,) = stack.apply(np.linalg.inv, SINGULAR, checked=True)
    stack.finish(x)
    return x


def cholesky(a: ArrayLike, /, *, upper: bool = False, **options: Any) -> Array:
    """L with a = L L*, from the lower triangle; or L* from the upper one. As `numpy.linalg.cholesky`."""
    a = matrices(a, square=True)
    stack = Stack("cholesky", (a.mT if upper else a,), ("tiles",), **options)
    if stack.method == "lanes":
        lower = stack.empty(stack.rows, stack.rows)
        stack.launch(kernels.cholesky, stack.rows**2, (lower,))
    elif stack.method == "tiles":
        (lower,) = stack.apply(large.algorithm("factorizations.cholesky", stack), INDEFINITE, stacked=False)
    else:
        (lower,) = stack.apply(np.linalg.cholesky, INDEFINITE)
    stack.finish(lower)
    return lower.mT if upper else lower


def lu_factor(a: ArrayLike, **options: Any) -> tuple[Array, Array]:
    """L and U in one matrix, and the row that each row was swapped with in turn, as `scipy.linalg.lu_factor`.

    A singular matrix has these too, so it does not fail.
    """
    stack = Stack("lu", (matrices(a),), ("tiles",), **options)
    if stack.method == "lanes":
        steps = min(stack.rows, stack.columns)
        factors, swaps = stack.empty(stack.rows, stack.columns), stack.empty(steps, real=True)
        stack.launch(kernels.lu, stack.rows * stack.columns + steps, (factors, swaps))
        swaps = swaps.astype(np.int32)
    elif stack.method == "tiles":
        factors, swaps = stack.apply(large.algorithm("factorizations.lu", stack), SINGULAR, stacked=False)
        swaps -= 1
    else:
        factors, swaps = stack.apply(plain.lu, SINGULAR, stacked=False)
    stack.finish(factors, swaps)
    return factors, swaps


def lu(a: ArrayLike, *, p_indices: bool = False, **options: Any) -> LUResult:
    """a = p @ l @ u with partial pivoting, as `scipy.linalg.lu`. With `p_indices`, p is such that a = (l @ u)[p]."""
    factors, swaps = lu_factor(a, **options)
    *shape, rows, columns = factors.shape
    steps, failed = min(rows, columns), (swaps < 0).any(axis=-1)
    order = np.tile(np.arange(rows), (failed.size, 1))
    each = np.arange(len(order))
    for k, other in enumerate(swaps.reshape(len(order), steps).T):
        order[each, other], order[:, k] = order[:, k].copy(), order[each, other]
    p = order.argsort().reshape(*shape, rows)
    if not p_indices:
        p = (p[..., None] == np.arange(rows)).astype(factors.real.dtype)
    lower, upper = np.tril(factors[..., :steps], -1), np.triu(factors[..., :steps, :])
    lower[..., range(steps), range(steps)] = 1
    p[failed], lower[failed], upper[failed] = -1 if p_indices else np.nan, np.nan, np.nan
    return LUResult(p, lower, upper)


def ldl(a: ArrayLike, lower: bool = True, hermitian: bool = True, **options: Any) -> LDLResult:
    """a = lu @ d @ lu*, from one triangle, as `scipy.linalg.ldl`; without `hermitian`, a = lu @ d @ lu.T.

    d has blocks of order 1 and 2 on its diagonal, and lu[perm] is triangular. `method` is "tiles" or "lapack".
    """
    a = matrices(a, square=True)
    stack = Stack("ldl", (a if lower else a[..., ::-1, ::-1],), ("tiles",), **options)
    if stack.method == "tiles":
        function = large.algorithm("indefinite.ldl", stack, hermitian=hermitian)
    else:
        function = functools.partial(plain.ldl, hermitian)
    outer, d, order = stack.apply(function, SINGULAR, stacked=False)
    if not lower:
        outer, d, order = outer[..., ::-1, ::-1], d[..., ::-1, ::-1], stack.rows - 1 - order[..., ::-1]
    stack.finish(outer, d, order)
    return LDLResult(outer, d, order)


def _determinants(stack: Stack) -> tuple[Array, Array]:
    """Mantissas, and exponents of two."""
    mantissas, exponents = stack.empty(), stack.empty(real=True)
    stack.launch(kernels.determinant, stack.rows * (stack.rows + 1), (mantissas, exponents))
    return mantissas, exponents


def det(a: ArrayLike, **options: Any) -> Any:
    """The determinant of each matrix, as `numpy.linalg.det`. A singular matrix gives 0, and does not fail."""
    stack = Stack("det", (matrices(a, square=True),), **options)
    if stack.method == "lanes":
        values, exponents = _determinants(stack)
        parts = values[..., None].view(stack.real)
        np.ldexp(parts, exponents.astype(np.int32)[..., None], out=parts)
    else:
        (values,) = stack.apply(np.linalg.det, SINGULAR)
    stack.finish(values)
    return values[()]


def slogdet(a: ArrayLike, **options: Any) -> SlogdetResult:
    """The sign and the logarithm of the magnitude of each determinant, as `numpy.linalg.slogdet`."""
    stack = Stack("det", (matrices(a, square=True),), **options)
    if stack.method == "lanes":
        mantissas, exponents = _determinants(stack)
        with np.errstate(divide="ignore", invalid="ignore"):
            # Halving a mantissa near 2 keeps the logarithm of a determinant just below 1 from cancelling.
            sizes = np.abs(mantissas)
            high = sizes > 1.5
            logarithms = np.asarray(np.log(np.where(high, sizes / 2, sizes)) + (exponents + high) * 0.6931471805599453)
            signs = np.asarray(np.sign(mantissas))
    else:
        signs, logarithms = stack.apply(np.linalg.slogdet, SINGULAR)
    stack.finish(signs, logarithms)
    return SlogdetResult(signs[()], logarithms[()])


def matmul(x1: ArrayLike, x2: ArrayLike, /, **options: Any) -> Array:
    """x1 @ x2, as `numpy.linalg.matmul`. NaN and infinity pass through; nothing fails.

    With `strassen=True`, large products use Strassen-Winograd, whose error is bounded only in norm.
    """
    a, b = np.asarray(x1), np.asarray(x2)
    if a.ndim < 2 or b.ndim < 2 or a.dtype.char not in "fdFD" or a.shape[-1] != b.shape[-2] or a.dtype != b.dtype:
        return np.matmul(a, b)
    stack = Stack("matmul", (matrices(a), matrices(b)), ("strassen",), **options)
    if stack.coarse and stack.method != "lanes":
        return stack.coarse.multiply(stack)
    if stack.method == "lapack":
        return np.matmul(a, b)
    c = stack.empty(stack.rows, stack.sides)
    if stack.method == "lanes":
        stack.launch(kernels.multiply, stack.rows * stack.columns + (stack.rows + stack.columns) * stack.sides, (c,))
    else:
        for operands in zip(*map(stack.flat, (*stack.operands, c)), strict=True):
            large.algorithm("blas.matmul", stack)(*operands)
    return c
