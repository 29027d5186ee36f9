"""The scanner as a linear map: A x = M F S x, for coil sensitivities S, the unitary FFT F and the sampling M."""

import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.imaging.mri import gridding
from biolanes.imaging.mri.convolution import SLAB_PIXELS, Convolution
from biolanes.imaging.mri.sampling import Complex, is_uniform, outer, sampling_pattern
from biolanes.imaging.volume import Floats

_NOISE_SAMPLES = 4096  # the number of points at which noise is measured
_NORM_STEPS = 8
_NORM_MARGIN = 1.05  # the power method approaches the norm from below


def _rayleigh_scale(magnitudes: NDArray[np.float32], share: float) -> float:
    """The root mean square of complex noise, from the quantile `share` of its magnitudes."""
    if not magnitudes.size:
        return 0.0
    rank = int(share * magnitudes.size)
    return float(np.partition(magnitudes, rank, axis=None)[rank]) / math.sqrt(-math.log(1 - share))


class Encoding(Protocol):
    """The encoding operator A and the data k, in the form that the solvers use. The norm of A is at most about 1."""

    shape: tuple[int, ...]
    maps: Complex
    adjoint: Complex  # A'k, the zero-filled image
    samples: int  # how many independent points of k-space were measured
    noise_ceiling: float  # the level of the outermost samples, which are noise and some signal

    def normal(self, image: Complex) -> Complex:
        """A'A image."""

    def noise(self, image: Complex, gradient: Complex) -> float:
        """The root mean square of a sample's noise, as an image and the data term's gradient there show it."""


