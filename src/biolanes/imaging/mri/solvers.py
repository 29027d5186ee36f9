"""Compressed sensing: minimises |A x - k|^2 / 2 plus a penalty, or among the images with few wavelet coefficients.

The image's smooth phase has been moved into the coil maps, so the image is nearly real. The penalties treat its two
parts separately, and weigh more on the imaginary one. As in partial Fourier imaging, each sample then also constrains
its mirror image in k-space.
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
from biolanes.imaging.passes import flat_floats
from biolanes.imaging.solvers import sparse
from biolanes.imaging.solvers.iteration import Loop, plain_loop
from biolanes.imaging.solvers.proximal import (
    CONVERGED_CHANGE,
    CurvaturePenalty,
    Momentum,
    VariationPenalty,
)
from biolanes.imaging.total_variation import Convergence, TotalVariation

# The weight is a share of the noise, a larger one as the noise grows, plus a floor.
_PER_NOISE_OF_ONE_COIL = 0.16
_PER_NOISE_OF_COILS = 0.12
_USUAL_NOISE = 0.02
_NOISE_POWER = 0.55
_LEAST_WEIGHT = 0.0003  # this, the next and _USUAL_NOISE are shares of the typical magnitude
_FIRST_WEIGHT = 0.02
_DETAIL_POWER = 0.55
_SETTLED = 0.002  # the share of its norm by which the last image may differ from the mean
_JITTER = 3  # and this many times the weight more, as the penalty's inexact steps keep it trembling
_FALLING = 0.6  # the share of the iterations over which the weight falls

# These are factors on the weight.
_IMAGINARY = 1.4
_WAVELET = 1.5
_WAVELET_IN_3D = 1.0
_TV_IN_3D = 0.8
_CURVATURE_LIMIT = 15

# With fewer steps of total variation or more momentum, the inner and the outer iteration oscillate.
_TV_STEPS = 4
_TV_STEP = 0.25
_MOST_MOMENTUM = 0.85
_CURVATURE_STEP = 0.6
# The step down the gradient. With the momentum m, those below (2 + 2 m) / (1 + 2 m) are stable, which is 1.37. A heavy
# penalty needs no long step, and its inexact proximal steps would keep the image trembling.
_STEPS = (0.6, 1.3)
_STEADY_WEIGHT = 0.005  # the most for a step of 1, as a share of the typical magnitude

# The wavelets' vanishing moments. The greedy methods don't shift the basis, and do better with smoother wavelets.
_SHRINKAGE_MOMENTS = 2
_GREEDY_MOMENTS = 4

_TOLERANCES = {"iht": 0.002, "cosamp": CONVERGED_CHANGE}  # on a real scan, going on would only fit the noise
_KEPT_PER_SAMPLE = 0.3  # the default sparsity, for each sample of k-space


class Solution(NamedTuple):
    image: Complex
    weight: float | None
    convergence: Convergence


ProximalStep = Callable[[Complex, float], None]
"""A penalty's proximal step at a weight, in place. Its state is bound by `partial`, where a checkpoint finds it."""


def variation_step(image: Complex, spacing: tuple[float, ...]) -> ProximalStep:
    """The proximal step of total variation, after a gradient step on the curvature."""
    shape = (*image.shape, 2)
    edges = np.array([1, _IMAGINARY], np.float32)
    variation = VariationPenalty(TotalVariation(shape, (*spacing, math.inf), edges=edges))
    curvature = CurvaturePenalty(image, [axis for axis, step in enumerate(spacing) if step < 2])
    factor = _TV_IN_3D if image.ndim == 3 else 1

    def shrink(variation: VariationPenalty, image: Complex, weight: float) -> None:
        curvature.reduce(image, _CURVATURE_LIMIT * weight, _CURVATURE_STEP)
        variation.reduce(flat_floats(image).reshape(shape), weight * factor, _TV_STEPS, step=_TV_STEP)

    return partial(shrink, variation)


def wavelet_step(image: Complex, spacing: tuple[float, ...]) -> ProximalStep:
    """Soft thresholding of wavelet details. The basis is shifted at random each time, to hide its blocks."""
    wavelets = Wavelets(image.shape, _SHRINKAGE_MOMENTS)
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


