"""HMMER's fallback for hmmalign: Forward and Backward in logarithms, for a target whose odds overflow.

That happens when it holds several strong domains. The recurrences are those of `forward.py` (Eddy 2011), with + for a
product and `_log_sum` for a sum. With one domain, B does not depend on E, so no cell depends on another of its
antidiagonal, d = i + k, and a vector holds consecutive nodes of one antidiagonal. The three latest antidiagonals are
the *fronts*. A row's sums travel along the row from each front to the next.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work3
from biolanes.protein.pipeline.kernels import optimal_accuracy
from biolanes.protein.pipeline.kernels.layout import (
    STRIPES,
    Batch,
    Batches,
    C,
    N,
    StripedOdds,
    batch_of,
    store_specials,
)
from biolanes.protein.pipeline.kernels.optimal_accuracy import Alignments, fill_choices, tables_in, trace_back
from biolanes.protein.pipeline.kernels.scores import ENTER, SYMBOLS, NodeTables
from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM

_NEVER = np.float32(-np.inf)
_PIECES = 32
_TERMS = 5
_FARTHEST = 15.7
# A front has each cell's three states, its row's sum so far for E or for B, and its row's sum so far of posteriors.
_M, _I, _D, _SUM, _TOTAL, _FRONT_ROWS = range(6)
_CORE = 1  # the column of `flanks` for all the model's states together, between N and C


class LogProblem(NamedTuple):
    """A model and a target, in nats.

    The model's tables have node k at index k, and are padded with impossible nodes. The target's tables run backwards,
    with row i at index `origin` - i, so that an antidiagonal reads them forwards.
    """

    nodes: int
    length: int
    origin: int
    scores: Array2[np.float32]  # (width, SYMBOLS)
    transitions: Array2[np.float32]  # (8, width)
    symbols: Array1[np.int32]
    begins: Array1[np.float32]  # Forward's B of the row above
    ends: Array1[np.float32]  # Backward's E
    polynomials: Array1[np.float32]  # for `_log_sum`
    log_loop: np.float32  # of N -> N and C -> C
    log_move: np.float32  # of N -> B and C -> T


class Workspace(NamedTuple):
    """What `decode` needs."""

    fronts: Work3[np.float32]  # antidiagonal d is at d % 3

    @classmethod
    def sized(cls, width: int) -> Self:
        return cls(fronts=ln.work(3, _FRONT_ROWS, width))


def _log_sum(problem: LogProblem, a: ln.Vector, b: ln.Vector) -> ln.Vector:
    """log(exp(a) + exp(b)). HMMER's table has steps of 0.001, so the distance is rounded down to one."""
    apart = ln.absolute(a - b)
    x = ln.floor(ln.select(apart < _FARTHEST, apart, _FARTHEST) * 1000) * (_PIECES / 16 / 1000)
    piece = ln.convert(x, np.int32)
    value = ln.splat(0, np.float32)
    for power in range(_TERMS):
        value = ln.fma(value, x - ln.floor(x), ln.lookup(problem.polynomials, power * _PIECES, piece, _PIECES))
    return ln.maximum(a, b) + value


def _polynomials() -> NDArray[np.float32]:
    """The coefficients, flattened from (terms, pieces), of polynomials for log(1 + exp(-x)) up to x = 16.

    They are right to within 1e-7, and quicker than a table.
    """
    within = (1 + np.cos((np.arange(_TERMS) + 0.5) * np.pi / _TERMS)) / 2
    values = np.log1p(np.exp(-(within[:, None] + np.arange(_PIECES)) * 16 / _PIECES))
    values[:, -1] = 0
    return np.linalg.solve(np.vander(within), values).astype(np.float32).ravel()


def _scalar_log_sum(problem: LogProblem, a: np.float32, b: np.float32) -> np.float32:
    return ln.extract(_log_sum(problem, ln.splat(a, np.float32), ln.splat(b, np.float32)), 0)


def _emission(problem: LogProblem, row: int, k: int) -> ln.Vector:
    return ln.gather(problem.scores, (ln.iota() + k) * SYMBOLS + ln.load(problem.symbols, row))


def _via(problem: LogProblem, front: Array2[np.float32], state: int, k: int, column: int, node: int) -> ln.Vector:
    """A state of a front's cell k, plus a transition out of `node`."""
    return ln.load(front, (state, k)) + ln.load(problem.transitions, (column, node))


