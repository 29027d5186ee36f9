"""Denoises a series by local principal components and the Marchenko-Pastur law (Veraart and others, 2016).

A patch is an m x n matrix of voxels by frames. Some p of its components are signal, and leave the noise a matrix of
(m - p) x (n - p). With A for its area, the noise's eigenvalues sum to A sigma^2 and span 4 sqrt(A) sigma^2. The noise
is the most components that span no more. Taking p from one side only, as the paper does, makes sigma too low, and
lets it collapse where the rank is high or the matrix is nearly square.

The components above the noise are kept, each shrunk by the factor that minimises the squared error (Gavish and Donoho,
2017). Overlapping patches are averaged, the more the lower their rank.

Patches lie half their width apart. With the shrinkage, that is as accurate as plain truncation at every voxel.
"""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, linalg
from biolanes.imaging.restoration.kernels.patches import add_patches
from biolanes.imaging.volume import Floats

_VALUES_OF_A_STEP = 1 << 19  # in all its patches
_LARGEST_IN_LANES = 128  # the order of a matrix

Box = tuple[slice, ...]


class Threshold(NamedTuple):
    """What overrides the noise level that each patch shows."""

    variance: float | None = None
    strength: float = 1.0


def patch_shape(shape: tuple[int, ...], side: int) -> tuple[int, ...]:
    """A cube of that side or, where the image is too thin for it, a slab of as many voxels."""
    for width in range(side, max(side, *shape) + 1):
        patch = tuple(min(width, size) for size in shape)
        if math.prod(patch) >= side**3:
            break
    return patch


def mppca(
    frames: Floats, patch: tuple[int, ...], threshold: Threshold, unit: float, lowest: float
) -> tuple[Floats, Floats]:
    """Denoises `[t, k, j, i]`, and returns it with the noise's sigma at each `[k, j, i]`.

    A voxel that is 0 in every frame is masked, and one with a NaN is missing. Neither is used or changed. The work, and
    the `threshold`, are in multiples of `unit`. No result is below `lowest`.
    """
    count, *shape = frames.shape
    lasts = np.subtract(shape, patch)
    counts = np.ceil(2 * lasts / patch).astype(int) + 1
    starts = [np.unique(np.linspace(0, last, n, dtype=np.int64)) for last, n in zip(lasts, counts, strict=True)]
    axes = sum(len(along) > 1 for along in starts) or 1
    across = max(round((_VALUES_OF_A_STEP / (count * math.prod(patch))) ** (1 / axes) / 2) * 2, 2)
    tiles = itertools.product(*(np.split(along, range(across, len(along), across)) for along in starts))
    restored = np.zeros_like(frames)
    weights, variances = totals = np.zeros((2, *shape), np.float32)
    step = partial(_denoise_tile, frames, patch, threshold, unit)
    for box, sums, tallies in flow.map(step, tiles, name="mppca"):
        restored[:, *box] += sums
        totals[:, *box] += tallies
    used = weights > 0
    shares = np.float32(unit) / np.where(used, weights, 1)

    def finish(frame: int) -> None:
        restored[frame] = np.where(used, np.maximum(restored[frame] * shares, lowest), frames[frame])

    flow.each(finish, range(count), seconds=2e-9 * frames.size)
    return restored, np.sqrt(variances / np.where(used, weights, 1)) * np.float32(unit)


def _denoise_tile(
    frames: Floats, patch: tuple[int, ...], threshold: Threshold, unit: float, starts: tuple[NDArray[np.int64], ...]
) -> tuple[Box, Floats, Floats]:
    """The box that some patches cover, their weighted sums `[t, k, j, i]`, and the sums of weights and of variances."""
    box = tuple(slice(along[0], along[-1] + side) for along, side in zip(starts, patch, strict=True))
    block = np.divide(np.moveaxis(frames[:, *box], 0, -1), np.float32(unit), order="C")
    valid = np.asarray(np.isfinite(block).all(axis=-1) & block.any(axis=-1))
    block[~valid] = 0
    corners = np.stack(np.meshgrid(*(along - along[0] for along in starts), indexing="ij"), axis=-1).reshape(-1, 3)
    members = _cut(valid[..., None], corners, patch)
    populated = members.sum(axis=(1, 2)) > min(8, math.prod(patch) - 1)
    if not populated.any():
        return box, np.zeros((1, 1, 1, 1), np.float32), np.zeros((1, 1, 1, 1), np.float32)
    corners = corners[populated]
    estimates, ranks, variances = _denoise_patches(_cut(block, corners, patch), members[populated], threshold)
    weights = (1 / (1 + ranks)).astype(np.float32)
    tallies = members[populated] * np.stack([np.ones_like(variances), variances], axis=-1)[:, None]
    sums, totals = (_paste(each, corners, patch, weights, valid.shape) for each in (estimates, tallies))
    return box, sums, totals


