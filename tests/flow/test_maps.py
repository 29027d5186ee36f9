import gc
import itertools
import random
import signal
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest

from biolanes import InputError, flow
from tests.flow.probes import PATIENCE, Census, Gauge, PythonKernel, eventually, flow_threads, frees_at_once

THREADS = pytest.mark.parametrize("threads", [1, 2, 8])


def regroup(values, size):
    values = iter(values)
    while group := list(itertools.islice(values, size)):
        yield group


@THREADS
@pytest.mark.parametrize("count", [0, 1, 500])
@pytest.mark.parametrize("ahead", [None, 1])
def test_results_come_in_order(threads, count, ahead):
    assert list(flow.map(str, range(count), ahead=ahead, threads=threads)) == [str(x) for x in range(count)]
    assert list(flow.stream(range(count), threads=threads)) == list(range(count))


def test_one_thread_is_the_callers():
    seen = set(flow.map(lambda _: threading.get_ident(), flow.stream(range(9), threads=1), threads=1))
    assert seen == {threading.get_ident()}
    assert not flow_threads()


@THREADS
@frees_at_once
def test_an_endless_source_is_pulled_lazily_and_results_are_not_kept(threads):
    pulled, census = [], Census()
    source = (pulled.append(x) for x in itertools.count())
    results = flow.map(lambda _: census.make(), source, ahead=5, threads=threads)
    assert not pulled
    for taken, _ in enumerate(itertools.islice(results, 200), 1):
        assert len(pulled) <= taken + 5
    results.close()
    assert census.most <= 5 + 2 + threads


@pytest.mark.parametrize(
    ("make", "least", "most"),
    [(int, 136, 136), (lambda: (1, {"a": [np.empty(4 << 20, np.uint8)[:1]]}), 9, 16), (object, 8, 8)],
    ids=["small", "large", "unknown"],
)
def test_small_results_may_pile_up_behind_a_slow_step(make, least, most):
    done = []

    def step(n):
        if n == 0:
            eventually(lambda: len(done) >= least - 1)
            time.sleep(0.05)
            return len(done) + 1
        done.append(n)
        return make()

    taken = next(flow.map(step, itertools.count(), threads=2))
    assert least <= taken <= most


def test_a_stream_runs_while_its_consumer_does():
    second_is_read = threading.Event()

    def source():
        yield 1
        second_is_read.set()
        yield 2

    values = flow.stream(source(), threads=2)
    assert next(values) == 1
    assert second_is_read.wait(PATIENCE)
    assert list(values) == [2]


@pytest.mark.parametrize("threads", [2, 5])
def test_every_worker_computes_at_once(threads):
    barrier = threading.Barrier(threads, timeout=PATIENCE)
    assert len(list(flow.map(lambda _: barrier.wait(), range(threads), threads=threads))) == threads


@THREADS
@pytest.mark.parametrize("seed", range(3))
def test_chained_and_nested_jobs_keep_to_the_thread_count(threads, seed):
    gauge, generator = Gauge(), random.Random(seed)

    def work(value):
        return gauge.work(value, generator.choice([0, 0, 0.0001, 0.002]))

    def nested(group):
        out = np.zeros(len(group), int)
        flow.launch(PythonKernel(lambda item: out.__setitem__(item, work(group[item]))), len(group))
        return sum(flow.map(work, out.tolist(), ahead=generator.choice([1, 4])))

    with flow.Runtime(threads):
        first = flow.map(work, flow.stream(work(x) for x in range(60)))
        second = flow.map(nested, (work(group) for group in regroup(first, 4)), ahead=generator.choice([1, 9]))
        totals = [work(total) for total in flow.map(sum, regroup(second, 5))]
    assert totals == [sum(range(start, start + 20)) for start in (0, 20, 40)]
    assert gauge.most <= threads


