"""Changes of low rank to a Cholesky factor."""

import math

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array3
from biolanes.linalg.kernels.chase import Number
from biolanes.linalg.kernels.stacks import INDEFINITE


@ln.kernel()
def change_factor(
    item: int, factors: Array3[Number], vectors: Array3[Number], adds: bool, status: Array1[np.uint8]
) -> None:
    """L L* +- x x* for each row x of `vectors[item]`, in place. The rows of `factors[item]` are L's columns.

    Each column is turned against x until x is zero there. The hyperbolic turn of a downdate takes the new column to
    get the new x, which is the form that is stable.
    """
    turn = ln.scratch(factors.dtype, 3)  # rounds the scalars to the factor's type
    for k in range(factors.shape[1]):
        column = factors[item, k][k:]
        for vector in range(vectors.shape[1]):
            x = vectors[item, vector][k:]
            size, other = abs(column[0]), abs(x[0])
            if not adds and not size > other:
                status[item] = INDEFINITE
                return
            if other == 0:
                continue
            if adds:
                length = math.hypot(size, other)
                turn[0], turn[1] = column[0] * (1 / length), x[0] * (1 / length)
                c, s = turn[0], turn[1]
                for i in range(len(x)):
                    column[i], x[i] = c.conjugate() * column[i] + s.conjugate() * x[i], c * x[i] - s * column[i]
                column[0] = length
            else:
                shrink = math.sqrt((size - other) / size * (1 + other / size))
                turn[0], turn[1], turn[2] = shrink, x[0] * (1 / size) * (column[0].conjugate() * (1 / size)), 1 / shrink
                c, s, inverse, pivot = turn[0], turn[1], turn[2], column[0]
                for i in range(len(x)):
                    column[i] = (column[i] - s.conjugate() * x[i]) * inverse
                    x[i] = c * x[i] - s * column[i]
                column[0] = pivot * c
