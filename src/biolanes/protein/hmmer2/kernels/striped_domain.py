"""The recurrence of `best_domain`, with one sequence for each item, and the model striped over the lanes (Farrar 2007).

A GPU needs thousands of items, and a sequence in each lane would leave it a few hundred. With folded transitions a run
of deletes costs nothing, so the D that enters a stripe is just the best that leaves any stripe before it.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Array4, Work3
from biolanes.protein.hmmer2.kernels.best_domain import CLEARED, Queue
from biolanes.protein.records import INSERT, MATCH

TRANSITIONS = ("entry", "insert_open", "delete_open", "exit")
_ENTRY, _INSERT_OPEN, _DELETE_OPEN, _EXIT = range(4)
_X, _NEXT_INSERT = range(2)


class StripedFolded(NamedTuple):
    """Model m has the vectors from first[m] up to first[m + 1]. With Q of them, lane l of vector q is node l Q + q."""

    first: Array1[np.int64]
    emissions: Array4[np.int32]  # (symbols, vectors, 2, lanes)
    transitions: Array3[np.int32]  # (vectors, TRANSITIONS, lanes)


class Workspace(NamedTuple):
    """One row of the matrix."""

    cells: Work3[np.int32]

    @classmethod
    def sized(cls, Q: int, lanes: int) -> Self:
        return cls(cells=ln.work(Q, 2, lanes))


def _best_of_earlier_lanes(value: ln.Vector) -> ln.Vector:
    best = ln.shift(value, CLEARED)
    best = ln.maximum(best, ln.shift(best, CLEARED, 1))
    best = ln.maximum(best, ln.shift(best, CLEARED, 2))
    best = ln.maximum(best, ln.shift(best, CLEARED, 4))
    best = ln.maximum(best, ln.shift(best, CLEARED, 8))
    return ln.maximum(best, ln.shift(best, CLEARED, 16))


@ln.kernel(lanes=np.int32)
def best_domains(
    item: int,
    striped: StripedFolded,
    queue: Queue,
    work: Workspace,
    out: Array2[np.int32],
) -> None:
    """Write to out[m, s] the best score from B to E of model m for sequence s, in thousandths of a bit."""
    sequence, model = divmod(item, len(out))
    first = striped.first[model]
    Q = striped.first[model + 1] - first
    transitions = striped.transitions[first:]
    for q in range(Q):
        ln.store(work.cells, (q, _X), CLEARED)
        ln.store(work.cells, (q, _NEXT_INSERT), CLEARED)
    best = ln.splat(CLEARED, np.int32)
    carry = best  # what the row above still owes each cell: the deletes that came from earlier stripes
    for i in range(queue.start[sequence], queue.end[sequence]):
        emissions = striped.emissions[queue.residues[i]][first:]
        diagonal = ln.shift(ln.maximum(ln.load(work.cells, (Q - 1, _X)), carry), CLEARED)
        delete = ln.splat(CLEARED, np.int32)
        for q in range(Q):
            match = ln.maximum(diagonal, ln.load(transitions, (q, _ENTRY))) + ln.load(emissions, (q, MATCH))
            insert = ln.load(work.cells, (q, _NEXT_INSERT)) + ln.load(emissions, (q, INSERT))
            diagonal = ln.maximum(ln.load(work.cells, (q, _X)), carry)
            ln.store(work.cells, (q, _X), ln.maximum(ln.maximum(match, delete), insert))
            ln.store(work.cells, (q, _NEXT_INSERT), ln.maximum(match + ln.load(transitions, (q, _INSERT_OPEN)), insert))
            delete = ln.maximum(match + ln.load(transitions, (q, _DELETE_OPEN)), delete)
            best = ln.maximum(best, match + ln.load(transitions, (q, _EXIT)))
        carry = _best_of_earlier_lanes(delete)
    out[model, sequence] = ln.largest(best)
