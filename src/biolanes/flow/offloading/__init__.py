"""Runs a whole function, such as a solver, on a device, so that its arrays stay there from launch to launch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from biolanes.flow.jobs import SCOPE, current_scope, name_of, next_number
from biolanes.flow.tasks import HERE, Executor, is_on_device

if TYPE_CHECKING:
    from biolanes.flow.device.agent import Agent
    from biolanes.flow.device.executor import DeviceExecutor

T = TypeVar("T")

STAYS: Any = object()
"""The result of a call that a device could not run."""


def offload(function: Callable[..., T], /, *arguments: Any, nbytes: int = 0, download: bool = True) -> T:
    """`function(*arguments)`, with its launches and its `flow.arrays` on a device of the runtime, if there is one.

    If no device has `nbytes` free, or the function runs out of memory there or lacks a library, it is called on the
    CPU. So it must not change its arguments while it can still fail. With `download`, device arrays in the result
    become NumPy's. A call from a thread that is already on a device is a plain call, whose result stays there.
    """
    for agent in () if is_on_device() else agents():
        if (result := try_on(agent, function, arguments, nbytes, download)) is not STAYS:
            return result
    return function(*arguments)


def try_on(
    agent: Agent, function: Callable[..., T], arguments: tuple[Any, ...], nbytes: int = 0, download: bool = True
) -> T:
    """`offload` for one device, which returns `STAYS` in place of calling the function on the CPU."""
    from biolanes.flow.device.executor import DeviceExecutor

    executor = DeviceExecutor(agent, next_number())
    if not _is_ready(executor, nbytes):
        return STAYS
    try:
        with _on_device(executor, name_of(function), leaves_arrays=not download):
            result = function(*arguments)
            return executor.to_host(result) if download else result
    except Exception as error:
        if not (reason := executor.reason_for(error)):
            raise
    executor.give_back(reason)
    return STAYS


def least_items() -> int:
    """The items that a launch needs to be worth sending to the runtime's device, or 0 if there is no device."""
    devices = [HERE.executor.device] if is_on_device() else [agent.device for agent in agents()]
    return max((device.least_items for device in devices), default=0)


@contextmanager
def on_host() -> Iterator[None]:
    """Inside an `offload`, a block whose work is the CPU's, on all of the runtime's threads."""
    if not is_on_device():
        yield
        return
    from biolanes import lanes

    executor = HERE.executor
    scope = SCOPE.get()
    if executor.host_scope is not None:  # a stream's thread has no seat among the workers, so it works alone
        HERE.executor = Executor()
        SCOPE.set(executor.host_scope)
    try:
        with lanes.use(lanes.host_target()):
            yield
    finally:
        HERE.executor = executor
        SCOPE.set(scope)


def agents() -> list[Agent]:
    """The agent of each device of the current runtime."""
    scope = current_scope()
    return [] if scope is None else getattr(scope.scheduler.portable_tasks, "agents", [])


def _is_ready(executor: DeviceExecutor, nbytes: int) -> bool:
    """Whether the device has started, and has room."""
    if not executor.agent.try_to_start():
        return False
    if nbytes and nbytes > executor.device.free_bytes():
        executor.make_room()
        if nbytes > (free := executor.device.free_bytes()):
            reason = f"the job needs {nbytes / 1e6:,.1f} MB, and the device has {free / 1e6:,.1f} MB free"
            executor.give_back(reason)
            return False
    return True


@contextmanager
def _on_device(executor: DeviceExecutor, name: str, leaves_arrays: bool) -> Iterator[None]:
    """Steps run side by side, so each gets a stream of its own, unless its arrays are to be used after it."""
    before = HERE.executor
    device = executor.device
    scope = executor.host_scope = current_scope()
    assert scope is not None
    has_own_stream = scope.job is not None and not leaves_arrays
    traced = scope.scheduler.span(name, device.name) if scope.scheduler.trace else nullcontext()
    with traced, device.stream() if has_own_stream else device.visit():
        HERE.executor = executor
        try:
            yield
        finally:
            HERE.executor = before
            if scope.job is not None or executor.in_use:
                device.synchronize()
