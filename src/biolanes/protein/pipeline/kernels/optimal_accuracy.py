"""HMMER's rescoring of an envelope as one domain, and its optimal accuracy alignment (Käll et al. 2005).

Forward and Backward (Eddy 2011, and `forward.py`) give the score, and the posterior probability p that each state emits
each residue. The alignment is the path with the highest sum of posteriors, over the transitions that are possible:

    M(i, k) = p_match(i, k) + max(N(i-1), M(i-1, k-1), I(i-1, k-1), D(i-1, k-1))
    I(i, k) = p_insert(i, k) + max(M(i-1, k), I(i-1, k))
    D(i, k) = max(M(i, k-1), D(i, k-1))
    N(i) = N(i-1) + p_N(i)
    C(i) = max(C(i-1) + p_C(i), M(i, k) for any k)

Only one row is kept, and a byte of choices for each cell. As in `viterbi.py`, the deletes that leave a stripe are
carried into the next row's pass.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Array4, Work2, Work3
from biolanes.protein.pipeline.kernels import null2
from biolanes.protein.pipeline.kernels.forward import (
    Matrix,
    MatrixWorkspace,
    fill_backward,
    fill_forward,
    matrix_in,
    row_of,
)
from biolanes.protein.pipeline.kernels.layout import (
    SCALE,
    STRIPES,
    UNROLL,
    Batch,
    Batches,
    C,
    Int32,
    J,
    N,
    Specials,
    StripedOdds,
    batch_of,
    broadcast,
    load_special,
    shift_up,
    transition,
)
from biolanes.protein.pipeline.kernels.scores import ENTER, SYMBOLS
from biolanes.protein.records import DD, DELETE, DM, II, IM, INSERT, MATCH, MD, MI, MM, Column

# The bits of the choices at (i, k).
_BEFORE_NEXT_MATCH = 3  # the state of (i-1, k) that leads to M(i, k+1)
_INSERT_EXTENDS = 4  # I(i, k) comes from I
_DELETE_EXTENDS = 8  # D(i-1, k+1) comes from D
_ENTERS = 16  # M(i, k) comes from N

_MATCH_USAGE, _INSERT_USAGE, _CELL_VECTORS = range(DELETE + 1, DELETE + 4)
"""After its three states, a cell of the row has the sums of its node's posteriors so far, which null2 needs."""

_WEIGHT = J  # One domain leaves J unused, so its lane of `flanks` has what turns the row's products into posteriors.
_STAR, _ZERO, _FULL_STOP = b"*0."


class StatePaths(NamedTuple):
    """Where sequences' residues lie in a model. Path r has the residues from bounds[r] up to bounds[r + 1].

    Slot 2 k - 1 is the match state of node k, and slot 2 k is the insert state after it, so the flanks are the first
    slot and the last. A node that a path passes over is deleted.
    """

    bounds: Array1[np.int64]
    slots: Array1[np.int32]
    residues: Array1[np.uint8]
    posteriors: Array1[np.float32]
    unknown_ends: Array2[np.bool_]  # (paths, 2): whether a fragment lacks its start, and its end


class Coordinates(ln.Record):
    """Where an alignment lies, from 1 and with both ends included. Residues are counted in the envelope."""

    ali_from: Int32
    ali_to: Int32
    hmm_from: Int32
    hmm_to: Int32
    columns: Int32  # 0 if there is no alignment, because the posteriors overflowed


class Alignments(NamedTuple):
    """What `align_envelopes` gives. The first five fields have an entry for each envelope."""

    score: Array1[np.float32]  # Forward's, in nats
    expected_correct: Array1[np.float32]  # the alignment's sum of posteriors
    coordinates: Array1[Coordinates]
    column_end: Array1[np.int64]  # given: the alignment is written backwards from this row of `columns`
    first_correction: Array1[np.int64]  # given: where it starts in `corrections`, or -1 if sampling has filled them
    columns: Array1[Column]
    corrections: Array1[np.float32]  # each residue's log-odds under null2, in nats
    # Unless these two are empty, they are filled in place of `columns`, for every residue, as in `StatePaths`.
    slots: Array1[np.int32]
    posteriors: Array1[np.float32]


