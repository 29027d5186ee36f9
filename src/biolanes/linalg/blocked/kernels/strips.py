"""The steps of `systems.py` on parts of one large matrix, so that threads can share it.

A tile is a block of `width` columns. One launch applies one panel, and the item that has the next panel's tile goes
first and factors it, while the others are still at work.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Matrix
from biolanes.linalg.blocked.kernels import views
from biolanes.linalg.blocked.kernels.products import substitute, subtract, tile_height
from biolanes.linalg.blocked.kernels.systems import eliminate, factor_definite, swap_rows
from biolanes.linalg.blocked.kernels.views import (
    MatrixView,
    adjoint,
    flipped,
    part,
    strip_kernel,
    upside_down,
)

ROWS_IN_CACHE = 192
"""So many rows of a panel stay in the cache while they meet each strip of a tile."""


class Stored(NamedTuple):
    """A matrix in memory. A row has `pitch` reals, and then as many for its imaginary parts if it is complex."""

    data: Array1[Real]  # type: ignore[valid-type]
    rows: int
    columns: int
    pitch: int


def view_of(kind: Matrix, stored: Stored) -> MatrixView:
    return MatrixView(
        kind,
        stored.data,
        stored.data,
        0,
        stored.pitch * mx.parts(kind),
        1,
        stored.pitch,
        stored.rows,
        stored.columns,
        False,
    )


def beneath(m: MatrixView) -> MatrixView:
    """The block of the same size below `m`. It may lie outside the matrix, so it is only for prefetching."""
    return part(m, m.rows, 0, m.rows, m.columns)


def prefetch_row(m: MatrixView, i: int) -> None:
    for j in range(0, m.columns, ln.count()):
        for plane in range(mx.parts(m.kind)):
            ln.prefetch(m.data, views.offset(m, i, j) + plane * m.imaginary)


def subtract_ahead(c: MatrixView, a: MatrixView, b: MatrixView, coming: MatrixView, also: MatrixView) -> None:
    """`c -= a @ b`, while the next product's new operands are fetched from memory, or from another core."""
    row = 0
    height = tile_height(c.kind)
    for j in range(0, c.columns, 2 * ln.count()):
        for i in range(0, c.rows, height):
            if row < coming.rows:
                prefetch_row(coming, row)
                prefetch_row(also, row)
            row += 1
            tile = part(c, i, j, min(height, c.rows - i), min(2 * ln.count(), c.columns - j))
            subtract(tile, part(a, i, 0, height, a.columns), part(b, 0, j, b.rows, tile.columns), False, False)


@strip_kernel
def lu_step(item: int, form: int, stored: Stored, panel: int, width: int, swaps: Array1[np.int32]) -> None:
    """Applies a panel to every other tile. Panel -1 only factors the first tile.

    A swap is counted from the first row of its panel.
    """
    m = view_of(mx.storage(stored.data, form), stored)
    column = (panel + 1 + item) % -(-m.columns // width) * width
    tile = part(m, 0, column, m.rows, min(width, m.columns - column))
    first = max(panel, 0) * width
    last = min((panel + 1) * width, m.rows, m.columns)
    for k in range(first, last):
        swap_rows(tile, k, first + swaps[k])
    if column < last:
        return
    depth = last - first
    top = part(tile, first, 0, depth, tile.columns)
    substitute(part(m, first, first, depth, depth), top, True)
    for i in range(last, m.rows if depth else 0, ROWS_IN_CACHE):
        rows = min(ROWS_IN_CACHE, m.rows - i)
        block = part(tile, i, 0, rows, tile.columns)
        lower = part(m, i, first, rows, depth)
        subtract_ahead(block, lower, top, beneath(block), beneath(lower))
    if column == last < m.rows:
        eliminate(part(tile, last, 0, m.rows - last, tile.columns), swaps[last:])


@strip_kernel
def cholesky_step(item: int, form: int, stored: Stored, panel: int, width: int, failed: Array1[np.int32]) -> None:
    """Finishes the panel's rows of U in the tiles to its right. The first item also factors the next diagonal block."""
    m = view_of(mx.storage(stored.data, form), stored)
    column = (panel + 1 + item) * width
    tile = part(m, 0, column, m.rows, min(width, m.columns - column))
    for first in range(max(panel, 0) * width, (panel + 1 + (item == 0)) * width, width):
        rows = min(width, m.rows - first)
        block = part(tile, first, 0, rows, tile.columns)
        for k in range(0, first, width):
            left = part(m, k, first, width, rows)
            right = part(tile, k, 0, width, tile.columns)
            subtract_ahead(block, adjoint(left), right, beneath(left), beneath(right))
        if first < column:
            substitute(adjoint(part(m, first, first, rows, rows)), block, False)
        elif not factor_definite(block):
            failed[0] = 1


def substitute_by_blocks(lower: MatrixView, b: MatrixView, unit: bool) -> None:
    for i in range(0, b.rows, ROWS_IN_CACHE):
        rows = min(ROWS_IN_CACHE, b.rows - i)
        block = part(b, i, 0, rows, b.columns)
        for k in range(0, i, ROWS_IN_CACHE):
            left = part(lower, i, k, rows, ROWS_IN_CACHE)
            right = part(b, k, 0, ROWS_IN_CACHE, b.columns)
            subtract_ahead(block, left, right, part(left, 0, left.columns, rows, left.columns), beneath(right))
        substitute(part(lower, i, i, rows, rows), block, unit)


@strip_kernel
def solve_tile(
    item: int, form: int, factors: Stored, sides: Stored, width: int, definite: bool, is_triangle: bool
) -> None:
    """Solves with L U or with U* U for one tile of the sides. `is_triangle` says they are lower triangular."""
    kind = mx.storage(factors.data, form)
    m = view_of(kind, factors)
    b = view_of(kind, sides)
    tile = part(b, 0, item * width, b.rows, min(width, b.columns - item * width))
    first = item * width if is_triangle else 0
    corner = part(m, first, first, m.rows - first, m.rows - first)
    for upper in range(2):
        lower = flipped(m) if upper else adjoint(corner) if definite else corner
        rest = upside_down(tile) if upper else part(tile, first, 0, corner.rows, tile.columns)
        substitute_by_blocks(lower, rest, not upper and not definite)
