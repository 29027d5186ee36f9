"""The records of an assessment: a lesion on one scan, a lesion over all the visits, and a visit."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from biolanes.imaging.assessment import recist
from biolanes.imaging.assessment.measures import Size
from biolanes.imaging.registration.grids import Matrix
from biolanes.imaging.segmentation.morphology import Mask
from biolanes.imaging.segmentation.regions import Box
from biolanes.imaging.volume import Floats, Volume

DISCLAIMER = "This is research software, not a medical device. Do not use it to diagnose or to decide on treatment."
LEAST_PIXELS = 4  # a shorter diameter, if it is also under 5 mm, is too small to measure


class Flag(NamedTuple):
    """Something that a reader should check: a name for tables, and the words for people."""

    name: str
    text: str


class Spread(NamedTuple):
    """The least and the most that a diameter may be, as shares of the measured one."""

    least: float = 1.0
    most: float = 1.0

    def including(self, other: "Spread") -> "Spread":
        return Spread(min(self.least, other.least), max(self.most, other.most))


class Finding(NamedTuple):
    """One lesion on one scan. `patch` is the restored scan within `box`, and `mask` has its shape, with three axes.

    If the lesion is not `evaluable`, its mask is empty or only the part that the scan shows.
    """

    box: Box
    patch: Volume
    mask: Mask
    size: Size
    source: str  # how the mask came about
    flags: tuple[Flag, ...] = ()
    converged: bool = True
    in_view: bool = True
    evaluable: bool = True
    merged_into: int | None = None  # the lesion whose mask has taken this one in
    confidence: float | None = None  # the expected Dice of an outline from a box
    spread: Spread = Spread()
    carried_from: int | None = None  # the visit whose outline this one follows, and whose error it shares
    guessed: bool = False  # neither the user nor the scan gave its extent
    earlier: Floats | None = None  # the scan that the lesion was carried from, registered to the patch
    correlation: float | None = None
    gain: float = 1.0  # the ratio of the scan's units to the baseline's

    def flagged(self, *flags: Flag) -> "Finding":
        return self._replace(flags=self.flags + flags)

    def diameter(self, node: bool) -> float:
        """The longest diameter or, for a node, the short axis. Those of fragments are added up."""
        return sum(one.perpendicular_mm if node else one.longest_mm for one in self.size.fragments)

    def largest_share(self, node: bool) -> float:
        """The share of a node's `diameter` that its largest fragment has. Any other lesion counts as a whole."""
        axes = [one.perpendicular_mm for one in self.size.fragments]
        return max(axes) / sum(axes) if node and axes else 1.0

    def is_too_small(self, node: bool) -> bool:
        """Whether the lesion is present, but too small to measure."""
        return self.evaluable and 0 < self.diameter(node) < min(recist.TOO_SMALL_MM, LEAST_PIXELS * self.size.pixel_mm)


class LesionVisit(NamedTuple):
    """The size of a lesion at one visit, and its change from the baseline.

    The doubling time of a lesion that shrinks is negative: it is the time to halve.
    """

    volume_ml: float
    longest_diameter_mm: float
    perpendicular_diameter_mm: float
    recist_diameter_mm: float
    noise_ml: float
    finding: Finding
    volume_change_ml: float | None = None
    volume_change_percent: float | None = None
    diameter_change_mm: float | None = None
    diameter_change_percent: float | None = None
    within_noise: bool | None = None
    doubling_time_days: float | None = None

    @classmethod
    def of(cls, finding: Finding, baseline: Finding, days: float | None, node: bool) -> "LesionVisit":
        now = finding.size
        first = baseline.size
        counted = (
            recist.TOO_SMALL_MM if finding is not baseline and finding.is_too_small(node) else finding.diameter(node)
        )
        seen = cls(
            now.volume_ml, now.longest_diameter_mm, now.perpendicular_diameter_mm, counted, now.noise_ml, finding
        )
        if finding is baseline or not finding.evaluable or finding.merged_into or not first.volume_ml:
            return seen
        gained = now.volume_ml - first.volume_ml
        longer = finding.diameter(False) - baseline.diameter(False)
        noise = max(first.noise_ml, now.noise_ml)
        return seen._replace(
            noise_ml=noise,
            volume_change_ml=gained,
            volume_change_percent=100 * gained / first.volume_ml,
            diameter_change_mm=longer,
            diameter_change_percent=100 * longer / baseline.diameter(False),
            within_noise=abs(gained) < noise,
            doubling_time_days=doubling_time(first, now, days),
        )

    def to_dict(self) -> dict[str, Any]:
        finding = self.finding
        fragments = finding.size.fragments
        return {name: value for name, value in self._asdict().items() if name != "finding"} | {
            "longest_diameter_ends_ras_mm": fragments[0].longest_ends.round(3).tolist() if fragments else None,
            "fragments": len(fragments),
            "recist_diameter_range_mm": [share * self.recist_diameter_mm for share in finding.spread],
            "merged_into": finding.merged_into,
            "in_view": finding.in_view,
            "evaluable": finding.evaluable,
            "mask": finding.source,
            "confidence": finding.confidence,
            "flags": [flag.name for flag in finding.flags],
            "restoration": finding.patch.history and str(finding.patch.history),
            "registration_correlation": finding.correlation,
            "converged": finding.converged,
        }


class Lesion(NamedTuple):
    """A lesion of the baseline, at every visit. `label` is its value in the masks."""

    label: int
    node: bool
    target: bool
    visits: tuple[LesionVisit, ...]

    def measurement(self, visit: int) -> recist.Measurement:
        """The lesion as RECIST counts it."""
        seen = self.visits[visit]
        finding = seen.finding
        merged = finding.merged_into is not None
        largest = finding.largest_share(self.node)
        return recist.Measurement(seen.recist_diameter_mm, self.node, finding.evaluable, merged, largest)


class Visit(NamedTuple):
    """All the lesions at one visit.

    `days` count from the baseline, which has no `categories`. `shape` and `affine` are the scan's, and `overview` is a
    slice for the report.
    """

    days: float | None
    sum_of_diameters_mm: float
    complete: bool  # every target was measured
    categories: recist.Response | None
    new_lesions: dict[int, Finding]  # by their labels in the mask
    flags: Sequence[Flag]  # those that concern no one lesion
    shape: tuple[int, ...]
    affine: Matrix
    overview: Any

    @property
    def response(self) -> str | None:
        """The overall category."""
        return self.categories and self.categories.overall

    def to_dict(self) -> dict[str, Any]:
        return {
            "days": self.days,
            "sum_of_diameters_mm": self.sum_of_diameters_mm,
            "all_targets_measured": self.complete,
            "response": self.response,
            "target_response": self.categories and self.categories.target,
            "non_target_response": self.categories and self.categories.non_target,
            "new_lesions": [
                {"label": label} | LesionVisit.of(one, one, None, False).to_dict()
                for label, one in self.new_lesions.items()
            ],
            "flags": [flag.name for flag in self.flags],
        }


def doubling_time(before: Size, after: Size, days: float | None) -> float | None:
    """The days in which the volume doubles at this rate, or None if that is undefined."""
    if not (days and before.volume_ml and after.volume_ml) or math.isclose(
        before.volume_ml, after.volume_ml, rel_tol=1e-5
    ):
        return None
    return days * math.log(2) / math.log(after.volume_ml / before.volume_ml)


def visit_name(visit: int) -> str:
    return f"follow-up {visit}" if visit else "baseline"
