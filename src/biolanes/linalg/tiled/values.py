"""Eigenvalues and singular values without vectors: LAPACK's reduction to two diagonals, and then bisection."""

import math

import numpy as np

from biolanes import flow
from biolanes.linalg import lapack
from biolanes.linalg.arrays import REAL_TYPE, Array
from biolanes.linalg.limits import GRADED
from biolanes.linalg.plain import require
from biolanes.linalg.plan import Plan
from biolanes.linalg.tiled.kernels.bisection import LEAST_COUPLING, RUN, bisect

_SECONDS_PER_STEP = 2e-11  # of the recurrence, for one eigenvalue
_BLOCK = 64  # the workspace is for blocks this wide, which is no less than LAPACK's own


def is_graded(sizes: Array) -> bool:
    """Whether a matrix whose rows, or columns, have these sizes may have small values that only LAPACK finds well."""
    return bool(sizes.min() < GRADED["d"] * sizes.max())


def _bisected(d: Array, e: Array, count: int, plan: Plan) -> Array | None:
    """The `count` largest eigenvalues, ascending; or None if the matrix splits or is graded.

    Bisection finds each to an epsilon of the largest. In such matrices LAPACK keeps the digits of the small ones too.
    """
    order = len(d)
    sizes = np.abs(e, dtype=float)
    bound = 2.0 ** min(math.frexp(float(np.abs(d).max()) + 2 * float(sizes.max(initial=0)))[1], 1023)
    if not sizes.min(initial=bound) > max(bound * LEAST_COUPLING, 1e-300) or order < 2 or bound > 1e300:
        return None
    if is_graded(np.abs(d) + np.append(sizes, 0) + np.append(0, sizes)):
        return None
    lanes = bisect.lanes()
    diagonal, squares = np.zeros((2, order + -order % RUN))
    diagonal[:order] = d
    diagonal[order:] = 2 * bound  # so the eigenvalues of the padding come last
    squares[1:order] = np.square(sizes / bound)
    diagonal /= bound
    values = np.empty(count + -count % lanes)
    halvings = np.finfo(d.dtype).nmant + 3
    seconds = count * order * halvings * _SECONDS_PER_STEP
    arguments = (diagonal, squares, order - count, halvings, values)
    flow.launch(bisect, len(values) // lanes, *arguments, seconds=seconds, threads=plan.threads)
    return (values[:count] * bound).astype(d.dtype)


def of_tridiagonal(d: Array, e: Array, plan: Plan) -> Array:
    """The eigenvalues, ascending, of the matrix with d on its diagonal and e beside it. Both may be overwritten."""
    if (values := _bisected(d, e[: len(d) - 1], len(d), plan)) is None:
        require(lapack.run("sterf", d.dtype, len(d), d, e))
    return d if values is None else values


def bidiagonal_svd(d: Array, e: Array, vectors: bool) -> tuple[Array, Array]:
    """The SVD of an upper bidiagonal matrix. Leaves the values in `d`, and returns u and v^T."""
    order = len(d)
    kept = len(d) if vectors else 1
    u, vt = (lapack.empty(kept, kept, d.dtype) for _ in range(2))
    work = np.empty(order * (3 * order + 8) if vectors else 8 * order, d.dtype)
    places = np.empty(8 * order, np.int32)
    job = "I" if vectors else "N"
    require(lapack.run("bdsdc", d.dtype, "U", job, order, d, e, u, vt, work, places, work, places))
    return u, vt


def of_bidiagonal(d: Array, e: Array, plan: Plan) -> Array:
    """The singular values, descending. They are eigenvalues of the matrix with d[0], e[0], d[1], ... beside zeros."""
    beside = np.empty(2 * len(d) - 1, d.dtype)
    beside[::2] = d
    beside[1::2] = e[: len(d) - 1]
    if (values := _bisected(np.zeros(2 * len(d), d.dtype), beside, len(d), plan)) is None:
        bidiagonal_svd(d, e, False)
    return d if values is None else np.abs(values[::-1])


def eigvalsh(a: Array, plan: Plan) -> Array:
    """The eigenvalues, ascending, from the lower triangle."""
    order = len(a)
    d, e = np.empty((2, len(a)), REAL_TYPE[a.dtype])
    work = np.empty((_BLOCK + 1) * order, a.dtype)
    lapack.call("hetrd", a.dtype, "L", order, lapack.copy(a), d, e, work, work[order:], _BLOCK * order, np.empty(1))
    return of_tridiagonal(d, e, plan)
