"""The maximisation step of Baum-Welch. As array operations it would be most of a small model's training time."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2


def _estimate(counts: Array1[np.float64], stride: int, pseudocount: float, distribution: Array1[np.float64]) -> None:
    """What is impossible stays so, and without any counts nothing changes."""
    total = 0.0
    for event in range(len(distribution)):
        total += counts[event * stride] + pseudocount if distribution[event] else 0.0
    for event in range(len(distribution) if total else 0):
        distribution[event] = (counts[event * stride] + pseudocount) / total if distribution[event] else 0.0


@ln.kernel()
def estimate(
    item: int,
    counts: Array2[np.float64],
    pseudocount: float,
    start: Array1[np.float64],
    transitions: Array2[np.float64],
    emissions: Array2[np.float64],
) -> None:
    """Replace the probabilities. A row of `counts` has the steps to each state, the starts and the emissions."""
    states = len(start)
    _estimate(ln.view_as(counts, np.float64)[states:], counts.shape[1], pseudocount, start)
    for state in range(states):
        _estimate(counts[state], 1, pseudocount, transitions[state])
        _estimate(counts[state][states + 1 :], 1, pseudocount, emissions[state])
