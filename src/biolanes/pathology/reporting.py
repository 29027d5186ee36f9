"""The HTML reports."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import report
from biolanes.pathology.comparison import Comparison
from biolanes.pathology.geometry import shapes as geometry
from biolanes.pathology.scores import summaries
from biolanes.pathology.scores.metrics import MEANINGS, Agreement
from biolanes.pathology.segmentation import UNCLASSIFIED
from biolanes.pathology.studies import Study

WORST_TILES = 6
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


def page(result: Any) -> bytes:
    """The report of a `Comparison`, a `Study` or a `Ranking`."""
    if isinstance(result, Comparison):
        return _comparison_page(result)
    notes = report.Notes(result.failures + result.warnings)
    if isinstance(result, Study):
        table = summaries.of_study(result)
        entries = result.images
        key = "pq"
        subtitle = f"{result.names[1]} against the reference {result.names[0]}, in {len(entries):,} images"
        sections = [_scores(result.pooled, notes, "Pooled scores"), *_classes(result.pooled)]
    else:
        table = summaries.of_ranking(result)
        entries = result.scores
        key = result.by
        subtitle = f"{len(entries)} predictions against the reference {result.reference}"
        sections = [report.Section("Notes", [notes])] if notes.lines else []
    blocks: list[Any] = [report.Pictures([_bars(entries, key)]), report.Table(*table)]
    sections.append(report.Section(f"{table.columns[0]}s", blocks))
    return report.render("Comparison of segmentations", subtitle, sections)


def _comparison_page(result: Comparison) -> bytes:
    scores = result.with_all_metrics()
    agreement = result.agreement
    sides = ("Reference", result.reference, "reference_area"), ("Prediction", result.prediction, "prediction_area")
    inputs = [[role, objects.name, objects.format, len(objects), scores[area]] for role, objects, area in sides]
    sections = [_scores(scores, report.Notes(result.warnings), "Scores")]
    if len(result.reference) or len(result.prediction):
        sections += _places(agreement)
        sections.append(report.Section("Matches", [report.Pictures([_histogram(agreement), _f1_curve(scores)], 2)]))
    sections += _classes(scores)
    sections.append(
        report.Section("Inputs", [report.Table(["", "Name", "Read as", "Objects", "Covered area"], inputs)])
    )
    subtitle = f"{result.prediction.name} against the reference {result.reference.name}"
    return report.render("Comparison of segmentations", subtitle, sections)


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
    shown = sorted(entries, key=lambda name: entries[name][key])[:most]
    with report.plot(9, 0.9 + 0.26 * len(shown)) as plot:
        labels = ["".join(filter(str.isprintable, name if len(name) <= 50 else "..." + name[-47:])) for name in shown]
        bars = plot.axes.barh(range(len(shown)), [entries[name][key] for name in shown], tick_label=labels)
        plot.axes.bar_label(bars, fmt="%.3f", padding=3)
        plot.axes.set(xlim=(0, 1), xlabel=MEANINGS[key][0])
        return plot.picture(f"The {most} lowest scores." if len(entries) > most else f"{MEANINGS[key][0]} of each.")


def _histogram(agreement: Agreement) -> report.Picture:
    best = np.zeros(len(agreement.reference))
    matched = ~agreement.outside(agreement.matches, 0)
    best[agreement.pairs[agreement.best, 0]] = agreement.ious[agreement.best]
    with report.plot() as plot:
        (lower, edges) = np.histogram(best[matched], 40, (0, 1))
        (both, _) = np.histogram(best, 40, (0, 1))
        plot.axes.stairs(lower, edges, fill=True, color=report.GREEN, label="matched")
        plot.axes.stairs(both, edges, baseline=lower, fill=True, color=report.BLUE, label="missed")
        plot.axes.set(xlim=(0, 1), xlabel="IoU with the best prediction", ylabel="Reference objects")
        plot.axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        return plot.picture("How well each reference object is outlined. One that nothing overlaps is at 0.")


def _f1_curve(scores: Mapping[str, Any]) -> report.Picture:
    with report.plot() as plot:
        plot.axes.plot([step["iou_above"] for step in scores["f1"]], [step["f1"] for step in scores["f1"]], "o-", ms=4)
        plot.axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="A match needs an IoU above", ylabel="F1")
        plot.axes.grid()
        return plot.picture("F1 as matching gets stricter, with the best one-to-one matching at each threshold.")


def _places(agreement: Agreement) -> list[report.Section]:
    """The heat map and the worst tiles. An object's disagreement is 1 less the IoU of its match, or 1 with none."""
    sides = agreement.reference, agreement.prediction
    points = np.concatenate([objects.centroids() for objects in sides])
    faults = np.ones(sum(map(len, sides)))
    for side, first in enumerate((0, len(sides[0]))):
        faults[first + agreement.pairs[agreement.matches, side].astype(np.int64)] -= agreement.ious[agreement.matches]
    width = float(np.sqrt(np.median(np.concatenate([objects.areas for objects in sides])))) or 1.0
    corner = points.min(axis=0) - width
    extent = np.ptp(points, axis=0) + 2 * width
    size = max(np.sqrt(extent.prod() * _OBJECTS_PER_TILE / len(points)), extent.max() / _MOST_TILES_ACROSS, 4 * width)
    cells = ((points - corner) / size).astype(np.int64)
    columns, rows = cells.max(axis=0) + 1
    tiles = cells[:, 1] * columns + cells[:, 0]
    counts = np.bincount(tiles, minlength=rows * columns)
    sums = np.bincount(tiles, faults, rows * columns)
    surplus = sums - counts * faults.mean()  # neither a crowded tile nor one stray object is the worst for that alone
    worst = [tile for tile in np.argsort(-surplus, kind="stable")[:WORST_TILES] if sums[tile] > 1e-9]
    windows = [
        _window(
            points[tiles == tile],
            faults[tiles == tile],
            corner + size * np.array(divmod(tile, columns))[::-1],
            size,
            width,
        )
        for tile in worst
    ]

    with report.plot(9, float(np.clip(7.4 * rows / columns, 2.2, 6.5))) as plot:
        means = np.where(counts, sums / np.maximum(counts, 1), np.nan).reshape(rows, columns)
        edges = corner[0], corner[0] + columns * size, corner[1] + rows * size, corner[1]
        image = plot.axes.imshow(means, "YlOrRd", vmin=0, vmax=1, extent=edges, interpolation="nearest")
        plot.figure.colorbar(image, label="Mean disagreement", shrink=0.8)
        plot.figure.set_layout_engine("compressed")  # keeps a narrow slide in the middle
        for number, (left, top, span) in enumerate(windows, 1):
            marker = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.8}
            plot.axes.text(left + span / 2, top + span / 2, number, ha="center", va="center", size=7, bbox=marker)
        plot.axes.set(xlabel="x", ylabel="y")
        heat = plot.picture(
            f"Tiles are {size:,.4g} wide. White ones hold no objects, and the numbers mark the worst.", pixels=True
        )
    meaning = "An object's disagreement is 1 if it is missed or extra, and otherwise 1 less the IoU of its match."
    sections = [report.Section("Where they disagree", [report.Pictures([heat])], meaning)]
    if windows:
        pictures = [_tile(agreement, number, window) for number, window in enumerate(windows, 1)]
        legend = "The reference is blue and the prediction orange. Objects with no match are filled."
        sections.append(report.Section("The worst tiles", [report.Pictures(pictures, 3)], legend))
    return sections


