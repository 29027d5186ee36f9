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
from biolanes.imaging.assessment.folders import REPORTS, make_folder, mask_name
from biolanes.imaging.assessment.records import DISCLAIMER, Lesion, Visit
from biolanes.imaging.volume import Volume


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """The measurements of each lesion, the response at each visit, and the notes that a reader should check."""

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
        from biolanes.imaging.formats.volumes import write

        texts = {
            "report.html": page.render(self.lesions, self.visits, self.notes),
            "report.json": json.dumps(self.to_dict(), indent=2).encode() + b"\n",
        }
        make_folder(folder)
        with Outputs() as files:
            for number in range(len(self.visits)):
                write(self.mask(number), files.add("", os.path.join(folder, mask_name(number)), kinds.IMAGE))
            for name, content in texts.items():  # the reports appear last, so they stand for a complete set
                files.add("", os.path.join(folder, name), REPORTS[name]).stream.write(content)
