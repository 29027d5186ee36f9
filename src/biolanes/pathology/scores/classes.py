"""The totals of each class: its areas, its matches, and what it is confused with."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.geometry import coverage
from biolanes.pathology.geometry.segmentation import UNCLASSIFIED, Coded, Segmentation, class_key
from biolanes.pathology.scores.agreement import Agreement, Totals


class SharedClasses(NamedTuple):
    """The classes of both sides under one numbering. Each is spelled as the reference has it."""

    names: list[str]
    codes: tuple[NDArray[Any], NDArray[Any]]


def class_names(objects: Segmentation) -> NDArray[np.object_]:
    classes = objects.classes
    return np.full(len(objects), UNCLASSIFIED, object) if classes is None else classes


def shared_classes(agreement: Agreement) -> SharedClasses:
    sides = [side.coded_classes or Coded([UNCLASSIFIED], np.zeros(len(side), np.int32)) for side in agreement.sides]
    spellings: dict[str, str] = {}
    merged = Coded.of(spellings.setdefault(class_key(name), name) for side in sides for name in side.values)
    tables = np.split(merged.codes, [len(sides[0].values)])
    return SharedClasses(merged.values, (tables[0][sides[0].codes], tables[1][sides[1].codes]))


def _named(total: str, names: list[str], sums: dict[int, list[Any]]) -> Totals:
    return {("class", total, names[code]): values for code, values in sums.items()}


def class_areas(agreement: Agreement) -> Totals:
    """Totals the areas that each class covers on each side and on both, for its Dice and IoU."""
    names, (true_codes, predicted_codes) = shared_classes(agreement)
    overlaps = agreement.overlaps.among_equals(true_codes, predicted_codes)
    of_reference, of_prediction, shared = coverage.covered_areas(overlaps)
    owners = overlaps.between.objects[:, 0]
    return (
        _named("reference_area", names, agreement.sums_by(true_codes, 0, of_reference))
        | _named("prediction_area", names, agreement.sums_by(predicted_codes, 1, of_prediction))
        | _named("shared_area", names, agreement.sums_by(true_codes[owners], 0, shared, owners))
    )


def class_matches(agreement: Agreement) -> Totals:
    """Totals each class's objects and the matches within it, for its panoptic quality."""
    names, (true_codes, predicted_codes) = shared_classes(agreement)
    pairs = agreement.pairs
    rows = agreement.matches_at(agreement.rule.iou, true_codes[pairs[:, 0]] == predicted_codes[pairs[:, 1]])
    owners = pairs[rows, 0]
    return (
        {"classes_compared": [1] * agreement.images}
        | _named("reference_objects", names, agreement.sums_by(true_codes, 0))
        | _named("prediction_objects", names, agreement.sums_by(predicted_codes, 1))
        | _named("tp", names, agreement.sums_by(true_codes[owners], 0, None, owners))
        | _named("matched_iou", names, agreement.sums_by(true_codes[owners], 0, agreement.ious[rows], owners))
    )


def confusion(agreement: Agreement) -> Totals:
    """Counts the matches by the reference's class and the prediction's. None stands for no match."""
    names, (true_codes, predicted_codes) = shared_classes(agreement)
    labels = [*names, None]
    matched, partners = agreement.pairs[agreement.matches].T
    taken_for = np.full(len(true_codes), len(names))
    taken_for[matched] = predicted_codes[partners]
    cells, keys = np.unique(true_codes.astype(np.int64) * len(labels) + taken_for, return_inverse=True)
    totals: Totals = {
        ("confusion", names[cells[key] // len(labels)], labels[cells[key] % len(labels)]): counts
        for key, counts in agreement.sums_by(keys, 0).items()
    }
    extra = agreement.absent_from(agreement.matches, 1)
    extras = agreement.sums_by(predicted_codes[extra], 1, None, extra)
    return totals | {("confusion", None, names[code]): counts for code, counts in extras.items()}
