"""Forward and Backward, with one state in each lane.

    past(0, j)   = start(j) emission(0, j)
    past(t, j)   = (sum over i of past(t - 1, i) step(i, j)) emission(t, j)
    future(t, i) = sum over j of step(i, j) emission(t + 1, j) future(t + 1, j)

`past` is rescaled whenever it has shrunk or grown far, and `future` by the same factors, so that their product is the
posterior. A state that falls far behind underflows, and yet may be the only one that fits what comes later. So where
that may have happened, Forward runs again with more added to every state than an underflow can take. The two runs
bound the truth. If they differ, the sequence is left to the same recurrences in logarithms, which `logs` compiles in.
"""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array4, Work1, Work2
from biolanes.markov.kernels.layout import Sequences

PARTS = 4
"""Into how many a sum over the states is split. The states are padded to a multiple."""

ROWS = 3
"""Of workspace: two that take turns, and one for the posteriors."""

_LOW, _HIGH = 2.0**-128, 2.0**8  # the range in which the likeliest state is kept
_LOG_LOW = math.log(_LOW)
_SAFE = 2.0**-400  # beside a value above this, what has underflowed is nothing
_LEAK = 2.0**-960
_ROUNDING = 1e-15  # of one step
_LOWEST = -1e308  # can be subtracted from minus infinity
_NEGLIGIBLE = -40.0  # the logarithm of a share that changes no bit of a sum


class Matrices(NamedTuple):
    """Probabilities or their logarithms, padded to whole vectors with states that can't be reached."""

    states: int
    # The step from i to j is both [0, j // lanes, i, j % lanes] and [1, i // lanes, j, i % lanes]. After the padded
    # states comes one more i, from which every sequence starts.
    steps: Array4[np.float64]
    offsets: Array1[np.float64]  # for each row of the emissions, the logarithm of what it was divided by


class Results(NamedTuple):
    """What is not wanted has no rows. The counts are added to."""

    log_p: Array1[np.float64]  # NaN where logarithms are needed
    posteriors: Array2[np.float64]  # (all steps, states)
    counts: Array4[np.float64]  # (items, tiles, events, lanes). A state's events: each step, the start, each emission


class Work(NamedTuple):
    rows: Work2[np.float64]  # (ROWS, padded states)
    pasts: Work1[np.float64]  # for each step its states, then PADDING; empty if only log_p is wanted
    factors: Work1[np.float64]  # by which each step was rescaled


def _times(logs: int, x: ln.Vector, y: ln.Vector) -> ln.Vector:
    return x + y if logs else x * y


def _linear(logs: int, x: ln.Vector) -> ln.Vector:
    return ln.exp(x) if logs else x


def _log_product(tile: Array2[np.float64], row: Array1[np.float64], states: int) -> ln.Vector:
    peak = ln.splat(_LOWEST, np.float64)
    second = ln.splat(-math.inf, np.float64)
    total = ln.splat(0, np.float64)
    for i in range(states):
        term = ln.load(tile, i) + row[i]
        peak, second = ln.maximum(term, peak), ln.maximum(ln.minimum(term, peak), second)
    if not ln.any_of((second - peak > _NEGLIGIBLE) & (second > _LOWEST)):
        return ln.select(peak > _LOWEST, peak, -math.inf)
    for i in range(states):
        total += ln.exp(ln.load(tile, i) + row[i] - peak)
    return peak + ln.log(total)


def _product(logs: int, tile: Array2[np.float64], row: Array1[np.float64], states: int) -> ln.Vector:
    """The sum over i of row(i) tile(i, lane), in `PARTS` parts that don't wait for each other."""
    if logs:
        return _log_product(tile, row, states)
    parts = ln.registers(np.float64, PARTS)
    for part in range(PARTS):
        parts[part] = ln.load(tile, part) * row[part]
    for i in range(PARTS, states, PARTS):
        for part in range(PARTS):
            parts[part] = ln.fma(ln.load(tile, i + part), row[i + part], parts[part])
    return (parts[0] + parts[1]) + (parts[2] + parts[3])


def _forward(
    logs: int, model: Matrices, table: Array1[np.float64], observed: Array1[np.int64], leak: float, work: Work
) -> tuple[float, float, bool]:
    """The sum of the last step's `past`, the logarithm of its scale, and whether nothing that counts underflowed."""
    states = model.states
    nothing = -math.inf if logs else 0.0
    least = ln.splat(1, np.float64)
    scale = 0.0
    safe = True
    for t in range(len(observed)):
        before = work.rows[~t & 1]
        row = work.rows[t & 1]
        peak = ln.splat(nothing, np.float64)
        for tile in range(model.steps.shape[1]):
            j = tile * ln.count()
            if t:
                reached = _product(logs, model.steps[0, tile], before, states)
                least = ln.select(ln.iota(np.int64) < states - j, ln.minimum(reached, least), least)
            else:
                reached = ln.load(model.steps, (0, tile, len(row)))
            emitted = ln.load(table, observed[t] * states + j)
            past = reached + emitted if logs else ln.fma(reached, emitted, leak)
            ln.store(row, j, past)
            if len(work.pasts):
                ln.store(work.pasts, t * states + j, past)
            peak = ln.maximum(past, peak)
        factor = 0.0 if logs else 1.0
        if not ln.any_of(peak > (_LOG_LOW if logs else _LOW)) or ln.any_of(peak > _HIGH):
            top = ln.largest(peak)
            if top == nothing:
                return 0.0, 0.0, False
            factor = -top if logs else 1 / top
            safe = safe and top > _SAFE
            scale += top if logs else ln.log(top)
            for j in range(0, len(row), ln.count()):
                ln.store(row, j, _times(logs, ln.load(row, j), factor))
        if len(work.pasts):
            work.factors[t] = factor
        ln.sync()
    total = ln.splat(0, np.float64)
    for j in range(0, states, ln.count()):
        total += _linear(logs, ln.load(work.rows[~len(observed) & 1], j))
    ln.sync()
    return ln.total(total), scale, safe and ln.smallest(least) > _SAFE


