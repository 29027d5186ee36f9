"""Splits a Viterbi path into domains, and scores, corrects and prints them as HMMER 2.3.2 does."""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.protein.hmmer2.kernels.forward import log_sum
from biolanes.protein.hmmer2.kernels.scores import (
    BEGIN,
    BIT,
    CS,
    CT,
    EC,
    END,
    LEFT_WING,
    NB,
    RF,
    RIGHT_WING,
    SYMBOLS,
    Probabilities,
    Profiles,
    normalise,
    score_symbols,
)
from biolanes.protein.hmmer2.kernels.viterbi import IS_FIRST, IS_INSERT, PER_NODE, TracedPairs, sequence_of
from biolanes.protein.records import DD, DM, II, IM, INSERT, MATCH, MD, MI, MM

STRUCTURE_LINE, REFERENCE_LINE, MODEL_LINE, MATCH_LINE, TARGET_LINE, LINES = range(6)

_NULL2_PRIOR = 8 * BIT
_PLUS, _DASH, _DOT = b"+-."
_LOWER_CASE = 32


class Null2(NamedTuple):
    """The tables that the null2 correction needs."""

    residue_masks: Array1[np.int32]  # see `score_symbols`
    log_sums: Array1[np.int32]  # see `log_sum`; empty for no correction


class Domain(ln.Record):
    """One domain of a path. Coordinates count from 1 and include both ends."""

    pair: int
    number: int  # from 1 within its pair, or 0 if it is dropped
    sequence_from: int
    sequence_to: int
    model_from: int
    model_to: int
    columns: int  # the length of its alignment
    bits: np.float32  # after the null2 correction


class Domains(NamedTuple):
    """Pair p has the domains from first[p] up to first[p + 1]."""

    first: Array1[np.int64]
    table: Array1[Domain]


def _mean_emissions(models: Probabilities, model: int, path: Array1[np.int32], mean: Array1[np.float32]) -> None:
    """The mean of the emission distributions of the match and insert states that a path visits."""
    for residue in range(len(mean)):
        mean[residue] = 0
    for i in range(len(path)):
        if path[i]:
            row = models.first[model] + path[i] // PER_NODE
            emissions = models.inserts[row] if path[i] & IS_INSERT else models.match[row]
            for residue in range(len(mean)):
                mean[residue] += emissions[residue]
    normalise(mean)


def _bias(
    models: Probabilities, model: int, null2: Null2, sequence: Array1[np.uint8], path: Array1[np.int32]
) -> np.float32:
    """The bits that a path owes to its composition alone: log2(1 + prior * P(x | null2) / P(x | null)).

    x is the residues in the path's domains, and null2 emits each of them from the path's mean emissions.
    """
    if not len(null2.log_sums):
        return np.float32(0)
    null = models.null[model]
    composition = ln.scratch(np.float32, SYMBOLS)[: len(null)]
    _mean_emissions(models, model, path, composition)
    scores = ln.scratch(np.int32, SYMBOLS)
    score_symbols(composition, null, null2.residue_masks, ln.scratch(np.float64, SYMBOLS), scores)
    log_odds = 0
    for i in range(len(path)):
        log_odds += scores[sequence[i]] if path[i] else 0
    return np.float32(log_sum(null2.log_sums, 0, log_odds - _NULL2_PRIOR)) / np.float32(BIT)


def _deletes(transitions: Array2[np.int32], before: int, last: int) -> int:
    """The score of entering the delete state after node `before`, and of going on as far as that of node `last`."""
    score = int(transitions[before, MD])
    for node in range(before + 1, last):
        score += transitions[node, DD]
    return score


