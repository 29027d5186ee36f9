"""The first step of HMMER's domain definition: finds the regions of a target that hold domains.

The special states of Forward (f) and Backward (b), as in Eddy 2011, give three posteriors for each residue i:

    begin(i) = f_B(i-1) b_B(i-1) / P(target)
    end(i) = f_E(i) b_E(i) / P(target)
    occupancy(i) = 1 - the sum over X in N, J and C of f_X(i-1) p_loop b_X(i) / P(target)

A region forms around a residue whose occupancy is at least 0.25. It reaches left to where occupancy - begin is below
0.1, and right to where occupancy - end is. These thresholds and the next are HMMER's rt1, rt2 and rt3.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Work1
from biolanes.protein.pipeline.kernels.layout import SCALE, B, C, E, Int32, J, N, Specials, special_at

_CORE = np.float32(0.25)  # the occupancy around which a region forms
_EDGE = np.float32(0.10)  # a region stops where a domain is less likely than this to reach further
_SEVERAL = np.float32(0.20)  # the expected ends, and begins after them, that suggest a second domain


class Region(ln.Record):
    """Residues count from 1 in the target, and both ends are included."""

    candidate: Int32  # the index of the comparison that it is in
    first: Int32
    last: Int32
    is_multidomain: bool  # whether it may hold several domains


class ParserResults(NamedTuple):
    """The special states that Forward or Backward gave for some targets."""

    specials: Specials
    row: Array1[np.int64]  # each target's row 0
    lane: Array1[np.int64]  # the first lane of each target's quad


class _Target(NamedTuple):
    """One target's part of `ParserResults`."""

    specials: Specials
    lane: int


class Posteriors(NamedTuple):
    """The workspace of `find_regions`, indexed by residue, from 1. Entry 0 of the running totals is 0."""

    begins: Work1[np.float32]  # the expected number of domains that begin at or before the residue
    ends: Work1[np.float32]  # the same for those that end
    occupancy: Work1[np.float32]  # the probability that the residue is in a domain

    @classmethod
    def sized(cls, length: int) -> Self:
        return cls(begins=ln.work(length + 1), ends=ln.work(length + 1), occupancy=ln.work(length + 1))


def _target(results: ParserResults, item: int) -> _Target:
    return _Target(results.specials[results.row[item] :], results.lane[item])


def _at(target: _Target, i: int, state: int) -> np.float32:
    return special_at(target.specials, target.lane, i, state)


def _passing(forward: _Target, backward: _Target, i: int, state: int) -> np.float32:
    """The weight of the paths that are in a silent state after residue i."""
    return _at(forward, i, state) * _at(backward, i, state) * _at(forward, i, SCALE)


def _fill_posteriors(forward: _Target, backward: _Target, length: int, out: Posteriors) -> None:
    """`norm` turns a weight at residue i into a probability: it is 1 / P(target), in that row's scale.

    The order of the float32 operations is part of the result, since a last bit can move the edge of a region.
    """
    p_loop = np.float32(1) - np.float32(3) / np.float32(length + 3)
    norm = np.float32(1) / _at(backward, 0, N)
    out.begins[0] = 0
    out.ends[0] = 0
    for i in range(1, length + 1):
        out.begins[i] = out.begins[i - 1] + _passing(forward, backward, i - 1, B) * norm
        norm *= _at(forward, i - 1, SCALE) / _at(backward, i - 1, SCALE)
        out.ends[i] = out.ends[i - 1] + _passing(forward, backward, i, E) * norm
        outside = np.float32(0)
        for flank in (N, J, C):
            outside += _at(forward, i - 1, flank) * _at(backward, i, flank) * p_loop * norm
        out.occupancy[i] = 1.0 - outside


def _within(totals: Array1[np.float32], first: int, last: int) -> np.float32:
    """What the residues from first to last add to a running total."""
    return totals[last] - totals[first - 1]


def _is_edge(posteriors: Posteriors, totals: Array1[np.float32], i: int) -> bool:
    """Whether it is unlikely that residue i is in a domain, unless that begins there (or ends, if `totals` is ends)."""
    return bool(posteriors.occupancy[i] - _within(totals, i, i) < _EDGE)


def _left_edge(posteriors: Posteriors, core: int, limit: int) -> int:
    for i in range(core, limit, -1):
        if _is_edge(posteriors, posteriors.begins, i):
            return i
    return limit


def _right_edge(posteriors: Posteriors, core: int, limit: int) -> int:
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


def _has_second_domain(posteriors: Posteriors, first: int, last: int) -> bool:
    """Whether a domain may begin after one has ended. Begins only get fewer, so the first likely end decides."""
    for i in range(first, last + 1):
        if _within(posteriors.ends, first, i) >= _SEVERAL:
            return bool(_within(posteriors.begins, i, last) >= _SEVERAL)
    return False


def _list_regions(posteriors: Posteriors, length: int, longest: int, item: int, out: Array1[Region]) -> int:
    """Grow a region to both sides of each core residue that is not in one yet. Returns how many rows it wrote."""
    count = 0
    last = 0
    seen = 0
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
        out[count].candidate = item
        out[count].first = first
        out[count].last = last
        out[count].is_multidomain = _has_second_domain(posteriors, first, last)
        count += 1
    return count


@ln.kernel(flush_to_zero=True)
def find_regions(
    item: int,
    forward: ParserResults,
    backward: ParserResults,
    lengths: Array1[np.int32],
    longest: Array1[np.int64],
    posteriors: Posteriors,
    expected: Array1[np.float32],
    regions: Array1[Region],
    count: Array1[np.int64],
) -> None:
    """Append a target's regions to the count[0] so far, and note its expected number of domains.

    A region that grows to longest[item] is cut where a domain most likely ends. The items must run in turn.
    """
    length = lengths[item]
    _fill_posteriors(_target(forward, item), _target(backward, item), length, posteriors)
    expected[item] = posteriors.begins[length]
    count[0] += _list_regions(posteriors, length, longest[item], item, regions[count[0] :])
