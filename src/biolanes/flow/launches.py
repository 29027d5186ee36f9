"""Runs a kernel over a range of items, in chunks across the workers.

Threads claim chunks from one cursor. The chunks shrink towards the end, so that the threads finish together.

Waking a worker costs more than a tiny launch does. If the caller gives no estimate of the work, the kernel's last time
for an item stands in for one. A launch that then looks tiny starts in the caller with a few items, as a probe, since it
may not be like the last.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from functools import partial
from time import perf_counter, thread_time
from typing import TYPE_CHECKING, Any

from biolanes.flow.granularity import KERNEL_THREAD_SECONDS, useful_threads
from biolanes.flow.jobs import Job, Scope, current_job, label, name_of
from biolanes.flow.scopes import scope_for, within
from biolanes.flow.tasks import AT_ONCE, CallbackTask, is_on_device, stop_if_cancelled

if TYPE_CHECKING:
    from biolanes.flow.scopes import Devices

RunChunk = Callable[[int, int], object]
"""A kernel with its arguments bound, which runs the items from the first number up to the second."""

TINY = 100e-6
"""The seconds of work that are not worth waking a worker for."""

TINY_AT_FIRST = 500e-6
"""The same for a runtime's first launches, which would also have to start the worker."""

SHORTEST_CHUNK = 100e-6
LONGEST_CHUNK = 0.05
"""In seconds. Shorter chunks would queue for the GIL, and longer ones would delay cancellation."""

CHUNKS_PER_THREAD = 4

GROWTH = 8
"""A thread's next chunk has at most this many times the items of its last, whose time it has measured."""

_MOST_REMEMBERED = 4096

_seconds_per_item: dict[tuple[int, int], float] = {}
"""Keyed by the kernel's id and the bit length of the item count. It is only a hint, so a recycled id does no harm."""


def launch(
    kernel: Any,
    items: int,
    *arguments: Any,
    portable: bool = False,
    seconds: float | None = None,
    threads: int | None = None,
    device: Devices = "auto",
) -> None:
    """Run a `lanes` kernel for item = 0 .. items - 1, on the workers. Items must not write to the same element.

    `seconds` is an estimate of the launch's time on one core. A small launch wakes few workers, or none.

    In a step that is on a device, the launch runs there. Elsewhere, `portable` lets a device take the whole launch, and
    promises that the items and arguments don't depend on the number of lanes.
    """
    if is_on_device():
        if items > 0:
            kernel.bind(*arguments)(0, items)
        return
    scope = scope_for(threads, device)
    if portable and scope.scheduler.has_devices and items > 0 and _can_move(kernel, arguments):
        within(scope, _launch_as_portable_step, kernel, items, arguments)
    else:
        _launch_bound(scope, kernel, kernel.bind(*arguments), items, seconds)


def prepare(kernel: Any, items: int, *arguments: Any, seconds: float | None = None) -> Callable[[], None]:
    """Pack the arguments of a `launch` once, and return a function that launches it, any number of times.

    Each call sees what has been written to the arrays meanwhile, and uses the runtime that is current then.
    """
    run = kernel.bind(*arguments)
    if items <= 0:
        return lambda: None
    if is_on_device() or useful_threads(seconds, KERNEL_THREAD_SECONDS) == 1:
        return partial(run, 0, items)
    return lambda: _launch_bound(scope_for(None, "auto"), kernel, run, items, seconds)


def threads_for(seconds: float) -> int:
    """The number of threads that a launch of so many seconds on one core gets in the current runtime."""
    useful = useful_threads(seconds, KERNEL_THREAD_SECONDS)
    return 1 if useful == 1 else min(useful, scope_for(None, "auto").scheduler.threads)


def _can_move(kernel: Any, arguments: tuple[Any, ...]) -> bool:
    """Whether a device can run a launch. Its copies of two views of the same memory would miss each other's writes."""
    import numpy as np

    from biolanes.flow.device import leaves

    arrays = {id(leaf): leaf for leaf in leaves(arguments) if isinstance(leaf, np.ndarray)}.values()
    pairs = itertools.combinations(arrays, 2)
    aliased = any((a.flags.writeable or b.flags.writeable) and np.may_share_memory(a, b) for a, b in pairs)
    return getattr(kernel, "portable", True) and not aliased


def _launch_as_portable_step(kernel: Any, items: int, arguments: tuple[Any, ...]) -> None:
    """Give the launch to a device or to the CPU's workers, whichever is expected to finish it sooner."""
    from biolanes.flow import maps

    def step(count: int) -> None:
        launch(kernel, count, *arguments)

    list(maps.map(step, [items], name=_name(kernel), portable=True, cost=float))


