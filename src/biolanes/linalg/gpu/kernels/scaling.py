"""Multiplies the columns of a stack by real factors."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array2, Array3, Real


@ln.kernel(lanes=Real)
def scale_columns(item: int, a: Array3[Real], factors: Array2[Real]) -> None:
    """a[item, i, j] *= factors[item, j]. A single row of factors serves all the matrices."""
    _, rows, columns = a.shape
    for j in range(0, columns, ln.count()):
        inside = ln.iota(np.int32) < columns - j
        factor = ln.load(factors, (min(item, len(factors) - 1), j), inside)
        for i in ln.rolled(0, rows):
            ln.store(a, (item, i, j), ln.load(a, (item, i, j), inside) * factor, inside)
