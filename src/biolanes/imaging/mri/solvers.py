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
from biolanes.imaging.solvers import sparse
from biolanes.imaging.solvers.iteration import Loop, plain_loop
from biolanes.imaging.solvers.proximal import (
    CONVERGED_CHANGE,
    CurvaturePenalty,
    Momentum,
    VariationPenalty,
    flat_floats,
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


def regularised(
    encoding: Encoding,
    shrink: ProximalStep,
    strength: float,
    iterations: int,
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
        wanted = strength * (
            per_noise * noise * (noise / (_USUAL_NOISE * typical)) ** _NOISE_POWER + _LEAST_WEIGHT * typical
        )
        if wanted:
            weight = wanted * max(_FIRST_WEIGHT * typical / wanted, 1) ** max(1 - done / max(falling, 1), 0)
            shrink(image, weight)
        momentum.advance(image)
        advance()
    return Solution(momentum.last, weight, momentum.convergence())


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
