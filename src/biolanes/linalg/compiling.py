"""Whether a call is worth waiting for the compiler. One that is not uses kernels only if they are in the cache.

A call waits if LAPACK would take about as long as compiling does, counting the time of earlier calls of its kind.
"""

import time
from dataclasses import dataclass
from typing import Any

from biolanes.lanes.link import cache
from biolanes.linalg import running
from biolanes.linalg.launches import OWN_FORM_FROM
from biolanes.linalg.stack import Results, Stack

COMPILING_SECONDS = 1.0
LONG_CALL_SECONDS = 0.002
MOST_LONG_CALLS = 2
"""After this many calls that are not small, more are likely to come."""


@dataclass
class _Forgone:
    """What LAPACK has done in this process for lack of a kernel."""

    seconds: float = 0.0
    long_calls: int = 0


_forgone: dict[tuple[Any, ...], _Forgone] = {}


def run_without_waiting(stack: Stack, settings: dict[str, Any]) -> Results:
    """Like `running.run`, but by LAPACK if the method's kernels are neither compiled nor worth compiling."""
    own_form = stack.rows if stack.size >= OWN_FORM_FROM and stack.method == "lanes" else 0
    kernels = (stack.routine.name, stack.method, stack.dtype.char, own_form)
    forgone = _forgone.get(kernels)
    if _is_worth_compiling(stack, forgone or _Forgone()):
        _forgone.pop(kernels, None)
        return running.run(stack, settings)
    if forgone is None:
        try:
            with cache.without_compiling():
                return running.run(stack, settings)
        except cache.Missing:
            forgone = _forgone.setdefault(kernels, _Forgone())
    started = time.perf_counter()
    results = running.by_lapack(stack, settings, stack.routine.without_kernels)
    seconds = time.perf_counter() - started
    forgone.seconds += seconds
    forgone.long_calls += seconds > LONG_CALL_SECONDS
    return results


def _is_worth_compiling(stack: Stack, forgone: _Forgone) -> bool:
    seconds = stack.lapack_seconds()
    is_repeated = forgone.long_calls >= MOST_LONG_CALLS and seconds > LONG_CALL_SECONDS / 2
    return is_repeated or forgone.seconds + seconds >= COMPILING_SECONDS
