"""QR of a tall matrix by a tree of Householder QRs (TSQR: Demmel et al. 2012). The matrix may be a mapped file.

Each block of rows fits the cache and has a QR of its own, and their stacked triangles are a shorter matrix with the
same R. The first rows are passed up as they are. They alone decide LAPACK's signs, so the signs come out the same.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from biolanes.linalg import in_kernels, plain
from biolanes.linalg.arrays import Array, all_finite, cuts, in_double, squared_lengths
from biolanes.linalg.blocked.kernels import orthogonal
from biolanes.linalg.errors import ShapeError
from biolanes.linalg.launches import launch, source
from biolanes.linalg.plan import Plan, one_blas_thread
from biolanes.linalg.stack import Options, Routine, Stack

NARROW_BYTES = 12 << 10
WIDE_BYTES = 192 << 10
"""The size of a block of rows: the first if a row is shorter than a cache line, and otherwise the second."""
WHOLE_BYTES = 2 << 20
"""A matrix up to this size is quicker as one block. If only R is wanted, the limit is an eighth of this."""
TRIANGLE_BYTES = 512 << 10
"""If only R is wanted, the triangles that wait to be reduced again take no more than this."""
WIDENED_BYTES = 2 << 20
"""So much of a matrix is copied into double precision at a time."""
STEP_BYTES = 1 << 20
ORTHOGONAL_ENOUGH = 2.5
"""Below this condition number, with the columns scaled alike, Q is found as a R^-1."""


def _by_rows(plan: Plan, *operands: Array) -> Stack:
    """Operands for the blocked kernels of QR."""
    return Stack(Routine("qr", {}, cost=3), operands, Options(method="rows", threads=plan.threads, device="cpu"))


def _require_tall(a: Array) -> None:
    if len(a) < a.shape[1]:
        raise ShapeError(f'method="tall" needs at least as many rows as columns, not {len(a)} x {a.shape[1]}')


def _blocks(rows: int, columns: int, itemsize: int, whole: int) -> tuple[int, int]:
    """How many blocks follow the first rows, and their height. There are none if the matrix should stay whole."""
    line = columns * itemsize
    count = (rows - columns) // max(8 * columns, (NARROW_BYTES if line < 64 else WIDE_BYTES) // line)
    return (count, (rows - columns) // count) if count > 1 and rows * line > whole else (0, 0)


def _triangles(parts: list[Array], count: int, q: Array, plan: Plan) -> Array:
    """The R of each of `count` blocks of the parts side by side, stacked. `q` gets each Q, if it has columns."""
    blocks = [(in_double(part) if plan.widens else part).reshape(count, -1, part.shape[1]) for part in parts]
    a = blocks[0]
    b = blocks[-1]
    stack = _by_rows(plan, a)
    extra = b.shape[2] if len(parts) > 1 else 0
    columns = stack.columns + extra
    r = np.empty((count * min(stack.rows, columns), columns), a.dtype)
    outputs = q if q.size else r[:0], r, np.empty(0, np.int32)
    launch(orthogonal.qr, stack, stack.rows * (columns + q.shape[1]), outputs, q.shape[1], source(b), extra)
    # The next level of the tree finds an overflow, so only the root needs a check of its own.
    if stack.status is not None or (count == 1 and not all_finite(r)):
        raise LinAlgError
    return r


def _multiply(a: Array, right: Array, out: Array, plan: Plan) -> None:
    """Each block of rows of `a` times its own matrix of the stack `right`. `out` may be `a`."""
    a, out = (each.reshape(len(right), -1, a.shape[1]) for each in (a, out))
    steps = cuts(0, len(right), max(1, STEP_BYTES // out[0].nbytes))
    plan.each(lambda at: np.matmul(a[at], right[at], out=out[at]), steps)


def _safe_inverse(r: Array) -> Array | None:
    """r^-1, if the columns are so near to orthogonal that a r^-1 is as good a Q as reflectors make."""
    scales = np.abs(r).max(axis=0)
    least = np.finfo(r.dtype).tiny ** 0.5
    if least < scales.min() and scales.max() < 1 / least and np.linalg.cond(r / scales) < ORTHOGONAL_ENOUGH:
        return np.linalg.inv(r / scales) / scales[:, None]
    return None


def _with_q(a: Array, plan: Plan, finish: Callable[..., tuple[Array, ...]]) -> tuple[Array, ...]:
    """Returns `finish(q, r)` for the QR of `a`. Its first result must be q times some matrix on the right."""
    rows, order = a.shape
    q = np.empty(a.shape, np.promote_types(a.dtype, np.float64) if plan.widens else a.dtype)
    count, height = _blocks(rows, order, a.itemsize, WHOLE_BYTES)
    if not count:
        return finish(q, _triangles([a], 1, q, plan))
    head = rows - count * height
    with plan.runtime(), one_blas_thread():
        # A sample shows cheaply whether it is worth finding R first.
        sample = a[head :: min(64, rows // (16 * order))]
        is_promising = _safe_inverse(_triangle([sample], plan)) is not None
        if is_promising and (inverse := _safe_inverse(r := _triangle([a], plan))) is not None:
            inverse, *rest = finish(inverse, r)
            np.matmul(a[:head], inverse, out=q[:head])
            _multiply(a[head:], np.broadcast_to(inverse, (count, order, order)), q[head:], plan)
            return q, *rest
        shorter = np.concatenate([a[:head], _triangles([a[head:]], count, q[head:], plan)])
        above, *rest = _with_q(shorter, plan, finish)
        q[:head] = above[:head]
        _multiply(q[head:], above[head:].reshape(count, order, order), q[head:], plan)
    return q, *rest


def _triangle(parts: list[Array], plan: Plan) -> Array:
    """The R of the parts side by side."""
    rows = len(parts[0])
    columns = sum(part.shape[1] for part in parts)
    no_q = parts[0][:0, :0]
    count, height = _blocks(rows, columns, no_q.itemsize, WHOLE_BYTES // 8)
    if not count:
        return _triangles(parts, 1, no_q, plan)
    head = rows - count * height
    most = max(32, TRIANGLE_BYTES // (columns * columns * no_q.itemsize))
    if plan.widens and no_q.real.itemsize == 4:
        most = min(most, max(2, WIDENED_BYTES // (height * columns * no_q.itemsize)))
    waiting: list[Array] = []
    with plan.runtime():
        for first in range(0, count, most):
            some = [part[head + first * height :][: most * height] for part in parts]
            waiting = [_triangle([np.concatenate(waiting)], plan)] if waiting else []
            waiting.append(_triangles(some, len(some[0]) // height, no_q, plan))
    return _triangle([np.concatenate([np.hstack([part[:head] for part in parts]), *waiting])], plan)


def qr(a: Array, mode: str, plan: Plan) -> tuple[Array, ...]:
    """The reduced Q and R, or R alone."""
    _require_tall(a)
    return (_triangle([a], plan),) if mode == "r" else _with_q(a, plan, lambda q, r: (q, r))


def svd(a: Array, full: bool, vectors: bool, plan: Plan) -> tuple[Array, ...]:
    """The reduced SVD, or the values alone. `a` may also be wide."""
    assert not full

    def finish(q: Array, r: Array) -> tuple[Array, ...]:
        u, values, vh = plain.svd(r, full=False, vectors=True)
        return q @ u, values, vh

    if len(a) < a.shape[1]:
        return tuple(each.T for each in reversed(svd(a.T, full, vectors, plan)))
    return _with_q(a, plan, finish) if vectors else plain.svd(_triangle([a], plan), full=False, vectors=False)


def lstsq(a: Array, b: Array, rcond: float, plan: Plan) -> tuple[Any, ...]:
    """x, the squared residuals, the rank, and a triangle with a's singular values."""
    _require_tall(a)
    order = a.shape[1]
    # Right-hand sides ride along as columns, a few at a time, since the cost grows with the square of their number.
    both = [_triangle([a, b[:, j : j + max(order, 8)]], plan) for j in range(0, b.shape[1], max(order, 8))]
    r = both[0][:order, :order]
    projected = np.hstack([each[:order, order:] for each in both])
    outside = np.concatenate([squared_lengths(each[order:, order:]) for each in both])
    triangular = _by_rows(plan, r, projected)
    x, residuals, rank, _ = in_kernels.lstsq(orthogonal.least_squares, triangular, rcond)
    if triangular.status is not None:  # the rank may be low
        x, residuals, rank, _ = plain.lstsq(r, projected, rcond)
    return x, outside + residuals, rank, r
