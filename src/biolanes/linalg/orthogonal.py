"""QR factorizations and least squares."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import large, plain
from biolanes.linalg.arrays import Array, adjoint, check_choice, matrices, rounding_level, system
from biolanes.linalg.kernels import orthogonal as kernels
from biolanes.linalg.kernels.stacks import LOW_RANK, NOT_CONVERGED
from biolanes.linalg.spectral import svd, svdvals
from biolanes.linalg.stack import Stack


class QRResult(NamedTuple):
    Q: Array
    R: Array


class PivotedQRResult(NamedTuple):
    """a[:, P] = Q @ R."""

    Q: Array
    R: Array
    P: Array


def qr(a: ArrayLike, mode: str = "reduced", *, pivoting: bool = False, **options: Any) -> Any:
    """a = Q @ R, as `numpy.linalg.qr`, with its signs. `mode` is "reduced", "complete", "r" or "raw".

    With `pivoting`, the longest remaining column goes first, and the order of the columns is a further result.
    `method` may also be "tiles", or "tall" for a matrix with many more rows than columns, which may be memory-mapped.
    """
    if mode != "reduced":
        check_choice("mode", mode, ("reduced", "complete", "r", *("raw",) * (not pivoting)))
    methods = ("tiles",) if pivoting or mode == "complete" else () if mode == "raw" else ("tiles", "tall")
    stack = Stack("pivoted_qr" if pivoting else "raw_qr" if mode == "raw" else "qr", (matrices(a),), methods, **options)
    rows, columns = stack.rows, stack.columns
    if stack.method == "lanes" and stack.routine == "qr":
        kept = rows if mode == "complete" else min(rows, columns)
        width = kept * (mode != "r")
        q, r = stack.empty(rows, width), stack.empty(kept, columns)
        stack.launch(kernels.qr, rows * (columns + width) + kept, (q, r), width)
        results: tuple[Array, ...] = (q, r) if width else (r,)
    elif stack.method in methods:
        name = "tall.qr" if stack.method == "tall" else f"factorizations.{stack.routine}"
        results = stack.apply(large.algorithm(name, stack, mode=mode), NOT_CONVERGED, stacked=False)
    elif pivoting:
        results = stack.apply(functools.partial(plain.pivoted_qr, mode), NOT_CONVERGED, stacked=False)
    else:
        results = stack.apply(functools.partial(np.linalg.qr, mode=mode), NOT_CONVERGED)
    stack.finish(*results)
    if mode in ("r", "raw"):
        return results if len(results) > 1 else results[0]
    return PivotedQRResult(*results) if pivoting else QRResult(*results)


class Deferred(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array, which is computed when it is first used."""

    def __init__(self, compute: Callable[[], Array]) -> None:
        self._compute = compute

    @functools.cached_property
    def value(self) -> Array:
        return self._compute()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = _values(options["out"])
        return getattr(ufunc, method)(*_values(inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def __getitem__(self, index: Any) -> Any:
        return self.value[index]

    def __len__(self) -> int:
        return len(self.value)

    def __repr__(self) -> str:
        return repr(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.value,)


def _values(arrays: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(each.value if isinstance(each, Deferred) else each for each in arrays)


class LstsqResult(NamedTuple):
    """`s`, the singular values, may be a `Deferred`."""

    x: Array
    residuals: Array
    rank: Any
    s: Any


def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None, **options: Any) -> LstsqResult:
    """The shortest x that minimises |a @ x - b|, as `numpy.linalg.lstsq`, and also for stacks.

    Args:
        a: (..., m, n). `method="tall"` streams a memory-mapped one.
        b: (..., m) with just a's other axes, or (m,), or (..., m, k).
        rcond: Singular values up to this fraction of the largest count as zero; by default max(m, n) epsilons,
            and in single precision at most 32.

    Returns:
        x, squared residuals, ranks, and singular values, which are computed only when they are used. For a single
        matrix whose rank is low, or which is not tall, the residuals are empty as in NumPy; in a stack they never are.
    """
    a, b = matrices(a), np.asarray(b)
    are_vectors = b.shape == a.shape[:-1]
    a, b, is_vector = system(a, b[..., None] if are_vectors else b)
    stack = Stack("lstsq", (a, b), ("tall",), **options)
    if rcond is None or rcond < 0:
        rcond = rounding_level(stack.real, *((stack.rows, stack.columns) if rcond is None else (1, 1)))
    values: Any
    if stack.method == "lanes":
        x, residuals, rank, values = _in_lanes(stack, rcond)
    elif stack.method == "tall":
        function = large.algorithm("tall.lstsq", stack, rcond=rcond)
        x, residuals, rank, triangles = stack.apply(function, NOT_CONVERGED, stacked=False)
        values = _deferred_values(stack, triangles)
    else:
        function = functools.partial(plain.lstsq, rcond)
        x, residuals, rank, values = stack.apply(function, NOT_CONVERGED, stacked=False)
        stack.finish(values)
    stack.finish(x, residuals, rank)
    if are_vectors or is_vector:
        x, residuals = x[..., 0], residuals[..., 0] if stack.shape else residuals
    if not stack.shape and (0 <= rank < stack.columns or stack.rows <= stack.columns):
        residuals = residuals[:0]
    return LstsqResult(x, residuals, rank[()], values)


def _deferred_values(stack: Stack, triangles: Array) -> Deferred:
    # They come from a factor of our own, since the caller may have changed the matrices by the time they are read.
    stack.finish(triangles)
    return Deferred(functools.partial(svdvals, triangles, errors="nan", threads=stack.threads, device=stack.device))


def _in_lanes(stack: Stack, rcond: float) -> tuple[Array, Array, Array, Deferred]:
    (a, b), sides = stack.operands, stack.sides
    order, length, is_wide = *sorted((stack.rows, stack.columns)), stack.rows < stack.columns
    x, residuals, triangles = (
        stack.empty(stack.columns, sides),
        stack.empty(sides, real=True),
        stack.empty(order, order),
    )
    stack.operands = (a.mT if is_wide else a, b)
    entries = length * (order + sides) + 3 * order + sides
    stack.launch(kernels.least_squares, entries, (x, residuals, triangles), rcond, is_wide)
    rank = np.full(stack.shape, order, np.int32)
    if stack.status is not None and len(low := np.flatnonzero(stack.status == LOW_RANK)):
        results = _by_svd(stack.flat(a)[low], stack.flat(b)[low], rcond, threads=stack.threads, device=stack.device)
        for whole, some in zip((x, residuals, rank), results, strict=True):
            whole.reshape(stack.size, *some.shape[1:])[low] = some
        stack.status[low] = np.where(np.isnan(results[0]).any(axis=(1, 2)), NOT_CONVERGED, 0)
        stack.status = stack.status if stack.status.any() else None
    return x, residuals, rank, _deferred_values(stack, triangles)


def _by_svd(a: Array, b: Array, rcond: float, **options: Any) -> Sequence[Array]:
    u, values, vh = svd(a, full_matrices=False, errors="nan", **options)
    kept = values > rcond * values[:, :1]
    x = adjoint(vh) @ ((adjoint(u) @ b) / np.where(kept, values, np.inf)[..., None])
    with np.errstate(over="ignore"):
        return x, np.square(np.abs(b - a @ x)).sum(axis=1), kept.sum(axis=1)
