"""Matching objects, from the pairs that overlap.

Pairs are an (n, 2) array, sorted by their first objects. Each function returns the rows of the pairs that it chooses.
"""

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.pathology.scores.kernels import matching as kernels

_ROUNDING = 1e-12
"""An IoU must pass a threshold by this much, so that one of exactly a half is no match however it was rounded."""


def best_partners(pairs: NDArray[np.int32], weights: NDArray[np.float64], objects: int) -> NDArray[np.int64]:
    """Chooses the heaviest pair of each first object. Ties go to the earliest partner."""
    chosen = np.full(objects, -1)
    kernels.best_pairs(len(pairs), pairs, weights, chosen)
    return chosen[chosen >= 0]


def maximum_weight(pairs: NDArray[np.int32], weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """Finds the one-to-one matching of greatest total weight. A weight of 0 or less rules a pair out."""
    if not len(pairs):
        return np.empty(0, np.int64)
    starts = ragged.offsets(np.bincount(pairs[:, 0]))
    columns = int(pairs[:, 1].max()) + 1
    assignment = kernels.Assignment(
        chosen=np.full(len(starts) - 1, -1),
        owners=np.full(columns, -1, np.int32),
        prices=np.zeros(columns),
        seen=np.zeros(columns, np.int32),
        losses=np.empty(columns),
        through=np.empty(columns, np.int64),
        settled=np.empty(columns, np.int32),
        heap=np.empty(len(pairs) + 1, kernels.Candidate),
    )
    kernels.match(len(starts) - 1, starts, pairs, weights, assignment)
    return assignment.chosen[assignment.chosen >= 0]


def maximum_cardinality(pairs: NDArray[np.int32], merits: NDArray[np.float64]) -> NDArray[np.int64]:
    """Finds the one-to-one matching with the most pairs. Ties go to the greatest total merit, each from 0 to 1."""
    return maximum_weight(pairs, merits + len(pairs))


def rows_above(ious: NDArray[np.float64], threshold: float) -> NDArray[np.int64]:
    """Chooses every pair whose IoU is above the threshold."""
    return (ious > threshold + _ROUNDING).nonzero()[0]


def match_above(pairs: NDArray[np.int32], ious: NDArray[np.float64], threshold: float) -> NDArray[np.int64]:
    """Finds the one-to-one matching with the most pairs whose IoU is above the threshold."""
    rows = rows_above(ious, threshold)
    return rows[maximum_cardinality(pairs.take(rows, axis=0), ious[rows])]
