"""What the tests of flow use to watch a run."""

import itertools
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from biolanes import flow

PATIENCE = 20  # seconds after which a wait that should end counts as a hang

frees_at_once = pytest.mark.skipif(
    not getattr(sys, "_is_gil_enabled", lambda: True)(),
    reason="without the GIL, an object is freed only when the thread that made it next runs",
)


class Gauge:
    """Counts the threads that are inside `busy` at once."""

    def __init__(self):
        self.lock = threading.Lock()
        self.now = self.most = 0

    @contextmanager
    def busy(self):
        with self.lock:
            self.now += 1
            self.most = max(self.most, self.now)
        try:
            yield
        finally:
            with self.lock:
                self.now -= 1

    def work(self, value=None, seconds=0.0005):
        with self.busy():
            time.sleep(seconds)
        return value


class Census:
    """Makes objects, and counts those that are alive."""

    def __init__(self):
        self.alive = set()
        self.most = 0
        self.numbers = itertools.count()

    def make(self):
        return _Counted(self)


class _Counted:
    def __init__(self, census):
        self.census, self.number = census, next(census.numbers)
        census.alive.add(self.number)
        census.most = max(census.most, len(census.alive))

    def __del__(self):
        self.census.alive.discard(self.number)


class PythonKernel:
    """Has the `bind` of a lanes kernel, for a plain function of (item, *arguments)."""

    def __init__(self, function):
        self.function = function
        self.__name__ = function.__name__

    def bind(self, *arguments):
        def run(first, last):
            for item in range(first, last):
                self.function(item, *arguments)

        return run


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return condition()


def flow_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("biolanes")]


def stencil(width, steps, relax=lambda tag, *near: sum(near) / len(near), counted=False, **options):
    """The three-point stencil, as a graph and the arguments of its run."""
    graph = flow.Graph()
    cell = graph.items("cell", readers=(lambda t, x: 3 - (x == 0) - (x == width - 1)) if counted else None)
    step = graph.step(
        reads=lambda t, x: [cell[t - 1, i] for i in (x - 1, x, x + 1) if 0 <= i < width],
        writes=lambda t, x: cell[t, x],
        name="relax",
        **options,
    )(relax)
    return graph, {
        "items": {cell[0, x]: float(x) for x in range(width)},
        "tags": {step: ((t, x) for t in range(1, steps) for x in range(width))},
        "want": [cell[steps - 1, x] for x in range(width)],
    }