class Schedule(NamedTuple):
    """How long to iterate."""

    iterations: int
    averaged: float = 0.0  # the result is the mean of this share of them, which evens out a penalty that varies
    longer: int = 0  # the iterations of a second descent of the weight, if the first leaves the image still moving


def regularised(
    encoding: Encoding,
    shrink: ProximalStep,
    strength: float,
    schedule: Schedule,
    advance: Callable[[], None],
    loop: Loop = plain_loop,
) -> Solution:
    """Solves by FISTA (Beck and Teboulle, 2009).

    The weight starts high, which fills in k-space quickly, and falls to what the noise calls for.
    """
    image = lanes.empty(encoding.shape, np.complex64)
    image[...] = encoding.adjoint
    magnitudes = np.abs(image)
    typical = float(np.square(magnitudes).sum() / (magnitudes.sum() or 1)) or 1.0
    momentum = Momentum(image, most=_MOST_MOMENTUM)
    latest = {"weight": 0.0}
    first = schedule.iterations
    stretch = max(round(schedule.averaged * first), 1)
    mean = np.zeros_like(image)
    for total in loop(first + schedule.longer, image, momentum, shrink, latest, mean):
        done, iterations = (total, first) if total < first else (total - first, schedule.longer)
        falling = round(_FALLING * iterations)
        gradient = encoding.normal(image)
        gradient -= encoding.adjoint
        if not done or (done <= falling and (falling - done) % 4 == 0):
            latest["weight"] = strength * _weight_for(encoding, encoding.noise(image, gradient), typical)
        wanted = latest["weight"]
        step = float(np.clip(_STEADY_WEIGHT * typical / (wanted or 1e-30), *_STEPS))
        gradient *= np.float32(step)
        image -= gradient
        if wanted:
            excess = max(_FIRST_WEIGHT * typical / wanted, 1) ** max(1 - done / max(falling, 1), 0)
            shrink(image, step * wanted * excess)
        if (count := done + 1 - (iterations - stretch)) > 0:
            mean += (image - mean) / np.float32(count)
        momentum.advance(image)
        if total < first:
            advance()
        if schedule.longer and total == first - 1:
            drift = np.linalg.norm(momentum.last - mean) / (np.linalg.norm(mean) or 1)
            if drift < _SETTLED + _JITTER * wanted / typical:
                break
    return Solution(mean, latest["weight"], momentum.convergence())


def _weight_for(encoding: Encoding, noise: float, typical: float) -> float:
    # Where the edge of k-space is mostly signal, some of what looks like noise is aliasing of fine detail.
    noise *= (noise / (encoding.noise_ceiling or 1)) ** _DETAIL_POWER
    per_noise = _PER_NOISE_OF_ONE_COIL if len(encoding.maps) == 1 else _PER_NOISE_OF_COILS
    return per_noise * noise * (noise / (_USUAL_NOISE * typical)) ** _NOISE_POWER + _LEAST_WEIGHT * typical


def greedy(
    encoding: Encoding, method: str, sparsity: int | None, iterations: int, advance: Callable[[], None]
) -> Solution:
    """Solves for a sparse set of wavelet coefficients, by "iht" or "cosamp"."""
    wavelets = Wavelets(encoding.shape, _GREEDY_MOMENTS)
    correlation = wavelets.analyse(encoding.adjoint).ravel()

    def normal(coefficients: Complex) -> Complex:
        return wavelets.analyse(encoding.normal(wavelets.synthesise(coefficients))).ravel()

    count = sparsity or max(round(_KEPT_PER_SAMPLE * encoding.samples * min(len(encoding.maps), 2)), 1)
    tolerance = 1e-5 if sparsity else _TOLERANCES[method]
    problem = sparse.Problem(normal, correlation, min(count, len(correlation)), iterations, tolerance, 4, advance)
    solve = sparse.solve_iht if method == "iht" else sparse.solve_cosamp
    coefficients, outcome = solve(problem, 0 * correlation)
    return Solution(
        wavelets.synthesise(coefficients),
        None,
        outcome._replace(converged=outcome.converged or outcome.residual < CONVERGED_CHANGE),
    )
