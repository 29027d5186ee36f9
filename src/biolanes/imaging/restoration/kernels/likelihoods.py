"""The pointwise steps that depend on the noise model. Intensities are in units of the noise's sigma."""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import CHUNK, load_masked, store_masked
from biolanes.lanes import Array1, Vector

# The noise models.
GAUSSIAN = 0
RICIAN = 1
POISSON = 2


def bessel_ratio(x: Vector) -> Vector:
    """I1(x) / I0(x) for x >= 0, within 0.002. The form is exact at both ends."""
    square = x * x
    return x / (0.5 + ln.sqrt(square + 0.75 + 1.5 / (1 + 0.2 * square)))


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def ascend_data(
    item: int,
    model: int,
    blurred: Array1[np.float32],
    data: Array1[np.float32],
    mean: np.float32,
    step: np.float32,
    dual: Array1[np.float32],
) -> None:
    """q <- the proximal map of the data term's conjugate, at q + step * blurred.

    For a blurred image b and data f, the data term is

        Gaussian   (b - f)^2 / 2
        Rician     the same with f I1(b f) / I0(b f) for f, which has the slope of the negative log-likelihood
        Poisson    mean (b - f log b), which at the mean intensity has the curvature of the others

    Where f is NaN, there is no term.
    """
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(data)), ln.count()):
        b = load_masked(blurred, at)
        f = load_masked(data, at)
        moved = load_masked(dual, at) + step * b
        if model == POISSON:
            slack = moved - mean
            moved = (moved + mean - ln.sqrt(slack * slack + f * (np.float32(4) * step * mean))) * 0.5
        else:
            if model == RICIAN:
                f *= bessel_ratio(ln.maximum(b, 0) * f)
            moved = (moved - step * f) / (np.float32(1) + step)
        store_masked(dual, at, ln.select(f == f, moved, 0.0))


@ln.kernel(lanes=np.float32)
def remove_rician_bias(item: int, cut: np.float32, least: np.float32, image: Array1[np.float32]) -> None:
    """Replaces the mean m of a magnitude with its signal a, by a^2 = max(m^2 - 1 - cut / m^4, (least m)^2).

    With a cut of 4 to 8, this is within 0.04 of the exact inverse from a = 2 up. Below that it leans to 0: the exact
    inverse is so steep there that it would turn what noise is left in the background into signal.
    """
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(image)), ln.count()):
        mean = load_masked(image, at)
        square = ln.maximum(mean * mean, 1)
        store_masked(image, at, ln.maximum(ln.sqrt(ln.maximum(square - 1 - cut / (square * square), 0)), mean * least))


@ln.kernel(lanes=np.float32)
def stabilise(item: int, counts: Array1[np.float32], mean: np.float32, out: Array1[np.float32]) -> None:
    """Anscombe's transform, 2 sqrt(mean counts + 3 / 8), which gives Poisson noise a variance of 1."""
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(counts)), ln.count()):
        store_masked(out, at, ln.sqrt(load_masked(counts, at) * mean + 0.375) * 2)


@ln.kernel(lanes=np.float32)
def poisson_precision(item: int, mean: np.float32, image: Array1[np.float32]) -> None:
    """Replaces each intensity with 1 / the sigma of Poisson noise there. Half a count keeps it finite."""
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(image)), ln.count()):
        store_masked(image, at, ln.sqrt(mean / (load_masked(image, at) + np.float32(0.5) / mean)))
