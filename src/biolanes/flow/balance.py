"""Shares portable steps between the CPU and devices."""

from biolanes.errors import InputError
from biolanes.flow.scheduler import Scheduler


def attach_devices(scheduler: Scheduler) -> None:
    raise InputError(f"device must be auto or cpu, not {scheduler.device!r}")
