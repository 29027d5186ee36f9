"""SSV and Viterbi as they run on long targets (Wheeler and Eddy 2013), where they give windows and not scores.

The recurrences are those of `ssv.py` and `viterbi.py`. When a row's best cell reaches the threshold it becomes a
*seed*, and the row is cleared. A seed is widened by the room that the rest of the model may need on each side, and
windows that overlap are joined. Cells that tie are taken in the order of HMMER's stripes, which the joining depends on.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array4, Work1, Work4
from biolanes.protein.pipeline.genomes.kernels.words import STRETCH, Diagonals
from biolanes.protein.pipeline.kernels import viterbi
from biolanes.protein.pipeline.kernels.layout import Int32
from biolanes.protein.pipeline.kernels.pressed import vectors_of
from biolanes.protein.pipeline.kernels.scores import LOWEST
from biolanes.protein.pipeline.kernels.viterbi import KEPT_MATCH, StripedScores, ViterbiTargets

_SSV_STRIPES = 16
_VITERBI_STRIPES = 8
_MOST_MISSES = 5  # An SSV seed is extended until its score has stayed below its best for so many residues.


class Window(ln.Record):
    """Residues that go on to the next stage."""

    model: Int32
    source: Int32  # the segment that SSV found it in, or the window that Viterbi did
    start: Int32
    length: Int32
    gained: Int32  # by the best of its seeds, if they are SSV's


class Windows(NamedTuple):
    """A list of windows that a kernel's items add to in turn. If they run out of room, only `filled` goes on."""

    rows: Array1[Window]
    filled: Array1[np.int64]


class Reach(NamedTuple):
    """For each node of a pack, how many residues a window takes before a seed that starts there, and after one."""

    first_nodes: Array1[np.int64]
    before: Array1[np.float64]
    after: Array1[np.float64]
    longest: Array1[np.int64]  # each model's MAXL


class Segments(NamedTuple):
    """The pieces of sequences that HMMER searches one by one. Each overlaps a neighbour by the model's MAXL."""

    start: Array1[np.int64]
    end: Array1[np.int64]
    room_before: Array1[np.int64]  # the most overlap that there may be on this side
    room_after: Array1[np.int64]


class Workspace(NamedTuple):
    """One row of the matrix, and a flag for each node."""

    row: Work4[np.int16]  # as in `viterbi.Workspace`, for one slot
    ties: Work1[np.bool_]

    @classmethod
    def sized(cls, Q: int, lanes: int) -> Self:
        return cls(row=ln.work(Q, 1, KEPT_MATCH + 1, lanes), ties=ln.work(Q * lanes + 2 * _SSV_STRIPES))


class _Source(NamedTuple):
    """What is being searched, and the window that is open in it. That has no length before the first seed."""

    model: int
    number: int
    start: int
    length: int
    window: Window


def _empty(window: Window) -> None:
    window.start = 0
    window.length = 0
    window.gained = LOWEST


def _close(source: _Source, out: Windows) -> None:
    """Add the open window, if there is one, to the list."""
    window = source.window
    if window.length and out.filled[0] < len(out.rows):
        row = out.rows[out.filled[0]]
        row.model = source.model
        row.source = source.number
        row.start = source.start + window.start - 1
        row.length = window.length
        row.gained = window.gained
    out.filled[0] += window.length > 0
    _empty(window)


def _add_seed(source: _Source, reach: Reach, i: int, k: int, length: int, by_half: bool, out: Windows) -> None:
    """Widen the diagonal that starts at residue i (from 1) and node k (from 0), and join it to the open window.

    They are joined if they overlap at all, or with `by_half` if they overlap by more than half of the shorter one.
    """
    row = reach.first_nodes[source.model] + k
    start = int(max(1.0, i - reach.before[min(row, reach.first_nodes[source.model + 1] - 1)]))
    end = int(min(float(source.length), i + length + reach.after[row + length - 1])) + 1
    window = source.window
    open_end = window.start + window.length
    shared = min(end, open_end) - max(start, window.start)
    if window.length and 2 * shared > (min(window.length, end - start) if by_half else 0):
        start = min(start, window.start)
        end = max(end, open_end)
    else:
        _close(source, out)
    window.start = start
    window.length = end - start


def _flag_ties(work: Workspace, Q: int, best: int, nodes: int, stripes: int) -> tuple[int, int]:
    """Flag the cells that score `best`, by their ranks in a row of so many stripes. Returns the range of the ranks."""
    depth = vectors_of(nodes, stripes)
    low = len(work.ties)
    high = 0
    for q in range(Q):
        tied = ln.load(work.row, (q, 0, KEPT_MATCH)) == best
        while ln.any_of(tied):
            lane = ln.first_of(tied)
            tied &= ln.iota(np.int16) != lane
            k = lane * Q + q
            if k < nodes:
                rank = k % depth * stripes + k // depth
                work.ties[rank] = True
                low = min(low, rank)
                high = max(high, rank + 1)
    return low, high


def _node_of(rank: int, nodes: int, stripes: int) -> int:
    return rank % stripes * vectors_of(nodes, stripes) + rank // stripes


def _ssv_row(scores: Array2[np.int16], ceiling: int, is_first: bool, row: Array4[np.int16]) -> ln.Vector:
    """Replace the row above, and return each stripe's best. HMMER's bytes can't carry on more than `ceiling`."""
    best = ln.splat(LOWEST, np.int16)
    most = ln.splat(0 if is_first else ceiling, np.int16)
    diagonal = ln.shift(ln.load(row, (len(row) - 1, 0, KEPT_MATCH)), 0)
    for q in range(len(row)):
        match = ln.add_saturated(ln.minimum(ln.maximum(diagonal, 0), most), ln.load(scores, q))
        best = ln.maximum(best, match)
        diagonal = ln.load(row, (q, 0, KEPT_MATCH))
        ln.store(row, (q, 0, KEPT_MATCH), match)
    return best


