"""The Forward score of HMMER 2.3.2: the recurrence of `viterbi`, with a tabulated log-sum for each maximum.

The table's entries are rounded down, so the result depends on the order of the sums. This is HMMER's order, in which
each node waits for the one before it. So a lane holds a sequence.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work2
from biolanes.protein.hmmer2.kernels.scores import (
    BEGIN,
    BIT,
    CC,
    CT,
    EC,
    EJ,
    END,
    IMPOSSIBLE,
    JB,
    JJ,
    LN_2,
    LOG2_E,
    NB,
    NN,
    SYMBOLS,
    Profiles,
)
from biolanes.protein.records import DD, DELETE, DM, II, IM, INSERT, MATCH, MD, MI, MM

_NEGLIGIBLE = 11 * BIT  # a term so much smaller adds less than one unit


@cache
def log_sums() -> NDArray[np.int32]:
    """log2(1 + 2^-d) for each difference d."""
    return (BIT * LOG2_E * np.log(1 + np.exp(LN_2 * -np.arange(_NEGLIGIBLE + 1) / BIT))).astype(np.int32)


class SequenceGroups(NamedTuple):
    """Sequences that meet one model together. An empty lane has no length."""

    model: Array1[np.int64]
    start: Array2[np.int32]  # (groups, lanes)
    length: Array2[np.int32]


def log_sum(table: Array1[np.int32], one: int, other: int) -> int:
    return max(one, other) + table[min(abs(one - other), _NEGLIGIBLE)]


def _sum(table: Array1[np.int32], one: ln.Vector, other: ln.Vector) -> ln.Vector:
    larger = ln.maximum(one, other)
    apart = ln.minimum(ln.reinterpret(larger - ln.minimum(one, other), np.uint32), _NEGLIGIBLE)
    return larger + ln.gather(table, ln.reinterpret(apart, np.int32))


def _advance(
    table: Array1[np.int32],
    transitions: Array2[np.int32],
    emissions: Array3[np.int32],
    symbols: ln.Vector,
    begin: ln.Vector,
    row: Array2[np.int32],
) -> ln.Vector:
    """One row. Returns E. The states are held above `IMPOSSIBLE`, so that no sum overflows."""
    emitting = silent = delete = end = ln.splat(IMPOSSIBLE, np.int32)
    for node in range(1, len(transitions)):
        step = transitions[node]
        cell = row[3 * node :]
        was_match = ln.load(cell, MATCH)
        was_insert = ln.load(cell, INSERT)
        match = _sum(table, emitting, _sum(table, begin + step[BEGIN], silent))
        insert = _sum(table, was_match + step[MI], was_insert + step[II])
        match = ln.maximum(match + ln.lookup(emissions, (node, MATCH, 0), symbols, SYMBOLS), IMPOSSIBLE)
        insert = ln.maximum(insert + ln.lookup(emissions, (node, INSERT, 0), symbols, SYMBOLS), IMPOSSIBLE)
        emitting = _sum(table, was_match + step[MM], was_insert + step[IM])
        silent = ln.load(cell, DELETE) + step[DM]
        ln.store(cell, MATCH, match)
        ln.store(cell, INSERT, insert)
        ln.store(cell, DELETE, delete)
        delete = ln.maximum(_sum(table, match + step[MD], delete + step[DD]), IMPOSSIBLE)
        end = _sum(table, end, match + step[END])
    return end


@ln.kernel(lanes=np.int32, cpu_only=True)
def forward(
    group: int,
    profiles: Profiles,
    table: Array1[np.int32],
    residues: Array1[np.uint8],
    groups: SequenceGroups,
    row: Work2[np.int32],
    scores: Array2[np.int32],
) -> None:
    """`row` has 3 vectors for each node, and for node 0. `scores` is (groups, lanes)."""
    first = profiles.first[groups.model[group]]
    last = profiles.first[groups.model[group] + 1]
    specials = profiles.specials[groups.model[group]]
    start = ln.load(groups.start, group)
    length = ln.load(groups.length, group)
    for cell in range(3 * (last - first)):
        ln.store(row, cell, IMPOSSIBLE)
    joined = closed = ln.splat(IMPOSSIBLE, np.int32)
    begin = ln.splat(specials[NB], np.int32)
    for i in range(ln.largest(length)):
        symbols = ln.convert(ln.gather(residues, start + i, length > i), np.int32)
        end = _advance(table, profiles.transitions[first:last], profiles.emissions[first:last], symbols, begin, row)
        joined = ln.maximum(_sum(table, joined + specials[JJ], end + specials[EJ]), IMPOSSIBLE)
        closed = ln.select(
            length > i, ln.maximum(_sum(table, closed + specials[CC], end + specials[EC]), IMPOSSIBLE), closed
        )
        unstarted = ln.splat(max((i + 1) * specials[NN] + specials[NB], IMPOSSIBLE), np.int32)
        begin = _sum(table, unstarted, joined + specials[JB])
    ln.store(scores, group, closed + specials[CT])


forward_alone = forward.with_lanes(1)
