"""Square systems: solutions, inverses, determinants, and the factorizations behind them."""

import contextlib
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import plain
from biolanes.linalg import tiled as large
from biolanes.linalg.arrays import Array, adjoint, check_choice, inexact_type, matrices, system
from biolanes.linalg.batched.kernels import systems as kernels
from biolanes.linalg.batched.kernels import unpacking
from biolanes.linalg.batched.kernels.stacks import INDEFINITE, SINGULAR
from biolanes.linalg.dispatch import Stack
from biolanes.linalg.errors import MatrixError
from biolanes.linalg.replay import replayed
from biolanes.linalg.structure import Factorization, Structured

_MODULES = {"tiles": "factorizations", "strips": "strips"}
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


@replayed(2)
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
    if definite := assume != "gen":
        check_choice("assume", assume, ("gen", "pos"))
    stack = Stack("solve_definite" if definite else "solve", (a, b), ("rows", "tiles", "strips", "mixed"), **options)
    if a.ndim == 2 and stack.size > 1 and not (stack.method == "lanes" or stack.coarse or "method" in options):
        with contextlib.suppress(MatrixError):  # the stack then finds which
            return _solve_side_by_side(a, b, assume, stack)
    order = stack.rows
    reason = INDEFINITE if definite else SINGULAR
    if stack.in_kernel:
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


def _solve_side_by_side(a: Array, b: Array, assume: str, stack: Stack) -> Array:
    """One matrix with a stack of right-hand sides is factored once."""
    sides = np.moveaxis(b, -2, 0)
    x = solve(
        a, sides.reshape(len(a), stack.size * stack.sides), assume=assume, threads=stack.threads, device=stack.device
    )
    return np.ascontiguousarray(np.moveaxis(x.reshape(sides.shape), 0, -2))


def _solve_factored(a: Structured | Factorization, b: Array, options: dict[str, Any]) -> Array:
    if b.ndim > 2:
        return np.array([_solve_factored(a, each, options) for each in b])
    if options:
        Stack("solve", (np.empty((0, 0), a.dtype),), **options)  # checks them
    try:
        return a.solve(b, **options) if isinstance(a, Structured) else a.solve(b)
    except MatrixError:
        if options.get("errors") != "nan":
            raise
        return np.full(b.shape, np.nan, inexact_type(a.dtype, b.dtype))


@replayed(2)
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
    stack = Stack("solve_triangular", (a, b), ("rows",), **options)
    if stack.in_kernel:
        x = stack.empty(stack.rows, stack.sides)
        entries = stack.rows * (stack.rows + stack.sides)
        stack.launch(kernels.solve_triangular, entries, (x,), bool(lower), bool(unit_diagonal))
    else:
        function = functools.partial(plain.solve_triangular, lower, unit_diagonal)
        (x,) = stack.apply(function, SINGULAR, stacked=False, checked=True)
    stack.finish(x)
    return x[..., 0] if is_vector else x


@replayed(1)
def inv(a: ArrayLike, **options: Any) -> Array:
    """The inverse of each matrix, as `numpy.linalg.inv`."""
    stack = Stack("inv", (matrices(a, square=True),), ("rows", "strips"), **options)
    if stack.in_kernel:
        x = stack.empty(stack.rows, stack.rows)
        stack.launch(kernels.invert, stack.rows * (2 * stack.rows + 1), (x,))
    elif stack.method == "strips":
        (x,) = stack.apply(large.algorithm("strips.invert", stack), SINGULAR, stacked=False, checked=True)
    else:
        (x,) = stack.apply(np.linalg.inv, SINGULAR, checked=True)
    stack.finish(x)
    return x


@replayed(1)
def cholesky(a: ArrayLike, /, *, upper: bool = False, **options: Any) -> Array:
    """L with a = L L*, from the lower triangle; or L* from the upper one. As `numpy.linalg.cholesky`."""
    a = matrices(a, square=True)
    stack = Stack("cholesky", (a.mT if upper else a,), ("rows", "tiles", "strips"), **options)
    if stack.in_kernel:
        lower = stack.empty(stack.rows, stack.rows)
        stack.launch(kernels.cholesky, stack.rows**2, (lower,))
    elif stack.method in _MODULES:
        (lower,) = stack.apply(large.algorithm(f"{_MODULES[stack.method]}.cholesky", stack), INDEFINITE, stacked=False)
    else:
        (lower,) = stack.apply(np.linalg.cholesky, INDEFINITE)
    stack.finish(lower)
    return lower.mT if upper else lower


@replayed(1)
def lu_factor(a: ArrayLike, **options: Any) -> tuple[Array, Array]:
    """L and U in one matrix, and the row that each row was swapped with in turn, as `scipy.linalg.lu_factor`.

    A singular matrix has these too, so it does not fail.
    """
    return _eliminated(a, options)[1:]


def _eliminated(a: ArrayLike, options: dict[str, Any]) -> tuple[Stack, Array, Array]:
    stack = Stack("lu", (matrices(a),), ("rows", "tiles", "strips"), **options)
    if stack.in_kernel:
        steps = min(stack.rows, stack.columns)
        factors = stack.empty(stack.rows, stack.columns)
        swaps = stack.empty(steps, dtype=np.int32)
        stack.launch(kernels.lu, stack.rows * stack.columns + steps, (factors, swaps))
    elif stack.method in _MODULES:
        factors, swaps = stack.apply(large.algorithm(f"{_MODULES[stack.method]}.lu", stack), SINGULAR, stacked=False)
        swaps -= 1
    else:
        factors, swaps = stack.apply(plain.lu, SINGULAR, stacked=False)
    stack.finish(factors, swaps)
    return stack, factors, swaps


