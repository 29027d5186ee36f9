"""The tuning table: the sizes at which each method wins, and the best tiles.

`biolanes tune` measures the table on this machine. Until then, the one in `tuning.json` serves. The names of the
fields are those of the stored file.
"""

import functools
import hashlib
import itertools
import json
import os
import warnings
from typing import Any, NamedTuple

import numpy as np

from biolanes import lanes
from biolanes.errors import InputWarning
from biolanes.flow.limits import default_threads
from biolanes.lanes.link import cache

ORDERS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
"""The sizes at which stacks are measured. Another size goes by the next one up."""

MOST_BYTES = 1 << 20
LARGEST_NUMBER = 1 << 31
WIDEST_TILE = 1 << 14
"""Limits on a stored table."""


class Table(NamedTuple):
    """The measurements of one machine. In `fewest` and `least`, 0 means never.

    Attributes:
        fewest: By routine, type code and place in ORDERS, the fewest matrices that are worth moving into the lanes.
        rows: By routine and type code, the largest order at which one matrix is quickest with its rows in the lanes.
        least: By routine and method, the least order (for "tall", entries) from which it beats plain LAPACK.
        tiles: Pairs of an order and the best width of a tile up to that order.
        band: The width of the band between the two stages of a reduction.
        strassen: The least size at which a level of Strassen-Winograd makes `matmul` faster.
    """

    fewest: dict[str, dict[str, list[int]]]
    rows: dict[str, dict[str, int]]
    least: dict[str, dict[str, int]]
    tiles: list[list[int]]
    band: int
    strassen: int

    def summary(self) -> str:
        lines = []
        for routine, by_type in self.fewest.items():
            largest = {code: max(itertools.compress(ORDERS, fewest), default=0) for code, fewest in by_type.items()}
            orders = ", ".join(f"{order} for {np.dtype(code)}" for code, order in largest.items())
            lines.append(f"{routine}: stacks go in the lanes up to order {orders}")
        for routine, limits in self.rows.items():
            orders = ", ".join(f"{order} for {np.dtype(code)}" for code, order in limits.items())
            lines.append(f"{routine}: rows go in the lanes up to order {orders}")
        for routine, methods in self.least.items():
            for method, least in methods.items():
                size = f"{least} entries" if method == "tall" else f"order {least}"
                lines.append(f"{routine}: {method} " + (f"from {size}" if least else "is not faster than LAPACK"))
        return "\n".join(lines)

    def tile(self, order: int) -> int:
        return next((width for most, width in self.tiles if order <= most), self.tiles[-1][1])


def best_grid(workers: int, rows: int, columns: int, tile: int, shares: str | None) -> tuple[int, int]:
    """The P x Q grid of workers in which each receives the least of a factorization, by a model and not by measurement.

    For each panel, a worker gets 1/P of it. With P > 1 it also gets the shared rows of 1/Q of the tiles (twice as many
    with pivots), and takes its turn at joining a tile. Columns of the grid beyond the number of tiles would be idle.
    """

    def traffic(shape: tuple[int, int]) -> float:
        height, width = shape
        shared = 2 * columns if shares == "pivots" else columns
        across = (shared + rows / height) / width if height > 1 else 0
        return (rows / height + across) * max(1, 2 * width * tile / columns) ** 2

    tallest = workers if shares else 1
    # A grid may leave up to an eighth of the workers idle.
    heights = [height for height in range(1, tallest + 1) if workers % height * 8 <= workers]
    return min(((height, workers // height) for height in heights), key=traffic)


def table_path() -> str:
    """Where this machine's table is kept. Machines that share a home folder have one each."""
    name = hashlib.blake2b(repr(lanes.cpu_targets()[0]).encode(), digest_size=6).hexdigest()
    return os.path.join(cache.folder(), f"linalg-{lanes.host_target().name}-{name}.json")


def packaged_table() -> Table:
    """The table that comes with biolanes, cut back to what is safe to assume of this machine."""
    with open(os.path.join(os.path.dirname(__file__), "tuning.json"), "rb") as file:
        found = Table(**json.load(file))
    # Most of it was measured on two cores with AVX-512.
    # With narrower vectors, or more cores for BLAS, only large gains hold.
    register_bytes = lanes.host_target().register_bytes
    widest = {64: ORDERS[-1], 32: 96}.get(register_bytes, 16)
    largest = 512 if register_bytes >= 32 else 32
    if register_bytes == 64 and default_threads() <= 2:
        largest = LARGEST_NUMBER
    for fewest in (each for by_type in found.fewest.values() for each in by_type.values()):
        fewest[:] = [count if order <= widest else 0 for order, count in zip(ORDERS, fewest, strict=True)]
    for routine, limits in found.rows.items():
        # With AVX2, OpenBLAS's own LU and Cholesky are as fast as the rows are.
        most = largest if register_bytes == 64 or routine in ("qr", "lstsq", "cholesky_update") else min(largest, 96)
        limits.update({code: min(order, most) for code, order in limits.items()})
    for methods in found.least.values():
        methods.update({method: 0 for method in ("strips", "bisection") if method in methods and register_bytes < 64})
    return found


@functools.cache
def current_table() -> Table:
    """The table that `biolanes tune` stored, or the packaged one if there is none or it is damaged."""
    default = packaged_table()
    try:
        with open(table_path(), "rb") as file:
            text = file.read(MOST_BYTES + 1)
        if len(text) > MOST_BYTES:
            raise ValueError(f"it has more than {MOST_BYTES} bytes")
        found = Table(**_completed(json.loads(text, object_hook=_without_mixed), default._asdict(), "the table"))
        widths = [found.band, *(width for _, width in found.tiles)]
        if min(widths) < 2 or max(widths) > WIDEST_TILE:
            raise ValueError(f"a band or a tile must be from 2 to {WIDEST_TILE} wide")
        return found._replace(strassen=max(found.strassen, 2))
    except (FileNotFoundError, NotADirectoryError):
        return default
    except (OSError, ValueError, RecursionError) as error:
        warnings.warn(f"{table_path()} is ignored: {error}. Run `biolanes tune` again.", InputWarning, stacklevel=2)
        return default


def _without_mixed(stored: dict[str, Any]) -> dict[str, Any]:
    """Earlier versions chose mixed precision from some order on. It loses small components, so it is never chosen."""
    return {key: value for key, value in stored.items() if key != "mixed"}


def _completed(found: Any, model: Any, name: str) -> Any:
    """What was stored, in the form of the model, which supplies the entries that an older version didn't measure."""
    if isinstance(model, dict) and isinstance(found, dict) and found and found.keys() <= model.keys():
        return {key: _completed(found[key], each, key) if key in found else each for key, each in model.items()}
    if isinstance(model, list) and isinstance(found, list) and len(found) == len(model):
        return [_completed(*pair, name) for pair in zip(found, model, strict=True)]
    if type(model) is type(found) is int and 0 <= found <= LARGEST_NUMBER:
        return found
    raise ValueError(f"{name} is not as `biolanes tune` writes it")
