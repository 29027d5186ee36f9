"""`Agreement`: the pairs of a reference and a prediction, and the matches among them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.pathology.geometry.neighbours import Grid
from biolanes.pathology.geometry.overlaps import Overlaps, Pairs
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.scores import matching

Totals = dict[Any, list[Any]]
"""Counts and sums by name, each with a value for every image. They add up over images, and an absent one is 0."""

_POINTS_PER_STEP = 1 << 14


class Rule(NamedTuple):
    """When two objects match."""

    iou: float = 0.5
    inclusive: bool = False  # whether an IoU that equals the threshold is enough
    radius: float | None = None  # between centroids; by default it follows from the objects' size

    def __str__(self) -> str:
        return f"IoU {'>=' if self.inclusive else '>'} {self.iou:g}"


def radii_of(objects: Segmentation) -> NDArray[np.float64]:
    """Returns the radius of a disc, or in a volume of a ball, as large as each object."""
    return np.cbrt(objects.areas * 0.75 / np.pi) if objects.is_volume else np.sqrt(objects.areas / np.pi)


class Agreement:
    """The pairs that overlap, with their IoUs and the matches among them. The sets may span several patches.

    A point pairs with the objects that hold it or, given a radius, whose centroids are within that.

    Attributes:
        images: How many images the sets span.
    """

    def __init__(self, overlaps: Overlaps, rule: Rule) -> None:
        self.rule = rule
        self.reference = overlaps.first
        self.prediction = overlaps.second
        self.sides = self.reference, self.prediction
        self.has_points = self.reference.are_points or self.prediction.are_points
        mask = self.reference.mask
        self.images = mask.planes.number if mask and mask.planes.kind == "patches" else 1
        self._patches = [side.mask.patches if side.mask and self.images > 1 else None for side in self.sides]
        if self.has_points and rule.radius:
            overlaps = overlaps._replace(between=Pairs(*self.near_pairs(np.array([rule.radius]))))
        self.overlaps = overlaps
        self.pairs, self.intersections = overlaps.between
        self.unions, self.ious = np.empty((2, len(self.pairs)))
        flow.by_rows(self._measure, self.ious, self.unions, self.intersections, *self.pairs.T, passes=10)
        self._matches: NDArray[np.int64] | None = None
        self._best: NDArray[np.int64] | None = None

    def _measure(self, ious: Any, unions: Any, intersections: Any, first: Any, second: Any) -> None:
        np.subtract(self.reference.areas.take(first) + self.prediction.areas.take(second), intersections, out=unions)
        ious[:] = 1 if self.has_points else np.minimum(intersections / unions, 1)

    @property
    def matches(self) -> NDArray[np.int64]:
        """The rows of the pairs that match one to one."""
        if self._matches is None and self.has_points:
            self._matches = matching.maximum_cardinality(self.pairs, self.intersections.clip(0, 1))
        if self._matches is None:
            self._matches = self.matches_at(self.rule.iou)
        return self._matches

    def _is_unambiguous(self, threshold: float) -> bool:
        """Above an IoU of a half, an object can have two candidates only if they overlap each other."""
        if self.has_points or len(self.overlaps.within_first.areas) or len(self.overlaps.within_second.areas):
            return False
        return threshold > 0.5 or (threshold == 0.5 and not self.rule.inclusive)

    def matches_at(self, threshold: float, allowed: NDArray[np.bool_] | None = None) -> NDArray[np.int64]:
        """Returns the rows of the largest one-to-one matching at an IoU threshold, among the allowed pairs or all."""
        passing = matching.passes(self.ious, threshold, self.rule.inclusive)
        rows = np.flatnonzero(passing if allowed is None else passing & allowed)
        return rows if self._is_unambiguous(threshold) else matching.one_to_one(self.pairs, self.ious, rows)

    def match_counts(self, thresholds: Sequence[float]) -> list[list[int]]:
        """Counts each image's matches at each of some rising thresholds."""
        rows = np.flatnonzero(matching.passes(self.ious, thresholds[0], self.rule.inclusive))
        contested = rows[:0]
        if not self._is_unambiguous(thresholds[0]):
            rows, contested = matching.split_contested(self.pairs, rows)
        # Each pair is counted under the number of thresholds that it passes.
        passed = matching.thresholds_passed(self.ious[rows], thresholds, self.rule.inclusive)
        if self._patches[0] is not None:
            passed = passed * self.images + self._patches[0][self.pairs[rows, 0]]
        table = np.bincount(passed, minlength=(len(thresholds) + 1) * self.images).reshape(-1, self.images)
        counts = table[:0:-1].cumsum(axis=0)[::-1]
        for place, threshold in enumerate(thresholds if len(contested) else ()):
            contested = contested[matching.passes(self.ious[contested], threshold, self.rule.inclusive)]
            counts[place] += self.pair_sums(matching.one_to_one(self.pairs, self.ious, contested))
        return counts.tolist()

    @property
    def best(self) -> NDArray[np.int64]:
        """The row of the best pair of each reference object that has one."""
        if self._best is None:
            self._best = matching.best_partners(self.pairs, self.ious, len(self.reference))
        return self._best

    def absent_from(self, rows: NDArray[np.int64], side: int) -> NDArray[np.bool_]:
        """Returns a mask of the objects of the reference (0) or the prediction (1) that are in none of these pairs."""
        absent = np.ones(len(self.sides[side]), bool)
        absent[self.pairs[:, side][rows]] = False
        return absent

    def sums(self, side: int, values: NDArray[Any] | None = None, objects: Any = np.s_[:]) -> list[Any]:
        """Adds up a value of each of some objects of a side, in each image. Without values it counts the objects."""
        if (patches := self._patches[side]) is not None:
            return np.bincount(patches[objects], values, self.images).tolist()
        return [len(self.sides[side].areas[objects]) if values is None else values.sum().item()]

    def pair_sums(self, rows: Any, values: NDArray[Any] | None = None) -> list[Any]:
        """Adds up a value of each of some pairs, in each image. Without values it counts the pairs."""
        if self._patches[0] is not None:
            return self.sums(0, values, self.pairs[:, 0][rows])
        return [len(self.ious[rows]) if values is None else values.sum().item()]

    def sums_by(
        self, keys: NDArray[Any], side: int, values: NDArray[Any] | None = None, objects: Any = np.s_[:]
    ) -> dict[int, list[Any]]:
        """Like `sums`, for each key separately. Keys are small whole numbers. Those whose sum is 0 are left out."""
        if (patches := self._patches[side]) is not None:
            keys = keys.astype(np.int64) * self.images + patches[objects]
        length = (int(keys.max(initial=0)) // self.images + 1) * self.images
        table = np.bincount(keys, values, length).reshape(-1, self.images)
        return {key: table[key].tolist() for key in np.flatnonzero(table.any(axis=1)).tolist()}

    def radii(self) -> NDArray[np.float64]:
        """Returns how far apart centroids may be in each image: by default its reference objects' median radius."""
        if self.rule.radius:
            return np.full(self.images, self.rule.radius)
        side = int(self.reference.are_points)
        radii = np.append(radii_of(self.sides[side]), 0.0)
        counts = np.array(self.sums(side))
        patches = self._patches[side]
        if patches is None:
            middle = (len(radii) - 1) // 2
            return np.partition(radii[:-1], middle)[middle : middle + 1] if counts[0] else radii
        order = np.append(np.lexsort((radii[:-1], patches)), -1)
        return np.where(counts, radii[order[np.cumsum(counts) - counts + counts // 2]], 0)

    def near_pairs(self, radii: NDArray[np.float64]) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        """Finds the pairs whose centroids lie within their image's radius, and gives each a merit from 0 to 1."""
        reach = float(radii.max())
        if not reach or not len(self.reference) or not len(self.prediction):
            return np.empty((0, 2), np.int32), np.empty(0)
        points, others = (side.centroids() for side in self.sides)
        grid = Grid(others[:, :2], reach)
        own_patches, other_patches = self._patches

        def find_near(first: int) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
            i, j, distances = grid.near(points[first : first + _POINTS_PER_STEP, :2], reach)
            i += first
            if points.shape[1] == 3:
                distances = np.hypot(distances, points[i, 2] - others[j, 2])
            merits = 1 - distances / reach
            kept = merits >= 0
            if own_patches is not None and other_patches is not None:
                kept = (own_patches[i] == other_patches[j]) & (distances <= radii[own_patches[i]])
            return np.column_stack([i[kept], j[kept]]).astype(np.int32), merits[kept]

        pairs, merits = zip(*flow.map(find_near, range(0, len(points), _POINTS_PER_STEP)), strict=True)
        return np.concatenate(pairs), np.concatenate(merits)
