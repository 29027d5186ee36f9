import dataclasses
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from biolanes import InputError, InputWarning, flow
from biolanes.flow.coarse import checkpoints, serialise
from tests.conftest import ROOT
from tests.flow import coarse_steps as steps


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    table: dict
    text: str


def run(folder, function, calls):
    with flow.Runtime(resume=folder):
        return list(flow.distribute(function, calls))


def test_plain_data_comes_back_with_its_types(tmp_path):
    rows = np.array([(1, 2.5)], [("a", "u1"), ("b", "f8")])
    value = [None, True, 2**70, float("inf"), b"\0\xff", np.float32(0.1), (), Record({(1, 2): [rows]}, "é\udcff\n")]
    value.append(steps.Square(3, np.asfortranarray(np.eye(2, 3))))
    checkpoints.save(path := str(tmp_path / "step.npz"), value)
    assert repr(checkpoints.load(path)) == repr(value)


def test_values_that_differ_in_type_or_shape_have_other_keys():
    values = [1, 1.0, True, "1", b"1", [1], (1,), {1: 1}, np.int8(1), np.uint8(1)]
    values += [np.ones(1, "i1"), np.ones((1, 1), "i1")]
    assert len({serialise.digest(value) for value in values}) == len(values)
    assert serialise.digest(np.eye(3)[:, ::2]) == serialise.digest(np.eye(3)[:, ::2].copy())


def test_a_masked_array_keeps_its_mask_in_keys_and_results(tmp_path):
    calls = [(np.ma.masked_array([1, 2], mask, fill_value=9),) for mask in ([1, 0], [0, 1], np.ma.nomask)]
    for _ in range(2):
        results = run(tmp_path, steps.unchanged, calls)
        assert [result.filled().tolist() for result in results] == [[9, 2], [1, 9], [1, 2]]


@pytest.mark.parametrize("value", [object(), np.array([None]), {1}, len])
def test_anything_else_is_refused(value):
    with pytest.raises(TypeError, match="plain data"):
        serialise.digest(value)


def test_finished_steps_are_not_repeated_and_damaged_ones_are(tmp_path):
    folder, log, rng = tmp_path / "steps", tmp_path / "log", np.random.default_rng(0)
    calls = [(n, str(log)) for n in range(8)]
    steps.check(run(folder, steps.square, calls[:6]), 6)
    empty, torn, flipped, pickled, swapped, whole = sorted(folder.iterdir())
    content = bytearray(flipped.read_bytes())
    content[content.index(b"\n", content.index(b"'shape': (100,)")) + rng.integers(1, 800)] ^= 1
    damage = b"", torn.read_bytes()[:-30], content, pickle.dumps(steps.Square(0, None)), whole.read_bytes()
    for path, text in zip((empty, torn, flipped, pickled, swapped), damage, strict=True):
        path.write_bytes(text)
    for _ in range(2):
        steps.check(run(folder, steps.square, calls), 8)
        assert len(steps.starts(log)) == 6 + 5 + 2


def test_a_file_counts_by_every_byte_and_its_warnings_are_repeated(tmp_path):
    path = tmp_path / "input"
    for last in "112":
        text = "odd" + "." * 100_000 + last
        path.write_text(text)
        os.utime(path, (0, 0))
        with pytest.warns(InputWarning, match=f"{last} is odd"):
            assert run(tmp_path / "steps", steps.read, [(flow.File(path),)]) == [text]
    assert len(list((tmp_path / "steps").iterdir())) == 2


def test_a_folder_counts_by_its_files(tmp_path):
    (tmp_path / "inner").mkdir()
    digests = set()
    for name, text in (("a", "1"), ("a", "2"), ("inner/b", "")):
        (tmp_path / name).write_text(text)
        digests.add(flow.File(tmp_path).digest)
    assert len(digests) == 3


def test_two_runs_share_a_folder(tmp_path):
    command = [sys.executable, "-m", steps.__name__, tmp_path / "log", tmp_path / "steps", ""]
    assert [process.wait() for process in [subprocess.Popen(command, cwd=ROOT) for _ in range(2)]] == [0, 0]
    done = len(steps.starts(tmp_path / "log"))
    subprocess.run(command, cwd=ROOT, check=True)
    assert len(steps.starts(tmp_path / "log")) == done


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file: can't be a folder of checkpoints"):
        run(tmp_path / "file", steps.square, [])


def test_any_damage_gives_the_value_or_nothing(tmp_path):
    path, value, rng = tmp_path / "step.npz", np.arange(9000.0), np.random.default_rng(0)
    checkpoints.save(str(path), value)
    whole = path.read_bytes()
    damages = [whole.replace(b"<f8", b"<f4"), whole.replace(b"(9000,)", b"(1000,)")]
    damages.append(whole.replace(b"(9000,), }" + b" " * 11, b"(900000000000000,), }"))
    for at in [*rng.integers(200, size=100), *rng.integers(-500, -1, size=100)]:  # the headers and the directory
        damages += [whole[:at], whole[:at] + rng.bytes(1) + whole[at + 1 :]]
    for damaged in damages:
        path.unlink()
        path.write_bytes(damaged)
        assert (found := checkpoints.load(str(path))) is None or np.array_equal(found, value)


def test_a_compressed_file_is_not_unpacked(tmp_path):
    checkpoints.save(path := str(tmp_path / "step.npz"), np.zeros(10))
    with np.load(path) as stored:
        members = dict(stored)
    np.savez_compressed(path, **members)
    assert checkpoints.load(path) is None


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("is_later", [False, True])
def test_a_folder_of_a_release_opens(release, is_later, tmp_path, monkeypatch):
    """Each release wrote its folder for two of these calls. A later one computes its own, and leaves those alone."""
    folder = shutil.copytree(Path(__file__).with_name(f"steps-{release}"), tmp_path / "steps")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.chdir(tmp_path)
    if not is_later:
        monkeypatch.setattr(checkpoints, "__version__", release)
    steps.check(run(folder, steps.square, [(n, "log") for n in range(3)]), 3)
    assert [number for number, _ in steps.starts(tmp_path / "log")] == ([0, 1, 2] if is_later else [2])
    assert before == {path: path.read_bytes() for path in before}
