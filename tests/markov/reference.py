"""The textbook recurrences in logarithms, for one sequence of (steps, states) log-likelihoods."""

import numpy as np
from scipy.special import logsumexp


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def viterbi(start, transitions, likelihoods):
    best = [log(start) + likelihoods[0]]
    for row in likelihoods[1:]:
        best.append((best[-1][:, None] + log(transitions)).max(axis=0) + row)
    path = [best[-1].argmax()]
    for scores in best[-2::-1]:
        path.append(len(start) - 1 - (scores + log(transitions)[:, path[-1]])[::-1].argmax())
    return path[::-1], best[-1].max()


def smooth(start, transitions, likelihoods):
    """The log-likelihood, the posteriors, and the expected count of each transition."""
    steps = log(transitions)
    alpha = [log(start) + likelihoods[0]]
    beta = [np.zeros(len(start))]
    for ahead, behind in zip(likelihoods[1:], likelihoods[:0:-1], strict=True):
        alpha.append(np.logaddexp.reduce(alpha[-1][:, None] + steps, axis=0) + ahead)
        beta.append(np.logaddexp.reduce(steps + behind + beta[-1], axis=1))
    alpha = np.array(alpha)
    beta = np.array(beta[::-1])
    total = logsumexp(alpha[-1])
    pairs = alpha[:-1, :, None] + steps + (likelihoods + beta)[1:, None, :]
    return total, np.exp(alpha + beta - total), np.exp(pairs - total).sum(axis=0)


def invent(seed, states, lengths, symbols=5, sparse=False):
    """A model, and sequences that it can emit."""
    random = np.random.default_rng(seed)
    start = random.dirichlet(np.ones(states))
    transitions = random.dirichlet(np.ones(states), states)
    if sparse:
        transitions *= (random.random((states, states)) < 0.3) | np.eye(states, dtype=bool)
        transitions /= transitions.sum(axis=1, keepdims=True)
    model = start, transitions, random.dirichlet(np.ones(symbols), states)
    return model, [random.integers(symbols, size=length) for length in lengths]
