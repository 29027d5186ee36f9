"""The best local path with any number of segments: MSV without gaps, and the Viterbi filter with them.

    M(i, k) = max(B + start(k), X(i - 1, k - 1)) + score(k, x_i)
    X(i, k) = max(M(i, k) + match_on(k), I(i, k), D(i, k))
    I(i + 1, k) = max(M(i, k) + insert_open(k), I(i, k) + insert_on(k))
    D(i, k + 1) = max(M(i, k) + delete_open(k), D(i, k) + delete_on(k))
    B = begin + max(0, E - restart), where E is the best M of the rows so far

Scores are saturating int16. A lane holds a stripe of consecutive nodes, so a run of deletes that leaves a stripe is
not seen by the next lane until the row is done. It is carried into the next row's pass, not given a pass of its own.
The next row has to wait for that carry, so on a CPU two targets go side by side, each in a *way*. They also share
the loads of the transitions.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work2
from biolanes.protein.pipeline.kernels.scores import (
    DELETE_MATTERS,
    DELETE_ON,
    DELETE_OPEN,
    INSERT_ON,
    INSERT_OPEN,
    LOWEST,
    MATCH_ON,
    START,
    STEPS,
)

_FLOOR, _X, _I, CELLS = range(4)
# A way's vectors. LIMIT is the peak at which B rises, and MATTERS the delete score below which a new start wins.
_PEAK, _DIAGONAL, _CARRY, _DELETE, _THROUGH, _BEGIN, _LIMIT, _MATTERS, _VECTORS = range(9)
# A way's numbers: which comparison it has, its next residue, and the end of its target.
_PATH, _AT, _END, _NUMBERS = range(4)
_IDLE = -1  # in place of a comparison. Such a way runs along any residues, and its result is dropped


class StripedScores(NamedTuple):
    """Model m has vectors first[m] up to first[m + 1]. With Q of them, lane l of vector q is node l Q + q."""

    first: Array1[np.int64]
    scores: Array3[np.int16]  # (symbols, vectors, lanes)
    steps: Array2[np.int16]  # (vectors * 7, lanes)


class ViterbiTargets(NamedTuple):
    """One entry for each comparison."""

    model: Array1[np.int32]
    start: Array1[np.int32]  # of the target in the residues
    length: Array1[np.int32]
    begin: Array1[np.int32]


class _Model(NamedTuple):
    first: int
    depth: int
    scores: Array3[np.int16]
    steps: Array2[np.int16]
    across: ln.Vector  # what it costs a run of deletes to cross a whole stripe
    to_last: ln.Vector  # and to reach its last node


def ways_on(target: ln.Target) -> int:
    """A GPU has other warps to run while one waits."""
    return 2 if target.threads == 1 else 1


def _ungapped_row(model: _Model, symbol: int, row: Array2[np.int16], way: int, ways: int, state: ln.Vector) -> None:
    scores = model.scores[symbol][model.first :]
    peak = state[way, _PEAK]
    diagonal = ln.shift(ln.load(row, ((model.depth - 1) * ways + way) * CELLS + _X), LOWEST)
    for q in range(model.depth):
        cell = (q * ways + way) * CELLS + _X
        match = ln.add_saturated(ln.maximum(diagonal, state[way, _BEGIN]), ln.load(scores, q))
        peak = ln.maximum(peak, match)
        diagonal = ln.load(row, cell)
        ln.store(row, cell, match)
    state[way, _PEAK] = peak


def _gapped_cell(
    score: ln.Vector, steps: tuple[ln.Vector, ...], cell: Array2[np.int16], way: int, state: ln.Vector
) -> None:
    match_on, insert_open, insert_on, delete_open, delete_on = steps
    match = ln.add_saturated(ln.maximum(state[way, _DIAGONAL], ln.load(cell, _FLOOR)), score)
    insert = ln.load(cell, _I)
    delete = state[way, _DELETE]
    carry = state[way, _CARRY]
    state[way, _PEAK] = ln.maximum(state[way, _PEAK], match)
    state[way, _DIAGONAL] = ln.maximum(ln.load(cell, _X), carry)
    state[way, _CARRY] = ln.add_saturated(carry, delete_on)
    state[way, _THROUGH] = ln.maximum(ln.add_saturated(match, match_on), ln.maximum(insert, delete))
    state[way, _DELETE] = ln.maximum(ln.add_saturated(match, delete_open), ln.add_saturated(delete, delete_on))
    ln.store(cell, _X, state[way, _THROUGH])
    ln.store(cell, _I, ln.maximum(ln.add_saturated(match, insert_open), ln.add_saturated(insert, insert_on)))


def _carry_deletes(leaving: ln.Vector, across: ln.Vector, matters: ln.Vector) -> ln.Vector:
    """The delete score that enters each stripe."""
    carry = ln.shift(leaving, LOWEST)
    while True:
        farther = ln.shift(ln.add_saturated(carry, across), LOWEST)
        if not ln.any_of(farther > ln.maximum(carry, matters)):
            return carry
        carry = ln.maximum(carry, farther)


def _gapped_rows(
    model: _Model, symbols: tuple[int, int], row: Array2[np.int16], busy: int, ways: int, state: ln.Vector
) -> None:
    for way in range(busy):
        state[way, _DELETE] = state[way, _THROUGH] = ln.splat(LOWEST, np.int16)
    for q in range(model.depth):
        own = model.steps[q * STEPS :]
        steps = (
            ln.load(own, MATCH_ON),
            ln.load(own, INSERT_OPEN),
            ln.load(own, INSERT_ON),
            ln.load(own, DELETE_OPEN),
            ln.load(own, DELETE_ON),
        )
        for way in range(busy):
            score = ln.load(model.scores[symbols[way]], model.first + q)
            _gapped_cell(score, steps, row[(q * ways + way) * CELLS :], way, state)
    for way in range(busy):
        carry = state[way, _CARRY] = _carry_deletes(state[way, _DELETE], model.across, state[way, _MATTERS])
        last = ln.maximum(state[way, _THROUGH], ln.add_saturated(carry, model.to_last))
        state[way, _DIAGONAL] = ln.shift(last, LOWEST)


def _advance(
    gapped: int,
    model: _Model,
    residues: Array1[np.uint8],
    row: Array2[np.int16],
    busy: int,
    ways: int,
    state: ln.Vector,
    places: Array2[np.int64],
) -> None:
    """Runs the first `busy` ways until a target ends or its B rises, which few targets' do."""
    one = residues[places[0, _AT] : places[0, _END]]
    other = residues[places[busy - 1, _AT] : places[busy - 1, _END]]
    i = 0
    risen = False
    while i < min(len(one), len(other)) and not risen:
        symbols = int(one[i]), int(other[i])
        if gapped:
            _gapped_rows(model, symbols, row, busy, ways, state)
        for way in range(busy):
            if not gapped:
                _ungapped_row(model, symbols[way], row, way, ways, state)
            risen |= ln.any_of(state[way, _PEAK] > state[way, _LIMIT])
        i += 1
    for way in range(busy):
        places[way, _AT] += i


