"""Pairs grouped by their first object, and the one-to-one matching of greatest total weight."""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.pathology.geometry.kernels.layout import as_int64


@ln.kernel()
def best_pairs(item: int, pairs: Array2[np.int32], weights: Array1[np.float64], best: Array1[np.int64]) -> None:
    """Leaves in `best[i]`, which starts at -1, object i's heaviest pair. Ties go to the earliest partner."""
    held = best[pairs[item, 0]]
    if (
        held < 0
        or weights[item] > weights[held]
        or (weights[item] == weights[held] and pairs[item, 1] < pairs[held, 1])
    ):
        best[pairs[item, 0]] = item


class Search(NamedTuple):
    """The state of `match`. Rows are the first objects of pairs, and columns the second."""

    chosen: Array1[np.int64]  # each row's pair, or -1
    owners: Array1[np.int32]  # each column's row, or -1
    prices: Array1[np.float64]  # of columns, from 0
    # The rest need no starting values, except that `seen` starts at 0. They are touched only where rows compete.
    seen: Array1[np.int32]  # for each column, 1 + the last row whose search reached it; negated once it is settled
    losses: Array1[np.float64]  # for each column, the least loss of any path to it
    through: Array1[np.int64]  # and the last pair of that path
    settled: Array1[np.int32]
    heap_losses: Array1[np.float64]  # as long as the pairs
    heap_columns: Array1[np.int32]


def _push(search: Search, size: int, loss: float, column: int) -> None:
    at = size
    while at and search.heap_losses[(at - 1) >> 1] > loss:
        parent = (at - 1) >> 1
        search.heap_losses[at], search.heap_columns[at] = search.heap_losses[parent], search.heap_columns[parent]
        at = parent
    search.heap_losses[at] = loss
    search.heap_columns[at] = column


def _pop(search: Search, size: int) -> None:
    """Removes the top of a heap, which leaves `size` elements."""
    loss = search.heap_losses[size]
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and search.heap_losses[child + 1] < search.heap_losses[child]
        if search.heap_losses[child] >= loss:
            break
        search.heap_losses[at], search.heap_columns[at] = search.heap_losses[child], search.heap_columns[child]
        at = child
    search.heap_losses[at], search.heap_columns[at] = loss, search.heap_columns[size]


def _augment(start: int, starts: Array1, pairs: Array2, weights: Array1, search: Search) -> None:
    """Dijkstra's search for the cheapest chain of displacements that ends at a free column or with a row unmatched."""
    row = start
    base = 0.0
    size = 0
    count = 0
    least = math.inf
    last_row = start
    last_pair = -1
    while True:
        if base < least:
            least = base
            last_row = row
            last_pair = -1
        for pair in range(starts[row], starts[row + 1]):
            column = pairs[pair, 1]
            loss = base - (weights[pair] - search.prices[column])
            if loss >= least or search.seen[column] == -(start + 1):
                continue
            if search.owners[column] < 0:
                least = loss
                last_row = row
                last_pair = pair
            elif search.seen[column] != start + 1 or loss < search.losses[column]:
                search.seen[column] = start + 1
                search.losses[column] = loss
                search.through[column] = pair
                _push(search, size, loss, column)
                size += 1
        while size and search.seen[search.heap_columns[0]] < 0:
            size -= 1
            _pop(search, size)
        if not size or search.heap_losses[0] >= least:
            break
        column = search.heap_columns[0]
        search.seen[column] = -(start + 1)
        search.settled[count] = column
        count += 1
        row = as_int64(search.owners[column])
        base = search.losses[column] + weights[search.chosen[row]] - search.prices[column]

    for at in range(count):
        search.prices[search.settled[at]] += least - search.losses[search.settled[at]]
    row = last_row
    pair = last_pair
    while True:
        given_up = search.chosen[row]
        search.chosen[row] = pair
        if pair >= 0:
            search.owners[pairs[pair, 1]] = row
        if row == start:
            return
        pair = search.through[pairs[given_up, 1]]
        row = as_int64(pairs[pair, 0])


@ln.kernel()
def match(
    item: int, starts: Array1[np.int64], pairs: Array2[np.int32], weights: Array1[np.float64], search: Search
) -> None:
    """Adds row `item`, whose pairs are those from `starts[item]` on, to a matching that is optimal for earlier rows.

    This is the Hungarian method by shortest paths. Each matched row holds the column of greatest weight less price.
    """
    gain = 0.0
    best = -1
    for pair in range(starts[item], starts[item + 1]):
        if weights[pair] - search.prices[pairs[pair, 1]] > gain:
            gain = weights[pair] - search.prices[pairs[pair, 1]]
            best = pair
    if best >= 0 and search.owners[pairs[best, 1]] < 0:
        search.chosen[item] = best
        search.owners[pairs[best, 1]] = item
    elif best >= 0:
        _augment(item, starts, pairs, weights, search)
