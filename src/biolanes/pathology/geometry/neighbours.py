"""Searches for points within a radius. SciPy's trees would take longer to import than a slide takes to search."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged

Points = NDArray[np.float64]
"""(n, 2)."""


class Grid:
    """A uniform grid of square cells over some points, which are sorted by row and then by cell."""

    def __init__(self, points: Points, cell: float) -> None:
        self.points = points
        self._cell = cell
        keys = self._cells(points[:, 1]) << 32 | self._cells(points[:, 0])
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        rows = self._keys >> 32
        self._rows = rows[np.diff(rows, prepend=-1) > 0]  # those that hold a point

    def _cells(self, values: NDArray[np.float64]) -> NDArray[np.int64]:
        return np.clip(values / self._cell + 2**30, 0, 2**31 - 1).astype(np.int64)

    def near(self, others: Points, radius: float) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.float64]]:
        """Finds every pair of another point and a point of the grid that lie within the radius.

        Returns the other points' indices, in order; the indices of the grid's points; and the distances.
        """
        left, top = self._cells(others - radius).T
        right, bottom = self._cells(others + radius).T
        top = np.searchsorted(self._rows, top)
        bottom = np.searchsorted(self._rows, bottom, "right")
        rows = self._rows[ragged.ranges(top, bottom)] << 32
        queries = np.repeat(np.arange(len(others)), bottom - top)
        firsts = np.searchsorted(self._keys, rows | left[queries])
        lasts = np.searchsorted(self._keys, rows | right[queries], "right")
        queries = np.repeat(queries, lasts - firsts)
        found = self._order[ragged.ranges(firsts, lasts)]
        steps = others.take(queries, axis=0) - self.points.take(found, axis=0)
        distances = np.sqrt(steps[:, 0] ** 2 + steps[:, 1] ** 2)
        close = distances <= radius
        return queries[close], found[close], distances[close]

    def nearest(self, others: Points, radius: float) -> tuple[NDArray[Any], NDArray[Any]]:
        """Returns the indices of the other points that have a neighbour within the radius, and of the nearest."""
        queries, found, distances = self.near(others, radius)
        order = np.lexsort((distances, queries))
        firsts = order[np.diff(queries, prepend=-1) > 0]
        return queries[firsts], found[firsts]
