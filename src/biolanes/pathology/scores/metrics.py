"""The totals behind the scores. They add up over images, so a study pools them with the same code."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from operator import add, or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow
from biolanes.pathology.geometry import coverage
from biolanes.pathology.geometry.segmentation import class_key
from biolanes.pathology.scores import classes, matching
from biolanes.pathology.scores.agreement import Agreement, Totals

F1_THRESHOLDS = tuple(step / 20 for step in range(2, 20))
AP_THRESHOLDS = tuple(step / 20 for step in range(10, 20))
SIZES_PER_OCTAVE = 2
"""Objects are counted by size, in bins whose areas grow by this root of two."""

_LEAST_SIZE_BIN = -200
_SECONDS_PER_OBJECT = 1e-7
"""What the default totals cost one core."""


def _aggregated_jaccard(agreement: Agreement, name: str, rows: NDArray[np.int64]) -> Totals:
    """Sums the intersections and the unions of these pairs. Objects in none of them add to the union."""
    unions = agreement.pair_sums(rows, agreement.unions[rows])
    for side, objects in enumerate(agreement.sides):
        unpaired = agreement.absent_from(rows, side)
        unions = list(map(add, unions, agreement.sums(side, objects.areas[unpaired], unpaired)))
    return {(name, "shared"): agreement.pair_sums(rows, agreement.intersections[rows]), (name, "union"): unions}


def _aji(agreement: Agreement) -> Totals:
    return _aggregated_jaccard(agreement, "aji", agreement.best)


def _aji_plus(agreement: Agreement) -> Totals:
    return _aggregated_jaccard(agreement, "aji_plus", matching.maximum_weight(agreement.pairs, agreement.ious))


def _covered(agreement: Agreement) -> Totals:
    """Totals the covered areas, for Jaccard and Dice."""
    of_reference, of_prediction, shared = coverage.covered_areas(agreement.overlaps)
    return {
        "reference_area": agreement.sums(0, of_reference),
        "prediction_area": agreement.sums(1, of_prediction),
        "shared_area": agreement.pair_sums(np.s_[:], shared),
    }


def _panoptic(agreement: Agreement) -> Totals:
    """Totals the counts of objects and the IoUs of their matches, for DQ, SQ and PQ."""
    matches = agreement.matches
    facts = {
        "reference_repairs": agreement.reference.repairs,
        "prediction_repairs": agreement.prediction.repairs,
        "reference_self_overlaps": len(agreement.overlaps.within_first.areas),
        "prediction_self_overlaps": len(agreement.overlaps.within_second.areas),
        "has_points": int(agreement.has_points),
    }
    return {key: [value] * agreement.images for key, value in facts.items()} | {
        "reference_objects": agreement.sums(0),
        "prediction_objects": agreement.sums(1),
        "overlapping_pairs": agreement.pair_sums(np.s_[:]),
        "pair_iou": agreement.pair_sums(np.s_[:], agreement.ious),
        "tp": agreement.pair_sums(matches),
        "matched_iou": agreement.pair_sums(matches, agreement.ious[matches]),
    }


def _at_thresholds(agreement: Agreement, name: str, thresholds: Sequence[float]) -> Totals:
    if agreement.has_points:
        return {}
    counts = agreement.match_counts(thresholds)
    return {(name, threshold): count for threshold, count in zip(thresholds, counts, strict=True)}


def _ap(agreement: Agreement) -> Totals:
    return _at_thresholds(agreement, "ap", AP_THRESHOLDS)


def _f1(agreement: Agreement) -> Totals:
    return _at_thresholds(agreement, "f1", F1_THRESHOLDS)


def _centroid(agreement: Agreement) -> Totals:
    """Counts the one-to-one matches between centroids that lie within the radius."""
    radii = agreement.radii()
    pairs, merits = agreement.near_pairs(radii)
    matched = pairs[matching.maximum_cardinality(pairs, merits), 0]
    return {"centroid_tp": agreement.sums(0, None, matched), "centroid_radii": (radii * agreement.sums(0)).tolist()}


def _classes(agreement: Agreement) -> Totals:
    return classes.class_matches(agreement) | classes.confusion(agreement)


def _splits(agreement: Agreement) -> Totals:
    """Counts the objects of each side that hold most of two or more objects of the other."""
    totals: Totals = {}
    for name, side in () if agreement.has_points else (("splits", 0), ("merges", 1)):
        others = agreement.sides[1 - side].areas[agreement.pairs[:, 1 - side]]
        holders = agreement.pairs[agreement.intersections > (0.5 + 1e-12) * others, side]
        totals[name] = agreement.sums(side, None, np.flatnonzero(np.bincount(holders) > 1))
    return totals


def _hausdorff(agreement: Agreement) -> Totals:
    """Sums the Hausdorff distances of the matches, and their 95th percentiles. Points and volumes have none."""
    from biolanes.pathology.geometry.distances import hausdorff

    rows = agreement.matches
    if agreement.has_points or agreement.reference.is_volume or agreement.prediction.is_volume:
        rows = rows[:0]
    distances = np.empty((0, 2))
    if len(rows):
        distances = hausdorff(agreement.reference.shapes, agreement.prediction.shapes, agreement.pairs[rows])
    return {
        "hausdorff_pairs": agreement.pair_sums(rows),
        "hausdorff": agreement.pair_sums(rows, distances[:, 0]),
        "hd95": agreement.pair_sums(rows, distances[:, 1]),
    }


def _sizes(agreement: Agreement) -> Totals:
    """Counts each side's objects, and those with no match, in bins of their area."""
    totals: Totals = {"sizes_compared": [1] * agreement.images}
    for side, names in enumerate((("reference", "missed"), ("prediction", "extra"))):
        if not agreement.sides[side].are_points:
            octaves = np.log2(np.maximum(agreement.sides[side].areas, 2.0 ** (_LEAST_SIZE_BIN / SIZES_PER_OCTAVE)))
            keys = (np.floor(SIZES_PER_OCTAVE * octaves) - _LEAST_SIZE_BIN).astype(np.int64)
            for name, objects in zip(names, (np.s_[:], agreement.absent_from(agreement.matches, side)), strict=True):
                counts = agreement.sums_by(keys[objects], side, None, objects)
                totals |= {("size", name, key + _LEAST_SIZE_BIN): count for key, count in counts.items()}
    return totals


