"""Restores one image whose noise is known, by non-local means or total variation, on a device if there is one."""

from collections.abc import Sequence
from typing import NamedTuple

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging import filters
from biolanes.imaging.passes import over_chunks
from biolanes.imaging.restoration.blurs import Blur
from biolanes.imaging.restoration.deblurring import deblur
from biolanes.imaging.restoration.kernels import likelihoods
from biolanes.imaging.restoration.nonlocal_means import nonlocal_means
from biolanes.imaging.total_variation import COPIES, NON_NEGATIVE, Convergence, TotalVariation
from biolanes.imaging.volume import Floats

# The weight of the variation, in sigmas, times the norm of the gradient, which makes it hold at any spacing.
_DENOISING_WEIGHT = {2: 2.0, 3: 1.75}  # by the number of axes
_DEBLURRING_WEIGHT = {2: 0.3, 3: 0.22}
_USUAL_CONTRAST = 12  # the standard deviation, in sigmas, of an image for which the deblurring weight is best
_BACKGROUND_CUT = {"nlm": 4.0, "tv": 6.0}  # total variation leaves more noise in the background
# The least share of a voxel that removing the bias leaves, by whether the image has the noise floor of Rice's law.
_LEAST_SIGNAL = {True: 0.04, False: 0.7}
_COPIES = {"nlm": 6, "tv": COPIES + 3, "deblurring": COPIES + 9}  # the peak memory, in copies of the image


class Problem(NamedTuple):
    """An image `[k, j, i]` in units of its noise's sigma, which for Poisson noise is that at the intensity `mean`."""

    image: Floats
    spacing: Sequence[float]  # in units of the finest
    noise: str
    mean: float
    has_floor: bool  # whether Rician noise has its floor in the background
    strength: float
    blur: Blur | None


def solve(problem: Problem, method: str) -> tuple[Floats, Convergence | None]:
    """The restored image, in the same units. Non-local means does not iterate, and has no convergence."""
    image = problem.image
    if problem.blur is None:
        return flow.offload(_denoise, problem, method, nbytes=int(_COPIES[method] * image.nbytes))
    contrast = float(image.reshape(-1)[:: 1 + 2 * (image.size >> 18)].std())
    strength = problem.strength * min(max(_USUAL_CONTRAST / max(contrast, 1), 0.2) ** 0.4, 2.5)
    weight = strength * _DEBLURRING_WEIGHT[_axes(image)]
    if problem.blur.portable:
        return flow.offload(_deblur, problem, problem.blur, weight, nbytes=int(_COPIES["deblurring"] * image.nbytes))
    flow.kept_on_cpu("so large a blurring kernel is applied by SciPy's FFT", is_fallback=True)
    return _deblur(problem, problem.blur, weight)


def _denoise(problem: Problem, method: str) -> tuple[Floats, Convergence | None]:
    problem = problem._replace(image=arrays.put(problem.image))
    restored, convergence = (_by_nonlocal_means(problem), None) if method == "nlm" else _by_variation(problem)
    if problem.noise == "rician":
        arguments = _BACKGROUND_CUT[method], _LEAST_SIGNAL[problem.has_floor], restored.reshape(-1)
        over_chunks(likelihoods.remove_rician_bias, restored.size, *arguments)
    return restored, convergence


def _deblur(problem: Problem, blur: Blur, weight: float) -> tuple[Floats, Convergence]:
    problem = problem._replace(image=arrays.put(problem.image))
    return deblur(problem.image, blur, problem.noise, problem.spacing, _edges(problem), weight, problem.mean)


def _by_nonlocal_means(problem: Problem) -> Floats:
    image = problem.image
    guide = image
    if problem.noise == "poisson":
        # Only the weights use the transformed counts, so no inverse is needed.
        guide = arrays.empty(image.shape)
        over_chunks(likelihoods.stabilise, image.size, image.reshape(-1), problem.mean, guide.reshape(-1))
    return nonlocal_means(image, guide, problem.spacing, problem.strength)


def _by_variation(problem: Problem) -> tuple[Floats, Convergence]:
    image = problem.image
    solver = TotalVariation(image.shape, problem.spacing, edges=_edges(problem))
    restored = arrays.copy_of(image)
    weight = problem.strength * _DENOISING_WEIGHT[_axes(image)] / solver.norm
    if problem.noise == "poisson":
        return restored, solver.minimise(restored, image, weight / problem.mean, term="poisson", bounds=NON_NEGATIVE)
    return restored, solver.minimise(restored, image, weight, step=0.45, tolerance=0.03)


def _edges(problem: Problem) -> Floats | None:
    """The factor on each voxel's variation.

    With one weight everywhere, Poisson's likelihood would smooth in proportion to the intensity, not to its noise.
    """
    if problem.noise != "poisson":
        return None
    edges = filters.gaussian(problem.image, [1.5 / step for step in problem.spacing])
    over_chunks(likelihoods.poisson_precision, edges.size, problem.mean, edges.reshape(-1))
    return edges


def _axes(image: Floats) -> int:
    return 3 if min(image.shape) > 1 else 2
