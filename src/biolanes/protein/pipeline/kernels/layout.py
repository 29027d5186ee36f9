"""The striped layout (Farrar 2007) that Forward, Backward, stochastic traceback and optimal accuracy share.

Floating-point sums depend on their order, and one changed bit can send a sampled path, and all after it, another way.
To give HMMER's numbers, these stages add in the order of its SSE code: a model's nodes are cut into four stripes of Q
nodes, and each stripe has a lane. Such four lanes are a *quad*. A wider vector holds several quads, each with a target
of its own for the same model, so the results are the same at every width. The targets of one vector are a *batch*.
"""

from typing import Annotated, NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3
from biolanes.protein.pipeline.kernels.scores import TRANSITION_COLUMNS, Symbols

STRIPES = 4

UNROLL = {"avx2": 2}
"""A row is one chain of dependent operations, which leaves a core half idle unless a vector has about four quads."""

Int32 = Annotated[int, np.int32]
"""A field of a record."""

N, J, C, B, E, SCALE, FACTOR = range(7)
"""What is kept of each row of a matrix: the special states, the number that it was divided by, and 1 / SCALE."""

Specials = Array3[np.float32]
"""(rows, 2, lanes): each quad has N, J, C and B in its lanes of the first vector, and the rest in the second."""


class StripedOdds(NamedTuple):
    """Model m has the quads from first[m] up to first[m + 1]. Lane r of its quad q is node r Q + q, counted from 0."""

    first: Array1[np.int64]
    emissions: Array3[np.float32]  # (symbols, quads, STRIPES)
    transitions: Array3[np.float32]  # (quads, TRANSITION_COLUMNS, STRIPES)
    first_nodes: Array1[np.int64]  # each model's first row of `by_node`
    by_node: Array2[np.float32]  # (nodes, SYMBOLS): the emissions again, not striped
    symbols: Symbols


class Batches(NamedTuple):
    """One batch for each item of a kernel. The tables are (batches, lanes), and repeat a value in a quad's lanes."""

    model: Array1[np.int32]
    first_row: Array1[np.int64]  # where each batch's special states start, and where the last one's end
    member: Array2[np.int32]  # the subsequence's number, or -1 in an unused quad
    start: Array2[np.int32]  # in the residues
    length: Array2[np.int32]  # the first quad has the longest, and an unused quad has 0
    target_length: Array2[np.int32]  # of the whole target, which sets the length model


class Batch(NamedTuple):
    """One model and a vector's worth of subsequences, as the recurrences need them."""

    Q: int
    L: int  # the length of the longest subsequence
    first_quad: int
    transitions: Array3[np.float32]  # (Q, TRANSITION_COLUMNS, STRIPES)
    start: ln.Vector
    length: ln.Vector
    p_move: ln.Vector  # of N -> B, J -> B and C -> T. These states loop with 1 - p_move
    p_loop_j: np.float32  # of E -> J, which leads to another domain. E -> C has the rest


def batch_of(odds: StripedOdds, batches: Batches, item: int, multihit: bool) -> Batch:
    model = batches.model[item]
    first_quad = odds.first[model]
    Q = odds.first[model + 1] - first_quad
    flanks = np.float32(3 if multihit else 2)
    target_length = ln.convert(ln.load(batches.target_length, item), np.float32)
    return Batch(
        Q,
        int(batches.length[item, 0]),
        first_quad,
        ln.reshape(odds.transitions[first_quad:], (Q, TRANSITION_COLUMNS, STRIPES)),
        ln.load(batches.start, item),
        ln.load(batches.length, item),
        flanks / (target_length + flanks),
        np.float32(0.5 if multihit else 0),
    )


def transition(batch: Batch, q: int, column: int) -> ln.Vector:
    return ln.load_repeated(batch.transitions, (q, column, 0), STRIPES)


def emission_row(odds: StripedOdds, residues: Array1[np.uint8], batch: Batch, i: int) -> ln.Vector:
    """The flat index of each quad's emissions of its residue i. Past its end they are the gap's, which are 0."""
    following = ln.gather_groups(residues, batch.start + ln.minimum(batch.length, i - 1), 0, STRIPES)
    gap = len(odds.symbols.background)
    symbol = ln.select(batch.length >= i, broadcast(ln.convert(following, np.int32), 0), gap)
    return (symbol * odds.emissions.shape[1] + batch.first_quad) * STRIPES


def emission(odds: StripedOdds, row: ln.Vector, q: int) -> ln.Vector:
    return ln.gather_groups(odds.emissions, row, STRIPES * q, STRIPES)


def shift_up(x: ln.Vector, fill: float = 0) -> ln.Vector:
    """Pass each stripe's value to the next stripe. The first gets `fill`."""
    return ln.shift(x, fill, 1, STRIPES)


def shift_down(x: ln.Vector) -> ln.Vector:
    """Pass each stripe's value to the stripe before. The last gets 0."""
    return ln.shift(x, 0, -1, STRIPES)


def broadcast(x: ln.Vector, lane: int) -> ln.Vector:
    """Copy one lane of each quad to all four."""
    x = ln.select(ln.iota() & 1 == lane & 1, x, ln.exchange(x, 1))
    return ln.select(ln.iota() & 2 == lane & 2, x, ln.exchange(x, 2))


def _blend(a: ln.Vector, b: ln.Vector, c: ln.Vector, d: ln.Vector) -> ln.Vector:
    """The first lane of each quad from a, the second from b, and so on."""
    even = ln.iota() & 1 == 0
    return ln.select(ln.iota() & 2 == 0, ln.select(even, a, b), ln.select(even, c, d))


def store_specials(specials: Specials, i: int, values: tuple[ln.Vector, ...]) -> None:
    """Write row i. The values are N, J, C, B, E, SCALE and FACTOR."""
    ln.store(specials, (i, 0), _blend(values[N], values[J], values[C], values[B]))
    ln.store(specials, (i, 1), _blend(values[E], values[SCALE], values[FACTOR], values[FACTOR]))


def load_special(specials: Specials, i: int, state: int) -> ln.Vector:
    """One value of row i, in all four lanes of each quad."""
    return broadcast(ln.load(specials, (i, state // STRIPES)), state % STRIPES)


def gather_special(specials: Specials, origins: ln.Vector, i: ln.Vector, state: int) -> ln.Vector:
    """Like `load_special`, for quads that have their row 0 at the flat indices `origins`, and each their own i."""
    return ln.gather(specials, origins + (2 * i + state // STRIPES) * specials.shape[2] + state % STRIPES)


def special_at(specials: Specials, lane: int, i: int, state: int) -> np.float32:
    """One value of row i, for the quad that starts at `lane`."""
    return specials[i, state // STRIPES, lane + state % STRIPES]
