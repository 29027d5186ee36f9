"""QR factorizations and least squares."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import plain
from biolanes.linalg import tiled as large
from biolanes.linalg.api.spectral import svd, svdvals
from biolanes.linalg.arrays import Array, adjoint, check_choice, matrices, rounding_level, squared_lengths, system
from biolanes.linalg.batched.kernels import orthogonal as kernels
from biolanes.linalg.batched.kernels.stacks import LOW_RANK, NOT_CONVERGED
from biolanes.linalg.dispatch import Stack
from biolanes.linalg.replay import replayed


class QRResult(NamedTuple):
    Q: Array
    R: Array


class PivotedQRResult(NamedTuple):
    """a[:, P] = Q @ R."""

    Q: Array
    R: Array
    P: Array


@replayed(1)
def qr(a: ArrayLike, mode: str = "reduced", *, pivoting: bool = False, **options: Any) -> Any:
    """a = Q @ R, as `numpy.linalg.qr`, with its signs. `mode` is "reduced", "complete", "r" or "raw".

    With `pivoting`, the longest remaining column goes first, and the order of the columns is a further result.
    `method` may also be "rows", "tiles", or "tall" for many more rows than columns, which may be memory-mapped.
    """
    if mode != "reduced":
        check_choice("mode", mode, ("reduced", "complete", "r", *("raw",) * (not pivoting)))
    methods = ("tiles",) if pivoting else () if mode == "raw" else ("rows", "tiles", "tall")[: 2 + (mode != "complete")]
    stack = Stack("pivoted_qr" if pivoting else "raw_qr" if mode == "raw" else "qr", (matrices(a),), methods, **options)
    rows = stack.rows
    columns = stack.columns
    if stack.in_kernel and mode != "raw":
        kept = rows if mode == "complete" else min(rows, columns)
        width = kept * (mode != "r")
        q = stack.empty(rows, width)
        r = stack.empty(kept, columns)
        order = stack.empty(columns * pivoting, dtype=np.int32)
        extra = ((np.empty(0, stack.real), 0, 0, 0), 0) if stack.method == "rows" else ()  # no further columns
        stack.launch(kernels.qr, rows * (columns + width) + kept + 2 * columns * pivoting, (q, r, order), width, *extra)
        results: tuple[Array, ...] = (q, r, order)[not width : 2 + pivoting]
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
    a = matrices(a)
    b = np.asarray(b)
    are_vectors = b.shape == a.shape[:-1]
    values: Any
    x, residuals, rank, values = _least_squares(a, b, are_vectors, rcond, **options)
    if values.ndim > rank.ndim + 1:
        # They come from a factor of our own, since the caller may have changed the matrices by the time they are read.
        shared = {name: options[name] for name in ("threads", "device") if name in options}
        values = Deferred(functools.partial(svdvals, values, errors="nan", **shared))
    if are_vectors or b.ndim == 1:
        x = x[..., 0]
        residuals = residuals[..., 0] if rank.ndim else residuals
    if not rank.ndim:
        rank = rank[()]
        if a.shape[0] <= a.shape[1] or 0 <= rank < a.shape[1]:
            residuals = residuals[:0]
    return LstsqResult(x, residuals, rank, values)


@replayed(2)
def _least_squares(a: Array, b: Array, are_vectors: bool, rcond: float | None, **options: Any) -> tuple[Array, ...]:
    """x, the residuals, the ranks, and the singular values or triangles that have them."""
    stack = Stack("lstsq", system(a, b[..., None] if are_vectors else b)[:2], ("rows", "tiles", "tall"), **options)
    if rcond is None or rcond < 0:
        rcond = rounding_level(stack.real, *((stack.rows, stack.columns) if rcond is None else (1, 1)))
    if stack.in_kernel:
        results = _in_kernel(stack, rcond)
    elif stack.method != "lapack":
        name = "tall.lstsq" if stack.method == "tall" else "least_squares.lstsq"
        results = stack.apply(large.algorithm(name, stack, rcond=rcond), NOT_CONVERGED, stacked=False)
    else:
        results = stack.apply(functools.partial(plain.lstsq, rcond), NOT_CONVERGED, stacked=False)
    stack.finish(*results)
    return results


def _in_kernel(stack: Stack, rcond: float) -> tuple[Array, ...]:
    (a, b) = stack.operands
    sides = stack.sides
    order, length, is_wide = *sorted((stack.rows, stack.columns)), stack.rows < stack.columns
    x = stack.empty(stack.columns, sides)
    residuals = stack.empty(sides, dtype=stack.real)
    triangles = stack.empty(order, order)
    rank = np.full(stack.shape, order, np.int32)
    stack.operands = (a.mT if is_wide else a, b)
    entries = length * (order + sides) + 3 * order + sides + order * (order + sides) * (stack.method == "rows")
    stack.launch(kernels.least_squares, entries, (x, residuals, triangles), rcond, is_wide)
    if stack.status is not None and len(low := np.flatnonzero(stack.status == LOW_RANK)):
        results = _by_svd(stack.flat(a)[low], stack.flat(b)[low], rcond, threads=stack.threads, device=stack.device)
        for whole, some in zip((x, residuals, rank), results, strict=True):
            whole.reshape(stack.size, *some.shape[1:])[low] = some
        stack.status[low] = np.where(np.isnan(results[0]).any(axis=(1, 2)), NOT_CONVERGED, 0)
        stack.status = stack.status if stack.status.any() else None
    return x, residuals, rank, triangles


def _by_svd(a: Array, b: Array, rcond: float, **options: Any) -> Sequence[Array]:
    u, values, vh = svd(a, full_matrices=False, errors="nan", **options)
    kept = values > rcond * values[:, :1]
    x = adjoint(vh) @ ((adjoint(u) @ b) / np.where(kept, values, np.inf)[..., None])
    return x, squared_lengths(b - a @ x), kept.sum(axis=1)
