"""The first filter: the best ungapped diagonal of each model against each target.

    S(i, k) = max(S(i - 1, k - 1) + score(k, x_i), 0)

The models of a pack lie end to end in one strip of nodes, cut into tiles that fit in the registers. In a tile each lane
holds `depth` consecutive nodes, one in each register, so a row costs one load, one addition and one maximum for each
register, and a single lane shift. Zero is kept as -128, where a saturating addition stops by itself.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work1, Work2

ZERO = -128
_SHALLOW = 6  # the depth of a strip that fits in one tile, and so carries nothing between tiles
_ROW_OVERHEAD = 2.5  # the shift and the carry cost a row as much as this many more registers


class Strip(NamedTuple):
    """Each model starts in a lane of its own and is followed by at least two nodes of -128, which end any diagonal."""

    scores: Array3[np.int8]  # (tiles, symbols * depth, lanes), in thirds of a bit
    first_lanes: Array1[np.int64]  # (models + 1,), counted along the whole strip


def deepest(target: ln.Target) -> int:
    """As many registers as leave a few free."""
    return 12 if target.name in ("avx2", "generic") else 16


def lay_out(nodes: Array1[np.int32], width: int, most: int) -> tuple[int, int, Array1[np.int64]]:
    """The depth that scans models of these sizes fastest, the number of tiles, and the lanes that each model takes."""
    depths = np.array([_SHALLOW, 8, 12, most])
    lanes = (nodes + 1) // depths[:, None] + 1
    tiles = -(-lanes.sum(axis=1) // width)
    best = 0 if tiles[0] == 1 else 1 + (tiles * (depths + _ROW_OVERHEAD))[1:].argmin()
    return int(depths[best]), int(tiles[best]), lanes[best]


def _peaks(
    depth: int, scores: Array2[np.int8], residues: Array1[np.uint8], carry: Array1[np.int8], row: ln.Vector
) -> ln.Vector:
    """The best score in each lane of one tile. `carry` comes as the column before the tile, and leaves as its last."""
    peak = ln.splat(ZERO, np.int8)
    for q in range(depth):
        row[q] = peak
    for i in range(len(residues)):
        emissions = scores[residues[i] * depth :]
        if depth == _SHALLOW:
            wrapped = ln.shift(row[depth - 1], ZERO)
        else:
            wrapped = ln.shift(row[depth - 1], carry[i])
            carry[i] = ln.extract(row[depth - 1], ln.count() - 1)
        for q in range(depth - 1, 0, -1):
            row[q] = ln.add_saturated(row[q - 1], ln.load(emissions, q))
        row[0] = ln.add_saturated(wrapped, ln.load(emissions, 0))
        even = row[0]
        odd = row[1]
        for q in range(2, depth, 2):
            even = ln.maximum(even, row[q])
            odd = ln.maximum(odd, row[q + 1])
        peak = ln.maximum(peak, ln.maximum(even, odd))
    return peak


def _peaks_at(
    depth: int, most: int, scores: Array2[np.int8], residues: Array1[np.uint8], carry: Array1[np.int8], row: ln.Vector
) -> ln.Vector:
    """Each depth gets code of its own, in which the loops over registers unroll."""
    if depth == most:
        return _peaks(most, scores, residues, carry, row)
    if depth == 12:
        return _peaks(12, scores, residues, carry, row)
    if depth == 8:
        return _peaks(8, scores, residues, carry, row)
    return _peaks(_SHALLOW, scores, residues, carry, row)


@ln.kernel(lanes=np.int8, constants={"most": lambda target: [deepest(target)]})
def best_diagonals(
    item: int,
    most: int,
    depth: int,
    strip: Strip,
    residues: Array1[np.uint8],
    starts: Array1[np.int64],
    bounds: Array1[np.int64],
    carry: Work1[np.int8],
    peaks: Work2[np.int8],
    best: Array2[np.uint8],
) -> None:
    """best[model, target] for the targets from bounds[item] up to bounds[item + 1]. 255 means that much or more.

    `carry` has room for their residues and `peaks` for a strip's lanes for each of them, and both for a vector more.
    """
    first = bounds[item]
    last = bounds[item + 1]
    origin = starts[first]
    row = ln.registers(np.int8, most)
    for i in range(0, starts[last] - origin, ln.count()):
        ln.store(carry, i, ZERO)
    ln.sync()
    for tile in range(len(strip.scores)):
        for target in range(first, last):
            sequence = residues[starts[target] : starts[target + 1]]
            found = _peaks_at(depth, most, strip.scores[tile], sequence, carry[starts[target] - origin :], row)
            ln.store(peaks, (target - first, tile * ln.count()), found)
    ln.sync()
    for model in range(len(best)):
        end = strip.first_lanes[model + 1]
        for target in range(first, last):
            peak = ln.splat(ZERO, np.int8)
            for lane in range(strip.first_lanes[model], end, ln.count()):
                own = ln.iota(np.uint8) < min(end - lane, ln.count())
                peak = ln.maximum(peak, ln.select(own, ln.load(peaks, (target - first, lane)), ZERO))
            best[model, target] = ln.largest(peak) - ZERO
