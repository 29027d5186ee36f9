"""Host memory that suits vector loads, and each thread's workspace."""

import ctypes
import math
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

ALIGNMENT = 64
"""Bytes. A vector that straddles two cache lines takes twice as long to load."""

_KEPT_BYTES = 64 << 20
_DATA_FIELD = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def address_of(array: NDArray[Any]) -> int:
    """Reads the field behind NumPy's `PyArray_DATA`, ten times faster than `array.ctypes.data` does."""
    return _word_at(id(array) + _DATA_FIELD).value


def empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like `numpy.empty`, but starting on a cache line."""
    size = math.prod(shape) if isinstance(shape, tuple) else shape
    raw = np.empty(size * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % ALIGNMENT)


def full(shape: int | tuple[int, ...], value: float, dtype: DTypeLike) -> NDArray[Any]:
    """Like `numpy.full`, but starting on a cache line."""
    array = empty(shape, dtype)
    array.fill(value)
    return array


class _Arena(threading.local):
    block: NDArray[np.uint8] = np.empty(0, np.uint8)


_arena = _Arena()


def workspace(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes for this thread's next kernel call.

    A thread reuses its block, since the first touch of new pages costs as much as many kernels do. Very large blocks
    are not kept.
    """
    if size <= _arena.block.size:
        return _arena.block
    if size > _KEPT_BYTES:
        return empty(size, np.uint8)
    _arena.block = empty(min(2 * size, _KEPT_BYTES), np.uint8)
    return _arena.block
