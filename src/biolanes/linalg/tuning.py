"""Chooses each call's algorithm, layout and tile from a table of measurements.

`biolanes tune` measures the table on this machine. Until then, the one in `tuning.json` serves.
"""

import bisect
import functools
import hashlib
import itertools
import json
import math
import os
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from biolanes import lanes
from biolanes.errors import InputWarning
from biolanes.lanes import cache

if TYPE_CHECKING:
    from biolanes.linalg.stack import Stack

ORDERS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
"""The sizes at which stacks are measured. Another size goes by the next one up."""

WEIGHTS = {"inv": 2, "qr": 3, "lstsq": 3, "eigvalsh": 4, "eigh": 6, "svdvals": 8, "svd": 12}
"""Roughly how many solves each routine costs."""

TALL, WIDEST_TALL = 8, 256
"""A matrix counts as tall with that many rows for each column, and at most that many columns."""


class Table(NamedTuple):
    """In `fewest` and `least`, 0 means never.

    Attributes:
        fewest: By routine, type code and place in ORDERS, the fewest matrices that are worth moving into the lanes.
        least: By routine and method, the least order (for "tall", entries) from which it beats plain LAPACK.
        tiles: Pairs of an order and the best width of a tile up to that order.
        band: The width of the band between the two stages of a reduction.
        strassen: The least size at which a level of Strassen-Winograd gains.
    """

    fewest: dict[str, dict[str, list[int]]]
    least: dict[str, dict[str, int]]
    tiles: list[list[int]]
    band: int
    strassen: int

    def method(self, stack: "Stack", methods: tuple[str, ...], on_device: bool) -> str:
        rows, columns, routine = stack.rows, stack.columns, stack.routine
        place = bisect.bisect_left(ORDERS, math.isqrt(rows * (columns + stack.sides - 1)))
        if place < len(ORDERS) and routine in self.fewest:
            if on_device or 0 < self.fewest[routine][stack.dtype.char][place] <= stack.size:
                return "lanes"
            if rows < TALL * columns and not stack.strassen:
                return "lapack"
        least = self.least.get(routine, {})
        if (
            "tall" in methods
            and rows >= TALL * columns
            and columns <= WIDEST_TALL
            and 0 < least["tall"] <= rows * columns
        ):
            return "tall"
        # With many right-hand sides, refining costs more than the factorization saves.
        refinable = stack.real.char == "d" and stack.sides <= rows // 64 and not stack.strassen
        for method in reversed(methods):
            if method in ("tiles", "strassen") and (stack.strassen or (on_device and method == "tiles")):
                return method
            if method != "tall" and 0 < least.get(method, 0) <= min(rows, columns):
                if refinable or method != "mixed":
                    return method
                if stack.real.char == "f":  # the same factorization, where NumPy would work in double precision
                    return "tiles"
        return "lapack"

    def summary(self) -> str:
        lines = []
        for routine, by_type in self.fewest.items():
            largest = {code: max(itertools.compress(ORDERS, fewest), default=0) for code, fewest in by_type.items()}
            orders = ", ".join(f"{order} for {np.dtype(code)}" for code, order in largest.items())
            lines.append(f"{routine}: stacks go in the lanes up to order {orders}")
        for routine, methods in self.least.items():
            for method, least in methods.items():
                size = f"{least} entries" if method == "tall" else f"order {least}"
                lines.append(f"{routine}: {method} " + (f"from {size}" if least else "is not faster than LAPACK"))
        return "\n".join(lines)

    def tile(self, order: int) -> int:
        return next((width for most, width in self.tiles if order <= most), self.tiles[-1][1])


def grid(workers: int, rows: int, columns: int, tile: int, shares: str | None) -> tuple[int, int]:
    """The P x Q grid of workers in which each receives the least of a factorization, by a model and not by measurement.

    For each panel, a worker gets 1/P of it. With P > 1 it also gets the shared rows of 1/Q of the tiles (twice as many
    with pivots), and takes its turn at joining a tile. Columns of the grid beyond the number of tiles would be idle.
    """

    def traffic(shape: tuple[int, int]) -> float:
        height, width = shape
        across = ((1 + (shares == "pivots")) * columns + rows / height) / width if height > 1 else 0
        return (rows / height + across) * max(1, 2 * width * tile / columns) ** 2

    heights = [height for height in range(1, workers + 1 if shares else 2) if workers % height * 8 <= workers]
    return min(((height, workers // height) for height in heights), key=traffic)


def path() -> str:
    """Where this machine's table is kept. Machines that share a home folder have one each."""
    name = hashlib.blake2b(repr(lanes.cpu_targets()[0]).encode(), digest_size=6).hexdigest()
    return os.path.join(cache.folder(), f"linalg-{lanes.host_target().name}-{name}.json")


def packaged() -> Table:
    with open(os.path.join(os.path.dirname(__file__), "tuning.json"), "rb") as file:
        found = Table(**json.load(file))
    if lanes.host_target().register_bytes < 64:  # it was measured with AVX-512: keep only the gains that are large
        for fewest in (each for by_type in found.fewest.values() for each in by_type.values()):
            fewest[:] = [2 * count * (order <= 16) for order, count in zip(ORDERS, fewest, strict=True)]
    return found


@functools.cache
def table() -> Table:
    default = packaged()
    try:
        with open(path(), "rb") as file:
            found = json.load(file)
        if (
            not _is_like(found, default._asdict())
            or min(found["band"], found["strassen"], *map(min, found["tiles"])) < 2
        ):
            raise ValueError("it is not a tuning table of this version")
        return Table(**found)
    except (FileNotFoundError, NotADirectoryError):
        return default
    except (OSError, ValueError) as error:
        warnings.warn(f"{path()} is ignored: {error}. Run `biolanes tune` again.", InputWarning, stacklevel=2)
        return default


def _is_like(found: Any, model: Any) -> bool:
    if type(found) is not type(model):
        return False
    if isinstance(model, dict):
        return found.keys() == model.keys() and all(_is_like(found[key], model[key]) for key in model)
    return len(found) == len(model) and all(map(_is_like, found, model)) if isinstance(model, list) else found >= 0
