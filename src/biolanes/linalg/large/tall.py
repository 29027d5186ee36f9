"""QR and least squares for a matrix with many more rows than columns, a few rows at a time, so that it can be a file.

Where the columns are far from dependent, Cholesky of a* a gives R with products of matrices alone, and one more such
pass restores what that loses. Otherwise each block of rows has a Householder QR, and so do their stacked triangles.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.linalg import LinAlgError

from biolanes import flow
from biolanes.linalg import fortran
from biolanes.linalg.arrays import Array, adjoint, all_finite
from biolanes.linalg.large.tiles import Plan, cuts

T = TypeVar("T")

BLOCK_BYTES = 768 << 10
"""A block is used twice, and should still be in the cache the second time."""
SHARED_FROM_BYTES = 32 << 20
"""A pass over less than this, weighted for the arithmetic of wide rows, is over before threads have started."""
ORTHOGONAL_ENOUGH, NORMAL_ENOUGH = 2.5, 30.0
"""Conditions, with columns of length 1, up to which one Cholesky pass gives Q, and gives singular values."""


def _blocks(a: Array) -> list[slice]:
    """Each has at least as many rows as there are columns."""
    count = max(1, len(a) // max(8 * a.shape[1], BLOCK_BYTES // (a.shape[1] * a.itemsize)))
    return [slice(len(a) * k // count, len(a) * (k + 1) // count) for k in range(count)]


def _over_rows(function: Callable[[slice], T], a: Array, plan: Plan) -> Iterator[T]:
    """The function's result for each block. A step has a few blocks, and only a few steps' results are in memory."""
    blocks = _blocks(a)
    steps = [blocks[at] for at in cuts(0, len(blocks), min(8, len(blocks) // 16 + 1))]
    threads = plan.threads if a.nbytes * (1 + a.shape[1] / 16) >= SHARED_FROM_BYTES else 1
    for results in flow.map(lambda some: list(map(function, some)), steps, name="rows", threads=threads):
        yield from results


def _gram(block: Array) -> Array:
    return adjoint(block) @ block


def _cholesky_factor(gram: Array) -> tuple[Array, float]:
    """R, and the condition of the columns at length 1. That is infinite where R can't be trusted at all."""
    facts, squares = np.finfo(gram.dtype), gram.diagonal().real
    if all_finite(gram) and squares.min() > facts.tiny / facts.eps**2:
        lengths = np.sqrt(squares)
        least, *_, most = np.linalg.eigvalsh(gram / lengths / lengths[:, None]).repeat(2)
        if least > 100 * facts.eps * most:
            return np.linalg.cholesky(gram, upper=True), float(np.sqrt(most / least))
    return gram, np.inf


def _householder_signs(a: Array, r: Array) -> Array:
    """The signs that give r's rows those of LAPACK's QR, which the first rows of Q decide."""
    order, signs = len(r), np.ones(len(r), r.real.dtype)
    top = _divided(a[:order], r, np.empty_like(r, order="F"))
    for k in range(order):
        signs[k] = -1 if top[k, k].real >= 0 else 1
        top[k + 1 :, k + 1 :] -= top[k + 1 :, k, None] * (top[k, k + 1 :] / (top[k, k] - signs[k]))
    return signs


def _turned(block: Array) -> Array:
    """The memory of a block of rows, as an array of the same shape in Fortran's order."""
    return block.reshape(block.shape[1], -1).T


def _divided(block: Array, r: Array, out: Array) -> Array:
    """block r^-1, by substitution."""
    fortran.copy_into(out, block)
    fortran.call("trsm", r.dtype, "R", "U", "N", "N", *out.shape, 1.0, np.asfortranarray(r), out)
    return out


