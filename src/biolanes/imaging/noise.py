"""Measures an image's noise, and tells which model it follows.

Small blocks are taken from all over the image and split into cosines. Their coarsest cosines show which blocks are
flat, and the next finer ones give the noise there. For white noise the two sets are independent, so choosing by one
does not bias the other. The finest cosines are left out: scanners' interpolation and kernels remove most of the noise
from them.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MODELS = ("rician", "poisson", "gaussian")
_BY_MODALITY = {"MR": "rician", "PT": "poisson", "NM": "poisson"}
_BLOCKS = 8192
_FLAT_SHARE = 0.25
_GROUPS = 8


class Blocks(NamedTuple):
    """For each block that is not constant: its lowest and mean value, and the mean square of its coarse and of its finer cosines."""

    least: NDArray[np.float64]
    mean: NDArray[np.float64]
    coarse: NDArray[np.float64]
    fine: NDArray[np.float64]

    def where(self, chosen: NDArray[Any]) -> "Blocks":
        return Blocks(*(column[chosen] for column in self))

    def flattest(self) -> "Blocks":
        return self.where(np.argsort(self.coarse, kind="stable")[: math.ceil(_FLAT_SHARE * len(self.mean))])

    def per_count(self) -> "Blocks":
        """With the squares divided by the mean, which under Poisson noise makes them the same everywhere."""
        least, mean, coarse, fine = self.where(self.mean > 0)
        return Blocks(least, mean, coarse / mean, fine / mean)

    def variance(self) -> float:
        return _median(self.fine) / 0.965  # the median of a mean of about twenty squares is this much too low


def _median(values: NDArray[np.float64]) -> float:
    return float(np.sort(values)[len(values) // 2])  # np.median imports np.ma, which takes longer than all of this


def sample_blocks(image: NDArray[Any], planar: bool) -> Blocks:
    """Blocks of a `[k, j, i]` image: cubes, or with `planar` squares."""
    shape = tuple(np.minimum((1, 8, 8) if planar else (4, 4, 4), image.shape).tolist())
    windows = np.lib.stride_tricks.sliding_window_view(image, shape)
    count = min(_BLOCKS, math.prod(windows.shape[:3]))
    # Multiples of these irrationals spread evenly over a cube, and fall in with no pattern of the image.
    corners = (np.outer(np.arange(count), 1.2207440846 ** -np.arange(1.0, 4)) % 1 * windows.shape[:3]).astype(np.intp)
    voxels = windows[tuple(corners.T)].reshape(count, -1).astype(np.float64)
    voxels = voxels[voxels.min(axis=1) < voxels.max(axis=1)]
    degrees = np.indices(shape).sum(axis=0).ravel()
    ranked = np.argsort(degrees, kind="stable")[1:32]
    squares = np.square(voxels @ functools.reduce(np.kron, map(_cosines, shape))[ranked].T)
    coarse, fine = (
        part.sum(axis=1) / max(part.shape[1], 1) for part in np.split(squares, [min(9, len(ranked) // 2)], 1)
    )
    return Blocks(voxels.min(axis=1), voxels.mean(axis=1), coarse, fine)


def _cosines(size: int) -> NDArray[np.float64]:
    basis = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


def _rician_variance(flat: Blocks) -> float:
    """A magnitude's variance is sigma^2 in bright tissue, and falls to (2 - pi / 2) sigma^2 where there is no signal."""
    # The ratio of mean^2 to the magnitude's variance, and that variance over sigma^2, at signals of 0, 1, 1.5, ... sigma.
    ratios, shares = (
        (3.660, 3.985, 4.78, 6.17, 10.76, 17.6, 65.5),
        (0.4292, 0.6019, 0.7347, 0.8363, 0.9348, 0.9659, 0.992),
    )
    return flat._replace(fine=flat.fine / np.interp(flat.mean**2 / (flat.variance() or 1), ratios, shares)).variance()


def estimate_variance(blocks: Blocks, model: str) -> float:
    """sigma^2, or under Poisson noise the variance per unit of intensity. It is 0 if there is no noise to be seen."""
    blocks = blocks.per_count() if model == "poisson" else blocks
    if not len(blocks.mean):
        return 0.0
    # Air is often clipped or filtered, so tissue is measured instead, unless none of it is flat.
    flat = blocks.where(blocks.mean >= min(blocks.mean.mean(), blocks.mean.max())).flattest()
    if _median(flat.coarse) > 4 * flat.variance():
        flat = blocks.flattest()
    return _rician_variance(flat) if model == "rician" else flat.variance()


def choose_model(blocks: Blocks, modality: str | None) -> str:
    """The model for an image with no negative voxel. With no modality, it is Poisson if noise grows with intensity."""
    if modality not in (None, "OT"):
        return _BY_MODALITY.get(modality, "gaussian")
    if len(blocks.mean) < 16 * _GROUPS:
        return "rician"
    # Rician noise keeps a region's mean above 1.25 sigma. Blocks with a zero are let off, since masks make those.
    if np.mean((blocks.least > 0) & (blocks.mean**2 < estimate_variance(blocks, "rician"))) > 0.05:
        return "poisson"
    groups = [blocks.where(group).flattest() for group in np.array_split(np.argsort(blocks.mean), _GROUPS)]
    tiny = np.finfo(np.float64).tiny
    as_poisson = np.log([group.per_count().variance() + tiny for group in groups]).std()
    as_rician = np.log([_rician_variance(group) + tiny for group in groups]).std()
    return "poisson" if as_poisson < min(0.25, as_rician / 2) else "rician"
