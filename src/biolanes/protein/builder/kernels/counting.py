"""Counts the residues and transitions in the rows of an alignment.

A row holds indices into the alphabet's symbols, of which the last is "missing" (~).
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.protein.pipeline.kernels.optimal_accuracy import StatePaths
from biolanes.protein.pipeline.kernels.scores import Symbols
from biolanes.protein.records import DD, DELETE, DM, II, IM, INSERT, MATCH, MD, MI, MM


class Extent(ln.Record):
    """The columns that a row's residues span."""

    first: int
    end: int
    residues: int  # how many it has
    has_hole: bool  # whether "missing" stands between two of its other symbols


def _is_residue(symbols: Symbols, symbol: int) -> bool:
    return (symbol != len(symbols.background)) & (symbol < len(symbols.stands_for) - 2)


@ln.kernel()
def measure_extents(row: int, codes: Array2[np.uint8], symbols: Symbols, extents: Array1[Extent]) -> None:
    """Fill in one row's `Extent`."""
    line = codes[row]
    missing = len(symbols.stands_for) - 1
    first = 0
    end = len(line)
    residues = 0
    pieces = int(line[0] != missing)
    while first < end and not _is_residue(symbols, line[first]):
        first += 1
    while first < end and not _is_residue(symbols, line[end - 1]):
        end -= 1
    for column in range(len(line)):
        residues += _is_residue(symbols, line[column])
    for column in range(len(line) - 1):
        pieces += (line[column] == missing) & (line[column + 1] != missing)
    extent = extents[row]
    extent.first = first
    extent.end = end
    extent.residues = residues
    extent.has_hole = pieces > 1


@ln.kernel()
def checksum(item: int, codes: Array1[np.uint8], out: Array1[np.uint32]) -> None:
    """Bob Jenkins' one-at-a-time hash."""
    value = np.uint32(0)
    for i in range(len(codes)):
        value = np.uint32(np.uint32(value + codes[i]) * np.uint32(1025))
        value = np.uint32(value ^ (value >> np.uint32(6)))
    value = np.uint32(value * np.uint32(9))
    out[0] = np.uint32(value ^ (value >> np.uint32(11))) * np.uint32(32769)


@ln.kernel()
def tally(item: int, codes: Array2[np.uint8], extents: Array1[Extent], counts: Array2[np.int64]) -> None:
    """Add each row's symbols, within its extent, to counts[column, symbol]."""
    for row in range(len(codes)):
        for column in range(extents[row].first, extents[row].end):
            counts[column, codes[row, column]] += 1


@ln.kernel()
def mean_shares(
    row: int, codes: Array2[np.uint8], columns: Array1[np.int64], shares: Array2[np.float64], out: Array1[np.float64]
) -> None:
    """A row's position-based weight: the mean of shares[j, its symbol in columns[j]], over the shares above 0."""
    total = 0.0
    count = 0
    for j in range(len(columns)):
        share = shares[j, codes[row, columns[j]]]
        total += share
        count += share > 0
    out[row] = total / max(count, 1)


@ln.kernel(lanes=np.uint8, cpu_only=True)
def count_shared(
    item: int, codes: Array2[np.uint8], wanted: Array1[np.uint8], rows: Array1[np.int64], out: Array1[np.int64]
) -> None:
    """Count the columns in which row `rows[item]` has the `wanted` symbol. The columns must fill whole vectors."""
    line = codes[rows[item]]
    shared = 0
    for column in range(0, len(wanted), ln.count()):
        shared += ln.total(ln.load(line, column) == ln.load(wanted, column))
    out[item] = shared


@ln.kernel()
def weigh_columns(
    item: int,
    codes: Array2[np.uint8],
    symbols: Symbols,
    weights: Array1[np.float64],
    filled: Array1[np.float32],
    present: Array1[np.float32],
) -> None:
    """For each column, add the weights of the rows with a residue to `filled`, and with a gap too to `present`."""
    for row in range(len(codes)):
        line = codes[row]
        weight = weights[row]
        for column in range(len(line)):
            filled[column] += weight * _is_residue(symbols, line[column])
            present[column] += weight * (line[column] < len(symbols.stands_for) - 2)


