"""The HTML reports of a comparison, a study and a ranking."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import report
from biolanes.pathology.geometry.segmentation import UNCLASSIFIED
from biolanes.pathology.geometry.shapes import rings_of, take_shapes
from biolanes.pathology.scores import summaries
from biolanes.pathology.scores.metrics import MEANINGS, Agreement

WORST_TILES = 6
_TITLE = "Comparison of segmentations"
_OBJECTS_PER_TILE = 30
_MOST_TILES_ACROSS = 240
_WIDTHS_SHOWN = 24
"""A picture of a tile is at most this many objects wide, so that their outlines can be told apart."""
_MOST_VERTICES_SHOWN = 300_000
_HEADLINES = {
    "pq": "detection and outline together",
    "dq": "detection: F1 at IoU > 0.5",
    "sq": "outline: mean IoU of matches",
    "jaccard": "shared over covered area",
    "aji": "aggregated Jaccard index",
}


def study_page(study: Any) -> bytes:
    """Renders the report of a `Study`."""
    notes = report.Notes(study.failures + study.warnings)
    sections = [
        _scores(study.pooled, notes, "Pooled scores"),
        *_classes(study.pooled),
        _side_by_side("Images", summaries.of_study(study), study.images, "pq"),
    ]
    reference, prediction = study.names
    subtitle = f"{prediction} against the reference {reference}, in {len(study.images):,} images"
    return report.render(_TITLE, subtitle, sections)


def ranking_page(ranking: Any) -> bytes:
    """Renders the report of a `Ranking`."""
    notes = report.Notes(ranking.failures + ranking.warnings)
    sections = [report.Section("Notes", [notes])] if notes.lines else []
    sections.append(_side_by_side("Predictions", summaries.of_ranking(ranking), ranking.scores, ranking.by))
    subtitle = f"{len(ranking.scores)} predictions against the reference {ranking.reference}"
    return report.render(_TITLE, subtitle, sections)


def comparison_page(result: Any) -> bytes:
    """Renders the report of a `Comparison`."""
    scores = result.with_all_metrics()
    agreement = result.agreement
    sides = ("Reference", result.reference, "reference_area"), ("Prediction", result.prediction, "prediction_area")
    inputs = [[role, objects.name, objects.format, len(objects), scores[area]] for role, objects, area in sides]
    sections = [_scores(scores, report.Notes(result.warnings), "Scores")]
    if len(result.reference) or len(result.prediction):
        sections += _disagreement_sections(agreement)
        sections.append(report.Section("Matches", [report.Pictures([_histogram(agreement), _f1_curve(scores)], 2)]))
    sections += _classes(scores)
    sections.append(
        report.Section("Inputs", [report.Table(["", "Name", "Read as", "Objects", "Covered area"], inputs)])
    )
    subtitle = f"{result.prediction.name} against the reference {result.reference.name}"
    return report.render(_TITLE, subtitle, sections)


def _side_by_side(
    title: str, table: summaries.Rows, entries: Mapping[str, Mapping[str, Any]], key: str
) -> report.Section:
    return report.Section(title, [report.Pictures([_bars(entries, key)]), report.Table(*table)])


def _scores(scores: Mapping[str, Any], notes: report.Notes, title: str) -> report.Section:
    cards = report.Scores([report.Score(MEANINGS[key][0], scores[key], meaning) for key, meaning in _HEADLINES.items()])
    counts = (
        f"Of {scores['reference_objects']:,} reference objects, {scores['tp']:,} are matched and {scores['fn']:,} are "
        f"missed. Of {scores['prediction_objects']:,} predictions, {scores['fp']:,} are extra."
    )
    return report.Section(title, [cards, notes, report.Table(*summaries.main_scores(scores))], counts)


def _classes(scores: Mapping[str, Any]) -> list[report.Section]:
    if not set(summaries.class_names(scores)) - {UNCLASSIFIED}:
        return []
    return [report.Section("Classes", [report.Table(*rows) for rows in summaries.class_scores(scores)])]


def _bars(entries: Mapping[str, Mapping[str, Any]], key: str, most: int = 30) -> report.Picture:
    """Draws a bar for each of the entries with the lowest score `key`."""
    shown = sorted(entries, key=lambda name: entries[name][key])[:most]
    with report.plot(9, 0.9 + 0.26 * len(shown)) as plot:
        labels = ["".join(filter(str.isprintable, name if len(name) <= 50 else "..." + name[-47:])) for name in shown]
        bars = plot.axes.barh(range(len(shown)), [entries[name][key] for name in shown], tick_label=labels)
        plot.axes.bar_label(bars, fmt="%.3f", padding=3)
        plot.axes.set(xlim=(0, 1), xlabel=MEANINGS[key][0])
        return plot.picture(f"The {most} lowest scores." if len(entries) > most else f"{MEANINGS[key][0]} of each.")


def _histogram(agreement: Agreement) -> report.Picture:
    """Draws the distribution of each reference object's best IoU."""
    best = np.zeros(len(agreement.reference))
    matched = ~agreement.absent_from(agreement.matches, 0)
    best[agreement.pairs[agreement.best, 0]] = agreement.ious[agreement.best]
    with report.plot() as plot:
        of_matched, edges = np.histogram(best[matched], 40, (0, 1))
        of_all, _ = np.histogram(best, 40, (0, 1))
        plot.axes.stairs(of_matched, edges, fill=True, color=report.GREEN, label="matched")
        plot.axes.stairs(of_all, edges, baseline=of_matched, fill=True, color=report.BLUE, label="missed")
        plot.axes.set(xlim=(0, 1), xlabel="IoU with the best prediction", ylabel="Reference objects")
        plot.axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        return plot.picture("How well each reference object is outlined. One that nothing overlaps is at 0.")


