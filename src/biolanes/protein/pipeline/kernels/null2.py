"""The second null model: the composition that the states of one domain emit on average."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.protein.pipeline.kernels.scores import SYMBOLS, Symbols

_RESIDUES = 20


def mean_odds(
    by_node: Array2[np.float32],
    depth: int,
    usage: Array2[np.float32],
    first: int,
    end: int,
    norm: np.float32,
    odds: Array1[np.float32],
) -> None:
    """Each residue's odds, averaged over the nodes from `first` up to `end`, stripe by stripe.

    usage[0, k] * norm is the share of node k's match state. If there is a usage[1], it is that of the insert states.
    """
    vectors = (_RESIDUES + ln.count() - 1) // ln.count()
    sums = ln.registers(np.float32, 5)
    stripes = ln.registers(np.float32, (4, 5))
    for stripe in range(4):
        for v in range(vectors):
            sums[v] = 0
        for k in range(max(first, stripe * depth), min(end, (stripe + 1) * depth)):
            for v in range(vectors):
                sums[v] += ln.load(by_node, (k, v * ln.count())) * (usage[0, k] * norm)
                if len(usage) > 1:
                    sums[v] += usage[1, k] * norm
        for v in range(vectors):
            stripes[stripe, v] = sums[v]
    for v in range(vectors):
        ln.store(odds, v * ln.count(), (stripes[0, v] + stripes[1, v]) + (stripes[2, v] + stripes[3, v]))


def complete(symbols: Symbols, odds: Array1[np.float32]) -> None:
    """Gives each ambiguity code the mean of its residues, and any other symbol 1."""
    residues = len(symbols.background)
    for x in range(residues, SYMBOLS):
        total = np.float32(0)
        members = 0
        for y in range(residues if x < len(symbols.stands_for) else 0):
            if symbols.stands_for[x, y]:
                total = total + odds[y]
                members = members + 1
        odds[x] = total / np.float32(members) if members else np.float32(1)
