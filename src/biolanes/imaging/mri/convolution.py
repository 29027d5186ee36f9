"""F'M F for the unitary FFT F and a sampling pattern M, which is a circular convolution."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.imaging.mri.kernels import fourier
from biolanes.imaging.mri.sampling import Complex


def _plan(length: int) -> fourier.Plan:
    radices: list[int] = []
    rest = length
    for radix in (4, 2, *range(3, length + 1, 2)):
        while rest % radix == 0:
            radices = [*radices, radix]
            rest = rest // radix
    turns = 2 * np.pi * np.arange(length) / length
    return fourier.Plan(
        np.array(radices, np.int64), *(function(turns).astype(np.float32) for function in (np.cos, np.sin))
    )


class Convolution:
    """`pattern` has frequency 0 first, and one element along an axis over which it is uniform."""

    def __init__(self, pattern: NDArray[np.bool_]) -> None:
        self._plans = {axis: _plan(size) for axis, size in enumerate(pattern.shape, -pattern.ndim) if size > 1}
        for axis, plan in self._plans.items():
            pattern = pattern.take(np.arange(len(plan.cos)).reshape(plan.radices[::-1]).T.ravel(), axis)
        self._spectrum = pattern / np.float32(pattern.size)
        self._lanes = fourier.convolve_lines.lanes()
        self._by_shape: dict[tuple[int, ...], Any] = {}

    def apply(self, image: Complex) -> Complex:
        """In place, along the last axes of a C-contiguous image."""
        if not self._plans:
            image *= self._spectrum
            return image
        across = [axis for axis in self._plans if axis != -1]
        last, spectra = self._along_lines(image.shape)
        for axis in across:
            self._transform(image, axis, inverse=False)
        lines = image.reshape(-1, image.shape[-1]).view(np.float32)
        flow.launch(fourier.convolve_lines, len(spectra), last, spectra, lines, self._work(last))
        for axis in across:
            self._transform(image, axis, inverse=True)
        return image

    def _transform(self, image: Complex, axis: int, inverse: bool) -> None:
        plan = self._plans[axis]
        inner = math.prod(image.shape[axis + 1 :])
        stack = image.reshape(-1, image.shape[axis], inner).view(np.float32)
        items = len(stack) * math.ceil(inner / self._lanes)
        flow.launch(fourier.transform_across, items, inverse, plan, stack, self._work(plan))

    def _work(self, plan: fourier.Plan) -> tuple[int, int, int]:
        return 3, max(len(plan.cos), 2 * int(plan.radices.max(initial=0))) + 1, self._lanes

    def _along_lines(self, shape: tuple[int, ...]) -> tuple[fourier.Plan, NDArray[np.float32]]:
        """The last axis's plan, and the spectrum as the kernel takes it for images of that shape."""
        if shape not in self._by_shape:
            lines = np.broadcast_to(self._spectrum / (1 if -1 in self._plans else shape[-1]), shape).reshape(
                -1, shape[-1]
            )
            blocks = np.pad(lines, ((0, -len(lines) % self._lanes), (0, 0)), "edge").reshape(-1, self._lanes, shape[-1])
            spectra = lanes.empty((len(blocks), shape[-1], self._lanes), np.float32)
            spectra[...] = blocks.transpose(0, 2, 1)
            self._by_shape[shape] = self._plans.get(-1) or _plan(shape[-1]), spectra
        return self._by_shape[shape]
