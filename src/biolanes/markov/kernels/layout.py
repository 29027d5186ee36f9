"""The arrays that the kernels share. A probability is a float64."""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3

PADDING = 128
"""The spare elements behind a flat table of states, so that a whole vector or tile can be loaded from its last row."""

LOWEST = -1e308
"""Stands for minus infinity where it is subtracted, which would give NaN."""


class Sequences(NamedTuple):
    """Sequences of observations, and how likely each state is to emit them.

    Step t of sequence s has the symbol `symbols[first[s] + t]`. Where the caller gave log-likelihoods in place of
    symbols, each step has a symbol of its own.
    """

    emissions: Array1[np.float64]  # (symbols, states), flattened, and then PADDING
    symbols: Array1[np.int64]
    first: Array1[np.int64]
    length: Array1[np.int64]  # at least 1, and the longest first


class Edges(NamedTuple):
    """The transitions that exist, into each state or out of it, for a vector of states at a time.

    The slots of vector v are `first[v]:first[v + 1]`, in the order of the other states. A spare slot has probability 0.
    """

    first: Array1[np.int64]
    others: Array2[np.int32]  # (slots, lanes): the state at the other end
    weights: Array3[np.float64]  # (1, slots, lanes); or, if they vary, with a matrix for each step but the last


def weights_after(edges: Edges, t: int) -> Array2[np.float64]:
    """The weights that lead from step t to the next."""
    return edges.weights[min(t, len(edges.weights) - 1)]


def emissions_of(sequences: Sequences, symbol: int, states: int) -> Array1[np.float64]:
    """Each state's emission of a symbol. A load may run past the last state, into the following rows."""
    return sequences.emissions[symbol * states :]


@ln.kernel()
def take_logs(row: int, linear: Array2[np.float64], logs: Array2[np.float64]) -> None:
    """Natural logarithms with the C library's rounding, as in hmmlearn: the last bit decides between equal paths."""
    for column in range(linear.shape[1]):
        logs[row, column] = math.log(linear[row, column])
