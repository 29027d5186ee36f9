"""Whole-array operations on all of the runtime's threads.

On one thread, the first write to a new volume takes as long as a solver's whole step does on thirty.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from biolanes import flow, lanes


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Like `lanes.full` with 0."""
    array = lanes.empty(shape, dtype)
    flow.by_rows(np.ndarray.fill, array.reshape(-1), 0)
    return array


def copy_of(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A C-contiguous copy."""
    copy = lanes.empty(array.shape, dtype or array.dtype)
    flow.by_rows(np.copyto, copy, array, "unsafe")
    return copy


def contiguous(array: NDArray[Any], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Like `numpy.ascontiguousarray`."""
    return array if array.flags.c_contiguous and array.dtype == dtype else copy_of(array, dtype)


def extremes(array: NDArray[Any]) -> tuple[float, float]:
    """The least and the greatest value. Both are NaN if any value is."""
    found = np.array(flow.by_rows(lambda slab: (np.minimum.reduce(slab, None), np.maximum.reduce(slab, None)), array))
    return float(found.min()), float(found.max())
