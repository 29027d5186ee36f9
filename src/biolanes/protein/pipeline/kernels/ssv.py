"""HMMER's SSV filter, the single-segment form of MSV (Eddy 2011): the best ungapped diagonal of a comparison.

    S(i, k) = max(S(i - 1, k - 1) + score(k, x_i), 0)

The models of a pack lie end to end in one strip of nodes, cut into tiles that fit in the registers. A tile is striped
as in Farrar 2007: each lane holds Q consecutive nodes, one in each register. So a row costs one load, one addition and
one maximum for each register, and a single lane shift. Zero is kept as -128, where a saturating addition stops.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work1, Work2

ZERO = -128
_SMALL_Q = 6  # the Q of a strip that fits in one tile, and so carries nothing between tiles
_ROW_OVERHEAD = 2.5  # the shift and the carry cost a row as much as this many more registers


class Strip(NamedTuple):
    """Each model starts in a lane of its own and is followed by at least two nodes of -128, which end any diagonal."""

    scores: Array3[np.int8]  # (tiles, symbols * Q, lanes), in thirds of a bit
    first_lanes: Array1[np.int64]  # (models + 1,), counted along the whole strip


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


def lay_out(nodes: Array1[np.int32], width: int, largest_Q: int) -> tuple[int, int, Array1[np.int64]]:
    """The Q that scans models of these sizes fastest, the number of tiles, and the lanes that each model takes."""
    choices = np.array([_SMALL_Q, 8, 12, largest_Q])
    lanes = (nodes + 1) // choices[:, None] + 1
    tiles = -(-lanes.sum(axis=1) // width)
    best = 0 if tiles[0] == 1 else 1 + (tiles * (choices + _ROW_OVERHEAD))[1:].argmin()
    return int(choices[best]), int(tiles[best]), lanes[best]


def _peaks(
    Q: int, scores: Array2[np.int8], residues: Array1[np.uint8], carry: Array1[np.int8], row: ln.Vector
) -> ln.Vector:
    """The best score in each lane of one tile. `carry` comes as the column before the tile, and leaves as its last."""
    peak = ln.splat(ZERO, np.int8)
    for q in range(Q):
        row[q] = peak
    for i in range(len(residues)):
        emissions = scores[residues[i] * Q :]
        if Q == _SMALL_Q:
            wrapped = ln.shift(row[Q - 1], ZERO)
        else:
            wrapped = ln.shift(row[Q - 1], carry[i])
            carry[i] = ln.extract(row[Q - 1], ln.count() - 1)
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
    Q: int, largest_Q: int, scores: Array2[np.int8], residues: Array1[np.uint8], carry: Array1[np.int8], row: ln.Vector
) -> ln.Vector:
    """Each Q gets code of its own, in which the loops over registers unroll."""
    if largest_Q == Q:
        return _peaks(largest_Q, scores, residues, carry, row)
    if Q == 12:
        return _peaks(12, scores, residues, carry, row)
    if Q == 8:
        return _peaks(8, scores, residues, carry, row)
    return _peaks(_SMALL_Q, scores, residues, carry, row)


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
            peaks = _peaks_at(Q, largest_Q, strip.scores[tile], sequence, carry, row)
            ln.store(work.peaks, (target - first, tile * ln.count()), peaks)
    ln.sync()
    for model in range(len(best)):
        end = strip.first_lanes[model + 1]
        for target in range(first, last):
            peak = ln.splat(ZERO, np.int8)
            for lane in range(strip.first_lanes[model], end, ln.count()):
                own = ln.iota(np.uint8) < min(end - lane, ln.count())
                peak = ln.maximum(peak, ln.select(own, ln.load(work.peaks, (target - first, lane)), ZERO))
            best[model, target] = ln.largest(peak) - ZERO
