"""Packed and band matrices, and unitary ones as reflectors. They use LAPACK's storage and its routines."""

import math
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from biolanes.errors import InputError
from biolanes.linalg import lapack
from biolanes.linalg.api.systems import cholesky, lu_factor
from biolanes.linalg.arrays import Array, adjoint, check_choice, finite_matrices, inexact_type, matrices
from biolanes.linalg.dispatch import checked_options
from biolanes.linalg.errors import INDEFINITE, SINGULAR, ShapeError, failure
from biolanes.linalg.lapack import ADJOINT, WORK
from biolanes.linalg.plain import wrapper
from biolanes.linalg.signs import turn_eigenvectors
from biolanes.linalg.structure import Factorization, Solver, Structured

KINDS = ("symmetric", "hermitian", "positive definite", "triangular")
LARGEST_UNPACKED = 2048


def _require(info: int, reason: int, routine: str = "factor") -> None:
    if info:
        raise failure(routine, reason)


def _numbers(data: ArrayLike, dimensions: int, name: str) -> Array:
    data = np.asarray(data)
    if data.ndim != dimensions:
        raise ShapeError(f"{name} must have {dimensions} dimensions, and its shape is {data.shape}")
    return data.astype(inexact_type(data.dtype))


def _square(a: ArrayLike) -> Array:
    return matrices(_numbers(a, 2, "the matrix"), square=True)


class _OneTriangle(Structured):
    """A matrix of which only the lower or the upper triangle is stored."""

    def __init__(self, kind: str, lower: bool) -> None:
        check_choice("kind", kind, KINDS)
        self.kind = kind
        self.lower = lower
        self._side = "L" if lower else "U"

    @property
    def _promises_hermitian(self) -> bool:
        return self.kind != "triangular" and (self.kind != "symmetric" or self.dtype.kind != "c")

    def _triangle(self) -> Array:
        raise NotImplementedError

    def lower_triangle(self) -> Array:
        if not self._promises_hermitian:
            return super().lower_triangle()
        return self._triangle() if self.lower else adjoint(self._triangle())

    def dense(self) -> Array:
        a = self._triangle()
        if self.kind != "triangular":
            diagonal = a.diagonal().copy()
            np.fill_diagonal(a, 0)
            a = a + (a.T if self.kind == "symmetric" else adjoint(a))
            np.fill_diagonal(a, diagonal if self.kind == "symmetric" else diagonal.real)
        return a


class Packed(_OneTriangle):
    """One triangle, column after column, in n (n + 1) / 2 entries. `kind` is one of `KINDS`."""

    def __init__(self, data: ArrayLike, kind: str, *, lower: bool = True) -> None:
        super().__init__(kind, lower)
        self.data = _numbers(data, 1, "packed data")
        self.order = math.isqrt(2 * len(self.data))
        if self.order * (self.order + 1) != 2 * len(self.data):
            raise ShapeError(f"{len(self.data)} entries don't fill a triangle")

    @classmethod
    def from_dense(cls, a: ArrayLike, kind: str, *, lower: bool = True) -> "Packed":
        """Takes one triangle of `a`."""
        a = _square(a)
        return cls(a.T[_in_triangle(len(a), lower)], kind, lower=lower)

    def _triangle(self) -> Array:
        return _unpacked(self.data, self.order, self._side)

    def solve(self, b: Array) -> Array:
        # LAPACK's packed routines have no products of matrices, so a full copy is faster while it is small.
        if self.kind != "positive definite" or not 0 < self.order <= LARGEST_UNPACKED:
            return super().solve(b)
        full = _unpacked(self.checked_copy("solve", b.dtype), self.order, self._side)
        factor, info = wrapper("potrf", full.dtype)(full, self.lower, clean=0, overwrite_a=1)
        _require(info, INDEFINITE, "solve")
        potrs = wrapper("potrs", full.dtype)
        return Factorization(self.order, full.dtype, lambda x: potrs(factor, x, self.lower, overwrite_b=1)).solve(b)

    def solver(self, data: Array) -> Solver:
        dtype = data.dtype
        side = self._side
        if self.kind == "triangular":
            return lambda x: _require(lapack.run("tptrs", dtype, side, "N", "N", *x.shape, data, x), SINGULAR, "solve")
        family = {"symmetric": "sp", "hermitian": "hp", "positive definite": "pp"}[self.kind]
        factors = (data,) if family == "pp" else (data, np.empty(self.order, np.int32))
        _require(
            lapack.run(f"{family}trf", dtype, side, self.order, *factors), INDEFINITE if family == "pp" else SINGULAR
        )
        return lambda x: lapack.run(f"{family}trs", dtype, side, *x.shape, *factors, x)


