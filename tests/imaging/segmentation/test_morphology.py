import numpy as np
import pytest
from scipy import ndimage

from biolanes.imaging.segmentation import morphology

SHAPES = [(1, 1, 1), (5, 1, 1), (1, 9, 7), (63, 5, 3), (64, 6, 1), (65, 4, 5), (128, 3, 4), (131, 1, 9), (12, 13, 14)]


@pytest.fixture(params=SHAPES, ids=str)
def masks(request):
    random = np.random.default_rng(0)
    return [random.random(request.param) < share for share in (0, 0.05, 0.3, 0.6, 0.85, 1)]


def test_dilation_erosion_and_bounds(masks):
    for mask in masks:
        np.testing.assert_array_equal(morphology.dilated(mask, 2), ndimage.binary_dilation(mask, iterations=2))
        np.testing.assert_array_equal(morphology.eroded(mask), ndimage.binary_erosion(mask, border_value=1))
        for box in ndimage.find_objects(mask.view(np.uint8)):
            assert box == tuple(map(slice, *morphology.bounds(mask)))


@pytest.mark.parametrize("corners", [False, True])
def test_pieces_are_scipys(masks, corners):
    for mask in masks:
        labels, count = ndimage.label(mask.T, np.ones((3, 3, 3)) if corners else None)
        pieces, odd = morphology.Pieces(mask, corners=corners), np.arange(count) % 2 == 0
        np.testing.assert_array_equal(pieces.mask(odd).T, labels % 2 == 1)
        np.testing.assert_array_equal(pieces.of_voxels(), labels[mask.T] - 1)
        np.testing.assert_array_equal(pieces.voxels_in(masks[3]), np.bincount(labels[masks[3].T], None, count + 1)[1:])


def test_cavities_are_the_holes(masks):
    for mask in (mask for mask in masks if mask.size > 1):
        holes = ndimage.binary_fill_holes(mask.squeeze()).reshape(mask.shape) & ~mask
        np.testing.assert_array_equal(morphology.cavities(mask), holes)


def test_quantiles_are_numpys(masks):
    values, shares = np.random.default_rng(0).normal(size=masks[0].shape), (0, 0.1, 0.5, 1)
    for mask in filter(np.any, masks):
        assert morphology.quantiles(values, mask, *shares) == pytest.approx(np.quantile(values[mask], shares))
