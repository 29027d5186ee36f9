"""The pipeline from two sets to the pairs of objects that overlap, as a graph.

    index -> find pairs (each block) -> areas (each block, on CPU or GPU) -> aggregate

The index needs both sets whole. From there on blocks flow independently, so finding pairs, computing areas and
collecting them overlap. Two masks need no outlines: their runs are counted instead.
"""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow, ragged
from biolanes.pathology.geometry.areas import AreaPlan, plan_areas, planned_areas
from biolanes.pathology.geometry.kernels import pairs as kernels
from biolanes.pathology.geometry.segmentation import Segmentation

ENTRIES_PER_BLOCK = 1 << 17

_SAMPLE = 2048
_BOXES_PER_STEP = 1 << 17
_SECONDS_PER_BOX = 2e-8
_ENTRIES_PER_SORT = 1 << 18
_SECONDS_PER_ENTRY = 1e-8
_SIDES = {kernels.WITHIN_FIRST: (0, 0), kernels.BETWEEN: (0, 1), kernels.WITHIN_SECOND: (1, 1)}


class Pairs(NamedTuple):
    """Pairs of objects that overlap, with the area that each pair shares."""

    objects: NDArray[np.int32]  # (n, 2)
    areas: NDArray[np.float64]


_NO_PAIRS = Pairs(np.empty((0, 2), np.int32), np.empty(0))


class Overlaps(NamedTuple):
    """Two sets, with the pairs that overlap within each set and between the two."""

    first: Segmentation
    second: Segmentation
    within_first: Pairs
    between: Pairs  # in the order of the first set's objects
    within_second: Pairs

    def among_equals(self, of_first: NDArray[Any], of_second: NDArray[Any]) -> "Overlaps":
        """Keeps the pairs whose two objects have equal values, such as their classes or their planes."""

        def kept(pairs: Pairs, one: NDArray[Any], other: NDArray[Any]) -> Pairs:
            equal = one.take(pairs.objects[:, 0]) == other.take(pairs.objects[:, 1])
            return Pairs(pairs.objects.compress(equal, axis=0), pairs.areas[equal])

        return self._replace(
            within_first=kept(self.within_first, of_first, of_first),
            between=kept(self.between, of_first, of_second),
            within_second=kept(self.within_second, of_second, of_second),
        )


class _StripIndex(NamedTuple):
    strips: kernels.Strips
    entries: NDArray[np.int64]


