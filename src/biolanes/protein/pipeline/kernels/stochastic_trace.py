"""HMMER's stochastic traceback, which splits a region that may hold several domains into envelopes.

It samples 200 paths back through the region's Forward matrix (Eddy 2011, and `forward.py`). Each step goes to one of
the terms of the state's recurrence, with a probability in proportion to that term:

    C(i)     to  C(i-1) p_loop  or  E(i) / 2, and J(i) likewise
    E(i)     to  M(i, k)  or  D(i, k), for any k
    M(i, k)  to  B(i-1) enter(k),  M(i-1, k-1) mm,  I(i-1, k-1) im  or  D(i-1, k-1) dm
    I(i, k)  to  M(i-1, k) mi  or  I(i-1, k) ii
    D(i, k)  to  M(i, k-1) md  or  D(i, k-1) dd
    B(i)     to  N(i) p_move  or  J(i) p_move

The paths share one stream of random numbers, with one draw for each step, so they can't be sampled side by side. But
nearly all steps stay on a diagonal, or in a flank, that earlier paths took. So each such cell has a *memo* of which
random numbers surely stay, and a path skips a vector's worth of these cells at a time, with the generator leaping ahead
in each lane. Only the step that turns is worked out in full.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array3, Array4, Work1, Work2, Work3
from biolanes.protein.pipeline.kernels import clusters, forward, null2
from biolanes.protein.pipeline.kernels.clusters import SAMPLES, Segment
from biolanes.protein.pipeline.kernels.layout import (
    FACTOR,
    SCALE,
    STRIPES,
    B,
    Batches,
    C,
    E,
    Int32,
    J,
    N,
    Specials,
    StripedOdds,
    batch_of,
    special_at,
)
from biolanes.protein.pipeline.kernels.rng import PERIOD, ZERO, Generator, choose, draw, leap, next_draws, sure_range
from biolanes.protein.pipeline.kernels.scores import ENTER, SYMBOLS
from biolanes.protein.records import DD, DELETE, DM, II, IM, INSERT, MATCH, MD, MI, MM

_BEGIN = MATCH - 1  # So B, M, I and D are consecutive, as are the ways into a match state.
_NO_NODE = -1

# Each row has a memo for each of a few diagonals, for the two flanks and for the likeliest way into its E.
_DIAGONALS = 8
_C_MEMO, _J_MEMO, _EXIT_MEMO, _MEMOS = range(_DIAGONALS, _DIAGONALS + 4)
_FLANK_KEY = 1
_DIAGONAL_KEYS = 1 << 30  # This is added to i - k, so that no key is 0.
_EXIT_BLOCK = 8  # how many vectors of a row are summed at a time, in search of the state that ends a domain


class Envelope(ln.Record):
    """Residues count from 1 in the region, and both ends are included."""

    region: Int32
    first: Int32
    last: Int32


class Ensembles(NamedTuple):
    """What sampling gives for a set of regions."""

    first: Array1[np.int64]  # where each region's residues start in `corrections`
    corrections: Array1[np.float32]  # each residue's log-odds under null2, in nats
    envelopes: Array1[Envelope]  # in no particular order
    filled: Array1[np.int64]  # one number: how many envelopes there are so far


class _Memos(NamedTuple):
    """If `key` is that of the step at hand, `span` random numbers from `low` on surely take it. A key of 0 is empty."""

    key: Work2[np.uint32]  # (_MEMOS, rows), as are the others
    low: Work2[np.uint32]
    span: Work2[np.uint32]


class Workspace(NamedTuple):
    """What `split_regions` needs for one batch."""

    matrix: forward.MatrixWorkspace
    specials: Work3[np.float32]
    memos: _Memos
    usage: Work2[np.float32]  # (1, nodes): how many residues each node emits in a domain. It is 1 between domains
    path_odds: Work1[np.float32]  # each residue's null2 odds in the current path
    summed_odds: Work1[np.float32]  # their sums over the paths
    segments: Work1[Segment]
    clustering: clusters.Workspace

    @classmethod
    def sized(cls, rows: int, Q: int, vectors: int, lanes: int) -> Self:
        """The sizes are the largest L + 1, the largest Q and the largest (L + 1) Q."""
        reach = max(rows, STRIPES * Q)
        memo = ln.work(_MEMOS, rows + 2 * lanes)
        return cls(
            matrix=forward.MatrixWorkspace.sized(vectors, lanes),
            specials=ln.work(rows, 2, lanes),
            memos=_Memos(memo, memo, memo),
            usage=ln.work(1, reach + 2 * lanes),
            path_odds=ln.work(reach + 2 * lanes),
            summed_odds=ln.work(reach + 2 * lanes),
            segments=ln.work(SAMPLES * rows),
            clustering=clusters.Workspace.sized(SAMPLES * rows, reach, lanes),
        )


class _Quad(NamedTuple):
    """One region's part of a batch's Forward matrix. Nodes count from 0."""

    cells: Array4[np.float32]
    deletes: Array3[np.float32]
    specials: Specials
    transitions: Array3[np.float32]
    Q: int
    lane: int  # the first of its four
    L: int
    p_move: np.float32


def _special(quad: _Quad, i: int, state: int) -> np.float32:
    return special_at(quad.specials, quad.lane, i, state)


def _locate(quad: _Quad, k: int) -> tuple[int, int]:
    """The vector q and the stripe of node k. Three comparisons are quicker than a division."""
    stripe = (k >= quad.Q) + (k >= 2 * quad.Q) + (k >= 3 * quad.Q)
    return k - stripe * quad.Q, stripe


def _entering(quad: _Quad, i: int, k: int) -> np.float32:
    """B(i) enter(k)."""
    q, stripe = _locate(quad, k)
    return _special(quad, i, B) * quad.transitions[q, ENTER, stripe]


def _leaving(quad: _Quad, i: int, k: int, state: int, transition: int) -> np.float32:
    """A state of cell (i, k), times one of its transitions."""
    if k < 0:
        return ZERO
    q, stripe = _locate(quad, k)
    lane = quad.lane + stripe
    value = quad.deletes[i, q, lane] if state == DELETE else quad.cells[i, q, state, lane]
    return value * _special(quad, i, FACTOR) * quad.transitions[q, transition, stripe]


def _remember(
    memos: _Memos, at: tuple[int, int], key: int, below: np.float32, weight: np.float32, above: np.float32
) -> None:
    """Note which random numbers choose `weight`, given the sums of the weights before it and after it."""
    low, span = sure_range(below, weight, above)
    if span > 0:
        memos.key[at] = key
        memos.low[at] = int(low)
        memos.span[at] = int(span)


def _skip(memos: _Memos, generator: Generator, memo: int, start: int, key: int, random: int) -> tuple[int, int]:
    """How many steps in a row surely stay on a diagonal or in a flank, and the generator's state after them.

    These memos are indexed by L - i, so that a walk back through the rows reads them forwards from `start`.
    """
    steps = 0
    while True:
        at = memo, start + steps
        is_inside = next_draws(generator, random) - ln.load(memos.low, at) < ln.load(memos.span, at)
        stayed = ln.first_of(~(is_inside & (ln.load(memos.key, at) == np.uint32(key))))
        if stayed < ln.count():
            return steps + stayed, leap(generator, random, stayed)
        steps += ln.count()
        random = leap(generator, random, ln.count())


def _cross_flank(quad: _Quad, memos: _Memos, generator: Generator, flank: int, i: int, random: int) -> tuple[int, int]:
    """Walk back through C or J. Returns the row in which a domain ends, and the generator's state."""
    memo = _J_MEMO if flank == J else _C_MEMO
    while True:
        steps, random = _skip(memos, generator, memo, quad.L - i, _FLANK_KEY, random)
        i -= steps
        random = draw(random)
        from_flank = _special(quad, i - 1, flank) * (np.float32(1) - quad.p_move)
        from_end = _special(quad, i, E) * np.float32(0.5) * _special(quad, i, SCALE)
        if i == 1 or choose(random, from_flank, from_end):
            return i, random
        _remember(memos, (memo, quad.L - i), _FLANK_KEY, ZERO, from_flank, from_end)
        i -= 1


