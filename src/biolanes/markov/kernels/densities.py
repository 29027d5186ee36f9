"""Gaussian densities and weighted moments, with one step in each lane. An item is `STEPS` steps."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work2, Work3

STEPS = 1024


def _steps_from(first: int, x: Array2[np.float64], features: Array2[np.float64]) -> ln.Vector:
    """Fills `features` with a vector of steps, and returns their numbers. Spare lanes repeat the last step."""
    steps = ln.minimum(ln.iota(np.int64) + first, len(x) - 1)
    for f in ln.rolled(0, x.shape[1]):
        ln.store(features, f, ln.gather_rows(x, steps * x.shape[1] + f, 1)[0])
    return steps


@ln.kernel(lanes=np.float64, unroll=2, cpu_only=True)
def log_densities(
    item: int,
    x: Array2[np.float64],
    means: Array2[np.float64],
    whitening: Array3[np.float64],
    constants: Array1[np.float64],
    features: Work2[np.float64],
    logs: Array2[np.float64],
) -> None:
    """logs(t, c) = constants(c) - |whitening(c) (x(t) - means(c))|^2 / 2.

    `whitening` is (components, features, features) and lower triangular, or (components, features, 1) for a diagonal.
    """
    components, size, width = whitening.shape
    for first in range(item * STEPS, min((item + 1) * STEPS, len(x)), ln.count()):
        steps = _steps_from(first, x, features)
        for c in ln.rolled(0, components):
            square = ln.splat(0, np.float64)
            for f in ln.rolled(0, size):
                white = (ln.load(features, f) - means[c, f]) * whitening[c, f, min(f, width - 1)]
                for g in ln.rolled(0, f if width > 1 else 0):
                    white = ln.fma(ln.load(features, g) - means[c, g], whitening[c, f, g], white)
                square = ln.fma(white, white, square)
            ln.scatter_rows(logs, steps * components + c, (square * -0.5 + constants[c],))


@ln.kernel(lanes=np.float64, unroll=2, cpu_only=True, flush_to_zero=True)
def moments(
    item: int,
    x: Array2[np.float64],
    means: Array2[np.float64],
    weights: Array2[np.float64],
    full: bool,
    features: Work2[np.float64],
    sums: Work3[np.float64],
    out: Array3[np.float64],
) -> None:
    """out(item, c) holds the sums over the item's steps of w = weights(t, c), and with d = x(t) - means(c), for each
    feature f in turn, of w d(f), of w d(f) d(f) and, if `full`, of w d(f) d(g) for each g < f."""
    components, size = means.shape
    for c in range(components):
        for term in range(sums.shape[1]):
            ln.store(sums, (c, term), ln.splat(0, np.float64))
    for first in range(item * STEPS, min((item + 1) * STEPS, len(x)), ln.count()):
        steps = _steps_from(first, x, features)
        is_step = ln.iota(np.int64) < len(x) - first
        for c in ln.rolled(0, components):
            own = sums[c]
            weight = ln.select(is_step, ln.gather_rows(weights, steps * components + c, 1)[0], 0.0)
            ln.store(own, 0, ln.load(own, 0) + weight)
            term = 1
            for f in ln.rolled(0, size):
                offset = ln.load(features, f) - means[c, f]
                weighted = weight * offset
                ln.store(own, term, ln.load(own, term) + weighted)
                ln.store(own, term + 1, ln.fma(weighted, offset, ln.load(own, term + 1)))
                term += 2
                for g in ln.rolled(0, f if full else 0):
                    ln.store(own, term, ln.fma(weighted, ln.load(features, g) - means[c, g], ln.load(own, term)))
                    term += 1
    for c in range(components):
        for term in range(sums.shape[1]):
            out[item, c, term] = ln.total(ln.load(sums, (c, term)))
