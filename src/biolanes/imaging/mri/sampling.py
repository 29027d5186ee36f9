"""Centred k-space `[coil, ...]`: its transforms, and the fully sampled region at its centre."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Complex = NDArray[Any]  # of complex64, which NumPy's stubs don't know that its FFT keeps
Box = tuple[slice, ...]


def to_image(kspace: Complex, axes: Sequence[int]) -> Complex:
    return np.fft.fftshift(np.fft.ifftn(np.fft.ifftshift(kspace, axes), axes=axes, norm="ortho"), axes)


def to_kspace(image: Complex, axes: Sequence[int]) -> Complex:
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes)


def middle(size: int, length: int) -> slice:
    """The `length` points around the centre of an axis of `size` points."""
    return slice(size // 2 - length // 2, size // 2 - length // 2 + length)


def sampling_pattern(kspace: Complex) -> NDArray[np.bool_]:
    """Marks the points at which any coil has a sample."""
    return np.asarray(kspace.any(axis=0))


def is_uniform(sampled: NDArray[np.bool_], axis: int) -> bool:
    """Whether the pattern is the same all along an axis, as it is along the readout."""
    return bool((sampled == sampled.take([0], axis)).all())


def calibration_region(sampled: NDArray[np.bool_], longest: int) -> Box:
    """A fully sampled box around the centre, grown a side at a time. It is empty if the centre was not sampled."""
    box = [middle(size, 1) for size in sampled.shape]
    if not sampled[tuple(box)].all():
        return tuple(middle(size, 0) for size in sampled.shape)
    for _ in range(longest):
        for axis, size in enumerate(sampled.shape):
            for lower, upper in ((1, 0), (0, 1)):
                grown = slice(box[axis].start - lower, box[axis].stop + upper)
                fits = grown.start >= 0 and grown.stop <= size and grown.stop - grown.start <= longest
                if fits and sampled[(*box[:axis], grown, *box[axis + 1 :])].all():
                    box[axis] = grown
    return tuple(box)


def along_axes(array: NDArray[Any], matrices: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Applies a matrix `[new, old]` to each of the last axes."""
    for axis, matrix in zip(range(-1, -len(matrices) - 1, -1), reversed(matrices), strict=True):
        before = array.shape[:axis]
        after = array.shape[axis:][1:]
        product = array @ matrix.T if axis == -1 else matrix @ array.reshape(*before, array.shape[axis], -1)
        array = product.reshape(*before, len(matrix), *after)
    return array


def fourier_matrix(positions: NDArray[Any], frequencies: NDArray[Any]) -> Complex:
    """The inverse DFT as `[position, frequency]`. Positions are those of `pixel_positions`."""
    return np.exp(2j * np.pi * np.outer(positions, frequencies)).astype(np.complex64)


def pixel_positions(size: int) -> NDArray[np.float64]:
    """The position of each pixel from the centre, as a share of the field of view."""
    return (np.arange(size) - size // 2) / size


def outer(factors: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return functools.reduce(np.multiply.outer, factors)
