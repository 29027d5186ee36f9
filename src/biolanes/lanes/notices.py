"""How `lanes` tells the user that a run is slow because it is compiling."""

import sys
from collections.abc import Callable


def _print(message: str) -> None:
    print(f"biolanes: {message}", file=sys.stderr, flush=True)


announce: Callable[[str], None] = _print
"""Called with each notice, at most once for each. Assign another function to redirect or silence them."""

_given: set[str] = set()


def once(message: str) -> None:
    if message not in _given:
        _given.add(message)
        announce(message)