class Workspace(NamedTuple):
    """What `align_envelopes` needs for one batch. `Tables` describes most of it."""

    products: Work3[np.float32]
    forward: Work3[np.float32]
    backward: Work3[np.float32]
    flanks: Work2[np.float32]
    row: Work3[np.float32]
    choices: Work2[np.uint8]
    parser: MatrixWorkspace  # for one row
    usage: Work2[np.float32]  # (2, nodes), for `null2.mean_odds`

    @classmethod
    def sized(cls, rows: int, Q: int, vectors: int, lanes: int) -> Self:
        """The sizes are the largest L + 1, the largest Q and the largest (L + 1) Q."""
        return cls(
            products=ln.work(vectors, 2, lanes),
            forward=ln.work(rows, 2, lanes),
            backward=ln.work(rows, 2, lanes),
            flanks=ln.work(rows, lanes),
            row=ln.work(Q, _CELL_VECTORS, lanes),
            choices=ln.work(vectors, lanes),
            parser=MatrixWorkspace.sized(Q, lanes),
            usage=ln.work(2, STRIPES * Q),
        )


class Tables(NamedTuple):
    """The workspace, in the shapes of one batch."""

    products: Array4[np.float32]  # (L + 1, Q, 2, lanes): Forward times Backward, for MATCH and INSERT
    forward: Specials
    backward: Specials
    flanks: Array2[np.float32]  # (L + 1, lanes): p_N and p_C in the lanes N and C of each quad, and the _WEIGHT
    row: Array3[np.float32]  # (Q, _CELL_VECTORS, lanes)
    choices: Array3[np.uint8]  # (L + 1, Q, lanes)


class Optimum(NamedTuple):
    """For each quad, where its best alignment ends."""

    accuracy: ln.Vector  # C(L): the expected number of residues that are aligned correctly
    row: ln.Vector
    cell: ln.Vector  # STRIPES q + stripe
    flank_usage: ln.Vector  # the expected share of the residues that N and C emit
    norm: ln.Vector  # infinite if the posteriors overflowed


def tables_in(work: Workspace, batch: Batch) -> Tables:
    rows = batch.L + 1
    return Tables(
        ln.reshape(work.products, (rows, batch.Q, 2, ln.count())),
        ln.reshape(work.forward, (rows, 2, ln.count())),
        ln.reshape(work.backward, (rows, 2, ln.count())),
        ln.reshape(work.flanks, (rows, ln.count())),
        ln.reshape(work.row, (batch.Q, _CELL_VECTORS, ln.count())),
        ln.reshape(work.choices, (rows, batch.Q, ln.count())),
    )


def posterior_character(posterior: np.float32) -> int:
    """The posterior as HMMER prints it: in tenths, with a star from 0.95 on."""
    shifted = np.float64(posterior) + 0.05
    return _STAR if shifted >= 1 else _ZERO + int(shifted * 10)


def _allowed(batch: Batch, q: int, column: int) -> ln.Vector:
    """0 where a transition is possible, and -inf where it is not."""
    return ln.select(transition(batch, q, column) > 0, 0, ln.splat(-np.inf, np.float32))


def _via(score: ln.Vector, batch: Batch, q: int, column: int, restricted: bool) -> ln.Vector:
    return score + _allowed(batch, q, column) if restricted else score


def _is_restricted(batch: Batch, nodes: int) -> bool:
    """Whether a transition is impossible. Those out of the last node lead only to padding, and don't count."""
    first_node = (ln.iota() & 3) * batch.Q
    restricted = False
    for q in range(batch.Q):
        for column in range(ENTER + 1):
            is_inside = first_node + q < (nodes if column == ENTER else nodes - 1)
            restricted |= ln.any_of(is_inside & (transition(batch, q, column) == 0))
    return restricted


