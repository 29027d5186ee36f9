"""The pairs of objects whose boxes overlap, within and between two sets.

The slide is cut into horizontal strips, and each box is entered in every strip that it reaches. Sorted by strip and
then by left edge, a box can overlap only the entries that follow it until one starts beyond its right edge. An entry is
one integer, so that NumPy's vector sort applies: the strip, the left edge in coarse steps, and the object's number.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.pathology.geometry.kernels.layout import Box, box_of, overlap

OBJECT_BITS = 30
STEP_BITS = 19
STRIP_BITS = 14
SECOND = 1 << (OBJECT_BITS - 1)
"""This is added to the numbers of the second set's objects."""

# The kinds of pair
WITHIN_FIRST, BETWEEN, WITHIN_SECOND = range(3)

MOST_PAIRS = 40_000_000
"""The most pairs of one kind in a scan. It takes thousands of objects on one spot to reach this."""

_AHEAD = 24


class Strips(NamedTuple):
    """The grid of strips and of steps along them. What lies beyond the grid belongs to the nearest strip and step."""

    left: float
    top: float
    steps_per_unit: float
    strips_per_unit: float


def _strip(strips: Strips, y: float) -> int:
    return int(min(max((y - strips.top) * strips.strips_per_unit, 0.0), (1 << STRIP_BITS) - 1))


def _step(strips: Strips, x: float) -> int:
    return int(min(max((x - strips.left) * strips.steps_per_unit, 0.0), (1 << STEP_BITS) - 1))


def _box_of_object(first: Array2, second: Array2, number: int) -> Box:
    return box_of(second if number & SECOND else first, number & (SECOND - 1))


@ln.kernel()
def enter(
    item: int, boxes: Array2[np.float64], base: int, strips: Strips, entries: Array1[np.int64], used: Array1[np.int64]
) -> None:
    """Appends the entries of box `item`, as object `base + item`. `used[0]` counts those that don't fit too."""
    box = box_of(boxes, item)
    if box.left < box.right and box.top < box.bottom:
        rest = _step(strips, box.left) << OBJECT_BITS | (base + item)
        for strip in range(_strip(strips, box.top), _strip(strips, box.bottom) + 1):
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
    """Appends to `pairs[kind]` the pairs that entry `item` makes with later ones.

    `found` counts any overflow too, until that passes MOST_PAIRS.
    """
    if max(found[WITHIN_FIRST], found[BETWEEN], found[WITHIN_SECOND]) > MOST_PAIRS:
        return
    coming = entries[min(item + _AHEAD, len(entries) - 1)]
    ln.prefetch(second if coming & SECOND else first, (coming & (SECOND - 1), 0))
    entry = entries[item]
    strip = entry >> (STEP_BITS + OBJECT_BITS)
    own = entry & (2 * SECOND - 1)
    box = _box_of_object(first, second, own)
    end = (((strip << STEP_BITS) | _step(strips, box.right)) + 1) << OBJECT_BITS
    at = item + 1
    while at < len(entries) and entries[at] < end:
        other = entries[at] & (2 * SECOND - 1)
        other_box = _box_of_object(first, second, other)
        # Two boxes may meet in several strips: the pair belongs to the first of them.
        meet = overlap(box, other_box)
        meet &= _strip(strips, max(box.top, other_box.top)) == strip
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
    """Does the last pass of a counting sort. `cursors[i]` is where the next pair with first object i goes."""
    to = cursors[pairs[item, 0]]
    cursors[pairs[item, 0]] = to + 1
    out_pairs[to, 0] = pairs[item, 0]
    out_pairs[to, 1] = pairs[item, 1]
    out_values[to] = values[item]
