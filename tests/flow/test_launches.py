import _thread
import os
import threading
import time

import numpy as np
import pytest

from biolanes import flow, lanes
from tests.flow.probes import PATIENCE, Gauge, PythonKernel, eventually


@lanes.kernel()
def tally(item: int, counts: lanes.Array1[np.int64]) -> None:
    counts[item] += item + 1


@pytest.mark.parametrize("seconds", [None, 0.01, 100])
@pytest.mark.parametrize("threads", [1, 2, 8])
def test_each_item_runs_once_whatever_the_last_launch_was_like(threads, seconds):
    with flow.Runtime(threads):
        for items in (0, 1, 2, 7, 9, 3_000_001, 1, 1000, 1000, 65_537):
            counts = np.zeros(items + 1, np.int64)
            flow.launch(tally, items, counts, seconds=seconds)
            np.testing.assert_array_equal(counts, np.r_[1 : items + 1, 0])


@pytest.mark.parametrize("seconds", [None, 0.01, 100])
@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.uint32, np.uint64])
def test_the_number_of_items_may_be_any_numpy_integer(kind, seconds):
    counts = np.zeros(120, np.int64)

    @PythonKernel
    def kernel(item):
        counts[item] += 1

    with flow.Runtime(4):
        flow.launch(kernel, kind(120), seconds=seconds)
        flow.prepare(kernel, kind(120), seconds=seconds)()
    assert counts.tolist() == [2] * 120


def test_a_long_launch_after_tiny_ones_is_shared_out():
    seen, barrier = set(), threading.Barrier(2, timeout=PATIENCE)

    @PythonKernel
    def kernel(item, slow):
        if slow:
            time.sleep(0.002)
            if item > 1 and threading.get_ident() not in seen:
                seen.add(threading.get_ident())
                barrier.wait()

    with flow.Runtime(2):
        for _ in range(20):
            flow.launch(kernel, 16, False)
        flow.launch(kernel, 16, True)
    assert len(seen) == 2


@pytest.mark.parametrize("seconds", [None, 0.01])
@pytest.mark.parametrize("threads", [1, 2])
def test_an_error_names_the_chunk(threads, seconds):
    with pytest.raises(ZeroDivisionError, match=r"in step <lambda>\(range\("):
        flow.launch(PythonKernel(lambda item: 1 / (item - 50)), 100, threads=threads, seconds=seconds)


def test_steps_run_for_the_callers_target():
    generic = lanes.cpu_targets()[-1]
    with lanes.use(generic):
        source = (lanes.current_target() for _ in range(4))
        assert set(flow.map(lambda pulled: (pulled, lanes.current_target()), source, threads=2)) == {(generic, generic)}
        assert flow.each(lambda _: lanes.current_target(), range(8), seconds=0.01) == [generic] * 8


@pytest.mark.parametrize("seconds", [None, 0.01, 100])
def test_launches_in_steps_keep_to_the_runtimes_threads_and_leave_nothing_behind(seconds):
    gauge = Gauge()
    threads = _thread._count()
    files = len(os.listdir("/dev/fd"))
    with flow.Runtime(4):
        list(flow.map(lambda items: flow.launch(PythonKernel(gauge.work), items, seconds=seconds), [1, 40, 2, 3, 90]))
    assert 2 <= gauge.most <= 4
    assert eventually(lambda: _thread._count() <= threads and len(os.listdir("/dev/fd")) <= files)


def test_a_long_launch_takes_up_the_seats_that_steps_leave():
    started = threading.Event()
    barrier = threading.Barrier(3, timeout=PATIENCE)

    def step(launches):
        if not launches:
            return started.wait(PATIENCE)
        flow.launch(PythonKernel(lambda item: (started.set(), barrier.wait())), 3, seconds=100)
        return True

    assert all(flow.map(step, [False, False, True], threads=3))


@pytest.mark.parametrize("seconds", [None, 0, 0.01])
def test_each_keeps_the_order_and_the_context_and_may_nest(seconds):
    def step(count):
        return sum(flow.map(abs, range(count))), np.geterr()["divide"]

    with flow.Runtime(4), np.errstate(divide="raise"):
        assert flow.each(step, range(50), seconds=seconds) == [(n * (n - 1) // 2, "raise") for n in range(50)]


@pytest.mark.parametrize("shape", [(0, 5), (3, 7), (1000, 1000), (3, 500_000)])
def test_by_rows_broadcasts_and_cuts_alike_on_any_threads(shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    row = np.arange(shape[1], dtype=np.float32)
    sums = []
    for threads in (1, 5):
        out = np.empty_like(values)
        with flow.Runtime(threads):
            flow.by_rows(np.multiply, values, row, out)
            sums.append(flow.by_rows(np.sum, out))
        np.testing.assert_array_equal(out, values * row)
    assert sums[0] == sums[1]
