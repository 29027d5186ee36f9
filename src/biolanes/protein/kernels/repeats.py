"""Finds tandem repeats with a period of up to four residues: the XNU filter of Claverie and States (1993)."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2

_LONGEST_PERIOD = 4
_SIGNIFICANT, _DROP = 21, 14  # in the half bits of PAM120: a repeat's least score, and the fall that ends one


@ln.kernel()
def mask_repeats(
    sequence: int,
    residues: Array1[np.uint8],
    starts: Array1[np.int64],
    similarity: Array2[np.int8],
    unknown: int,
    masked: Array1[np.uint8],
) -> None:
    """`masked` starts as a copy of `residues`, and gets `unknown` wherever a sequence aligns well with itself."""
    first, last = starts[sequence], starts[sequence + 1]
    for period in range(1, _LONGEST_PERIOD + 1):
        start = peak_at = first + period - 1
        score = peak = 0
        for i in range(first + period, last):
            score += similarity[residues[i], residues[i - period]]
            if score > peak:
                peak, peak_at = score, i
            over = peak - score > _DROP or (i == last - 1 and score >= 0)
            if over and peak >= _SIGNIFICANT:
                for repeated in range(start, peak_at + 1):
                    masked[repeated] = unknown
                    if repeated - period >= first:
                        masked[repeated - period] = unknown
            if over or score < 0:
                start, score, peak = i + 1, 0, 0