def _f1_curve(scores: Mapping[str, Any]) -> report.Picture:
    with report.plot() as plot:
        plot.axes.plot([step["iou_above"] for step in scores["f1"]], [step["f1"] for step in scores["f1"]], "o-", ms=4)
        plot.axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="A match needs an IoU above", ylabel="F1")
        plot.axes.grid()
        return plot.picture("F1 as matching gets stricter, with the best one-to-one matching at each threshold.")


def _disagreement_sections(agreement: Agreement) -> list[report.Section]:
    """Makes the sections with the heat map and the worst tiles.

    An object's disagreement is 1 minus the IoU of its match, or 1 if it has none.
    """
    sides = agreement.reference, agreement.prediction
    points = np.concatenate([objects.centroids() for objects in sides])
    disagreements = np.ones(sum(map(len, sides)))
    for side, first in enumerate((0, len(sides[0]))):
        disagreements[first + agreement.pairs[agreement.matches, side].astype(np.int64)] -= agreement.ious[
            agreement.matches
        ]
    width = float(np.sqrt(np.median(np.concatenate([objects.areas for objects in sides])))) or 1.0
    corner = points.min(axis=0) - width
    extent = np.ptp(points, axis=0) + 2 * width
    size = max(np.sqrt(extent.prod() * _OBJECTS_PER_TILE / len(points)), extent.max() / _MOST_TILES_ACROSS, 4 * width)
    cells = ((points - corner) / size).astype(np.int64)
    columns, rows = cells.max(axis=0) + 1
    tiles = cells[:, 1] * columns + cells[:, 0]
    counts = np.bincount(tiles, minlength=rows * columns)
    sums = np.bincount(tiles, disagreements, rows * columns)
    # Tiles rank by their surplus over the mean, so that neither a crowd nor one stray object makes a tile the worst.
    surplus = sums - counts * disagreements.mean()
    worst = [tile for tile in np.argsort(-surplus, kind="stable")[:WORST_TILES] if sums[tile] > 1e-9]
    windows = [
        _window(
            points[tiles == tile],
            disagreements[tiles == tile],
            corner + size * np.array(divmod(tile, columns))[::-1],
            size,
            width,
        )
        for tile in worst
    ]

    means = np.where(counts, sums / np.maximum(counts, 1), np.nan).reshape(rows, columns)
    heat = _heat_map(means, corner, size, windows)
    meaning = "An object's disagreement is 1 if it is missed or extra, and otherwise 1 less the IoU of its match."
    sections = [report.Section("Where they disagree", [report.Pictures([heat])], meaning)]
    if windows:
        pictures = [_tile_picture(agreement, number, window) for number, window in enumerate(windows, 1)]
        legend = "The reference is blue and the prediction orange. Objects with no match are filled."
        sections.append(report.Section("The worst tiles", [report.Pictures(pictures, 3)], legend))
    return sections


