"""Packs subsequences four lanes wide, so that one vector scores several targets, and cuts the batches into steps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.flow.granularity import STEP_THREAD_SECONDS, useful_threads
from biolanes.protein.pipeline.kernels.layout import STRIPES, Batches

_LEAST_WORK = 30_000
_MOST_WORK = 2_000_000
"""The vectors of cells in one step. A pass over them takes about 0.1 to 10 ms."""

_ROW_OVERHEAD = 24  # A row counts as this many more vectors, for the time and the memory of its special states.
_STEPS_PER_THREAD = 6
_SECONDS_PER_VECTOR = 5e-9

Slots = NDArray[np.int32]
"""(batches, quads): the number of the subsequence in each quad of each vector, or -1 in a quad that is not used."""


class Subsequences(NamedTuple):
    """Whole targets, regions or envelopes, each with its model."""

    model: NDArray[np.int32]
    start: NDArray[np.int32]  # in the block's residues
    length: NDArray[np.int32]
    target_length: NDArray[np.int32]


def assign_slots(subsequences: Subsequences, chosen: NDArray[Any], lanes: int) -> Slots:
    """Put the chosen subsequences into batches of one model each, for vectors of so many lanes.

    A batch takes as long as its longest subsequence, so each model's are taken in order of length, longest first.
    """
    quads = lanes // STRIPES
    order = chosen[np.lexsort((-subsequences.length[chosen], subsequences.model[chosen]))]
    models = subsequences.model[order]
    quad = (np.arange(len(order)) - np.searchsorted(models, models)) % quads
    slots = np.full((np.count_nonzero(quad == 0), quads), -1, np.int32)
    slots[np.cumsum(quad == 0) - 1, quad] = order
    return slots


def batches_of(subsequences: Subsequences, slots: Slots) -> Batches:
    """The tables that the kernels read."""
    member = slots.repeat(STRIPES, axis=1)
    length = np.where(member < 0, np.int32(0), subsequences.length[member])
    return Batches(
        model=subsequences.model[slots[:, 0]],
        first_row=ragged.offsets(length[:, 0] + 1),
        member=member,
        start=subsequences.start[member],
        length=length,
        target_length=subsequences.target_length[member],
    )


def work_of(subsequences: Subsequences, slots: Slots, Q: NDArray[np.int64]) -> NDArray[np.int64]:
    """The cost of each batch, in vectors of cells. `Q` has an entry for each model."""
    longest = slots[:, 0]
    return (Q[subsequences.model[longest]] + _ROW_OVERHEAD) * (subsequences.length[longest] + 1)


def step_count(seconds: float, threads: int, per_thread: int) -> int:
    """How many steps to cut a stage into. Past the threads that it is worth, more threads do not make more steps."""
    useful = useful_threads(seconds, STEP_THREAD_SECONDS)
    return 1 if threads == 1 else min(per_thread * threads, 2 * useful)


def steps_of(slots: Slots, work: NDArray[np.int64], threads: int, scale: int = 1) -> Iterator[Slots]:
    """Runs of batches, enough of them to keep the threads busy. `scale` multiplies the size of the largest step."""
    done = ragged.offsets(work)
    share = done[-1] // step_count(done[-1] * _SECONDS_PER_VECTOR, threads, _STEPS_PER_THREAD)
    size = min(max(share, _LEAST_WORK), _MOST_WORK * scale)
    if len(slots):
        yield from np.split(slots, np.flatnonzero(np.diff(done[:-1] // size)) + 1)