def _choose_exit(quad: _Quad, memos: _Memos, i: int, random: int) -> tuple[int, int]:
    """The state and node from which E(i) is reached. HMMER tries them vector by vector, matches before deletes.

    The row's memo has the likeliest match state that has been chosen so far, with the key k + 1.
    """
    at = _EXIT_MEMO, i
    known_span = int(memos.span[at]) if memos.key[at] else 0
    if 0 <= random - int(memos.low[at]) < known_span:
        return MATCH, int(memos.key[at]) - 1
    factor = _special(quad, i, FACTOR)
    norm = np.float32(1) / _special(quad, i, E)
    left = random / PERIOD
    for lap in range(2):  # The shares may add up to a little less than the random number.
        for first in range(0, quad.Q, _EXIT_BLOCK):
            end = min(first + _EXIT_BLOCK, quad.Q)
            shares = ln.splat(0, np.float64)
            for q in range(first, end):
                matches = ln.load(quad.cells, (i, q, MATCH)) * factor * norm
                deletes = ln.load(quad.deletes, (i, q)) * factor * norm
                shares += ln.convert(matches, np.float64) + ln.convert(deletes, np.float64)
            block = ln.extract(ln.total(shares, STRIPES), quad.lane)
            if left >= block:
                left -= block
                continue
            for q in range(first, end):
                for turn in range(2 * STRIPES):
                    state = MATCH if turn < STRIPES else DELETE
                    stripe = turn % STRIPES
                    lane = quad.lane + stripe
                    value = quad.cells[i, q, MATCH, lane] if state == MATCH else quad.deletes[i, q, lane]
                    share = value * factor * norm
                    if left < share:
                        k = stripe * quad.Q + q
                        if state == MATCH and lap == 0 and share * PERIOD > known_span:
                            below = np.float32(random / PERIOD - left)
                            _remember(memos, at, k + 1, below, share, np.float32(1 - np.float64(below) - share))
                        return state, k
                    left -= share
    return MATCH, 0