def _leaving(
    batch: Batch, row: Array3[np.float32], q: int, carry: ln.Vector, restricted: bool
) -> tuple[ln.Vector, ...]:
    """From the cell (i-1, k): the maxima of M(i, k+1) and of I(i, k), and the choices that give them."""
    match = ln.load(row, (q, MATCH))
    insert = ln.load(row, (q, INSERT))
    delete = ln.maximum(ln.load(row, (q, DELETE)), carry)

    by_match = _via(match, batch, q, MM, restricted)
    by_insert = _via(insert, batch, q, IM, restricted)
    by_delete = _via(delete, batch, q, DM, restricted)
    by_emitting = ln.maximum(by_match, by_insert)
    choices = ln.select(by_delete > by_emitting, DELETE, ln.select(by_insert > by_match, INSERT, MATCH))

    opened = _via(match, batch, q, MI, restricted)
    extended = _via(insert, batch, q, II, restricted)
    choices = ln.select(extended > opened, choices | _INSERT_EXTENDS, choices)

    delete_extends = _via(delete, batch, q, DD, restricted) > _via(match, batch, q, MD, restricted)
    choices = ln.select(delete_extends, choices | _DELETE_EXTENDS, choices)
    return ln.maximum(by_emitting, by_delete), ln.maximum(opened, extended), choices


def _fill_row(
    batch: Batch,
    tables: Tables,
    i: int,
    weight: ln.Vector,
    n: ln.Vector,
    diagonal: ln.Vector,
    carry: ln.Vector,
    restricted: bool,
) -> tuple[ln.Vector, ...]:
    """Replace row i - 1 by row i. Returns each stripe's best M, the last q that has it, and the D that leaves it.

    `n` is N(i-1), `diagonal` is what enters each stripe's first M, and `carry` is the D that entered it in row i - 1.
    """
    row = tables.row
    delete = ln.splat(-np.inf, np.float32)
    best = ln.splat(-np.inf, np.float32)
    best_q = ln.splat(0, np.int32)
    this_q = ln.splat(0, np.int32)
    for q in range(batch.Q):
        p_match = ln.load(tables.products, (i, q, MATCH)) * weight
        p_insert = ln.load(tables.products, (i, q, INSERT)) * weight
        entered = _via(n, batch, q, ENTER, restricted)
        enters = entered > diagonal
        # Nothing can enter the padding, and where transitions are not looked at, that alone keeps paths out of it.
        match = _via(ln.maximum(diagonal, entered) + p_match, batch, q, ENTER, not restricted)
        diagonal, inserted, choices = _leaving(batch, row, q, carry, restricted)
        carry = _via(carry, batch, q, DD, restricted)
        next_delete = ln.maximum(_via(match, batch, q, MD, restricted), _via(delete, batch, q, DD, restricted))
        best_q = ln.select(match >= best, this_q, best_q)
        best = ln.maximum(best, match)
        this_q += 1
        ln.store(row, (q, MATCH), match)
        ln.store(row, (q, INSERT), inserted + p_insert)
        ln.store(row, (q, DELETE), delete)
        ln.store(row, (q, _MATCH_USAGE), ln.load(row, (q, _MATCH_USAGE)) + p_match)
        ln.store(row, (q, _INSERT_USAGE), ln.load(row, (q, _INSERT_USAGE)) + p_insert)
        ln.store(tables.choices, (i, q), ln.convert(ln.select(enters, choices | _ENTERS, choices), np.uint8))
        delete = next_delete
    return best, best_q, delete


