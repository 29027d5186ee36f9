"""Real tumours by patient: those that settings are chosen on, and those that figures are reported on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from biolanes import imaging


class Case(NamedTuple):
    """A scan with its published outline."""

    name: str
    scan: imaging.Volume
    mask: np.ndarray

    @property
    def patient(self) -> str:
        return self.name.partition("_")[0]

    @property
    def held_out(self) -> bool:
        """Every second one of the even-numbered sarcoma patients played no part in choosing a setting."""
        return self.patient.startswith("sts") and int(self.patient[3:]) % 4 == 0


def cases(folder: Path) -> list[Case]:
    """The scans of `sarcomas` and `tumours` in that folder. Of a mask with two lesions, the larger is taken.

    Odd-numbered sarcoma patients are left unopened, for others to check the results on.
    """
    found = []
    for path in sorted(path for part in ("sarcomas", "tumours") for path in (folder / part).glob("*_mask.nii.gz")):
        name = path.name.removesuffix("_mask.nii.gz")
        if name.startswith("sts") and int(name[3:6]) % 2:
            continue
        labels = ndimage.label(imaging.read(path).data, np.ones((3, 3, 3)))[0]
        mask = labels == np.bincount(labels[labels > 0]).argmax()
        found.append(Case(name, imaging.read(path.with_name(f"{name}.nii.gz")), mask))
    return found


def drawn_box(mask: np.ndarray, error: float, random: np.random.Generator, exactly: bool = False) -> np.ndarray:
    """The mask's box with each face moved in or out by up to, or `exactly`, that share of the box's size."""
    voxels = np.argwhere(mask)
    faces = np.array([voxels.min(axis=0), voxels.max(axis=0) + 1])
    moves = random.choice([-1, 1], (2, 3)) if exactly else random.uniform(-1, 1, (2, 3))
    return np.clip(np.rint(faces + error * moves * (faces[1] - faces[0])), 0, mask.shape).astype(int)
