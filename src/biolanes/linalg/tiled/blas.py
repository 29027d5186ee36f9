"""A tile's updates, on SciPy's BLAS or, for CuPy's arrays, on cuBLAS. Arrays are in Fortran's order."""

import importlib
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS can be held to one thread only once it is loaded)

from biolanes.linalg import lapack as fortran
from biolanes.linalg.arrays import Array
from biolanes.linalg.lapack import ADJOINT, call
from biolanes.linalg.tiled import Plan


def on_host(a: Any) -> bool:
    return type(a) is np.ndarray


def multiply(
    c: Array, a: Array, b: Array, alpha: float = 1.0, add: bool = False, ops: str = "NN", strassen: int = 0
) -> Array:
    """Sets c to alpha op(a) op(b), or adds that to it. Each letter of `ops` is N, or H for the conjugate transpose.

    With `strassen`, products that are that large in every dimension use Strassen-Winograd.
    """
    depth = a.shape[ops[0] == "N"]
    if on_host(c) and not 0 < strassen <= min(*c.shape, depth):
        call("gemm", c.dtype, *ops, *c.shape, depth, alpha, a, b, float(add), c)
        return c
    a, b = (each if op == "N" else each.T.conj() for each, op in zip((a, b), ops, strict=True))
    if on_host(c):
        a, b = (each if op == "N" else fortran.copy(each) for each, op in zip((a, b), ops, strict=True))
    if on_host(c) and alpha == 1 and not add:
        return _strassen(c, a, b, strassen)
    product = _strassen(np.empty_like(c), a, b, strassen) if on_host(c) else a @ b
    product *= alpha
    if add:
        c += product
    else:
        c[...] = product
    return c


def _strassen(c: Array, a: Array, b: Array, least: int) -> Array:
    """c = a b with Winograd's seven products and fifteen sums. An odd last row or column is done the plain way."""
    (rows, columns) = c.shape
    depth = len(b)
    m = rows // 2
    n = columns // 2
    k = depth // 2

    def quarters(x: Array, height: int, width: int) -> list[Array]:
        return [x[i : i + height, j : j + width] for i in (0, height) for j in (0, width)]

    (a11, a12, a21, a22) = quarters(a, m, k)
    (b11, b12, b21, b22) = quarters(b, k, n)
    c11, c12, c21, c22 = quarters(c, m, n)
    s = fortran.empty(m, k, c.dtype)
    t = fortran.empty(k, n, c.dtype)
    multiply(c21, np.subtract(a11, a21, out=s), np.subtract(b22, b12, out=t), strassen=least)
    multiply(c22, np.add(a21, a22, out=s), np.subtract(b12, b11, out=t), strassen=least)
    multiply(c12, np.subtract(s, a11, out=s), np.subtract(b22, t, out=t), strassen=least)
    multiply(c11, a11, b11, strassen=least)
    c12 += c11
    c21 += c12
    c12 += c22
    c22 += c21
    multiply(c12, np.subtract(a12, s, out=s), b22, add=True, strassen=least)
    multiply(c21, a22, np.subtract(b21, t, out=t), add=True, strassen=least)
    multiply(c11, a12, b21, add=True, strassen=least)
    multiply(c[: 2 * m, : 2 * n], a[: 2 * m, 2 * k :], b[2 * k :, : 2 * n], add=True)
    multiply(c[: 2 * m, 2 * n :], a[: 2 * m], b[:, 2 * n :])
    multiply(c[2 * m :], a[2 * m :], b)
    return c


def subtract_hermitian(c: Array, a: Array, strassen: int) -> None:
    """c -= a a[:w]*, where c has w columns. Above c's diagonal nothing is needed."""
    width = c.shape[1]
    done = width * on_host(c)
    if done:
        real = c.real.dtype.type
        call("herk", c.dtype, "L", "N", width, a.shape[1], real(-1), a, real(1), c)
    multiply(c[done:], a[done:], a[:width], -1.0, True, "NH", strassen)


def solve_unit_lower(lower: Array, b: Array) -> None:
    if isinstance(b, np.ndarray):
        call("trsm", b.dtype, "L", "L", "N", "U", *b.shape, 1.0, lower, b)
    else:
        solve = importlib.import_module("cupyx.scipy.linalg").solve_triangular
        b[...] = solve(lower, b, lower=True, unit_diagonal=True)


def swap_rows(a: Array, swaps: Array, first: int = 0) -> None:
    """For each i from `first` on, in turn, exchanges row i with row swaps[i] - 1. `swaps` is on the host."""
    if on_host(a):
        call("laswp", a.dtype, a.shape[1], a, first + 1, len(swaps), swaps, 1)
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
        call("trmm", v.dtype, "R", "U", "N", "N", *v.shape, 1.0, t, y)
        return cls(row, v.T, y.T)

    def apply(self, c: Array, adjoint: bool = False, strassen: int = 0) -> None:
        """Multiplies `c` from the left by the product, or by its conjugate transpose."""
        inner, outer = (self.y_rows.T, self.v_rows.T) if adjoint else (self.v_rows.T, self.y_rows.T)
        c = c[self.row : self.row + len(inner)]
        w = np.empty_like(c, shape=(inner.shape[1], c.shape[1]), order="F")
        multiply(c, outer, multiply(w, inner, c, ops=ADJOINT + "N", strassen=strassen), -1.0, True, "NN", strassen)


def triangularise(a: Array, row: int) -> Block:
    """Householder QR of `a[row:]` in place, leaving R and zeros."""
    a, steps = a[row:], min(len(a) - row, a.shape[1])
    t = fortran.empty(steps, steps, a.dtype)
    fortran.lapack("geqrt", a.dtype, *a.shape, steps, a, t, np.empty(steps * a.shape[1], a.dtype))
    v = a[:, :steps].copy("F")
    v[:steps] = np.tril(v[:steps], -1) + np.eye(steps, dtype=a.dtype)
    a[:steps] = np.triu(a[:steps])
    a[steps:] = 0
    return Block.of(row, v, t)


def matmul(a: Array, b: Array, c: Array, plan: Plan) -> None:
    """c = a b, for a `c` in C's order."""
    multiply(c.T, np.asfortranarray(b.T), np.asfortranarray(a.T), strassen=plan.strassen)
