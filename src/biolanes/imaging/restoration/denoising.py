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
from biolanes.flow import arrays
from biolanes.imaging.capacity import require_memory
from biolanes.imaging.formats.volumes import as_image
from biolanes.imaging.options import chosen
from biolanes.imaging.restoration import blurs, methods, mppca
from biolanes.imaging.restoration.noise import (
    MODELS,
    Sampled,
    choose_model,
    estimate_variance,
    has_noise_floor,
    sample_blocks,
)
from biolanes.imaging.restoration.nonlocal_means import is_planar
from biolanes.imaging.series import Series
from biolanes.imaging.statistics import upper_median
from biolanes.imaging.total_variation import Convergence
from biolanes.imaging.volume import Floats, Volume, fill_missing, shape_text

if TYPE_CHECKING:
    from biolanes.flow.scopes import Devices

METHODS = ("nlm", "tv", "mppca")
_FEWEST_FRAMES = 5  # with fewer, MP-PCA can't tell noise from signal
_FAINTEST_NOISE = 1e-6  # as a share of the image's range; float32 can't hold less
_FAINTEST_DEBLURRED_NOISE = 2e-3  # no blur is known better than this, and its error acts as noise
_COARSE_MM = 1.5
_COARSE_MATRIX = 128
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
    noise_map: Volume | None = None  # MP-PCA's sigma at each voxel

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
    patch: int | None = None,
    threads: int | None = None,
    device: "Devices" = "auto",
) -> Any:
    """Remove noise from a 2D or 3D image or from a series and, if its blur is given, sharpen it.

    Args:
        volume: A `Volume`, a `Series`, a path or an array.
        noise: "rician", "poisson" or "gaussian". By default it follows the modality or, without one, the data.
        method: "nlm" (non-local means, the default), "tv" (total variation, the default with a blur) or "mppca"
            (local principal components, the default for a series of MR).
        sigma: The noise's standard deviation, in the image's units; for Poisson noise, at the image's mean intensity.
            By default it is measured.
        blur: The sigma in millimetres of a Gaussian blur to undo: one number, or one for each axis.
        kernel: Any other blur to undo, sampled at the image's voxels, as `scipy.ndimage.convolve` takes it.
        strength: More than 1 smooths more, and less than 1 less.
        patch: The side of MP-PCA's patches in voxels, by default 5.

    Returns:
        A float32 volume or series on the same grid, whose `history` is a `Restoration`. NaN voxels stay NaN, and no
        others are.
    """
    deblurs = kernel is not None or bool(np.any(blur))
    noise = _choice("noise", noise, MODELS)
    method = _choice("method", method, METHODS)
    if deblurs and method not in (None, "tv"):
        raise InputError("only the method tv can undo a blur")
    _check_positive(strength=strength, **({} if sigma is None else {"sigma": sigma}))
    image = as_image(volume)
    method = method or default_method(image, noise, deblurs)
    if patch is not None and method != "mppca":
        raise InputError("only the method mppca has a patch to choose")
    settings = _Settings(method, noise, sigma, strength, blur, kernel, deblurs)
    with flow.Runtime(threads, device):
        if method == "mppca":
            flow.kept_on_cpu("of the methods, only nlm and tv run on a GPU")
            with flow.Runtime(device="cpu"):  # or each batch of patches would cross the bus for its eigenvectors
                return _by_components(image, settings, 5 if patch is None else patch)
        return _by_frames(image, settings) if isinstance(image, Series) else _restore(image, settings)


class _Settings(NamedTuple):
    method: str
    noise: str | None
    sigma: float | None
    strength: float
    blur: Any
    kernel: ArrayLike | None
    deblurs: bool


class _Noise(NamedTuple):
    model: str
    sigma: float  # 0 if there is no noise
    mean: float  # the image's, under Poisson noise, and otherwise 1
    has_floor: bool


def default_method(image: Volume | Series, noise: str | None, deblurs: bool) -> str:
    """MP-PCA takes a voxel's noise to be the same in every frame, which in PET and SPECT it is not."""
    if deblurs:
        return "tv"
    is_long = isinstance(image, Series) and len(image) >= _FEWEST_FRAMES
    return "mppca" if is_long and image.modality not in ("PT", "NM") and noise in (None, "gaussian") else "nlm"


