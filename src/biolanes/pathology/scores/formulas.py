"""The scores, as formulas in the totals.

They work on columns. A row may be an image, a group of images or a resample of them, and NaN means not evaluable.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.geometry.segmentation import UNCLASSIFIED
from biolanes.pathology.scores.agreement import Rule
from biolanes.pathology.scores.metrics import AP_THRESHOLDS, F1_THRESHOLDS, SIZES_PER_OCTAVE

Column = NDArray[Any]
Columns = dict[Any, Column]
"""By a score's name or, for one that is nested in the JSON, by the tuple of its keys."""

_FACTS = (
    *("reference_repairs", "prediction_repairs", "reference_self_overlaps", "prediction_self_overlaps"),
    *("splits", "merges"),
)


def meanings(rule: Rule, has_points: bool = False) -> dict[str, tuple[str, str]]:
    """Returns the name and the convention of each default score."""
    match = f"with {rule}"
    if has_points:
        match = f"of points at most {rule.radius:g} apart" if rule.radius else "of a point with an object that holds it"
    return {
        "jaccard": ("Jaccard", "area covered by both sets, over area covered by either"),
        "dice": ("Dice", "twice the area covered by both, over the sum of the two covered areas"),
        "mean_pair_iou": ("Mean pair IoU", "over all pairs that share area; missed objects don't count"),
        "aji": ("AJI", "each reference object takes its best prediction by IoU, which may be reused"),
        "aji_plus": ("AJI+", "the same, with the one-to-one matching of greatest total IoU"),
        "tp": ("TP", f"one-to-one matches {match}"),
        "fp": ("FP", "predictions with no match"),
        "fn": ("FN", "reference objects with no match"),
        "precision": ("Precision", "TP / (TP + FP)"),
        "recall": ("Recall", "TP / (TP + FN)"),
        "ap": ("AP", "TP / (TP + FP + FN), as Cellpose defines it"),
        "mean_ap": ("Mean AP", "over the IoU thresholds 0.5, 0.55, ... 0.95"),
        "dq": ("DQ", "2 TP / (2 TP + FP + FN), which is F1" + ("" if has_points else f" at {rule}")),
        "sq": ("SQ", "mean IoU of the matches"),
        "pq": ("PQ", "DQ x SQ"),
    }


def ratio(part: Any, whole: Any, otherwise: Any = np.nan) -> Column:
    """Divides, with `otherwise` where the whole is 0."""
    is_zero = whole == 0
    return np.where(is_zero, otherwise, part / (whole + is_zero))


def mean_of_known(columns: Iterable[Column], rows: int) -> Column:
    """Averages across some columns, without their NaNs."""
    table = np.array(list(columns)).reshape(-1, rows)
    return ratio(np.nansum(table, axis=0), np.count_nonzero(~np.isnan(table), axis=0))


def class_names(totals: Mapping[Any, Any]) -> list[str]:
    """Lists the classes, with those that are numbers in their numerical order."""
    names = {key[2] for key in totals if isinstance(key, tuple) and key[0] == "class"}
    return sorted(names, key=lambda name: (len(name) if name.isdigit() else np.inf, name))


def of_class(totals: Columns, name: str, *keys: str) -> list[Column]:
    zeros = np.zeros(len(totals["tp"]), np.int64)
    return [totals.get(("class", key, name), zeros) for key in keys]


def _detection(tp: Column, references: Column, predictions: Column) -> Columns:
    empty = references + predictions == 0
    return {
        "tp": tp,
        "fp": predictions - tp,
        "fn": references - tp,
        "precision": ratio(tp, predictions, empty),
        "recall": ratio(tp, references, empty),
        "ap": ratio(tp, references + predictions - tp, 1),
        "f1": ratio(2 * tp, references + predictions, 1),
    }


def _panoptic_quality(tp: Column, iou: Column, references: Column, predictions: Column) -> Columns:
    scores = _detection(tp, references, predictions)
    dq = scores.pop("f1")
    sq = ratio(iou, tp, references + predictions == 0)
    return scores | {"dq": dq, "sq": sq, "pq": dq * sq}


def _consistent(first: Column, second: Column, shared: Column) -> tuple[Column, Column, Column]:
    """Removes the rounding of sums of areas, so that equal sets score exactly 1 in whatever order they were added."""
    least = np.minimum(first, second)
    equal = np.maximum(first, second) - shared <= 1e-13 * least
    return np.where(equal, least, first), np.where(equal, least, second), np.where(equal, least, shared.clip(0, least))


def _area_scores(totals: Columns, references: Column, predictions: Column) -> Columns:
    zeros = np.zeros(len(references))
    empty = references + predictions == 0
    areas = ("reference_area", "prediction_area", "shared_area")
    first, second, shared = _consistent(*(totals.get(key, zeros) for key in areas))
    scores: Columns = {
        "jaccard": ratio(shared, first + second - shared, empty),
        "dice": ratio(2 * shared, first + second, empty),
        "mean_pair_iou": ratio(totals["pair_iou"], totals["overlapping_pairs"], empty),
    }
    for name in ("aji", "aji_plus"):
        scores[name] = ratio(totals.get((name, "shared"), zeros), totals.get((name, "union"), zeros), empty)
    tp = np.array([totals.get(("ap", step), zeros) for step in AP_THRESHOLDS])
    ap = ratio(tp, references + predictions - tp, 1)
    scores |= {("ap_by_iou", f"{step:g}"): column for step, column in zip(AP_THRESHOLDS, ap, strict=True)}
    return scores | {"mean_ap": ap.sum(axis=0) / len(ap)} | dict(zip(areas, (first, second, shared), strict=True))


