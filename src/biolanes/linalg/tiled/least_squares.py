"""Least squares for one large matrix, by the QR of tiles."""

import numpy as np

from biolanes.linalg import lapack as fortran
from biolanes.linalg import plain
from biolanes.linalg.arrays import Array, adjoint, squared_lengths
from biolanes.linalg.tiled import Plan, cuts, factorizations


def _has_full_rank(r: Array, rcond: float) -> bool:
    """Whether the triangle's condition is safely below 1 / rcond, by power iterations on it and on its inverse."""
    sizes = []
    for routine in ("trmv", "trsv"):
        x = np.random.default_rng(0).standard_normal(len(r)).astype(r.dtype)
        for op in ("N", fortran.ADJOINT) * 3:
            fortran.call(routine, r.dtype, "U", op, "N", len(r), r, x, 1)
            with np.errstate(all="ignore"):
                x /= (size := np.hypot.reduce(np.abs(x)))
        sizes.append(float(size))
    return 2 * sizes[0] * sizes[1] * max(rcond, float(np.finfo(r.dtype).eps)) < 1


def lstsq(a: Array, b: Array, rcond: float, plan: Plan) -> tuple[Array, ...]:
    """x, the squared residuals, the rank, and a triangle with a's singular values. Only a low rank needs the SVD."""
    (rows, columns) = a.shape
    order = min(a.shape)
    with plan.runtime():
        if rows < columns:
            reduced = fortran.copy(adjoint(a))
            x = np.zeros((columns, b.shape[1]), a.dtype, order="F")
        else:
            reduced = fortran.empty(rows, columns + b.shape[1], a.dtype)
            plan.each(lambda at: fortran.copy_into(reduced[at, :columns], a[at]), cuts(0, rows, 512))
            reduced[:, columns:] = b
        blocks = factorizations.reflect(reduced, order, plan)
        r = reduced[:order, :order]
        if not _has_full_rank(r, rcond):
            return *plain.lstsq(rcond, a, b)[:3], r.copy()
        if rows < columns:
            x[:order] = b
            fortran.call("trsm", a.dtype, "L", "U", fortran.ADJOINT, "N", *b.shape, 1.0, r, x)
            x, rest = factorizations.apply_blocks(blocks, x, plan), x[:0]
        else:
            x = reduced[:order, order:].copy("F")
            rest = reduced[order:, order:]
            fortran.call("trsm", a.dtype, "L", "U", "N", "N", *x.shape, 1.0, r, x)
    return x, squared_lengths(rest), np.array(order, np.int32), r
