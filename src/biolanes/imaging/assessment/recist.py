"""The rules of RECIST 1.1 (Eisenhauer and others, 2009). Sections and tables are numbered as in the guideline.

The RECIST working group's published clarifications add three rules. A confirmed PR lasts until progression. A lesion
that is back is progression by itself only after an overall CR. A non-target node is back only if it has unequivocally
progressed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

NEITHER = "non-CR/non-PD"
NAMES = {
    "CR": "complete response",
    "PR": "partial response",
    "SD": "stable disease",
    NEITHER: "neither complete response nor progression",
    "PD": "progressive disease",
    "NE": "not evaluable",
}
"""The categories, from the best to the least that can be said."""

MEASURABLE_MM = 10
MEASURABLE_NODE_MM = 15
NORMAL_NODE_MM = 10
TOO_SMALL_MM = 5  # what counts for a lesion that is present, but too small to measure
MOST_TARGETS = 5
PARTIAL = 0.7  # of the baseline's sum
CONFIRMATION_DAYS = 28
STABLE_DAYS = 42  # the shortest of the usual protocols' minimum times from the baseline to stable disease
_ROUNDING = 1e-4  # millimetres: a header's float32 spacing must not move a sum that is just on a limit

_NO_DISEASE = None  # of that kind, at the baseline
_OVERALL: dict[tuple[str | None, str | None], str] = {
    # Table 1: the targets' response, the non-targets', and the overall one. Any progression is PD.
    ("CR", "CR"): "CR",
    ("CR", _NO_DISEASE): "CR",
    ("CR", NEITHER): "PR",
    ("CR", "NE"): "PR",
    **{("PR", other): "PR" for other in ("CR", NEITHER, "NE", _NO_DISEASE)},
    **{("SD", other): "SD" for other in ("CR", NEITHER, "NE", _NO_DISEASE)},
    **{("NE", other): "NE" for other in ("CR", NEITHER, "NE", _NO_DISEASE)},
    # Table 2: patients with non-target disease alone.
    (_NO_DISEASE, "CR"): "CR",
    (_NO_DISEASE, NEITHER): NEITHER,
    (_NO_DISEASE, "NE"): "NE",
}
_CONFIRMED_BY = {"CR": ("CR",), "PR": ("CR", "PR")}  # Table 3


class Measurement(NamedTuple):
    """One lesion at one visit.

    The diameter is the longest, or a node's short axis, and the sum of those of its fragments if it has split. For a
    lesion that is not evaluable, it is that of the part which was seen.
    """

    diameter_mm: float
    node: bool = False
    evaluable: bool = True
    merged: bool = False  # it is part of another lesion now, and measured with that
    largest_share: float = 1.0  # the share of a node's diameter that its largest fragment has

    @property
    def measurable(self) -> bool:
        """Section 3.1.1: whether it may be a target at the baseline."""
        return self.largest_share * self.diameter_mm + _ROUNDING >= (MEASURABLE_NODE_MM if self.node else MEASURABLE_MM)

    @property
    def remains(self) -> bool:
        """Whether disease was seen. A node of normal size is none, and nor is a group of such nodes."""
        if self.node:
            return self.largest_share * self.diameter_mm + _ROUNDING >= NORMAL_NODE_MM
        return self.diameter_mm > 0


class TimePoint(NamedTuple):
    """What was found at one visit."""

    targets: Sequence[Measurement]
    non_targets: Sequence[Measurement] = ()
    new_lesion: bool = False
    unequivocal: bool | None = None  # the reader's judgement, if any, of whether the non-targets have progressed
    day: float | None = None


class Response(NamedTuple):
    """The categories at one follow-up. A kind of lesion that the baseline lacks has None."""

    overall: str
    target: str | None
    non_target: str | None
    nadir_mm: float  # the smallest sum before this visit
    needs_judgement: bool = False  # the non-targets have grown in a way that may decide the category


def total(lesions: Sequence[Measurement]) -> float:
    """The sum of diameters."""
    return sum(lesion.diameter_mm for lesion in lesions)


def progression_from(nadir: float) -> float:
    """The sum in millimetres that counts as progression, given the smallest so far."""
    return max(1.2 * nadir, nadir + 5)


def target_response(targets: Sequence[Measurement], baseline: float, nadir: float, after_cr: bool) -> str:
    """Section 4.3.1. By section 4.4.2, a missing measurement gives NE unless the others already show PD."""
    remains = any(target.remains for target in targets)
    if remains and (after_cr or total(targets) + _ROUNDING >= progression_from(nadir)):
        return "PD"
    if not all(target.evaluable for target in targets):
        return "NE"
    if not remains and not any(target.merged and not target.node for target in targets):
        return "CR"
    return "PR" if total(targets) <= PARTIAL * baseline + _ROUNDING else "SD"


def non_target_response(lesions: Sequence[Measurement], unequivocal: bool | None, after_cr: bool) -> str:
    """Section 4.3.3. Whether growth is unequivocal progression is for the reader to say."""
    # After a CR, a node that is not judged to have progressed does not count as disease that is back.
    counted = [lesion for lesion in lesions if not (after_cr and lesion.node)]
    remains = any(lesion.remains or lesion.merged for lesion in counted)
    if unequivocal or (remains and after_cr):
        return "PD"
    if not all(lesion.evaluable for lesion in lesions):
        return "NE"
    return NEITHER if remains else "CR"


def overall_response(target: str | None, non_target: str | None, new_lesion: bool) -> str:
    """Tables 1 and 2."""
    return "PD" if new_lesion or "PD" in (target, non_target) else _OVERALL[target, non_target]


def responses(visits: Sequence[TimePoint]) -> list[Response]:
    """The response at each visit after the first."""
    baseline = total(visits[0].targets)
    nadir = baseline
    least_burden = baseline + total(visits[0].non_targets)
    found: list[Response] = []
    course: list[tuple[str, float]] = []
    for targets, non_targets, new_lesion, unequivocal, day in visits[1:]:
        after_cr = any(past.overall == "CR" for past in found)
        target = target_response(targets, baseline, nadir, after_cr) if targets else None
        if target == "SD" and _is_in_response(course):
            target = "PR"
        non_target = non_target_response(non_targets, unequivocal, after_cr) if non_targets or unequivocal else None
        overall = overall_response(target, non_target, new_lesion)
        # Section 4.3.4 gives no number, but compares the growth of the whole burden with what PD takes of targets.
        burden = total(targets) + total(non_targets)
        has_disease = any(lesion.remains for lesion in non_targets)
        grown = has_disease and (after_cr or burden >= progression_from(least_burden))
        undecided = grown and unequivocal is None and overall != "PD"
        if undecided:
            overall = "NE"
            non_target = "NE" if after_cr else non_target
        found.append(Response(overall, target, non_target, nadir, undecided))
        course.append((overall, math.nan if day is None else day))
        if all(lesion.evaluable for lesion in targets):
            nadir = min(nadir, total(targets))
            if all(lesion.evaluable for lesion in non_targets):
                least_burden = min(least_burden, burden)
    return found


def best_response(
    categories: Sequence[str], days: Sequence[float | None], confirmed: bool = False, stable_days: float = STABLE_DAYS
) -> str:
    """Section 4.4.3, and Table 3 if CR and PR must be `confirmed`: the best of the follow-ups up to progression.

    Stable disease counts only `stable_days` or more after the baseline. A time that is unknown is taken to be enough.
    """
    course = list(zip(categories, (math.nan if day is None else day for day in days), strict=True))
    for number, (category, _) in enumerate(course):
        if category == "PD" or (category not in ("CR", "NE") and "CR" in categories[:number]):
            course[number:] = [("PD", math.nan)]  # any disease after a CR is progression
            break
    earned = {"NE"}
    for number, (category, day) in enumerate(course):
        if category in _CONFIRMED_BY and (not confirmed or _is_confirmed(category, day, course[number + 1 :])):
            earned.add(category)
        elif category == "PD":
            earned.add("PD")
        elif category != "NE" and not day < stable_days:
            earned.add(NEITHER if category == NEITHER else "SD")
    return min(earned, key=list(NAMES).index)


def _is_in_response(course: Sequence[tuple[str, float]]) -> bool:
    """Whether a PR has been confirmed, and there has been no progression."""
    return all(category != "PD" for category, _ in course) and any(
        category == "PR" and _is_confirmed(category, day, course[number + 1 :])
        for number, (category, day) in enumerate(course)
    )


def _is_confirmed(category: str, day: float, later: Sequence[tuple[str, float]]) -> bool:
    """Whether a response lasted four weeks. Visits that were not evaluable may lie between."""
    for next_category, next_day in later:
        if next_category not in (*_CONFIRMED_BY[category], "NE"):
            return False
        if next_category != "NE" and not next_day - day < CONFIRMATION_DAYS:
            return True
    return False
