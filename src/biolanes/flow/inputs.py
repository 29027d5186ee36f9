"""Files that a coarse step reads for itself, wherever it runs."""

import functools
import hashlib
import os
from collections.abc import Iterator

from biolanes.errors import InputError

_SAMPLE_BYTES = 1 << 16


class File(os.PathLike[str]):
    """A file or folder among a coarse step's arguments. It is a path that says two things more.

    A worker checks that it sees the same content under that path, and a checkpoint holds only for the same bytes.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        self._sample = self._summary(_SAMPLE_BYTES)

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"File({self.path!r})"

    @staticmethod
    def can_be(path: object) -> bool:
        """Whether other processes can open `path` too, as they can't a pipe or standard input."""
        if not isinstance(path, str | os.PathLike) or os.fspath(path) == "-":
            return False
        return not os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")) and (
            os.path.isfile(path) or os.path.isdir(path)
        )

    @functools.cached_property
    def digest(self) -> str:
        """Of every byte, since a file can change and keep its size and date."""
        return self._summary(None)

    def check(self, worker: str) -> None:
        """Raises unless the sizes and first bytes here are those that the client saw."""
        if not os.path.exists(self.path):
            raise InputError(f"{self.path}: worker {worker} can't see it; inputs must be on a shared file system")
        if self._summary(_SAMPLE_BYTES) != self._sample:
            raise InputError(f"{self.path}: worker {worker} sees other content there, or it has changed during the run")

    def _members(self) -> Iterator[str]:
        if not os.path.isdir(self.path):
            yield self.path
        for folder, subfolders, names in os.walk(self.path, followlinks=True):
            subfolders.sort()
            yield from filter(os.path.isfile, (os.path.join(folder, name) for name in sorted(names)))

    def _summary(self, limit: int | None) -> str:
        total = hashlib.sha256()
        for member in self._members():
            try:
                with open(member, "rb") as file:
                    total.update(os.fsencode(f"{member}\0{os.fstat(file.fileno()).st_size}\0"))
                    total.update(file.read(limit) if limit else hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise InputError(f"{member}: can't be read: {error.strerror}") from error
        return total.hexdigest()
