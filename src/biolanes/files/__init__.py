"""Opening the files that users name. Whatever goes wrong with one becomes an `InputError` that names it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from biolanes.errors import InputError

FilePath = str | os.PathLike[str]


def input_name(path: FilePath) -> str:
    """What messages call an input."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


@contextmanager
def blaming(name: str, action: str) -> Iterator[None]:
    """Turn an `OSError` in the block into an `InputError` that says that the file can't be read, or written."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has seen enough, as `head` does: nothing is wrong with the file
    except OSError as error:
        raise InputError(f"{name}: can't be {action}: {error.strerror or error}") from error
