"""Finds and smooths the folds of a field. An item is one of the given `rows`, which are numbered z * height + y."""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.registration.kernels.bands import clamp_index
from biolanes.imaging.registration.kernels.deformation import corner_determinants
from biolanes.lanes import Vector


@ln.kernel(lanes=np.float32)
def mark(
    item: int,
    rows: ln.Array1[np.int32],
    field: ln.Array4[np.float32],
    width: int,
    limit: np.float32,
    marks: ln.Array3[np.float32],
    counts: ln.Array1[np.float32],
) -> None:
    """Marks with 1, and counts, the voxels at which a corner's determinant is below `limit`. Padding gets 0."""
    z = rows[item] // marks.shape[1]
    y = rows[item] % marks.shape[1]
    count = ln.splat(0, np.float32)
    for x in range(0, marks.shape[2], ln.count()):
        _, least = corner_determinants(field, z, y, x, width)
        folded = ln.convert((least < limit) & (ln.iota() + x < width), np.float32)
        ln.store(marks, (z, y, x), folded)
        count += folded
    counts[item] = ln.total(count)


def _sum_around(image: ln.Array3[np.float32], z: int, y: int, x: int) -> Vector:
    """The sum of the 27 voxels around each lane's."""
    planes, rows, width = image.shape
    total = ln.splat(0, np.float32)
    before = np.float32(0)
    after = np.float32(0)
    for k in range(-1, 2):
        for j in range(-1, 2):
            line = image[clamp_index(z + k, planes), clamp_index(y + j, rows)]
            total += ln.load(line, x)
            before += line[max(x - 1, 0)]
            after += line[min(x + ln.count(), width - 1)]
    return ln.shift(total, before) + total + ln.shift(total, after, by=-1)


@ln.kernel(lanes=np.float32)
def smooth(
    item: int,
    rows: ln.Array1[np.int32],
    marks: ln.Array3[np.float32],
    field: ln.Array4[np.float32],
    out: ln.Array3[np.float32],
) -> None:
    """out[item] is the row of the field, but within a voxel of a mark it has the mean of the 27 voxels around."""
    z = rows[item] // marks.shape[1]
    y = rows[item] % marks.shape[1]
    for x in range(0, marks.shape[2], ln.count()):
        near = _sum_around(marks, z, y, x) > 0
        for k in range(3):
            value = ln.load(field, (k, z, y, x))
            if ln.any_of(near):
                value = ln.select(near, _sum_around(field[k], z, y, x) * (1 / 27), value)
            ln.store(out, (item, k, x), value)


@ln.kernel(lanes=np.float32)
def replace(item: int, rows: ln.Array1[np.int32], source: ln.Array3[np.float32], field: ln.Array4[np.float32]) -> None:
    """Writes what `smooth` has made into the field."""
    z = rows[item] // field.shape[2]
    y = rows[item] % field.shape[2]
    for k in range(3):
        for x in range(0, field.shape[3], ln.count()):
            ln.store(field, (k, z, y, x), ln.load(source, (item, k, x)))
