"""Coarse steps: those that may run on another machine, and are worth keeping when a run is killed."""

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from biolanes.errors import InputWarning
from biolanes.flow import checkpoints
from biolanes.flow.jobs import current_scope

if TYPE_CHECKING:
    from biolanes.flow.cluster import Cluster

T = TypeVar("T")

_WAITING_PER_SLOT = 8  # finished steps that may wait behind a slow one


class Done(NamedTuple):
    """A step's result, and the warnings about its input, which a resumed or remote step must give too."""

    value: Any
    warnings: list[str]


def perform(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Done:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        value = function(*arguments)
    for other in (each for each in caught if each.category is not InputWarning):
        warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    return Done(value, [str(each.message) for each in caught if each.category is InputWarning])


@dataclass
class _Step:
    arguments: tuple[Any, ...]
    checkpoint: str | None
    done: Done | None = None
    error: BaseException | None = None

    def finish(self, done: Done) -> None:
        self.done, self.arguments = done, ()
        if self.checkpoint:
            checkpoints.save(self.checkpoint, done)


def distribute(function: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Generator[T, None, None]:
    """Yield `function(*arguments)` for each of the calls, in order.

    With the runtime's `cluster`, the calls run on its workers; otherwise here, one after another, each with all the
    threads. With its `resume` folder, each result is kept as soon as it is there, and is not computed again.

    `function` must be importable and pure. Arguments and results are plain data: None, numbers, text, bytes, arrays,
    and lists, tuples, dicts, NamedTuples and dataclasses of those. A file that it reads must be a `File` argument. A
    step should take from a tenth of a second to a minute.
    """
    scope = current_scope()
    cluster, folder = (scope.scheduler.cluster, scope.scheduler.checkpoints) if scope else (None, None)
    return _results(function, calls, cluster, folder)


def _results(
    function: Callable[..., T],
    calls: Iterable[tuple[Any, ...]],
    cluster: "Cluster | None",
    folder: checkpoints.Checkpoints | None,
) -> Generator[T, None, None]:
    def recall(arguments: tuple[Any, ...]) -> _Step:
        path = folder.path(function, arguments) if folder else None
        done = checkpoints.load(path) if path else None
        return _Step((), None, done) if isinstance(done, Done) else _Step(arguments, path)

    if cluster is None and folder is None:
        yield from (function(*arguments) for arguments in calls)
        return
    steps = map(recall, calls)
    for step in steps if cluster is None else _on_cluster(cluster, function, steps):
        if step.done is None:
            step.finish(perform(function, step.arguments))
        assert step.done is not None
        for message in step.done.warnings:
            warnings.warn(message, InputWarning, stacklevel=2)
        yield step.done.value


def _on_cluster(cluster: "Cluster", function: Callable[..., Any], steps: Iterator[_Step]) -> Iterator[_Step]:
    """The steps, finished. A result is fetched at once, so that a worker's death can't take it along."""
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
                if step.done is None:
                    running[cluster.submit(perform, function, step.arguments)] = step
            if not window:
                return
            if window[0].error is not None:
                raise window[0].error
            for future in cluster.finished(running, patience=0 if window[0].done else 1):
                step = running.pop(future)
                try:
                    done = cluster.result(future)
                except Exception as error:  # raised in its turn, so that it is the error that a serial run gives
                    step.error, failed = error, True
                else:
                    step.finish(done)
            if window[0].done is not None:
                yield window.popleft()
    finally:
        cluster.cancel(running)
