"""Changes of low rank to a Cholesky factor."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg.arrays import Array, matrices, system
from biolanes.linalg.batched.kernels.updating import change_factor
from biolanes.linalg.dispatch import Stack
from biolanes.linalg.replay import replayed


def _changed(routine: str, factor: ArrayLike, x: ArrayLike, upper: bool, options: dict[str, Any]) -> Array:
    factor = matrices(factor, square=True)
    stack = Stack(
        routine, system(factor.mT if upper else factor, np.asarray(x).conj() if upper else x)[:2], ("rows",), **options
    )
    if stack.method != "lanes":
        stack.method = "rows"  # LAPACK has no such routine
    columns = stack.empty(stack.rows, stack.rows)
    entries = stack.rows**2 + (stack.rows + 16 * (stack.method == "rows")) * stack.sides  # there, each side is a row
    stack.launch(change_factor, entries, (columns,), routine == "cholesky_update")
    stack.finish(columns)
    return columns if upper else columns.mT


@replayed(2)
def cholesky_update(factor: ArrayLike, x: ArrayLike, *, upper: bool = False, **options: Any) -> Array:
    """From a's Cholesky factor, (..., n, n), that of a + x @ x*, in O(n^2 k). x is (n,) or (..., n, k)."""
    return _changed("cholesky_update", factor, x, upper, options)


@replayed(2)
def cholesky_downdate(factor: ArrayLike, x: ArrayLike, *, upper: bool = False, **options: Any) -> Array:
    """Like `cholesky_update`, for a - x @ x*. A matrix fails if that is not positive definite."""
    return _changed("cholesky_downdate", factor, x, upper, options)
