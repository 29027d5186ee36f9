"""From the numbers of a HMMER2 file to probabilities, and from those to the scores of a search.

Scores are whole thousandths of a bit. Each value is rounded to float32 where HMMER 2.3.2 holds it in one, and its two
constants have only HMMER's digits: a last bit can tip a score to the next thousandth.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3
from biolanes.protein.records import DD, DM, II, IM, INSERT, MATCH, MD, MM

BEGIN, END, LEFT_WING, RIGHT_WING = range(7, 11)
"""The columns after the seven transitions: B to M and M to E. A profile adds whether each stands for a wing."""
FILE_TRANSITIONS = END + 1
TRANSITIONS = RIGHT_WING + 1

NB, NN, EC, EJ, CT, CC, JB, JJ, NULL_LOOP, NULL_END = range(10)
"""The transitions outside the nodes, as the XT and NULT lines give them."""

RF, CS = range(2)
"""The columns of `Probabilities.marks`."""

SYMBOLS = 32
"""The width of a table of emission scores."""

BIT = 1000  # scores in a bit
IMPOSSIBLE = -500_000_000
"""Four of these still fit in an int32. Any score below half of it stands for no path."""

LN_2 = 0.69314718
LOG2_E = 1.44269504
_LOG_OF_ZERO = -9999.0


class Probabilities(NamedTuple):
    """A pack's models. Model m has the rows from first[m] up to first[m + 1], one for each node from 0.

    Row 0 has only B -> D1, in the column of M -> D.
    """

    first: Array1[np.int64]
    match: Array2[np.float32]  # (rows, residues)
    inserts: Array2[np.float32]  # (rows, residues)
    transitions: Array2[np.float32]  # (rows, FILE_TRANSITIONS)
    specials: Array2[np.float32]  # (models, 10)
    null: Array2[np.float32]  # (models, residues)
    marks: Array2[np.uint8]  # (rows, 2): the RF and CS annotations


class Profiles(NamedTuple):
    """The scores of `Probabilities`, row for row."""

    first: Array1[np.int64]
    emissions: Array3[np.int32]  # (rows, 2, SYMBOLS): of MATCH and INSERT
    transitions: Array2[np.int32]  # (rows, TRANSITIONS)
    specials: Array2[np.int32]  # (models, 8)


def _total(values: Array1[np.float32]) -> np.float32:
    total = np.float32(0)
    for index in range(len(values)):
        total += values[index]
    return total


def are_equal(one: Array1[Any], other: Array1[Any]) -> bool:
    """Whether two arrays are equal. Most nodes have the insert emissions of the node before, which saves work."""
    differences = 0
    for index in range(len(one)):
        differences += one[index] != other[index]
    return differences == 0


def copy(source: Array1[Any], target: Array1[Any]) -> None:
    for index in range(len(source)):
        target[index] = source[index]


def normalise(values: Array1[np.float32]) -> None:
    """Scale the values to a sum of 1. Zeros become uniform."""
    total = _total(values)
    for index in range(len(values)):
        values[index] = values[index] / total if total else np.float32(1 / len(values))


def _probability(score: np.float32, null: np.float32) -> np.float32:
    return np.float32(0 if score == math.inf else null * math.exp(np.float64(score) / BIT * LN_2))


def _normalise_state(to_nodes: Array2[np.float32], start: int, stop: int, other: np.float32) -> np.float32:
    """Normalise the transitions of B or of a match state: the columns to_nodes[:, start:stop], and then `other`.

    The columns change in place, and the new value of `other` is returned. A product with the reciprocal and a quotient
    round differently, and HMMER2's scores need each where it stands here.
    """
    total = np.float32(0)
    for row in range(len(to_nodes)):
        for transition in range(start, stop):
            total += to_nodes[row, transition]
    total += other
    if not total:
        return other
    reciprocal = np.float32(1 / np.float64(total))
    for row in range(len(to_nodes)):
        for transition in range(start, stop):
            to_nodes[row, transition] *= reciprocal
    return other / total


def _normalise_transitions(transitions: Array2[np.float32]) -> None:
    """Make the transitions out of each state of one model add up to 1. The last node has no choice to make."""
    to_delete = transitions[0, MD] / (transitions[0, MD] + transitions[0, MM]) if transitions[0, MD] else np.float32(0)
    transitions[0, MD] = _normalise_state(transitions[1:], BEGIN, BEGIN + 1, to_delete)
    for node in range(1, len(transitions) - 1):
        transitions[node, END] = _normalise_state(transitions[node : node + 1], MM, MD + 1, transitions[node, END])
        normalise(transitions[node][IM : II + 1])
        normalise(transitions[node][DM : DD + 1])


@ln.kernel()
def to_probabilities(model: int, models: Probabilities) -> None:
    """Convert a text file's scores in place, and make each distribution add up to 1. Infinity stands for `*`."""
    first = models.first[model]
    last = models.first[model + 1]
    one = np.float32(1)
    null = models.null[model]
    specials = models.specials[model]
    previous = ln.scratch(np.float32, SYMBOLS)
    for residue in range(len(null)):
        null[residue] = _probability(null[residue], np.float32(1 / len(null)))
    for row in range(first, last):
        for residue in range(len(null)):
            models.match[row, residue] = _probability(models.match[row, residue], null[residue])
        normalise(models.match[row])
        if row > first and are_equal(models.inserts[row], previous):
            copy(models.inserts[row - 1], models.inserts[row])
        else:
            copy(models.inserts[row], previous)
            for residue in range(len(null)):
                models.inserts[row, residue] = _probability(previous[residue], null[residue])
            normalise(models.inserts[row])
        for transition in range(FILE_TRANSITIONS):
            models.transitions[row, transition] = _probability(models.transitions[row, transition], one)
    _normalise_transitions(models.transitions[first:last])
    normalise(null)
    for transition in range(len(specials)):
        specials[transition] = _probability(specials[transition], one)
    for transition in range(0, len(specials), 2):
        normalise(specials[transition : transition + 2])


