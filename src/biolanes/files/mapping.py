"""Files that are mapped into memory, and that another program may write over meanwhile.

Touching a page that a file has lost raises SIGBUS, which ends the process. Python's own handlers can't help, since they
run only after the instruction has finished. So a handler is set through the C library. It puts zeros in place of the
changed file, the reader carries on to its end, and `Mapped.unchanged` throws its result away. Any other SIGBUS goes to
whatever handled it before.
"""

import ctypes
import functools
import mmap
import os
import signal
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from biolanes.errors import InputError
from biolanes.files import blaming
from biolanes.files.changes import changed, require_unwritten

_MAP_FIXED = 0x10  # on Linux and macOS alike; the mmap module lacks it
_ACTION_BYTES = 256  # more than any system's struct sigaction

_live: "dict[int, weakref.ref[Mapped]]" = {}
_installing = threading.Lock()


class Mapped:
    """A file's bytes as `data`, which are read when they are touched. Use them only within `unchanged`.

    The file may be renamed, replaced or deleted: `data` stays that of the file that was opened.
    """

    def __init__(self, path: str, descriptor: int | None = None) -> None:
        """With `descriptor`, that open file is mapped, and `path` is only its name."""
        self.path = path
        self._rescued: set[int] = set()  # the threads that have touched a lost page
        with blaming(path, "read"):
            self._descriptor = os.open(path, os.O_RDONLY) if descriptor is None else os.dup(descriptor)
            weakref.finalize(self, _forget, self._descriptor)
            self.opened = os.fstat(self._descriptor)
            try:
                self.data: mmap.mmap | bytes = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
            except ValueError:  # an empty file can't be mapped
                self.data = b""
        with _installing:
            _handler()
        _live[self._descriptor] = weakref.ref(self)

    def check(self) -> None:
        if self._rescued:
            raise changed(self.path)
        require_unwritten(self.path, self._descriptor, self.opened)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise if the file is written to before the block ends, in place of any error that its new bytes caused."""
        self.check()
        try:
            yield
        except Exception:
            self.check()
            raise
        self.check()

    def release(self) -> None:
        """Stop counting the pages that were touched as this process's memory. They stay in the system's cache."""
        if isinstance(self.data, mmap.mmap):
            self.data.madvise(mmap.MADV_DONTNEED)

    def is_at_its_path(self) -> bool:
        """Whether opening the path anew would give this file."""
        return os.path.exists(self.path) and os.path.samestat(os.stat(self.path), self.opened)

    def _rescue(self, libc: ctypes.CDLL) -> bool:
        """Put zeros in place of a changed file. Returns whether it may have caused this thread's fault."""
        try:
            self.check()
        except InputError:
            if not len(self.data) or threading.get_ident() in self._rescued:
                return False
            self._rescued.add(threading.get_ident())
            start = np.frombuffer(self.data, np.uint8).ctypes.data
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            return bool(libc.mmap(start, len(self.data), mmap.PROT_READ, flags, -1, 0) == start)
        return False


def _forget(descriptor: int) -> None:
    _live.pop(descriptor, None)
    os.close(descriptor)


@functools.cache
def _handler() -> Any:
    """Set the handler of SIGBUS, and return it so that it stays alive."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
    earlier = ctypes.create_string_buffer(_ACTION_BYTES)

    def handle(number: int) -> None:
        """When it returns, the instruction that faulted runs again."""
        files = [file for reference in _live.copy().values() if (file := reference())]
        if not sum(file._rescue(libc) for file in files):
            libc.sigaction(number, earlier, None)

    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(handle)
    libc.sigaction(signal.SIGBUS, None, earlier)
    libc.signal(signal.SIGBUS, handler)
    return handler
