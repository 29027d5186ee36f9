"""Configures models as local profiles, and converts them to each stage's numbers (Eddy 2011).

A match score is log(emission / background), and an insert scores 0. MSV holds scores in thirds of a bit, Viterbi in
1/500 bit, and Forward as odds. Every value is rounded as HMMER rounds it.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work2
from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM

SYMBOLS = 32
"""Columns in a table with one for each symbol: the largest alphabet, rounded up to whole vectors."""

ENTER = 7
"""The column of the local entry into a node's match state, after the seven transitions out of the node."""

TRANSITION_COLUMNS = ENTER + 1

LOWEST = -32768
MSV_SCALE = np.float32(3 / math.log(2))  # units in a nat
VITERBI_SCALE = np.float32(500 / math.log(2))

# The columns of `NodeTables.viterbi_transitions`. The recurrence in `viterbi.py` shows what they are.
START, MATCH_ON, INSERT_OPEN, INSERT_ON, DELETE_OPEN, DELETE_ON, DELETE_MATTERS, VITERBI_COLUMNS = range(8)
VITERBI_PADDING = np.where(np.arange(VITERBI_COLUMNS) == DELETE_MATTERS, -LOWEST - 1, LOWEST)


class Symbols(NamedTuple):
    """An alphabet as arrays."""

    background: Array1[np.float32]  # (residues,)
    stands_for: Array2[np.bool_]  # (symbols, residues): all false for the gap, the stop and "missing"


class NodeTables(NamedTuple):
    """One row for each node of a pack of models, and a last one for padding, in which nothing is possible."""

    scores: Array2[np.float32]  # (rows, SYMBOLS): match log-odds in nats
    msv: Array2[np.int16]  # the same in thirds of a bit
    viterbi: Array2[np.int16]  # and in 1/500 bit
    odds: Array2[np.float32]  # and as odds
    transition_scores: Array2[np.int16]  # (rows, ENTER + 1): the transitions and the entry, in 1/500 bit
    viterbi_transitions: Array2[np.int16]  # (rows, VITERBI_COLUMNS): the same, as the Viterbi filter combines them
    transitions: Array2[np.float32]  # (rows, TRANSITION_COLUMNS): the same as probabilities


class Workspace(NamedTuple):
    """What `score_nodes` needs for one model."""

    logs: Work2[np.float32]  # the transitions and the entry, in nats

    @classmethod
    def sized(cls, nodes: int) -> Self:
        return cls(logs=ln.work(nodes, ENTER + 1))


def _rounded(score: np.float32, scale: np.float32) -> np.float64:
    """The score in an integer filter's units. Halves are rounded away from zero, and it is clipped to 16 bits."""
    scaled = np.float64(score * scale)
    return ln.minimum(ln.maximum(ln.copysign(ln.floor(abs(scaled) + 0.5), scaled), LOWEST), -LOWEST - 1)


def odds_of(score: np.float32) -> np.float32:
    """The exponential by the polynomial of the Cephes library, whose last bit Forward's results depend on."""
    held = ln.maximum(score, np.float32(-88))
    whole = ln.floor(held * np.float32(1 / math.log(2)) + np.float32(0.5))
    rest = held - whole * np.float32(0.693359375) - whole * np.float32(-2.12194440e-4)
    series = np.float32(1.9875691500e-4) * rest + np.float32(1.3981999507e-3)
    series = (series * rest + np.float32(8.3334519073e-3)) * rest + np.float32(4.1665795894e-2)
    series = (series * rest + np.float32(1.6666665459e-1)) * rest + np.float32(5.0000001201e-1)
    power = ln.reinterpret(np.int32((np.int32(whole) + 127) << 23), np.float32)
    return (series * (rest * rest) + rest + np.float32(1)) * power


def _log(probability: np.float32) -> np.float32:
    return np.float32(ln.log(np.float64(probability)))