EXTRAS: dict[str, Callable[[Agreement], Totals]] = {
    "f1": _f1,
    "centroid": _centroid,
    "classes": _classes,
    "sizes": _sizes,
    "splits": _splits,
    "hausdorff": _hausdorff,
}


def extras_in(metrics: str | Iterable[str]) -> list[str]:
    """Returns the optional metrics that were asked for, as names or as one string with commas."""
    names = {name.strip().lower() for name in (metrics.split(",") if isinstance(metrics, str) else metrics)} - {""}
    if unknown := names - {"all", *EXTRAS}:
        raise InputError(
            f"there is no metric {min(unknown)!r}; besides the default ones there are {', '.join(EXTRAS)} and all"
        )
    return [name for name in EXTRAS if name in names or "all" in names]


def default_totals(agreement: Agreement, by_class: bool) -> Totals:
    """Totals what every comparison reports, and with `by_class` the areas of the classes."""
    if agreement.has_points:
        return _panoptic(agreement)
    parts = [_covered, *[classes.class_areas] * by_class, _aji_plus, _ap, _panoptic, _aji]
    seconds = _SECONDS_PER_OBJECT * sum(map(len, agreement.sides))
    return reduce(or_, flow.map(lambda count: count(agreement), parts, name="score", seconds=seconds))


def extra_totals(agreement: Agreement, extras: Iterable[str]) -> Totals:
    return reduce(or_, (EXTRAS[name](agreement) for name in extras), {})


def joined(parts: Sequence[Totals]) -> Totals:
    """Puts the images of several totals end to end. A class keeps the first of its spellings."""
    spellings: dict[str, str] = {}

    @cache
    def respelled(key: Any) -> Any:
        if not isinstance(key, tuple) or key[0] not in ("class", "confusion"):
            return key
        fixed = 2 if key[0] == "class" else 1
        return (*key[:fixed], *(name and spellings.setdefault(class_key(name), name) for name in key[fixed:]))

    images = sum(len(part["tp"]) for part in parts)
    totals: Totals = {}
    first = 0
    for part in parts:
        last = first + len(part["tp"])
        for key, values in part.items():
            if (key := respelled(key)) not in totals:
                totals[key] = [0] * images
            totals[key][first:last] = values
        first = last
    return totals