def _model_of(stripes: StripedScores, model: int, gapped: int) -> _Model:
    first = stripes.first[model]
    depth = stripes.first[model + 1] - first
    steps = stripes.steps[first * STEPS :]
    to_last = across = ln.splat(0, np.int16)
    for q in range(depth if gapped else 0):
        to_last = across
        across = ln.add_saturated(across, ln.load(steps, q * STEPS + DELETE_ON))
    return _Model(first, depth, stripes.scores, steps, across, to_last)


def _clear(model: _Model, row: Array2[np.int16], way: int, ways: int, state: ln.Vector) -> None:
    state[way, _PEAK] = state[way, _DIAGONAL] = state[way, _CARRY] = ln.splat(LOWEST, np.int16)
    for q in range(model.depth):
        ln.store(row, (q * ways + way) * CELLS + _X, LOWEST)
        ln.store(row, (q * ways + way) * CELLS + _I, LOWEST)


def _set_begin(
    gapped: int, model: _Model, begin: int, limit: int, row: Array2[np.int16], way: int, ways: int, state: ln.Vector
) -> None:
    state[way, _BEGIN] = ln.splat(begin, np.int16)
    state[way, _LIMIT] = ln.splat(limit, np.int16)
    state[way, _MATTERS] = ln.add_saturated(state[way, _BEGIN], ln.load(model.steps, DELETE_MATTERS))
    for q in range(model.depth if gapped else 0):
        floor = ln.add_saturated(state[way, _BEGIN], ln.load(model.steps, q * STEPS + START))
        ln.store(row, (q * ways + way) * CELLS + _FLOOR, floor)


@ln.kernel(lanes=np.int16, constants={"gapped": (0, 1), "ways": lambda target: [ways_on(target)]})
def best_paths(
    item: int,
    gapped: int,
    ways: int,
    stripes: StripedScores,
    residues: Array1[np.uint8],
    paths: ViterbiTargets,
    bounds: Array1[np.int64],
    restart: int,
    ceiling: int,
    row: Work2[np.int16],
    best: Array1[np.int32],
) -> None:
    """best[path] = E, or some value of `ceiling` or more, for the paths from bounds[item] up to bounds[item + 1].

    They have one model. `row` has room for CELLS vectors for each way and each of the model's vectors.
    """
    following = bounds[item]
    model = _model_of(stripes, paths.model[bounds[item]], gapped)
    state = ln.registers(np.int16, (ways, _VECTORS))
    places = ln.scratch(np.int64, (ways, _NUMBERS))
    for way in range(ways):
        places[way, _PATH] = _IDLE
        places[way, _AT] = 0
        places[way, _END] = 0
        state[way, _PEAK] = LOWEST
    while True:
        for way in range(ways):
            place = places[way]
            reached = int(ln.largest(state[way, _PEAK]))
            if place[_AT] == place[_END] or reached >= ceiling:
                if place[_PATH] != _IDLE:
                    best[place[_PATH]] = reached
                place[_PATH] = _IDLE
                place[_AT] = 0
                place[_END] = len(residues)
                reached = restart
                if following < bounds[item + 1]:
                    place[_PATH] = following
                    place[_AT] = paths.start[following]
                    place[_END] = place[_AT] + paths.length[following]
                    following = following + 1
                _clear(model, row, way, ways, state)
            limit = max(reached, restart)
            begin = LOWEST if place[_PATH] == _IDLE else paths.begin[place[_PATH]] + limit - restart
            _set_begin(gapped, model, begin, limit, row, way, ways, state)
        if places[ways - 1, _PATH] != _IDLE:
            _advance(gapped, model, residues, row, ways, ways, state, places)
        elif ways > 1 and places[0, _PATH] != _IDLE:
            _advance(gapped, model, residues, row, 1, ways, state, places)
        else:
            return
