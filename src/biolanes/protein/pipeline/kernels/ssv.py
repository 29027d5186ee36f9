"""HMMER's SSV filter, the single-segment form of MSV (Eddy 2011): the best ungapped diagonal of a comparison.

    S(i, k) = max(S(i - 1, k - 1) + score(k, x_i), 0)

The models of a pack lie in one strip of nodes, cut into tiles that fit in the registers. A tile is striped as in Farrar
2007: each lane holds Q consecutive nodes, one in each register. So a row costs one load, one addition and one maximum
for each register, and a single lane shift. Zero is kept as -128, where a saturating addition stops.

A model that crosses into the next tile has to carry a score there for each residue. So the long models come first, end
to end in *chained* tiles, and the others are packed whole into the rest.
"""

from bisect import bisect_right
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work1, Work2

ZERO = -128
_LEAST_CHAINED_Q = 8
_SHIFT_COST = 1.0
_CARRY_COST = 2.5
"""The shift and the carry each cost a row as much as this many more registers."""


class Strip(NamedTuple):
    """Each model starts in a lane of its own and is followed by at least two nodes of -128, which end any diagonal."""

    scores: Array3[np.int8]  # (tiles, symbols * Q, lanes), in thirds of a bit
    spans: Array2[np.int64]  # (models, 2): each one's first lane and its end, counted along the whole strip
    chained: int  # the number of chained tiles


class Workspace(NamedTuple):
    """What `best_diagonals` needs for one run of targets."""

    carry: Work1[np.int8]  # for each residue, S of the last node of the tile before
    peaks: Work2[np.int8]  # for each target, the best S in each lane of the whole strip

    @classmethod
    def sized(cls, residues: int, targets: int, tiles: int, lanes: int) -> Self:
        return cls(carry=ln.work(residues + lanes), peaks=ln.work(targets, (tiles + 1) * lanes))


def largest_Q_on(target: ln.Target) -> int:
    """A row takes Q registers, and must leave a few free."""
    return 12 if target.name in ("avx2", "generic") else 16


class Layout(NamedTuple):
    """Where the models lie. The fields are as in `Strip`."""

    Q: int
    tiles: int
    spans: Array2[np.int64]
    chained: int

    def cost(self) -> float:
        return self.tiles * (self.Q + _SHIFT_COST) + self.chained * _CARRY_COST


def lay_out(nodes: Array1[np.int32], width: int, largest_Q: int) -> Layout:
    """The layout that scans models of these sizes fastest."""
    lanes = {Q: (nodes.astype(np.int64) + 1) // Q + 1 for Q in range(2, largest_Q + 1, 2)}
    layouts = [_end_to_end(Q, own, width) for Q, own in lanes.items() if Q >= _LEAST_CHAINED_Q or own.sum() <= width]
    best = min(layouts, key=Layout.cost)
    return min(best, _packed(largest_Q, lanes[largest_Q], width), key=Layout.cost) if best.chained else best


def _end_to_end(Q: int, lanes: Array1[np.int64], width: int) -> Layout:
    ends = lanes.cumsum()
    tiles = -(-int(ends[-1]) // width)
    return Layout(Q, tiles, np.column_stack([ends - lanes, ends]), tiles if tiles > 1 else 0)


def _packed(Q: int, lanes: Array1[np.int64], width: int) -> Layout:
    """After the long models, each place goes to the longest model that fits in what is left of its tile."""
    waiting = np.argsort(lanes, kind="stable").tolist()
    sizes = lanes[waiting].tolist()
    first = np.empty_like(lanes)
    at = 0
    while sizes and sizes[-1] > width:
        first[waiting.pop()] = at
        at += sizes.pop()
    chained = -(-at // width)
    while sizes:
        room = width - at % width
        if fitting := bisect_right(sizes, room):
            first[waiting.pop(fitting - 1)] = at
            at += sizes.pop(fitting - 1)
        else:
            at += room
    return Layout(Q, -(-at // width), np.column_stack([first, first + lanes]), chained)


def _peaks(
    Q: int, scores: Array2[np.int8], residues: Array1[np.uint8], chained: bool, carry: Array1[np.int8], row: ln.Vector
) -> ln.Vector:
    """The best score in each lane of one tile. `carry` comes as the column before the tile, and leaves as its last."""
    peak = ln.splat(ZERO, np.int8)
    for q in range(Q):
        row[q] = peak
    for i in range(len(residues)):
        emissions = scores[residues[i] * Q :]
        leaving = ln.extract(row[Q - 1], ln.count() - 1)
        # In a tile that is not chained, ZERO leaves. Shifting that in is a rotation, which is the quickest.
        wrapped = ln.shift(row[Q - 1], carry[i] if chained else leaving)
        if chained:
            carry[i] = leaving
        for q in range(Q - 1, 0, -1):
            row[q] = ln.add_saturated(row[q - 1], ln.load(emissions, q))
        row[0] = ln.add_saturated(wrapped, ln.load(emissions, 0))
        # Two chains of maxima run side by side.
        even = row[0]
        odd = row[1]
        for q in range(2, Q, 2):
            even = ln.maximum(even, row[q])
            odd = ln.maximum(odd, row[q + 1])
        peak = ln.maximum(peak, ln.maximum(even, odd))
    return peak


def _peaks_at(
    Q: int,
    largest_Q: int,
    scores: Array2[np.int8],
    residues: Array1[np.uint8],
    chained: bool,
    carry: Array1[np.int8],
    row: ln.Vector,
) -> ln.Vector:
    """Each even Q gets code of its own, in which the loops over registers unroll."""
    peak = ln.splat(ZERO, np.int8)
    for pairs in ln.unrolled(1, largest_Q // 2 + 1):
        if 2 * pairs == Q and not chained:
            peak = _peaks(2 * pairs, scores, residues, False, carry, row)
        elif 2 * pairs == Q and 2 * pairs >= _LEAST_CHAINED_Q:
            peak = _peaks(2 * pairs, scores, residues, True, carry, row)
    return peak


@ln.kernel(lanes=np.int8, constants={"largest_Q": lambda target: [largest_Q_on(target)]})
def best_diagonals(
    item: int,
    largest_Q: int,
    Q: int,
    strip: Strip,
    residues: Array1[np.uint8],
    starts: Array1[np.int64],
    bounds: Array1[np.int64],
    work: Workspace,
    best: Array2[np.uint8],
) -> None:
    """best[model, target] = the highest S, for the targets from bounds[item] up to bounds[item + 1].

    It is in thirds of a bit, and 255 means that much or more.
    """
    first = bounds[item]
    last = bounds[item + 1]
    origin = starts[first]
    row = ln.registers(np.int8, largest_Q)
    for i in range(0, starts[last] - origin, ln.count()):
        ln.store(work.carry, i, ZERO)
    ln.sync()
    for tile in range(len(strip.scores)):
        for target in range(first, last):
            sequence = residues[starts[target] : starts[target + 1]]
            carry = work.carry[starts[target] - origin :]
            peaks = _peaks_at(Q, largest_Q, strip.scores[tile], sequence, tile < strip.chained, carry, row)
            ln.store(work.peaks, (target - first, tile * ln.count()), peaks)
    ln.sync()
    for model in range(len(best)):
        end = strip.spans[model, 1]
        for target in range(first, last):
            peak = ln.splat(ZERO, np.int8)
            for lane in range(strip.spans[model, 0], end, ln.count()):
                own = ln.iota(np.uint8) < min(end - lane, ln.count())
                peak = ln.maximum(peak, ln.select(own, ln.load(work.peaks, (target - first, lane)), ZERO))
            best[model, target] = ln.largest(peak) - ZERO
