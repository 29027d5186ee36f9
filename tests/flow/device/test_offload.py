"""One function on either side: `flow.offload` and `flow.arrays`, against NumPy."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from biolanes import flow, lanes
from biolanes.flow import arrays
from tests.lanes.fake_cupy import Tensor


@lanes.kernel(lanes=np.float32)
def halve(item: int, source: lanes.Array2[np.float32], out: lanes.Array2[np.float32]):
    for at in range(0, source.shape[1], lanes.count()):
        lanes.store(out, (item, at), lanes.load(source, (item, at)) * 0.5)


class Pair(lanes.Record):
    number: np.int32
    weight: np.float64


@pytest.fixture(params=["cpu", "cuda"])
def on_either(request, gpu):
    with flow.Runtime(2, request.param):
        yield flow.offload


@pytest.fixture
def on_gpu(gpu):
    with flow.Runtime(2, "cuda"):
        yield flow.offload


def solve(image):
    u = arrays.copy_of(image, np.float32)
    step = flow.prepare(halve, len(u), u, u)
    steps = 0
    while arrays.total(u) > 100:
        step()
        steps += 1
    return {"image": u, "steps": steps, "side": lanes.current_target().name}


IMAGE = np.full((5, 64), 64, np.int16)


def test_a_solvers_arrays_cross_the_bus_once(on_gpu):
    with lanes.traffic() as seen:
        result = on_gpu(solve, IMAGE)
    assert (result["side"], result["steps"]) == ("cuda", 8)
    assert_array_equal(result["image"], np.full((5, 64), 0.25, np.float32), strict=True)
    assert (seen.bytes_up, seen.bytes_down) == (IMAGE.nbytes, 2 * IMAGE.nbytes + 9 * 8)


@pytest.mark.parametrize(("nbytes", "reason"), [(2_000_000, "needs 2.0 MB, and the device has 0.0 MB"), (0, "ran out")])
def test_a_job_that_does_not_fit_runs_on_the_cpu(fake_cupy, nbytes, reason):
    fake_cupy.free_bytes = 1000
    with flow.Runtime(1, "cuda"), lanes.traffic() as seen, pytest.warns(flow.FallbackWarning, match=reason):
        result = flow.offload(solve, IMAGE, nbytes=nbytes)
    assert (result["side"], result["steps"]) == (lanes.host_target().name, 8)
    assert reason in seen.reasons[0]


def test_a_missing_library_falls_back_but_a_fault_does_not(on_gpu):
    def failing(error):
        if flow.current_device():
            raise error
        return "cpu"

    assert on_gpu(failing, ImportError("libcublasLt.so.13: cannot open shared object file")) == "cpu"
    with pytest.raises(RuntimeError, match="CUBLAS_STATUS"):
        on_gpu(failing, RuntimeError("CUBLAS_STATUS_EXECUTION_FAILED"))
    assert flow.current_device() is None


VIEWS = [
    lambda a: a[1],
    lambda a: a[-1, 2, 1, 0, 3],
    lambda a: a[:, 1:, None, ..., ::-2],
    lambda a: a[::-1, ::2, ::2, ::2, ::2],
    lambda a: a[:, 3:],
    lambda a: a.T,
    lambda a: a.swapaxes(-1, 1).transpose(2, 0, 1, 4, 3),
    lambda a: a.reshape(3, -1)[1:].view(np.uint8)[:, 4:12],
    lambda a: a.reshape(-1, 2).view(np.complex64).imag,
]


def test_views_are_numpys(on_gpu):
    whole = np.random.default_rng(0).random((3, 3, 3, 3, 4), np.float32)
    for view in VIEWS:
        assert_array_equal(on_gpu(lambda view=view: view(arrays.put(whole))), view(whole), strict=True)


@pytest.mark.parametrize("dtypes", ["ff", "hf", "fd", "fF", "DF", "??"])
def test_assign_broadcasts_converts_and_minds_overlap(on_either, dtypes):
    source = (np.arange(600) % 7).astype(dtypes[0])

    def work(assign, zeros, put):
        out = zeros((3, 600), dtypes[1])
        assign(out[::2], put(source))
        assign(out[1, 5:9], 1)
        assign(out[:, 1:], out[:, :-1])
        assign(out[1, :2], source[1:3])
        return out

    wanted = work(lambda out, value: out.__setitem__(..., value), np.zeros, np.asarray)
    assert_array_equal(on_either(work, arrays.assign, arrays.zeros, arrays.put), wanted, strict=True)


@pytest.mark.parametrize("size", [1, 33, 1100])
def test_reductions(on_either, size):
    x, y = np.random.default_rng(size).normal(3, 1, (2, size)).astype(np.float32)

    def reduce(x):
        there = arrays.put(x)
        return arrays.total(there), arrays.dot(there, arrays.put(y)), *arrays.extremes(there)

    wanted = x.sum(dtype=float), x.astype(float) @ y, x.min(), x.max()
    assert on_either(reduce, x) == pytest.approx(wanted, rel=1e-13)
    x[size // 2] = np.nan
    assert np.isnan(on_either(reduce, x)).all()


def test_an_array_that_an_offload_left_on_the_gpu_can_be_reduced_after_it(on_gpu):
    left = on_gpu(arrays.put, np.array([0, 2, 3], np.uint8), download=False)
    assert (arrays.total(left), arrays.dot(left, left), arrays.extremes(left)) == (5, 13, (0, 3))
    assert arrays.flatnonzero(left).tolist() == [1, 2]


def test_an_array_with_no_axes_has_extremes():
    assert arrays.extremes(np.array(2.0)) == (2, 2)


@pytest.mark.parametrize("share", [0, 0.02, 0.7])
def test_flatnonzero(on_either, share):
    flags = np.random.default_rng(0).random((3, 1001)) < share
    assert_array_equal(on_either(lambda: arrays.flatnonzero(arrays.put(flags))), np.flatnonzero(flags))


def test_records_live_on_either_side(on_either):
    pairs = np.zeros(3, Pair)
    pairs["weight"] = 1, 2, 3

    def work():
        out = arrays.zeros(4, Pair)
        arrays.assign(out[1:], arrays.put(pairs)[::-1])
        return out

    assert on_either(work)["weight"].tolist() == [0, 3, 2, 1]


def test_other_libraries_arrays_go_in_and_out_with_no_copy(gpu):
    given = gpu.asarray(np.ones((3, 64), np.float32))

    def work():
        out = arrays.empty(given.shape)
        flow.launch(halve, 3, arrays.put(given), out)
        return arrays.export(out)

    with flow.Runtime(device=arrays.device_of(IMAGE, given)), lanes.traffic() as seen:
        result = flow.offload(work, download=False)
    assert (len(seen.launches), seen.bytes_up, seen.bytes_down) == (1, 0, 0)
    assert isinstance(result, gpu.ndarray)
    assert_array_equal(arrays.get(result), np.full((3, 64), 0.5))


def test_export_serves_the_cpu_too():
    assert flow.offload(lambda: arrays.export(arrays.put(IMAGE)), download=False) is IMAGE


@pytest.mark.parametrize(
    "misuse", [lambda a: a == 0, lambda a: a != 0, lambda a: 2 * a, np.sum, bool, lambda a: a.__setitem__(0, 1)]
)
def test_a_device_array_refuses_what_is_for_numpy(fake_cupy, misuse):
    with pytest.raises(TypeError, match=r"flow\.arrays"):
        misuse(lanes.DeviceArray.of(fake_cupy.asarray(IMAGE)))


def test_a_strided_dlpack_array_is_gathered(fake_cupy):
    host = np.arange(12.0).reshape(3, 4)
    assert_array_equal(arrays.get(Tensor(fake_cupy.asarray(host).T[::2])), host.T[::2])


def test_a_pure_output_is_not_uploaded_and_a_constant_only_once(on_gpu):
    source = np.ones((3, 64), np.float32)
    source.flags.writeable = False
    out = np.empty_like(source)
    with lanes.traffic() as seen:
        on_gpu(lambda: [flow.launch(halve, 3, source, lanes.output(out)) for _ in range(2)])
    assert (seen.bytes_up, seen.bytes_down) == (source.nbytes, 2 * out.nbytes)
    assert_array_equal(out, source / 2)


def test_the_hosts_work_inside_keeps_its_threads(on_gpu):
    both = threading.Barrier(2, timeout=20)

    def work():
        with flow.Runtime(), flow.on_host():
            assert isinstance(arrays.empty(3), np.ndarray)
            met = sorted(flow.map(lambda _: both.wait(), range(2)))
        return met, lanes.current_target().name

    assert on_gpu(work) == ([0, 1], "cuda")


def test_the_emulator_sees_a_stray_write(fake_cupy):
    with pytest.raises(AssertionError, match="wrote outside"):
        halve(1, np.ones((1, 64), np.float32), np.ones((1, 40), np.float32), target=lanes.cuda_target())


def test_a_kept_table_is_made_once_until_its_room_is_needed(fake_cupy):
    fake_cupy.free_bytes = 3 * IMAGE.nbytes
    made = []

    def look_up(key):
        return flow.kept(key, lambda: made.append(key) or (key, arrays.put(IMAGE)))[0]

    with flow.Runtime(1, "cuda"):
        assert [flow.offload(look_up, key) for key in "aaba"] == list("aaba")
    assert made == list("aba")
