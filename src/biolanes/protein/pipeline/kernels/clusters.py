"""Turns the domains of sampled paths into envelopes, by single-linkage clustering.

Two domains are linked if they overlap by 80% of the shorter, in the target and in the model, and start or end within
4 diagonals of each other. A cluster that a quarter of the paths have gives an envelope.
"""

import math

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2

SAMPLES = 200
FIRST, LAST, FIRST_NODE, LAST_NODE, SAMPLE, FIELDS = range(6)
_FREE = FIELDS  # a column of the sorted table: 1 until the domain has joined a cluster
_SUPPORT = 2  # a field of an envelope, after FIRST and LAST


def workspace(segments: int, reach: int, lanes: int) -> int:
    """How many int32 `find_envelopes` needs."""
    return (FIELDS + 3) * (segments + lanes) + 2 * (reach + 2) + SAMPLES


def _sort(
    segments: Array2[np.int32], table: Array1[np.int32], stride: int, places: Array1[np.int32], ends: Array1[np.int32]
) -> int:
    """Writes the fields as columns, in order of FIRST. Then ends[i] domains start by i. Returns the longest length."""
    longest = 0
    for i in range(len(ends)):
        ends[i] = 0
    for s in range(len(segments)):
        ends[segments[s, FIRST] + 1] += 1
        longest = max(longest, segments[s, LAST] - segments[s, FIRST] + 1)
    for i in range(1, len(ends)):
        ends[i] += ends[i - 1]
    for s in range(len(segments)):
        place = places[s] = ends[segments[s, FIRST]]
        ends[segments[s, FIRST]] += 1
        for field in range(FIELDS):
            table[field * stride + place] = segments[s, field]
        table[_FREE * stride + place] = 1
    ln.store(table, _FREE * stride + len(segments), 0)
    return longest


def _overlap_enough(table: Array1[np.int32], firsts: int, lasts: int, one: int, others: int, extra: int) -> ln.Vector:
    first = table[firsts + one]
    last = table[lasts + one]
    their_first = ln.load(table, firsts + others)
    their_last = ln.load(table, lasts + others)
    shared = ln.minimum(their_last, last) - ln.maximum(their_first, first) + extra
    return 5 * shared >= 4 * (ln.minimum(their_last - their_first, last - first) + 1)


def _near(table: Array1[np.int32], residues: int, nodes: int, one: int, others: int) -> ln.Vector:
    theirs = ln.load(table, residues + others) - ln.load(table, nodes + others)
    return abs(theirs - (table[residues + one] - table[nodes + one])) <= 4


def _grow(
    table: Array1[np.int32], stride: int, ends: Array1[np.int32], longest: int, seed: int, members: Array1[np.int32]
) -> int:
    """Lists the cluster of a free domain in `members`, and returns its size."""
    first = FIRST * stride
    last = LAST * stride
    first_node = FIRST_NODE * stride
    last_node = LAST_NODE * stride
    free = table[_FREE * stride :]
    members[0] = seed
    free[seed] = 0
    size = 1
    visited = 0
    while visited < size:
        one = members[visited]
        visited += 1
        for others in range(ends[max(table[first + one] - longest, 0)], ends[table[last + one]], ln.count()):
            linked = ln.load(free, others) != 0
            if ln.any_of(linked):
                # HMMER counts the overlap in the model one short.
                linked &= _overlap_enough(table, first, last, one, others, 1)
                linked &= _overlap_enough(table, first_node, last_node, one, others, 0)
                linked &= _near(table, first, first_node, one, others) | _near(table, last, last_node, one, others)
                if ln.any_of(linked):
                    ln.store(free, others, ln.select(linked, 0, ln.load(free, others)))
                    size += ln.store_selected(members, size, ln.iota() + others, linked)
    return size


def _endpoint(
    values: Array1[np.int32], members: Array1[np.int32], needed: int, sign: int, tally: Array1[np.int32]
) -> int:
    """The lowest (`sign` 1) or highest (-1) value that `needed` members have, or else the commonest."""
    for m in range(len(members)):
        tally[values[members[m]]] += 1
    outermost = -1
    commonest = int(values[members[0]])
    for m in range(len(members)):
        value = int(values[members[m]])
        if tally[value] >= needed and (outermost < 0 or sign * value < sign * outermost):
            outermost = value
        if tally[value] > tally[commonest] or (tally[value] == tally[commonest] and value < commonest):
            commonest = value
    for m in range(len(members)):
        tally[values[members[m]]] = 0
    return outermost if outermost >= 0 else commonest


def _insert(envelopes: Array2[np.int32], count: int, first: int, last: int, support: int) -> None:
    """Keeps the envelopes in order of their first residue, and of arrival."""
    while count and envelopes[count - 1, FIRST] > first:
        for field in range(3):
            envelopes[count, field] = envelopes[count - 1, field]
        count -= 1
    envelopes[count, FIRST] = first
    envelopes[count, LAST] = last
    envelopes[count, _SUPPORT] = support


def _drop_dominated(envelopes: Array2[np.int32], dominated: Array1[np.int32]) -> int:
    """Of two envelopes that overlap by 80%, drops the one with less support, or else the earlier."""
    kept = 0
    for e in range(len(envelopes)):
        dominated[e] = 0
    for e in range(len(envelopes)):
        one = envelopes[e]
        for later in range(e + 1, len(envelopes)):
            other = envelopes[later]
            shared = min(one[LAST], other[LAST]) - other[FIRST] + 1
            if shared <= 0:
                break
            if 5 * shared >= 4 * (min(one[LAST] - one[FIRST], other[LAST] - other[FIRST]) + 1):
                dominated[later if one[_SUPPORT] > other[_SUPPORT] else e] = 1
        if not dominated[e]:
            envelopes[kept, FIRST] = one[FIRST]
            envelopes[kept, LAST] = one[LAST]
            kept += 1
    return kept


def find_envelopes(segments: Array2[np.int32], reach: int, work: Array1[np.int32]) -> int:
    """Overwrites the first rows of `segments` with the envelopes' FIRST and LAST, and returns how many they are.

    No residue or node has a number above `reach`.
    """
    stride = len(segments) + ln.count()
    table = work
    places = work[(FIELDS + 1) * stride :]
    members = work[(FIELDS + 2) * stride :]
    ends = members[stride : stride + reach + 2]
    tally = members[stride + reach + 2 :]
    seen_in = members[stride + 2 * (reach + 2) :]
    longest = _sort(segments, table, stride, places, ends)
    count = 0
    for i in range(reach + 2 + SAMPLES):
        tally[i] = 0
    for s in range(len(segments)):
        if not table[_FREE * stride + places[s]]:
            continue
        cluster = members[: _grow(table, stride, ends, longest, places[s], members)]
        support = 0
        for m in range(len(cluster)):
            sample = table[SAMPLE * stride + cluster[m]]
            support += seen_in[sample] != s + 1
            seen_in[sample] = s + 1
        if 4 * support < SAMPLES:
            continue
        needed = math.ceil(np.float32(support) * np.float32(0.02))
        ends_of = ln.scratch(np.int64, 4)
        for field in range(4):
            ends_of[field] = _endpoint(table[field * stride :], cluster, needed, -1 if field & 1 else 1, tally)
        if ends_of[FIRST] <= ends_of[LAST] and ends_of[FIRST_NODE] <= ends_of[LAST_NODE]:
            _insert(segments, count, ends_of[FIRST], ends_of[LAST], support)
            count += 1
    return _drop_dominated(segments[:count], places)
