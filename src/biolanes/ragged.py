"""Ragged arrays: runs of different lengths that lie end to end in one array, with a table of their offsets."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray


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
