"""QR factorizations and least squares."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import dispatch, routines
from biolanes.linalg.api.spectral import svd, svdvals
from biolanes.linalg.arrays import Array, adjoint, check_choice, matrices, rounding_level, squared_lengths, system
from biolanes.linalg.errors import LOW_RANK, NOT_CONVERGED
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
    `method` may also be "rows", "tiles", or "tall" for many more rows than columns, which may be memory-mapped.
    """
    check_choice("mode", mode, ("reduced", "complete", "r") if pivoting else ("reduced", "complete", "r", "raw"))
    routine = routines.PIVOTED_QR if pivoting else routines.RAW_QR if mode == "raw" else routines.QR
    stack = dispatch.prepare(routine, (matrices(a),), options, without="tall" if mode == "complete" else "")
    results = dispatch.run(stack, mode=mode)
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
    a, sides, _ = system(a, b[..., None] if are_vectors else b)
    stack = dispatch.prepare(routines.LSTSQ, (a, sides), options)
    if rcond is None:
        rcond = rounding_level(stack.real, stack.rows, stack.columns)
    elif rcond < 0:  # as in NumPy, this asks for one epsilon
        rcond = rounding_level(stack.real, 1, 1)
    values: Any
    x, residuals, rank, values = dispatch.compute(stack, rcond=float(rcond))
    _solve_those_of_low_rank(stack, rcond, x, residuals, rank)
    stack.finish(x, residuals, rank, values)
    if values.ndim > rank.ndim + 1:
        # The method gave triangles that have the singular values. Unlike a, they can't change before they are read.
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


def _solve_those_of_low_rank(stack: Stack, rcond: float, x: Array, residuals: Array, rank: Array) -> None:
    """Solves by the SVD the problems that a kernel has marked LOW_RANK, and puts their results in place."""
    if stack.status is None or not len(low := np.flatnonzero(stack.status == LOW_RANK)):
        return
    a, b = (stack.flat(operand)[low] for operand in stack.operands)
    options = stack.options
    u, values, vh = svd(a, full_matrices=False, errors="nan", threads=options.threads, device=options.device)
    kept = values > rcond * values[:, :1]
    solutions = adjoint(vh) @ ((adjoint(u) @ b) / np.where(kept, values, np.inf)[..., None])
    stack.flat(x)[low] = solutions
    residuals.reshape(stack.size, stack.sides)[low] = squared_lengths(b - a @ solutions)
    rank.reshape(stack.size)[low] = kept.sum(axis=1)
    stack.status[low] = np.where(np.isnan(solutions).any(axis=(1, 2)), NOT_CONVERGED, 0)
    stack.record(stack.status)
