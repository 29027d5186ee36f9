"""Keeps what was parsed from files for the later calls of one process, for as long as the files are unchanged.

Only a worker of `biolanes run` turns this on. A file's times advance in steps, so a write just after a read might leave
them as they were. Nothing is kept, therefore, until its files were seen with the same stamps a whole step earlier.
That also leaves out the many files that a pipeline reads only once.
"""

import os
import stat
import time
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.files.changes import Stamp

T = TypeVar("T")

_MOST_ENTRIES = 64


class _Entry:
    def __init__(self, stamps: list[tuple[int, Stamp]]) -> None:
        self.stamps = stamps
        self.settled = time.monotonic() + max(stamp.tick for _, stamp in stamps)
        self.value: Any = None
        self.size = 0
        self.warnings: list[warnings.WarningMessage] = []


class Shelf:
    """Values of up to `capacity` bytes in all. Those that were used longest ago make room."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: dict[Hashable, _Entry] = {}

    def get(self, key: Hashable, paths: Sequence[FilePath], read: Callable[[int], tuple[T, int] | None]) -> T | None:
        """The value that `read` makes of these files, or None if the caller has to read them as usual.

        `read` is given the capacity, and returns the value and its size, or None if it would be too large.
        """
        if (stamps := _stamps(paths)) is None:
            return None
        entry = self._entries.pop(key, None)
        if entry is None or entry.stamps != stamps:
            entry = _Entry(stamps)
        if entry.value is None and time.monotonic() >= entry.settled:
            self._fill(entry, paths, read)
        self._entries[key] = entry
        while len(self._entries) > _MOST_ENTRIES or sum(each.size for each in self._entries.values()) > self.capacity:
            del self._entries[next(iter(self._entries))]
        for warning in entry.warnings:
            warnings.warn(warning.message, stacklevel=2)
        return entry.value

    def _fill(self, entry: _Entry, paths: Sequence[FilePath], read: Callable[[int], tuple[Any, int] | None]) -> None:
        entry.settled = float("inf")  # one attempt is enough
        with warnings.catch_warnings(record=True) as given:
            try:
                found = read(self.capacity)
            except InputError:  # the caller meets it again, at the usual point of its work
                return
        if found is not None and _stamps(paths) == entry.stamps:
            entry.value, entry.size = found
            entry.warnings = given


shelf: Shelf | None = None
"""This process's, if it keeps anything."""


def _stamps(paths: Sequence[FilePath]) -> list[tuple[int, Stamp]] | None:
    """The device and the stamp of each path, or None unless all are regular files that can be read."""
    stamps = []
    for path in paths:
        try:
            status = os.stat(path)
            if os.fspath(path) == "-" or not stat.S_ISREG(status.st_mode):
                return None
            with open(path, "rb", buffering=0) as file:  # opening makes NFS ask the server
                stamps.append((status.st_dev, Stamp.of(file.fileno())))
        except OSError:
            return None
    return stamps
