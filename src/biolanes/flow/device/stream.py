"""The threads that run portable steps on a device.

Each stream has a thread, which runs a step's function just as a worker would, and mostly sleeps while the device
works. One step's copy-in, launch and copy-out follow each other, and those of different streams overlap.
"""

from __future__ import annotations

import threading
from contextlib import ExitStack
from typing import Any

from biolanes.flow.device.agent import Agent, Offer
from biolanes.flow.device.balance import Balancer
from biolanes.flow.device.executor import DeviceExecutor
from biolanes.flow.jobs import Job
from biolanes.flow.tasks import HERE


class Stream(threading.Thread):
    """The thread of one stream."""

    def __init__(self, balancer: Balancer, agent: Agent, number: int) -> None:
        super().__init__(name=f"biolanes {agent.device.name}", daemon=True)
        self.balancer = balancer
        self.agent = agent
        self.device = agent.device
        self.executor = DeviceExecutor(agent)
        self.executor.track = f"{agent.device.name} stream {number}"
        self.job: Job | None = None

    def run(self) -> None:
        with ExitStack() as opened:
            try:
                if self.agent.try_to_start():
                    opened.enter_context(self.device.stream())
            except Exception as error:
                self.agent.fail(error)
            finally:
                if self.agent.broken:
                    self.balancer.give_up(self.agent)
            HERE.executor = self.executor
            while not self.agent.broken and (batch := self.balancer.take_for_device(self.agent, self)):
                self._run_batch(batch)
                del batch

    def _run_batch(self, batch: list[Offer]) -> None:
        """Queue the work of each step, wait for the device once, and then hand the results on."""
        outcomes = {offer: self._guarded(offer, offer.task.compute) for offer in batch if not offer.job.cancelled}
        try:
            self.device.synchronize()
        except BaseException as error:
            outcomes = dict.fromkeys(outcomes, _Failure(error))
        self.executor.in_use.clear()
        for offer, outcome in outcomes.items():
            if type(outcome) is not _Failure:
                outcomes[offer] = self._guarded(offer, offer.task.collect, outcome)
        succeeded = len(outcomes) == len(batch) and not any(type(each) is _Failure for each in outcomes.values())
        self.balancer.device_finished(self.agent, batch, measured=succeeded)
        for offer, outcome in outcomes.items():
            if type(outcome) is not _Failure:
                offer.task.finish(outcome)
            elif reason := self.executor.reason_for(outcome.error):
                outcome.error.__traceback__ = None  # its frames hold the step's arrays
                self._guarded(offer, self.executor.give_back, reason)
                self.balancer.refuse(self.agent, offer)
            else:
                offer.task.fail(outcome.error)

    def _guarded(self, offer: Offer, action: Any, *arguments: Any) -> Any:
        """Run one stage of a step. Returns its result, or its exception as a `_Failure`."""
        self.job = offer.job
        self.executor.job_number = offer.job.number
        try:
            return action(*arguments)
        except BaseException as error:
            return _Failure(error)
        finally:
            self.job = None
            self.executor.items.clear()


class _Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error