def _reflected(block: Array, width: int) -> tuple[Array, Array]:
    """LAPACK's `geqrt`, in place: the block, and the triangles that merge each `width` reflectors."""
    steps = min(block.shape)
    width = min(width, steps)
    t = np.zeros((width, steps), block.dtype, order="F")
    if not all_finite(block):
        raise LinAlgError
    fortran.lapack("geqrt", block.dtype, *block.shape, width, block, t, np.empty(width * block.shape[1], block.dtype))
    return block, t


def _triangle(parts: tuple[Array, ...], plan: Plan) -> Array:
    """The R of the parts side by side."""

    def reduced(block: Array) -> Array:
        return np.triu(_reflected(block, 16 if block.shape[1] <= 64 else 32)[0][: block.shape[1]])

    def of_rows(at: slice) -> Array:
        block, first = fortran.empty(at.stop - at.start, sum(part.shape[1] for part in parts), parts[0].dtype), 0
        for part in parts:
            fortran.copy_into(block[:, first : first + part.shape[1]], part[at])
            first += part.shape[1]
        return reduced(block)

    waiting: list[Array] = []
    for triangle in _over_rows(of_rows, parts[0], plan):
        waiting.append(triangle)
        if len(waiting) == 32:
            waiting = [reduced(np.asfortranarray(np.concatenate(waiting)))]
    return reduced(np.asfortranarray(np.concatenate(waiting))) if len(waiting) > 1 else waiting[0]


def _householder_qr(a: Array, plan: Plan, whole: Array) -> tuple[Array, Array]:
    """Each block's reflectors wait where its rows of Q will be. `whole` is the matrix whose signs are wanted."""
    order, q = a.shape[1], np.empty(a.shape, a.dtype)

    def factor(at: slice) -> tuple[Array, Array]:
        fortran.copy_into(_turned(q[at]), a[at])
        v, t = _reflected(_turned(q[at]), order)
        triangle = np.triu(v[:order])
        v[:order] = np.tril(v[:order], -1) + np.eye(order, dtype=a.dtype)
        return triangle, t

    triangles, ts = zip(*_over_rows(factor, a, plan), strict=True)
    if len(triangles) > 1:
        above, r = _householder_qr(np.concatenate(triangles), plan, whole)
    else:
        signs = _householder_signs(whole, triangles[0])
        above, r = np.diag(signs).astype(a.dtype), triangles[0] * signs[:, None]
    parts = {at.start: each for at, *each in zip(_blocks(a), ts, np.split(above, len(ts)), strict=True)}

    def expand(at: slice) -> None:
        (t, own), v = parts[at.start], _turned(q[at]).copy("F")
        np.matmul(v, -t @ (adjoint(v[:order]) @ own), out=q[at])
        q[at.start : at.start + order] += own

    _run(expand, a, plan)
    return q, r


def _run(function: Callable[[slice], Any], a: Array, plan: Plan) -> None:
    for _ in _over_rows(function, a, plan):
        pass


def _total(function: Callable[[slice], Array], a: Array, plan: Plan) -> Array:
    """Summed in double precision, so that the error doesn't grow with the number of blocks."""
    return sum(_over_rows(function, a, plan), np.zeros(1, np.result_type(a, np.float64))).astype(a.dtype)


def _cholesky_qr(a: Array, mode: str, plan: Plan) -> tuple[Array, ...] | None:
    last, condition = _cholesky_factor(_total(lambda at: _gram(a[at]), a, plan))
    if condition == np.inf or (mode == "r" and condition > ORTHOGONAL_ENOUGH):
        return None
    r, twice, q = last, condition > ORTHOGONAL_ENOUGH, np.empty(a.shape if mode != "r" else 0, a.dtype)
    if twice:

        def first_pass(at: slice) -> Array:
            return _gram(_divided(a[at], r, _turned(q[at])))

        last, condition = _cholesky_factor(_total(first_pass, a, plan))
        if condition > ORTHOGONAL_ENOUGH:
            return None
        r = np.triu(last @ r)
    signs = _householder_signs(a, r)
    if mode == "r":
        return (r * signs[:, None],)
    inverse = np.linalg.inv(last) * signs
    _run(lambda at: np.matmul(_turned(q[at]).copy("F") if twice else a[at], inverse, out=q[at]), a, plan)
    return q, r * signs[:, None]


