"""Where the samples of a non-Cartesian scan lie, in cycles across the field of view."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.imaging.volume import shape_text

NAMES = ("trajectory", "traj", "coord", "coords")
_LEAST_REACH = 4  # cycles; a trajectory that ends sooner is in other units
_MOST_SIZE = 1 << 13


def coordinates(name: str, array: NDArray[Any]) -> NDArray[np.float32]:
    """A trajectory `[..., 2 or 3]` or `[2 or 3, ...]`, with the coordinates last and without a third that is all 0."""
    if array.dtype.kind == "c" and not array.imag.any():  # BART stores everything as complex
        array = array.real
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"{name}: a trajectory must be finite real numbers")
    if array.ndim < 2 or not {2, 3} & {array.shape[0], array.shape[-1]} or not array.size:
        raise InputError(f"{name}: is {shape_text(array.shape)}, but its first or last axis must be 2 or 3 coordinates")
    array = array if array.shape[-1] in (2, 3) else np.moveaxis(array, 0, -1)
    return (array if array[..., 2:].any() else array[..., :2]).astype(np.float32)


def image_shape(name: str, positions: NDArray[np.float32], size: Any) -> tuple[int, ...]:
    """`size` along each axis or, by default, the even number of pixels whose k-space just holds the trajectory."""
    axes = positions.shape[-1]
    if size is None:
        reach = np.abs(positions).reshape(-1, axes).max(axis=0)
        if reach[:2].max() < _LEAST_REACH:
            raise InputError(
                f"{name}: reaches only {reach.max():.3g}, so it is not in cycles across the field of view. "
                "If it is normalised to 0.5 or pi, give the image's --size"
            )
        # The spokes of a disc need not lie along the axes, so axes of about the same reach get the same size.
        reach = np.where(reach > 0.9 * reach.max(), reach.max(), reach)
        size = [2 * math.ceil(cycles - 1e-3) for cycles in reach.tolist()]
    sizes = np.ravel(size)
    is_whole = sizes.dtype.kind in "iuf" and (sizes % 1 == 0).all()
    if not is_whole or len(sizes) not in (1, axes) or not 2 <= sizes.min() <= sizes.max() <= _MOST_SIZE:
        raise InputError(f"{name}: the size must be 1 or {axes} whole numbers from 2 to {_MOST_SIZE}, not {size}")
    return tuple(np.resize(sizes, axes).astype(int).tolist())


def in_cycles(name: str, positions: NDArray[np.float32], shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Converts a trajectory that is normalised to 0.5 or to pi at the edge of k-space. Any other is left as it is."""
    reach = float(np.abs(positions).max())
    if reach >= min(_LEAST_REACH, max(shape) / 3):
        return positions
    if not (0.25 < reach < 0.55 or 0.85 < reach / math.pi < 1.05):
        raise InputError(f"{name}: its trajectory reaches {reach:.3g}, which is neither 0.5, pi nor half the matrix")
    return positions * np.array(shape, np.float32) / np.float32(1 if reach < 1 else 2 * math.pi)


def by_coil(name: str, samples: NDArray[Any], positions: NDArray[np.float32]) -> NDArray[Any]:
    """The samples as `[coil, sample]`, in the trajectory's order. The coils are their first or last axis, if any."""
    layout = tuple(size for size in positions.shape[:-1] if size > 1)
    samples = samples.squeeze()
    if samples.shape == layout or samples.shape[1:] == layout:
        return samples.reshape(-1, math.prod(layout))
    if samples.shape[:-1] == layout:
        return samples.reshape(math.prod(layout), -1).T
    raise InputError(f"{name}: has {shape_text(samples.shape)} samples, for a trajectory of {shape_text(layout)}")


def lacks_trajectory(kspace: NDArray[np.complex64]) -> bool:
    """Whether `[coil, x, y]` looks like spokes or spirals: all pass the centre, so their energy doesn't gather."""
    energy = np.square(np.abs(kspace[:4])).sum(axis=0, dtype=np.float64)
    profiles = sorted((energy.sum(axis=1), energy.sum(axis=0)), key=lambda each: np.median(each) / (each.max() or 1))
    along, across = (profile / (profile.max() or 1) for profile in profiles)
    return bool(np.median(along) < 0.02 and np.quantile(across, 0.1) > 0.1)
