"""Finds the regions of a target that hold domains, from where Forward and Backward expect domains to begin and end."""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work2
from biolanes.protein.kernels.quads import SCALE, B, C, E, J, N, recorded_at

_BEGUN, _ENDED, _INSIDE = range(3)
_TRIGGER, _EDGE, _SEVERAL = np.float32(0.25), np.float32(0.10), np.float32(0.20)


class Trails(NamedTuple):
    """Each target's trail: the row that it starts at, and the first lane of its quad."""

    values: Array2[np.float32]
    row: Array1[np.int64]
    lane: Array1[np.int64]


def _decode(ahead: Trails, behind: Trails, item: int, length: int, expected: Array2[np.float32]) -> None:
    """How many domains are expected to have begun and ended by each residue, and how likely it is to be in one."""
    forward, backward = ahead.values[2 * ahead.row[item] :], behind.values[2 * behind.row[item] :]
    f, b = ahead.lane[item], behind.lane[item]
    stay = np.float32(1) - np.float32(3) / np.float32(length + 3)
    norm, begun, ended = np.float32(1) / recorded_at(backward, b, 0, N), np.float32(0), np.float32(0)
    expected[_BEGUN, 0] = expected[_ENDED, 0] = 0
    for i in range(1, length + 1):
        scale = recorded_at(forward, f, i - 1, SCALE)
        begun += recorded_at(forward, f, i - 1, B) * recorded_at(backward, b, i - 1, B) * scale * norm
        norm *= scale / recorded_at(backward, b, i - 1, SCALE)
        ended += (
            recorded_at(forward, f, i, E) * recorded_at(backward, b, i, E) * recorded_at(forward, f, i, SCALE) * norm
        )
        outside = np.float32(0)
        for flank in (N, J, C):
            outside += recorded_at(forward, f, i - 1, flank) * recorded_at(backward, b, i, flank) * stay * norm
        expected[_BEGUN, i], expected[_ENDED, i], expected[_INSIDE, i] = begun, ended, 1.0 - outside


def _holds_several(begun: Array1[np.float32], ended: Array1[np.float32], first: int, last: int) -> bool:
    """Whether there is a place with a domain's end before it and another's beginning after it."""
    several = False
    for i in range(first, last + 1):
        several |= (ended[i] - ended[first - 1] >= _SEVERAL) & (begun[last] - begun[i - 1] >= _SEVERAL)
    return several


def _likeliest_end(ended: Array1[np.float32], first: int, last: int) -> int:
    best = last
    for i in range(first, last):
        if ended[i] - ended[i - 1] > ended[best] - ended[best - 1]:
            best = i
    return best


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
    _decode(ahead, behind, item, lengths[item], work)
    begun, ended, inside = work[_BEGUN], work[_ENDED], work[_INSIDE]
    expected[item] = begun[lengths[item]]
    first, triggered = 1, False
    for i in range(1, lengths[item] + 1):
        if not triggered:
            if inside[i] - (begun[i] - begun[i - 1]) < _EDGE:
                first = i
            triggered = inside[i] >= _TRIGGER
            continue
        closed = inside[i] - (ended[i] - ended[i - 1]) < _EDGE
        if closed or i - first >= longest[item]:
            last = i if closed else _likeliest_end(ended, (first + i) // 2, i)
            region = regions[ln.atomic_add(count, 0, 1)]
            region[0], region[1], region[2], region[3] = item, first, last, _holds_several(begun, ended, first, last)
            first, triggered = last + 1, not closed
