"""Small steps, merged into launches that fill a device."""

import itertools
from unittest.mock import Mock

import numpy as np
import pytest

from biolanes import flow, lanes
from biolanes.flow.offloading import agents
from biolanes.flow.testing import SimulatedDevice


def device(least):
    made = SimulatedDevice()
    made.least_items = least
    return made


def where(first, last):
    return first, last, flow.current_device() is not None


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("seed", range(5))
def test_each_step_runs_once_and_the_device_gets_only_large_runs(threads, seed):
    sizes = np.random.default_rng(seed).integers(1, 30, 200)
    bounds = [0, *sizes.cumsum().tolist()]
    with flow.Runtime(threads, device(100)):
        runs = flow.map_merged(where, bounds, sizes)
    assert [first for first, _, _ in runs] == [0] + [last for _, last, _ in runs[:-1]]
    assert runs[-1][1] == bounds[-1] and runs[0][2]
    assert all(100 <= last - first < 430 if on_device else last - first < 30 for first, last, on_device in runs)


def test_fractions_of_warps_never_round_past_the_last_step():
    random = np.random.default_rng(0)
    with flow.Runtime(1, device(100)):
        (agent,) = agents()
        # The device is busy for the first five steps of each job, and then takes all the rest.
        is_free = itertools.cycle([False] * 5 + [True])
        agent.free_streams = Mock(acquire=lambda blocking: next(is_free))
        for _ in range(200):
            runs = flow.map_merged(where, range(21), random.uniform(10, 20, 20))
            assert runs[-1] == (5, 20, True)


def test_a_small_job_stays_on_the_cpu_and_says_why():
    with flow.Runtime(2, device(100)), lanes.traffic() as seen:
        assert flow.map_merged(where, [0, 5, 9], [50, 40]) == [(0, 5, False), (5, 9, False)]
    assert "too small" in seen.reasons[0]
    assert flow.map_merged(where, [0, 5, 9], [500, 400]) == [(0, 5, False), (5, 9, False)]


def test_steps_that_do_not_fit_go_back_to_the_cpu_one_by_one():
    def greedy(first, last):
        flow.empty(1 << 31, np.uint8) if flow.current_device() else None
        return where(first, last)

    with flow.Runtime(2, device(2)):
        assert flow.map_merged(greedy, range(31), [1] * 30) == [(n, n + 1, False) for n in range(30)]


@pytest.mark.parametrize(("least", "on_device"), [(10, [7, 2, *range(20, 50)]), (40, None)])
def test_outliers_and_small_launches_are_left_to_the_cpu(least, on_device):
    sizes = np.zeros(50, int)
    sizes[[5, 7, 2]] = 1000, 30, 20
    sizes[20:] = 10
    calls = {}

    def note(chosen):
        calls[flow.current_device() is not None] = chosen[sizes[chosen] > 0].tolist()
        return sizes[chosen] + 1

    with flow.Runtime(2, device(least)):
        assert flow.offload(flow.longest_first, note, sizes, 0.5).tolist() == (sizes + 1).tolist()
    assert calls.get(True) == on_device
    assert calls[False][0] == 5
