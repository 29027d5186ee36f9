"""A matrix with many more rows than columns, by a tree of Householder QRs, so that it can be a file.

Each block of rows fits the cache and has a QR of its own, and their stacked triangles are a shorter matrix with the
same R. The first rows are passed up as they are. They alone decide LAPACK's signs, so the signs come out the same.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from biolanes.linalg.api import orthogonal, spectral, systems
from biolanes.linalg.arrays import Array, squared_lengths
from biolanes.linalg.batched.kernels import orthogonal as kernels
from biolanes.linalg.dispatch import Stack, one_blas_thread, source
from biolanes.linalg.tiled import Plan, cuts

NARROW_BYTES = 12 << 10
WIDE_BYTES = 192 << 10
"""The size of a block whose rows are shorter than a cache line, and of any other."""
WHOLE_BYTES = 2 << 20
"""Up to this size, Q is quicker as one block. R alone is up to an eighth of it."""
TRIANGLE_BYTES = 512 << 10
"""Without Q, no more than this waits to be reduced again."""
STEP_BYTES = 1 << 20
ORTHOGONAL_ENOUGH = 2.5
"""A condition number, with columns of about one length."""


def _blocks(rows: int, columns: int, itemsize: int, whole: int) -> tuple[int, int]:
    """How many blocks follow the first rows, and their height. There are none if the matrix should stay whole."""
    line = columns * itemsize
    count = (rows - columns) // max(8 * columns, (NARROW_BYTES if line < 64 else WIDE_BYTES) // line)
    return (count, (rows - columns) // count) if count > 1 and rows * line > whole else (0, 0)


def _triangles(parts: list[Array], count: int, q: Array, plan: Plan) -> Array:
    """The R of each of `count` blocks of the parts side by side, stacked. `q` gets each Q, if it has columns."""
    a, b = (part.reshape(count, -1, part.shape[1]) for part in (parts[0], parts[-1]))
    stack = Stack("qr", (a,), ("rows",), method="rows", threads=plan.threads, device="cpu")
    extra = b.shape[2] * (len(parts) > 1)
    columns = stack.columns + extra
    r = np.empty((count * min(stack.rows, columns), columns), a.dtype)
    outputs = q, r, np.empty(0, np.int32)
    stack.launch(kernels.qr, stack.rows * (columns + q.shape[1]), outputs, q.shape[1], source(b, stack.real), extra)
    if stack.status is not None:
        raise LinAlgError
    return r


def _multiply(a: Array, right: Array, out: Array, plan: Plan) -> None:
    """Each block of rows of `a` times its own matrix of the stack `right`. `out` may be `a`."""
    a, out = (each.reshape(len(right), -1, a.shape[1]) for each in (a, out))
    steps = cuts(0, len(right), max(1, STEP_BYTES // out[0].nbytes))
    plan.each(lambda at: np.matmul(a[at], right[at], out=out[at]), steps)


def _safe_inverse(r: Array) -> Array | None:
    """r^-1, if the columns are so near to orthogonal that a r^-1 is as good a Q as reflectors make."""
    peaks = np.abs(r).max(axis=0)
    least = np.finfo(r.dtype).tiny ** 0.5
    if least < peaks.min() and peaks.max() < 1 / least and spectral.cond(r / peaks) < ORTHOGONAL_ENOUGH:
        return systems.inv(r / peaks) / peaks[:, None]
    return None


def _with_q(a: Array, plan: Plan, finish: Callable[..., tuple[Array, ...]]) -> tuple[Array, ...]:
    """`finish(q, r)` of the QR. It must only multiply q from the right, and return that first."""
    (rows, order) = a.shape
    q = np.empty(a.shape, a.dtype)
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
    none = parts[0][:0, :0]
    count, height = _blocks(rows, columns, none.itemsize, WHOLE_BYTES // 8)
    if not count:
        return _triangles(parts, 1, none, plan)
    head = rows - count * height
    most = max(32, TRIANGLE_BYTES // (columns * columns * none.itemsize))
    waiting: list[Array] = []
    with plan.runtime():
        for first in range(0, count, most):
            some = [part[head + first * height :][: most * height] for part in parts]
            waiting = [_triangle([np.concatenate(waiting)], plan)] if waiting else []
            waiting.append(_triangles(some, len(some[0]) // height, none, plan))
    return _triangle([np.concatenate([np.hstack([part[:head] for part in parts]), *waiting])], plan)


def qr(a: Array, mode: str, plan: Plan) -> tuple[Array, ...]:
    """The reduced Q and R, or R alone."""
    return (_triangle([a], plan),) if mode == "r" else _with_q(a, plan, lambda q, r: (q, r))


def svd(a: Array, vectors: bool, plan: Plan) -> tuple[Array, ...]:
    """The reduced SVD, or the values alone. `a` may also be wide."""

    def finish(q: Array, r: Array) -> tuple[Array, ...]:
        u, values, vh = spectral.svd(r, threads=plan.threads)
        return q @ u, values, vh

    if len(a) < a.shape[1]:
        return tuple(each.T for each in reversed(svd(a.T, vectors, plan)))
    return _with_q(a, plan, finish) if vectors else (spectral.svdvals(_triangle([a], plan), threads=plan.threads),)


def lstsq(a: Array, b: Array, rcond: float, plan: Plan) -> tuple[Any, ...]:
    """x, the squared residuals, the rank, and a triangle with a's singular values."""
    order = a.shape[1]
    # Right-hand sides ride along as columns, a few at a time, since the cost grows with the square of their number.
    both = [_triangle([a, b[:, j : j + max(order, 8)]], plan) for j in range(0, b.shape[1], max(order, 8))]
    r = both[0][:order, :order]
    projected = np.hstack([each[:order, order:] for each in both])
    fit = orthogonal.lstsq(r[None], projected[None], rcond, threads=plan.threads)
    left = np.concatenate([squared_lengths(each[order:, order:]) for each in both])
    return fit.x[0], left + fit.residuals[0], np.array(fit.rank[0]), r
