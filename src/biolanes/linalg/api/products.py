"""Products of matrices, and the exponential."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from biolanes.linalg import dispatch, routines
from biolanes.linalg.arrays import Array, matrices

_FEWEST_PRODUCTS = 256
"""With fewer matrices, NumPy's product is done before another method could gain."""


def matmul(x1: ArrayLike, x2: ArrayLike, /, **options: Any) -> Array:
    """x1 @ x2, as `numpy.linalg.matmul`. NaN and infinity pass through; nothing fails.

    With `strassen=True`, large products use Strassen-Winograd, whose error is bounded only in norm.
    """
    if not options and (type(x1) is not np.ndarray or type(x2) is not np.ndarray or _are_few(x1, x2)):
        return np.matmul(x1, x2)
    a = np.asarray(x1)
    b = np.asarray(x2)
    if a.ndim < 2 or b.ndim < 2 or a.dtype.char not in "fdFD" or a.shape[-1] != b.shape[-2] or a.dtype != b.dtype:
        return np.matmul(a, b)
    is_square = a.shape[-2] == a.shape[-1] == b.shape[-1]
    lies_in_rows = a.dtype.kind == "f" and a.flags.c_contiguous and b.flags.c_contiguous
    in_place = is_square and lies_in_rows and 4 <= a.shape[-1] <= 8 and options.keys() <= {"threads"}
    routine = routines.SQUARE_MATMUL if in_place else routines.MATMUL
    (product,) = dispatch.run(dispatch.prepare(routine, (matrices(a), matrices(b)), options))
    return product


def _are_few(a: Array, b: Array) -> bool:
    return all(x.ndim < 3 or (x.ndim == 3 and len(x) < _FEWEST_PRODUCTS) for x in (a, b))


def expm(a: ArrayLike, **options: Any) -> Array:
    """The exponential of each matrix, as `scipy.linalg.expm`."""
    (result,) = dispatch.run(dispatch.prepare(routines.EXPM, (matrices(a, square=True),), options))
    return result