def _cross_domain(quad: _Quad, work: Workspace, generator: Generator, i: int, random: int, segment: Segment) -> int:
    """Walk back from E(i) to B, filling in `segment` and `work.usage`. Returns the generator's state."""
    usage = work.usage[0]
    random = draw(random)
    state, k = _choose_exit(quad, work.memos, i, random)
    segment.last = i
    segment.last_node = _NO_NODE  # until the walk meets a match state
    while state != _BEGIN:
        if state == MATCH:
            segment.last_node = max(segment.last_node, k)
            memo = (i - k) % _DIAGONALS
            key = i - k + _DIAGONAL_KEYS
            steps, random = _skip(work.memos, generator, memo, quad.L - i, key, random)
            i -= steps + 1
            k -= steps + 1
            random = draw(random)
            from_begin = _entering(quad, i, k + 1)
            from_match = _leaving(quad, i, k, MATCH, MM)
            from_insert = _leaving(quad, i, k, INSERT, IM)
            from_delete = _leaving(quad, i, k, DELETE, DM)
            state = _BEGIN + choose(random, from_begin, from_match, from_insert, from_delete)
            if state == MATCH:
                _remember(work.memos, (memo, quad.L - i - 1), key, from_begin, from_match, from_insert + from_delete)
        elif state == INSERT:
            usage[k] += 1
            i -= 1
            random = draw(random)
            extends = choose(random, _leaving(quad, i, k, MATCH, MI), _leaving(quad, i, k, INSERT, II))
            state = INSERT if extends else MATCH
        else:
            usage[k] = 1 if segment.last_node == _NO_NODE else 0  # Nodes past the segment would not be reset.
            k -= 1
            random = draw(random)
            extends = choose(random, _leaving(quad, i, k, MATCH, MD), _leaving(quad, i, k, DELETE, DD))
            state = DELETE if extends else MATCH
    segment.first = i + 1
    segment.first_node = k + 1
    return random


