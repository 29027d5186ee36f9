"""Work on pressed profiles, in the layout that HMMER stores.

A record of a .h3f file has, for each symbol, a row of Q + 17 vectors of 16 costs in thirds of a bit. Lane z of vector q
has node q + z * Q, and the last 17 vectors repeat the first ones. So a diagonal keeps its lane while it moves along the
row, and goes up one lane each time it comes round to vector 0.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1, Work2
from biolanes.protein.kernels import scores
from biolanes.protein.kernels.ssv import ZERO
from biolanes.protein.records import II

FILTER_MAGIC = 0xB3E6E6F3
STRIPES, EXTRA_VECTORS = 16, 17

NODES, COSTS, MODEL_OFFSET, RECORD_FIELDS = range(4)
"""What `walk_records` notes: the model's length, where its costs start, and where its .h3m record does."""

_OPENING, _AFTER_NAME, _CLOSING = 16, 14, 132  # bytes before the name, between it and the costs, and after those
_REGISTERS = 4
_LINE = 64


def _word_at(data: Array1[np.uint8], at: int) -> np.int64:
    return np.int64(ln.view_as(data[at : at + 4], np.uint32)[0])


@ln.kernel()
def walk_records(
    item: int,
    data: Array1[np.uint8],
    alphabet: int,
    symbols: int,
    records: Array2[np.int64],
    fits: Array2[np.float32],
    cursor: Array1[np.int64],
) -> None:
    """Note the records from byte `cursor[0]` on, with MSV's mu and lambda, in the rows from `cursor[1]` on.

    It stops when the rows are full, and at whatever is not a whole record of this alphabet.
    """
    at, row = cursor[0], cursor[1]
    while row < len(records) and at + _OPENING <= len(data):
        nodes = _word_at(data, at + 4)
        vectors, costs = max(2, -(-nodes // STRIPES)), at + _OPENING + _word_at(data, at + 12) + _AFTER_NAME
        closing = costs + symbols * STRIPES * (2 * vectors + EXTRA_VECTORS)
        if _word_at(data, at) != FILTER_MAGIC or _word_at(data, at + 8) != alphabet or closing + _CLOSING > len(data):
            break
        if nodes == 0 or _word_at(data, closing + _CLOSING - 4) != FILTER_MAGIC:
            break
        fit = ln.view_as(data[closing : closing + 8], np.float32)
        records[row, NODES], records[row, COSTS], fits[row, 0], fits[row, 1] = nodes, costs, fit[0], fit[1]
        records[row, MODEL_OFFSET] = ln.view_as(data[closing + 24 : closing + 32], np.int64)[0]
        at, row = closing + _CLOSING, row + 1
    cursor[0], cursor[1] = at, row


class Targets(NamedTuple):
    residues: Array1[np.uint8]
    starts: Array1[np.int64]


def _band_peak(
    costs: Array1[np.int8], vectors: int, first: int, residues: Array1[np.uint8], wraps: Array1[np.int8], band: int
) -> ln.Vector:
    """The best score, lane by lane, on the diagonals that start in `band` registers from vector `first` on."""
    row, peak = ln.registers(np.int8, _REGISTERS), ln.splat(ZERO, np.int8)
    for r in range(band):
        row[r] = peak
    at, end, stride = first * STRIPES, vectors * STRIPES, (vectors + EXTRA_VECTORS) * STRIPES
    for i in range(len(residues)):
        for r in range(band):
            place = at + r * ln.count()
            moved = ln.select(ln.load(wraps, place) != 0, ln.shift(row[r], ZERO, 1, STRIPES), row[r])
            row[r] = ln.subtract_saturated(moved, ln.load(costs, residues[i] * stride + place))
            peak = ln.maximum(peak, row[r])
        at = at + STRIPES if at + STRIPES < end else 0
    return peak


@ln.kernel(lanes=np.int8, cpu_only=True)
def stored_diagonals(
    model: int,
    data: Array1[np.int8],
    records: Array2[np.int64],
    targets: Targets,
    wraps: Work1[np.int8],
    best: Array2[np.uint8],
) -> None:
    """best[model, target], as `ssv.best_diagonals` gives it, read from the stored rows where they lie.

    Building that kernel's strip pays only over many targets. `wraps` has room for the longest row.
    """
    costs, vectors = data[records[model, COSTS] :], max(2, -(-records[model, NODES] // STRIPES))
    for at in range(0, (vectors + EXTRA_VECTORS) * STRIPES, ln.count()):
        ln.store(wraps, at, 0)
    for vector in range(0, vectors + EXTRA_VECTORS, vectors):
        for lane in range(STRIPES):
            wraps[vector * STRIPES + lane] = 1
    held = ln.count() // STRIPES
    for target in range(len(targets.starts) - 1):
        residues = targets.residues[targets.starts[target] : targets.starts[target + 1]]
        peak = ln.splat(ZERO, np.int8)
        for first in range(0, vectors, _REGISTERS * held):
            if vectors - first > 2 * held:
                peak = ln.maximum(peak, _band_peak(costs, vectors, first, residues, wraps, _REGISTERS))
            else:
                peak = ln.maximum(peak, _band_peak(costs, vectors, first, residues, wraps, 2))
        best[model, target] = ln.largest(peak) - ZERO


@ln.kernel()
def transition_words(
    model: int,
    transitions: Array2[np.float32],
    first_nodes: Array1[np.int64],
    work: Work2[np.float32],
    words: Array2[np.int16],
) -> None:
    """Each node's seven transitions and its entry, in 1/500 bit. The arguments are those of `scores.score_nodes`."""
    first, nodes = first_nodes[model], first_nodes[model + 1] - first_nodes[model]
    scores.score_transitions(transitions[first + model : first + model + nodes + 1], work[:nodes])
    for k in range(nodes):
        for t in range(scores.ENTER + 1):
            words[first + k, t] = min(scores.word(work, k, t), -1 if t == II else 0)
