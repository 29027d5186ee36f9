"""The scaled Forward and Backward algorithms (Rabiner 1989, Proc. IEEE 77:257), with one state in each lane.

    alpha(0, j) = start(j) emission(0, j)
    alpha(t, j) = (sum over i of alpha(t - 1, i) transition(i, j)) emission(t, j)
    beta(t, i)  = sum over j of transition(i, j) emission(t + 1, j) beta(t + 1, j)

Alpha is rescaled whenever it has shrunk or grown far, and beta by the same factors, so that their product is the
posterior probability. A state that falls far behind underflows, and yet it may be the only one that fits what comes
later. Where that may have happened, Forward runs again with more added to every state than an underflow can take away.
The two runs bound the true likelihood. If they differ, the caller runs the same recurrences in log space, which the
constant `log_space` compiles in.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Array4, Work1, Work2
from biolanes.markov.kernels.layout import LOWEST, PADDING, Edges, Sequences, emissions_of, weights_after

PARTIAL_SUMS = 4
"""A sum over the states is split into this many independent ones. The states are padded to a multiple of it."""

SAFE = 2.0**-400
"""Whatever has underflowed is negligible beside a value above this."""

_RESCALE_BELOW = 2.0**-128  # the likeliest state's alpha is kept between these two
_RESCALE_ABOVE = 2.0**8
_LOG_RESCALE_BELOW = math.log(_RESCALE_BELOW)
_UNDERFLOW_BOUND = 2.0**-960  # more than an underflow can take from a state in one step
_STEPS_AHEAD = 8  # a store that misses the cache would hold up those of the counts behind it
_ROUNDING = 1e-15  # the relative error of one step
_NEGLIGIBLE = -40.0  # the logarithm of a share that changes no bit of a sum


class TiledModel(NamedTuple):
    """Probabilities or their logarithms, padded to whole vectors with states that can't be reached.

    The transitions are either dense or `Edges`. The other form is empty.
    """

    states: int
    width: int  # the most transitions that a state has
    start: Array2[np.float64]  # (tiles, lanes)
    into: Array3[np.float64]  # [j // lanes, i, j % lanes] is the transition from i to j
    out_of: Array3[np.float64]  # [i // lanes, j, i % lanes] is the same transition
    edges_into: Edges
    edges_out_of: Edges


class Results(NamedTuple):
    """The kernel's outputs. One that is not wanted has no rows.

    The expected counts are added to. A state's events are its `width` transitions, then being the first state, then its
    emission of each symbol.
    """

    log_p: Array1[np.float64]  # NaN where the sequence needs log space
    posteriors: Array2[np.float64]  # (the steps of all sequences, states)
    counts: Array4[np.float64]  # (items, tiles, events, lanes)


class Workspace(NamedTuple):
    """What `forward_backward` needs for one sequence."""

    rows: Work2[np.float64]  # two rows of padded states, which take turns to hold the current step
    posterior: Work1[np.float64]  # the current step's, before it is normalised
    alphas: Work1[np.float64]  # (steps, states), flattened, and then PADDING
    factors: Work1[np.float64]  # by which each step was rescaled

    @classmethod
    def sized(cls, model: TiledModel, kept_steps: int) -> Self:
        """`kept_steps` is the longest sequence's length if Backward is to run, and otherwise 0."""
        return cls(
            rows=ln.work(2, model.start.size),
            posterior=ln.work(model.start.size),
            alphas=ln.work(kept_steps * model.states + PADDING if kept_steps else 0),
            factors=ln.work(kept_steps),
        )


def _times(log_space: int, x: ln.Vector, y: ln.Vector) -> ln.Vector:
    return x + y if log_space else x * y


def _linear(log_space: int, x: ln.Vector) -> ln.Vector:
    return ln.exp(x) if log_space else x


def _log_sum_of_products(tile: Array2[np.float64], row: Array1[np.float64], states: int) -> ln.Vector:
    """`_sum_of_products` in log space. Often one term outweighs all the others, and then no exponential is needed."""
    largest = ln.splat(LOWEST, np.float64)
    second = ln.splat(-math.inf, np.float64)
    for i in range(states):
        term = ln.load(tile, i) + row[i]
        second = ln.maximum(ln.minimum(term, largest), second)
        largest = ln.maximum(term, largest)
    if not ln.any_of((second - largest > _NEGLIGIBLE) & (second > LOWEST)):
        return ln.select(largest > LOWEST, largest, -math.inf)
    total = ln.splat(0, np.float64)
    for i in range(states):
        total += ln.exp(ln.load(tile, i) + row[i] - largest)
    return largest + ln.log(total)


