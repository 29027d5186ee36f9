"""Estimates coil sensitivities from the calibration region, by ESPIRiT (Uecker and others, 2014).

The patches of calibration data span a subspace. Projecting each patch of k-space on it is a convolution, and so at
each place in the image a small matrix over the coils. The sensitivities there are its eigenvector of eigenvalue 1.
The matrices vary slowly, so they are solved on a coarse grid and the vectors are interpolated.
"""

import math
import warnings

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, linalg
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.mri.sampling import (
    Complex,
    along_axes,
    calibration_region,
    fourier_matrix,
    pixel_positions,
    sampling_pattern,
)
from biolanes.imaging.volume import shape_text

_LONGEST_REGION = 24
_SHORTEST_REGION = 6
_COARSE_POINTS = {1: 128, 2: 64, 3: 28}  # points along an axis, by the number of axes
_LEAST_SINGULAR_VALUE = 0.02  # in the subspace of the signal, as a share of the largest
_LEAST_EIGENVALUE = 0.9  # inside the object
_MOST_OVERLAP = 0.25  # the share of the object in which a second eigenvalue may be that large
_MOST_UNKNOWNS = 800  # in a patch of all the coils; finding the subspace takes time cubic in this


def calibration_data(kspace: Complex, name: str) -> Complex:
    """The fully sampled centre of each coil's k-space. It raises an InputError if that is too small."""
    sampled = sampling_pattern(kspace)
    region = (slice(None), *calibration_region(sampled, _LONGEST_REGION))
    data = kspace[region]
    if any(length < min(_SHORTEST_REGION, size) for length, size in zip(data.shape[1:], sampled.shape, strict=True)):
        raise InputError(
            f"{name}: has no calibration region, which the maps of its {len(kspace)} coils are estimated from. "
            f"The fully sampled centre of k-space is {shape_text(data.shape[1:])}, and must be at least "
            f"{_SHORTEST_REGION} each way; or give the maps"
        )
    return data


def principal_coils(data: Complex) -> tuple[NDArray[np.float32], Complex]:
    """The coils' principal components: their energies, falling, and the matrix `[virtual coil, coil]`."""
    samples = data.reshape(len(data), -1)
    energies, vectors = np.linalg.eigh(samples @ samples.conj().T)
    return energies[::-1], vectors[:, ::-1].conj().T


def sensitivities(data: Complex, shape: tuple[int, ...], name: str) -> Complex:
    """The coil maps `[coil, *shape]`. Their norm over the coils is 1 inside the object, and 0 outside."""
    kernel = _convolution_kernel(data)
    coarse = [pixel_positions(min(size, _COARSE_POINTS[len(shape)])) for size in shape]
    lags = [np.arange(length) - length // 2 for length in kernel.shape[2:]]
    matrices = along_axes(kernel, [fourier_matrix(positions, lag) for positions, lag in zip(coarse, lags, strict=True)])
    # With a method named, the bits don't depend on what has been compiled.
    values, vectors = linalg.eigh(np.ascontiguousarray(np.moveaxis(matrices, (0, 1), (-2, -1))), method="lanes")
    seen, seen_twice = (np.count_nonzero(values[..., rank] > _LEAST_EIGENVALUE) for rank in (-1, -2))
    if seen_twice > _MOST_OVERLAP * seen:
        warnings.warn(
            f"{name}: its {len(data)} coils don't seem to see one image. If they are slices, give the order of the "
            "axes; otherwise the object may be larger than the field of view",
            InputWarning,
            stacklevel=2,
        )
    leading = np.moveaxis(vectors[..., -1], -1, 0)
    leading = leading * np.exp(-1j * np.angle(np.tensordot(principal_coils(data)[1][0], leading, 1)))

    cubics = [_cubic_interpolation(len(positions), size) for positions, size in zip(coarse, shape, strict=True)]
    inside = along_axes(values[..., -1], cubics) > _LEAST_EIGENVALUE
    maps = np.empty((len(data), *shape), np.complex64)
    power = np.zeros(shape, np.float32)
    for coil, fine in enumerate(flow.map(lambda vector: along_axes(vector, cubics), leading, name="interpolate")):
        maps[coil] = fine
        power += np.square(np.abs(fine))
    maps *= inside / np.sqrt(np.maximum(power, 1e-12))
    return maps


def _convolution_kernel(data: Complex) -> Complex:
    """The projection on the signal's subspace as a kernel `[coil, coil, *lag]`, with lag 0 in the middle."""
    coils = len(data)
    axes = data.ndim - 1
    width = min(6, max(3, int((_MOST_UNKNOWNS / coils) ** (1 / axes)))) if axes > 2 else 6
    if axes > 2:  # a small cube has too few wide patches to span the signal, and the maps would cut into the object
        width = min(width, max((min(data.shape[1:]) + 2) // 3, 3))
    patch = tuple(max(min(width, (length + 1) // 2), 1) for length in data.shape[1:])
    windows = np.lib.stride_tricks.sliding_window_view(data, patch, axis=tuple(range(1, data.ndim)))
    patches = np.moveaxis(windows, 0, axes).reshape(-1, coils * math.prod(patch))
    energies, vectors = np.linalg.eigh(patches.T @ patches.conj())
    basis = vectors[:, energies > _LEAST_SINGULAR_VALUE**2 * energies[-1]]
    projector = (basis @ basis.conj().T).reshape(coils, *patch, coils, *patch)
    kernel = np.zeros((coils, coils, *(2 * length - 1 for length in patch)), np.complex64)
    for source in np.ndindex(patch):
        targets = tuple(slice(length - 1 - at, 2 * length - 1 - at) for at, length in zip(source, patch, strict=True))
        kernel[:, :, *targets] += np.moveaxis(projector[(..., *source)], -1, 1)
    return kernel / np.float32(math.prod(patch))


def _cubic_interpolation(coarse: int, fine: int) -> NDArray[np.float32]:
    """The matrix `[fine, coarse]` of periodic Catmull-Rom interpolation."""
    distance = np.abs((pixel_positions(fine)[:, None] - pixel_positions(coarse) + 0.5) % 1 - 0.5) * coarse
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = -0.5 * (distance - 1) * (distance - 2) ** 2
    return np.select([distance < 1, distance < 2], [near, far]).astype(np.float32)
