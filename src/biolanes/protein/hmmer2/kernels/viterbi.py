"""Full Plan 7 Viterbi with its traceback, for one model and one sequence at a time.

    M(i, k) = max(X(i - 1, k - 1), B(i - 1) + begin(k)) + match(k, x_i)
    I(i, k) = max(M(i - 1, k) + MI(k), I(i - 1, k) + II(k)) + insert(k, x_i)
    D(i, k + 1) = max(M(i, k) + MD(k), D(i, k) + DD(k))
    X(i, k) = max(M(i, k) + MM(k), I(i, k) + IM(k), D(i, k) + DM(k))
    E(i) = max(M(i, k) + end(k)),  J(i) = max(J(i - 1) + JJ, E(i) + EJ),  B(i) = max(i NN + NB, J(i) + JB)

Scores are thousandths of a bit. The architecture is Plan 7 (Eddy 1998, Bioinformatics 14:755), and the layout is
striped (Farrar 2007, Bioinformatics 23:156): a lane holds Q consecutive nodes.

Only one span of rows is kept, with the first row of each earlier span as a checkpoint. From those the traceback
recomputes the spans that hold a domain, so memory grows with the square root of the length.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Array4, Work1, Work2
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
_X = 2  # stored beside MATCH and INSERT
CELLS = 3
_END_STATE = 2  # beside MATCH and INSERT

CEILING = 1_000_000_000
"""A score above this is given up, with no path, before it can overflow."""

IS_INSERT = 1
IS_FIRST = 2
PER_NODE = 4
"""A path has a number for each residue: 0 outside the domains, or else its node times `PER_NODE` plus these flags."""


class StripedProfiles(NamedTuple):
    """Model m has vectors first[m] up to first[m + 1]. With Q of them, lane l of vector q is node l Q + q + 1."""

    first: Array1[np.int64]
    emissions: Array4[np.int32]  # (SYMBOLS, vectors, 2, LANES): of MATCH and INSERT
    transitions: Array3[np.int32]  # (vectors, STRIPED_TRANSITIONS, LANES)
    across: Array2[np.int32]  # (models, LANES): the cost of deleting a whole stripe


class TracedPairs(NamedTuple):
    """Pair p is a model and the sequence residues[start[p]:][:length], whose path is paths[at[p] : at[p + 1]]."""

    residues: Array1[np.uint8]
    model: Array1[np.int64]
    start: Array1[np.int64]
    at: Array1[np.int64]
    paths: Array1[np.int32]


class Specials(ln.Record):
    """What the traceback needs of one row's special states."""

    begin: np.int32
    end: np.int32
    previous: np.int32  # the row at which the domain before B ended, or 0 if B came from N


