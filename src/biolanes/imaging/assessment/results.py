"""What an assessment found."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from biolanes import __version__
from biolanes.files import FilePath, kinds
from biolanes.files.writing import Outputs
from biolanes.imaging.assessment import recist
from biolanes.imaging.assessment.folders import REPORTS, make_folder, mask_name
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
    """Changes are from the baseline. A doubling time is negative for a lesion that shrinks: it is the time to halve."""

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
    """`label` is the lesion's value in the masks."""

    label: int
    node: bool
    visits: tuple[LesionVisit, ...]

    def target(self, visit: int) -> recist.Target:
        seen = self.visits[visit]
        diameter = seen.perpendicular_diameter_mm if self.node else seen.longest_diameter_mm
        return recist.Target(diameter, self.node, seen.finding.in_view)


class Visit(NamedTuple):
    """`days` count from the baseline. `shape` and `affine` are the scan's, and `overview` a slice for the report."""

    days: float | None
    sum_of_diameters_mm: float
    response: str | None
    shape: tuple[int, ...]
    affine: Matrix
    overview: Any


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    lesions: Sequence[Lesion]
    visits: Sequence[Visit]
    notes: Sequence[str]

    def __repr__(self) -> str:
        return f"<Assessment of {len(self.lesions)} lesion(s) at {len(self.visits)} visits: {self.response}>"

    @property
    def response(self) -> str:
        """The RECIST 1.1 category of the target lesions at the last visit: CR, PR, SD, PD or NE."""
        return self.visits[-1].response or "NE"

    def mask(self, visit: int) -> Volume:
        """Each lesion's label, on the grid of that visit's scan. The baseline is visit 0."""
        shape = self.visits[visit].shape
        dtype = np.min_scalar_type(max(lesion.label for lesion in self.lesions))
        labels = np.zeros((*shape, 1)[:3], dtype, order="F")
        for lesion in self.lesions:
            finding = lesion.visits[visit].finding
            labels[finding.box.slices][finding.mask] = lesion.label
        return Volume(labels.reshape(shape, order="F"), np.asarray(self.visits[visit].affine, np.float64))

    def to_dict(self) -> dict[str, Any]:
        """What report.json holds."""
        return {
            "lesions": [
                {"label": lesion.label, "node": lesion.node, "visits": [visit.to_dict() for visit in lesion.visits]}
                for lesion in self.lesions
            ],
            "response": self.response,
            "response_name": recist.NAMES[self.response],
            "visits": [
                {"days": days, "sum_of_diameters_mm": total, "response": response, "mask_file": mask_name(number)}
                for number, (days, total, response, *_) in enumerate(self.visits)
            ],
            "notes": list(self.notes),
            "disclaimer": DISCLAIMER,
            "biolanes": __version__,
        }

    def write(self, folder: FilePath) -> None:
        """Write report.html, report.json and a mask for each visit into the folder, which is made if need be."""
        from biolanes.imaging.assessment.page import render
        from biolanes.imaging.formats.volumes import write

        texts = {"report.html": render(self), "report.json": json.dumps(self.to_dict(), indent=2).encode() + b"\n"}
        make_folder(folder)
        with Outputs() as files:
            for number in range(len(self.visits)):
                write(self.mask(number), files.add("", os.path.join(folder, mask_name(number)), kinds.IMAGE))
            for name, content in texts.items():  # the reports appear last, so they stand for a complete set
                files.add("", os.path.join(folder, name), REPORTS[name]).stream.write(content)


def visit_name(visit: int) -> str:
    return f"follow-up {visit}" if visit else "baseline"
