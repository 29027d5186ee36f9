"""The Viterbi algorithm (Rabiner 1989, Proc. IEEE 77:257), in natural logarithms.

    best(0, j) = start(j) + emission(0, j)
    best(t, j) = max over i of (best(t - 1, i) + transition(i, j)) + emission(t, j)

The i that gives the maximum is j's backpointer. Of equal paths, the one that is found ends in the lowest state and goes
back through the highest, as in hmmlearn. The kernels suit different shapes of job, and give the same bits.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work1, Work2, Work3
from biolanes.markov.kernels.layout import PADDING, Edges, Sequences, emissions_of, weights_after

FEW_STATES = 6
"""The scores of up to this many states fit in registers."""

TILE = 4
"""How many states `across_sequences` advances together."""

_BLOCK = 4  # steps that are transposed at once
_BACKPOINTER_BITS = 4
_BACKPOINTER_MASK = (1 << _BACKPOINTER_BITS) - 1


class TiledLogModel(NamedTuple):
    """Log-probabilities, padded to whole tiles with states that can't be reached."""

    states: int
    start: Array1[np.float64]
    into: Array3[np.float64]  # [j // width, i, j % width] is the transition from i to j


class Paths(NamedTuple):
    """The kernels' outputs."""

    states: Array1[np.int32]  # for each step, in the order of `Sequences.symbols`
    log_p: Array1[np.float64]  # for each sequence


# One sequence in each lane


class LaneWorkspace(NamedTuple):
    """What `few_states` and `across_sequences` need for one vector of sequences."""

    # (steps, lanes). A cell first holds where its step's emissions start, and at the end its step's state.
    cells: Work2[np.int64]
    lattice: Work3[np.float64]  # best(t, j), as (steps, padded states, lanes)

    @classmethod
    def sized(cls, longest: int, lanes: int, lattice_states: int = 0) -> Self:
        return cls(cells=ln.work(longest, lanes), lattice=ln.work(longest, lattice_states, lanes))


def _in_lanes(sequences: Sequences, item: int) -> tuple[ln.Vector, ln.Vector, ln.Vector]:
    """Which lanes of an item hold a sequence, and their `first` and `length`, which are 0 in the other lanes."""
    base = item * ln.count()
    occupied = ln.iota(np.int64) < len(sequences.first) - base
    return occupied, ln.load(sequences.first, base, occupied), ln.load(sequences.length, base, occupied)


def _transpose_in(sequences: Sequences, item: int, states: int, cells: Array2[np.int64]) -> int:
    """Fills `cells` with where each step's emissions start. Returns how many steps, in whole blocks, all lanes have."""
    occupied, first, length = _in_lanes(sequences, item)
    common = ln.smallest(length) // _BLOCK * _BLOCK
    for t in range(0, common, _BLOCK):
        symbols = ln.gather_rows(sequences.symbols, first + t, _BLOCK)
        for step in range(_BLOCK):
            ln.store(cells, t + step, symbols[step] * states)
    for t in range(common, ln.largest(length)):
        symbols = ln.gather_rows(sequences.symbols, ln.select(occupied & (length > t), first + t, 0), 1)
        ln.store(cells, t, symbols[0] * states)
    return common


def _states_at(cells: Array2[np.int64], t: int) -> ln.Vector:
    return ln.convert(ln.load(cells, t), np.int32)


def _transpose_out(sequences: Sequences, item: int, common: int, cells: Array2[np.int64], out: Paths) -> None:
    """Copies each lane's states from `cells` to its path."""
    _, first, _ = _in_lanes(sequences, item)
    for t in range(0, common, _BLOCK):
        block = _states_at(cells, t), _states_at(cells, t + 1), _states_at(cells, t + 2), _states_at(cells, t + 3)
        ln.scatter_rows(out.states, first + t, block)
    ln.sync()
    base = item * ln.count()
    for lane in range(min(ln.count(), len(sequences.first) - base)):
        path = out.states[sequences.first[base + lane] :]
        for t in range(common, sequences.length[base + lane]):
            path[t] = cells[t, lane]
    ln.sync()


def _add_emissions(emissions: Array1[np.float64], at: ln.Vector, states: int, scores: ln.Vector) -> None:
    """`scores` are registers, one for each state."""
    for j in range(0, states, 2):
        pair = ln.gather_rows(emissions, at + j, 2)
        scores[j] += pair[0]
        if j + 1 < states:
            scores[j + 1] += pair[1]


