"""Splits a region that holds several domains, by sampling paths back through its Forward matrix.

The paths share one stream of random numbers, with one draw for each step, so they can't be sampled side by side.
But nearly all steps stay on a diagonal, or in a flank, that earlier paths took. So each such cell remembers which
draws surely stay, and a path glides over a vector's worth of remembered cells at a time, with the generator leaping
ahead in each lane. Only the step that turns is worked out in full.
"""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1, Work2
from biolanes.protein.pipeline.kernels import null2
from biolanes.protein.pipeline.kernels.clusters import SAMPLES, find_envelopes
from biolanes.protein.pipeline.kernels.forward import forward
from biolanes.protein.pipeline.kernels.layout import (
    FACTOR,
    SCALE,
    B,
    Batches,
    C,
    E,
    J,
    N,
    Problem,
    StripedOdds,
    move_place,
    problem_of,
    recorded_at,
)
from biolanes.protein.pipeline.kernels.scores import ENTER, SYMBOLS
from biolanes.protein.records import DD, DELETE, DM, II, IM, INSERT, MATCH, MD, MI, MM

MULTIPLIER = 69069
_PERIOD = 1 << 32
# After n draws the generator's state x has become x LEAPS[0, n] + LEAPS[1, n].
_LEAPS = np.array(
    [[pow(MULTIPLIER, n, _PERIOD), (MULTIPLIER**n - 1) // (MULTIPLIER - 1) % _PERIOD] for n in range(65)], np.uint32
)
LEAPS = np.ascontiguousarray(_LEAPS.T)

_MARGIN = 1e-6  # more than normalising a few float32 weights can move a boundary between them
_DIAGONALS = 8  # how many diagonals each row remembers; the two flanks and its likeliest exit come after them
_EXIT = _DIAGONALS + 2
_KEY, _LOW, _SPAN = range(3)
MEMORY_ROWS = 3 * (_EXIT + 1)
_NOTHING = np.float32(0)
_BEGIN = -1


class Matrix(NamedTuple):
    """One quad of a group's Forward matrix. Nodes count from 0."""

    cells: Array2[np.float32]
    deletes: Array2[np.float32]
    trail: Array2[np.float32]
    moves: Array1[np.float32]
    depth: int
    lane: int
    length: int
    leave: np.float32


def _special(matrix: Matrix, i: int, name: int) -> np.float32:
    return recorded_at(matrix.trail, matrix.lane, i, name)


def _place(matrix: Matrix, k: int) -> tuple[int, int]:
    stripe = (k >= matrix.depth) + (k >= 2 * matrix.depth) + (k >= 3 * matrix.depth)
    return k - stripe * matrix.depth, stripe


def _leaving(matrix: Matrix, i: int, k: int, state: int, column: int) -> np.float32:
    """The weight of the paths that leave a state of cell (i, k) by the transition in `column`."""
    if k < 0:
        return _NOTHING
    q, stripe = _place(matrix, k)
    cell = i * matrix.depth + q
    lane = matrix.lane + stripe
    value = matrix.deletes[cell, lane] if state == DELETE else matrix.cells[2 * cell + state, lane]
    return value * _special(matrix, i, FACTOR) * matrix.moves[move_place(q, column) + stripe]


def _draw(state: int) -> int:
    return (state * MULTIPLIER + 1) & (_PERIOD - 1)


def _choose_exactly(draw: int, weights: tuple[np.float32, ...]) -> int:
    total = lost = _NOTHING
    for weight in weights:
        corrected = weight - lost
        total, lost = total + corrected, ((total + corrected) - total) - corrected
    norm = reached = np.float64(0)
    for weight in weights:
        norm += weight / total
    for choice in range(3):
        reached += weights[choice] / total
        if draw / _PERIOD < reached / norm:
            return choice
    return 3


def _choose(draw: int, a: np.float32, b: np.float32, c: np.float32 = _NOTHING, d: np.float32 = _NOTHING) -> int:
    """Which weight the draw falls in. Only a draw near a boundary needs HMMER's own rounding."""
    first = np.float64(a)
    second = np.float64(a) + b
    third = np.float64(a) + b + c
    total = third + d
    point = total * draw / _PERIOD
    if min(abs(point - first), abs(point - second), abs(point - third)) < total * _MARGIN:
        return _choose_exactly(draw, (a, b, c, d))
    return int(point > first) + int(point > second) + int(point > third)


def _remember(
    memory: Array2[np.uint32], at: int, key: int, below: np.float32, stay: np.float32, above: np.float32
) -> None:
    scale = _PERIOD / (np.float64(below) + stay + above)
    span = stay * scale - 2 * _MARGIN * _PERIOD
    if span > 0:
        memory[_KEY, at] = key
        memory[_LOW, at] = int(below * scale + _MARGIN * _PERIOD)
        memory[_SPAN, at] = int(span)


def _glide(memory: Array2[np.uint32], leaps: Array2[np.uint32], at: int, key: int, random: int) -> tuple[int, int]:
    """How many steps from `at` surely stay, and the generator's state after them."""
    steps = 0
    while True:
        draws = ln.load(leaps, (0, 1)) * np.uint32(random) + ln.load(leaps, (1, 1))
        inside = draws - ln.load(memory, (_LOW, at + steps)) < ln.load(memory, (_SPAN, at + steps))
        stayed = ln.first_of(~(inside & (ln.load(memory, (_KEY, at + steps)) == np.uint32(key))))
        if stayed < ln.count():
            return steps + stayed, (random * int(leaps[0, stayed]) + int(leaps[1, stayed])) & (_PERIOD - 1)
        steps += ln.count()
        random = (random * int(leaps[0, ln.count()]) + int(leaps[1, ln.count()])) & (_PERIOD - 1)


def _cross_flank(
    matrix: Matrix, memory: Array2[np.uint32], leaps: Array2[np.uint32], flank: int, i: int, random: int
) -> tuple[int, int]:
    """Walks back through C or J to the row in which a domain ends."""
    memory = memory[3 * (_DIAGONALS + (flank == J)) :]
    while True:
        steps, random = _glide(memory, leaps, matrix.length - i, 1, random)
        i = i - steps
        random = _draw(random)
        stay = _special(matrix, i - 1, flank) * (np.float32(1) - matrix.leave)
        ended = _special(matrix, i, E) * np.float32(0.5) * _special(matrix, i, SCALE)
        if i == 1 or _choose(random, stay, ended):
            return i, random
        _remember(memory, matrix.length - i, 1, _NOTHING, stay, ended)
        i -= 1


def _choose_exit(matrix: Matrix, memory: Array2[np.uint32], i: int, draw: int) -> tuple[int, int]:
    """The state and node that a domain ends in. They are tried vector by vector, match states before delete states."""
    known = int(memory[_SPAN, i]) if memory[_KEY, i] else 0
    if 0 <= draw - int(memory[_LOW, i]) < known:
        return MATCH, int(memory[_KEY, i]) - 1
    factor = _special(matrix, i, FACTOR)
    norm = np.float32(1) / _special(matrix, i, E)
    cells = matrix.cells[2 * i * matrix.depth :]
    deletes = matrix.deletes[i * matrix.depth :]
    left = draw / _PERIOD
    for turn in range(2):  # the shares may add up to a little less than the draw
        for first in range(0, matrix.depth, 8):
            shares = ln.splat(0, np.float64)
            end = min(first + 8, matrix.depth)
            for q in range(first, end):
                matched = ln.load(cells, 2 * q) * factor * norm
                deleted = ln.load(deletes, q) * factor * norm
                shares += ln.convert(matched, np.float64) + ln.convert(deleted, np.float64)
            block = ln.extract(ln.total(shares, 4), matrix.lane)
            if left >= block:
                left -= block
                continue
            for place in range(8 * first, 8 * end):
                q = place >> 3
                deleted_one = place & 4
                stripe = place & 3
                value = deletes[q, matrix.lane + stripe] if deleted_one else cells[2 * q, matrix.lane + stripe]
                share = value * factor * norm
                k = stripe * matrix.depth + q
                if left < share:
                    if share * _PERIOD > known and not (deleted_one or turn):
                        below = np.float32(draw / _PERIOD - left)
                        _remember(memory, i, k + 1, below, share, np.float32(1 - np.float64(below) - share))
                    return DELETE if deleted_one else MATCH, k
                left -= share
    return MATCH, 0


def _cross_domain(
    matrix: Matrix,
    memory: Array2[np.uint32],
    leaps: Array2[np.uint32],
    i: int,
    random: int,
    usage: Array1[np.float32],
    segment: Array1[np.int32],
) -> int:
    """Walks back from E in row i to B. Notes the outermost match states, and how many residues each node emits."""
    random = _draw(random)
    state, k = _choose_exit(matrix, memory[3 * _EXIT :], i, random)
    segment[1] = i
    segment[3] = -1
    while state != _BEGIN:
        if state == MATCH:
            segment[3] = max(segment[3], k)
            remembered = memory[3 * ((i - k) % _DIAGONALS) :]
            key = i - k + (1 << 30)
            steps, random = _glide(remembered, leaps, matrix.length - i, key, random)
            i = i - steps - 1
            k = k - steps - 1
            random = _draw(random)
            q, stripe = _place(matrix, k + 1)
            entered = _special(matrix, i, B) * matrix.moves[move_place(q, ENTER) + stripe]
            stay = _leaving(matrix, i, k, MATCH, MM)
            inserted = _leaving(matrix, i, k, INSERT, IM)
            deleted = _leaving(matrix, i, k, DELETE, DM)
            state = _choose(random, entered, stay, inserted, deleted) - 1
            if state == MATCH:
                _remember(remembered, matrix.length - i - 1, key, entered, stay, inserted + deleted)
        elif state == INSERT:
            usage[k] += 1
            i = i - 1
            random = _draw(random)
            state = (
                INSERT
                if _choose(random, _leaving(matrix, i, k, MATCH, MI), _leaving(matrix, i, k, INSERT, II))
                else MATCH
            )
        else:
            usage[k] = 0 if segment[3] >= 0 else 1
            k = k - 1
            random = _draw(random)
            state = (
                DELETE
                if _choose(random, _leaving(matrix, i, k, MATCH, MD), _leaving(matrix, i, k, DELETE, DD))
                else MATCH
            )
    segment[0] = i + 1
    segment[2] = k + 1
    return random


def _note_odds(
    odds: StripedOdds,
    model: int,
    depth: int,
    sequence: Array1[np.uint8],
    unusual: bool,
    usage: Array2[np.float32],
    segment: Array1[np.int32],
    path_odds: Array1[np.float32],
) -> None:
    """Gives a domain's residues, all but the first, their odds under its own composition. Puts `usage` back to ones."""
    table = ln.scratch(np.float32, SYMBOLS)
    norm = np.float32(1) / np.float32(segment[1] - segment[0] + 1)
    null2.mean_odds(odds.by_node[odds.first_nodes[model] :], depth, usage, segment[2], segment[3] + 1, norm, table)
    if unusual:
        null2.complete(odds.symbols, table)
    for k in range(segment[2], segment[3] + 1, ln.count()):
        ln.store(usage, (0, k), 1)
    for i in range(segment[0], segment[1], ln.count()):
        found = ln.lookup(table, 0, ln.load(sequence, i), SYMBOLS)
        ln.store(path_odds, i, ln.select(ln.iota() < segment[1] - i, found, ln.load(path_odds, i)))


class Sampler(NamedTuple):
    leaps: Array2[np.uint32]
    random: int  # the generator's state at the start of every region


def _sample(
    odds: StripedOdds,
    model: int,
    matrix: Matrix,
    sequence: Array1[np.uint8],
    sampler: Sampler,
    memory: Array2[np.uint32],
    work: Array2[np.float32],
    segments: Array2[np.int32],
    corrections: Array1[np.float32],
) -> int:
    """Samples the paths, lists their domains in `segments`, and returns how many those are."""
    usage = work[:1]
    path_odds = work[1]
    summed = work[2]
    for i in range(0, max(matrix.length, 4 * matrix.depth) + 1, ln.count()):
        ln.store(usage, (0, i), 1)
        ln.store(path_odds, i, 1)
        ln.store(summed, i, 0)
    for way in range(0, MEMORY_ROWS, 3):
        for i in range(0, matrix.length + ln.count(), ln.count()):
            ln.store(memory, (way + _KEY, i), 0)
    unusual = False
    for i in range(matrix.length):
        unusual |= sequence[i] >= len(odds.symbols.background)

    found = 0
    random = sampler.random
    for sample in range(SAMPLES):
        i = matrix.length
        flank = C
        while flank != N:
            segment = segments[found]
            i, random = _cross_flank(matrix, memory, sampler.leaps, flank, i, random)
            random = _draw(_cross_domain(matrix, memory, sampler.leaps, i, random, usage[0], segment))
            _note_odds(odds, model, matrix.depth, sequence, unusual, usage, segment, path_odds)
            segment[4], found, i = sample, found + 1, int(segment[0]) - 1
            flank = (
                J
                if _choose(random, _special(matrix, i, N) * matrix.leave, _special(matrix, i, J) * matrix.leave)
                else N
            )
        for i in range(0, matrix.length, ln.count()):
            ln.store(summed, i, ln.load(summed, i) + ln.load(path_odds, i))
            ln.store(path_odds, i, 1)
    for i in range(matrix.length):
        corrections[i] = math.log(summed[i] / np.float32(SAMPLES))
    return found


class Ensembles(NamedTuple):
    """What sampling gives for the regions."""

    first: Array1[np.int64]  # where each region's residues start in `corrections`
    corrections: Array1[np.float32]  # each residue's log-odds under the second null model
    envelopes: Array2[np.int32]  # rows of (region, first, last), with the region's residues counted from 1
    filled: Array1[np.int64]  # how many of those rows are


def _quad_of(
    problem: Problem, cells: Array2[np.float32], deletes: Array2[np.float32], trail: Array2[np.float32], lane: int
) -> Matrix:
    length = int(ln.extract(problem.length, lane))
    leave = ln.extract(problem.leave, lane)
    return Matrix(cells, deletes, trail, problem.moves, problem.depth, lane, length, leave)


@ln.kernel(lanes=np.float32, flush_to_zero=True, cpu_only=True)
def split_regions(
    item: int,
    odds: StripedOdds,
    residues: Array1[np.uint8],
    groups: Batches,
    sampler: Sampler,
    cells: Work2[np.float32],
    trail: Work2[np.float32],
    memory: Work2[np.uint32],
    work: Work2[np.float32],
    integers: Work1[np.int32],
    segments: Work2[np.int32],
    out: Ensembles,
) -> None:
    """Finds the envelopes of a group of regions. `domains.py` has the sizes of the workspace."""
    problem = problem_of(odds, groups, item, True)
    deletes = cells[2 * problem.depth * (problem.rows + 1) :]
    forward(odds, residues, problem, cells, deletes, 2, trail)
    for lane in range(0, ln.count(), 4):
        region = groups.member[item, lane]
        if region >= 0:
            matrix = _quad_of(problem, cells, deletes, trail, lane)
            sequence = residues[groups.start[item, lane] :]
            corrections = out.corrections[out.first[region] :]
            found = _sample(odds, groups.model[item], matrix, sequence, sampler, memory, work, segments, corrections)
            for kept in range(find_envelopes(segments[:found], max(matrix.length, 4 * matrix.depth), integers)):
                envelope = out.envelopes[ln.atomic_add(out.filled, 0, 1)]
                envelope[0] = region
                envelope[1] = segments[kept, 0]
                envelope[2] = segments[kept, 1]


split_regions_alone = split_regions.with_lanes(4)
