"""Each object's best pair, and the one-to-one matching of greatest total weight."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.pathology.geometry.kernels.layout import as_int64


@ln.kernel()
def best_pairs(item: int, pairs: Array2[np.int32], weights: Array1[np.float64], best: Array1[np.int64]) -> None:
    """Keeps in `best[i]`, which starts at -1, the heaviest pair of object i. Ties go to the earliest partner."""
    held = best[pairs[item, 0]]
    if (
        held < 0
        or weights[item] > weights[held]
        or (weights[item] == weights[held] and pairs[item, 1] < pairs[held, 1])
    ):
        best[pairs[item, 0]] = item


class Candidate(ln.Record):
    """A column that a search has reached, and the loss of the path to it."""

    loss: float
    column: Annotated[int, np.int32]


class Assignment(NamedTuple):
    """The state of `match`. Rows are the first objects of pairs, and columns the second."""

    chosen: Array1[np.int64]  # each row's pair, or -1
    owners: Array1[np.int32]  # each column's row, or -1
    prices: Array1[np.float64]  # each column's dual variable, which starts at 0
    # The rest need no starting values, except that `seen` starts at 0. They are touched only where rows compete.
    seen: Array1[np.int32]  # for each column, 1 + the last row whose search reached it; negated once it is settled
    losses: Array1[np.float64]  # for each column, the least loss of any path to it
    through: Array1[np.int64]  # and the last pair of that path
    settled: Array1[np.int32]
    heap: Array1[Candidate]  # a binary heap by loss, one longer than the pairs


def _push(assignment: Assignment, size: int, loss: float, column: int) -> None:
    at = size
    while at and assignment.heap[(at - 1) >> 1].loss > loss:
        parent = (at - 1) >> 1
        assignment.heap[at] = assignment.heap[parent]
        at = parent
    assignment.heap[at].loss = loss
    assignment.heap[at].column = column


def _pop(assignment: Assignment, size: int) -> None:
    """Removes the top of a heap, which leaves `size` elements."""
    loss = assignment.heap[size].loss
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and assignment.heap[child + 1].loss < assignment.heap[child].loss
        if assignment.heap[child].loss >= loss:
            break
        assignment.heap[at] = assignment.heap[child]
        at = child
    assignment.heap[at] = assignment.heap[size]


def _augment(start: int, starts: Array1, pairs: Array2, weights: Array1, assignment: Assignment) -> None:
    """Adds row `start` along the shortest augmenting path, which Dijkstra's method finds.

    The path is a chain of displacements that ends at a free column, or by leaving a row unmatched.
    """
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
            loss = base - (weights[pair] - assignment.prices[column])
            if loss >= least or assignment.seen[column] == -(start + 1):
                continue
            if assignment.owners[column] < 0:
                least = loss
                last_row = row
                last_pair = pair
            elif assignment.seen[column] != start + 1 or loss < assignment.losses[column]:
                assignment.seen[column] = start + 1
                assignment.losses[column] = loss
                assignment.through[column] = pair
                _push(assignment, size, loss, column)
                size += 1
        while size and assignment.seen[assignment.heap[0].column] < 0:
            size -= 1
            _pop(assignment, size)
        if not size or assignment.heap[0].loss >= least:
            break
        column = assignment.heap[0].column
        assignment.seen[column] = -(start + 1)
        assignment.settled[count] = column
        count += 1
        row = as_int64(assignment.owners[column])
        base = assignment.losses[column] + weights[assignment.chosen[row]] - assignment.prices[column]

    for at in range(count):
        assignment.prices[assignment.settled[at]] += least - assignment.losses[assignment.settled[at]]
    row = last_row
    pair = last_pair
    while True:
        given_up = assignment.chosen[row]
        assignment.chosen[row] = pair
        if pair >= 0:
            assignment.owners[pairs[pair, 1]] = row
        if row == start:
            return
        pair = assignment.through[pairs[given_up, 1]]
        row = as_int64(pairs[pair, 0])


@ln.kernel()
def match(
    item: int, starts: Array1[np.int64], pairs: Array2[np.int32], weights: Array1[np.float64], assignment: Assignment
) -> None:
    """Adds row `item` to a matching that is optimal for the earlier rows. Its pairs start at `starts[item]`.

    This is the Hungarian method with shortest augmenting paths. Its invariant is that each matched row holds the column
    of greatest weight minus price.
    """
    gain = 0.0
    best = -1
    for pair in range(starts[item], starts[item + 1]):
        if weights[pair] - assignment.prices[pairs[pair, 1]] > gain:
            gain = weights[pair] - assignment.prices[pairs[pair, 1]]
            best = pair
    if best >= 0 and assignment.owners[pairs[best, 1]] < 0:
        assignment.chosen[item] = best
        assignment.owners[pairs[best, 1]] = item
    elif best >= 0:
        _augment(item, starts, pairs, weights, assignment)