def qr(a: Array, mode: str, plan: Plan) -> tuple[Array, ...]:
    """The reduced Q and R, or R alone."""
    with plan.runtime(), plan.one_blas_thread(), np.errstate(all="ignore"):
        if results := _cholesky_qr(a, mode, plan):
            return results
        if mode != "r":
            return _householder_qr(a, plan, a)
        r = _triangle((a,), plan)
        return (r * _householder_signs(a, r)[:, None],)


def _inverse_if_full_rank(r: Array, rcond: float) -> Array | None:
    if not r.diagonal().all():
        return None
    peak = np.abs(r).max()
    inverse = np.linalg.inv(r / peak)
    return inverse / peak if np.linalg.norm(r / peak) * np.linalg.norm(inverse) * rcond < 1 else None


def _squares(x: Array) -> Array:
    return np.einsum("ij,ij->j", x.conj(), x).real


def _seminormal(a: Array, b: Array, rcond: float, plan: Plan) -> tuple[Array, Array, Array] | None:
    """By the normal equations, with one step of refinement unless they are as good as QR."""
    order, facts = a.shape[1], np.finfo(a.dtype)

    def products(residual: Array, block: Array) -> Array:
        return np.concatenate([adjoint(residual) @ block, _squares(residual)[:, None]], axis=1)

    def first_pass(at: slice) -> Array:
        sums = np.zeros((order + b.shape[1], order + 1), a.dtype)
        sums[:order, :order], sums[order:] = _gram(a[at]), products(b[at], a[at])
        return sums

    def second_pass(at: slice) -> Array:
        fitted = a[at] @ x
        return products(np.subtract(b[at], fitted, out=fitted), a[at])

    sums = _total(first_pass, a, plan)
    r, condition = _cholesky_factor(sums[:order, :order])
    if condition > NORMAL_ENOUGH or (inverse := _inverse_if_full_rank(r, rcond)) is None:
        return None
    squares, step = sums[order:, -1].real, adjoint(sums[order:, :-1] @ inverse)
    if not all_finite(sums) or squares.min() < facts.tiny / facts.eps**2:
        return None  # b is near an end of the range
    x = inverse @ step
    # A close fit's residual is what is left of b's length after cancellation, so it has to be measured.
    if condition > ORTHOGONAL_ENOUGH or (_squares(step) > 0.99 * squares).any():
        sums = _total(second_pass, a, plan)
        squares, step = sums[:, -1].real, adjoint(sums[:, :-1] @ inverse)
        x += inverse @ step
    return x, np.maximum(squares - _squares(step), 0), r


def lstsq(a: Array, b: Array, rcond: float, plan: Plan) -> tuple[Array, Array, Array, Array]:
    """x, the squared residuals, the rank, and a triangle with a's singular values."""
    order = rank = a.shape[1]
    with plan.runtime(), plan.one_blas_thread(), np.errstate(all="ignore"):
        if results := _seminormal(a, b, rcond, plan):
            x, residuals, r = results
            return x, residuals, np.array(rank, np.int32), r
        # Few right-hand sides ride along as columns; for each, the cost grows with their number.
        both = [_triangle((a, b[:, at]), plan) for at in cuts(0, b.shape[1], max(order, 16))]
        r, projected = both[0][:order, :order], np.hstack([each[:order, order:] for each in both])
        residuals = np.concatenate([_squares(each[order:, order:]) for each in both])
        if _inverse_if_full_rank(r, rcond) is not None:
            x = np.linalg.solve(r, projected)
        else:
            x, _, rank, _ = np.linalg.lstsq(r, projected, rcond)
            residuals += _squares(projected - r @ x)
        return x, residuals, np.array(rank, np.int32), r
