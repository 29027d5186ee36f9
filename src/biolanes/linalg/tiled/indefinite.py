"""P A P^T = L D L* for a Hermitian or symmetric matrix, with pivots of one or two columns (Bunch and Kaufman 1977).

A pivot may come from any later column, so a panel waits for all updates of the one before it. Within a panel, only the
columns that it looks at are brought up to date, from L and W = L D.
"""

import numpy as np

from biolanes.linalg import lapack
from biolanes.linalg.arrays import Array, cuts, row_order
from biolanes.linalg.plan import Plan, one_blas_thread
from biolanes.linalg.tiled import blas

ALPHA = (1 + 17**0.5) / 8
"""With this threshold, a pivot of two columns has the same bound on growth as two pivots of one."""
PANEL = 64


class _Factorization:
    """`a` becomes L. D is in `diagonal` and `below`, and row i was swapped with row swaps[i] - 1."""

    def __init__(self, a: Array, hermitian: bool) -> None:
        self.a = a
        self.hermitian = hermitian and a.dtype.kind == "c"
        self.diagonal = np.zeros(len(a), a.dtype)
        self.below = np.zeros(len(a), a.dtype)
        self.swaps = np.arange(1, len(a) + 1, dtype=np.int32)

    def mirrored(self, x: Array) -> Array:
        """The entries that stand opposite these, across the diagonal."""
        return x.conj() if self.hermitian else x

    def column(self, j: int, k: int, first: int, w: Array) -> Array:
        """Column j from row k on, after the steps from `first` to k. `w` is kept mirrored."""
        a = self.a
        column = a[k:, first:k] @ w[j, : k - first]
        np.subtract(a[j:, j], column[j - k :], out=column[j - k :])
        if j > k:
            np.subtract(self.mirrored(a[j, k:j]), column[: j - k], out=column[: j - k])
        if self.hermitian:
            column[j - k] = column[j - k].real
        return column

    def swap(self, i: int, j: int, first: int, w: Array) -> None:
        """Moves row and column i to j. What belongs at i is about to be overwritten with L."""
        a = self.a
        self.swaps[i] = j + 1
        a[j, j] = a[i, i]
        a[j, i + 1 : j] = self.mirrored(a[i + 1 : j, i])
        a[j + 1 :, j] = a[j + 1 :, i]
        for rows in (a[:, first:i], w):
            held = rows[i].copy()
            rows[i] = rows[j]
            rows[j] = held

    def pivot_columns(self, k: int, first: int, w: Array) -> list[Array]:
        """Chooses the pivot of step k, moves it into place, and returns its one or two columns."""
        own = self.column(k, k, first, w)
        sizes = np.abs(own)
        corner = sizes[0]
        sizes[0] = 0
        far = int(sizes.argmax())
        largest = sizes[far]
        if corner >= ALPHA * largest:
            return [own]
        other = self.column(k + far, k, first, w)
        sizes = np.abs(other)
        other_corner = sizes[far]
        sizes[far] = 0
        other_largest = max(sizes.max(), largest)
        if corner >= ALPHA * largest * (largest / other_largest):
            return [own]
        columns = [other] if other_corner >= ALPHA * other_largest else [own, other]
        if (near := len(columns) - 1) != far:
            self.swap(k + near, k + far, first, w)
            for column in columns:
                column[near], column[far] = column[far], column[near]
        return columns

    def panel(self, first: int, w: Array) -> int:
        """Factors as many columns as `w` has, or one fewer, and returns where it stopped."""
        a = self.a
        k = first
        while k < len(a) and k - first < w.shape[1] - 1:
            x, *second = self.pivot_columns(k, first, w)
            w[k:, k - first] = self.mirrored(x)
            self.diagonal[k] = x[0]
            if second:
                y = second[0]
                coupling = x[1]
                w[k:, k - first + 1] = self.mirrored(y)
                self.diagonal[k + 1] = y[1]
                self.below[k] = coupling
                # The block's inverse, with its entries divided by the largest so that nothing overflows.
                above = self.mirrored(coupling)
                p = x[0] / above
                q = y[1] / coupling
                a[k:, k] = (q * x - y) / ((p * q - 1) * above)
                a[k:, k + 1] = (p * y - x) / ((p * q - 1) * coupling)
                a[k + 1, k] = 0
                a[k + 1, k + 1] = 1
            else:
                np.divide(x, x[0] or 1, out=a[k:, k])
            a[k, k] = 1
            k += 1 + len(second)
        return k


def ldl(a: Array, hermitian: bool, plan: Plan) -> tuple[Array, Array, Array]:
    """From the lower triangle, as `scipy.linalg.ldl`: a = outer @ d @ outer*, and outer[order] is triangular."""
    size = len(a)
    lower = np.zeros(a.shape, a.dtype, order="F")
    state = _Factorization(lower, hermitian)
    w = lapack.empty(size, min(plan.tile, PANEL) + 1, a.dtype)
    panels: list[slice] = []

    def update(at: slice) -> None:
        left = lower[at.start :, panels[-1]]
        right = w[at, : panels[-1].stop - panels[-1].start]
        blas.multiply(lower[at.start :, at], left, lapack.copy(right.T), -1.0, True)

    def finish(at: slice) -> None:
        """Puts a panel's rows back in their first order. It has seen only the swaps up to its own."""
        lower[: at.start, at] = 0
        lower[at, at] = np.tril(lower[at, at])
        lapack.call("laswp", a.dtype, at.stop - at.start, lower[:, at], 1, at.stop, state.swaps, -1)

    with plan.runtime(), one_blas_thread():
        plan.each(lambda at: lapack.copy_into(lower[at.start :, at], a[at.start :, at]), cuts(0, size, plan.tile))
        while (first := panels[-1].stop if panels else 0) < size:
            panels.append(slice(first, state.panel(first, w)))
            plan.each(update, cuts(panels[-1].stop, size, plan.tile))
        plan.each(finish, panels)
    d = np.zeros(a.shape, a.dtype)
    d.flat[:: size + 1] = state.diagonal
    d.flat[size :: size + 1] = state.below[:-1]
    d.flat[1 :: size + 1] = state.mirrored(state.below[:-1])
    return lower, d, row_order(state.swaps - 1)
