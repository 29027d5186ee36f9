"""Full Plan 7 Viterbi with its traceback, for one model and one sequence at a time.

    M(i, k) = max(X(i - 1, k - 1), B(i - 1) + begin(k)) + match(k, x_i)
    I(i, k) = max(M(i - 1, k) + MI(k), I(i - 1, k) + II(k)) + insert(k, x_i)
    D(i, k + 1) = max(M(i, k) + MD(k), D(i, k) + DD(k))
    X(i, k) = max(M(i, k) + MM(k), I(i, k) + IM(k), D(i, k) + DM(k))
    E(i) = max(M(i, k) + end(k)),  J(i) = max(J(i - 1) + JJ, E(i) + EJ),  B(i) = max(i NN + NB, J(i) + JB)

A lane holds a stripe of consecutive nodes. Only a span of rows is kept, and the first row of each earlier span, from
which the traceback recomputes those that hold a domain: memory grows with the square root of the length.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work2
from biolanes.protein.hmmer2.kernels.scores import (
    BEGIN,
    CC,
    CT,
    EC,
    EJ,
    END,
    IMPOSSIBLE,
    JB,
    JJ,
    NB,
    NN,
    SYMBOLS,
    Profiles,
)
from biolanes.protein.records import DD, DM, II, IM, INSERT, MATCH, MD, MI, MM

LANES = 16
_THROUGH = END + 1  # from the delete state at the start of the stripe, through deletes alone, to the next match state
STRIPED_TRANSITIONS = _THROUGH + 1
_X, CELLS = 2, 3  # a vector of nodes has M, I and X
_END_STATE = 2  # beside MATCH and INSERT
_B, _E, _PREVIOUS, MARKS = range(4)  # for each row; the last is where the domain before B ended, or 0

CEILING = 1_000_000_000
"""A score above this is given up, with no path, before it can overflow."""

IS_INSERT = 1
IS_FIRST = 2
PER_NODE = 4
"""A path has a number for each residue: 0 outside the domains, or else its node times `PER_NODE` plus these flags."""


class StripedProfiles(NamedTuple):
    """Model m has vectors first[m] up to first[m + 1]. With Q of them, lane l of vector q is node l Q + q + 1."""

    first: Array1[np.int64]
    emissions: Array3[np.int32]  # (SYMBOLS, vectors * 2, LANES)
    transitions: Array2[np.int32]  # (vectors * STRIPED_STEPS, LANES)
    across: Array2[np.int32]  # (models, LANES): the cost of deleting a whole stripe


class TracedPairs(NamedTuple):
    """Pair p is a model and the sequence residues[start[p]:][:length], whose path is paths[at[p] : at[p + 1]]."""

    residues: Array1[np.uint8]
    model: Array1[np.int64]
    start: Array1[np.int64]
    at: Array1[np.int64]
    paths: Array1[np.int32]


class _Matrix(NamedTuple):
    emissions: Array3[np.int32]
    first: int  # the model's first row in each symbol's `emissions`
    transitions: Array2[np.int32]
    across: Array1[np.int32]
    Q: int  # Q
    cells: Array2[np.int32]  # span + 1 rows, and then the saved ones
    span: int


def sequence_of(pairs: TracedPairs, pair: int) -> Array1[np.uint8]:
    return pairs.residues[pairs.start[pair] : pairs.start[pair] + pairs.at[pair + 1] - pairs.at[pair]]


@ln.kernel()
def stripe(model: int, profiles: Profiles, stripes: StripedProfiles) -> None:
    first = stripes.first[model]
    Q = stripes.first[model + 1] - stripes.first[model]
    for lane in range(LANES):
        deletes = 0
        for vector in range(first, first + Q):
            row = profiles.first[model] + 1 + lane * Q + vector - first
            real = row < profiles.first[model + 1]
            transitions = stripes.transitions[vector * STRIPED_TRANSITIONS :]
            for step in range(_THROUGH):
                transitions[step, lane] = profiles.transitions[row, step] if real else IMPOSSIBLE
            transitions[_THROUGH, lane] = max(deletes + transitions[DM, lane], IMPOSSIBLE)
            deletes = max(deletes + transitions[DD, lane], IMPOSSIBLE)
            for symbol in range(SYMBOLS):
                for state in range(2):
                    score = profiles.emissions[row, state, symbol] if real else IMPOSSIBLE
                    stripes.emissions[symbol, 2 * vector + state, lane] = score
        stripes.across[model, lane] = deletes


def _carry_deletes(leaving: ln.Vector, across: ln.Vector) -> ln.Vector:
    """The delete score that enters each stripe: a prefix maximum, over 1, 2, 4 and 8 stripes."""
    carry = ln.shift(leaving, IMPOSSIBLE)
    one = ln.shift(across, IMPOSSIBLE)
    two = ln.maximum(one + ln.shift(one, IMPOSSIBLE, 1), IMPOSSIBLE)
    four = ln.maximum(two + ln.shift(two, IMPOSSIBLE, 2), IMPOSSIBLE)
    eight = ln.maximum(four + ln.shift(four, IMPOSSIBLE, 4), IMPOSSIBLE)
    carry = ln.maximum(carry, ln.shift(carry, IMPOSSIBLE, 1) + one)
    carry = ln.maximum(carry, ln.shift(carry, IMPOSSIBLE, 2) + two)
    carry = ln.maximum(carry, ln.shift(carry, IMPOSSIBLE, 4) + four)
    return ln.maximum(carry, ln.shift(carry, IMPOSSIBLE, 8) + eight)


def _fill_row(matrix: _Matrix, row: int, symbol: int, begin: int) -> int:
    """Returns E. Only M is held above `IMPOSSIBLE`: the other states are at most two steps from an M."""
    width = matrix.Q * CELLS
    scores = matrix.emissions[symbol][matrix.first :]
    above = matrix.cells[(row - 1) * width :]
    here = matrix.cells[row * width :]
    diagonal = ln.shift(ln.load(above, width - CELLS + _X), IMPOSSIBLE)
    entry = ln.splat(begin, np.int32)
    delete = end = ln.splat(IMPOSSIBLE, np.int32)
    for q in range(matrix.Q):
        transitions = matrix.transitions[q * STRIPED_TRANSITIONS :]
        cell = q * CELLS
        match = ln.maximum(diagonal, entry + ln.load(transitions, BEGIN)) + ln.load(scores, 2 * q + MATCH)
        match = ln.maximum(match, IMPOSSIBLE)
        diagonal = ln.load(above, cell + _X)
        opened = ln.load(above, cell + MATCH) + ln.load(transitions, MI)
        extended = ln.load(above, cell + INSERT)
        insert = ln.maximum(opened, extended + ln.load(transitions, II)) + ln.load(scores, 2 * q + INSERT)
        onward = ln.maximum(match + ln.load(transitions, MM), insert + ln.load(transitions, IM))
        ln.store(here, cell + MATCH, match)
        ln.store(here, cell + INSERT, insert)
        ln.store(here, cell + _X, ln.maximum(onward, delete + ln.load(transitions, DM)))
        delete = ln.maximum(match + ln.load(transitions, MD), delete + ln.load(transitions, DD))
        end = ln.maximum(end, match + ln.load(transitions, END))
    carry = _carry_deletes(delete, ln.load(matrix.across, 0))
    for q in range(matrix.Q):
        deleted = carry + ln.load(matrix.transitions, q * STRIPED_TRANSITIONS + _THROUGH)
        ln.store(here, q * CELLS + _X, ln.maximum(ln.load(here, q * CELLS + _X), deleted))
    return ln.largest(end)


def _copy_row(matrix: _Matrix, source: int, target: int) -> None:
    width = matrix.Q * CELLS
    for cell in range(width):
        ln.store(matrix.cells, target * width + cell, ln.load(matrix.cells, source * width + cell))


def _fill(
    matrix: _Matrix, sequence: Array1[np.uint8], specials: Array1[np.int32], marks: Array2[np.int32]
) -> tuple[int, int]:
    """Returns the best score, and where its last domain ends. Ties go to the earlier end, and to N before J."""
    for cell in range(matrix.Q * CELLS):
        ln.store(matrix.cells, cell, IMPOSSIBLE)
    joined = closed = IMPOSSIBLE
    joined_at = closed_at = 0
    marks[0, _B] = specials[NB]
    marks[0, _PREVIOUS] = 0
    for base in range(0, len(sequence), matrix.span):
        if base:
            _copy_row(matrix, matrix.span, 0)
        _copy_row(matrix, 0, matrix.span + 1 + base // matrix.span)
        for i in range(base + 1, min(base + matrix.span, len(sequence)) + 1):
            end = _fill_row(matrix, i - base, sequence[i - 1], marks[i - 1, _B])
            if end > CEILING:
                return end, 0
            joined = joined + specials[JJ]
            closed = closed + specials[CC]
            if end + specials[EJ] > joined:
                joined = end + specials[EJ]
                joined_at = i
            if end + specials[EC] > closed:
                closed = end + specials[EC]
                closed_at = i
            begin = max(i * specials[NN] + specials[NB], IMPOSSIBLE)
            previous = 0
            if joined + specials[JB] > begin:
                begin = joined + specials[JB]
                previous = joined_at
            marks[i, _B] = begin
            marks[i, _E] = end
            marks[i, _PREVIOUS] = previous
    return closed + specials[CT], closed_at


def _recall(matrix: _Matrix, sequence: Array1[np.uint8], marks: Array2[np.int32], i: int) -> int:
    """Recompute the span that has row i, as far as that row. Returns the row that it starts with."""
    base = (i - 1) // matrix.span * matrix.span
    _copy_row(matrix, matrix.span + 1 + base // matrix.span, 0)
    for row in range(base, i):
        _fill_row(matrix, row + 1 - base, sequence[row], marks[row, _B])
    return base


def _cell(matrix: _Matrix, row: int, node: int, state: int) -> int:
    lane, q = divmod(node - 1, matrix.Q)
    return matrix.cells[(row * matrix.Q + q) * CELLS + state, lane]


def _source(
    matrix: _Matrix, transitions: Array2[np.int32], row: int, node: int, state: int, value: int
) -> tuple[int, int]:
    """The emitting state in `row`, and its node, that leads with `value` to `state` of `node` in the next row."""
    if state == INSERT:
        return MATCH if value == _cell(matrix, row, node, MATCH) + transitions[node, MI] else INSERT, node
    if state == _END_STATE:
        while node > 1 and value != _cell(matrix, row, node, MATCH) + transitions[node, END]:
            node -= 1
        return MATCH, node
    node -= 1
    if value == _cell(matrix, row, node, MATCH) + transitions[node, MM]:
        return MATCH, node
    if value == _cell(matrix, row, node, INSERT) + transitions[node, IM]:
        return INSERT, node
    value = value - transitions[node, DM]
    node = node - 1
    while node > 1 and value != _cell(matrix, row, node, MATCH) + transitions[node, MD]:
        value = value - transitions[node, DD]
        node = node - 1
    return MATCH, node


@ln.kernel(lanes=LANES)
def best_paths(
    pair: int,
    profiles: Profiles,
    stripes: StripedProfiles,
    pairs: TracedPairs,
    spans: Array1[np.int64],
    cells: Work2[np.int32],
    marks: Work2[np.int32],
    scores: Array1[np.int64],
    domains: Array1[np.int64],
) -> None:
    """Write a pair's score, its number of domains and its path, which must start as zeros.

    `cells` holds span + 2 + length // span rows of `CELLS` Q vectors, and `marks` is (length + 1, MARKS).
    """
    model = pairs.model[pair]
    sequence = sequence_of(pairs, pair)
    path = pairs.paths[pairs.at[pair] :]
    first = stripes.first[model]
    Q = stripes.first[model + 1] - stripes.first[model]
    striped = stripes.transitions[first * STRIPED_TRANSITIONS :]
    matrix = _Matrix(stripes.emissions, 2 * first, striped, stripes.across[model], Q, cells, spans[pair])
    transitions = profiles.transitions[profiles.first[model] : profiles.first[model + 1]]
    emissions = profiles.emissions[profiles.first[model] :]
    scores[pair], i = _fill(matrix, sequence, profiles.specials[model], marks)
    base = (len(sequence) - 1) // matrix.span * matrix.span
    domains[pair] = 0
    while i > 0 and scores[pair] > IMPOSSIBLE // 2:
        state = _END_STATE
        node = len(transitions) - 1
        value = int(marks[i, _E])
        while i > 0 and not (state == MATCH and value == marks[i, _B] + transitions[node, BEGIN]):
            if i < base:
                base = _recall(matrix, sequence, marks, i)
            state, node = _source(matrix, transitions, i - base, node, state, value)
            value = _cell(matrix, i - base, node, state) - emissions[node, state, sequence[i - 1]]
            i -= 1
            path[i] = node * PER_NODE + (IS_INSERT if state == INSERT else 0)
        path[i] += IS_FIRST
        domains[pair] += 1
        i = int(marks[i, _PREVIOUS])