def _unpacked(data: Array, order: int, side: str) -> Array:
    """A full array with the packed triangle, and zeros in the other."""
    return wrapper("tpttr", data.dtype)(order, data, side)[0] if order else np.empty((0, 0), data.dtype)


def _in_triangle(order: int, lower: bool) -> Array:
    """The mask of a triangle, in the transposed matrix."""
    return np.tri(order, dtype=bool).T if lower else np.tri(order, dtype=bool)


class Band(_OneTriangle):
    """The diagonals of one triangle, as SciPy's `solveh_banded` takes them. `kind` is one of `KINDS`.

    a[i, j] is `data[i - j, j]` if `lower`, and otherwise `data[width + i - j, j]`. `data` is (width + 1, n).
    """

    def __init__(self, data: ArrayLike, kind: str, *, lower: bool = True) -> None:
        super().__init__(kind, lower)
        given = _numbers(data, 2, "band data")
        if not len(given):
            raise ShapeError("a band needs at least its main diagonal")
        self.order = given.shape[1]
        self.width = min(len(given), max(given.shape[1], 1)) - 1
        given = given[: self.width + 1] if lower else given[-1 - self.width :]
        self.data = np.zeros_like(given)  # the corner outside the matrix may hold anything
        for offset in range(self.width + 1):
            self._diagonal(self.data, offset)[:] = self._diagonal(given, offset)

    @classmethod
    def from_dense(cls, a: ArrayLike, kind: str, *, lower: bool = True) -> "Band":
        """Takes one triangle of `a`, out to its last diagonal that is not zero."""
        a = _square(a)
        rows, columns = a.nonzero()
        width = (rows - columns if lower else columns - rows).max(initial=0)
        band = cls(np.zeros((width + 1, len(a)), a.dtype), kind, lower=lower)
        for offset in range(width + 1):
            band._diagonal(band.data, offset)[:] = a.diagonal(-offset if lower else offset)
        return band

    def _diagonal(self, data: Array, offset: int) -> Array:
        return data[offset, : self.order - offset] if self.lower else data[self.width - offset, offset:]

    def _triangle(self) -> Array:
        a = np.zeros(self.shape, self.dtype)
        for offset in range(self.width + 1):
            np.fill_diagonal(a[offset:] if self.lower else a[:, offset:], self._diagonal(self.data, offset))
        return a

    def solver(self, data: Array) -> Solver:
        dtype = data.dtype
        side = self._side
        order = self.order
        width = self.width
        if self.kind == "triangular":
            return lambda x: _require(
                lapack.run("tbtrs", dtype, side, "N", "N", order, width, x.shape[1], data, x), SINGULAR, "solve"
            )
        if self.kind == "positive definite" and width == 1:
            d = self._diagonal(data, 0).real.copy()
            e = self._diagonal(data, 1).copy()
            _require(lapack.run("pttrf", dtype, order, d, e), INDEFINITE)
            triangle = (side,) if dtype.kind == "c" else ()  # only the complex routine takes it
            return lambda x: lapack.run("pttrs", dtype, *triangle, *x.shape, d, e, x)
        if self.kind == "positive definite":
            _require(lapack.run("pbtrf", dtype, side, order, width, data), INDEFINITE)
            return lambda x: lapack.run("pbtrs", dtype, side, order, width, x.shape[1], data, x)
        # Symmetric pivoting would widen the band without bound, so this is LU on both triangles.
        both = np.zeros((3 * width + 1, order), dtype, order="F")
        swaps = np.empty(order, np.int32)
        for offset in range(width + 1):
            own = self._diagonal(data, offset)
            if self.kind == "hermitian" and not offset:
                own = own.real
            other = own if self.kind == "symmetric" else own.conj()
            below, above = (own, other) if self.lower else (other, own)
            both[2 * width + offset, : order - offset] = below
            both[2 * width - offset, offset:] = above
        _require(lapack.run("gbtrf", dtype, order, order, width, width, both, swaps), SINGULAR)
        return lambda x: lapack.run("gbtrs", dtype, "N", order, width, width, x.shape[1], both, swaps, x)

    def spectrum(self, vectors: bool) -> tuple[Array, ...] | None:
        if not self._promises_hermitian:
            return None
        found = scipy.linalg.eig_banded(self.data, self.lower, not vectors, check_finite=False)
        if not vectors:
            return (found,)
        turn_eigenvectors(*found)
        return found


