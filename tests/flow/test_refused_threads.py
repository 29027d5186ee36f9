"""Runs in which the system allows fewer threads than were asked for."""

import itertools

import pytest

from biolanes import flow
from biolanes.flow import crew
from biolanes.flow.scheduler import Worker
from tests.flow.probes import stencil


@pytest.fixture(autouse=True, params=[0, 1, 2, 5])
def allowed(request, monkeypatch):
    """Only this many threads start, as under `ulimit -u`, which does not hold for root."""
    attempts = itertools.count()

    def limited(start):
        def start_or_refuse(*arguments):
            if next(attempts) >= request.param:
                raise RuntimeError("can't start new thread")
            start(*arguments)

        return start_or_refuse

    monkeypatch.setattr(Worker, "start", limited(Worker.start))
    monkeypatch.setattr(crew, "start_new_thread", limited(crew.start_new_thread))


def test_chained_and_nested_maps_finish_in_order():
    def triangle(n):
        return sum(flow.map(lambda k: sum(flow.map(abs, [-k, 0])), range(n + 1)))

    with flow.Runtime(threads=16):
        found = list(flow.map(triangle, flow.map(triangle, flow.stream(range(8)))))
    assert found == [(m := n * (n + 1) // 2) * (m + 1) // 2 for n in range(8)]


def test_graphs_finish_alone_and_inside_steps():
    graph, arguments = stencil(12, 10)
    expected = graph.run(**arguments, threads=1)

    def relaxed(_):
        graph, arguments = stencil(12, 10)
        return graph.run(**arguments)

    with flow.Runtime(threads=16):
        assert relaxed(0) == expected
    with flow.Runtime(threads=16):
        assert list(flow.map(relaxed, range(20))) == [expected] * 20


@pytest.mark.parametrize("seconds", [None, 0.04, 100])
def test_a_launch_runs_every_item_once(seconds):
    done = []

    class Kernel:
        def bind(self):
            return lambda first, last: done.extend(range(first, last))

    flow.launch(Kernel(), 1000, threads=16, seconds=seconds)
    assert sorted(done) == list(range(1000))


def test_a_steps_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(flow.map(lambda n: 1 / (n - 30), range(50), threads=16))
