"""Aligns a target whose posteriors overflow as odds, which happens when it holds several strong domains.

Forward and Backward are those of `forward.py` for one domain, but in logarithms and a cell at a time. As in HMMER, sums
come from a table in steps of 0.001, and each row of posteriors is scaled to add up to 1.
"""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work2
from biolanes.protein.kernels.alignment import Alignments, choose, trace
from biolanes.protein.kernels.forward import Rows
from biolanes.protein.kernels.quads import C, Groups, N, Odds, Problem, problem_of, record
from biolanes.protein.kernels.scores import ENTER, POSSIBLE, NodeTables
from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM

_NEVER = np.float32(-np.inf)
_STEPS_IN_A_NAT, _FARTHEST = np.float32(1000), np.float32(15.7)
_M, _I, _D = range(3)


class Logs(NamedTuple):
    """One model. Row k is node k, and nothing is possible in the first row or the last."""

    scores: Array2[np.float32]  # (symbols, nodes + 2)
    moves: Array2[np.float32]  # (nodes + 2, 8)
    sums: Array1[np.float32]  # log(1 + exp(-x))


def logs_of(tables: NodeTables) -> Logs:
    rows = np.arange(-1, len(tables.scores))
    with np.errstate(divide="ignore"):
        moves = np.log(tables.moves[rows, :POSSIBLE])
    sums = np.log1p(np.exp(-np.arange(16000) / 1000)).astype(np.float32)
    sums[int(_FARTHEST * _STEPS_IN_A_NAT) :] = 0
    return Logs(tables.scores[rows].T.copy(), moves, sums)


def _sum(logs: Logs, a: np.float32, b: np.float32) -> np.float32:
    apart = abs(a - b)
    return max(a, b) + logs.sums[int((apart if apart < _FARTHEST else _FARTHEST) * _STEPS_IN_A_NAT)]


def _forward_row(logs: Logs, scores: Array1[np.float32], begin: np.float32, above: Rows, row: Rows) -> np.float32:
    end = _NEVER
    for k in range(1, len(logs.moves) - 1):
        before, here = logs.moves[k - 1], logs.moves[k]
        emitting = _sum(logs, above[_M, k - 1] + before[MM], above[_I, k - 1] + before[IM])
        row[_M, k] = _sum(logs, emitting, _sum(logs, begin + here[ENTER], above[_D, k - 1] + before[DM])) + scores[k]
        row[_I, k] = _sum(logs, above[_M, k] + here[MI], above[_I, k] + here[II])
        row[_D, k] = _sum(logs, row[_M, k - 1] + before[MD], row[_D, k - 1] + before[DD])
        end = _sum(logs, _sum(logs, row[_M, k], row[_D, k]), end)
    return end


def _backward_row(logs: Logs, scores: Array1[np.float32], end: np.float32, below: Rows, row: Rows) -> np.float32:
    """`scores` are those of the residue of the row below. Returns B."""
    begin, nodes = _NEVER, len(logs.moves) - 2
    for k in range(nodes, 0, -1):
        move, match, score, insert, delete = (
            logs.moves[k],
            below[_M, k + 1],
            scores[k + 1],
            below[_I, k],
            row[_D, k + 1],
        )
        emitting = _sum(logs, match + move[MM] + score, insert + move[MI])
        row[_M, k] = _sum(logs, emitting, _sum(logs, end, delete + move[MD]))
        row[_I, k] = _sum(logs, match + move[IM] + score, insert + move[II])
        row[_D, k] = _sum(logs, match + move[DM] + score, _sum(logs, delete + move[DD], end))
        rising = nodes + 1 - k
        begin = _sum(logs, begin, below[_M, rising] + logs.moves[rising, ENTER] + scores[rising])
    return begin


def _clear(rows: Rows) -> None:
    for row in range(len(rows)):
        for k in range(rows.shape[1]):
            rows[row, k] = _NEVER