@replayed(1)
def lu(a: ArrayLike, *, p_indices: bool = False, **options: Any) -> LUResult:
    """a = p @ l @ u with partial pivoting, as `scipy.linalg.lu`. With `p_indices`, p is such that a = (l @ u)[p]."""
    stack, factors, swaps = _eliminated(a, options)
    size = stack.size
    rows = stack.rows
    columns = stack.columns
    steps = swaps.shape[-1]
    is_turned = not factors.flags.c_contiguous and factors.mT.flags.c_contiguous  # as LAPACK leaves it
    lower, upper = (
        stack.empty(*shape[::-1]).mT if is_turned else stack.empty(*shape)
        for shape in ((rows, steps), (steps, columns))
    )
    places = stack.empty(rows, dtype=np.int64)
    p = stack.empty(rows * (not p_indices), rows, dtype=stack.real)
    factors, *triangles = (stack.flat(each.mT if is_turned else each) for each in (factors, lower, upper))
    stack.follow_with(
        unpacking.unpack_lu,
        np.ascontiguousarray(factors),
        swaps.reshape(size, steps),
        is_turned,
        *(triangles[::-1] if is_turned else triangles),
        places.reshape(size, rows),
        stack.flat(p),
    )
    results = LUResult(places if p_indices else p, lower, upper)
    stack.finish(*results)
    return results


def ldl(a: ArrayLike, lower: bool = True, hermitian: bool = True, **options: Any) -> LDLResult:
    """a = lu @ d @ lu*, from one triangle, as `scipy.linalg.ldl`; without `hermitian`, a = lu @ d @ lu.T.

    d has blocks of order 1 and 2 on its diagonal, and lu[perm] is triangular. `method` is "tiles" or "lapack".
    """
    a = matrices(a, square=True)
    stack = Stack("ldl", (a if lower else a[..., ::-1, ::-1],), ("tiles",), **options)
    if stack.method == "tiles":
        function = large.algorithm("indefinite.ldl", stack, hermitian=hermitian)
        outer, d, order = stack.apply(function, SINGULAR, stacked=False)
    else:
        columns, pivots = stack.apply(functools.partial(plain.ldl, hermitian), SINGULAR, stacked=False)
        turned = np.zeros(columns.shape, a.dtype)
        d = np.zeros(columns.shape, a.dtype)
        order = np.empty(pivots.shape, np.int64)
        rows = stack.size, stack.rows
        packed = (stack.flat(columns), pivots.reshape(rows))
        unpacked = (stack.flat(turned), stack.flat(d))
        stack.follow_with(unpacking.unpack_ldl, *packed, bool(hermitian), *unpacked, order.reshape(rows))
        outer = turned.mT
    if not lower:
        outer = outer[..., ::-1, ::-1]
        d = d[..., ::-1, ::-1]
        order = stack.rows - 1 - order[..., ::-1]
    stack.finish(outer, d, order)
    return LDLResult(outer, d, order)


@replayed(1)
def _determinants(a: ArrayLike, logarithms: bool, **options: Any) -> Any:
    stack = Stack("det", (matrices(a, square=True),), ("rows", "strips"), **options)
    if stack.in_kernel:
        results: tuple[Array, ...] = stack.empty(), stack.empty(*() if logarithms else (0,), dtype=stack.real)
        stack.launch(kernels.determinant, stack.rows * (stack.rows + 1), results)
    elif stack.method == "strips":
        function = large.algorithm("strips.determinant", stack, logarithms=logarithms)
        results = stack.apply(function, SINGULAR, stacked=False)
    else:
        results = stack.apply(np.linalg.slogdet if logarithms else np.linalg.det, SINGULAR)
    stack.finish(*results)
    return results if logarithms else results[0]


def det(a: ArrayLike, **options: Any) -> Any:
    """The determinant of each matrix, as `numpy.linalg.det`. A singular matrix gives 0, and does not fail."""
    return _determinants(a, False, **options)[()]


def slogdet(a: ArrayLike, **options: Any) -> SlogdetResult:
    """The sign and the logarithm of the magnitude of each determinant, as `numpy.linalg.slogdet`."""
    signs, logarithms = _determinants(a, True, **options)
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
    return _product(a, b, **options)


@replayed(2)
def _product(a: Array, b: Array, **options: Any) -> Array:
    stack = Stack("matmul", (matrices(a), matrices(b)), ("strassen",), **options)
    if stack.coarse and not stack.in_kernel:
        return stack.coarse.multiply(stack)
    if stack.method == "lapack":
        return np.matmul(a, b)
    c = stack.empty(stack.rows, stack.sides)
    if stack.in_kernel:
        stack.launch(kernels.multiply, stack.rows * stack.columns + (stack.rows + stack.columns) * stack.sides, (c,))
    else:
        for operands in zip(*map(stack.flat, (*stack.operands, c)), strict=True):
            large.algorithm("blas.matmul", stack)(*operands)
    return c
