import numpy as np
import pytest
from scipy import ndimage, special, stats

from biolanes.imaging.deblurring import KernelBlur
from biolanes.imaging.kernels import likelihoods


@pytest.mark.parametrize("size", [(3, 5, 3), (1, 4, 2), (6, 1, 7)])
def test_a_kernel_convolves_as_scipy_does_and_has_its_adjoint(size):
    random = np.random.default_rng(0)
    kernel = random.random(size) ** 4
    kernel /= kernel.sum()
    x, y, forward, back = random.standard_normal((4, 6, 9, 11), np.float32)
    blur = KernelBlur(kernel, x.shape)
    blur.apply(x, forward)
    blur.adjoint(y, back)
    np.testing.assert_allclose(forward, ndimage.convolve(x, kernel), atol=1e-5)
    assert np.vdot(forward, y) == pytest.approx(np.vdot(x, back), abs=1e-4)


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
    likelihoods.remove_rician_bias(1, cut, means)
    np.testing.assert_allclose(means, signals, atol=0.04)
