"""Checks what the user gave, and says how each lesion is to be found at each visit."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from biolanes.errors import InputError
from biolanes.imaging.assessment import labels
from biolanes.imaging.assessment.findings import Drawn
from biolanes.imaging.assessment.labels import Marked
from biolanes.imaging.assessment.records import visit_name
from biolanes.imaging.segmentation.hints import Hints
from biolanes.imaging.segmentation.points import locate
from biolanes.imaging.segmentation.regions import checked_box
from biolanes.imaging.volume import Volume


class Plan(NamedTuple):
    """How the lesions are to be found. Where a visit has neither a mask nor a box for one, it is followed there."""

    lesions: dict[int, Drawn | Marked]  # at the baseline, by label
    masks: dict[int, Volume]  # by follow-up
    boxes: dict[tuple[int, int], Drawn]  # by follow-up and label
    nodes: set[int]
    non_targets: set[int]
    method: str
    restore: bool

    def rank(self, label: int) -> int:
        """Lesions that merge are measured as the one of the lowest rank: a target if there is one, and not a node."""
        if label in self.non_targets:
            return 2
        return 1 if label in self.nodes else 0


def checked_masks(masks: Any, scans: int, drawn: bool) -> list[Any]:
    """The masks as a list. `drawn` says whether boxes or points give the baseline's lesions."""
    masks = [masks] if isinstance(masks, str | os.PathLike | Volume | np.ndarray) else list(masks)
    if (bool(masks) and masks[0] is not None) == drawn:
        raise InputError("the baseline's lesions must be given either by boxes and points or by a mask")
    if len(masks) > scans:
        raise InputError(
            f"there are {len(masks)} masks for {scans} scans: give one a visit, with a label for each lesion"
        )
    return masks


def drawn_lesions(
    baseline: Volume, boxes: list[Any], points: list[Any], hints: Hints, method: str, units: str
) -> dict[int, Drawn | Marked]:
    """The box of each lesion at the baseline, labelled from 1. A point to include is the nearest box's."""
    if len(boxes) + len(points) > labels.MOST_LESIONS:
        raise InputError(f"there may be {labels.MOST_LESIONS} lesions at most")
    drawn = [Drawn(checked_box(baseline, box, units)) for box in boxes]
    located = (locate(baseline, point, method, units) for point in points)
    drawn += [Drawn(one.box, one.cautions, guessed=not one.stood_out) for one in located]
    if hints and not drawn:
        raise InputError(
            "points to include and exclude correct an outline from a box or a point; a mask is taken as given"
        )

    def nearest(voxel: tuple[int, ...]) -> int:
        offsets = ((2 * np.array(voxel) + 1 - one.box.low - one.box.high) / one.box.size for one in drawn)
        return int(np.argmin([np.linalg.norm(offset) for offset in offsets]))

    lesions: dict[int, Drawn | Marked] = {}
    for number, one in enumerate(drawn):
        own = Hints(tuple(voxel for voxel in hints.include if nearest(voxel) == number), hints.exclude)
        lesions[number + 1] = one._replace(box=own.widened(one.box), hints=own)
    return lesions


def later_boxes(
    scans: Sequence[Volume], boxes: Mapping[Any, Any], known: Iterable[int], units: str
) -> dict[tuple[int, int], Drawn]:
    """The boxes on follow-ups. A key is a visit and a label or, if there is one lesion, the visit alone."""
    known = list(known)
    found = {}
    for key, box in boxes.items():
        visit, label = key if isinstance(key, tuple) else (key, known[0])
        if not isinstance(key, tuple) and len(known) > 1:
            raise InputError(f"the box on follow-up {visit} must say which lesion it is for; the labels are {known}")
        checked_visits([visit], len(scans))
        checked_labels([label], known, "boxed on a follow-up")
        found[visit, label] = Drawn(checked_box(scans[visit], box, units))
    return found


def checked_labels(chosen: Iterable[int] | bool, known: Iterable[int], role: str) -> set[int]:
    """The labels of the lesions that have a role. True stands for all."""
    known = list(known)
    chosen = set(known if chosen is True else chosen or ())
    if unknown := sorted(chosen - set(known)):
        raise InputError(f"there is no lesion {unknown[0]:g} to be {role}; the labels are {known}")
    return chosen


def checked_visits(visits: Iterable[int], scans: int) -> None:
    for visit in visits:
        if visit not in range(1, scans):
            raise InputError(f"there is no follow-up {visit!r}; they are numbered from 1 to {scans - 1}")


def require_one_patient(scans: Sequence[Volume]) -> None:
    for (first, one), (second, other) in itertools.combinations(enumerate(scans), 2):
        if one.patient and other.patient and one.patient.contradicts(other.patient):
            raise InputError(
                f"the DICOM headers of {visit_name(first)} and {visit_name(second)} name different patients. "
                "If they are one person with two IDs, use --same-patient, or same_patient=True"
            )


def days_of(scans: Sequence[Volume], days: Any) -> list[float | None]:
    """Each visit's days from the baseline, as given or from the scans' dates. They are None where unknown."""
    if days is None:
        first = scans[0].date
        known = [None if first is None or scan.date is None else float((scan.date - first).days) for scan in scans]
        dated = [(day, scan) for day, scan in zip(known, scans, strict=True) if day is not None]
        for (before, earlier), (after, later) in itertools.pairwise(dated):
            if after < before:
                raise InputError(f"{later.name} was scanned before {earlier.name}: give the scans in order, or --days")
        return known
    try:
        days = np.ravel(days).astype(float).tolist()
    except (TypeError, ValueError):
        raise InputError(f"days must be numbers, not {days!r}") from None
    days = [0.0, *days] if len(days) == len(scans) - 1 else days
    if len(days) != len(scans) or not all(map(math.isfinite, days)) or days != sorted(days):
        raise InputError(
            f"days needs a number for each of the {len(scans)} scans, or for each follow-up, in rising order"
        )
    return [day - days[0] for day in days]
