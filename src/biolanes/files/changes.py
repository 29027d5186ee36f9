"""Detects an input that changes while a run depends on it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from biolanes.errors import InputError
from biolanes.files import blaming


class Stamp(NamedTuple):
    """What the file system says of a file. No change of its bytes leaves all of this the same."""

    written: tuple[int, int, int]  # the inode, the size and the date
    changed: int  # the time of the last change of any kind, which no program can set
    attributes: tuple[int, int, int, int]  # the links, mode, owner and group, whose changes count in that time too

    @classmethod
    def of(cls, file: str | int) -> "Stamp":
        """The stamp of a path or of an open descriptor."""
        status = os.stat(file)
        written = status.st_ino, status.st_size, status.st_mtime_ns
        return cls(written, status.st_ctime_ns, (status.st_nlink, status.st_mode, status.st_uid, status.st_gid))

    @property
    def tick(self) -> float:
        """The seconds within which a second change may leave the stamp as it is. Some file systems count in twos."""
        return 0.03 if self.changed % 10**9 else 2.1


def changed(name: str) -> InputError:
    """The error for an input that has changed during the run."""
    return InputError(f"{name}: has changed while it was in use; run again when nothing is writing to it")


def require_unwritten(name: str, descriptor: int, opened: os.stat_result) -> None:
    """Raise if an open file was written to since its status was `opened`. It may have been renamed or deleted."""
    now = os.fstat(descriptor)
    if (now.st_size, now.st_mtime_ns) != (opened.st_size, opened.st_mtime_ns):
        raise changed(name)


@contextmanager
def unwritten(path: str) -> Iterator[None]:
    """Raise if the file is written to within the block, in place of any error that its new bytes cause."""
    with ExitStack() as stack:
        with blaming(path, "read"):
            descriptor = stack.enter_context(open(path, "rb", buffering=0)).fileno()
        opened = os.fstat(descriptor)
        try:
            yield
        except Exception:
            require_unwritten(path, descriptor, opened)
            raise
        require_unwritten(path, descriptor, opened)
