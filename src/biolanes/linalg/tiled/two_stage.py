"""Hermitian eigenproblems and the SVD by successive band reduction (Bischof, Lang and Sun 2000).

LAPACK reduces a matrix in one stage, half of whose work is matrix-vector products that wait for memory. Here the first
stage stops at a band and is all products of matrices, and the second works in the cache. The vectors go back through
both stages.

The small values of a graded matrix lose more digits in two stages than in one, so such a matrix is left to LAPACK.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from biolanes.linalg import lapack
from biolanes.linalg.arrays import Array, adjoint, cuts
from biolanes.linalg.plain import require
from biolanes.linalg.plan import Plan, one_blas_thread
from biolanes.linalg.tiled import values
from biolanes.linalg.tiled.blas import Block, multiply, triangularise
from biolanes.linalg.tiled.factorizations import apply_blocks
from biolanes.linalg.tiled.kernels import chase

TILE = 192
"""The columns that one step of the first stage updates. `plan.tile` is the width of the band."""
SWEEPS_IN_BLOCK = 32
"""More would make the products larger, but a greater share of their entries zero."""


def _largest_entries(a: Array, plan: Plan, is_lower: bool) -> tuple[Array, Array]:
    """The largest magnitude in each row and in each column. With `is_lower`, only the tiles from the diagonal down."""

    def of_tile(at: slice) -> tuple[Array, Array]:
        first = at.start if is_lower else 0
        sizes = np.abs(a[first:, at])
        return np.pad(sizes.max(axis=1), (first, 0)), sizes.max(axis=0)

    rows, columns = zip(*plan.each(of_tile, cuts(0, a.shape[1], TILE)), strict=True)
    return np.max(rows, axis=0), np.concatenate(columns)


def _hermitian_to_band(a: Array, plan: Plan, threads: int) -> list[Block]:
    """Reduces the lower triangle to a band in place, and returns the reflectors. Diagonal tiles must be whole.

    With x = A y and w = x - v (y* x) / 2, a panel's update is A -= v w* + w v*. The next panel goes first, so that one
    pass over each tile can both update it and add its share to the next x.
    """
    order = len(a)
    width = plan.tile
    tiles = cuts(0, len(a), TILE)
    blocks: list[Block] = []
    vw, wv = (np.zeros((order, 2 * width), a.dtype, order="F") for _ in range(2))
    y = np.zeros_like(vw[:, :width])
    shares = [lapack.empty(order, width, a.dtype) for _ in range(threads)]

    def update(at: slice) -> None:
        if blocks:
            multiply(a[at.start :, at], vw[at.start :], wv[at], -1.0, True, "NH")

    def advance(thread: int) -> None:
        x = shares[thread]
        remaining = [slice(max(at.start, row), at.stop) for at in tiles if at.stop > row]
        x[row:] = 0
        # Dealing forwards and then backwards evens out tiles that get ever shorter.
        for at in remaining[thread :: 2 * threads] + remaining[2 * threads - 1 - thread :: 2 * threads]:
            update(at)
            multiply(x[at.start :], a[at.start :, at], y[at], add=True)
            multiply(x[at], a[at.stop :, at], y[at.stop :], add=True, ops="HN")

    for panel in cuts(0, order, width):
        update(panel)
        if (row := panel.stop) == order:
            break
        block = triangularise(a[:, panel], row)
        count = len(block.v_rows)
        y[row:, :count] = block.y_rows.T
        plan.each(advance, range(threads))
        w = shares[0][row:, :count]
        for other in shares[1:]:
            w += other[row:, :count]
        overlap = multiply(lapack.empty(count, count, a.dtype), y[row:, :count], w, ops="HN")
        multiply(w, block.v_rows.T, overlap, -0.5, True)
        for pair, (left, right) in ((vw, (block.v_rows.T, w)), (wv, (w, block.v_rows.T))):
            pair[row:, :count] = left
            pair[row:, count : 2 * count] = right
            pair[row:, 2 * count :] = 0
        blocks.append(block)
    return blocks


def _general_to_band(a: Array, plan: Plan) -> tuple[list[Block], list[Block]]:
    """Reduces a matrix that is not wide to an upper band in place, by QR of columns and LQ of rows in turn."""
    rows, columns = a.shape
    left: list[Block] = []
    right: list[Block] = []

    def from_right(at: slice) -> None:
        c = a[at, right[-1].row :]
        block = right[-1]
        w = multiply(lapack.empty(len(c), len(block.v_rows), a.dtype), c, block.y_rows.T)
        multiply(c, w, block.v_rows.T, -1.0, True, "NH")

    for panel in cuts(0, columns, plan.tile):
        left.append(triangularise(a[:, panel], panel.start))
        if panel.stop < columns:
            plan.each(lambda at: left[-1].apply(a[:, at], True), cuts(panel.stop, columns, TILE))
            conjugate = lapack.copy(adjoint(a[panel, panel.stop :]))
            right.append(triangularise(conjugate, 0)._replace(row=panel.stop))
            a[panel, panel.stop :] = adjoint(conjugate)
            plan.each(from_right, cuts(panel.stop, rows, TILE))
    return left, right


def _band(a: Array, width: int, diagonals: range) -> chase.Band:
    """These diagonals of `a`, counted downwards, with room for the bulges."""
    order = a.shape[1]
    above = 2 * width if diagonals.start < 0 else 0
    storage = np.zeros((order + 2, 2 * width + above // 2 + 1), a.dtype)
    for offset in diagonals:
        values = a[:order].diagonal(-offset)
        storage[max(-offset, 0) :, above + offset][: len(values)] = values
    return chase.Band(storage.ravel()[above:], storage.shape[1] - 1, order, width)


def _chased(kernel: Any, band: chase.Band, sides: int, vectors: bool) -> tuple[Array, Array, list[chase.Reflectors]]:
    """The two real diagonals that are left, and the reflectors of each side."""
    order = band.order
    dtype = band.data.dtype
    sweeps = band.order if vectors else 1
    kept = [
        chase.Reflectors(np.zeros((sweeps, order), dtype), np.zeros((sweeps, order // band.width + 1), dtype))
        for _ in range(sides)
    ]
    routines = chase.Routines(*(lapack.address(name, dtype.char) for name in chase.Routines._fields))
    run = kernel.bind(routines, band, *kept, 2 * band.width)
    for at in cuts(0, order - 1, 64):  # in pieces, so that Ctrl-C is heard
        run(at.start, at.stop)
    data: Array = band.data
    d, e = (data[first :: band.pitch + 1][:order].real.copy() for first in (0, 1 if sides == 1 else band.pitch))
    return d, e, kept


def _blocks_of(kept: chase.Reflectors, width: int) -> list[Block]:
    """Regroups the chase's reflectors, so that they are applied by products of matrices.

    The k-th reflectors of neighbouring sweeps are one row apart and form a block. One overlaps the (k - 1)-th of later
    sweeps and no other, so the blocks of those sweeps multiply from the last k to the first.
    """
    order = kept.v.shape[1]

    def blocks(sweeps: slice) -> Iterator[Block]:
        for step, row in reversed(list(enumerate(range(sweeps.start + 1, order, width)))):
            count = min(sweeps.stop - sweeps.start, order - row)
            some = kept.v[sweeps.start : sweeps.start + count, row : row + width + count - 1]
            v = np.where(inside[:count, : some.shape[1]], some, 0).T
            t = lapack.empty(count, count, some.dtype)
            lapack.call("larft", v.dtype, "F", "C", *v.shape, v, kept.tau[sweeps, step].copy(), t)
            yield Block.of(row, v, t)

    inside = np.tri(SWEEPS_IN_BLOCK, width + SWEEPS_IN_BLOCK, width - 1, bool)
    inside &= ~np.tri(*inside.shape, -1, bool)
    return [block for sweeps in cuts(0, order - 1, SWEEPS_IN_BLOCK) for block in blocks(sweeps)]


def _back_transformed(z: Array, first: list[Block], kept: chase.Reflectors, plan: Plan) -> Array:
    with one_blas_thread():
        blocks = first + _blocks_of(kept, plan.tile)
    return apply_blocks(blocks, z, plan._replace(tile=512 if z.shape[1] > 2000 else 256))


def eigh(a: Array, vectors: bool, plan: Plan) -> tuple[Array, ...]:
    """The eigenvalues, and the eigenvectors if they are wanted, from the lower triangle."""
    order = len(a)
    real = a.real.dtype
    lower = lapack.empty(len(a), len(a), a.dtype)

    def load(at: slice) -> None:
        lapack.copy_into(lower[at.start :, at], a[at.start :, at])
        corner = np.tril(lower[at, at], -1)
        lower[at, at] = corner + adjoint(corner) + np.diag(a[at, at].diagonal().real)
        lower[: at.start, at][-plan.tile :] = 0  # a panel that straddles two tiles updates some of this

    with plan.runtime() as runtime:
        with one_blas_thread():
            plan.each(load, cuts(0, order, TILE))
            if values.is_graded(np.maximum(*_largest_entries(lower, plan, is_lower=True))):
                raise LinAlgError
            first = _hermitian_to_band(lower, plan, runtime.threads)
            d, e, (kept,) = _chased(chase.chase_hermitian, _band(lower, plan.tile, range(plan.tile + 1)), 1, vectors)
        if not vectors:
            return (values.of_tridiagonal(d, e, plan),)
        z = lapack.empty(order, order, real)
        work = np.empty(order * (order + 4) + 16, real)
        places = np.empty(5 * order + 3, np.int32)
        require(lapack.run("stedc", real, "I", order, d, e, z, work, len(work), places, len(places)))
        return d, _back_transformed(z.astype(a.dtype, copy=False), first, kept, plan)


def svd(a: Array, full: bool, vectors: bool, plan: Plan) -> tuple[Array, ...]:
    if len(a) < a.shape[1]:
        return tuple(each.T for each in reversed(svd(a.T, full, vectors, plan)))
    rows, order = a.shape
    reduced = lapack.copy(a)
    with plan.runtime():
        with one_blas_thread():
            if any(map(values.is_graded, _largest_entries(reduced, plan, is_lower=False))):
                raise LinAlgError
            left, right = _general_to_band(reduced, plan)
            d, e, kept = _chased(chase.chase_upper, _band(reduced, plan.tile, range(-plan.tile, 1)), 2, vectors)
        if not vectors:
            return (values.of_bidiagonal(d, e, plan),)
        inner, vt = values.bidiagonal_svd(d, e, True)
        u = np.eye(rows, rows if full else order, dtype=a.dtype, order="F")
        u[:order, :order] = inner
        v = _back_transformed(lapack.copy(vt.T, a.dtype), right, kept[1], plan)
        return _back_transformed(u, left, kept[0], plan), d, adjoint(v)
