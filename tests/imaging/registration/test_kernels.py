"""Each registration kernel against NumPy and SciPy, on every instruction set and on the emulated warp."""

import itertools

import numpy as np
import pytest
from scipy import ndimage

from biolanes.imaging.registration.kernels import deformation, folds, planes, similarity, structure, warping
from biolanes.imaging.registration.kernels.bands import band_count

SHAPE = (2, 3, 64)
ITEMS = band_count(SHAPE)


def values(*shape, seed=0, low=0.0, high=1.0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def outputs(count, *shape, dtype=np.float32):
    return [np.zeros(shape, dtype) for _ in range(count)]


def gradient(image):
    """Along x, y and z, with the edge repeated."""
    return np.array([ndimage.correlate1d(image, [-0.5, 0, 0.5], axis, mode="nearest") for axis in (2, 1, 0)])


@pytest.fixture
def pair():
    return similarity.Pair(values(*SHAPE), values(*SHAPE, seed=1), values(*SHAPE, seed=2) < 0.9)


def test_samples_and_nearest_voxels(any_target):
    source, field = values(4, 5, 40), values(3, *SHAPE, low=-1.5)
    matrix = np.array([[0.7, 0.1, 0, -1], [0.01, 1.1, 0.2, 0.3], [0, 0.1, 1.5, 0.4]], np.float32)
    places = (np.tensordot(matrix[:, :3], np.indices(SHAPE)[::-1] + field, 1).T + matrix[:, 3]).T[::-1]
    positions, (out,), (inside,) = (
        warping.Positions(matrix, field, 37),
        outputs(1, *SHAPE),
        outputs(1, *SHAPE, dtype=bool),
    )
    (index,) = outputs(1, *SHAPE, dtype=np.int32)
    warping.interpolate(ITEMS, source, positions, out, inside)
    warping.locate(ITEMS, 4, 5, positions, index)
    np.testing.assert_allclose(
        out, ndimage.map_coordinates(source[..., :37], places, order=1, mode="nearest"), atol=1e-5
    )
    nearest = np.floor(places + 0.5).astype(int)
    covered = ((nearest.T >= 0) & (nearest.T < (4, 5, 37))).all(axis=-1).T
    assert 0 < covered.mean() < 1
    np.testing.assert_array_equal(inside, covered)
    np.testing.assert_array_equal(index, np.where(covered, np.ravel_multi_index(nearest, (4, 5, 37), "clip"), -1))


def window_mean(image):
    return ndimage.uniform_filter(image.astype(float), 5, mode="nearest")


def local_correlation(fixed, warped, inside):
    f, w = window_mean(fixed), window_mean(warped)
    variances = (window_mean(fixed**2) - f * f + 1e-3) * (window_mean(warped**2) - w * w + 1e-3)
    return np.sum(inside * (window_mean(fixed * warped) - f * w) ** 2 / variances)


def correlation_and_slope(pair):
    shape = pair.fixed.shape
    items, work = band_count(shape), similarity.Workspace.sized(shape[2])
    (terms,), (totals,), (slope, weight) = outputs(1, 3, *shape), outputs(1, items), outputs(2, *shape)
    similarity.correlate(items, pair, 1e-3, terms, totals, work)
    similarity.correlation_slope(items, pair, terms, slope, weight, work)
    return totals.sum(), terms, slope, weight


def test_local_correlation(any_target, pair):
    total, terms, slope, weight = correlation_and_slope(pair)
    assert total == pytest.approx(local_correlation(*pair), rel=1e-4)
    a, b, c = (2 * pair.inside * window_mean(term) for term in terms)
    np.testing.assert_allclose(slope, a * pair.fixed - b * pair.warped + c, atol=1e-4)
    np.testing.assert_allclose(weight, b, atol=1e-4)


def test_the_slope_is_the_correlations_derivative_across_bands():
    fixed = values(9, 40, 32)
    pair = similarity.Pair(fixed, 0.5 * (fixed + values(9, 40, 32, seed=1)), np.ones(fixed.shape, bool))
    slope = correlation_and_slope(pair)[2]
    for at in [(4, 31, 15), (4, 32, 16), (4, 10, 5)]:
        step = np.zeros(fixed.shape)
        step[at] = 1e-4
        up, down = (local_correlation(fixed.astype(float), pair.warped + way * step, True) for way in (1, -1))
        assert slope[at] == pytest.approx((up - down) / 2e-4, rel=2e-3)


def test_squared_differences(any_target, pair):
    (slope, weight), (totals,) = outputs(2, *SHAPE), outputs(1, ITEMS)
    similarity.difference_slope(ITEMS, pair, slope, weight, totals)
    np.testing.assert_array_equal(slope, pair.inside * (pair.fixed - pair.warped))
    np.testing.assert_array_equal(weight, pair.inside)
    assert totals.sum() == pytest.approx(-np.sum(slope**2) / 2, rel=1e-5)


def test_mutual_information_tables(any_target, pair):
    bins = similarity.BINS
    slopes, weights, (slope, weight) = values(bins, bins + 1), values(bins), outputs(2, *SHAPE)
    counts = np.zeros((4, bins, bins + 1))
    similarity.joint_histogram(4, pair, counts)
    similarity.information_slope(ITEMS, pair, slopes, weights, slope, weight)
    rows = np.rint(pair.fixed * (bins - 1)).astype(int)
    expected = pair.inside * ndimage.map_coordinates(slopes, [rows, pair.warped * (bins - 1)], order=1)
    np.testing.assert_allclose(slope, expected, atol=1e-5)
    np.testing.assert_array_equal(weight, pair.inside * weights[rows])
    assert np.sum(counts * slopes) == pytest.approx(expected.sum(), rel=1e-5)


def test_row_moments(any_target):
    warped, slope, weight = (values(*SHAPE, seed=seed) for seed in range(3))
    (out,) = outputs(1, *SHAPE[:2], deformation.MOMENTS)
    deformation.row_moments(ITEMS, warped, slope, weight, 30.0, out)
    g, t = gradient(warped), np.arange(SHAPE[2]) - 30.0
    terms = [slope * g[i] * t**power for i in range(3) for power in range(2)]
    terms += [weight * g[i] * g[j] * t**power for i in range(3) for j in range(i, 3) for power in range(3)]
    np.testing.assert_allclose(out, np.moveaxis(np.sum(terms, axis=-1), 0, -1), rtol=1e-3, atol=1e-3)


def test_body_force(any_target):
    warped, pool, scales = values(*SHAPE), values(planes.PLANES, *SHAPE, seed=1), np.array([1, 2, 0.25], np.float32)
    (slope, weight), g = pool[[planes.SLOPE, planes.WEIGHT]], gradient(warped)
    deformation.body_force(ITEMS, warped, scales, pool)
    np.testing.assert_allclose(pool[planes.RAW_FORCE :][:3], slope * (g.T * scales).T, atol=1e-6)
    np.testing.assert_allclose(pool[planes.RAW_CURVATURE], weight * ((g * g).T @ scales).T, atol=1e-6)


def test_a_step_along_one_axis_composes_the_field_with_the_velocity(any_target):
    field = values(3, *SHAPE)
    for axis in range(3):
        force, momentum = np.zeros((4, *SHAPE), np.float32), np.zeros((3, *SHAPE), np.int16)
        force[axis], force[3], momentum[axis] = values(*SHAPE, seed=1, low=-1), 0.5, 2**12
        velocity = 2 * force[:3] / (0.5 + 0.25) + 0.5 * momentum / 2**14
        velocity /= np.sqrt(1 + velocity**2)
        deformation.advance(ITEMS, field, deformation.Fluid(2, 0.25, 0.5), momentum, force)
        places = np.indices(SHAPE) + velocity[::-1]
        moved = [ndimage.map_coordinates(part, places, order=1, mode="nearest") for part in field]
        np.testing.assert_allclose(force[:3], velocity + moved, atol=1e-5)
        np.testing.assert_allclose(momentum / 2**14, velocity, atol=1e-4)


def test_jacobians(any_target):
    field, (mean, least), width = values(3, *SHAPE), outputs(2, *SHAPE), 50
    deformation.jacobian(ITEMS, field, width, mean, least)
    field = field[..., :width]

    def determinant(slopes):
        return np.linalg.det(np.moveaxis(slopes, (0, 1), (-2, -1)) + np.eye(3))

    def one_sided(axis, forward):
        return np.pad(
            np.diff(field, axis=axis), [(1 - forward, forward) if a == axis else (0, 0) for a in range(4)], "edge"
        )

    corners = [determinant(list(map(one_sided, (3, 2, 1), ways))) for ways in itertools.product((0, 1), repeat=3)]
    np.testing.assert_allclose(mean[..., :width], determinant(np.gradient(field, axis=(3, 2, 1))), atol=1e-5)
    np.testing.assert_allclose(least[..., :width], np.min(corners, axis=0), atol=1e-5)


def test_world_displacements(any_target):
    field, of_voxel, of_field, (out,) = values(3, *SHAPE), values(3, 4), values(3, 4, seed=1), outputs(1, 3, *SHAPE)
    deformation.to_world(ITEMS, field, of_voxel, of_field, out)
    expected = np.indices(SHAPE)[::-1].T @ of_voxel[:, :3].T + of_voxel[:, 3] + field.T @ of_field[:, :3].T
    np.testing.assert_allclose(out, expected.T, rtol=1e-5)


def directions(image, edges):
    g = np.tensordot(edges.to_space, gradient(image), 1)
    return g / np.sqrt((g * g).sum(axis=0) + edges.floor)


def test_the_product_of_descriptors_depends_on_the_angle_between_edges(any_target, pair):
    edges = structure.Edges(values(3, 3, low=-1), np.float32(0.01))
    fixed, warped = outputs(2, structure.CHANNELS, *SHAPE)
    (sums,) = outputs(1, ITEMS, structure.SUMS)
    structure.describe(ITEMS, pair.fixed, edges, fixed)
    structure.describe(ITEMS, pair.warped, edges, warped)
    structure.agreement(ITEMS, pair, edges, edges, sums)
    f = directions(pair.fixed, edges)
    w = directions(pair.warped, edges)
    cosine = (f * w).sum(axis=0)
    product = 1.5 * cosine**2 - 0.5 * (f * f).sum(axis=0) * (w * w).sum(axis=0)
    np.testing.assert_allclose((fixed * warped).sum(axis=0), product, atol=1e-5)
    expected = {
        structure.COUNT: 1,
        structure.SUM_FW: product,
        structure.SUM_WW: (w * w).sum(axis=0) ** 2,
        structure.SIGNED: cosine**7,
        structure.UNSIGNED: np.abs(cosine) ** 7,
        structure.VALUE_FW: pair.fixed * pair.warped,
        structure.SUM_W + 2: warped[2],
    }
    for index, term in expected.items():
        assert sums[:, index].sum() == pytest.approx(np.sum(term * pair.inside), abs=1e-3)


def test_the_shared_force(any_target, pair):
    fixed = values(2, *SHAPE)
    warped = values(2, *SHAPE, seed=1)
    scales = np.array([1, 2, 0.25], np.float32)
    (scratch,) = outputs(1, planes.PLANES, *SHAPE)
    (totals,) = outputs(1, ITEMS)
    structure.shared_force(ITEMS, structure.Descriptors(fixed, warped, pair.inside), scales, scratch, totals)
    force = sum(f * gradient(w) - w * gradient(f) for f, w in zip(fixed, warped, strict=True)) / 2
    squares = sum(gradient(channel) ** 2 for channel in (*fixed, *warped)) / 2
    np.testing.assert_allclose(scratch[planes.RAW_FORCE :][:3], pair.inside * (force.T * scales).T, atol=1e-5)
    np.testing.assert_allclose(scratch[planes.RAW_CURVATURE], pair.inside * (squares.T @ scales).T, atol=1e-5)
    assert totals.sum() == pytest.approx(np.sum(fixed * warped * pair.inside), rel=1e-5)


def test_cubic_samples(any_target):
    coefficients = values(8, 11, 44)
    margins = np.array([2, 3, 2], np.int32)
    field = values(3, *SHAPE, low=-0.5, high=0.5)
    matrix = np.diag([0.6, 1, 1, 1]).astype(np.float32)[:3]
    (out,) = outputs(1, *SHAPE)
    (inside,) = outputs(1, *SHAPE, dtype=bool)
    warping.interpolate_cubic(ITEMS, coefficients, margins, warping.Positions(matrix, field, 40), out, inside)
    places = ((np.indices(SHAPE) + field[::-1]).T * (1, 1, 0.6) + margins).T
    np.testing.assert_allclose(out, ndimage.map_coordinates(coefficients, places, prefilter=False), atol=1e-5)
    assert inside.all()


@pytest.mark.parametrize(("scale", "shift"), [(2, 0.5), (0.5, -0.25)])
def test_a_parallel_grid_is_sampled(any_target, scale, shift):
    source, (out,) = values(3, 5, 64), outputs(1, *SHAPE)
    axes = np.array([[scale, shift], [scale, shift], [1, 0]], np.float32)
    warping.rescale(ITEMS, source, 61, axes, 3, out, (64,))
    places = (np.indices(SHAPE).T * axes[::-1, 0] + axes[::-1, 1]).T
    expected = ndimage.map_coordinates(source[..., :61], places, order=1, mode="nearest")
    np.testing.assert_allclose(out, 3 * expected, atol=1e-5)


def test_the_field_is_smoothed_around_its_folds_alone(any_target):
    field = np.zeros((3, *SHAPE), np.float32)
    field[0, 0, 0, [0, 31]] = 3
    field[1:] = values(2, *SHAPE, high=0.1)
    rows = np.arange(6, dtype=np.int32)
    marks, mean, least = outputs(3, *SHAPE)
    (counts,), (smoothed,) = outputs(1, 6), outputs(1, 6, 3, 64)
    deformation.jacobian(ITEMS, field, 64, mean, least)
    folds.mark(6, rows, field, 64, 0.02, marks, counts)
    np.testing.assert_array_equal(marks, least < 0.02)
    np.testing.assert_array_equal(counts, marks.sum(axis=2).ravel())
    near = ndimage.maximum_filter(marks, 3) > 0
    expected = np.where(near, ndimage.uniform_filter(field, (1, 3, 3, 3), mode="nearest"), field)
    chosen = np.zeros((6, 64), bool)
    folds.surround(6, rows, marks, chosen)
    folds.average(6, rows, chosen, field, smoothed)
    folds.replace(6, rows, chosen, smoothed, field)
    assert 0 < near.mean() < 0.2
    np.testing.assert_allclose(field, expected, atol=1e-6)
