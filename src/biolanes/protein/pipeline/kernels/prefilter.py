"""The first filter for a few sequences and very many models, whose tables are read once and from where they lie.

    S(i, k) = max(S(i - 1, k - 1) - cost(k, x_i), 0)

A table has, for each symbol, Q vectors of 16 costs in thirds of a bit, with a bias added. Lane z of vector q has node
q + z Q, as in a .h3f file. Models that have the same Q go side by side in a wider vector.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work2
from biolanes.protein.pipeline.kernels.pressed import STRIPES, vectors_of
from biolanes.protein.pipeline.kernels.scores import MSV_SCALE, SYMBOLS, Symbols
from biolanes.protein.pipeline.kernels.ssv import ZERO

BIAS = 32
"""Of the tables that `least_costs` makes. No residue scores more."""

_MARGIN = 1e-3  # in thirds of a bit: far more than float32 loses
_NEVER = 255


class Costs(NamedTuple):
    """Where the tables of some models are."""

    data: Array1[np.uint8]
    starts: Array1[np.int64]
    biases: Array1[np.uint8]
    nodes: Array1[np.int32]


class Targets(NamedTuple):
    residues: Array1[np.uint8]
    starts: Array1[np.int64]
    symbols: Array1[np.int64]  # those that they have, and the gap
    gap: int


@ln.kernel()
def least_costs(
    model: int, match: Array2[np.float32], first_rows: Array1[np.int64], symbols: Symbols, targets: Targets, out: Costs
) -> None:
    """A model's table from its emissions. A few costs are one too low, so no sequence scores less than it should."""
    rows = match[first_rows[model] + 1 :]
    vectors = vectors_of(out.nodes[model], STRIPES)
    odds = ln.scratch(np.float32, (SYMBOLS, STRIPES))
    scores = ln.scratch(np.float32, STRIPES)
    for q in range(vectors):
        for residue in range(targets.gap):
            for lane in range(STRIPES):
                node = q + lane * vectors
                odds[residue, lane] = rows[node, residue] if node < out.nodes[model] else np.float32(0)
        for residue in range(targets.gap):
            for lane in range(STRIPES):
                odds[residue, lane] = ln.log(odds[residue, lane] / symbols.background[residue])
        for index in range(len(targets.symbols)):
            symbol = targets.symbols[index]
            if symbol >= targets.gap:
                _mean_scores(odds, symbols, symbol, scores)
            own = odds[symbol] if symbol < targets.gap else scores
            costs = out.data[out.starts[model] :]
            for lane in range(STRIPES):
                cost = np.float32(BIAS + 0.5 - _MARGIN) - own[lane] * MSV_SCALE
                held = ln.maximum(ln.minimum(cost, np.float32(_NEVER)), np.float32(0))
                costs[(symbol * vectors + q) * STRIPES + lane] = np.int32(held)


def _mean_scores(scores: Array2[np.float32], symbols: Symbols, symbol: int, means: Array1[np.float32]) -> None:
    """Of the residues that a symbol stands for, or NaN if there are none."""
    weight = np.float32(0)
    for lane in range(STRIPES):
        means[lane] = 0
    for residue in range(len(symbols.background)):
        if symbols.stands_for[symbol, residue]:
            weight += symbols.background[residue]
            for lane in range(STRIPES):
                means[lane] += scores[residue, lane] * symbols.background[residue]
    for lane in range(STRIPES):
        means[lane] /= weight


def _side_by_side(data: Array1[np.uint8], starts: Array1[np.int64], at: int) -> ln.Vector:
    merged = ln.load_repeated(data, starts[0] + at, STRIPES)
    for seat in range(1, ln.count() // STRIPES):
        own = ln.load_repeated(data, starts[seat] + at, STRIPES)
        merged = ln.select(ln.iota(np.uint8) >= seat * STRIPES, own, merged)
    return merged


def _two_rows(row: Array2[np.int8], upper: Array2[np.int8], lower: Array2[np.int8], peak: ln.Vector) -> ln.Vector:
    """The upper row stays in registers, which halves the loads and stores."""
    last = len(row) - 1
    above = ln.shift(ln.load(row, last), ZERO, 1, STRIPES)
    between = ln.shift(ln.subtract_saturated(ln.load(row, last - 1), ln.load(upper, last)), ZERO, 1, STRIPES)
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
    group: int, costs: Costs, groups: Array2[np.int64], targets: Targets, work: Work2[np.int8], best: Array2[np.uint8]
) -> None:
    """best[model, target], as `ssv.best_diagonals` gives it, for the models of a row of `groups`, which have one Q.

    `work` has room for Q vectors for each symbol, and for Q more.
    """
    vectors = vectors_of(costs.nodes[groups[group, 0]], STRIPES)
    seats = ln.count() // STRIPES
    starts = ln.scratch(np.int64, 4)
    ahead = ln.scratch(np.int64, 4)
    bias = ln.splat(0, np.uint8)
    for seat in range(seats):
        starts[seat] = costs.starts[groups[group, seat]]
        ahead[seat] = costs.starts[groups[min(group + 1, len(groups) - 1), seat]]
        bias = ln.select(ln.iota(np.uint8) >= seat * STRIPES, costs.biases[groups[group, seat]], bias)
    row = work[:vectors]
    table = work[vectors:]
    for index in range(len(targets.symbols)):
        for q in range(targets.symbols[index] * vectors, (targets.symbols[index] + 1) * vectors):
            cost = ln.minimum(_side_by_side(costs.data, starts, q * STRIPES), bias + 127) - bias
            ln.store(table, q, ln.reinterpret(cost, np.int8))
    for target in range(len(targets.starts) - 1):
        residues = targets.residues[targets.starts[target] : targets.starts[target + 1]]
        peak = ln.splat(ZERO, np.int8)
        for q in range(vectors):
            ln.store(row, q, ZERO)
        for i in range(0, len(residues), 2):
            for seat in range(seats if target == 0 and i * 2 < (targets.gap + 1) * vectors else 0):
                ln.prefetch(costs.data, ahead[seat] + i * 2 * STRIPES)  # the file is far larger than any cache
            following = residues[i + 1] if i + 1 < len(residues) else targets.gap
            peak = _two_rows(row, table[residues[i] * vectors :], table[following * vectors :], peak)
        peak = ln.largest(peak, STRIPES)
        for seat in range(seats):
            best[groups[group, seat], target] = ln.extract(peak, seat * STRIPES) - ZERO
