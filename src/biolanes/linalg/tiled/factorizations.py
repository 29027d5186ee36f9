"""LU, Cholesky and QR of one large matrix, by tiles."""

import threading

import numpy as np
from numpy.linalg import LinAlgError

from biolanes import flow
from biolanes.linalg import lapack
from biolanes.linalg.arrays import Array, cuts
from biolanes.linalg.lapack import ADJOINT
from biolanes.linalg.plan import Plan
from biolanes.linalg.tiled import blas
from biolanes.linalg.tiled.blas import Block
from biolanes.linalg.tiled.tiles import factor_tiles

LEAF = 64
"""A panel with at most this many columns is left to LAPACK."""
WIDEST_REFLECTOR_BLOCK = 128
"""The work of merging reflectors grows with the square of their number."""

_KEPT_BYTES = 64 << 20
_spare = threading.local()


def _spare_bytes(size: int) -> Array:
    """Memory that this thread's next call gets again, unless it is too much to keep."""
    if size > _KEPT_BYTES:
        return np.empty(size, np.uint8)
    if len(getattr(_spare, "block", ())) < size:
        _spare.block = np.empty(size, np.uint8)
    return _spare.block


def _eliminate(lower: Array, swaps: Array, right: Array, inverse: Array | None = None) -> None:
    """Applies a factored panel to the columns on its right. `inverse` is that of its top triangle, transposed."""
    width = len(swaps)
    blas.swap_rows(right, swaps)
    if inverse is not None and blas.on_host(right):
        lapack.call("trmm", right.dtype, "L", "L", "N", "U", width, right.shape[1], 1.0, inverse.T, right)
    else:
        blas.solve_unit_lower(lower[:width], right[:width])
    blas.multiply(right[width:], lower[width:], right[:width], -1.0, True)


def _recursive_lu(a: Array) -> Array:
    """Recursive LU (Toledo 1997) of a panel that is not wide, in place. Each half is factored in turn.

    Returns the row that each step swapped with, counted from 1.
    """
    half = a.shape[1] // 2
    if a.shape[1] <= LEAF:
        swaps = np.empty(a.shape[1], np.int32)
        lapack.run("getrf", a.dtype, *a.shape, a, swaps)
        return swaps
    left = _recursive_lu(a[:, :half])
    _eliminate(a[:, :half], left, a[:, half:])
    right = _recursive_lu(a[half:, half:])
    blas.swap_rows(a[half:, :half], right)
    return np.concatenate([left, right + half])


def lu(a: Array, plan: Plan, dtype: np.dtype | None = None) -> tuple[Array, Array]:
    """What LAPACK's `getrf` gives, in the precision of `dtype`.

    A lower precision than a's is for refinement, which checks its result. So then the updates multiply by each
    triangle's inverse, which is faster than substitution but has a weaker error bound.
    """
    steps = min(a.shape)
    if dtype is None or dtype == a.dtype:
        factors = np.empty(a.shape, a.dtype, order="F")
    else:  # these last only for one solve, and the first touch of new pages can cost a third of its time
        factors = np.ndarray(a.shape, dtype, _spare_bytes(a.size * dtype.itemsize), order="F")
    inverts = factors.dtype != a.dtype

    def factor_panel(tile: Array, first: int) -> tuple[Array, Array, Array | None]:
        swaps = _recursive_lu(tile[first:])
        inverse = None
        if inverts:
            inverse = tile[first : first + len(swaps)].T.copy()
            lapack.run("trtri", tile.dtype, "L", "U", len(swaps), inverse.T)
        return tile.T, swaps, inverse

    def apply_panel(panel: tuple[Array, Array, Array | None], tile: Array, first: int, _: int) -> None:
        _eliminate(flow.resident(panel[0]).T[first:], panel[1], tile[first:], panel[2])

    with plan.runtime():
        panels = factor_tiles(
            factors,
            steps,
            plan,
            lambda at: lapack.copy_into(factors[:, at], a[:, at]),
            factor_panel,
            apply_panel,
            "pivots",
        )
        tiles = cuts(0, steps, plan.tile)
        swaps = np.concatenate([panel[1] + at.start for panel, at in zip(panels, tiles, strict=True)])
        plan.each(lambda at: blas.swap_rows(factors[:, at], swaps, at.stop), tiles[:-1])
    return factors, swaps


def lu_factor(a: Array, plan: Plan) -> tuple[Array, Array]:
    """As `lu`, with the swaps counted from 0."""
    factors, swaps = lu(a, plan)
    return factors, swaps - 1


