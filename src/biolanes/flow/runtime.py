"""The context that owns a run's workers, devices and trace."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar

from biolanes.flow.granularity import STEP_THREAD_SECONDS, useful_threads
from biolanes.flow.jobs import SCOPE, Scope, current_scope
from biolanes.flow.scopes import checked_threads, open_scope, scope_for, within
from biolanes.flow.tasks import is_on_device

if TYPE_CHECKING:
    from biolanes.flow.coarse.checkpoints import Checkpoints
    from biolanes.flow.coarse.dask import Cluster
    from biolanes.flow.graph.define import Graph
    from biolanes.flow.places import Place
    from biolanes.flow.scheduler import Scheduler
    from biolanes.flow.scopes import Devices

T = TypeVar("T")
_IS_GENERATOR = 0x20  # inspect.CO_GENERATOR, without importing inspect


class Runtime:
    """Workers, devices and a trace, shared by every map, launch and graph run inside the `with` block.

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
        self._threads = threads
        self._device = device
        self._trace_file = trace
        self._places = places
        self._progress = progress
        self._cluster_address = cluster
        self._resume = resume
        self._useful_threads = useful_threads(seconds, STEP_THREAD_SECONDS)
        self._scope: Scope | None = None
        self._cluster: Cluster | None = None
        self._checkpoints: Checkpoints | None = None

    def __enter__(self) -> Runtime:
        if self._scope is not None and not self._scope.closed:
            raise RuntimeError("this Runtime is already in use")
        scope = self._open_scope()
        self._process = os.getpid()
        with ExitStack() as opened:
            self._open_services(scope, opened)
            self._scope = scope
            self._opened = opened.pop_all()
        if (frame := sys._getframe(1)).f_code.co_flags & _IS_GENERATOR:
            scope.generator = frame
        scope.runtime = self
        scope.scheduler.retain()
        SCOPE.set(scope)
        return self

    def _open_scope(self) -> Scope:
        """A scope with the threads that were asked for, or with fewer if the job is small and has only threads."""
        if self._cluster_address is not None:
            return open_scope(self._threads, "cpu", self._places)  # the GPUs that are asked for are the workers'
        scope = open_scope(self._threads, self._device, self._places)
        if self._useful_threads >= scope.scheduler.threads or scope.scheduler.has_devices or self._places is not None:
            return scope
        if self._resume is not None or (isinstance(scope.runtime, Runtime) and scope.runtime.is_distributed):
            return scope
        return open_scope(self._useful_threads, self._device, None)

    def _open_services(self, scope: Scope, opened: ExitStack) -> None:
        """Open what was asked for, the quickest to fail first. The rest comes from the runtime around this one."""
        outer = scope.runtime if isinstance(scope.runtime, Runtime) else None
        self._checkpoints = outer.checkpoints if outer else None
        self._cluster = outer.cluster if outer else None
        if self._progress:
            _set_until_closed(scope.scheduler, "shows_progress", True, opened)
        if self._resume is not None:
            from biolanes.flow.coarse.checkpoints import Checkpoints

            self._checkpoints = Checkpoints(self._resume)
        if self._trace_file is not None:
            from biolanes.flow.trace import Trace

            trace = Trace(self._trace_file)
            opened.callback(trace.save)
            _set_until_closed(scope.scheduler, "trace", trace, opened)
        if self._cluster_address is not None:
            from biolanes.flow.coarse.dask import Cluster

            self._cluster = Cluster(self._cluster_address, self._threads, self._device)
            opened.callback(self._cluster.close)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        scope = self._entered()
        scope.closed = True
        scope.generator = None
        scope.runtime = None
        SCOPE.set(current_scope())
        try:
            if kind is not None:
                scope.cancel_jobs()
            scope.scheduler.release()
        finally:
            self._opened.close()

    @property
    def threads(self) -> int:
        """The number of workers. Setting it, from any thread, adds workers or takes them away during a run."""
        return self._entered().scheduler.threads

    @threads.setter
    def threads(self, threads: int) -> None:
        self._entered().scheduler.arrange(checked_threads(threads))

    @property
    def cluster(self) -> Cluster | None:
        """The cluster of this runtime, or of one around it, for steps that pass results from worker to worker."""
        self._entered()
        return self._cluster

    @property
    def checkpoints(self) -> Checkpoints | None:
        """The `resume` folder of this runtime, or of one around it."""
        self._entered()
        return self._checkpoints

    @property
    def is_distributed(self) -> bool:
        """Whether there is a cluster or a folder of checkpoints, so that work is worth cutting into coarse steps."""
        return self.cluster is not None or self.checkpoints is not None

    @property
    def has_devices(self) -> bool:
        """Whether portable steps may go to an accelerator, which wants larger ones than a core does."""
        return self._entered().scheduler.has_devices

    @property
    def places(self) -> Place:
        """The root of the tree of places, devices included."""
        return self._entered().scheduler.lay_out().root

    def map(self, function: Callable[[Any], T], iterable: Iterable[Any], **options: Any) -> Generator[T, None, None]:
        """`flow.map` on this runtime, wherever it is called from."""
        from biolanes.flow.maps import map

        return self._call(map, function, iterable, **options)

    def map_merged(self, function: Callable[[int, int], T], bounds: Sequence[int], warps: Any) -> list[T]:
        """`flow.map_merged` on this runtime."""
        from biolanes.flow.offloading.merging import map_merged

        return self._call(map_merged, function, bounds, warps)

    def stream(self, iterable: Iterable[T], **options: Any) -> Generator[T, None, None]:
        """`flow.stream` on this runtime."""
        from biolanes.flow.maps import stream

        return self._call(stream, iterable, **options)

    def launch(self, kernel: Any, items: int, *arguments: Any, **options: Any) -> None:
        """`flow.launch` on this runtime."""
        from biolanes.flow.launches import launch

        self._call(launch, kernel, items, *arguments, **options)

    def distribute(
        self, function: Callable[..., T], calls: Iterable[tuple[Any, ...]], **options: Any
    ) -> Generator[T, None, None]:
        """`flow.distribute` on this runtime."""
        from biolanes.flow.coarse import distribute

        return within(self._still_open(), distribute, function, calls, **options)

    def run(self, graph: Graph, **options: Any) -> list[Any]:
        """`graph.run` on this runtime."""
        return self._call(graph.run, **options)

    def _call(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
        scope = self._entered()
        here = current_scope()
        if is_on_device() or (here is not None and here.scheduler is scope.scheduler):
            return function(*arguments, **options)
        return within(self._still_open(), function, *arguments, **options)

    def _still_open(self) -> Scope:
        scope = self._entered()
        if scope.closed:
            raise RuntimeError("this Runtime has ended")
        if os.getpid() != self._process:  # a forked process has none of the runtime's threads
            return scope_for(scope.scheduler.threads, "auto")
        return scope

    def _entered(self) -> Scope:
        if self._scope is None:
            raise RuntimeError("a Runtime is used as `with flow.Runtime() as runtime:`")
        return self._scope


def _set_until_closed(scheduler: Scheduler, name: str, value: object, opened: ExitStack) -> None:
    """The scheduler may be an outer runtime's, which must get its own setting back."""
    opened.callback(setattr, scheduler, name, getattr(scheduler, name))
    setattr(scheduler, name, value)
