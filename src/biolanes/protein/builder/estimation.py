"""Estimates a model's probabilities from weighted counts, with Dirichlet priors and entropy weighting."""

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

# The default targets for the mean relative entropy of a match state.
_LEAST_BITS_AMINO = 0.59
_LEAST_BITS_BASES = 0.62
_STATES = slice(MM, IM), slice(IM, DM), slice(DM, None)  # the transitions out of M, I and D


class Parameters(NamedTuple):
    """Counts or probabilities, shaped as in `Model`."""

    match: Floats
    inserts: Floats
    transitions: Floats

    def scaled(self, factor: Any) -> "Parameters":
        return Parameters(*(table * np.asarray(factor, np.float32) for table in self))


def row_sums(table: Floats) -> Floats:
    """Sum each row by Kahan's method, as HMMER does. The result has the shape (rows, 1)."""
    rows = np.arange(len(table) + 1)
    out = np.empty(len(table), np.float32)
    sums.sum_compensated(len(out), table.ravel(), rows * table.shape[1], np.zeros_like(rows), rows, out)
    return out[:, None]


def frequencies(table: Floats) -> Floats:
    """Normalise each row to a sum of 1. A row of zeros becomes uniform."""
    totals = row_sums(table)
    return np.divide(table, totals, out=np.full_like(table, 1 / table.shape[1]), where=totals != 0)


def _with_pseudocounts(table: Floats, pseudocounts: NDArray[np.float64]) -> Floats:
    padded = table + pseudocounts
    return (padded / padded.sum(axis=1, keepdims=True)).astype(np.float32)


def _match_emissions(counts: Floats, alphabet: Alphabet, options: BuilderOptions) -> tuple[Floats, float]:
    """Estimate the match emissions, and their mean relative entropy in bits. Both tables are (residues, nodes)."""
    background = symbols_of(alphabet).background
    nodes = counts.shape[1]
    if options.pnone:
        means = frequencies(counts.T).T
        return means, float((means * np.log2(np.where(means > 0, means / background[:, None], 1))).sum() / nodes)
    prior = prior_of(alphabet, options.plaplace).match
    width = estimates.posterior_means.lanes()
    means = np.empty_like(counts)
    bits = np.empty(nodes)
    work = estimates.PosteriorWorkspace.sized(prior, width)
    estimates.posterior_means(-(-nodes // width), prior, background, counts, work, means, bits)
    return means, float(bits.sum() / nodes)


def probabilities(counts: Parameters, alphabet: Alphabet, options: BuilderOptions) -> Parameters:
    """Estimate all probabilities: as posterior means under the prior or, with --pnone, as frequencies."""
    match = np.zeros_like(counts.match)
    prior = prior_of(alphabet, options.plaplace)
    match[0, 0] = 1
    match[1:] = _match_emissions(counts.match[1:].T.copy(), alphabet, options)[0].T

    def estimate(table: Floats, pseudocounts: NDArray[np.float64]) -> Floats:
        return frequencies(table) if options.pnone else _with_pseudocounts(table, pseudocounts)

    transitions = np.hstack([estimate(counts.transitions[:, state], prior.transitions[state]) for state in _STATES])
    # No delete state follows the last node, and node 0 has none.
    transitions[-1, MD] = 0
    transitions[-1 if options.pnone else [0, -1], DM : DD + 1] = (1, 0)
    transitions[-1:, :IM] = frequencies(transitions[-1:, :IM])
    return Parameters(match, estimate(counts.inserts, prior.inserts), transitions)


def _bisect(excess: Callable[[float], float], high: float, tolerance: float) -> float:
    """Find where a rising function crosses 0 between 0 and `high`. Returns `high` if it does not cross."""
    if excess(high) <= 0:
        return high
    low = 0.0
    while high - low >= tolerance:
        middle = (low + high) / 2
        low, high = (low, middle) if excess(middle) > 0 else (middle, high)
    return (low + high) / 2


def _excess(counts: Parameters, alphabet: Alphabet, options: BuilderOptions) -> Callable[[Any], float]:
    """The function whose root entropy weighting finds.

    Given a factor for the counts, it returns the match states' mean relative entropy less its target, in bits.
    """
    nodes = len(counts.match) - 1
    match = counts.match[1:].T.copy()
    least = options.ere or (_LEAST_BITS_AMINO if alphabet == AMINO else _LEAST_BITS_BASES)
    wanted = max(least, (options.esigma + math.log2(nodes * (nodes + 1) / 2)) / nodes)
    return lambda factor: _match_emissions(match * np.asarray(factor, np.float32), alphabet, options)[1] - wanted


def effective_number(counts: Parameters, sequences: int, alphabet: Alphabet, options: BuilderOptions) -> float:
    """Entropy weighting (--eent): the number of sequences at which the mean relative entropy meets its target."""
    excess = _excess(counts, alphabet, options)
    return _bisect(lambda number: excess(number / sequences), sequences, 0.01)


def flattened(counts: Parameters, alphabet: Alphabet, options: BuilderOptions) -> Parameters:
    """Entropy weighting by exponent (--eentexp): each node's total count is raised to a power, so sparse nodes lose
    less.
    """
    excess = _excess(counts, alphabet, options)
    totals = row_sums(counts.match)

    def factors(power: float) -> Floats:
        raised = (totals.astype(np.float64) ** power).astype(np.float32)
        return np.divide(raised, totals, out=np.ones_like(totals), where=totals > 0)

    return counts.scaled(factors(_bisect(lambda power: excess(factors(power)[1:].T), 1.0, 0.001)))
