"""A text file that many workers read at once, each the records that start in its own range of bytes."""

import os
import weakref

from biolanes.files import FilePath, blaming, input_name
from biolanes.files.changes import require_unwritten

FASTA_RECORD = b">"
MODEL_RECORD = b"HMMER3/"
"""How the first line of a record starts."""

_PROBE_BYTES = 1 << 14


class RecordFile:
    """An open, uncompressed file of records. Threads and forked processes may share it, and it may be renamed."""

    def __init__(self, path: FilePath, mark: bytes) -> None:
        self.path = path
        self.name = input_name(path)
        self._mark = mark
        with blaming(self.name, "read"):
            self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._opened = os.fstat(self._descriptor)
        self.size = self._opened.st_size

    @classmethod
    def of(cls, source: object, mark: bytes) -> "RecordFile | None":
        """The file, if `source` is the path of a regular one that starts with a record."""
        if not isinstance(source, str | os.PathLike) or os.fspath(source) == "-" or not os.path.isfile(source):
            return None
        file = cls(source, mark)
        return file if file._read(0, len(mark)) == mark else None

    def records(self, start: int, end: int) -> "Range":
        """The whole records that start from byte `start` up to byte `end`."""
        first = self.record_from(start, end)
        return Range(self, first, first if first == end else self.record_from(end, self.size))

    def record_from(self, start: int, end: int) -> int:
        """The offset of the first record that starts from `start` up to `end`, or else `end`."""
        if not start:
            return 0
        for place in range(start, end, _PROBE_BYTES):
            if (found := self._read(place - 1, _PROBE_BYTES + len(self._mark)).find(b"\n" + self._mark)) >= 0:
                return min(place + found, end)
        return end

    def _read(self, offset: int, size: int) -> bytes:
        with blaming(self.name, "read"):
            return os.pread(self._descriptor, size, offset)

    def read_into(self, buffer: memoryview, offset: int) -> int:
        """Fill the buffer from this offset. Raises if the file has been written to since it was opened."""
        filled = 0
        with blaming(self.name, "read"):
            while filled < len(buffer) and (count := os.preadv(self._descriptor, [buffer[filled:]], offset + filled)):
                filled += count
            require_unwritten(self.name, self._descriptor, self._opened)
        return filled


class Range:
    """Some bytes of a file, as a stream."""

    def __init__(self, file: RecordFile, start: int, end: int) -> None:
        self.name = file.name
        self.size = end - start
        self._file = file
        self._position = start
        self._end = end

    def readinto(self, buffer: memoryview, /) -> int:
        count = self._file.read_into(buffer[: self._end - self._position], self._position)
        self._position += count
        return count
