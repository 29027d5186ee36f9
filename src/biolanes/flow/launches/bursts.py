"""Launches that are expected to end within a few hundredths of a second, as those of a solver do.

A thread that has just been woken runs Python slowly, from cold caches, and the others wait for the GIL meanwhile. So
here it runs as little as can be: the chunks are equal, a counter hands them out, and the caller does all the rest.
"""

import itertools
import math
import threading
from time import thread_time

from biolanes.flow.jobs import label
from biolanes.flow.launches.sharing import LONGEST_CHUNK, SHORTEST_CHUNK, RunChunk, threads_worth
from biolanes.flow.scheduler import GRACE_SECONDS, Scheduler

SHORTEST_CHUNK_PER_THREAD = 24e-6
"""In seconds: about as long as a thread holds the GIL between two chunks."""

MOST_CHUNKS_PER_THREAD = 16


def try_burst(scheduler: Scheduler, name: str, run: RunChunk, items: int, seconds: float) -> float | None:
    """Run the items if the vacant seats are enough to end soon, and return their time on one core; or else None."""
    threads = min(threads_worth(scheduler, seconds), items)
    if seconds > LONGEST_CHUNK * threads or scheduler.trace is not None or scheduler.uses_places:
        return None
    seats = []
    scheduler.retain()
    try:
        if threads > 1:
            seats = scheduler.lend_seats(threads - 1)
        if seconds > LONGEST_CHUNK * (len(seats) + 1):
            return None
        burst = _Burst(name, run, items, _chunk_size(items, seconds, len(seats) + 1))
        taken = burst.complete(scheduler, len(seats))
        scheduler.launched_seconds += taken
        return taken
    finally:
        scheduler.take_back(seats)
        scheduler.release()


def _chunk_size(items: int, seconds: float, threads: int) -> int:
    """With k chunks each, threads end 1 / k of their time apart and take the GIL k times. A root balances both."""
    if threads == 1:
        return items
    shortest = max(SHORTEST_CHUNK, SHORTEST_CHUNK_PER_THREAD * threads)
    chunks_per_thread = min(max(round(math.sqrt(seconds / threads / shortest)), 1), MOST_CHUNKS_PER_THREAD)
    return -(-items // (threads * chunks_per_thread))


class _Burst:
    def __init__(self, name: str, run: RunChunk, items: int, size: int) -> None:
        self.name = name
        self.run: RunChunk | None = run
        self.items = items
        self.size = size
        self.chunks = -(-items // size)
        self.claimed = itertools.count()
        self.finished = itertools.count(1)
        self.times: list[float] = []
        self.errors: list[BaseException] = []
        self.over = threading.Lock()
        self.over.acquire()

    def complete(self, scheduler: Scheduler, helpers: int) -> float:
        try:
            scheduler.crew.send(self._work, min(helpers, self.chunks - 1))
            self._work()
            self.over.acquire(timeout=GRACE_SECONDS if self.errors else -1)
        finally:
            self.run = None  # a thread that comes too late must not keep the arguments alive
        if self.errors:
            raise self.errors[0]
        return sum(self.times)

    def _work(self) -> None:
        while (chunk := next(self.claimed)) < self.chunks:
            first = chunk * self.size
            last = self.items if chunk == self.chunks - 1 else first + self.size
            started = thread_time()
            try:
                if (run := self.run) is not None:
                    run(first, last)
            except BaseException as error:
                self.run = None
                if isinstance(error, Exception):
                    error.add_note(f"in step {label(self.name, range(first, last))}")
                self.errors.append(error)
            self.times.append(thread_time() - started)
            if next(self.finished) == self.chunks:
                self.over.release()