def _bits(odds: np.float32) -> float:
    return math.log(np.float64(odds)) * LOG2_E if odds > 0 else _LOG_OF_ZERO


def _rounded(bits: float) -> int:
    return math.floor(0.5 + BIT * bits) if bits > _LOG_OF_ZERO else IMPOSSIBLE


def _score(probability: np.float32, null: np.float32) -> int:
    return _rounded(_bits(probability / null))


def _mean_score(bits: Array1[np.float64], null: Array1[np.float32], residue_masks: int) -> int:
    weighted = weight = np.float32(0)
    for residue in range(len(null)):
        if residue_masks >> residue & 1:
            weighted = np.float32(weighted + null[residue] * bits[residue])
            weight += null[residue]
    return int(BIT * np.float64(weighted) / weight)


def score_symbols(
    emitted: Array1[np.float32],
    null: Array1[np.float32],
    residue_masks: Array1[np.int32],
    bits: Array1[np.float64],
    scores: Array1[np.int32],
) -> None:
    """Score each symbol. An ambiguous one gets the mean score of the residues in its mask. `bits` is workspace."""
    for residue in range(len(null)):
        bits[residue] = _bits(emitted[residue] / null[residue])
        scores[residue] = _rounded(bits[residue])
    every = (1 << len(null)) - 1
    unknown = _mean_score(bits, null, every)
    for symbol in range(len(null), SYMBOLS):
        scores[symbol] = unknown if residue_masks[symbol] == every else _mean_score(bits, null, residue_masks[symbol])


def _nats(probability: np.float32) -> float:
    return math.log(np.float64(probability)) if probability > 0 else -math.inf


def _followed_by(nats: np.float32, probability: np.float32) -> np.float32:
    """The log probability of a path with one more transition."""
    return np.float32(nats + _nats(probability))


