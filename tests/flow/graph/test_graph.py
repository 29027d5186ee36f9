import itertools
import math
import operator
import random
import threading
import time
import tracemalloc

import numpy as np
import pytest

from biolanes import flow
from biolanes.flow.device import leaves
from biolanes.flow.testing import SimulatedDevice
from tests.flow.probes import PATIENCE, Census, Gauge, flow_threads, frees_at_once, stencil

THREADS = pytest.mark.parametrize("threads", [1, 2, 8])


@THREADS
@pytest.mark.parametrize("counted", [False, True])
def test_the_stencil_equals_a_plain_loop(threads, counted):
    row = [float(x) for x in range(30)]
    for _ in range(59):
        row = [sum(near := row[max(x - 1, 0) : x + 2]) / len(near) for x in range(30)]
    graph, arguments = stencil(30, 60, counted=counted)
    assert graph.run(**arguments, threads=threads) == row


@THREADS
@pytest.mark.parametrize("seed", range(24))
def test_random_graphs_give_the_serial_result(threads, seed, monkeypatch):
    """Shuffled tags of three steps, with given, unread, repeated and consumed items; some emitted, some on a device."""
    monkeypatch.setattr("biolanes.flow.graph.execute.WINDOW", 4)
    generator = random.Random(seed)
    size, given = generator.randrange(10, 250), 4
    parents = {n: generator.choices(range(max(0, n - 20), n), k=generator.randrange(4)) for n in range(given, size)}
    expected = list(range(given))
    for n in range(given, size):
        expected.append(hash((n, *(expected[parent] for parent in parents[n]))))
    reads = list(itertools.chain(*parents.values()))

    graph = flow.Graph()
    node = graph.items("node", readers=reads.count if seed % 2 else None)
    wiring = {"reads": lambda n: [node[p] for p in parents[n]], "writes": lambda n: node[n], "portable": True}

    @graph.step(**wiring)
    def mix(n, *values):
        time.sleep(0)
        return [hash((n, *(value[0] for value in values)))]

    @graph.step(consumes=lambda n: [node[p] for p in parents[n][:1]], **wiring)
    def overwrite(n, *values):
        result = values[0] if values else [None]
        result[:] = mix(n, *values)
        return result

    @graph.step(emits=True)
    def spawn(n):
        mix.emit([n])

    tags = {step: [] for step in (mix, overwrite, spawn)[: 2 + (seed % 3 == 0)]}
    for n in generator.sample(range(given, size), size - given):
        generator.choice(list(tags.values())).append(n)
    items, want = {node[n]: [n] for n in range(given)}, generator.choices(range(size), k=9)
    device = SimulatedDevice() if seed % 4 == 3 else "cpu"
    values = graph.run(items, tags, [node[n] for n in want], threads=threads, device=device)
    assert values == [[expected[n]] for n in want]
    assert list(items.values()) == [[n] for n in range(given)]


def chain(reads, writes=lambda n: n, readers=None):
    graph = flow.Graph()
    x = graph.items("x", readers=readers)
    step = graph.step(reads=lambda n: [x[i] for i in reads(n)], writes=lambda n: x[writes(n)], name="f")
    return graph, x, step(lambda n, *_: 1 / (n - 7777))


@THREADS
@pytest.mark.parametrize(
    ("wiring", "tags", "message"),
    [
        ((lambda n: [], lambda n: n % 3 + 1), range(4), r"x\[1\] is written twice: by f\(0\) and by f\(3\)"),
        ((lambda n: [n - 1], lambda n: n if n < 2000 else 1), range(1, 2001), r"x\[1\] is written twice"),
        ((lambda n: [], lambda n: 0), [5], r"x\[0\] is written twice: by the run's items and by f\(5\)"),
        ((lambda n: [n - 1],), [1, 2, *range(4, 2000)], r"f\(4\) needs x\[3\], which is not given"),
        ((lambda n: [n % 3 + 1],), [1, 2, 3], r"cycle: f\((\d)\) reads .*f.*f.*written by f\(\1\)$"),
        ((lambda n: [n],), [1], r"cycle: f\(1\) reads x\[1\], written by f\(1\)$"),
        ((lambda n: [n % 3000 + 1],), range(1, 3001), r"cycle: .{1,400}$"),
        ((lambda n: [0],), [2], r"`want` needs x\[1\]"),
        ((lambda n: [0], lambda n: n, 2), [1, 2, 3], r"x\[0\].*more reads than its `readers` allows"),
        ((lambda n: [0],), [7777], r"division by zero\nin step f\(7777\)"),
    ],
)
def test_a_fault_is_named(threads, wiring, tags, message):
    graph, x, step = chain(*wiring)
    with pytest.raises(ZeroDivisionError if 7777 in tags else flow.GraphError, match=message):
        graph.run({x[0]: 0}, {step: tags}, [x[1]], threads=threads)