def _launch_bound(scope: Scope, kernel: Any, run: RunChunk, items: int, seconds: float | None) -> None:
    if items <= 0:
        return
    scheduler = scope.scheduler
    most_threads = useful_threads(seconds, KERNEL_THREAD_SECONDS)
    if most_threads == 1 and scheduler.trace is None:
        run(0, items)
        return
    history = (id(kernel), int(items).bit_length())
    first = 0
    item_seconds = _seconds_per_item.get(history) if seconds is None else seconds / items
    tiny = max(TINY, TINY_AT_FIRST - scheduler.unshared_seconds)
    if item_seconds is not None and item_seconds * items < tiny and scheduler.trace is None:
        started = perf_counter()
        first = _run_while_tiny(run, items, tiny)
        item_seconds = (perf_counter() - started) / first
        scheduler.unshared_seconds += item_seconds * first
    if first < items:
        item_seconds = _Launch(scope, _name(kernel), run, range(first, items), item_seconds, most_threads).complete()
    if len(_seconds_per_item) > _MOST_REMEMBERED:
        _seconds_per_item.clear()
    _seconds_per_item[history] = item_seconds or 0.0


def _run_while_tiny(run: RunChunk, items: int, tiny: float) -> int:
    """Run the first items as a probe, and the rest too if they will be quick. Returns how many have been run."""
    started = perf_counter()
    probed = items // GROWTH or 1
    run(0, probed)
    rest_seconds = (perf_counter() - started) * (items - probed) / probed
    if probed == items or rest_seconds >= 2 * tiny:
        return probed
    run(probed, items)
    return items


def _name(kernel: Any) -> str:
    return name_of(getattr(kernel, "function", kernel))


class _Launch(Job):
    """A launch whose items are shared between threads."""

    def __init__(
        self, scope: Scope, name: str, run: RunChunk, items: range, item_seconds: float | None, most_threads: int
    ) -> None:
        super().__init__(scope, name)
        self.run_chunk: RunChunk | None = run
        self.cursor = items.start
        self.items = items.stop
        self.unfinished = len(items)
        self.item_seconds = item_seconds
        self.most_threads = most_threads
        self.seconds = 0.0
        self.lock = threading.Lock()
        self.error: BaseException | None = None
        self.caller = current_job()

    @property
    def threads(self) -> int:
        return min(self.scheduler.threads, self.most_threads)

    def complete(self) -> float:
        """Run every item, and return the seconds that one took."""
        scheduler = self.scheduler
        count = self.unfinished
        # Only the main thread sees Ctrl-C, so it stays out of a kernel whose items may be long.
        short = self.item_seconds is not None and self.item_seconds < LONGEST_CHUNK
        joins = self.threads == 1 or short or threading.current_thread() is not threading.main_thread()
        try:
            with self:
                for _ in range(min(self.threads, count) - joins):
                    scheduler.seat_workers()
                    scheduler.submit(CallbackTask(self, self._help), AT_ONCE)
                if joins:
                    self._work()
                while not self._is_over():
                    self.wait(self._is_over)
                if self.error is not None:
                    raise self.error
        finally:
            self.run_chunk = None  # a worker that comes too late must not keep the arguments alive
        return self.seconds / count

    def _help(self) -> None:
        try:
            self.context.copy().run(self._work)
        except BaseException as error:
            self.error = error
        if self._is_over():
            self.scheduler.notify(self)

    def _is_over(self) -> bool:
        return not self.unfinished or self.error is not None

    def _work(self) -> None:
        """Claim and run chunks until there are none."""
        run = self.run_chunk
        item_seconds = self.item_seconds
        most = 1 if item_seconds is None else self.items // GROWTH or 1
        while run is not None and self.error is None and not self.cancelled:
            stop_if_cancelled(self.caller)
            first, last = self._claim(most, item_seconds)
            if first == last:
                return
            started = thread_time()  # unlike the wall clock, this leaves out the wait for the interpreter
            self._run_chunk(run, first, last)
            seconds = thread_time() - started
            item_seconds = seconds / (last - first)
            most = (last - first) * GROWTH
            with self.lock:
                self.seconds += seconds
                self.unfinished -= last - first

    def _claim(self, most: int, item_seconds: float | None) -> tuple[int, int]:
        threads = self.threads
        size = self.items if threads == 1 else (self.items - self.cursor) // (CHUNKS_PER_THREAD * threads)
        if item_seconds:
            size = min(max(size, int(SHORTEST_CHUNK / item_seconds)), int(LONGEST_CHUNK / item_seconds))
        size = max(1, min(size, most))
        with self.lock:
            first = self.cursor
            last = min(first + size, self.items)
            self.cursor = last
        return first, last

    def _run_chunk(self, run: RunChunk, first: int, last: int) -> None:
        try:
            if self.scheduler.trace is None:
                run(first, last)
            else:
                with self.scheduler.span(self.name, range(first, last)):
                    run(first, last)
        except Exception as error:
            error.add_note(f"in step {label(self.name, range(first, last))}")
            raise