def _sum_of_products(log_space: int, tile: Array2[np.float64], row: Array1[np.float64], states: int) -> ln.Vector:
    """The sum over i of row(i) tile(i, lane)."""
    if log_space:
        return _log_sum_of_products(tile, row, states)
    sums = ln.registers(np.float64, PARTIAL_SUMS)
    for part in range(PARTIAL_SUMS):
        sums[part] = ln.load(tile, part) * row[part]
    for i in range(PARTIAL_SUMS, states, PARTIAL_SUMS):
        for part in range(PARTIAL_SUMS):
            sums[part] = ln.fma(ln.load(tile, i + part), row[i + part], sums[part])
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


def _sum_along_edges(log_space: int, edges: Edges, t: int, tile: int, row: Array1[np.float64]) -> ln.Vector:
    """The sum over each lane's edges of their weights after step t, times the row's values at their other ends."""
    weights = weights_after(edges, t)
    largest = ln.splat(LOWEST, np.float64)
    for slot in range(edges.first[tile], edges.first[tile + 1] if log_space else 0):
        largest = ln.maximum(ln.load(weights, slot) + ln.gather(row, ln.load(edges.others, slot)), largest)
    total = ln.splat(0, np.float64)
    for slot in ln.rolled(edges.first[tile], edges.first[tile + 1]):
        term = _times(log_space, ln.load(weights, slot), ln.gather(row, ln.load(edges.others, slot)))
        total += ln.exp(term - largest) if log_space else term
    return largest + ln.log(total) if log_space else total


def _step(
    log_space: int, dense: Array3[np.float64], edges: Edges, t: int, tile: int, row: Array1[np.float64], states: int
) -> ln.Vector:
    """The row times the transitions between steps t and t + 1, for one vector of states."""
    if len(dense):
        return _sum_of_products(log_space, dense[tile], row, states)
    return _sum_along_edges(log_space, edges, t, tile, row)


def _forward(
    log_space: int, model: TiledModel, sequences: Sequences, symbols: Array1[np.int64], added: float, work: Workspace
) -> tuple[float, float, bool]:
    """Runs Forward, with `added` given to every state at every step.

    Returns the sum of the last step's alpha, the logarithm of its scale, and whether underflow was surely harmless.
    """
    states = model.states
    zero = -math.inf if log_space else 0.0
    least_reached = ln.splat(1, np.float64)
    log_scale = 0.0
    safe = True
    for t in range(len(symbols)):
        previous = work.rows[~t & 1]
        row = work.rows[t & 1]
        emissions = emissions_of(sequences, symbols[t], states)
        peak = ln.splat(zero, np.float64)
        for tile in range(len(model.start)):
            j = tile * ln.count()
            if t:
                reached = _step(log_space, model.into, model.edges_into, t - 1, tile, previous, states)
                is_state = ln.iota(np.int64) < states - j
                least_reached = ln.select(is_state, ln.minimum(reached, least_reached), least_reached)
            else:
                reached = ln.load(model.start, tile)
            emitted = ln.load(emissions, j)
            alpha = reached + emitted if log_space else ln.fma(reached, emitted, added)
            ln.store(row, j, alpha)
            if len(work.alphas):
                ln.store(work.alphas, t * states + j, alpha)
            peak = ln.maximum(alpha, peak)
        factor = 0.0 if log_space else 1.0
        lowest_kept = _LOG_RESCALE_BELOW if log_space else _RESCALE_BELOW
        if not ln.any_of(peak > lowest_kept) or ln.any_of(peak > _RESCALE_ABOVE):
            largest = ln.largest(peak)
            if largest == zero:
                return 0.0, 0.0, False
            factor = -largest if log_space else 1 / largest
            safe = safe and largest > SAFE
            log_scale += largest if log_space else ln.log(largest)
            for j in range(0, len(row), ln.count()):
                ln.store(row, j, _times(log_space, ln.load(row, j), factor))
        if len(work.alphas):
            work.factors[t] = factor
        ln.sync()
    total = ln.splat(0, np.float64)
    for j in range(0, states, ln.count()):
        total += _linear(log_space, ln.load(work.rows[~len(symbols) & 1], j))
    ln.sync()
    return ln.total(total), log_scale, safe and ln.smallest(least_reached) > SAFE


