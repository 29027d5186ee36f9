"""The kernels for one matrix at a time, at orders around the edges of their vectors, tiles and strips."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import linalg
from tests.linalg import residuals as check
from tests.linalg import test_batched as stacks
from tests.linalg.residuals import DTYPES, gaussian, mixture

ROWS = {"method": "rows"}
NAMES = "solve solve_definite inv cholesky solve_triangular lu det qr lstsq"
CHECKS = [getattr(stacks, f"check_{name}") for name in NAMES.split()]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("routine", CHECKS, ids=lambda routine: routine.__name__.removeprefix("check_"))
def test_residuals(routine, dtype, rng):
    for order in (1, 2, 7, 8, 17, 32, 33) + (43, 70) * (routine not in (stacks.check_det, stacks.check_lstsq)):
        routine(rng, 6 if order <= 40 else 1, order, dtype, **ROWS)


@pytest.mark.parametrize("routine", [stacks.check_solve, stacks.check_qr])
def test_every_instruction_set(routine, target, rng):
    routine(rng, 6, 19, np.float64, **ROWS)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(45, 1), (64, 2), (99, 3), (131, 6), (150, 11), (70, 35), (3, 90)])
def test_far_from_square(shape, dtype, rng):
    a = mixture(rng, 6, shape, dtype)
    q, r = linalg.qr(a, **ROWS)
    check.assert_qr(a, q, r)
    assert_allclose(q[0], np.linalg.qr(a[0]).Q, atol=1000 * np.finfo(dtype).eps)
    check.assert_product(a, *linalg.lu(a, **ROWS))
    b = gaussian(rng, (6, shape[0], 2), dtype) * np.abs(a).max(axis=(1, 2), keepdims=True)
    x, residuals = linalg.lstsq(a, b, **ROWS)[:2]
    check.assert_least_squares(a, x, b)
    assert_allclose(residuals[0], (np.abs(b[0] - a[0] @ x[0]) ** 2).sum(axis=0), 1e-3, 1e-9)


@pytest.mark.parametrize("order", [256, 259])
def test_one_side_of_a_large_triangle(order, rng):
    a, b = gaussian(rng, (order, order), np.float64) / order + np.eye(order), gaussian(rng, order, np.float64)
    for lower, unit in [(True, False), (False, True)]:
        expected = scipy.linalg.solve_triangular(a, b, 0, lower, unit)
        assert_allclose(linalg.solve_triangular(a, b, 0, lower, unit, **ROWS), expected, atol=1e-13)
    a[3, -1] = np.inf
    with pytest.raises(linalg.MatrixError, match="NaN or infinity"):
        linalg.solve_triangular(a, b, lower=True, **ROWS)


def test_the_pivots_are_lapacks(rng):
    a = gaussian(rng, (133, 101), np.float64)
    (factors, swaps), expected = linalg.lu_factor(a, **ROWS), scipy.linalg.lu_factor(a)
    assert_array_equal(swaps, expected[1])
    assert_allclose(factors, expected[0], atol=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_repeated_row_gives_numpys_answer_in_any_strip(dtype, rng):
    a = gaussian(rng, (50, 50, 50), dtype)
    a[range(1, 50), range(1, 50)] = a[1:, 0]
    assert_array_equal(np.isnan(linalg.inv(a, errors="nan", **ROWS)).all(axis=(1, 2)), np.linalg.slogdet(a).sign == 0)


@pytest.mark.parametrize("shape", [(4, 4), (100, 4), (30, 20)])
def test_qr_of_degenerate_columns(shape, rng):
    a = stacks.sparse_integers(rng, 40, shape, np.float32)
    a[0], a[1], a[2] = 0, 1, gaussian(rng, shape, np.float32) * np.geomspace(1, 1e-30, shape[1])
    q, r = linalg.qr(a, **ROWS)
    check.assert_qr(a, q, r)
    assert_allclose(r[2].diagonal(), np.linalg.qr(a[2]).R.diagonal(), rtol=2e-3)
    assert_array_equal(linalg.lstsq(a[3:], a[3:, :, 0], **ROWS).rank, np.linalg.matrix_rank(a[3:].astype(float)))
