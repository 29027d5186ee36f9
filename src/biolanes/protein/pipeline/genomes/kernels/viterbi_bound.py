"""An upper bound on the Viterbi filter in bytes, which rules most windows out in a third of its time.

The recurrence is that of `viterbi.py`, for a single domain. Scores are counted from the model's best entry, and that is
kept as -128, where a saturating addition stops, so B needs no term. M includes the transition to the next match state:

    M(i, k) = X(i-1, k-1) + score(k, x_i)
    X(i, k) = max(M(i, k), I(i, k), D(i, k))
    E = the highest M(i, k) + leave(k)

The unit is about an eighth of a bit, so that the threshold just fits, and every term is rounded up. That would add
several bits to a long path. So each node carries its remainder on to the next, and its best base is scored exactly.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work3
from biolanes.protein.pipeline.kernels.ssv import ZERO

LEAVE, INSERT_OPEN, INSERT_ON, DELETE_OPEN, DELETE_ON, COLUMNS = range(6)
_X, _I, CELL_VECTORS = range(3)


class Bounds(NamedTuple):
    """The bound's scores for a pack of models, striped as in `viterbi.StripedScores`."""

    first: Array1[np.int64]
    emissions: Array3[np.int8]  # (symbols, vectors, lanes)
    transitions: Array3[np.int8]  # (vectors, COLUMNS, lanes)


class BoundTargets(NamedTuple):
    """The windows to look at."""

    model: Array1[np.int32]
    start: Array1[np.int32]
    length: Array1[np.int32]
    limit: Array1[np.int8]  # the highest E that rules a window out


def _fill_row(
    scores: Array2[np.int8], transitions: Array3[np.int8], diagonal: ln.Vector, carry: ln.Vector, row: Array3[np.int8]
) -> tuple[ln.Vector, ...]:
    """Replace the row above, into whose stripes the deletes `carry` ran. Returns each stripe's E, last X and next D."""
    end = ln.splat(ZERO, np.int8)
    best = end
    delete = end
    for q in range(len(row)):
        match = ln.add_saturated(diagonal, ln.load(scores, q))
        insert = ln.load(row, (q, _I))
        delete_on = ln.load(transitions, (q, DELETE_ON))
        end = ln.maximum(end, ln.add_saturated(match, ln.load(transitions, (q, LEAVE))))
        diagonal = ln.maximum(ln.load(row, (q, _X)), carry)
        carry = ln.add_saturated(carry, delete_on)
        best = ln.maximum(ln.maximum(match, insert), delete)
        opened = ln.add_saturated(match, ln.load(transitions, (q, DELETE_OPEN)))
        delete = ln.maximum(opened, ln.add_saturated(delete, delete_on))
        opened = ln.add_saturated(match, ln.load(transitions, (q, INSERT_OPEN)))
        ln.store(row, (q, _X), best)
        ln.store(row, (q, _I), ln.maximum(opened, ln.add_saturated(insert, ln.load(transitions, (q, INSERT_ON)))))
    return end, best, delete


@ln.kernel(lanes=np.int8, cpu_only=True)
def may_reach(
    item: int,
    bounds: Bounds,
    residues: Array1[np.uint8],
    targets: BoundTargets,
    work: Work3[np.int8],
    possible: Array1[np.bool_],
) -> None:
    """Whether the bound on E passes a window's limit. `work` has room for a row of any of the models."""
    first = bounds.first[targets.model[item]]
    Q = bounds.first[targets.model[item] + 1] - first
    transitions = ln.reshape(bounds.transitions[first:], (Q, COLUMNS, ln.count()))
    row = ln.reshape(work, (Q, CELL_VECTORS, ln.count()))
    across = ln.splat(0, np.int16)  # the score of a run of deletes that crosses a whole stripe
    to_last = across
    for q in range(Q):
        ln.store(row, (q, _X), ZERO)
        ln.store(row, (q, _I), ZERO)
        to_last = across
        across = ln.add_saturated(across, ln.convert(ln.load(transitions, (q, DELETE_ON)), np.int16))
    across_bytes = _bytes(across)
    to_last_bytes = _bytes(to_last)
    diagonal = ln.splat(ZERO, np.int8)
    carry = diagonal
    possible[item] = True
    for i in range(targets.start[item], targets.start[item] + targets.length[item]):
        scores = ln.reshape(bounds.emissions[residues[i]][first:], (Q, ln.count()))
        end, last, delete = _fill_row(scores, transitions, diagonal, carry, row)
        if ln.any_of(end > targets.limit[item]):
            return
        carry = ln.shift(delete, ZERO)
        farther = ln.shift(ln.add_saturated(carry, across_bytes), ZERO)
        while ln.any_of(farther > carry):
            carry = ln.maximum(carry, farther)
            farther = ln.shift(ln.add_saturated(carry, across_bytes), ZERO)
        diagonal = ln.shift(ln.maximum(last, ln.add_saturated(carry, to_last_bytes)), ZERO)
    possible[item] = False


def _bytes(x: ln.Vector) -> ln.Vector:
    return ln.convert(ln.minimum(ln.maximum(x, ZERO), 127), np.int8)
