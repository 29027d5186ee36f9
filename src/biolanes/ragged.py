"""Ragged arrays: runs of different lengths that lie end to end in one array, with a table of their offsets."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Record = TypeVar("Record", bound=tuple[Any, ...])


def offsets(lengths: Any) -> NDArray[np.int64]:
    """Where each run starts, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:], dtype=np.int64)
    return starts


def ranges(starts: NDArray[Any], stops: NDArray[Any]) -> NDArray[np.int64]:
    """The integers of several half-open ranges, one range after another."""
    lengths = stops - starts
    places = offsets(lengths)
    return np.arange(places[-1]) + np.repeat(starts - places[:-1], lengths)


def equal_runs(sizes: NDArray[Any], count: float) -> list[slice]:
    """Cut the items into about `count` slices, whose sizes have about the same sum. None is empty."""
    if count <= 1 or not len(sizes):
        return [slice(0, len(sizes))] if len(sizes) else []
    before = offsets(sizes)
    cuts = np.flatnonzero(np.diff(before[:-1] // (before[-1] / count))) + 1
    return [slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(sizes)])]


def concatenate(records: Sequence[Record]) -> Record:
    """Join NamedTuples of one type, field by field. A field is an array, a list or another such NamedTuple.

    There must be at least one record. If there is only one, it is returned as it is, and not copied.
    """
    if len(records) == 1:
        return records[0]
    return type(records[0])(*map(_concatenate_field, zip(*records, strict=True)))


def _concatenate_field(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], tuple):
        return concatenate(parts)
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return np.concatenate(parts)
