"""Gaussian densities and weighted moments, with one step in each lane.

An item is `STEPS` steps. It takes them a block at a time, transposed so that each feature is a row.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work2, Work3
from biolanes.markov.kernels.layout import LOWEST

STEPS = 2048
BLOCK = 128


def _steps_from(first: int, steps: int) -> ln.Vector:
    """A vector of steps. Spare lanes repeat the last one."""
    return ln.minimum(ln.iota(np.int64) + first, steps - 1)


def _transpose_in(x: Array2[np.float64], first: int, rows: Array2[np.float64]) -> None:
    """rows(f, t) = x(first + t, f)."""
    width = x.shape[1]
    for t in range(0, BLOCK, ln.count()):
        at = _steps_from(first + t, len(x)) * width
        for pair in ln.rolled(0, width >> 1):
            left, right = ln.gather_rows(x, at + 2 * pair, 2)
            ln.store(rows, (2 * pair, t), left)
            ln.store(rows, (2 * pair + 1, t), right)
        if width & 1:
            ln.store(rows, (width - 1, t), ln.gather_rows(x, at + (width - 1), 1)[0])


def _transpose_out(rows: Array2[np.float64], first: int, x: Array2[np.float64]) -> None:
    width = x.shape[1]
    for t in range(0, BLOCK, ln.count()):
        at = _steps_from(first + t, len(x)) * width
        for pair in ln.rolled(0, width >> 1):
            ln.scatter_rows(x, at + 2 * pair, (ln.load(rows, (2 * pair, t)), ln.load(rows, (2 * pair + 1, t))))
        if width & 1:
            ln.scatter_rows(x, at + (width - 1), (ln.load(rows, (width - 1, t)),))


def _whitened_square(
    features: Array2[np.float64], t: int, mean: Array1[np.float64], whitening: Array2[np.float64]
) -> ln.Vector:
    square = ln.splat(0, np.float64)
    if whitening.shape[1] == 1:
        for f in ln.rolled(0, len(mean)):
            white = (ln.load(features, (f, t)) - mean[f]) * whitening[f, 0]
            square = ln.fma(white, white, square)
        return square
    for f in ln.rolled(0, len(mean)):
        white = (ln.load(features, (f, t)) - mean[f]) * whitening[f, f]
        for g in ln.rolled(0, f):
            white = ln.fma(ln.load(features, (g, t)) - mean[g], whitening[f, g], white)
        square = ln.fma(white, white, square)
    return square


def _exponentiate(rows: Array2[np.float64], first: int, log_scales: Array1[np.float64]) -> None:
    for t in range(0, BLOCK, ln.count()):
        largest = ln.splat(LOWEST, np.float64)
        for j in ln.rolled(0, len(rows)):
            largest = ln.maximum(ln.load(rows, (j, t)), largest)
        for j in ln.rolled(0, len(rows)):
            ln.store(rows, (j, t), ln.exp(ln.load(rows, (j, t)) - largest))
        ln.scatter_rows(log_scales, _steps_from(first + t, len(log_scales)), (largest,))


@ln.kernel(lanes=np.float64, unroll=2, cpu_only=True)
def exponentiate(item: int, logs: Array2[np.float64], rows: Work2[np.float64], log_scales: Array1[np.float64]) -> None:
    """logs(t, j) becomes exp(logs(t, j) - log_scales(t)), the scale being the step's largest."""
    for first in range(item * STEPS, min((item + 1) * STEPS, len(logs)), BLOCK):
        _transpose_in(logs, first, rows)
        _exponentiate(rows, first, log_scales)
        _transpose_out(rows, first, logs)


@ln.kernel(lanes=np.float64, unroll=2, cpu_only=True)
def log_densities(
    item: int,
    x: Array2[np.float64],
    means: Array2[np.float64],
    whitening: Array3[np.float64],
    constants: Array1[np.float64],
    features: Work2[np.float64],
    rows: Work2[np.float64],
    logs: Array2[np.float64],
    log_scales: Array1[np.float64],
) -> None:
    """logs(t, c) = constants(c) - |whitening(c) (x(t) - means(c))|^2 / 2.

    `whitening` is (components, features, features) and lower triangular, or (components, features, 1) for a diagonal.
    If there is room for `log_scales`, it goes on to do what `exponentiate` does.
    """
    for first in range(item * STEPS, min((item + 1) * STEPS, len(x)), BLOCK):
        _transpose_in(x, first, features)
        for c in ln.rolled(0, len(means)):
            for t in ln.rolled(0, BLOCK // ln.count()):
                square = _whitened_square(features, t * ln.count(), means[c], whitening[c])
                ln.store(rows, (c, t * ln.count()), square * -0.5 + constants[c])
        if len(log_scales):
            _exponentiate(rows, first, log_scales)
        _transpose_out(rows, first, logs)


def _add_moments(
    features: Array2[np.float64], mean: Array1[np.float64], w: Array1[np.float64], full: bool, sums: Array2[np.float64]
) -> None:
    total = ln.load(sums, 0)
    for t in range(0, BLOCK, ln.count()):
        total += ln.load(w, t)
    ln.store(sums, 0, total)
    term = 1
    for f in ln.rolled(0, len(mean)):
        linear = ln.splat(0, np.float64)
        square = linear
        for t in range(0, BLOCK, ln.count()):
            offset = ln.load(features, (f, t)) - mean[f]
            weighted = ln.load(w, t) * offset
            linear = linear + weighted
            square = ln.fma(weighted, offset, square)
        ln.store(sums, term, ln.load(sums, term) + linear)
        ln.store(sums, term + 1, ln.load(sums, term + 1) + square)
        term += 2
        for g in ln.rolled(0, f if full else 0):
            product = ln.splat(0, np.float64)
            for t in range(0, BLOCK, ln.count()):
                weighted = ln.load(w, t) * (ln.load(features, (f, t)) - mean[f])
                product = ln.fma(weighted, ln.load(features, (g, t)) - mean[g], product)
            ln.store(sums, term, ln.load(sums, term) + product)
            term += 1


@ln.kernel(lanes=np.float64, unroll=2, cpu_only=True, flush_to_zero=True)
def moments(
    item: int,
    x: Array2[np.float64],
    means: Array2[np.float64],
    weights: Array2[np.float64],
    full: bool,
    features: Work2[np.float64],
    rows: Work2[np.float64],
    sums: Work3[np.float64],
    out: Array3[np.float64],
) -> None:
    """out(item, c) holds the sums over the item's steps of w = weights(t, c), and with d = x(t) - means(c), for each
    feature f in turn, of w d(f), of w d(f) d(f) and, if `full`, of w d(f) d(g) for each g < f.

    A single row of weights serves all the steps.
    """
    components, terms, _ = sums.shape
    for c in range(components):
        for term in range(terms):
            ln.store(sums, (c, term), ln.splat(0, np.float64))
    for first in range(item * STEPS, min((item + 1) * STEPS, len(x)), BLOCK):
        _transpose_in(x, first, features)
        _transpose_in(weights, first, rows)
        for c in ln.rolled(0, components):
            for t in ln.rolled(len(x) - first, BLOCK):
                rows[c, t] = 0
            _add_moments(features, means[c], rows[c], full, sums[c])
    for c in range(components):
        for term in range(terms):
            out[item, c, term] = ln.total(ln.load(sums, (c, term)))
