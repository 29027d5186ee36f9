"""Aligns a target whose posteriors overflow as odds, which happens when it holds several strong domains.

Forward and Backward are those of `forward.py`, but in logarithms. With one domain, B does not depend on E, so no cell
depends on another of its antidiagonal, d = i + k, and a vector holds consecutive nodes of one. A row's sums travel
along the row from each antidiagonal to the next.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work2, Work3
from biolanes.protein.pipeline.kernels.layout import Batches, C, N, Problem, StripedOdds, problem_of, record
from biolanes.protein.pipeline.kernels.optimal_accuracy import Alignments, choose, trace
from biolanes.protein.pipeline.kernels.scores import ENTER, POSSIBLE, SYMBOLS, NodeTables
from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM

_NEVER = np.float32(-np.inf)
_PIECES = 32
_TERMS = 5
_FARTHEST = 15.7
_M, _I, _D, _SUM, _TOTAL, _FRONT = range(6)
_CORE = 1  # the column of `flanks` for all the model's states together, between N and C


class Task(NamedTuple):
    """The model's tables have node k at k, among impossible ones. The target's have row i at `origin` - i."""

    nodes: int
    length: int
    origin: int
    scores: Array2[np.float32]  # (width, SYMBOLS)
    moves: Array2[np.float32]  # (8, width)
    symbols: Array1[np.int32]
    begins: Array1[np.float32]  # Forward's B of the row above
    ends: Array1[np.float32]  # Backward's E
    sums: Array1[np.float32]  # from `_pieces`
    stay: np.float32  # in a flank
    leave: np.float32


def _sum(task: Task, a: ln.Vector, b: ln.Vector) -> ln.Vector:
    """log(exp(a) + exp(b)). HMMER's table has steps of 0.001, so the distance is rounded down to one."""
    apart = ln.absolute(a - b)
    x = ln.floor(ln.select(apart < _FARTHEST, apart, _FARTHEST) * 1000) * (_PIECES / 16 / 1000)
    piece = ln.convert(x, np.int32)
    value = ln.splat(0, np.float32)
    for power in range(_TERMS):
        value = ln.fma(value, x - ln.floor(x), ln.lookup(task.sums, power * _PIECES, piece, _PIECES))
    return ln.maximum(a, b) + value


def _pieces() -> NDArray[np.float32]:
    """(terms x pieces): polynomials for log(1 + exp(-x)) up to x = 16, to 1e-7: quicker than a table."""
    within = (1 + np.cos((np.arange(_TERMS) + 0.5) * np.pi / _TERMS)) / 2
    values = np.log1p(np.exp(-(within[:, None] + np.arange(_PIECES)) * 16 / _PIECES))
    values[:, -1] = 0
    return np.linalg.solve(np.vander(within), values).astype(np.float32).ravel()


def _scalar_sum(task: Task, a: np.float32, b: np.float32) -> np.float32:
    return ln.extract(_sum(task, ln.splat(a, np.float32), ln.splat(b, np.float32)), 0)


def _emission(task: Task, row: int, k: int) -> ln.Vector:
    return ln.gather(task.scores, (ln.iota() + k) * SYMBOLS + ln.load(task.symbols, row))


def _via(task: Task, front: Array2[np.float32], state: int, k: int, column: int, node: int) -> ln.Vector:
    return ln.load(front, (state, k)) + ln.load(task.moves, (column, node))


def _nodes_of(task: Task, d: int) -> tuple[int, int]:
    """The first node of an antidiagonal, and the one after its last."""
    return max(d - task.length, 1), min(d, task.nodes + 1)


