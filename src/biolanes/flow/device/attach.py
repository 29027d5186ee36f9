"""Connects the devices that a runtime was asked for to its scheduler."""

from typing import Any

from biolanes.errors import InputError
from biolanes.flow.device import Device
from biolanes.flow.device.balance import Balancer
from biolanes.flow.device.stream import Stream
from biolanes.flow.scheduler import Scheduler


def attach_devices(scheduler: Scheduler) -> None:
    """Give the scheduler a queue of portable tasks, which it shares with each of its devices."""
    wanted: Any = scheduler.device
    if isinstance(wanted, str):
        wanted = named(wanted)
    devices = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    if not all(isinstance(device, Device) for device in devices):
        raise InputError(f"the device must be auto, cpu, cuda, cuda:N or a flow.Device, not {wanted!r}")
    scheduler.portable_tasks = Balancer(scheduler, devices, Stream)


def named(name: str) -> Device:
    """The GPU of a name such as "cuda:1", started."""
    from biolanes.flow.device.cuda import CudaDevice

    kind, colon, number = name.partition(":")
    if kind != "cuda" or (colon and not (number.isascii() and number.isdecimal())):
        raise InputError(f"the device must be auto, cpu, cuda or cuda:N, not {name!r}")
    device = CudaDevice(int(number or 0))
    device.start()  # it was asked for by name, so its absence is an error, and comes before any work
    return device