def _to_posteriors(depth: int, behind: Rows, score: np.float32, cells: Rows, flanks: Array1[np.float32]) -> None:
    """`cells` is a row of Forward in stripes, and `flanks` already has the sums of Forward and Backward."""
    flanks[N], flanks[C] = math.exp(flanks[N] - score), math.exp(flanks[C] - score)
    total = flanks[N] + flanks[C]
    for stripe in range(4):
        for cell in range(2 * depth):
            k = min(stripe * depth + cell // 2 + 1, behind.shape[1] - 1)
            nats = cells[cell, stripe] + behind[cell & 1, k] - score
            cells[cell, stripe] = math.exp(nats) if nats > -87 else np.float32(0)
            total += cells[cell, stripe]
    for cell in range(2 * depth):
        ln.store(cells, cell, ln.load(cells, cell) * (np.float32(1) / total))
    flanks[N], flanks[C] = flanks[N] / total, flanks[C] / total


def _decode(logs: Logs, depth: int, sequence: Array1[np.uint8], rows: Rows, cells: Rows, trail: Rows) -> np.float32:
    """Fills `cells` and `trail` with posteriors, and returns the score."""
    length, leave = len(sequence), np.float32(2) / np.float32(len(sequence) + 2)
    move, loop = np.float32(math.log(np.float64(leave))), np.float32(math.log(np.float64(np.float32(1) - leave)))
    n, c = np.float32(0), _NEVER
    _clear(rows)
    for i in range(1, length + 1):
        trail[2 * i, N], trail[2 * i, C], row = n, c, rows[3 * (i & 1) :]
        end = _forward_row(logs, logs.scores[sequence[i - 1]], n + move, rows[3 * (~i & 1) :], row)
        n, c = n + loop, _sum(logs, c + loop, end)
        for stripe in range(4):
            for cell in range(2 * depth):
                k = min(stripe * depth + cell // 2 + 1, rows.shape[1] - 1)
                cells[2 * depth * i + cell, stripe] = row[cell & 1, k]
    score, n, c = c + move, _NEVER, move
    _clear(rows)
    for i in range(length, 0, -1):
        row = rows[3 * (i & 1) :]
        begin = _backward_row(logs, logs.scores[sequence[min(i, length - 1)]], c, rows[3 * (~i & 1) :], row)
        n = _sum(logs, n + loop, begin + move)
        trail[2 * i, N], trail[2 * i, C] = trail[2 * i, N] + n + loop, trail[2 * i, C] + c + loop
        _to_posteriors(depth, row, score, cells[2 * depth * i :], trail[2 * i])
        c += loop
    return score


@ln.kernel(lanes=4, flush_to_zero=True)
def align(
    item: int,
    odds: Odds,
    logs: Logs,
    residues: Array1[np.uint8],
    groups: Groups,
    products: Work2[np.float32],
    trails: Work2[np.float32],
    row: Work2[np.float32],
    paths: Work2[np.uint8],
    rows: Work2[np.float32],
    out: Alignments,
) -> None:
    """Like `align_envelopes`, for one target. `rows` is (6, nodes + 2)."""
    given, one = problem_of(odds, groups, item, False), ln.splat(1, np.float32)
    ahead, behind, weights = trails, trails[2 * (given.rows + 1) :], trails[4 * (given.rows + 1) :]
    # With every other factor 1, `choose` takes the posteriors as they are.
    problem = Problem(
        given.depth, given.rows, given.first, given.moves, given.start, given.length, one - 1, given.again
    )
    for i in range(2 * (given.rows + 1)):
        record(trails, i, (one, one, one, one, one, one, one))
    if _decode(logs, given.depth, residues[groups.start[item, 0] :][: given.rows], rows, products, behind) > _NEVER:
        ending = choose(problem, products, ahead, behind, row, weights, paths)
        if abs(ln.extract(ending.total, 0)) < np.inf:
            trace(odds, residues, groups, item, 0, ending, paths, products, weights, out)
