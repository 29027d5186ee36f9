"""The threads that help with a runtime's launches.

To wake a worker, have it find a task and park it again holds the GIL for about as long as a core's share of a short
launch takes. So launches have threads of their own, which know nothing of queues. They all sleep in a read of one pipe,
and one write, which does not hold the GIL, wakes as many as it has bytes.
"""

import os
import threading
from _thread import start_new_thread  # `Thread.start` would wait for each to run before it started the next
from collections import deque
from collections.abc import Callable

from biolanes.flow.limits import has_room_for


class Crew:
    """Threads that start when they are first needed, and run errands until they are dismissed."""

    def __init__(self) -> None:
        self.size = 0
        self._errands: deque[Callable[[], None] | None] = deque()  # one for each byte in the pipe; None dismisses
        self._lock = threading.Lock()
        self._gone = threading.Event()
        self._pipe: tuple[int, int] | None = None

    def grow_to(self, size: int, beside: int) -> None:
        """Start threads until there are `size`, or the system refuses. The runtime has `beside` other threads."""
        with self._lock:
            try:
                self._pipe = self._pipe or os.pipe()
                while self.size < size and has_room_for(beside + self.size + 1):
                    start_new_thread(self._serve, self._pipe)
                    self.size += 1
            except (OSError, RuntimeError):
                pass

    def send(self, errand: Callable[[], None] | None, count: int) -> None:
        """Have `count` threads call `errand`, which must not raise."""
        if count and self._pipe is not None:
            self._errands.extend([errand] * count)
            os.write(self._pipe[1], bytes(count))

    def dismiss(self, patience: float) -> None:
        """End the threads, and wait so many seconds for those that are busy."""
        if self.size:
            self.send(None, self.size)
            self._gone.wait(patience)

    def _serve(self, wakeups: int, _: int) -> None:
        while os.read(wakeups, 1) and (errand := self._errands.popleft()):
            errand()
            del errand
        with self._lock:
            self.size -= 1
            if not self.size:
                self._gone.set()

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        for end in self._pipe or ():
            close(end)