def _score_domain(
    profiles: Profiles, model: int, sequence: Array1[np.uint8], path: Array1[np.int32], domain: Domain
) -> int:
    """Score one domain as a sequence of its own, and fill in its nodes and its number of columns.

    A wing's deletes are scored one transition at a time, so they round differently than in the profile.
    """
    first = profiles.first[model]
    specials = profiles.specials[model]
    transitions = profiles.transitions[first : profiles.first[model + 1]]
    emissions = profiles.emissions[first:]
    node = path[0] // PER_NODE
    state = MATCH
    inserts = 0
    score = specials[NB] + specials[EC] + specials[CT] + emissions[node, MATCH, sequence[0]]
    score += (
        _deletes(transitions, 0, node - 1) + transitions[node - 1, DM]
        if transitions[node, LEFT_WING]
        else transitions[node, BEGIN]
    )
    domain.model_from = 1 if transitions[node, LEFT_WING] else node
    for i in range(1, len(path)):
        before = node
        previous_state = state
        node = path[i] // PER_NODE
        state = INSERT if path[i] & IS_INSERT else MATCH
        if state == INSERT:
            score += transitions[node, II if previous_state == INSERT else MI]
            inserts += 1
        elif node == before + 1:
            score += transitions[before, IM if previous_state == INSERT else MM]
        else:
            score += _deletes(transitions, before, node - 1) + transitions[node - 1, DM]
        score += emissions[node, state, sequence[i]]
    domain.model_to = len(transitions) - 1 if transitions[node, RIGHT_WING] else node
    domain.columns = domain.model_to - domain.model_from + 1 + inserts
    return score + (
        _deletes(transitions, node, len(transitions) - 1) if transitions[node, RIGHT_WING] else transitions[node, END]
    )


@ln.kernel()
def split(
    pair: int,
    models: Probabilities,
    profiles: Profiles,
    null2: Null2,
    pairs: TracedPairs,
    out: Domains,
    totals: Array1[np.float32],
) -> None:
    """Split a pair's path into domains, and keep those above 0 bits, or else the best. `totals` gets their sum."""
    model = pairs.model[pair]
    sequence = sequence_of(pairs, pair)
    path = pairs.paths[pairs.at[pair] :]
    end = kept = 0
    best = out.first[pair]
    totals[pair] = 0
    for index in range(out.first[pair], out.first[pair + 1]):
        start = end
        domain = out.table[index]
        while not path[start]:
            start += 1
        end = start + 1
        while end < len(sequence) and path[end] and not path[end] & IS_FIRST:
            end += 1
        bits = np.float32(
            np.float32(_score_domain(profiles, model, sequence[start:end], path[start:end], domain)) / BIT
        )
        domain.bits = bits - _bias(models, model, null2, sequence[start:end], path[start:end])
        domain.pair = pair
        domain.number = 0
        domain.sequence_from = start + 1
        domain.sequence_to = end
        if domain.bits > 0:
            kept += 1
            domain.number = kept
            totals[pair] += domain.bits
        if domain.bits > out.table[best].bits:
            best = index
    if end and not kept:
        out.table[best].number = 1
        totals[pair] = out.table[best].bits


@ln.kernel()
def correct(pair: int, models: Probabilities, null2: Null2, pairs: TracedPairs, bits: Array1[np.float32]) -> None:
    """Subtract from a Forward score, in `bits`, the null2 correction of the pair's whole Viterbi path."""
    path = pairs.paths[pairs.at[pair] : pairs.at[pair + 1]]
    bits[pair] -= _bias(models, pairs.model[pair], null2, sequence_of(pairs, pair), path)


@ln.kernel()
def render(
    item: int,
    models: Probabilities,
    profiles: Profiles,
    pairs: TracedPairs,
    domains: Array1[Domain],
    letters: Array1[np.uint8],
    consensus: Array1[np.uint8],
    starts: Array1[np.int64],
    lines: Array2[np.uint8],
) -> None:
    """Write a domain's alignment into `lines`, which is (LINES, columns) of spaces, from column starts[item] on."""
    domain = domains[item]
    pair = domain.pair
    i = domain.sequence_from - 1
    sequence = sequence_of(pairs, pair)
    path = pairs.paths[pairs.at[pair] :]
    first = models.first[pairs.model[pair]]
    row = first + domain.model_from - 1
    for column in range(starts[item], starts[item + 1]):
        step = path[i] if i < domain.sequence_to else 0
        state = INSERT if step & IS_INSERT else MATCH
        if state == INSERT:
            lines[MODEL_LINE, column] = _DOT
        else:
            row += 1
            lines[REFERENCE_LINE, column] = models.marks[row, RF]
            lines[STRUCTURE_LINE, column] = models.marks[row, CS]
            lines[MODEL_LINE, column] = consensus[row]
            lines[TARGET_LINE, column] = _DASH
        if first + step // PER_NODE == row:
            letter = letters[sequence[i]]
            lines[TARGET_LINE, column] = letter | _LOWER_CASE if state == INSERT else letter
            if state == MATCH and letter | _LOWER_CASE == consensus[row] | _LOWER_CASE:
                lines[MATCH_LINE, column] = consensus[row]
            elif profiles.emissions[row, state, sequence[i]] > 0:
                lines[MATCH_LINE, column] = _PLUS
            i += 1
