"""Vector access to flat arrays of any length, for kernels whose items are chunks of consecutive elements."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Vector

CHUNK = 4096
"""The number of elements in an item. It is a multiple of every lane count."""


def pass_seconds(size: int) -> float:
    """Estimates one core's time for a simple pass over `size` elements. `flow` chooses the threads by it."""
    return 2e-9 * size


def chunk_count(size: int) -> int:
    """The number of items that cover `size` elements."""
    return -(-size // CHUNK)


def load_masked(array: Array1[np.generic], at: int) -> Vector:
    """The elements from `at` on, with zeros past the end. Only the last vector pays for a mask."""
    if at + ln.count() <= len(array):
        return ln.load(array, at)
    return ln.load(array, at, ln.iota() < len(array) - at)


def store_masked(array: Array1[np.generic], at: int, value: Vector) -> None:
    """Stores the lanes that lie within the array."""
    if at + ln.count() <= len(array):
        ln.store(array, at, value)
    else:
        ln.store(array, at, value, ln.iota() < len(array) - at)
