import csv
import errno
import io
import os
import random
import resource
import signal
import subprocess
import sys
from contextlib import ExitStack
from unittest import mock

import pytest

from biolanes import InputError
from biolanes.files import kinds
from biolanes.files.drafts import Draft
from biolanes.files.spreadsheets import as_text
from biolanes.files.writing import Outputs, open_output

CONTENT = random.Random(1).randbytes(200_000).hex().encode()


def python(program, **options):
    imports = "import os, signal, sys, threading; from biolanes.files.writing import *\n"
    return subprocess.run([sys.executable, "-c", imports + program], **{"check": True} | options)


def test_an_output_appears_only_when_it_is_complete(tmp_path):
    path = tmp_path / ("long" * 63)
    with open_output(path) as stream:
        stream.write(CONTENT)
        assert not path.exists()
    assert path.read_bytes() == CONTENT
    with pytest.raises(KeyboardInterrupt), open_output(path) as stream:
        stream.write(b"other")
        raise KeyboardInterrupt
    assert path.read_bytes() == CONTENT
    assert list(tmp_path.iterdir()) == [path]


def test_links_and_permissions_are_kept(tmp_path):
    target, link, plain = tmp_path / "target", tmp_path / "link", tmp_path / "plain"
    link.symlink_to("target")
    plain.touch()
    for mode in plain.stat().st_mode, 0o100640:
        with open_output(link) as stream:
            stream.write(b"%o" % mode)
        assert (link.is_symlink(), target.stat().st_mode, target.read_bytes()) == (True, mode, b"%o" % mode)
        target.chmod(0o640)


@pytest.mark.parametrize("path", ["-", "/dev/stdout", "/dev/fd/1"])
def test_redirected_standard_output_is_written_in_place(tmp_path, path):
    with open(tmp_path / "log", "wb", buffering=0) as log:
        log.write(b"before ")
        python(f"with open_output({path!r}) as stream: stream.write(b'during')", stdout=log)
        log.write(b" after")
    assert (tmp_path / "log").read_bytes() == b"before during after"


def test_a_named_pipe_stays_one_and_a_closed_one_is_no_input_error(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with pytest.raises(BrokenPipeError), open_output(path) as stream:
        stream.write(b"text")
        stream.flush()
        assert os.read(reader, 10) == b"text"
        os.close(reader)
        stream.write(b"more")
    assert path.is_fifo()


@pytest.mark.parametrize(("name", "cause"), [("absent/file", "No such"), ("absent/", "No such"), (".", "Is a dir")])
def test_impossible_destinations_are_named_at_once(tmp_path, name, cause):
    with pytest.raises(InputError, match=f"can't be written: {cause}"), open_output(f"{tmp_path}/{name}"):
        pytest.fail("the work must not start")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_blamed_on_the_right_file(tmp_path):
    with (
        pytest.raises(InputError, match=r"^/dev/full: can't be written: No space"),
        open_output("/dev/full") as full,
        open_output(tmp_path / "other"),
    ):
        full.write(CONTENT)
    assert not list(tmp_path.iterdir())


@pytest.fixture(params=["unnamed", "no unnamed files", "no /proc", "no fallocate"])
def system(request, monkeypatch):
    """Linux, and systems that lack one of its features."""
    if request.param == "no /proc":
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=FileNotFoundError))
    elif request.param != "unnamed":
        monkeypatch.delattr(os, "O_TMPFILE" if "unnamed" in request.param else "posix_fallocate", raising=False)


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("old", [None, b"", b"old", CONTENT + b"longer"], ids=lambda old: repr(old)[:8])
def test_an_existing_file_stays_the_same_file_unless_it_is_swapped(tmp_path, system, old, swap):
    path = tmp_path / "out"
    for new in b"", b"new", CONTENT:
        path.unlink(missing_ok=True)
        with ExitStack() as stack:
            if old is not None:
                path.write_bytes(old)
                held = stack.enter_context(open(path, "rb"))
            with open_output(path, swap=swap) as stream:
                stream.write(new)
                stream.flush()
                assert (path.read_bytes() if path.exists() else None) == old
            assert path.read_bytes() == new
            assert old is None or held.read() == (old if swap else new)
        assert list(tmp_path.iterdir()) == [path]