@ln.kernel()
def follow_rows(
    row: int, codes: Array2[np.uint8], symbols: Symbols, slots: Array1[np.int32], repair: bool, paths: StatePaths
) -> None:
    """Fill in a row's state path, given each column's slot.

    Plan 7 has no transition between an insert and a delete state. With `repair`, the inserted residue at such a
    junction moves into the deleted node's match state.
    """
    line = codes[row]
    at = paths.bounds[row]
    gap = len(symbols.background)
    previous = MATCH
    deleted = 0
    for column in range(len(line)):
        slot = slots[column]
        if line[column] == gap:
            if slot & 1 and repair and previous == INSERT:
                paths.slots[at - 1] = slot
                previous = MATCH
            elif slot & 1:
                previous = DELETE
                deleted = slot
        elif line[column] != len(symbols.stands_for) - 1:
            if not slot & 1 and repair and previous == DELETE:
                slot = deleted
            paths.slots[at] = slot
            paths.residues[at] = line[column]
            previous = MATCH if slot & 1 else INSERT
            at += 1


def _count_emission(symbols: Symbols, symbol: int, weight: np.float32, counts: Array1[np.float32]) -> None:
    """Count one emission. An ambiguous symbol is shared equally among the residues that it stands for."""
    if symbol < len(counts):
        counts[symbol] += weight
        return
    meanings = 0
    for residue in range(len(counts)):
        meanings += symbols.stands_for[symbol, residue]
    for residue in range(len(counts)):
        if symbols.stands_for[symbol, residue]:
            counts[residue] += weight / np.float32(meanings)


def _count_transitions(slot: int, following: int, weight: np.float32, transitions: Array2[np.float32]) -> None:
    """Count the transitions from the state of one residue to that of the next, through any deletes."""
    node = (slot + 1) >> 1
    reached = (following + 1) >> 1
    if not following & 1:
        transitions[node, MI if slot & 1 else II] += weight
    elif reached == node + 1:
        transitions[node, MM if slot & 1 else IM] += weight
    else:
        transitions[node, MD] += weight
        for deleted in range(node + 1, reached - 1):
            transitions[deleted, DD] += weight
        transitions[reached - 1, DM] += weight


@ln.kernel()
def count_paths(
    item: int,
    paths: StatePaths,
    symbols: Symbols,
    weights: Array1[np.float32],
    match: Array2[np.float32],
    inserts: Array2[np.float32],
    transitions: Array2[np.float32],
) -> None:
    """Add up the weighted emissions and transitions of repaired paths.

    A path leads from the match state of node 0 to that of a node after the last. A fragment is counted from its first
    match state, up to but not including its last.
    """
    for row in range(len(weights)):
        first = paths.bounds[row]
        end = paths.bounds[row + 1]
        weight = weights[row]
        start = first
        stop = end
        beyond = 2 * len(match) - 1
        while paths.unknown_ends[row, 0] and start < end and not paths.slots[start] & 1:
            start += 1
        while paths.unknown_ends[row, 1] and stop > first and not paths.slots[stop - 1] & 1:
            stop -= 1
        start = start if start < end else first
        stop = stop - paths.unknown_ends[row, 1] if stop > first else end
        if not paths.unknown_ends[row, 0]:
            _count_transitions(-1, paths.slots[first] if first < end else beyond, weight, transitions)
        for i in range(start, stop):
            slot = paths.slots[i]
            _count_emission(symbols, paths.residues[i], weight, (match if slot & 1 else inserts)[(slot + 1) >> 1])
            if i + 1 < end or not paths.unknown_ends[row, 1]:
                _count_transitions(slot, paths.slots[i + 1] if i + 1 < end else beyond, weight, transitions)
