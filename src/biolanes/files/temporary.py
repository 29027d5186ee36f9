"""The folder for temporary files. Users never named it, so a message has to."""

from collections.abc import Iterator
from contextlib import contextmanager

from biolanes.errors import InputError


def folder_name() -> str:
    import tempfile  # slow to import

    return f"the temporary folder {tempfile.gettempdir()} (set TMPDIR to choose another)"


@contextmanager
def blaming_temporary_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{folder_name()}: can't be written: {error.strerror or error}") from error
