"""Opens a command's outputs, so that each is checked against the inputs and against the others."""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from biolanes.files import kinds
from biolanes.files.guarding import own_descriptor
from biolanes.files.writing import Outputs, open_output


@contextmanager
def of_command(options: argparse.Namespace, inputs: Iterable[str | None]) -> Iterator[Outputs]:
    """The outputs of a command that reads `inputs`, with its --trace and --resume. Add the rest before the work."""
    with Outputs(inputs) as files:
        if getattr(options, "resume", None) is not None:
            files.claim_folder("--resume", options.resume)
        if getattr(options, "trace", None):
            files.claim("--trace", options.trace, kinds.TRACE)  # the runtime writes it, also if the run fails
        yield files


def streams(files: Outputs, paths: Mapping[str, str], allowed: Mapping[str, tuple[str, ...]]) -> dict[str, BinaryIO]:
    """A stream for each option, except where its output would be thrown away and so need not be made.

    `allowed` has, for each option, the kinds of file that it may overwrite.
    """
    wanted = {option: path for option, path in paths.items() if not _is_discarded(path)}
    return {option: files.add(option, path, *allowed[option]).stream for option, path in wanted.items()}


def _is_discarded(path: str) -> bool:
    own = own_descriptor(path)
    try:
        return os.path.samestat(os.stat(path if own is None else own), os.stat(os.devnull))
    except OSError:
        return False  # opening it will name the cause, if that is a fault


def tell(text: str) -> None:
    """Write to standard output. A path in the text keeps its bytes, whatever their encoding."""
    with open_output("-") as stream:
        stream.write(os.fsencode(text))


def with_companions(*paths: str) -> list[str]:
    """Inputs, and the pressed files and indexes beside them, which may be read in their place."""
    beside = (path + ending for path in paths for ending in (".h3m", ".h3f", ".h3p", ".h3i", ".ssi"))
    return [*paths, *filter(os.path.exists, beside)]


def use_stdout(outputs: Iterable[str]) -> bool:
    """Whether any of these outputs goes to standard output, under whichever name."""
    return any(path == "-" or os.path.realpath(path) == os.path.realpath("/dev/stdout") for path in outputs)


def summary_stream(outputs: Iterable[str]) -> TextIO:
    """Where to print a command's summary: standard output, unless an image goes there."""
    return sys.stderr if use_stdout(outputs) else sys.stdout
