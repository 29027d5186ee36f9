"""Makes a few-view CT scan and an undersampled MRI scan of three discs, and reconstructs both.

It leaves ct.npz and mri.npz in the current folder, for trying `biolanes reconstruct`.
"""

import numpy as np

from biolanes import imaging

SIZE = 128  # pixels
PIXEL = 0.5  # mm
PHOTONS = 100_000  # counts in air
DISCS = [(0, 0, 26, 0.02), (9, 5, 7, 0.02), (-10, -8, 4, -0.01)]  # x, y and radius in mm, attenuation per mm

random = np.random.default_rng(0)
places = (np.arange(SIZE) - (SIZE - 1) / 2) * PIXEL
truth = sum(value * (np.hypot(places[:, None] - x, places - y) < radius) for x, y, radius, value in DISCS)

# 30 views, with the rotation axis 3 pixels off the detector's middle.
angles = np.arange(30) * 6.0
cos = np.cos(np.radians(angles))[:, None]
sin = np.sin(np.radians(angles))[:, None]
chords = sum(
    2 * value * np.sqrt(np.maximum(radius**2 - (places - 3 * PIXEL - x * cos - y * sin) ** 2, 0))
    for x, y, radius, value in DISCS
)
np.savez("ct.npz", counts=random.poisson(PHOTONS * np.exp(-chords)), flat=PHOTONS, theta=angles, pixel_size=PIXEL)

# A quarter of k-space, with all of its centre.
frequencies = np.abs(np.arange(SIZE) - SIZE // 2)
sampled = (random.random((SIZE, SIZE)) < 0.22) | (np.maximum(frequencies[:, None], frequencies) < 12)
np.savez("mri.npz", kspace=np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(truth), norm="ortho")) * sampled)

for volume in (imaging.reconstruct_ct("ct.npz"), imaging.reconstruct_mri("mri.npz")):
    print(f"{volume.history}: error {np.linalg.norm(volume.data - truth) / np.linalg.norm(truth):.1%}")
