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
"""The columns after the seven transitions: B to M and M to E. A profile adds whether each stands for deletes."""
FILE_STEPS, STEPS = END + 1, RIGHT_WING + 1

NB, NN, EC, EJ, CT, CC, JB, JJ, NULL_STAY, NULL_LEAVE = range(10)
"""The transitions outside the nodes, as the XT and NULT lines give them."""

SYMBOLS = 32
"""The width of a table of emission scores."""

BIT = 1000
IMPOSSIBLE = -500_000_000
"""Four of these still fit in an int32. Any score below half of it stands for no path."""

LN_2, LOG2_E = 0.69314718, 1.44269504
_LOG_OF_ZERO = -9999.0


class Models(NamedTuple):
    """Model m has the rows from first[m] up to first[m + 1]. Its row 0 has only B to D, in the column of M to D."""

    first: Array1[np.int64]
    match: Array2[np.float32]  # (rows, residues)
    inserts: Array2[np.float32]  # (rows, residues)
    steps: Array2[np.float32]  # (rows, FILE_STEPS)
    specials: Array2[np.float32]  # (models, 10)
    null: Array2[np.float32]  # (models, residues)
    marks: Array2[np.uint8]  # (rows, 2): the RF and CS annotations


class Profiles(NamedTuple):
    """The scores of `Models`, row for row."""

    first: Array1[np.int64]
    emissions: Array3[np.int32]  # (rows, 2, SYMBOLS): of MATCH and INSERT
    steps: Array2[np.int32]  # (rows, STEPS)
    specials: Array2[np.int32]  # (models, 8)


def _total(values: Array1[np.float32]) -> np.float32:
    total = np.float32(0)
    for index in range(len(values)):
        total += values[index]
    return total


def are_equal(one: Array1[Any], other: Array1[Any]) -> bool:
    """Most nodes insert as the one before them does, which saves converting their scores."""
    differences = 0
    for index in range(len(one)):
        differences += one[index] != other[index]
    return differences == 0


def copy(source: Array1[Any], target: Array1[Any]) -> None:
    for index in range(len(source)):
        target[index] = source[index]


def normalise(values: Array1[np.float32]) -> None:
    """Zeros become uniform."""
    total = _total(values)
    for index in range(len(values)):
        values[index] = values[index] / total if total else np.float32(1 / len(values))


def _probability(score: np.float32, null: np.float32) -> np.float32:
    return np.float32(0 if score == math.inf else null * math.exp(np.float64(score) / BIT * LN_2))


def _share(part: np.float32, rest: np.float32) -> np.float32:
    return part / (part + rest)


def _settle_steps(steps: Array2[np.float32]) -> None:
    nodes, entries = len(steps) - 1, np.float32(0)
    steps[0, MD] = _share(steps[0, MD], steps[0, MM])
    for node in range(1, nodes + 1):
        entries += steps[node, BEGIN]
    entries += steps[0, MD]
    steps[0, MD] /= entries
    for node in range(1, nodes + 1):
        steps[node, BEGIN] *= np.float32(1 / np.float64(entries))
    for node in range(1, nodes):
        exits = _total(steps[node][MM : MD + 1]) + steps[node, END]
        for step in range(MM, MD + 1):
            steps[node, step] *= np.float32(1 / np.float64(exits))
        steps[node, END] /= exits
        normalise(steps[node][IM : II + 1])
        normalise(steps[node][DM : DD + 1])


@ln.kernel()
def to_probabilities(model: int, models: Models) -> None:
    """Convert a text file's scores in place, and make each distribution add up to 1. Infinity stands for `*`."""
    first, last, one = models.first[model], models.first[model + 1], np.float32(1)
    null, specials, previous = models.null[model], models.specials[model], ln.scratch(np.float32, SYMBOLS)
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
        for step in range(FILE_STEPS):
            models.steps[row, step] = _probability(models.steps[row, step], one)
    _settle_steps(models.steps[first:last])
    normalise(null)
    for step in range(len(specials)):
        specials[step] = _probability(specials[step], one)
    for step in range(0, len(specials), 2):
        normalise(specials[step : step + 2])


def _bits(odds: np.float32) -> float:
    return math.log(np.float64(odds)) * LOG2_E if odds > 0 else _LOG_OF_ZERO


def _rounded(bits: float) -> int:
    return math.floor(0.5 + BIT * bits) if bits > _LOG_OF_ZERO else IMPOSSIBLE


def _score(probability: np.float32, null: np.float32) -> int:
    return _rounded(_bits(probability / null))


