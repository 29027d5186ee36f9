"""The arrays that every kernel takes. All values are float64 natural logarithms, unless they are called linear."""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3

TILE = 4
"""How many states a kernel with one sequence in each lane advances together."""

PADDING = 128
"""How many elements past its end a table of emissions may be read."""


class Chain(NamedTuple):
    """States are padded to whole tiles with ones that can't be reached."""

    states: int
    start: Array1[np.float64]
    tiles: Array3[np.float64]  # [j // width, i, j % width] is the step from i to j


class Sequences(NamedTuple):
    """At step t of sequence s, state j emits with table[observed[first[s] + t] * states + j]."""

    table: Array1[np.float64]
    observed: Array1[np.int64]
    first: Array1[np.int64]
    length: Array1[np.int64]  # at least 1, and the longest first


def in_lanes(sequences: Sequences, item: int) -> tuple[ln.Vector, ln.Vector, ln.Vector]:
    """Which lanes of an item hold a sequence, and their `first` and `length`, which are 0 in the others."""
    held = ln.iota(np.int64) < len(sequences.first) - item * ln.count()
    return held, ln.load(sequences.first, item * ln.count(), held), ln.load(sequences.length, item * ln.count(), held)


@ln.kernel()
def take_logs(row: int, linear: Array2[np.float64], logs: Array2[np.float64]) -> None:
    """With the C library's rounding, as in hmmlearn: between paths of equal probability, the last bit decides."""
    for column in range(linear.shape[1]):
        logs[row, column] = math.log(linear[row, column])
