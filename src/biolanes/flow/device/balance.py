"""Shares portable steps between the CPU and devices, by their measured cost.

The steps wait in one queue, from which workers and agents both steal. Each side's seconds per unit of cost are
measured for each kind of step. A side takes the next step unless the others would finish the whole queue before it
finished that one step. So both work while there is plenty, and the slower one stands back at the end. The side that
would finish the next step first never declines it, so the queue always moves.
"""

from __future__ import annotations

import heapq
import math
import threading
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from itertools import islice
from time import perf_counter
from typing import Any

from biolanes.errors import InputError
from biolanes.flow.device import Device
from biolanes.flow.device.agent import Agent, Stream
from biolanes.flow.jobs import AT_ONCE, PortableTask, Task
from biolanes.flow.places import Place, unknown_place
from biolanes.flow.scheduler import GRACE, Scheduler

BATCH_SECONDS = 0.002
LARGEST_BATCH = 64
"""A stream takes small steps together, up to these, and waits for the device once."""
MEMORY = 0.8
"""The weight that a measurement keeps at each later one."""
RETRY_AFTER = 20
"""A side that has stood back for this many of its own steps' times tries another, in case things have changed."""
HORIZON = 256
"""With this many steps waiting, any side takes one."""
RECONSIDER = 0.002
"""Seconds after which a stream that stood back thinks again, since the others may be running late."""


def attach_devices(scheduler: Scheduler) -> None:
    """Give the scheduler an agent for each device that it was asked for."""
    wanted: Any = scheduler.device
    if isinstance(wanted, str):
        from biolanes.flow.device.cuda import CudaDevice

        kind, colon, number = wanted.partition(":")
        if kind != "cuda" or (colon and not (number.isascii() and number.isdecimal())):
            raise InputError(f"the device must be auto, cpu, cuda or cuda:N, not {wanted!r}")
        wanted = CudaDevice(int(number or 0))
        wanted.start()  # it was asked for by name, so its absence is an error, and comes before any work
    devices = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    if not all(isinstance(device, Device) for device in devices):
        raise InputError(f"the device must be auto, cpu, cuda, cuda:N or a flow.Device, not {wanted!r}")
    scheduler.balancer = Balancer(scheduler, devices)


class Pace:
    """One side's measured seconds per unit of cost, for one kind of step."""

    def __init__(self) -> None:
        self.samples = 0
        self.seconds = self.cost = 0.0
        self.retry_at = math.inf
        self.largest_cost = math.inf  # a step of this cost ran out of memory

    def add(self, seconds: float, cost: float, now: float) -> None:
        # The first step also pays for loading kernels and tables, so a second soon replaces it.
        weight = MEMORY if self.samples > 1 else 0.0
        self.seconds, self.cost = weight * self.seconds + seconds, weight * self.cost + cost
        self.samples += 1
        self.retry_at = now + RETRY_AFTER * seconds if self.samples > 1 else now


class Offer(Task):
    """A portable task in the queue. Running it is running the task on the CPU."""

    __slots__ = ("balancer", "cost", "paces", "started", "task")

    def __init__(self, balancer: Balancer, task: PortableTask, paces: dict[Agent | None, Pace], cost: float) -> None:
        self.job = task.job
        self.balancer = balancer
        self.task = task
        self.paces = paces
        self.cost = cost
        self.started = 0.0

    def run(self) -> None:
        try:
            self.task.run()
        finally:
            self.balancer.cpu_finished(self, measured=True)

    def drop(self) -> None:
        self.balancer.cpu_finished(self, measured=False)

    def seconds_on(self, side: Agent | None) -> float:
        """The expected time, on a device or (for None) on one core."""
        if (pace := self.paces[side]).samples:
            return self.cost * pace.seconds / pace.cost
        on_core = NOMINAL_PACE
        for other, pace in self.paces.items():
            if pace.samples:
                on_core = pace.seconds / pace.cost * _expected_speed(other)
                break
        return self.cost * on_core / _expected_speed(side)


NOMINAL_PACE = 1.0
"""Before anything is measured only ratios matter, and a long time keeps real delays from counting."""


def _expected_speed(side: Agent | None) -> float:
    return 1.0 if side is None else side.device.expected_speed


