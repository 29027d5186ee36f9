"""Compressed sensing: minimises |A x - k|^2 / 2 plus a penalty, or over the images of few wavelets.

The image's smooth phase has been moved into the coil maps, so what is sought is nearly real. The penalties treat the
two parts apart, and are harder on the imaginary one: that lets each sample also speak for its mirror image in k-space.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from biolanes import lanes
from biolanes.imaging.mri.encoding import Encoding
from biolanes.imaging.mri.sampling import Complex
from biolanes.imaging.mri.wavelets import Wavelets
from biolanes.imaging.solvers import sparse
from biolanes.imaging.solvers.proximal import SETTLED, Curvature, Loop, Momentum, Variation, afresh, flat
from biolanes.imaging.total_variation import Convergence, TotalVariation

# The weight is a share of the noise, a larger one as the noise grows, plus a floor.
_PER_NOISE_OF_ONE_COIL = 0.16
_PER_NOISE_OF_COILS = 0.12
_USUAL_NOISE = 0.02
_NOISE_POWER = 0.55
_FLOOR, _FIRST_WEIGHT = 0.0003, 0.02  # of the typical magnitude, as _USUAL_NOISE is
_DETAIL_POWER = 0.55
_FALLING = 0.6  # the share of the iterations over which the weight falls
_IMAGINARY, _WAVELET, _WAVELET_IN_3D, _THIRD_AXIS, _BEND_LIMIT = 1.4, 1.5, 1.0, 0.8, 15  # times the weight
_BEND_SHARE = 0.6
_TV_STEPS, _TV_STEP, _MOST_MOMENTUM = 4, 0.25, 0.85  # with fewer steps or more momentum, the two resonate
_SHRUNK_MOMENTS, _KEPT_MOMENTS = 2, 4  # of the wavelets: without shifts, smoother ones do better
_NEARLY_SPARSE = {"iht": 0.002, "cosamp": SETTLED}  # tolerances for a real image: going on would only fit its noise
_KEPT_PER_SAMPLE = 0.3  # wavelets, in IHT and CoSaMP


class Outcome(NamedTuple):
    image: Complex
    weight: float | None
    convergence: Convergence


Shrink = Callable[[Complex, float], None]
"""A penalty's proximal step at a weight, in place. What it keeps from call to call is bound by `partial`."""


def variation_step(image: Complex, spacing: tuple[float, ...]) -> Shrink:
    shape = (*image.shape, 2)
    edges = np.array([1, _IMAGINARY], np.float32)
    variation = Variation(TotalVariation(shape, (*spacing, math.inf), edges=edges))
    curvature = Curvature(image, [axis for axis, step in enumerate(spacing) if step < 2])
    factor = _THIRD_AXIS if image.ndim == 3 else 1

    def shrink(variation: Variation, image: Complex, weight: float) -> None:
        curvature.reduce(image, _BEND_LIMIT * weight, _BEND_SHARE)
        variation.reduce(flat(image).reshape(shape), weight * factor, _TV_STEPS, step=_TV_STEP)

    return partial(shrink, variation)


def wavelet_step(image: Complex, spacing: tuple[float, ...]) -> Shrink:
    """The blocks of the basis are shifted each time, or their edges would show."""
    wavelets = Wavelets(image.shape, _SHRUNK_MOMENTS)
    random = np.random.default_rng(0)
    factor = _WAVELET_IN_3D if image.ndim == 3 else _WAVELET
    limits = np.tile(np.array([factor, factor * _IMAGINARY], np.float32), wavelets.padded[-1])

    def shrink(random: "np.random.Generator", image: Complex, weight: float) -> None:
        shift = random.integers(wavelets.block, size=image.ndim)
        coefficients = wavelets.analyse(image, shift)
        limit = limits * np.float32(weight)
        parts = coefficients.view(np.float32)
        np.maximum(np.minimum(parts, limit, out=parts), -limit, out=parts)
        coefficients[wavelets.coarse(shift)] = 0
        image -= wavelets.synthesise(coefficients, shift)  # what a soft threshold takes off the details

    return partial(shrink, random)


def regularised(
    encoding: Encoding,
    shrink: Shrink,
    strength: float,
    iterations: int,
    advance: Callable[[], None],
    loop: Loop = afresh,
) -> Outcome:
    """FISTA. The weight starts high, which fills in k-space quickly, and falls to what the noise calls for."""
    image = lanes.empty(encoding.shape, np.complex64)
    image[...] = encoding.adjoint
    magnitudes = np.abs(image)
    typical = float(np.square(magnitudes).sum() / (magnitudes.sum() or 1)) or 1.0
    momentum = Momentum(image, most=_MOST_MOMENTUM)
    weight = 0.0
    latest = {"noise": 0.0}
    per_noise = _PER_NOISE_OF_ONE_COIL if len(encoding.maps) == 1 else _PER_NOISE_OF_COILS
    falling = round(_FALLING * iterations)
    for done in loop(iterations, image, momentum, shrink, latest):
        image -= encoding.normal(image)
        image += encoding.adjoint
        if not done or (done <= falling and (falling - done) % 4 == 0):
            noise = encoding.noise(momentum.last, image)
            # Where the edge of k-space is mostly signal, some of what looks like noise is aliasing of fine detail.
            latest["noise"] = noise * (noise / (encoding.noise_ceiling or 1)) ** _DETAIL_POWER
        noise = latest["noise"]
        wanted = strength * (per_noise * noise * (noise / (_USUAL_NOISE * typical)) ** _NOISE_POWER + _FLOOR * typical)
        if wanted:
            weight = wanted * max(_FIRST_WEIGHT * typical / wanted, 1) ** max(1 - done / max(falling, 1), 0)
            shrink(image, weight)
        momentum.advance(image)
        advance()
    return Outcome(momentum.last, weight, momentum.convergence())


def greedy(
    encoding: Encoding, method: str, sparsity: int | None, iterations: int, advance: Callable[[], None]
) -> Outcome:
    wavelets = Wavelets(encoding.shape, _KEPT_MOMENTS)
    correlation = wavelets.analyse(encoding.adjoint).ravel()

    def normal(coefficients: Complex) -> Complex:
        return wavelets.analyse(encoding.normal(wavelets.synthesise(coefficients))).ravel()

    count = sparsity or max(round(_KEPT_PER_SAMPLE * encoding.samples * min(len(encoding.maps), 2)), 1)
    tolerance = 1e-5 if sparsity else _NEARLY_SPARSE[method]
    problem = sparse.Problem(normal, correlation, min(count, len(correlation)), iterations, tolerance, 4, advance)
    coefficients, outcome = (sparse.threshold_iteratively if method == "iht" else sparse.pursue)(
        problem, 0 * correlation
    )
    return Outcome(
        wavelets.synthesise(coefficients),
        None,
        outcome._replace(converged=outcome.converged or outcome.residual < SETTLED),
    )