def test_no_output_changes_unless_there_is_room_for_all(tmp_path, system):
    small, new, large = paths = [tmp_path / name for name in ("small", "new", "large")]
    for path in small, large:
        path.write_bytes(b"old")
        os.utime(path, (1, 1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match="large: can't be written"), ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        outputs = stack.enter_context(Outputs())
        for path in paths:
            stream = outputs.add("", path).stream
            stream.write(CONTENT if path == large else b"a little more")
            stream.flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    assert [(path.read_bytes(), path.stat().st_mtime) for path in (small, large)] == [(b"old", 1)] * 2
    assert not new.exists() and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_waits_until_every_output_is_in_place(tmp_path, name):
    for path in "ab":
        (tmp_path / path).write_bytes(b"old")
    program = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=threading.Event().wait, daemon=True).start()
write = os.pwrite
os.pwrite = lambda *arguments: os.kill(os.getpid(), signal.{name}) or write(*arguments)
with Outputs() as outputs:
    for path in "ab":
        outputs.add("", path).stream.write(b"new" * 100)
"""
    assert python(program, cwd=tmp_path, check=False, capture_output=True).returncode == -getattr(signal, name)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new" * 100] * 2


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs unnamed files")
def test_a_killed_run_leaves_no_draft(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    program = "with open_output('old') as a, open_output('new'): a.write(bytes(1 << 20)); os.kill(os.getpid(), 9)"
    assert python(program, cwd=tmp_path, check=False).returncode == -9
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old": b"old"}


def test_a_kill_during_the_copy_leaves_nothing_that_looks_whole(tmp_path):
    (path := tmp_path / "out").write_bytes(b"# STOCKHOLM 1.0\n")
    program = "os.ftruncate = lambda *_: os.kill(os.getpid(), 9)\nwith open_output('out') as a: a.write(b'# ' * 20)"
    python(program, cwd=tmp_path, check=False)
    assert path.read_bytes().startswith(kinds.UNFINISHED) and kinds.kind_of(path) is None


def test_a_writable_file_in_a_folder_that_is_not(tmp_path):
    (path := tmp_path / "out").write_bytes(b"old")
    refusal = PermissionError(errno.EACCES, "Permission denied")
    with mock.patch.object(Draft, "_create", side_effect=refusal):  # no mode would stop root
        with open_output(path) as stream:
            stream.write(CONTENT)
        with pytest.raises(InputError, match="new: can't be written: Permission"), open_output(tmp_path / "new"):
            pytest.fail("the work must not start")
    assert path.read_bytes() == CONTENT


def test_a_mounted_file_is_written_into_even_where_a_swap_is_wanted(tmp_path):
    (path := tmp_path / "out").write_bytes(b"old")
    with mock.patch("os.replace", side_effect=OSError(errno.EBUSY, "busy")), open_output(path, swap=True) as stream:
        stream.write(CONTENT)
    assert path.read_bytes() == CONTENT and list(tmp_path.iterdir()) == [path]


def test_a_full_temporary_folder_is_named(tmp_path):
    program = """
import resource
from biolanes.protein.pipeline.spill import SpillFile
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
shelf = SpillFile()
try:
    shelf.put(0, bytes(1 << 21))
except InputError as error:
    print(error)
shelf.close()
"""
    said = python(program, env=os.environ | {"TMPDIR": str(tmp_path)}, capture_output=True, text=True).stdout
    assert f"the temporary folder {tmp_path} (set TMPDIR" in said


def test_every_table_guards_the_same_formulas():
    pa = pytest.importorskip("pyarrow")
    from biolanes.pathology.formats.pair_tables import write_table

    formulas = ["=1", "+1", "-1", "@a", " =1", "  \t-1", "\n=1", "\xa0=1", "\u3000@a", "\ta", "\ra"]
    texts = ["a=1", " a", "1-1", "é"]
    expected = ["'" + cell for cell in formulas] + texts
    assert list(map(as_text, formulas + texts)) == expected
    write_table(stream := io.BytesIO(), pa.table({"class": formulas + texts}), "pairs.csv")
    assert [row[0] for row in csv.reader(io.StringIO(stream.getvalue().decode(), newline=""))][1:] == expected
