import os
import random
import subprocess
import sys

import pytest

from biolanes import InputError
from biolanes.files.writing import open_output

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