def _heat_map(
    means: NDArray[np.float64], corner: NDArray[np.float64], size: float, windows: list[tuple[float, float, float]]
) -> report.Picture:
    """Draws the mean disagreement in tiles of this size, with a number on each window."""
    rows, columns = means.shape
    with report.plot(9, float(np.clip(7.4 * rows / columns, 2.2, 6.5))) as plot:
        edges = corner[0], corner[0] + columns * size, corner[1] + rows * size, corner[1]
        image = plot.axes.imshow(means, "YlOrRd", vmin=0, vmax=1, extent=edges, interpolation="nearest")
        plot.figure.colorbar(image, label="Mean disagreement", shrink=0.8)
        plot.figure.set_layout_engine("compressed")  # keeps a narrow slide in the middle
        for number, (left, top, span) in enumerate(windows, 1):
            marker = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.8}
            plot.axes.text(left + span / 2, top + span / 2, number, ha="center", va="center", size=7, bbox=marker)
        plot.axes.set(xlabel="x", ylabel="y")
        caption = f"Tiles are {size:,.4g} wide. White ones hold no objects, and the numbers mark the worst."
        return plot.picture(caption, pixels=True)


def _window(
    points: NDArray[np.float64],
    disagreements: NDArray[np.float64],
    corner: NDArray[np.float64],
    size: float,
    width: float,
) -> tuple[float, float, float]:
    """Returns the left, top and side of a square to draw: the tile or, if that is too large, its worst part."""
    side = min(size, _WIDTHS_SHOWN * width)
    if side < size:
        centres = points[np.argsort(-disagreements, kind="stable")[:200]]
        centre = centres[
            np.argmax([disagreements[(abs(points - centre) < side / 2).all(axis=1)].sum() for centre in centres])
        ]
        corner = centre - side / 2
    return corner[0] - width, corner[1] - width, side + 2 * width


def _tile_picture(agreement: Agreement, number: int, window: tuple[float, float, float]) -> report.Picture:
    """Draws the outlines of both sides in a window, and fills those that have no match."""
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    left, top, side = window
    counts = []
    with report.plot(3.4, 3.4) as plot:
        for place, (objects, colour) in enumerate(
            ((agreement.reference, report.BLUE), (agreement.prediction, report.ORANGE))
        ):
            boxes = objects.shapes.boxes
            unmatched = agreement.absent_from(agreement.matches, place)
            seen = (boxes[:, 0] < left + side) & (boxes[:, 2] > left) & (boxes[:, 1] < top + side) & (boxes[:, 3] > top)
            counts.append(np.count_nonzero(seen & unmatched))
            for chosen, fill in ((seen & unmatched, colour + "55"), (seen & ~unmatched, "none")):
                rings = rings_of(take_shapes(objects.shapes, chosen))
                codes = np.full(len(rings.x), Path.LINETO)
                codes[rings.ring_starts[:-1]] = Path.MOVETO
                path = Path(np.column_stack([rings.x, rings.y])[:_MOST_VERTICES_SHOWN], codes[:_MOST_VERTICES_SHOWN])
                plot.axes.add_artist(PathPatch(path, facecolor=fill, edgecolor=colour, linewidth=0.7))
        plot.axes.set(xlim=(left, left + side), ylim=(top + side, top), aspect="equal", xticks=[], yticks=[])
        plot.axes.spines[:].set_visible(True)
        plot.figure.set_layout_engine(None)  # there are no labels to make room for, and it would draw everything twice
        plot.axes.set_position((0.01, 0.01, 0.98, 0.98))
        decimals = max(0, 2 - int(np.log10(side) // 1))  # a hundredth of the picture
        where = f"x = {left + side / 2:,.{decimals}f}, y = {top + side / 2:,.{decimals}f}"
        return plot.picture(f"{number}. Around {where}: {counts[0]:,} missed, {counts[1]:,} extra.", pixels=True)
