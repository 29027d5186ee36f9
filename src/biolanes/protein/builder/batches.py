"""Cuts alignments or sequences into batches, whose models are built and calibrated together, and shares those out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from biolanes import flow
from biolanes.protein.records import Model

T = TypeVar("T")

SECONDS_PER_COLUMN = 2e-5
"""About how long one core takes to build and calibrate a node."""

_BATCH_COLUMNS = 2000
_LEAST_COLUMNS = 100  # a shorter model counts as this long, because calibration keeps 0.6 MB for each model
SECONDS_PER_BATCH = SECONDS_PER_COLUMN * _BATCH_COLUMNS


def build_in_batches(
    sources: Sequence[T], build: Callable[[list[T]], list[Model]], columns: Callable[[T], int]
) -> list[Model]:
    """A model of each source, in order. `build` makes those of one batch, and may run in a worker process."""

    def build_some(numbers: list[int]) -> list[Model]:
        return build([sources[number] for number in numbers])

    # The workers inherit the sources, so only their numbers are sent.
    steps = list(calibration_batches(range(len(sources)), lambda number: columns(sources[number])))
    if len(steps) == 1:
        return build_some(steps[0])
    with flow.Processes(build_some, seconds=SECONDS_PER_COLUMN * sum(map(columns, sources))) as workers:
        return list(chain.from_iterable(workers.map(build_some, steps)))


def calibration_batches(items: Iterable[T], columns: Callable[[T], int]) -> Iterator[list[T]]:
    """Group alignments or sequences into the batches whose models are built and calibrated together."""
    return runs_of(items, lambda item: max(columns(item), _LEAST_COLUMNS), _BATCH_COLUMNS)


def runs_of(items: Iterable[T], size: Callable[[T], int], enough: int) -> Iterator[list[T]]:
    """Cut the items into consecutive runs. Each ends with the item that brings its total size to `enough`."""
    run: list[T] = []
    total = 0
    for item in items:
        run.append(item)
        if (total := total + size(item)) >= enough:
            yield run
            run = []
            total = 0
    if run:
        yield run
