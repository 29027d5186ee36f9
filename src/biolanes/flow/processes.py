"""Maps whose steps run in worker processes, for jobs in which Python's own share would otherwise hold up many cores.

The processes are the lowest level of the place tree. A step takes a seat and a thread as any other does, and that
thread hands the item to an idle process, binds it to the seat's place, and sleeps until the result is back. So order,
windows, chains, errors, cancelling and traces are those of `flow.map`. Where forking is unsafe or would not pay, the
thread runs the step itself.
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from time import perf_counter, sleep
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from biolanes.flow import blas, maps
from biolanes.flow.granularity import LEAST_PROCESS_SECONDS, LEAST_PROCESSES, STEP_THREAD_SECONDS, useful_threads
from biolanes.flow.jobs import Job, current_scope, name_of
from biolanes.flow.scheduler import Worker
from biolanes.flow.scopes import open_scope, scope_for, within
from biolanes.lanes import memory
from biolanes.lanes.link import cache

if TYPE_CHECKING:
    from biolanes.flow.forks import Channel, Forks

T = TypeVar("T")
R = TypeVar("R")

_KEPT_WORKSPACE_BYTES = 16 << 20
_SETTLING_SECONDS = 0.02  # how long the threads of a map that has just ended may take to come to rest

_Warning = tuple[Warning, str, int]  # with its file and line


class _Outcome(NamedTuple):
    """What came of one step."""

    value: Any = None
    error: BaseException | None = None
    warnings: Sequence[_Warning] = ()
    needs_compiling: bool = False


class _Leading(threading.local):
    """The warnings of the step of `lead` that this thread is running, which wait for that step's turn."""

    warnings: list[_Warning] | None = None


