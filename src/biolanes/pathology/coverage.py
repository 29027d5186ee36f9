"""The area that sets cover, counted once however their own objects overlap.

Of two objects of a set that overlap, the smaller has the overlap as an excess: the part of it that larger objects cover
too. The objects less their excesses cover each point of the set once, so

    area(set) = sum of objects - sum of excesses,    area(A and B) = sum over pairs of (a - excess a)(b - excess b),

and each product in the second sum is a shared area like any other.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow
from biolanes.pathology import methods
from biolanes.pathology import shapes as geometry
from biolanes.pathology.kernels.layout import Shapes
from biolanes.pathology.overlaps import Overlaps, Pairs
from biolanes.pathology.segmentation import Segmentation

_OBJECTS_PER_STEP = 1 << 12
_PAIRS_PER_STEP = 1 << 16


class Excess(NamedTuple):
    shapes: Shapes
    places: NDArray[np.int32]  # for each object, that of its excess among the shapes, or -1


def excess_of(objects: Segmentation, own: Pairs) -> Excess | None:
    """From the pairs within a set. None if there are none."""
    if not len(own.areas):
        return None
    one, other = own.objects.T
    is_smaller = objects.areas[one] < objects.areas[other]
    smaller, larger = np.where(is_smaller, one, other), np.where(is_smaller, other, one)
    # An object that lies wholly in another is all excess, whatever else covers it.
    buried = np.zeros(len(objects), bool)
    buried[smaller[own.areas == objects.areas[smaller]]] = True
    counted = np.zeros(len(objects), bool)
    counted[smaller] = True
    owners, partial = np.flatnonzero(counted), ~buried[smaller]
    groups = np.concatenate([owners, smaller[partial]])
    members = np.concatenate([owners, larger[partial]]).astype(np.int32)[np.argsort(groups, kind="stable")]
    starts = geometry.starts_of(np.bincount(groups)[owners])

    def find_excess(first: int) -> Shapes:
        return geometry.fill(objects.shapes, members, starts[first : first + _OBJECTS_PER_STEP + 1])

    store = geometry.Store()
    try:
        for shapes in flow.map(find_excess, range(0, len(owners), _OBJECTS_PER_STEP)):
            store.add(shapes, (len(store) + len(shapes.areas)) / len(owners))
    except geometry.OutlineError as fault:
        raise InputError(f"{objects.name}: object {objects.numbers[fault.number] + 1:,}: {fault}") from None
    return Excess(store.joined(), np.where(counted, np.cumsum(counted, dtype=np.int32) - 1, np.int32(-1)))


def counted_once(overlaps: Overlaps, of_first: Excess | None, of_second: Excess | None) -> NDArray[np.float64]:
    """The area of each pair between the sets, less what lies in the excess of either object."""
    between = overlaps.between
    if of_first is None and of_second is None:
        return between.areas
    first, second = (
        Excess(overlaps.first.shapes, np.empty(0, np.int32)),
        Excess(overlaps.second.shapes, np.empty(0, np.int32)),
    )
    terms = [(of_first, second, -1), (first, of_second, -1), (of_first, of_second, 1)]

    def correct_areas(start: int) -> NDArray[np.float64]:
        pairs, areas = (column[start : start + _PAIRS_PER_STEP] for column in between)
        areas = areas.copy()
        for a, b, sign in terms:
            if a is not None and b is not None:
                i = pairs[:, 0] if a is first else a.places[pairs[:, 0]]
                j = pairs[:, 1] if b is second else b.places[pairs[:, 1]]
                chosen = np.flatnonzero((i >= 0) & (j >= 0))
                areas[chosen] += sign * methods.shared_areas(
                    a.shapes, b.shapes, np.column_stack([i[chosen], j[chosen]])
                )
        return areas

    return np.concatenate([np.empty(0), *flow.map(correct_areas, range(0, len(between.areas), _PAIRS_PER_STEP))])


def covered_areas(overlaps: Overlaps) -> tuple[float, float, float]:
    """What the first set covers, what the second does, and what both do."""
    sides = (overlaps.first, overlaps.within_first), (overlaps.second, overlaps.within_second)
    excesses = [excess_of(*side) for side in sides]
    first, second = (
        float(objects.areas.sum() - (0 if excess is None else excess.shapes.areas.sum()))
        for (objects, _), excess in zip(sides, excesses, strict=True)
    )
    both, least = float(counted_once(overlaps, *excesses).sum()), min(first, second)
    if max(first, second) - both <= 1e-13 * least:  # equal sets score exactly 1, in whatever order they were added up
        return least, least, least
    return first, second, min(max(both, 0.0), least)


def share_inside(overlaps: Overlaps) -> NDArray[np.float64]:
    """How much of each object of the first set lies in the second, from 0 to 1."""
    inside = counted_once(overlaps, None, excess_of(overlaps.second, overlaps.within_second))
    areas = overlaps.first.areas
    return np.bincount(overlaps.between.objects[:, 0], inside, len(areas)) / np.where(areas > 0, areas, 1)
