import json
import os
import threading

import pytest

from biolanes import cli, flow, lanes
from biolanes.flow.places import read_machine
from biolanes.flow.scheduler import THREAD, Scheduler
from tests.flow.probes import PATIENCE


def two_by_two():
    return flow.Place("all", *(flow.Place(side, flow.Place(f"{side}0"), flow.Place(f"{side}1")) for side in "ab"))


def test_the_tree_of_two_sockets_with_two_threads_to_a_core(tmp_path):
    for cpu in range(8):
        core, socket = cpu % 4, cpu % 4 // 2
        own, shared = f"{core},{core + 4}", ["0-1,4-5", "2-3,6-7"][socket]
        files = {"topology/thread_siblings_list": own, f"node{socket}/x": "", "cache/uevent": ""}
        for index, facts in enumerate(
            [(1, "Data", "48K", own), (2, "Unified", "1024K", own), (3, "Unified", "32768K", shared)]
        ):
            names = (f"cache/index{index}/{name}" for name in ("level", "type", "size", "shared_cpu_list"))
            files |= zip(names, facts, strict=True)
        for name, text in files.items():
            (path := tmp_path / f"cpu{cpu}" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
    tree = read_machine(frozenset(range(7)), str(tmp_path))
    assert [place.name for place in tree["NUMA node 1"]] == [
        "NUMA node 1", "L3 cache (32 MiB, CPUs 2-3,6-7)", "core 2,6", "core 3,7"
    ]  # fmt: skip
    assert [sorted(core.cpus) for core in tree.cores()] == [[0, 4], [1, 5], [2, 6], [3]]
    assert [place.kind for place in read_machine(frozenset({0, 1}), str(tmp_path / "no"))] == [
        "machine",
        "core",
        "core",
    ]


def test_a_worker_serves_its_ancestors_and_then_steals_nearest_first():
    tree, scheduler = two_by_two(), Scheduler(4, "cpu")
    layout = scheduler.lay_out(tree)
    scheduler.use_places()
    for place in tree:
        layout.queue_at(place).append(place.name)
    seat = scheduler.seat()
    taken = list(iter(lambda: scheduler.next_task(seat), None))
    assert (seat.place.name, taken) == ("a0", ["a0", "a", "all", "a1", "b", "b0", "b1"])


@pytest.mark.parametrize("name", ["b1", "b0", "a1", "b"])
def test_a_step_runs_at_its_place(name):
    tree, graph, ran = two_by_two(), flow.Graph(), threading.Event()
    where = graph.items("where")
    step = graph.step(writes=where.__getitem__, place=tree.__getitem__)(lambda _: ran.set() or THREAD.worker.seat.place)

    def tags():
        yield name
        ran.wait(PATIENCE)  # or the worker that gets the caller's seat might steal the step

    with flow.Runtime(places=tree) as runtime:
        assert runtime.threads == 4
        assert graph.run(tags={step: tags()}, want=[where[name]])[0] in tree[name]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_workers_are_bound_to_their_places_and_the_caller_is_not():
    before = os.sched_getaffinity(0)
    tree = flow.Place("all", *(flow.Place(name, cpus=[max(before)]) for name in "ab"))
    with flow.Runtime(places=tree):
        assert list(flow.map(os.sched_getaffinity, [0] * 4)) == [{max(before)}] * 4
    assert os.sched_getaffinity(0) == before


def test_a_place_of_another_tree_is_refused():
    graph = flow.Graph()
    with pytest.raises(ValueError, match="elsewhere, which is not in this runtime's tree"):
        graph.run(tags={graph.step(place=flow.Place("elsewhere"))(int): [0]}, threads=2)
    assert graph.run(tags={graph.step(place=flow.machine().cores()[-1])(int): [0]}, threads=2) == []


def test_the_devices_command(capsys):
    assert cli.run(["devices"]) == 0
    assert f"`-- {flow.machine().cores()[-1].name}" in capsys.readouterr().out
    assert cli.run(["devices", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["instruction_set"], facts["threads"]) == (lanes.host_target().name, flow.default_threads())
    assert facts["places"]["cpus"] == sorted(flow.machine().cpus)