class Reflectors(Structured):
    """An orthogonal or unitary matrix in half the storage: a product of Householder reflectors, times diag(signs).

    Args:
        h, tau: As `numpy.linalg.qr(a, "raw")` gives them. The matrix is then the complete Q of `a`.
    """

    def __init__(self, h: ArrayLike, tau: ArrayLike, signs: ArrayLike = 1) -> None:
        h = _numbers(h, 2, "h")
        tau = _numbers(tau, 1, "tau")
        if len(tau) > min(h.shape):
            raise ShapeError(f"h of shape {h.shape} doesn't hold {len(tau)} reflectors")
        # They are packed as LAPACK's `sptrd` packs those of a matrix one larger.
        self.order = order = h.shape[1]
        transposed = np.zeros((order + 1, order + 1), np.result_type(h, tau))
        transposed[: len(tau), 1:] = np.triu(h[: len(tau)], 1)
        transposed[range(len(tau)), range(len(tau))] = tau  # the reflectors leave the diagonal free
        self.data = transposed[_in_triangle(order + 1, True)]
        self.signs = np.broadcast_to(signs, order).astype(self.data.real.dtype)

    @classmethod
    def from_dense(cls, q: ArrayLike) -> "Reflectors":
        (q,) = finite_matrices("Reflectors", _square(q))
        h, tau = np.linalg.qr(q, "raw")
        signs = np.sign(h.diagonal().real)
        if np.abs(np.tril(h) - np.diag(signs)).max(initial=0) > 30 * len(q) * np.finfo(q.dtype).eps or not signs.all():
            raise InputError("the matrix is not orthogonal or unitary")
        return cls(h, tau, signs)

    def _reflect(self, data: Array, x: Array, op: str) -> None:
        full = _unpacked(data, self.order + 1, "L")
        lapack.run("unmqr", x.dtype, "L", op, *x.shape, self.order, full[1:, :-1], full.diagonal().copy(), x, WORK)

    def __matmul__(self, b: ArrayLike) -> Array:
        data = self.checked_copy("matmul", np.asarray(b).dtype)

        def multiply(x: Array) -> None:
            x *= self.signs[:, None]
            self._reflect(data, x, "N")

        return Factorization(self.order, data.dtype, multiply).solve(b)

    def dense(self) -> Array:
        return self @ np.eye(self.order, dtype=self.dtype)

    def solver(self, data: Array) -> Solver:
        def divide(x: Array) -> None:
            self._reflect(data, x, ADJOINT)
            x *= self.signs[:, None]

        return divide


def factor(a: Any, *, assume: str = "gen", **options: Any) -> Factorization:
    """Factors one matrix, for `solve` to take in its place, or for its own `.solve(b)`.

    Args:
        a: A square array, or a `Packed`, `Band` or `Reflectors`, whose kind then decides.
        assume: "gen" for LU. From the lower triangle: "pos" for Cholesky, and "her" or "sym" for LDL*.
    """
    if isinstance(a, Structured):
        return a.factor()
    check_choice("assume", assume, ("gen", "pos", "her", "sym"))
    (a,) = finite_matrices("factor", matrices(a, square=True))
    order = len(a)
    dtype = a.dtype
    if assume == "pos":
        lower = np.asfortranarray(cholesky(a, **options))
        potrs = wrapper("potrs", dtype)
        return Factorization(order, dtype, lambda x: potrs(lower, x, 1, 1))
    if assume == "gen":
        factors, swaps = lu_factor(a, **options)
        getrs = wrapper("getrs", dtype)
        _require(not factors.diagonal().all(), SINGULAR)
        factors = np.asfortranarray(factors)
        # The wrapper shifts the swaps in place while it runs, so each call has its own.
        return Factorization(order, dtype, lambda x: getrs(factors, swaps.copy(), x, 0, 1))
    checked_options(options)
    factors = lapack.copy(a)
    swaps = np.empty(order, np.int32)
    _require(lapack.run(f"{assume[:2]}trf", dtype, "L", order, factors, swaps, WORK), SINGULAR)
    return Factorization(
        order, dtype, lambda x: lapack.run(f"{assume[:2]}trs", dtype, "L", *x.shape, factors, swaps, x)
    )
