"""Scores an envelope as one domain, and aligns it for the most expected correct residues.

    M(i, k) = p_match(i, k) + max(N(i - 1), M(i - 1, k - 1), I(i - 1, k - 1), D(i - 1, k - 1))
    I(i, k) = p_insert(i, k) + max(M(i - 1, k), I(i - 1, k))
    D(i, k) = max(M(i, k - 1), D(i, k - 1))

over the transitions that are possible, where p are posteriors and N sums those of the left flank. Only a byte of
choices is kept for each cell. As in Viterbi, deletes that leave a stripe are carried into the next row's pass.
"""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work2
from biolanes.protein.pipeline.kernels import null2
from biolanes.protein.pipeline.kernels.forward import Rows, backward, forward
from biolanes.protein.pipeline.kernels.layout import (
    SCALE,
    Batches,
    C,
    J,
    N,
    Problem,
    StripedOdds,
    move,
    problem_of,
    recorded,
    spread,
    up,
)
from biolanes.protein.pipeline.kernels.scores import ENTER, POSSIBLE, SYMBOLS
from biolanes.protein.records import DD, DELETE, DM, II, IM, INSERT, MATCH, MD, MI, MM

# The choices at (i, k). The lowest two bits are the state of (i - 1, k) that leads on to M(i, k + 1).
_INSERT_EXTENDS, _DELETE_EXTENDS, _ENTERS = 4, 8, 16  # into I(i, k), into D(i - 1, k + 1), into M(i, k)
_M, _I, _D, _MATCH_USE, _INSERT_USE, CELLS = range(6)
_STAR, _ZERO, _STOP = b"*0."

# The columns of `Alignments.places`.
FIRST, LAST, FIRST_NODE, LAST_NODE, COLUMNS = range(5)


class StatePaths(NamedTuple):
    """Where sequences' residues lie in a model. Path r has the residues from bounds[r] up to bounds[r + 1].

    Slot 2 k - 1 is the match state of node k, and slot 2 k is the room after it, so the flanks are the first slot and
    the last. A node that a path passes over is deleted.
    """

    bounds: Array1[np.int64]
    slots: Array1[np.int32]
    residues: Array1[np.uint8]
    posteriors: Array1[np.float32]
    unknown_ends: Array2[np.bool_]  # (paths, 2): whether a fragment lacks its start, and its end


class Alignments(NamedTuple):
    """What is found for the envelopes."""

    score: Array1[np.float32]  # nats
    expected_correct: Array1[np.float32]
    places: Array2[np.int32]  # residues count from 1 in the envelope; COLUMNS stays 0 if the posteriors overflow
    column_end: Array1[np.int64]  # each alignment is written backwards from here
    columns: Array2[np.uint8]  # rows of (state, residue, posterior)
    first_correction: Array1[np.int64]  # where to write each residue's null2 log-odds; -1 if sampling has done that
    corrections: Array1[np.float32]
    # Unless these are empty they are filled in place of `columns`, for every residue, as in `StatePaths`.
    slots: Array1[np.int32]
    posteriors: Array1[np.float32]


class Ending(NamedTuple):
    """The best alignment of each quad, and its posteriors' total."""

    total: ln.Vector
    row: ln.Vector
    place: ln.Vector  # 4 q + stripe
    flank_use: ln.Vector
    norm: ln.Vector


def level(posterior: np.float32) -> int:
    """The character for a posterior."""
    shifted = np.float64(posterior) + 0.05
    return _STAR if shifted >= 1 else _ZERO + int(shifted * 10)


def _may(problem: Problem, q: int, column: int) -> ln.Vector:
    return move(problem, q, POSSIBLE + column)


def _choices(problem: Problem, row: Rows, q: int, carry: ln.Vector) -> tuple[ln.Vector, ln.Vector, ln.Vector]:
    """From a cell of the row above: the best ways on to the next match state and to its insert state, and which."""
    cell = q * CELLS
    match = ln.load(row, cell + _M)
    insert = ln.load(row, cell + _I)
    delete = ln.maximum(ln.load(row, cell + _D), carry)
    by_match = match + _may(problem, q, MM)
    by_insert = insert + _may(problem, q, IM)
    by_delete = delete + _may(problem, q, DM)
    opened = match + _may(problem, q, MI)
    extended = insert + _may(problem, q, II)
    emitting = ln.maximum(by_match, by_insert)
    choices = ln.select(by_delete > emitting, DELETE, ln.select(by_insert > by_match, INSERT, MATCH))
    choices = ln.select(extended > opened, choices | _INSERT_EXTENDS, choices)
    deleting = delete + _may(problem, q, DD) > match + _may(problem, q, MD)
    return (
        ln.maximum(emitting, by_delete),
        ln.maximum(opened, extended),
        ln.select(deleting, choices | _DELETE_EXTENDS, choices),
    )


