"""The graph of `tiles.factor_tiles` on a grid of Dask workers, and its checkpoints.

The matrix is dealt out block-cyclically: block (i, j) is with worker (i mod P, j mod Q) of a P x Q grid. So a tile,
which is whole columns, has P parts. For each k:

    factor(k)        joins the parts of tile k, and calls `factor_panel`
    strip(k, p)      is the panel's share for row p of the grid, along which it travels
    update(k, j, p)  calls `apply_panel` on part p of tile j, below the few rows that all the parts depend on

Those shared rows are the tile's corner in Cholesky, and the rows that the pivots move in LU. With them on top, a part
is a smaller problem of the same kind, so the arithmetic is that of one machine. A reflector involves every row, so
QR's grid has one row. Values go from worker to worker; the client gets only finished tiles and checkpoints.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg  # noqa: F401  (so that a worker has loaded this BLAS before a step holds it to one thread)

from biolanes import flow
from biolanes.errors import InputError
from biolanes.flow.coarse import checkpoints
from biolanes.flow.coarse.checkpoints import LoopCheckpoint
from biolanes.linalg.arrays import Array, cuts
from biolanes.linalg.plan import Plan
from biolanes.linalg.tuning.table import best_grid

_NARROWEST = 64  # each of a worker's threads updates at least this many columns


class _Layout(NamedTuple):
    """What every step knows. `shares` is that of `factor_tiles`."""

    height: int
    tile: int
    parts: int
    shares: str | None
    factor_panel: Callable[[Array, int], Any]
    apply_panel: Callable[[Any, Array, int, int], object]

    def rows(self, part: int) -> Array:
        return np.flatnonzero(np.arange(self.height) // self.tile % self.parts == part)

    def panel(self, factored: "_Factored") -> Any:
        if self.shares is None:
            return factored.rest
        return (factored.tile.T, *factored.rest) if self.shares == "pivots" else factored.tile.T


class _Factored(NamedTuple):
    """Some or all rows of a finished tile, and what else its panel has, so that the tile doesn't travel twice."""

    tile: Array
    rest: Any


def _take(a: Array, rows: Array) -> Array:
    return a.T.take(rows, axis=1).T  # keeps Fortran's order


def _join(layout: _Layout, *parts: Array) -> Array:
    tile = np.empty((layout.height, parts[0].shape[1]), parts[0].dtype, order="F")
    for number, part in enumerate(parts):
        tile[layout.rows(number)] = part
    return tile


def _factor(layout: _Layout, first: int, *parts: Array) -> _Factored:
    tile = _join(layout, *parts)
    panel = layout.factor_panel(tile, first)
    return _Factored(tile, panel if layout.shares is None else panel[1:] if layout.shares == "pivots" else None)


