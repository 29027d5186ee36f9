"""LU and Cholesky of one large matrix on the CPU's threads, by the kernels of `kernels/strips.py`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from biolanes import flow, lanes
from biolanes.linalg.arrays import REAL_TYPE, Array, all_finite, cuts, row_order
from biolanes.linalg.blocked.kernels import strips as kernels
from biolanes.linalg.blocked.kernels.views import form_of
from biolanes.linalg.limits import TINY_PIVOT
from biolanes.linalg.plan import Plan

WIDTH = 192
"""The columns in a tile. It must be a multiple of the number of lanes."""


class _Padded:
    """A matrix in the kernels' layout. With `upper`, only the tiles from the diagonal on count."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, plan: Plan, upper: bool = False) -> None:
        self.shape = shape
        self.dtype = dtype
        self.plan = plan
        self.upper = upper
        real = REAL_TYPE[dtype]
        line = 64 // real.itemsize
        parts = 2 if dtype.kind == "c" else 1
        pitch = (-(-shape[1] // line) | 1) * line  # an odd number of cache lines spreads a column over the sets
        self.planes = lanes.empty((shape[0], parts, pitch), real)
        self.form = form_of(dtype)
        self.stored = kernels.Stored(self.planes.reshape(-1), shape[0], shape[1], pitch)
        self.tiles = -(-shape[1] // WIDTH)

    def _by_rows(self, copy: Callable[[Array, Array], object], a: Array) -> None:
        """Calls `copy(ours, theirs)` on the real and the imaginary part of each block of rows."""

        def step(at: slice) -> None:
            self.planes[at, :, self.shape[1] :] = 0
            first = at.start if self.upper else 0
            for plane, part in enumerate((a.real, a.imag) if self.dtype.kind == "c" else (a,)):
                copy(self.planes[at, plane, first : self.shape[1]], part[at, first:])

        if a.shape[1] > WIDTH:
            self.plan.each(step, cuts(0, len(a), WIDTH))
        else:
            step(slice(0, len(a)))

    def fill(self, a: Array) -> "_Padded":
        def copy(own: Array, given: Array) -> None:
            for at in cuts(0, own.shape[1], 256 if given.strides[1] > given.strides[0] else own.shape[1]):
                own[:, at] = given[:, at]
            if not self.upper and not np.isfinite(own).all():  # while it is in the cache
                raise LinAlgError

        self._by_rows(copy, a)
        return self

    def array(self) -> Array:
        a = (np.zeros if self.upper else np.empty)(self.shape, self.dtype)
        self._by_rows(lambda own, wanted: np.copyto(wanted, own), a)
        return a


class Factors:
    """The factors of `a` in the precision `dtype`: L and U with the `swaps` or, if `definite`, Cholesky's U of a^T."""

    def __init__(self, a: Array, definite: bool, plan: Plan, dtype: np.dtype) -> None:
        if definite and not all(plan.each(lambda at: all_finite(a[at]), cuts(0, len(a), WIDTH))):
            raise LinAlgError
        m = _Padded(a.shape, dtype, plan, definite).fill(a.T if definite else a)
        self.matrix = m
        self.definite = definite
        self.swaps = np.zeros(min(a.shape), np.int32)
        if definite:
            failed = np.zeros(1, np.int32)
            for panel in range(-1, m.tiles - 1):
                items = m.tiles - 1 - panel if panel >= 0 else 1
                flow.launch(kernels.cholesky_step, items, m.form, m.stored, panel, WIDTH, failed)
                if failed[0]:
                    raise LinAlgError
        else:
            for panel in range(-1, -(-min(a.shape) // WIDTH)):
                items = m.tiles - 1 if panel >= 0 else 1
                flow.launch(kernels.lu_step, items, m.form, m.stored, panel, WIDTH, self.swaps)
            self.swaps += np.arange(len(self.swaps), dtype=np.int32) // WIDTH * WIDTH
        self.pivots = m.planes.diagonal(0, 0, 2).T.copy().view(dtype).ravel()

    def trusted(self) -> "Factors":
        """Raises if a pivot is so small that rounding may decide whether the matrix is singular."""
        sizes = np.abs(self.pivots) ** (2 if self.definite else 1)
        if not sizes.min() > TINY_PIVOT * sizes.max():
            raise LinAlgError
        return self

    @functools.cached_property
    def _order(self) -> Array:
        return row_order(self.swaps)

    def _solved(self, b: Array, is_triangle: bool) -> Array:
        m = self.matrix
        x = _Padded(b.shape, m.dtype, m.plan).fill(b)
        flow.launch(kernels.solve_tile, x.tiles, m.form, m.stored, x.stored, WIDTH, self.definite, is_triangle)
        return x.array()

    def solve(self, b: Array) -> Array:
        return self._solved(b.conj(), False).conj() if self.definite else self._solved(b[self._order], False)

    def inverse(self) -> Array:
        """U^-1 L^-1 P. With the swaps left to the end, the work with L's zeros is saved."""
        order = len(self.swaps)
        columns = self._order.argsort()
        line = np.zeros(2 * order - 1, self.matrix.dtype)
        line[order - 1] = 1
        x = self._solved(np.lib.stride_tricks.sliding_window_view(line, order)[::-1], True)  # the identity

        def reorder(at: slice) -> None:
            x[at] = x[at].take(columns, axis=1)

        self.matrix.plan.each(reorder, cuts(0, order, 32))
        return x


def lu_factor(a: Array, plan: Plan) -> tuple[Array, Array]:
    """L and U in one matrix, and the swaps, counted from 0."""
    with plan.runtime():
        factors = Factors(a, False, plan, a.dtype)
        return factors.matrix.array(), factors.swaps


def cholesky(a: Array, plan: Plan) -> Array:
    with plan.runtime():
        return Factors(a, True, plan, a.dtype).trusted().matrix.array().T


def invert(a: Array, plan: Plan) -> Array:
    with plan.runtime():
        return Factors(a, False, plan, a.dtype).trusted().inverse()


def determinant(a: Array, logarithms: bool, plan: Plan) -> tuple[Any, ...]:
    with plan.runtime():
        factors = Factors(a, False, plan, a.dtype)
        overflowed = not np.abs(factors.pivots.view(a.real.dtype)).max() < np.finfo(a.dtype).max / 4
        if overflowed:
            factors = Factors(a * 2.0**-32, False, plan, a.dtype)
    pivots = factors.trusted().pivots.astype(np.result_type(a, np.float64))
    sign = np.sign(pivots).prod() * (-1) ** np.count_nonzero(factors.swaps != np.arange(len(a)))
    with np.errstate(divide="ignore", over="ignore"):
        logarithm = np.log(np.abs(pivots)).sum() + overflowed * len(a) * np.log(2.0**32)
        if logarithms:
            return sign.astype(a.dtype), logarithm.astype(a.real.dtype)
        return ((sign * np.exp(logarithm)).astype(a.dtype),)