def test_a_slow_step_does_not_keep_earlier_results_from_later_stages():
    reached_the_end = threading.Event()

    def first(x):
        return x == 0 or reached_the_end.wait(PATIENCE)

    with flow.Runtime(2):
        stages = flow.map(lambda x: reached_the_end.set() or x, flow.map(bool, flow.map(first, range(2))))
        assert list(stages) == [True, True]


@THREADS
def test_the_error_is_the_first_in_order_and_names_its_step(threads):
    def parse(x):
        if x in (5, 6):
            time.sleep(0.02 * (x == 5))
            raise InputError(f"record {x}")
        return x

    seen = []
    with pytest.raises(InputError) as caught:
        seen.extend(flow.map(parse, itertools.count(), threads=threads))
    assert (str(caught.value), caught.value.__notes__, seen) == ("record 5", ["in step parse(5)"], [0, 1, 2, 3, 4])


@THREADS
def test_an_error_of_the_source_follows_its_items(threads):
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(flow.map(abs, (6 // x for x in (3, 2, 0, 1)), threads=threads))
    assert seen == [2, 3]


@THREADS
def test_a_step_that_raises_stop_iteration_does_not_cut_the_results_short(threads):
    with pytest.raises(RuntimeError):
        list(flow.map(lambda _: next(iter(())), range(3), threads=threads))


def test_retries():
    attempts = []

    def flaky(x):
        attempts.append(x)
        return 1 / (attempts.count(x) == 3)

    assert list(flow.map(flaky, range(4), retries=2, threads=2)) == [1] * 4
    with pytest.raises(ZeroDivisionError):
        list(flow.map(flaky, [9], retries=1, threads=2))


def test_an_error_does_not_wait_for_a_stuck_step():
    release, returned = threading.Event(), []
    with pytest.raises(ZeroDivisionError):
        list(flow.map(lambda x: 1 / 0 if x else returned.append(release.wait(PATIENCE)), range(2), threads=2))
    assert not returned
    release.set()


def test_closing_cancels_a_chain_and_closes_its_source():
    release, closed, started = threading.Event(), threading.Event(), []

    def source():
        try:
            yield from itertools.count()
        finally:
            closed.set()

    def stuck(x):
        started.append(x)
        return x < 1 or release.wait(PATIENCE)

    with flow.Runtime(3):
        results = flow.map(bool, flow.map(stuck, source(), ahead=50))
        assert next(results)
        results.close()
        release.set()
        assert eventually(closed.is_set)
    assert eventually(lambda: not flow_threads())
    assert len(started) <= 51


def test_steps_see_the_callers_numpy_error_state():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        list(flow.map(lambda x: np.ones(1) / x, [0.0], threads=2))


@pytest.mark.parametrize(
    "call",
    [
        "list(flow.map(abs, flow.map(stuck, range(9))))",
        "flow.launch(type('Kernel', (), {'bind': lambda self: stuck})(), 9)",
        "graph = flow.Graph(); graph.run(tags={graph.step()(stuck): range(9)})",
    ],
)
def test_ctrl_c_ends_the_process_while_workers_are_stuck(call):
    program = f"""
import hashlib, os, signal
from biolanes import flow
signal.signal(signal.SIGINT, signal.default_int_handler)
def stuck(*_):
    os.write(1, b"x")
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # minutes in C, without the GIL
with flow.Runtime(2):
    {call}
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        try:
            assert child.stdout.read(2) == b"xx"
            child.send_signal(signal.SIGINT)
            assert child.wait(PATIENCE) == -signal.SIGINT
        finally:
            child.kill()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_finished_map_lets_go_of_what_its_steps_hold_without_the_collector(threads):
    table = np.arange(4)
    alive, look_up = weakref.ref(table), table.item
    gc.disable()
    try:
        assert list(flow.map(look_up, range(4), threads=threads)) == [0, 1, 2, 3]
        del table, look_up
        assert alive() is None
    finally:
        gc.enable()
