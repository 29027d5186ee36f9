"""Forward errors beside NumPy's on hard families of matrices, and the cases in which a fast method once went wrong."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import linalg
from tests.linalg.residuals import adjoint, gaussian

COUNT = 60
FAMILIES = ["graded down", "graded up", "badly scaled", "nearly singular"]
each_method = pytest.mark.parametrize("method", ["auto", "lanes", "rows"])


def family(rng, name, order, dtype, spread, definite=False):
    """Matrices whose rows and columns, or whose singular values, range over the factor `spread`."""
    double = np.result_type(dtype, float)
    grades = np.geomspace(1, spread**-0.5, order)
    if name == "nearly singular":
        u, v = np.linalg.qr(gaussian(rng, (2, COUNT, order, order), double)).Q
        a = (u * grades**2) @ adjoint(u if definite else v)
    else:
        a = gaussian(rng, (COUNT, order, 3 * order if definite else order), double)
        a = a @ adjoint(a) if definite else a
        grades = np.tile(grades[::-1] if name == "graded up" else grades, (COUNT, 1))
        grades = rng.permuted(grades, axis=1) if name == "badly scaled" else grades
        a = a * grades[:, :, None] * grades[:, None, :]
    return ((a + adjoint(a)) / 2 if definite else a).astype(dtype)


def exact_solution(a, b):
    """By Gauss-Jordan elimination with partial pivoting, in extended precision."""
    m = np.concatenate([a, b], axis=-1).astype(np.result_type(a, np.longdouble))
    each = np.arange(len(m))
    for k in range(a.shape[-1]):
        pivots = k + np.abs(m[:, k:, k]).argmax(axis=1)
        row = m[each, pivots] / m[each, pivots, k, None]
        m[each, pivots] = m[:, k]
        m -= m[:, :, k, None] * row[:, None]
        m[:, k] = row
    return m[..., a.shape[-1] :]


def exact_singular_values(a):
    """By one-sided Jacobi rotations in extended precision, which keep the digits of a graded matrix's small values."""
    m = a.astype(np.result_type(a, np.longdouble))
    order = a.shape[-1]
    for _ in range(7):
        for i, j in zip(*np.triu_indices(order, 1), strict=True):
            x, y = m[..., i], m[..., j]
            product = (x.conj() * y).sum(-1, keepdims=True)
            gap = (np.abs(y) ** 2 - np.abs(x) ** 2).sum(-1, keepdims=True)
            angle = np.arctan2(2 * np.abs(product) * np.copysign(1, gap), np.abs(gap)) / 2
            y = y * np.where(product == 0, 1, np.sign(product).conj())
            m[..., i], m[..., j] = np.cos(angle) * x - np.sin(angle) * y, np.sin(angle) * x + np.cos(angle) * y
    return -np.sort(-np.sqrt((np.abs(m) ** 2).sum(-2)))


def assert_as_accurate(found, numpys, exact):
    """Entry by entry. One matrix's error is luck, so each family's typical and large errors are compared."""
    ours, theirs = (np.abs(each / exact - 1).reshape(COUNT, -1).max(axis=1) for each in (found, numpys))
    for share in (0.5, 0.9):
        assert np.quantile(ours, share) <= 10 * max(np.quantile(theirs, share), np.finfo(found.dtype).eps)


def spreads(dtype):
    return np.finfo(dtype).eps ** -np.array([0.1, 0.2, 0.3, 0.5, 0.8])


needs_extended = pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="long double is no wider than double")


@needs_extended
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("method", ["lanes", "rows"])
def test_solutions_are_as_accurate_as_numpys(method, name, dtype, rng):
    for order, spread in zip((9, 3, 6, 13, 5), spreads(dtype), strict=True):
        a, b = family(rng, name, order, dtype, spread), gaussian(rng, (COUNT, order, 1), dtype)
        exact = exact_solution(a, b)
        assert_as_accurate(linalg.solve(a, b, method=method), np.linalg.solve(a, b), exact)
        numpys = np.array([np.linalg.lstsq(*pair)[0] for pair in zip(a, b, strict=True)])
        assert_as_accurate(linalg.lstsq(a, b, method=method).x, numpys, exact)
        exact = exact_solution(a, np.broadcast_to(np.eye(order), a.shape))
        assert_as_accurate(linalg.inv(a, method=method), np.linalg.inv(a), exact)