def _add(counts: Array2[np.float64], event: int, value: ln.Vector) -> None:
    ln.store(counts, event, ln.load(counts, event) + value)


def _backward(
    logs: int, model: Matrices, sequences: Sequences, number: int, total: float, work: Work, item: int, out: Results
) -> None:
    """The rows hold emission times future. A state whose past underflowed is left out, or its future might overflow."""
    states = model.states
    nothing = -math.inf if logs else 0.0
    first = sequences.first[number]
    last = sequences.length[number] - 1
    for t in range(last, -1, -1):
        after = work.rows[~t & 1]
        row = work.rows[t & 1]
        factor = work.factors[t]
        symbol = sequences.observed[first + t]
        whole = ln.splat(0, np.float64)
        for tile in range(model.steps.shape[1]):
            j = tile * ln.count()
            steps = model.steps[1, tile]
            past = _times(logs, ln.load(work.pasts, t * states + j), factor)
            past = ln.select(ln.iota(np.int64) < states - j, past, nothing)
            emitted = _times(logs, ln.load(sequences.table, symbol * states + j), factor)
            if t == last:
                future = ln.splat(-ln.log(total) if logs else 1 / total, np.float64)
            else:
                future = _product(logs, steps, after, states)
            ln.store(row, j, _times(logs, ln.select(past > nothing, emitted, nothing), future))
            posterior = _linear(logs, _times(logs, past, future))
            ln.store(work.rows[2], j, posterior)
            whole += posterior
            if len(out.counts):
                counts = out.counts[item, tile]
                for to in range(states if t < last else 0):
                    _add(counts, to, _linear(logs, _times(logs, past, _times(logs, ln.load(steps, to), after[to]))))
                if t == 0:
                    _add(counts, states, posterior)
                if len(counts) > states + 1:
                    _add(counts, states + 1 + symbol, posterior)
        if len(out.posteriors):
            one = ln.total(whole)  # but for the rounding of all the later steps
            for j in range(0, states, ln.count()):
                ln.store(out.posteriors, (first + t, j), ln.load(work.rows[2], j) / one, ln.iota(np.int64) < states - j)
        ln.sync()


@ln.kernel(lanes=np.float64, flush_to_zero=True, constants={"logs": (0, 1)})
def sweep(item: int, logs: int, items: int, model: Matrices, sequences: Sequences, work: Work, out: Results) -> None:
    """An item is every `items`-th sequence. A sequence that can't be emitted gets no posteriors and adds no counts."""
    for number in range(item, len(sequences.first), items):
        observed = sequences.observed[sequences.first[number] : sequences.first[number] + sequences.length[number]]
        total, scale, safe = _forward(logs, model, sequences.table, observed, 0.0, work)
        log_p = scale + ln.log(total)
        if not (logs or safe):
            unkept = Work(work.rows, work.pasts[:0], work.factors)
            most, its_scale, _ = _forward(logs, model, sequences.table, observed, _LEAK, unkept)
            if total == 0 or its_scale + ln.log(most) - log_p > _ROUNDING * (len(observed) - scale + 100):
                log_p = math.nan
        if len(work.pasts) and log_p > -math.inf:
            _backward(logs, model, sequences, number, total, work, item, out)
        for t in range(len(observed) if len(model.offsets) else 0):
            log_p += model.offsets[observed[t]]
        out.log_p[number] = log_p


@ln.kernel(lanes=np.float64)
def exponentiate(
    item: int, rows: int, states: int, logs: Array1[np.float64], linear: Array1[np.float64], offsets: Array1[np.float64]
) -> None:
    """linear(t, j) = exp(logs(t, j) - offsets(t)), where the offset is the row's largest. An item is `rows` rows."""
    first = item * rows
    last = min(item * rows + rows, len(offsets))
    for t in range(first, last):
        peak = _LOWEST
        for j in range(t * states, t * states + states):
            peak = max(logs[j], peak)
        for j in range(t * states, t * states + states):
            linear[j] = logs[j] - peak
        offsets[t] = peak
    ln.sync()
    for j in range(first * states, last * states, ln.count()):
        inside = ln.iota(np.int64) < last * states - j
        ln.store(linear, j, ln.exp(ln.load(linear, j, inside)), inside)
