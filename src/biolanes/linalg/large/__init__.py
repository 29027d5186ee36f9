"""Algorithms for one large matrix."""

import functools
import operator
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from biolanes.errors import InputError
from biolanes.linalg import tuning
from biolanes.linalg.errors import ShapeError

if TYPE_CHECKING:
    from biolanes.linalg.stack import Stack


def algorithm(name: str, stack: "Stack", **settings: Any) -> Callable[..., Any]:
    """The function `module.function` of this package, with its plan. It is imported only now, and SciPy with it."""
    from biolanes.linalg.large.tiles import Plan

    table, order = tuning.table(), min(stack.rows, stack.columns)
    if stack.method == "tall" and stack.rows < stack.columns:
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
    module, function = name.split(".")
    return functools.partial(getattr(import_module(f"{__name__}.{module}"), function), plan=plan, **settings)


def _at_least(least: int, name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)
