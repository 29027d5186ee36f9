"""Shares portable steps between the CPU and devices, by their measured cost.

The steps wait in one queue, from which workers and devices both steal. Each side's seconds per unit of cost are
measured for each kind of step. A side takes the next step unless the others would finish the whole queue before it
finished that one step. So both work while there is plenty, and the slower one stands back at the end. The side that
would finish the next step first never declines it, so the queue always moves.
"""

from __future__ import annotations

import heapq
import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from time import perf_counter
from typing import Any

from biolanes.flow.device import Device, kept_on_cpu
from biolanes.flow.device.agent import RETRY_AFTER, Agent, Offer, StreamThread, Throughput
from biolanes.flow.places import Place, unknown_place
from biolanes.flow.scheduler import GRACE_SECONDS, Scheduler
from biolanes.flow.tasks import AT_ONCE, PortableTask, TaskGroup

BATCH_SECONDS = 0.002
LARGEST_BATCH = 64
"""A stream takes small steps together, up to this time and this number, and waits for the device once."""

HORIZON = 256
"""With this many steps waiting, any side takes one."""

RECONSIDER = 0.002
"""Seconds after which a stream that stood back thinks again, since the others may be running late."""


class Balancer:
    """The `TaskSource` of a scheduler that has devices. `new_stream` makes the thread of a device's n-th stream.

    The scheduler may call the balancer while it holds its own lock, so the balancer never calls it under `_lock`.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        devices: Iterable[Device],
        new_stream: Callable[[Balancer, Agent, int], StreamThread],
    ) -> None:
        self._new_stream = new_stream
        self.scheduler = scheduler
        self.agents = [Agent(device) for device in devices]
        self.width = sum(agent.device.streams for agent in self.agents)
        self._sides: list[Agent | None] = [None, *self.agents]
        self._throughputs: dict[Hashable, dict[Agent | None, Throughput]] = defaultdict(self._unmeasured)
        self._queue: deque[Offer] = deque()
        self._on_cpu: list[Offer] = []
        self._cpu_seconds = 0.0
        self._cpu_attended = 0.0  # when a worker last came to the queue, or the queue stopped being empty
        self._lock = threading.Condition()

    @property
    def places(self) -> list[Place]:
        return [agent.place for agent in self.agents]

    @property
    def streams(self) -> list[StreamThread]:
        return [stream for agent in self.agents for stream in agent.streams]

    def is_running(self, job: TaskGroup) -> bool:
        caller: object = threading.current_thread()
        return any(stream.job is job and stream is not caller for stream in self.streams)

    def offer(self, task: PortableTask, function: Any, name: str, cost: float, place: Place | None = None) -> None:
        """Queue a task for whichever side will take it, or for the device at `place`."""
        function = getattr(function, "func", function)
        kind = (name, getattr(function, "__code__", None))  # a closure that is made anew keeps its measurements
        agent = next((agent for agent in self.agents if agent.place is place), None)
        if place is not None and agent is None:
            raise unknown_place(place)
        with self._lock:
            offer = Offer(task, self._throughputs[kind], max(cost, 1e-9), self.cpu_finished)
            if not self._queue:
                self._cpu_attended = perf_counter()
            (self._queue if agent is None or agent.broken else agent.inbox).append(offer)
            self._start_agents()
            self._lock.notify_all()
        self._wake_cpu()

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
        kept_on_cpu("the CPU was expected to finish each step sooner")
        self._wake_cpu()
        return offer

    def cpu_finished(self, offer: Offer, measured: bool) -> None:
        with self._lock:
            now = self._cpu_attended = perf_counter()
            self._on_cpu.remove(offer)
            if measured:
                offer.throughputs[None].add(now - offer.started, offer.cost, now)
            self._cpu_seconds += now - offer.started
            self._start_agents()

    def take_for_device(self, agent: Agent, stream: StreamThread) -> list[Offer]:
        """Wait for steps that the stream's device should run. There are none once the runtime has ended."""
        while True:
            with self._lock:
                if stream not in agent.streams:
                    return []
                agent.usable = not agent.broken
                batch = self._take_batch(agent)
                if not batch:
                    self._lock.wait(RECONSIDER if self._queue else None)
            self._wake_cpu()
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
                    offer.throughputs[agent].add(seconds * share / (sum(expected) or 1), offer.cost, now)
            self._lock.notify_all()

    def refuse(self, agent: Agent, offer: Offer) -> None:
        """Give the CPU a step that ran out of memory, and for a while keep steps as large from the device."""
        with self._lock:
            throughput = offer.throughputs[agent]
            now = perf_counter()
            throughput.largest_cost = min(throughput.largest_cost, offer.cost)
            throughput.retry_at = now + max(1.0, RETRY_AFTER * (now - offer.started))
        self.scheduler.submit(offer.task, AT_ONCE)

    def give_up(self, agent: Agent) -> None:
        """Leave the steps of a device that has failed to start to the others."""
        with self._lock:
            agent.usable = False
            self._queue.extend(agent.inbox)
            agent.inbox.clear()
        self._wake_cpu()

    def stop(self) -> None:
        with self._lock:
            streams = self.streams
            self._queue.clear()
            for agent in self.agents:
                agent.streams = []
                agent.usable = False
                agent.inbox.clear()
            self._lock.notify_all()
        deadline = perf_counter() + GRACE_SECONDS
        for stream in streams:
            if stream is not threading.current_thread():
                stream.join(max(0.0, deadline - perf_counter()))
        for agent in self.agents:
            agent.residents.shrink(0)

    def _unmeasured(self) -> dict[Agent | None, Throughput]:
        return {side: Throughput() for side in self._sides}

    def _wake_cpu(self) -> None:
        if self._queue and self.scheduler.has_vacancy and self.suits_cpu():
            self.scheduler.wake_worker()

    def _start_agents(self) -> None:
        for agent in self.agents:
            if not agent.streams and not agent.broken and (agent.inbox or self._is_worth_starting(agent)):
                agent.streams = [self._new_stream(self, agent, number) for number in range(agent.device.streams)]
                agent.usable = not agent.device.startup_seconds
                for stream in agent.streams:
                    stream.start()

    def _is_worth_starting(self, agent: Agent) -> bool:
        """A job that has lasted as long as the start-up, or is known to, is likely to outlast it."""
        waiting = sum(
            offer.seconds_on(None) for offer in islice(self._queue, HORIZON) if offer.throughputs[None].samples
        )
        seconds = (self._cpu_seconds + waiting) / self.scheduler.threads
        return bool(self._queue) and seconds >= agent.device.startup_seconds

    def _take_batch(self, agent: Agent) -> list[Offer]:
        batch: list[Offer] = []
        seconds = 0.0
        while len(batch) < LARGEST_BATCH and (agent.inbox or self._suits(agent)):
            source = agent.inbox or self._queue
            seconds += source[0].seconds_on(agent) if source[0].throughputs[agent].samples else math.inf
            if batch and seconds > BATCH_SECONDS:
                break
            if not agent.running:
                agent.progressed = perf_counter()
            batch.append(self._take(source, agent, agent.running))
        return batch

    def _take(self, source: deque[Offer], side: Agent | None, running: list[Offer]) -> Offer:
        offer = source.popleft()
        offer.started = perf_counter()
        throughput = offer.throughputs[side]
        if offer.started >= throughput.retry_at:
            throughput.largest_cost = math.inf
        if throughput.largest_cost == math.inf:
            throughput.retry_at = math.inf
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
        throughput = offer.throughputs[side]
        if now >= throughput.retry_at and len(queue) > 2 * self.scheduler.threads:
            return True
        if side is None:
            if not throughput.samples and not self._on_cpu and any(each.samples for each in offer.throughputs.values()):
                return True  # or a device that was expected to be fast would never be compared with the CPU
            return self._outlasts(offer.seconds_on(None), None, now)
        if not self._can_take(side, offer):
            return False
        return self._outlasts(self._delay(side, now) + offer.seconds_on(side), side, now)

    def _can_take(self, agent: Agent, offer: Offer) -> bool:
        throughput = offer.throughputs[agent]
        on_trial = not throughput.samples and any(other.throughputs is offer.throughputs for other in agent.running)
        return agent.usable and offer.cost < throughput.largest_cost and not on_trial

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
