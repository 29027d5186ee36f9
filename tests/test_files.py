import os
import random
import subprocess
import sys
import threading
import time

import pytest
from xopen import xopen

from biolanes import InputError
from biolanes.files.reading import open_input
from biolanes.files.writing import open_output

CONTENT = random.Random(1).randbytes(200_000).hex().encode()
COMPRESSIONS = ["gz", "bz2", "xz", "zst"]


def compressed(folder, compression, content=CONTENT):
    path = folder / "no extension"
    with xopen(path, "wb", threads=0, format=compression) as stream:
        stream.write(content)
    return path


def python(program, **options):
    imports = "import sys; from biolanes.files.reading import *; from biolanes.files.writing import *\n"
    return subprocess.run([sys.executable, "-c", imports + program], check=True, **options)


@pytest.mark.parametrize("compression", [None, *COMPRESSIONS])
def test_content_decides_the_compression_and_members_may_follow_one_another(tmp_path, compression):
    path = tmp_path / "misnamed.gz"
    path.write_bytes(compressed(tmp_path, compression).read_bytes() * 2)
    with open_input(path) as stream:
        assert stream.read() == CONTENT * 2
        assert stream.fraction_read() == 1
        assert stream.size == (None if compression else 2 * len(CONTENT))


@pytest.mark.parametrize("content", [b"", b"\x1f", b"short"])
def test_files_shorter_than_a_signature(tmp_path, content):
    with open_input(compressed(tmp_path, None, content)) as stream:
        assert stream.read() == content


@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_compressed_standard_input(tmp_path, path):
    program = f"sys.stdout.buffer.write(open_input({path!r}).read())"
    assert python(program, input=compressed(tmp_path, "xz").read_bytes(), capture_output=True).stdout == CONTENT


def test_a_signature_that_arrives_byte_by_byte(tmp_path):
    stored = compressed(tmp_path, "xz", b"text").read_bytes()
    reader, writer = os.pipe()

    def trickle():
        with open(writer, "wb", buffering=0) as stream:
            for start, stop in (0, 1), (1, 3), (3, None):
                stream.write(stored[start:stop])
                time.sleep(0.01)

    threading.Thread(target=trickle).start()
    with open_input(f"/dev/fd/{reader}") as stream:
        assert (stream.read(), stream.fraction_read()) == (b"text", None)
    os.close(reader)


def test_a_plain_file_imports_no_decompressor():
    assert python(f"open_input({__file__!r}).read(); assert 'xopen' not in sys.modules").returncode == 0


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("fault", ["truncated", "corrupt"])
def test_damaged_compressed_files_are_named(tmp_path, compression, fault):
    path = compressed(tmp_path, compression)
    stored = path.read_bytes()
    path.write_bytes(stored[:-100] if fault == "truncated" else stored[:6] + b"\xff" * 50 + stored[56:])
    with (
        pytest.raises(InputError, match=f"no extension: the {compression} file is {fault}"),
        open_input(path) as stream,
    ):
        stream.read()


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_unreadable_inputs_are_named(tmp_path, name, cause):
    with pytest.raises(InputError, match=f"can't be read: {cause}"):
        open_input(tmp_path / name)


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
