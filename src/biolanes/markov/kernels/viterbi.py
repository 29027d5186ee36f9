"""The likeliest path.

    best(0, j) = start(j) + emission(0, j)
    best(t, j) = max over i of (best(t - 1, i) + step(i, j)) + emission(t, j)

Of equal paths, one ends in the lowest state and goes back through the highest, as in hmmlearn. All three kernels give
the same bits.
"""

import math

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work1, Work2, Work3
from biolanes.markov.kernels.layout import TILE, Chain, Sequences, in_lanes

FEW_STATES = 6
"""Up to this many fit in registers."""

_BLOCK = 4  # steps that are transposed at once
_BITS = 4  # for a state's origin


def _transpose_in(sequences: Sequences, item: int, states: int, cells: Array2[np.int64]) -> int:
    """Row t of `cells` gets each lane's place in the table. Returns how many steps all the lanes share."""
    held, first, length = in_lanes(sequences, item)
    shared = ln.smallest(length) // _BLOCK * _BLOCK
    for t in range(0, shared, _BLOCK):
        observed = ln.gather_rows(sequences.observed, first + t, _BLOCK)
        for step in range(_BLOCK):
            ln.store(cells, t + step, observed[step] * states)
    for t in range(shared, ln.largest(length)):
        observed = ln.gather_rows(sequences.observed, ln.select(held & (length > t), first + t, 0), 1)
        ln.store(cells, t, observed[0] * states)
    return shared


def _narrow(cells: Array2[np.int64], t: int) -> ln.Vector:
    return ln.convert(ln.load(cells, t), np.int32)


def _transpose_out(
    sequences: Sequences, item: int, shared: int, cells: Array2[np.int64], paths: Array1[np.int32]
) -> None:
    _, first, _ = in_lanes(sequences, item)
    for t in range(0, shared, _BLOCK):
        block = _narrow(cells, t), _narrow(cells, t + 1), _narrow(cells, t + 2), _narrow(cells, t + 3)
        ln.scatter_rows(paths, first + t, block)
    ln.sync()
    base = item * ln.count()
    for lane in range(min(ln.count(), len(sequences.first) - base)):
        path = paths[sequences.first[base + lane] :]
        for t in range(shared, sequences.length[base + lane]):
            path[t] = cells[t, lane]
    ln.sync()


def _emit(table: Array1[np.float64], at: ln.Vector, states: int, scores: ln.Vector) -> None:
    """Add the emissions to scores that are in registers."""
    for j in range(0, states, 2):
        pair = ln.gather_rows(table, at + j, 2)
        scores[j] += pair[0]
        if j + 1 < states:
            scores[j + 1] += pair[1]


@ln.kernel(lanes=np.float64, unroll=2, constants={"states": range(2, FEW_STATES + 1)})
def few_states(
    item: int,
    states: int,
    start: Array1[np.float64],
    steps: Array2[np.float64],
    sequences: Sequences,
    cells: Work2[np.int64],
    paths: Array1[np.int32],
    log_p: Array1[np.float64],
) -> None:
    """One sequence in each lane. `cells` is (steps, lanes): a step's observation, then its origins, then its state."""
    held, _, length = in_lanes(sequences, item)
    shared = _transpose_in(sequences, item, states, cells)
    longest = ln.largest(length)
    best = ln.registers(np.float64, states)
    before = ln.registers(np.float64, states)
    final = ln.splat(0, np.float64)
    last_state = ln.splat(0, np.int64)
    for j in range(states):
        best[j] = ln.splat(start[j], np.float64)
    for t in range(longest):
        _emit(sequences.table, ln.load(cells, t), states, best)
        for j in range(states):
            before[j] = best[j]
        if t + 1 >= shared:
            for j in range(states):
                better = (length == t + 1) & ((before[j] > final) | (j == 0))
                final = ln.select(better, before[j], final)
                last_state = ln.select(better, j, last_state)
        origins = ln.splat(0, np.int64)
        for j in range(states):
            best[j] = before[0] + steps[0, j]
            origin = ln.splat(0, np.int64)
            for i in range(1, states):
                candidate = before[i] + steps[i, j]
                origin = ln.select(candidate >= best[j], i << _BITS * j, origin)
                best[j] = ln.maximum(candidate, best[j])
            origins |= origin
        ln.store(cells, t, origins)
    ln.store(log_p, item * ln.count(), final, held)
    state = last_state
    for t in range(longest - 1, -1, -1):
        state = ln.select(length > t + 1, ln.load(cells, t) >> state * _BITS & (1 << _BITS) - 1, last_state)
        ln.store(cells, t, state)
    _transpose_out(sequences, item, shared, cells, paths)


few_states_alone = few_states.with_lanes(1)


