"""The algorithms for large matrices, on small ones with small tiles."""

import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import flow, linalg
from biolanes.flow.testing import SimulatedDevice
from biolanes.linalg.blocked import strips
from biolanes.linalg.tiled import solving, tall, two_stage
from tests.linalg import residuals as check
from tests.linalg import test_batched as stacks
from tests.linalg.residuals import DTYPES, KINDS, adjoint, gaussian, hard, mixture, norm

TILES = {"method": "tiles", "tile": 8}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["solve", "solve_definite", "cholesky", "lu", "qr", "lstsq"])
def test_tile_factorizations(name, dtype, rng):
    routine = getattr(stacks, f"check_{name}")
    routine(rng, 6, 27, dtype, **TILES)
    routine(rng, 2, 1, dtype, **TILES)
    routine(rng, 2, 37, dtype, method="tiles", tile=9, threads=1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["solve", "solve_definite", "cholesky", "lu", "inv", "det"])
def test_strips(name, dtype, rng, monkeypatch):
    monkeypatch.setattr(strips, "WIDTH", 16)
    for count, order in [(6, 37), (1, 32), (1, 1), (1, 30)]:
        getattr(stacks, f"check_{name}")(rng, count, order, dtype, method="strips")


def test_strips_give_the_bits_of_rows(rng):
    a = gaussian(rng, (421, 421), np.float64)
    for routine, operands in [(linalg.inv, [a]), (linalg.solve, [a, a[:, :150]]), (linalg.cholesky, [a @ a.T])]:
        assert_array_equal(routine(*operands, method="strips", threads=3), routine(*operands, method="rows"))


def test_the_recursive_panel_takes_lapacks_pivots(rng):
    a = gaussian(rng, (333, 301), np.float64)
    (factors, swaps), expected = linalg.lu_factor(a, method="tiles", tile=150), scipy.linalg.lu_factor(a)
    assert_array_equal(swaps, expected[1])
    assert_allclose(factors, expected[0], atol=1e-10)


@pytest.mark.parametrize("method", ["tiles", "mixed"])
@pytest.mark.parametrize("scale", [1e-8, 1e-14, 0])
@pytest.mark.parametrize("layout", "CF")
def test_pivots_come_from_other_tiles(method, scale, layout, rng):
    """dask.array's solve leaves a residual of 88 on the matrix with 1e-14."""
    a, b = gaussian(rng, (200, 200), np.float64).copy(layout), gaussian(rng, (200, 1), np.float64)
    a[:100, :100] *= scale
    check.assert_solves(a, linalg.solve(a, b, method=method, tile=100), b)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("options", [TILES, {"method": "lapack"}, {"method": "tiles", "tile": 5}], ids=str)
def test_ldl(options, dtype, rng):
    a = mixture(rng, 6, (29, 29), dtype, "hermitian")
    a[0] -= np.diag(a[0].diagonal())  # so that pivots of two columns are needed
    symmetric = np.tril(a) + np.tril(a, -1).mT
    for matrix, lower, hermitian in [(a, True, True), (a, False, True), (symmetric, True, False)]:
        outer, d, order = linalg.ldl(np.tril(matrix) if lower else np.triu(matrix), lower, hermitian, **options)
        check.assert_product(matrix, outer, d, adjoint(outer) if hermitian else outer.mT)
        triangle = np.take_along_axis(outer, order[..., None], 1)
        assert not (np.triu(triangle, 1) if lower else np.tril(triangle, -1)).any()
        assert d[0].diagonal(1).any() and not np.triu(d, 2).any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(31, 31), (37, 20), (20, 33)])
@pytest.mark.parametrize("options", [TILES, {"method": "lapack"}, {"method": "lanes"}], ids=str)
def test_pivoted_qr(options, shape, dtype, rng):
    a = mixture(rng, 8, shape, dtype)
    a[6, :, 5:], a[7] = a[6, :, :1], 0
    q, r, order = linalg.qr(a, pivoting=True, **options)
    check.assert_qr(np.take_along_axis(a, order[:, None], 2), q, r)
    sizes = np.abs(r.diagonal(0, 1, 2))
    assert (sizes[:, 1:] <= sizes[:, :-1] * 1.01 + np.finfo(dtype).eps ** 2 * sizes[:, :1]).all()
    assert_array_equal(order[0], scipy.linalg.qr(a[0], pivoting=True)[2])
    assert_array_equal(linalg.qr(a, "r", pivoting=True, **options)[0], r)


