"""The Forward score of HMMER 2.3.2: the recurrence of `plan7_paths`, with a tabulated log-sum for each maximum.

The table's entries are rounded down, so the result depends on the order of the sums. This is HMMER's order, in which
each node waits for the one before it, and each sum is a look-up that vectors would not hasten.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.lanes import Array1, Work2
from biolanes.protein.kernels.plan7_paths import Pairs, sequence_of
from biolanes.protein.kernels.plan7_scores import (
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
    Profiles,
)
from biolanes.protein.records import DD, DELETE, DM, II, IM, INSERT, MATCH, MD, MI, MM

_NEGLIGIBLE = 11 * BIT  # a term so much smaller adds less than one unit


@cache
def log_sums() -> NDArray[np.int32]:
    """log2(1 + 2^-d) for each difference d."""
    return (BIT * LOG2_E * np.log(1 + np.exp(LN_2 * -np.arange(_NEGLIGIBLE + 1) / BIT))).astype(np.int32)


def log_sum(table: Array1[np.int32], one: int, other: int) -> int:
    return max(one, other) + table[min(abs(one - other), _NEGLIGIBLE)]


@ln.kernel()
def forward(
    pair: int, profiles: Profiles, table: Array1[np.int32], pairs: Pairs, row: Work2[np.int64], scores: Array1[np.int64]
) -> None:
    """`row` is (nodes + 1, 3)."""
    model, sequence = pairs.model[pair], sequence_of(pairs, pair)
    steps, specials = profiles.steps[profiles.first[model] : profiles.first[model + 1]], profiles.specials[model]
    emissions = profiles.emissions[profiles.first[model] :]
    for node in range(len(steps)):
        row[node, MATCH] = row[node, INSERT] = row[node, DELETE] = IMPOSSIBLE
    begin, joined, closed = int(specials[NB]), IMPOSSIBLE, IMPOSSIBLE
    for i in range(len(sequence)):
        emitting = silent = delete = end = IMPOSSIBLE
        for node in range(1, len(steps)):
            step, scored = steps[node], emissions[node]
            was_match, was_insert = row[node, MATCH], row[node, INSERT]
            match = log_sum(table, emitting, log_sum(table, begin + step[BEGIN], silent)) + scored[MATCH, sequence[i]]
            insert = log_sum(table, was_match + step[MI], was_insert + step[II]) + scored[INSERT, sequence[i]]
            emitting, silent = log_sum(table, was_match + step[MM], was_insert + step[IM]), row[node, DELETE] + step[DM]
            row[node, MATCH], row[node, INSERT], row[node, DELETE] = match, insert, delete
            delete, end = log_sum(table, match + step[MD], delete + step[DD]), log_sum(table, end, match + step[END])
        joined = log_sum(table, joined + specials[JJ], end + specials[EJ])
        closed = log_sum(table, closed + specials[CC], end + specials[EC])
        begin = log_sum(table, (i + 1) * specials[NN] + specials[NB], joined + specials[JB])
    scores[pair] = closed + specials[CT]