def fill_choices(batch: Batch, tables: Tables, nodes: int) -> Optimum:
    """Run the recurrence on the products and the special states, and fill `choices` and `flanks`."""
    never = ln.splat(-np.inf, np.float32)
    zero = ln.splat(0, np.float32)
    across = zero  # whether a run of deletes can cross a whole stripe
    to_last = zero  # whether it can reach the stripe's last node
    for q in range(batch.Q):
        to_last = across
        across = across + _allowed(batch, q, DD)
        for vector in range(_CELL_VECTORS):
            ln.store(tables.row, (q, vector), never if vector <= DELETE else zero)
    restricted = _is_restricted(batch, nodes)
    c = never
    carry = never
    flank_sums = zero
    norm = 1 / load_special(tables.backward, 0, N)  # 1 / P(envelope), in the scale of the current row
    end_row = ln.splat(0, np.int32)
    end_cell = ln.splat(0, np.int32)
    for i in range(1, batch.L + 1):
        scale = load_special(tables.forward, i, SCALE)
        weight = norm * scale
        diagonal = shift_up(_leaving(batch, tables.row, batch.Q - 1, carry + to_last, True)[0], -np.inf)
        n = broadcast(flank_sums, N)
        if restricted:  # Each case gets code of its own.
            best, best_q, delete = _fill_row(batch, tables, i, weight, n, diagonal, carry, True)
        else:
            best, best_q, delete = _fill_row(batch, tables, i, weight, n, diagonal, carry, False)
        carry = shift_up(delete, -np.inf)
        for _ in range(STRIPES - 2):
            carry = ln.maximum(carry, shift_up(carry + across, -np.inf))

        p_flanks = ln.load(tables.forward, (i - 1, 0)) * ln.load(tables.backward, (i, 0)) * (1 - batch.p_move) * norm
        ln.store(tables.flanks, i, ln.select(ln.iota() & 3 == _WEIGHT, weight, p_flanks))
        flank_sums = flank_sums + p_flanks

        is_inside = batch.length >= i
        e = ln.largest(best, STRIPES)
        looped = c + broadcast(p_flanks, C)
        ends_here = is_inside & (e >= looped)
        cell = ln.largest(ln.select(best == e, best_q * STRIPES + (ln.iota() & 3), -1), STRIPES)
        end_row = ln.select(ends_here, i, end_row)
        end_cell = ln.select(ends_here, cell, end_cell)
        c = ln.select(is_inside, ln.maximum(looped, e), c)
        norm = ln.select(is_inside, norm * (scale / load_special(tables.backward, i, SCALE)), norm)
    shares = flank_sums * (1 / ln.convert(batch.length, np.float32))
    return Optimum(c, end_row, end_cell, broadcast(shares, N) + broadcast(shares, C), norm)


def _write_column(column: Column, state: int, residue: int, posterior: int) -> None:
    column.state = np.uint8(state)
    column.residue = np.uint8(residue)
    column.posterior = np.uint8(posterior)


def _write_flanks(
    coordinates: Coordinates,
    nodes: int,
    lane: int,
    flanks: Array2[np.float32],
    slots: Array1[np.int32],
    posteriors: Array1[np.float32],
) -> None:
    for i in range(coordinates.ali_from - 1):
        slots[i] = 0
        posteriors[i] = flanks[i + 1, lane + N]
    for i in range(coordinates.ali_to, len(slots)):
        slots[i] = 2 * nodes
        posteriors[i] = flanks[i + 1, lane + C]


def trace_back(
    odds: StripedOdds,
    residues: Array1[np.uint8],
    batches: Batches,
    item: int,
    lane: int,
    optimum: Optimum,
    tables: Tables,
    out: Alignments,
) -> None:
    """Follow the choices of the quad at `lane` from its last match state to its first, and write its alignment."""
    envelope = batches.member[item, lane]
    start = batches.start[item, lane]
    Q = len(tables.row)
    i = int(ln.extract(optimum.row, lane))
    q, stripe = divmod(int(ln.extract(optimum.cell, lane)), STRIPES)
    state = int(MATCH)
    coordinates = out.coordinates[envelope]
    coordinates.ali_to = i
    coordinates.hmm_to = stripe * Q + q + 1
    at = out.column_end[envelope]
    while True:
        at -= 1
        choices = tables.choices[i, q, lane + stripe]
        if state != DELETE:
            posterior = tables.products[i, q, state, lane + stripe] * tables.flanks[i, lane + _WEIGHT]
            if len(out.slots):
                out.slots[start + i - 1] = 2 * (stripe * Q + q) + 1 + state
                out.posteriors[start + i - 1] = posterior
            else:
                _write_column(out.columns[at], state, int(residues[start + i - 1]), posterior_character(posterior))
        elif not len(out.slots):
            _write_column(out.columns[at], state, len(odds.symbols.background), _FULL_STOP)
        if state == INSERT:
            i -= 1
            state = INSERT if choices & _INSERT_EXTENDS else MATCH
            continue
        if state == MATCH and (choices & _ENTERS or i == 1 or q + stripe == 0):
            break
        q, stripe = (q - 1, stripe) if q else (Q - 1, stripe - 1)
        if state == MATCH:
            state = int(tables.choices[i, q, lane + stripe] & _BEFORE_NEXT_MATCH)
            i -= 1
        else:
            state = DELETE if tables.choices[i + 1, q, lane + stripe] & _DELETE_EXTENDS else MATCH
    coordinates.ali_from = i
    coordinates.hmm_from = stripe * Q + q + 1
    coordinates.columns = out.column_end[envelope] - at
    if len(out.slots):
        nodes = odds.first_nodes[batches.model[item] + 1] - odds.first_nodes[batches.model[item]]
        end = start + batches.length[item, lane]
        _write_flanks(coordinates, nodes, lane, tables.flanks, out.slots[start:end], out.posteriors[start:end])


