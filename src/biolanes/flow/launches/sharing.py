"""How threads share the items of a launch that is long, or of unknown length.

Threads claim chunks from one cursor. The chunks shrink towards the end, so that the threads finish together. But a
claim holds the GIL, so the more threads there are, the longer is the shortest chunk: in a short launch each has one.

The threads are the caller and, on the seats that are vacant, the scheduler's crew. If those are too few, a task waits
for the next worker that ends a step, which joins in and recruits again.

A chunk that takes much more or less time than was expected changes the plan for the rest: how many threads it is
worth, and how many items make a chunk.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from time import thread_time

from biolanes.flow.granularity import KERNEL_THREAD_SECONDS, WAKING_SECONDS, useful_threads
from biolanes.flow.jobs import Job, Scope, current_job, label
from biolanes.flow.scheduler import Scheduler
from biolanes.flow.seats import Seat
from biolanes.flow.tasks import AT_ONCE, CallbackTask, stop_if_cancelled

RunChunk = Callable[[int, int], object]
"""A kernel with its arguments bound, which runs the items from the first number up to the second."""

SHORTEST_CHUNK = 100e-6
SHORTEST_CHUNK_PER_THREAD = 50e-6
LONGEST_CHUNK = 0.05
"""In seconds. Shorter chunks would queue for the GIL, and longer ones would delay cancellation."""

CHUNKS_PER_THREAD = 4

GROWTH = 8
"""A thread's next chunk has at most this many times the items of its last, whose time it has measured."""

SURPRISE = 2
"""The plan changes when an item takes this many times as long as expected, or is as many times as quick."""


def threads_worth(scheduler: Scheduler, seconds: float | None) -> int:
    """The threads for a launch. Starting one costs more than waking it, and all of a runtime's launches repay that."""
    if seconds is None:
        return scheduler.threads
    started = max(scheduler.crew.size + 1, useful_threads(scheduler.launched_seconds + seconds, KERNEL_THREAD_SECONDS))
    return min(scheduler.threads, started, useful_threads(seconds, WAKING_SECONDS))


class SharedItems(Job):
    """A launch that may take more than one thread. `seconds` is its expected time on one core, if that is known."""

    def __init__(self, scope: Scope, name: str, run: RunChunk, items: range, seconds: float | None) -> None:
        super().__init__(scope, name)
        self.run_chunk: RunChunk | None = run
        self.cursor = items.start
        self.items = items.stop
        self.count = len(items)
        self.unfinished = len(items)
        self.seconds = 0.0
        self.recruited = 0  # the threads that have been called, and a task that waits for one
        self.is_recruiting = False  # there is such a task
        self.seats: list[Seat] = []  # borrowed, and not yet taken by a thread of the crew
        self.lock = threading.Lock()
        self.error: BaseException | None = None
        self.caller = current_job()
        self._plan(None if seconds is None else seconds / len(items))

    def _plan(self, item_seconds: float | None) -> None:
        """Choose the number of threads, and the least and the most items in a chunk."""
        self.item_seconds = item_seconds
        self.threads = threads_worth(self.scheduler, None if item_seconds is None else item_seconds * self.count)
        self.parts = 1 if self.scheduler.threads == 1 else CHUNKS_PER_THREAD * self.threads  # of the items left
        if item_seconds is None:
            self.least = 1
            self.most = 1
            return
        item_seconds = max(item_seconds, 1e-10)
        shortest = max(SHORTEST_CHUNK, SHORTEST_CHUNK_PER_THREAD * self.threads)
        share = -(-self.count // self.threads)
        chunks = max(1, int(share * item_seconds / shortest))  # for each thread, so that all get as many
        self.least = -(-share // chunks)
        self.most = max(1, int(LONGEST_CHUNK / item_seconds))

    def complete(self) -> float:
        """Run every item, and return the seconds that they took together."""
        # Only the main thread sees Ctrl-C, so it stays out of a kernel whose items may be long.
        short = self.item_seconds is not None and self.item_seconds < LONGEST_CHUNK
        joins = self.threads == 1 or short or threading.get_ident() != threading.main_thread().ident
        with self:
            try:
                self.recruited = int(joins)
                self._recruit()
                if joins:
                    self._work(None)
                while not self._is_over():
                    self.wait(self._is_over)
                if self.error is not None:
                    raise self.error
            finally:
                self.run_chunk = None  # a thread that comes too late must not keep the arguments alive
                with suppress(IndexError):
                    while self.seats:
                        self.scheduler.take_back([self.seats.pop()])
        self.scheduler.launched_seconds += self.seconds
        return self.seconds

    def _recruit(self) -> None:
        """Call as many more threads as the plan has room and chunks for."""
        scheduler = self.scheduler
        with self.lock:
            wanted = min(self.threads - self.recruited, -(-(self.items - self.cursor) // self.least))
            if wanted <= 0 or self.is_recruiting or self.run_chunk is None:
                return
            seats = scheduler.lend_seats(wanted)
            self.seats += seats
            is_short = len(seats) < wanted
            self.is_recruiting = is_short
            self.recruited += len(seats) + is_short
        scheduler.crew.send(self._help_in_crew, len(seats))
        if is_short:
            scheduler.submit(CallbackTask(self, self._help_as_worker), AT_ONCE)

    def _help_as_worker(self) -> None:
        self.is_recruiting = False
        try:
            self._recruit()
            self.context.copy().run(self._work, None)
        except BaseException as error:
            self.error = error
        if self._is_over():
            self.scheduler.notify(self)

    def _help_in_crew(self) -> None:
        try:
            seat = self.seats.pop()
        except IndexError:  # the launch is over
            return
        self.crew_seats.add(seat)
        try:
            self._work(seat.name)
        except BaseException as error:
            self.error = error
        self.crew_seats.discard(seat)
        self.scheduler.take_back([seat])
        if not self.unfinished or self.error is not None:
            self.scheduler.notify(self)

    def _is_over(self) -> bool:
        return not self.unfinished or self.error is not None

    def _work(self, track: str | None) -> None:
        """Claim and run chunks until there are none. A thread of the crew names its `track` in the trace."""
        run = self.run_chunk
        first, last = self._claim(0, 0.0)
        while first < last and run is not None and self.error is None and not self.cancelled:
            stop_if_cancelled(self.caller)
            started = thread_time()  # unlike the wall clock, this leaves out the wait for the interpreter
            try:
                if self.scheduler.trace is None:
                    run(first, last)
                else:
                    with self.scheduler.span(self.name, range(first, last), track):
                        run(first, last)
            except Exception as error:
                error.add_note(f"in step {label(self.name, range(first, last))}")
                raise
            first, last = self._claim(last - first, thread_time() - started)
            if first < last and self.recruited < self.threads:
                self._recruit()

    def _claim(self, done: int, seconds: float) -> tuple[int, int]:
        """Record a thread's last chunk, of `done` items, and give it the next."""
        with self.lock:
            self.unfinished -= done
            self.seconds += seconds
            first = self.cursor
            if first == self.items:
                return first, first
            if done and not seconds / SURPRISE <= done * (self.item_seconds or 0) <= seconds * SURPRISE:
                self._plan(seconds / done)
            size = max((self.items - first) // self.parts, self.least)
            size = min(size, self.most, done * GROWTH or max(self.count // GROWTH, self.least))
            self.cursor = min(first + size, self.items)
            return first, self.cursor
