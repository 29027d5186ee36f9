"""HMMER's MSV filter and Viterbi filter (Eddy 2011), striped as in Farrar 2007.

Each gives the score of the best local path, which may have any number of domains. MSV allows no gaps:

    M(i, k) = max(B, M(i-1, k-1)) + score(k, x_i)

Viterbi does. Here I and D include the transition back to a match state, and X is the best way on to the next node:

    M(i, k) = max(B + start(k), X(i-1, k-1)) + score(k, x_i)
    X(i, k) = max(M(i, k) + match_on(k), I(i, k), D(i, k))
    I(i+1, k) = max(M(i, k) + insert_open(k), I(i, k) + insert_on(k))
    D(i, k+1) = max(M(i, k) + delete_open(k), D(i, k) + delete_on(k))

In both, E is the best M of the rows so far, and B = begin + max(0, E - restart): a second domain pays only once the
first has reached `restart`. Scores are saturating int16, in thirds of a bit for MSV and in 1/500 bit for Viterbi.

A lane holds a stripe of Q consecutive nodes, so a run of deletes that leaves a stripe is not seen by the next lane
until the row is done. Farrar gives such runs a pass of their own; here they are carried into the next row's pass. That
row has to wait for the carry, so a CPU interleaves two targets, each in a *slot*. They share the transitions' loads.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Array4, Work4
from biolanes.protein.pipeline.kernels.scores import (
    DELETE_MATTERS,
    DELETE_ON,
    DELETE_OPEN,
    INSERT_ON,
    INSERT_OPEN,
    LOWEST,
    MATCH_ON,
    START,
)

_ENTRY, _X, _I, _CELL_VECTORS = range(4)
"""What the row keeps of each cell. ENTRY is B + start(k). MSV uses only X, for its M."""

KEPT_MATCH = _CELL_VECTORS
"""One more vector of each cell, for a caller that needs to see M."""

_IDLE = -1  # A slot with this target runs along any residues, and its result is dropped.


class StripedScores(NamedTuple):
    """Model m has the vectors from first[m] up to first[m + 1]. With Q of them, lane l of vector q is node l Q + q."""

    first: Array1[np.int64]
    emissions: Array3[np.int16]  # (symbols, vectors, lanes)
    transitions: Array3[np.int16]  # (vectors, VITERBI_COLUMNS, lanes)


class ViterbiTargets(NamedTuple):
    """The targets to score, in order of their models."""

    model: Array1[np.int32]
    start: Array1[np.int32]  # in the residues
    length: Array1[np.int32]
    begin: Array1[np.int32]  # B before the first domain


class Workspace(NamedTuple):
    """One row of the matrix for each slot."""

    row: Work4[np.int16]

    @classmethod
    def sized(cls, Q: int, interleave: int, lanes: int) -> Self:
        return cls(row=ln.work(Q, interleave, _CELL_VECTORS, lanes))


class _Model(NamedTuple):
    """One model's part of `StripedScores`."""

    first: int
    Q: int
    emissions: Array3[np.int16]  # of all the models
    transitions: Array3[np.int16]  # (Q, VITERBI_COLUMNS, lanes)
    across: ln.Vector  # the score of a run of deletes that crosses a whole stripe
    to_last: ln.Vector  # the score of one that reaches the stripe's last node


class _Transitions(NamedTuple):
    match_on: ln.Vector
    insert_open: ln.Vector
    insert_on: ln.Vector
    delete_open: ln.Vector
    delete_on: ln.Vector


class _State(NamedTuple):
    """What stays in registers. Each field has a vector for each slot."""

    E: ln.Vector  # for each stripe
    B: ln.Vector
    D: ln.Vector  # of the next cell
    X: ln.Vector  # of the cell that was just filled
    diagonal: ln.Vector  # X(i-1, k-1) of the next cell
    carry: ln.Vector  # what the row above still owes the next cell: the deletes that came from earlier stripes
    limit: ln.Vector  # the E above which B rises
    matters: ln.Vector  # the D below which a new domain beats the run of deletes at every later node


class _Cursor(ln.Record):
    """Where a slot is."""

    target: int  # its index in `ViterbiTargets`, or _IDLE
    at: int  # the next residue
    end: int


def interleave_on(target: ln.Target) -> int:
    """How many targets run side by side. A GPU needs only one, since it has other warps to run while one waits."""
    return 2 if target.threads == 1 else 1


