"""SSV at two rows a step, for a search that needs only the diagonals that reach a threshold.

A coarse pass adds the scores of two cells at once, from a table with an entry for each pair of residues. With a and b
for score(k - 1, x_(i-1)) and score(k, x_i), and for even i:

    U(i, k) = max(U(i - 2, k - 2) + max(a + b, a - SLACK, b - SLACK), 0)

A segment of a diagonal consists of whole pairs, and of at most half a pair at each end. U gains at least the score of
each whole pair, and at least that of each half less SLACK. So a segment that scores S brings U to S - 2 SLACK or more,
in the pair in which it ends. Wherever U comes that close to the threshold, the best segment that ends there is scored
exactly. A best diagonal that reaches the threshold is therefore found with its exact score, and none is overrated.

The models lie end to end in one strip of nodes, which is cut into tiles. A tile is striped as in `ssv.py`, but a stripe
has two lanes, for its even and its odd nodes. So a step takes each register to the next, and needs a single shift.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Array4, Work1, Work2, Work4
from biolanes.protein.pipeline.kernels.ssv import ZERO

SLACK = 6
"""In thirds of a bit. Less slack raises the scores of more pairs, and more slack lowers the threshold."""

RUN_RESIDUES = 1 << 20
"""A tile's table of pairs is made anew for each run of targets, which has about so many residues."""

PADDING = 2  # So many nodes of -128 follow each model, and end any segment.
_LEAST_RESIDUES = 40_000  # With fewer, making the tables takes much of what they save.
_LARGEST_Q = 10
_STEP_COSTS = {Q: 2.5 + Q + 0.7 * max(Q - 8, 0) for Q in range(1, _LARGEST_Q + 1)}
"""The time of a step, in units of one register's work. It includes the shift, the test and a large table's misses."""

_HIGHEST = 255


class Strip(NamedTuple):
    """Lane l of register q has node 2 Q (l // 2) + 2 q + l % 2 of its tile. Scores are in thirds of a bit."""

    scores: Array4[np.int8]  # (tiles, symbols, Q, lanes)
    scores_before: Array4[np.int8]  # the same, of the nodes before
    by_node: Array2[np.int8]  # (nodes, SYMBOLS)
    owners: Array1[np.int32]  # each node's model. Padding belongs to the model before it


class Thresholds(NamedTuple):
    """A comparison's threshold is the sum of its model's part and its target's, and must be above 2 SLACK."""

    by_model: Array1[np.int16]
    by_target: Array1[np.int16]
    by_lane: Array2[np.int16]  # (tiles, lanes): the lowest part of any model that has nodes in the lane


class Workspace(NamedTuple):
    """What `high_diagonals` needs for one run of targets."""

    pairs: Work4[np.int8]  # (symbols, symbols, Q, lanes): what one tile adds to U
    places: Work1[np.uint16]  # for each step, the first of its vectors in `pairs`
    carry: Work2[np.int8]  # for each step, the last two U of the tile before, and of this one. They run backwards
    row: Work2[np.int8]  # (Q, lanes): U

    @classmethod
    def sized(cls, strip: Strip, steps: int) -> Self:
        _, symbols, Q, lanes = strip.scores.shape
        return cls(
            pairs=ln.work(symbols, symbols, Q, lanes),
            places=ln.work(steps + lanes),
            carry=ln.work(2, 2 * steps + 3 * lanes),
            row=ln.work(Q, lanes),
        )


def pays(target: ln.Target, residues: int) -> bool:
    """Whether this is quicker than `ssv.py`, which does twice the arithmetic with a far smaller table.

    For AVX-512, the table of pairs outgrows the first level of cache, and AMD's cores then wait for it. Intel's have
    a single unit for such wide additions and maxima of bytes, so they wait for that instead.
    """
    waits_for_table = target.register_bytes > 32 and target.processor.startswith("znver")
    return target.threads == 1 and not waits_for_table and residues >= _LEAST_RESIDUES


