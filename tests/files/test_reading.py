import contextlib
import gzip
import io
import os
import random
import subprocess
import sys
import threading
import time

import pytest
from xopen import xopen

from biolanes import InputError, InputWarning
from biolanes.files import decompressing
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
    program = f"open_input({__file__!r}).read(); assert 'xopen' not in sys.modules and 'isal' not in sys.modules"
    assert python(program).returncode == 0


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


def streams(folder, compression, *contents):
    return [compressed(folder, compression, content).read_bytes() for content in contents]


def content_of(folder, stored):
    (folder / "joined").write_bytes(stored)
    with open_input(folder / "joined") as stream:
        return stream.read()


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("piece", [1, 7, 64, 1 << 18])
def test_streams_may_end_anywhere_in_a_read(tmp_path, monkeypatch, compression, piece):
    monkeypatch.setattr(decompressing, "_PIECE_BYTES", piece)
    contents = [CONTENT[:3000], b"", b"M" * 100_000, b"last"]
    assert content_of(tmp_path, b"".join(streams(tmp_path, compression, *contents))) == b"".join(contents)


def test_gzip_with_named_members_and_without_isal(tmp_path, monkeypatch):
    stored = io.BytesIO()
    for _ in range(3):
        with gzip.GzipFile("a name", "wb", fileobj=stored) as member:
            member.write(CONTENT[:5000] * 9)
    for piece in 3, 1 << 18:
        monkeypatch.setattr(decompressing, "_PIECE_BYTES", piece)
        assert content_of(tmp_path, stored.getvalue()) == CONTENT[:5000] * 27
    monkeypatch.setitem(sys.modules, "isal.isal_zlib", None)
    assert content_of(tmp_path, stored.getvalue()) == CONTENT[:5000] * 27


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("last", [False, True])
def test_damage_to_a_later_stream_never_shortens_the_content(tmp_path, compression, last):
    contents = [CONTENT[:500], CONTENT[500:1000], CONTENT[1000:1500]][: 3 - last]
    first, second, *rest = streams(tmp_path, compression, *contents)
    checked = 4 if compression == "zst" else 24  # these Zstandard frames have no checksum
    damages = [second[:at] + bytes([second[at] ^ 0x55]) + second[at + 1 :] for at in range(checked)]
    damages += [bytes(count) + second[count:] for count in (1, 4, 8, 100)]
    damages += [second[:count] for count in (1, 2, 3, 5, 11, 30, len(second) - 1)]
    for damaged in damages:
        with contextlib.suppress(InputError):
            assert content_of(tmp_path, b"".join([first, damaged, *rest])) == b"".join(contents)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("rest", [b"\n", b">plain\nMKVL\n" * 9, bytes(20_001)], ids=["line end", "text", "zeros"])
def test_what_follows_the_last_stream_is_refused(tmp_path, compression, rest):
    with pytest.raises(InputError, match=f"joined: the {compression} file is"):
        content_of(tmp_path, streams(tmp_path, compression, b"text")[0] + rest)


@pytest.mark.parametrize("zeros", [4, 512, 1 << 20])
def test_xz_streams_may_be_padded(tmp_path, zeros):
    first, second = streams(tmp_path, "xz", b"one ", b"two")
    assert content_of(tmp_path, first + bytes(zeros) + second + bytes(zeros)) == b"one two"


@pytest.mark.parametrize("compression", ["gz", "bz2"])
def test_other_formats_are_padded_only_at_their_end(tmp_path, compression):
    first, second = streams(tmp_path, compression, b"one ", b"two")
    with pytest.raises(InputError, match="512 zero bytes where a stream should start"):
        content_of(tmp_path, first + bytes(512) + second)
    with pytest.warns(InputWarning, match="ends in 512 zero bytes"):
        assert content_of(tmp_path, first + second + bytes(512)) == b"one two"
