"""The graph that LU, Cholesky and QR share.

A tile is a block of whole columns, because a pivot may come from any row. Step `factor(k)` factors tile k once all
earlier panels have been applied to it, and `update(k, j)` applies panel k to tile j. Nothing else orders them, so a
panel is factored while the updates of the one before it are still going on. Updates may run on a GPU.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from biolanes import flow
from biolanes.linalg.arrays import Array, cuts
from biolanes.linalg.plan import Plan
from biolanes.linalg.tiled import blas


def factor_tiles(
    a: Array,
    steps: int,
    plan: Plan,
    load: Callable[[slice], object] | None,
    factor_panel: Callable[[Array, int], Any],
    apply_panel: Callable[[Any, Array, int, int], object],
    shares: str | None = None,
) -> list[Any]:
    """Factors the first `steps` columns of `a`, which is in Fortran's order, in place. Returns the panels.

    Args:
        load: Fills these columns of `a`.
        factor_panel: Factors a tile, given its first column, and returns what updates need: a panel. Its arrays are in
            C's order, which is how they come back from a device.
        apply_panel: Updates a tile, given a panel, the tile, and the first columns of the panel and the tile.
        shares: Which rows of a tile the update of its other rows depends on, and so how workers can share the tile.
            With "corner" it is the diagonal block, and the panel must be the transposed tile. With "pivots" it is
            the rows that the swaps move, and the panel must be a tuple that starts with the transposed tile and
            the swaps. With None it is all of them.
    """
    panels = cuts(0, steps, plan.tile)
    tiles = panels + cuts(steps, a.shape[1], plan.tile)
    if plan.grid is not None:
        from biolanes.linalg.tiled import grid

        if load is not None:
            plan.each(load, tiles)
        return grid.factor_tiles(a, tiles, len(panels), plan, shares, factor_panel, apply_panel)
    graph = flow.Graph("factorization")
    tile = graph.items("tile")  # tile[k, j] is tile j, transposed, after k updates
    panel = graph.items("panel")

    @graph.step(writes=lambda j: tile[0, j])
    def start(j: int) -> Array:
        if load is not None:
            load(tiles[j])
        return a[:, tiles[j]].T

    @graph.step(consumes=lambda k: tile[k, k], writes=lambda k: panel[k])
    def factor(k: int, columns: Array) -> Any:
        return factor_panel(settled(columns, k), tiles[k].start)

    @graph.step(
        consumes=lambda k, j: tile[k, j],
        reads=lambda k, j: panel[k],
        writes=lambda k, j: tile[k + 1, j],
        portable=True,
        cost=lambda k, j: len(a) - tiles[k].start,
    )
    def update(tag: tuple[int, int], columns: Array, factored: Any) -> Array:
        if (device := flow.current_device()) is not None and not device.holds(columns):
            columns = device.upload(columns)
        blas.try_libraries(columns)
        apply_panel(factored, columns.T, tiles[tag[0]].start, tiles[tag[1]].start)
        return columns

    def settled(columns: Array, j: int) -> Array:
        """A tile in its place in `a`, which it has left if it has been on a device."""
        if not np.may_share_memory(columns, a):
            a[:, tiles[j]] = columns.T
        return a[:, tiles[j]]

    count = len(panels)
    beyond = range(len(panels), len(tiles))
    # A worker takes its newest task first, so the tile that becomes the next panel is named last.
    updates = [(k, j) for k in range(count) for j in range(len(tiles) - 1, k, -1)]
    values = graph.run(
        tags={start: range(len(tiles)), factor: range(count), update: updates},
        want=[*(panel[k] for k in range(count)), *(tile[count, j] for j in beyond)],
        ahead=2 * len(tiles) + 1,
        threads=plan.threads,
        device=plan.device,
    )
    for j in beyond:
        settled(values[j], j)
    return values[:count]
