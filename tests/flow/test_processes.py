import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from tests.flow.probes import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="worker processes are forked only on Linux")

# The test runner may have threads of its own, so each program is a process.
_PRELUDE = "import os, signal, sys, threading, time, warnings\nfrom biolanes import flow\n"


def command(program):
    return [sys.executable, "-c", _PRELUDE + textwrap.dedent(program)]


def printed(program, **variables):
    done = subprocess.run(command(program), capture_output=True, text=True, timeout=100, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def is_alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_chained_maps_keep_their_order_and_leave_no_process(tmp_path):
    program = f"""
        import numpy as np
        table = np.arange(100_000)
        def scaled(n):
            time.sleep(0.002 * (n % 3))
            with flow.Runtime(threads=8) as inner:
                assert inner.threads == 1
            return table * n, os.getpid()
        def total(pair):
            pair[0][0] = 1
            return int(pair[0].sum()), pair[1]
        print("once")
        with flow.Runtime(5, trace={str(tmp_path / "trace.json")!r}), flow.Processes(scaled, total) as workers:
            sums, processes = zip(*workers.map(total, workers.map(scaled, range(40))))
        print(list(sums) == [n * table.sum() + 1 for n in range(40)], os.getpid() in processes)
        print(any(os.path.exists(f"/proc/{{each}}") for each in processes))
    """
    assert printed(program) == ["once", "True False", "False"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "scaled" for event in events) >= 40


def test_warnings_and_errors_reach_the_consumer_in_order():
    program = """
        from biolanes import InputError
        from biolanes.errors import InputWarning
        class Odd(Exception):
            def __init__(self, first, second):
                super().__init__(first + second)
        def step(n):
            time.sleep(0.02 * (n == 0))
            if n == 3:
                raise InputError("bad input")
            if n == 4:
                raise Odd("un", "picklable")
            if n == 5:
                return lambda: n
            if n == 6:
                os.kill(os.getpid(), signal.SIGKILL)
            warnings.warn(InputWarning(f"case {n}", key="k"))
        warnings.showwarning = lambda message, *_, **__: print(message, message.key)
        with flow.Runtime(4), flow.Processes(step) as workers:
            for items in range(4), [4], [5], [6]:
                try:
                    list(workers.map(step, items))
                except Exception as error:
                    print(type(error).__name__, str(error)[:20])
    """
    *warned, bad, odd, unpicklable, died = printed(program)
    assert warned == ["case 0 k", "case 1 k", "case 2 k"]
    assert (bad, odd) == ("InputError bad input", "RuntimeError Odd: unpicklable")
    assert unpicklable.startswith(("PicklingError", "AttributeError"))
    assert died == "ChildProcessError a worker process has"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_busy_processes_end_with_their_parent(number):
    program = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def step(n):
            os.write(1, b"%d\\n" % os.getpid())
            time.sleep(60)
        with flow.Runtime(5), flow.Processes(step) as workers:
            list(workers.map(step, range(5)))
    """
    with subprocess.Popen(command(program), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        processes = [int(parent.stdout.readline()) for _ in range(5)]
        started = time.monotonic()
        parent.send_signal(number)
        assert parent.wait(30) == -number
    assert eventually(lambda: not any(map(is_alive, processes)))
    assert time.monotonic() - started < 30


def test_two_threads_fork_only_for_steps_that_are_mostly_python():
    program = """
        for threads, mostly_python in (2, False), (2, True), (1, True):
            with flow.Runtime(threads), flow.Processes(abs, mostly_python=mostly_python) as workers:
                print(workers.forked, *workers.map(abs, [-1, -2]))
    """
    assert printed(program) == ["False 1 2", "True 1 2", "False 1 2"]


def test_threads_take_the_steps_where_forking_is_unsafe_or_refused():
    program = """
        import resource
        def forked(**options):
            with flow.Processes(abs, **options) as workers:
                assert list(workers.map(abs, range(-9, 0))) == list(range(9, 0, -1))
                return workers.forked
        with flow.Runtime(16):
            print(forked(), forked(), forked(seconds=0.1), *flow.map(lambda _: forked(), [0]))
            real = os.fork
            parent = os.getpid()
            def refuse_later_forks():
                if os.getpid() != parent:
                    raise BlockingIOError
                return real()
            os.fork = refuse_later_forks
            print(forked())
            os.fork = real
            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (20, limits[1]))
            print(forked())
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            threading.Thread(target=time.sleep, args=[60], daemon=True).start()
            print(forked())
    """
    assert printed(program) == ["True True False False", "False", "False", "False"]


def test_only_the_parent_compiles(tmp_path):
    program = """
        from biolanes.lanes.link import cache
        def maker(_):
            return int(cache.fetch("entry", lambda: b"%d" % os.getpid())), os.getpid()
        with flow.Runtime(4), flow.Processes(maker) as workers:
            for _ in range(2):
                (made_by, run_by), = workers.map(maker, [0])
                print(made_by == os.getpid(), run_by == os.getpid())
    """
    assert printed(program, BIOLANES_CACHE=str(tmp_path / "cache")) == ["True True", "True False"]


@pytest.mark.parametrize("processes", ["0", "1"])
def test_the_end_of_the_block_cancels_a_map_that_feeds_another(processes):
    program = """
        import itertools
        pulled = itertools.count()
        def slow(n):
            time.sleep(0.01)
        with flow.Runtime(4):
            with flow.Processes(slow, str) as workers:
                feeding = workers.map(slow, pulled)
                fed = workers.map(str, (each for n, each in enumerate(feeding) if not n))
                next(fed)
            time.sleep(0.5)
            before = next(pulled)
            time.sleep(0.3)
            print(next(pulled) - before)
    """
    assert printed(program, BIOLANES_PROCESSES=processes) == ["1"]


def test_a_leading_step_calls_workers_and_its_warnings_wait_for_its_turn():
    program = """
        def slow_first(n):
            time.sleep(0.05 * (n == 0))
            warnings.warn(f"about {n}")
            return n, os.getpid()
        def lead(n):
            return [workers.call(slow_first, n), *workers.map(slow_first, [n + 10])]
        with flow.Runtime(4), flow.Processes(slow_first) as workers, warnings.catch_warnings(record=True) as caught:
            found = [pair for pairs in workers.lead(lead, range(3)) for pair in pairs]
        print(*(n for n, _ in found), any(process == os.getpid() for _, process in found))
        print(*(each.message for each in caught))
    """
    assert printed(program) == ["0 10 1 11 2 12 False", "about 0 about 10 about 1 about 11 about 2 about 12"]


def test_a_step_may_use_the_runtime_and_the_workers_that_it_inherits():
    program = """
        def through_runtime(n):
            return sum(runtime.map(abs, range(-n, 0)))
        def through_workers(n):
            return sum(workers.map(abs, range(-n, 0)))
        signal.alarm(20)
        with flow.Runtime(4) as runtime:
            list(flow.map(time.sleep, [0.02] * 8))
            workers = flow.Processes(through_runtime, through_workers, abs)  # named before the fork
            with workers:
                print(*workers.map(through_runtime, [3, 4]), *workers.map(through_workers, [3, 4]))
    """
    assert printed(program) == ["6 10 6 10"]


def test_a_step_does_not_talk_to_the_processes_of_an_outer_block():
    program = """
        def where(_):
            return os.getpid()
        def step(item):
            return {outer.call(where, item), *outer.map(where, range(3))} == {os.getpid()}
        signal.alarm(20)
        with flow.Runtime(4), flow.Processes(where) as outer, flow.Processes(step) as inner:
            print(outer.forked, inner.forked, all(inner.map(step, range(8))))
    """
    assert printed(program) == ["True True True"]


def test_a_worker_outlasts_the_signals_that_stop_the_programs_that_it_runs():
    program = """
        import subprocess
        def step(number):
            os.kill(os.getpid(), number)
            with subprocess.Popen(["sleep", "1"]) as other:
                other.send_signal(number)
            return other.returncode
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as under nohup
        with flow.Runtime(4), flow.Processes(step) as workers:
            print(*workers.map(step, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]))
    """
    assert printed(program) == [f"{-signal.SIGINT} {-signal.SIGTERM} 0"]