def _forward(task: Task, d: int, fronts: Array3[np.float32], cells: Array2[np.float32]) -> None:
    front = fronts[d % 3]
    last = fronts[(d + 2) % 3]
    older = fronts[(d + 1) % 3]
    first, beyond = _nodes_of(task, d)
    for k in range(first, beyond, ln.count()):
        row = task.origin - d + k
        j = k - 1
        entered = ln.load(task.begins, row) + ln.load(task.moves, (ENTER, k))
        emitting = _sum(task, _via(task, older, _M, j, MM, j), _via(task, older, _I, j, IM, j))
        match = _sum(task, emitting, _sum(task, entered, _via(task, older, _D, j, DM, j))) + _emission(task, row, k)
        insert = _sum(task, _via(task, last, _M, k, MI, k), _via(task, last, _I, k, II, k))
        delete = _sum(task, _via(task, last, _M, j, MD, j), _via(task, last, _D, j, DD, j))
        ln.store(front, (_M, k), match)
        ln.store(front, (_I, k), insert)
        ln.store(front, (_D, k), delete)
        ln.store(front, (_SUM, k), _sum(task, _sum(task, match, delete), ln.load(last, (_SUM, j))))
        ln.store(cells, (_M, k), match)
        ln.store(cells, (_I, k), insert)


def _backward(task: Task, d: int, score: np.float32, fronts: Array3[np.float32], cells: Array2[np.float32]) -> None:
    """The fronts' match states include their emissions. `cells` goes from Forward's logarithms to posteriors."""
    front = fronts[d % 3]
    last = fronts[(d + 1) % 3]
    older = fronts[(d + 2) % 3]
    first, beyond = _nodes_of(task, d)
    for k in range(first, beyond, ln.count()):
        row = task.origin - d + k
        j = k + 1
        end = ln.load(task.ends, row)
        emitting = _sum(task, _via(task, older, _M, j, MM, k), _via(task, last, _I, k, MI, k))
        match = _sum(task, emitting, _sum(task, end, _via(task, last, _D, j, MD, k)))
        insert = _sum(task, _via(task, older, _M, j, IM, k), _via(task, last, _I, k, II, k))
        delete = _sum(task, _via(task, older, _M, j, DM, k), _sum(task, end, _via(task, last, _D, j, DD, k)))
        emitted = match + _emission(task, row, k)
        ln.store(front, (_M, k), emitted)
        ln.store(front, (_I, k), insert)
        ln.store(front, (_D, k), delete)
        ln.store(front, (_SUM, k), _sum(task, emitted + ln.load(task.moves, (ENTER, k)), ln.load(last, (_SUM, j))))
        match = ln.load(cells, (_M, k)) + match - score
        insert = ln.load(cells, (_I, k)) + insert - score
        match = ln.exp(match)
        insert = ln.exp(insert)
        ln.store(front, (_TOTAL, k), match + insert + ln.load(last, (_TOTAL, j)))
        ln.store(cells, (_M, k), match)
        ln.store(cells, (_I, k), insert)


def _clear(fronts: Array3[np.float32]) -> None:
    for front in range(3):
        for state in range(_FRONT):
            for k in range(fronts.shape[2]):
                fronts[front, state, k] = np.float32(0) if state == _TOTAL else _NEVER


@ln.kernel(lanes=np.float32, flush_to_zero=True, cpu_only=True)
def decode(
    item: int, task: Task, fronts: Work3[np.float32], cells: Array3[np.float32], flanks: Array2[np.float32]
) -> None:
    """cells[i + k, state, k] and flanks[i] get the posteriors, which add up to about 1 in each row."""
    n = np.float32(0)
    c = _NEVER
    _clear(fronts)
    for d in range(2, task.length + task.nodes + 1):
        _forward(task, d, fronts, cells[d])
        i = d - task.nodes
        if i > 0:
            flanks[i, N] = n
            flanks[i, C] = c
            n = n + task.stay
            c = _scalar_sum(task, c + task.stay, fronts[d % 3, _SUM, task.nodes])
    score = c + task.leave
    n = _NEVER
    _clear(fronts)
    for d in range(task.length + task.nodes, 1, -1):
        _backward(task, d, score, fronts, cells[d])
        i = d - 1
        if i <= task.length:
            flanks[i, N] = math.exp(flanks[i, N] + n + task.stay - score)
            flanks[i, C] = math.exp(flanks[i, C] + task.ends[task.origin - i] + task.stay - score)
            flanks[i, _CORE] = fronts[d % 3, _TOTAL, 1]
            n = _scalar_sum(task, n + task.stay, fronts[d % 3, _SUM, 1] + task.leave)


