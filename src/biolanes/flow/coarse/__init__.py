"""Coarse steps: those that may run on another machine, and are worth keeping when a run is killed."""

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import zip_longest
from operator import length_hint
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

from biolanes.errors import InputError, InputWarning
from biolanes.flow import maps
from biolanes.flow.coarse import checkpoints
from biolanes.flow.coarse.checkpoints import CURRENT_LOOP, Checkpoints, LoopCheckpoint
from biolanes.flow.coarse.files import File, files_in, with_paths, without_paths
from biolanes.flow.jobs import current_scope, name_of
from biolanes.flow.scopes import scope_for, within

if TYPE_CHECKING:
    from biolanes.flow.coarse.dask import Cluster

T = TypeVar("T")
Case = TypeVar("Case")

_WAITING_PER_SLOT = 8  # finished steps that may wait behind a slow one
_MOST_SHARING_THREADS = 8  # so few lose less to the GIL than processes would in waiting for the last steps
_WITHHELD = "the run that computed this gave a warning about its input, which checkpoints don't keep"


class _Runtime(Protocol):
    """What coarse steps need of a `flow.Runtime`."""

    cluster: "Cluster | None"
    checkpoints: Checkpoints | None


class Done(NamedTuple):
    """A step's result, and the warnings about its input, which a resumed or remote step must give too.

    Checkpoints name this class and its module, and hold its fields in this order.
    """

    value: Any
    warnings: list[str]
    keys: Sequence[str | None] = ()  # of each warning


