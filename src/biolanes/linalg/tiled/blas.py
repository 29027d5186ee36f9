"""The updates of a tile, by SciPy's BLAS or, for CuPy's arrays, by cuBLAS. Arrays are in Fortran's order."""

import importlib
from typing import Any, NamedTuple

import numpy as np

from biolanes.linalg import lapack
from biolanes.linalg.arrays import Array


def on_host(a: Any) -> bool:
    return type(a) is np.ndarray


def try_libraries(tile: Any) -> None:
    """Raises if CuPy lacks cuBLAS or NVRTC. `flow` then repeats the update on the CPU, so the tile must be intact."""
    if not isinstance(tile, np.ndarray):
        importlib.import_module("cupyx.scipy.linalg")
        corner = tile[:2, :2]
        corner @ (corner + corner).T


def multiply(c: Array, a: Array, b: Array, alpha: float = 1.0, add: bool = False, ops: str = "NN") -> Array:
    """Sets c to alpha op(a) op(b), or adds that to it. Each letter of `ops` is N, or H for the conjugate transpose."""
    if on_host(c):
        depth = a.shape[1] if ops[0] == "N" else a.shape[0]
        lapack.call("gemm", c.dtype, *ops, *c.shape, depth, alpha, a, b, float(add), c)
        return c
    a, b = (each if op == "N" else each.T.conj() for each, op in zip((a, b), ops, strict=True))
    product = a @ b
    product *= alpha
    if add:
        c += product
    else:
        c[...] = product
    return c


def subtract_hermitian(c: Array, a: Array) -> None:
    """c -= a a[:w]*, where c has w columns. What ends up above c's diagonal is not defined."""
    width = c.shape[1]
    done = width if on_host(c) else 0
    if done:
        real = c.real.dtype.type
        lapack.call("herk", c.dtype, "L", "N", width, a.shape[1], real(-1), a, real(1), c)
    multiply(c[done:], a[done:], a[:width], -1.0, True, "NH")


def solve_unit_lower(lower: Array, b: Array) -> None:
    if isinstance(b, np.ndarray):
        lapack.call("trsm", b.dtype, "L", "L", "N", "U", *b.shape, 1.0, lower, b)
    else:
        solve = importlib.import_module("cupyx.scipy.linalg").solve_triangular
        b[...] = solve(lower, b, lower=True, unit_diagonal=True)


def swap_rows(a: Array, swaps: Array, first: int = 0) -> None:
    """For each i from `first` on, in turn, exchanges row i with row swaps[i] - 1. `swaps` is on the host."""
    if on_host(a):
        lapack.call("laswp", a.dtype, a.shape[1], a, first + 1, len(swaps), swaps, 1)
        return
    order = np.arange(len(a))
    for row, other in enumerate((swaps[first:] - 1).tolist(), first):
        order[row], order[other] = order[other], order[row]
    moved = np.flatnonzero(order != np.arange(len(a)))
    a[moved] = a[order[moved]]


class Block(NamedTuple):
    """Reflectors whose product is I - y v*, on the rows from `row` on. Both are kept transposed, in C's order."""

    row: int
    v_rows: Array
    y_rows: Array

    @classmethod
    def of(cls, row: int, v: Array, t: Array) -> "Block":
        """From v, with its ones and zeros, and the triangle t for which y = v t."""
        y = v.copy("F")
        lapack.call("trmm", v.dtype, "R", "U", "N", "N", *v.shape, 1.0, t, y)
        return cls(row, v.T, y.T)

    def apply(self, c: Array, adjoint: bool = False) -> None:
        """Multiplies `c` from the left by the product, or by its conjugate transpose."""
        inner, outer = (self.y_rows.T, self.v_rows.T) if adjoint else (self.v_rows.T, self.y_rows.T)
        c = c[self.row : self.row + len(inner)]
        w = np.empty_like(c, shape=(inner.shape[1], c.shape[1]), order="F")
        multiply(w, inner, c, ops="HN")
        multiply(c, outer, w, -1.0, add=True)


def triangularise(a: Array, row: int) -> Block:
    """Householder QR of `a[row:]` in place, leaving R and zeros."""
    a = a[row:]
    steps = min(a.shape)
    t = lapack.empty(steps, steps, a.dtype)
    lapack.run("geqrt", a.dtype, *a.shape, steps, a, t, np.empty(steps * a.shape[1], a.dtype))
    v = a[:, :steps].copy("F")
    v[:steps] = np.tril(v[:steps], -1) + np.eye(steps, dtype=a.dtype)
    a[:steps] = np.triu(a[:steps])
    a[steps:] = 0
    return Block.of(row, v, t)
