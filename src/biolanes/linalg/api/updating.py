"""Changes of low rank to a Cholesky factor."""

from typing import Any

from numpy.typing import ArrayLike

from biolanes.linalg import dispatch, routines
from biolanes.linalg.arrays import Array, matrices, system, transposed
from biolanes.linalg.gpu.exchange import takes_gpu_arrays
from biolanes.linalg.gpu.memory import conjugated


@takes_gpu_arrays
def cholesky_update(factor: ArrayLike, x: ArrayLike, *, upper: bool = False, **options: Any) -> Array:
    """From a's Cholesky factor, (..., n, n), that of a + x @ x*, in O(n^2 k). x is (n,) or (..., n, k)."""
    return _changed(factor, x, upper, options, adds=True)


@takes_gpu_arrays
def cholesky_downdate(factor: ArrayLike, x: ArrayLike, *, upper: bool = False, **options: Any) -> Array:
    """Like `cholesky_update`, for a - x @ x*. A matrix fails if that is not positive definite."""
    return _changed(factor, x, upper, options, adds=False)


def _changed(factor: ArrayLike, x: ArrayLike, upper: bool, options: dict[str, Any], adds: bool) -> Array:
    factor = matrices(factor, square=True)
    if upper:  # its transpose is the lower factor of the conjugate matrix
        factor = transposed(factor)
    factor, x, _ = system(factor, x)
    x = conjugated(x) if upper else x
    routine = routines.CHOLESKY_UPDATE if adds else routines.CHOLESKY_DOWNDATE
    (columns,) = dispatch.run(dispatch.prepare(routine, (factor, x), options), adds=adds)
    return columns if upper else transposed(columns)
