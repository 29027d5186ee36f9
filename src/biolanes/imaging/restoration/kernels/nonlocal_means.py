"""Non-local means, with the patch distances of a whole strip of voxels shared through running sums."""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array3, Vector, Work2

BAND = 32
"""Rows in an item."""


class Search(NamedTuple):
    """The neighbours that are averaged. Each weighs (clamp(start - fall * distance, 0, 1) * nearness)^4."""

    offsets: Array1[np.int64]  # in elements of the padded arrays
    nearness: Array1[np.float32]
    start: np.float32
    fall: np.float32
    origin: int  # where the first voxel lies in the padded arrays


class Workspace(NamedTuple):
    """The numerator and the denominator of the mean, as `[row, lane]`."""

    weighted_sum: Work2[np.float32]
    total_weight: Work2[np.float32]

    @classmethod
    def sized(cls, lanes: int) -> Self:
        return cls(weighted_sum=ln.work(BAND, lanes), total_weight=ln.work(BAND, lanes))


def row_distance(guide: Array1[np.float32], at: int, offset: int, plane: int, across: int) -> Vector:
    """The squared differences of one row of each lane's patch. The 2 - `across` lanes at either end are invalid."""
    squares = ln.splat(0, np.float32)
    for k in range(-across, across + 1):
        difference = ln.load(guide, at + k * plane) - ln.load(guide, at + k * plane + offset)
        squares = ln.fma(difference, difference, squares)
    total = left = right = squares
    for _ in range(2 - across):
        # The fill reaches only invalid lanes. With 0 this becomes vexpandps, which is slow on AMD's Zen.
        left = ln.shift(left, 1)
        right = ln.shift(right, 1, by=-1)
        total = total + (left + right)
    return total


@ln.kernel(
    lanes=np.float32, unroll={"avx2": 2, "neon": 4, "generic": 4}, constants={"across": (0, 1)}, flush_to_zero=True
)
def average(
    item: int,
    across: int,
    guide: Array3[np.float32],
    values: Array3[np.float32],
    search: Search,
    out: Array3[np.float32],
    work: Workspace,
) -> None:
    """out = (values + sum of weight * neighbour's value) / (1 + sum of weight).

    A neighbour's distance is the sum of squared differences between its patch of `guide` and the voxel's. Patches are
    3 x 3 x 3 if `across` is 1, and 1 x 5 x 5 if it is 0. `guide` and `values` are padded alike, by the search and the
    patch, and their rows by count() more. An item is BAND rows of as many columns as a vector has valid lanes.
    """
    depth, height, width = out.shape
    reach = 2 - across
    columns = ln.count() - 2 * reach
    strips = (width + columns - 1) // columns
    i = item % strips * columns
    k = item // strips % depth
    j = item // (strips * depth) * BAND
    rows = min(BAND, height - j)
    pitch = guide.shape[2]
    plane = guide.shape[1] * pitch
    corner = search.origin + k * plane + j * pitch + i - reach
    patches = ln.view_as(guide, np.float32)
    voxels = ln.view_as(values, np.float32)
    for row in range(rows):
        ln.store(work.weighted_sum, row, ln.load(voxels, corner + row * pitch))
        ln.store(work.total_weight, row, ln.splat(1, np.float32))
    partial = ln.registers(np.float32, 4)  # [n] is the sum of the last n + 1 rows' distances
    for neighbour in range(len(search.offsets)):
        offset = search.offsets[neighbour]
        most = search.nearness[neighbour]
        start = ln.splat(search.start * most, np.float32)
        fall = ln.splat(-search.fall * most, np.float32)
        for n in range(2 * reach):
            partial[n] = ln.splat(0, np.float32)
        for row in range(-2 * reach, rows):
            at = corner + row * pitch
            newest = row_distance(patches, at + reach * pitch, offset, plane, across)
            distance = partial[2 * reach - 1] + newest
            for n in range(2 * reach - 1, 0, -1):
                partial[n] = partial[n - 1] + newest
            partial[0] = newest
            if row >= 0:
                weight = ln.minimum(ln.maximum(ln.fma(distance, fall, start), 0), most)
                weight = (weight * weight) * (weight * weight)
                ln.store(
                    work.weighted_sum,
                    row,
                    ln.fma(weight, ln.load(voxels, at + offset), ln.load(work.weighted_sum, row)),
                )
                ln.store(work.total_weight, row, ln.load(work.total_weight, row) + weight)
    for row in range(rows):
        mean = ln.load(work.weighted_sum, row) / ln.load(work.total_weight, row)
        for _ in range(reach):
            mean = ln.shift(mean, 0, by=-1)
        ln.store(out, (k, j + row, i), mean, ln.iota() < min(columns, width - i))
