"""Seats subsequences of targets in the quads of vectors, and cuts the vectors into steps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.protein.pipeline.kernels.layout import Batches

_LEAST_WORK = 30_000
_MOST_WORK = 2_000_000
"""Vectors of cells in a step: about 0.1 to 10 ms for each pass over them."""

_ROW_OVERHEAD = 24  # a row counts as this many more vectors, for its own time and for the memory of its trail


class Subsequences(NamedTuple):
    """Whole targets, regions or envelopes, each with its model."""

    model: NDArray[np.int32]
    start: NDArray[np.int32]
    length: NDArray[np.int32]
    target_length: NDArray[np.int32]


def assign_slots(subsequences: Subsequences, chosen: NDArray[Any], lanes: int) -> NDArray[np.int32]:
    """(vectors, quads): the numbers of the chosen subsequences, and -1 where none is left.

    A vector takes as long as its longest stretch, so each model's are taken in order of length.
    """
    order = chosen[np.lexsort((-subsequences.length[chosen], subsequences.model[chosen]))]
    models = subsequences.model[order]
    quad = (np.arange(len(order)) - np.searchsorted(models, models)) % (lanes // 4)
    seats = np.full((np.count_nonzero(quad == 0), lanes // 4), -1, np.int32)
    seats[np.cumsum(quad == 0) - 1, quad] = order
    return seats


def batches_of(subsequences: Subsequences, seats: NDArray[np.int32]) -> Batches:
    """`first_row` has one more entry, for the end."""
    member = seats.repeat(4, axis=1)
    length = np.where(member < 0, np.int32(0), subsequences.length[member])
    first_row = ragged.offsets(length[:, 0] + 1)
    return Batches(
        subsequences.model[seats[:, 0]],
        first_row,
        member,
        subsequences.start[member],
        length,
        subsequences.target_length[member],
    )


def work_of(subsequences: Subsequences, seats: NDArray[np.int32], depths: NDArray[np.int64]) -> NDArray[np.int64]:
    longest = seats[:, 0]
    return (depths[subsequences.model[longest]] + _ROW_OVERHEAD) * (subsequences.length[longest] + 1)


def steps_of(
    seats: NDArray[np.int32], work: NDArray[np.int64], threads: int, scale: int = 1
) -> Iterator[NDArray[np.int32]]:
    """Runs of vectors, enough of them to keep the threads busy. `scale` makes the largest step larger."""
    done = ragged.offsets(work)
    share = done[-1] if threads == 1 else done[-1] // (6 * threads)
    size = min(max(share, _LEAST_WORK), _MOST_WORK * scale)
    if len(seats):
        yield from np.split(seats, np.flatnonzero(np.diff(done[:-1] // size)) + 1)
