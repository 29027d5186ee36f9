"""`denoise`: chooses the noise model, measures the noise, and restores the image."""

import math
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow, lanes
from biolanes.errors import InputError, InputWarning
from biolanes.imaging import arrays, filters
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.kernels.chunks import chunk_count, pass_seconds
from biolanes.imaging.options import chosen
from biolanes.imaging.restoration import blurs, deblurring
from biolanes.imaging.restoration.kernels.likelihoods import remove_rician_bias
from biolanes.imaging.restoration.noise import MODELS, choose_model, estimate_variance, sample_blocks
from biolanes.imaging.restoration.nonlocal_means import is_planar, nonlocal_means
from biolanes.imaging.total_variation import NON_NEGATIVE, Convergence, TotalVariation
from biolanes.imaging.volume import Floats, Volume, fill_missing, shape_text

if TYPE_CHECKING:
    from biolanes.flow.scopes import Devices

METHODS = ("nlm", "tv")
# The weight of the variation, in sigmas, times the norm of the gradient, which makes it hold at any spacing.
_DENOISING_WEIGHT = {2: 2.0, 3: 1.75}  # by the number of axes
_DEBLURRING_WEIGHT = {2: 0.3, 3: 0.22}
_USUAL_CONTRAST = 12  # the standard deviation, in sigmas, of an image for which the deblurring weight is best
_BACKGROUND_CUT = {"nlm": 4.0, "tv": 6.0}  # total variation leaves more noise in the background
_FAINTEST_NOISE = 1e-6  # as a share of the image's range; float32 can't hold less
_FAINTEST_DEBLURRED_NOISE = 2e-3  # no blur is known better than this, and its error acts as noise
_SHORT_ROW = 32  # voxels


class Restoration(NamedTuple):
    """What `denoise` chose and did. It is the `history` of the result."""

    method: str
    noise: str
    sigma: float
    estimated: bool  # whether sigma was measured, not given
    deblurred: bool
    missing_voxels: int
    convergence: Convergence | None  # None for non-local means, which does not iterate

    def __str__(self) -> str:
        converged = self.convergence is None or self.convergence.converged
        words = f"{self.method} {self.noise} sigma={self.sigma:.4g}", self.deblurred and "deblurred"
        return " ".join(word for word in (*words, not converged and "unconverged") if word)


def denoise(
    volume: Any,
    *,
    noise: str | None = None,
    method: str | None = None,
    sigma: float | None = None,
    blur: float | Sequence[float] | None = None,
    kernel: ArrayLike | None = None,
    strength: float = 1.0,
    threads: int | None = None,
    device: "Devices" = "auto",
) -> Volume:
    """Remove noise from a 2D or 3D image and, if its blur is given, sharpen it.

    Args:
        volume: A `Volume`, a path or an array.
        noise: "rician", "poisson" or "gaussian". By default it follows the modality or, without one, the data.
        method: "nlm" (non-local means, the default) or "tv" (total variation, the default with a blur).
        sigma: The noise's standard deviation, in the image's units; for Poisson noise, at the image's mean intensity.
            By default it is measured.
        blur: The sigma in millimetres of a Gaussian blur to undo: one number, or one for each axis.
        kernel: Any other blur to undo, sampled at the image's voxels, as `scipy.ndimage.convolve` takes it.
        strength: More than 1 smooths more, and less than 1 less.

    Returns:
        A float32 volume on the same grid, whose `history` is a `Restoration`. NaN voxels stay NaN, and no others are.
    """
    deblurs = kernel is not None or bool(np.any(blur))
    noise = _choice("noise", noise, MODELS)
    method = _choice("method", method, METHODS) or ("tv" if deblurs else "nlm")
    if deblurs and method != "tv":
        raise InputError("only the method tv can undo a blur")
    _check_positive(strength=strength, **({} if sigma is None else {"sigma": sigma}))
    volume = as_volume(volume)
    layout = _Layout.of(volume)
    with flow.Runtime(threads, device):
        image, missing = fill_missing(layout.arrange(volume.real()), volume.name)
        operator = _blur_operator(volume, layout, blur, kernel) if deblurs else None
        noise, level, mean = _measure_noise(image, missing, volume, layout, noise, sigma, deblurs)
        convergence = None
        if level == 0:
            message = f"{volume.name}: no noise was found, so it is unchanged; give a sigma to smooth it regardless"
            warnings.warn(message, InputWarning, stacklevel=2)
            restored = image.copy()
        else:
            scaled = lanes.empty(image.shape, np.float32)
            flow.by_rows(np.divide, image, np.float32(level), scaled)
            del image
            if method == "nlm":
                restored = _by_nonlocal_means(scaled, layout.spacing, noise, mean / level, strength)
            else:
                restored, convergence = _by_variation(scaled, layout.spacing, noise, mean / level, strength, operator)
            if noise == "rician" and not deblurs:
                arguments = _BACKGROUND_CUT[method], restored.reshape(-1)
                flow.launch(
                    remove_rician_bias, chunk_count(restored.size), *arguments, seconds=pass_seconds(restored.size)
                )
            flow.by_rows(np.multiply, restored, np.float32(level), restored)
    if missing is not None:
        restored[missing] = np.nan
    if convergence and not convergence.converged:
        message = f"{volume.name}: the solver had not converged after {convergence.steps} steps"
        warnings.warn(message, InputWarning, stacklevel=2)
    missed = 0 if missing is None else int(missing.sum())
    history = Restoration(method, noise, level, sigma is None, deblurs, missed, convergence)
    return volume.with_data(layout.restore(restored, volume.shape), history)


