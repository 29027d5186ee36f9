"""The pairs of objects whose boxes overlap, within and between two sets.

The slide is cut into level strips, and each box is entered in every strip that it reaches. Sorted by strip and then by
left edge, a box can overlap only the entries that follow it until one starts beyond its right edge. An entry is one
integer, so that sorting is NumPy's vector sort: the strip, the left edge in coarse steps, and the object's number.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2

OBJECT_BITS = 30
STEP_BITS = 19
STRIP_BITS = 14
SECOND = 1 << (OBJECT_BITS - 1)
"""Added to the numbers of the second set's objects."""

# The kinds of pair
WITHIN_FIRST, BETWEEN, WITHIN_SECOND = range(3)

_AHEAD = 24


class Strips(NamedTuple):
    """What lies beyond the first or last strip or step belongs to it."""

    left: float
    top: float
    steps_per_unit: float
    strips_per_unit: float


def _strip(strips: Strips, y: float) -> int:
    return int(min(max((y - strips.top) * strips.strips_per_unit, 0.0), (1 << STRIP_BITS) - 1))


def _step(strips: Strips, x: float) -> int:
    return int(min(max((x - strips.left) * strips.steps_per_unit, 0.0), (1 << STEP_BITS) - 1))


@ln.kernel()
def enter(
    item: int, boxes: Array2[np.float64], base: int, strips: Strips, entries: Array1[np.int64], used: Array1[np.int64]
) -> None:
    """Appends a box's entries, as object `base + item`. `used[0]` counts on past the end of the entries."""
    box = boxes[item]
    if box[0] < box[2] and box[1] < box[3]:
        rest = _step(strips, box[0]) << OBJECT_BITS | (base + item)
        for strip in range(_strip(strips, box[1]), _strip(strips, box[3]) + 1):
            if used[0] < len(entries):
                entries[used[0]] = strip << (STEP_BITS + OBJECT_BITS) | rest
            used[0] += 1


@ln.kernel()
def scan(
    item: int,
    entries: Array1[np.int64],
    first: Array2[np.float64],
    second: Array2[np.float64],
    strips: Strips,
    pairs: ln.Array3[np.int32],
    found: Array1[np.int64],
) -> None:
    """Appends the pairs that entry `item` makes with later ones to `pairs[kind]`. `found` counts on past their ends."""
    coming = entries[min(item + _AHEAD, len(entries) - 1)]
    ln.prefetch(second if coming & SECOND else first, (coming & (SECOND - 1), 0))
    entry = entries[item]
    strip = entry >> (STEP_BITS + OBJECT_BITS)
    own = entry & (2 * SECOND - 1)
    box = (second if own & SECOND else first)[own & (SECOND - 1)]
    left = box[0]
    top = box[1]
    right = box[2]
    bottom = box[3]
    end = (((strip << STEP_BITS) | _step(strips, right)) + 1) << OBJECT_BITS
    at = item + 1
    while at < len(entries) and entries[at] < end:
        other = entries[at] & (2 * SECOND - 1)
        box = (second if other & SECOND else first)[other & (SECOND - 1)]
        # Two boxes may meet in several strips: the pair belongs to the first of them.
        meet = (box[0] < right) & (left < box[2]) & (box[1] < bottom) & (top < box[3])
        meet &= _strip(strips, max(top, box[1])) == strip
        kind = (own >> (OBJECT_BITS - 1)) + (other >> (OBJECT_BITS - 1))
        slot = pairs[kind, min(found[kind], pairs.shape[1] - 1)]  # written either way, which saves a branch
        slot[0] = min(own, other) & (SECOND - 1)
        slot[1] = max(own, other) & (SECOND - 1)
        found[kind] += meet
        at += 1


@ln.kernel()
def group_pairs(
    item: int,
    pairs: Array2[np.int32],
    values: Array1[np.float64],
    cursors: Array1[np.int64],
    out_pairs: Array2[np.int32],
    out_values: Array1[np.float64],
) -> None:
    """The last pass of a counting sort: `cursors[i]` is where the next pair of first object i goes."""
    to = cursors[pairs[item, 0]]
    cursors[pairs[item, 0]] = to + 1
    out_pairs[to, 0] = pairs[item, 0]
    out_pairs[to, 1] = pairs[item, 1]
    out_values[to] = values[item]
