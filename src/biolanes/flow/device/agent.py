"""What the balancer keeps track of: each device's agent, the waiting steps, and how fast each side runs them."""

from __future__ import annotations

import math
import threading
import warnings
from collections import deque
from collections.abc import Callable
from typing import Protocol

from biolanes.flow.device import Device, kept_on_cpu
from biolanes.flow.device.residency import Residents
from biolanes.flow.places import Place
from biolanes.flow.tasks import PortableTask, Task, TaskGroup

DECAY = 0.8
"""The weight that a measurement keeps at each later one."""

RETRY_AFTER = 20
"""A side that has stood back for this many of its own steps' times tries another, in case things have changed."""


class StreamThread(Protocol):
    """The thread that runs steps on one of a device's streams."""

    @property
    def job(self) -> TaskGroup | None:
        """The job whose step it is inside."""

    def start(self) -> None: ...

    def join(self, timeout: float) -> None: ...


class Agent:
    """The state of one device in a run. The balancer's lock guards it."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.place = Place(device.name, kind="device")
        self.residents = Residents(device)
        self.inbox: deque[Offer] = deque()  # sent to this device's place
        self.running: list[Offer] = []
        self.progressed = 0.0  # when it last finished a step, or stopped being idle
        self.streams: list[StreamThread] = []
        self.free_streams = threading.Semaphore(device.streams)  # for merged steps, which their workers run
        self.usable = False  # it has started, and may be given steps
        self.broken = False  # it has failed to start
        self._started = False
        self._starting = threading.Lock()

    def try_to_start(self) -> bool:
        """Start the device, unless that has been tried. Returns whether it can be used."""
        with self._starting:
            if not self._started and not self.broken:
                try:
                    self.device.start()
                    self._started = True
                except Exception as error:
                    self.fail(error)
        return not self.broken

    def fail(self, error: Exception) -> None:
        self.broken = True
        kept_on_cpu(str(error))
        warnings.warn(f"{self.device.name} can't be used, so the CPU does its work: {error}", stacklevel=1)


class Throughput:
    """The cost that one side has lately got through, and the seconds that this took, for one kind of step."""

    def __init__(self) -> None:
        self.samples = 0
        self.seconds = 0.0
        self.cost = 0.0
        self.retry_at = math.inf
        self.largest_cost = math.inf  # a step of this cost ran out of memory

    def add(self, seconds: float, cost: float, now: float) -> None:
        # The first step also pays for loading kernels and tables, so a second soon replaces it.
        weight = DECAY if self.samples > 1 else 0.0
        self.seconds = weight * self.seconds + seconds
        self.cost = weight * self.cost + cost
        self.samples += 1
        self.retry_at = now + RETRY_AFTER * seconds if self.samples > 1 else now


class Offer(Task):
    """A portable task in the queue. Running it is running the task on the CPU."""

    __slots__ = ("cost", "on_cpu_finished", "started", "task", "throughputs")

    def __init__(
        self,
        task: PortableTask,
        throughputs: dict[Agent | None, Throughput],
        cost: float,
        on_cpu_finished: Callable[..., None],
    ) -> None:
        self.job = task.job
        self.on_cpu_finished = on_cpu_finished
        self.task = task
        self.throughputs = throughputs  # for each device, and under None for one core
        self.cost = cost
        self.started = 0.0

    def run(self) -> None:
        try:
            self.task.run()
        finally:
            self.on_cpu_finished(self, measured=True)

    def drop(self) -> None:
        self.on_cpu_finished(self, measured=False)

    def seconds_on(self, side: Agent | None) -> float:
        """The expected time, on a device or (for None) on one core."""
        if (throughput := self.throughputs[side]).samples:
            return self.cost * throughput.seconds / throughput.cost
        on_core = NOMINAL_SECONDS
        for other, throughput in self.throughputs.items():
            if throughput.samples:
                on_core = throughput.seconds / throughput.cost * _expected_speed(other)
                break
        return self.cost * on_core / _expected_speed(side)


NOMINAL_SECONDS = 1.0
"""The time of a unit of cost before any is measured. Only ratios matter then, and a long time swamps real delays."""


def _expected_speed(side: Agent | None) -> float:
    return 1.0 if side is None else side.device.expected_speed