def _choice(name: str, value: str | None, choices: tuple[str, ...]) -> str | None:
    return None if value is None or str(value).lower() == "auto" else chosen(name, value, choices)


def _check_positive(**numbers: Any) -> None:
    for name, value in numbers.items():
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise InputError(f"{name} must be a positive number, not {value!r}")


class _Layout(NamedTuple):
    """The order in which the kernels see the axes.

    It is their order in memory, unless that would put the axis of thick slices, or a short axis, along the lanes.
    """

    axes: tuple[int, ...]
    spacing: tuple[float, ...]  # in units of the finest

    @classmethod
    def of(cls, volume: Volume) -> "_Layout":
        shape = (*volume.shape, 1)[:3]
        strides = (*volume.data.strides, 0)
        steps = [step if size > 1 else math.inf for size, step in zip(shape, (*volume.spacing, 1), strict=False)]
        finest = min(*steps, 1e30)
        steps = [min(step / finest, 1e6) for step in steps]
        axes = sorted(range(3), key=lambda axis: -abs(strides[axis]))
        orders = [[first, *(axis for axis in axes if axis != first)] for first in sorted(axes, key=shape.__getitem__)]
        planar = [order for order in orders if is_planar([shape[a] for a in order], [steps[a] for a in order])]
        axes = planar[0] if planar else orders[0] if shape[axes[2]] < _SHORT_ROW else axes
        return cls(tuple(axes), tuple(steps[axis] for axis in axes))

    def arrange(self, data: NDArray[Any]) -> Floats:
        return arrays.contiguous(np.atleast_3d(data).transpose(self.axes))

    def restore(self, image: Floats, shape: tuple[int, ...]) -> Floats:
        return image.transpose(np.argsort(self.axes)).reshape(shape)


def _blur_operator(volume: Volume, layout: _Layout, blur: Any, kernel: ArrayLike | None) -> blurs.Blur:
    shape = tuple((*volume.shape, 1)[axis] for axis in layout.axes)
    if kernel is None:
        widths = np.atleast_1d(np.asarray(blur, np.float64))
        if widths.shape not in ((1,), (volume.ndim,)) or not (widths >= 0).all():
            raise InputError(f"blur must be one length in millimetres, or {volume.ndim}, none negative, not {blur}")
        sigmas = np.where(np.array(volume.shape) > 1, widths / volume.measurable().spacing, 0)
        if sigmas.max() > max(volume.shape):
            raise InputError(f"{volume.name}: a blur of {widths.max():g} mm is wider than the image")
        return blurs.GaussianBlur([(*sigmas, 0)[axis] for axis in layout.axes])
    if np.any(blur):
        raise InputError("give the blur either as a Gaussian's sigma or as a kernel, not as both")
    weights = np.asarray(kernel, np.float64)
    if weights.ndim not in (2, 3) or np.greater(np.atleast_3d(weights).shape, (*volume.shape, 1)[:3]).any():
        raise InputError(
            f"{volume.name}: a kernel of {shape_text(weights.shape)} doesn't fit {shape_text(volume.shape)} voxels"
        )
    if not 0 < weights.sum() < math.inf:
        raise InputError("the kernel's weights must be finite, and have a positive sum")
    return blurs.KernelBlur(layout.arrange(weights / weights.sum()), shape)


