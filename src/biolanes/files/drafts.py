"""The draft of a regular file, and how finished drafts reach their destinations.

A draft has no name where the system allows that, so that a killed process leaves nothing. If its destination exists,
it is copied into that same file: a caller may hold the file open, and it may have other links, an access list, or be
mounted by itself. Otherwise the draft is given the destination's name.
"""

import errno
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from biolanes.files import blaming
from biolanes.files.kinds import UNFINISHED
from biolanes.files.temporary import folder_name

_CHUNK = 1 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_HELD = (
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU),  # batch systems send these before a kill
)


class Draft:
    """The temporary file that holds an output until it is whole.

    `descriptor` is the file to write, and `place` is what a message names if that fails.

    With `swap`, an old file is not written into but loses its name to the draft, so its readers keep the old content.
    """

    def __init__(self, name: str, swap: bool) -> None:
        self.name = name
        self.place = name
        self._swap = swap
        self._destination = os.path.realpath(name)
        self._hidden: str | None = None  # the draft's name, while it has one
        self._old: int | None = None  # the destination, once room is reserved in it
        self._old_status: os.stat_result | None = None  # while the reservation can still be undone
        exists = os.path.exists(name)
        try:
            self.descriptor = self._create(private=exists and not swap)
        except OSError:
            if not exists:
                raise
            import tempfile  # slow to import

            self.place = folder_name()  # a file may be writable in a folder that is not
            with tempfile.TemporaryFile() as file:
                self.descriptor = os.dup(file.fileno())
            self._swap = False

    def reserve(self) -> None:
        """Make sure of the room in an existing destination. Its old content stays."""
        if self._swap:
            return
        with suppress(FileNotFoundError):
            self._old = os.open(self._destination, os.O_WRONLY)
        if self._old is not None:
            self._old_status = os.fstat(self._old)
            _allocate(self._old, self._old_status.st_size, os.fstat(self.descriptor).st_size)

    def deliver(self) -> None:
        """Give the draft its destination's name, or copy it into the file that has that name."""
        if self._old is None:
            try:
                return self._take_name()
            except OSError as error:
                if error.errno not in (errno.EBUSY, errno.EPERM):  # it is mounted, or another user's in /tmp
                    raise
            self._swap = False
            self.reserve()
        if self._old is None:
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))
        self._old_status = None
        # No program takes a file with this start for a whole one, should the power fail or SIGKILL come now.
        os.pwrite(self._old, UNFINISHED, 0)
        size = os.fstat(self.descriptor).st_size
        _copy(self.descriptor, self._old, len(UNFINISHED), size)
        os.ftruncate(self._old, size)
        _copy(self.descriptor, self._old, 0, min(size, len(UNFINISHED)))
        os.close(os.dup(self._old))  # network file systems report a fault only on closing

    def close(self) -> None:
        """Free the draft. A destination that it never reached is as it was, down to its date."""
        if self._old is not None and (status := self._old_status) is not None:
            with suppress(OSError):
                os.ftruncate(self._old, status.st_size)
                os.utime(self._old, ns=(status.st_atime_ns, status.st_mtime_ns))
        for descriptor in self.descriptor, self._old:
            if descriptor is not None:
                with suppress(OSError):
                    os.close(descriptor)
        if self._hidden:
            with suppress(OSError):
                os.unlink(self._hidden)

    def _create(self, private: bool) -> int:
        folder = os.path.dirname(self._destination)
        with suppress(AttributeError, OSError):  # only Linux has unnamed files, and not on every file system
            return os.open(folder, os.O_RDWR | os.O_TMPFILE, 0o666)
        descriptor = self._create_hidden(0o600 if private else 0o666)
        if private and self._hidden:  # it is going to be copied, so it needs no name
            os.unlink(self._hidden)
            self._hidden = None
        return descriptor

    def _new_name(self) -> str:
        self._hidden = os.path.join(os.path.dirname(self._destination), f".biolanes-{os.urandom(6).hex()}.part")
        return self._hidden

    def _create_hidden(self, mode: int) -> int:
        return os.open(self._new_name(), os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)

    def _link(self, name: str) -> bool:
        """Give the unnamed draft a name. Returns whether that was possible."""
        try:
            # Given a folder's descriptor, which an absolute path leaves unused, Python follows the link in /proc.
            os.link(f"/proc/self/fd/{self.descriptor}", name, src_dir_fd=self.descriptor)
        except OSError:
            return False
        return True

    def _take_name(self) -> None:
        with suppress(OSError):
            os.utime(self.descriptor)  # outputs are dated in the order in which they appear
        if self._hidden is None:
            if self._link(self._destination):
                return
            if not self._link(self._new_name()):
                unnamed = self.descriptor
                self.descriptor = self._create_hidden(0o666)
                with open(unnamed, "rb"):
                    _copy(unnamed, self.descriptor, 0, os.fstat(unnamed).st_size)
                os.close(os.dup(self.descriptor))
        assert self._hidden is not None
        _inherit_permissions(self.descriptor, self._destination)
        os.replace(self._hidden, self._destination)
        self._hidden = None


def deliver_all(drafts: Sequence[Draft]) -> None:
    """Deliver and close the drafts. Room is first reserved for all, and signals wait until all are written."""
    with _signals_held():
        try:
            for step in Draft.reserve, Draft.deliver:
                for draft in drafts:
                    with blaming(draft.name, "written"):
                        step(draft)
        finally:
            for draft in drafts:
                draft.close()


@contextmanager
def _signals_held() -> Iterator[None]:
    """Delay signals until the block ends. Handlers are exchanged, since a mask would send them to another thread."""
    arrived: list[int] = []
    handlers = {}
    try:
        with suppress(ValueError):  # only the main thread can do this, and only it is interrupted
            for number in _HELD:
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    handlers[number] = signal.signal(number, lambda number, _: arrived.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in arrived:
            signal.raise_signal(each)


def _allocate(descriptor: int, old_size: int, size: int) -> None:
    """Reserve `size` bytes for a file on the disk, by writing zeros where the system can't allocate them."""
    if size and hasattr(os, "posix_fallocate"):
        try:
            return os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise
    while old_size < size:
        old_size += os.pwrite(descriptor, bytes(min(_CHUNK, size - old_size)), old_size)
    os.close(os.dup(descriptor))


def _copy(source: int, target: int, start: int, stop: int) -> None:
    while start < stop:
        start += os.pwrite(target, os.pread(source, min(_CHUNK, stop - start), start), start)


def _inherit_permissions(descriptor: int, destination: str) -> None:
    with suppress(OSError):  # there may be no old file, and not every file system or user can do this
        old = os.stat(destination)
        os.fchmod(descriptor, old.st_mode & 0o777)
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)
