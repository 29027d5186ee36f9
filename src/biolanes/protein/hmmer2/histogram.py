"""hmm2search's histogram of all scores, beside the counts that the model's calibration expects."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.hmmer2.statistics import gumbel_tail

_MARGIN = 20  # the columns before a bar
_BAR = 59  # the longest bar
_GAP = 3  # so many empty bins in a row end the histogram's body
_LEAST_COUNT = 5  # of a bin that enters the chi-square test


def draw(counts: Counter[int], calibration: tuple[float, float] | None) -> str:
    """Draw the histogram of `counts`, whose bins are whole bits. Each tail beyond the body is one bar."""
    bins = range(min(counts, default=0), max(counts, default=-1) + 1)
    expected = None
    if calibration:
        tails = gumbel_tail(np.arange(bins.start, bins.stop + 1, dtype=np.float32), *calibration)
        expected = -np.diff(counts.total() * tails).astype(np.float32)
    peak = min(counts, key=lambda score: (-counts[score], score), default=0)
    low = _edge(counts, peak, bins.start, -1)
    high = _edge(counts, peak, bins.stop - 1, 1)
    below, above = (
        sum(n for score, n in counts.items() if side * (score - edge) >= 0) for side, edge in ((-1, low), (1, high))
    )
    unit = max(0, max(counts[peak], below, above) - 1) // _BAR + 1
    text = f"score    obs    exp  (one = represents {unit} sequences)\n-----    ---    ---\n"
    for score in range(low, high + 1) if counts else ():
        mean = None if expected is None else expected[score - bins.start]
        if score == low != bins.start:
            text += _line(f"<{score + 1:4}", below, None, unit)
        elif score == high != bins.stop - 1:
            text += _line(f">{score:4}", above, None, unit)
        else:
            text += _line(f"{score:5}", counts[score], mean, unit)
    if calibration is None or expected is None:
        return text + "\n\n% No statistical fit available\n"
    chi_square, p_value = _test_fit(np.array([counts[score] for score in bins], np.float32), expected)
    return text + (
        f"\n\n% Statistical details of theoretical EVD fit:\n              mu = {calibration[0]:10.4f}\n"
        f"          lambda = {calibration[1]:10.4f}\nchi-sq statistic = {chi_square:10.4f}\n"
        f"  P(chi-square)  = {p_value:10.4g}\n"
    )


def _edge(counts: Counter[int], peak: int, extreme: int, side: int) -> int:
    """The last bin of the body, on one side of the peak."""
    for score in range(peak, extreme - side * _GAP, side):
        if not any(counts[score + side * step] for step in range(1, _GAP + 1)):
            return score
    return extreme


def _line(label: str, count: int, expected: np.float32 | None, unit: int) -> str:
    """Draw one bin. The bar starts in a fixed column, so it overwrites the end of a wide label."""
    line = list(f"{label} {count:6} {'-' if expected is None else int(expected):>6}|".ljust(_MARGIN + _BAR))
    stroke = -(-count // unit)
    line[_MARGIN : _MARGIN + stroke] = "=" * stroke
    if expected is not None and int(expected) > 0:
        line[_MARGIN + min(int(expected - 1) // unit, _BAR - 1)] = "*"
    return "".join(line) + "\n"


def _test_fit(observed: NDArray[np.float32], expected: NDArray[np.float32]) -> tuple[float, float]:
    """Pearson's statistic and its P-value, which is a finite sum for whole degrees of freedom."""
    used = (observed >= _LEAST_COUNT) & (expected >= _LEAST_COUNT)
    terms = (observed[used] - expected[used]) ** 2 / expected[used]
    half = float(np.cumsum(terms)[-1]) / 2 if len(terms) else 0.0
    freedom = len(terms) - 1
    if freedom < 1 or not half:
        return 2 * half, float(freedom >= 1)
    powers = np.arange(freedom / 2 - 1, -0.25, -1).tolist()
    p_value = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return 2 * half, float(np.float32(p_value + freedom % 2 * math.erfc(math.sqrt(half))))
