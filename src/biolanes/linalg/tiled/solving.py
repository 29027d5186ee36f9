"""Solutions of one large system, in its own precision or by refining from single precision."""

from collections.abc import Callable

import numpy as np
from numpy.linalg import LinAlgError

from biolanes.linalg import lapack
from biolanes.linalg.arrays import Array, all_finite, cuts
from biolanes.linalg.blocked import strips
from biolanes.linalg.limits import TINY_PIVOT
from biolanes.linalg.plan import Plan
from biolanes.linalg.tiled import factorizations

GAIN = 2.0**-29
"""How much smaller double precision's rounding errors are than single precision's."""
SLOWEST = 0.1
"""With less progress than this in a step, refinement would take longer than factoring again."""
_SAFE_PIVOTS = (1e-18, 1e18)


def _factored(a: Array, definite: bool, plan: Plan, dtype: np.dtype) -> tuple[Callable[[Array], Array], Array]:
    """A function that solves with a's factors in that precision, and the magnitudes of their pivots."""
    power = 2 if definite else 1  # the diagonal of a Cholesky factor has the square roots of the pivots
    if plan.by_strips:
        by_strips = strips.Factors(a, definite, plan, dtype)
        return by_strips.solve, np.abs(by_strips.pivots) ** power
    transposed = not definite and a.strides[1] == a.itemsize  # then a's transpose is in Fortran's order already
    if definite:
        factors = factorizations.cholesky(a, plan, dtype)
        swaps = None
    else:
        factors, swaps = factorizations.lu(a.T if transposed else a, plan, dtype)

    def solve(b: Array) -> Array:
        x = lapack.copy(b, dtype)
        if not definite:
            lapack.run("getrs", dtype, "T" if transposed else "N", *x.shape, factors, swaps, x)
        elif x.shape[1] > 1:
            lapack.run("potrs", dtype, "L", *x.shape, factors, x)
        else:  # `potrs` would copy the whole triangle into blocks, for one column
            for op in ("N", lapack.ADJOINT):
                lapack.call("trsv", dtype, "L", op, "N", len(x), factors, x[:, 0], 1)
        return x

    return solve, np.abs(factors.diagonal()) ** power


def solve(a: Array, b: Array, definite: bool, plan: Plan) -> Array:
    with plan.runtime():
        solver, pivots = _factored(a, definite, plan, a.dtype)
        if not pivots.min() > TINY_PIVOT * pivots.max():
            raise LinAlgError
        return solver(b)


def _product(a: Array, x: Array, definite: bool, plan: Plan) -> Array:
    """a @ x; if `definite`, from the lower triangle."""
    if not definite:
        return np.concatenate(plan.each(lambda at: a[at] @ x, cuts(0, len(a), 512)))

    def strip(at: slice) -> Array:
        part = np.zeros_like(x)
        left = a[at, : at.start]
        corner = np.tril(a[at, at], -1)
        part[at] = left @ x[: at.start] + (corner + corner.conj().T + np.diag(a[at, at].diagonal().real)) @ x[at]
        part[: at.start] = (x[at].conj().T @ left).conj().T
        return part

    return np.sum(plan.each(strip, cuts(0, len(a), 128)), axis=0)


def _refined(a: Array, b: Array, definite: bool, plan: Plan) -> Array | None:
    """The solution from single precision's factors, or None if it doesn't become as good as double precision's.

    The first residual shows what rounding does to this very system, whatever its scaling. Factors in double precision
    would leave GAIN times that, so that is the goal.
    """
    solver, pivots = _factored(a, definite, plan, np.dtype(np.complex64 if a.dtype.kind == "c" else np.float32))
    if not (pivots.min() > _SAFE_PIVOTS[0] and pivots.max() < _SAFE_PIVOTS[1]):
        return None
    x = np.zeros_like(b)
    residual = b
    sizes = np.abs(b).max(axis=0)
    goal = None
    while True:
        scale = np.where(sizes > 0, sizes, 1)
        x += solver(residual / scale) * scale
        residual = b - _product(a, x, definite, plan)
        before = sizes
        sizes = np.abs(residual).max(axis=0)
        if goal is None:
            goal = GAIN * sizes
            before = np.inf
        if (sizes <= goal).all() and all_finite(sizes):
            return x
        if not ((sizes <= goal) | (sizes < SLOWEST * before)).all() or not all_finite(sizes):
            # The residual's own rounding may lie a little above the goal.
            return x if (sizes <= 16 * goal).all() and all_finite(sizes) else None


def solve_mixed(a: Array, b: Array, definite: bool, plan: Plan) -> Array:
    """Falls back on full precision where single precision's range or accuracy is not enough."""
    with plan.runtime():
        if a.real.dtype == np.float64 and (not definite or all_finite(a)):  # otherwise a NaN shows in the residual
            try:
                with np.errstate(all="ignore"):
                    if (x := _refined(a, b, definite, plan)) is not None:
                        return x
            except LinAlgError:  # rounding to single precision can make a matrix indefinite
                pass
        if not (all_finite(a) and all_finite(b)):
            raise LinAlgError
        return solve(a, b, definite, plan)
