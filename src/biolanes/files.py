"""Opening the files that users name. Whatever goes wrong with one becomes an `InputError` that names it."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from biolanes.errors import InputError

FilePath = str | os.PathLike[str]

_COMPRESSIONS = {b"\x1f\x8b": "gz", b"BZh": "bz2", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zst"}
_COMPRESSIONS[b"\x50\x2a\x4d\x18"] = "zst"  # pzstd starts with a skippable frame
_SIGNATURE_BYTES = max(map(len, _COMPRESSIONS))
_MOST_LINKS = 40  # Linux's own limit


def input_name(path: FilePath) -> str:
    """What messages call an input."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


@contextmanager
def _blaming(name: str, action: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has seen enough, as `head` does: nothing is wrong with the file
    except OSError as error:
        raise InputError(f"{name}: can't be {action}: {error.strerror or error}") from error


class _Stored(io.RawIOBase):
    """The bytes as they are stored. The first few are read ahead, since a pipe can't be rewound."""

    def __init__(self, path: FilePath) -> None:
        self.name = input_name(path)
        self.file: io.FileIO | None = None
        with _blaming(self.name, "read"):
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
            with _blaming(self.name, "read"):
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


class _Written(io.FileIO):
    """Names the destination when a write fails, whichever other outputs are open around it."""

    def __init__(self, descriptor: int, destination: str) -> None:
        super().__init__(descriptor, "w")
        self.name = destination

    def write(self, data: Any) -> int:
        with _blaming(self.name, "written"):
            return super().write(data)

    def close(self) -> None:
        with _blaming(self.name, "written"):  # network file systems report a full disk only now
            super().close()


@contextmanager
def _writing(descriptor: int, name: str) -> Iterator[BinaryIO]:
    stream = io.BufferedWriter(_Written(descriptor, name), 1 << 16)
    try:
        yield stream
    except BaseException:
        # Closing the raw file first discards what is buffered. Flushing it could block, or hide the first error.
        with suppress(InputError):
            stream.raw.close()
        raise
    stream.close()


def _own_descriptor(path: str) -> int | None:
    """The descriptor of this process that a path such as /dev/stdout or /dev/fd/63 stands for."""
    if path == "-":
        return 1
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def _open_directly(path: str) -> int | None:
    """A new descriptor for what is not a regular file, or None. It fails for an existing file that is read-only."""
    if (own := _own_descriptor(path)) is not None:
        return os.dup(own)  # opening it anew would lose the shell's position in a redirected file
    try:
        descriptor = os.open(path, os.O_WRONLY)
    except FileNotFoundError:
        if not os.path.basename(path):
            raise
        return None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        return descriptor
    os.close(descriptor)
    return None


def _inherit_permissions(descriptor: int, destination: str) -> None:
    with suppress(OSError):  # there may be no old file, and not every file system or user can do this
        old = os.stat(destination)
        os.fchmod(descriptor, old.st_mode & 0o777)
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)


@contextmanager
def open_output(path: FilePath) -> Iterator[BinaryIO]:
    """Open a destination for writing bytes; "-" is standard output.

    A regular file is written beside its destination and takes its place only if the block ends without an exception.
    A link is followed, and a file that is replaced hands on its permissions. Devices, pipes and this process's own
    descriptors are written directly. A pipe that its reader closed raises `BrokenPipeError`.
    """
    name = os.fspath(path)
    with _blaming(name, "written"):
        descriptor = _open_directly(name)
    if descriptor is not None:
        with _writing(descriptor, name) as stream:
            yield stream
        return

    destination = os.path.realpath(name)
    draft = os.path.join(os.path.dirname(destination), f".biolanes-{os.urandom(6).hex()}.part")
    try:
        with _blaming(name, "written"):
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        with _writing(descriptor, name) as stream:
            _inherit_permissions(descriptor, destination)
            yield stream
        with _blaming(name, "written"):
            os.replace(draft, destination)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