def _null2_by_expectation(
    odds: StripedOdds,
    model: int,
    lane: int,
    row: Array3[np.float32],
    flank_usage: np.float32,
    usage: Array2[np.float32],
    sequence: Array1[np.uint8],
    corrections: Array1[np.float32],
) -> None:
    """Each residue's log-odds under the composition of the states that the envelope is expected to use."""
    Q = len(row)
    for stripe in range(STRIPES):
        for q in range(Q):
            usage[MATCH, stripe * Q + q] = row[q, _MATCH_USAGE, lane + stripe]
            usage[INSERT, stripe * Q + q] = row[q, _INSERT_USAGE, lane + stripe]
    by_node = odds.by_node[odds.first_nodes[model] : odds.first_nodes[model + 1]]
    table = ln.scratch(np.float32, SYMBOLS)
    null2.mean_odds(by_node, Q, usage, 0, len(by_node), np.float32(1) / np.float32(len(sequence)), table)
    for x in range(len(odds.symbols.background)):
        table[x] += flank_usage
    null2.add_ambiguity_codes(odds.symbols, table)
    for x in range(SYMBOLS):
        table[x] = math.log(table[x])
    for i in range(len(sequence)):
        corrections[i] = table[sequence[i]]


@ln.kernel(lanes=np.float32, unroll=UNROLL, flush_to_zero=True, cpu_only=True)
def align_envelopes(
    item: int, odds: StripedOdds, residues: Array1[np.uint8], batches: Batches, work: Workspace, out: Alignments
) -> None:
    """Score and align a batch of envelopes, each as a single domain, and find their null2 corrections."""
    batch = batch_of(odds, batches, item, False)
    tables = tables_in(work, batch)
    one_row = matrix_in(work.parser, 1, batch.Q)
    scores = fill_forward(odds, residues, batch, Matrix(tables.products, one_row.deletes), tables.forward)
    origins = ln.iota() & ~3
    fill_backward(
        odds, residues, batch, tables.forward, origins, row_of(one_row, 0), tables.backward, tables.products, True
    )
    model = batches.model[item]
    optimum = fill_choices(batch, tables, odds.first_nodes[model + 1] - odds.first_nodes[model])
    for lane in range(0, ln.count(), STRIPES):
        envelope = batches.member[item, lane]
        if envelope < 0:
            continue
        accuracy = ln.extract(optimum.accuracy, lane)
        out.score[envelope] = ln.extract(scores, lane)
        out.expected_correct[envelope] = accuracy
        if not (abs(accuracy) < np.inf and ln.extract(optimum.norm, lane) < np.inf):
            continue
        trace_back(odds, residues, batches, item, lane, optimum, tables, out)
        if out.first_correction[envelope] >= 0:
            sequence = residues[batches.start[item, lane] :][: batches.length[item, lane]]
            corrections = out.corrections[out.first_correction[envelope] :]
            flank_usage = ln.extract(optimum.flank_usage, lane)
            _null2_by_expectation(odds, model, lane, tables.row, flank_usage, work.usage, sequence, corrections)


align_envelopes_alone = align_envelopes.with_lanes(STRIPES)
