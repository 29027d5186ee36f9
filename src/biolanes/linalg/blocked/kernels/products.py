"""The product of tiles, and substitution. The factorizations go strip by strip, and spend their time in `subtract`."""

from biolanes import lanes as ln
from biolanes.lanes import matrices as mx
from biolanes.lanes.matrices import Matrix, add_product, following
from biolanes.linalg.batched.kernels.stacks import is_warp
from biolanes.linalg.blocked.kernels.views import MatrixView, broadcast, load, part, set_diagonal, store


def tile_height(kind: Matrix) -> int:
    """The rows in a tile. At two vectors a row they fill half of a CPU's registers, and they divide the lanes."""
    return (2 if is_warp() else ln.count() // (1 if mx.epsilon(kind) < 1e-10 else 2)) // mx.parts(kind)


def subtract_in_tile(
    c: MatrixView, a: MatrixView, b: MatrixView, i: int, j: int, vectors: int, solves: bool, unit: bool
) -> None:
    """`subtract` for the tile of `c` at (i, j), which is held in registers and is one or two `vectors` wide.

    Rows beyond the last one repeat it, and are stored before it, so that nothing needs a mask.
    """
    height = tile_height(c.kind)
    last = c.rows - 1
    tile = following(c.kind, height, 2)
    for r in ln.unrolled(0, height):
        for v in ln.unrolled(0, vectors):
            tile[r, v] = load(c, min(i + r, last), j + v * ln.count())
    for t in ln.rolled(0, min(i, a.columns) if solves else a.columns):
        for r in ln.unrolled(0, height):
            factor = -broadcast(a, min(i + r, last), t)
            for v in ln.unrolled(0, vectors):
                tile[r, v] = add_product(tile[r, v], factor, load(b, t, j + v * ln.count()))
    if solves and i < a.columns:
        for t in ln.unrolled(0, height):
            row = min(i + t, last)
            if not unit:
                inverse = mx.reciprocal(broadcast(a, row, row))
                for v in ln.unrolled(0, vectors):
                    tile[t, v] *= inverse
            for r in ln.unrolled(0, height):
                if r > t:
                    factor = -broadcast(a, min(i + r, last), row)
                    for v in ln.unrolled(0, vectors):
                        tile[r, v] = add_product(tile[r, v], factor, tile[t, v])
    for back in ln.unrolled(0, height):
        for v in ln.unrolled(0, vectors):
            store(c, min(i + height - 1 - back, last), j + v * ln.count(), tile[height - 1 - back, v])


def subtract(c: MatrixView, a: MatrixView, b: MatrixView, solves: bool, unit: bool) -> None:
    """`c -= a @ b`, or with `solves` what `substitute` does. Each sum is taken in order, however the tiles fall."""
    for j in range(0, c.columns, 2 * ln.count()):
        for i in range(0, c.rows, tile_height(c.kind)):
            if c.columns - j > ln.count():
                subtract_in_tile(c, a, b, i, j, 2, solves, unit)
            else:
                subtract_in_tile(c, a, b, i, j, 1, solves, unit)


def substitute(lower: MatrixView, b: MatrixView, unit: bool) -> None:
    """Overwrites `b` with the solution of a lower triangular system.

    If `lower` has more rows than columns, those must be whole vectors, and the further rows of `b` get what is left.
    """
    subtract(b, lower, b, True, unit)


def invert_lower(lower: MatrixView, inverse: MatrixView, unit: bool) -> None:
    order = lower.rows
    set_diagonal(inverse, 1.0)
    for j in range(0, order, 2 * ln.count()):
        rest = order - j
        substitute(part(lower, j, j, rest, rest), part(inverse, j, j, rest, min(rest, 2 * ln.count())), unit)


def strip_at(m: MatrixView, first: int) -> tuple[int, int]:
    """For the panel at column `first`, returns the first column whose step it still lacks, and the width to update.

    Panels are one vector wide, but products are fastest with two. So every other panel updates the next one too.
    """
    if first & ln.count():
        return first - ln.count(), min(ln.count(), m.columns - first)
    return 0, min(2 * ln.count(), m.columns - first)
