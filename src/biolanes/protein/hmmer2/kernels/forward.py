"""The Forward score of HMMER 2.3.2: the recurrence of `viterbi`, with a tabulated log-sum for each maximum.

The table's entries are rounded down, so the result depends on the order of the sums. This is HMMER's order, in which
each node waits for the one before it. So a lane holds a sequence.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work3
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
    """Sequences that are scored against one model together, one in each lane. An empty lane has the length 0."""

    model: Array1[np.int64]
    start: Array2[np.int32]  # (groups, lanes)
    length: Array2[np.int32]


class Workspace(NamedTuple):
    """What `forward` needs for one group."""

    row: Work3[np.int32]  # (nodes + 1, 3, lanes): M, I and D

    @classmethod
    def sized(cls, nodes: int, lanes: int) -> Self:
        return cls(row=ln.work(nodes + 1, 3, lanes))


def log_sum(table: Array1[np.int32], one: int, other: int) -> int:
    """log2(2^one + 2^other), in thousandths of a bit, from the table of `log_sums`."""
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
    row: Array3[np.int32],
) -> ln.Vector:
    """Replace `row` with the next, and return its E. States are clamped at `IMPOSSIBLE`, so no sum overflows."""
    emitting = silent = delete = end = ln.splat(IMPOSSIBLE, np.int32)
    for node in range(1, len(transitions)):
        t = transitions[node]
        cell = row[node]
        was_match = ln.load(cell, MATCH)
        was_insert = ln.load(cell, INSERT)
        match = _sum(table, emitting, _sum(table, begin + t[BEGIN], silent))
        insert = _sum(table, was_match + t[MI], was_insert + t[II])
        match = ln.maximum(match + ln.lookup(emissions, (node, MATCH, 0), symbols, SYMBOLS), IMPOSSIBLE)
        insert = ln.maximum(insert + ln.lookup(emissions, (node, INSERT, 0), symbols, SYMBOLS), IMPOSSIBLE)
        emitting = _sum(table, was_match + t[MM], was_insert + t[IM])
        silent = ln.load(cell, DELETE) + t[DM]
        ln.store(cell, MATCH, match)
        ln.store(cell, INSERT, insert)
        ln.store(cell, DELETE, delete)
        delete = ln.maximum(_sum(table, match + t[MD], delete + t[DD]), IMPOSSIBLE)
        end = _sum(table, end, match + t[END])
    return end


@ln.kernel(lanes=np.int32, cpu_only=True)
def forward(
    group: int,
    profiles: Profiles,
    table: Array1[np.int32],
    residues: Array1[np.uint8],
    groups: SequenceGroups,
    work: Workspace,
    scores: Array2[np.int32],
) -> None:
    """Write a group's Forward scores, in thousandths of a bit, to `scores`, which is (groups, lanes)."""
    first = profiles.first[groups.model[group]]
    last = profiles.first[groups.model[group] + 1]
    specials = profiles.specials[groups.model[group]]
    start = ln.load(groups.start, group)
    length = ln.load(groups.length, group)
    row = ln.reshape(work.row, (last - first, 3, ln.count()))
    for node in range(last - first):
        for state in range(3):
            ln.store(row, (node, state), IMPOSSIBLE)
    j_score = c_score = ln.splat(IMPOSSIBLE, np.int32)
    begin = ln.splat(specials[NB], np.int32)
    for i in range(ln.largest(length)):
        symbols = ln.convert(ln.gather(residues, start + i, length > i), np.int32)
        end = _advance(table, profiles.transitions[first:last], profiles.emissions[first:last], symbols, begin, row)
        j_score = ln.maximum(_sum(table, j_score + specials[JJ], end + specials[EJ]), IMPOSSIBLE)
        c_score = ln.select(
            length > i, ln.maximum(_sum(table, c_score + specials[CC], end + specials[EC]), IMPOSSIBLE), c_score
        )
        from_n = ln.splat(max((i + 1) * specials[NN] + specials[NB], IMPOSSIBLE), np.int32)
        begin = _sum(table, from_n, j_score + specials[JB])
    ln.store(scores, group, c_score + specials[CT])


forward_alone = forward.with_lanes(1)
