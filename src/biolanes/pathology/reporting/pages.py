"""The sections of each kind of report."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from biolanes import report
from biolanes.pathology.geometry.segmentation import UNCLASSIFIED
from biolanes.pathology.reporting import charts, findings, maps
from biolanes.pathology.reporting.tissue import open_tissue
from biolanes.pathology.scores import summaries
from biolanes.pathology.scores.summaries import HEADINGS, Nested, Rows

_TITLE = "Comparison of segmentations"
_HEADLINES = {
    "pq": "detection and outline together",
    "dq": "detection: F1 of the matches",
    "sq": "outline: mean IoU of matches",
    "jaccard": "shared over covered area",
    "aji": "aggregated Jaccard index",
    "mean_class_dice": "mean over the classes",
}
_HEADLINES_OF_POINTS = {
    "dq": "detection: F1 of the matches",
    "precision": "of the predictions",
    "recall": "of the reference",
}
_MOST_NOTES = 8


def _tables(tables: Iterable[Rows]) -> list[report.Table]:
    return [report.Table(*rows) for rows in tables]


def _notes(lines: Sequence[str]) -> report.Notes:
    rest = [f"And {len(lines) - _MOST_NOTES:,} more, which the JSON lists."] if len(lines) > _MOST_NOTES else []
    return report.Notes([*lines[:_MOST_NOTES], *rest])


def _headline(title: str, scores: Nested, notes: Sequence[str], found: Sequence[str]) -> list[report.Section]:
    """Makes the sections of the first screen: the main figures, the warnings, and what stands out."""
    meanings = _HEADLINES_OF_POINTS if summaries.has_points(scores) else _HEADLINES
    cards = [
        report.Score(HEADINGS[key], scores[key], text) for key, text in meanings.items() if scores.get(key) is not None
    ]
    counts = (
        f"Of {scores['reference_objects']:,} reference objects, {scores['tp']:,} are matched and {scores['fn']:,} are "
        f"missed. Of {scores['prediction_objects']:,} predictions, {scores['fp']:,} are extra."
    )
    sections = [report.Section(title, [report.Scores(cards), _notes(notes)], counts)]
    return sections + ([report.Section("What stands out", [report.Notes(found)])] if found else [])


def _colours(scores: Nested) -> dict[str, str]:
    """Gives each class a colour, if both sides have classes."""
    names = list(scores.get("classes") or scores.get("class_dice") or ())
    return maps.class_colours(names) if set(names) - {UNCLASSIFIED} else {}


def _outlines_section(title: str, pictures: list[report.Picture], colours: dict[str, str]) -> list[report.Section]:
    sides = "solid and the prediction dashed" if colours else "blue and the prediction orange"
    legend = f"The reference is {sides}. Objects with no match are filled."
    return [report.Section(title, [report.Legend(colours), report.Pictures(pictures, 3)], legend)] if pictures else []


def _breakdown(scores: Nested, colours: dict[str, str]) -> list[report.Section]:
    has_classes = set(summaries.class_names(scores)) - {UNCLASSIFIED} or scores.get("class_dice")
    tables = _tables(summaries.class_scores(scores) + summaries.confusion_matrix(scores)) if has_classes else []
    pictures = charts.breakdown(scores, colours)
    return (
        [report.Section("Errors by size and class", [report.Pictures(pictures, 2), *tables])]
        if pictures or tables
        else []
    )


def _all_scores(scores: Nested, options: Any, intervals: Nested | None = None) -> report.Section:
    tables = [summaries.protocol_scores(scores, options.protocol, intervals)] if options.protocol else []
    return report.Section("All scores", _tables([*tables, summaries.main_scores(scores, options.rule, intervals)]))


def _places(errors: maps.Errors, image: Any, colours: dict[str, str]) -> list[report.Section]:
    """Makes the sections with the heat maps and the worst tiles."""
    windows = errors.worst_windows(maps.WORST_TILES)
    with open_tissue(image) as tissue:
        pictures = [
            maps.outlines_picture(errors, window, tissue, colours, f"{at}.") for at, window in enumerate(windows, 1)
        ]
    meaning = (
        "An object's disagreement is 1 if it has no match or one of another class, and otherwise 1 less their IoU."
    )
    blocks = [report.Pictures([maps.heat_map(errors, windows)]), report.Pictures(maps.maps_by_kind(errors), 3)]
    return [
        report.Section("Where they disagree", blocks, meaning),
        *_outlines_section("The worst tiles", pictures, colours),
    ]


def comparison_page(result: Any) -> bytes:
    """Renders the report of a `Comparison`."""
    scores = result.with_all_metrics()
    agreement = result.agreement
    colours = _colours(scores)
    errors = maps.Errors(agreement) if any(map(len, agreement.sides)) else None
    found = [*findings.of_classes(scores), *(findings.of_regions(errors) if errors else ()), *findings.of_sizes(scores)]
    sections = _headline("Scores", scores, result.warnings, found)
    if errors:
        sections += _places(errors, result.image, colours) + _breakdown(scores, colours)
    if errors and not agreement.has_points:
        pictures = [charts.histogram_of_ious(agreement), charts.f1_curve(scores)]
        sections.append(report.Section("Matches", [report.Pictures(pictures, 2)]))
    sides = ("Reference", result.reference, "reference_area"), ("Prediction", result.prediction, "prediction_area")
    inputs = [[role, objects.name, objects.format, len(objects), scores[area]] for role, objects, area in sides]
    sections.append(_all_scores(scores, result.options))
    sections.append(
        report.Section("Inputs", [report.Table(["", "Name", "Read as", "Objects", "Covered area"], inputs)])
    )
    return report.render(_TITLE, f"{result.prediction.name} against the reference {result.reference.name}", sections)


def _worst_images(study: Any, score: str, colours: dict[str, str]) -> list[report.Picture]:
    pictures = []
    for name, agreement, image in study.revisit(summaries.worst_images(study)[: maps.WORST_TILES]):
        if any(map(len, agreement.sides)):
            errors = maps.Errors(agreement)
            title = f"Image {name}, {HEADINGS[score]} {study.images[name][score] or 0:.2f}."
            with open_tissue(image) as tissue:
                pictures.append(maps.outlines_picture(errors, errors.overview(), tissue, colours, title))
    return pictures


def study_page(study: Any) -> bytes:
    """Renders the report of a `Study`."""
    scores = study.pooled
    colours = _colours(scores)
    score = summaries.main_score(study)
    columns = study.tally.of_images
    values = np.where(columns["reference_objects"] + columns["prediction_objects"], columns[score], np.nan)
    spread = report.Pictures([charts.histogram_of_images(values, HEADINGS[score])], 2)
    sections = [
        *_headline("Pooled scores", scores, study.notes, [*findings.of_classes(scores), *findings.of_sizes(scores)]),
        *_outlines_section("The worst images", _worst_images(study, score, colours), colours),
        *_breakdown(scores, colours),
        report.Section("Images", [spread, *_tables([*summaries.group_scores(study), summaries.image_scores(study)])]),
        _all_scores(scores, study.options, study.intervals),
    ]
    reference, prediction = study.names
    return report.render(
        _TITLE, f"{prediction} against the reference {reference}, in {len(study.images):,} images", sections
    )


def ranking_page(ranking: Any) -> bytes:
    """Renders the report of a `Ranking`."""
    bars = charts.ranking_bars(ranking.values, ranking.intervals, HEADINGS.get(ranking.by, ranking.by))
    blocks: list[Any] = [_notes(ranking.notes), report.Pictures([bars]), *_tables(summaries.ranks(ranking))]
    subtitle = f"{len(ranking.scores)} predictions against the reference {ranking.reference}"
    return report.render(_TITLE, subtitle, [report.Section("Predictions", blocks)])
