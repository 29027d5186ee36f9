"""HMMER's second null model, null2 (Eddy 2011), which corrects a domain's score for biased composition.

It emits what the states of that one domain emit on average:

    odds(x) = the sum over k of usage_match(k) odds(k, x) + usage_insert(k)

where a state's usage is its share of the domain's residues. An insert state emits the background, with odds of 1.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.protein.pipeline.kernels.layout import STRIPES
from biolanes.protein.pipeline.kernels.scores import SYMBOLS, Symbols
from biolanes.protein.records import INSERT, MATCH

_RESIDUES = 20
_MOST_VECTORS = _RESIDUES // STRIPES  # No vector has fewer lanes than a quad.


def mean_odds(
    by_node: Array2[np.float32],
    Q: int,
    usage: Array2[np.float32],
    first: int,
    end: int,
    norm: np.float32,
    odds: Array1[np.float32],
) -> None:
    """Fill `odds` for the canonical residues, from the nodes from `first` up to `end`.

    usage[MATCH, k] norm is the usage of node k's match state. If `usage` has a second row, that is for the inserts.
    Each stripe is summed by itself, as in HMMER.
    """
    vectors = (_RESIDUES + ln.count() - 1) // ln.count()
    sums = ln.registers(np.float32, _MOST_VECTORS)
    stripes = ln.registers(np.float32, (STRIPES, _MOST_VECTORS))
    for stripe in range(STRIPES):
        for v in range(vectors):
            sums[v] = 0
        for k in range(max(first, stripe * Q), min(end, (stripe + 1) * Q)):
            for v in range(vectors):
                sums[v] += ln.load(by_node, (k, v * ln.count())) * (usage[MATCH, k] * norm)
                if len(usage) > 1:
                    sums[v] += usage[INSERT, k] * norm
        for v in range(vectors):
            stripes[stripe, v] = sums[v]
    for v in range(vectors):
        ln.store(odds, v * ln.count(), (stripes[0, v] + stripes[1, v]) + (stripes[2, v] + stripes[3, v]))


def add_ambiguity_codes(symbols: Symbols, odds: Array1[np.float32]) -> None:
    """Give each ambiguity code the mean odds of its residues, and any other symbol 1."""
    residues = len(symbols.background)
    for x in range(residues, SYMBOLS):
        total = np.float32(0)
        members = 0
        for y in range(residues if x < len(symbols.stands_for) else 0):
            if symbols.stands_for[x, y]:
                total += odds[y]
                members += 1
        odds[x] = total / np.float32(members) if members else np.float32(1)
