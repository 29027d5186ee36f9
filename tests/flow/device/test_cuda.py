"""The CUDA device. Without a GPU, CuPy is a fake and kernels run on the emulated warp."""

import functools
import json
import sys
import time

import numpy as np
import pytest

from biolanes import InputError, cli, flow, lanes, protein
from biolanes.protein.pipeline import cascade, run
from biolanes.protein.records import Filters
from tests.flow.device.test_devices import on_device
from tests.lanes.fake_cupy import CUDARuntimeError, pretend_cupy
from tests.protein.inventions import block_of
from tests.protein.pipeline.test_run import invent


@lanes.kernel(lanes=np.float32)
def scale(item: int, table: lanes.Array1[np.float32], rows: lanes.Array2[np.float32], out: lanes.Array2[np.float32]):
    for at in range(0, rows.shape[1], lanes.count()):
        lanes.store(out, (item, at), lanes.load(rows, (item, at)) * table[item])


@pytest.fixture
def install(monkeypatch):
    return functools.partial(pretend_cupy, monkeypatch)


def scaled(table, n):
    rows, out = np.full((3, 64), n, np.float32), np.zeros((3, 64), np.float32)
    scale(3, table, rows, out)
    return lanes.current_target().name, out[:, -1].tolist()


def test_an_unchanged_step_runs_on_either_side(gpu):
    table = np.arange(3, dtype=np.float32)
    with flow.Runtime(2, "cuda") as runtime:
        assert on_device(runtime, lambda n: scaled(table, n), range(9)) == [("cuda", [0, n, 2 * n]) for n in range(9)]
        results = flow.map(lambda n: scaled(table, n)[1], range(99), portable=True)
        assert list(results) == [[0, n, 2 * n] for n in range(99)]


def test_items_pass_between_steps_on_the_gpu(gpu):
    graph, table = flow.Graph(), np.full(3, 2, np.float32)
    x = graph.items("x")
    with flow.Runtime(2, "cuda:0") as runtime:

        @graph.step(reads=lambda n: x[n], writes=lambda n: x[n + 1], portable=True, place=runtime.places["cuda:0"])
        def double(n, rows):
            out = flow.empty(rows.shape, rows.dtype)
            flow.launch(scale, 3, table, rows, out)
            return out

        (result,) = graph.run({x[0]: np.ones((3, 64), np.float32)}, {double: range(6)}, [x[6]])
    np.testing.assert_array_equal(result, np.full((3, 64), 64))


def test_a_portable_launch(gpu):
    rows = np.random.default_rng(0).random((500, 64), np.float32)
    table, out = rows[:, 0].copy(), np.zeros_like(rows)
    flow.launch(scale, 500, table, rows, out, portable=True, threads=1, device="cuda")
    np.testing.assert_array_equal(out, rows * table[:, None])


def test_only_arrays_that_cannot_change_stay_resident(install):
    cupy, memory = install(gpus=2), np.ones(3, np.float32)
    frozen, view = memory.copy(), memory[:]
    frozen.flags.writeable = view.flags.writeable = False

    def copies_of(table):
        cupy.log.clear()
        assert on_device(runtime, lambda n: scaled(table, n)[1], range(8)) == [list(n * table) for n in range(8)]
        assert all(stream.non_blocking for _, _, stream in cupy.log)
        return sum(size == table.nbytes for _, size, _ in cupy.log)

    with flow.Runtime(2, "cuda:1") as runtime:
        assert [copies_of(table) for table in (memory, frozen, frozen, view)] == [8, 1, 0, 1]
        memory += 1
        assert copies_of(view) == 1


@pytest.mark.parametrize("how", ["pool", "runtime"])
def test_a_step_that_does_not_fit_runs_on_the_cpu(install, how):
    cupy = install(free_bytes=500)

    def step(n):
        if how == "runtime" and flow.current_device():
            raise CUDARuntimeError(2)
        return scaled(np.ones(3, np.float32), n)

    with flow.Runtime(2, "cuda") as runtime:
        assert on_device(runtime, step, [4]) == [(lanes.host_target().name, [4, 4, 4])]
    assert ("free", 0, None) in cupy.log


def test_auto_leaves_the_gpu_alone(install):
    cupy = install()
    cupy.cuda = None
    assert not any(flow.map(lambda _: time.sleep(0.001) or flow.current_device(), range(9), portable=True))


@pytest.mark.parametrize(
    ("facts", "device", "message"),
    [
        (None, "cuda", r"^cuda:0 needs CuPy, which is not installed"),
        ({"gpus": 0}, "cuda", "^CUDA finds no GPU: cudaErrorNoDevice"),
        ({"gpus": 2}, "cuda:2", "^there is no device cuda:2: the last GPU is cuda:1"),
        ({"capability": "61"}, "cuda", "75.*not 61"),
    ],
)
def test_a_missing_gpu_is_one_line(install, monkeypatch, facts, device, message):
    install(**facts) if facts else monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(InputError, match=message + ".*$"), flow.Runtime(device=device):
        pass


def test_the_devices_command_lists_gpus(install, capsys):
    install(gpus=2)
    assert cli.run(["devices"]) == 0
    assert "cuda:1: Fake GPU, compute capability 9.0, 1 GiB" in capsys.readouterr().out
    assert cli.run(["devices", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["places"]["children"][-1]["name"] == "cuda:1"


def test_a_search_gives_the_cpus_result_from_full_launches(gpu, tmp_path, monkeypatch):
    with flow.Runtime(5, "cuda"):
        least = flow.least_items()
        path, sequences = invent(4, tmp_path, [30, 20, 9], least * 5 // 4 + 120)
        sequences = {name: letters[:40] for name, letters in dict(sequences).items()}
        sequences |= {"long": "".join(sequences.values())[:1000], "empty": ""}
        loose = {"F1": 0.7, "F2": 0.001}
        expected = protein.search(path, sequences, device="cpu", **loose).domains
        monkeypatch.setattr(cascade, "_MOST_CELLS", 20_000)
        with lanes.traffic() as seen:
            found = protein.search(path, sequences, **loose).domains
    assert {"passing_diagonals", "best_paths"} <= {name.split(".")[-1] for name, _ in seen.launches}
    assert all(warps >= least for _, warps in seen.launches)
    assert len(expected) > 5
    for name, column in expected.items():
        np.testing.assert_array_equal(found[name], column)


def test_the_models_stay_on_the_gpu_from_block_to_block(fake_cupy, tmp_path, monkeypatch):
    path, sequences = invent(4, tmp_path, [30], 50)
    block = block_of(sequences)
    monkeypatch.setattr(run, "KEPT_PACKS", 0)
    with flow.Runtime(2, "cuda") as runtime:
        list(run.compare(protein.read_models(path), [block] * 3, Filters(), runtime, alignments=False))
    assert len(fake_cupy.launches) >= 3
    assert sum(len(shape) == 3 and shape[-1] == 128 for shape in fake_cupy.copied_in) == 1
    assert fake_cupy.copied_in.count(block.residues.shape) == 1
