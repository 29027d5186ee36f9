"""Agents and stealing, on a simulated device. Steps sleep where real ones would compute."""

import threading
import time

import numpy as np
import pytest

from biolanes import flow
from biolanes.flow.device import balance
from biolanes.flow.testing import SimulatedDevice
from tests.flow.probes import PATIENCE, PythonKernel, eventually, frees_at_once


def work(seconds):
    """Returns whether it ran on a device."""
    device = flow.current_device()
    device.compute(seconds) if device else time.sleep(seconds)
    return device is not None


def on_device(runtime, function, tags, **options):
    """Send a step to the device for each tag, and return the results."""
    graph = flow.Graph()
    out = graph.items("out")
    place = runtime.places.children[-1]
    step = graph.step(writes=lambda n: out[n], portable=True, place=place, **options)(function)
    return graph.run(tags={step: tags}, want=[out[n] for n in tags])


def simulate(monkeypatch, speed, costs, threads=2):
    """Drive the balancer on a clock of its own. Returns when the work ends, and the side that took each step."""
    clock = [0.0]
    monkeypatch.setattr(balance, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(balance.Balancer, "_start_agents", lambda self: None)
    scheduler = type("Scheduler", (), {"threads": threads, "has_vacancy": True, "wake_worker": lambda self: None})()
    balancer = balance.Balancer(scheduler, [SimulatedDevice()], None)
    (agent,) = balancer.agents
    agent.usable = True
    for cost in costs:
        balancer.offer(type("Task", (), {"job": type("Job", (), {"cancelled": False})})(), abs, "step", cost)
    on_cpu, on_device, sides = [], [], []
    while True:
        while len(on_cpu) < threads and (offer := balancer.take_for_cpu()):
            on_cpu.append((clock[0] + offer.cost, offer))
            sides.append("cpu")
        while len(on_device) < 3 and (batch := balancer._take_batch(agent)):
            free = on_device[-1][0] if on_device else clock[0]
            on_device.append((free + sum(offer.cost for offer in batch) / speed, batch))
            sides += ["device"] * len(batch)
        if not on_cpu and not on_device:
            assert len(sides) == len(costs)
            return clock[0], sides
        event = min(on_cpu + on_device, key=lambda each: each[0])
        clock[0] = event[0]
        if event in on_cpu:
            on_cpu.remove(event)
            balancer.cpu_finished(event[1], measured=True)
        else:
            on_device.remove(event)
            balancer.device_finished(agent, event[1], measured=True)


@pytest.mark.parametrize("speed", [0.1, 0.6, 2, 6, 40])
@pytest.mark.parametrize("seed", range(3))
def test_the_policy_reaches_the_combined_rate(monkeypatch, speed, seed):
    costs = np.random.default_rng(seed).uniform(0.2, 1.8, 400).tolist()
    seconds, _ = simulate(monkeypatch, speed, costs)
    assert seconds <= 1.08 * sum(costs) / (2 + speed)


@pytest.mark.parametrize("steps", range(60, 80))
def test_the_slow_side_never_takes_the_last_step(monkeypatch, steps):
    seconds, sides = simulate(monkeypatch, 0.1, [1.0] * steps)
    assert ("device" in sides, sides[-1], seconds) == (True, "cpu", -(-sides.count("cpu") // 2))
    assert simulate(monkeypatch, 10, [1.0] * steps)[1][-1] == "device"


@pytest.mark.parametrize("threads", [1, 2])
def test_both_sides_take_portable_steps_and_only_those(threads):
    devices = [SimulatedDevice(name=name) for name in "ab"]
    with flow.Runtime(threads, devices):
        assert set(flow.map(work, [0.002] * 80, portable=True, cost=float)) == {False, True}
        assert set(flow.map(work, [0.001] * 20)) == {False}
    assert all(device.calls["compute"] for device in devices)


def test_a_device_takes_over_while_the_workers_are_busy_with_something_else():
    done, device = threading.Event(), SimulatedDevice()
    device.expected_speed = 0.5
    graph = flow.Graph()
    x = graph.items("x")
    with flow.Runtime(1, device):
        sum(flow.map(work, [0.001], portable=True, name="work"))
        hog = graph.step(writes=lambda n: x[n])(lambda n: done.wait(PATIENCE))
        portable = graph.step(portable=True, cost=lambda n: 1e-3)(lambda n: done.set())
        assert graph.run(tags={hog: [0], portable: [0]}, want=[x[0]]) == [True]


def test_copy_in_launch_and_copy_out_overlap():
    barrier = threading.Barrier(3, timeout=PATIENCE)
    with flow.Runtime(1, SimulatedDevice()) as runtime:
        assert sorted(on_device(runtime, lambda _: barrier.wait(), range(3))) == [0, 1, 2]


def test_small_steps_are_batched():
    device = SimulatedDevice()
    with flow.Runtime(1, device) as runtime:
        assert on_device(runtime, abs, range(2000)) == list(range(2000))
    assert device.calls["synchronize"] < 1500


@frees_at_once
def test_a_table_is_copied_once_and_dropped_with_its_array():
    device, tables = SimulatedDevice(), {"table": np.arange(100.0)}
    with flow.Runtime(2, device) as runtime:
        assert on_device(runtime, lambda n: flow.resident(tables)["table"][n], range(30)) == list(range(30))
        assert (device.calls["upload"], device.used) == (1, 800)
        tables.clear()
        assert eventually(lambda: not device.used)


def test_the_least_recently_used_copies_make_room():
    device, blocks = SimulatedDevice(memory=8000), [np.full(100, n) for n in range(30)]
    with flow.Runtime(2, device) as runtime:
        for n in range(30):
            assert on_device(runtime, lambda n: device.holds(flow.resident(blocks[n])), [n]) == [True]
        assert device.used <= device.resident_bytes
    assert eventually(lambda: not device.used)


def test_items_stay_on_the_device_until_the_cpu_needs_them():
    device, graph = SimulatedDevice(), flow.Graph()
    x = graph.items("x")

    def double(n, array):
        return np.multiply(flow.resident(array), 2, out=flow.empty(array.shape, array.dtype))

    with flow.Runtime(2, device) as runtime:
        wiring = {"reads": lambda n: x[n], "writes": lambda n: x[n + 1]}
        there = graph.step(**wiring, portable=True, place=runtime.places["simulated"])(double)
        tags = {there: [*range(5), *range(6, 10)], graph.step(**wiring)(double): [5]}
        (result,) = graph.run({x[0]: np.ones(3)}, tags, [x[10]])
    assert (type(result), result.tolist()) == (np.ndarray, [1024] * 3)
    assert (device.calls["upload"], device.calls["download"]) == (2, 2)


def test_a_step_that_runs_out_of_memory_runs_on_the_cpu():
    attempts = []

    def step(size):
        attempts.append(size)
        flow.empty(size, np.uint8)
        return flow.current_device() is not None

    with flow.Runtime(2, SimulatedDevice(memory=1000)) as runtime:
        assert on_device(runtime, step, [10, 5000, 20], retries=3) == [True, False, True]
        assert attempts.count(5000) == 2
        assert not any(flow.map(lambda size: work(0.001) and step(size), [5000] * 40, portable=True))


def test_an_error_on_the_device_names_its_step():
    with flow.Runtime(2, SimulatedDevice()) as runtime, pytest.raises(ZeroDivisionError, match=r"in step f\(0\)"):
        on_device(runtime, lambda n: 1 / n, [1, 0, 2], name="f")


def test_jobs_inside_a_step_stay_on_its_device():
    with flow.Runtime(2, SimulatedDevice()) as runtime:
        assert on_device(runtime, lambda _: list(flow.map(work, [0, 0], threads=2)), [0]) == [[True, True]]


def test_a_device_starts_only_for_a_job_that_outlasts_its_start_up():
    slow, quick = SimulatedDevice(startup_seconds=1000), SimulatedDevice(startup_seconds=0.01)
    assert not any(flow.map(work, [0.001] * 20, portable=True, threads=2, device=slow))
    assert not slow.calls
    assert any(flow.map(work, [0.002] * 10_000, portable=True, threads=2, device=quick))


def test_the_cpu_does_the_work_of_a_device_that_fails_to_start():
    device = SimulatedDevice()
    device.start = lambda: 1 / 0
    with pytest.warns(UserWarning, match="simulated can't be used"), flow.Runtime(2, device) as runtime:
        assert on_device(runtime, lambda _: work(0), range(5)) == [False] * 5


@pytest.mark.parametrize("aliased", [False, True])
def test_a_portable_launch_goes_whole_to_a_fast_device_unless_its_arguments_overlap(aliased):
    @PythonKernel
    def square(item, values, squares, sides):
        sides[item] = flow.current_device() is not None
        squares[item] = values[item] ** 2

    device = SimulatedDevice()
    device.expected_speed = 100
    values = np.arange(200.0)
    squares = values[:] if aliased else np.zeros(200)
    sides = np.zeros(200, bool)
    flow.launch(square, 200, values, squares, sides, portable=True, threads=2, device=device)
    np.testing.assert_array_equal(squares, np.arange(200.0) ** 2)
    assert set(sides) == {not aliased}
