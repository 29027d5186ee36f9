"""Makes three scans of a lesion that shrinks and then grows again, and assesses them.

python examples/assess.py [FOLDER]
"""

import sys

import numpy as np
from scipy import ndimage

from biolanes import imaging

SHAPE = (96, 96, 40)
SPACING = np.array([1.0, 1.0, 2.0])
random = np.random.default_rng(0)
tissue = 400 + 900 * ndimage.gaussian_filter(random.normal(size=SHAPE), 3 / SPACING)


def scan(radius: float, shift: tuple[float, float, float]) -> imaging.Volume:
    """A body with a lesion of that radius, which lies `shift` voxels further along in the scanner."""
    x, y, z = ((np.indices(SHAPE).T - np.array(SHAPE) / 2) * SPACING).T
    body = np.where(np.hypot(x / 44, y / 36) < 1, tissue, 0)
    body[np.sqrt(((x - 10) / 1.2) ** 2 + y**2 + z**2) < radius] = 800
    image = ndimage.shift(ndimage.gaussian_filter(body, 0.6), shift, order=1, mode="nearest")
    noisy = np.hypot(image + random.normal(0, 25, SHAPE), random.normal(0, 25, SHAPE))
    return imaging.Volume(noisy.astype(np.float32), np.diag([*SPACING, 1]), modality="MR")


scans = [scan(13, (0, 0, 0)), scan(8, (3, -2, 1)), scan(12, (-2, 4, -1.5))]
result = imaging.assess(scans, boxes=[(42, 35, 13, 74, 62, 27)], days=[0, 60, 150])
for visit, lesion in zip(result.visits, result.lesions[0].visits, strict=True):
    print(
        f"day {visit.days:3.0f}: {lesion.volume_ml:4.1f} mL, {lesion.longest_diameter_mm:.0f} mm", visit.response or ""
    )
result.write(sys.argv[1] if len(sys.argv) > 1 else "assessment")
