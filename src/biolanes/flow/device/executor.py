"""How a thread that is on a device gets its arrays there and back."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from biolanes.flow.device import FallbackWarning, downloaded, kept_on_cpu, leaves, with_leaves
from biolanes.flow.device.agent import Agent
from biolanes.flow.device.residency import OnDevice, is_frozen
from biolanes.flow.tasks import Executor


class DeviceExecutor(Executor):
    """The executor of a stream's steps, or of one `offload`."""

    def __init__(self, agent: Agent, job_number: int = 0) -> None:
        self.agent = agent
        self.device = agent.device
        self.job_number = job_number
        self.in_use: dict[int, Any] = {}  # resident copies must outlive the kernels that were queued on them
        self.items: dict[int, tuple[Any, object]] = {}  # by id: the arrays of the running step's items, with owners

    def copy_in(self, array: Any) -> Any:
        """A device array for a kernel to read: the resident copy, if the array can't change."""
        if id(array) in self.items or not array.flags.writeable:
            return self._copy_of(array, constant=is_frozen(array))
        return self.device.upload(array)

    def resident(self, value: Any) -> Any:
        return with_leaves(value, lambda leaf: self._copy_of(leaf, constant=True) if self._is_on_host(leaf) else leaf)

    def kept(self, key: Hashable, make: Callable[[], Any]) -> Any:
        value = self.agent.residents.kept(key, make)
        self.in_use[id(value)] = value
        return value

    def to_host(self, value: Any) -> Any:
        return downloaded(self.device, value)

    def note_item(self, value: Any, owner: object) -> None:
        for leaf in leaves(value):
            if self._is_on_host(leaf):
                self.items[id(leaf)] = (leaf, owner)

    def keep(self, value: Any) -> Any:
        return OnDevice(self.device, value) if any(map(self.device.holds, leaves(value))) else value

    def falls_back(self, error: BaseException) -> bool:
        return self.reason_for(error) is not None

    def reason_for(self, error: BaseException) -> str | None:
        """Why the CPU should run a step that raised `error` here, if it should."""
        if self.device.is_out_of_memory(error):
            return "the device ran out of memory"
        library = self.device.missing_library(error)
        return library and f"a library is missing ({library})"

    def give_back(self, reason: str) -> None:
        """Leave some work to the CPU, and say so."""
        self.make_room()
        kept_on_cpu(reason, is_fallback=True)
        warnings.warn(f"the CPU takes over work from {self.device.name}: {reason}", FallbackWarning, stacklevel=1)

    def make_room(self) -> None:
        """Free all that is only kept in case it is wanted again."""
        self.agent.residents.shrink(0)
        self.device.release_memory()

    def _is_on_host(self, value: object) -> bool:
        return isinstance(value, np.ndarray) and not self.device.holds(value)

    def _copy_of(self, array: Any, constant: bool) -> Any:
        """A read-only view of writable memory is trusted only while its job lasts, as every input of a step is."""
        _, owner = self.items.get(id(array), (array, array))
        copy = self.agent.residents.copy_of(array, owner, 0 if constant else self.job_number)
        self.in_use[id(copy)] = copy
        return copy