def _advance(chain: Chain, table: Array1[np.float64], at: ln.Vector, lattice: Array3[np.float64], t: int) -> None:
    best = ln.registers(np.float64, TILE)
    before = lattice[max(t - 1, 0)]
    for tile in range(len(chain.tiles)):
        steps = chain.tiles[tile]
        emitted = ln.gather_rows(table, at + tile * TILE, TILE)
        for j in range(TILE):
            best[j] = ln.load(before, 0) + steps[0, j] if t else ln.splat(chain.start[tile * TILE + j], np.float64)
        for i in range(1, len(steps) if t else 0):
            reached = ln.load(before, i)
            for j in range(TILE):
                best[j] = ln.maximum(reached + steps[i, j], best[j])
        for j in range(TILE):
            ln.store(lattice, (t, tile * TILE + j), best[j] + emitted[j])


def _origins(before: Array2[np.float64], arriving: Array2[np.float64], state: ln.Vector) -> ln.Vector:
    """Padding states win only where nothing is possible."""
    best = ln.splat(-math.inf, np.float64)
    origin = state
    at = state * arriving.shape[1]
    for tile in range(0, len(before), TILE):
        steps = ln.gather_rows(arriving, at + tile, TILE)
        for i in range(TILE):
            candidate = ln.load(before, tile + i) + steps[i]
            origin = ln.select(candidate >= best, tile + i, origin)
            best = ln.maximum(candidate, best)
    return ln.minimum(origin, len(arriving) - 1)


@ln.kernel(lanes=np.float64, unroll=2)
def across_sequences(
    item: int,
    chain: Chain,
    arriving: Array2[np.float64],
    sequences: Sequences,
    cells: Work2[np.int64],
    lattice: Work3[np.float64],
    paths: Array1[np.int32],
    log_p: Array1[np.float64],
) -> None:
    """One sequence in each lane. `lattice` is (steps, padded states, lanes), and arriving[j, i] is step(i, j).

    Noting every state's origin would double the work, so only those of the path are found, from the lattice.
    """
    held, _, length = in_lanes(sequences, item)
    shared = _transpose_in(sequences, item, chain.states, cells)
    longest = ln.largest(length)
    for t in range(longest):
        _advance(chain, sequences.table, ln.load(cells, t), lattice, t)
    final = ln.splat(0, np.float64)
    state = ln.splat(0, np.int64)
    for t in range(longest - 1, -1, -1):
        state = _origins(lattice[t], arriving, state)
        for j in range(chain.states if ln.any_of(length == t + 1) else 0):
            score = ln.load(lattice, (t, j))
            better = (length == t + 1) & ((score > final) | (j == 0))
            final = ln.select(better, score, final)
            state = ln.select(better, j, state)
        ln.store(cells, t, state)
    ln.store(log_p, item * ln.count(), final, held)
    _transpose_out(sequences, item, shared, cells, paths)


@ln.kernel(lanes=np.float64, constants={"vectors": (1, 4)})
def across_states(
    item: int,
    vectors: int,
    chain: Chain,
    sequences: Sequences,
    rows: Work2[np.float64],
    origins: Work1[np.int16],
    paths: Array1[np.int32],
    log_p: Array1[np.float64],
) -> None:
    """One state in each lane, and tiles of `vectors` vectors. An item is a sequence.

    The two `rows` take turns to hold the scores. `origins` has every step's states, and a tile more.
    """
    states = chain.states
    first = sequences.first[item]
    length = sequences.length[item]
    best = ln.registers(np.float64, vectors)
    origin = ln.registers(np.int64, vectors)
    width = vectors * ln.count()
    for t in range(length):
        emitted = sequences.table[sequences.observed[first + t] * states :]
        before = rows[~t & 1]
        for tile in range(len(chain.tiles)):
            for v in range(vectors):
                best[v] = ln.splat(-math.inf, np.float64) if t else ln.load(chain.start, tile * width + v * ln.count())
                origin[v] = ln.splat(0, np.int64)
            for i in range(states if t else 0):
                for v in range(vectors):
                    candidate = ln.load(chain.tiles, (tile, i, v * ln.count())) + before[i]
                    origin[v] = ln.select(candidate >= best[v], i, origin[v])
                    best[v] = ln.maximum(candidate, best[v])
            for v in range(vectors):
                j = tile * width + v * ln.count()
                ln.store(rows, (t & 1, j), best[v] + ln.load(emitted, j))
                ln.store(origins, t * states + j, ln.convert(origin[v], np.int16))
        ln.sync()
    scores = rows[~length & 1]
    state = 0
    for j in range(1, states):
        state = j if scores[j] > scores[state] else state
    log_p[item] = scores[state]
    for t in range(length - 1, -1, -1):
        paths[first + t] = state
        state = origins[t * states + state]
    ln.sync()
