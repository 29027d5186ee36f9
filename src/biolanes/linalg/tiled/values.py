"""Eigenvalues and singular values without vectors: LAPACK's reduction to two diagonals, and then bisection."""

import math

import numpy as np
from numpy.linalg import LinAlgError

from biolanes import flow
from biolanes.linalg import lapack as fortran
from biolanes.linalg.arrays import REAL_TYPE, Array
from biolanes.linalg.tiled import Plan
from biolanes.linalg.tiled.kernels.bisection import LEAST_COUPLING, RUN, bisect

_SHARED_FROM = 1000
_BLOCK = 64  # no less than LAPACK's own


def _bisected(d: Array, e: Array, count: int, plan: Plan) -> Array | None:
    """The largest eigenvalues, ascending; or None if the matrix splits, where LAPACK keeps small values' digits."""
    order = len(d)
    sizes = np.abs(e, dtype=float)
    bound = 2.0 ** min(math.frexp(float(np.abs(d).max()) + 2 * float(sizes.max(initial=0)))[1], 1023)
    if not sizes.min(initial=bound) > max(bound * LEAST_COUPLING, 1e-300) or order < 2 or bound > 1e300:
        return None
    lanes = bisect.lanes()
    (own, squares) = np.zeros((2, order + -order % RUN))
    own[:order], own[order:], squares[1:order] = d, 2 * bound, np.square(sizes / bound)  # the padding's come last
    own /= bound
    values = np.empty(count + -count % lanes)
    arguments = len(values) // lanes, own, squares, order - count, np.finfo(d.dtype).nmant + 3, values
    flow.launch(bisect, *arguments, threads=plan.threads) if order >= _SHARED_FROM else bisect(*arguments)
    return (values[:count] * bound).astype(d.dtype)


def require(info: int) -> None:
    if info:
        raise LinAlgError


def of_tridiagonal(d: Array, e: Array, plan: Plan) -> Array:
    """Its eigenvalues, ascending. It may be overwritten."""
    if (values := _bisected(d, e[: len(d) - 1], len(d), plan)) is None:
        require(fortran.lapack("sterf", d.dtype, len(d), d, e))
    return d if values is None else values


def bidiagonal_svd(d: Array, e: Array, vectors: bool) -> tuple[Array, Array]:
    """Of an upper bidiagonal matrix. Leaves the values in `d`, and returns u and v^T."""
    order = len(d)
    kept = len(d) if vectors else 1
    u, vt = (fortran.empty(kept, kept, d.dtype) for _ in range(2))
    work = np.empty(order * (3 * order * vectors + 8), d.dtype)
    places = np.empty(8 * order, np.int32)
    job = "I" if vectors else "N"
    require(fortran.lapack("bdsdc", d.dtype, "U", job, order, d, e, u, vt, work, places, work, places))
    return u, vt


def of_bidiagonal(d: Array, e: Array, plan: Plan) -> Array:
    """Its singular values, descending: the positive eigenvalues of d[0], e[0], d[1], ... beside a zero diagonal."""
    beside = np.empty(2 * len(d) - 1, d.dtype)
    beside[::2] = d
    beside[1::2] = e[: len(d) - 1]
    if (values := _bisected(np.zeros(2 * len(d), d.dtype), beside, len(d), plan)) is None:
        bidiagonal_svd(d, e, False)
    return d if values is None else np.abs(values[::-1])


def eigvalsh(a: Array, plan: Plan) -> Array:
    """From the lower triangle."""
    order = len(a)
    (d, e) = np.empty((2, len(a)), REAL_TYPE[a.dtype])
    work = np.empty((_BLOCK + 1) * order, a.dtype)
    fortran.call("hetrd", a.dtype, "L", order, fortran.copy(a), d, e, work, work[order:], _BLOCK * order, np.empty(1))
    return of_tridiagonal(d, e, plan)