@pytest.mark.parametrize("dtype", DTYPES)
def test_strassen(dtype, rng):
    for rows, depth, columns in [(32, 32, 32), (37, 29, 43), (5, 40, 40)]:
        a, b = gaussian(rng, (2, rows, depth), dtype), gaussian(rng, (depth, columns), dtype)
        product = linalg.matmul(a, b, strassen=8)
        check.assert_small(product - check.wide(a) @ b, norm(a) * norm(b), dtype)
        assert np.array_equal(product, linalg.matmul(a, b, strassen=100)) == (rows < 8)


def test_only_matmul_uses_strassen(rng):
    a = gaussian(rng, (40, 40), np.float64)
    assert_array_equal(linalg.solve(a, a, strassen=4, **TILES), linalg.solve(a, a, **TILES))


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("assume", ["gen", "pos"])
@pytest.mark.parametrize("kind", KINDS)
def test_mixed_precision_refines_or_falls_back(kind, assume, dtype, rng, monkeypatch):
    fallbacks, full = [], solving.solve
    monkeypatch.setattr(solving, "solve", lambda *arguments: fallbacks.append(1) or full(*arguments))
    a = hard(rng, kind, (150, 150), dtype, "definite" if assume == "pos" else "general")
    b = stacks.right_sides(rng, a, 2)
    x = linalg.solve(np.tril(a) if assume == "pos" else a, b, assume=assume, method="mixed", tile=32)
    check.assert_solves(a, x, b)
    if kind != "graded":
        assert bool(fallbacks) == (kind not in ("random", "repeated"))


@pytest.mark.parametrize("axis", [0, 1])
def test_mixed_precision_is_as_accurate_on_a_badly_scaled_matrix(axis, rng):
    grades = np.geomspace(1, 1e-12, 120)
    a = hard(rng, "random", (120, 120), np.float64) * np.expand_dims(grades, axis)
    x = rng.uniform(1, 2, 120) / (grades if axis == 0 else 1)
    assert_allclose(linalg.solve(a, a @ x, method="mixed"), x, rtol=1e-11)


@pytest.mark.parametrize("dtype", DTYPES)
def test_two_stages(dtype, rng, monkeypatch):
    monkeypatch.setattr(two_stage, "TILE", 10)
    monkeypatch.setattr(two_stage, "SWEEPS_IN_BLOCK", 5)
    for count, order, band in [(6, 30, 4), (1, 23, 7), (1, 16, 8), (1, 5, 8), (1, 1, 4), (1, 2, 1), (1, 9, 1)]:
        stacks.check_eigh(rng, count, order, dtype, method="two-stage", tile=band)
        stacks.check_svd(rng, count, order, dtype, method="two-stage", tile=band, threads=1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_bisection(dtype, rng):
    """Wilkinson's matrix has pairs of values that are equal to rounding, and the path's minors are often zero."""
    path = np.eye(41, k=1) + np.eye(41, k=-1)
    special = np.stack([path, path + np.diag(abs(np.arange(-20, 21))), path * 1e-11 + np.eye(41)]).astype(dtype)
    for a in (mixture(rng, 6, (37, 37), dtype, "hermitian"), special, np.ones((1, 1), dtype)):
        check.assert_same_values(linalg.eigvalsh(np.tril(a), method="bisection"), np.linalg.eigvalsh(a))
    graded = np.geomspace(1e-30, 1, 9).astype(dtype)
    assert_allclose(linalg.eigvalsh(np.diag(graded), method="bisection"), graded.real, rtol=1e-6)


def test_two_stages_with_the_tuned_sizes(rng):
    a = hard(rng, "random", (451, 451), np.float64, "hermitian")
    check.assert_eigh(a, *linalg.eigh(a, method="two-stage", threads=3))
    check.assert_svd(a, *linalg.svd(a, method="two-stage"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1001, 7), (600, 1), (9, 9), (700, 18)])