@ln.kernel(lanes=np.float64, unroll=2, constants={"states": range(2, FEW_STATES + 1)})
def few_states(
    item: int,
    states: int,
    start: Array1[np.float64],
    transitions: Array2[np.float64],
    sequences: Sequences,
    work: LaneWorkspace,
    out: Paths,
) -> None:
    """One sequence in each lane, with all scores in registers. A step's backpointers are packed into its cell."""
    cells = work.cells
    occupied, _, length = _in_lanes(sequences, item)
    common = _transpose_in(sequences, item, states, cells)
    longest = ln.largest(length)
    best = ln.registers(np.float64, states)
    previous = ln.registers(np.float64, states)
    log_p = ln.splat(0, np.float64)
    last_state = ln.splat(0, np.int64)
    for j in range(states):
        best[j] = ln.splat(start[j], np.float64)
    for t in range(longest):
        _add_emissions(sequences.emissions, ln.load(cells, t), states, best)
        for j in range(states):
            previous[j] = best[j]
        if t + 1 >= common:  # some lanes' sequences may end here
            for j in range(states):
                better = (length == t + 1) & ((previous[j] > log_p) | (j == 0))
                log_p = ln.select(better, previous[j], log_p)
                last_state = ln.select(better, j, last_state)
        backpointers = ln.splat(0, np.int64)
        for j in range(states):
            best[j] = previous[0] + transitions[0, j]
            backpointer = ln.splat(0, np.int64)
            for i in range(1, states):
                candidate = previous[i] + transitions[i, j]
                backpointer = ln.select(candidate >= best[j], i << (_BACKPOINTER_BITS * j), backpointer)
                best[j] = ln.maximum(candidate, best[j])
            backpointers |= backpointer
        ln.store(cells, t, backpointers)
    ln.store(out.log_p, item * ln.count(), log_p, occupied)
    state = last_state
    for t in range(longest - 1, -1, -1):
        backpointer = (ln.load(cells, t) >> (state * _BACKPOINTER_BITS)) & _BACKPOINTER_MASK
        state = ln.select(length > t + 1, backpointer, last_state)
        ln.store(cells, t, state)
    _transpose_out(sequences, item, common, cells, out)


few_states_alone = few_states.with_lanes(1)


def _advance(
    model: TiledLogModel, emissions: Array1[np.float64], at: ln.Vector, lattice: Array3[np.float64], t: int
) -> None:
    """Fills in step t of the lattice. Each lane's emissions start at `at`."""
    best = ln.registers(np.float64, TILE)
    previous = lattice[max(t - 1, 0)]
    for tile in range(len(model.into)):
        transitions = model.into[tile]
        first = tile * TILE
        emitted = ln.gather_rows(emissions, at + first, TILE)
        for j in range(TILE):
            best[j] = ln.load(previous, 0) + transitions[0, j] if t else ln.splat(model.start[first + j], np.float64)
        for i in range(1, len(transitions) if t else 0):
            score = ln.load(previous, i)
            for j in range(TILE):
                best[j] = ln.maximum(score + transitions[i, j], best[j])
        for j in range(TILE):
            ln.store(lattice, (t, first + j), best[j] + emitted[j])


def _backpointer(previous: Array2[np.float64], transposed: Array2[np.float64], state: ln.Vector) -> ln.Vector:
    """The best predecessor of each lane's state. A padding state wins only where no path is possible."""
    best = ln.splat(-math.inf, np.float64)
    backpointer = state
    at = state * transposed.shape[1]
    for first in range(0, len(previous), TILE):
        transitions = ln.gather_rows(transposed, at + first, TILE)
        for i in range(TILE):
            candidate = ln.load(previous, first + i) + transitions[i]
            backpointer = ln.select(candidate >= best, first + i, backpointer)
            best = ln.maximum(candidate, best)
    return ln.minimum(backpointer, len(transposed) - 1)


@ln.kernel(lanes=np.float64, unroll=2)
def across_sequences(
    item: int,
    model: TiledLogModel,
    transposed: Array2[np.float64],
    sequences: Sequences,
    work: LaneWorkspace,
    out: Paths,
) -> None:
    """One sequence in each lane, for any number of states. `transposed[j, i]` is the transition from i to j.

    Noting every state's backpointer would double the work, so only those of the path are found, from the lattice.
    """
    cells = work.cells
    occupied, _, length = _in_lanes(sequences, item)
    common = _transpose_in(sequences, item, model.states, cells)
    longest = ln.largest(length)
    for t in range(longest):
        _advance(model, sequences.emissions, ln.load(cells, t), work.lattice, t)
    log_p = ln.splat(0, np.float64)
    state = ln.splat(0, np.int64)
    for t in range(longest - 1, -1, -1):
        state = _backpointer(work.lattice[t], transposed, state)
        for j in range(model.states if ln.any_of(length == t + 1) else 0):
            score = ln.load(work.lattice, (t, j))
            better = (length == t + 1) & ((score > log_p) | (j == 0))
            log_p = ln.select(better, score, log_p)
            state = ln.select(better, j, state)
        ln.store(cells, t, state)
    ln.store(out.log_p, item * ln.count(), log_p, occupied)
    _transpose_out(sequences, item, common, cells, out)


