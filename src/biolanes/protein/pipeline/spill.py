"""Holds the hits of a database's earlier blocks until the last block has been searched."""

import pickle
from collections import defaultdict
from contextlib import suppress
from typing import IO, Generic, TypeVar

from biolanes.files.temporary import blaming_temporary_folder

T = TypeVar("T")

_MOST_IN_MEMORY = 1 << 20


class SpillFile(Generic[T]):
    """Lists of values by key. Past a megabyte they go to a temporary file, which only this process can reach."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._offsets: defaultdict[int, list[int]] = defaultdict(list)

    def put(self, key: int, value: T) -> None:
        if self._file is None:
            import tempfile  # It is slow to import, and most databases are one block.

            self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        with blaming_temporary_folder():
            self._offsets[key].append(self._file.seek(0, 2))
            pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()

    def take(self, key: int) -> list[T]:
        """Remove and return the values of a key, in the order in which they were put."""
        values = []
        for offset in self._offsets.pop(key, ()):
            assert self._file is not None
            self._file.seek(offset)
            values.append(pickle.load(self._file))
        return values

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # After a full disk, closing would try the failed write again.
                self._file.close()
