"""Messages about the folder for temporary files, which say where it is, since the user never named it."""

from collections.abc import Iterator
from contextlib import contextmanager

from biolanes.errors import InputError


def folder_name() -> str:
    import tempfile  # slow to import

    return f"the temporary folder {tempfile.gettempdir()} (set TMPDIR to choose another)"


@contextmanager
def blaming_temporary_folder() -> Iterator[None]:
    """Turn an `OSError` in the block into an `InputError` that names the temporary folder."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{folder_name()}: can't be written: {error.strerror or error}") from error