def score_symbols(match: Array1[np.float32], symbols: Symbols, scores: Array1[np.float32]) -> None:
    """One node's row of `NodeTables.scores`. An ambiguous symbol gets the mean score of what it stands for."""
    residues = len(match)
    for x in range(residues):
        scores[x] = ln.log(np.float64(match[x]) / symbols.background[x])
    for x in range(residues, SYMBOLS):
        scores[x] = -np.inf
    for x in range(residues + 1, len(symbols.stands_for) - 2):
        total = np.float32(0)
        weight = np.float32(0)
        for y in range(residues):
            if symbols.stands_for[x, y]:
                total += scores[y] * symbols.background[y]
                weight += symbols.background[y]
        scores[x] = total / weight


def _score_emissions(match: Array1[np.float32], symbols: Symbols, tables: NodeTables, row: int) -> None:
    scores = tables.scores[row]
    score_symbols(match, symbols, scores)
    for x in range(SYMBOLS):
        tables.msv[row, x] = _rounded(scores[x], MSV_SCALE)
        tables.viterbi[row, x] = _rounded(scores[x], VITERBI_SCALE)
        tables.odds[row, x] = odds_of(scores[x])


def _score_transitions(transitions: Array2[np.float32], logs: Array2[np.float32]) -> None:
    """Fill `logs`. Entry at a node is in proportion to its match state's occupancy. Nothing leaves the last node."""
    nodes = len(transitions) - 1
    occupancy = transitions[0, MI] + transitions[0, MM]
    total = np.float32(0)
    for k in range(1, nodes + 1):
        logs[k - 1, ENTER] = occupancy
        total += occupancy * np.float32(nodes - k + 1)
        from_match = occupancy * (transitions[k, MM] + transitions[k, MI])
        occupancy = np.float32(from_match + (1.0 - occupancy) * transitions[k, DM])
    for k in range(nodes):
        logs[k, ENTER] /= total
        for t in range(ENTER):
            logs[k, t] = transitions[k + 1, t] if k + 1 < nodes else np.float32(0)
        for t in range(ENTER + 1):
            logs[k, t] = _log(logs[k, t])


def fill_viterbi_transitions(scores: Array2[np.int16], out: Array2[np.int16]) -> None:
    """One model's rows of `viterbi_transitions`, from its rows of `transition_scores`.

    The filter keeps I and D with the transition back to a match state already paid, which saves it two additions.
    """
    next_return = LOWEST
    next_start = LOWEST
    matters = -LOWEST - 1
    for k in range(len(scores) - 1, -1, -1):
        # A return that is impossible would wipe out the score that it is added to; one of 30 bits is as good as that.
        delete_return = max(scores[k, DM], -15000)
        delete_on = max(scores[k, DD] + next_return - delete_return, LOWEST)
        if k + 1 < len(scores):  # below this, a delete score loses to a new start at every later node
            matters = min(next_start, matters - delete_on)
        out[k, START] = scores[k, ENTER]
        out[k, MATCH_ON] = scores[k, MM]
        out[k, INSERT_OPEN] = max(scores[k, MI] + scores[k, IM], LOWEST)
        out[k, INSERT_ON] = scores[k, II]
        out[k, DELETE_OPEN] = max(scores[k, MD] + next_return, LOWEST)
        out[k, DELETE_ON] = delete_on
        out[k, DELETE_MATTERS] = max(matters, LOWEST)
        next_return = delete_return
        next_start = scores[k, ENTER]


@ln.kernel()
def score_nodes(
    model: int,
    match: Array2[np.float32],
    transitions: Array2[np.float32],
    first_nodes: Array1[np.int64],
    symbols: Symbols,
    tables: NodeTables,
    work: Workspace,
) -> None:
    """Fills one model's rows of the tables. `match` and `transitions` hold each model's begin row before its nodes."""
    first = first_nodes[model]
    nodes = first_nodes[model + 1] - first_nodes[model]
    begin = first + model
    logs = work.logs[:nodes]
    _score_transitions(transitions[begin : begin + nodes + 1], logs)
    for k in range(nodes):
        _score_emissions(match[begin + 1 + k], symbols, tables, first + k)
        for t in range(ENTER + 1):
            tables.transitions[first + k, t] = odds_of(logs[k, t])
            # An insert that loops for free would never end.
            tables.transition_scores[first + k, t] = min(_rounded(logs[k, t], VITERBI_SCALE), -1.0 if t == II else 0.0)
    fill_viterbi_transitions(tables.transition_scores[first : first + nodes], tables.viterbi_transitions[first:])
