"""What commands say on standard error."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from biolanes import InputWarning


def say(message: str) -> None:
    """Print one line. Control characters from a user's file are shown, not sent to the terminal."""
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in message)
    print(f"biolanes: {shown}", file=sys.stderr, flush=True)


def describe(error: Exception) -> str:
    """The cause of an error, in one line."""
    if isinstance(error, ModuleNotFoundError):
        from biolanes.extras import advice

        return f"this needs {advice(error)}" if error.name else str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory for this input"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


@contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    """Turn warnings into single lines and, unless `quiet`, show the kernel compiler's notices."""
    from biolanes.lanes import notices

    with warnings.catch_warnings(), notices.sent_to(notices.ignore if quiet else say):
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = lambda message, *_: say(f"warning: {message}")
        yield
