"""Total-variation deblurring: the primal-dual solver, with a second dual variable for the blurred data."""

import math
from collections.abc import Sequence

import numpy as np

from biolanes import flow
from biolanes.imaging import arrays
from biolanes.imaging.kernels.chunks import chunk_count, pass_seconds
from biolanes.imaging.restoration.blurs import Blur, guarded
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
        image = np.pad(data, blur.padding, "symmetric")
        data = np.pad(data, blur.padding, constant_values=np.nan)
        edges = None if edges is None else np.pad(edges, blur.padding, "symmetric")
    else:
        image = arrays.copy_of(data)
    solver = TotalVariation(image.shape, spacing, edges=edges)
    flow.by_rows(np.copyto, solver.extrapolated, image)
    dual = guarded(image.shape)
    force = arrays.zeros(image.shape)
    term = solver.data_term("linear", force, bounds=UNBOUNDED if noise == "gaussian" else NON_NEGATIVE)
    arguments = _MODELS[noise], force.ravel(), data.ravel(), mean, _DATA_SHARE / (_STEP * blur.norm**2), dual.ravel()
    launches = (
        blur.prepare(solver.extrapolated, force, False),
        flow.prepare(likelihoods.ascend_data, chunk_count(data.size), *arguments, seconds=pass_seconds(data.size)),
        blur.prepare(dual, force, True),
    )
    steps = solver.iterate(image, term, weight / solver.norm, _STEP, 1 - _DATA_SHARE)
    residual = math.inf
    with flow.progress("Deblurring") as bar:
        for done in range(_MOST_STEPS):
            for launch in launches:
                launch()
            if (residual := next(steps) * weight) <= _TOLERANCE and done >= 2:
                return image[seen], Convergence(True, done + 1, residual)
            bar.advance()
    return image[seen], Convergence(False, _MOST_STEPS, residual)
