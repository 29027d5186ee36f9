"""Least squares for one large matrix, by the QR of tiles."""

import numpy as np

from biolanes.linalg import lapack, plain
from biolanes.linalg.arrays import Array, adjoint, cuts, squared_lengths
from biolanes.linalg.limits import DOUBTFUL_RANK
from biolanes.linalg.plan import Plan
from biolanes.linalg.tiled import factorizations


def _has_full_rank(r: Array, rcond: float) -> bool:
    """Whether the triangle's condition is safely below 1 / rcond, by power iterations on it and on its inverse."""
    sizes = []
    for routine in ("trmv", "trsv"):
        x = np.random.default_rng(0).standard_normal(len(r)).astype(r.dtype)
        for op in ("N", lapack.ADJOINT) * 3:
            lapack.call(routine, r.dtype, "U", op, "N", len(r), r, x, 1)
            with np.errstate(all="ignore"):
                size = np.hypot.reduce(np.abs(x))
                x /= size
        sizes.append(float(size))
    return 2 * sizes[0] * sizes[1] * max(rcond, float(np.finfo(r.dtype).eps), DOUBTFUL_RANK) < 1


def lstsq(a: Array, b: Array, rcond: float, plan: Plan) -> tuple[Array, ...]:
    """x, the squared residuals, the rank, and a triangle with a's singular values. Only a low rank needs the SVD."""
    rows, columns = a.shape
    order = min(a.shape)
    with plan.runtime():
        if rows < columns:
            reduced = lapack.copy(adjoint(a))
            x = np.zeros((columns, b.shape[1]), a.dtype, order="F")
        else:
            reduced = lapack.empty(rows, columns + b.shape[1], a.dtype)
            plan.each(lambda at: lapack.copy_into(reduced[at, :columns], a[at]), cuts(0, rows, 512))
            reduced[:, columns:] = b
        blocks = factorizations.reflect(reduced, order, plan)
        r = reduced[:order, :order]
        if not _has_full_rank(r, rcond):
            return *plain.lstsq(a, b, rcond)[:3], r.copy()
        if rows < columns:
            x[:order] = b
            lapack.call("trsm", a.dtype, "L", "U", lapack.ADJOINT, "N", *b.shape, 1.0, r, x)
            factorizations.apply_blocks(blocks, x, plan)
            rest = x[:0]
        else:
            x = reduced[:order, order:].copy("F")
            rest = reduced[order:, order:]
            lapack.call("trsm", a.dtype, "L", "U", "N", "N", *x.shape, 1.0, r, x)
    return x, squared_lengths(rest), np.array(order, np.int32), r
