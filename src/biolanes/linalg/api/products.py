"""Products of matrices, and the exponential."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from biolanes.lanes import DeviceArray
from biolanes.linalg import dispatch, routines
from biolanes.linalg.arrays import Array, matrices
from biolanes.linalg.gpu.exchange import takes_gpu_arrays
from biolanes.linalg.gpu.memory import as_array, to_host

_FEWEST_PRODUCTS = 256
"""With fewer matrices, NumPy's product is done before another method could gain."""


@takes_gpu_arrays
def matmul(x1: ArrayLike, x2: ArrayLike, /, **options: Any) -> Array:
    """x1 @ x2, as `numpy.linalg.matmul`. NaN and infinity pass through; nothing fails.

    With `strassen=True`, large products use Strassen-Winograd, whose error is bounded only in norm.
    """
    on_gpu = DeviceArray in (type(x1), type(x2))
    if not (options or on_gpu) and (type(x1) is not np.ndarray or type(x2) is not np.ndarray or _are_few(x1, x2)):
        return np.matmul(x1, x2)
    a = as_array(x1)
    b = as_array(x2)
    if a.ndim < 2 or b.ndim < 2 or a.dtype.char not in "fdFD" or a.shape[-1] != b.shape[-2] or a.dtype != b.dtype:
        return np.matmul(to_host(a), to_host(b))
    is_square = a.shape[-2] == a.shape[-1] == b.shape[-1]
    lies_in_rows = not on_gpu and a.dtype.kind == "f" and a.flags.c_contiguous and b.flags.c_contiguous
    in_place = is_square and lies_in_rows and 4 <= a.shape[-1] <= 8 and options.keys() <= {"threads", "reproducible"}
    routine = routines.SQUARE_MATMUL if in_place else routines.MATMUL
    (product,) = dispatch.run(dispatch.prepare(routine, (matrices(a), matrices(b)), options))
    return product


def _are_few(a: Array, b: Array) -> bool:
    return all(x.ndim < 3 or (x.ndim == 3 and len(x) < _FEWEST_PRODUCTS) for x in (a, b))


@takes_gpu_arrays
def expm(a: ArrayLike, **options: Any) -> Array:
    """The exponential of each matrix, as `scipy.linalg.expm`."""
    (result,) = dispatch.run(dispatch.prepare(routines.EXPM, (matrices(a, square=True),), options))
    return result
