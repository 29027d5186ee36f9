"""An orthogonal wavelet basis for images of any shape."""

import numpy as np

from biolanes.imaging.mri.sampling import Complex

_WAVELET, _MOST_LEVELS = "db2", 4


class Wavelets:
    """Images are padded with zeros to whole blocks. Coefficients are flat, with the `coarse` ones first."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        import pywt

        self._pywt, self.shape = pywt, shape
        self._axes = [axis for axis, size in enumerate(shape) if size >= min(16, max(shape))]
        shortest = min(shape[axis] for axis in self._axes)
        self._levels = min(_MOST_LEVELS, pywt.dwt_max_level(shortest, _WAVELET))
        self.block = 1 << self._levels
        self._padding = [(0, -size % self.block * (axis in self._axes)) for axis, size in enumerate(shape)]
        padded = tuple(size + after for size, (_, after) in zip(shape, self._padding, strict=True))
        self.coarse = int(np.prod(padded)) // self.block ** len(self._axes)

    def analyse(self, image: Complex) -> Complex:
        bands = self._pywt.wavedecn(np.pad(image, self._padding), _WAVELET, "periodization", self._levels, self._axes)
        coefficients, *self._layout = self._pywt.ravel_coeffs(bands, self._axes)
        return coefficients

    def synthesise(self, coefficients: Complex) -> Complex:
        """The transpose of `analyse`, which must have been called."""
        bands = self._pywt.unravel_coeffs(coefficients, *self._layout)
        return self._pywt.waverecn(bands, _WAVELET, "periodization", self._axes)[tuple(map(slice, self.shape))]
