"""How `lanes` tells the user that a run is slow because it is compiling."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def _print(message: str) -> None:
    print(f"biolanes: {message}", file=sys.stderr, flush=True)


def ignore(message: str) -> None:
    """An `announce` that says nothing."""


announce: Callable[[str], None] = _print
"""Called with each notice, at most once for each. Assign another function to redirect or silence them."""

_given: set[str] = set()


def once(message: str) -> None:
    if message not in _given:
        _given.add(message)
        announce(message)


@contextmanager
def sent_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Gives the block's notices to `listener`."""
    global announce
    before = announce
    announce = listener
    try:
        yield
    finally:
        announce = before
