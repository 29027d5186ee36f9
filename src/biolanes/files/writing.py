"""Outputs, which appear only when they are whole, and never take the place of a user's data."""

import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, Self

from biolanes.errors import InputError
from biolanes.files import FilePath, blaming
from biolanes.files.drafts import Draft, deliver_all
from biolanes.files.guarding import Guard, own_descriptor


class _NamedFile(io.FileIO):
    """A file whose errors name its destination, whichever other outputs are open around it."""

    def __init__(self, descriptor: int, destination: str) -> None:
        super().__init__(descriptor, "w")
        self.name = destination

    def write(self, data: Any) -> int:
        with blaming(self.name, "written"):
            return super().write(data)

    def close(self) -> None:
        with blaming(self.name, "written"):  # network file systems report a full disk only now
            super().close()


class Output(os.PathLike[str]):
    """One of a run's `Outputs`. Write to its `stream`, or give it in place of a path to a function that writes."""

    def __init__(self, path: str, descriptor: int, place: str) -> None:
        self.path = path
        self.stream = io.BufferedWriter(_NamedFile(descriptor, place), 1 << 16)

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path


class Outputs(Guard):
    """The outputs of one run. If the block ends with an exception, none of the regular files among them changes.

    Devices, pipes and this process's own descriptors are written directly. A pipe that its reader closed raises
    `BrokenPipeError`. A symbolic link is followed.
    """

    def __enter__(self) -> Self:
        self._opened: list[Output] = []
        self._drafts: list[Draft] = []
        return self

    def add(self, option: str, path: FilePath, *kinds: str, swap: bool = False) -> Output:
        """Claim a path and open it; "-" is standard output. Files appear in the order in which they were added.

        `swap` is for files that other runs may be reading or writing: see `Draft`.
        """
        name = os.fspath(path)
        place = name
        self.claim(option, name, *kinds)
        with blaming(name, "written"):
            if (descriptor := _open_directly(name)) is None:
                draft = Draft(name, swap)
                self._drafts.append(draft)
                descriptor = os.dup(draft.descriptor)
                place = draft.place
        self._opened.append(Output(name, descriptor, place))
        return self._opened[-1]

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                for output in self._opened:
                    output.stream.close()
                drafts = self._drafts
                self._drafts = []
                if drafts:
                    deliver_all(drafts)
        finally:
            # Closing the raw file discards what is buffered. Flushing it could block, or hide the first error.
            for output in self._opened:
                with suppress(InputError):
                    output.stream.raw.close()
            for draft in self._drafts:
                draft.close()


@contextmanager
def open_output(path: FilePath, *kinds: str, inputs: Iterable[FilePath] = (), swap: bool = False) -> Iterator[BinaryIO]:
    """Open one destination for writing bytes, as `Outputs.add` does. `kinds` are what an existing file may hold."""
    if isinstance(path, Output):
        yield path.stream
        return
    with Outputs(inputs) as outputs:
        yield outputs.add("", path, *kinds, swap=swap).stream


def reserved(stream: BinaryIO, size: int) -> Callable[[memoryview, int], None] | None:
    """Skip `size` bytes of an output, and return a function with which any thread fills them in, at an offset from 0.

    It is None, and nothing is skipped, unless the output is a regular file that is not being appended to.
    """
    import fcntl

    descriptor = stream.fileno()
    if not stat.S_ISREG(os.fstat(descriptor).st_mode) or fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
        return None
    stream.flush()
    start = stream.seek(size, os.SEEK_CUR) - size

    def write_at(data: memoryview, offset: int) -> None:
        written = 0
        with blaming(stream.name, "written"):
            while written < len(data):
                written += os.pwrite(descriptor, data[written:], start + offset + written)

    return write_at


def _open_directly(path: str) -> int | None:
    """A new descriptor for what is not a regular file, or None. It fails for an existing file that is read-only."""
    if (own := own_descriptor(path)) is not None:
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
