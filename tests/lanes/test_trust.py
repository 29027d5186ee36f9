"""Which folders and entries code is loaded from."""

import os
import stat

import pytest

from biolanes import cli
from biolanes.lanes import notices
from biolanes.lanes.link import cache

STRANGER = 54321
as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")


@pytest.fixture
def place(tmp_path, monkeypatch):
    """A cache that holds one entry."""
    monkeypatch.setenv("BIOLANES_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(notices, "_given", set())
    cache.fetch("entry", lambda: b"stored")
    return tmp_path / "cache"


def fetch():
    return cache.fetch("entry", lambda: b"compiled")


@pytest.mark.parametrize("mode", [0o775, 0o757, 0o1777])
def test_a_folder_that_others_can_write_is_left_alone(place, mode, capsys):
    place.chmod(mode)
    assert fetch() == b"compiled"
    assert cache.fetch("entry", lambda: b"compiled twice") == b"compiled"
    assert f"others can write to {place}" in capsys.readouterr().err
    assert cli.run(["warm", "--only", "markov"]) == 1
    assert stat.S_IMODE(place.stat().st_mode) == mode


@pytest.mark.parametrize("mode", [0o664, 0o646])
def test_an_entry_that_others_can_write_is_replaced(place, mode):
    (place / "entry").chmod(mode)
    assert fetch() == b"compiled"
    assert not (place / "entry").stat().st_mode & 0o022


@as_root
@pytest.mark.parametrize("name", [".", "entry"])
def test_what_another_user_owns_is_not_loaded(place, name):
    os.chown(place / name, STRANGER, -1)
    assert fetch() == b"compiled"


@as_root
@pytest.mark.parametrize("owner", [0, STRANGER])
def test_a_site_can_install_a_read_only_cache(place, tmp_path, monkeypatch, owner):
    (package := tmp_path / "cache.py").touch()
    os.chown(package, STRANGER, -1)
    for path in (place, place / "entry"):
        os.chown(path, owner, -1)
        path.chmod(0o555)
    monkeypatch.setattr(cache, "__file__", str(package))
    monkeypatch.setattr(os, "getuid", lambda: STRANGER + 1)
    assert fetch() == b"stored"


@pytest.mark.parametrize("exists", [False, True])
def test_the_default_folder_serves_under_any_umask(place, tmp_path, monkeypatch, exists):
    monkeypatch.delenv("BIOLANES_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = os.umask(0)
    try:
        if exists:
            (tmp_path / "biolanes").mkdir()
        fetch()
    finally:
        os.umask(before)
    assert os.listdir(tmp_path / "biolanes") == ["entry"]
    assert cache.fetch("entry", lambda: b"compiled twice") == b"compiled"


def test_without_a_home_the_working_folder_is_not_used(place, tmp_path, monkeypatch):
    (tmp_path / "~/.cache").mkdir(parents=True)
    place.rename(tmp_path / "~/.cache/biolanes")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BIOLANES_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", "~/.cache")
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    assert fetch() == b"compiled"
    assert os.listdir(tmp_path / f"biolanes-{os.getuid()}") == ["entry"]
