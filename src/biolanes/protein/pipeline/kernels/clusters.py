"""HMMER's clustering of a stochastic traceback ensemble, which turns sampled domains into envelopes.

The clustering is by single linkage. Two domains are linked if they overlap by 80% of the shorter, both in the target
and in the model, and if they start or end within 4 diagonals of each other. A cluster gives an envelope if at least a
quarter of the paths have a domain in it. The envelope reaches to the outermost ends that 2% of those paths have.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Work1
from biolanes.protein.pipeline.kernels.layout import Int32

SAMPLES = 200
"""How many paths are sampled in each region."""

LEAST_SUPPORT = SAMPLES // 4
_MOST_DIAGONALS = 4
_ENDPOINT_SHARE = np.float32(0.02)
_LOWEST = 1
_HIGHEST = -1


class Segment(ln.Record):
    """One domain of a sampled path. Residues count from 1 in the region, and nodes from 0. Both ends are included."""

    first: Int32
    last: Int32
    first_node: Int32
    last_node: Int32
    sample: Int32  # which path it is from


class Cluster(ln.Record):
    """The envelope that a cluster of segments gives."""

    first: Int32
    last: Int32
    support: Int32  # how many paths have a segment in it
    is_dominated: bool


class _SortedSegments(NamedTuple):
    """The segments in order of `first`, with an array for each field, so that a vector can test many at once."""

    first: Work1[np.int32]
    last: Work1[np.int32]
    first_node: Work1[np.int32]
    last_node: Work1[np.int32]
    sample: Work1[np.int32]
    is_free: Work1[np.int32]  # 1 until the segment has joined a cluster


class Workspace(NamedTuple):
    """What `find_envelopes` needs for one region."""

    table: _SortedSegments
    ranks: Work1[np.int32]  # where each segment is in `table`
    started_by: Work1[np.int32]  # for each residue, how many segments start at or before it
    members: Work1[np.int32]  # of the cluster that is being grown
    tally: Work1[np.int32]  # for each residue or node
    counted_in: Work1[np.int32]  # for each path, the last cluster that it has been counted in
    clusters: Work1[Cluster]

    @classmethod
    def sized(cls, segments: int, reach: int, lanes: int) -> Self:
        """For so many segments, in which no residue or node has a number above `reach`."""
        column = ln.work(segments + lanes)
        return cls(
            table=_SortedSegments(*[column] * len(_SortedSegments._fields)),
            ranks=column,
            started_by=ln.work(reach + 2),
            members=column,
            tally=ln.work(reach + 2),
            counted_in=ln.work(SAMPLES),
            clusters=ln.work(segments // LEAST_SUPPORT + 1),
        )


def _clear(values: Array1[np.int32]) -> None:
    for i in range(len(values)):
        values[i] = 0


def _sort(segments: Array1[Segment], reach: int, work: Workspace) -> int:
    """Fill `table`, `ranks` and `started_by` by a counting sort. Returns the length of the longest segment."""
    started_by = work.started_by[: reach + 2]
    _clear(started_by)
    longest = 0
    for s in range(len(segments)):
        started_by[segments[s].first + 1] += 1
        longest = max(longest, segments[s].last - segments[s].first + 1)
    for i in range(1, len(started_by)):
        started_by[i] += started_by[i - 1]
    for s in range(len(segments)):
        segment = segments[s]
        rank = started_by[segment.first]
        started_by[segment.first] += 1
        work.ranks[s] = rank
        work.table.first[rank] = segment.first
        work.table.last[rank] = segment.last
        work.table.first_node[rank] = segment.first_node
        work.table.last_node[rank] = segment.last_node
        work.table.sample[rank] = segment.sample
        work.table.is_free[rank] = 1
    ln.store(work.table.is_free, len(segments), 0)
    return longest


def _overlap_enough(firsts: Array1[np.int32], lasts: Array1[np.int32], one: int, others: int, extra: int) -> ln.Vector:
    """Which segments of the vector at `others` share 80% with `one`. `extra` is 1 to count both ends of the overlap."""
    first = firsts[one]
    last = lasts[one]
    their_first = ln.load(firsts, others)
    their_last = ln.load(lasts, others)
    shared = ln.minimum(their_last, last) - ln.maximum(their_first, first) + extra
    return 5 * shared >= 4 * (ln.minimum(their_last - their_first, last - first) + 1)


def _on_near_diagonals(residues: Array1[np.int32], nodes: Array1[np.int32], one: int, others: int) -> ln.Vector:
    theirs = ln.load(residues, others) - ln.load(nodes, others)
    return abs(theirs - (residues[one] - nodes[one])) <= _MOST_DIAGONALS


def _grow(work: Workspace, longest: int, seed: int) -> Array1[np.int32]:
    """The rows of `table` that are in the cluster of the free segment `seed`, by a breadth-first search."""
    table = work.table
    work.members[0] = seed
    table.is_free[seed] = 0
    size = 1
    visited = 0
    while visited < size:
        one = work.members[visited]
        visited += 1
        earliest = work.started_by[max(table.first[one] - longest, 0)]
        for others in range(earliest, work.started_by[table.last[one]], ln.count()):
            linked = ln.load(table.is_free, others) != 0
            if ln.any_of(linked):
                linked &= _overlap_enough(table.first, table.last, one, others, 1)
                # HMMER counts the overlap in the model one short.
                linked &= _overlap_enough(table.first_node, table.last_node, one, others, 0)
                starts_near = _on_near_diagonals(table.first, table.first_node, one, others)
                linked &= starts_near | _on_near_diagonals(table.last, table.last_node, one, others)
                if ln.any_of(linked):
                    ln.store(table.is_free, others, ln.select(linked, 0, ln.load(table.is_free, others)))
                    size += ln.store_selected(work.members, size, ln.iota() + others, linked)
    return work.members[:size]


def _support(work: Workspace, members: Array1[np.int32], cluster: int) -> int:
    """How many paths have a segment among the members. `cluster` is a number above 0 that no other cluster has."""
    support = 0
    for m in range(len(members)):
        sample = work.table.sample[members[m]]
        support += work.counted_in[sample] != cluster
        work.counted_in[sample] = cluster
    return support


def _endpoint(
    values: Array1[np.int32], members: Array1[np.int32], needed: int, side: int, tally: Array1[np.int32]
) -> int:
    """The _LOWEST or _HIGHEST value that `needed` members have, or else the commonest. `tally` is left all zeros."""
    for m in range(len(members)):
        tally[values[members[m]]] += 1
    outermost = -1
    commonest = int(values[members[0]])
    for m in range(len(members)):
        value = int(values[members[m]])
        if tally[value] >= needed and (outermost < 0 or side * value < side * outermost):
            outermost = value
        if tally[value] > tally[commonest] or (tally[value] == tally[commonest] and value < commonest):
            commonest = value
    for m in range(len(members)):
        tally[values[members[m]]] = 0
    return outermost if outermost >= 0 else commonest


def _insert(clusters: Array1[Cluster], count: int, first: int, last: int, support: int) -> None:
    """Add to the `count` clusters so far, which are kept in order of their first residue, and then of arrival."""
    at = count
    while at and clusters[at - 1].first > first:
        clusters[at] = clusters[at - 1]
        at -= 1
    clusters[at].first = first
    clusters[at].last = last
    clusters[at].support = support
    clusters[at].is_dominated = False


def _drop_dominated(clusters: Array1[Cluster]) -> Array1[Cluster]:
    """Of two envelopes that overlap by 80%, drop the one with less support, or else the earlier."""
    kept = 0
    for c in range(len(clusters)):
        one = clusters[c]
        for later in range(c + 1, len(clusters)):
            other = clusters[later]
            shared = min(one.last, other.last) - other.first + 1
            if shared <= 0:
                break
            if 5 * shared >= 4 * (min(one.last - one.first, other.last - other.first) + 1):
                clusters[later if one.support > other.support else c].is_dominated = True
        if not one.is_dominated:
            clusters[kept] = one
            kept += 1
    return clusters[:kept]


def find_envelopes(segments: Array1[Segment], reach: int, work: Workspace) -> Array1[Cluster]:
    """The envelopes, from left to right, as a view of `work`. No residue or node has a number above `reach`."""
    table = work.table
    longest = _sort(segments, reach, work)
    _clear(work.tally[: reach + 2])
    _clear(work.counted_in)
    count = 0
    for s in range(len(segments)):
        if not table.is_free[work.ranks[s]]:
            continue
        members = _grow(work, longest, work.ranks[s])
        support = _support(work, members, s + 1)
        if support < LEAST_SUPPORT:
            continue
        needed = math.ceil(np.float32(support) * _ENDPOINT_SHARE)
        first = _endpoint(table.first, members, needed, _LOWEST, work.tally)
        last = _endpoint(table.last, members, needed, _HIGHEST, work.tally)
        first_node = _endpoint(table.first_node, members, needed, _LOWEST, work.tally)
        last_node = _endpoint(table.last_node, members, needed, _HIGHEST, work.tally)
        if first <= last and first_node <= last_node:
            _insert(work.clusters, count, first, last, support)
            count += 1
    return _drop_dominated(work.clusters[:count])
