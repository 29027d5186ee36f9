import threading
import time
import warnings

import numpy as np
import pytest

from biolanes import InputError, InputWarning, flow
from biolanes.flow.testing import SimulatedDevice
from tests.flow.probes import PATIENCE, PythonKernel


class Crowd:
    """A step that counts how many calls of it run at once. The first `expected` calls wait for each other."""

    def __init__(self, expected):
        self.barrier = threading.Barrier(expected, timeout=PATIENCE)
        self.lock = threading.Lock()
        self.threads = set()
        self.calls = 0
        self.running = 0
        self.most = 0

    def __call__(self, item):
        with self.lock:
            self.threads.add(threading.get_ident())
            self.calls += 1
            self.running += 1
            self.most = max(self.most, self.running)
            is_early = self.calls <= self.barrier.parties
        if is_early:
            self.barrier.wait()
        time.sleep(0.0005)
        with self.lock:
            self.running -= 1
        return item


@pytest.mark.parametrize(("seconds", "threads"), [(0, 1), (0.0019, 1), (0.0021, 2), (0.005, 3), (100, 6)])
def test_seconds_bound_the_threads_of_a_map_and_of_a_runtime(seconds, threads):
    crowd = Crowd(threads)
    with flow.Runtime(6):
        assert list(flow.map(crowd, range(60), seconds=seconds)) == list(range(60))
        with flow.Runtime(seconds=seconds) as inner:
            assert inner.threads == threads
    assert crowd.most == threads
    assert threads > 1 or crowd.threads == {threading.get_ident()}


@pytest.mark.parametrize(("seconds", "threads"), [(0, 1), (0.0005, 1), (0.0007, 2), (0.0014, 3), (100, 6)])
def test_seconds_bound_the_threads_of_a_launch(seconds, threads):
    crowd = Crowd(threads)
    with flow.Runtime(6):
        assert flow.threads_for(seconds) == threads
        flow.launch(PythonKernel(crowd.__call__), 60, seconds=seconds)
    assert (crowd.calls, len(crowd.threads)) == (60, threads)


def test_a_bounded_map_gives_the_first_error():
    with pytest.raises(ZeroDivisionError, match=r"in step <lambda>\(7\)"):
        list(flow.map(lambda n: 1 / (n % 10 - 7), range(100), seconds=0.005, threads=8))


def test_a_runtime_with_more_than_threads_ignores_seconds(tmp_path):
    with flow.Runtime(4, SimulatedDevice(), seconds=0) as runtime:
        assert (runtime.threads, runtime.has_devices) == (4, True)
    with flow.Runtime(4, resume=tmp_path), flow.Runtime(seconds=0) as runtime:
        assert (runtime.threads, runtime.checkpoints.folder) == (4, str(tmp_path))


@pytest.mark.parametrize("seconds", [-1, float("nan")])
def test_a_bad_estimate_is_refused(seconds):
    with pytest.raises(InputError, match="seconds must be"):
        flow.Runtime(seconds=seconds)


@pytest.mark.parametrize("seconds", [None, 0, 1])
def test_a_prepared_launch_sees_later_writes(seconds):
    @PythonKernel
    def double(item, values):
        values[item] *= 2

    values = np.ones(50)
    launch = flow.prepare(double, 50, values, seconds=seconds)
    with flow.Runtime(3):
        launch()
        values += 1
        launch()
    assert values.tolist() == [6] * 50


@pytest.mark.parametrize(("least", "most", "size"), [(0, 1e9, 100), (20, 1e9, 200), (0, 1, 10), (20, 1, 10)])
def test_equal_items_are_cut_into_equal_steps(least, most, size):
    runs = flow.partition(np.full(3200, 0.1), least=least, most=most)
    assert runs == [slice(first, first + size) for first in range(0, 3200, size)]


@pytest.mark.parametrize("seed", range(5))
def test_a_partition_covers_the_items_in_runs_of_bounded_cost(seed):
    costs = np.random.default_rng(seed).pareto(1, 500).round()
    runs = flow.partition(costs, least=5, most=50)
    assert [item for run in runs for item in range(500)[run]] == list(range(500))
    assert all(run.start < run.stop and costs[run][:-1].sum() <= 50 for run in runs)


def test_a_partition_of_no_work():
    assert flow.partition([], least=1, most=2) == []
    assert flow.partition([0, 0], least=0, most=2) == [slice(0, 2)]
    with pytest.raises(InputError, match="costs must be"):
        flow.partition([1, -1], least=1, most=2)


def warn_twice(number):
    warnings.warn(InputWarning(f"record {number} is odd", key="odd"), stacklevel=2)
    warnings.warn(f"step {number}", InputWarning, stacklevel=2)


def test_a_warning_with_a_key_is_given_once_also_when_resumed(tmp_path):
    for _ in range(2):
        with pytest.warns(InputWarning) as caught, flow.Runtime(resume=tmp_path):
            list(flow.distribute(warn_twice, [(0,), (1,)]))
        assert [str(each.message) for each in caught] == ["record 0 is odd", "step 0", "step 1"]
