"""A call that is replayed gives what it would have given the first time."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from biolanes import flow, linalg
from biolanes.linalg import replay
from tests.linalg.residuals import gaussian, hard
from tests.linalg.test_interface import ROUTINES, arrays

CALLS = ROUTINES | {
    "upper": functools.partial(linalg.cholesky, upper=True),
    "eigh U": lambda a: linalg.eigh(a, "U"),
    "adjoint": lambda a: linalg.solve_triangular(a, a, "C"),
    "hermitian": functools.partial(linalg.svd, hermitian=True),
    "pivoted": functools.partial(linalg.qr, pivoting=True),
    "indices": functools.partial(linalg.lu, p_indices=True),
    "update": lambda a: linalg.cholesky_update(a, a[..., :1], upper=True),
    "broadcast": lambda a: linalg.solve(a[..., None, :, :], np.stack([a, 2 * a], -3)),
    "lapack": functools.partial(linalg.lu, method="lapack"),
}


@pytest.fixture(autouse=True)
def forget():
    replay._known.clear()


@pytest.mark.parametrize("name", CALLS)
def test_the_same_bits_in_arrays_of_their_own(name, rng):
    for shape, dtype in [((3, 3), np.float64), ((5, 3, 3), np.complex128), ((20, 20), np.float64)]:
        inputs = [hard(rng, "random", shape, dtype, "definite") for _ in range(4)]
        inputs[3] = np.asfortranarray(inputs[3])
        found = [CALLS[name](a) for a in inputs]
        for a, result in zip(inputs, found, strict=True):
            replay._known.clear()
            expected = CALLS[name](a)
            assert type(result) is type(expected)
            for ours, afresh in zip(arrays(result), arrays(expected), strict=True):
                assert_array_equal(ours, afresh, strict=True)


def test_a_failure_is_reported_between_replays(monkeypatch):
    for _ in range(2):
        assert linalg.inv(np.array([[2, 0], [0, 4]]))[1, 1] == 0.25
    with pytest.raises(linalg.MatrixError, match="singular"):
        linalg.inv(np.array([[1, 2], [2, 4]]))
    monkeypatch.setattr(linalg.systems, "Stack", None)
    assert linalg.inv(np.array([[2, 0], [0, 8]]))[1, 1] == 0.125


def test_a_low_rank_is_not_remembered(rng):
    a, b = gaussian(rng, (5, 3), np.float64), np.ones(5)
    ranks = [linalg.lstsq(each, b).rank for each in (a, a[:, [0, 1, 1]], a, a, a[:, [0, 0, 0]], a)]
    assert ranks == [3, 2, 3, 3, 1, 3]


def test_threads_do_not_share_a_replay():
    found = flow.map(lambda k: linalg.inv(np.eye(40) / k)[0, 0], [2.0 ** (k % 9) for k in range(400)], threads=3)
    assert list(found) == [2.0 ** (k % 9) for k in range(400)]
