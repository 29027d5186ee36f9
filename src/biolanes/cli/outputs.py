"""A command's output files, taken together."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, TextIO

from biolanes import InputError
from biolanes.files import input_name
from biolanes.files.writing import open_output

_STANDARD_STREAMS = {"-": 1, "/dev/stdout": 1, "/dev/fd/1": 1, "/dev/stderr": 2, "/dev/fd/2": 2}


def _status(path: str | int) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None  # opening it will name the cause, if that is a fault


def _identity(path: str | int) -> object:
    """Equal for all the names of one regular file, whether or not it exists yet. None for a device or a pipe."""
    if (status := _status(path)) is None:
        return os.path.realpath(path) if isinstance(path, str) else None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def refuse_clashes(outputs: Mapping[str, str], inputs: Iterable[str]) -> None:
    """Refuse an output that would replace an input or another output. `outputs` has a path for each option."""
    sources = {_identity(0 if path == "-" else path): path for path in inputs}
    earlier: dict[object, str] = {}
    for option, path in outputs.items():
        if (identity := _identity(_STANDARD_STREAMS.get(path, path))) is None:
            continue
        name = "standard output" if path == "-" else f"{option} {path}"
        if identity in sources:
            raise InputError(f"{name} would overwrite the input {input_name(sources[identity])}")
        # Outputs may share one of the process's own streams: they are written in turn, through one descriptor.
        other = earlier.setdefault(identity, option)
        if other != option and not {path, outputs[other]} <= _STANDARD_STREAMS.keys():
            first = "standard output" if outputs[other] == "-" else other
            raise InputError(f"{first} and {name} are the same file")


def _is_discarded(path: str) -> bool:
    status = _status(_STANDARD_STREAMS.get(path, path))
    return status is not None and os.path.samestat(status, os.stat(os.devnull))


@contextmanager
def open_all(outputs: Mapping[str, str]) -> Iterator[dict[str, BinaryIO]]:
    """A stream for each option, except where its output would be thrown away and so need not be made."""
    with ExitStack() as stack:
        wanted = {option: path for option, path in outputs.items() if not _is_discarded(path)}
        streams = {option: stack.enter_context(open_output(path)) for option, path in wanted.items()}
        yield streams
        for stream in streams.values():
            stream.flush()  # a full disk shows here, before any of the files has taken its place


def tell(text: str) -> None:
    """Write to standard output. A path in the text keeps its bytes, whatever their encoding."""
    with open_output("-") as stream:
        stream.write(os.fsencode(text))


def with_companions(*paths: str) -> list[str]:
    """Inputs, and the pressed files and indexes beside them, which may be read in their place."""
    beside = (path + ending for path in paths for ending in (".h3m", ".h3f", ".h3p", ".h3i", ".ssi"))
    return [*paths, *filter(os.path.exists, beside)]


def summary_stream(outputs: Iterable[str]) -> TextIO:
    """Standard output, unless an image goes there."""
    piped = any(path == "-" or os.path.realpath(path) == os.path.realpath("/dev/stdout") for path in outputs)
    return sys.stderr if piped else sys.stdout