def _apply(layout: _Layout, panel: _Factored, tile: Array, panel_first: int, first: int) -> Array:
    """Applies a panel to a tile in place, on all of the worker's threads."""
    with flow.Runtime() as runtime:
        spans = cuts(0, tile.shape[1], max(-(-tile.shape[1] // runtime.threads), _NARROWEST))
        given = layout.panel(panel)
        Plan(layout.tile).each(lambda at: layout.apply_panel(given, tile[:, at], panel_first, first + at.start), spans)
    return tile


def _update(layout: _Layout, panel_first: int, first: int, panel: _Factored, tile: Array) -> Array:
    """Applies a panel to a copy of a whole tile, since Dask may need a step's inputs again."""
    return _apply(layout, panel, tile.copy("F"), panel_first, first)


def _strip(layout: _Layout, part: int, panel: _Factored) -> Array:
    return _take(panel.tile, layout.rows(part))


def _head(span: slice, panel: _Factored) -> tuple[Array, _Factored]:
    """The shared rows, which are those of `span` and any that they are swapped with; and the panel for just them."""
    rows = np.arange(span.start, span.stop)
    rest = panel.rest
    if rest is not None:
        pivots = rest[0] - 1 + span.start
        rows = np.union1d(rows, pivots)
        rest = (rows.searchsorted(pivots) + 1).astype(pivots.dtype), *rest[1:]
    return rows, _Factored(_take(panel.tile, rows), rest)


def _pick(layout: _Layout, number: int, head: tuple[Array, _Factored], part: Array) -> Array:
    """Those of the shared rows that lie in this part."""
    return _take(part, np.flatnonzero(np.isin(layout.rows(number), head[0])))


def _update_part(
    layout: _Layout, number: int, head: tuple[Array, _Factored], strip: Array, part: Array, *picked: Array
) -> Array:
    """Applies a panel to one part of a tile.

    `picked` are the shared rows of every part. There are none for a corner, which only the part that has it needs.
    """
    shared, panel = head
    rows = layout.rows(number)
    owners = shared // layout.tile % layout.parts
    is_shared = np.isin(rows, shared)
    below = np.flatnonzero(~is_shared & (rows > shared[0]))
    top = np.zeros((len(shared), part.shape[1]), part.dtype, order="F")
    for owner, values in enumerate(picked) if picked else [(number, part[is_shared])]:
        top[owners == owner] = values
    tile, lower = (
        np.concatenate([upper.T, _take(whole, below).T], axis=1).T
        for upper, whole in ((top, part), (panel.tile, strip))
    )
    _apply(layout, panel._replace(tile=lower), tile, 0, 0)
    part = part.copy("F")
    part[is_shared] = tile[: len(shared)][owners == number]
    part.T[:, below] = tile[len(shared) :].T
    return part


class _Grid:
    """Where steps run. Without a cluster it is 1 x 1, and a step runs at once."""

    def __init__(self, cluster: Any, asked: Any, shape: tuple[int, int], tile: int, shares: str | None) -> None:
        self._cluster = cluster
        self._workers = list(cluster.workers()) if cluster else []
        if asked and not (len(asked) == 2 and all(hasattr(each, "__index__") and each > 0 for each in asked)):
            raise InputError(f"grid must be the numbers of rows and of columns of workers, not {asked!r}")
        rows, columns = map(int, asked or best_grid(max(len(self._workers), 1), *shape, tile, shares))
        self.rows, self.columns = (rows, columns) if shares else (1, rows * columns)

    def submit(self, i: int, j: int, first: bool, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._cluster is None:
            return function(*arguments)
        place = i % self.rows * self.columns + j % self.columns
        near = self._workers[place % len(self._workers)] if self._workers else None
        return self._cluster.submit(function, *arguments, near=near, first=first)

    def fetch(self, value: Any) -> Any:
        return self._cluster.result(value) if self._cluster else value


def _eliminate(grid: _Grid, layout: _Layout, tiles: list[slice], k: int, parts: dict[int, list[Any]]) -> Any:
    """Submits the steps of panel k, and puts their values in `parts`. The next panel's tile goes first."""
    at = tiles[k]
    panel = grid.submit(k, k, True, _factor, layout, at.start, *parts.pop(k))
    if layout.parts == 1:
        for j, (tile,) in parts.items():
            parts[j] = [grid.submit(0, j, j == k + 1, _update, layout, at.start, tiles[j].start, panel, tile)]
        return panel
    strips = [grid.submit(k, k, True, _strip, layout, p, panel) for p in range(layout.parts)]
    pivots = layout.shares == "pivots" and grid.submit(k, k, True, _head, at, panel)
    for j, own in parts.items():
        head = pivots or grid.submit(k, k, True, _head, tiles[j], panel)
        picked = [grid.submit(p, j, True, _pick, layout, p, head, part) for p, part in enumerate(own) if pivots]
        parts[j] = [
            grid.submit(p, j, j == k + 1, _update_part, layout, p, head, strips[p], part, *picked)
            for p, part in enumerate(own)
        ]
    return panel


def factor_tiles(a: Array, tiles: list[slice], count: int, plan: Plan, shares: str | None, *steps: Any) -> list[Any]:
    """`tiles.factor_tiles` of the first `count` tiles of a loaded matrix. `steps` are `factor_panel` and `apply_panel`.

    They travel with every step, so they must not capture a matrix.
    """
    with flow.Runtime() as runtime:
        cluster = runtime.cluster
        folder = runtime.checkpoints
    grid = _Grid(cluster, plan.grid, a.shape, plan.tile, shares)
    layout = _Layout(len(a), plan.tile, grid.rows, shares, *steps)
    rests: list[Any] = []
    if folder is None:
        _factor_remaining(a, rests, tiles, count, grid, layout, None)
    else:
        path = folder.path(factor_tiles, (a.T, [at.stop for at in tiles], count, list(map(_identity, steps))))
        milestones = LoopCheckpoint(path)
        whole = checkpoints.load(path)
        if kept := whole or milestones.start():
            a[...], rests = kept
        if not whole:
            _factor_remaining(a, rests, tiles, count, grid, layout, milestones)
            checkpoints.save(path, (a, rests))
            milestones.discard()
    return [layout.panel(_Factored(a[:, at], rest)) for at, rest in zip(tiles, rests, strict=False)]


def _identity(step: Any) -> tuple[Any, ...]:
    """A function's name, and the settings that it has captured other than the plan."""
    captured = [cell.cell_contents for cell in step.__closure__ or ()]
    return step.__qualname__, [value for value in captured if not isinstance(value, Plan)]


def _factor_remaining(
    a: Array,
    rests: list[Any],
    tiles: list[slice],
    count: int,
    grid: _Grid,
    layout: _Layout,
    milestones: LoopCheckpoint | None,
) -> None:
    """Factors `a` from tile `len(rests)` on."""
    work = np.cumsum([(len(a) - at.start) * (a.shape[1] - at.start) for at in tiles[:count]], dtype=float)
    parts = {
        j: [grid.submit(p, j, False, np.asfortranarray, _take(a[:, at], layout.rows(p))) for p in range(layout.parts)]
        for j, at in enumerate(tiles)
        if j >= len(rests)
    }
    panels: list[Any] = []

    def collect(pending: int) -> None:
        while len(panels) > pending:
            a[:, tiles[len(rests)]], rest = grid.fetch(panels.pop(0))
            rests.append(rest)

    def bring_home() -> None:
        collect(0)
        for j, own in parts.items():
            a[:, tiles[j]] = _join(layout, *map(grid.fetch, own))

    for k in range(len(rests), count):
        panels.append(_eliminate(grid, layout, tiles, k, parts))
        collect(pending=2)  # so that the clock of the milestones is that of the work
        if milestones and milestones.is_due(reached := float(work[k] / work[-1])):
            bring_home()
            milestones.save(reached, (a, rests))
    bring_home()
