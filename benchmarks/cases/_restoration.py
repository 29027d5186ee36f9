"""Real scans that are given noise or blur, for `imaging.denoise` and its peers to restore.

A scan's 99.9th percentile is the PSNR's peak. The peers are told the noise, while biolanes has to find it.
"""

from typing import Any, NamedTuple

import numpy as np
from cases import _imaging_peers as peers
from harness import Setting
from scipy import ndimage
from scipy.signal import fftconvolve

from biolanes import imaging

BLUR = 1.5  # voxels
PEAK = 1000
KERNELS = {  # of the distance from the centre, and of the mean of the coordinates
    "a smear": lambda distance, mean: np.isclose(distance, abs(mean) * mean.ndim**0.5) & (abs(mean) < 3),
    "a measured PSF": lambda distance, mean: np.exp(-distance + 0.3 * mean) * (distance <= 5),
}


class Job(NamedTuple):
    clean: np.ndarray
    noisy: imaging.Volume
    noise: str
    sigma: float
    options: dict[str, Any]  # for biolanes
    kernel: np.ndarray | None

    def psnr(self, image: Any) -> float:
        return float(-10 * np.log10(np.mean(np.square(np.asarray(image) - self.clean, dtype=float)) / PEAK**2))

    def peers(self, threads: int) -> dict[str, list[Any]]:
        """The arguments of `restore`. Richardson-Lucy takes 10 steps, and Bregman's method is for 2D only."""
        if self.kernel is not None:
            return {peers.LUCY: [peers.LUCY, self.noise, self.sigma, threads, self.kernel.tolist()]}
        names = list(peers.DENOISERS)
        names = names[:2] if self.options["method"] == "nlm" else names[2 : 6 - self.clean.ndim]
        return {name: [name, self.noise, self.sigma, threads] for name in names}


def spoil(scan: imaging.Volume, method: str, noise: str, share: float, seed: int) -> Job:
    """`method` is nlm, tv, blur (a Gaussian), or one of KERNELS. The noise's sigma is a share of the peak."""
    clean = signal = (scan.data * (PEAK / np.percentile(scan.data, 99.9))).astype(np.float32)
    options = {"method": method}
    kernel = None
    sigma = share * PEAK
    if method == "blur":
        kernel = np.exp(-0.5 * (((np.indices((13,) * scan.ndim) - 6) / BLUR) ** 2).sum(axis=0))
        signal = ndimage.gaussian_filter(clean, BLUR)
        options = {"blur": [BLUR * step for step in scan.spacing]}
        kernel /= kernel.sum()
    elif method in KERNELS:
        offsets = np.indices((11,) * scan.ndim) - 5.0
        kernel = KERNELS[method](np.linalg.norm(offsets, axis=0), offsets.mean(axis=0)).astype(np.float32)
        kernel /= kernel.sum()
        signal = np.maximum(fftconvolve(np.pad(clean, 5, "symmetric"), kernel, "valid"), 0)
        options = {"kernel": kernel}
    random = np.random.default_rng(seed)
    if noise == "poisson":
        gain = sigma**2 / signal.mean()
        options = options | {"noise": noise}  # a masked brain doesn't show its model
        values = gain * random.poisson(signal / gain)
    else:
        real, imaginary = sigma * random.standard_normal((2, *clean.shape), np.float32)
        values = np.hypot(signal + real, imaginary) if noise == "rician" else signal + real
    return Job(clean, imaging.Volume(values.astype(np.float32, order="F"), scan.affine), noise, sigma, options, kernel)


def part_of(setting: Setting, file: str, part: Any) -> imaging.Volume:
    scan = imaging.read(setting.data(f"imaging/{file}.nii.gz"))
    return scan.with_data(scan.data[part])
