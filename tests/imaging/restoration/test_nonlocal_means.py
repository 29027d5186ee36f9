import numpy as np
import pytest
from scipy import ndimage

from biolanes.imaging.restoration import nonlocal_means as module


def plain_means(values, guide, spacing):
    across = int(not module.is_planar(values.shape, spacing))
    blurs = [0.45 / step if size > 1 else 0 for size, step in zip(values.shape, spacing, strict=True)]
    variance = np.square(ndimage.gaussian_filter(np.pad([[[1.0]]], 3), blurs, truncate=3)).sum()
    guide = np.pad(ndimage.gaussian_filter(guide.astype(float), blurs, truncate=3), 7, "reflect")
    padded, inner = np.pad(values, 7, "reflect"), np.s_[7:-7, 7:-7, 7:-7]
    total, weights = values.astype(float), np.ones(values.shape)
    for offset, nearness in zip(*module._neighbours(values.shape, spacing, module._NEIGHBOURS[across]), strict=True):
        squares = (guide - np.roll(guide, -offset, (0, 1, 2))) ** 2
        distance = ndimage.uniform_filter(squares, 3 if across else (1, 5, 5))[inner] - 2 * variance
        weight = (np.clip(1 - distance / (4 * module._TOLERANCE[across] ** 2), 0, 1) * nearness) ** 4
        total += weight * np.roll(padded, -offset, (0, 1, 2))[inner]
        weights += weight
    return total / weights


def check(shape, spacing):
    values, guide = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    guide += np.arange(shape[2]) // 4
    found = module.nonlocal_means(values, guide, spacing)
    np.testing.assert_allclose(found, plain_means(values, guide, spacing), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "spacing"), [((4, 35, 15), (1, 1, 1.5)), ((1, 33, 25), (1e6, 1, 1)), ((3, 2, 13), (3, 1, 1))]
)
def test_means_equal_the_plain_formula(target, shape, spacing):
    check(shape, spacing)


@pytest.mark.parametrize("shape", [(3, 2, 5), (1, 3, 31)])
def test_a_warp_gives_the_same_means(warp, shape, monkeypatch):
    monkeypatch.setattr(module, "_NEIGHBOURS", {0: 4, 1: 6})
    check(shape, (1, 1, 1))


def test_neighbours_are_the_nearest_in_millimetres():
    offsets, _ = module._neighbours((50, 50, 50), (4, 1, 1), 124)
    assert np.abs(offsets).max(axis=0).tolist() == [1, 4, 4]
    assert sorted(offsets.tolist()) == sorted((-offsets).tolist())