def _note_null2_odds(
    odds: StripedOdds,
    model: int,
    Q: int,
    sequence: Array1[np.uint8],
    is_ambiguous: bool,
    work: Workspace,
    segment: Segment,
) -> None:
    """Give a domain's residues their odds under its own composition, and reset `usage`. HMMER skips the first one."""
    first = segment.first
    last = segment.last
    end_node = segment.last_node + 1
    table = ln.scratch(np.float32, SYMBOLS)
    norm = np.float32(1) / np.float32(last - first + 1)
    null2.mean_odds(
        odds.by_node[odds.first_nodes[model] :], Q, work.usage[:1], segment.first_node, end_node, norm, table
    )
    if is_ambiguous:
        null2.add_ambiguity_codes(odds.symbols, table)
    for k in range(segment.first_node, end_node, ln.count()):
        ln.store(work.usage, (0, k), 1)
    for i in range(first, last, ln.count()):
        own = ln.lookup(table, 0, ln.load(sequence, i), SYMBOLS)
        ln.store(work.path_odds, i, ln.select(ln.iota() < last - i, own, ln.load(work.path_odds, i)))


def _reset(work: Workspace, L: int, reach: int) -> None:
    for i in range(0, reach + 1, ln.count()):
        ln.store(work.usage, (0, i), 1)
        ln.store(work.path_odds, i, 1)
        ln.store(work.summed_odds, i, 0)
    for memo in range(_MEMOS):
        for i in range(0, L + ln.count(), ln.count()):
            ln.store(work.memos.key, (memo, i), 0)


def _sample_paths(
    odds: StripedOdds, model: int, quad: _Quad, sequence: Array1[np.uint8], generator: Generator, work: Workspace
) -> Array1[Segment]:
    """Return the domains of all the paths, and fill `work.summed_odds`."""
    is_ambiguous = False
    for i in range(quad.L):
        is_ambiguous |= sequence[i] >= len(odds.symbols.background)
    count = 0
    random = generator.first_state
    for sample in range(SAMPLES):
        i = quad.L
        flank = C
        while flank != N:
            segment = work.segments[count]
            segment.sample = sample
            count += 1
            i, random = _cross_flank(quad, work.memos, generator, flank, i, random)
            random = _cross_domain(quad, work, generator, i, random, segment)
            _note_null2_odds(odds, model, quad.Q, sequence, is_ambiguous, work, segment)
            i = int(segment.first) - 1
            random = draw(random)
            has_earlier_domain = choose(random, _special(quad, i, N) * quad.p_move, _special(quad, i, J) * quad.p_move)
            flank = J if has_earlier_domain else N
        for i in range(0, quad.L, ln.count()):
            ln.store(work.summed_odds, i, ln.load(work.summed_odds, i) + ln.load(work.path_odds, i))
            ln.store(work.path_odds, i, 1)
    return work.segments[:count]


@ln.kernel(lanes=np.float32, flush_to_zero=True, cpu_only=True)
def split_regions(
    item: int,
    odds: StripedOdds,
    residues: Array1[np.uint8],
    batches: Batches,
    generator: Generator,
    work: Workspace,
    out: Ensembles,
) -> None:
    """Find the envelopes and null2 corrections of a batch of regions. The generator starts afresh in each region."""
    batch = batch_of(odds, batches, item, True)
    matrix = forward.matrix_in(work.matrix, batch.L + 1, batch.Q)
    specials = ln.reshape(work.specials, (batch.L + 1, 2, ln.count()))
    forward.fill_forward(odds, residues, batch, matrix, specials)
    for lane in range(0, ln.count(), STRIPES):
        region = batches.member[item, lane]
        if region < 0:
            continue
        L = int(batches.length[item, lane])
        p_move = ln.extract(batch.p_move, lane)
        quad = _Quad(matrix.cells, matrix.deletes, specials, batch.transitions, batch.Q, lane, L, p_move)
        reach = max(L, STRIPES * batch.Q)
        _reset(work, L, reach)
        segments = _sample_paths(
            odds, batches.model[item], quad, residues[batches.start[item, lane] :], generator, work
        )
        for i in range(L):
            out.corrections[out.first[region] + i] = math.log(work.summed_odds[i] / np.float32(SAMPLES))
        found = clusters.find_envelopes(segments, reach, work.clustering)
        for c in range(len(found)):
            envelope = out.envelopes[ln.atomic_add(out.filled, 0, 1)]
            envelope.region = region
            envelope.first = found[c].first
            envelope.last = found[c].last


split_regions_alone = split_regions.with_lanes(STRIPES)