def cholesky(a: Array, plan: Plan, dtype: np.dtype | None = None) -> Array:
    """L, from the lower triangle, in the precision of `dtype`."""
    lower = np.zeros(a.shape, dtype or a.dtype, order="F")

    def factor_panel(tile: Array, first: int) -> Array:
        width = tile.shape[1]
        corner = tile[first : first + width]
        below = tile[first + width :]
        if lapack.run("potrf", tile.dtype, "L", width, corner):
            raise LinAlgError
        corner[...] = np.tril(corner)
        lapack.call("trsm", tile.dtype, "R", "L", ADJOINT, "N", *below.shape, 1.0, corner, below)
        return tile.T

    def apply_panel(panel: Array, tile: Array, _: int, first: int) -> None:
        blas.subtract_hermitian(tile[first:], flow.resident(panel).T[first:])

    def load(at: slice) -> None:
        lapack.copy_into(lower[at.start :, at], a[at.start :, at])

    factor_tiles(lower, len(a), plan, load, factor_panel, apply_panel, "corner")
    return lower


def reflect(r: Array, steps: int, plan: Plan, source: Array | None = None) -> list[Block]:
    """Triangularises the first columns of `r` in place, after filling it from `source`."""

    def apply_panel(block: Block, tile: Array, *_: int) -> None:
        flow.resident(block).apply(tile, True)

    plan = plan._replace(tile=min(plan.tile, WIDEST_REFLECTOR_BLOCK))
    load = None if source is None else lambda at: lapack.copy_into(r[:, at], source[:, at])
    return factor_tiles(r, steps, plan, load, blas.triangularise, apply_panel)


def apply_blocks(blocks: list[Block], c: Array, plan: Plan, is_identity: bool = False) -> Array:
    """Multiplies `c` from the left by the product of the blocks, in place."""

    def transform(at: slice) -> None:
        for block in reversed(blocks):
            if block.row < at.stop or not is_identity:
                block.apply(c[:, at])

    plan.each(transform, reversed(cuts(0, c.shape[1], plan.tile)))  # the longest first
    return c


def _assembled(blocks: list[Block], r: Array, mode: str, plan: Plan) -> tuple[Array, ...]:
    """Q unless `mode` is "r", and R."""
    kept = len(r) if mode == "complete" else min(r.shape)
    triangle = r if kept == len(r) else r[:kept].copy("F")
    if mode == "r":
        return (triangle,)
    return apply_blocks(blocks, np.eye(len(r), kept, dtype=r.dtype, order="F"), plan, True), triangle


def qr(a: Array, mode: str, plan: Plan) -> tuple[Array, ...]:
    r = lapack.empty(*a.shape, a.dtype)  # type: ignore[call-arg]
    with plan.runtime():
        return _assembled(reflect(r, min(a.shape), plan, a), r, mode, plan)


def _longest_first(a: Array, plan: Plan) -> tuple[Array, int]:
    """The order in which pivoted QR takes the columns, and how many of the first of them that is sure for.

    Pivoted Cholesky of a* a takes the same pivots with products of matrices alone, but sees lengths only until their
    squares have fallen to near rounding.
    """
    columns = a.shape[1]
    max_abs = max(np.abs(a[:, at]).max() for at in cuts(0, a.shape[1], plan.tile))
    if max_abs < np.finfo(a.dtype).tiny:
        return np.arange(columns), min(a.shape)
    scaled = a / max_abs
    gram = np.zeros((columns, columns), a.dtype, order="F")
    plan.each(
        lambda at: blas.multiply(gram[at.start :, at], scaled[:, at.start :], scaled[:, at], ops="HN"),
        cuts(0, columns, plan.tile),
    )
    order = np.empty(columns, np.int32)
    rank = np.empty(1, np.int32)
    least = gram.diagonal().real.max() * np.sqrt(np.finfo(a.dtype).eps)
    lapack.run("pstrf", a.dtype, "L", columns, gram, order, rank, least, np.empty(2 * columns, a.real.dtype))
    return order - 1, min(int(rank[0]), len(a))


def pivoted_qr(a: Array, mode: str, plan: Plan) -> tuple[Array, ...]:
    """Each round finds as many pivots as it can be sure of, and then factors those columns by tiles."""
    r = lapack.copy(a)
    order = np.arange(a.shape[1], dtype=np.int32)
    done = 0
    blocks: list[Block] = []
    with plan.runtime():
        while done < min(a.shape):
            chosen, steps = _longest_first(r[done:, done:], plan)
            order[done:] = order[done:][chosen]
            r.T[done:] = r.T[done:][chosen]
            rest = np.asfortranarray(r[done:, done:])
            blocks += [block._replace(row=block.row + done) for block in reflect(rest, steps, plan)]
            if done:
                r[done:, done:] = rest
            done += steps
        return *_assembled(blocks, r, mode, plan), order
