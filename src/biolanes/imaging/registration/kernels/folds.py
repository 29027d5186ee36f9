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
    z, y = divmod(rows[item], marks.shape[1])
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
def surround(item: int, rows: ln.Array1[np.int32], marks: ln.Array3[np.float32], near: ln.Array2[np.bool_]) -> None:
    """near[item] tells which voxels of the row lie within one voxel of a mark."""
    z, y = divmod(rows[item], marks.shape[1])
    for x in range(0, marks.shape[2], ln.count()):
        ln.store(near, (item, x), _sum_around(marks, z, y, x) > 0)


@ln.kernel(lanes=np.float32)
def average(
    item: int,
    rows: ln.Array1[np.int32],
    near: ln.Array2[np.bool_],
    field: ln.Array4[np.float32],
    means: ln.Array3[np.float32],
) -> None:
    """At the voxels that are `near`, means[item, component] is the field's mean over the 27 voxels around."""
    z, y = divmod(rows[item], field.shape[2])
    for x in range(0, field.shape[3], ln.count()):
        if ln.any_of(ln.load(near, (item, x))):
            for k in range(3):
                ln.store(means, (item, k, x), _sum_around(field[k], z, y, x) * (1 / 27))


@ln.kernel(lanes=np.float32)
def replace(
    item: int,
    rows: ln.Array1[np.int32],
    near: ln.Array2[np.bool_],
    means: ln.Array3[np.float32],
    field: ln.Array4[np.float32],
) -> None:
    """Writes those means into the field."""
    z, y = divmod(rows[item], field.shape[2])
    for x in range(0, field.shape[3], ln.count()):
        chosen = ln.load(near, (item, x))
        if ln.any_of(chosen):
            for k in range(3):
                ln.store(field, (k, z, y, x), ln.load(means, (item, k, x)), chosen)