def _call_step(loop: LoopCheckpoint | None, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    before = CURRENT_LOOP.set(loop)
    try:
        return function(*arguments)
    finally:
        CURRENT_LOOP.reset(before)


def perform(
    function: Callable[..., Any], arguments: tuple[Any, ...], loop: LoopCheckpoint | None, silent: bool = False
) -> Done:
    """Run one step in this process, and record its warnings about the input, which only one thread can do at a time."""
    if silent:
        return Done(_call_step(loop, function, arguments), [])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        value = _call_step(loop, function, arguments)
    for other in (each for each in caught if not issubclass(each.category, InputWarning)):
        warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    about_input = [each.message for each in caught if isinstance(each.message, InputWarning)]
    return Done(value, list(map(str, about_input)), [warning.key for warning in about_input])


@dataclass
class _Step:
    """One call, from before it is looked up among the checkpoints until its outcome is yielded."""

    arguments: tuple[Any, ...]
    checkpoint: str | None = None
    loop: LoopCheckpoint | None = None
    done: Done | None = None
    error: BaseException | None = None
    files: list[File] = field(default_factory=list)

    @property
    def is_over(self) -> bool:
        return self.done is not None or self.error is not None


class _Job:
    """The steps of one function. If it is `lenient`, a step's `InputError` doesn't end the others."""

    def __init__(self, function: Callable[..., Any], count: int, lenient: bool = False, private: bool = False) -> None:
        scope = None if CURRENT_LOOP.get() else current_scope()  # a step's own steps are not kept: its result is
        runtime = cast(_Runtime | None, scope and scope.runtime)
        self.cluster = runtime.cluster if runtime else None
        self.folder = runtime.checkpoints if runtime else None
        self._function = function
        self._count = count
        self._lenient = lenient
        self._private = private

    def recall(self, arguments: tuple[Any, ...]) -> _Step:
        """A step for these arguments, which is already done if it has a checkpoint."""
        files = list(files_in(arguments))
        if self.folder is None:
            return _Step(arguments, files=files)
        path = self.folder.path(self._function, arguments)
        if isinstance(done := checkpoints.load(path), Done):
            return _Step((), done=done._replace(warnings=[with_paths(message, files) for message in done.warnings]))
        turns = self._count / (self.cluster.slots() if self.cluster else 1)
        return _Step(arguments, path, LoopCheckpoint(path, turns), files=files)

    def finished(self, steps: Iterator[_Step]) -> Generator[_Step, None, None]:
        """Run the steps that are not done, and yield all in order."""
        if self.cluster is not None:
            yield from self._on_cluster(self.cluster, steps)
            return
        for step in steps:
            if not step.is_over:
                self._finish(step, perform, self._function, step.arguments, step.loop)
            yield step

    def side_by_side(self, calls: Iterable[tuple[Any, ...]]) -> Generator[_Step, None, None]:
        """Recall or run several steps at once on this machine, and yield all in order.

        A step has one thread, which is the most efficient, but the last ones share all that come free.
        """
        threads = scope_for(None, "auto").scheduler.threads

        def complete(call: tuple[tuple[Any, ...], bool]) -> _Step:
            arguments, is_late = call
            if not (step := self.recall(arguments)).is_over:
                scope = scope_for(None if is_late else 1, "auto")
                within(scope, self._finish, step, perform, self._function, step.arguments, step.loop, True)
            if step.error is not None:
                raise step.error
            return _Step((), done=step.done)

        name = name_of(self._function)
        marked = _marked(calls, threads)
        if min(threads, length_hint(calls, threads)) <= _MOST_SHARING_THREADS:
            yield from maps.map(complete, marked, name=name)
            return
        from biolanes.flow.processes import Processes

        with Processes(complete) as workers:
            yield from workers.map(complete, marked, ahead=_WAITING_PER_SLOT * threads, name=name)

    def _finish(self, step: _Step, outcome: Callable[..., Done], *arguments: Any) -> None:
        try:
            step.done = outcome(*arguments)
        except Exception as error:  # raised in its turn, so that it is the error that a serial run gives
            step.error = error
        step.arguments = ()
        self._verify(step)
        if step.done and step.checkpoint and step.loop:
            messages = [without_paths(message, step.files) for message in step.done.warnings]
            kept = step.done._replace(warnings=messages)
            if self._private and messages:
                kept = Done(kept.value, [_WITHHELD])
            checkpoints.save(step.checkpoint, kept)
            step.loop.discard()

    def _verify(self, step: _Step) -> None:
        """A step whose file has changed may have read either content, so nothing that it made is used or kept."""
        for file in step.files:
            try:
                file.verify()
            except InputError as error:
                step.done = None
                if not str(step.error).startswith(f"{file}: worker "):  # that says more
                    step.error = error
                if step.loop:
                    step.loop.discard()

    def is_fatal(self, step: _Step) -> bool:
        return step.error is not None and not (self._lenient and isinstance(step.error, InputError))

    def _on_cluster(self, cluster: "Cluster", steps: Iterator[_Step]) -> Iterator[_Step]:
        """Keep the workers supplied. A result is fetched at once, so that a worker's death can't lose it."""
        window: deque[_Step] = deque()
        running: dict[Any, _Step] = {}
        failed = False
        try:
            while True:
                slots = cluster.slots()
                while len(running) < 2 * slots and len(window) < _WAITING_PER_SLOT * slots and not failed:
                    if (step := next(steps, None)) is None:
                        break
                    window.append(step)
                    if not step.is_over:
                        running[cluster.submit(perform, self._function, step.arguments, step.loop)] = step
                if not window:
                    return
                for future in cluster.finished(running, patience=0 if window[0].is_over else 1):
                    step = running.pop(future)
                    self._finish(step, cluster.result, future)
                    failed |= self.is_fatal(step)
                if window[0].is_over:
                    yield window.popleft()
        finally:
            cluster.cancel(running)


def distribute(
    function: Callable[..., T], calls: Iterable[tuple[Any, ...]], *, side_by_side: bool = False
) -> Generator[T, None, None]:
    """Yield `function(*arguments)` for each of the calls, in order.

    With the runtime's `cluster`, the calls run on its workers; otherwise here, one after another, each with all the
    threads. With its `resume` folder, each result is kept as soon as it is there, and is not computed again.

    `function` must be importable and pure. Arguments and results are plain data: None, numbers, text, bytes, arrays,
    and lists, tuples, dicts, NamedTuples and dataclasses of those. A file that it reads must be a `File` argument,
    and its result must not depend on the file's path. A step should take from a tenth of a second to a minute.

    With `side_by_side`, the steps of a run that has a folder and no cluster run several at once, so that no core waits
    between them. They must then give no warnings, and be small enough in memory for each thread to have one.
    """
    job = _Job(function, length_hint(calls, 1))
    if job.cluster is None and job.folder is None:
        return (_call_step(None, function, arguments) for arguments in calls)
    if side_by_side and job.cluster is None and not scope_for(None, "auto").scheduler.has_devices:
        return _values(job.side_by_side(calls))
    return _values(job.finished(map(job.recall, calls)))


def _marked(calls: Iterable[tuple[Any, ...]], late: int) -> Iterator[tuple[tuple[Any, ...], bool]]:
    """Each call, and whether it is among the `late` last. Its files are hashed here, and not by every worker."""
    held: deque[tuple[Any, ...]] = deque()
    for arguments in calls:
        for file in files_in(arguments):
            _ = file.digest
        held.append(arguments)
        if len(held) > late:
            yield held.popleft(), False
    yield from ((arguments, True) for arguments in held)


def _values(steps: Generator[_Step, None, None]) -> Generator[Any, None, None]:
    given_keys = set()
    with closing(steps):
        for step in steps:
            if step.done is None:
                raise cast(BaseException, step.error)
            for message, key in zip_longest(step.done.warnings, step.done.keys):
                if key is None or key not in given_keys:
                    given_keys.add(key)
                    warnings.warn(InputWarning(message, key=key), stacklevel=2)
            yield step.done.value


def distribute_cases(
    function: Callable[..., Any],
    arguments_of: Callable[[Case], tuple[Any, ...]],
    cases: Sequence[Case],
    *,
    private: bool = False,
) -> Generator[Done | InputError, None, None]:
    """`distribute` for the cases of a study, such as slides or patients, of which a bad one must not end the rest.

    Each gives its result with its warnings, or the `InputError` that ended it, which is not kept: the next run tries
    again. With `private`, checkpoints don't hold the words of warnings, which name files.
    """
    job = _Job(function, len(cases), lenient=True, private=private)

    def recall(case: Case) -> _Step:
        try:
            return job.recall(arguments_of(case))
        except InputError as error:
            return _Step((), error=error)

    def outcomes() -> Generator[Done | InputError, None, None]:
        with closing(job.finished(map(recall, cases))) as steps:
            for step in steps:
                if step.error is not None and job.is_fatal(step):
                    raise step.error
                yield step.done or cast(InputError, step.error)

    return outcomes()
