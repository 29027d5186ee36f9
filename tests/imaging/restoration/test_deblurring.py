import math

import numpy as np
import pytest
from scipy import ndimage, special, stats

from biolanes.imaging.kernels import separable
from biolanes.imaging.restoration import blurs
from biolanes.imaging.restoration.kernels import likelihoods


@pytest.mark.parametrize("size", [(3, 5, 3), (1, 4, 2), (6, 1, 7)])
@pytest.mark.parametrize("method", ["rows", "taps", "fft"])
def test_a_kernel_convolves_as_scipy_does_and_has_its_adjoint(size, method, monkeypatch):
    random, shape = np.random.default_rng(0), (6, 9, 31)
    kernel = math.prod(np.ix_(*map(random.random, size))) if method == "rows" else 0.2 + random.random(size) ** 4
    kernel /= kernel.sum()
    monkeypatch.setattr(blurs, "_MOST_TAPS", 100 * (method == "taps"))
    monkeypatch.setattr(blurs, "_NEARLY_SEPARABLE", 0)
    blur, (x, y) = blurs.KernelBlur(kernel, shape), random.standard_normal((2, *shape), np.float32)
    padded = np.pad(x, blur.padding, "symmetric")
    seen = np.pad(np.ones(shape, bool), blur.padding)
    back = np.zeros(padded.shape, np.float32)
    launches = blur.prepare(padded, back)
    launches.forward()
    forward = back.copy()
    launches.dual[seen] = y.ravel()
    launches.adjoint()
    assert blur.method == method
    np.testing.assert_allclose(forward[seen], ndimage.convolve(x, kernel).ravel(), atol=1e-5)
    assert np.vdot(forward[seen], y) == pytest.approx(np.vdot(padded, back), abs=1e-4)


def test_taps_are_added_on_every_target(any_target):
    source, out = np.random.default_rng(0).random(305, np.float32), np.empty(300, np.float32)
    separable.add_taps(1, source, np.array([0, 5]), np.float32([1, 2]), out)
    np.testing.assert_allclose(out, source[:-5] + 2 * source[5:], atol=1e-6)


def test_the_dual_step_solves_its_equation(any_target):
    """q is the data term's slope at the point b that q + step b = q_old + step blurred gives."""
    blurred, data, old = np.random.default_rng(1).uniform(0.1, 4, (3, 37)).astype(np.float32)
    ratio = special.i1e(blurred * data) / special.i0e(blurred * data)
    slopes = {
        likelihoods.GAUSSIAN: lambda b: b - data,
        likelihoods.RICIAN: lambda b: b - data * ratio,
        likelihoods.POISSON: lambda b: 2 * (1 - data / b),
    }
    for model, slope in slopes.items():
        dual = old.copy()
        likelihoods.ascend_data(1, model, blurred, data, 2.0, 0.4, dual)
        np.testing.assert_allclose(dual, slope(blurred + (old - dual) / 0.4), atol=0.01)


@pytest.mark.parametrize("cut", [4, 8])
def test_the_rician_bias_is_removed(any_target, cut):
    signals = np.array([0, 2, 2.5, 3, 5, 10, 20])
    means = stats.rice(signals).mean().astype(np.float32)
    likelihoods.remove_rician_bias(1, cut, 0, means)
    np.testing.assert_allclose(means, signals, atol=0.04)