def _nodes_of(problem: LogProblem, d: int) -> tuple[int, int]:
    """The first node of an antidiagonal, and the one after its last."""
    return max(d - problem.length, 1), min(d, problem.nodes + 1)


def _forward(problem: LogProblem, d: int, fronts: Array3[np.float32], cells: Array2[np.float32]) -> None:
    front = fronts[d % 3]
    last = fronts[(d + 2) % 3]
    older = fronts[(d + 1) % 3]
    first, beyond = _nodes_of(problem, d)
    for k in range(first, beyond, ln.count()):
        row = problem.origin - d + k
        j = k - 1
        entered = ln.load(problem.begins, row) + ln.load(problem.transitions, (ENTER, k))
        emitting = _log_sum(problem, _via(problem, older, _M, j, MM, j), _via(problem, older, _I, j, IM, j))
        silent = _log_sum(problem, entered, _via(problem, older, _D, j, DM, j))
        match = _log_sum(problem, emitting, silent) + _emission(problem, row, k)
        insert = _log_sum(problem, _via(problem, last, _M, k, MI, k), _via(problem, last, _I, k, II, k))
        delete = _log_sum(problem, _via(problem, last, _M, j, MD, j), _via(problem, last, _D, j, DD, j))
        ln.store(front, (_M, k), match)
        ln.store(front, (_I, k), insert)
        ln.store(front, (_D, k), delete)
        ln.store(front, (_SUM, k), _log_sum(problem, _log_sum(problem, match, delete), ln.load(last, (_SUM, j))))
        ln.store(cells, (_M, k), match)
        ln.store(cells, (_I, k), insert)


def _backward(
    problem: LogProblem, d: int, score: np.float32, fronts: Array3[np.float32], cells: Array2[np.float32]
) -> None:
    """The fronts' match states include their emissions. `cells` goes from Forward's logarithms to posteriors."""
    front = fronts[d % 3]
    last = fronts[(d + 1) % 3]
    older = fronts[(d + 2) % 3]
    first, beyond = _nodes_of(problem, d)
    for k in range(first, beyond, ln.count()):
        row = problem.origin - d + k
        j = k + 1
        end = ln.load(problem.ends, row)
        emitting = _log_sum(problem, _via(problem, older, _M, j, MM, k), _via(problem, last, _I, k, MI, k))
        match = _log_sum(problem, emitting, _log_sum(problem, end, _via(problem, last, _D, j, MD, k)))
        insert = _log_sum(problem, _via(problem, older, _M, j, IM, k), _via(problem, last, _I, k, II, k))
        silent = _log_sum(problem, end, _via(problem, last, _D, j, DD, k))
        delete = _log_sum(problem, _via(problem, older, _M, j, DM, k), silent)
        emitted = match + _emission(problem, row, k)
        ln.store(front, (_M, k), emitted)
        ln.store(front, (_I, k), insert)
        ln.store(front, (_D, k), delete)
        entered = emitted + ln.load(problem.transitions, (ENTER, k))
        ln.store(front, (_SUM, k), _log_sum(problem, entered, ln.load(last, (_SUM, j))))
        match = ln.load(cells, (_M, k)) + match - score
        insert = ln.load(cells, (_I, k)) + insert - score
        match = ln.exp(match)
        insert = ln.exp(insert)
        ln.store(front, (_TOTAL, k), match + insert + ln.load(last, (_TOTAL, j)))
        ln.store(cells, (_M, k), match)
        ln.store(cells, (_I, k), insert)


def _clear(fronts: Array3[np.float32]) -> None:
    for front in range(3):
        for state in range(_FRONT_ROWS):
            for k in range(fronts.shape[2]):
                fronts[front, state, k] = np.float32(0) if state == _TOTAL else _NEVER