def _strips_for(all_boxes: list[NDArray[np.float64]]) -> kernels.Strips:
    """Lays out strips that are a few objects high, over the part of the slide that holds nearly all objects."""
    sample = np.concatenate([boxes[:: len(boxes) // _SAMPLE + 1] for boxes in all_boxes])
    sample = sample[sample[:, 3] > sample[:, 1]]
    if not len(sample):
        return kernels.Strips(0.0, 0.0, 1.0, 1.0)
    ordered = np.sort(sample, axis=0)
    outliers = len(sample) // 200
    left, top = ordered[outliers, :2]
    right, bottom = ordered[-1 - outliers, 2:]
    width = max(right - left, 1e-100)
    height = bottom - top
    strip = max(
        4 * np.minimum(sample[:, 3] - sample[:, 1], height).mean(), 3 * height / (1 << kernels.STRIP_BITS), 1e-100
    )
    return kernels.Strips(left - width, top - height, (1 << kernels.STEP_BITS) / (3 * width), 1 / strip)


def _halves(entries: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    middle = len(entries) // 2
    entries.partition(middle)
    return [entries[:middle], entries[middle:]]


def _sort(entries: NDArray[np.int64]) -> None:
    """Sorts in place, as quicksort does, with the parts on different threads."""
    seconds = _SECONDS_PER_ENTRY * len(entries)
    parts = [entries]
    while len(parts[0]) > _ENTRIES_PER_SORT and flow.threads_for(seconds) > len(parts):
        parts = list(chain.from_iterable(flow.each(_halves, parts, seconds=seconds / 8)))
    flow.each(np.ndarray.sort, parts, seconds=seconds)


def _build_index(first: NDArray[np.float64], second: NDArray[np.float64]) -> _StripIndex:
    if max(len(first), len(second)) > kernels.SECOND:
        raise InputError(f"a set may have at most {kernels.SECOND:,} objects")
    strips = _strips_for([first, second])

    def entries_of(part: tuple[NDArray[np.float64], int]) -> NDArray[np.int64]:
        boxes, base = part
        capacity = 2 * len(boxes)
        while True:
            entries = np.empty(capacity, np.int64)
            used = np.zeros(1, np.int64)
            kernels.enter(len(boxes), boxes, base, strips, entries, used)
            if used[0] <= capacity:
                return entries[: used[0]]
            capacity = int(used[0])

    parts = [
        (boxes[start : start + _BOXES_PER_STEP], base + start)
        for boxes, base in ((first, 0), (second, kernels.SECOND))
        for start in range(0, len(boxes) or 1, _BOXES_PER_STEP)
    ]
    entries = np.concatenate(flow.each(entries_of, parts, seconds=_SECONDS_PER_BOX * (len(first) + len(second))))
    _sort(entries)
    return _StripIndex(strips, entries)


def _find_pairs(index: _StripIndex, block: int, first: Segmentation, second: Segmentation) -> list[NDArray[np.int32]]:
    """Returns the pairs in a block whose boxes overlap: within the first set, between the sets, within the second."""
    start = block * ENTRIES_PER_BLOCK
    capacity = 2 * min(ENTRIES_PER_BLOCK, len(index.entries))
    while True:
        pairs = np.empty((len(_SIDES), capacity, 2), np.int32)
        found = np.zeros(len(_SIDES), np.int64)
        scan = kernels.scan.bind(index.entries, first.shapes.boxes, second.shapes.boxes, index.strips, pairs, found)
        scan(start, min(start + ENTRIES_PER_BLOCK, len(index.entries)))
        if found.max() > kernels.MOST_PAIRS:
            raise InputError(
                f"{first.name} and {second.name}: thousands of objects lie on top of one another, in more than "
                f"{kernels.MOST_PAIRS:,} pairs. Are they from different tiles, each in its own coordinates?"
            )
        if found.max() < capacity:
            return [pairs[kind, :count] for kind, count in enumerate(found)]
        capacity = int(found.max()) + 1


def _joined(parts: list[Pairs]) -> Pairs:
    return ragged.concatenate(parts or [_NO_PAIRS])


def _grouped(parts: list[Pairs], objects: int) -> Pairs:
    """Joins the parts and sorts their pairs by first object, with a counting sort."""
    firsts = np.concatenate([np.empty(0, np.intp), *(part.objects[:, 0] for part in parts)])
    cursors = ragged.offsets(np.bincount(firsts, minlength=objects))
    out = Pairs(np.empty((cursors[-1], 2), np.int32), np.empty(cursors[-1]))
    for part in parts:
        kernels.group_pairs(len(part.areas), *part, cursors, *out)
    return out


GRAPH = flow.Graph("compare")
_objects = GRAPH.items("objects")
_index = GRAPH.items("index")
_plans = GRAPH.items("plans", readers=1)
_found = GRAPH.items("overlaps of a block", readers=1)
_result = GRAPH.items("overlaps")


@GRAPH.step(reads=lambda _: [_objects[0], _objects[1]], writes=lambda _: _index[0], emits=True)
def index(_: int, first: Segmentation, second: Segmentation) -> _StripIndex:
    strip_index = _build_index(first.shapes.boxes, second.shapes.boxes)
    blocks = range(-(-len(strip_index.entries) // ENTRIES_PER_BLOCK))
    find_pairs.emit(blocks)
    areas.emit(blocks)
    aggregate.emit([len(blocks)])
    return strip_index


@GRAPH.step(reads=lambda _: [_index[0], _objects[0], _objects[1]], writes=lambda block: _plans[block])
def find_pairs(block: int, strip_index: _StripIndex, *sides: Segmentation) -> list[AreaPlan]:
    found = _find_pairs(strip_index, block, *sides)
    return [plan_areas(sides[a].shapes, sides[b].shapes, found[kind]) for kind, (a, b) in _SIDES.items()]


@GRAPH.step(
    reads=lambda block: [_plans[block], _objects[0], _objects[1]], writes=lambda block: _found[block], portable=True
)
def areas(_: int, plans: list[AreaPlan], *sides: Segmentation) -> list[Pairs]:
    found = []
    for plan, (a, b) in zip(plans, _SIDES.values(), strict=True):
        shared = planned_areas(sides[a].shapes, sides[b].shapes, plan)
        overlapping = shared > 0
        found.append(Pairs(plan.pairs.compress(overlapping, axis=0), shared[overlapping]))
    return found


@GRAPH.step(
    reads=lambda blocks: [_objects[0], _objects[1], *(_found[block] for block in range(blocks))],
    writes=lambda _: _result[0],
)
def aggregate(_: int, first: Segmentation, second: Segmentation, *blocks: list[Pairs]) -> Overlaps:
    within_first, between, within_second = ([block[kind] for block in blocks] for kind in _SIDES)
    return Overlaps(first, second, _joined(within_first), _grouped(between, len(first)), _joined(within_second))


def find(first: Segmentation, second: Segmentation) -> Overlaps:
    """Finds the overlaps of two sets, in the current runtime."""
    if first.mask is not None and second.mask is not None:
        from biolanes.pathology.geometry.masks import shared_pixels

        pairs, pixels = shared_pixels(first.mask.runs, second.mask.runs, len(first) + len(second))
        between = _grouped([Pairs(pairs, pixels * first.mask.pixel_area)], len(first))
        return Overlaps(first, second, _NO_PAIRS, between, _NO_PAIRS)
    if any(a.mask is not None and not len(b) for a, b in ((first, second), (second, first))):
        return Overlaps(first, second, _NO_PAIRS, _NO_PAIRS, _NO_PAIRS)
    return GRAPH.run({_objects[0]: first, _objects[1]: second}, {index: (0,)}, [_result[0]])[0]
