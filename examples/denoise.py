"""Restores a made-up MR scan in three ways, and prints how near each comes to the truth."""

import numpy as np
from scipy import ndimage

from biolanes import imaging

random = np.random.default_rng(0)
field = ndimage.gaussian_filter(random.standard_normal((96, 96, 96)), 6)
truth = np.array([0, 0.4, 0.7, 1])[np.digitize(field, np.quantile(field, [0.2, 0.5, 0.8]))]


def scanned(signal: np.ndarray, sigma: float) -> imaging.Volume:
    real, imaginary = random.normal(0, sigma, (2, *signal.shape))
    return imaging.Volume(np.hypot(signal + real, imaginary), modality="MR")


def psnr(volume: imaging.Volume) -> float:
    return -10 * np.log10(np.mean((volume.data - truth) ** 2))


noisy = scanned(truth, 0.08)
blurred = scanned(ndimage.gaussian_filter(truth, 1.5), 0.02)
for scan, options in [(noisy, {}), (noisy, {"method": "tv"}), (blurred, {"blur": 1.5})]:
    restored = imaging.denoise(scan, **options)
    print(f"{restored.history}: from {psnr(scan):.1f} dB to {psnr(restored):.1f} dB")