def room_for(nodes: int, length: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`cells` and `flanks` for targets of up to this length."""
    return np.empty((length + nodes + 1, 2, nodes + decode.lanes() + 4), np.float32), np.zeros(
        (length + 1, 3), np.float32
    )


def find_posteriors(
    tables: NodeTables, sequence: NDArray[np.uint8], gap: int, cells: NDArray[Any], flanks: NDArray[Any]
) -> None:
    """Runs `decode` for the only model of the tables."""
    nodes = len(tables.scores) - 1
    length = len(sequence)
    width = cells.shape[2]
    leave = np.float32(2) / np.float32(length + 2)
    rows = np.minimum(np.arange(-1, width - 1), nodes)  # the tables' last row is padding
    with np.errstate(divide="ignore"):
        moves = np.log(tables.moves[rows, :POSSIBLE].T.copy())
    stay, leave = np.log([1 - leave, leave], dtype=np.float64).astype(np.float32)
    stays = np.full(length - 1, stay)
    begins = np.cumsum([0, *stays], dtype=np.float32) + leave
    ends = np.cumsum([leave, *stays], dtype=np.float32)
    by_row = (sequence[::-1].astype(np.int32), gap), (begins[::-1], _NEVER), (ends, _NEVER)
    symbols, begins, ends = (np.pad(values, width, constant_values=outside) for values, outside in by_row)
    task = Task(
        nodes, length, width + length, tables.scores[rows], moves, symbols, begins, ends, _pieces(), stay, leave
    )
    decode(1, task, (3, _FRONT, width), cells, flanks)


@ln.kernel(lanes=4, flush_to_zero=True)
def align(
    item: int,
    odds: StripedOdds,
    cells: Array3[np.float32],
    flanks: Array2[np.float32],
    residues: Array1[np.uint8],
    groups: Batches,
    products: Work2[np.float32],
    trails: Work2[np.float32],
    row: Work2[np.float32],
    paths: Work2[np.uint8],
    out: Alignments,
) -> None:
    """Like `align_envelopes`, for one target whose posteriors `decode` has found."""
    given = problem_of(odds, groups, item, False)
    one = ln.splat(1, np.float32)
    depth = given.depth
    nodes = odds.first_nodes[1]
    width = cells.shape[2]
    ahead = trails
    behind = trails[2 * (given.rows + 1) :]
    weights = trails[4 * (given.rows + 1) :]
    # These trails make `choose` do no more to the posteriors than scale each row to add up to 1.
    record(behind, 0, (one, one, one, one, one, one, one))
    record(ahead, 0, (one, one, one, one, one, one, one))
    for i in range(1, given.rows + 1):
        scale = one / (flanks[i, N] + flanks[i, _CORE] + flanks[i, C])
        record(ahead, i, (one, one, one, one, one, scale, one))
        record(behind, i, (scale * flanks[i, N], one, scale * flanks[i, C], one, one, scale, one))
        for q in range(depth):
            k = ln.iota() * depth + (q + 1)
            for state in range(2):
                posterior = ln.gather(cells[i:], (2 * k + state) * width + k, k <= nodes)
                ln.store(products, 2 * (i * depth + q) + state, posterior)
    problem = Problem(depth, given.rows, given.first, given.moves, given.start, given.length, one - 1, given.again)
    ending = choose(problem, products, ahead, behind, row, weights, paths)
    if abs(ln.extract(ending.total, 0)) < np.inf:
        trace(odds, residues, groups, item, 0, ending, paths, products, weights, out)
