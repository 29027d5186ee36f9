"""Runs in which the system allows fewer threads than were asked for."""

import itertools

import pytest

from biolanes import flow
from biolanes.flow.scheduler import Worker
from tests.flow.probes import stencil


@pytest.fixture(autouse=True, params=[0, 1, 2, 5])
def allowed(request, monkeypatch):
    """Only this many threads start, as under `ulimit -u`, which does not hold for root."""
    attempts, start = itertools.count(), Worker.start

    def start_or_refuse(worker):
        if next(attempts) >= request.param:
            raise RuntimeError("can't start new thread")
        start(worker)

    monkeypatch.setattr(Worker, "start", start_or_refuse)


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


def test_a_launch_runs_every_item_once():
    done = []

    class Kernel:
        def bind(self):
            return lambda first, last: done.extend(range(first, last))

    flow.launch(Kernel(), 1000, threads=16)
    assert sorted(done) == list(range(1000))


def test_a_steps_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(flow.map(lambda n: 1 / (n - 30), range(50), threads=16))
