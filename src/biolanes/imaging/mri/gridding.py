"""Non-Cartesian samples and the pixel grid, joined by FINUFFT's non-uniform FFT (Barnett and others, 2019).

Positions are `[sample, axis]`, in cycles across the field of view. The transforms have the scale of the unitary FFT.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.imaging.mri.convolution import Convolution
from biolanes.imaging.mri.sampling import Complex, outer, to_kspace
from biolanes.imaging.volume import Floats

_ACCURACY = 1e-4  # far below any scan's noise
_ROUGH_ACCURACY = 1e-2  # for the density, which only sets how fast the solver converges
_DENSITY_STEPS = 3
_CENTRE = {2: 32, 3: 24}  # samples along an axis of the calibration data, by the number of axes
_CENTRE_STEPS = 10
_LEAST_COVERAGE = 0.35  # of Nyquist's density. A large region of calibration matters more than an exact one


class Nufft:
    """The transform between some positions and an image. Each thread needs its own."""

    def __init__(
        self, positions: Floats, shape: Sequence[int], twice: bool = False, accuracy: float = _ACCURACY
    ) -> None:
        """With `twice` the image is twice as large as `shape`, which holds every difference between two pixels."""
        import finufft

        modes = tuple(size * (1 + twice) for size in shape)
        self._plan = finufft.Plan(
            1, modes, eps=accuracy, isign=1, dtype="complex64", nthreads=1, upsampfac=1.25, showwarn=0
        )
        self._plan.setpts(*(np.float32(2 * math.pi / size) * row for row, size in zip(positions.T, shape, strict=True)))
        self._scale = np.float32(math.prod(shape) ** (-1 if twice else -0.5))

    def to_image(self, samples: NDArray[Any]) -> Complex:
        return self._plan.execute(np.multiply(samples, self._scale, dtype=np.complex64, order="C"))

    def to_samples(self, image: Complex) -> Complex:
        return self._plan.execute_adjoint(np.ascontiguousarray(image, np.complex64)) * self._scale


def _triangle(shape: Sequence[int]) -> Floats:
    """The share of an image's pixels that have a partner at each difference."""
    return outer([1 - np.abs(np.arange(-size, size, dtype=np.float32)) / size for size in shape])


def density_weights(positions: Floats, shape: Sequence[int]) -> Floats:
    """One over the number of samples in each sample's Nyquist cell, by Pipe and Menon's iteration (1999).

    The kernel is the squared Dirichlet kernel of the field of view, so Cartesian samples get exactly 1.
    """
    nufft = Nufft(positions, shape, twice=True, accuracy=_ROUGH_ACCURACY)
    window = _triangle(shape) * np.float32(math.prod(shape))
    weights = np.ones(len(positions), np.float32)
    for _ in range(_DENSITY_STEPS):
        weights /= np.maximum(nufft.to_samples(nufft.to_image(weights) * window).real, weights)
    return weights


def point_spread(positions: Floats, weights: Floats, shape: Sequence[int]) -> Complex:
    """The kernel of F'W F at each difference between two pixels, with 0 in the middle."""
    return Nufft(positions, shape, twice=True).to_image(weights)


def toeplitz(kernel: Complex) -> Convolution:
    """F'W F for the non-uniform transform F. It is a convolution, which `apply_padded` makes exactly."""
    return Convolution(np.fft.fftn(np.fft.ifftshift(kernel)).real)


def gridded_centre(samples: Complex, positions: Floats, weights: Floats, shape: Sequence[int]) -> Complex:
    """The middle of each coil's Cartesian k-space, by least squares. It is 0 where the samples are too sparse."""
    small = tuple(min(size, _CENTRE[len(shape)]) for size in shape)
    near = (np.abs(positions) <= np.array(small) / 2).all(axis=1)
    if not near.any():
        return np.zeros((len(samples), *small), np.complex64)
    positions = positions[near]
    weights = weights[near]
    kernel = point_spread(positions, weights, small)
    normal = toeplitz(kernel)

    def solve(coil: Complex) -> Complex:
        return _conjugate_gradients(normal, Nufft(positions, small).to_image(coil[near] * weights))

    axes = range(-len(small), 0)
    centre = to_kspace(np.stack(list(flow.map(solve, samples, name="grid"))), axes)
    coverage = np.fft.fftn(np.fft.ifftshift(kernel * _triangle(small))).real[(slice(None, None, 2),) * len(small)]
    return centre * (np.fft.fftshift(coverage) > _LEAST_COVERAGE)


def _conjugate_gradients(normal: Convolution, residual: Complex) -> Complex:
    image = np.zeros_like(residual)
    direction = residual.copy()
    size = np.vdot(residual, residual).real
    enough = 1e-7 * size
    for _ in range(_CENTRE_STEPS):
        if size <= enough:
            break
        response = normal.apply_padded(direction)
        step = size / np.vdot(direction, response).real
        image += step * direction
        residual -= step * response
        before = size
        size = np.vdot(residual, residual).real
        direction = residual + size / before * direction
    return image
