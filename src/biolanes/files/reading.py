"""Inputs: files, pipes and standard input, compressed or not."""

import io
import os
import stat
from typing import Any

from biolanes.errors import InputError
from biolanes.files import FilePath, blaming, input_name
from biolanes.files.changes import require_unwritten
from biolanes.files.decompressing import Decompressed

_COMPRESSIONS = {b"\x1f\x8b": "gz", b"BZh": "bz2", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zst"}
_COMPRESSIONS[b"\x50\x2a\x4d\x18"] = "zst"  # pzstd starts with a skippable frame
_SIGNATURE_BYTES = max(map(len, _COMPRESSIONS))
_CACHED_BYTES = 1 << 19  # so much text is still in the processor's cache when it has been checked


class _Stored(io.RawIOBase):
    """The bytes as they are stored. The first few are read ahead, since a pipe can't be rewound."""

    def __init__(self, path: FilePath) -> None:
        self.name = input_name(path)
        self.file: io.FileIO | None = None
        with blaming(self.name, "read"):
            self.file = io.FileIO(0, closefd=False) if os.fspath(path) == "-" else io.FileIO(path)
            status = os.fstat(self.file.fileno())
            self.ahead = b""
            while len(self.ahead) < _SIGNATURE_BYTES and (more := self.file.read(_SIGNATURE_BYTES - len(self.ahead))):
                self.ahead += more
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self.position = 0
        self._opened = status

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        assert self.file is not None
        if self.ahead:
            count = min(len(buffer), len(self.ahead))
            buffer[:count] = self.ahead[:count]
            self.ahead = self.ahead[count:]
        else:
            with blaming(self.name, "read"):
                count = self.file.readinto(buffer)
                if self.size is not None:
                    require_unwritten(self.name, self.file.fileno(), self._opened)
        self.position += count
        return count

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
        super().close()


class Input(io.BufferedReader):
    """A binary stream of a file's content. `name` is what messages call it. `peek` may give as few as six bytes."""

    def __init__(self, path: FilePath) -> None:
        stored = _Stored(path)
        self._stored = stored
        compression = next((name for magic, name in _COMPRESSIONS.items() if stored.ahead.startswith(magic)), None)
        super().__init__(Decompressed(io.BufferedReader(stored), stored.name, compression) if compression else stored)
        self.size = None if compression else stored.size
        """How many bytes it holds, if that can be known before they are read."""

    def fraction_read(self) -> float | None:
        """How far the reading has come, from 0 to 1; None for a pipe."""
        return min(1.0, self._stored.position / self._stored.size) if self._stored.size else None


class TextInput:
    """The rest of an `Input` that holds text, of which `head` has been read. A zero byte anywhere is refused."""

    def __init__(self, stream: Input, head: bytes) -> None:
        refuse_zeros(stream.name, head)
        self.name: str = stream.name
        self.size = stream.size
        self.fraction_read = stream.fraction_read
        self._stream = stream
        self._offset = len(head)

    def read(self, size: int) -> bytes:
        text = self._stream.read(size)
        refuse_zeros(self.name, text, self._offset)
        self._offset += len(text)
        return text

    def readinto(self, buffer: memoryview) -> int:
        filled = 0
        while text := self.read(min(len(buffer) - filled, _CACHED_BYTES)):
            buffer[filled : filled + len(text)] = text
            filled += len(text)
        return filled


def zeros_in_text(name: str, offset: int) -> InputError:
    """The error for zeros such as a crash or an unfinished copy leaves in place of a part of a file."""
    return InputError(f"{name}, byte {offset:,}: has zero bytes in place of text; it is damaged, or is not UTF-8 text")


def refuse_zeros(name: str, text: bytes, offset: int = 0) -> None:
    """Raise at a zero byte. A parser would take zeros for part of a name, and miss the records that they replaced."""
    if (place := text.find(0)) >= 0:
        raise zeros_in_text(name, offset + place)


def open_input(path: FilePath) -> Input:
    """Open a file, a pipe or "-" (standard input) for reading bytes.

    gzip, bzip2, xz and Zstandard are recognised by content and decompressed in the calling thread.
    """
    return Input(path)


def read_whole(path: FilePath, most: int, what: str) -> bytes:
    """The content of a small input, such as a table. One of over `most` bytes is refused as too long for `what`."""
    with open_input(path) as stream:
        content = stream.read(most + 1)
    if len(content) > most:
        raise InputError(f"{stream.name}: is longer than the limit of {most:,} bytes for {what}")
    return content
