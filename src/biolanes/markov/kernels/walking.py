"""Draws from a table of distributions, each of which is a run of cumulative probabilities."""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2


class Choices(NamedTuple):
    """Row i can give `outcomes[first[i]:first[i + 1]]`. There is a table for each step, or one for all."""

    first: Array1[np.int64]
    outcomes: Array1[np.int64]
    cumulative: Array2[np.float64]  # (tables, outcomes), summed within each row


def _drawn(choices: Choices, table: int, row: int, uniform: float) -> int:
    cumulative = choices.cumulative[min(table, len(choices.cumulative) - 1)]
    low = choices.first[row]
    high = choices.first[row + 1] - 1
    level = uniform * cumulative[high]
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] > level:
            high = middle
        else:
            low = middle + 1
    return choices.outcomes[low]


@ln.kernel()
def walk(
    sequence: int,
    start: Choices,
    transitions: Choices,
    starts: Array1[np.int64],
    uniforms: Array1[np.float64],
    states: Array1[np.int32],
) -> None:
    """Draws the states of one sequence, whose steps are `starts[sequence]:starts[sequence + 1]`."""
    first = starts[sequence]
    for at in range(first, starts[sequence + 1]):
        if at == first:
            states[at] = _drawn(start, 0, 0, uniforms[at])
        else:
            states[at] = _drawn(transitions, at - first - 1, states[at - 1], uniforms[at])


@ln.kernel()
def choose(
    at: int, choices: Choices, rows: Array1[np.int32], uniforms: Array1[np.float64], out: Array1[np.int64]
) -> None:
    """Draws one outcome from row `rows[at]` of the first table."""
    out[at] = _drawn(choices, 0, rows[at], uniforms[at])
