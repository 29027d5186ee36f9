"""Lets the long loop of a coarse step, which can't be cut up, carry on after a kill from its last saved state."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from biolanes import lanes
from biolanes.flow import arrays
from biolanes.flow.coarse.checkpoints import current_loop


def iterations(count: int, *state: Any) -> Iterator[int]:
    """`range(count)` for the one long loop of a coarse step. After a kill, it restores `state` and carries on.

    `state` is all that one iteration hands to the next: arrays, random generators, the numbers in dicts and objects,
    and what holds those. They are restored in place.
    """
    if (loop := current_loop()) is None:
        yield from range(count)
        return
    first, values = loop.start() or (0, [])
    slots = list(_slots(state))
    if values and list(map(np.shape, values)) == [np.shape(owner[key]) for owner, key in slots]:
        for (owner, key), value in zip(slots, values, strict=True):
            owner[key] = value
    else:  # nothing was saved, or another commit of the same version saved state of other shapes
        first = 0
    for number in range(first, count):
        yield number
        if loop.is_due(reached := (number + 1) / count):
            loop.save(reached, (number + 1, [owner[key] for owner, key in _slots(state)]))


class _RandomState:
    """Lets a random generator's state be read and written by indexing, as the other pieces of state are."""

    def __init__(self, generator: "np.random.Generator") -> None:
        self._bits = generator.bit_generator

    def __getitem__(self, _: None) -> Any:
        return self._bits.state

    def __setitem__(self, _: None, state: Any) -> None:
        self._bits.state = state


class _OnDevice:
    """The same for an array in a device's memory."""

    def __init__(self, array: lanes.DeviceArray) -> None:
        self._array = array

    def __getitem__(self, _: None) -> Any:
        return arrays.get(self._array)

    def __setitem__(self, _: None, value: Any) -> None:
        arrays.assign(self._array, value)


def _slots(part: Any) -> Iterator[tuple[Any, Any]]:
    """Pairs for which `owner[key]` gets or sets a piece of the state."""
    if isinstance(part, np.ndarray):
        if part.flags.writeable:
            yield part, ...
    elif isinstance(part, lanes.DeviceArray):
        yield _OnDevice(part), None
    elif hasattr(part, "bit_generator"):
        yield _RandomState(part), None
    elif isinstance(part, tuple | list | partial):
        for each in part.args if isinstance(part, partial) else part:
            yield from _slots(each)
    else:
        entries = part if isinstance(part, dict) else getattr(part, "__dict__", {})
        for key, value in entries.items():
            yield from [(entries, key)] if isinstance(value, int | float | np.number) else _slots(value)