@needs_extended
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("name", FAMILIES)
def test_spectra_are_as_accurate_as_numpys(name, dtype, rng):
    for order in (3, 5):
        for spread in spreads(dtype):
            a = family(rng, name, order, dtype, spread, definite=True)
            exact = exact_singular_values(a)[:, ::-1]
            assert_as_accurate(linalg.eigvalsh(a, method="lanes"), np.linalg.eigvalsh(a), exact)
            ours, theirs = (np.sort(each.real) for each in (linalg.eigvals(a, method="lanes"), np.linalg.eigvals(a)))
            assert_as_accurate(ours, theirs, exact)
            a = family(rng, name, order, dtype, spread)
            assert_as_accurate(linalg.svdvals(a, method="lanes"), np.linalg.svdvals(a), exact_singular_values(a))


@each_method
def test_a_line_is_fitted_against_the_year(method):
    year = np.arange(2000, 2025)
    a, y = np.c_[np.ones(25), year].astype(np.float32), np.float32(3 + 0.5 * (year - 2000))
    assert_allclose(linalg.lstsq(a, y, method=method).x, [-997, 0.5], rtol=1e-6)
    assert_allclose(linalg.pinv(a, method=method.replace("rows", "lanes")) @ y, [-997, 0.5], rtol=1e-4)


@pytest.mark.parametrize("method", ["auto", "lanes", "rows", "strips"])
def test_all_that_numpy_calls_singular_fails(method, rng):
    with pytest.raises(linalg.MatrixError, match="singular"):
        linalg.inv([[2, 4], [3, 6]], method=method)
    x = rng.integers(0, 3, (200, 30, 7)).astype(float)
    x[..., 0] = 1
    x[:150, :, 1] = rng.integers(1, 100, (150, 1))  # a covariate that is constant, beside the intercept
    normal = x.mT @ x
    is_singular = np.linalg.det(normal) == 0
    assert 50 < is_singular.sum() <= 150
    assert_array_equal(np.isnan(linalg.inv(normal, errors="nan", method=method)).any(axis=(1, 2)), is_singular)
    assert_array_equal(linalg.det(normal, method=method) == 0, is_singular)


@pytest.mark.parametrize(("dtype", "large"), [(np.float32, 1e7), (np.float64, 1e16)])
def test_small_values_beside_a_large_one(dtype, large):
    a = np.array([[large, 0, 0], [0, 2, 1], [0, 1, 2]], dtype)
    assert_allclose(linalg.eigvalsh(a, method="lanes"), [1, 3, large], rtol=1e-6)
    assert_allclose(linalg.svdvals(a, method="lanes"), [large, 3, 1], rtol=1e-6)


def test_covariances_of_mixed_units_stay_positive(rng):
    x = rng.standard_normal((900, 20, 3)) * [1e-2, 1, 1e2]
    assert (linalg.eigvalsh((x.mT @ x).astype(np.float32), method="lanes") > 0).all()