def lay_out(nodes: int, width: int) -> tuple[int, int]:
    """The number of tiles, and the Q, with which a strip of so many nodes is scanned fastest."""
    layouts = ((-(-nodes // (Q * width)), Q) for Q in range(1, _LARGEST_Q + 1))
    return min(layouts, key=lambda layout: layout[0] * _STEP_COSTS[layout[1]])


def _fill_places(residues: Array1[np.uint8], starts: Array1[np.int64], work: Workspace) -> int:
    """Fill `work.places`, and return the number of steps.

    A target of odd length borrows the residue after it, for which any will do.
    """
    symbols, _, Q, _ = work.pairs.shape
    done = 0
    for target in range(len(starts) - 1):
        pairs = ln.view_as(residues[starts[target] :], np.uint16)
        steps = (starts[target + 1] - starts[target] + 1) // 2
        for step in range(0, steps, ln.count()):
            pair = ln.load(pairs, step)
            ln.store(work.places, done + step, (pair & 255) * (symbols * Q) + (pair >> 8) * Q)
        done += steps
    return done


def _fill_pairs(before: Array3[np.int8], scores: Array3[np.int8], pairs: Array4[np.int8]) -> None:
    for x in range(len(pairs)):
        for y in range(len(pairs)):
            for q in range(pairs.shape[2]):
                a = ln.load(before, (x, q))
                b = ln.load(scores, (y, q))
                half = ln.subtract_saturated(ln.maximum(a, b), SLACK)
                ln.store(pairs, (x, y, q), ln.maximum(ln.add_saturated(a, b), half))


def _advance(
    Q: int, tile: int, is_last: bool, step: int, end: int, limit: ln.Vector, work: Workspace, row: ln.Vector
) -> int:
    """Move `work.row` on until a U exceeds the limit, and return the step at which it did, or else `end`."""
    pairs = ln.reshape(work.pairs, (-1, ln.count()))
    entering = work.carry[tile & 1]
    leaving = work.carry[~tile & 1]
    for q in range(Q):
        row[q] = ln.load(work.row, q)
    while step < end:
        scores = pairs[work.places[step] :]
        # The carry leaves as the end of a whole vector, whose other lanes the following steps overwrite. It enters
        # as the end of 16 bytes, from where AVX2 shifts it in without a blend.
        at = len(entering) - ln.count() - 2 * step
        if not is_last:
            ln.store(leaving, at - ln.count(), row[Q - 1])
        carry = ln.shift(ln.load(entering, at - 16), ZERO, -14)
        wrapped = ln.shift(row[Q - 1], carry, 2)
        for q in range(Q - 1, 0, -1):
            row[q] = ln.add_saturated(row[q - 1], ln.load(scores, q))
        row[0] = ln.add_saturated(wrapped, ln.load(scores, 0))
        peak = row[0]
        for q in range(1, Q):
            peak = ln.maximum(peak, row[q])
        if ln.any_of(peak > limit):
            for q in range(Q):
                ln.store(work.row, q, row[q])
            break
        step += 1
    return step


def _best_segment(by_node: Array2[np.int8], k: int, sequence: Array1[np.uint8], i: int, U: int, least: int) -> int:
    """The score of the comparison's best segment, if that ends in the pair at (i, k) and reaches `least`. Never more.

    That segment leaves out no cell after it that gains, and each of its tails gains, or it would be better without.
    """
    a = int(by_node[k - 1, sequence[i - 1]]) if k else ZERO
    b = int(by_node[k, sequence[i]]) if i < len(sequence) else ZERO
    # With the last pair's true scores, only the slack of the first is left. Most places fail by that.
    before = U - max(a + b, max(a, b) - SLACK) + SLACK
    if U < _HIGHEST and max(before + max(a, a + b), b) < least:
        return 0
    best = 0
    tail = 0
    for back in range(int(b <= 0), min(i, k) + 1):
        tail += by_node[k - back, sequence[i - back]]
        best = max(best, tail)
        if not 0 < tail < _HIGHEST:
            break
    return min(best, _HIGHEST)


def _score_segments(
    strip: Strip,
    tile: int,
    row: Array2[np.int8],
    limit: ln.Vector,
    sequence: Array1[np.uint8],
    i: int,
    by_model: Array1[np.int16],
    by_target: int,
    best: Array1[np.uint8],
) -> None:
    """Raise each model's `best` by the segments that end in the pairs whose U exceeds the limit in row i."""
    Q = len(row)
    registers = 0
    for q in range(Q):
        registers |= int(ln.any_of(ln.load(row, q) > limit)) << q
    while registers:
        q = ln.trailing_zeros(registers)
        registers &= registers - 1
        lanes = np.int64(ln.bits_of(ln.load(row, q) > limit))
        while lanes:
            lane = ln.trailing_zeros(lanes)
            lanes &= lanes - 1
            k = (tile * ln.count() + (lane & ~1)) * Q + 2 * q + (lane & 1)
            model = strip.owners[k]
            if best[model] < _HIGHEST:
                least = max(best[model] + 1, by_model[model] + by_target)
                U = int(row[q, lane]) - ZERO
                best[model] = max(best[model], _best_segment(strip.by_node, k, sequence, i, U, least))


@ln.kernel(lanes=np.int8, cpu_only=True)
def high_diagonals(
    item: int,
    strip: Strip,
    thresholds: Thresholds,
    residues: Array1[np.uint8],
    starts: Array1[np.int64],
    bounds: Array1[np.int64],
    work: Workspace,
    best: Array2[np.uint8],
) -> None:
    """Raise best[target, model] to the highest S if that reaches the threshold, and else to no more than it.

    The targets are those from bounds[item] up to bounds[item + 1]. As in `ssv.py`, 255 means that much or more.
    """
    Q = len(work.row)
    row = ln.registers(np.int8, _LARGEST_Q)
    steps = _fill_places(residues, starts[bounds[item] : bounds[item + 1] + 1], work)
    for done in range(0, 2 * steps, ln.count()):
        ln.store(work.carry, (0, work.carry.shape[1] - 2 * ln.count() - done), ZERO)
    for tile in range(len(strip.scores)):
        is_last = tile == len(strip.scores) - 1
        _fill_pairs(strip.scores_before[tile], strip.scores[tile], work.pairs)
        step = 0
        for target in range(bounds[item], bounds[item + 1]):
            sequence = residues[starts[target] : starts[target + 1]]
            own = thresholds.by_target[target]
            least = ln.load(thresholds.by_lane, tile) + (own - 2 * SLACK)
            limit = ln.convert(ln.minimum(least, _HIGHEST) + (ZERO - 1), np.int8)
            for q in range(Q):
                ln.store(work.row, q, ZERO)
            first = step
            end = first + (len(sequence) + 1) // 2
            while step < end:
                for depth in ln.unrolled(1, _LARGEST_Q + 1):  # Each Q gets code of its own, in which the loops unroll.
                    if depth == Q:
                        step = _advance(depth, tile, is_last, step, end, limit, work, row)
                if step < end:
                    i = 2 * (step - first) + 1
                    _score_segments(strip, tile, work.row, limit, sequence, i, thresholds.by_model, own, best[target])
                    step += 1