class Workspace(NamedTuple):
    """What `best_paths` needs for one pair."""

    cells: Work2[np.int32]  # (vectors, LANES)
    specials: Work1[Specials]  # for each row from 0

    @classmethod
    def sized(cls, Q: NDArray[np.int64], lengths: NDArray[np.int64], spans: NDArray[np.int64]) -> Self:
        """Room for any of the pairs, each of which has an entry in the three arrays."""
        vectors = (spans + 2 + lengths // spans) * Q * CELLS
        return cls(cells=ln.work(int(vectors.max()), LANES), specials=ln.work(int(lengths.max()) + 1))


class _Matrix(NamedTuple):
    """One pair's dynamic programming matrix, with its model's striped scores."""

    emissions: Array4[np.int32]  # of all the models
    first: int  # this model's first vector in `emissions`
    transitions: Array3[np.int32]  # (Q, STRIPED_TRANSITIONS, LANES)
    across: Array1[np.int32]
    Q: int
    cells: Array4[np.int32]  # (rows, Q, CELLS, LANES): the span + 1 rows in use, and then the checkpoints
    span: int


def sequence_of(pairs: TracedPairs, pair: int) -> Array1[np.uint8]:
    return pairs.residues[pairs.start[pair] : pairs.start[pair] + pairs.at[pair + 1] - pairs.at[pair]]


@ln.kernel()
def stripe(model: int, profiles: Profiles, stripes: StripedProfiles) -> None:
    """Copy a model's profile into the striped layout. Nodes past its end are impossible."""
    first = stripes.first[model]
    Q = stripes.first[model + 1] - stripes.first[model]
    for lane in range(LANES):
        deletes = 0
        for vector in range(first, first + Q):
            row = profiles.first[model] + 1 + lane * Q + vector - first
            real = row < profiles.first[model + 1]
            transitions = stripes.transitions[vector]
            for transition in range(_THROUGH):
                transitions[transition, lane] = profiles.transitions[row, transition] if real else IMPOSSIBLE
            transitions[_THROUGH, lane] = max(deletes + transitions[DM, lane], IMPOSSIBLE)
            deletes = max(deletes + transitions[DD, lane], IMPOSSIBLE)
            for symbol in range(SYMBOLS):
                for state in range(2):
                    score = profiles.emissions[row, state, symbol] if real else IMPOSSIBLE
                    stripes.emissions[symbol, vector, state, lane] = score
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
    """Compute one row and return its E. Only M is clamped at `IMPOSSIBLE`: no state is over two steps from an M."""
    scores = ln.reshape(matrix.emissions[symbol][matrix.first :], (matrix.Q, 2, LANES))
    above = matrix.cells[row - 1]
    here = matrix.cells[row]
    diagonal = ln.shift(ln.load(above, (matrix.Q - 1, _X)), IMPOSSIBLE)
    entry = ln.splat(begin, np.int32)
    delete = end = ln.splat(IMPOSSIBLE, np.int32)
    for q in range(matrix.Q):
        transitions = matrix.transitions[q]
        match = ln.maximum(diagonal, entry + ln.load(transitions, BEGIN)) + ln.load(scores, (q, MATCH))
        match = ln.maximum(match, IMPOSSIBLE)
        diagonal = ln.load(above, (q, _X))
        opened = ln.load(above, (q, MATCH)) + ln.load(transitions, MI)
        extended = ln.load(above, (q, INSERT))
        insert = ln.maximum(opened, extended + ln.load(transitions, II)) + ln.load(scores, (q, INSERT))
        onward = ln.maximum(match + ln.load(transitions, MM), insert + ln.load(transitions, IM))
        ln.store(here, (q, MATCH), match)
        ln.store(here, (q, INSERT), insert)
        ln.store(here, (q, _X), ln.maximum(onward, delete + ln.load(transitions, DM)))
        delete = ln.maximum(match + ln.load(transitions, MD), delete + ln.load(transitions, DD))
        end = ln.maximum(end, match + ln.load(transitions, END))
    carry = _carry_deletes(delete, ln.load(matrix.across, 0))
    for q in range(matrix.Q):
        deleted = carry + ln.load(matrix.transitions, (q, _THROUGH))
        ln.store(here, (q, _X), ln.maximum(ln.load(here, (q, _X)), deleted))
    return ln.largest(end)


def _copy_row(matrix: _Matrix, source: int, target: int) -> None:
    for q in range(matrix.Q):
        for cell in range(CELLS):
            ln.store(matrix.cells, (target, q, cell), ln.load(matrix.cells, (source, q, cell)))


def _fill(
    matrix: _Matrix, sequence: Array1[np.uint8], specials: Array1[np.int32], rows: Array1[Specials]
) -> tuple[int, int]:
    """Run Viterbi over the whole sequence. Returns the best score, and where its last domain ends.

    Ties go to the earlier end, and to N before J.
    """
    for q in range(matrix.Q):
        for cell in range(CELLS):
            ln.store(matrix.cells, (0, q, cell), IMPOSSIBLE)
    j_score = c_score = IMPOSSIBLE
    j_end = c_end = 0
    rows[0].begin = specials[NB]
    rows[0].previous = 0
    for base in range(0, len(sequence), matrix.span):
        if base:
            _copy_row(matrix, matrix.span, 0)
        _copy_row(matrix, 0, matrix.span + 1 + base // matrix.span)
        for i in range(base + 1, min(base + matrix.span, len(sequence)) + 1):
            end = _fill_row(matrix, i - base, sequence[i - 1], rows[i - 1].begin)
            if end > CEILING:
                return end, 0
            j_score += specials[JJ]
            c_score += specials[CC]
            if end + specials[EJ] > j_score:
                j_score = end + specials[EJ]
                j_end = i
            if end + specials[EC] > c_score:
                c_score = end + specials[EC]
                c_end = i
            begin = max(i * specials[NN] + specials[NB], IMPOSSIBLE)
            previous = 0
            if j_score + specials[JB] > begin:
                begin = j_score + specials[JB]
                previous = j_end
            rows[i].begin = begin
            rows[i].end = end
            rows[i].previous = previous
    return c_score + specials[CT], c_end


def _recompute(matrix: _Matrix, sequence: Array1[np.uint8], rows: Array1[Specials], i: int) -> int:
    """Recompute the span that has row i, as far as that row. Returns the row that it starts with."""
    base = (i - 1) // matrix.span * matrix.span
    _copy_row(matrix, matrix.span + 1 + base // matrix.span, 0)
    for row in range(base, i):
        _fill_row(matrix, row + 1 - base, sequence[row], rows[row].begin)
    return base


def _cell(matrix: _Matrix, row: int, node: int, state: int) -> int:
    lane, q = divmod(node - 1, matrix.Q)
    return matrix.cells[row, q, state, lane]


def _predecessor(
    matrix: _Matrix, transitions: Array2[np.int32], row: int, node: int, state: int, value: int
) -> tuple[int, int]:
    """One step of the traceback: the state and node in `row` that lead with `value` to this state in the next row."""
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
    value -= transitions[node, DM]
    node -= 1
    while node > 1 and value != _cell(matrix, row, node, MATCH) + transitions[node, MD]:
        value -= transitions[node, DD]
        node -= 1
    return MATCH, node


@ln.kernel(lanes=LANES)
def best_paths(
    pair: int,
    profiles: Profiles,
    stripes: StripedProfiles,
    pairs: TracedPairs,
    spans: Array1[np.int64],
    work: Workspace,
    scores: Array1[np.int64],
    domains: Array1[np.int64],
) -> None:
    """Write a pair's Viterbi score, its number of domains and its path, which must start as zeros.

    `spans` gives how many rows lie between each pair's checkpoints.
    """
    model = pairs.model[pair]
    sequence = sequence_of(pairs, pair)
    path = pairs.paths[pairs.at[pair] :]
    first = stripes.first[model]
    Q = stripes.first[model + 1] - stripes.first[model]
    striped = ln.reshape(stripes.transitions[first:], (Q, STRIPED_TRANSITIONS, LANES))
    span = spans[pair]
    cells = ln.reshape(work.cells, (span + 2 + len(sequence) // span, Q, CELLS, LANES))
    rows = work.specials
    matrix = _Matrix(stripes.emissions, first, striped, stripes.across[model], Q, cells, span)
    transitions = profiles.transitions[profiles.first[model] : profiles.first[model + 1]]
    emissions = profiles.emissions[profiles.first[model] :]
    scores[pair], i = _fill(matrix, sequence, profiles.specials[model], rows)
    base = (len(sequence) - 1) // matrix.span * matrix.span
    domains[pair] = 0
    while i > 0 and scores[pair] > IMPOSSIBLE // 2:
        state = _END_STATE
        node = len(transitions) - 1
        value = int(rows[i].end)
        while i > 0 and not (state == MATCH and value == rows[i].begin + transitions[node, BEGIN]):
            if i < base:
                base = _recompute(matrix, sequence, rows, i)
            state, node = _predecessor(matrix, transitions, i - base, node, state, value)
            value = _cell(matrix, i - base, node, state) - emissions[node, state, sequence[i - 1]]
            i -= 1
            path[i] = node * PER_NODE + (IS_INSERT if state == INSERT else 0)
        path[i] += IS_FIRST
        domains[pair] += 1
        i = int(rows[i].previous)
