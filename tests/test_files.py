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

CONTENT = random.Random(1).randbytes(200_000).hex().encode()
COMPRESSIONS = ["gz", "bz2", "xz", "zst"]


def compressed(folder, compression, content=CONTENT):
    path = folder / "no extension"
    with xopen(path, "wb", threads=0, format=compression) as stream:
        stream.write(content)
    return path


def python(program, **options):
    imports = "import sys; from biolanes.files.reading import *\n"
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