def _next_marked(marked: Array1[np.uint8], at: int) -> int:
    """The first residue from `at` on whose stretch is marked, or the end of the stretches."""
    stretch = at // STRETCH
    while stretch + ln.count() <= len(marked) and not ln.any_of(ln.load(marked, stretch) != 0):
        stretch += ln.count()
    while stretch < len(marked) and not marked[stretch]:
        stretch += 1
    return max(at, stretch * STRETCH)


def _diagonal_through(
    scores: Array2[np.int16], residues: Array1[np.uint8], i: int, k: int, gained: int
) -> tuple[int, int, int]:
    """The seed through the cell (i, k), which has `gained` so much: its cells up to there and after, and its gain."""
    back = 0
    left = gained
    while left > 0 and back <= min(i, k):
        left -= scores[k - back, residues[i - back]]
        back += 1
    ahead = 0
    since_best = 0
    for step in range(1, min(len(scores) - 1 - k, len(residues) - i)):  # HMMER stops short of the last node.
        since_best += scores[k + step, residues[i + step]]
        if since_best >= 0:
            ahead = step
            gained += since_best
            since_best = 0
        elif step - ahead == _MOST_MISSES:
            break
    return back, ahead, gained


@ln.kernel(lanes=np.int16, cpu_only=True)
def ssv_windows(
    model: int,
    striped: StripedScores,
    diagonals: Diagonals,
    ceilings: Array1[np.int32],
    reach: Reach,
    residues: Array1[np.uint8],
    segments: Segments,
    marks: Array2[np.uint8],
    work: Workspace,
    out: Windows,
) -> None:
    """Add one model's windows, from the stretches that `words.py` has marked."""
    first = striped.first[model]
    row = work.row[: striped.first[model + 1] - first]
    by_node = diagonals.scores[diagonals.first_nodes[model] : diagonals.first_nodes[model + 1]]
    marked = marks[model]
    window = ln.scratch(Window)
    _empty(window)
    unmarked = 0  # No residue from here up to `next_marked` is marked.
    next_marked = -1
    for number in range(len(segments.start)):
        start = segments.start[number] - min(segments.room_before[number], reach.longest[model])
        end = segments.end[number] + min(segments.room_after[number], reach.longest[model])
        if not unmarked <= start <= next_marked:
            unmarked = start
            next_marked = _next_marked(marked, start)
        if next_marked >= end:
            continue
        source = _Source(model, number, start, end - start, window)
        at = next_marked
        is_first = True
        while at < end:
            if not marked[at // STRETCH]:
                unmarked = at
                next_marked = _next_marked(marked, at)
                at = next_marked
                is_first = True
                continue
            peaks = _ssv_row(striped.emissions[residues[at]][first:], ceilings[model], is_first, row)
            is_first = ln.any_of(peaks >= diagonals.gains[model])
            if is_first:
                best = int(ln.largest(peaks))
                rank, _ = _flag_ties(work, len(row), best, len(by_node), _SSV_STRIPES)
                k = _node_of(rank, len(by_node), _SSV_STRIPES)
                back, ahead, gained = _diagonal_through(by_node, residues[start:end], at - start, k, best)
                _add_seed(source, reach, at - start + 2 - back, k + 1 - back, back + ahead, False, out)
                window.gained = max(window.gained, gained if back else LOWEST)
                at += ahead
            at += 1
        _close(source, out)


@ln.kernel(lanes=np.int16, cpu_only=True)
def viterbi_windows(
    item: int,
    striped: StripedScores,
    reach: Reach,
    residues: Array1[np.uint8],
    targets: ViterbiTargets,
    thresholds: Array1[np.int32],
    restart: int,
    work: Workspace,
    out: Windows,
) -> None:
    """Add the windows within one of SSV's. A seed clears the row, but B keeps what weaker domains have given it."""
    number = int(targets.model[item])
    nodes = reach.first_nodes[number + 1] - reach.first_nodes[number]
    model = viterbi.model_of(striped, number, 1)
    row = work.row[: model.Q]
    window = ln.scratch(Window)
    _empty(window)
    source = _Source(number, item, int(targets.start[item]), int(targets.length[item]), window)
    state = viterbi.new_state(1)
    limit = restart
    viterbi.clear_row(row, 0, state)
    viterbi.set_begin(1, model, int(targets.begin[item]), limit, row, 0, state)
    for rank in range(len(work.ties)):
        work.ties[rank] = False
    for i in range(source.length):
        symbol = int(residues[source.start + i])
        viterbi.viterbi_rows(model, (symbol, symbol), row, 1, state, True)
        if not ln.any_of(state.E[0] > min(thresholds[item] - 1, limit)):
            continue
        best = int(ln.largest(state.E[0]))
        if best < thresholds[item]:
            limit = best
            viterbi.set_begin(1, model, targets.begin[item] + limit - restart, limit, row, 0, state)
            continue
        low, high = _flag_ties(work, model.Q, best, nodes, _VITERBI_STRIPES)
        for rank in range(low, high):
            if work.ties[rank]:
                work.ties[rank] = False
                _add_seed(source, reach, i + 1, _node_of(rank, nodes, _VITERBI_STRIPES), 1, True, out)
        viterbi.clear_row(row, 0, state)
    _close(source, out)
