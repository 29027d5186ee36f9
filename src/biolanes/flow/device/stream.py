"""The threads that run portable steps on a device.

Each stream has a thread, which runs a step's function just as a worker would, and mostly sleeps while the device
works. One step's copy-in, launch and copy-out follow each other, and those of different streams overlap.
"""

from __future__ import annotations

import threading
import warnings
from contextlib import ExitStack
from typing import Any

import numpy as np

from biolanes.flow.device import downloaded, leaves, with_leaves
from biolanes.flow.device.agent import Agent, Offer
from biolanes.flow.device.balance import Balancer
from biolanes.flow.device.residency import OnDevice, is_frozen
from biolanes.flow.jobs import Job
from biolanes.flow.tasks import HERE, Executor


class Stream(threading.Thread, Executor):
    """The thread of one stream, which is also the executor of the steps that it runs."""

    def __init__(self, balancer: Balancer, agent: Agent, number: int) -> None:
        super().__init__(name=f"biolanes {agent.device.name}", daemon=True)
        self.balancer = balancer
        self.agent = agent
        self.device = agent.device
        self.track = f"{agent.device.name} stream {number}"
        self.job: Job | None = None
        self._in_use: list[Any] = []  # must outlive the kernels that were queued on them
        self._items: dict[int, tuple[Any, object]] = {}  # by id: the arrays of the running step's items, with owners

    def run(self) -> None:
        with ExitStack() as opened:
            try:
                self.agent.start()
                if not self.agent.broken:
                    opened.enter_context(self.device.stream())
            except Exception as error:
                self.agent.broken = True
                warnings.warn(f"{self.device.name} can't be used, so the CPU does its work: {error}", stacklevel=1)
            finally:
                if self.agent.broken:
                    self.balancer.give_up(self.agent)
            HERE.executor = self
            while not self.agent.broken and (batch := self.balancer.take_for_device(self.agent, self)):
                self._run_batch(batch)
                del batch

    def copy_in(self, array: Any) -> Any:
        """A device array for a kernel to read: the resident copy, if the array can't change."""
        if id(array) in self._items or not array.flags.writeable:
            return self._copy_of(array, constant=is_frozen(array))
        return self.device.upload(array)

    def resident(self, value: Any) -> Any:
        return with_leaves(value, lambda leaf: self._copy_of(leaf, constant=True) if self._is_on_host(leaf) else leaf)

    def to_host(self, value: Any) -> Any:
        return downloaded(self.device, value)

    def note_item(self, value: Any, owner: object) -> None:
        for leaf in leaves(value):
            if self._is_on_host(leaf):
                self._items[id(leaf)] = (leaf, owner)

    def keep(self, value: Any) -> Any:
        return OnDevice(self.device, value) if any(map(self.device.holds, leaves(value))) else value

    def falls_back(self, error: BaseException) -> bool:
        return self.device.is_out_of_memory(error)

    def _is_on_host(self, value: object) -> bool:
        return isinstance(value, np.ndarray) and not self.device.holds(value)

    def _copy_of(self, array: Any, constant: bool) -> Any:
        """A read-only view of writable memory is trusted only while its job lasts, as every input of a step is."""
        assert self.job is not None
        _, owner = self._items.get(id(array), (array, array))
        self._in_use.append(self.agent.residents.copy_of(array, owner, 0 if constant else self.job.number))
        return self._in_use[-1]

    def _run_batch(self, batch: list[Offer]) -> None:
        """Queue the work of each step, wait for the device once, and then hand the results on."""
        outcomes = {offer: self._guarded(offer, offer.task.compute) for offer in batch if not offer.job.cancelled}
        try:
            self.device.synchronize()
        except BaseException as error:
            outcomes = dict.fromkeys(outcomes, _Failure(error))
        self._in_use.clear()
        for offer, outcome in outcomes.items():
            if type(outcome) is not _Failure:
                outcomes[offer] = self._guarded(offer, offer.task.collect, outcome)
        succeeded = len(outcomes) == len(batch) and not any(type(each) is _Failure for each in outcomes.values())
        self.balancer.device_finished(self.agent, batch, measured=succeeded)
        for offer, outcome in outcomes.items():
            if type(outcome) is not _Failure:
                offer.task.finish(outcome)
            elif self.falls_back(outcome.error):
                outcome.error.__traceback__ = None  # its frames hold the step's arrays
                self._guarded(offer, self._make_room)
                self.balancer.refuse(self.agent, offer)
            else:
                offer.task.fail(outcome.error)

    def _make_room(self) -> None:
        self.agent.residents.shrink(0)
        self.device.release_memory()

    def _guarded(self, offer: Offer, action: Any, *arguments: Any) -> Any:
        """Run one stage of a step. Returns its result, or its exception as a `_Failure`."""
        self.job = offer.job
        try:
            return action(*arguments)
        except BaseException as error:
            return _Failure(error)
        finally:
            self.job = None
            self._items.clear()


class _Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error
