"""Work on pressed profiles, in the layout that HMMER stores.

A record of a .h3f file has two tables of costs. In the first, each symbol's row is followed by 17 vectors that repeat
its start. The second is described in `screening`.
"""

from typing import Any, NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1, Work3
from biolanes.protein.pipeline.kernels.scores import ENTER, LOWEST, PADDING_STEPS, STEPS, viterbi_steps
from biolanes.protein.pipeline.kernels.viterbi import StripedScores
from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM

FILTER_MAGIC = 0xB3E6E6F3
PROFILE_MAGIC = 0xB3E6F0F3
STRIPES = 16
EXTRA_VECTORS = 17

ARRIVING = np.array([MM, IM, DM])
LEAVING = np.array([MD, MI, II])
"""In a .h3p file each vector has seven of transitions: entry, these from the node before, and these from its own."""

NODES, COSTS, BIAS, CLOSING, MODEL_OFFSET, RECORD_FIELDS = range(6)
"""What `walk_records` notes: the length, the second table's start, bias and end, and the .h3m record's start."""

_OPENING, _AFTER_NAME, _CLOSING = 16, 14, 132  # bytes before the name, between it and the costs, and after those


def vectors_of(nodes: int, lanes: int) -> int:
    return max(2, (nodes + lanes - 1) // lanes)


def _word_at(data: Array1[np.uint8], at: int) -> Any:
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
    """Note the records from byte `cursor[0]` on, with MSV's mu and lambda, in the columns from `cursor[1]` on.

    It stops when the columns are full, and at whatever is not a whole record of this alphabet.
    """
    at = cursor[0]
    row = cursor[1]
    while row < len(fits) and at + _OPENING <= len(data):
        nodes = _word_at(data, at + 4)
        vectors = vectors_of(nodes, STRIPES)
        costs = at + _OPENING + _word_at(data, at + 12) + _AFTER_NAME
        closing = costs + symbols * STRIPES * (2 * vectors + EXTRA_VECTORS)
        if _word_at(data, at) != FILTER_MAGIC or _word_at(data, at + 8) != alphabet or closing + _CLOSING > len(data):
            break
        if nodes == 0 or _word_at(data, closing + _CLOSING - 4) != FILTER_MAGIC:
            break
        fit = ln.view_as(data[closing : closing + 8], np.float32)
        records[NODES, row] = nodes
        records[COSTS, row] = closing - symbols * STRIPES * vectors
        records[BIAS, row] = data[costs - 1]
        records[CLOSING, row] = closing
        fits[row, 0] = fit[0]
        fits[row, 1] = fit[1]
        records[MODEL_OFFSET, row] = ln.view_as(data[closing + 24 : closing + 32], np.int64)[0]
        at = closing + _CLOSING
        row = row + 1
    cursor[0] = at
    cursor[1] = row


class Stored(NamedTuple):
    """Where some models' tables are."""

    nodes: Array1[np.int32]
    filters: Array1[np.uint8]  # the .h3f file
    costs: Array1[np.int64]  # where in it each model's second table starts: unsigned costs, with a bias added
    biases: Array1[np.int16]
    profiles: Array1[np.uint8]  # the .h3p file
    words: Array1[np.int64]  # where in it each model's Viterbi scores start, just after its transitions
    symbols: Array1[np.int64]  # those whose rows are needed


@ln.kernel()
def find_words(
    model: int, data: Array1[np.uint8], symbols: int, lengths: Array1[np.int32], places: Array1[np.int64]
) -> None:
    """Move `places[model]` from the start of a .h3p record to its Viterbi scores, or to -1 if the record is wrong."""
    at = places[model]
    nodes = lengths[model]
    places[model] = -1
    if not 0 <= at <= len(data) - _OPENING or _word_at(data, at) != PROFILE_MAGIC or _word_at(data, at + 4) != nodes:
        return
    at += _OPENING - 4
    for _ in range(3):  # the name, the accession and the description
        size = _word_at(data, at) if at + 4 <= len(data) else 0
        at += 4 + size + (size > 0)
    row_bytes = STRIPES * vectors_of(nodes, STRIPES // 2)
    at += 4 * (nodes + 2) + (ENTER + 1) * row_bytes  # past the annotations and the transitions
    if at + symbols * row_bytes <= len(data):
        places[model] = at


def _read_transitions(profiles: Array1[np.uint8], end: int, words: Array2[np.int16]) -> None:
    """One model's rows of `NodeTables.words`, from the stored transitions that end at `end`."""
    lanes = STRIPES // 2
    vectors = vectors_of(len(words), lanes)
    ways = ln.view_as(profiles[end - (ENTER + 1) * STRIPES * vectors : end], np.int16)
    for k in range(len(words)):
        at = k % vectors * 7 * lanes + k // vectors
        words[k, ENTER] = ways[at]
        words[k, DD] = ways[(7 * vectors + k % vectors) * lanes + k // vectors]
        for way in range(3):
            words[k, LEAVING[way]] = ways[at + (4 + way) * lanes]
            words[k, ARRIVING[way]] = LOWEST
            if k:
                words[k - 1, ARRIVING[way]] = ways[at + (1 + way) * lanes]


def _restripe_scores(stored: Stored, model: int, gapped: bool, sources: Array1[np.int32], out: StripedScores) -> None:
    """`sources` has, for each lane of each of the model's vectors, its place in a stored row or -1."""
    size = STRIPES * vectors_of(stored.nodes[model], STRIPES // 2 if gapped else STRIPES)
    bias = stored.biases[model]
    for row in range(len(stored.symbols)):
        symbol = stored.symbols[row]
        scores = ln.view_as(out.scores[symbol], np.int16)[out.first[model] * out.scores.shape[2] :]
        if gapped:
            words = ln.view_as(stored.profiles[stored.words[model] + symbol * size :], np.int16)
            for cell in range(len(sources)):
                scores[cell] = LOWEST if sources[cell] < 0 else words[sources[cell]]
        else:
            costs = stored.filters[stored.costs[model] + symbol * size :]
            for cell in range(len(sources)):
                scores[cell] = LOWEST if sources[cell] < 0 else bias - costs[sources[cell]]


@ln.kernel()
def restripe(
    item: int,
    models: Array1[np.int64],
    stored: Stored,
    gapped: bool,
    sources: Work1[np.int32],
    work: Work3[np.int16],
    out: StripedScores,
) -> None:
    """Lay one model's stored tables out for `viterbi.best_paths`. `work` has two tables with a row for each node."""
    model = models[item]
    width = out.scores.shape[2]
    nodes = stored.nodes[model]
    first = out.first[model]
    depth = out.first[model + 1] - out.first[model]
    lanes = STRIPES // 2 if gapped else STRIPES
    steps = work[1]
    vectors = vectors_of(nodes, lanes)
    if gapped:
        _read_transitions(stored.profiles, stored.words[model], work[0][:nodes])
        viterbi_steps(work[0][:nodes], steps)
    for q in range(depth):
        for lane in range(width):
            k = q + lane * depth
            sources[q * width + lane] = k % vectors * lanes + k // vectors if k < nodes else -1
            for step in range(STEPS if gapped else 0):
                out.steps[(first + q) * STEPS + step, lane] = steps[k, step] if k < nodes else PADDING_STEPS[step]
    _restripe_scores(stored, model, gapped, sources[: depth * width], out)
