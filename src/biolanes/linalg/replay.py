"""Replays a small call whose shapes have been seen before, since its Python would take longer than its arithmetic.

The second such call runs on copies of its operands, and keeps its kernels with their arguments packed. A later one
fills those copies, runs the kernels, and copies the results out. They are the same kernels, so the bits are the same.
If a matrix fails, the call is made afresh.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from biolanes.lanes import Target, current_target
from biolanes.lanes.recipe import Run
from biolanes.linalg.arrays import Array, inexact_type
from biolanes.linalg.tuning.table import Table, table

Routine = TypeVar("Routine", bound=Callable[..., Any])

MOST_BYTES = 160 << 10
"""In an operand. With more, copying costs as much as is saved."""
MOST_KEPT = 32


class Recording:
    """What a `Stack` has run. It stays empty unless the first kernel reads the operands in place, and succeeds."""

    __hash__ = None  # type: ignore[assignment]  # so that a call within the recorded one is not itself replayed

    def __init__(self, operands: list[Array]) -> None:
        self.operands = operands
        self.status = np.zeros(0, np.uint8)
        self.steps: list[tuple[Run, int]] = []

    def begin(self, run: Run, items: int, operands: list[Array], status: Array) -> None:
        if all(map(np.may_share_memory, operands, self.operands)) and not status.any():
            self.steps = [(run, items)]
            self.status = status

    def add(self, run: Run, items: int) -> None:
        if self.steps:
            self.steps.append((run, items))


class _Replay(NamedTuple):
    a: Array
    b: Array
    steps: list[tuple[Run, int]]
    status: Array
    success: bytes
    result: Any
    target: Target
    table: Table


_SEEN = "seen once"
_NEVER = "not worth replaying"
_known: dict[Any, Any] = {}


def replayed(operands: int) -> Callable[[Routine], Routine]:
    """For a routine that starts with one or two operands, gives its options to one `Stack`, and computes nothing
    outside that stack's kernels. It returns an array, or a tuple of them.
    """
    last = operands - 1
    plain = np.ndarray

    def decorate(routine: Routine) -> Routine:
        @functools.wraps(routine)
        def call(*given: Any, **options: Any) -> Any:
            if len(given) <= last or not type(a := given[0]) is type(b := given[last]) is plain:
                return routine(*given, **options)
            settings = (given[operands:], *options.items()) if options else (given[operands:],)
            key: Any = routine, a.shape, a.dtype, b.shape, b.dtype, settings
            try:
                known = _known.pop(key, None)  # so no other thread has it meanwhile
            except TypeError:
                key = known = None
            if type(known) is not _Replay:
                return routine(*given, **options) if key is None else _note(key, known, operands, given, options)
            own_a, own_b, steps, status, success, result, target, tuned = known
            if target is not current_target() or tuned is not table():
                return routine(*given, **options)
            own_a[...] = a
            if last:
                own_b[...] = b
            for run, items in steps:
                run(0, items)
            if status.tobytes() != success:
                _known[key] = known
                return routine(*given, **options)
            result = result.copy("K") if type(result) is plain else _copy(result)
            _known[key] = known
            return result

        return cast(Routine, call)

    return decorate


def _copy(results: Any) -> Any:
    return tuple.__new__(type(results), [each.copy("K") for each in results])


def _note(key: Any, known: str | None, operands: int, given: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Makes the call, and records it if this is the second time."""
    routine = key[0]
    a = given[0]
    b = given[operands - 1]
    if a.nbytes > MOST_BYTES or b.nbytes > MOST_BYTES:
        return routine(*given, **options)
    if len(_known) >= MOST_KEPT:
        _known.clear()
    if known is not _SEEN:
        result = routine(*given, **options)
        _known[key] = known or _SEEN
        return result
    recording = Recording([np.array(each, inexact_type(a.dtype, b.dtype), order="C") for each in given[:operands]])
    result = routine(*recording.operands, *given[operands:], recording=recording, **options)
    results = result if isinstance(result, tuple) else (result,)
    if not recording.steps or sum(each.nbytes for each in results) > 3 * MOST_BYTES:
        _known[key] = _NEVER
        return result
    copies = _copy(results)
    status = recording.status
    own = recording.operands
    _known[key] = _Replay(
        own[0], own[-1], recording.steps, status, bytes(len(status)), result, current_target(), table()
    )
    return copies if results is result else copies[0]
