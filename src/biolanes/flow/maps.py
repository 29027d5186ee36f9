"""Ordered, lazy maps and streams that hold a bounded number of items."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from biolanes.errors import InputError
from biolanes.flow import blas
from biolanes.flow.granularity import MOST_THREADS, STEP_THREAD_SECONDS, useful_threads
from biolanes.flow.jobs import Job, Scope, checked_cost, current_job, name_of
from biolanes.flow.limits import size_of
from biolanes.flow.scopes import scope_for
from biolanes.flow.tasks import AT_ONCE, HERE, CallbackTask, PortableTask, stop_if_cancelled

if TYPE_CHECKING:
    from biolanes.flow.scopes import Devices

T = TypeVar("T")
R = TypeVar("R")

AHEAD_PER_THREAD = 4
"""The default window: the items that a map may have taken from its iterable and not yet yielded."""

OVERTAKING_PER_THREAD = 64
OVERTAKING_BYTES = 32 << 20
"""The most results that may pile up behind a slow step, beyond the default window, and their total size."""

FAILURE_DELAY = 0.5
"""Seconds that a failed step waits for those before it, so that the error is the one that a serial run gives."""

QUICK_STEP = 0.001
QUICK_STREAK = 32
PATIENCE = 0.005
"""Waking the consumer takes as long as a quick step. So after a streak of them it is woken once in PATIENCE seconds."""


def map(
    function: Callable[[T], R],
    iterable: Iterable[T],
    *,
    ahead: int | None = None,
    name: str | None = None,
    retries: int = 0,
    portable: bool = False,
    cost: Callable[[T], float] | None = None,
    seconds: float | None = None,
    threads: int | None = None,
    device: Devices = "auto",
) -> Generator[R, None, None]:
    """Yield `function(item)` for each item, in order, computed on the workers.

    Nothing runs until the first result is asked for. The iterable is advanced by the workers, one at a time, so a
    slow source overlaps the steps. Closing the iterator cancels the rest.

    Args:
        ahead: The most items taken from the iterable and not yet yielded; by default four for each worker. While
            a slow step holds back the results behind it, the default stretches to keep the workers busy: up to 64 more
            for each, or 32 MB of results.
        name: What traces and errors call the step; by default the function's name.
        retries: How many more times to try a step that raises.
        portable: Whether a device may run the step.
        cost: The work in an item, in any unit, for sharing portable steps between the CPU and devices.
        seconds: An estimate of all the steps' time on one core. A small map wakes few workers, or none.
    """
    job = _Map(scope_for(threads, device), name or name_of(function), iter(iterable), checked_ahead(ahead))
    job.function = function
    job.retries = retries
    job.portable = portable
    job.cost = cost
    if not (portable and job.scheduler.has_devices):
        job.limit_to(useful_threads(seconds, STEP_THREAD_SECONDS))
    return job.results()


def stream(
    iterable: Iterable[T], *, ahead: int = 1, name: str | None = None, threads: int | None = None
) -> Generator[T, None, None]:
    """Yield the items of `iterable`, which a worker advances up to `ahead` items beyond the one last yielded."""
    return _Map(scope_for(threads, "auto"), name or name_of(iterable), iter(iterable), checked_ahead(ahead)).results()


def checked_ahead(ahead: int | None) -> int | None:
    if ahead is not None and ahead < 1:
        raise InputError(f"ahead must be at least 1, not {ahead!r}")
    return ahead


class _Call(PortableTask):
    """One item on its way through a map. `value` is the item, and then the result."""

    __slots__ = ("done", "error", "index", "size", "value")
    job: _Map

    def __init__(self, job: _Map, index: int, value: Any, done: bool) -> None:
        self.job = job
        self.index = index
        self.value = value
        self.done = done
        self.error: BaseException | None = None
        self.size: int | None = None  # in bytes, if the result has overtaken another

    def run(self) -> None:
        job = self.job
        if job.failed is not None and job.failed.index < self.index:
            return
        started = perf_counter()
        try:
            result = self.compute()
        except BaseException as error:
            self.fail(error)
        else:
            job.quick_steps = job.quick_steps + 1 if perf_counter() - started < QUICK_STEP else 0
            self.finish(result)

    def compute(self) -> Any:
        return self.job.apply(self.index, self.value)

    def collect(self, outcome: Any) -> Any:
        return HERE.executor.to_host(outcome)

    def finish(self, result: Any) -> None:
        job = self.job
        if job.ahead is None and self.index > job.yielded:
            self.size = size_of(result, OVERTAKING_BYTES)
            job.count_overtaker(1, self.size)
        self.value = result
        self.done = True
        if self.index == job.yielded:
            job.scheduler.notify(job)
        elif self.size is not None:
            job.refill()

    def fail(self, error: BaseException) -> None:
        job = self.job
        self.error = error
        self.done = True
        if job.failed is None or self.index < job.failed.index:
            job.failed = self
        job.scheduler.notify(job, at_once=True)


class _Map(Job):
    """A map, or with no function a stream."""

    function: Callable[[Any], Any] | None = None
    retries = 0
    most_threads = MOST_THREADS
    portable = False
    cost: Callable[[Any], float] | None = None

    def __init__(self, scope: Scope, name: str, source: Iterator[Any], ahead: int | None) -> None:
        super().__init__(scope, name)
        self.source = source
        self.source_context = self.context.copy()  # one for all pulls, since a generator may set variables in it
        self.ahead = ahead
        self.window: deque[_Call] = deque()
        self.pulled = 0
        self.yielded = 0
        self.quick_steps = 0  # in a row
        self.pulling = threading.Lock()
        self.overtakers = 0  # results that are ready before an earlier one
        self.overtaker_bytes = 0
        self.counting = threading.Lock()
        self.held_up = False  # the consumer is waiting for the next result
        self.exhausted = False
        self.source_error: BaseException | None = None
        self.failed: _Call | None = None
        self.backlog: deque[_Call] = deque()  # calls that wait for one of the map's `most_threads`
        self.free_threads: threading.Semaphore | None = None

    def limit_to(self, threads: int) -> None:
        """Run at most so many steps at once."""
        self.most_threads = threads
        if 1 < threads < self.scheduler.threads:
            self.free_threads = threading.Semaphore(threads)

    @property
    def is_serial(self) -> bool:
        """Whether the consumer runs the steps itself."""
        return self.most_threads == 1 or self.scheduler.serial

    def results(self) -> Generator[Any, None, None]:
        if self.function is not None and (consumer := _CONSUMER.get()) is not None:
            # Draining a chain before filling it keeps results coming and memory low.
            consumer.urgency = max(consumer.urgency, self.urgency + 0.5)
        self.source_context.run(_CONSUMER.set, self)
        self.context.run(_CONSUMER.set, None)
        blas.hold()
        try:
            with self:
                if self.is_serial:
                    yield from self._serial_results()
                if not self.exhausted:
                    self.scheduler.seat_workers()
                    while self._await_next():
                        yield self._take()
            # A job and its context refer to each other, so what the steps hold would otherwise wait for the collector.
            self.function = None
            self.cost = None
        finally:
            blas.release()
            # Letting go of the source closes the maps that feed this one.
            self.source = iter(())
            self.window.clear()
            self.backlog.clear()

    def apply(self, index: int, item: Any) -> Any:
        """Run the step on one item, in the calling thread."""
        assert self.function is not None
        blas.catch_up()
        return self.attempt(self.name, index, self.retries, self.function, item)

    def _serial_results(self) -> Iterator[Any]:
        while self.is_serial:
            stop_if_cancelled(current_job())
            if (item := self._pull()) is _END:
                self.exhausted = True
                return
            self.pulled += 1
            self.yielded = self.pulled
            yield item if self.function is None else self.apply(self.pulled - 1, item)

    def _pull(self) -> Any:
        pull = self.on_target(next)
        if self.scheduler.trace is None:
            return self.source_context.run(pull, self.source, _END)
        with self.scheduler.span(self.name if self.function is None else f"input of {self.name}", self.pulled):
            return self.source_context.run(pull, self.source, _END)

    def _has_room(self) -> bool:
        if self.exhausted or self.cancelled or self.failed is not None:
            return False
        width = self.scheduler.width if self.portable else self.scheduler.threads
        if width > self.most_threads:  # this runs thrice for each item, and `min` is slower
            width = self.most_threads
        ahead = self.ahead or AHEAD_PER_THREAD * width
        if self.overtakers and self.overtaker_bytes < OVERTAKING_BYTES and self.held_up:
            ahead += min(self.overtakers, OVERTAKING_PER_THREAD * width)
        return self.pulled - self.yielded < ahead

    def count_overtaker(self, count: int, size: int) -> None:
        with self.counting:
            self.overtakers += count
            self.overtaker_bytes += count * size

    def refill(self) -> None:
        """Have a worker pull more items, if the window has room and none is pulling already."""
        if self._has_room() and self.pulling.acquire(blocking=False):
            self.scheduler.submit(CallbackTask(self, self._fill), AT_ONCE)

    def _fill(self) -> None:
        try:
            while self._has_room():
                if (item := self._pull()) is _END:
                    self.exhausted = True
                else:
                    self._admit(item)
        except BaseException as error:
            self.source_error = error
            self.exhausted = True
        if self.exhausted and not self.window:
            self.scheduler.notify(self, at_once=True)
        self.pulling.release()
        self.refill()  # the consumer may have made room just before the release

    def _admit(self, item: Any) -> None:
        """Add an item to the window, and queue its step."""
        portable_tasks = self.scheduler.portable_tasks if self.portable else None
        cost = checked_cost(self.cost(item), self.name) if portable_tasks and self.cost else 1.0
        call = _Call(self, self.pulled, item, done=self.function is None)
        self.window.append(call)
        self.pulled += 1
        if call.done:
            self.scheduler.notify(self)
        elif portable_tasks is not None:
            portable_tasks.offer(call, self.function, self.name, cost)
        elif self.free_threads is None:
            self.scheduler.submit(call, self.urgency)
        else:
            self.backlog.append(call)
            self._recruit(self.free_threads)

    def _recruit(self, free_threads: threading.Semaphore) -> None:
        """Put one more worker on the backlog, if the map may have another."""
        if self.backlog and not self.cancelled and free_threads.acquire(blocking=False):
            self.scheduler.submit(CallbackTask(self, partial(self._drain, free_threads)), self.urgency)

    def _drain(self, free_threads: threading.Semaphore) -> None:
        while not self.cancelled:
            try:
                call = self.backlog.popleft()
            except IndexError:
                break
            call.run()
        free_threads.release()
        self._recruit(free_threads)  # a call may have been admitted just before the release

    def _next_is_known(self) -> bool:
        exhausted = self.exhausted  # read first: the last item is in the window before this is set
        return self.window[0].done if self.window else exhausted

    def _await_next(self) -> bool:
        """Wait until the next result is there, and return True, or until there can be none."""
        stop_if_cancelled(self)
        self.held_up = not self._next_is_known()
        self.refill()
        deadline = None
        while not self._next_is_known():
            if self.failed is None:
                patience = PATIENCE if self.quick_steps >= QUICK_STREAK else 0.0
                self.wait(lambda: self._next_is_known() or self.failed, patience)
                continue
            deadline = deadline or perf_counter() + FAILURE_DELAY
            if (left := deadline - perf_counter()) <= 0:
                assert self.failed.error is not None
                raise self.failed.error
            self.wait(self._next_is_known, timeout=left)
        if not self.window and self.source_error is not None:
            raise self.source_error
        return bool(self.window)

    def _take(self) -> Any:
        call = self.window.popleft()
        self.held_up = False
        if call.error is not None:
            raise call.error
        if call.size is not None:
            self.count_overtaker(-1, call.size)
        self.yielded += 1
        self.refill()
        return call.value


_END = object()
_CONSUMER: ContextVar[_Map | None] = ContextVar("biolanes.flow.consumer", default=None)
"""The map whose source is being advanced."""
