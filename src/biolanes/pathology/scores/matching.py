"""Choosing among the pairs that overlap. Pairs are an (n, 2) array, in the order of their first objects."""

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.pathology.scores.kernels import matching as kernels

_ROUNDING = 1e-12
"""An IoU must pass a threshold by this much, so that one of exactly a half is no match however it was rounded."""


def best(pairs: NDArray[np.int32], weights: NDArray[np.float64], objects: int) -> NDArray[np.int64]:
    """The heaviest pair of each first object that has one. Ties go to the earliest partner."""
    chosen = np.full(objects, -1)
    kernels.best_pairs(len(pairs), pairs, weights, chosen)
    return chosen[chosen >= 0]


def heaviest(pairs: NDArray[np.int32], weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """The pairs of a one-to-one matching with the greatest total weight. A weight of 0 or less rules a pair out."""
    if not len(pairs):
        return np.empty(0, np.int64)
    starts = ragged.offsets(np.bincount(pairs[:, 0]))
    columns = int(pairs[:, 1].max()) + 1
    search = kernels.Search(
        chosen=np.full(len(starts) - 1, -1),
        owners=np.full(columns, -1, np.int32),
        prices=np.zeros(columns),
        seen=np.zeros(columns, np.int32),
        losses=np.empty(columns),
        through=np.empty(columns, np.int64),
        settled=np.empty(columns, np.int32),
        heap_losses=np.empty(len(pairs) + 1),
        heap_columns=np.empty(len(pairs) + 1, np.int32),
    )
    kernels.match(len(starts) - 1, starts, pairs, weights, search)
    return search.chosen[search.chosen >= 0]


def most(pairs: NDArray[np.int32], merits: NDArray[np.float64]) -> NDArray[np.int64]:
    """A one-to-one matching with the most pairs and, among those, the greatest total merit. Merits are from 0 to 1."""
    return heaviest(pairs, merits + len(pairs))


def passing(ious: NDArray[np.float64], threshold: float) -> NDArray[np.int64]:
    return (ious > threshold + _ROUNDING).nonzero()[0]


def above(pairs: NDArray[np.int32], ious: NDArray[np.float64], threshold: float) -> NDArray[np.int64]:
    """The best matching among the pairs whose IoU is above the threshold."""
    good = passing(ious, threshold)
    return good[most(pairs.take(good, axis=0), ious[good])]
