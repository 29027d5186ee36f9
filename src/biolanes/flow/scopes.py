"""Decides whether a call joins the scheduler of the runtime around it, or gets one of its own."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from biolanes.errors import InputError
from biolanes.flow.granularity import MOST_THREADS
from biolanes.flow.jobs import SCOPE, Scope, current_scope
from biolanes.flow.limits import default_threads
from biolanes.flow.scheduler import Scheduler
from biolanes.flow.tasks import is_on_device

if TYPE_CHECKING:
    from biolanes.flow.device import Device
    from biolanes.flow.places import Place

    Devices = str | Device | list[Device] | None

T = TypeVar("T")


def within(scope: Scope, function: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
    """Call `function` with `scope` as the current one."""
    context = copy_context()
    context.run(SCOPE.set, scope)
    return context.run(function, *arguments, **options)


def scope_for(threads: int | None, device: Devices) -> Scope:
    """The scope of a call that was given these options."""
    outer = current_scope()
    if outer is not None and _joins(outer, threads, device):
        return outer
    return open_scope(threads, device, None)


def open_scope(threads: int | None, device: Devices, places: Place | None) -> Scope:
    """A new scope, on the current scheduler if that has what is asked for."""
    outer = current_scope()
    if outer is None:
        return Scope(_new_scheduler(None, threads, device, places))
    if places is None and _joins(outer, threads, device):
        scheduler = outer.scheduler
    else:
        scheduler = _new_scheduler(outer, threads, device, places)
    return Scope(scheduler, outer, outer.job, outer.runtime)


def _new_scheduler(outer: Scope | None, threads: int | None, device: Devices, places: Place | None) -> Scheduler:
    if is_on_device():  # a step on a device does all its work there, on its own stream
        threads = 1
        device = "cpu"
        places = None
    if threads is None and places is not None:
        threads = len(places.cores())
    elif threads is None:
        threads = outer.scheduler.threads if outer else default_threads()
    if outer is not None and device in (None, "auto") and outer.job is None:
        device = outer.scheduler.device
    # "auto" means the CPU until the GPU path has run on hardware.
    scheduler = Scheduler(checked_threads(threads), "cpu" if device in (None, "auto") else device)
    if outer is not None:
        scheduler.trace = outer.scheduler.trace
        scheduler.shows_progress = outer.scheduler.shows_progress
    if scheduler.device != "cpu":
        from biolanes.flow.device.attach import attach_devices

        attach_devices(scheduler)
    if places is not None:
        scheduler.lay_out(places)
        scheduler.use_places()
    return scheduler


def _joins(outer: Scope, threads: int | None, device: Devices) -> bool:
    if is_on_device():
        return outer.scheduler.serial
    same_threads = threads is None or checked_threads(threads) == outer.scheduler.threads
    in_step = outer.job is not None
    return (same_threads or (in_step and threads != 1)) and device in (None, "auto", outer.scheduler.device)


def checked_threads(threads: int) -> int:
    if not hasattr(threads, "__index__") or not 1 <= threads <= MOST_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    return operator.index(threads)
