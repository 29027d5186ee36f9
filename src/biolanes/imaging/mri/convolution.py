"""F'M F for the unitary FFT F and a sampling pattern M, which is a circular convolution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.imaging.mri.sampling import Complex

SLAB_PIXELS = 1 << 16
"""This many are transformed together, and stay in the cache."""


class Convolution:
    """`pattern` has frequency 0 first. Along an axis over which it is uniform, it has one element and needs no FFT."""

    def __init__(self, pattern: NDArray[Any]) -> None:
        self._axes = [axis for axis, size in enumerate(pattern.shape, -pattern.ndim) if size > 1]
        self._pattern = pattern.astype(np.complex64)  # NumPy multiplies by it faster than by a real array

    def apply(self, image: Complex) -> Complex:
        """Convolves the last axes of the image in place, and returns it."""
        if -3 not in self._axes:
            _convolve(image, self._axes, self._pattern)
            return image
        # The planes of a volume depend on each other, so threads share its transform one direction at a time.
        in_plane = self._axes[1:]
        pattern = np.broadcast_to(self._pattern, image.shape[-3:])
        _in_slabs(image, -3, lambda slab: _transform(np.fft.fftn, image[slab], in_plane))
        _in_slabs(image, -2, lambda slab: _convolve(image[slab], [-3], pattern[slab]))
        _in_slabs(image, -3, lambda slab: _transform(np.fft.ifftn, image[slab], in_plane))
        return image

    def apply_padded(self, image: Complex) -> Complex:
        """Convolves an image as if zeros padded it to the pattern's size. Lines of zeros are never transformed."""
        sizes = self._pattern.shape
        padded = np.zeros(sizes, np.complex64)
        padded[*map(slice, image.shape)] = image
        # Along each axis, only the lines that pass through the image on all the axes before it hold anything.
        lines = [padded[*map(slice, image.shape[:axis])] for axis in range(image.ndim)]
        for axis in reversed(range(image.ndim)):
            _transform(np.fft.fftn, lines[axis], [axis])
        padded *= self._pattern
        for axis in range(image.ndim):
            _transform(np.fft.ifftn, lines[axis], [axis])
        return padded[*map(slice, image.shape)]


def _transform(fft: Callable[..., Any], image: Complex, axes: Sequence[int]) -> None:
    fft(image, axes=axes, norm="ortho", out=image)


def _convolve(image: Complex, axes: Sequence[int], pattern: Complex) -> None:
    _transform(np.fft.fftn, image, axes)
    image *= pattern
    _transform(np.fft.ifftn, image, axes)


def _in_slabs(image: Complex, axis: int, work: Callable[[Any], None]) -> None:
    """Cuts the image along an axis, counted from the end, and calls `work` with the index of each slab."""
    length = image.shape[axis]
    depth = max(1, SLAB_PIXELS * length // image.size)
    later_axes = [slice(None)] * (-axis - 1)
    slabs = [(..., slice(first, first + depth), *later_axes) for first in range(0, length, depth)]
    list(flow.map(work, slabs, name="transform", ahead=len(slabs)))
