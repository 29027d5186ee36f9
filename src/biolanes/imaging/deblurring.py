"""Total-variation deblurring: the primal-dual solver, with a second dual variable for the blurred data."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.imaging import filters
from biolanes.imaging.kernels import likelihoods
from biolanes.imaging.kernels.runs import runs
from biolanes.imaging.total_variation import NON_NEGATIVE, UNBOUNDED, Convergence, TotalVariation
from biolanes.imaging.volume import Floats

_MODELS = {"gaussian": likelihoods.GAUSSIAN, "rician": likelihoods.RICIAN, "poisson": likelihoods.POISSON}
# A long primal step with a short dual one gives the iteration momentum, which is what sharpens fine detail quickly.
_STEP = 2.0
_DATA_SHARE = 0.8  # of the product of step sizes that convergence allows; the variation has the rest
_MOST_STEPS = 500
_TOLERANCE = 0.015  # sigmas: the root mean square of the force that is left on a voxel


class Blur(Protocol):
    """A blur whose boundary reflects."""

    norm_squared: float

    def apply(self, image: Floats, out: Floats) -> None: ...

    def adjoint(self, image: Floats, out: Floats) -> None: ...


class GaussianBlur:
    norm_squared = 1.0

    def __init__(self, sigmas: Sequence[float]) -> None:
        self.sigmas = sigmas

    def apply(self, image: Floats, out: Floats) -> None:
        filters.gaussian(image, self.sigmas, out=out, truncate=3.5)

    adjoint = apply


class KernelBlur:
    """Convolution with any kernel, as `scipy.ndimage.convolve` does it, by FFT."""

    def __init__(self, kernel: NDArray[Any], shape: tuple[int, ...]) -> None:
        from scipy import fft

        self._padding = [((size - 1) // 2, size // 2) for size in kernel.shape]
        self._padded = tuple(size + extra - 1 for size, extra in zip(shape, kernel.shape, strict=True))
        self._valid = tuple(slice(extra - 1, size) for size, extra in zip(self._padded, kernel.shape, strict=True))
        self._lengths = [fft.next_fast_len(size, real=True) for size in self._padded]
        self._spectrum = fft.rfftn(kernel.astype(np.float32), self._lengths)
        # Schur's bound. A lopsided kernel counts the voxels near one border more than once.
        counted = np.empty(shape, np.float32)
        self.adjoint(np.ones(shape, np.float32), counted)
        self.norm_squared = float(np.abs(kernel).sum()) ** 2 * float(counted.max())

    def _convolve(self, image: Floats, spectrum: NDArray[np.complex64]) -> Floats:
        from scipy import fft

        product = fft.rfftn(image, self._lengths)
        product *= spectrum
        return fft.irfftn(product, self._lengths, overwrite_x=True)

    def apply(self, image: Floats, out: Floats) -> None:
        out[...] = self._convolve(np.pad(image, self._padding, "symmetric"), self._spectrum)[self._valid]

    def adjoint(self, image: Floats, out: Floats) -> None:
        spread = self._convolve(np.pad(image, [(sum(pad), 0) for pad in self._padding]), self._spectrum.conj())
        for axis, (before, after) in enumerate(self._padding):
            size, spread = out.shape[axis], spread.swapaxes(0, axis)
            mirror = np.pad(np.arange(size), (before, after), "symmetric")
            for index in (*range(before), *range(before + size, len(mirror))):
                spread[before + mirror[index]] += spread[index]
            spread = spread[before : before + size].swapaxes(0, axis)
        out[...] = spread


def deblur(
    data: Floats, blur: Blur, noise: str, solver: TotalVariation, weight: float, mean: float
) -> tuple[Floats, Convergence]:
    """Minimises the noise's negative log-likelihood of `blur(u)`, plus `weight` times the total variation of u.

    `data` is in units of the noise's sigma, which for Poisson noise is that at the intensity `mean`.
    """
    image, dual, force = data.copy(), lanes.full(data.size, 0, np.float32), lanes.empty(data.shape, np.float32)
    term = solver.data_term("linear", force, bounds=UNBOUNDED if noise == "gaussian" else NON_NEGATIVE)
    dual_step = _DATA_SHARE / (_STEP * blur.norm_squared)
    arguments = _MODELS[noise], force.reshape(-1), data.reshape(-1), mean, dual_step, dual
    residual = math.inf
    with flow.progress("Deblurring") as bar:
        for done in range(_MOST_STEPS):
            blur.apply(solver.extrapolated if done else image, force)
            flow.launch(likelihoods.ascend_data, runs(data.size), *arguments)
            blur.adjoint(dual.reshape(data.shape), force)
            residual = solver.advance(image, term, weight, _STEP, first=done == 0, share=1 - _DATA_SHARE)
            residual *= weight * solver.norm
            if residual <= _TOLERANCE and done >= 2:
                return image, Convergence(True, done + 1, residual)
            bar.advance()
    return image, Convergence(False, _MOST_STEPS, residual)