@pytest.mark.parametrize("odd", [(0, 0), (True, 1), (1.0, 2), (2**31, 0), (1, 2, 3), "ab", 7])
def test_a_long_run_of_tags_reaches_the_steps_unchanged(odd, monkeypatch):
    monkeypatch.setattr("biolanes.flow.graph.last_uses.REMEMBERED", 3)
    graph, seen, tags = flow.Graph(), [], [*itertools.product(range(-3, 3), repeat=2), odd, (9, 9)]
    x = graph.items("x")
    step = graph.step(reads=lambda *_: x[0])(lambda tag, _: seen.append(tag))
    graph.run({x[0]: 0}, {step: tags}, threads=1)
    assert repr(seen) == repr(tags)


def test_mistakes_in_wiring_are_named():
    graph = flow.Graph()
    x = graph.items("x")
    mistakes = {
        "3 is not an item": graph.step(reads=lambda n: [3])(print),
        "<items x> is not an item": graph.step(writes=lambda n: x)(print),
        "writes a list of 2 items, but returned 1 values": graph.step(writes=lambda n: [x[0], x[1]])(lambda n: [n]),
        "emits=True": (quiet := graph.step()(lambda n: quiet.emit([1]))),
        "not a step of this graph": flow.Graph().step()(print),
    }
    for message, step in mistakes.items():
        with pytest.raises(flow.GraphError, match=message):
            graph.run(tags={step: [0]})


@THREADS
def test_an_error_stops_an_endless_run(threads):
    graph, x, step = chain(lambda n: [n - 1], readers=1)
    with pytest.raises(ZeroDivisionError):
        graph.run({x[6999]: 0}, {step: itertools.count(7000)}, threads=threads)


@THREADS
@pytest.mark.parametrize("counted", [False, True])
@frees_at_once
def test_items_are_freed_after_their_last_read(threads, counted):
    census = Census()
    graph, arguments = stencil(10, 300, lambda *_: census.make(), counted)
    values = graph.run(**arguments, threads=threads)
    assert census.most <= 4 * 10
    assert len(census.alive) == len(values)


@pytest.mark.parametrize(("counted", "bytes_per_step"), [(True, 5), (False, 130)])
def test_bookkeeping_grows_only_by_the_tags(counted, bytes_per_step, monkeypatch):
    monkeypatch.setattr("biolanes.flow.graph.last_uses.REMEMBERED", 0)

    def peak(steps):
        graph, arguments = stencil(40, steps, counted=counted)
        tracemalloc.start()
        try:
            graph.run(**arguments, threads=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)
    assert peak(300) - peak(100) < 200 * 40 * bytes_per_step


@THREADS
@pytest.mark.parametrize("readers", [None, 1])
def test_a_fast_reader_waits_for_a_slow_consumer(threads, readers):
    census, graph = Census(), flow.Graph()
    raw, parsed, total = (graph.items(name, readers=readers) for name in ("raw", "parsed", "total"))
    read = graph.step(writes=lambda n: raw[n])(lambda n: None)
    parse = graph.step(reads=lambda n: raw[n], writes=lambda n: parsed[n])(lambda *_: census.make())

    @graph.step(reads=lambda n: [total[n], parsed[n]], writes=lambda n: total[n + 1])
    def add(n, so_far, block):
        time.sleep(0.0001)
        return so_far + 1

    tags = dict.fromkeys((read, parse, add), range(700))
    assert graph.run({total[0]: 0}, tags, [total[700]], ahead=6, threads=threads) == [700]
    assert census.most <= 12


