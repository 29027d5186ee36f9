"""An orthogonal wavelet basis for images of any shape."""

import math
from typing import Any

import numpy as np

from biolanes import flow
from biolanes.imaging.kernels.chunks import pass_seconds
from biolanes.imaging.mri.kernels.wavelets import Workspace, filter_across, filter_along
from biolanes.imaging.mri.sampling import Complex
from biolanes.imaging.volume import Floats

_MOST_LEVELS = 4


def daubechies(moments: int) -> Any:
    """Daubechies' low-pass filter with that many vanishing moments, by spectral factorisation."""
    roots = np.roots([math.comb(moments - 1 + k, k) for k in reversed(range(moments))])
    inner = [min(np.roots([1, 4 * root - 2, 1]), key=abs) for root in roots]
    taps = np.poly([*[-1] * moments, *inner]).real
    return taps / np.linalg.norm(taps)


class Wavelets:
    """A periodic Daubechies transform whose coefficients stay in place: each lies where its wavelet does.

    Images are padded with zeros to whole blocks. `shift`, from 0 to `block` along each axis, moves the whole basis.
    """

    def __init__(self, shape: tuple[int, ...], moments: int = 2) -> None:
        self.shape = shape
        self._axes = [axis for axis, size in enumerate(shape) if size >= min(16, max(shape))]
        shortest = min(shape[axis] for axis in self._axes)
        self._levels = min(_MOST_LEVELS, max((shortest // (2 * moments - 1)).bit_length() - 1, 0))
        self.block = 1 << self._levels
        self.padded = tuple(size + -size % self.block * (axis in self._axes) for axis, size in enumerate(shape))
        smooth = daubechies(moments)
        analysis = np.array([[0, *smooth], [*smooth[::-1] * (-1) ** np.arange(len(smooth)), 0]], np.float32)
        offsets = np.arange(-moments, moments + 1)
        synthesis = np.array([analysis[(parity + offsets) % 2, moments - offsets] for parity in (0, 1)])
        self._analysis, self._synthesis = ((taps, taps[::-1].copy()) for taps in (analysis, synthesis))

    def coarse(self, shift: Any = (0, 0, 0), step: int | None = None) -> tuple[slice, ...]:
        """The index of the approximation coefficients, which lie `step` apart: by default, those of the last level."""
        step = step or self.block
        return tuple(
            slice(shift[axis] % step, None, step) if axis in self._axes else slice(None)
            for axis in range(len(self.shape))
        )

    def analyse(self, image: Complex, shift: Any = (0, 0, 0)) -> Complex:
        """The coefficients of an image, in an array of the padded shape."""
        if self.padded != self.shape or not self._levels:
            padded = np.zeros(self.padded, np.complex64)
            padded[tuple(map(slice, self.shape))] = image
            image = padded
        return self._analyse_levels(image, np.asarray(shift), self._levels)

    def synthesise(self, coefficients: Complex, shift: Any = (0, 0, 0)) -> Complex:
        """The transpose of `analyse`."""
        return self._synthesise_levels(coefficients.reshape(self.padded), np.asarray(shift), self._levels)[
            *map(slice, self.shape)
        ]

    def _analyse_levels(self, image: Complex, shift: Any, levels: int) -> Complex:
        coefficients = self._filtered(image, self._analysis, shift) if levels else image
        if levels > 1:
            smooth = self.coarse(shift, 2)
            coefficients[smooth] = self._analyse_levels(coefficients[smooth], shift // 2, levels - 1)
        return coefficients

    def _synthesise_levels(self, coefficients: Complex, shift: Any, levels: int) -> Complex:
        if levels > 1:
            smooth = self.coarse(shift, 2)
            coefficients = coefficients.copy()
            coefficients[smooth] = self._synthesise_levels(coefficients[smooth], shift // 2, levels - 1)
        return self._filtered(coefficients, self._synthesis, shift) if levels else coefficients

    def _filtered(self, image: Complex, taps_by_parity: tuple[Floats, Floats], shift: Any) -> Complex:
        shape = image.shape
        values: Floats = np.ascontiguousarray(image, np.complex64).view(np.float32)
        for axis in self._axes:
            taps = taps_by_parity[shift[axis] % 2]
            outer = math.prod(shape[:axis])
            length = shape[axis]
            reach = taps.shape[1] // 2
            source = values
            values = np.empty_like(values)
            if axis == len(shape) - 1:
                arrays = source.reshape(outer, -1), values.reshape(outer, -1)
                work = Workspace.sized(length, reach, filter_along.lanes())
                flow.launch(filter_along, outer, reach, taps, *arrays, work, seconds=pass_seconds(values.size))
            else:
                stacks = source.reshape(outer, length, -1), values.reshape(outer, length, -1)
                flow.launch(filter_across, outer * length, reach, taps, *stacks, seconds=pass_seconds(values.size))
        return values.view(np.complex64).reshape(shape)
