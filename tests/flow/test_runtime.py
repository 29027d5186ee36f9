import io
import itertools
import json
import os
import subprocess
import sys
import threading

import pytest
import threadpoolctl

from biolanes import InputError, flow
from biolanes.flow import bars, blas, limits
from biolanes.flow.tasks import Cancelled
from biolanes.flow.testing import SimulatedDevice
from tests.flow.probes import PATIENCE, Gauge, PythonKernel, flow_threads, stencil


def threads_here(_=None):
    with flow.Runtime() as runtime:
        return runtime.threads


@pytest.mark.parametrize("batch_system", ["SLURM_CPUS_PER_TASK", "NSLOTS"])
@pytest.mark.parametrize(
    ("slots", "openmp", "quota", "expected"),
    [("", "", None, 16), ("4", "6", None, 4), ("9", "3,2", 5, 3), ("many", "0", 5, 5), ("64", " 32 ", 99, 16)],
)
def test_the_default_thread_count(monkeypatch, batch_system, slots, openmp, quota, expected):
    monkeypatch.setattr(limits, "usable_cpus", lambda: set(range(16)))
    monkeypatch.setattr(limits, "cgroup_quota", lambda: quota)
    monkeypatch.setenv(batch_system, slots)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert flow.default_threads() == threads_here() == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"own": "0::/a/b", "a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"own": "0::/", "cpu.max": "50000 100000"}, 1),
        ({"own": "3:cpu,cpuacct:/x", "cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 2),
        ({"own": "4:cpuset:/\n3:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
        ({}, None),
    ],
)
def test_cgroup_quotas(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert limits.cgroup_quota(str(tmp_path / "own"), str(tmp_path)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 0},
        {"threads": 1.5},
        {"threads": 10**9},
        {"device": "gpu"},
        {"device": "cuda:x"},
        {"device": 0},
        {"ahead": 0},
    ],
)
def test_bad_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        flow.map(abs, [], **options)


def test_runtimes_join_unless_they_differ():
    with flow.Runtime(7):
        assert threads_here() == 7
        assert set(flow.map(threads_here, range(3))) == {7}
        assert list(flow.map(lambda _: set(flow.map(threads_here, [0], threads=99)), [0])) == [{7}]
        with flow.Runtime(5):
            assert threads_here() == 5
        assert threads_here() == 7
    assert not flow_threads()


def test_generators_may_leave_their_runtimes_in_any_order_and_on_any_thread():
    def search(threads):
        with flow.Runtime(threads) as runtime:
            for _ in range(3):
                yield from runtime.map(threads_here, [0])

    a, b, c = search(5), search(6), search(7)
    assert [next(a), next(b), next(c), next(a), next(b)] == [5, 6, 7, 5, 6]
    assert list(a) == [5]
    assert list(flow.stream(c, threads=2)) == [7, 7]
    b.close()
    assert threads_here() == flow.default_threads()


def test_a_failing_block_cancels_its_own_maps_but_not_its_consumers():
    maps = []

    def begin():
        maps.append(flow.map(abs, range(99)))
        next(maps[-1])

    def search():
        with flow.Runtime(2):
            begin()
            yield
            raise KeyError

    with pytest.raises(KeyError):
        for _ in search():
            begin()
    with pytest.raises(Cancelled):
        next(maps[0])
    assert sum(maps[1]) == sum(range(99))


def test_a_map_may_outlive_its_runtime():
    with flow.Runtime(3):
        begun, not_begun = flow.map(abs, range(50)), flow.map(abs, range(50))
        next(begun)
    assert sum(begun) == sum(not_begun) == sum(range(50))


def test_two_threads_share_a_runtime():
    totals = []
    with flow.Runtime(2) as runtime:
        users = [threading.Thread(target=lambda: totals.append(sum(runtime.map(abs, range(999))))) for _ in range(3)]
        for user in users:
            user.start()
        for user in users:
            user.join(PATIENCE)
    assert totals == [sum(range(999))] * 3


@pytest.mark.parametrize("first", [1, 2])
@pytest.mark.parametrize("kind", ["map", "graph"])
def test_workers_are_added_and_taken_away_during_a_run(first, kind):
    barrier, gauge = threading.Barrier(5, timeout=PATIENCE), Gauge()

    def step(n):
        if n in (0, 20):
            runtime.threads = 1 if n else 5
        elif n <= 5:
            barrier.wait()
        elif n >= 40:
            assert resized.wait(PATIENCE)
            gauge.work()
        if n == 20:
            resized.set()

    graph, resized = flow.Graph(), threading.Event()
    with flow.Runtime(first) as runtime:
        list(flow.map(step, range(40))) if kind == "map" else graph.run(tags={graph.step()(step): range(40)})
        list(flow.map(step, range(40, 60)))
        assert (runtime.threads, gauge.most) == (1, 1)


def test_resizing_at_every_step_loses_nothing():
    counts = itertools.cycle([1, 6, 2, 1, 1, 4])

    def relax(tag, *near):
        runtime.threads = next(counts)
        return sum(flow.map(float, near)) / len(near)

    graph, arguments = stencil(8, 40)
    expected = graph.run(**arguments, threads=1)
    graph, arguments = stencil(8, 40, relax)
    with flow.Runtime(3) as runtime:
        assert runtime.run(graph, **arguments) == expected


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("from_wheel", [True, False])
def test_blas_has_one_thread_inside_steps(threads, from_wheel, monkeypatch):
    import scipy.linalg  # noqa: F401

    def counts(_=None):
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

    if not from_wheel:
        monkeypatch.setattr(blas.ctypes, "PyDLL", lambda path: None)
        monkeypatch.setattr(blas, "_controls", blas._controls.__wrapped__)
    graph = flow.Graph()
    x = graph.items("x")
    with threadpoolctl.threadpool_limits(3, "blas"):
        assert list(flow.map(counts, [0], threads=threads)) == [{1}]
        assert graph.run(tags={graph.step(writes=x.__getitem__)(counts): [0]}, want=[x[0]], threads=threads) == [{1}]
        assert counts() == {3}


def test_a_short_run_imports_nothing_heavy():
    program = """
import sys, numpy
before = set(sys.modules)
from biolanes import flow
with flow.Runtime(2, progress=True), flow.progress("") as bar:
    bar.advance(sum(flow.map(abs, range(9))))
print(*(name for name in set(sys.modules) - before if not name.startswith("biolanes")))
"""
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert set(imported.split()) <= {
        "threading",
        "_weakrefset",
        "__future__",
        "heapq",
        "_heapq",
        "resource",
        "threadpoolctl",
    }


@pytest.mark.parametrize("threads", [1, 3])
def test_a_trace_has_a_track_for_each_worker_and_stream(tmp_path, threads):
    graph, arguments = stencil(3, 4, lambda *_: sum(flow.map(Gauge().work, [1, 2])))
    with flow.Runtime(threads, SimulatedDevice(), trace=tmp_path / "t.json") as runtime:
        with flow.Runtime(threads):
            graph.run(**arguments)
        flow.launch(PythonKernel(abs), 5)
        graph.run(tags={graph.step(portable=True, place=runtime.places["simulated"])(str): ['"\udcff']})
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    spans = [event for event in events if event["ph"] == "X"]
    assert {span["args"]["tag"] for span in spans if span["name"] == "relax"} == {
        repr((t, x)) for t in (1, 2, 3) for x in range(3)
    }
    assert {tracks[span["tid"]][:-2] for span in spans if span["name"] == "str"} == {"simulated stream"}
    assert {tracks[span["tid"]] for span in spans if span["name"] != "str"} <= {f"worker {n}" for n in range(threads)}
    assert any(span["name"] == "abs" for span in spans)
    for a, b in itertools.permutations(spans, 2):  # Perfetto drops spans of one track that overlap but don't nest
        assert a["tid"] != b["tid"] or not a["ts"] < b["ts"] < a["ts"] + a["dur"] < b["ts"] + b["dur"]


def test_a_failed_run_leaves_its_trace_and_a_bad_path_fails_first(tmp_path):
    with pytest.raises(ZeroDivisionError), flow.Runtime(2, trace=tmp_path / "t.json"):
        list(flow.map(lambda x: 1 / x, [0], name="divide"))
    assert "divide" in {event["name"] for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]}
    with pytest.raises(InputError, match="can't be written"), flow.Runtime(2, trace=tmp_path / "no" / "t.json"):
        pytest.fail("the work began")
    assert os.listdir(tmp_path) == ["t.json"]


@pytest.mark.parametrize(("asked", "terminal", "delay"), [(1, 1, 0), (0, 1, 0), (1, 0, 0), (1, 1, 99)])
def test_a_bar_shows_only_on_request_on_a_terminal_and_after_a_while(monkeypatch, asked, terminal, delay):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: bool(terminal)})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(bars, "DELAY", delay)
    monkeypatch.setenv("TERM", "xterm")
    with flow.Runtime(progress=bool(asked)), flow.progress("[red]a.fa", total=4) as bar:
        bar.advance()
    shown = screen.getvalue()
    assert ("[red]a.fa" in shown and "25%" in shown) if asked and terminal and not delay else not shown


def test_a_runtime_that_cannot_open_leaves_the_outer_one_as_it_was(tmp_path):
    inner = flow.Runtime(resume=tmp_path / "steps", trace=tmp_path / "missing" / "trace.json")
    with flow.Runtime() as outer:
        for _ in range(2):
            with pytest.raises(InputError, match="can't be written"), inner:
                pass
        assert not outer.is_distributed
