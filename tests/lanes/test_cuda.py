"""The launcher, against a stand-in for CuPy."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1, cuda
from tests.lanes.fake_cupy import Tensor, real_cupy


@pytest.fixture
def cupy(fake_cupy):
    with ln.use(ln.cuda_target()):
        yield fake_cupy


@ln.kernel(lanes=np.float32)
def look_up(item: int, table: Array1[np.float32], index: Array2[np.int32], scale: float, out: Array2[np.float32]):
    ln.store(out, item, ln.gather(table, ln.load(index, item)) * scale)


def problem(items):
    rng = np.random.default_rng(1)
    table = rng.random(50, np.float32)
    index = rng.integers(0, 50, (items, 32), np.int32)
    return table, index, np.zeros(index.shape, np.float32), table[index] * np.float32(1.5)


def test_numpy_arrays_are_copied_in_and_only_the_written_ones_back(cupy):
    table, index, out, wanted = problem(9)
    look_up(9, table, index, 1.5, out)
    assert_array_equal(out, wanted)
    assert (sorted(cupy.copied_in), cupy.copied_out) == ([(9, 32), (9, 32), (50,)], [(9, 32)])
    assert cupy.launches == [((3,), (32, 4))]


def test_cupy_and_dlpack_arrays_are_not_copied(cupy):
    *arrays, wanted = problem(9)
    table, index, out = map(cupy.asarray, arrays)
    cupy.copied_in.clear()
    look_up(9, table, Tensor(index), 1.5, Tensor(out))
    assert cupy.copied_in == cupy.copied_out == []
    assert_array_equal(out.get(), wanted)


def test_the_grid_is_bounded_by_the_device_and_by_the_workspace(cupy):
    table, index, out, wanted = problem(2000)
    look_up(2000, table, index, 1.5, out)
    assert_array_equal(out, wanted)

    @ln.kernel(lanes=np.int32)
    def remember(item: int, work: Work1[np.int32], before: Array1[np.int32]):
        before[item] = work[0]
        work[0] = item

    before = np.zeros(20, np.int32)
    remember(20, 3_200_000, before)
    assert cupy.launches == [((128,), (32, 4)), ((2,), (32, 4))]
    assert before[5:].tolist() == list(range(15))  # five workspaces fit, and no two slots share one


def test_runs_of_one_binding_keep_what_the_others_wrote(cupy):
    table, index, out, wanted = problem(400)
    run = look_up.bind(table, index, 1.5, out)
    threads = [threading.Thread(target=run, args=(first, first + 50)) for first in range(0, 400, 50)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_array_equal(out, wanted)


def test_arrays_that_overlap_on_the_host_overlap_on_the_device(cupy):
    @ln.kernel(lanes=np.int32)
    def relay(item: int, first: Array1[np.int32], second: Array1[np.int32], rows: Array2[np.int8]):
        first[1] = 7
        second[1] = second[0] + 1

    whole = ln.full(200, 0, np.int32)
    relay(1, whole[1:], whole[2:], whole[4:132].view(np.int8).reshape(-1, 32))
    assert whole[:5].tolist() == [0, 0, 7, 8, 0]


def test_a_hook_supplies_resident_copies(cupy):
    table, index, out, wanted = problem(3)
    resident = cupy.asarray(table)
    asked = []

    class Resident(cuda.Transfers):
        def copy_in(self, array, written):
            asked.append(written)
            return resident if array is table else super().copy_in(array, written)

    with cuda.transferring(Resident()):
        look_up(3, table, index, 1.5, out)
    assert_array_equal(out, wanted)
    assert (sorted(asked), cupy.copied_in.count((50,))) == ([False, False, True], 1)


def test_each_device_loads_the_kernel_and_takes_only_its_own_arrays(cupy):
    table, index, out, wanted = problem(3)
    look_up(3, on_first := cupy.asarray(table), index, 0, out)
    cupy.current = 1
    look_up(3, table, index, 1.5, out)
    assert_array_equal(out, wanted)
    with pytest.raises(TypeError, match="on GPU 0, but the kernel runs on GPU 1"):
        look_up(3, on_first, index, 1.5, out)


def test_wrong_device_arrays_are_refused(cupy):
    table, index, out, _ = problem(3)
    with pytest.raises(TypeError, match="table must be C-contiguous"):
        look_up(3, cupy.asarray(table)[::2], index, 1.5, out)
    with pytest.raises(TypeError, match="table is in a GPU's memory"):
        look_up(3, cupy.asarray(table), index, 1.5, out, target=ln.host_target())

    @ln.kernel(lanes=np.int8)
    def clear(item: int, rows: Array2[np.int8]):
        ln.store(rows, item, 0)

    with pytest.raises(TypeError, match="multiple of 4 bytes"):
        clear(1, ln.DeviceArray.of(cupy.empty(129, np.int8))[1:].reshape(1, 128))


def test_a_dlpack_array_on_the_host_serves_the_cpu():
    class OnHost:
        def __init__(self, array):
            self.__dlpack__ = array.__dlpack__
            self.__dlpack_device__ = array.__dlpack_device__

    table, index, out, wanted = problem(3)
    look_up.with_lanes(32)(3, OnHost(table), index, 1.5, OnHost(out))
    assert_array_equal(out, wanted)


def test_a_missing_cupy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ModuleNotFoundError, match="needs CuPy"):
        ln.cuda_target()


def test_the_launcher_is_not_imported_for_a_cpu():
    program = "import sys; from biolanes import lanes; print('biolanes.lanes.cuda' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.gpu
def test_cupy_arrays_on_a_stream_of_a_real_gpu():
    cupy = real_cupy()
    *arrays, wanted = problem(100_000)
    with cupy.cuda.Stream(non_blocking=True), ln.use(ln.cuda_target()):
        table, index, out = map(cupy.asarray, arrays)
        look_up(len(index), table, index, 1.5, out)
        assert_array_equal(out.get(), wanted)