@THREADS
@pytest.mark.parametrize("readers", [None, 10])
@frees_at_once
def test_a_reader_waits_for_a_consumer_that_has_more_tags(threads, readers):
    census, graph = Census(), flow.Graph()
    block = graph.items("block", readers=readers)
    read = graph.step(writes=lambda n: block[n])(lambda n: census.make())
    use = graph.step(reads=lambda n: block[n // 10])(lambda *_: None)
    graph.run(tags={read: range(700), use: range(7000)}, ahead=6, threads=threads)
    assert census.most <= 6 + threads


def test_back_pressure_gives_way_to_a_step_that_needs_everything():
    graph = flow.Graph()
    x = graph.items("x")
    make = graph.step(writes=lambda n: x[n])(lambda n: n)
    add = graph.step(reads=lambda: [x[n] for n in range(999)], writes=lambda: x["sum"])(lambda _, *all: sum(all))
    assert graph.run(tags={make: range(999), add: [()]}, want=[x["sum"]], ahead=1, threads=2) == [sum(range(999))]


@THREADS
def test_the_last_reader_takes_over_the_buffer(threads):
    graph, buffers = flow.Graph(), set()
    x = graph.items("x")

    @graph.step(consumes=lambda n: x[n], writes=lambda n: x[n + 1])
    def increment(n, array):
        buffers.add(array.ctypes.data)
        array += 1
        return array

    start = np.zeros(3)
    middle, end = graph.run({x[0]: start}, {increment: range(50)}, [x[20], x[50]], threads=threads)
    assert (start[0], middle[0], end[0], len(buffers)) == (0, 20, 50, 2)


def test_a_failed_attempt_leaves_no_trace():
    graph, attempts, emitted = flow.Graph(), [], []
    x = graph.items("x")
    make, note = graph.step(writes=lambda n: x[0])(lambda n: []), graph.step()(emitted.append)

    @graph.step(consumes=lambda n: x[0], writes=lambda n: x[1], emits=True, retries=2)
    def flaky(n, values):
        values.append(n)
        attempts.append(n)
        note.emit([len(attempts)])
        return 1 / (len(attempts) == 3) and values

    assert graph.run(tags={make: [0], flaky: ["a"]}, want=[x[1]], threads=2) == [["a"]]
    assert emitted == [3]


@THREADS
def test_a_reduction_combines_in_order(threads):
    graph = flow.Graph()
    word = graph.reduction("word", operator.add, parts=lambda t: 20 + t)
    letter = graph.step(writes=lambda t, k: word.part(t, k))(lambda tag: chr(97 + tag[1]))
    tags = random.Random(0).sample([(t, k) for t in (0, 6) for k in range(20 + t)], 46)
    words = graph.run(tags={letter: tags}, want=[word[0], word[6]], threads=threads)
    assert words == ["abcdefghijklmnopqrst", "abcdefghijklmnopqrstuvwxyz"]


@pytest.mark.parametrize(
    ("tags", "message"),
    [([0, 2], r"no step writes sum.part\[0, 1\]"), ([0, 1, 1], "twice"), ([0, 1, 2, 3], "has parts 0 to 2")],
)
def test_a_faulty_reduction_is_named(tags, message):
    graph = flow.Graph()
    total = graph.reduction("sum", operator.add, parts=3)
    with pytest.raises(flow.GraphError, match=message):
        graph.run(tags={graph.step(writes=lambda k: total.part(0, k))(int): tags}, want=[total[0]])


@THREADS
def test_a_loop_runs_until_a_reduction_says_that_it_has_converged(threads):
    graph = flow.Graph()
    guess, root = graph.items("guess", readers=1), graph.items("root")
    change = graph.reduction("change", max, parts=9, readers=1)

    @graph.step(reads=lambda t, k: guess[t, k], writes=lambda t, k: [guess[t + 1, k], change.part(t, k)])
    def improve(tag, x):
        better = (x + (tag[1] + 1) / x) / 2
        return better, abs(better - x)

    finish = graph.step(reads=lambda t, k: guess[t, k], writes=lambda t, k: root[k])(lambda tag, x: x)

    @graph.step(reads=lambda t: change[t], emits=True)
    def check(t, largest):
        (finish if largest < 1e-12 else improve).emit((t + 1, k) for k in range(9))
        check.emit([t + 1] if largest >= 1e-12 else [])

    items, tags = {guess[0, k]: 1.0 for k in range(9)}, {improve: [(0, k) for k in range(9)], check: [0]}
    roots = graph.run(items, tags, [root[k] for k in range(9)], threads=threads)
    assert roots == pytest.approx([math.sqrt(k + 1) for k in range(9)], rel=1e-14)


@THREADS
def test_graphs_nest_on_the_same_workers(threads):
    gauge, graph, most_threads = Gauge(), flow.Graph(), []
    n = graph.items("n")
    leaf = graph.step(writes=lambda k: n[k])(lambda k: most_threads.append(1 + len(flow_threads())) or gauge.work(1))
    add = graph.step(reads=lambda: [n[0], n[1]], writes=lambda: n["sum"])(lambda _, a, b: a + b)

    def plan(depth):
        return {"tags": {tree: [(depth - 1, 0), (depth - 1, 1)], add: [()]} if depth else {leaf: [0, 1], add: [()]}}

    @graph.nest(graph, writes=lambda depth, k: n[k])
    def tree(tag):
        return {**plan(tag[0]), "want": [n["sum"]]}

    tags = {tree: [(2, k) for k in range(40)]}
    assert graph.run(tags=tags, want=[n[k] for k in range(40)], threads=threads) == [8] * 40
    assert gauge.most <= threads
    assert max(most_threads) <= 8 * threads


def test_independent_steps_run_at_once():
    graph, barrier = flow.Graph(), threading.Barrier(4, timeout=PATIENCE)
    x = graph.items("x")
    start = graph.step(writes=lambda n: x[0])(int)
    meet = graph.step(reads=lambda n: x[0], writes=lambda n: x[n])(lambda *_: barrier.wait())
    arrivals = graph.run(tags={start: [0], meet: range(1, 5)}, want=[x[n] for n in range(1, 5)], threads=4)
    assert sorted(arrivals) == [0, 1, 2, 3]


def test_dot():
    graph, arguments = stencil(2, 2)
    assert graph.to_dot() == (
        'digraph "graph" {\n  n0 [label="cell", shape=box];\n  n1 [label="relax", shape=ellipse];\n}\n'
    )
    instances = graph.to_dot(arguments["tags"])
    assert (instances.count("->"), instances.count('"relax(1, '), instances.count('"cell[')) == (6, 2, 4)
    outer = flow.Graph('a "b" \\')
    outer.nest(graph)(dict)
    assert outer.to_dot().startswith(r'digraph "a \"b\" \\" {')
    assert "subgraph cluster_n0" in outer.to_dot()


@THREADS
@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: (1, [a]), lambda a: {"cells": a}])
def test_a_step_cannot_change_an_array_that_it_only_reads(threads, wrap):
    graph = flow.Graph()
    source = graph.items("source")

    @graph.step(reads=lambda i: source[0])
    def add(i, value):
        leaves(value)[-1] += 1

    array = np.zeros(3)
    with pytest.raises(ValueError, match="read-only"):
        graph.run({source[0]: wrap(array)}, {add: range(3)}, threads=threads)
    assert array.flags.writeable and not array.any()


@THREADS
def test_an_array_that_was_read_can_still_be_consumed_and_wanted(threads):
    graph = flow.Graph()
    state, total = graph.items("state"), graph.items("total")
    start = graph.step(writes=lambda _: state[0])(lambda _: np.ones(3))
    look = graph.step(reads=lambda t: state[t], writes=lambda t: total[t])(lambda t, a: a.sum())
    add = graph.step(consumes=lambda _: state[0], reads=lambda _: total[0], writes=lambda _: state[1])(
        lambda _, a, amount: operator.iadd(a, amount)
    )
    array, amount = graph.run(tags={start: [0], look: [0, 1], add: [0]}, want=[state[1], total[1]], threads=threads)
    assert (array.tolist(), amount, array.flags.writeable) == ([4, 4, 4], 12, True)
