"""Checkpoints inside a coarse step that can't be cut up: the state of its loop, kept now and then."""

import os
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from biolanes.flow.coarse import checkpoints

LONGEST_SECONDS = 45.0
SHARE = 0.1
"""A kill should lose no more than that time, or that share of the job."""
WORK_PER_SAVING = 10
"""But work must have taken this many times as long as the last saving did."""

CURRENT: ContextVar["Milestones | None"] = ContextVar("biolanes.flow.milestones", default=None)


class Milestones:
    """The latest state of the step whose result will be `checkpoint`. Its job takes `turns` times as long."""

    def __init__(self, checkpoint: str, turns: float = 1) -> None:
        self.path = f"{checkpoint.removesuffix('.npz')}.state.npz"
        self._turns = max(turns, 1)
        self._reached = 0.0
        self._saved_at = 0.0
        self._saving_took = 0.0

    def start(self) -> Any:
        """The state that was saved last, or None."""
        self._reached, state = checkpoints.load(self.path) or (0.0, None)
        self._saved_at = monotonic()
        return state

    def is_due(self, reached: float) -> bool:
        """`reached` is the share of the step that is done."""
        worked = monotonic() - self._saved_at
        wanted = worked >= LONGEST_SECONDS or reached - self._reached >= SHARE * self._turns - 1e-9
        return wanted and reached < 1 and worked >= WORK_PER_SAVING * self._saving_took

    def save(self, reached: float, state: Any) -> None:
        started = monotonic()
        checkpoints.save(self.path, (reached, state))
        self._reached = reached
        self._saved_at = monotonic()
        self._saving_took = self._saved_at - started

    def discard(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path)


def current() -> Milestones | None:
    """Those of the coarse step that is running, if there is a folder for them and this machine can see it."""
    milestones = CURRENT.get()
    return milestones if milestones and os.access(os.path.dirname(milestones.path), os.W_OK) else None


def iterations(count: int, *state: Any) -> Iterator[int]:
    """`range(count)` for the one long loop of a coarse step. After a kill, it restores `state` and carries on.

    `state` is all that one iteration hands to the next: arrays, random generators, the numbers in dicts and objects,
    and what holds those. They are restored in place.
    """
    if (milestones := current()) is None:
        yield from range(count)
        return
    (first, values) = milestones.start() or (0, [])
    slots = list(_slots(state))
    if list(map(np.shape, values)) == [np.shape(owner[key]) for owner, key in slots]:
        for (owner, key), value in zip(slots, values, strict=True):
            owner[key] = value
    else:  # there is none, or it is another commit's, under the same version
        first = 0
    for number in range(first, count):
        yield number
        if milestones.is_due(reached := (number + 1) / count):
            milestones.save(reached, (number + 1, [owner[key] for owner, key in _slots(state)]))


class _Draws:
    def __init__(self, generator: "np.random.Generator") -> None:
        self._bits = generator.bit_generator

    def __getitem__(self, _: None) -> Any:
        return self._bits.state

    def __setitem__(self, _: None, state: Any) -> None:
        self._bits.state = state


def _slots(part: Any) -> Iterator[tuple[Any, Any]]:
    """Pairs for which `owner[key]` gets or sets a piece of the state."""
    if isinstance(part, np.ndarray):
        if part.flags.writeable:
            yield part, ...
    elif hasattr(part, "bit_generator"):
        yield _Draws(part), None
    elif isinstance(part, tuple | list | partial):
        for each in part.args if isinstance(part, partial) else part:
            yield from _slots(each)
    else:
        entries = part if isinstance(part, dict) else getattr(part, "__dict__", {})
        for key, value in entries.items():
            yield from [(entries, key)] if isinstance(value, int | float | np.number) else _slots(value)
