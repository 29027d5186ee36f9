"""What the noise models do to each voxel. Intensities are in units of the noise's sigma."""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.runs import RUN, put, take
from biolanes.lanes import Array1, Vector

GAUSSIAN, RICIAN, POISSON = range(3)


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
    """q <- prox of the conjugate of the data term, at q + step blurred.

    The terms are (b - f)^2 / 2; the same with f I1(b f) / I0(b f) for f, which has the slope of the Rician negative
    log-likelihood; and mean (b - f log b), which at the mean intensity curves as the others do. Where f is
    NaN, there is no term.
    """
    for at in range(item * RUN, min((item + 1) * RUN, len(data)), ln.count()):
        b = take(blurred, at)
        f = take(data, at)
        moved = take(dual, at) + step * b
        if model == POISSON:
            slack = moved - mean
            moved = (moved + mean - ln.sqrt(slack * slack + f * (np.float32(4) * step * mean))) * 0.5
        else:
            if model == RICIAN:
                f *= bessel_ratio(ln.maximum(b, 0) * f)
            moved = (moved - step * f) / (np.float32(1) + step)
        put(dual, at, ln.select(f == f, moved, 0.0))


@ln.kernel(lanes=np.float32)
def remove_rician_bias(item: int, cut: np.float32, image: Array1[np.float32]) -> None:
    """From the mean m of a magnitude to its signal a: a^2 = m^2 - 1 - cut / m^4, or 0 where that is negative.

    With a cut of 4 to 8, this is within 0.04 of the exact inverse from a = 2 up. Below that it leans to 0: the exact
    inverse is so steep there that it would turn what noise is left in the background into signal.
    """
    for at in range(item * RUN, min((item + 1) * RUN, len(image)), ln.count()):
        mean = take(image, at)
        square = ln.maximum(mean * mean, 1)
        put(image, at, ln.sqrt(ln.maximum(square - 1 - cut / (square * square), 0)))
