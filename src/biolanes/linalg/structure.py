"""What `solve` and `eigh` need to know of matrices that are not plain arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from biolanes.errors import InputError
from biolanes.linalg.arrays import Array, adjoint, all_finite, inexact_type
from biolanes.linalg.errors import NOT_FINITE, SINGULAR, ShapeError, failure

Solver = Callable[[Array], object]
"""Overwrites right-hand sides, which are in Fortran's order, with the solutions."""


class Factorization:
    """A factored matrix, for any number of solves in its precision. `linalg.factor` makes one."""

    def __init__(self, order: int, dtype: np.dtype[Any], solver: Solver) -> None:
        self.shape = (order, order)
        self.dtype = dtype
        self._solver = solver

    def solve(self, b: ArrayLike) -> Array:
        """x such that a @ x = b, for b of shape (n,) or (n, k)."""
        b = np.asarray(b)
        if b.ndim not in (1, 2) or len(b) != self.shape[0]:
            raise ShapeError(f"a matrix of shape {self.shape} needs b of shape (n,) or (n, k), not {b.shape}")
        if b.dtype != self.dtype and inexact_type(b.dtype).kind == "c" and self.dtype.kind != "c":
            return self.solve(b.real) + 1j * self.solve(b.imag)
        x = np.array(b, self.dtype, order="F")
        if x.size:
            self._solver(x if x.ndim == 2 else x[:, None])
        if not all_finite(x) and (np.isfinite(x).all(axis=0) < np.isfinite(b).all(axis=0)).any():
            raise failure("solve", SINGULAR)
        return x


class Structured:
    """A square matrix that is kept in less than a full array, `data`. `np.asarray` gives the full one."""

    data: Array
    order: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.order, self.order

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def dense(self) -> Array:
        raise NotImplementedError

    def solve(self, b: Array) -> Array:
        return self.factor(b.dtype).solve(b)

    def solver(self, data: Array) -> Solver:
        """Factors `data`, a copy of this matrix's own."""
        raise NotImplementedError

    def spectrum(self, vectors: bool) -> tuple[Array, ...] | None:
        """The eigenvalues, and the eigenvectors if they are wanted; or None if the full matrix is the quicker way."""
        return None

    def lower_triangle(self) -> Array:
        """A full array whose lower triangle is that of the matrix, which must be Hermitian."""
        a = self.dense()
        if np.abs(a - adjoint(a)).max(initial=0) > 30 * len(a) * np.finfo(a.dtype).eps * np.abs(a).max(initial=0):
            raise InputError("eigh needs a Hermitian matrix, and this one is not")
        return a

    def checked_copy(self, routine: str, *others: np.dtype[Any]) -> Array:
        """A copy of the data, in a type that holds the other types too. The data must be finite."""
        if not all_finite(self.data):
            raise failure(routine, NOT_FINITE)
        return self.data.astype(inexact_type(self.dtype, *others), order="F")

    def factor(self, *others: np.dtype[Any]) -> Factorization:
        data = self.checked_copy("factor", *others)
        return Factorization(self.order, data.dtype, self.solver(data))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.dense(), dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of order {self.order}, {self.dtype}>"
