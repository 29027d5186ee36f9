"""Each routine for stacks, by its residuals and against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import lanes, linalg
from biolanes.linalg import compiling
from biolanes.linalg.launches import OWN_FORM_FROM
from tests.linalg import residuals as check
from tests.linalg.residuals import adjoint, gaussian, mixture, norm

LANES = {"method": "lanes"}
each_method = pytest.mark.parametrize("method", ["lanes", "lapack"])


def right_sides(rng, a, sides):
    return (a @ gaussian(rng, (*a.shape[:-2], a.shape[-1], sides), a.dtype)).astype(a.dtype)


def check_solve(rng, count, order, dtype, **options):
    a = mixture(rng, count, (order, order), dtype)
    for b in (right_sides(rng, a, sides) for sides in (1, 6)):
        check.assert_solves(a, linalg.solve(a, b, **options), b)


def check_solve_definite(rng, count, order, dtype, **options):
    a = mixture(rng, count, (order, order), dtype, "definite")
    for b in (right_sides(rng, a, sides) for sides in (1, 5)):
        check.assert_solves(a, linalg.solve(np.tril(a), b, assume="pos", **options), b)


def check_inv(rng, count, order, dtype, **options):
    a = mixture(rng, count, (order, order), dtype)
    check.assert_solves(a, linalg.inv(a, **options), np.eye(order))


def check_cholesky(rng, count, order, dtype, **options):
    a = mixture(rng, count, (order, order), dtype, "definite")
    lower, upper = linalg.cholesky(np.tril(a), **options), linalg.cholesky(np.triu(a), upper=True, **options)
    assert not np.triu(lower, 1).any()
    assert not np.tril(upper, -1).any()
    check.assert_product(a, adjoint(upper), upper)
    check.assert_product(a, lower, adjoint(lower))


def check_solve_triangular(rng, count, order, dtype, **options):
    a = gaussian(rng, (count, order, order), dtype) + np.eye(order, dtype=dtype) * 4
    b = gaussian(rng, (count, order, 1), dtype)
    for trans, lower, unit in [("N", False, False), ("T", True, False), (2, False, True), (0, True, True)]:
        triangle = np.tril(a) if lower else np.triu(a)
        triangle = np.where(np.eye(order, dtype=bool) & unit, 1, triangle)
        triangle = {"T": triangle.mT, 2: adjoint(triangle)}.get(trans, triangle)
        check.assert_solves(triangle, linalg.solve_triangular(a, b, trans, lower, unit, **options), b)


def shapes(order):
    return [(order, order), (order + 2, order), (order, order + 3)]


def check_lu(rng, count, order, dtype, **options):
    for shape in shapes(order):
        a = mixture(rng, count, shape, dtype)
        p, lower, upper = linalg.lu(a, **options)
        assert np.abs(lower).max() <= 1.5  # complex pivots are chosen by their larger part
        check.assert_product(a, p, lower, upper)


def check_det(rng, count, order, dtype, **options):
    a = check.hard(rng, "random", (count, order, order), dtype) * 2
    rtol = 300 * np.finfo(dtype).eps
    assert_allclose(linalg.det(a, **options), np.linalg.det(a), rtol)
    for scale in (1, np.finfo(dtype).max / 4, np.finfo(dtype).tiny * 2**24):
        sign, logarithm = linalg.slogdet(a * scale, **options)
        assert sign.dtype == a.dtype and logarithm.dtype == a.real.dtype
        assert_allclose(sign, np.linalg.slogdet(a).sign, rtol)
        assert_allclose(logarithm, np.linalg.slogdet(a).logabsdet + order * np.log(scale), rtol, rtol)


def check_matmul(rng, count, order, dtype, **options):
    for rows, depth, columns in [(order, order, 1), (order + 1, order, order + 4)]:
        a, b = gaussian(rng, (count, rows, depth), dtype), gaussian(rng, (count, depth, columns), dtype)
        check.assert_small(linalg.matmul(a, b, **options) - check.wide(a) @ b, norm(a) * norm(b), dtype)


def check_qr(rng, count, order, dtype, **options):
    for shape in shapes(order):
        a = mixture(rng, count, shape, dtype)
        for mode in ("complete", "reduced"):
            q, r = linalg.qr(a, mode, **options)
            assert r.shape == np.linalg.qr(a, mode).R.shape
            check.assert_qr(a, q, r)
        check.assert_small(linalg.qr(a, "r", **options) - r, norm(a), dtype)
        assert_allclose(q[0], np.linalg.qr(a[0]).Q, atol=1000 * np.finfo(dtype).eps)  # so the signs are LAPACK's


def check_lstsq(rng, count, order, dtype, **options):
    for shape, sides in zip(shapes(order), (1, 5, 2), strict=True):
        a = mixture(rng, count, shape, dtype)
        b = gaussian(rng, (count, shape[0], sides), dtype) * np.abs(a).max(axis=(1, 2), keepdims=True)
        with np.errstate(over="ignore"):  # the huge kind's squared residuals
            x, residuals, rank, values = linalg.lstsq(a, b, **options)
        check.assert_least_squares(a, x, b)
        check.assert_same_values(values, np.linalg.svdvals(a))
        tolerance = 3000 * np.finfo(dtype).eps
        assert_allclose(x[0], np.linalg.lstsq(a[0], b[0])[0], tolerance, tolerance)
        assert_allclose(residuals[0], (np.abs(b[0] - a[0] @ x[0]) ** 2).sum(axis=0), tolerance, tolerance)
        assert rank[0] == order


def check_eigh(rng, count, order, dtype, **options):
    a = mixture(rng, count, (order, order), dtype, "hermitian")
    check.assert_eigh(a, *linalg.eigh(np.tril(a), **options))
    check.assert_eigh(a, *linalg.eigh(np.triu(a), "U", **options))
    check.assert_same_values(linalg.eigvalsh(a, **options), np.linalg.eigvalsh(a))


def check_svd(rng, count, order, dtype, **options):
    for shape in shapes(order):
        a = mixture(rng, count, shape, dtype)
        for full in (True, False):
            u, values, vh = linalg.svd(a, full, **options)
            assert (u.shape[-1], vh.shape[-2]) == (shape if full else (order, order))
            check.assert_svd(a, u, values, vh)
        check.assert_same_values(linalg.svdvals(a, **options), np.linalg.svdvals(a))


def check_eig(rng, count, order, dtype, **options):
    a = mixture(rng, count, (order, order), dtype)
    values, vectors = linalg.eig(a, **options)
    check.assert_small(check.wide(a) @ vectors - check.wide(vectors) * values[:, None], norm(a) * order, dtype)
    assert_allclose(np.linalg.norm(vectors, axis=1), 1, 10 * np.finfo(dtype).eps)
    check.assert_same_values(np.sort(linalg.eigvals(a[:1], **options)), np.sort(np.linalg.eigvals(a[:1])))


def check_expm(rng, count, order, dtype, **options):
    a = gaussian(rng, (count, order, order), dtype) * np.geomspace(1e-3, 3, count).astype(dtype)[:, None, None]
    small = a.astype(np.result_type(dtype, np.longdouble)) / 256
    expected = np.eye(order)
    for power in range(14, 0, -1):
        expected = np.eye(order) + small @ expected / power
    for _ in range(8):
        expected = expected @ expected
    limit = 1 if options == LANES else 30  # SciPy's errors are larger
    check.assert_small(linalg.expm(a, **options) - expected, norm(expected) * (1 + norm(a)) * limit, dtype)


def check_solves_with_factors(rng, count, order, dtype, **options):
    a = check.hard(rng, "random", (count, order, order), dtype)
    b = gaussian(rng, (count, order, 2), dtype)
    factors = linalg.lu_factor(a, method="lapack")
    for trans, each in enumerate((a, a.mT, adjoint(a))):
        check.assert_solves(each, linalg.lu_solve(factors, b, trans, **options), b)
    a = check.hard(rng, "random", (count, order, order), dtype, "definite")
    for lower in (True, False):
        factor, _ = linalg.cho_factor(a, lower, method="lapack")
        other_triangle = np.triu(a, 1) if lower else np.tril(a, -1)
        check.assert_solves(a, linalg.cho_solve((factor + other_triangle, lower), b, **options), b)


CHECKS = [value for name, value in list(globals().items()) if name.startswith("check_")]
each_routine = pytest.mark.parametrize("routine", CHECKS, ids=lambda routine: routine.__name__.removeprefix("check_"))


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])  # the precision changes only how entries are moved
@each_routine
def test_residuals_in_the_lanes(routine, dtype, rng):
    for count, order in [(33, 1), (31, 2), (17, 3), (16, 4), (15, 5), (9, 7), (8, 10), (7, 13), (6, 21), (1, 6)]:
        routine(rng, count, order, dtype, **LANES)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@each_routine
def test_residuals_in_lapack(routine, dtype, rng):
    routine(rng, 6, 5, dtype, method="lapack")


@pytest.mark.parametrize("routine", [check_solve, check_solve_definite, check_inv, check_eigh, check_svd])
def test_residuals_in_registers(routine, rng, capfd):
    for order, dtype in [(2, np.float32), (3, np.float64)] + [(6, np.float32)] * ("solve" in routine.__name__):
        routine(rng, OWN_FORM_FROM + 1, order, dtype, **LANES)
    assert "warning" not in capfd.readouterr().err  # LLVM's, about a loop that it could not unroll


@pytest.mark.parametrize("routine", [check_solve, check_svd])
def test_every_instruction_set(routine, target, rng):
    routine(rng, 19, 11, np.complex64, **LANES)


@each_routine
def test_on_a_warp(routine, warp, rng):
    routine(rng, 33, 3, np.float32, **LANES)  # square problems are in registers, and the others in shared memory


def test_pivots_and_updates_on_a_warp(warp, rng):
    a = gaussian(rng, (33, 3, 3), np.float32)
    q, r, order = linalg.qr(a, pivoting=True, **LANES)
    check.assert_qr(np.take_along_axis(a, order[:, None], 2), q, r)
    lower = linalg.cholesky_update(r.mT, a[..., :1], **LANES)
    check.assert_product(r.mT @ r + a[..., :1] @ a[..., :1].mT, lower, lower.mT)


def test_a_warp_gives_the_cpus_bits_from_its_workspace(warp, rng):
    a = mixture(rng, 35, (6, 6), np.complex128, "hermitian")
    found = linalg.eigh(a, **LANES)
    with lanes.use(lanes.host_target()):
        expected = linalg.eigh(a, **LANES)
    if lanes.host_target().name != "generic":  # which has no fused multiply-add
        assert_array_equal(found.eigenvectors, expected.eigenvectors)
    check.assert_eigh(a, *found)


def test_order_128_in_the_lanes(rng):
    a = check.hard(rng, "random", (3, 128, 128), np.float64, "definite")
    check.assert_solves(a, linalg.solve(a, a[..., :2], **LANES), a[..., :2])
    check.assert_eigh(a, *linalg.eigh(a, **LANES))
    check.assert_svd(a, *linalg.svd(a, **LANES))


def sparse_integers(rng, count, shape, dtype):
    """Zeros on diagonals, splits, ties and exact rank loss, in every pattern."""
    return (rng.integers(-2, 3, (count, *shape)) * (rng.random((count, *shape)) < rng.random((count, 1, 1)))).astype(
        dtype
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", [2, 3, 4, 7])
def test_iterations_converge_on_degenerate_matrices(order, dtype, rng):
    a = sparse_integers(rng, 1500, (order, order), dtype)
    bidiagonal = np.triu(np.tril(a, 1))
    spread = bidiagonal * (np.finfo(dtype).eps ** rng.uniform(0, 3, a.shape)).astype(dtype)
    for each in (a, bidiagonal, spread):
        check.assert_svd(each, *linalg.svd(each, **LANES))
        check.assert_eigh(each + each.mT, *linalg.eigh(each + each.mT, **LANES))
        check.assert_qr(each, *linalg.qr(each, **LANES))


@pytest.mark.parametrize("shape", [(6, 4), (4, 4), (3, 5)])
def test_lstsq_and_pinv_lose_rank_as_numpy_does(shape, rng):
    a, b = sparse_integers(rng, 200, shape, np.float64), gaussian(rng, (200, shape[0]), np.float64)
    x, _, rank, _ = linalg.lstsq(a, b, **LANES)
    assert_array_equal(rank, np.linalg.matrix_rank(a))
    assert_allclose(x, [np.linalg.lstsq(*each)[0] for each in zip(a, b, strict=True)], atol=1e-11)
    for dtype, tolerance in [(np.float64, 1e-11), (np.float32, 1e-3)]:
        assert_allclose(linalg.pinv(a.astype(dtype), 1e-12, **LANES), np.linalg.pinv(a, 1e-12), atol=tolerance)


def test_lstsq_sees_the_rank_that_pivoting_hides():
    order, sine = 30, np.sin(0.9)
    kahan = np.diag((sine * (1 - 1e-7)) ** np.arange(order)) @ (np.eye(order) - np.cos(0.9) * np.tri(order, k=-1).T)
    kahan = kahan * (1 - 1e-6) ** np.arange(order)
    assert (
        linalg.lstsq(kahan, np.ones(order), 1e-7, **LANES).rank == np.linalg.lstsq(kahan, np.ones(order), 1e-7)[2] == 29
    )


def test_qr_keeps_columns_whose_squares_underflow(rng):
    a = gaussian(rng, (5, 4, 4), np.float32) * np.float32([1, 1e-20, 1e-25, 1e-30])
    q, r = linalg.qr(a, **LANES)
    check.assert_orthonormal(q)
    assert_allclose(r, np.linalg.qr(a).R, rtol=2e-3)


@pytest.mark.parametrize("p", [None, -2, 1, -1, np.inf, "fro", "nuc"])
def test_cond(p, rng):
    a = gaussian(rng, (20, 4, 4), np.complex128)
    a[3] = 0
    with np.errstate(all="ignore"):
        expected = [np.inf if index == 3 else np.linalg.cond(each, p) for index, each in enumerate(a)]
    assert_allclose(linalg.cond(a, p, **LANES), expected, 1e-10)
    assert linalg.cond(a[0], p) == pytest.approx(expected[0])


def test_hermitian_svd_and_pinv(rng):
    a = check.hard(rng, "random", (9, 4, 4), np.complex128, "hermitian")
    check.assert_svd(a, *linalg.svd(a, hermitian=True))
    assert_allclose(linalg.svd(a, compute_uv=False, hermitian=True), np.linalg.svdvals(a))
    assert_allclose(linalg.pinv(a, hermitian=True, rtol=0.5), np.linalg.pinv(a, rtol=0.5), atol=1e-12)


@each_method
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_generalised_eigh_is_scipys(dtype, method, rng):
    a, b = (check.hard(rng, "random", (9, 5, 5), dtype, form) for form in ("hermitian", "definite"))
    values, vectors = linalg.eigh(np.tril(a), b=np.tril(b), method=method)
    tolerance = 100 * np.finfo(dtype).eps
    assert (values.dtype, vectors.dtype) == (a.real.dtype, dtype)
    assert_allclose(values, [scipy.linalg.eigvalsh(*pair) for pair in zip(a, b, strict=True)], atol=tolerance * 10)
    assert_allclose(adjoint(vectors) @ b @ vectors, np.broadcast_to(np.eye(5), a.shape), atol=tolerance)
    assert_allclose(a @ vectors, b @ vectors * values[:, None], atol=tolerance)
    assert_allclose(linalg.eigvalsh(np.triu(a), "U", b=np.triu(b), method=method), values, atol=tolerance)
    b[4] *= -1
    assert np.isnan(linalg.eigvalsh(a, b, errors="nan", method=method)).any(axis=1).nonzero()[0].tolist() == [4]


@pytest.mark.parametrize(("order", "dtype"), [(4, np.float64), (7, np.float32), (8, np.float64)])
def test_square_products_where_they_lie(order, dtype, rng, monkeypatch):
    monkeypatch.setattr(compiling, "COMPILING_SECONDS", 0)
    a, b = gaussian(rng, (2, 3, 100, order, order), dtype)
    for pair in [(a, b), (a[0, 0], b), (a, b[0, 0]), (a[0], b)]:
        assert_allclose(linalg.matmul(*pair), np.matmul(*pair), atol=100 * np.finfo(dtype).eps, strict=True)


def test_lu_has_scipys_conventions(rng):
    a = gaussian(rng, (9, 5, 5), np.float64)
    for found, expected in [
        (linalg.lu_factor(a, **LANES), scipy.linalg.lu_factor(a[4])),
        (linalg.lu(a, p_indices=True, **LANES), scipy.linalg.lu(a[4], p_indices=True)),
    ]:
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours[4], theirs, atol=1e-13)
