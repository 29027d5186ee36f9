"""What a worker keeps of the files that it has read."""

import os
import time

import pytest

from biolanes.files import keeping


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def get(shelf, path, reads):
    def read(room):
        reads.append(path.name)
        return path.read_text(), 40

    return shelf.get(path, [path], read)


def test_a_file_is_kept_only_once_a_later_write_would_show_in_its_times(tmp_path, clock):
    (path := tmp_path / "a").write_text("old")
    shelf = keeping.Shelf(100)
    reads = []
    assert [get(shelf, path, reads) for _ in range(2)] == [None, None]
    clock[0] += 3
    assert [get(shelf, path, reads) for _ in range(3)] == ["old"] * 3 and reads == ["a"]
    (tmp_path / "b").write_text("new")
    os.replace(tmp_path / "b", path)
    assert get(shelf, path, reads) is None
    clock[0] += 3
    assert get(shelf, path, reads) == "new"


def test_what_was_used_longest_ago_makes_room(tmp_path, clock):
    shelf = keeping.Shelf(100)
    reads = []
    for name in "abc":
        (tmp_path / name).write_text(name)
        get(shelf, tmp_path / name, reads)
    clock[0] += 3
    assert [get(shelf, tmp_path / name, reads) for name in "abacab"] == [*"abaca", None]
    assert reads == [*"abc"]


def test_a_pipe_is_never_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert get(keeping.Shelf(100), tmp_path / "pipe", []) is None
