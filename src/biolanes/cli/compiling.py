"""Puts a command's spare cores to compiling, from the moment that it finds a kernel missing from the cache."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from biolanes.lanes.ahead import Helpers

_HELPER_BYTES = 500 << 20
_MOST_HELPERS = 31


def helpers_for(threads: int | None) -> "Helpers":
    """A helper for each thread but one, as far as they fit in half of the free memory."""
    from biolanes.flow.limits import available_memory, default_threads
    from biolanes.lanes.ahead import Helpers

    cores = min(threads or default_threads(), default_threads())
    return Helpers(min(cores - 1, _MOST_HELPERS, available_memory() // 2 // _HELPER_BYTES))


@contextmanager
def on_spare_cores(threads: int | None) -> Iterator[None]:
    """While the block compiles one kernel, helpers compile the others that it has imported."""
    from biolanes import lanes

    helpers = None

    def while_compiling(name: str) -> AbstractContextManager[object]:
        nonlocal helpers
        from biolanes.lanes.ahead import likely_entries

        helpers = helpers or opened.enter_context(helpers_for(threads))
        helpers.give(entry for entry in likely_entries() if entry.name != name)
        return helpers.claim(name)

    with ExitStack() as opened:
        opened.callback(setattr, lanes.Kernel, "while_compiling", lanes.Kernel.while_compiling)
        lanes.Kernel.while_compiling = while_compiling
        yield
