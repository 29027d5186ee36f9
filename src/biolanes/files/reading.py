"""Inputs: files, pipes and standard input, compressed or not."""

import io
import os
import stat
from typing import Any

from biolanes.errors import InputError
from biolanes.files import FilePath, blaming, input_name

_COMPRESSIONS = {b"\x1f\x8b": "gz", b"BZh": "bz2", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zst"}
_COMPRESSIONS[b"\x50\x2a\x4d\x18"] = "zst"  # pzstd starts with a skippable frame
_SIGNATURE_BYTES = max(map(len, _COMPRESSIONS))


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

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        assert self.file is not None
        if self.ahead:
            count = min(len(buffer), len(self.ahead))
            buffer[:count], self.ahead = self.ahead[:count], self.ahead[count:]
        else:
            with blaming(self.name, "read"):
                count = self.file.readinto(buffer)
        self.position += count
        return count

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
        super().close()


class _Decompressed(io.RawIOBase):
    def __init__(self, stored: _Stored, compression: str) -> None:
        from xopen import xopen

        self.stored, self.name, self.compression = stored, stored.name, compression
        self.file = xopen(io.BufferedReader(stored), "rb", threads=0, format=compression)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self.file.readinto(buffer)  # type: ignore[attr-defined]
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each decompressor has exception classes of its own
            fault = "truncated" if isinstance(error, EOFError) else f"corrupt ({error})"
            raise InputError(f"{self.name}: the {self.compression} file is {fault}") from error

    def close(self) -> None:
        self.file.close()
        self.stored.close()
        super().close()


class Input(io.BufferedReader):
    """A binary stream of a file's content. `name` is what messages call it."""

    def __init__(self, path: FilePath) -> None:
        self._stored = stored = _Stored(path)
        compression = next((name for magic, name in _COMPRESSIONS.items() if stored.ahead.startswith(magic)), None)
        super().__init__(_Decompressed(stored, compression) if compression else stored)
        self.size = None if compression else stored.size
        """How many bytes it holds, if that can be known before they are read."""

    def fraction_read(self) -> float | None:
        """How far the reading has come, from 0 to 1; None for a pipe."""
        return min(1.0, self._stored.position / self._stored.size) if self._stored.size else None


def open_input(path: FilePath) -> Input:
    """Open a file, a pipe or "-" (standard input) for reading bytes.

    gzip, bzip2, xz and Zstandard are recognised by content and decompressed in the calling thread.
    """
    return Input(path)
