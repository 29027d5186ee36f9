"""The scores. Each is made from totals that add up over images, so a study pools them with the same code."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow
from biolanes.pathology.geometry import coverage
from biolanes.pathology.geometry.neighbours import Grid
from biolanes.pathology.geometry.overlaps import Overlaps
from biolanes.pathology.geometry.segmentation import UNCLASSIFIED, Segmentation
from biolanes.pathology.scores import matching

Totals = dict[Any, Any]
"""Counts and sums by name. They add up over images."""

THRESHOLDS = tuple(step / 20 for step in range(2, 20))
RADIUS = 12.0
"""The default greatest distance between centroids that match: 3 micrometres, in pixels at the usual 40x."""

_POINTS_PER_STEP = 1 << 14

MEANINGS = {
    "jaccard": ("Jaccard", "area covered by both sets, over area covered by either"),
    "dice": ("Dice", "twice the area covered by both, over the sum of the two covered areas"),
    "mean_pair_iou": ("Mean pair IoU", "over all pairs that share area; missed objects don't count"),
    "aji": ("AJI", "each reference object takes its best prediction by IoU, which may be reused"),
    "aji_plus": ("AJI+", "the same, with the one-to-one matching of greatest total IoU"),
    "tp": ("TP", "one-to-one matches with IoU > 0.5"),
    "fp": ("FP", "predictions with no match"),
    "fn": ("FN", "reference objects with no match"),
    "dq": ("DQ", "2 TP / (2 TP + FP + FN), which is F1 at IoU > 0.5"),
    "sq": ("SQ", "mean IoU of the matches"),
    "pq": ("PQ", "DQ x SQ"),
}
"""The name and the convention of each default score."""


class Agreement:
    """The pairs of a reference and a prediction, with their IoUs and the matches among them."""

    def __init__(self, overlaps: Overlaps, radius: float) -> None:
        self.overlaps = overlaps
        self.radius = radius
        self.reference = overlaps.first
        self.prediction = overlaps.second
        self.pairs, self.intersections = overlaps.between
        self.unions = self.reference.areas.take(self.pairs[:, 0]) + self.prediction.areas.take(self.pairs[:, 1])
        self.unions -= self.intersections
        self.ious = np.minimum(self.intersections / self.unions, 1)

    @cached_property
    def matches(self) -> NDArray[np.int64]:
        """The rows of the pairs that match one to one, at an IoU above 0.5.

        At that IoU an object can have two candidates only if they overlap each other.
        """
        if not len(self.overlaps.within_first.areas) + len(self.overlaps.within_second.areas):
            return matching.rows_above(self.ious, 0.5)
        return matching.match_above(self.pairs, self.ious, 0.5)

    @cached_property
    def best(self) -> NDArray[np.int64]:
        """The row of the best pair of each reference object that has one."""
        return matching.best_partners(self.pairs, self.ious, len(self.reference))

    def absent_from(self, rows: NDArray[np.int64], side: int) -> NDArray[np.bool_]:
        """Returns a mask of the objects of the reference (0) or the prediction (1) that are in none of these pairs."""
        absent = np.ones(len(self.overlaps[side]), bool)
        absent[self.pairs[:, side][rows]] = False
        return absent


def _aggregated_jaccard(agreement: Agreement, name: str, rows: NDArray[np.int64]) -> Totals:
    """Sums the intersections and the unions of these pairs. Objects in none of them add to the union."""
    sides = agreement.reference, agreement.prediction
    unpaired_area = sum(objects.areas[agreement.absent_from(rows, side)].sum() for side, objects in enumerate(sides))
    return {
        (name, "shared"): agreement.intersections[rows].sum(),
        (name, "union"): agreement.unions[rows].sum() + unpaired_area,
    }


def _aji(agreement: Agreement) -> Totals:
    return _aggregated_jaccard(agreement, "aji", agreement.best)


def _aji_plus(agreement: Agreement) -> Totals:
    return _aggregated_jaccard(agreement, "aji_plus", matching.maximum_weight(agreement.pairs, agreement.ious))


def _covered(agreement: Agreement) -> Totals:
    """Totals the covered areas, for Jaccard and Dice."""
    areas = coverage.covered_areas(agreement.overlaps)
    return dict(zip(("reference_area", "prediction_area", "shared_area"), areas, strict=True))


def _panoptic(agreement: Agreement) -> Totals:
    """Totals the counts of objects and the IoUs of their matches, for DQ, SQ and PQ."""
    return {
        "reference_objects": len(agreement.reference),
        "prediction_objects": len(agreement.prediction),
        "reference_repairs": agreement.reference.repairs,
        "prediction_repairs": agreement.prediction.repairs,
        "reference_self_overlaps": len(agreement.overlaps.within_first.areas),
        "prediction_self_overlaps": len(agreement.overlaps.within_second.areas),
        "overlapping_pairs": len(agreement.ious),
        "pair_iou": agreement.ious.sum(),
        "tp": len(agreement.matches),
        "matched_iou": agreement.ious[agreement.matches].sum(),
    }


def _f1(agreement: Agreement) -> Totals:
    """Counts the matches at each of the IoU thresholds."""
    counts = flow.map(
        lambda threshold: len(matching.match_above(agreement.pairs, agreement.ious, threshold)), THRESHOLDS, name="f1"
    )
    return {("f1", threshold): count for threshold, count in zip(THRESHOLDS, counts, strict=True)}


def _centroid(agreement: Agreement) -> Totals:
    """Counts the one-to-one matches between centroids that lie within the radius."""
    points = agreement.reference.centroids()
    radius = agreement.radius
    grid = Grid(agreement.prediction.centroids(), radius)

    def find_near(first: int) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        i, j, distances = grid.near(points[first : first + _POINTS_PER_STEP], radius)
        return np.column_stack([i + first, j]).astype(np.int32), distances

    blocks = flow.map(find_near, range(0, max(len(points), 1), _POINTS_PER_STEP))
    pairs, distances = map(np.concatenate, zip(*blocks, strict=True))
    return {"centroid_tp": len(matching.maximum_cardinality(pairs, 1 - distances / radius))}


def class_names(objects: Segmentation) -> NDArray[np.object_]:
    return np.full(len(objects), UNCLASSIFIED, object) if objects.classes is None else objects.classes


def _classes(agreement: Agreement) -> Totals:
    """Totals each class's matches, and the confusion matrix.

    A cell of the matrix is keyed by the reference's class and the prediction's, with None for no match.
    """
    sides = class_names(agreement.reference).tolist(), class_names(agreement.prediction).tolist()
    names = [None, *sorted({*sides[0], *sides[1]})]
    code_of = {name: code for code, name in enumerate(names)}.__getitem__
    true_codes, predicted_codes = (np.fromiter(map(code_of, side), np.int64, len(side)) for side in sides)
    pairs = agreement.pairs
    matches = agreement.matches
    same_class = np.flatnonzero(true_codes[pairs[:, 0]] == predicted_codes[pairs[:, 1]])
    same_class = same_class[matching.match_above(pairs[same_class], agreement.ious[same_class], 0.5)]
    counts, ious = (
        np.bincount(true_codes[pairs[same_class, 0]], weights) for weights in (None, agreement.ious[same_class])
    )
    totals: Totals = {"classes_compared": 1}
    for code in np.flatnonzero(counts):
        totals["class_tp", names[code]] = counts[code]
        totals["class_iou", names[code]] = ious[code]
    matched = true_codes[pairs[matches, 0]] << 32 | predicted_codes[pairs[matches, 1]]
    cells = np.concatenate(
        [
            matched,
            true_codes[agreement.absent_from(matches, 0)] << 32,
            predicted_codes[agreement.absent_from(matches, 1)],
        ]
    )
    for cell, count in zip(*np.unique(cells, return_counts=True), strict=True):
        totals["confusion", names[cell >> 32], names[cell & 0xFFFFFFFF]] = count
    return totals


def _splits(agreement: Agreement) -> Totals:
    """Counts the objects of each side that hold most of two or more objects of the other."""
    totals = {}
    for name, side, others in (("splits", 0, agreement.prediction), ("merges", 1, agreement.reference)):
        mostly_inside = agreement.intersections > (0.5 + 1e-12) * others.areas[agreement.pairs[:, 1 - side]]
        totals[name] = np.count_nonzero(np.bincount(agreement.pairs[mostly_inside, side]) > 1)
    return totals


def _hausdorff(agreement: Agreement) -> Totals:
    """Sums the Hausdorff distances of the matches, and their 95th percentiles."""
    from biolanes.pathology.geometry.distances import hausdorff

    distances = hausdorff(agreement.reference.shapes, agreement.prediction.shapes, agreement.pairs[agreement.matches])
    return dict(zip(("hausdorff", "hd95"), distances.sum(axis=0), strict=True))


EXTRAS: dict[str, Callable[[Agreement], Totals]] = {
    "f1": _f1,
    "centroid": _centroid,
    "classes": _classes,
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


def default_totals(agreement: Agreement) -> Totals:
    return pooled(flow.map(lambda count: count(agreement), (_covered, _aji_plus, _panoptic, _aji), name="score"))


def extra_totals(agreement: Agreement, extras: Iterable[str]) -> Totals:
    return pooled(EXTRAS[name](agreement) for name in extras)


def pooled(parts: Iterable[Totals]) -> Totals:
    """Adds up totals. Several images then score as if they lay side by side on one slide."""
    totals: Totals = {}
    for part in parts:
        for key, value in part.items():
            totals[key] = totals.get(key, 0) + (value.item() if isinstance(value, np.generic) else value)
    return totals


def _detection(tp: int, references: int, predictions: int) -> dict[str, Any]:
    f1 = 2 * tp / (references + predictions) if references + predictions else 1.0
    return {"tp": tp, "fp": predictions - tp, "fn": references - tp, "f1": f1}


def _panoptic_quality(tp: int, iou: float, references: int, predictions: int) -> dict[str, Any]:
    counts = _detection(tp, references, predictions)
    dq = counts.pop("f1")
    sq = iou / tp if tp else float(references + predictions == 0)
    return counts | {"dq": dq, "sq": sq, "pq": dq * sq}


def scores_of(totals: Totals, radius: float) -> dict[str, Any]:
    """Computes the default scores, and the others whose totals are there.

    Two empty sets score 1, and one empty set scores 0.
    """
    objects = totals["reference_objects"], totals["prediction_objects"]

    def ratio(part: float, whole: float) -> float:
        return part / whole if whole else float(not any(objects))

    shared = totals["shared_area"]
    covered = totals["reference_area"] + totals["prediction_area"]
    scores = {key: totals[key] for key in ("reference_objects", "prediction_objects", "overlapping_pairs")}
    scores |= {
        "jaccard": ratio(shared, covered - shared),
        "dice": ratio(2 * shared, covered),
        "mean_pair_iou": ratio(totals["pair_iou"], totals["overlapping_pairs"]),
        "aji": ratio(totals["aji", "shared"], totals["aji", "union"]),
        "aji_plus": ratio(totals["aji_plus", "shared"], totals["aji_plus", "union"]),
    }
    scores |= _panoptic_quality(totals["tp"], totals["matched_iou"], *objects)
    facts = (f"{side}_{fact}" for fact in ("repairs", "self_overlaps", "area") for side in ("reference", "prediction"))
    scores |= {key: totals[key] for key in (*facts, "shared_area", "splits", "merges") if key in totals}
    if ("f1", 0.5) in totals:
        scores["f1"] = [{"iou_above": step} | _detection(totals["f1", step], *objects) for step in THRESHOLDS]
    if "centroid_tp" in totals:
        scores["centroid"] = {"radius": radius} | _detection(totals["centroid_tp"], *objects)
    if "hausdorff" in totals:
        scores |= {f"mean_{key}": totals[key] / totals["tp"] if totals["tp"] else None for key in ("hausdorff", "hd95")}
    return scores | _class_scores(totals)


def _class_scores(totals: Totals) -> dict[str, Any]:
    """Computes each class's panoptic quality and the confusion matrix, if classes were compared."""
    counts = {key[1:]: count for key, count in totals.items() if isinstance(key, tuple) and key[0] == "confusion"}
    if not counts and "classes_compared" not in totals:
        return {}
    sides: list[Counter[Any]] = [Counter(), Counter()]
    for names, count in counts.items():
        sides[0][names[0]] += count
        sides[1][names[1]] += count
    classes = {
        name: _panoptic_quality(
            totals.get(("class_tp", name), 0), totals.get(("class_iou", name), 0), sides[0][name], sides[1][name]
        )
        for name in sorted((sides[0].keys() | sides[1].keys()) - {None})
    }
    if len({not side.keys() - {None, UNCLASSIFIED} for side in sides if side.keys() - {None}}) > 1:
        classes = {}  # only one side has classes, so no match could have the same one
    order = sorted(counts, key=lambda names: [(name is None, name or "") for name in names])
    return {
        "mean_class_pq": sum(scores["pq"] for scores in classes.values()) / len(classes) if classes else None,
        "classes": classes,
        "confusion": [{"reference": a, "prediction": b, "objects": counts[a, b]} for a, b in order],
    }
