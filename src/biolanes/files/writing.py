"""Outputs, which appear only when they are whole."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from biolanes.errors import InputError
from biolanes.files import FilePath, blaming

_MOST_LINKS = 40  # Linux's own limit


class _Written(io.FileIO):
    """Names the destination when a write fails, whichever other outputs are open around it."""

    def __init__(self, descriptor: int, destination: str) -> None:
        super().__init__(descriptor, "w")
        self.name = destination

    def write(self, data: Any) -> int:
        with blaming(self.name, "written"):
            return super().write(data)

    def close(self) -> None:
        with blaming(self.name, "written"):  # network file systems report a full disk only now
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
    with blaming(name, "written"):
        descriptor = _open_directly(name)
    if descriptor is not None:
        with _writing(descriptor, name) as stream:
            yield stream
        return

    destination = os.path.realpath(name)
    draft = os.path.join(os.path.dirname(destination), f".biolanes-{os.urandom(6).hex()}.part")
    try:
        with blaming(name, "written"):
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        with _writing(descriptor, name) as stream:
            _inherit_permissions(descriptor, destination)
            yield stream
        with blaming(name, "written"):
            os.replace(draft, destination)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
