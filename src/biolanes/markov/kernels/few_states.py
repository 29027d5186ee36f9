"""The recurrences of `forward_backward` with one sequence in each lane, for models whose states would leave lanes idle.

Alpha is multiplied by a power of two, which is exact, whenever it has shrunk far.
A sequence in which a state falls far behind is given up, and left to `forward_backward`.
"""

import math

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work3
from biolanes.lanes import matrices as mx
from biolanes.markov.kernels.forward_backward import SAFE, Results
from biolanes.markov.kernels.layout import Sequences

MOST_STATES = 4
_MOST_TRANSITIONS = MOST_STATES**2
_RESCALE_BELOW = 2.0**-64
_LOG_2 = math.log(2)


def _emissions_at(sequences: Sequences, states: int, step: ln.Vector, emitted: ln.Vector) -> None:
    """`emitted` are registers, one for each state."""
    found = ln.gather_rows(sequences.emissions, ln.gather_rows(sequences.symbols, step, 1)[0] * states, MOST_STATES)
    for j in ln.unrolled(0, states):
        emitted[j] = found[j]


def _backward(
    states: int,
    transitions: Array2[np.float64],
    length: ln.Vector,
    trusted: ln.Vector,
    last_inverse: ln.Vector,
    lattice: Array3[np.float64],
    counts: ln.Vector,
) -> None:
    """Turns each step's alpha in the lattice into its posteriors, and adds to the registers of transition `counts`.

    Given the next state, the present one is independent of all later steps. So the posterior of the transition from i
    to j is alpha(t, i) transition(i, j) / reached(t + 1, j) times the posterior of j, and no emission is needed.
    `last_inverse` is 1 over the sum of the last step's alpha.
    """
    posterior = ln.registers(np.float64, states)
    alpha = ln.registers(np.float64, states)
    share = ln.registers(np.float64, states)
    for j in ln.unrolled(0, states):
        posterior[j] = ln.splat(0, np.float64)
    for t in range(ln.largest(length) - 1, -1, -1):
        continues = trusted & (length > t + 1)
        for i in ln.unrolled(0, states):
            alpha[i] = ln.select(trusted & (length > t), ln.load(lattice, (t, i)), 1.0)
        for j in ln.unrolled(0, states):
            reached = alpha[0] * transitions[0, j]
            for i in ln.unrolled(1, states):
                reached = ln.fma(alpha[i], transitions[i, j], reached)
            share[j] = ln.select(continues, posterior[j] * (1.0 / reached), 0.0)  # so no step waits for a division
        total = ln.splat(0, np.float64)
        for i in ln.unrolled(0, states):
            posterior[i] = ln.select(continues, 0.0, alpha[i] * last_inverse)
            for j in ln.unrolled(0, states):
                pair = alpha[i] * transitions[i, j] * share[j]
                counts[i * states + j] += pair
                posterior[i] += pair
            total += posterior[i]
        inverse = 1.0 / total
        for i in ln.unrolled(0, states):
            ln.store(lattice, (t, i), posterior[i] * inverse)


def _hand_out(
    states: int, sequences: Sequences, sequence: int, lane: int, lattice: Array3[np.float64], item: int, out: Results
) -> None:
    """Copies one lane's posteriors from the lattice, and adds them to the counts of its start and its symbols."""
    first = sequences.first[sequence]
    length = sequences.length[sequence]
    for t in ln.rolled(0, length if len(out.posteriors) else 0):
        for i in ln.unrolled(0, states):
            out.posteriors[first + t, i] = lattice[t, i, lane]
    if len(out.counts):
        counts = out.counts[item, 0]
        for i in ln.unrolled(0, states):
            counts[states, i] += lattice[0, i, lane]
        for t in ln.rolled(0, length if len(counts) > states + 1 else 0):
            for i in ln.unrolled(0, states):
                counts[states + 1 + sequences.symbols[first + t], i] += lattice[t, i, lane]


@ln.kernel(lanes=np.float64, unroll=2, cpu_only=True, flush_to_zero=True, constants={"states": (2, 3, MOST_STATES)})
def across_sequences(
    item: int,
    states: int,
    items: int,
    start: Array1[np.float64],
    transitions: Array2[np.float64],
    sequences: Sequences,
    lattice: Work3[np.float64],
    out: Results,
) -> None:
    """An item takes every `items`-th vector of sequences. `lattice` is (steps, states, lanes), or empty for Forward.

    The counts are one tile. A sequence that is given up gets a log-likelihood of NaN, and adds nothing.
    """
    alpha = ln.registers(np.float64, states)
    reached = ln.registers(np.float64, states)
    counts = ln.registers(np.float64, _MOST_TRANSITIONS)
    for base in range(item * ln.count(), len(sequences.first), items * ln.count()):
        occupied = ln.iota(np.int64) < len(sequences.first) - base
        first = ln.load(sequences.first, base, occupied)
        length = ln.load(sequences.length, base, occupied)
        exponent = ln.splat(0, np.float64)
        last_total = ln.splat(1, np.float64)
        trusted = occupied
        for j in ln.unrolled(0, states):
            reached[j] = ln.splat(start[j], np.float64)
        for t in range(ln.largest(length)):
            is_over = length <= t
            _emissions_at(sequences, states, ln.select(is_over, first, first + t), alpha)
            total = ln.splat(0, np.float64)
            for j in ln.unrolled(0, states):
                alpha[j] *= reached[j]
                total += alpha[j]
            least = total
            if ln.any_of(total < _RESCALE_BELOW):
                own = mx.exponent_of(total)
                exponent += ln.select(is_over, 0.0, own)
                total = total * mx.two_to(-own)
                for j in ln.unrolled(0, states):
                    alpha[j] *= mx.two_to(-own)
            last_total = ln.select(is_over, last_total, total)
            for j in ln.unrolled(0, states):
                onward = alpha[0] * transitions[0, j]
                for i in ln.unrolled(1, states):
                    onward = ln.fma(alpha[i], transitions[i, j], onward)
                reached[j] = onward
                least = ln.minimum(onward, least)
                if len(lattice):
                    ln.store(lattice, (t, j), alpha[j])
            trusted &= is_over | (least > SAFE)
            if not ln.any_of(trusted):
                break
        own = mx.exponent_of(last_total)  # so that the rounding doesn't depend on when the other lanes were rescaled
        log_p = (exponent + own) * _LOG_2 + ln.log(last_total * mx.two_to(-own))
        ln.store(out.log_p, base, ln.select(trusted, log_p, math.nan), occupied)
        if len(lattice) and ln.any_of(trusted):
            for event in ln.unrolled(0, states * states):
                counts[event] = ln.splat(0, np.float64)
            _backward(states, transitions, length, trusted, 1.0 / last_total, lattice, counts)
            for event in ln.unrolled(0, states * states):
                if len(out.counts):
                    out.counts[item, 0, event % states, event // states] += ln.total(counts[event])
            for lane in range(min(ln.count(), len(sequences.first) - base)):
                if not math.isnan(out.log_p[base + lane]):
                    _hand_out(states, sequences, base + lane, lane, lattice, item, out)


one_by_one = across_sequences.with_lanes(1)
