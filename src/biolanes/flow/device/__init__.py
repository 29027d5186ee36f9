"""The interface to an accelerator, and the calls by which a portable step uses whichever side it runs on."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from biolanes.flow.tasks import HERE

T = TypeVar("T")


class FallbackWarning(RuntimeWarning):
    """The CPU takes over work that a device has no room or no library for."""


class Device(ABC):
    """An accelerator. The runtime calls these methods from one thread for each stream."""

    name = "device"
    streams = 3
    """Steps under way at once. With three, one copies in while one computes and one copies out."""
    startup_seconds = 0.0
    """What `start` costs. It is called only once the CPU has more than this much portable work, done or waiting."""
    expected_speed = 1.0
    """As a multiple of one core's. It stands in until a step has been measured."""
    resident_bytes = 1 << 30
    """The most memory to spend on copies of inputs that are kept between steps."""
    least_items = 1
    """A launch of fewer items leaves too much of it idle to be worth sending."""

    def start(self) -> None:  # noqa: B027
        """Get ready. If this raises, there is a warning and the CPU does the work."""

    @abstractmethod
    def stream(self) -> AbstractContextManager[object]:
        """While it is entered, the calling thread's kernels and copies go to a new stream of this device."""

    def visit(self) -> AbstractContextManager[object]:
        """Like `stream`, for a thread that has other work before and after. It may keep the stream that it has."""
        return self.stream()

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work of the calling thread's stream."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """A new array in the device's memory."""

    @abstractmethod
    def holds(self, value: object) -> bool:
        """Whether `value` is an array in the device's memory."""

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Any:
        """Copy an array in. The copy may be complete only after `synchronize`."""

    @abstractmethod
    def download(self, array: Any) -> NDArray[Any]:
        """Copy an array out, and wait for that. The CPU's workers call this too."""

    def is_out_of_memory(self, error: BaseException) -> bool:
        """Whether a step that raised `error` here should run on the CPU instead."""
        return isinstance(error, MemoryError)

    def missing_library(self, error: BaseException) -> str | None:
        """If `error` means that a library of the device's is not installed, what it says. The CPU then takes over."""
        return None

    def free_bytes(self) -> float:
        """The memory that new arrays can have."""
        return math.inf

    def release_memory(self) -> None:  # noqa: B027
        """Give back memory that the device's allocator keeps for reuse."""


def current_device() -> Device | None:
    """The device that the calling step runs on, or None on the CPU."""
    return HERE.executor.device


def kept_on_cpu(reason: str, *, is_fallback: bool = False) -> None:
    """Record why some work is not given to a device.

    A command shows all the reasons if its device stays idle, and the first fall-back in any case.
    """
    from biolanes.lanes import ledger

    ledger.note_reason(reason, is_fallback=is_fallback)


def resident(value: T) -> T:
    """An array, or a tuple of them, where the calling step's kernels run. On the CPU, that is `value` itself.

    A device keeps its copy for later steps, for as long as the array lives, so the array must never change again.
    """
    return HERE.executor.resident(value)


def kept(key: Hashable, make: Callable[[], T]) -> T:
    """`make()`, whose arrays a device keeps under `key` for the rest of the runtime, while it has room for them."""
    return HERE.executor.kept(key, make)


def copy_in(array: NDArray[Any]) -> Any:
    """For a device's kernel launcher: an argument that the kernel only reads, from the resident copies if possible."""
    return HERE.executor.copy_in(array)


def empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
    """A new array where the calling step's kernels run. As a graph's item, it stays there until the CPU needs it."""
    if (device := current_device()) is not None:
        return device.empty(shape if isinstance(shape, tuple) else (shape,), np.dtype(dtype))
    from biolanes import lanes

    return lanes.empty(shape, dtype)


def to_host(value: T) -> T:
    """`value`, with NumPy's arrays in place of any that are on the calling step's device."""
    return HERE.executor.to_host(value)


def downloaded(device: Device, value: Any) -> Any:
    """`value`, with a copy in the CPU's memory in place of each of the device's arrays."""
    return with_leaves(value, lambda leaf: device.download(leaf) if device.holds(leaf) else leaf)


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with `change` applied inside its tuples, lists and dicts. What has no change is not copied."""
    kind = type(value)
    if kind is dict:
        old = list(value.values())
        new = with_leaves(old, change)
        return value if new is old else dict(zip(value, new, strict=True))
    if kind not in (tuple, list) and not (isinstance(value, tuple) and hasattr(kind, "_make")):
        return change(value)
    parts = [with_leaves(part, change) for part in value]
    if all(new is old for new, old in zip(parts, value, strict=True)):
        return value
    return getattr(kind, "_make", kind)(parts)


def leaves(value: Any) -> list[Any]:
    """Everything inside the tuples, lists and dicts of `value`, at any depth."""
    found: list[Any] = []

    def collect(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    with_leaves(value, collect)
    return found
