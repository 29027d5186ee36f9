"""Stacks in slices, and one matrix on a grid of workers, give what one machine gives."""

from functools import partial

import numpy as np
import pytest

from biolanes import InputError, linalg
from biolanes.flow import granularity
from biolanes.linalg import dispatch, distributed
from biolanes.linalg.tiled import grid as grids
from biolanes.linalg.tuning.table import best_grid
from tests.flow import spread


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(distributed, "SHORTEST", 1e-9)
    monkeypatch.setattr(granularity, "COARSE_STEPS", 3)


def close(found, expected):
    for ours, theirs in zip(*(each if isinstance(each, tuple) else (each,) for each in (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-10, strict=True)


def matrix(rng, *shape, definite=False):
    a = rng.normal(size=shape)
    return a @ a.mT + np.eye(shape[-1]) if definite else a


@pytest.mark.parametrize("method", ["lanes", "lapack"])
@pytest.mark.parametrize("name", ["solve", "matmul", "lstsq", "svd", "qr", "eigh", "slogdet", "lu_factor"])
def test_slices_of_a_stack(cluster, tmp_path, rng, name, method):
    operands = [matrix(rng, 4, 25, 5, 5)] + [matrix(rng, 25, 5, 2)] * (name in ("solve", "matmul", "lstsq"))
    spread.check(partial(getattr(linalg, name), *operands, method=method), cluster, tmp_path, 3, close)


@pytest.mark.parametrize("method", ["lanes", "lapack", "tiles"])
def test_failed_matrices_keep_their_places(cluster, tmp_path, rng, method):
    a = matrix(rng, 9, 5, 5, definite=True)
    a[3:6] *= -1
    a[8, 2, 1] = np.nan
    spread.check(partial(linalg.cholesky, a, method=method, errors="nan"), cluster, tmp_path, 3, close)
    with pytest.raises(linalg.MatrixError) as caught:
        linalg.cholesky(a, method=method, cluster=cluster)
    assert caught.value.indices == [3, 4, 5, 8]


@pytest.mark.parametrize("deficient", [slice(0, 20), slice(10, 30)])
def test_least_squares_with_whole_slices_of_low_rank(tmp_path, rng, deficient):
    a, b = matrix(rng, 30, 6, 3), matrix(rng, 30, 6)
    a[deficient, :, 2] = 0
    close(linalg.lstsq(a, b, method="lanes", resume=tmp_path)[:3], linalg.lstsq(a, b, method="lapack")[:3])
    assert np.allclose(linalg.lstsq(a, b, method="lanes", resume=tmp_path).s, np.linalg.svdvals(a))


def test_one_matrix_without_tiles_is_one_step(cluster, tmp_path, rng):
    spread.check(partial(linalg.eigh, matrix(rng, 9, 9, definite=True), method="lapack"), cluster, tmp_path, 1, close)
    with pytest.raises(linalg.MatrixError, match="the matrix is singular"):
        linalg.inv(np.zeros((3, 3)), method="lapack", cluster=cluster)


@pytest.mark.parametrize(
    ("name", "grid"),
    [("cholesky", None), ("cholesky", (2, 2)), ("lu_factor", None), ("lu_factor", (2, 2)), ("qr", None)],
)
def test_tiles_on_workers(cluster, tmp_path, rng, name, grid):
    a = matrix(rng, 70, 70, definite=name == "cholesky")
    run = partial(getattr(linalg, name), a, method="tiles", tile=20, grid=grid)
    spread.check(run, cluster, tmp_path, 14, close)


@pytest.mark.parametrize("grid", [(1, 1), (2, 1), (3, 2), (9, 1)])
@pytest.mark.parametrize("shape", [(150, 150), (170, 90), (90, 170)])
def test_any_grid_gives_the_same_factors(tmp_path, rng, shape, grid):
    a = matrix(rng, *shape) + 1j * matrix(rng, *shape)
    options = {"method": "tiles", "tile": 20 if grid[1] == 1 else 70, "threads": 2}
    for routine, given in (linalg.lu_factor, a), (linalg.cholesky, a @ a.conj().T + np.eye(len(a))), (linalg.qr, a):
        close(routine(given, grid=grid, resume=tmp_path, **options), routine(given, **options))


def test_a_large_matrix_goes_by_tiles_unasked(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(dispatch, "TILED_FROM", 200)
    a, b = matrix(rng, 200, 200), matrix(rng, 200, 200)
    close(linalg.solve(a, b, resume=tmp_path), np.linalg.solve(a, b))
    assert [path.name.partition("-")[0] for path in tmp_path.iterdir()] == ["factor_tiles"]
    close(linalg.solve(a + 1, b, resume=tmp_path, method="mixed"), np.linalg.solve(a + 1, b))


def test_a_factorization_carries_on_with_another_grid(cluster, tmp_path, rng):
    a, places = matrix(rng, 96, 96), iter([{"cluster": cluster}, {"grid": (2, 1)}])
    run = partial(linalg.lu_factor, a, method="tiles", tile=12)
    found, _ = spread.kill_and_resume(lambda: run(resume=tmp_path, **next(places)), 2)
    close(found, run())


@pytest.mark.parametrize("name", ["cholesky", "lu_factor", "qr"])
def test_no_step_carries_the_matrix(tmp_path, rng, monkeypatch, name):
    cloudpickle, layouts, factor = pytest.importorskip("cloudpickle"), [], grids._factor
    monkeypatch.setattr(grids, "_factor", lambda layout, *rest: layouts.append(layout) or factor(layout, *rest))
    getattr(linalg, name)(matrix(rng, 100, 100, definite=True), method="tiles", resume=tmp_path)
    assert len(cloudpickle.dumps(layouts[0])) < 10_000


def test_faults_on_a_grid_are_named(cluster):
    with pytest.raises(linalg.MatrixError, match="not positive definite"):
        linalg.cholesky(np.diag([1.0] * 30 + [-1.0] * 10), method="tiles", tile=10, cluster=cluster)
    with pytest.raises(InputError, match="grid must be"):
        linalg.cholesky(np.eye(40), method="tiles", cluster=cluster, grid=(0, 2))


def test_the_grid_grows_in_both_directions():
    grid = partial(best_grid, rows=48_000, columns=48_000, tile=1000)
    assert grid(2, shares="pivots") == (1, 2)
    assert grid(16, shares=None) == (1, 16)
    for workers in 16, 61, 256:
        height, width = grid(workers, shares="corner")
        assert 1 < height <= width
        assert 0.85 * workers <= height * width <= workers