class Processes:
    """Worker processes for maps of these functions, from `with Processes(...) as workers:` to the end of the block.

    The functions, and all that they refer to, are inherited as they are when the block is entered. Items and results
    are pickled. A step must be pure, since what it changes in memory may be lost, and it may be run twice.

    The end of the block cancels the maps that have not ended.

    Args:
        seconds: An estimate of all the steps' time on one core. A small job gets few processes, or none.
        mostly_python: The steps hold the GIL for most of their time, so that even two threads would wait for it.
    """

    def __init__(
        self, *functions: Callable[[Any], Any], seconds: float | None = None, mostly_python: bool = False
    ) -> None:
        self._functions = functions
        self._least = 2 if mostly_python else LEAST_PROCESSES
        self._seconds = seconds
        scheduler = scope_for(None, "auto").scheduler
        self.count = min(scheduler.threads, useful_threads(seconds, STEP_THREAD_SECONDS))
        """How many steps run at once, of all the maps together."""
        self._scope = open_scope(None if scheduler.has_devices else self.count, "auto", None)
        self._process = os.getpid()
        self._forks: Forks | None = None
        self._idle: list[tuple[int, Channel]] = []
        self._warned: dict[Any, Any] = {}
        self._leading = _Leading()

    @property
    def forked(self) -> bool:
        """Whether there are processes. If not, the steps run on threads."""
        return self._forks is not None

    def __enter__(self) -> Processes:
        blas.hold()
        try:
            if self._pays() and self._is_safe():
                from biolanes.flow.forks import Forks

                with suppress(OSError):
                    self._forks = Forks(self.count, self._serve)
                    self._idle = list(self._forks.channels.items())
        except BaseException:
            blas.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._scope.cancel_jobs()  # a map that feeds another may be running on a worker, where it can't be closed
        forks = self._forks
        idle = self._idle
        self._forks = None
        self._idle = []
        blas.release()
        if forks is not None:
            forks.close(at_once=len(idle) < len(forks.channels))

    def map(
        self, function: Callable[[T], R], iterable: Iterable[T], *, ahead: int | None = None, name: str | None = None
    ) -> Generator[R, None, None]:
        """`flow.map` of one of the functions. A process's warnings are given again, in the order of the items."""
        step = partial(self._perform, self._number_of(function))
        return self._values(self._map(step, iterable, ahead, name or name_of(function)))

    def lead(
        self, function: Callable[[T], R], iterable: Iterable[T], *, ahead: int | None = None, name: str | None = None
    ) -> Generator[R, None, None]:
        """`flow.map` of a function that stays in this process, and gives the workers steps with `call` and `map`."""

        def step(item: T) -> _Outcome:
            outer = self._leading.warnings
            held: list[_Warning] = []
            self._leading.warnings = held
            try:
                return _Outcome(function(item), warnings=held)
            finally:
                self._leading.warnings = outer

        return self._values(self._map(step, iterable, ahead, name or name_of(function)))

    def call(self, function: Callable[[T], R], item: T) -> R:
        """In a step of `lead`: run one of the functions in a worker at once, on the seat of the calling thread."""
        outcome = self._perform(self._number_of(function), item)
        self._warn(outcome)
        return cast(R, outcome.value)

    def _number_of(self, function: Callable[[Any], Any]) -> int:
        if function not in self._functions:
            raise ValueError(f"{name_of(function)} is not among the functions that the processes were made for")
        return self._functions.index(function)

    def _map(
        self, step: Callable[[T], _Outcome], iterable: Iterable[T], ahead: int | None, name: str
    ) -> Generator[_Outcome, None, None]:
        scope = current_scope()
        if self._is_inherited():
            scope = scope_for(self.count, "auto")
        elif scope is None or scope.scheduler is not self._scope.scheduler or scope.job is self._scope.job:
            scope = self._scope
        return within(scope, maps.map, step, iterable, ahead=ahead, name=name)

    def _values(self, outcomes: Generator[_Outcome, None, None]) -> Generator[Any, None, None]:
        with closing(outcomes):
            for outcome in outcomes:
                self._warn(outcome)
                yield outcome.value

    def _warn(self, outcome: _Outcome) -> None:
        if (held := self._leading.warnings) is not None:
            held.extend(outcome.warnings)
            return
        for warning, file, line in outcome.warnings:
            warnings.warn_explicit(warning, type(warning), file, line, registry=self._warned)

    def _is_inherited(self) -> bool:
        """Whether the caller is in a forked process, which must leave the threads and channels to their owner."""
        return os.getpid() != self._process

    def _pays(self) -> bool:
        return self.count >= self._least and (self._seconds is None or self._seconds >= LEAST_PROCESS_SECONDS)

    def _is_safe(self) -> bool:
        """Whether to fork. A lock that another thread holds would stay locked for ever in the child.

        macOS's system libraries and GPU drivers don't survive a fork at all.
        """
        if sys.platform != "linux" or os.environ.get("BIOLANES_PROCESSES") == "0":
            return False
        if self._scope.job is not None or self._scope.scheduler.has_devices:
            return False
        if threading.current_thread() is not threading.main_thread():
            return False
        others = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
        workers = [thread for thread in others if isinstance(thread, Worker)]
        if len(workers) < len(others):
            return False
        deadline = perf_counter() + _SETTLING_SECONDS
        while any(worker.job is not None for worker in workers):
            if perf_counter() > deadline:
                return False
            sleep(0.0005)
        return True

    def _perform(self, number: int, item: Any) -> _Outcome:
        """Run one step in an idle process or, if there is none, in this thread.

        A step whose kernel is not in the cache also runs here, so that the kernel is compiled once, and not by all.
        """
        idle = [] if self._is_inherited() else self._idle
        try:
            process = idle.pop()
        except IndexError:
            return _Outcome(self._functions[number](item))
        outcome = self._ask(*process, number, item)
        idle.append(process)
        if outcome.needs_compiling:
            return _Outcome(self._functions[number](item))
        if outcome.error is not None:
            self._warn(outcome)
            raise outcome.error
        return outcome

    def _ask(self, process: int, channel: Channel, number: int, item: Any) -> _Outcome:
        from biolanes.flow.forks import pack

        try:
            if (seat := self._scope.scheduler.seat()) and seat.place:
                os.sched_setaffinity(process, os.sched_getaffinity(0))
            channel.send(pack((number, item)))
            outcome: _Outcome = channel.receive()
        except (EOFError, ProcessLookupError):
            raise ChildProcessError("a worker process has died; the system may have run out of memory") from None
        return outcome

    def _serve(self, channel: Channel) -> None:
        """In a process: run steps, each on one thread, until the parent hangs up."""
        from biolanes.flow.forks import flush_standard_streams, pack

        cache.may_make = False
        while True:
            number, item = channel.receive()
            outcome = _attempt(self._functions[number], item)
            flush_standard_streams()
            try:
                reply = pack(outcome)
            except Exception as error:
                reply = pack(_Outcome(error=_portable(error)))
            channel.send(reply)
            del item, outcome, reply
            if (workspace := memory.borrow(0)).size <= _KEPT_WORKSPACE_BYTES:  # or each would hoard the largest one
                memory.give_back(workspace)
            del workspace


def _attempt(function: Callable[[Any], Any], item: Any) -> _Outcome:
    with warnings.catch_warnings(record=True) as caught:
        try:
            job = Job(open_scope(1, "cpu", None), name_of(function))  # so that the step's own calls stay on one thread
            outcome = _Outcome(job.context.run(function, item))
        except cache.Missing:
            return _Outcome(needs_compiling=True)
        except BaseException as error:
            outcome = _Outcome(error=_portable(error))
    given = ((each.message, each.filename, each.lineno) for each in caught)
    return outcome._replace(warnings=tuple(given))  # type: ignore[arg-type]


def _portable(error: BaseException) -> BaseException:
    """The error as the parent can rebuild it, with its traceback as a note."""
    import traceback

    text = "".join(traceback.format_exception(error)).rstrip()
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"in a worker process:\n{text}")
    return error
