"""The blurs that deblurring undoes. Each gives the launches that apply it, and its adjoint, to fixed arrays."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging import filters, passes
from biolanes.imaging.kernels.chunks import CHUNK, chunk_count, pass_seconds
from biolanes.imaging.kernels.separable import add_taps
from biolanes.imaging.volume import Floats

Weights = NDArray[np.floating[Any]]
_NEGLIGIBLE = 0.002  # this share of a kernel's weight is less than the error of a measured kernel
_NEARLY_SEPARABLE = 0.19  # the largest error of the separable part, at any frequency
_EXACT_EVERY = 8  # steps between two exact applications of a nearly separable kernel
_EXACT_FROM = 120  # from this step on, every application is exact
_FEW_TAPS = 50  # this many take as long as the separable part
_MOST_TAPS = 360  # this many take as long as two Fourier transforms


class Launches(NamedTuple):
    """A blur and its adjoint, which both write into one array."""

    forward: Callable[[], None]
    adjoint: Callable[[], None]
    dual: Floats  # what the adjoint reads; it starts as 0, and must stay so in the padding


class Blur(Protocol):
    """A linear blur. `norm` bounds its operator norm."""

    padding: Sequence[tuple[int, int]]
    """The voxels before and after the image, on each axis, that the solver must find too. No data lie there."""
    norm: float
    portable: bool
    """Whether a device can apply it."""

    def prepare(self, image: Floats, out: Floats) -> Launches:
        """Prepares the launches that write the blur of `image`, and the adjoint's of the dual, into `out`."""


class GaussianBlur(Blur):
    """A Gaussian whose boundary reflects, so that it is its own adjoint and needs no padding."""

    padding = ((0, 0),) * 3
    norm = 1.0
    portable = True

    def __init__(self, sigmas: Sequence[float]) -> None:
        self._weights = [filters.gaussian_weights(sigma, 3.5) for sigma in sigmas]

    def prepare(self, image: Floats, out: Floats) -> Launches:
        dual = arrays.zeros(image.shape)
        return Launches(filters.prepare(image, self._weights, out), filters.prepare(dual, self._weights, out), dual)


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
        self.portable = self.method != "fft"
        costly = not separable and len(self._taps) > _FEW_TAPS
        self.lags = costly and _largest_gain(rest) < _NEARLY_SEPARABLE
        if self.method == "fft":
            from scipy.fft import next_fast_len

            sides = zip(shape, self.padding, strict=True)
            self.padding = [(half, next_fast_len(size + 2 * half, True) - size - half) for size, (half, _) in sides]

    def prepare(self, image: Floats, out: Floats) -> Launches:
        strides = np.array(image.strides) // image.itemsize
        reach = int(np.array(self._kernel.shape) // 2 @ strides)
        guard = chunk_count(reach) * CHUNK  # the taps read past both ends of the dual
        guarded = arrays.zeros(image.size + 2 * guard)
        dual = guarded[guard : guard + image.size].reshape(image.shape)
        if self.method == "taps":
            # The taps are summed over the flat arrays. What wraps around the end of a row falls into the padding.
            offsets = strides @ np.unravel_index(self._taps, self._kernel.shape)
            forward = self._by_taps(image.reshape(-1), 2 * reach - offsets, out.reshape(-1)[reach : out.size - reach])
            adjoint = self._by_taps(guarded[guard - reach :], offsets, out.reshape(-1))
        else:
            exactly = self._by_rows if self.method == "rows" else self._by_fft
            forward = exactly(image, out, False)
            adjoint = exactly(dual, out, True)
        if self.lags:
            forward = _lagging(forward, self._by_rows(image, out, False), out)
            adjoint = _lagging(adjoint, self._by_rows(dual, out, True), out)
        return Launches(forward, adjoint, dual)

    def _by_taps(self, source: Floats, offsets: NDArray[np.int64], out: Floats) -> Callable[[], None]:
        weights = self._kernel.flat[self._taps]
        taps = arrays.put(offsets), arrays.put(weights / weights.sum(), np.float32)
        seconds = pass_seconds(len(out) * len(weights) // 4)
        return flow.prepare(add_taps, chunk_count(len(out)), source, *taps, out, seconds=seconds)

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
    correction = arrays.zeros(out.shape)

    def run() -> None:
        approximate()
        if (step := next(steps)) % _EXACT_EVERY == _EXACT_EVERY // 2 or step >= _EXACT_FROM:
            arrays.assign(correction, out)
            exact()
            passes.add(out, -1, correction, correction)
        else:
            passes.add(out, 1, correction, out)

    return run
