"""Tables of scores, which the terminal and the report both show."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from biolanes.pathology.scores.agreement import Rule
from biolanes.pathology.scores.formulas import meanings
from biolanes.pathology.scores.protocols import PROTOCOLS

COLUMNS = ("reference_objects", "prediction_objects", "jaccard", "dice", "aji", "tp", "fp", "fn", "dq", "sq", "pq")
HEADINGS = {key: name for key, (name, _) in meanings(Rule()).items()} | {
    "reference_objects": "Reference",
    "prediction_objects": "Prediction",
    "mean_class_dice": "Class Dice",
    "mean_class_iou": "Class IoU",
    "mean_class_pq": "Class PQ",
    "mpq": "mPQ",
    "mpq_plus": "mPQ+",
    "bpq": "bPQ",
}
_MOST_CLASSES_SHOWN = 24
_MOST_IMAGES_SHOWN = 100
_WORST_SHOWN = 20

Nested = Mapping[str, Any]


class Rows(NamedTuple):
    """A table's headings, rows and caption."""

    columns: list[str]
    rows: list[list[Any]]
    caption: str = ""


def has_points(scores: Nested) -> bool:
    return scores["pq"] is None


def _span(interval: Any) -> str:
    return f"{interval[0]:.4f} to {interval[1]:.4f}" if interval else ""


def main_scores(scores: Nested, rule: Rule, intervals: Nested | None = None) -> Rows:
    """Tabulates each score that is one number, with its convention."""
    rows: list[tuple[str, str, str]] = []
    if not has_points(scores):
        rows.append(("overlapping_pairs", "Overlapping pairs", "pairs that share area; touching doesn't count"))
    rows += [(key, *meaning) for key, meaning in meanings(rule, has_points(scores)).items() if scores[key] is not None]
    if scores.get("class_dice"):
        rows.append(("mean_class_dice", "Mean class Dice", "over the classes; the scores above ignore classes"))
        rows.append(("mean_class_iou", "Mean class IoU", "the same, for Jaccard"))
    if scores.get("mean_class_pq") is not None:
        rows.append(("mean_class_pq", "Mean class PQ", "over the classes that either side has"))
    if "centroid" in scores and (radius := scores["centroid"]["radius"]):
        rows.append(("centroid", "Centroid F1", f"one-to-one matches of centroids at most {radius:.4g} apart"))
    if "splits" in scores:
        rows.append(("splits", "Splits", "reference objects that hold most of two or more predictions"))
        rows.append(("merges", "Merges", "predictions that hold most of two or more reference objects"))
    if scores.get("mean_hausdorff") is not None:
        among = f"mean over the {scores['tp']:,} matches; {scores['fn']:,} missed objects don't count"
        rows.append(("mean_hausdorff", "Hausdorff", f"between whole outlines, {among}"))
        rows.append(("mean_hd95", "HD95", "the same, for the larger of the two directions' 95th percentiles"))

    def value(tree: Nested, key: str) -> Any:
        return tree.get(key, {}).get("f1") if key == "centroid" else tree.get(key)

    if not intervals:
        return Rows(["Score", "Value", "Convention"], [[name, value(scores, key), text] for key, name, text in rows])
    cells = [[name, value(scores, key), _span(value(intervals, key)), text] for key, name, text in rows]
    return Rows(["Score", "Pooled", "95% interval", "Convention"], cells)


def protocol_scores(scores: Nested, protocol: str, intervals: Nested | None = None) -> Rows:
    spans = (intervals or {}).get("protocol", {})
    rows = []
    for key, value in scores["protocol"].items():
        if isinstance(value, dict):
            label = "PQ of class" if key == "class_pq" else "AP at IoU"
            rows += [[f"{label} {name}", own, _span(spans.get(key, {}).get(name))] for name, own in value.items()]
        else:
            rows.append([HEADINGS.get(key, key), value, _span(spans.get(key))])
    width = 3 if spans else 2
    return Rows(
        ["Score", "Value", "95% interval"][:width], [row[:width] for row in rows], PROTOCOLS[protocol].description
    )


def f1_scores(scores: Nested) -> Rows:
    keys = ("tp", "fp", "fn", "precision", "recall", "ap", "f1")
    rows = [[f"{step['iou_above']:.2f}", *map(step.get, keys)] for step in scores["f1"]]
    headings = ["IoU above", *(HEADINGS.get(key, "F1") for key in keys)]
    return Rows(headings, rows, "With the one-to-one matching that has the most pairs")


def class_names(scores: Nested) -> list[str]:
    return sorted({cell[side] for cell in scores.get("confusion", ()) for side in ("reference", "prediction")} - {None})


def class_scores(scores: Nested) -> list[Rows]:
    """Tabulates each class's overlap and PQ, as far as they were computed."""
    quality = scores.get("classes", {})
    overlap = {name: scores[f"class_{name.lower()}"] for name in ("Dice", "IoU") if scores.get("class_dice")}
    keys = ("tp", "fp", "fn", "dq", "sq", "pq") if quality else ()
    rows = [
        [name, *(values.get(name) for values in overlap.values()), *map(quality.get(name, {}).get, keys)]
        for name in quality or scores.get("class_dice", ())
    ]
    return [Rows(["Class", *overlap, *map(HEADINGS.__getitem__, keys)], rows, "Each class alone")] if rows else []


