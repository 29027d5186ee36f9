import threading
import time

import numpy as np
import pytest

from biolanes import flow, lanes
from tests.flow.probes import PATIENCE, PythonKernel


@lanes.kernel()
def tally(item: int, counts: lanes.Array1[np.int64]) -> None:
    counts[item] += item + 1


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_each_item_runs_once_whatever_the_last_launch_was_like(threads):
    with flow.Runtime(threads):
        for items in (0, 1, 2, 7, 9, 3_000_001, 1, 1000, 1000, 65_537):
            counts = np.zeros(items + 1, np.int64)
            flow.launch(tally, items, counts)
            np.testing.assert_array_equal(counts, np.r_[1 : items + 1, 0])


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


@pytest.mark.parametrize("threads", [1, 2])
def test_an_error_names_the_chunk(threads):
    with pytest.raises(ZeroDivisionError, match=r"in step <lambda>\(range\("):
        flow.launch(PythonKernel(lambda item: 1 / (item - 50)), 100, threads=threads)


def test_steps_run_for_the_callers_target():
    generic = lanes.cpu_targets()[-1]
    with lanes.use(generic):
        source = (lanes.current_target() for _ in range(4))
        assert set(flow.map(lambda pulled: (pulled, lanes.current_target()), source, threads=2)) == {(generic, generic)}