# One state in each lane


class StateWorkspace(NamedTuple):
    """What `across_states` needs for one sequence."""

    rows: Work2[np.float64]  # two rows of padded states, which take turns to hold the current step's scores
    backpointers: Work1[np.int16]  # (steps, states), flattened, and then PADDING

    @classmethod
    def sized(cls, model: TiledLogModel, longest: int) -> Self:
        return cls(rows=ln.work(2, len(model.start)), backpointers=ln.work(longest * model.states + PADDING))


def _trace_back(
    sequences: Sequences, item: int, states: int, scores: Array1[np.float64], backpointers: Array2[Any], out: Paths
) -> None:
    """Writes one sequence's path and its log-probability, from the `scores` of its last step."""
    first = sequences.first[item]
    state = 0
    for j in range(1, states):
        state = j if scores[j] > scores[state] else state
    out.log_p[item] = scores[state]
    for t in range(sequences.length[item] - 1, -1, -1):
        out.states[first + t] = state
        state = backpointers[t, state]
    ln.sync()


@ln.kernel(lanes=np.float64, constants={"vectors": (1, 4)})
def across_states(
    item: int, vectors: int, model: TiledLogModel, sequences: Sequences, work: StateWorkspace, out: Paths
) -> None:
    """One state in each lane, in tiles of `vectors` vectors. An item is a sequence."""
    states = model.states
    first = sequences.first[item]
    length = sequences.length[item]
    best = ln.registers(np.float64, vectors)
    backpointer = ln.registers(np.int64, vectors)
    start = ln.reshape(model.start, (len(model.into), vectors, ln.count()))
    into = ln.reshape(model.into, (len(model.into), states, vectors, ln.count()))
    for t in range(length):
        emissions = emissions_of(sequences, sequences.symbols[first + t], states)
        previous = work.rows[~t & 1]
        for tile in range(len(into)):
            for v in range(vectors):
                best[v] = ln.splat(-math.inf, np.float64) if t else ln.load(start, (tile, v))
                backpointer[v] = ln.splat(0, np.int64)
            for i in range(states if t else 0):
                for v in range(vectors):
                    candidate = ln.load(into, (tile, i, v)) + previous[i]
                    backpointer[v] = ln.select(candidate >= best[v], i, backpointer[v])
                    best[v] = ln.maximum(candidate, best[v])
            for v in range(vectors):
                j = (tile * vectors + v) * ln.count()
                ln.store(work.rows, (t & 1, j), best[v] + ln.load(emissions, j))
                # The padding states spill into the next step's place, which is written later.
                ln.store(work.backpointers, t * states + j, ln.convert(backpointer[v], np.int16))
        ln.sync()
    _trace_back(sequences, item, states, work.rows[~length & 1], ln.reshape(work.backpointers, (length, states)), out)


@ln.kernel(lanes=np.float64)
def along_edges(
    item: int,
    states: int,
    start: Array2[np.float64],
    into: Edges,
    sequences: Sequences,
    rows: Work2[np.float64],
    backpointers: Work2[np.int32],
    out: Paths,
) -> None:
    """One state in each lane, for transitions that are sparse or vary with the step. An item is a sequence."""
    first = sequences.first[item]
    length = sequences.length[item]
    for t in range(length):
        emissions = emissions_of(sequences, sequences.symbols[first + t], states)
        weights = weights_after(into, max(t - 1, 0))
        for tile in range(len(start)):
            best = ln.splat(-math.inf, np.float64) if t else ln.load(start, tile)
            backpointer = ln.splat(0, np.int32)
            for slot in ln.rolled(into.first[tile], into.first[tile + 1] if t else 0):
                others = ln.load(into.others, slot)
                candidate = ln.gather(rows[~t & 1], others) + ln.load(weights, slot)
                backpointer = ln.select(candidate >= best, others, backpointer)
                best = ln.maximum(candidate, best)
            ln.store(rows, (t & 1, tile * ln.count()), best + ln.load(emissions, tile * ln.count()))
            ln.store(backpointers, (t, tile * ln.count()), backpointer)
        ln.sync()
    _trace_back(sequences, item, states, rows[~length & 1], backpointers, out)
