"""A simulated device, which sleeps in place of working, for testing and timing the scheduling without a GPU."""

from __future__ import annotations

import threading
import time
import weakref
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.flow.device import Device


class SimulatedArray(np.ndarray):
    """An array in a `SimulatedDevice`'s memory. Kernels run on it as on any NumPy array."""

    home: SimulatedDevice | None = None

    def __array_finalize__(self, source: object) -> None:
        self.home = getattr(source, "home", None)


class SimulatedDevice(Device):
    """Like a GPU, it has one engine that computes and one for each direction of copying, which its streams share.

    Args:
        speed: As a multiple of one core's. The scheduler is not told.
        copy_seconds: The time of each copy, in or out.
        memory: In bytes.
    """

    def __init__(
        self,
        speed: float = 1.0,
        *,
        copy_seconds: float = 0.0,
        memory: int = 1 << 30,
        startup_seconds: float = 0.0,
        name: str = "simulated",
    ) -> None:
        self.name = name
        self.speed = speed
        self.copy_seconds = copy_seconds
        self.startup_seconds = startup_seconds
        self.memory = memory
        self.resident_bytes = memory // 2
        self.used = 0
        self.calls: Counter[str] = Counter()
        self._busy_until: dict[str, float] = {}
        self._lock = threading.RLock()

    def compute(self, core_seconds: float) -> None:
        """For a step to call in place of work that would take one core this long."""
        self._occupy("compute", core_seconds / self.speed)

    def start(self) -> None:
        self._occupy("start", self.startup_seconds)

    def stream(self) -> AbstractContextManager[object]:
        return nullcontext()

    def synchronize(self) -> None:
        self._occupy("synchronize", 0.0)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> SimulatedArray:
        array = SimulatedArray(shape, dtype)
        array.home = self
        self._account(array.nbytes)
        weakref.finalize(array, self._account, -array.nbytes)
        return array

    def holds(self, value: object) -> bool:
        return isinstance(value, SimulatedArray) and value.home is self

    def upload(self, array: NDArray[Any]) -> SimulatedArray:
        on_device = self.empty(array.shape, array.dtype)
        on_device[...] = array
        self._occupy("upload", self.copy_seconds)
        return on_device

    def download(self, array: Any) -> NDArray[Any]:
        self._occupy("download", self.copy_seconds)
        return np.array(array)

    def _account(self, size: int) -> None:
        with self._lock:
            if self.used + size > self.memory:
                raise MemoryError(f"{self.name} has no room for {size} more bytes")
            self.used += size

    def _occupy(self, engine: str, seconds: float) -> None:
        with self._lock:
            self.calls[engine] += 1
            end = max(time.perf_counter(), self._busy_until.get(engine, 0.0)) + seconds
            self._busy_until[engine] = end
        if seconds:
            time.sleep(max(0.0, end - time.perf_counter()))
