"""The kernels of `passes`: a sum of two arrays, and a copy with padding."""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import CHUNK, load_masked, store_masked
from biolanes.lanes import Array1, Array3


@ln.kernel(lanes=np.float32)
def add(
    item: int,
    first: Array1[np.float32],
    factor: np.float32,
    second: Array1[np.float32],
    floor: np.float32,
    out: Array1[np.float32],
) -> None:
    """out = max(first + factor second, floor). A NaN stays one."""
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(out)), ln.count()):
        store_masked(out, at, ln.maximum(floor, load_masked(first, at) + load_masked(second, at) * factor))


@ln.kernel(lanes=np.float32)
def pick(
    item: int,
    image: Array3[np.float32],
    planes: Array1[np.int32],
    rows: Array1[np.int32],
    columns: Array1[np.int32],
    out: Array3[np.float32],
) -> None:
    """out = image[np.ix_(planes, rows, columns)]. An item is a row. Neighbours in `columns` differ by 1 at most."""
    k = item // len(rows)
    j = item % len(rows)
    source = image[planes[k], rows[j]]
    last = ln.count() - 1
    for i in range(0, len(columns), ln.count()):
        if i + last < len(columns) and columns[i + last] == columns[i] + last:
            ln.store(out, (k, j, i), ln.load(source, columns[i]))
        else:
            store_masked(out[k, j], i, ln.gather(source, load_masked(columns, i)))
