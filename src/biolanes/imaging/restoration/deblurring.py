"""Total-variation deblurring: the primal-dual solver, with a second dual variable for the blurred data."""

import math
from collections.abc import Sequence

import numpy as np

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging.passes import padded, prepare_over_chunks
from biolanes.imaging.restoration.blurs import Blur
from biolanes.imaging.restoration.kernels import likelihoods
from biolanes.imaging.total_variation import NON_NEGATIVE, UNBOUNDED, Convergence, TotalVariation
from biolanes.imaging.volume import Floats

_MODELS = {"gaussian": likelihoods.GAUSSIAN, "rician": likelihoods.RICIAN, "poisson": likelihoods.POISSON}
# A long primal step with a short dual one gives the iteration momentum, which is what sharpens fine detail quickly.
_STEP = 2.0
_DATA_SHARE = 0.8  # the data term's share of the steps that convergence allows; the variation has the rest
_MOST_STEPS = 500
_TOLERANCE = 0.015  # sigmas: the root mean square of the force that is left on a voxel


def deblur(
    data: Floats, blur: Blur, noise: str, spacing: Sequence[float], edges: Floats | None, weight: float, mean: float
) -> tuple[Floats, Convergence]:
    """Minimises the noise's negative log-likelihood of `blur(u)`, plus the total variation of u.

    The variation is weighted by `edges`, and by `weight` over the norm of the gradient. `data` is in units of the
    noise's sigma, which for Poisson noise is the sigma at the intensity `mean`.
    """
    seen = tuple(slice(before, before + size) for (before, _), size in zip(blur.padding, data.shape, strict=True))
    if np.any(blur.padding):
        image = padded(data, blur.padding, "symmetric")
        data = arrays.full(image.shape, math.nan)
        arrays.assign(data[seen], image[seen])
        edges = None if edges is None else padded(edges, blur.padding, "symmetric")
    else:
        image = arrays.copy_of(data)
    solver = TotalVariation(image.shape, spacing, edges=edges)
    arrays.assign(solver.extrapolated, image)
    force = arrays.zeros(image.shape)
    term = solver.data_term("linear", force, bounds=UNBOUNDED if noise == "gaussian" else NON_NEGATIVE)
    forward, adjoint, dual = blur.prepare(solver.extrapolated, force)
    arguments = force.reshape(-1), data.reshape(-1), mean, _DATA_SHARE / (_STEP * blur.norm**2), dual.reshape(-1)
    ascend = prepare_over_chunks(likelihoods.ascend_data, data.size, _MODELS[noise], *arguments)
    steps = solver.iterate(image, term, weight / solver.norm, _STEP, 1 - _DATA_SHARE)
    residual = math.inf
    with flow.progress("Deblurring") as bar:
        for done in range(_MOST_STEPS):
            forward()
            ascend()
            adjoint()
            next(steps)
            if (residual := solver.residual() * weight) <= _TOLERANCE and done >= 2:
                return image[seen], Convergence(True, done + 1, residual)
            bar.advance()
    return image[seen], Convergence(False, _MOST_STEPS, residual)
