"""A job is one map, launch or graph run, and a scope is the runtime or the step that it was started in."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from types import FrameType
from typing import Any

from biolanes.flow.scheduler import Scheduler
from biolanes.flow.tasks import HERE, TaskGroup, is_on_device, stop_if_cancelled


class Scope:
    """Where calls run: the body of a `Runtime`, or the steps of a job.

    A generator can leave its `with` block late, out of order or on another thread. So a scope is never popped; it is
    marked as closed, and look-ups pass over it.
    """

    __slots__ = ("closed", "generator", "job", "jobs", "outer", "runtime", "scheduler")

    def __init__(
        self, scheduler: Scheduler, outer: Scope | None = None, job: Job | None = None, runtime: object = None
    ) -> None:
        self.scheduler = scheduler
        self.outer = outer
        self.job = job  # whose step this is; None outside any step
        self.runtime = runtime  # the innermost `Runtime` around it, if there is one
        self.jobs: set[Job] = set()  # under way, and to be cancelled if the block fails
        self.closed = False
        self.generator: FrameType | None = None  # the frame that holds the `with`, if that is a generator's

    def cancel_jobs(self) -> None:
        for job in list(self.jobs):
            job.cancel()

    def is_suspended(self) -> bool:
        """Whether a call comes from the consumer of the generator that opened this scope, and not from its block."""
        return self.generator is not None and self.generator.f_back is None


SCOPE: ContextVar[Scope | None] = ContextVar("biolanes.flow.scope", default=None)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: SCOPE.set(None))  # the workers stay in the parent


def current_scope() -> Scope | None:
    """The innermost scope around the caller that is still open."""
    scope = SCOPE.get()
    while scope is not None and scope.closed:
        scope = scope.outer
    return scope


def current_job() -> Job | None:
    """The job that the calling step belongs to."""
    scope = SCOPE.get()
    return None if scope is None else scope.job


next_number = itertools.count(1).__next__
"""Gives each job a number of its own."""


class Job(TaskGroup):
    """One map, launch or graph run. As a context manager it keeps the workers alive, and cancels what is left."""

    def __init__(self, scope: Scope, name: str) -> None:
        super().__init__()
        self.scope = scope
        self.in_block = not scope.is_suspended()
        self.scheduler = scope.scheduler
        self.name = name
        self.number = next_number()
        self.urgency: float = scope.job.urgency + 1 if scope.job else 0  # deepest first, so few steps are left waiting
        self.context: Context = copy_context()  # steps see the caller's context variables, such as np.errstate
        self.target = _chosen_target()
        self.context.run(SCOPE.set, Scope(self.scheduler, None, self, scope.runtime))

    def __enter__(self) -> Any:
        self.scheduler.retain()
        if self.in_block:
            self.scope.jobs.add(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is not None:
                self.cancel()
                self.scheduler.await_cancelled(self)
        finally:
            self.scope.jobs.discard(self)
            self.scheduler.release()

    def attempt(self, name: str, tag: object, retries: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a step's function in this thread. Its error keeps its type and message, and gains a note of the tag."""
        if self.target is not None:
            function = self.on_target(function)
        while True:
            try:
                if self.scheduler.trace is None:
                    return self.context.copy().run(function, *arguments)
                with self.scheduler.span(name, tag):
                    return self.context.copy().run(function, *arguments)
            except Exception as error:
                if retries <= 0 or self.cancelled or HERE.executor.falls_back(error):
                    error.add_note(f"in step {label(name, tag)}")
                    raise
                retries -= 1

    def on_target(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `function` so that it runs for the CPU target that the job's caller chose with `lanes.use`."""
        if self.target is None or is_on_device():
            return function
        from biolanes import lanes

        def call(*arguments: Any) -> Any:
            with lanes.use(self.target):
                return function(*arguments)

        return call

    def wait(self, done: Callable[[], object], patience: float = 0.0, timeout: float = -1) -> None:
        """Unless `done()`, sleep until the scheduler is notified of this job.

        Raises `Cancelled` if this job, or the one whose step is calling, is cancelled.
        """
        caller = current_job() or self
        self.scheduler.wait(self, caller, done, patience, timeout)
        stop_if_cancelled(self)
        stop_if_cancelled(caller)


def _chosen_target() -> Any:
    """The calling thread's `lanes` target, if it is not the default. Runs with no kernels don't import `lanes`."""
    targets = sys.modules.get("biolanes.lanes.targets")
    if targets is None or not hasattr(targets, "use"):
        return None
    return None if targets.current_target() is targets.host_target() else targets.current_target()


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
