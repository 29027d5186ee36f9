"""Files that are opened by path more than once in a run, as by coarse steps, wherever they run."""

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from biolanes.errors import InputError
from biolanes.files import FilePath, blaming
from biolanes.files.changes import Stamp, changed

_SAMPLE_BYTES = 1 << 16


class File(os.PathLike[str]):
    """A file or folder among a coarse step's arguments. It is a path that stands for the bytes that it had when made.

    A worker checks that it sees the same content under that path, and a step fails if the content changes. A checkpoint
    holds for the same bytes under any path. If `parts` are given, they are the files and folders that reading the path
    opens, as a header leads to its voxels.
    """

    def __init__(self, path: FilePath, parts: Sequence[FilePath] = ()) -> None:
        self.path = os.path.abspath(path)
        self._parts = [os.path.abspath(part) for part in parts or [path]]
        self._digest: str | None = None
        self._stamps = self._stamped()
        self._sample = self._hash(_SAMPLE_BYTES)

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

    @property
    def digest(self) -> str:
        """A hash of every byte and of the names within a folder, which does not depend on the path."""
        if self._digest is None:
            digest = self._hash(None)
            self.verify()
            self._digest = digest
        return self._digest

    def verify(self) -> None:
        """Raises if the content may have changed since this object was made. Only the machine that made it can tell."""
        try:
            stamps = self._stamped()
        except InputError:
            raise changed(self.path) from None
        if stamps == self._stamps:
            return
        if stamps.keys() != self._stamps.keys():
            raise changed(self.path)
        pairs = [(stamp, stamps[member]) for member, stamp in self._stamps.items() if stamp != stamps[member]]
        if any(before.written != now.written for before, now in pairs):
            raise changed(self.path)
        # A new link or mode is harmless. Otherwise the file may have been rewritten and given its old date.
        explained = all(before.attributes != now.attributes for before, now in pairs)
        if not explained and (self._digest is None or self._hash(None) != self._digest):
            raise changed(self.path)
        self._stamps = stamps

    def check(self, worker: str) -> None:
        """Raises unless the sizes and first bytes here are those that the client saw."""
        if not all(map(os.path.exists, self._parts)):
            raise InputError(f"{self.path}: worker {worker} can't see it; inputs must be on a shared file system")
        if self._hash(_SAMPLE_BYTES) != self._sample:
            raise InputError(f"{self.path}: worker {worker} sees other content there, or it has changed during the run")

    def _members(self) -> Iterator[tuple[str, str]]:
        """Each file's path, and a name for it that doesn't depend on where the parts are."""
        for number, part in enumerate(self._parts):
            if not os.path.isdir(part):
                yield part, str(number)
            for folder, subfolders, names in os.walk(part, followlinks=True):
                subfolders.sort()
                for member in filter(os.path.isfile, (os.path.join(folder, name) for name in sorted(names))):
                    yield member, f"{number}{member.removeprefix(part)}"

    def _stamped(self) -> dict[str, Stamp]:
        stamps = {}
        for member, _ in self._members():
            with blaming(member, "read"):
                stamps[member] = Stamp.of(member)
        return stamps

    def _hash(self, limit: int | None) -> str:
        """A hash of each member's name, its size, and its first `limit` bytes or with None all of them."""
        total = hashlib.sha256()
        for member, name in self._members():
            with blaming(member, "read"), open(member, "rb") as file:
                total.update(os.fsencode(f"{name}\0{os.fstat(file.fileno()).st_size}\0"))
                total.update(file.read(limit) if limit else hashlib.file_digest(file, "sha256").digest())
        return total.hexdigest()


def files_in(value: Any) -> Iterator[File]:
    """The `File` objects among a step's arguments, at any depth."""
    if isinstance(value, File):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from files_in(part)
    elif isinstance(value, dict):
        yield from files_in(list(value.items()))
    elif isinstance(value, functools.partial):
        yield from files_in((value.args, value.keywords))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from files_in([getattr(value, field.name) for field in dataclasses.fields(value)])


def without_paths(message: str, files: Sequence[FilePath]) -> str:
    """A message to keep in a checkpoint, which may be resumed with the files elsewhere. Each is named by its place."""
    places = {os.fspath(file): place for place, file in enumerate(files)}
    if not places:
        return message
    longest_first = sorted(places, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: f"\0file {places[found[0]]}\0", message)


def with_paths(message: str, files: Sequence[FilePath]) -> str:
    """Undoes `without_paths`, with the paths of this run."""
    for place, file in enumerate(files):
        message = message.replace(f"\0file {place}\0", os.fspath(file))
    return message
