"""The records of an assessment: a lesion on one scan, a lesion over all the visits, and a visit."""

import math
from typing import Any, NamedTuple

from biolanes.imaging.assessment import recist
from biolanes.imaging.assessment.measures import Size
from biolanes.imaging.registration.grids import Matrix
from biolanes.imaging.segmentation.morphology import Mask
from biolanes.imaging.segmentation.regions import Box
from biolanes.imaging.volume import Floats, Volume

DISCLAIMER = "This is research software, not a medical device. Do not use it to diagnose or to decide on treatment."


class Finding(NamedTuple):
    """One lesion on one scan. `patch` is the restored scan within `box`, and `mask` has its shape, with three axes."""

    box: Box
    patch: Volume
    mask: Mask
    size: Size
    source: str  # how the mask came about
    cautions: tuple[str, ...] = ()
    converged: bool = True
    in_view: bool = True
    earlier: Floats | None = None  # the scan that the lesion was carried from, registered to the patch
    correlation: float | None = None


class LesionVisit(NamedTuple):
    """The size of a lesion at one visit, and its change from the baseline.

    The doubling time of a lesion that shrinks is negative: it is the time to halve.
    """

    volume_ml: float
    longest_diameter_mm: float
    perpendicular_diameter_mm: float
    volume_change_ml: float | None
    volume_change_percent: float | None
    diameter_change_mm: float | None
    diameter_change_percent: float | None
    within_noise: bool | None
    noise_ml: float
    doubling_time_days: float | None
    finding: Finding

    @classmethod
    def of(cls, finding: Finding, baseline: Finding, days: float | None) -> "LesionVisit":
        now = finding.size
        first = baseline.size
        sizes = now.volume_ml, now.longest_diameter_mm, now.perpendicular_diameter_mm
        if finding is baseline or not finding.in_view:
            return cls(*sizes, None, None, None, None, None, now.noise_ml, None, finding)
        gained = now.volume_ml - first.volume_ml
        longer = now.longest_diameter_mm - first.longest_diameter_mm
        noise = max(first.noise_ml, now.noise_ml)
        doubling = None
        if days and now.volume_ml and not math.isclose(now.volume_ml, first.volume_ml, rel_tol=1e-5):
            doubling = days * math.log(2) / math.log(now.volume_ml / first.volume_ml)
        changes = gained, 100 * gained / first.volume_ml, longer, 100 * longer / first.longest_diameter_mm
        return cls(*sizes, *changes, abs(gained) < noise, noise, doubling, finding)

    def to_dict(self) -> dict[str, Any]:
        finding = self.finding
        ends = self.finding.size.longest_ends
        return {name: value for name, value in self._asdict().items() if name != "finding"} | {
            "longest_diameter_ends_ras_mm": None if ends is None else ends.round(3).tolist(),
            "in_view": finding.in_view,
            "mask": finding.source,
            "restoration": finding.patch.history and str(finding.patch.history),
            "registration_correlation": finding.correlation,
            "converged": finding.converged,
        }


class Lesion(NamedTuple):
    """A target lesion at every visit. `label` is its value in the masks."""

    label: int
    node: bool
    visits: tuple[LesionVisit, ...]

    def target(self, visit: int) -> recist.Target:
        """The lesion as RECIST counts it: by its longest diameter or, for a lymph node, by its short axis."""
        seen = self.visits[visit]
        diameter = seen.perpendicular_diameter_mm if self.node else seen.longest_diameter_mm
        return recist.Target(diameter, self.node, seen.finding.in_view)


class Visit(NamedTuple):
    """All the lesions at one visit.

    `days` count from the baseline. `shape` and `affine` are the scan's, and `overview` is a slice for the report.
    """

    days: float | None
    sum_of_diameters_mm: float
    response: str | None
    shape: tuple[int, ...]
    affine: Matrix
    overview: Any


def visit_name(visit: int) -> str:
    return f"follow-up {visit}" if visit else "baseline"