def _both_have_classes(totals: Columns, names: list[str], measure: str) -> Column:
    """Where one side has objects but no classes, no match could have the same class, so classes are not scored."""
    known = np.ones(len(totals["tp"]), bool)
    for side in ("reference", "prediction"):
        amounts = {name: of_class(totals, name, f"{side}_{measure}")[0] for name in names}
        known &= (amounts.pop(UNCLASSIFIED, 0) == 0) | (sum(amounts.values()) > 0)
    return known


def _class_overlaps(totals: Columns, names: list[str]) -> Columns:
    known = _both_have_classes(totals, names, "area")
    scores: Columns = {}
    for name in names:
        first, second, shared = _consistent(*of_class(totals, name, "reference_area", "prediction_area", "shared_area"))
        scores["class_dice", name] = ratio(2 * shared, (first + second) * known)
        scores["class_iou", name] = ratio(shared, (first + second - shared) * known)
    for key in ("class_dice", "class_iou"):
        scores[f"mean_{key}"] = mean_of_known((scores[key, name] for name in names), len(known))
    return scores


def _class_quality(totals: Columns, names: list[str]) -> Columns:
    known = _both_have_classes(totals, names, "objects") | (names == [UNCLASSIFIED])
    scores: Columns = {}
    for name in names:
        counts = of_class(totals, name, "tp", "matched_iou", "reference_objects", "prediction_objects")
        present = known & (counts[2] + counts[3] > 0)
        quality = _panoptic_quality(*counts)
        for key in ("tp", "fp", "fn"):
            scores["classes", name, key] = quality[key]
        for key in ("dq", "sq", "pq"):
            evaluable = present if key == "dq" else present & (totals["has_points"] == 0)
            scores["classes", name, key] = np.where(evaluable, quality[key], np.nan)
    for key in ("pq", "dq"):
        scores[f"mean_class_{key}"] = mean_of_known((scores["classes", name, key] for name in names), len(known))
    return scores


def scores_of(totals: Columns) -> Columns:
    """Computes the default scores, and the others whose totals are there.

    Two empty sets score 1, and one empty set scores 0.
    """
    objects = totals["reference_objects"], totals["prediction_objects"]
    scores: Columns = {key: totals[key] for key in ("reference_objects", "prediction_objects", "overlapping_pairs")}
    of_areas = _area_scores(totals, *objects)
    scores |= of_areas | _panoptic_quality(totals["tp"], totals["matched_iou"], *objects)
    if totals["has_points"].any():
        scores |= {key: np.where(totals["has_points"], np.nan, scores[key]) for key in (*of_areas, "sq", "pq")}
    scores |= {key: totals[key] for key in _FACTS if key in totals}
    for step in F1_THRESHOLDS if ("f1", 0.5) in totals else ():
        scores |= {("f1", step, key): column for key, column in _detection(totals["f1", step], *objects).items()}
    if "centroid_tp" in totals:
        scores["centroid", "radius"] = ratio(totals["centroid_radii"], objects[0])
        scores |= {("centroid", key): column for key, column in _detection(totals["centroid_tp"], *objects).items()}
    if "hausdorff" in totals:
        scores |= {f"mean_{key}": ratio(totals[key], totals["hausdorff_pairs"]) for key in ("hausdorff", "hd95")}
    names = class_names(totals)
    if any(("class", f"{side}_area", name) in totals for name in names for side in ("reference", "prediction")):
        scores |= _class_overlaps(totals, names)
    if "classes_compared" in totals:
        scores |= _class_quality(totals, names)
    return scores | {key: column for key, column in totals.items() if key[0] in ("confusion", "size")}


def flat_names(columns: Columns) -> dict[str, Any]:
    """Names each score that is one number, with dots between the keys of a nested one."""
    paths = {key: key if isinstance(key, tuple) else (key,) for key in columns}
    return {".".join(map(str, path)): key for key, path in paths.items() if path[0] not in ("confusion", "size")}


def nested(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Arranges one row of scores as the JSON has them. What is not evaluable is None, or is left out of a table."""
    tree: dict[Any, Any] = {}
    for path, value in row.items():
        *parents, last = path if isinstance(path, tuple) else (path,)
        branch = tree
        for key in parents:
            branch = branch.setdefault(key, {})
        branch[last] = value if value == value else None
    for key in tree.keys() & {"class_dice", "class_iou"}:
        tree[key] = {name: value for name, value in tree[key].items() if value is not None}
    if "f1" in tree:
        tree["f1"] = [{"iou_above": step} | scores for step, scores in tree["f1"].items()]
    if radius := tree.get("centroid", {}).get("radius"):
        tree["centroid"]["radius"] = float(f"{radius:.12g}")
    if "mean_class_pq" in tree:
        tree["classes"] = {name: scores for name, scores in tree.get("classes", {}).items() if scores["dq"] is not None}
        cells = [
            (a, b, count) for a, counts in tree.get("confusion", {}).items() for b, count in counts.items() if count
        ]
        cells.sort(key=lambda cell: [(name is None, name or "") for name in cell[:2]])
        tree["confusion"] = [{"reference": a, "prediction": b, "objects": count} for a, b, count in cells]
    if sizes := tree.pop("size", None):
        bins = sorted({size for counts in sizes.values() for size, count in counts.items() if count})
        tree["sizes"] = [
            {"least_area": 2 ** (size / SIZES_PER_OCTAVE)}
            | {name: sizes.get(name, {}).get(size, 0) for name in ("reference", "missed", "prediction", "extra")}
            for size in bins
        ]
    return tree
