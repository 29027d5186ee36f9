"""Finds the regions of a target that hold domains, from where Forward and Backward expect domains to begin and end."""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work2
from biolanes.protein.pipeline.kernels.layout import SCALE, B, C, E, J, N, recorded_at

_CORE = np.float32(0.25)  # the occupancy around which a region forms
_EDGE = np.float32(0.10)  # a region stops where a domain is less likely than this to reach further
_SEVERAL = np.float32(0.20)  # the expected ends, and begins after them, that suggest a second domain


class Trails(NamedTuple):
    """Each target's trail: the row that it starts at, and the first lane of its quad."""

    values: Array2[np.float32]
    row: Array1[np.int64]
    lane: Array1[np.int64]


class _Trail(NamedTuple):
    """The special states of one target, in Forward or in Backward."""

    values: Array2[np.float32]
    lane: int


class _Posteriors(NamedTuple):
    """Indexed by residue, from 1. Entry 0 of the running totals is 0."""

    begins: Array1[np.float32]  # the expected number of domains that begin at or before the residue
    ends: Array1[np.float32]  # the same for those that end
    occupancy: Array1[np.float32]  # the probability that the residue is in a domain


def _trail(trails: Trails, item: int) -> _Trail:
    return _Trail(trails.values[2 * trails.row[item] :], trails.lane[item])


def _at(trail: _Trail, i: int, state: int) -> np.float32:
    return recorded_at(trail.values, trail.lane, i, state)


def _passing(forward: _Trail, backward: _Trail, i: int, state: int) -> np.float32:
    """The weight of the paths that are in a silent state after residue i."""
    return _at(forward, i, state) * _at(backward, i, state) * _at(forward, i, SCALE)


def _fill_posteriors(forward: _Trail, backward: _Trail, length: int, out: _Posteriors) -> None:
    """`norm` turns a weight at residue i into a probability: it is 1 / P(target), in that row's scale.

    The order of the float32 operations is part of the result, since a last bit can move the edge of a region.
    """
    loop = np.float32(1) - np.float32(3) / np.float32(length + 3)
    norm = np.float32(1) / _at(backward, 0, N)
    out.begins[0] = out.ends[0] = 0
    for i in range(1, length + 1):
        out.begins[i] = out.begins[i - 1] + _passing(forward, backward, i - 1, B) * norm
        norm *= _at(forward, i - 1, SCALE) / _at(backward, i - 1, SCALE)
        out.ends[i] = out.ends[i - 1] + _passing(forward, backward, i, E) * norm
        outside = np.float32(0)
        for flank in (N, J, C):
            outside += _at(forward, i - 1, flank) * _at(backward, i, flank) * loop * norm
        out.occupancy[i] = 1.0 - outside


def _within(totals: Array1[np.float32], first: int, last: int) -> np.float32:
    """What the residues from first to last add to a running total."""
    return totals[last] - totals[first - 1]


def _is_edge(posteriors: _Posteriors, totals: Array1[np.float32], i: int) -> bool:
    """Whether it is unlikely that residue i is in a domain, unless that begins there (or ends, if `totals` is ends)."""
    return bool(posteriors.occupancy[i] - _within(totals, i, i) < _EDGE)


def _left_edge(posteriors: _Posteriors, core: int, limit: int) -> int:
    for i in range(core, limit, -1):
        if _is_edge(posteriors, posteriors.begins, i):
            return i
    return limit


def _right_edge(posteriors: _Posteriors, core: int, limit: int) -> int:
    """The first edge after `core` and up to `limit`, or 0 if there is none."""
    for i in range(core + 1, limit + 1):
        if _is_edge(posteriors, posteriors.ends, i):
            return i
    return 0


def _best_cut(ends: Array1[np.float32], first: int, last: int) -> int:
    """Where a domain most likely ends in the second half of first..last. Ties go to `last`, or else the earliest."""
    cut = last
    for i in range((first + last) // 2, last):
        if _within(ends, i, i) > _within(ends, cut, cut):
            cut = i
    return cut


def _has_second_domain(posteriors: _Posteriors, first: int, last: int) -> bool:
    """Whether a domain may begin after one has ended. Begins only get fewer, so the first likely end decides."""
    for i in range(first, last + 1):
        if _within(posteriors.ends, first, i) >= _SEVERAL:
            return bool(_within(posteriors.begins, i, last) >= _SEVERAL)
    return False


def _list_regions(posteriors: _Posteriors, length: int, longest: int, item: int, out: Array2[np.int32]) -> int:
    """Grow a region to both sides of each core residue that is not in one yet. Returns how many rows it wrote."""
    count = last = seen = 0
    is_cut = False
    while seen < length:
        if is_cut:
            # What is left of a cut region goes on without a core of its own.
            first = last + 1
        else:
            seen += 1
            if not posteriors.occupancy[seen] >= _CORE:
                continue
            first = _left_edge(posteriors, seen, last + 1)
        limit = max(first + longest, seen + 1)
        last = _right_edge(posteriors, seen, min(limit, length))
        is_cut = not last
        if is_cut and limit > length:
            break  # The region is still open at the end of the target, and does not count.
        seen = limit if is_cut else last
        if is_cut:
            last = _best_cut(posteriors.ends, first, limit)
        out[count, 0] = item
        out[count, 1] = first
        out[count, 2] = last
        out[count, 3] = _has_second_domain(posteriors, first, last)
        count += 1
    return count


@ln.kernel(flush_to_zero=True)
def find_regions(
    item: int,
    ahead: Trails,
    behind: Trails,
    lengths: Array1[np.int32],
    longest: Array1[np.int64],
    work: Work2[np.float32],
    expected: Array1[np.float32],
    regions: Array2[np.int32],
    count: Array1[np.int64],
) -> None:
    """Appends (item, first, last, holds several domains) to `regions`, with residues counted from 1.

    A region that grows to longest[item] is cut where a domain most likely ends. `work` is (3, length + 1).
    """
    length = lengths[item]
    posteriors = _Posteriors(work[0], work[1], work[2])
    _fill_posteriors(_trail(ahead, item), _trail(behind, item), length, posteriors)
    expected[item] = posteriors.begins[length]
    count[0] += _list_regions(posteriors, length, longest[item], item, regions[count[0] :])