def _measure_noise(
    image: Floats,
    missing: NDArray[np.bool_] | None,
    volume: Volume,
    layout: _Layout,
    noise: str | None,
    sigma: float | None,
    deblurs: bool,
) -> tuple[str, float, float]:
    """Returns the noise's model, its sigma and, for Poisson noise, the image's mean."""
    low, high = arrays.extremes(image)
    if low < 0:
        if noise in ("rician", "poisson"):
            message = f"has values down to {low:.4g}, and {noise.title()} noise is never negative, so Gaussian is used"
            warnings.warn(f"{volume.name}: {message}", InputWarning, stacklevel=3)
        noise = "gaussian"
    if noise is None or sigma is None:
        known = image if missing is None else np.where(missing, np.nan, image)
        blocks = sample_blocks(known, is_planar(image.shape, layout.spacing))
        noise = noise or choose_model(blocks, volume.modality)
    mean = float(image.mean(dtype=np.float64)) if noise == "poisson" else 1.0
    if sigma is None:
        sigma = math.sqrt(estimate_variance(blocks, noise) * mean)
    if deblurs:
        sigma = max(sigma, _FAINTEST_DEBLURRED_NOISE * (high - low))
    return noise, float(sigma) if high > low and sigma > _FAINTEST_NOISE * (high - low) else 0.0, mean


def _by_nonlocal_means(image: Floats, spacing: Sequence[float], noise: str, mean: float, strength: float) -> Floats:
    def stabilise(counts: Floats, out: Floats) -> None:
        """Anscombe's transform evens out Poisson noise. Only the weights use it, so the counts need no inverse."""
        np.multiply(2, np.sqrt(counts * np.float32(mean) + np.float32(3 / 8)), out=out)

    guide = image
    if noise == "poisson":
        guide = lanes.empty(image.shape, np.float32)
        flow.by_rows(stabilise, image, guide, passes=2)
    return nonlocal_means(image, guide, spacing, strength)


def _by_variation(
    image: Floats, spacing: Sequence[float], noise: str, mean: float, strength: float, blur: blurs.Blur | None
) -> tuple[Floats, Convergence]:
    edges = None
    if noise == "poisson":
        # With one weight everywhere, Poisson's likelihood smooths in proportion to the intensity, not to its noise.
        edges = filters.gaussian(image, [1.5 / s for s in spacing])
        flow.by_rows(lambda part: np.sqrt(np.float32(mean) / (part + np.float32(0.5 / mean)), out=part), edges)
    axes = 3 if min(image.shape) > 1 else 2
    if blur is not None:
        contrast = float(image.reshape(-1)[:: 1 + 2 * (image.size >> 18)].std())
        strength *= min(max(_USUAL_CONTRAST / max(contrast, 1), 0.2) ** 0.4, 2.5)
        return deblurring.deblur(image, blur, noise, spacing, edges, strength * _DEBLURRING_WEIGHT[axes], mean)
    solver = TotalVariation(image.shape, spacing, edges=edges)
    restored = arrays.copy_of(image)
    weight = strength * _DENOISING_WEIGHT[axes] / solver.norm
    if noise == "poisson":
        return restored, solver.minimise(restored, image, weight / mean, term="poisson", bounds=NON_NEGATIVE)
    return restored, solver.minimise(restored, image, weight, step=0.45, tolerance=0.03)
