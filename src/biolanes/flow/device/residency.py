"""Keeps data on a device between steps: copies of inputs that don't change, and items that were made there."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.flow.device import Device, downloaded, leaves


class _Copy(NamedTuple):
    on_device: Any
    size: int
    owner: weakref.ref[Any] | None


class Residents:
    """A device's copies of host arrays. Each goes when its owner does, or when it is the least recently used."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.size = 0
        self._copies: OrderedDict[Hashable, _Copy] = OrderedDict()
        self._lock = threading.RLock()  # an owner can die at any point
        self._uploading = threading.RLock()  # or every stream would copy a new table in for itself

    def copy_of(self, array: NDArray[Any], owner: object, job: int) -> Any:
        """`owner` keeps `array` alive and unchanged: it is the array itself, or the item that holds it.

        The copy serves only the job of that number, or with 0 every job.
        """
        return self.kept((id(owner), id(array), job), lambda: self.device.upload(array), owner)

    def kept(self, key: Hashable, make: Callable[[], Any], owner: object = None) -> Any:
        """What `make` gave for this key, if that is still here."""
        if (found := self._find(key)) is not None:
            return found
        with self._uploading:
            if (found := self._find(key)) is not None:
                return found
            on_device = make()
            size = sum(getattr(leaf, "nbytes", 0) for leaf in leaves(on_device))
            if size > self.device.resident_bytes:
                return on_device
            self.device.synchronize()  # other streams may use it from now on
            self.shrink(self.device.resident_bytes - size)
            watcher = None if owner is None else weakref.ref(owner, lambda _: self._drop(key))
            with self._lock:
                self._copies[key] = _Copy(on_device, size, watcher)
                self.size += size
            return on_device

    def shrink(self, size: int) -> None:
        with self._lock:
            while self.size > size:
                _, oldest = self._copies.popitem(last=False)
                self.size -= oldest.size

    def _find(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._copies:
                return None
            self._copies.move_to_end(key)
            return self._copies[key].on_device

    def _drop(self, key: Hashable) -> None:
        with self._lock:
            if (dropped := self._copies.pop(key, None)) is not None:
                self.size -= dropped.size


def is_frozen(array: NDArray[Any]) -> bool:
    """Whether the array is read-only, and so is the memory that it is a view of."""
    base: Any = array
    while isinstance(base, np.ndarray):
        if base.flags.writeable:
            return False
        base = base.base
    return base is None or isinstance(base, bytes)


class OnDevice:
    """The value of an item whose arrays are in a device's memory. They are copied out once, if they are needed."""

    def __init__(self, device: Device, value: Any) -> None:
        self.device = device
        self._value = value
        self._on_host: list[Any] = []
        self._lock = threading.Lock()

    def on(self, device: Device | None) -> Any:
        if device is self.device:
            return self._value
        with self._lock:
            if not self._on_host:
                self._on_host.append(downloaded(self.device, self._value))
            return self._on_host[0]
