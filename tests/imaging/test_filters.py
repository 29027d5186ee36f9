import numpy as np
import pytest
from scipy import ndimage

from biolanes.imaging import filters


@pytest.mark.parametrize("shape", [(5, 7, 3), (1, 40, 33), (4, 300, 70), (37, 65), (1, 1), (2, 3, 9, 31)])
def test_a_gaussian_is_scipys(target, shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    sigmas = (0, 1.5, 2, 0.8)[-len(shape) :]
    expected = ndimage.gaussian_filter(image, sigmas, truncate=3)
    np.testing.assert_allclose(filters.gaussian(image, sigmas), expected, atol=1e-6)


def test_lopsided_weights_correlate(any_target):
    image = np.random.default_rng(1).random((2, 3, 35), np.float32)
    weights = [[1, 2, 4], [1, 0, -1, 3, 2], [0.5, 0, 2]]
    expected = image
    for axis, row in enumerate(weights):
        expected = ndimage.correlate1d(expected, row, axis)
    np.testing.assert_allclose(filters.separable(image, weights), expected, atol=1e-4)


def test_an_image_can_be_filtered_in_place():
    image = np.random.default_rng(2).random((9, 10, 11), np.float32)
    expected = filters.gaussian(image, 1)
    np.testing.assert_array_equal(filters.gaussian(image, 1, out=image), expected)