def _window(
    points: NDArray[np.float64], faults: NDArray[np.float64], corner: NDArray[np.float64], size: float, width: float
) -> tuple[float, float, float]:
    """The left, top and side of a tile or, if it is too large to draw, of its worst part."""
    side = min(size, _WIDTHS_SHOWN * width)
    if side < size:
        centres = points[np.argsort(-faults, kind="stable")[:200]]
        centre = centres[np.argmax([faults[(abs(points - centre) < side / 2).all(axis=1)].sum() for centre in centres])]
        corner = centre - side / 2
    return corner[0] - width, corner[1] - width, side + 2 * width


def _tile(agreement: Agreement, number: int, window: tuple[float, float, float]) -> report.Picture:
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    left, top, side = window
    counts = []
    with report.plot(3.4, 3.4) as plot:
        for place, (objects, colour) in enumerate(
            ((agreement.reference, report.BLUE), (agreement.prediction, report.ORANGE))
        ):
            boxes = objects.shapes.boxes
            unmatched = agreement.outside(agreement.matches, place)
            seen = (boxes[:, 0] < left + side) & (boxes[:, 2] > left) & (boxes[:, 1] < top + side) & (boxes[:, 3] > top)
            counts.append(np.count_nonzero(seen & unmatched))
            for chosen, fill in ((seen & unmatched, colour + "55"), (seen & ~unmatched, "none")):
                rings = geometry.rings_of(geometry.take(objects.shapes, chosen))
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