@ln.kernel(lanes=np.float32, flush_to_zero=True, cpu_only=True)
def decode(
    item: int, problem: LogProblem, work: Workspace, cells: Array3[np.float32], flanks: Array2[np.float32]
) -> None:
    """cells[i + k, state, k] and flanks[i] get the posteriors, which add up to about 1 in each row."""
    fronts = work.fronts
    n = np.float32(0)
    c = _NEVER
    _clear(fronts)
    for d in range(2, problem.length + problem.nodes + 1):
        _forward(problem, d, fronts, cells[d])
        i = d - problem.nodes
        if i > 0:
            flanks[i, N] = n
            flanks[i, C] = c
            n = n + problem.log_loop
            c = _scalar_log_sum(problem, c + problem.log_loop, fronts[d % 3, _SUM, problem.nodes])
    score = c + problem.log_move
    n = _NEVER
    _clear(fronts)
    for d in range(problem.length + problem.nodes, 1, -1):
        _backward(problem, d, score, fronts, cells[d])
        i = d - 1
        if i <= problem.length:
            flanks[i, N] = math.exp(flanks[i, N] + n + problem.log_loop - score)
            flanks[i, C] = math.exp(flanks[i, C] + problem.ends[problem.origin - i] + problem.log_loop - score)
            flanks[i, _CORE] = fronts[d % 3, _TOTAL, 1]
            n = _scalar_log_sum(problem, n + problem.log_loop, fronts[d % 3, _SUM, 1] + problem.log_move)


def empty_posteriors(nodes: int, length: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`cells` and `flanks` for targets of up to this length."""
    cells = np.empty((length + nodes + 1, 2, nodes + decode.lanes() + 4), np.float32)
    return cells, np.zeros((length + 1, 3), np.float32)


def find_posteriors(
    tables: NodeTables, sequence: NDArray[np.uint8], gap: int, cells: NDArray[Any], flanks: NDArray[Any]
) -> None:
    """Runs `decode` for the only model of the tables."""
    nodes = len(tables.scores) - 1
    length = len(sequence)
    width = cells.shape[2]
    p_move = np.float32(2) / np.float32(length + 2)
    rows = np.minimum(np.arange(-1, width - 1), nodes)  # the tables' last row is padding
    with np.errstate(divide="ignore"):
        transitions = np.log(tables.transitions[rows].T.copy())
    log_loop, log_move = np.log([1 - p_move, p_move], dtype=np.float64).astype(np.float32)
    loops = np.full(length - 1, log_loop)
    begins = np.cumsum([0, *loops], dtype=np.float32) + log_move
    ends = np.cumsum([log_move, *loops], dtype=np.float32)
    by_row = (sequence[::-1].astype(np.int32), gap), (begins[::-1], _NEVER), (ends, _NEVER)
    symbols, begins, ends = (np.pad(values, width, constant_values=outside) for values, outside in by_row)
    problem = LogProblem(
        nodes,
        length,
        width + length,
        tables.scores[rows],
        transitions,
        symbols,
        begins,
        ends,
        _polynomials(),
        log_loop,
        log_move,
    )
    decode(1, problem, Workspace.sized(width), cells, flanks)


@ln.kernel(lanes=STRIPES, flush_to_zero=True)
def align(
    item: int,
    odds: StripedOdds,
    cells: Array3[np.float32],
    flanks: Array2[np.float32],
    residues: Array1[np.uint8],
    batches: Batches,
    work: optimal_accuracy.Workspace,
    out: Alignments,
) -> None:
    """Like `align_envelopes`, for one target whose posteriors `decode` has found."""
    given = batch_of(odds, batches, item, False)
    tables = tables_in(work, given)
    one = ln.splat(1, np.float32)
    nodes = odds.first_nodes[1]
    width = cells.shape[2]
    # With these special states and a p_move of 0, `fill_choices` only scales each row's posteriors to add up to 1.
    batch = Batch(
        given.Q, given.L, given.first_quad, given.transitions, given.start, given.length, one - 1, given.p_loop_j
    )
    store_specials(tables.forward, 0, (one, one, one, one, one, one, one))
    store_specials(tables.backward, 0, (one, one, one, one, one, one, one))
    for i in range(1, batch.L + 1):
        scale = one / (flanks[i, N] + flanks[i, _CORE] + flanks[i, C])
        store_specials(tables.forward, i, (one, one, one, one, one, scale, one))
        store_specials(tables.backward, i, (scale * flanks[i, N], one, scale * flanks[i, C], one, one, scale, one))
        for q in range(batch.Q):
            k = ln.iota() * batch.Q + (q + 1)
            for state in (_M, _I):
                posterior = ln.gather(cells[i:], (2 * k + state) * width + k, k <= nodes)  # cells[i + k, state, k]
                ln.store(tables.products, (i, q, state), posterior)
    optimum = fill_choices(batch, tables, nodes)
    if abs(ln.extract(optimum.accuracy, 0)) < np.inf:
        trace_back(odds, residues, batches, item, 0, optimum, tables, out)
