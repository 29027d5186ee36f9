"""What the scheduler runs, and the two interfaces through which devices take part in a run.

A task is a piece of a job that one thread runs. The scheduler polls a `TaskSource` for the tasks that it shares with
devices, and a step learns where it is running from its thread's `Executor`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from biolanes.flow.places import Place

T = TypeVar("T")

AT_ONCE = float("inf")
"""The urgency of a task that goes before all steps."""


class Cancelled(BaseException):
    """Unwinds a step whose job has been cancelled. It is no `Exception`, so that the step doesn't swallow it."""


class Waiter:
    """A sleeping thread."""

    __slots__ = ("due", "gate", "needs_seat", "seat")

    def __init__(self, due: float = 0.0) -> None:
        self.gate = threading.Lock()
        self.gate.acquire()
        self.due = due  # until this time, workers that have tasks keep their seats
        self.needs_seat = True
        self.seat: Any = None  # the `Seat` that it is to wake up in

    def wake(self) -> None:
        try:  # noqa: SIM105
            self.gate.release()
        except RuntimeError:  # cancellation takes no lock, so it may have come first
            pass


class TaskGroup:
    """Tasks that are waited for and cancelled together. This is all that the scheduler knows of a job."""

    def __init__(self) -> None:
        self.cancelled = False
        self.waiter: Waiter | None = None  # the caller, asleep until there is a result
        self.sleepers: set[Waiter] = set()  # every thread to wake on cancellation
        self.crew_seats: set[Any] = set()  # of the crew's threads that are working for it

    def cancel(self) -> None:
        """Drop the tasks that have not begun, and unwind the steps that wait for jobs of their own."""
        self.cancelled = True
        for sleeper in list(self.sleepers):
            sleeper.wake()


def stop_if_cancelled(job: TaskGroup | None) -> None:
    if job is not None and job.cancelled:
        raise Cancelled


class Task:
    """A piece of a job that one thread runs."""

    __slots__ = ("job",)
    job: Any

    def run(self) -> None:
        """Do the work, and hand its result or its exception to the job."""
        raise NotImplementedError

    def drop(self) -> None:
        """Called instead of `run` if the job has been cancelled."""


class CallbackTask(Task):
    """A task that calls one of its job's methods."""

    __slots__ = ("callback",)

    def __init__(self, job: TaskGroup, callback: Callable[[], None]) -> None:
        self.job = job
        self.callback = callback

    def run(self) -> None:
        self.callback()


class PortableTask(Task):
    """A task that a device may run. A stream takes it in stages, so that it can wait for several tasks at once."""

    __slots__ = ()

    def compute(self) -> Any:
        """Call the step's function."""
        raise NotImplementedError

    def collect(self, outcome: Any) -> Any:
        """Once the device has done the work, make the outcome fit for other threads."""
        raise NotImplementedError

    def finish(self, outcome: Any) -> None:
        """Hand the outcome to the job."""
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        """Hand the step's exception to the job."""
        raise NotImplementedError


class TaskSource(Protocol):
    """A queue of portable tasks, from which devices take some and the scheduler's workers poll for the rest."""

    width: int
    """The number of tasks that the devices can have under way at once."""

    @property
    def places(self) -> Sequence[Place]:
        """A place for each device."""

    def offer(self, task: PortableTask, function: Any, name: str, cost: float, place: Place | None = None) -> None:
        """Queue a task for whichever side will take it, or for the device at `place`."""

    def suits_cpu(self) -> bool:
        """Whether a worker that polled now would get a task."""

    def is_awaited(self) -> bool:
        """Whether a running step is waiting for the next task."""

    def take_for_cpu(self) -> Task | None:
        """The next task, unless it is better left to a device."""

    def is_running(self, job: TaskGroup) -> bool:
        """Whether a device's thread, other than the calling one, is inside a step of this job."""

    def stop(self) -> None:
        """Drop the queued tasks, and end the devices' threads."""


class Executor:
    """Where a thread's steps run. This class is the CPU, and a device's stream overrides all of it."""

    device: Any = None
    host_scope: Any = None
    """Inside an `offload`, the scope that called it, whose threads are still there for the CPU's work."""
    track: str | None = None
    """The thread's track in a trace. A worker has none of its own: it uses its seat's."""

    def resident(self, value: T) -> T:
        """`value`, with its arrays where the step's kernels run."""
        return value

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, or gave for this key before."""
        return make()

    def copy_in(self, array: Any) -> Any:
        """An array for a kernel to read."""
        return array

    def to_host(self, value: T) -> T:
        """`value`, with its arrays in the CPU's memory."""
        return value

    def note_item(self, value: Any, owner: object) -> None:
        """Record that the running step reads `value`, which can't change while `owner` lives."""

    def keep(self, value: Any) -> Any:
        """What a graph stores for a value that a step has returned."""
        return value

    def falls_back(self, error: BaseException) -> bool:
        """Whether a step that raised `error` here will be run again on the CPU."""
        return False


class _Here(threading.local):
    executor = Executor()


HERE = _Here()
"""Holds the calling thread's executor."""


def is_on_device() -> bool:
    """Whether the calling thread runs its steps on a device."""
    return HERE.executor.device is not None
