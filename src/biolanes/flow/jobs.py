"""What the scheduler runs: a job is one map, launch or graph run, and a task is one piece of it."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from biolanes.flow.scheduler import Scheduler, Seat, Worker


AT_ONCE = float("inf")
"""The urgency of a task that goes before all steps."""


class Cancelled(BaseException):
    """Unwinds a step whose job has been cancelled. It is no `Exception`, so that the step doesn't swallow it."""


class Here(threading.local):
    """What the calling thread is."""

    worker: Worker | None = None
    stream: Any = None  # set on a device agent's threads


HERE = Here()


class Scope:
    """Where calls run: the body of a `Runtime`, or the steps of a job.

    A generator can leave its `with` block late, out of order or on another thread. So a scope is never popped; it is
    marked as closed, and look-ups pass over it.
    """

    __slots__ = ("closed", "generator", "job", "jobs", "outer", "scheduler")

    def __init__(self, scheduler: Scheduler, outer: Scope | None, job: Job | None) -> None:
        self.scheduler = scheduler
        self.outer = outer
        self.job = job  # whose step this is; None outside any step
        self.jobs: set[Job] = set()  # under way, and to be cancelled if the block fails
        self.closed = False
        self.generator: FrameType | None = None  # the frame that holds the `with`, if that is a generator's

    def is_suspended(self) -> bool:
        """Whether a call comes from the consumer of the generator that opened this scope, and not from its block."""
        return self.generator is not None and self.generator.f_back is None


SCOPE: ContextVar[Scope | None] = ContextVar("biolanes.flow.scope", default=None)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: SCOPE.set(None))  # the workers stay in the parent


def current_scope() -> Scope | None:
    scope = SCOPE.get()
    while scope is not None and scope.closed:
        scope = scope.outer
    return scope


def current_job() -> Job | None:
    """The job that the calling step belongs to."""
    scope = SCOPE.get()
    return None if scope is None else scope.job


class Waiter:
    """A sleeping thread."""

    __slots__ = ("due", "gate", "needs_seat", "seat")

    def __init__(self, due: float = 0.0) -> None:
        self.gate = threading.Lock()
        self.gate.acquire()
        self.due = due  # until this time, workers that have tasks keep their seats
        self.needs_seat = True
        self.seat: Seat | None = None

    def wake(self) -> None:
        try:  # noqa: SIM105
            self.gate.release()
        except RuntimeError:  # cancellation takes no lock, so it may have come first
            pass


_numbers = itertools.count(1)


class Job:
    """One map, launch or graph run. As a context manager it keeps the workers alive, and cancels what is left."""

    def __init__(self, scope: Scope, name: str) -> None:
        self.scope = scope
        self.in_block = not scope.is_suspended()
        self.scheduler = scope.scheduler
        self.name = name
        self.number = next(_numbers)
        self.urgency: float = scope.job.urgency + 1 if scope.job else 0  # deepest first, so few steps are left waiting
        self.cancelled = False
        self.waiter: Waiter | None = None  # the caller, asleep until there is a result
        self.sleepers: set[Waiter] = set()  # every thread to wake on cancellation
        self.context: Context = copy_context()  # steps see the caller's context variables, such as np.errstate
        self.target = _chosen_target()
        self.context.run(SCOPE.set, Scope(self.scheduler, None, self))

    def __enter__(self) -> Any:
        self.scheduler.retain()
        if self.in_block:
            self.scope.jobs.add(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is not None:
                self.cancel()
                self.scheduler.settle(self)
        finally:
            self.scope.jobs.discard(self)
            self.scheduler.release()

    def attempt(self, name: str, tag: object, retries: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a step's function in this thread. Its error keeps its type and message, and gains a note of the tag."""
        if self.target is not None:
            function = self.on_target(function)
        while True:
            try:
                if (trace := self.scheduler.trace) is None:
                    return self.context.copy().run(function, *arguments)
                with trace.span(name, tag, self.scheduler):
                    return self.context.copy().run(function, *arguments)
            except Exception as error:
                if retries <= 0 or self.cancelled or _falls_back(error):
                    error.add_note(f"in step {label(name, tag)}")
                    raise
                retries -= 1

    def on_target(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, run for the CPU target that the job's caller chose with `lanes.use`."""
        if self.target is None or HERE.stream is not None:
            return function
        from biolanes import lanes

        def call(*arguments: Any) -> Any:
            with lanes.use(self.target):
                return function(*arguments)

        return call

    def cancel(self) -> None:
        """Drop the tasks that have not begun, and unwind the steps that wait for jobs of their own."""
        self.cancelled = True
        for sleeper in list(self.sleepers):
            sleeper.wake()


class Task:
    """A piece of a job that one thread runs."""

    __slots__ = ("job",)
    job: Any

    def run(self) -> None:
        """Do the work and hand the outcome, also an exception, to the job."""
        raise NotImplementedError

    def drop(self) -> None:
        """Called instead of `run` if the job has been cancelled."""


class PortableTask(Task):
    """A task that a device may run. An agent takes it in stages, so that it can wait for several tasks at once."""

    __slots__ = ()

    def compute(self) -> Any:
        """Call the step's function."""
        raise NotImplementedError

    def collect(self, outcome: Any) -> Any:
        """On a device that has done the work, make the outcome fit for other threads."""
        raise NotImplementedError

    def finish(self, outcome: Any) -> None:
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        raise NotImplementedError


class Errand(Task):
    """A task that is one of its job's methods."""

    __slots__ = ("action",)

    def __init__(self, job: Job, action: Callable[[], None]) -> None:
        self.job = job
        self.action = action

    def run(self) -> None:
        self.action()


def _falls_back(error: Exception) -> bool:
    """Whether the step will move to the CPU, which uses up no retry."""
    return HERE.stream is not None and HERE.stream.device.is_out_of_memory(error)


def _chosen_target() -> Any:
    """The calling thread's `lanes` target, if it is not the default. Runs with no kernels don't import `lanes`."""
    targets = sys.modules.get("biolanes.lanes.targets")
    if targets is None or not hasattr(targets, "use"):
        return None
    return None if targets.current_target() is targets.host_target() else targets.current_target()


def stop_if_cancelled(job: Job | None) -> None:
    if job is not None and job.cancelled:
        raise Cancelled


def checked_cost(cost: float, name: str) -> float:
    if not 0 <= cost < float("inf"):
        raise ValueError(f"the cost of step {name} must be finite and not negative, but is {cost!r}")
    return float(cost)


def name_of(function: object) -> str:
    """What traces and errors call a step."""
    function = getattr(function, "func", function)  # functools.partial
    return getattr(function, "__name__", type(function).__name__)


def label(name: str, tag: object, brackets: str = "()") -> str:
    """A step or item with its tag, as it would be written in Python: relax(3, 4)."""
    parts = tag if type(tag) is tuple else (tag,)
    return f"{name}{brackets[0]}{', '.join(map(repr, parts))}{brackets[1]}"
