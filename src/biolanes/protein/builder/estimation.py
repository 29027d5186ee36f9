"""From weighted counts to probabilities, and how far the counts are scaled down first."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.builder.kernels import estimates
from biolanes.protein.builder.options import BuilderOptions
from biolanes.protein.builder.priors import prior_of
from biolanes.protein.pipeline.kernels import sums
from biolanes.protein.pipeline.profile import symbols_of
from biolanes.protein.records import DD, DM, IM, MD, MM
from biolanes.protein.statistics import Floats

_LEAST_BITS_AMINO, _LEAST_BITS_BASES = 0.59, 0.62  # for each node
_STATES = slice(MM, IM), slice(IM, DM), slice(DM, None)  # the transitions out of each


class Tables(NamedTuple):
    """Counts or probabilities, shaped as in `Model`."""

    match: Floats
    inserts: Floats
    transitions: Floats

    def scaled(self, factor: Any) -> "Tables":
        return Tables(*(table * np.asarray(factor, np.float32) for table in self))


def row_sums(table: Floats) -> Floats:
    """(rows, 1), by Kahan's method, as in HMMER."""
    rows = np.arange(len(table) + 1)
    out = np.empty(len(table), np.float32)
    sums.sum_compensated(len(out), table.ravel(), rows * table.shape[1], np.zeros_like(rows), rows, out)
    return out[:, None]


def frequencies(table: Floats) -> Floats:
    """Rows that add up to 1. An empty one becomes uniform."""
    totals = row_sums(table)
    return np.divide(table, totals, out=np.full_like(table, 1 / table.shape[1]), where=totals != 0)


def _with_pseudocounts(table: Floats, pseudocounts: NDArray[np.float64]) -> Floats:
    padded = table + pseudocounts
    return (padded / padded.sum(axis=1, keepdims=True)).astype(np.float32)


def _match_emissions(counts: Floats, alphabet: Alphabet, recipe: BuilderOptions) -> tuple[Floats, float]:
    """Counts and probabilities are (residues, nodes). The number is the mean relative entropy in bits."""
    background = symbols_of(alphabet).background
    nodes = counts.shape[1]
    if recipe.pnone:
        means = frequencies(counts.T).T
        return means, float((means * np.log2(np.where(means > 0, means / background[:, None], 1))).sum() / nodes)
    prior = prior_of(alphabet, recipe.plaplace).match
    width = estimates.posterior_means.lanes()
    means = np.empty_like(counts)
    bits = np.empty(nodes)
    work = (sum(prior.alphas.shape), width)
    estimates.posterior_means(-(-nodes // width), prior, background, counts, work, means, bits)
    return means, float(bits.sum() / nodes)


def probabilities(counts: Tables, alphabet: Alphabet, recipe: BuilderOptions) -> Tables:
    """Posterior means or, without a prior, frequencies."""
    match = np.zeros_like(counts.match)
    prior = prior_of(alphabet, recipe.plaplace)
    match[0, 0] = 1
    match[1:] = _match_emissions(counts.match[1:].T.copy(), alphabet, recipe)[0].T

    def estimate(table: Floats, pseudocounts: NDArray[np.float64]) -> Floats:
        return frequencies(table) if recipe.pnone else _with_pseudocounts(table, pseudocounts)

    moves = np.hstack([estimate(counts.transitions[:, state], prior.transitions[state]) for state in _STATES])
    # No delete state follows the last node, and node 0 has none.
    moves[-1, MD] = 0
    moves[-1 if recipe.pnone else [0, -1], DM : DD + 1] = (1, 0)
    moves[-1:, :IM] = frequencies(moves[-1:, :IM])
    return Tables(match, estimate(counts.inserts, prior.inserts), moves)


def _bisect(excess: Callable[[float], float], high: float, tolerance: float) -> float:
    """Where a rising function crosses 0 between 0 and `high`; `high` itself if it doesn't."""
    if excess(high) <= 0:
        return high
    low = 0.0
    while high - low >= tolerance:
        middle = (low + high) / 2
        low, high = (low, middle) if excess(middle) > 0 else (middle, high)
    return (low + high) / 2


def _excess(counts: Tables, alphabet: Alphabet, recipe: BuilderOptions) -> Callable[[Any], float]:
    """By how many bits a node the match states are more informative than is wanted, if their counts are scaled so."""
    nodes = len(counts.match) - 1
    match = counts.match[1:].T.copy()
    least = recipe.ere or (_LEAST_BITS_AMINO if alphabet == AMINO else _LEAST_BITS_BASES)
    wanted = max(least, (recipe.esigma + math.log2(nodes * (nodes + 1) / 2)) / nodes)
    return lambda factor: _match_emissions(match * np.asarray(factor, np.float32), alphabet, recipe)[1] - wanted


def effective_number(counts: Tables, sequences: int, alphabet: Alphabet, recipe: BuilderOptions) -> float:
    """Entropy weighting: the number of sequences at which the model is as informative as is wanted."""
    excess = _excess(counts, alphabet, recipe)
    return _bisect(lambda number: excess(number / sequences), sequences, 0.01)


def flattened(counts: Tables, alphabet: Alphabet, recipe: BuilderOptions) -> Tables:
    """Entropy weighting that raises each node's total to a power, so that thinly covered nodes lose less."""
    excess, totals = _excess(counts, alphabet, recipe), row_sums(counts.match)

    def factors(power: float) -> Floats:
        raised = (totals.astype(np.float64) ** power).astype(np.float32)
        return np.divide(raised, totals, out=np.ones_like(totals), where=totals > 0)

    return counts.scaled(factors(_bisect(lambda power: excess(factors(power)[1:].T), 1.0, 0.001)))
