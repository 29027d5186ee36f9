"""Finds tandem repeats with a period of up to four residues: the XNU filter of Claverie and States (1993)."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2

_LONGEST_PERIOD = 4
# In the half bits of PAM120: a repeat's least score, and the most that a segment may fall below its peak and go on.
_SIGNIFICANT = 21
_DROP = 14


def _best_score(sequence: Array1[np.uint8], similarity: Array2[np.int8], period: int) -> int:
    """The score of the maximal segment of the diagonal d[i] = similarity[x[i], x[i - period]], by Kadane's method."""
    score = best = 0
    for i in range(period, len(sequence)):
        score = max(0, score + similarity[sequence[i], sequence[i - period]])
        best = max(best, score)
    return best


def _extend(sequence: Array1[np.uint8], similarity: Array2[np.int8], period: int, start: int) -> tuple[int, int, int]:
    """X-drop extension from `start` along a diagonal.

    Returns the best segment's score, the index after that segment, and the index after the last one examined.
    """
    score = peak = 0
    stop = start
    for i in range(start, len(sequence)):
        score += similarity[sequence[i], sequence[i - period]]
        if score > peak:
            peak = score
            stop = i + 1
        elif score < max(0, peak - _DROP):
            return peak, stop, i + 1
    return peak, stop, len(sequence)


def _cover(residues: Array1[np.uint8], start: int, stop: int, mask: int) -> None:
    for i in range(max(start, 0), stop):
        residues[i] = mask


@ln.kernel()
def mask_repeats(
    item: int,
    residues: Array1[np.uint8],
    starts: Array1[np.int64],
    similarity: Array2[np.int8],
    mask: int,
    masked: Array1[np.uint8],
) -> None:
    """Write `mask` over each significant segment of a sequence's diagonals, and over its copy one period earlier.

    `masked` starts as a copy of `residues`, so that a repeat of one period does not hide one of another.
    """
    sequence = residues[starts[item] : starts[item + 1]]
    out = masked[starts[item] : starts[item + 1]]
    for period in range(1, _LONGEST_PERIOD + 1):
        # Most diagonals have no repeat, and this test has no branches to mispredict.
        if _best_score(sequence, similarity, period) < _SIGNIFICANT:
            continue
        start = period
        while start < len(sequence):
            score, stop, resume = _extend(sequence, similarity, period, start)
            if score >= _SIGNIFICANT:
                # HMMER2 masks one more residue before a segment that opens its diagonal.
                first = start - 1 if start == period else start
                _cover(out, first, stop, mask)
                _cover(out, first - period, stop - period, mask)
            start = resume
