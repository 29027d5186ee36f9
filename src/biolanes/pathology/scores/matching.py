"""Matching objects, from the pairs that overlap.

Pairs are an (n, 2) array, sorted by their first objects. Each function returns the rows of the pairs that it chooses.
"""

from collections.abc import Sequence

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


def passes(ious: NDArray[np.float64], threshold: float, inclusive: bool = False) -> NDArray[np.bool_]:
    """Returns a mask of the IoUs that are above the threshold or, if `inclusive`, at least as high."""
    return ious > threshold + (-_ROUNDING if inclusive else _ROUNDING)


def thresholds_passed(ious: NDArray[np.float64], thresholds: Sequence[float], inclusive: bool) -> NDArray[np.int64]:
    """Counts how many of some rising thresholds each IoU passes."""
    return np.searchsorted(np.add(thresholds, -_ROUNDING if inclusive else _ROUNDING), ious)


def split_contested(pairs: NDArray[np.int32], rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Divides some rows into those that share no object with another of them, and the rest."""
    first, second = pairs.take(rows, axis=0).T
    is_contested = (np.bincount(first)[first] > 1) | (np.bincount(second)[second] > 1)
    return rows[~is_contested], rows[is_contested]


def one_to_one(pairs: NDArray[np.int32], ious: NDArray[np.float64], rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Finds the one-to-one matching with the most of these rows, and then the greatest total IoU."""
    chosen = pairs.take(rows, axis=0)
    if len(chosen) and 16 * len(chosen) < chosen[-1, 0]:  # a few pairs among many objects are quicker renumbered
        chosen = np.column_stack([np.unique(side, return_inverse=True)[1] for side in chosen.T]).astype(np.int32)
    return rows[maximum_cardinality(chosen, ious[rows])]