def _by_components(series: Volume | Series, settings: _Settings, side: int) -> Series:
    if not isinstance(series, Series) or len(series) < _FEWEST_FRAMES:
        raise InputError(f"{series.name}: the method mppca needs a series of at least {_FEWEST_FRAMES} frames")
    if settings.noise not in (None, "gaussian"):
        raise InputError(f"the method mppca takes the noise to be Gaussian, not {settings.noise}")
    if not hasattr(side, "__index__") or not 3 <= side <= 15:
        raise InputError(f"the patch must be a whole number from 3 to 15, not {side!r}")
    require_memory(9 * series.data.size, f"{series.name}: a series of {shape_text(series.shape)} voxels")
    frames = series.planes()
    patch = mppca.patch_shape(frames.shape[1:], side)
    if math.prod(patch) < 3**3:
        raise InputError(f"{series.name}: has too few voxels for the method mppca")
    low, high = arrays.extremes(frames)
    missing = 0
    if not np.isfinite((low, high)).all():
        missing = int(np.count_nonzero(~np.isfinite(frames).all(axis=0)))
        if missing == frames[0].size:
            raise InputError(f"{series.name}: every voxel is NaN or infinite in some frame")
        _warn(f"{series.name}: voxels that are NaN or infinite in some frame are left as they are ({missing:,})")
        finite = frames[np.isfinite(frames)]
        low, high = arrays.extremes(finite)
    # A power of two keeps the squares within single precision, and changes no digit.
    unit = 2.0 ** math.frexp(max(-low, high))[1]
    threshold = mppca.Threshold(settings.sigma and (settings.sigma / unit) ** 2, settings.strength)
    restored, sigmas = mppca.mppca(frames, patch, threshold, unit, lowest=0 if low >= 0 else -np.inf)
    brightness = np.abs(np.nan_to_num(frames[:: len(frames) // 8 + 1], posinf=0, neginf=0)).mean(axis=0)
    level = settings.sigma or upper_median(sigmas[brightness >= min(brightness.mean(), brightness.max())])
    noise_map = series[0].with_planes(sigmas)
    history = Restoration("mppca", "gaussian", level, settings.sigma is None, False, missing, None, noise_map)
    return series.with_data(restored.T, history)


def _by_frames(series: Series, settings: _Settings) -> Series:
    """Restores each frame alone. In MR they share one noise level: a low one of theirs, as anatomy only raises it."""

    def measure(frame: Volume, noise: str | None) -> _Noise:
        layout = _Layout.of(frame)
        image = layout.arrange(frame.real())
        missing = ~np.isfinite(image)
        return _measure_noise(np.where(missing, 0, image), missing, frame, layout, settings._replace(noise=noise))

    some = list(series)[:: len(series) // 16 + 1]
    models = [measure(frame, settings.noise).model for frame in some]
    shared = settings._replace(noise=max(models, key=models.count))
    if shared.noise == "rician":
        levels = sorted(level for frame in some if (level := measure(frame, "rician").sigma))
        shared = shared._replace(sigma=levels[len(levels) // 4] if levels else None)
    restored = np.empty(series.shape, np.float32, order="F")
    histories = []
    for index, frame in enumerate(flow.map(lambda frame: _restore(frame, shared), series, name="frame")):
        restored[..., index] = frame.data
        histories.append(frame.history)
    worst = max(histories, key=lambda done: done.convergence.residual if done.convergence else 0)
    level = upper_median(np.array([done.sigma for done in histories]))
    missing = sum(done.missing_voxels for done in histories)
    return series.with_data(
        restored, worst._replace(sigma=level, estimated=settings.sigma is None, missing_voxels=missing)
    )


def _restore(volume: Volume, settings: _Settings) -> Volume:
    layout = _Layout.of(volume)
    image, missing = fill_missing(layout.arrange(volume.real()), volume.name)
    operator = _blur_operator(volume, layout, settings.blur, settings.kernel) if settings.deblurs else None
    noise, level, mean, has_floor = _measure_noise(image, missing, volume, layout, settings)
    method = settings.method
    convergence = None
    if level == 0:
        _warn(f"{volume.name}: no noise was found, so it is unchanged; give a sigma to smooth it regardless")
        restored = image.copy()
    else:
        scaled = lanes.empty(image.shape, np.float32)
        flow.by_rows(np.divide, image, np.float32(level), scaled)
        del image
        problem = methods.Problem(scaled, layout.spacing, noise, mean / level, has_floor, settings.strength, operator)
        restored, convergence = methods.solve(problem, method)
        flow.by_rows(np.multiply, restored, np.float32(level), restored)
    if missing is not None:
        restored[missing] = np.nan
    if convergence and not convergence.converged:
        _warn(f"{volume.name}: the solver had not converged after {convergence.steps} steps")
    missed = 0 if missing is None else int(missing.sum())
    history = Restoration(method, noise, level, settings.sigma is None, settings.deblurs, missed, convergence)
    return volume.with_data(layout.restore(restored, volume.shape), history)


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=4)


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
        return arrays.put(np.atleast_3d(data).transpose(self.axes), np.float32)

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
    image: Floats, missing: NDArray[np.bool_] | None, volume: Volume, layout: _Layout, settings: _Settings
) -> _Noise:
    noise = settings.noise
    sigma = settings.sigma
    low, high = arrays.extremes(image)
    if low < 0:
        if noise in ("rician", "poisson"):
            message = f"has values down to {low:.4g}, and {noise.title()} noise is never negative, so Gaussian is used"
            warnings.warn(f"{volume.name}: {message}", InputWarning, stacklevel=3)
        noise = "gaussian"
    if noise in (None, "rician") or sigma is None:
        known = image if missing is None else np.where(missing, np.nan, image)
        sampled = Sampled(known, is_planar(image.shape, layout.spacing), _is_coarse(volume))
        blocks = sample_blocks(sampled)
        noise = noise or choose_model(blocks, volume.modality)
    mean = float(image.mean(dtype=np.float64)) if noise == "poisson" else 1.0
    if sigma is None:
        sigma = math.sqrt(estimate_variance(blocks, noise, sampled) * mean)
    if settings.deblurs:
        sigma = max(sigma, _FAINTEST_DEBLURRED_NOISE * (high - low))
    sigma = float(sigma) if high > low and sigma > _FAINTEST_NOISE * (high - low) else 0.0
    return _Noise(noise, sigma, mean, noise == "rician" and has_noise_floor(blocks, sigma))


def _is_coarse(volume: Volume) -> bool:
    """Whether the voxels are as large as those of echo-planar scans. Without a spacing, a small matrix shows it."""
    if volume.has_spacing and not np.array_equal(volume.affine, np.eye(4)):
        return sorted(volume.spacing)[1] >= _COARSE_MM
    return max(volume.shape) <= _COARSE_MATRIX