def _add(counts: Array2[np.float64], event: int, value: ln.Vector) -> None:
    ln.store(counts, event, ln.load(counts, event) + value)


def _count_transitions(
    log_space: int,
    model: TiledModel,
    t: int,
    tile: int,
    alpha: ln.Vector,
    following: Array1[np.float64],
    counts: Array2[np.float64],
) -> None:
    if len(model.out_of):
        for j in range(model.states):
            onward = _times(log_space, ln.load(model.out_of, (tile, j)), following[j])
            _add(counts, j, _linear(log_space, _times(log_space, alpha, onward)))
        return
    edges = model.edges_out_of
    weights = weights_after(edges, t)
    for slot in range(edges.first[tile], edges.first[tile + 1]):
        onward = _times(log_space, ln.load(weights, slot), ln.gather(following, ln.load(edges.others, slot)))
        _add(counts, slot - edges.first[tile], _linear(log_space, _times(log_space, alpha, onward)))


def _backward(
    log_space: int,
    model: TiledModel,
    sequences: Sequences,
    sequence: int,
    total: float,
    work: Workspace,
    item: int,
    out: Results,
) -> None:
    """Runs Backward, and gives the posteriors and counts. `total` is the sum of the last step's alpha.

    The rows hold emission times beta. A state whose alpha underflowed is left out, or its beta might overflow.
    """
    states = model.states
    zero = -math.inf if log_space else 0.0
    first = sequences.first[sequence]
    last = sequences.length[sequence] - 1
    for t in range(last, -1, -1):
        following = work.rows[~t & 1]
        row = work.rows[t & 1]
        factor = work.factors[t]
        symbol = sequences.symbols[first + t]
        emissions = emissions_of(sequences, symbol, states)
        posterior_sum = ln.splat(0, np.float64)
        for tile in range(len(model.start)):
            i = tile * ln.count()
            alpha = _times(log_space, ln.load(work.alphas, t * states + i), factor)
            alpha = ln.select(ln.iota(np.int64) < states - i, alpha, zero)
            emitted = _times(log_space, ln.load(emissions, i), factor)
            if t == last:
                beta = ln.splat(-ln.log(total) if log_space else 1 / total, np.float64)
            else:
                beta = _step(log_space, model.out_of, model.edges_out_of, t, tile, following, states)
            ln.store(row, i, _times(log_space, ln.select(alpha > zero, emitted, zero), beta))
            posterior = _linear(log_space, _times(log_space, alpha, beta))
            ln.store(work.posterior, i, posterior)
            posterior_sum += posterior
            if len(out.counts):
                counts = out.counts[item, tile]
                if t < last:
                    _count_transitions(log_space, model, t, tile, alpha, following, counts)
                if t == 0:
                    _add(counts, model.width, posterior)
                if len(counts) > model.width + 1:
                    _add(counts, model.width + 1 + symbol, posterior)
        if len(out.posteriors):
            norm = ln.total(posterior_sum)  # differs from 1 by the rounding of all the later steps
            for i in range(0, states, ln.count()):
                ln.prefetch(out.posteriors, (first + t - _STEPS_AHEAD, i))
                is_state = ln.iota(np.int64) < states - i
                ln.store(out.posteriors, (first + t, i), ln.load(work.posterior, i) / norm, is_state)
        ln.sync()


@ln.kernel(lanes=np.float64, flush_to_zero=True, constants={"log_space": (0, 1)})
def forward_backward(
    item: int, log_space: int, items: int, model: TiledModel, sequences: Sequences, work: Workspace, out: Results
) -> None:
    """An item takes every `items`-th sequence. One that the model can't emit gets no posteriors and adds no counts."""
    for sequence in range(item, len(sequences.first), items):
        first = sequences.first[sequence]
        symbols = sequences.symbols[first : first + sequences.length[sequence]]
        total, log_scale, safe = _forward(log_space, model, sequences, symbols, 0.0, work)
        log_p = log_scale + ln.log(total)
        if not (log_space or safe):
            keeping_nothing = Workspace(work.rows, work.posterior, work.alphas[:0], work.factors)
            bound, bound_scale, _ = _forward(log_space, model, sequences, symbols, _UNDERFLOW_BOUND, keeping_nothing)
            if total == 0 or bound_scale + ln.log(bound) - log_p > _ROUNDING * (len(symbols) - log_scale + 100):
                log_p = math.nan
        if len(work.alphas) and log_p > -math.inf:
            _backward(log_space, model, sequences, sequence, total, work, item, out)
        out.log_p[sequence] = log_p