def _align_row(
    problem: Problem,
    products: Rows,
    weight: ln.Vector,
    flank: ln.Vector,
    diagonal: ln.Vector,
    carry: ln.Vector,
    row: Rows,
    path: Array2[np.uint8],
) -> tuple[ln.Vector, ln.Vector, ln.Vector]:
    """Each stripe's best match state, the last q that has it, and the delete score that leaves the stripe."""
    delete = best = ln.splat(-np.inf, np.float32)
    best_q = here = ln.splat(0, np.int32)
    for q in range(problem.depth):
        cell = q * CELLS
        entered = flank + _may(problem, q, ENTER)
        p_match = ln.load(products, 2 * q) * weight
        p_insert = ln.load(products, 2 * q + 1) * weight
        match = ln.maximum(diagonal, entered) + p_match
        enters = entered > diagonal
        diagonal, insert, choices = _choices(problem, row, q, carry)
        carry = carry + _may(problem, q, DD)
        onward = ln.maximum(match + _may(problem, q, MD), delete + _may(problem, q, DD))
        best_q = ln.select(match >= best, here, best_q)
        best = ln.maximum(best, match)
        here = here + 1
        ln.store(row, cell + _M, match)
        ln.store(row, cell + _I, insert + p_insert)
        ln.store(row, cell + _D, delete)
        ln.store(row, cell + _MATCH_USE, ln.load(row, cell + _MATCH_USE) + p_match)
        ln.store(row, cell + _INSERT_USE, ln.load(row, cell + _INSERT_USE) + p_insert)
        ln.store(path, q, ln.convert(ln.select(enters, choices | _ENTERS, choices), np.uint8))
        delete = onward
    return best, best_q, delete


def choose(
    problem: Problem, products: Rows, ahead: Rows, behind: Rows, row: Rows, weights: Rows, paths: Array2[np.uint8]
) -> Ending:
    """Fills `paths`, and `weights` with each row's posteriors of the flanks, in the lanes N and C.

    The lane J has what turns the row's products into posteriors.
    """
    never = ln.splat(-np.inf, np.float32)
    zero = ln.splat(0, np.float32)
    last = problem.depth - 1
    to_last = across = zero
    for q in range(problem.depth):
        to_last = across
        across = across + _may(problem, q, DD)
        for cell in range(CELLS):
            ln.store(row, q * CELLS + cell, never if cell < _MATCH_USE else zero)
    total = never
    carry = never
    flanks = zero
    norm = 1 / recorded(behind, 0, N)
    end_row = end_place = ln.splat(0, np.int32)
    for i in range(1, problem.rows + 1):
        scale = recorded(ahead, i, SCALE)
        inside = problem.length >= i
        diagonal = up(_choices(problem, row, last, carry + to_last)[0], -np.inf)
        best, best_q, leaving = _align_row(
            problem,
            products[2 * problem.depth * i :],
            norm * scale,
            spread(flanks, N),
            diagonal,
            carry,
            row,
            paths[problem.depth * i :],
        )
        carry = up(leaving, -np.inf)
        for _ in range(2):
            carry = ln.maximum(carry, up(carry + across, -np.inf))

        p_flanks = ln.load(ahead, 2 * i - 2) * ln.load(behind, 2 * i) * (1 - problem.leave) * norm
        ln.store(weights, i, ln.select(ln.iota() & 3 == J, norm * scale, p_flanks))
        end = ln.largest(best, 4)
        longer = total + spread(p_flanks, C)
        ends_here = inside & (end >= longer)
        place = ln.largest(ln.select(best == end, best_q * 4 + (ln.iota() & 3), -1), 4)
        end_row = ln.select(ends_here, i, end_row)
        end_place = ln.select(ends_here, place, end_place)
        total = ln.select(inside, ln.maximum(longer, end), total)
        flanks = flanks + p_flanks
        norm = ln.select(inside, norm * (scale / recorded(behind, i, SCALE)), norm)
    share = flanks * (1 / ln.convert(problem.length, np.float32))
    return Ending(total, end_row, end_place, spread(share, N) + spread(share, C), norm)


def _note_flanks(
    places: Array1[np.int32],
    nodes: int,
    lane: int,
    weights: Rows,
    slots: Array1[np.int32],
    posteriors: Array1[np.float32],
) -> None:
    for i in range(places[FIRST] - 1):
        slots[i] = 0
        posteriors[i] = weights[i + 1, lane + N]
    for i in range(places[LAST], len(slots)):
        slots[i] = 2 * nodes
        posteriors[i] = weights[i + 1, lane + C]


