"""One launch of a kernel, shared between the CPU and devices.

A device works on its own copies of the arguments. Copying those back whole would undo what the CPU has written
meanwhile, so at the end only the bytes that the device changed are taken.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.flow.device import Device, current_device, leaves, resident, with_leaves
from biolanes.flow.device.residency import is_frozen
from biolanes.flow.maps import map

CHUNKS_PER_WORKER = 8


def can_be_mirrored(arguments: tuple[Any, ...]) -> bool:
    """Separate copies of two views of the same memory would not see each other's writes."""
    arrays = {id(leaf): leaf for leaf in leaves(arguments) if isinstance(leaf, np.ndarray)}.values()
    pairs = itertools.combinations(arrays, 2)
    return not any((a.flags.writeable or b.flags.writeable) and np.may_share_memory(a, b) for a, b in pairs)


def launch_portably(kernel: Any, name: str, items: int, arguments: tuple[Any, ...], width: int) -> None:
    """Run the launch as a portable map over chunks, in the current runtime, which has `width` workers and streams."""
    run_on_cpu = kernel.bind(*arguments)
    mirrors: dict[Device, _Mirror] = {}
    lock = threading.Lock()

    def run(chunk: range) -> None:
        if (device := current_device()) is None:
            run_on_cpu(chunk.start, chunk.stop)
            return
        with lock:
            if device not in mirrors:
                mirrors[device] = _Mirror(device, arguments)
        kernel.bind(*mirrors[device].arguments)(chunk.start, chunk.stop)

    size = -(-items // (CHUNKS_PER_WORKER * width))
    chunks = [range(first, min(first + size, items)) for first in range(0, items, size)]
    deque(map(run, chunks, ahead=len(chunks), name=name, portable=True, cost=len), maxlen=0)
    for mirror in mirrors.values():
        mirror.merge()


class _Mirror:
    """A device's copies of a launch's arguments."""

    def __init__(self, device: Device, arguments: tuple[Any, ...]) -> None:
        self.device = device
        self.copies: dict[int, tuple[NDArray[Any], NDArray[Any], Any]] = {}
        self.arguments = with_leaves(arguments, self._copy_in)
        device.synchronize()

    def _copy_in(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if is_frozen(value):
            return resident(value)
        if id(value) not in self.copies:
            before = value.copy()
            self.copies[id(value)] = (value, before, self.device.upload(before))
        return self.copies[id(value)][2]

    def merge(self) -> None:
        for array, before, on_device in self.copies.values():
            if array.flags.writeable:
                after = _bytes_of(self.device.download(on_device))
                np.copyto(_bytes_of(array), after, where=after != _bytes_of(before))


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)  # kernels take only contiguous arrays, so this is no copy