class Cartesian:
    """An `Encoding` on the grid.

    A'A is a circular convolution between the sensitivities, so it needs no shifts, and no FFT along an axis that is
    sampled all the way. If the first axis is fully sampled, its planes are separate pieces of work.
    """

    def __init__(self, kspace: Complex, maps: Complex) -> None:
        sampled = sampling_pattern(kspace)
        self.shape = sampled.shape
        self.maps = maps
        self.samples = int(np.count_nonzero(sampled))
        axes = [axis for axis in range(-sampled.ndim, 0) if not is_uniform(sampled, axis)]
        pattern = np.fft.ifftshift(sampled)
        self._pattern = pattern[tuple(slice(None if axis in axes else 1) for axis in range(-sampled.ndim, 0))]
        self._sampling = Convolution(self._pattern)
        depth = len(sampled) if -sampled.ndim in axes else max(1, SLAB_PIXELS * len(sampled) // sampled.size)
        self._slabs = [slice(first, first + depth) for first in range(0, len(sampled), depth)]
        # The phase that moves the image's centre from element 0 to the middle.
        centring = outer([np.exp(-2j * np.pi * np.fft.fftfreq(n) * (n // 2)).astype(np.complex64) for n in self.shape])

        def zero_filled(coil: int) -> Complex:
            return np.fft.ifftn(np.fft.ifftshift(kspace[coil]) * centring, norm="ortho")

        self.adjoint = lanes.full(self.shape, 0, np.complex64)
        self._middle = self._slabs[len(self._slabs) // 2]
        self._measured = np.empty((len(maps), *self.adjoint[self._middle].shape), np.complex64)
        for coil, image in enumerate(flow.map(zero_filled, range(len(maps)))):
            self._measured[coil] = image[self._middle]
            self.adjoint += image * maps[coil].conj()
        self._prepare_noise_estimate(kspace, sampled, pattern)

    def normal(self, image: Complex) -> Complex:
        result = np.zeros_like(image)
        if len(self._slabs) > 1:

            def fill(slab: slice) -> None:
                for coil in range(len(self.maps)):
                    result[slab] += self._normal_of_coil(image, coil, slab)

            list(flow.map(fill, self._slabs, name="encode", ahead=len(self._slabs)))
        elif len(self.maps) > 1:
            coils = range(len(self.maps))
            for part in flow.map(lambda coil: self._normal_of_coil(image, coil, slice(None)), coils, name="encode"):
                result += part
        else:
            return self._normal_of_coil(image, 0, slice(None))
        return result

    def _normal_of_coil(self, image: Complex, coil: int, slab: slice) -> Complex:
        sensitivity = self.maps[coil, slab]
        coil_image = self._sampling.apply(np.multiply(image[slab], sensitivity, order="C"))
        coil_image *= sensitivity.conj()
        return coil_image

    def _prepare_noise_estimate(self, kspace: Complex, sampled: NDArray[np.bool_], pattern: NDArray[np.bool_]) -> None:
        radii = sum(np.ix_(*(np.square(np.fft.fftshift(np.fft.fftfreq(n)), dtype=np.float32) for n in self.shape)))
        positions = np.flatnonzero(sampled)[:: self.samples // (16 * _NOISE_SAMPLES) + 1]
        positions = positions[np.argsort(-np.ravel(radii)[positions])[: len(positions) // 16 + 1]]
        self.noise_ceiling = _rayleigh_scale(np.abs(kspace.reshape(len(kspace), -1)[:, positions]), 0.5)
        gains = outer([np.square(np.sin(np.pi * np.fft.fftfreq(n)), dtype=np.float32) * 4 for n in self.shape])
        self._checkerboard_gain = math.sqrt(gains.mean(where=pattern) * pattern.mean())

    def noise(self, image: Complex, gradient: Complex) -> float:
        """Several coils measure more than an image can explain, and what is left over is noise.

        One coil's data can be explained entirely, so there the noise is read from the finest detail of the image's
        flattest parts, after a gradient step.
        """
        if len(self.maps) > 2:
            slab = self._middle
            coils = slice(None, None, math.ceil(len(self.maps) / 2))
            coil_image = np.multiply(self.maps[coils, slab], image[slab], order="C")
            residual = self._measured[coils] - self._sampling.apply(coil_image)
            level = _rayleigh_scale(np.abs(residual), 0.5) / math.sqrt(self._pattern.mean())
        else:
            stride = max(2, round((image.size / _NOISE_SAMPLES) ** (1 / image.ndim)))
            detail = image - gradient
            for axis, size in enumerate(self.shape):
                corners = np.arange(0, size - 1, stride)
                detail = detail.take(corners + 1, axis) - detail.take(corners, axis)
            level = _rayleigh_scale(np.abs(detail[detail != 0]), 0.25) / (self._checkerboard_gain or 1)
        return min(level, self.noise_ceiling)


class NonCartesian:
    """An `Encoding` at any positions, in which M is the square root of the density weights.

    With them the crowded centre of k-space counts no more than a full Cartesian grid would. So the solver converges as
    fast as on a grid, where unweighted samples take hundreds of iterations.
    """

    def __init__(self, samples: Complex, positions: Floats, weights: Floats, maps: Complex) -> None:
        self.shape = maps.shape[1:]
        self.maps = maps
        self.samples = round(float(weights.sum()))
        self._sampling = gridding.toeplitz(gridding.point_spread(positions, weights, self.shape))
        self._gain = np.float32(1 / self._norm())

        def zero_filled(coil: int) -> Complex:
            return gridding.Nufft(positions, self.shape).to_image(samples[coil] * weights) * maps[coil].conj()

        self.adjoint = lanes.full(self.shape, 0, np.complex64)
        for image in flow.map(zero_filled, range(len(maps)), name="grid"):
            self.adjoint += image * self._gain
        radii = np.square(positions / self.shape).sum(axis=1)
        rim = np.flatnonzero(radii >= np.quantile(radii, 15 / 16))
        rim = rim[:: len(rim) // _NOISE_SAMPLES + 1]
        self._rim = gridding.Nufft(positions[rim], self.shape)
        self._rim_samples = samples[0, rim]
        self._rim_weights = np.sqrt(weights[rim] * self._gain)
        self.noise_ceiling = _rayleigh_scale(np.abs(samples[:, rim]) * self._rim_weights, 0.5)

    def _norm(self) -> float:
        """The largest eigenvalue of F'W F where the coils see anything, by the power method."""
        inside = self.maps.any(axis=0)
        vector = np.random.default_rng(0).standard_normal(self.shape, np.float32) * inside
        norm = 1.0
        for _ in range(_NORM_STEPS):
            vector = self._sampling.apply_padded(vector / (np.linalg.norm(vector) or 1)) * inside
            norm = float(np.linalg.norm(vector)) or 1.0
        return _NORM_MARGIN * norm

    def normal(self, image: Complex) -> Complex:
        def of_coil(sensitivity: Complex) -> Complex:
            return self._sampling.apply_padded(image * sensitivity) * sensitivity.conj()

        result = np.zeros_like(image)
        for part in flow.map(of_coil, self.maps, name="encode"):
            result += part
        result *= self._gain
        return result

    def noise(self, image: Complex, gradient: Complex) -> float:
        """What the image leaves unexplained of the first coil's outermost samples."""
        residual = self._rim_samples - self._rim.to_samples(image * self.maps[0])
        return min(_rayleigh_scale(np.abs(residual) * self._rim_weights, 0.5), self.noise_ceiling)
