"""Algorithms for one large matrix, and their settings."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np

from biolanes import flow
from biolanes.errors import InputError
from biolanes.linalg.arrays import Array
from biolanes.linalg.dispatch import ON_CPU, Stack
from biolanes.linalg.errors import ShapeError
from biolanes.linalg.tuning import table as tuning

T = TypeVar("T")


class Plan(NamedTuple):
    """`strassen` is the least size of a product that uses it, or 0.

    With a `grid` of workers, or () for the tuner's, tiles go to the runtime's cluster and checkpoints.
    """

    tile: int
    strassen: int = 0
    threads: int | None = None
    device: Any = "auto"
    grid: tuple[int, ...] | None = None
    by_strips: bool = False  # whether a solve factors by strips, and not by tiles

    def runtime(self) -> flow.Runtime:
        return flow.Runtime(self.threads, self.device)

    def each(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        items = list(items)
        return list(flow.map(function, items, ahead=len(items) + 1, threads=self.threads, device=self.device))


def cuts(first: int, last: int, width: int) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise([*range(first, last, width), last])]


def row_order(swaps: Array) -> Array:
    """Which row ends in each place, when row i is exchanged with row swaps[i] in turn."""
    order = list(range(len(swaps)))
    for row, other in enumerate(swaps.tolist()):
        order[row], order[other] = order[other], order[row]
    return np.array(order)


def algorithm(name: str, stack: Stack, **settings: Any) -> Callable[..., Any]:
    """The function `module.function` of this package, with its plan. It is imported only now, since most need SciPy."""
    table = tuning.table()
    order = min(stack.rows, stack.columns)
    if stack.method == "tall" and stack.rows < stack.columns and name != "tall.svd":
        raise ShapeError(f'method="tall" needs at least as many rows as columns, not {stack.rows} x {stack.columns}')
    wanted = stack.strassen or stack.method == "strassen"
    strassen = table.strassen if wanted is True else wanted and _at_least(2, "strassen", wanted)
    if stack.tile is not None:
        tile = _at_least(1, "tile", stack.tile)
    elif stack.method == "two-stage":
        tile = table.band
    else:
        # An update is large enough for Strassen only if the tiles are.
        tile = strassen if 0 < 2 * strassen <= order else table.tile(order)
    plan = Plan(
        tile, int(strassen) if tile >= strassen or stack.routine == "matmul" else 0, stack.threads, stack.device
    )
    if stack.method == "mixed" and not stack.coarse and not strassen and stack.device in ON_CPU:
        plan = plan._replace(by_strips=table.least[stack.routine]["strips"] > 0)
    plan = plan._replace(by_strips=True) if stack.method == "strips" else plan
    module, function = name.split(".")
    return functools.partial(
        getattr(import_module(f"biolanes.linalg.{'blocked' if module == 'strips' else 'tiled'}.{module}"), function),
        plan=plan,
        **settings,
    )


def _at_least(least: int, name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)
