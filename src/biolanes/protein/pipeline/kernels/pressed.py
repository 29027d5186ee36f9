"""Reads pressed profiles in place, in the striped layout (Farrar 2007) of HMMER's 16-byte vectors.

A record of a .h3f file has two tables of costs. In the first, each symbol's row is followed by 17 vectors that repeat
its start. The second is described in `prefilter.py`. A record of a .h3p file has the tables of Viterbi and Forward.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work2
from biolanes.protein.pipeline.kernels.scores import (
    ENTER,
    LOWEST,
    VITERBI_COLUMNS,
    VITERBI_PADDING,
    fill_viterbi_transitions,
)
from biolanes.protein.pipeline.kernels.viterbi import StripedScores
from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM

FILTER_MAGIC = 0xB3E6E6F3
PROFILE_MAGIC = 0xB3E6F0F3
BYTE_LANES = 16  # in MSV's vectors
WORD_LANES = 8  # in Viterbi's
EXTRA_VECTORS = 17

ARRIVING = np.array([MM, IM, DM])
LEAVING = np.array([MD, MI, II])
"""In a .h3p file, each vector of nodes has seven of transitions: the entry, ARRIVING from the node before, and LEAVING.

The vectors of D -> D follow those of all the nodes.
"""

# The bytes of a .h3f record before the name, between the name and the costs, and after the costs.
_OPENING = 16
_AFTER_NAME = 14
_CLOSING = 132


class Cursor(ln.Record):
    """How far `walk_records` has come."""

    offset: int  # in bytes
    records: int


class FilterRecords(NamedTuple):
    """What `walk_records` notes of each record of a .h3f file. Offsets are in bytes."""

    nodes: Array1[np.int64]
    costs: Array1[np.int64]  # the offset of the second table
    biases: Array1[np.uint8]
    closings: Array1[np.int64]  # the offset of what follows that table
    model_offsets: Array1[np.int64]  # of the model's record in the .h3m file
    fits: Array2[np.float32]  # MSV's mu and lambda

    @classmethod
    def empty(cls, count: int) -> Self:
        nodes, costs, closings, model_offsets = np.empty((4, count), np.int64)
        return cls(nodes, costs, np.empty(count, np.uint8), closings, model_offsets, np.empty((count, 2), np.float32))


def vectors_of(nodes: int, lanes: int) -> int:
    """HMMER's Q, which is never less than 2."""
    return max(2, (nodes + lanes - 1) // lanes)


def _uint32_at(data: Array1[np.uint8], at: int) -> Any:
    return np.int64(ln.view_as(data[at : at + 4], np.uint32)[0])


@ln.kernel()
def walk_records(
    item: int, data: Array1[np.uint8], alphabet: int, symbols: int, out: FilterRecords, reached: Array1[Cursor]
) -> None:
    """Note the records of a .h3f file, until `out` is full or what follows is no whole record of this alphabet."""
    at = 0
    row = 0
    while row < len(out.nodes) and at + _OPENING <= len(data):
        nodes = _uint32_at(data, at + 4)
        Q = vectors_of(nodes, BYTE_LANES)
        costs = at + _OPENING + _uint32_at(data, at + 12) + _AFTER_NAME
        closing = costs + symbols * BYTE_LANES * (2 * Q + EXTRA_VECTORS)
        end = closing + _CLOSING
        if _uint32_at(data, at) != FILTER_MAGIC or _uint32_at(data, at + 8) != alphabet or end > len(data):
            break
        if nodes == 0 or _uint32_at(data, end - 4) != FILTER_MAGIC:
            break
        out.nodes[row] = nodes
        out.costs[row] = closing - symbols * BYTE_LANES * Q
        out.biases[row] = data[costs - 1]
        out.closings[row] = closing
        out.model_offsets[row] = ln.view_as(data[closing + 24 : closing + 32], np.int64)[0]
        calibration = ln.view_as(data[closing : closing + 8], np.float32)
        for parameter in range(2):
            out.fits[row, parameter] = calibration[parameter]
        at = end
        row += 1
    reached[0].offset = at
    reached[0].records = row


class StoredTables(NamedTuple):
    """Where the tables of some models are in the pressed files."""

    nodes: Array1[np.int32]
    filters: Array1[np.uint8]  # the .h3f file
    costs: Array1[np.int64]  # where in it each model's second table starts: unsigned costs, with a bias added
    biases: Array1[np.int16]
    profiles: Array1[np.uint8]  # the .h3p file
    viterbi: Array1[np.int64]  # where in it each model's Viterbi scores start, just after its transitions
    symbols: Array1[np.int64]  # the symbols whose rows are needed


class Workspace(NamedTuple):
    """What `restripe` needs for one model."""

    sources: Work2[np.int32]  # (Q, lanes): each node's index in a stored row, or -1 for padding
    transition_scores: Work2[np.int16]  # as in `NodeTables`
    viterbi_transitions: Work2[np.int16]

    @classmethod
    def sized(cls, nodes: int, lanes: int) -> Self:
        return cls(
            sources=ln.work(nodes // lanes + 1, lanes),
            transition_scores=ln.work(nodes, ENTER + 1),
            viterbi_transitions=ln.work(nodes, VITERBI_COLUMNS),
        )


@ln.kernel()
def find_viterbi_scores(
    model: int, data: Array1[np.uint8], symbols: int, lengths: Array1[np.int32], offsets: Array1[np.int64]
) -> None:
    """Move `offsets[model]` from the start of a .h3p record to its Viterbi scores, or to -1 if the record is wrong."""
    at = offsets[model]
    nodes = lengths[model]
    offsets[model] = -1
    if (
        not 0 <= at <= len(data) - _OPENING
        or _uint32_at(data, at) != PROFILE_MAGIC
        or _uint32_at(data, at + 4) != nodes
    ):
        return
    at += _OPENING - 4
    for _ in range(3):  # the name, the accession and the description
        size = _uint32_at(data, at) if at + 4 <= len(data) else 0
        at += 4 + size + (size > 0)
    row_bytes = BYTE_LANES * vectors_of(nodes, WORD_LANES)
    at += 4 * (nodes + 2) + (ENTER + 1) * row_bytes  # past the annotations and the transitions
    if at + symbols * row_bytes <= len(data):
        offsets[model] = at


def _read_transitions(profiles: Array1[np.uint8], end: int, scores: Array2[np.int16]) -> None:
    """One model's rows of `NodeTables.transition_scores`, from the stored transitions that end at `end`."""
    Q = vectors_of(len(scores), WORD_LANES)
    words = ln.view_as(profiles[end - (ENTER + 1) * BYTE_LANES * Q : end], np.int16)
    stored = ln.reshape(words, (Q, 7, WORD_LANES))
    stored_dd = ln.reshape(words[stored.size :], (Q, WORD_LANES))
    for k in range(len(scores)):
        lane, q = divmod(k, Q)
        scores[k, ENTER] = stored[q, 0, lane]
        scores[k, DD] = stored_dd[q, lane]
        for t in range(3):
            scores[k, LEAVING[t]] = stored[q, 4 + t, lane]
            scores[k, ARRIVING[t]] = LOWEST
            if k:
                scores[k - 1, ARRIVING[t]] = stored[q, 1 + t, lane]


def _restripe_scores(
    stored: StoredTables, model: int, gapped: bool, sources: Array1[np.int32], out: StripedScores
) -> None:
    """Copy the rows of the needed symbols, in the order that `sources` gives."""
    size = BYTE_LANES * vectors_of(stored.nodes[model], WORD_LANES if gapped else BYTE_LANES)
    bias = stored.biases[model]
    for row in range(len(stored.symbols)):
        symbol = stored.symbols[row]
        scores = ln.view_as(out.emissions[symbol], np.int16)[out.first[model] * out.emissions.shape[2] :]
        if gapped:
            words = ln.view_as(stored.profiles[stored.viterbi[model] + symbol * size :], np.int16)
            for cell in range(len(sources)):
                scores[cell] = LOWEST if sources[cell] < 0 else words[sources[cell]]
        else:
            costs = stored.filters[stored.costs[model] + symbol * size :]
            for cell in range(len(sources)):
                scores[cell] = LOWEST if sources[cell] < 0 else bias - costs[sources[cell]]


@ln.kernel()
def restripe(
    item: int, models: Array1[np.int64], stored: StoredTables, gapped: bool, work: Workspace, out: StripedScores
) -> None:
    """Lay out one model's stored tables for `viterbi.best_paths`, whose vectors are wider than HMMER's."""
    model = models[item]
    nodes = stored.nodes[model]
    first = out.first[model]
    Q = out.first[model + 1] - first
    lanes = out.emissions.shape[2]
    stored_lanes = WORD_LANES if gapped else BYTE_LANES
    stored_Q = vectors_of(nodes, stored_lanes)
    if gapped:
        _read_transitions(stored.profiles, stored.viterbi[model], work.transition_scores[:nodes])
        fill_viterbi_transitions(work.transition_scores[:nodes], work.viterbi_transitions)
    for q in range(Q):
        for lane in range(lanes):
            k = q + lane * Q
            work.sources[q, lane] = k % stored_Q * stored_lanes + k // stored_Q if k < nodes else -1
            for t in range(VITERBI_COLUMNS if gapped else 0):
                out.transitions[first + q, t, lane] = (
                    work.viterbi_transitions[k, t] if k < nodes else VITERBI_PADDING[t]
                )
    _restripe_scores(stored, model, gapped, ln.reshape(work.sources, (Q * lanes,)), out)
