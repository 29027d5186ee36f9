"""Strassen's product of matrices, in Winograd's form with seven products and fifteen sums.

Its error is bounded only in norm (Higham 1990), so it is never the default.
"""

import numpy as np

from biolanes.linalg import lapack
from biolanes.linalg.arrays import Array
from biolanes.linalg.plan import whole_number
from biolanes.linalg.stack import Results, Stack
from biolanes.linalg.tiled import blas
from biolanes.linalg.tuning.table import current_table


def matmul(stack: Stack) -> Results:
    """The method "strassen" of `matmul`."""
    asked = stack.options.strassen
    least = current_table().strassen if asked is True or not asked else whole_number("strassen", asked, least=2)
    product = stack.empty(stack.rows, stack.sides)
    for a, b, c in zip(*map(stack.flat, (*stack.operands, product)), strict=True):
        _multiply(c.T, np.asfortranarray(b.T), np.asfortranarray(a.T), least)
    return (product,)


def _multiply(c: Array, a: Array, b: Array, least: int, add: bool = False) -> None:
    """Sets c to a b, or adds that to it. The recursion ends where a dimension is below `least`."""
    if min(*c.shape, len(b)) < least:
        blas.multiply(c, a, b, add=add)
    elif add:
        product = np.empty_like(c)
        _by_quarters(product, a, b, least)
        c += product
    else:
        _by_quarters(c, a, b, least)


def _quarters(x: Array, height: int, width: int) -> list[Array]:
    return [x[i : i + height, j : j + width] for i in (0, height) for j in (0, width)]


def _by_quarters(c: Array, a: Array, b: Array, least: int) -> None:
    """One level of the recursion, which needs only two temporary quarters."""
    m = c.shape[0] // 2
    n = c.shape[1] // 2
    k = len(b) // 2
    a11, a12, a21, a22 = _quarters(a, m, k)
    b11, b12, b21, b22 = _quarters(b, k, n)
    c11, c12, c21, c22 = _quarters(c, m, n)
    s = lapack.empty(m, k, c.dtype)
    t = lapack.empty(k, n, c.dtype)
    _multiply(c21, np.subtract(a11, a21, out=s), np.subtract(b22, b12, out=t), least)
    _multiply(c22, np.add(a21, a22, out=s), np.subtract(b12, b11, out=t), least)
    _multiply(c12, np.subtract(s, a11, out=s), np.subtract(b22, t, out=t), least)
    _multiply(c11, a11, b11, least)
    c12 += c11
    c21 += c12
    c12 += c22
    c22 += c21
    _multiply(c12, np.subtract(a12, s, out=s), b22, least, add=True)
    _multiply(c21, a22, np.subtract(b21, t, out=t), least, add=True)
    _multiply(c11, a12, b21, least, add=True)
    # An odd last row or column is multiplied in the ordinary way.
    blas.multiply(c[: 2 * m, : 2 * n], a[: 2 * m, 2 * k :], b[2 * k :, : 2 * n], add=True)
    blas.multiply(c[: 2 * m, 2 * n :], a[: 2 * m], b[:, 2 * n :])
    blas.multiply(c[2 * m :], a[2 * m :], b)
