"""Turns factors from LAPACK's packed forms into the separate matrices that SciPy's `lu` and `ldl` give."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array2, Array3, Real
from biolanes.linalg.batched.kernels.stacks import Number


@ln.kernel()
def unpack_lu(
    item: int,
    factors: Array3[Number],
    swaps: Array2[np.int32],
    transposed: bool,
    lower: Array3[Number],
    upper: Array3[Number],
    places: Array2[np.int64],
    p: Array3[Real],
) -> None:
    """Row i of the matrix is row `places[i]` of L U, as `p` says if it has rows. If `transposed`, `upper` gets L^T."""
    steps = swaps.shape[1]
    place = places[item]
    for i in range(factors.shape[1]):
        row = factors[item, i]
        below = lower[item, i]
        for j in range(steps):
            below[j] = row[j] if j < i else 0
        if i < steps:
            above = upper[item, i]
            for j in range(len(row)):
                above[j] = row[j] if j > i else 0
            below[i] = row[i]
            above[i] = row[i]
            (above if transposed else below)[i] = 1
    for i in range(len(place)):
        place[i] = i
    for k in range(steps - 1, -1, -1):
        other = max(swaps[item, k], k)  # a failed matrix has -1
        place[k], place[other] = place[other], place[k]
    for i in range(p.shape[1]):
        for j in range(len(place)):
            p[item, i, j] = j == place[i]


@ln.kernel()
def unpack_ldl(
    item: int,
    columns: Array3[Number],
    pivots: Array2[np.int32],
    hermitian: bool,
    outer: Array3[Number],
    d: Array3[Number],
    order: Array2[np.int64],
) -> None:
    """From `sytrf` or `hetrf` of the lower triangle. `columns` and `outer` are transposed; `outer` and `d` are zero.

    A step's column is in the order that the rows had then, since LAPACK leaves it alone afterwards.
    """
    size = order.shape[1]
    k = 0
    place = order[item]
    for i in range(size):
        place[i] = i
    while k < size:
        last = k + 1 if pivots[item, k] < 0 and k + 1 < size else k
        other = max(abs(pivots[item, k]) - 1, last)
        place[last], place[other] = place[other], place[last]
        for j in range(k, last + 1):
            outer[item, j, place[j]] = 1
            d[item, j, j] = columns[item, j, j]
            for i in range(last + 1, size):
                outer[item, j, place[i]] = columns[item, j, i]
        if last > k:
            d[item, last, k] = coupling = columns[item, k, last]
            d[item, k, last] = coupling.conjugate() if hermitian else coupling
        k = last + 1
