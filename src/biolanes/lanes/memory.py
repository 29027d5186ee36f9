"""Host memory that suits vector loads, and the workspace of running kernels."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

ALIGNMENT = 64
"""Bytes. A vector that straddles two cache lines takes twice as long to load."""

_KEPT_BYTES = 128 << 20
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


_idle: list[NDArray[np.uint8]] = []


def borrow(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes of workspace for a kernel call, to be given back after it.

    Blocks are reused, since the first touch of new pages costs as much as many kernels do. There are never more of
    them than calls have run at once, and very large ones are not kept.
    """
    try:
        if (block := _idle.pop()).size >= size:
            return block
        del block  # freed before the larger one is made
    except IndexError:
        pass
    return empty(max(size, min(2 * size, _KEPT_BYTES)), np.uint8)


def give_back(block: NDArray[np.uint8]) -> None:
    if block.size <= _KEPT_BYTES:
        _idle.append(block)
