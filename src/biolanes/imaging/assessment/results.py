"""The result of an assessment, and the files that it writes."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from biolanes import __version__
from biolanes.files import FilePath, kinds
from biolanes.files.writing import Outputs
from biolanes.imaging.assessment import page, recist
from biolanes.imaging.assessment.folders import REPORTS, make_folder, mask_name, seg_name
from biolanes.imaging.assessment.records import DISCLAIMER, Lesion, Visit
from biolanes.imaging.volume import Volume


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """The measurements of each lesion, the response at each visit, and the notes that a reader should check."""

    lesions: Sequence[Lesion]
    visits: Sequence[Visit]
    notes: Sequence[str]
    stable_days: float = recist.STABLE_DAYS

    def __repr__(self) -> str:
        return f"<Assessment of {len(self.lesions)} lesion(s) at {len(self.visits)} visits: {self.response}>"

    @property
    def response(self) -> str:
        """The overall RECIST 1.1 category at the last visit: CR, PR, SD, PD, NE or, with no target, non-CR/non-PD."""
        return self.visits[-1].response or "NE"

    @property
    def target_response(self) -> str | None:
        """The category of the target lesions alone, at the last visit."""
        return self.visits[-1].categories and self.visits[-1].categories.target

    @property
    def best_response(self) -> str:
        """The best overall response up to progression."""
        return self._best(confirmed=False)

    @property
    def confirmed_response(self) -> str:
        """The best overall response, for a trial in which CR and PR must be seen again four weeks later."""
        return self._best(confirmed=True)

    def _best(self, confirmed: bool) -> str:
        later = self.visits[1:]
        categories = [visit.response or "NE" for visit in later]
        return recist.best_response(categories, [visit.days for visit in later], confirmed, self.stable_days)

    def mask(self, visit: int) -> Volume:
        """Each lesion's label, on the grid of that visit's scan. The baseline is visit 0."""
        shape = self.visits[visit].shape
        found = {lesion.label: lesion.visits[visit].finding for lesion in self.lesions} | self.visits[visit].new_lesions
        labels = np.zeros((*shape, 1)[:3], np.min_scalar_type(max(found)), order="F")
        for label, finding in found.items():
            labels[finding.box.slices][finding.mask] = label
        return Volume(labels.reshape(shape, order="F"), np.asarray(self.visits[visit].affine, np.float64))

    def to_dict(self) -> dict[str, Any]:
        """What report.json holds."""
        return {
            "lesions": [one._asdict() | {"visits": [seen.to_dict() for seen in one.visits]} for one in self.lesions],
            "response": self.response,
            "response_name": recist.NAMES[self.response],
            "target_response": self.target_response,
            "best_response": self.best_response,
            "confirmed_response": self.confirmed_response,
            "visits": [visit.to_dict() | {"mask_file": mask_name(number)} for number, visit in enumerate(self.visits)],
            "notes": list(self.notes),
            "disclaimer": DISCLAIMER,
            "biolanes": __version__,
        }

    def write(self, folder: FilePath, seg_of: Sequence[Any] = ()) -> None:
        """Write report.html, report.json and a mask for each visit into the folder, which is made if need be.

        Given the DICOM scans as `seg_of`, it writes the masks as DICOM SEG too.
        """
        from biolanes.imaging.formats.volumes import write

        texts = {
            "report.html": page.render(
                self.lesions, self.visits, self.notes, self.best_response, self.confirmed_response
            ),
            "report.json": json.dumps(self.to_dict(), indent=2).encode() + b"\n",
        }
        make_folder(folder)
        with Outputs() as files:
            for number in range(len(self.visits)):
                write(self.mask(number), files.add("", os.path.join(folder, mask_name(number)), kinds.IMAGE))
            for number, scan in enumerate(seg_of):
                from biolanes.imaging.formats.seg import write_seg

                write_seg(
                    self.mask(number), scan, files.add("", os.path.join(folder, seg_name(number)), kinds.SEGMENTS)
                )
            for name, content in texts.items():  # the reports appear last, so they stand for a complete set
                files.add("", os.path.join(folder, name), REPORTS[name]).stream.write(content)
