"""The context that owns a run's workers, devices and trace."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from biolanes.errors import InputError
from biolanes.flow.granularity import MOST_THREADS, STEP_THREAD_SECONDS, useful_threads
from biolanes.flow.jobs import HERE, SCOPE, Scope, current_scope
from biolanes.flow.limits import default_threads
from biolanes.flow.scheduler import Scheduler

if TYPE_CHECKING:
    from biolanes.flow.coarse.checkpoints import Checkpoints
    from biolanes.flow.coarse.dask import Cluster
    from biolanes.flow.device import Device
    from biolanes.flow.graph.define import Graph
    from biolanes.flow.places import Place

    Devices = str | Device | list[Device] | None

T = TypeVar("T")
_IS_GENERATOR = 0x20  # inspect.CO_GENERATOR, without importing inspect


class Runtime:
    """Workers, device agents and a trace, shared by every map, launch and graph run inside the `with` block.

    A `Runtime` inside another joins it, unless it asks for something else. Inside a step, any number of
    threads but 1 joins.

    Args:
        threads: How many threads compute at once, the caller's included. With 1, no thread is started.
        device: "auto", "cpu", "cuda", "cuda:N", or one or more `Device` objects.
        trace: A file to record the steps in, for Perfetto.
        places: A tree of places to seat the workers in, instead of the machine's.
        progress: Whether `flow.progress` draws its bars, when standard error is a terminal.
        cluster: Where `flow.distribute` sends its steps: a Dask client, a scheduler's address or file, or "local:N".
            `threads` and `device` then apply to each step on its worker.
        resume: A folder in which `flow.distribute` keeps finished steps.
        seconds: An estimate of the block's work on one core. A small job gets fewer threads than `threads` allows,
            unless it has devices, places, a cluster or checkpoints.
    """

    def __init__(
        self,
        threads: int | None = None,
        device: Devices = "auto",
        trace: str | os.PathLike[str] | None = None,
        *,
        places: Place | None = None,
        progress: bool = False,
        cluster: Any = None,
        resume: str | os.PathLike[str] | None = None,
        seconds: float | None = None,
    ) -> None:
        self._useful_threads = useful_threads(seconds, STEP_THREAD_SECONDS)
        self._cluster_address = cluster
        self._resume = resume
        self._request = (threads, device, places)
        self._trace_file = trace
        self._progress = progress
        self._scope: Scope | None = None

    def __enter__(self) -> Runtime:
        if self._scope is not None and not self._scope.closed:
            raise RuntimeError("this Runtime is already in use")
        threads, device, places = self._request
        # The GPUs that are asked for are the workers'.
        scope = open_scope(threads, device if self._cluster_address is None else "cpu", places)
        if self._has_too_many_threads(scope):
            scope = open_scope(self._useful_threads, device, None)
        scheduler = scope.scheduler
        with ExitStack() as opened:
            for name, value in self._services(opened):
                opened.callback(setattr, scheduler, name, getattr(scheduler, name))  # it may be an outer runtime's
                setattr(scheduler, name, value)
            self._scope = scope
            self._opened = opened.pop_all()
        if (frame := sys._getframe(1)).f_code.co_flags & _IS_GENERATOR:
            scope.generator = frame
        scheduler.retain()
        SCOPE.set(scope)
        return self

    def _has_too_many_threads(self, scope: Scope) -> bool:
        """Whether the job is too small for the threads of `scope`, and has nothing but threads to run on."""
        scheduler = scope.scheduler
        others = (self._cluster_address, self._resume, self._request[2], scheduler.cluster, scheduler.checkpoints)
        only_threads = scheduler.balancer is None and all(other is None for other in others)
        return only_threads and self._useful_threads < scheduler.threads

    def _services(self, opened: ExitStack) -> Iterator[tuple[str, Any]]:
        """Opens what was asked for, the quickest to fail first, and gives the scheduler's name for each."""
        if self._progress:
            yield "shows_progress", True
        if self._resume is not None:
            from biolanes.flow.coarse.checkpoints import Checkpoints

            yield "checkpoints", Checkpoints(self._resume)
        if self._trace_file is not None:
            from biolanes.flow.trace import Trace

            opened.callback((trace := Trace(self._trace_file)).save)
            yield "trace", trace
        if self._cluster_address is not None:
            from biolanes.flow.coarse.dask import Cluster

            opened.callback((cluster := Cluster(self._cluster_address, *self._request[:2])).close)
            yield "cluster", cluster

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        scope = self._entered()
        scope.closed = True
        scope.generator = None
        SCOPE.set(current_scope())
        try:
            if kind is not None:
                for job in list(scope.jobs):
                    job.cancel()
            scope.scheduler.release()
        finally:
            self._opened.close()

    @property
    def threads(self) -> int:
        """The number of workers. Setting it, from any thread, adds workers or takes them away during a run."""
        return self._entered().scheduler.threads

    @threads.setter
    def threads(self, threads: int) -> None:
        self._entered().scheduler.arrange(_checked(threads))

    @property
    def cluster(self) -> Cluster | None:
        """For steps that pass their results from worker to worker. Independent ones go through `flow.distribute`."""
        return self._entered().scheduler.cluster

    @property
    def checkpoints(self) -> Checkpoints | None:
        """The `resume` folder of this runtime, or of one around it."""
        return self._entered().scheduler.checkpoints

    @property
    def is_distributed(self) -> bool:
        """Whether there is a cluster or a folder of checkpoints, so that work is worth cutting into coarse steps."""
        return self.cluster is not None or self.checkpoints is not None

    @property
    def has_devices(self) -> bool:
        """Whether portable steps may go to an accelerator, which wants larger ones than a core does."""
        return self._entered().scheduler.balancer is not None

    @property
    def places(self) -> Place:
        """The root of the tree of places, devices included."""
        return self._entered().scheduler.lay_out().root

    def map(self, function: Callable[[Any], T], iterable: Iterable[Any], **options: Any) -> Generator[T, None, None]:
        """`flow.map` on this runtime, wherever it is called from."""
        from biolanes.flow.maps import map

        return self._call(map, function, iterable, **options)

    def stream(self, iterable: Iterable[T], **options: Any) -> Generator[T, None, None]:
        """`flow.stream` on this runtime."""
        from biolanes.flow.maps import stream

        return self._call(stream, iterable, **options)

    def launch(self, kernel: Any, items: int, *arguments: Any, **options: Any) -> None:
        """`flow.launch` on this runtime."""
        from biolanes.flow.launches import launch

        self._call(launch, kernel, items, *arguments, **options)

    def distribute(self, function: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Generator[T, None, None]:
        """`flow.distribute` on this runtime."""
        from biolanes.flow.coarse import distribute

        return self._call(distribute, function, calls)

    def run(self, graph: Graph, **options: Any) -> list[Any]:
        """`graph.run` on this runtime."""
        return self._call(graph.run, **options)

    def _call(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
        scope = self._entered()
        here = current_scope()
        if HERE.stream is not None or (here is not None and here.scheduler is scope.scheduler):
            return function(*arguments, **options)
        if scope.closed:
            raise RuntimeError("this Runtime has ended")
        return within(scope, function, *arguments, **options)

    def _entered(self) -> Scope:
        if self._scope is None:
            raise RuntimeError("a Runtime is used as `with flow.Runtime() as runtime:`")
        return self._scope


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
    """A new scope, on the current scheduler if that will do."""
    outer = current_scope()
    if outer is not None and places is None and _joins(outer, threads, device):
        return Scope(outer.scheduler, outer, outer.job)
    if HERE.stream is not None:  # a step on a device does all its work there, on its own stream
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
    scheduler = Scheduler(_checked(threads), "cpu" if device in (None, "auto") else device)
    if outer is not None:
        scheduler.trace = outer.scheduler.trace
        scheduler.shows_progress = outer.scheduler.shows_progress
        scheduler.cluster = outer.scheduler.cluster
        scheduler.checkpoints = outer.scheduler.checkpoints
    if scheduler.device != "cpu":
        from biolanes.flow.device.balance import attach_devices

        attach_devices(scheduler)
    if places is not None:
        scheduler.lay_out(places)
        scheduler.use_places()
    return Scope(scheduler, outer, outer.job if outer else None)


def _joins(outer: Scope, threads: int | None, device: Devices) -> bool:
    if HERE.stream is not None:
        return outer.scheduler.serial
    same_threads = threads is None or _checked(threads) == outer.scheduler.threads
    in_step = outer.job is not None
    return (same_threads or (in_step and threads != 1)) and device in (None, "auto", outer.scheduler.device)


def _checked(threads: int) -> int:
    if not hasattr(threads, "__index__") or not 1 <= threads <= MOST_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    return operator.index(threads)
