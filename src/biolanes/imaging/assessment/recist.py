"""The response of target lesions by RECIST 1.1 (Eisenhauer and others, 2009)."""

from collections.abc import Sequence
from typing import NamedTuple

NAMES = {
    "CR": "complete response",
    "PR": "partial response",
    "SD": "stable disease",
    "PD": "progressive disease",
    "NE": "not evaluable",
}
MEASURABLE_MM = 10
MEASURABLE_NODE_MM = 15
NORMAL_NODE_MM = 10
MOST_TARGETS = 5
PARTIAL = 0.7  # of the baseline's sum
_ROUNDING = 1e-4  # millimetres: a header's float32 spacing must not move a sum that is just on a limit


class Target(NamedTuple):
    """One lesion at one visit. The diameter is the longest, or a node's short axis."""

    diameter_mm: float
    node: bool = False
    in_view: bool = True

    @property
    def resolved(self) -> bool:
        return self.diameter_mm < NORMAL_NODE_MM - _ROUNDING if self.node else self.diameter_mm == 0


def progression_from(nadir: float) -> float:
    """The sum in millimetres that counts as progression, given the smallest so far."""
    return max(1.2 * nadir, nadir + 5)


def responses(visits: Sequence[Sequence[Target]]) -> list[str]:
    """The category at each visit after the first."""
    baseline = nadir = sum(target.diameter_mm for target in visits[0])
    categories: list[str] = []
    for targets in visits[1:]:
        total = sum(target.diameter_mm for target in targets)
        whole = all(target.in_view for target in targets)
        returned = "CR" in categories and not all(target.resolved for target in targets)
        if whole and all(target.resolved for target in targets):
            categories.append("CR")
        elif returned or total + _ROUNDING >= progression_from(nadir):
            categories.append("PD")
        elif not whole:
            categories.append("NE")
        else:
            categories.append("PR" if total <= PARTIAL * baseline + _ROUNDING else "SD")
        if whole:
            nadir = min(nadir, total)
    return categories
