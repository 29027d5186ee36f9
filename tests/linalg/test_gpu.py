"""Matrices that a warp shares, arrays that are on a GPU already, and the cutting of a stack for a device."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import InputError, flow, lanes, linalg
from biolanes.linalg.blocked.kernels import views
from biolanes.linalg.gpu import memory
from tests.lanes.fake_cupy import Tensor
from tests.linalg import test_batched as stacks
from tests.linalg.residuals import gaussian
from tests.linalg.test_blocked import ROWS

SHARED_BY_A_WARP = [
    (stacks.check_solve, np.float64),
    (stacks.check_inv, np.complex128),
    (stacks.check_cholesky, np.float64),
]


@pytest.mark.parametrize(("routine", "dtype"), SHARED_BY_A_WARP, ids=lambda each: each.__name__.removeprefix("check_"))
def test_a_warp_shares_a_matrix(routine, dtype, warp, rng, monkeypatch):
    """One room serves all, so that each kernel compiles once. The larger matrices overflow it."""
    monkeypatch.setattr(views, "ROOMS", views.ROOMS[-1:])
    for order in (10, 35):
        routine(rng, 1, order, dtype, **ROWS)


def test_a_matrix_of_order_64_is_held_on_the_chip(gpu, rng, monkeypatch):
    monkeypatch.setattr(views, "ROOMS", views.ROOMS[-1:])
    sized = views.Workspace.sized
    monkeypatch.setattr(views.Workspace, "sized", lambda entries, *others: sized(0, 0, others[1], 4))  # for the swaps
    a, b = gaussian(rng, (2, 64, 64), np.float64), gaussian(rng, 64, np.float64)
    with lanes.traffic() as seen:
        x = linalg.solve(gpu.asarray(a), gpu.asarray(b))
    assert seen.launches[0] == ("linalg.blocked.systems.solve", 2)
    assert_allclose(x.get(), np.linalg.solve(a, b), atol=1e-10)


def test_arrays_on_a_gpu_stay_there(gpu, rng):
    a, b = gaussian(rng, (2, 20, 3, 3), np.float32), gaussian(rng, (20, 3, 1), np.float32)
    given = gpu.asarray(a), gpu.asarray(b)
    if not hasattr(given[0], "strides"):
        pytest.skip("needs an NVIDIA GPU, or a stand-in for CuPy that has strided views")
    with lanes.traffic() as seen:
        x = linalg.solve(given[0][:, :, ::-1], given[1])
        inverse = linalg.inv(given[0][1].T.T)
    assert isinstance(x, gpu.ndarray) and isinstance(inverse, gpu.ndarray)
    assert seen.bytes_up == seen.bytes_down == 64 + 32  # a byte of status for each lane
    assert_allclose(x.get(), np.linalg.solve(a[:, :, ::-1], b), 1e-6, strict=True)
    assert_allclose(inverse.get(), np.linalg.inv(a[1]), 1e-6, strict=True)


CALLS = {
    "det": linalg.det,
    "eigh": lambda a: linalg.eigh(a, "U"),
    "eigvals": linalg.eigvals,
    "pinv": linalg.pinv,
    "cond": linalg.cond,
    "matrix_rank": linalg.matrix_rank,
    "matmul": lambda a: linalg.matmul(a, a[0]),
    "qr": linalg.qr,
    "lstsq": lambda a: linalg.lstsq(a[:3], a[3]),
    "a host operand": lambda a: linalg.solve(a, np.float32([1, 2, 3])),
    "lu": linalg.lu,
    "ldl": linalg.ldl,
    "lapack": lambda a: linalg.inv(a, method="lapack"),
    "gsvd": lambda a: linalg.gsvd(a[0], a[1]),
    "empty": lambda a: linalg.inv(a[:0]),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_on_a_gpu_are_the_cpus(name, gpu, rng):
    a = gaussian(rng, (5, 3, 3), np.float32)
    a = a + a.mT
    found, expected = (each if isinstance(each, tuple) else (each,) for each in map(CALLS[name], (gpu.asarray(a), a)))
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours.get(), np.asarray(theirs), 1e-4, 1e-5, strict=True)


def test_complex_arrays_are_conjugated_on_the_gpu(gpu, rng):
    a = gaussian(rng, (2, 3, 19), np.complex64)
    view = lanes.DeviceArray.of(gpu.asarray(a)).swapaxes(0, 1)
    assert_array_equal(memory.to_host(memory.conjugated(view)), a.swapaxes(0, 1).conj())


@pytest.mark.parametrize("most_moved_alone", [0, 64])
def test_doubtful_and_failed_matrices_on_a_gpu(most_moved_alone, gpu, rng, monkeypatch):
    monkeypatch.setattr(memory, "_MOST_MOVED_ALONE", most_moved_alone)
    a = gaussian(rng, (2, 4, 3, 3), np.float32)
    a[0, 1] = 1
    a[1, 2] = [[2**13 + 1, 2**13, 0], [2**13, 2**13 - 1, 0], [0, 0, 1]]  # whose second pivot is tiny
    found = linalg.inv(gpu.asarray(a), errors="nan").get()
    assert_allclose(found, linalg.inv(a, errors="nan"), 1e-6)
    assert np.isnan(found[0, 1]).all() and (found[1, 2] == np.linalg.inv(a[1, 2])).all()
    with pytest.raises(linalg.MatrixError) as caught:
        linalg.inv(gpu.asarray(a))
    assert caught.value.indices == [(0, 1)]


def test_another_librarys_arrays_come_back_as_its_own(fake_cupy, rng, monkeypatch):
    a = gaussian(rng, (4, 3, 3), np.float32)
    assert isinstance(linalg.inv(Tensor(fake_cupy.asarray(a))), fake_cupy.ndarray)
    monkeypatch.setattr(sys.modules["tests"], "from_dlpack", Tensor, raising=False)  # as PyTorch has it
    assert_allclose(linalg.inv(Tensor(fake_cupy.asarray(a))).array.get(), np.linalg.inv(a), 1e-6)
    given = Tensor(fake_cupy.asarray(a))
    given.__array_namespace__ = lambda: SimpleNamespace(from_dlpack=lambda array: ("its own", array.shape))
    assert linalg.inv(given) == ("its own", a.shape)
    with pytest.raises(InputError, match="are on cuda:0"):
        linalg.inv(given, device="cpu")


def test_every_launch_fills_the_device(fake_cupy, rng, monkeypatch):
    monkeypatch.setattr("biolanes.flow.device.cuda.LEAST_WARPS_PER_MULTIPROCESSOR", 1)
    monkeypatch.setattr("biolanes.flow.device.cuda.CudaDevice.expected_speed", 1e9)
    monkeypatch.setattr("biolanes.linalg.launches.LONGEST_SLICE", 0)
    a = gaussian(rng, (150, 3, 3), np.float32)
    with lanes.traffic() as seen, flow.Runtime(16, "cuda"):
        assert_allclose(linalg.inv(a), np.linalg.inv(a), 1e-6)
    assert seen.launches and all(warps >= 2 for _, warps in seen.launches)
    assert seen.bytes_up < 1.1 * a.nbytes
    with lanes.traffic() as seen:
        linalg.inv(a[:63], device="cuda")
    assert (seen.launches, list(seen.reasons)) == ([], ["a stack needs 64 matrices to fill it"])


def test_large_matrices_need_no_cublas(fake_cupy, rng, monkeypatch):
    def without_cublas(name):
        raise ImportError("libcublasLt.so.13: cannot open shared object file: No such file or directory")

    monkeypatch.setattr("biolanes.flow.device.cuda.CudaDevice.expected_speed", 1e9)
    monkeypatch.setattr("biolanes.linalg.tiled.blas.importlib", SimpleNamespace(import_module=without_cublas))
    a, b = gaussian(rng, (2, 90, 90), np.float64)
    for assume, each in [("gen", a), ("pos", a @ a.T + np.eye(90))]:
        with lanes.traffic() as seen, flow.Runtime(1, "cuda"):
            assert_allclose(each @ linalg.solve(each, b, assume=assume, method="tiles", tile=16), b, atol=1e-9)
        assert any("libcublasLt" in reason for reason in seen.reasons)