def _merge_wing(direct: np.float32, wing: np.float32, summed: bool, null: np.float32) -> tuple[int, bool]:
    """The score of a direct transition or the wing beside it, and whether the wing adds a bit or more to it.

    `direct` and `null` are probabilities, and `wing` is in nats.
    """
    straight = np.float32(_nats(direct))
    nats = max(straight, wing)
    if summed and nats > -math.inf:
        nats = np.float32(nats + math.log(1 + math.exp(np.float64(min(straight, wing) - nats))))
    against_null = nats - _nats(null)
    score = math.floor(0.5 + BIT * LOG2_E * against_null) if against_null > _LOG_OF_ZERO else IMPOSSIBLE
    return score, score - _score(direct, null) >= BIT


def _score_entries(
    transitions: Array2[np.float32], null_loop: np.float32, summed: bool, scores: Array2[np.int32]
) -> None:
    """Every domain must emit, so B -> Mk also stands for the left wing B -> D1 -> ... -> D(k-1) -> Mk."""
    wing = np.float32(-math.inf)
    to_delete = np.float32(_nats(transitions[0, MD]))  # from B to this node's delete state
    for node in range(1, len(transitions)):
        scores[node, BEGIN], scores[node, LEFT_WING] = _merge_wing(transitions[node, BEGIN], wing, summed, null_loop)
        wing = _followed_by(to_delete, transitions[node, DM])
        to_delete = _followed_by(to_delete, transitions[node, DD])


def _score_exits(transitions: Array2[np.float32], summed: bool, scores: Array2[np.int32]) -> None:
    """Mk -> E also stands for the right wing Mk -> D(k+1) -> ... -> DM -> E. The last node always goes to E."""
    last = len(transitions) - 1
    scores[last, END] = 0
    scores[last, RIGHT_WING] = False
    from_delete = np.float32(0)  # from the next node's delete state to E
    for node in range(last - 1, 0, -1):
        wing = _followed_by(from_delete, transitions[node, MD])
        scores[node, END], scores[node, RIGHT_WING] = _merge_wing(transitions[node, END], wing, summed, np.float32(1))
        from_delete = _followed_by(from_delete, transitions[node, DD])


@ln.kernel()
def to_scores(
    model: int, models: Probabilities, residue_masks: Array1[np.int32], summed: bool, profiles: Profiles
) -> None:
    """Convert a model to a profile. `summed` merges the wings by a sum, for Forward, and not by a maximum.

    A transition to an emitting state is scored against the null model's loop.
    """
    first = models.first[model]
    last = models.first[model + 1]
    one = np.float32(1)
    null = models.null[model]
    specials = models.specials[model]
    bits = ln.scratch(np.float64, SYMBOLS)
    null_loop = specials[NULL_LOOP]
    for row in range(first, last):
        score_symbols(models.match[row], null, residue_masks, bits, profiles.emissions[row, MATCH])
        if row > first and are_equal(models.inserts[row], models.inserts[row - 1]):
            copy(profiles.emissions[row - 1, INSERT], profiles.emissions[row, INSERT])
        else:
            score_symbols(models.inserts[row], null, residue_masks, bits, profiles.emissions[row, INSERT])
        for transition in range(TRANSITIONS):
            profiles.transitions[row, transition] = IMPOSSIBLE
        for transition in range(BEGIN if first < row < last - 1 else 0):
            silent = transition in (MD, DD)
            profiles.transitions[row, transition] = _score(
                models.transitions[row, transition], one if silent else null_loop
            )
    profiles.transitions[first, MD] = _score(models.transitions[first, MD], one)
    _score_entries(models.transitions[first:last], null_loop, summed, profiles.transitions[first:last])
    _score_exits(models.transitions[first:last], summed, profiles.transitions[first:last])
    for transition in range(NULL_LOOP):
        loops = transition & 1 and transition != EJ
        against = null_loop if loops else np.float32(1 - np.float64(null_loop)) if transition == CT else one
        profiles.specials[model, transition] = _score(specials[transition], against)
