"""QR factorizations and least squares."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import dispatch, originals, routines
from biolanes.linalg.api.spectral import svdvals
from biolanes.linalg.arrays import Array, check_choice, matrices, system, wrapped
from biolanes.linalg.errors import MatrixError
from biolanes.linalg.gpu.exchange import takes_gpu_arrays
from biolanes.linalg.gpu.memory import as_array, to_host
from biolanes.linalg.stack import Results, Stack

_EPSILON = 2.0**-52


class QRResult(NamedTuple):
    Q: Array
    R: Array


class PivotedQRResult(NamedTuple):
    """a[:, P] = Q @ R."""

    Q: Array
    R: Array
    P: Array


@takes_gpu_arrays
def qr(a: ArrayLike, mode: str = "reduced", *, pivoting: bool = False, **options: Any) -> Any:
    """a = Q @ R, as `numpy.linalg.qr`, with its signs. `mode` is "reduced", "complete", "r" or "raw".

    With `pivoting`, the longest remaining column goes first, and the order of the columns is a further result.
    `method` may also be "rows", "tiles", or "tall" for many more rows than columns, which may be memory-mapped.
    """
    if mode in ("full", "f", "economic", "e") and not pivoting:  # NumPy warns that these are deprecated
        return originals.qr(to_host(a), mode)  # type: ignore[call-overload]
    check_choice("mode", mode, ("reduced", "complete", "r") if pivoting else ("reduced", "complete", "r", "raw"))
    routine = routines.PIVOTED_QR if pivoting else routines.RAW_QR if mode == "raw" else routines.QR
    stack = dispatch.prepare(routine, (matrices(a),), options, without="tall" if mode == "complete" else "")
    results = dispatch.run(stack, mode=mode)
    if mode != "raw":
        results = tuple(each if each.dtype.kind == "i" else wrapped(a, each) for each in results)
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
        if name.startswith("_") and name != "__array_wrap__":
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


@takes_gpu_arrays
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None, **options: Any) -> LstsqResult:
    """The shortest x that minimises |a @ x - b|, as `numpy.linalg.lstsq`, and also for stacks.

    Args:
        a: (..., m, n). `method="tall"` streams a memory-mapped one.
        b: (..., m) with just a's other axes, or (m,), or (..., m, k).
        rcond: Singular values up to this fraction of the largest count as zero; by default max(m, n) epsilons of
            double precision, whatever the type.

    Returns:
        x, squared residuals, ranks, and singular values, which may be computed only when they are used. For a
        single matrix whose rank is low, or which is not tall, the residuals are empty as in NumPy; in a stack never.
    """
    a = matrices(a)
    given = as_array(b)
    are_vectors = given.shape == a.shape[:-1]
    a, sides, _ = system(a, given[..., None] if are_vectors else given)
    stack = dispatch.prepare(routines.LSTSQ, (a, sides), options)
    if rcond is None:
        rcond = stack.length * _EPSILON
    elif not 0 < rcond < 1:  # LAPACK, and so NumPy, takes its own epsilon in place of such a value
        rcond = _EPSILON / 2
    values: Any
    x, residuals, rank, values = _least_squares(stack, float(rcond))
    if values.ndim > rank.ndim + 1:
        # The method gave triangles that have the singular values. Unlike a, they can't change before they are read.
        compute = functools.partial(svdvals, values, errors="nan", **dispatch.placement(options))
        values = compute() if stack.home else Deferred(compute)
    if are_vectors or given.ndim == 1:
        x = x[..., 0]
        residuals = residuals[..., 0] if rank.ndim else residuals
    if not rank.ndim:
        rank = rank[()]
        if a.shape[0] <= a.shape[1] or 0 <= rank < a.shape[1]:
            residuals = residuals[:0]
    return LstsqResult(wrapped(b, x), wrapped(b, residuals), rank, values)


def _least_squares(stack: Stack, rcond: float) -> Results:
    """One matrix with a stack of right-hand sides is factored only once."""
    if dispatch.shares_one_matrix(stack):
        with contextlib.suppress(MatrixError):  # solving them as a stack then names those that failed
            x, residuals, rank, values = dispatch.run(dispatch.side_by_side(stack), rcond=rcond)
            values = svdvals(values) if values.ndim == 2 else values
            return (
                dispatch.restacked(stack, x),
                residuals.reshape(*stack.shape, stack.sides),
                np.full(stack.shape, rank),
                np.tile(values, (*stack.shape, 1)),
            )
    return dispatch.run(stack, rcond=rcond)
