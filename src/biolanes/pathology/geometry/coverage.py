"""The area that sets cover, counted once however their own objects overlap.

Of two objects of a set that overlap, the smaller has the overlap as an excess: the part of it that larger objects cover
too. The objects less their excesses cover each point of the set once, so

    area(set) = sum of objects - sum of excesses,    area(A and B) = sum over pairs of (a - excess a)(b - excess b),

and each product in the second sum is a shared area like any other.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow, ragged
from biolanes.pathology.geometry.areas import shared_areas
from biolanes.pathology.geometry.kernels.layout import Shapes
from biolanes.pathology.geometry.overlaps import Overlaps, Pairs
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.geometry.shapes import (
    OutlineError,
    ShapeBuffer,
    clip_shapes,
    filled_by_winding,
    packed_block,
    take_shapes,
)

_CLIPPERS_PER_SWEEP = 4
_OBJECTS_PER_STEP = 1 << 13
_PAIRS_PER_STEP = 1 << 18
_SECONDS_PER_EXCESS = 4e-6


class Excess(NamedTuple):
    """The parts of a set's objects that larger objects of the same set cover too."""

    shapes: Shapes
    indices: NDArray[np.int32]  # of each object's excess among the shapes, or -1 if it has none


def _excesses(shapes: Shapes, owners: NDArray[Any], larger: NDArray[Any], starts: NDArray[Any]) -> Iterator[Any]:
    """Yields groups of the owners, with their excesses. `larger[starts[i]:starts[i + 1]]` overlap owner i."""
    counts = np.diff(starts)
    if (contained := counts == 0).any():
        yield owners[contained], filled_by_winding(take_shapes(shapes, owners[contained]))
    if (few := ~contained & (counts <= _CLIPPERS_PER_SWEEP)).any():
        members = larger[ragged.ranges(starts[:-1][few], starts[1:][few])]
        yield owners[few], clip_shapes(take_shapes(shapes, owners[few]), shapes, members, counts[few], covered=True)

    # A sweep's time grows as the cube of the number of outlines. So where many are piled up, they are subtracted a few
    # at a time from what remains of the object, which is soon nothing.
    owners = owners[counts > _CLIPPERS_PER_SWEEP]
    firsts = starts[:-1][counts > _CLIPPERS_PER_SWEEP]
    lasts = starts[1:][counts > _CLIPPERS_PER_SWEEP]
    remains = take_shapes(shapes, owners)
    while len(owners):
        ends = np.minimum(firsts + _CLIPPERS_PER_SWEEP, lasts)
        remains = clip_shapes(remains, shapes, larger[ragged.ranges(firsts, ends)], ends - firsts, covered=False)
        finished = (ends == lasts) | (remains.areas == 0)
        if len(done := np.flatnonzero(finished)):
            whole = take_shapes(shapes, owners[done])
            yield owners[done], clip_shapes(whole, remains, done, np.ones_like(done), covered=False)
        owners = owners[~finished]
        firsts = ends[~finished]
        lasts = lasts[~finished]
        remains = take_shapes(remains, ~finished)


def excess_of(objects: Segmentation, within: Pairs) -> Excess | None:
    """Finds a set's excesses from the pairs that overlap within it. Returns None if there are no such pairs."""
    if not len(within.areas):
        return None
    one, other = within.objects.T
    is_smaller = objects.areas[one] < objects.areas[other]
    smaller = np.where(is_smaller, one, other)
    larger = np.where(is_smaller, other, one)
    shares = within.areas / objects.areas[smaller]
    owners = np.flatnonzero(np.bincount(smaller))
    # An object that lies wholly in another is all excess, whatever else covers it. The rest meet their largest
    # overlaps first.
    contained = np.zeros(len(objects), bool)
    contained[smaller[shares == 1]] = True
    partial = np.flatnonzero(~contained[smaller])
    larger = larger[partial[np.argsort(smaller[partial] - shares[partial] / 2)]]
    starts = ragged.offsets(np.bincount(smaller[partial], minlength=len(objects))[owners])

    def find_excess(first: int) -> list[Any]:
        last = first + _OBJECTS_PER_STEP
        found = _excesses(objects.shapes, owners[first:last], larger, starts[first : last + 1])
        return [(some, packed_block(shapes)) for some, shapes in found]

    buffer = ShapeBuffer()
    indices = np.full(len(objects), -1, np.int32)
    try:
        for some, shapes in chain.from_iterable(flow.map(find_excess, range(0, len(owners), _OBJECTS_PER_STEP))):
            indices[some] = np.arange(len(buffer), len(buffer) + len(some))
            buffer.add(shapes, (len(buffer) + len(some)) / len(owners))
    except OutlineError:
        raise InputError(f"{objects.name}: two of its outlines cross too often, millions of times") from None
    return Excess(buffer.joined(), indices)


def counted_once(overlaps: Overlaps, of_first: Excess | None, of_second: Excess | None) -> NDArray[np.float64]:
    """Returns the area of each pair between the sets, minus what lies in the excess of either object."""
    between = overlaps.between
    if of_first is None and of_second is None:
        return between.areas
    first, second = (
        Excess(side.shapes, np.arange(len(side), dtype=np.int32)) for side in (overlaps.first, overlaps.second)
    )
    terms = [(of_first, second, -1), (first, of_second, -1), (of_first, of_second, 1)]

    def correct_areas(start: int) -> NDArray[np.float64]:
        block = np.s_[start : start + _PAIRS_PER_STEP]
        pairs = between.objects[block]
        areas = between.areas[block].copy()
        for a, b, sign in terms:
            if a is not None and b is not None:
                i = a.indices.take(pairs[:, 0])
                j = b.indices.take(pairs[:, 1])
                chosen = np.flatnonzero((i >= 0) & (j >= 0))
                present = np.column_stack([i[chosen], j[chosen]])
                areas[chosen] += sign * shared_areas(a.shapes, b.shapes, present)
        return areas

    return np.concatenate([np.empty(0), *flow.map(correct_areas, range(0, len(between.areas), _PAIRS_PER_STEP))])


def covered_areas(overlaps: Overlaps) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Returns the terms of the areas that the first set, the second and both cover: one for each object or pair."""
    sides = (overlaps.first, overlaps.within_first), (overlaps.second, overlaps.within_second)
    seconds = _SECONDS_PER_EXCESS * sum(len(within.areas) for _, within in sides)
    excesses = list(flow.map(lambda side: excess_of(*side), sides, name="excess", seconds=seconds))
    first, second = (
        objects.areas if excess is None else objects.areas - np.append(excess.shapes.areas, 0)[excess.indices]
        for (objects, _), excess in zip(sides, excesses, strict=True)
    )
    return first, second, counted_once(overlaps, *excesses)


def share_inside(overlaps: Overlaps) -> NDArray[np.float64]:
    """Returns the share of each object of the first set that the second set covers, from 0 to 1."""
    inside = counted_once(overlaps, None, excess_of(overlaps.second, overlaps.within_second))
    areas = overlaps.first.areas
    return np.bincount(overlaps.between.objects[:, 0], inside, len(areas)) / np.where(areas > 0, areas, 1)
