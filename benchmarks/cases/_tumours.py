"""Real tumours with their published outlines, and the made lesions of the tests."""

import sys

import numpy as np
from harness import ROOT, Setting
from scipy import ndimage

from biolanes import imaging

sys.path.append(str(ROOT))
from tests.imaging import lesions as lesions


def tumour(setting: Setting, name: str) -> tuple[imaging.Volume, np.ndarray]:
    """A scan and its published mask. brain1's has two separate lesions, of which this takes the larger."""
    scan, mask = (setting.data(f"imaging/tumours/{name}{end}.nii.gz") for end in ("", "_mask"))
    labels = ndimage.label(imaging.read(mask).data, np.ones((3, 3, 3)))[0]
    return imaging.read(scan), labels == np.bincount(labels[labels > 0]).argmax()