def trace(
    odds: StripedOdds,
    residues: Array1[np.uint8],
    groups: Batches,
    item: int,
    lane: int,
    ending: Ending,
    paths: Array2[np.uint8],
    products: Rows,
    weights: Rows,
    out: Alignments,
) -> None:
    """Writes one quad's alignment."""
    model = groups.model[item]
    envelope = groups.member[item, lane]
    start = groups.start[item, lane]
    depth = odds.first[model + 1] - odds.first[model]
    columns = out.columns
    places = out.places[envelope]
    i = int(ln.extract(ending.row, lane))
    place = int(ln.extract(ending.place, lane))
    at = out.column_end[envelope]
    q = place >> 2
    stripe = place & 3
    state = int(MATCH)
    gap = len(odds.symbols.background)
    places[LAST] = i
    places[LAST_NODE] = stripe * depth + q + 1
    while True:
        at -= 1
        choices = paths[i * depth + q, lane + stripe]
        residue = start + i - 1
        if state != DELETE:
            posterior = products[2 * (i * depth + q) + state, lane + stripe] * weights[i, lane + J]
            if len(out.slots):
                out.slots[residue] = 2 * (stripe * depth + q) + 1 + state
                out.posteriors[residue] = posterior
            else:
                columns[at, 0] = state
                columns[at, 1] = residues[residue]
                columns[at, 2] = level(posterior)
        elif not len(out.slots):
            columns[at, 0] = state
            columns[at, 1] = gap
            columns[at, 2] = _STOP
        if state == INSERT:
            i = i - 1
            state = INSERT if choices & _INSERT_EXTENDS else MATCH
            continue
        if state == MATCH and (choices & _ENTERS or i == 1 or q + stripe == 0):
            break
        q, stripe = (q - 1, stripe) if q else (depth - 1, stripe - 1)
        if state == MATCH:
            i, state = i - 1, int(paths[i * depth + q, lane + stripe] & 3)
        else:
            state = DELETE if paths[(i + 1) * depth + q, lane + stripe] & _DELETE_EXTENDS else MATCH
    places[FIRST] = i
    places[FIRST_NODE] = stripe * depth + q + 1
    places[COLUMNS] = out.column_end[envelope] - at
    if len(out.slots):
        nodes = odds.first_nodes[model + 1] - odds.first_nodes[model]
        end = start + groups.length[item, lane]
        _note_flanks(places, nodes, lane, weights, out.slots[start:end], out.posteriors[start:end])


def _correct(
    odds: StripedOdds,
    model: int,
    depth: int,
    lane: int,
    row: Rows,
    flank_use: np.float32,
    usage: Rows,
    sequence: Array1[np.uint8],
    corrections: Array1[np.float32],
) -> None:
    """Each residue's log-odds under the composition of the states that the envelope is expected to use."""
    for stripe in range(4):
        for q in range(depth):
            usage[0, stripe * depth + q] = row[q * CELLS + _MATCH_USE, lane + stripe]
            usage[1, stripe * depth + q] = row[q * CELLS + _INSERT_USE, lane + stripe]
    by_node = odds.by_node[odds.first_nodes[model] : odds.first_nodes[model + 1]]
    table = ln.scratch(np.float32, SYMBOLS)
    null2.mean_odds(by_node, depth, usage, 0, len(by_node), np.float32(1) / np.float32(len(sequence)), table)
    for x in range(len(odds.symbols.background)):
        table[x] += flank_use
    null2.complete(odds.symbols, table)
    for x in range(SYMBOLS):
        table[x] = math.log(table[x])
    for i in range(len(sequence)):
        corrections[i] = table[sequence[i]]


@ln.kernel(lanes=np.float32, flush_to_zero=True, cpu_only=True)
def align_envelopes(
    item: int,
    odds: StripedOdds,
    residues: Array1[np.uint8],
    groups: Batches,
    products: Work2[np.float32],
    trails: Work2[np.float32],
    row: Work2[np.float32],
    paths: Work2[np.uint8],
    usage: Work2[np.float32],
    out: Alignments,
) -> None:
    """Scores and aligns a group of envelopes. `domains.py` has the sizes of the workspace."""
    problem = problem_of(odds, groups, item, False)
    model = groups.model[item]
    ahead = trails
    behind = trails[2 * (problem.rows + 1) :]
    weights = trails[4 * (problem.rows + 1) :]
    scores = forward(odds, residues, problem, products, row, 1, ahead)
    backward(odds, residues, problem, ahead, ln.iota() & ~3, row, behind, products, True)
    ending = choose(problem, products, ahead, behind, row, weights, paths)
    for lane in range(0, ln.count(), 4):
        envelope = groups.member[item, lane]
        total = ln.extract(ending.total, lane)
        if envelope < 0:
            continue
        out.score[envelope] = ln.extract(scores, lane)
        out.expected_correct[envelope] = total
        if not (abs(total) < np.inf and ln.extract(ending.norm, lane) < np.inf):
            continue
        trace(odds, residues, groups, item, lane, ending, paths, products, weights, out)
        if out.first_correction[envelope] >= 0:
            sequence = residues[groups.start[item, lane] :][: groups.length[item, lane]]
            corrections = out.corrections[out.first_correction[envelope] :]
            _correct(
                odds, model, problem.depth, lane, row, ln.extract(ending.flank_use, lane), usage, sequence, corrections
            )


align_envelopes_alone = align_envelopes.with_lanes(4)
