"""The layout that Forward, Backward, sampling and alignment share.

Floating-point sums depend on their order, and one changed bit can send a sampled path, and all after it, another way.
To give HMMER's numbers these stages add in its order: a model's nodes are cut into four stripes of Q, and each stripe
has a lane. Four lanes are a *quad*. A wider vector holds several quads, each with a target of its own for the same
model, so the results are the same at every width.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3
from biolanes.protein.pipeline.kernels.scores import MOVES, Symbols

# A *trail* has two vectors for each row of the matrix, in which a quad's eight lanes hold these values.
N, J, C, B, E, SCALE, FACTOR = range(7)


class StripedOdds(NamedTuple):
    """Model m has the quads first[m] up to first[m + 1]; lane r of its quad q is node r Q + q."""

    first: Array1[np.int64]
    emissions: Array3[np.float32]  # (symbols, quads, 4)
    moves: Array1[np.float32]  # (quads, MOVES, 4), flat so that its strides are constants
    first_nodes: Array1[np.int64]
    by_node: Array2[np.float32]  # (nodes, SYMBOLS)
    symbols: Symbols


class Batches(NamedTuple):
    """Subsequences of targets, a vector's worth for each item. The tables repeat each value in the lanes of its quad."""

    model: Array1[np.int32]
    first_row: Array1[np.int64]  # where each group's trail starts
    member: Array2[np.int32]  # the stretch's number; -1 in an unused quad
    start: Array2[np.int32]  # in the residues
    length: Array2[np.int32]  # the first quad has the longest; 0 in an unused quad
    target_length: Array2[np.int32]


class Problem(NamedTuple):
    """A group, as the recurrences see it."""

    depth: int  # Q
    rows: int
    first: int  # the model's first quad
    moves: Array1[np.float32]
    start: ln.Vector
    length: ln.Vector
    leave: ln.Vector  # the probability of leaving N, J or C
    again: np.float32  # the probability that another domain follows one


def move_place(q: int, column: int) -> int:
    return 4 * (q * MOVES + column)


def problem_of(odds: StripedOdds, groups: Batches, item: int, multihit: bool) -> Problem:
    first = odds.first[groups.model[item]]
    flanks = np.float32(3 if multihit else 2)
    return Problem(
        odds.first[groups.model[item] + 1] - first,
        int(groups.length[item, 0]),
        first,
        odds.moves[move_place(first, 0) :],
        ln.load(groups.start, item),
        ln.load(groups.length, item),
        flanks / (ln.convert(ln.load(groups.target_length, item), np.float32) + flanks),
        np.float32(0.5 if multihit else 0),
    )


def move(problem: Problem, q: int, column: int) -> ln.Vector:
    return ln.load_repeated(problem.moves, move_place(q, column), 4)


def emission_row(odds: StripedOdds, residues: Array1[np.uint8], problem: Problem, i: int) -> ln.Vector:
    """Where each quad's emissions of its residue i start. Past a stretch's end they are the gap's, which are 0."""
    symbol = ln.convert(ln.gather_groups(residues, problem.start + ln.minimum(problem.length, i - 1), 0, 4), np.int32)
    symbol = ln.select(problem.length >= i, spread(symbol, 0), len(odds.symbols.background))
    return (symbol * odds.emissions.shape[1] + problem.first) * 4


def emission(odds: StripedOdds, row: ln.Vector, q: int) -> ln.Vector:
    return ln.gather_groups(odds.emissions, row, 4 * q, 4)


def up(x: ln.Vector, fill: float = 0) -> ln.Vector:
    """From each stripe to the next."""
    return ln.shift(x, fill, 1, 4)


def down(x: ln.Vector) -> ln.Vector:
    return ln.shift(x, 0, -1, 4)


def spread(x: ln.Vector, lane: int) -> ln.Vector:
    """One lane of each quad, in all four."""
    x = ln.select(ln.iota() & 1 == lane & 1, x, ln.exchange(x, 1))
    return ln.select(ln.iota() & 2 == lane & 2, x, ln.exchange(x, 2))


def _pack(a: ln.Vector, b: ln.Vector, c: ln.Vector, d: ln.Vector) -> ln.Vector:
    even = ln.iota() & 1 == 0
    return ln.select(ln.iota() & 2 == 0, ln.select(even, a, b), ln.select(even, c, d))


def record(trail: Array2[np.float32], i: int, values: tuple[ln.Vector, ...]) -> None:
    """Writes row i of a trail, from its values in the order of their names."""
    ln.store(trail, 2 * i, _pack(values[N], values[J], values[C], values[B]))
    ln.store(trail, 2 * i + 1, _pack(values[E], values[SCALE], values[FACTOR], values[FACTOR]))


def recorded(trail: Array2[np.float32], i: int, name: int) -> ln.Vector:
    return spread(ln.load(trail, 2 * i + name // 4), name % 4)


def recorded_at(trail: Array2[np.float32], lane: int, i: int, name: int) -> np.float32:
    """A value of the quad that starts at `lane`."""
    return trail[2 * i + name // 4, lane + name % 4]
