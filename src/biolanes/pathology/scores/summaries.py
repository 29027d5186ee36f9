"""Tables of scores, which the terminal and the report both show."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from biolanes.pathology.scores.metrics import MEANINGS

COLUMNS = ("reference_objects", "prediction_objects", "jaccard", "dice", "aji", "tp", "fp", "fn", "dq", "sq", "pq")
_HEADINGS = {"reference_objects": "Reference", "prediction_objects": "Prediction"} | {
    key: name for key, (name, _) in MEANINGS.items()
}
_MOST_CLASSES_SHOWN = 24


class Rows(NamedTuple):
    """A table's headings, rows and caption."""

    columns: list[str]
    rows: list[list[Any]]
    caption: str = ""


def main_scores(scores: Mapping[str, Any]) -> Rows:
    """Tabulates each score that is one number, with its convention."""
    rows = [["Overlapping pairs", scores["overlapping_pairs"], "pairs that share area; touching doesn't count"]]
    rows += [[name, scores[key], meaning] for key, (name, meaning) in MEANINGS.items()]
    if "centroid" in scores:
        meaning = f"one-to-one matches of centroids at most {scores['centroid']['radius']:g} apart"
        rows.append(["Centroid F1", scores["centroid"]["f1"], meaning])
    if "mean_class_pq" in scores:
        rows.append(
            ["Mean class PQ", scores["mean_class_pq"], "over the classes that either side has, if both have some"]
        )
    if "splits" in scores:
        rows.append(["Splits", scores["splits"], "reference objects that hold most of two or more predictions"])
        rows.append(["Merges", scores["merges"], "predictions that hold most of two or more reference objects"])
    if "mean_hausdorff" in scores:
        among = f"mean over the {scores['tp']:,} matches; {scores['fn']:,} missed objects don't count"
        rows.append(["Hausdorff", scores["mean_hausdorff"], f"between whole outlines, {among}"])
        rows.append(["HD95", scores["mean_hd95"], "the same, for the larger of the two directions' 95th percentiles"])
    return Rows(["Score", "Value", "Convention"], rows)


def f1_scores(scores: Mapping[str, Any]) -> Rows:
    rows = [[f"{step['iou_above']:.2f}", step["tp"], step["fp"], step["fn"], step["f1"]] for step in scores["f1"]]
    return Rows(["IoU above", "TP", "FP", "FN", "F1"], rows, "F1 with the one-to-one matching that has the most pairs")


def class_names(scores: Mapping[str, Any]) -> list[str]:
    return sorted({cell[side] for cell in scores.get("confusion", ()) for side in ("reference", "prediction")} - {None})


def class_scores(scores: Mapping[str, Any]) -> list[Rows]:
    """Tabulates the PQ of each class and, unless it is too large to read, the confusion matrix."""
    keys = ("tp", "fp", "fn", "dq", "sq", "pq")
    names = class_names(scores)
    rows = [[name, *(of_class[key] for key in keys)] for name, of_class in scores["classes"].items()]
    quality = (
        [Rows(["Class", *(_HEADINGS[key] for key in keys)], rows, "A match must have the same class")] if rows else []
    )
    if len(names) > _MOST_CLASSES_SHOWN:
        return quality
    counts = {(cell["reference"], cell["prediction"]): cell["objects"] for cell in scores["confusion"]}
    matrix = [["(extra)" if a is None else a, *(counts.get((a, b), 0) for b in [*names, None])] for a in [*names, None]]
    caption = "Matches of any class: the reference's class in rows, and the prediction's in columns"
    return [*quality, Rows(["", *names, "(missed)"], matrix, caption)]


def side_by_side(
    heading: str, entries: list[tuple[str, Mapping[str, Any]]], also: str = "pq", caption: str = ""
) -> Rows:
    """Tabulates the main scores and the score `also`, with a row for each image or prediction."""
    keys = list(dict.fromkeys([*COLUMNS, also]))
    return Rows(
        [heading, *(_HEADINGS[key] for key in keys)],
        [[name, *map(scores.get, keys)] for name, scores in entries],
        caption,
    )


def of_study(study: Any) -> Rows:
    totals = [("Pooled over objects", study.pooled), ("Mean over images", study.mean)]
    return side_by_side("Image", [*study.images.items(), *totals], caption="Matches have IoU > 0.5")


def of_ranking(ranking: Any) -> Rows:
    entries = [(f"{rank}. {name}", scores) for rank, (name, scores) in enumerate(ranking.scores.items(), 1)]
    return side_by_side("Prediction", entries, ranking.by, f"Ranked by {_HEADINGS[ranking.by]}; matches have IoU > 0.5")
