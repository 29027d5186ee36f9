"""Vector access to flat arrays of any length, for kernels whose items are runs of consecutive voxels."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Vector

RUN = 4096
"""Elements in an item: a multiple of every lane count."""


def runs(size: int) -> int:
    """The number of items that cover `size` elements."""
    return -(-size // RUN)


def take(array: Array1[np.generic], at: int) -> Vector:
    """The elements from `at` on, with zeros past the end. Only the last vector pays for a mask."""
    if at + ln.count() <= len(array):
        return ln.load(array, at)
    return ln.load(array, at, ln.iota() < len(array) - at)


def put(array: Array1[np.generic], at: int, value: Vector) -> None:
    """Stores the lanes that fit."""
    if at + ln.count() <= len(array):
        ln.store(array, at, value)
    else:
        ln.store(array, at, value, ln.iota() < len(array) - at)
