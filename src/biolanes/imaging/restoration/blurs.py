"""The blurs that deblurring undoes. Each gives the launches that apply it, and its adjoint, to fixed arrays."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.imaging import filters
from biolanes.imaging.kernels.chunks import chunk_count, pass_seconds
from biolanes.imaging.kernels.separable import add_taps
from biolanes.imaging.volume import Floats

Weights = NDArray[np.floating[Any]]
_NEGLIGIBLE = 0.002  # this share of a kernel's weight is less than the error of a measured kernel
_NEARLY_SEPARABLE = 0.19  # the largest error of the separable part, at any frequency
_EXACT_EVERY = 8  # steps between two exact applications of a nearly separable kernel
_EXACT_FROM = 120  # from this step on, every application is exact
_FEW_TAPS = 50  # this many take as long as the separable part
_MOST_TAPS = 360  # this many take as long as two Fourier transforms


class Blur(Protocol):
    """A linear blur. `norm` bounds its operator norm."""

    padding: Sequence[tuple[int, int]]
    """The voxels before and after the image, on each axis, that the solver must find too. No data lie there."""
    norm: float

    def prepare(self, source: Floats, out: Floats, adjoint: bool) -> Callable[[], None]:
        """Prepares the launch that writes the blur of `source`, or its adjoint, into `out`.

        The adjoint's source must come from `guarded`, and be 0 in the padding.
        """


def guarded(shape: tuple[int, ...]) -> Floats:
    """An array of zeros that may be read past either end, by its own size. Pages that are only read take no memory."""
    return np.zeros((3, *shape), np.float32)[1]


class GaussianBlur(Blur):
    """A Gaussian whose boundary reflects, so that it is its own adjoint and needs no padding."""

    padding = ((0, 0),) * 3
    norm = 1.0

    def __init__(self, sigmas: Sequence[float]) -> None:
        self._weights = [filters.gaussian_weights(sigma, 3.5) for sigma in sigmas]

    def prepare(self, source: Floats, out: Floats, adjoint: bool) -> Callable[[], None]:
        return filters.prepare(source, self._weights, out)


class KernelBlur(Blur):
    """Convolution with a kernel whose weights add up to 1: along each axis in turn, by its taps, or by FFT."""

    def __init__(self, kernel: Weights, shape: tuple[int, ...]) -> None:
        kernel = np.pad(kernel, [(0, 1 - size % 2) for size in kernel.shape])  # its centre stays at size // 2
        self.norm = float(np.abs(kernel).sum())
        self.padding = [(size // 2, size // 2) for size in kernel.shape]
        self._kernel = kernel
        self._rows = [kernel.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1))]
        rest = kernel - math.prod(np.ix_(*self._rows))
        separable = np.abs(rest).sum() < _NEGLIGIBLE
        faintest = np.argsort(np.abs(kernel), axis=None)
        self._taps = np.sort(faintest[np.cumsum(np.abs(kernel.flat[faintest])) > _NEGLIGIBLE])
        self.method = "rows" if separable else "taps" if len(self._taps) <= _MOST_TAPS else "fft"
        costly = not separable and len(self._taps) > _FEW_TAPS
        self.lags = costly and _largest_gain(rest) < _NEARLY_SEPARABLE
        if self.method == "fft":
            from scipy.fft import next_fast_len

            sides = zip(shape, self.padding, strict=True)
            self.padding = [(half, next_fast_len(size + 2 * half, True) - size - half) for size, (half, _) in sides]

    def prepare(self, source: Floats, out: Floats, adjoint: bool) -> Callable[[], None]:
        exact = {"taps": self._by_taps, "rows": self._by_rows, "fft": self._by_fft}[self.method](source, out, adjoint)
        return _lagging(exact, self._by_rows(source, out, adjoint), out) if self.lags else exact

    def _by_taps(self, source: Floats, out: Floats, adjoint: bool) -> Callable[[], None]:
        """Sums the taps over the flat arrays. What wraps around the end of a row falls into the padding."""
        kernel = self._kernel
        strides = np.array(source.strides) // source.itemsize
        reach = int(np.array(kernel.shape) // 2 @ strides)
        offsets = strides @ np.unravel_index(self._taps, kernel.shape)
        weights = (kernel.flat[self._taps] / kernel.flat[self._taps].sum()).astype(np.float32)
        if adjoint:
            assert source.base is not None
            flat = source.base.reshape(-1)[source.size - reach :]
            written = out.reshape(-1)
        else:
            flat = source.reshape(-1)
            written = out.reshape(-1)[reach : out.size - reach]
            offsets = 2 * reach - offsets
        return flow.prepare(
            add_taps,
            chunk_count(len(written)),
            flat,
            offsets,
            weights,
            written,
            seconds=pass_seconds(out.size * len(weights) // 4),
        )

    def _by_rows(self, source: Floats, out: Floats, adjoint: bool) -> Callable[[], None]:
        return filters.prepare(source, [row if adjoint else row[::-1] for row in self._rows], out)

    def _by_fft(self, source: Floats, out: Floats, adjoint: bool) -> Callable[[], None]:
        from scipy import fft

        centred = np.zeros(source.shape, np.float32)
        centred[np.ix_(*(np.arange(size) - size // 2 for size in self._kernel.shape))] = self._kernel
        axes = [axis for axis, size in enumerate(self._kernel.shape) if size > 1]
        spectrum = fft.rfftn(centred[tuple(slice(None if a in axes else 1) for a in range(3))], axes=axes)
        spectrum = spectrum.conj() if adjoint else spectrum

        def run() -> None:
            product = fft.rfftn(source, axes=axes)
            flow.by_rows(np.multiply, product, spectrum, product)
            flow.by_rows(np.copyto, out, fft.irfftn(product, [source.shape[a] for a in axes], axes, overwrite_x=True))

        return run


def _largest_gain(kernel: Weights) -> float:
    """The largest magnitude of a kernel's frequency response."""
    return float(np.abs(np.fft.rfftn(kernel, [2 * size for size in kernel.shape], range(3))).max())


def _lagging(exact: Callable[[], None], approximate: Callable[[], None], out: Floats) -> Callable[[], None]:
    """Applies `approximate`, plus its difference from `exact` when the two were last compared.

    That difference changes slowly, so the solver reaches the same image in as many steps. If the solver does not
    settle, every step becomes exact.
    """
    steps = itertools.count()
    correction = np.zeros_like(out)

    def run() -> None:
        approximate()
        if (step := next(steps)) % _EXACT_EVERY == _EXACT_EVERY // 2 or step >= _EXACT_FROM:
            flow.by_rows(np.copyto, correction, out)
            exact()
            flow.by_rows(np.subtract, out, correction, correction)
        else:
            flow.by_rows(np.add, out, correction, out)

    return run