def _cut(block: NDArray[Any], corners: NDArray[np.int64], patch: tuple[int, ...]) -> NDArray[Any]:
    """The patches of a block `[k, j, i, t]`, as `[patch, voxel, t]`."""
    count = block.shape[-1]
    windows = np.lib.stride_tricks.sliding_window_view(block, (*patch, count))
    return windows[*corners.T, 0].reshape(len(corners), -1, count)


def _paste(
    patches: Floats, corners: NDArray[np.int64], patch: tuple[int, ...], weights: Floats, shape: tuple[int, ...]
) -> Floats:
    """The weighted sum of patches `[patch, voxel, t]`, as `[t, k, j, i]`."""
    count = patches.shape[-1]
    block = np.zeros((*shape, count), np.float32)
    rows = patches.reshape(len(patches), *patch[:2], -1)
    add_patches(len(block), rows, corners * (1, 1, count), weights, block.reshape(*shape[:2], -1))
    return np.moveaxis(block, -1, 0).copy()


def _denoise_patches(
    patches: Floats, members: NDArray[np.bool_], threshold: Threshold
) -> tuple[Floats, NDArray[np.int64], Floats]:
    """The estimate, the rank and the noise's variance of each patch `[voxel, t]`. It overwrites `patches`."""
    voxels = members.sum(axis=(1, 2))
    inside = members.astype(np.float32)
    means = inside.mT @ patches / voxels[:, None, None].astype(np.float32)
    patches -= means if members.all() else inside * means
    is_tall = patches.shape[1] >= patches.shape[2]
    values, vectors = _spectra(patches if is_tall else patches.mT)
    short = np.minimum(voxels - 1, patches.shape[2])
    long = np.maximum(voxels - 1, patches.shape[2])
    ranks, variances, gains = _split_spectrum(values, short, long, threshold)
    kept = slice(-max(ranks.max(), 1), None)
    basis = np.ascontiguousarray(vectors[..., kept], np.float32)
    scaled = basis * gains[:, None, kept]
    estimates = (patches @ scaled) @ basis.mT if is_tall else scaled @ (basis.mT @ patches)
    estimates += means
    return estimates, ranks, variances


def _spectra(matrices: Floats) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The eigenvalues and vectors of each X'X. In single precision, the anatomy's rounding would swamp the noise."""
    wide = matrices.astype(np.float64)
    grams = wide.mT @ wide
    # A shift evens out the diagonal. `eigh` would otherwise leave a patch with one bright frame to LAPACK.
    diagonals = np.einsum("pii->pi", grams)
    shifts = diagonals.mean(axis=1, keepdims=True)
    diagonals += shifts
    values, vectors = linalg.eigh(grams, method="lanes" if grams.shape[1] <= _LARGEST_IN_LANES else "lapack")
    return values - shifts, vectors


def _split_spectrum(
    ascending: NDArray[Any], short: NDArray[np.int64], long: NDArray[np.int64], threshold: Threshold
) -> tuple[NDArray[np.int64], Floats, Floats]:
    """The rank and the noise's variance of each matrix, and the gain of each of its components.

    `ascending` has the eigenvalues of X'X, and `short` and `long` are X's sides, without what is masked or centred.
    """
    rows = np.arange(len(ascending))
    remaining = short[:, None] - np.arange(ascending.shape[1])  # the components of noise, at each possible rank
    values = np.where(remaining > 0, np.maximum(ascending[:, ::-1], 0), 0)
    remaining = np.maximum(remaining, 1)
    length = remaining + (long - short)[:, None]  # the other side of the matrix that is left to the noise
    means = values[:, ::-1].cumsum(axis=1)[:, ::-1] / (remaining * length)
    spans = values - values[rows, short - 1, None]
    ranks = (spans <= 4 * np.sqrt(remaining * length) * means).argmax(axis=1)
    variances = means[rows, ranks] if threshold.variance is None else np.full(len(rows), threshold.variance)
    ratio = (remaining / length)[rows, ranks, None]
    levels = values / np.maximum(length[rows, ranks] * variances * threshold.strength**2, 1e-30)[:, None]
    signal = levels > (1 + np.sqrt(ratio)) ** 2
    gains = np.where(signal, np.sqrt(np.maximum((levels - ratio - 1) ** 2 - 4 * ratio, 0)) / np.maximum(levels, 1), 0)
    return signal.sum(axis=1), variances.astype(np.float32), gains[:, ::-1].astype(np.float32)
