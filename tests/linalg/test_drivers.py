"""The problems for which SciPy has no function, and the compact matrix types."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import InputError, linalg
from biolanes.linalg.api.compact import KINDS as STRUCTURES
from tests.linalg import residuals as check
from tests.linalg.residuals import DTYPES, KINDS, adjoint, gaussian, hard, mixture, norm

each_type = pytest.mark.parametrize("dtype", DTYPES)


@each_type
@pytest.mark.parametrize(("m", "p", "n"), [(7, 5, 4), (3, 4, 5), (2, 2, 6), (1, 1, 1), (9, 2, 9)])
def test_gsvd(m, p, n, dtype, rng):
    for kind in KINDS:
        a, b = hard(rng, kind, (m, n), dtype), hard(rng, "random", (p, n), dtype) * 1e-3
        u, v, x, c, s = linalg.gsvd(a, b * norm(a).astype(a.real.dtype) if kind in ("huge", "tiny") else b)
        check.assert_orthonormal(u)
        check.assert_orthonormal(v)
        check.assert_product(a, u, c, adjoint(x))
        check.assert_product(b * norm(a).astype(a.real.dtype) if kind in ("huge", "tiny") else b, v, s, adjoint(x))
        assert_allclose(c.T @ c + s.T @ s, np.eye(c.shape[1]), atol=10 * np.finfo(dtype).eps)


def test_generalized_singular_values(rng):
    a, b = gaussian(rng, (6, 4), np.float64), gaussian(rng, (4, 4), np.float64)
    assert_allclose(linalg.gsvd(a, b).values, np.linalg.svdvals(a @ np.linalg.inv(b)))
    a[:, 3], b[:, 3], b[:, 2] = a[:, 0], b[:, 0], 0
    values = linalg.gsvd(a, b).values
    assert len(values) == 3 and values[0] > 1e14


@each_type
@pytest.mark.parametrize("shape", [(31, 29), (5, 12), (26, 60)])
def test_svd_subset(shape, dtype, rng):
    for a in mixture(rng, 6, shape, dtype):
        u, values, vh = linalg.svd_subset(a, by_index=(1, 2))
        check.assert_orthonormal(u)
        check.assert_orthonormal(adjoint(vh))
        check.assert_small(check.wide(a) @ adjoint(vh) - u * values, norm(a) * max(shape), dtype)
        check.assert_small((values - np.linalg.svdvals(a)[1:3])[None], norm(a), dtype)
    assert_allclose(linalg.svd_subset(np.diag([1.0, 4, 2, 8]), by_value=(1, 4)).S, [4, 2])
    assert linalg.svd_subset(a, by_value=(5, 6)).U.shape == (shape[0], 0)


@each_type
def test_constrained_lstsq(dtype, rng):
    a, b, c, d = (gaussian(rng, shape, dtype) for shape in [(9, 5), 9, (2, 5), 2])
    lagrange = np.block([[adjoint(a) @ a, adjoint(c)], [c, np.zeros((2, 2))]])
    expected = np.linalg.solve(lagrange, np.r_[adjoint(a) @ b, d])[:5]
    assert_allclose(linalg.constrained_lstsq(a, b, c, d), expected, atol=100 * np.finfo(dtype).eps)
    with pytest.raises(linalg.MatrixError, match="constraints depend"):
        linalg.constrained_lstsq(a, b, c[[0, 0]] * np.float32([[1], [3]]), d)
    with pytest.raises(linalg.ShapeError):
        linalg.constrained_lstsq(a, d, c, b)


@each_type
def test_glm_is_weighted_least_squares(dtype, rng):
    a, b, d = gaussian(rng, (8, 3), dtype), hard(rng, "random", (8, 8), dtype), gaussian(rng, 8, dtype)
    x, y = linalg.glm(a, b, d)
    assert_allclose(x, np.linalg.lstsq(np.linalg.solve(b, a), np.linalg.solve(b, d))[0], atol=300 * np.finfo(dtype).eps)
    assert_allclose(a @ x + b @ y, d, atol=100 * np.finfo(dtype).eps)
    with pytest.raises(linalg.MatrixError, match="columns of a"):
        linalg.glm(a[:, [0, 1, 0]], b, d)


@each_type
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("method", ["lanes", "rows"])
def test_cholesky_update_and_downdate(method, upper, dtype, rng):
    a = mixture(rng, 6, (19, 19), dtype, "definite")
    lower = np.linalg.cholesky(a)
    x = lower @ (gaussian(rng, (6, 19, 2), dtype) / 15)
    for change, sign in [(linalg.cholesky_update, 1), (linalg.cholesky_downdate, -1)]:
        found = change(adjoint(lower) if upper else lower, x, upper=upper, method=method)
        found = adjoint(found) if upper else found
        assert not np.triu(found, 1).any() and (found.diagonal(0, 1, 2).real > 0).all()
        check.assert_product(a + sign * x @ adjoint(x), found, adjoint(found))


def test_a_downdate_that_goes_too_far_fails():
    x = np.array([[[0.5], [0]], [[0.6], [0.9]], [[np.nan], [0]]])
    with pytest.raises(linalg.MatrixError, match="1 is not positive definite; 2 has NaN"):
        linalg.cholesky_downdate(np.eye(2), x)
    assert np.isnan(linalg.cholesky_downdate(np.eye(2), x, errors="nan")).all(axis=(1, 2)).tolist() == [
        False,
        True,
        True,
    ]


@each_type
@pytest.mark.parametrize("sizes", [(1, 1), (1e6, 1e2, 1e-3), (1, 1, 1, 1)])
def test_polyeig(sizes, dtype, rng):
    terms = [gaussian(rng, (5, 5), dtype) * size for size in sizes]
    values, vectors = linalg.polyeig(*terms)
    assert vectors.shape == (5, 5 * (len(sizes) - 1))
    for value, vector in zip(values, vectors.T, strict=True):
        scaled = [check.wide(term) * complex(value) ** power for power, term in enumerate(terms)]
        check.assert_small(sum(scaled) @ vector[:, None], 5 * sum(map(norm, scaled)), dtype)


def test_polyeig_has_infinite_values_for_a_singular_last_term():
    values = linalg.polyeig(np.diag([-4.0, 3]), np.diag([0.0, 1]), np.diag([1.0, 0]))[0]
    assert_allclose(np.sort(values.real), [-3, -2, 2, np.inf])


@each_type
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("kind", STRUCTURES)
@pytest.mark.parametrize("storage", [linalg.Packed, linalg.Band])
def test_packed_and_band(storage, kind, lower, dtype, rng):
    a = np.triu(np.tril(gaussian(rng, (11, 11), dtype), -1), -3)
    shift = 9 if kind in ("positive definite", "triangular") else 0
    a = a + {"symmetric": a.T, "triangular": 0}.get(kind, adjoint(a)) + np.diag(rng.random(11) + shift).astype(dtype)
    a, b = a if lower else a.T, gaussian(rng, (11, 2), dtype)
    matrix = storage.from_dense(np.tril(a) if lower else np.triu(a), kind, lower=lower)
    assert matrix.data.size == (66 if storage is linalg.Packed else 44)
    assert_array_equal(matrix, a)
    check.assert_solves(a, linalg.solve(matrix, b), b)
    check.assert_solves(a, linalg.factor(matrix).solve(b[:, 0])[:, None], b[:, :1])
    check.assert_solves(a.astype(complex), linalg.solve(matrix, b * np.complex128(1j)), b * 1j)
    if np.array_equal(a, adjoint(a)):
        check.assert_eigh(a, *linalg.eigh(matrix))
        check.assert_same_values(linalg.eigvalsh(matrix), np.linalg.eigvalsh(a))
    else:
        with pytest.raises(InputError, match="Hermitian"):
            linalg.eigh(matrix)
    singular = storage(np.zeros_like(matrix.data), kind, lower=lower)
    with pytest.raises(linalg.MatrixError):
        linalg.solve(singular, b)
    assert np.isnan(linalg.solve(singular, b, errors="nan")).all()


def test_band_storage_is_scipys(rng):
    data, b = np.array([[np.nan, 1, 1, 1], [4.0, 5, 6, 7]]), rng.random(4)
    found = linalg.solve(linalg.Band(data, "positive definite", lower=False), b)
    assert_allclose(found, scipy.linalg.solveh_banded(np.nan_to_num(data), b))


@each_type
def test_reflectors(dtype, rng):
    a, b = gaussian(rng, (7, 4), dtype), gaussian(rng, (7, 2), dtype)
    q = np.linalg.qr(a, "complete").Q
    for matrix, dense in [(linalg.Reflectors(*np.linalg.qr(a, "raw")), q), (linalg.Reflectors.from_dense(-q.T), -q.T)]:
        check.assert_product(dense, matrix.dense())
        check.assert_solves(dense, linalg.solve(matrix, b), b)
        check.assert_solves(dense, linalg.factor(matrix).solve(b), b)
    mirror = (q * np.float32([1, -1, 1, 1, -1, 1, 1])) @ adjoint(q)
    check.assert_eigh(mirror, *linalg.eigh(linalg.Reflectors.from_dense(mirror)))
    with pytest.raises(InputError, match="not orthogonal"):
        linalg.Reflectors.from_dense(2 * q)


@each_type
@pytest.mark.parametrize("assume", ["gen", "pos", "her", "sym"])
def test_factor(assume, dtype, rng):
    a = hard(rng, "random", (9, 9), dtype, {"pos": "definite", "her": "hermitian"}.get(assume, "general"))
    a, b = a + a.T if assume == "sym" else a, gaussian(rng, (9, 3), dtype)
    check.assert_solves(a, linalg.solve(linalg.factor(a if assume == "gen" else np.tril(a), assume=assume), b), b)
    with pytest.raises(linalg.MatrixError):
        linalg.factor(0 * a, assume=assume)


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
@pytest.mark.parametrize(
    "leading", [[2, 2, 2, 1.5], [1e7, 2, 2, 1.5], [0, 0, 0, 0]], ids=["repeated", "graded", "rest"]
)
def test_the_largest_few_singular_values(leading, dtype, rng):
    u, v = (np.linalg.qr(gaussian(rng, (rows, 60), dtype)).Q for rows in (90, 60))
    a = ((u * np.r_[leading, rng.random(56)]) @ adjoint(v)).astype(dtype)
    left, values, right = linalg.svd_subset(a, by_index=(1, 3))
    expected = np.linalg.svdvals(a)
    tolerance = 50 * np.finfo(dtype).eps * expected[0]
    assert_allclose(values, expected[1:4], rtol=0, atol=tolerance)
    assert_allclose(a @ adjoint(right), left * values, rtol=0, atol=tolerance)
    assert_allclose(adjoint(left) @ a, values[:, None] * right, rtol=0, atol=tolerance)