def confusion_matrix(scores: Nested) -> list[Rows]:
    """Tabulates the confusion matrix, if there is one and it is not too large to read."""
    if not 0 < len(names := class_names(scores)) <= _MOST_CLASSES_SHOWN:
        return []
    counts = {(cell["reference"], cell["prediction"]): cell["objects"] for cell in scores["confusion"]}
    matrix = [["(extra)" if a is None else a, *(counts.get((a, b), 0) for b in [*names, None])] for a in [*names, None]]
    caption = "Matches of any class: the reference's class in rows, and the prediction's in columns"
    return [Rows(["", *names, "(missed)"], matrix, caption)]


def size_scores(scores: Nested) -> Rows:
    keys = ("reference", "missed", "prediction", "extra")
    rows = [[size["least_area"], *map(size.get, keys)] for size in scores["sizes"]]
    return Rows(["Area from", *map(str.capitalize, keys)], rows, "Objects by their size")


def details(scores: Nested, options: Any, intervals: Nested | None = None) -> list[Rows]:
    """Tabulates all the scores of a comparison, or the pooled ones of a study."""
    tables = [main_scores(scores, options.rule, intervals)]
    tables += [f1_scores(scores)] if "f1" in scores else []
    tables += class_scores(scores) + confusion_matrix(scores)
    tables += [size_scores(scores)] if scores.get("sizes") else []
    return tables + ([protocol_scores(scores, options.protocol, intervals)] if options.protocol else [])


def side_by_side(heading: str, entries: list[tuple[str, Nested]], caption: str = "") -> Rows:
    """Tabulates the main scores, with a row for each image, group or prediction."""
    wanted = (*COLUMNS, "mean_class_dice", "mean_class_pq")
    keys = [key for key in wanted if any(scores.get(key) is not None for _, scores in entries)]
    of_protocol = [key for key, value in entries[0][1].get("protocol", {}).items() if not isinstance(value, dict)][:2]
    rows = [
        [name, *map(scores.get, keys), *(scores["protocol"][key] for key in of_protocol)] for name, scores in entries
    ]
    return Rows([heading, *(HEADINGS.get(key, key) for key in (*keys, *of_protocol))], rows, caption)


def main_score(study: Any) -> str:
    """Names the score by which a study's images are judged."""
    if study.get("class_dice") and any(choices.mask == "classes" for choices in study.options.choices):
        return "mean_class_dice"
    return "dq" if has_points(study) else "pq"


def worst_images(study: Any) -> list[str]:
    """Orders a study's images from the worst. Of those that score the same, the one with more errors is worse."""
    columns = study.tally.of_images
    names = list(study.images)
    return [names[row] for row in np.lexsort((-columns["fp"] - columns["fn"], columns[main_score(study)]))]


def image_scores(study: Any) -> Rows:
    """Tabulates every image, or the worst if there are too many to read."""
    names = list(study.images)
    caption = "Matches have " + ("a point" if has_points(study) else str(study.options.rule))
    if len(names) > _MOST_IMAGES_SHOWN:
        caption = f"The {_WORST_SHOWN} worst of {len(names):,} images; --table has them all. {caption}"
        names = worst_images(study)[:_WORST_SHOWN]
    totals = [("Pooled over objects", study.pooled), ("Mean over images", study.mean)]
    return side_by_side("Image", [*((name, study.images[name]) for name in names), *totals], caption)


def group_scores(study: Any) -> list[Rows]:
    return [side_by_side("Group", list(study.groups.items()), "Pooled within each group")] if study.groups else []


def of_study(study: Any) -> list[Rows]:
    return [image_scores(study), *group_scores(study), *details(study.pooled, study.options, study.intervals)]


def ranks(ranking: Any) -> list[Rows]:
    """Tabulates the main scores of each prediction and, in studies, how sure the order is."""
    labels = {name: f"{rank}. {name}" for rank, name in enumerate(ranking.scores, 1)}
    by = HEADINGS.get(ranking.by.removeprefix("protocol."), ranking.by)
    entries = [(labels[name], scores) for name, scores in ranking.scores.items()]
    table = side_by_side("Prediction", entries, f"Ranked by {by}; matches have {ranking.options.rule}")
    if by not in table.columns:
        rows = [[*row, value] for row, value in zip(table.rows, ranking.values.values(), strict=True)]
        table = table._replace(columns=[*table.columns, by], rows=rows)
    if not ranking.intervals:
        return [table]
    rows = []
    for name, label in labels.items():
        against = ranking.differences.get(name, {})
        own = [label, ranking.values[name], _span(ranking.intervals.get(name))]
        rows.append([*own, against.get("difference"), _span(against.get("interval")), against.get("p")])
    headings = ["Prediction", by, "95% interval", "Less the best", "95% interval", "p"]
    return [table, Rows(headings, rows, "Bootstrap, with the same resamples for every prediction")]


def of_ranking(ranking: Any) -> list[Rows]:
    tables = ranks(ranking)
    for name, scores in ranking.scores.items() if ranking.options.extras else ():
        first, *rest = details(scores, ranking.options)
        tables += [first._replace(caption=name), *rest]
    return tables
