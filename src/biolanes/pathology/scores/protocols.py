"""The conventions by which well-known benchmarks match objects, and average over images and classes.

Each protocol is a function of the images' totals and of weights. A row of weights says how often each image counts, so
the same function gives a study's score, a group's and a resample's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.geometry.segmentation import UNCLASSIFIED
from biolanes.pathology.scores.formulas import Column, Columns, class_names, mean_of_known, of_class, ratio
from biolanes.pathology.scores.metrics import AP_THRESHOLDS

Weights = NDArray[np.float64]
"""(rows, images)."""

_GUARD = 1e-6
"""What PanNuke's and CoNIC's code adds to a divisor that may be 0. It is kept, so that their figures come out."""
_CONIC_CLASSES = [str(number) for number in range(1, 7)]
_QUALITY = ("tp", "matched_iou", "reference_objects", "prediction_objects")


def weighted_mean(values: Column, weights: Weights) -> Column:
    """Averages over the images whose values are not NaN."""
    known = ~np.isnan(values)
    return ratio(weights @ np.where(known, values, 0), weights @ known.astype(float))


def _pannuke(totals: Columns, weights: Weights, groups: NDArray[Any]) -> Columns:
    """Averages PQ over the classes that an image's reference has, then over each tissue's images, then over tissues."""

    def quality(tp: Column, iou: Column, references: Column, predictions: Column) -> Column:
        return np.where(references > 0, ratio(2 * tp, references + predictions) * iou / (tp + _GUARD), np.nan)

    def over_tissues(values: Column) -> Column:
        members = (groups == tissue for tissue in range(groups.max() + 1))
        return mean_of_known((weighted_mean(np.where(own, values, np.nan), weights) for own in members), len(weights))

    by_class = {name: quality(*of_class(totals, name, *_QUALITY)) for name in class_names(totals)}
    by_class.pop(UNCLASSIFIED, None)
    scores: Columns = {
        "mpq": over_tissues(mean_of_known(by_class.values(), len(groups))),
        "bpq": over_tissues(quality(*(totals[key] for key in _QUALITY))),
    }
    return scores | {("class_pq", name): weighted_mean(values, weights) for name, values in by_class.items()}


def _conic(totals: Columns, weights: Weights, groups: NDArray[Any]) -> Columns:
    """Pools each of the six classes over all images. An absent class, and an empty image, score 0."""

    def quality(tp: Column, iou: Column, references: Column, predictions: Column) -> Column:
        return tp / ((references + predictions) / 2 + _GUARD) * iou / (tp + _GUARD)

    names = [name for name in class_names(totals) if name != UNCLASSIFIED]
    names = _CONIC_CLASSES if set(names) <= set(_CONIC_CLASSES) else names
    by_class = {name: quality(*(weights @ column for column in of_class(totals, name, *_QUALITY))) for name in names}
    scores: Columns = {
        "mpq_plus": mean_of_known(by_class.values(), len(weights)),
        "bpq": weighted_mean(quality(*(totals[key] for key in _QUALITY)), weights),
    }
    return scores | {("class_pq", name): values for name, values in by_class.items()}


def _cellpose(totals: Columns, weights: Weights, groups: NDArray[Any]) -> Columns:
    """Averages each image's AP. An image with no objects on either side has none."""
    objects = totals["reference_objects"] + totals["prediction_objects"]

    def mean_ap(tp: Column) -> Column:
        return weighted_mean(ratio(tp, objects - tp), weights)

    by_iou = {
        ("ap_by_iou", f"{step:g}"): mean_ap(totals["ap", step]) for step in AP_THRESHOLDS if ("ap", step) in totals
    }
    scores: Columns = {"ap": mean_ap(totals["tp"]), "mean_ap": mean_of_known(by_iou.values(), len(weights))}
    return scores | by_iou


def _stardist(totals: Columns, weights: Weights, groups: NDArray[Any]) -> Columns:
    """Pools the counts over all images, under StarDist's names."""
    tp, iou, references, predictions = (weights @ totals[key] for key in _QUALITY)
    return {
        "accuracy": ratio(tp, references + predictions - tp, 0),
        "f1": ratio(2 * tp, references + predictions, 0),
        "mean_true_score": ratio(iou, references, 0),
        "mean_matched_score": ratio(iou, tp, 0),
        "panoptic_quality": ratio(2 * iou, references + predictions, 0),
    }


class Protocol(NamedTuple):
    """A benchmark's conventions."""

    scores: Callable[[Columns, Weights, NDArray[Any]], Columns]
    main_score: str
    description: str
    inclusive: bool = False  # as in `Rule`
    by_class: bool = False


PROTOCOLS = {
    "pannuke": Protocol(
        _pannuke, "mpq", "PanNuke: means over the reference's classes, then images, then tissues", by_class=True
    ),
    "conic": Protocol(
        _conic, "mpq_plus", "CoNIC: mPQ+ pools each of six classes; bPQ is the mean over images", by_class=True
    ),
    "cellpose": Protocol(_cellpose, "ap", "Cellpose: means over images", inclusive=True),
    "stardist": Protocol(_stardist, "accuracy", "StarDist: counts are pooled over images", inclusive=True),
}
