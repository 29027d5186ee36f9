"""Posterior mean emissions, and two properties of a finished model: its composition and its longest match."""

import math
from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1, Work2
from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM


class Mixture(NamedTuple):
    """A mixture of Dirichlet densities."""

    alphas: Array2[np.float64]  # (components, residues)
    sizes: Array1[np.float64]  # each component's sum of alphas
    logs: Array1[np.float64]  # log(its share / B(its alphas)), where B is the multivariate beta function


class PosteriorWorkspace(NamedTuple):
    """What `posterior_means` needs for one vector of nodes."""

    counts: Work2[np.float64]  # (residues, lanes)
    shares: Work2[np.float64]  # (components, lanes)

    @classmethod
    def sized(cls, prior: Mixture, lanes: int) -> Self:
        components, residues = prior.alphas.shape
        return cls(counts=ln.work(residues, lanes), shares=ln.work(components, lanes))


class LengthWorkspace(NamedTuple):
    """For `longest_emission`: the probability of each node's states after the current number of residues."""

    match: Work1[np.float64]
    insert: Work1[np.float64]
    delete: Work1[np.float64]

    @classmethod
    def sized(cls, nodes: int) -> Self:
        return cls(match=ln.work(nodes + 1), insert=ln.work(nodes + 1), delete=ln.work(nodes + 1))


def _log_gamma(x: ln.Vector) -> tuple[ln.Vector, ln.Vector]:
    """a and b such that log Gamma(x) = a - log b + log(2 pi) / 2, to about 1e-12: Stirling's series at x + 8."""
    z = x + 8
    pair = x * (x + 7)
    inverse = 1 / z
    square = inverse * inverse
    series = 1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square * (1 / 1188))))
    return (z - 0.5) * ln.log(z) - z + series * inverse, pair * (pair + 6) * ((pair + 10) * (pair + 12))


def _log_evidence(prior: Mixture, component: int, counts: Array2[np.float64], total: ln.Vector) -> ln.Vector:
    """log(share x P(counts | component)), but for a term that all components have."""
    alphas = prior.alphas[component]
    logs, product = _log_gamma(total + prior.sizes[component])
    logs = prior.logs[component] - logs
    product = 1 / product
    for residue in range(len(alphas)):
        term, factor = _log_gamma(ln.load(counts, residue) + alphas[residue])
        logs = logs + term
        product = product * factor
        if residue & 3 == 3:  # one logarithm serves as many factors as can't overflow
            logs = logs - ln.log(product)
            product = ln.splat(1, np.float64)
    return logs - ln.log(product)


@ln.kernel(lanes=np.float64, cpu_only=True)
def posterior_means(
    item: int,
    prior: Mixture,
    background: Array1[np.float32],
    observed: Array2[np.float32],
    work: PosteriorWorkspace,
    means: Array2[np.float32],
    information: Array1[np.float64],
) -> None:
    """Posterior mean emissions under a Dirichlet mixture (Sjolander et al. 1996, CABIOS 12:327):

        mean(a) = the sum over components k of P(k | c) (c(a) + alpha(k, a)) / (|c| + |alpha(k)|)

    Each lane takes a node, whose counts are c. `observed` and `means` are (residues, nodes), and `information` receives
    each node's relative entropy in bits.
    """
    first = item * ln.count()
    residues = len(background)
    counts = work.counts
    shares = work.shares
    inside = ln.iota() < len(information) - first
    total = evidence = bits = ln.splat(0, np.float64)
    for residue in range(residues):
        ln.store(counts, residue, ln.convert(ln.load(observed, (residue, first), inside), np.float64))
        total += ln.load(counts, residue)
    likeliest = ln.splat(-np.inf, np.float64)
    for component in range(len(prior.sizes)):
        ln.store(shares, component, _log_evidence(prior, component, counts, total))
        likeliest = ln.maximum(likeliest, ln.load(shares, component))
    for component in range(len(prior.sizes)):
        share = ln.exp(ln.maximum(ln.load(shares, component) - likeliest, -600))
        ln.store(shares, component, share / (total + prior.sizes[component]))
        evidence += share
    for residue in range(residues):
        mean = ln.splat(0, np.float64)
        for component in range(len(prior.sizes)):
            mean += ln.load(shares, component) * (ln.load(counts, residue) + prior.alphas[component, residue])
        mean /= evidence
        ln.store(means, (residue, first), ln.convert(mean, np.float32), inside)
        bits += mean * ln.log(mean / np.float64(background[residue])) * (1 / math.log(2))
    ln.store(information, first, bits, inside)


@ln.kernel()
def sum_emissions(
    item: int,
    match: Array2[np.float32],
    inserts: Array2[np.float32],
    transitions: Array2[np.float32],
    out: Array1[np.float32],
) -> None:
    """Add to `out` each state's emissions, times the expected number of visits by a path through the whole model.

    occupancy(k + 1) = occupancy(k) (MM(k) + MI(k)) + (1 - occupancy(k)) DM(k)
    """
    occupancy = np.float32(1)
    for k in range(len(match)):
        t = transitions[k]
        inserted = occupancy * t[MI] / t[IM]
        for residue in range(len(out)):
            out[residue] += match[k, residue] * (occupancy if k else np.float32(0))
            out[residue] += inserts[k, residue] * inserted
        occupancy = np.float32(occupancy * (t[MM] + t[MI]) + (1.0 - occupancy) * t[DM])


@ln.kernel()
def longest_emission(
    item: int, transitions: Array2[np.float32], tail: float, work: LengthWorkspace, out: Array1[np.int64]
) -> None:
    """Find the length that all but the share `tail` of the paths from the first match state stay below.

    This is Forward over lengths, without emissions. `out[0]` arrives as the limit, and is lowered to the result.
    """
    match = work.match
    insert = work.insert
    delete = work.delete
    nodes = len(transitions) - 1
    ended = 0.0
    for k in range(nodes + 1):
        match[k] = insert[k] = delete[k] = 0
    for length in range(1, out[0]):
        arriving = 1.0 * (length == 1)
        alive = 0.0
        for k in range(1, nodes + 1):
            t_before = transitions[k - 1]
            t = transitions[k]
            onward = match[k] * t[MM] + delete[k] * t[DM] + insert[k] * t[IM]
            insert[k] = (match[k] * t[MI] + insert[k] * t[II]) * (k < nodes)
            match[k] = arriving
            delete[k] = match[k - 1] * t_before[MD] + delete[k - 1] * t_before[DD]
            arriving = onward
            alive += insert[k] + match[k] * (1 - t[MD]) + delete[k] * (1 - t[DD])
        ended += match[nodes] + delete[nodes]
        if length > 2 and alive < tail * (alive + ended):
            out[0] = length
            return
