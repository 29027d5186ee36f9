"""The settings of an algorithm for one large matrix."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from biolanes import flow
from biolanes.errors import InputError
from biolanes.flow import blas
from biolanes.linalg.stack import Stack
from biolanes.linalg.tuning.table import current_table

T = TypeVar("T")

MOST_TILES = 48
"""On a grid of workers, the tuned tiles are widened until there are at most this many."""


class Plan(NamedTuple):
    """How one matrix is cut up, and where its parts are worked on.

    Attributes:
        tile: The columns in a tile or, in a two-stage reduction, the width of the band.
        grid: If it is not None, the tiles go to the runtime's cluster and checkpoints. It has the rows and columns
            of the workers, or is empty for the tuner to choose them.
        by_strips: Whether a solve factors its matrix by the method "strips", and not by "tiles".
        widens: Whether the method "tall" computes single precision in double.
    """

    tile: int
    threads: int | None = None
    device: Any = "auto"
    grid: tuple[int, ...] | None = None
    by_strips: bool = False
    widens: bool = False

    @classmethod
    def of(cls, stack: Stack) -> "Plan":
        """The caller's choices, with the tuner's where the caller made none."""
        options = stack.options
        table = current_table()
        if options.tile is not None:
            tile = whole_number("tile", options.tile, least=1)
        else:
            tile = table.band if stack.method == "two-stage" else table.tile(stack.order)
        if options.is_distributed:
            if options.tile is None:
                tile *= math.ceil(stack.columns / tile / MOST_TILES)
            return cls(tile, grid=options.grid or ())  # each worker uses its own threads and device
        by_strips = stack.method == "strips"
        if stack.method == "mixed" and not options.names_device:
            by_strips = table.least[stack.routine.name]["strips"] > 0
        return cls(tile, options.threads, options.device, by_strips=by_strips, widens=stack.widens)

    def runtime(self) -> flow.Runtime:
        return flow.Runtime(self.threads, self.device)

    def each(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """The function's result for each item, computed on the plan's threads."""
        items = list(items)
        return list(flow.map(function, items, ahead=len(items) + 1, threads=self.threads, device=self.device))


def whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Holds BLAS to one thread between steps too. After even a small call its threads would spin on workers' cores."""
    blas.hold()
    try:
        yield
    finally:
        blas.release()