def test_a_tiny_component_of_a_large_solution():
    order = 1500
    rates = np.diag(np.full(order - 1, 0.8), 1) + np.diag(np.ones(order - 1), -1)  # a birth-death chain
    a = (rates - np.diag(rates.sum(1))).T.copy()
    a[0] = b = np.eye(order)[0]
    assert linalg.solve(a, b)[1000] == pytest.approx(np.linalg.solve(a, b)[1000], rel=1e-6, abs=0)


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
@pytest.mark.parametrize("order", [2, 3, 8])
def test_signs_do_not_depend_on_the_method(order, dtype, rng):
    a = gaussian(rng, (40, order + 1, order + 1), dtype)
    a[0, :2, :2] = [[2, 1], [1, 2]]  # whose vectors have entries of equal size
    square = a[:, :order, :order]
    for routine, each in [(linalg.eigh, square), *((linalg.svd, each) for each in (square, a[:, :-1], a[..., :-1]))]:
        for ours, alone in zip(routine(each, method="lanes"), routine(each, method="lapack"), strict=True):
            assert_allclose(ours, alone, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
@pytest.mark.parametrize("order", [2, 3, 4, 8])
def test_eigenvalues_come_in_numpys_order_nearly_always(order, dtype, rng):
    a = gaussian(rng, (200, order, order), dtype)
    values, vectors = linalg.eig(a, method="lanes")
    expected = linalg.eig(a, method="lapack")
    in_order = np.isclose(values, expected.eigenvalues, atol=1e-5).all(axis=1)
    assert in_order.mean() > (0.9 if dtype is np.float64 else 0.85)  # about 0.9 for complex matrices of order 8
    assert_allclose(vectors[in_order], expected.eigenvectors[in_order], atol=1e-5)
    assert_array_equal(linalg.eigvals(a, method="lanes"), values)


def test_eig_of_degenerate_matrices_is_numpys(rng):
    a = (rng.integers(-2, 3, (900, 4, 4)) * (rng.random((900, 4, 4)) < rng.random((900, 1, 1)))).astype(float)
    a[0] = np.roll(np.eye(4), 1, 0)  # on which the usual shifts make no progress
    values, vectors = linalg.eig(a, method="lanes")
    assert_allclose(a @ vectors, vectors * values[:, None], atol=1e-13)
    distances = np.abs(values[:, :, None] - np.linalg.eigvals(a)[:, None])
    assert max(distances.min(axis=1).max(), distances.min(axis=2).max()) < 1e-9


@pytest.mark.parametrize("method", ["auto", "bisection", "two-stage"])
@pytest.mark.parametrize("spread", [1e3, 1e4, 1e6])
def test_the_least_eigenvalue_of_a_large_graded_matrix(spread, method, rng):
    """It is the reciprocal of the inverse's greatest, which is well conditioned."""
    correlations = np.corrcoef(rng.standard_normal((200, 600)))
    descending = np.geomspace(1, 1 / spread, 200)
    for grades in descending, rng.permutation(descending):
        scales = np.outer(grades, grades)
        exact = 1 / np.linalg.eigvalsh(np.linalg.inv(correlations) / scales)[-1]
        a = np.tril(correlations * scales)
        ours = abs(linalg.eigvalsh(a, method=method, reproducible=True)[0] / exact - 1)
        assert ours <= max(30 * abs(np.linalg.eigvalsh(a)[0] / exact - 1), 1e-12)


def test_the_least_singular_value_of_a_large_graded_matrix(rng):
    even = np.linalg.qr(rng.standard_normal((200, 200))).Q @ np.corrcoef(rng.standard_normal((200, 600)))
    grades = np.append(np.full(199, 1e-12), 1)
    exact = 1 / np.linalg.svdvals(np.linalg.inv(even) / grades)[0]
    a = even * grades[:, None]
    ours = abs(linalg.svdvals(a, method="two-stage")[-1] / exact - 1)
    assert ours <= max(30 * abs(np.linalg.svdvals(a)[-1] / exact - 1), 1e-12)


@pytest.mark.parametrize("method", ["lanes", "lapack"])
@pytest.mark.parametrize("rcond", [-1, 0, 1])
def test_a_cutoff_outside_the_unit_interval_is_numpys(rcond, method):
    a = np.tile(np.diag([1, 1, 1e-20]), (5, 1, 1))
    fit = linalg.lstsq(a, np.ones((5, 3)), rcond, method=method)
    assert_allclose(fit.x, np.tile(np.linalg.lstsq(a[0], np.ones(3), rcond)[0], (5, 1)))
    assert_array_equal(fit.rank, 2)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_a_band_has_the_signs_of_its_full_matrix(dtype, rng):
    band = linalg.Band(gaussian(rng, (3, 9), dtype), "hermitian")
    assert_allclose(linalg.eigh(band).eigenvectors, linalg.eigh(band.dense()).eigenvectors, atol=1e-12)


@pytest.mark.parametrize("step", [1e-6, 1e-2])
def test_the_tiniest_entries_of_an_exponential(step):
    """For this shift matrix, diagonal k of the exponential is step^k / k!. SciPy's last diagonals have wrong digits."""
    order = 12
    expected = sum(np.eye(order, k=k) * step**k / math.factorial(k) for k in range(order))
    assert_allclose(linalg.expm(step * np.eye(order, k=1), method="lanes"), expected, rtol=1e-14)