def _msv_row(model: _Model, symbol: int, row: Array4[np.int16], slot: int, state: _State) -> None:
    scores = model.emissions[symbol][model.first :]
    end = state.E[slot]
    diagonal = ln.shift(ln.load(row, (model.Q - 1, slot, _X)), LOWEST)
    for q in range(model.Q):
        match = ln.add_saturated(ln.maximum(diagonal, state.B[slot]), ln.load(scores, q))
        end = ln.maximum(end, match)
        diagonal = ln.load(row, (q, slot, _X))
        ln.store(row, (q, slot, _X), match)
    state.E[slot] = end


def _viterbi_cell(score: ln.Vector, t: _Transitions, cell: Array2[np.int16], slot: int, state: _State) -> ln.Vector:
    """Replace the cell of the row above by this row's, and return its M."""
    match = ln.add_saturated(ln.maximum(state.diagonal[slot], ln.load(cell, _ENTRY)), score)
    insert = ln.load(cell, _I)
    delete = state.D[slot]
    state.E[slot] = ln.maximum(state.E[slot], match)
    state.diagonal[slot] = ln.maximum(ln.load(cell, _X), state.carry[slot])
    state.carry[slot] = ln.add_saturated(state.carry[slot], t.delete_on)
    state.X[slot] = ln.maximum(ln.add_saturated(match, t.match_on), ln.maximum(insert, delete))
    state.D[slot] = ln.maximum(ln.add_saturated(match, t.delete_open), ln.add_saturated(delete, t.delete_on))
    ln.store(cell, _X, state.X[slot])
    ln.store(cell, _I, ln.maximum(ln.add_saturated(match, t.insert_open), ln.add_saturated(insert, t.insert_on)))
    return match


def _carry_deletes(leaving: ln.Vector, across: ln.Vector, matters: ln.Vector) -> ln.Vector:
    """The D that enters each stripe, from the D that leaves each."""
    carry = ln.shift(leaving, LOWEST)
    while True:
        farther = ln.shift(ln.add_saturated(carry, across), LOWEST)
        if not ln.any_of(farther > ln.maximum(carry, matters)):
            return carry
        carry = ln.maximum(carry, farther)


def viterbi_rows(
    model: _Model, symbols: tuple[int, int], row: Array4[np.int16], busy: int, state: _State, keep: bool
) -> None:
    """One row for each of the first `busy` slots. With `keep`, the cells get their KEPT_MATCH."""
    for slot in range(busy):
        state.D[slot] = LOWEST
        state.X[slot] = LOWEST
    for q in range(model.Q):
        transitions = _Transitions(
            ln.load(model.transitions, (q, MATCH_ON)),
            ln.load(model.transitions, (q, INSERT_OPEN)),
            ln.load(model.transitions, (q, INSERT_ON)),
            ln.load(model.transitions, (q, DELETE_OPEN)),
            ln.load(model.transitions, (q, DELETE_ON)),
        )
        for slot in range(busy):
            score = ln.load(model.emissions[symbols[slot]], model.first + q)
            match = _viterbi_cell(score, transitions, row[q][slot], slot, state)
            if keep:
                ln.store(row, (q, slot, KEPT_MATCH), match)
    for slot in range(busy):
        state.carry[slot] = _carry_deletes(state.D[slot], model.across, state.matters[slot])
        last = ln.maximum(state.X[slot], ln.add_saturated(state.carry[slot], model.to_last))
        state.diagonal[slot] = ln.shift(last, LOWEST)


def _advance(
    gapped: int,
    model: _Model,
    residues: Array1[np.uint8],
    row: Array4[np.int16],
    busy: int,
    state: _State,
    cursors: Array1[_Cursor],
) -> None:
    """Fill rows in the first `busy` slots until a target ends or its B has to rise, which is rare."""
    one = residues[cursors[0].at : cursors[0].end]
    other = residues[cursors[busy - 1].at : cursors[busy - 1].end]
    i = 0
    risen = False
    while i < min(len(one), len(other)) and not risen:
        symbols = int(one[i]), int(other[i])
        if gapped:
            viterbi_rows(model, symbols, row, busy, state, False)
        for slot in range(busy):
            if not gapped:
                _msv_row(model, symbols[slot], row, slot, state)
            risen |= ln.any_of(state.E[slot] > state.limit[slot])
        i += 1
    for slot in range(busy):
        cursors[slot].at += i


