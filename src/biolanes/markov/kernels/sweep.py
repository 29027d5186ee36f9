"""Forward and Backward, which are one recurrence in two directions, for one sequence in each lane.

    message(0, j) = start(j)
    message(t, j) = log of the sum over i of exp(message(t - 1, i) + emission(t - 1, i) + step(i, j))

With the largest term taken out, the sum is a product of a vector and the linear matrix. A state that only unlikely
states lead to could underflow there, and yet be the only one that fits what comes later. Such a sum is taken again,
term by term, in logarithms.
"""

import math

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work3
from biolanes.markov.kernels.layout import TILE, Chain, Sequences, in_lanes

_MESSAGE, _LOGS, _LINEAR, ROWS = range(4)
_TINY = 1e-280
_LOWEST = -1e308  # can be subtracted from minus infinity


def _log_sum(logs: Array2[np.float64], steps: Array2[np.float64], j: int) -> ln.Vector:
    peak, total = ln.splat(_LOWEST, np.float64), ln.splat(0, np.float64)
    for i in range(len(steps)):
        peak = ln.maximum(ln.load(logs, i) + steps[i, j], peak)
    for i in range(len(steps)):
        if steps[i, j] > -math.inf:
            total += ln.exp(ln.load(logs, i) + steps[i, j] - peak)
    return peak + ln.log(total)


def _emit(states: int, table: Array1[np.float64], at: ln.Vector, rows: Array3[np.float64]) -> ln.Vector:
    """Add the emissions to the message. Returns the largest result, by which the linear row is divided."""
    peak = ln.splat(_LOWEST, np.float64)
    for tile in range(0, states, TILE):
        emitted = ln.gather_rows(table, at + tile, TILE)
        for j in range(TILE):
            value = ln.load(rows, (_MESSAGE, tile + j)) + emitted[j]
            ln.store(rows, (_LOGS, tile + j), value)
            peak = ln.maximum(value, peak)
    for j in range(states):
        ln.store(rows, (_LINEAR, j), ln.exp(ln.load(rows, (_LOGS, j)) - peak))
    return peak


def _advance(
    chain: Chain, linear: Array3[np.float64], peak: ln.Vector, live: ln.Vector, rows: Array3[np.float64]
) -> None:
    totals = ln.registers(np.float64, TILE)
    for tile in range(len(linear)):
        for j in range(TILE):
            totals[j] = ln.splat(0, np.float64)
        for i in range(chain.states):
            for j in range(TILE):
                totals[j] = ln.fma(ln.load(rows, (_LINEAR, i)), linear[tile, i, j], totals[j])
        for j in range(TILE):
            if tile * TILE + j < chain.states:
                ln.store(rows, (_MESSAGE, tile * TILE + j), totals[j])
    for j in range(chain.states):
        total = ln.load(rows, (_MESSAGE, j))
        message = peak + ln.log(total)
        if ln.any_of(live & (total < _TINY)):
            message = ln.select(total < _TINY, _log_sum(rows[_LOGS], chain.tiles[j // TILE], j % TILE), message)
        ln.store(rows, (_MESSAGE, j), message)


@ln.kernel(lanes=np.float64, flush_to_zero=True)
def sweep(
    item: int,
    chain: Chain,
    linear: Array3[np.float64],
    sequences: Sequences,
    direction: int,
    rows: Work3[np.float64],
    messages: Array2[np.float64],
    log_p: Array1[np.float64],
) -> None:
    """log_p is the log of the sum of exp(message + emission) at the last step. `direction` is 1 or -1.

    `rows` is (ROWS, padded states, lanes). `messages` is (states, all steps), or has no rows if they are not wanted.
    """
    held, first, length = in_lanes(sequences, item)
    place = first if direction > 0 else ln.maximum(first + length - 1, 0)
    for j in range(len(chain.start)):
        ln.store(rows, (_MESSAGE, j), chain.start[j])
    for t in range(sequences.length[item * ln.count()]):
        for j in range(len(messages)):
            ln.scatter(messages[j], place, ln.load(rows, (_MESSAGE, j)), length > t)
        peak = _emit(
            chain.states, sequences.table, ln.gather_rows(sequences.observed, place, 1)[0] * chain.states, rows
        )
        if ln.any_of(length == t + 1):
            total = ln.splat(0, np.float64)
            for j in range(chain.states):
                total += ln.load(rows, (_LINEAR, j))
            ln.store(log_p, item * ln.count(), peak + ln.log(total), held & (length == t + 1))
        live = length > t + 1
        _advance(chain, linear, peak, live, rows)
        place = ln.select(live, place + direction, place)
