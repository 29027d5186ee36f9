"""The runtime's memory and load balance, on two threads.

The hybrid runs use a simulated device, which sleeps for as long as a device of a given speed would work. They measure
the scheduling, and say nothing of any GPU.
"""

import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cases._runtime_jobs import burn, stencil
from harness import Rows, Setting, checked, race, table

from biolanes import flow
from biolanes.flow.testing import SimulatedDevice

THREADS = 2
Row = tuple[str, str, str, bool]
"""What was measured, the figure, the target, and whether it is met."""


def best_seconds(*runs: Callable[[], Any], repeats: int = 5) -> list[float]:
    """Each run's best time. They must give the same answer."""
    times, answers = zip(*race(runs, 0, repeats), strict=True)
    assert all(answer == answers[0] for answer in answers)
    return list(times)


def memory() -> Iterator[Row]:
    stencil(2, 2, THREADS)
    for items, size, counted in (
        ("128 KiB items", 16384, False),
        ("numbers, `readers=`", 0, True),
        ("numbers", 0, False),
    ):
        peaks = []
        for length in (100, 1000):
            tracemalloc.start()
            stencil(100, length, THREADS, size, counted)
            peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
            tracemalloc.stop()
        flat = bool(size) or counted  # otherwise there is little in memory but the record of the tags
        figure = f"{peaks[0]:.1f} MB, {peaks[1]:.1f} MB"
        yield (
            f"Peak at 100 and 1,000 time steps, {items}",
            figure,
            "flat" * flat,
            not flat or peaks[1] < 1.2 * peaks[0] + 0.5,
        )


def rounds_per_second() -> float:
    """Of each worker, while all are busy."""
    (seconds,) = best_seconds(lambda: list(flow.map(burn, [5_000_000] * 40, threads=THREADS)), repeats=3)
    return 40 * 5_000_000 / seconds / THREADS


def hybrid() -> Iterator[Row]:
    rate = rounds_per_second()
    costs = [int(rate * seconds) for seconds in np.random.default_rng(0).uniform(0.005, 0.015, 300)]
    answers = dict(zip(costs, flow.map(burn, costs), strict=True))

    def step(rounds: int) -> Any:
        if (device := flow.current_device()) is None:
            return burn(rounds)
        result = flow.resident(np.array([answers[rounds]]))
        device.compute(rounds / rate)
        return flow.to_host(result)[0]

    for ratio in (0.3, 1, 3):

        def run(device: Any) -> list[float]:
            return list(flow.map(step, costs, portable=True, cost=float, threads=THREADS, device=device))

        alone, both = best_seconds(
            lambda: run("cpu"), lambda r=ratio: run(SimulatedDevice(r * THREADS, copy_seconds=0.001)), repeats=2
        )
        share = 1 / both / (1 / alone + ratio * THREADS * rate / sum(costs))
        yield f"Simulated device at {ratio}x the CPU", f"{share:.0%} of the combined rate", "85%", share >= 0.85


def chain() -> Iterator[Row]:
    rate = rounds_per_second()
    costs = [int(rate * 1e-4 * (1 + each)) for each in np.random.default_rng(0).pareto(0.9, 600).clip(max=1000)]

    def stage(rounds: int) -> int:
        burn(rounds)
        return rounds

    def run(threads: int, ahead: int | None) -> list[int]:
        with flow.Runtime(threads):
            values = flow.stream(iter(costs))
            for _ in range(3):
                values = flow.map(stage, values, ahead=ahead)
            return list(values)

    serial, *parallel = best_seconds(lambda: run(1, 1), lambda: run(THREADS, None), lambda: run(THREADS, 8), repeats=3)
    for ahead, seconds in zip(("the default `ahead`", "`ahead=8`"), parallel, strict=True):
        yield f"Three chained maps, steps of 0.1 to 100 ms, {ahead}", f"{serial / seconds:.2f}x one thread", "", True


@table("Case | Measured")
def runtime(setting: Setting) -> Rows:
    for case, figure, target, met in (*memory(), *hybrid(), *chain()):
        yield [case, checked(figure, met, target)]
