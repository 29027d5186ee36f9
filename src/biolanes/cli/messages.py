"""What commands say on standard error."""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from biolanes.errors import InputError, InputWarning, LeniencyWarning, printable

_MOST_REASONS = 3
_NO_MEMORY = "there is not enough memory for this input"
_NO_THREAD = "the system lets this process start no more threads; see `ulimit -u` and `ulimit -v`"
_LIMITS = {
    "can't start new thread": _NO_THREAD,
    "can't allocate lock": _NO_MEMORY,
    "failed to map segment": "there is not enough memory to load a library; see `ulimit -v`",
}
"""Python and the dynamic loader report a limit of the process with no type of error of its own, in these words."""


def say(message: str) -> None:
    """Print one line."""
    print(f"biolanes: {printable(message)}", file=sys.stderr, flush=True)


def describe(error: Exception) -> str | None:
    """The cause of an error, in one line, or None if it is a fault of the program, whose traceback is wanted."""
    if isinstance(error, InputError):
        return str(error)
    if limit := _limit_behind(error):
        return limit
    if isinstance(error, ModuleNotFoundError):
        from biolanes.extras import advice

        return f"this needs {advice(error)}" if error.name else str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, OSError) else None


def _limit_behind(error: BaseException | None) -> str | None:
    """The limit of the process that caused an error, if any. Libraries wrap such errors, so the chain is followed."""
    seen = []
    while error is not None and error not in seen:
        if isinstance(error, MemoryError):
            return _NO_MEMORY
        for words, cause in _LIMITS.items():
            if words in str(error):
                return cause
        seen.append(error)
        error = error.__cause__ or error.__context__
    return None


def minding_device(run: Callable[[argparse.Namespace], object], options: argparse.Namespace) -> None:
    """Run a command, and warn if it was given a GPU but launched nothing there, or had to take work back."""
    device = getattr(options, "device", "auto")
    if device in ("auto", "cpu"):
        run(options)
        return
    from biolanes.flow import FallbackWarning
    from biolanes.lanes import traffic

    with traffic() as seen, warnings.catch_warnings(action="ignore", category=FallbackWarning):
        run(options)
    if not seen.launches:
        reasons = "; ".join(seen.reasons[:_MOST_REASONS]) or "no step that was run has code for a GPU"
        say(f"warning: {device} was not used, and the CPU did all the work: {reasons}")
    elif seen.fallbacks:
        say(f"warning: the CPU took over work from {device}: {seen.fallbacks[0]}")


@contextmanager
def reporting(quiet: bool, as_hmmer: bool = False) -> Iterator[None]:
    """Turn warnings into single lines and, unless `quiet`, show the kernel compiler's notices.

    With `as_hmmer`, nothing is said but a `LeniencyWarning`, whose input would have stopped HMMER.
    """
    from biolanes.lanes import notices

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if not as_hmmer or issubclass(category, LeniencyWarning):
            say(f"warning: {message}")

    with warnings.catch_warnings(), notices.sent_to(notices.ignore if quiet or as_hmmer else say):
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = show
        yield