def model_of(striped: StripedScores, model: int, gapped: int) -> _Model:
    first = striped.first[model]
    Q = striped.first[model + 1] - first
    transitions = striped.transitions[first:]
    across = ln.splat(0, np.int16)
    to_last = across
    for q in range(Q if gapped else 0):
        to_last = across
        across = ln.add_saturated(across, ln.load(transitions, (q, DELETE_ON)))
    return _Model(first, Q, striped.emissions, transitions, across, to_last)


def new_state(interleave: int) -> _State:
    E = ln.registers(np.int16, interleave)
    B = ln.registers(np.int16, interleave)
    D = ln.registers(np.int16, interleave)
    X = ln.registers(np.int16, interleave)
    diagonal = ln.registers(np.int16, interleave)
    carry = ln.registers(np.int16, interleave)
    limit = ln.registers(np.int16, interleave)
    matters = ln.registers(np.int16, interleave)
    return _State(E, B, D, X, diagonal, carry, limit, matters)


def clear_row(row: Array4[np.int16], slot: int, state: _State) -> None:
    """Set up row 0, in which no state can be reached."""
    state.E[slot] = LOWEST
    state.diagonal[slot] = LOWEST
    state.carry[slot] = LOWEST
    for q in range(len(row)):
        ln.store(row, (q, slot, _X), LOWEST)
        ln.store(row, (q, slot, _I), LOWEST)


def set_begin(
    gapped: int, model: _Model, begin: int, limit: int, row: Array4[np.int16], slot: int, state: _State
) -> None:
    """Set B, and all that is derived from it."""
    state.B[slot] = ln.splat(begin, np.int16)
    state.limit[slot] = ln.splat(limit, np.int16)
    state.matters[slot] = ln.add_saturated(state.B[slot], ln.load(model.transitions, (0, DELETE_MATTERS)))
    for q in range(model.Q if gapped else 0):
        ln.store(row, (q, slot, _ENTRY), ln.add_saturated(state.B[slot], ln.load(model.transitions, (q, START))))


def _point(cursor: _Cursor, target: int, start: int, length: int) -> None:
    cursor.target = target
    cursor.at = start
    cursor.end = start + length


@ln.kernel(lanes=np.int16, constants={"gapped": (0, 1), "interleave": lambda target: [interleave_on(target)]})
def best_paths(
    item: int,
    gapped: int,
    interleave: int,
    striped: StripedScores,
    residues: Array1[np.uint8],
    targets: ViterbiTargets,
    bounds: Array1[np.int64],
    restart: int,
    ceilings: Array1[np.int32],
    work: Workspace,
    best: Array1[np.int32],
) -> None:
    """best[t] = E, by Viterbi if `gapped` and else by MSV, for each t from bounds[item] up to bounds[item + 1].

    These targets must have the same model. One whose E reaches its ceiling may not be scored further.
    """
    waiting = bounds[item]
    model = model_of(striped, targets.model[waiting], gapped)
    row = work.row[: model.Q]  # With the constant strides of `ln.reshape`, the filter is about 15% slower.
    state = new_state(interleave)
    cursors = ln.scratch(_Cursor, interleave)
    for slot in range(interleave):
        _point(cursors[slot], _IDLE, 0, 0)
        state.E[slot] = LOWEST
    while True:
        for slot in range(interleave):
            cursor = cursors[slot]
            end = int(ln.largest(state.E[slot]))
            if cursor.at == cursor.end or (cursor.target != _IDLE and end >= ceilings[cursor.target]):
                if cursor.target != _IDLE:
                    best[cursor.target] = end
                if waiting < bounds[item + 1]:
                    _point(cursor, waiting, int(targets.start[waiting]), int(targets.length[waiting]))
                    waiting += 1
                else:
                    _point(cursor, _IDLE, 0, len(residues))
                clear_row(row, slot, state)
                end = restart
            limit = max(end, restart)
            begin = LOWEST if cursor.target == _IDLE else targets.begin[cursor.target] + limit - restart
            set_begin(gapped, model, begin, limit, row, slot, state)
        if cursors[interleave - 1].target != _IDLE:
            _advance(gapped, model, residues, row, interleave, state, cursors)
        elif interleave > 1 and cursors[0].target != _IDLE:
            _advance(gapped, model, residues, row, 1, state, cursors)
        else:
            return