def test_tall(shape, dtype, rng, monkeypatch):
    for name in ("NARROW_BYTES", "WIDE_BYTES", "WHOLE_BYTES", "TRIANGLE_BYTES"):
        monkeypatch.setattr(tall, name, 1)
    a = np.concatenate([mixture(rng, 6, shape, dtype), gaussian(rng, (2, *shape), dtype)])
    a[7, :, -1] = a[7, :, 0]
    q, r = linalg.qr(a, method="tall")
    check.assert_qr(a, q, r)
    check.assert_same_values(np.linalg.svdvals(linalg.qr(a, "r", method="tall")), np.linalg.svdvals(a))
    tolerance = 3000 * np.finfo(dtype).eps
    for index in (0, 3, 6):
        assert_allclose(q[index], np.linalg.qr(a[index]).Q, atol=tolerance)
    for each in (a[:2], a[6:].mT):
        check.assert_svd(each, *linalg.svd(each, False, method="tall"))
        check.assert_same_values(linalg.svdvals(each, method="tall"), np.linalg.svdvals(each))
    b = gaussian(rng, (8, shape[0], 17), dtype) * np.abs(a).max(axis=(1, 2), keepdims=True)
    x, residuals, rank, values = linalg.lstsq(a, b, method="tall")
    check.assert_least_squares(a, x, b)
    check.assert_same_values(values, np.linalg.svdvals(a))
    assert list(rank[6:]) == [shape[1], max(1, shape[1] - 1)]
    for index in (0, 6, 7):
        assert_allclose(x[index], np.linalg.lstsq(a[index], b[index], 1e-5)[0], tolerance, tolerance * 10)
        expected = (np.abs(b[index] - a[index] @ x[index]) ** 2).sum(axis=0)
        assert_allclose(residuals[index], expected, tolerance, tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tall_matrix_that_is_unlike_its_sample(dtype, rng, monkeypatch):
    monkeypatch.setattr(tall, "WHOLE_BYTES", 1)
    a = gaussian(rng, (20_000, 2), dtype)
    for spike in (0, 1e5):
        a[1] += spike
        check.assert_qr(a, *linalg.qr(a, method="tall"))
        assert_allclose(linalg.qr(a, method="tall").Q, np.linalg.qr(a).Q, atol=1e-3)


def test_least_squares_stream_from_a_file(rng, tmp_path):
    a = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float64, (400_000, 16))
    a[:] = rng.standard_normal(a.shape) + 1000
    b = a @ np.arange(16.0)
    a = np.load(tmp_path / "a.npy", mmap_mode="r")
    tracemalloc.start()
    x, r = linalg.lstsq(a, b, threads=2).x, linalg.qr(a, "r", threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(x, np.arange(16.0), atol=1e-9)
    assert_allclose(r.T @ r, a.T @ a, atol=1e-12 * (r**2).sum())
    assert peak < a.nbytes / 8


class Eager(SimulatedDevice):
    expected_speed = 1e6


@pytest.mark.parametrize("routine", [stacks.check_lu, stacks.check_cholesky, stacks.check_qr])
def test_updates_on_a_device(routine, rng):
    device = Eager()
    with flow.Runtime(1, device):
        routine(rng, 2, 30, np.complex128, **TILES)
    assert device.calls["upload"] and device.calls["download"]


def test_real_matrices(shared):
    definite, general = (
        scipy.io.mmread(shared / "linalg/matrices" / name).toarray() for name in ("lund_a.mtx", "pores_1.mtx")
    )
    for a, assume in [(definite, "pos"), (general, "gen")]:
        for method in ("lanes", "tiles", "mixed"):
            check.assert_solves(a, linalg.solve(a, a[:, :2], assume=assume, method=method, tile=16), a[:, :2])
    check.assert_eigh(definite, *linalg.eigh(definite, method="two-stage", tile=16))
