import numpy as np
import pytest
from scipy import ndimage

from biolanes import flow
from biolanes.imaging.solvers.proximal import CurvaturePenalty, Momentum, VariationPenalty
from biolanes.imaging.total_variation import TotalVariation


def images(count, shape=(9, 11, 3)):
    return np.random.default_rng(0).normal(size=(count, *shape)).astype(np.float32)


def test_curvature_steps_down_the_huber_norm_of_the_laplacian(any_target):
    image = np.pad(images(1)[0], ((2, 2), (2, 2), (0, 0)))
    expected = image - 0.5 / 64 * ndimage.laplace(ndimage.laplace(image, axes=(0, 1)).clip(-2, 2), axes=(0, 1))
    with flow.Runtime(1):
        CurvaturePenalty(image, (0, 1)).reduce(image, 2, 0.5)
    np.testing.assert_allclose(image, expected, atol=1e-6)


@pytest.mark.parametrize("keep", [0, 0.5])
def test_momentum_extrapolates_and_measures_the_change(any_target, keep):
    first, second = np.abs(images(2))
    momentum, image = Momentum(first, keep, most=0.2), second.copy()
    with flow.Runtime(1):
        momentum.advance(first.copy())
        momentum.advance(image)
    expected = second + 0.2 * (second - first)
    np.testing.assert_allclose(image, np.maximum(expected, keep * second) if keep else expected, atol=1e-6)
    assert momentum.convergence() == (False, 2, pytest.approx(np.linalg.norm(second - first) / np.linalg.norm(second)))


def test_repeated_short_steps_reach_the_exact_minimum(any_target):
    (target,) = images(1, (5, 7))
    variation, expected = VariationPenalty(TotalVariation(target.shape)), target.copy()
    with flow.Runtime(1):
        TotalVariation(target.shape).minimise(expected, target, 0.2, steps=80, tolerance=0)
        for _ in range(20):
            variation.reduce(image := target.copy(), 0.2, 4)
    np.testing.assert_allclose(image, expected, atol=2e-3)
