"""Charts of the scores: by IoU, by size, by class and by image."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from biolanes import report
from biolanes.pathology.scores import summaries
from biolanes.pathology.scores.agreement import Agreement
from biolanes.pathology.scores.summaries import Nested

_LEAST_SHARE_OF_BIN = 0.01
_MOST_BARS = 30
_LEGEND = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 4}


def _label(name: str, length: int = 50) -> str:
    return "".join(filter(str.isprintable, name if len(name) <= length else "..." + name[3 - length :]))


def ranking_bars(values: Mapping[str, Any], intervals: Mapping[str, Any], score: str) -> report.Picture:
    shown = [name for name, value in values.items() if value is not None][:_MOST_BARS]
    with report.plot(9, 0.9 + 0.26 * len(shown)) as plot:
        plot.axes.barh(range(len(shown)), [values[name] for name in shown], tick_label=list(map(_label, shown)))
        for place, name in enumerate(shown):
            plot.axes.plot(intervals.get(name) or [np.nan] * 2, [place] * 2, "|-", color="black", linewidth=1)
        plot.axes.invert_yaxis()
        plot.axes.set(xlabel=score)
        return plot.picture(f"{score} of each{', with its 95% interval' if intervals else ''}.")


def histogram_of_images(values: Any, score: str) -> report.Picture:
    with report.plot() as plot:
        plot.axes.stairs(*np.histogram(values[~np.isnan(values)], 20, (0, 1)), fill=True)
        plot.axes.set(xlim=(0, 1), xlabel=score, ylabel="Images")
        return plot.picture(f"The {score} of each image that has objects.")


def histogram_of_ious(agreement: Agreement) -> report.Picture:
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
        plot.axes.legend(**_LEGEND)
        return plot.picture("How well each reference object is outlined. One that nothing overlaps is at 0.")


def f1_curve(scores: Nested) -> report.Picture:
    with report.plot() as plot:
        plot.axes.plot([step["iou_above"] for step in scores["f1"]], [step["f1"] for step in scores["f1"]], "o-", ms=4)
        plot.axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="A match needs an IoU above", ylabel="F1")
        plot.axes.grid()
        return plot.picture("F1 as matching gets stricter, with the best one-to-one matching at each threshold.")


def errors_by_size(scores: Nested) -> report.Picture:
    """Draws the shares of missed and of extra objects. A bin with hardly any objects joins its neighbour."""
    keys = ("reference", "missed", "prediction", "extra")
    counts = np.array([[size[key] for key in keys] for size in scores["sizes"]])
    objects = counts[:, 0] + counts[:, 2]
    least = _LEAST_SHARE_OF_BIN * objects.sum()
    starts = [0]
    for at in range(1, len(objects)):
        if objects[starts[-1] : at].sum() >= least and objects[at:].sum() >= least:
            starts.append(at)
    references, missed, predictions, extra = np.add.reduceat(counts, starts).T
    places = np.arange(len(starts))
    with report.plot() as plot:
        plot.axes.bar(places - 0.2, 100 * missed / np.maximum(references, 1), 0.4, color=report.BLUE, label="missed")
        plot.axes.bar(places + 0.2, 100 * extra / np.maximum(predictions, 1), 0.4, color=report.ORANGE, label="extra")
        labels = [f"{scores['sizes'][at]['least_area']:,.4g}" for at in starts]
        plot.axes.set_xticks(places - 0.5, labels, rotation=45 if len(labels) > 8 else 0)
        plot.axes.set(ylim=(0, 100), xlabel="Size, as area or volume", ylabel="% of the objects of that size")
        plot.axes.legend(**_LEGEND)
        return plot.picture(
            "Errors by size: missed objects among the reference's, and extra ones among the predictions."
        )


def errors_by_class(scores: Nested, colours: Mapping[str, str]) -> report.Picture:
    """Draws what became of each class's objects."""
    cells = [cell for cell in scores["confusion"] if cell["reference"] is not None]
    names = list(dict.fromkeys(cell["reference"] for cell in cells))[:_MOST_BARS]
    with report.plot(5, max(3.2, 1 + 0.26 * len(names))) as plot:
        for place, name in enumerate(names):
            own = sorted(
                (cell for cell in cells if cell["reference"] == name), key=lambda cell: cell["prediction"] != name
            )
            shares = 100 * np.array([cell["objects"] for cell in own]) / sum(cell["objects"] for cell in own)
            fills = [colours.get(cell["prediction"], report.GREY) for cell in own]
            bars = plot.axes.barh(
                [place] * len(own), shares, left=np.cumsum(shares) - shares, color=fills, edgecolor="white"
            )
            labels = [
                _label(cell["prediction"] or "missed", 12) * bool(share >= 15)
                for cell, share in zip(own, shares, strict=True)
            ]
            plot.axes.bar_label(bars, labels, label_type="center", size=7, color="white")
        plot.axes.set_yticks(range(len(names)), [_label(name, 20) for name in names])
        plot.axes.invert_yaxis()
        plot.axes.set(xlim=(0, 100), xlabel="% of the reference's objects of that class")
        return plot.picture("Errors by class: what each class's objects were taken for. Grey is missed.")


def breakdown(scores: Nested, colours: Mapping[str, str]) -> list[report.Picture]:
    pictures = [errors_by_size(scores)] if scores.get("sizes") else []
    return pictures + ([errors_by_class(scores, colours)] if colours and summaries.class_names(scores) else [])