def _mean_score(bits: Array1[np.float64], null: Array1[np.float32], members: int) -> int:
    weighted = weight = np.float32(0)
    for residue in range(len(null)):
        if members >> residue & 1:
            weighted = np.float32(weighted + null[residue] * bits[residue])
            weight += null[residue]
    return int(BIT * np.float64(weighted) / weight)


def score_symbols(
    emitted: Array1[np.float32],
    null: Array1[np.float32],
    members: Array1[np.int32],
    bits: Array1[np.float64],
    scores: Array1[np.int32],
) -> None:
    """An ambiguous symbol gets the mean score of the residues in its bit mask of `members`. `bits` is workspace."""
    for residue in range(len(null)):
        bits[residue] = _bits(emitted[residue] / null[residue])
        scores[residue] = _rounded(bits[residue])
    every = (1 << len(null)) - 1
    unknown = _mean_score(bits, null, every)
    for symbol in range(len(null), SYMBOLS):
        scores[symbol] = unknown if members[symbol] == every else _mean_score(bits, null, members[symbol])


def _log(probability: np.float32) -> float:
    return math.log(np.float64(probability)) if probability > 0 else -math.inf


def _either(direct: np.float32, deletes: float, summed: bool) -> np.float32:
    """The log probability of the better of two ways, or of both."""
    low, high = min(direct, np.float32(deletes)), max(direct, np.float32(deletes))
    return np.float32(high + math.log(1 + math.exp(np.float64(low - high)))) if summed and low > -math.inf else high


def _wing_score(log: float) -> int:
    return math.floor(0.5 + BIT * LOG2_E * log) if log > _LOG_OF_ZERO else IMPOSSIBLE


def _fold_wings(steps: Array2[np.float32], stay: np.float32, summed: bool, scores: Array2[np.int32]) -> None:
    """Fold the deletes at a model's two ends into its entries and exits, so that every domain emits a residue."""
    nodes, one = len(steps) - 1, np.float32(1)
    wing = np.float32(_log(steps[0, MD]))
    for node in range(1, nodes + 1):
        entry = np.float32(_log(steps[node, BEGIN]))
        if node > 1:
            entry = _either(entry, np.float64(wing) + _log(steps[node - 1, DM]), summed)
            wing = np.float32(wing + _log(steps[node - 1, DD]))
        scores[node, BEGIN] = _wing_score(np.float64(entry) - _log(stay))
        scores[node, LEFT_WING] = node > 1 and _score(steps[node, BEGIN], stay) + BIT <= scores[node, BEGIN]
    scores[nodes, END] = scores[nodes, RIGHT_WING] = 0
    wing = np.float32(0)
    for node in range(nodes - 1, 0, -1):
        leaving = _either(np.float32(_log(steps[node, END])), np.float64(wing) + _log(steps[node, MD]), summed)
        wing = np.float32(wing + _log(steps[node, DD]))
        scores[node, END] = _wing_score(np.float64(leaving))
        scores[node, RIGHT_WING] = _score(steps[node, END], one) + BIT <= scores[node, END]


@ln.kernel()
def to_scores(model: int, models: Models, members: Array1[np.int32], summed: bool, profiles: Profiles) -> None:
    """A step to an emitting state is scored against the null model's loop. `summed` is for the Forward algorithm."""
    first, last, one = models.first[model], models.first[model + 1], np.float32(1)
    null, specials, bits = models.null[model], models.specials[model], ln.scratch(np.float64, SYMBOLS)
    stay = specials[NULL_STAY]
    for row in range(first, last):
        score_symbols(models.match[row], null, members, bits, profiles.emissions[row, MATCH])
        if row > first and are_equal(models.inserts[row], models.inserts[row - 1]):
            copy(profiles.emissions[row - 1, INSERT], profiles.emissions[row, INSERT])
        else:
            score_symbols(models.inserts[row], null, members, bits, profiles.emissions[row, INSERT])
        for step in range(STEPS):
            profiles.steps[row, step] = IMPOSSIBLE
        for step in range(BEGIN if first < row < last - 1 else 0):
            silent = step in (MD, DD)
            profiles.steps[row, step] = _score(models.steps[row, step], one if silent else stay)
    profiles.steps[first, MD] = _score(models.steps[first, MD], one)
    _fold_wings(models.steps[first:last], stay, summed, profiles.steps[first:last])
    for step in range(NULL_STAY):
        loops = step & 1 and step != EJ
        against = stay if loops else np.float32(1 - np.float64(stay)) if step == CT else one
        profiles.specials[model, step] = _score(specials[step], against)