class Balancer:
    """The scheduler may call this while it holds its own lock, so this never calls the scheduler under `_lock`."""

    def __init__(self, scheduler: Scheduler, devices: Iterable[Device]) -> None:
        self.scheduler = scheduler
        self.agents = [Agent(device) for device in devices]
        self.width = sum(agent.device.streams for agent in self.agents)
        self._sides: list[Agent | None] = [None, *self.agents]
        self._paces: dict[Hashable, dict[Agent | None, Pace]] = defaultdict(lambda: {s: Pace() for s in self._sides})
        self._queue: deque[Offer] = deque()
        self._on_cpu: list[Offer] = []
        self._cpu_seconds = 0.0
        self._cpu_attended = 0.0  # when a worker last came to the queue, or the queue stopped being empty
        self._lock = threading.Condition()

    @property
    def streams(self) -> list[Stream]:
        return [stream for agent in self.agents for stream in agent.streams]

    def offer(self, task: PortableTask, function: Any, name: str, cost: float, place: Place | None = None) -> None:
        """Queue a task for whichever side will take it, or for the device at `place`."""
        function = getattr(function, "func", function)
        kind = (name, getattr(function, "__code__", None))  # a closure that is made anew keeps its measurements
        agent = next((agent for agent in self.agents if agent.place is place), None)
        if place is not None and agent is None:
            raise unknown_place(place)
        with self._lock:
            offer = Offer(self, task, self._paces[kind], max(cost, 1e-9))
            if not self._queue:
                self._cpu_attended = perf_counter()
            (self._queue if agent is None or agent.broken else agent.inbox).append(offer)
            self._start_agents()
            self._lock.notify_all()
        self._rouse_cpu()

    def is_awaited(self) -> bool:
        """Whether a step is waiting for the next one in the queue."""
        with self._lock:
            return bool(self._queue) and self._queue[0].job.scope.job is not None

    def suits_cpu(self) -> bool:
        with self._lock:
            return self._suits(None)

    def take_for_cpu(self) -> Offer | None:
        with self._lock:
            self._cpu_attended = perf_counter()
            if not self._suits(None):
                return None
            offer = self._take(self._queue, None, self._on_cpu)
        self._rouse_cpu()
        return offer

    def cpu_finished(self, offer: Offer, measured: bool) -> None:
        with self._lock:
            now = self._cpu_attended = perf_counter()
            self._on_cpu.remove(offer)
            if measured:
                offer.paces[None].add(now - offer.started, offer.cost, now)
            self._cpu_seconds += now - offer.started
            self._start_agents()

    def take_for_device(self, stream: Stream) -> list[Offer]:
        """Wait for steps that the stream's device should run. There are none once the runtime has ended."""
        agent = stream.agent
        while True:
            with self._lock:
                if stream not in agent.streams:
                    return []
                agent.usable = not agent.broken
                batch = self._take_batch(agent)
                if not batch:
                    self._lock.wait(RECONSIDER if self._queue else None)
            self._rouse_cpu()
            if batch:
                return batch

    def device_finished(self, agent: Agent, batch: list[Offer], measured: bool) -> None:
        with self._lock:
            # Streams overlap, so a step is charged only the time since the device last finished one.
            now = perf_counter()
            seconds = now - agent.progressed
            agent.progressed = now
            expected = [offer.seconds_on(agent) for offer in batch]
            for offer, share in zip(batch, expected, strict=True):
                agent.running.remove(offer)
                if measured:
                    offer.paces[agent].add(seconds * share / (sum(expected) or 1), offer.cost, now)
            self._lock.notify_all()

    def refuse(self, agent: Agent, offer: Offer) -> None:
        """Give the CPU a step that ran out of memory, and for a while keep steps as large from the device."""
        with self._lock:
            pace = offer.paces[agent]
            now = perf_counter()
            pace.largest_cost = min(pace.largest_cost, offer.cost)
            pace.retry_at = now + max(1.0, RETRY_AFTER * (now - offer.started))
        self.scheduler.submit(offer.task, AT_ONCE)

    def give_up(self, agent: Agent) -> None:
        with self._lock:
            agent.usable = False
            self._queue.extend(agent.inbox)
            agent.inbox.clear()
        self._rouse_cpu()

    def stop(self) -> None:
        with self._lock:
            streams = self.streams
            self._queue.clear()
            for agent in self.agents:
                agent.streams = []
                agent.usable = False
                agent.inbox.clear()
            self._lock.notify_all()
        deadline = perf_counter() + GRACE
        for stream in streams:
            if stream is not threading.current_thread():
                stream.join(max(0.0, deadline - perf_counter()))
        for agent in self.agents:
            agent.residents.shrink(0)

    def _rouse_cpu(self) -> None:
        if self._queue and self.scheduler.has_vacancy and self.suits_cpu():
            self.scheduler.rouse()

    def _start_agents(self) -> None:
        for agent in self.agents:
            if not agent.streams and not agent.broken and (agent.inbox or self._is_worth_starting(agent)):
                agent.streams = [Stream(self, agent, number) for number in range(agent.device.streams)]
                agent.usable = not agent.device.startup_seconds
                for stream in agent.streams:
                    stream.start()

    def _is_worth_starting(self, agent: Agent) -> bool:
        """A job that has lasted as long as the start-up, or is known to, is likely to outlast it."""
        waiting = sum(offer.seconds_on(None) for offer in islice(self._queue, HORIZON) if offer.paces[None].samples)
        seconds = (self._cpu_seconds + waiting) / self.scheduler.threads
        return bool(self._queue) and seconds >= agent.device.startup_seconds

    def _take_batch(self, agent: Agent) -> list[Offer]:
        batch: list[Offer] = []
        seconds = 0.0
        while len(batch) < LARGEST_BATCH and (agent.inbox or self._suits(agent)):
            source = agent.inbox or self._queue
            seconds += source[0].seconds_on(agent) if source[0].paces[agent].samples else math.inf
            if batch and seconds > BATCH_SECONDS:
                break
            if not agent.running:
                agent.progressed = perf_counter()
            batch.append(self._take(source, agent, agent.running))
        return batch

    def _take(self, source: deque[Offer], side: Agent | None, running: list[Offer]) -> Offer:
        offer = source.popleft()
        offer.started = perf_counter()
        pace = offer.paces[side]
        if offer.started >= pace.retry_at:
            pace.largest_cost = math.inf
        if pace.largest_cost == math.inf:
            pace.retry_at = math.inf
        running.append(offer)
        return offer

    def _suits(self, side: Agent | None) -> bool:
        """Whether `side` should take the next step now."""
        queue = self._queue
        while queue and queue[0].job.cancelled:
            queue.popleft()
        if not queue:
            return False
        now = perf_counter()
        offer = queue[0]
        pace = offer.paces[side]
        if now >= pace.retry_at and len(queue) > 2 * self.scheduler.threads:
            return True
        if side is None:
            if not pace.samples and not self._on_cpu and any(each.samples for each in offer.paces.values()):
                return True  # or a device that was expected to be fast would never be compared with the CPU
            return self._outlasts(offer.seconds_on(None), None, now)
        return self._can_take(side, offer) and self._outlasts(
            self._delay(side, now) + offer.seconds_on(side), side, now
        )

    def _can_take(self, agent: Agent, offer: Offer) -> bool:
        pace = offer.paces[agent]
        on_trial = not pace.samples and any(other.paces is offer.paces for other in agent.running)
        return agent.usable and offer.cost < pace.largest_cost and not on_trial

    def _outlasts(self, seconds: float, side: Agent | None, now: float) -> bool:
        """Whether the queue would last more than `seconds` if it were left to the other sides."""
        others = [agent for agent in self.agents if agent is not side and self._can_take(agent, self._queue[0])]
        if len(self._queue) >= HORIZON or (side is None and not others):
            return True
        free: list[tuple[float, int]] = [(self._delay(agent, now), self._sides.index(agent)) for agent in others]
        if side is not None:
            free += [(delay, 0) for delay in self._cpu_delays(now)]
        heapq.heapify(free)
        for offer in self._queue:
            delay, index = free[0]
            end = delay + offer.seconds_on(self._sides[index])
            if end > seconds or (end == seconds and (side is None or index)):  # the CPU wins a tie
                return True
            heapq.heapreplace(free, (end, index))
        return False

    def _delay(self, agent: Agent, now: float) -> float:
        """Seconds until the device is free. Work that is late is expected to be as late again."""
        if not agent.running:
            return 0.0
        return abs(agent.progressed + sum(offer.seconds_on(agent) for offer in agent.running) - now)

    def _cpu_delays(self, now: float) -> list[float]:
        """Seconds until each worker is free. Those that are busy with other work are judged by how long it has been."""
        delays = [abs(offer.started + offer.seconds_on(None) - now) for offer in self._on_cpu]
        otherwise = 0.0 if self.scheduler.has_vacancy else now - self._cpu_attended
        return delays + [otherwise] * (self.scheduler.threads - len(delays))
