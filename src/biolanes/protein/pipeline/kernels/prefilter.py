"""HMMER's SSV filter (Eddy 2011) for a few sequences and very many models, whose tables are read in place.

    S(i, k) = max(S(i - 1, k - 1) - cost(k, x_i), 0)

A table has, for each symbol, Q vectors of 16 costs in thirds of a bit, with a bias added. It is striped as in a .h3f
file (Farrar 2007): lane z of vector q has node q + z Q. Models that have the same Q go side by side in a wider vector,
each in a *slot* of 16 lanes.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work2
from biolanes.protein.pipeline.kernels.pressed import BYTE_LANES, vectors_of
from biolanes.protein.pipeline.kernels.scores import MSV_SCALE, SYMBOLS, Symbols
from biolanes.protein.pipeline.kernels.ssv import ZERO

BIAS = 32
"""The bias of the tables that `least_costs` makes. No residue scores more."""

_MARGIN = 1e-3  # in thirds of a bit: far more than float32 loses
_NEVER = 255
_MOST_SLOTS = 4


class Costs(NamedTuple):
    """Where in `data` the tables of some models are. The other fields have an entry for each model."""

    data: Array1[np.uint8]
    starts: Array1[np.int64]
    biases: Array1[np.uint8]
    nodes: Array1[np.int32]


class Targets(NamedTuple):
    """The sequences of a block."""

    residues: Array1[np.uint8]
    starts: Array1[np.int64]
    symbols: Array1[np.int64]  # the symbols that occur in them, and the gap
    gap: int


class Workspace(NamedTuple):
    """What `best_diagonals` needs for one group of models."""

    vectors: Work2[np.int8]  # Q vectors for the row of S, and then Q of unbiased costs for each symbol

    @classmethod
    def sized(cls, Q: int, symbols: int, lanes: int) -> Self:
        return cls(vectors=ln.work((1 + symbols) * Q, lanes))


@ln.kernel()
def least_costs(
    model: int, match: Array2[np.float32], first_rows: Array1[np.int64], symbols: Symbols, targets: Targets, out: Costs
) -> None:
    """Make a model's table from its emissions. A few costs may be one below HMMER's, but none is above."""
    rows = match[first_rows[model] + 1 :]
    Q = vectors_of(out.nodes[model], BYTE_LANES)
    odds = ln.scratch(np.float32, (SYMBOLS, BYTE_LANES))
    scores = ln.scratch(np.float32, BYTE_LANES)
    costs = ln.reshape(out.data[out.starts[model] :], (-1, Q, BYTE_LANES))
    for q in range(Q):
        for residue in range(targets.gap):
            for lane in range(BYTE_LANES):
                node = q + lane * Q
                odds[residue, lane] = rows[node, residue] if node < out.nodes[model] else np.float32(0)
        for residue in range(targets.gap):
            for lane in range(BYTE_LANES):
                odds[residue, lane] = ln.log(odds[residue, lane] / symbols.background[residue])
        for index in range(len(targets.symbols)):
            symbol = targets.symbols[index]
            if symbol >= targets.gap:
                _mean_scores(odds, symbols, symbol, scores)
            own = odds[symbol] if symbol < targets.gap else scores
            for lane in range(BYTE_LANES):
                cost = np.float32(BIAS + 0.5 - _MARGIN) - own[lane] * MSV_SCALE
                held = ln.maximum(ln.minimum(cost, np.float32(_NEVER)), np.float32(0))
                costs[symbol, q, lane] = np.int32(held)


def _mean_scores(scores: Array2[np.float32], symbols: Symbols, symbol: int, means: Array1[np.float32]) -> None:
    """For each lane, the mean score of the residues that a symbol stands for, or NaN if there are none."""
    weight = np.float32(0)
    for lane in range(BYTE_LANES):
        means[lane] = 0
    for residue in range(len(symbols.background)):
        if symbols.stands_for[symbol, residue]:
            weight += symbols.background[residue]
            for lane in range(BYTE_LANES):
                means[lane] += scores[residue, lane] * symbols.background[residue]
    for lane in range(BYTE_LANES):
        means[lane] /= weight


def _side_by_side(data: Array1[np.uint8], starts: Array1[np.int64], at: int) -> ln.Vector:
    """The 16 costs at offset `at` in the table of each slot's model."""
    merged = ln.load_repeated(data, starts[0] + at, BYTE_LANES)
    for slot in range(1, ln.count() // BYTE_LANES):
        own = ln.load_repeated(data, starts[slot] + at, BYTE_LANES)
        merged = ln.select(ln.iota(np.uint8) >= slot * BYTE_LANES, own, merged)
    return merged


def _two_rows(row: Array2[np.int8], upper: Array2[np.int8], lower: Array2[np.int8], peak: ln.Vector) -> ln.Vector:
    """Advance by two residues, whose costs are `upper` and `lower`. The row between them is never stored."""
    last = len(row) - 1
    above = ln.shift(ln.load(row, last), ZERO, 1, BYTE_LANES)
    between = ln.shift(ln.subtract_saturated(ln.load(row, last - 1), ln.load(upper, last)), ZERO, 1, BYTE_LANES)
    for q in range(len(row)):
        first = ln.subtract_saturated(above, ln.load(upper, q))
        second = ln.subtract_saturated(between, ln.load(lower, q))
        above = ln.load(row, q)
        between = first
        peak = ln.maximum(peak, ln.maximum(first, second))
        ln.store(row, q, second)
    return peak


@ln.kernel(lanes=np.int8, cpu_only=True)
def best_diagonals(
    group: int, costs: Costs, groups: Array2[np.int64], targets: Targets, work: Workspace, best: Array2[np.uint8]
) -> None:
    """best[model, target], as `ssv.best_diagonals` gives it, for a row of `groups`: models that have the same Q."""
    Q = vectors_of(costs.nodes[groups[group, 0]], BYTE_LANES)
    slots = ln.count() // BYTE_LANES
    starts = ln.scratch(np.int64, _MOST_SLOTS)
    next_starts = ln.scratch(np.int64, _MOST_SLOTS)
    bias = ln.splat(0, np.uint8)
    for slot in range(slots):
        starts[slot] = costs.starts[groups[group, slot]]
        next_starts[slot] = costs.starts[groups[min(group + 1, len(groups) - 1), slot]]
        bias = ln.select(ln.iota(np.uint8) >= slot * BYTE_LANES, costs.biases[groups[group, slot]], bias)
    row = work.vectors[:Q]
    table = work.vectors[Q:]
    for index in range(len(targets.symbols)):
        for q in range(targets.symbols[index] * Q, (targets.symbols[index] + 1) * Q):
            cost = ln.minimum(_side_by_side(costs.data, starts, q * BYTE_LANES), bias + 127) - bias
            ln.store(table, q, ln.reinterpret(cost, np.int8))
    for target in range(len(targets.starts) - 1):
        residues = targets.residues[targets.starts[target] : targets.starts[target + 1]]
        peak = ln.splat(ZERO, np.int8)
        for q in range(Q):
            ln.store(row, q, ZERO)
        for i in range(0, len(residues), 2):
            # The file is far larger than any cache, so the next group's tables are fetched during the first target.
            for slot in range(slots if target == 0 and i * 2 < (targets.gap + 1) * Q else 0):
                ln.prefetch(costs.data, next_starts[slot] + i * 2 * BYTE_LANES)
            following = residues[i + 1] if i + 1 < len(residues) else targets.gap
            peak = _two_rows(row, table[residues[i] * Q :], table[following * Q :], peak)
        peak = ln.largest(peak, BYTE_LANES)
        for slot in range(slots):
            best[groups[group, slot], target] = ln.extract(peak, slot * BYTE_LANES) - ZERO
