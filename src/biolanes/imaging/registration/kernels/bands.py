"""What the registration kernels share: an item is a band of rows in one plane of a `[z, y, x]` array.

Rows are a multiple of `ROW_MULTIPLE` long, so no vector needs a mask. Beyond an edge, an array repeats its last value.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Vector

ROW_MULTIPLE = 32
BAND = 32

Triple = tuple[Vector, Vector, Vector]
"""A value for each of x, y and z."""


def band_count(shape: tuple[int, ...]) -> int:
    """The number of items for an array whose shape ends in (z, y, x)."""
    return shape[-3] * -(-shape[-2] // BAND)


def band_of(item: int, rows: int) -> tuple[int, int, int]:
    """An item's plane, its first row, and the row after its last."""
    per_plane = (rows + BAND - 1) // BAND
    z = item // per_plane
    first = (item - z * per_plane) * BAND
    return z, first, min(first + BAND, rows)


def clamp_index(index: int, size: int) -> int:
    return min(max(index, 0), size - 1)


def differences(image: ln.Array3[np.float32], z: int, y: int, x: int) -> tuple[Vector, Triple, Triple]:
    """The values, and their backward and forward differences along x, y and z."""
    planes, rows, width = image.shape
    here = ln.load(image, (z, y, x))
    backward = (
        here - ln.shift(here, image[z, y, max(x - 1, 0)]),
        here - ln.load(image, (z, max(y - 1, 0), x)),
        here - ln.load(image, (max(z - 1, 0), y, x)),
    )
    forward = (
        ln.shift(here, image[z, y, min(x + ln.count(), width - 1)], by=-1) - here,
        ln.load(image, (z, min(y + 1, rows - 1), x)) - here,
        ln.load(image, (min(z + 1, planes - 1), y, x)) - here,
    )
    return here, backward, forward


def gradient(image: ln.Array3[np.float32], z: int, y: int, x: int) -> Triple:
    """Central differences along x, y and z."""
    _, backward, forward = differences(image, z, y, x)
    return (backward[0] + forward[0]) * 0.5, (backward[1] + forward[1]) * 0.5, (backward[2] + forward[2]) * 0.5
