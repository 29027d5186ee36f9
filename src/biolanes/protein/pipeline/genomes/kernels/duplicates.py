"""Overlapping blocks and windows can give one hit several times. This keeps the best of them, as HMMER does."""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1

_NEAR = 3  # residues between ends that count as the same
_MOSTLY = 0.95


class Placed(NamedTuple):
    """Hits in order of their groups, and then from left to right on the top strand."""

    group: Array1[np.int64]  # equal for the hits of one model on one strand of one sequence
    left: Array1[np.int64]
    right: Array1[np.int64]
    hmm_from: Array1[np.int32]
    hmm_to: Array1[np.int32]
    log_evalue: Array1[np.float64]


def _are_same(hits: Placed, a: int, b: int) -> bool:
    if hits.group[a] != hits.group[b] or min(hits.hmm_to[a], hits.hmm_to[b]) < max(hits.hmm_from[a], hits.hmm_from[b]):
        return False
    shared = min(hits.right[a], hits.right[b]) - max(hits.left[a], hits.left[b]) + 1
    shorter = min(hits.right[a] - hits.left[a], hits.right[b] - hits.left[b]) + 1
    nearest = min(abs(hits.left[a] - hits.left[b]), abs(hits.right[a] - hits.right[b]))
    return bool(nearest <= _NEAR or shared >= shorter * _MOSTLY)


@ln.kernel()
def flag_duplicates(item: int, hits: Placed, is_duplicate: Array1[np.bool_]) -> None:
    """Each hit is compared only with the last one that was kept."""
    kept = 0
    for hit in range(1, len(is_duplicate)):
        if not _are_same(hits, kept, hit):
            kept = hit
        elif hits.log_evalue[hit] < hits.log_evalue[kept]:
            is_duplicate[kept] = True
            kept = hit
        else:
            is_duplicate[hit] = True
