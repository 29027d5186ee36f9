"""Forward and Backward for many sequences over many states, where a step of all of them is one matrix product."""

import numpy as np

from biolanes.markov.kernels.forward_backward import SAFE, Results
from biolanes.markov.kernels.layout import PADDING, Sequences
from biolanes.markov.model import Model

FEWEST_STATES = 96
FEWEST_SEQUENCES = 12
"""With fewer of either at an average step, a state in each lane is quicker."""


def smooth(model: Model, sequences: Sequences, out: Results) -> None:
    """Does what the kernels do, with the counts in one tile. A sequence in which a state falls far behind gets NaN."""
    states = len(model.start)
    emissions = sequences.emissions[:-PADDING].reshape(-1, states)
    # The longest sequences come first, so those that reach step t are the first running[t].
    running = np.searchsorted(-sequences.length, -np.arange(sequences.length[0]))
    keeps_steps = bool(len(out.posteriors) or len(out.counts))
    kept = []
    out.log_p[:] = 0
    alpha = reached = np.broadcast_to(model.start, (running[0], states))
    for t, count in enumerate(running):
        reached = alpha[:count] @ model.transitions if t else reached
        alpha = emissions[sequences.symbols[sequences.first[:count] + t]]
        alpha *= reached
        totals = alpha.sum(axis=1)
        is_safe = (np.minimum(totals, reached.min(axis=1)) if t else totals) > SAFE
        out.log_p[:count] += np.log(np.where(is_safe, totals, np.nan))
        alpha *= (is_safe / np.maximum(totals, SAFE))[:, None]
        if keeps_steps:
            kept.append((alpha, reached))
    if keeps_steps:
        _backward(model, sequences, kept, out)


def _backward(model: Model, sequences: Sequences, kept: list[tuple[np.ndarray, np.ndarray]], out: Results) -> None:
    """The step from i to j has the posterior alpha(t, i) transition(i, j) posterior(t + 1, j) / reached(t + 1, j)."""
    states = len(model.start)
    is_trusted = ~np.isnan(out.log_p)
    pairs = np.zeros((states, states) if len(out.counts) else 0)
    shares = np.empty((0, states))
    for t in range(len(kept) - 1, -1, -1):
        posterior, reached = kept.pop()
        posterior *= is_trusted[: len(posterior), None]
        if len(out.counts):
            pairs += shares.T @ posterior[: len(shares)]
        posterior[: len(shares)] *= shares @ model.transitions.T
        shares = posterior / np.maximum(reached, SAFE)
        steps = sequences.first[: len(posterior)] + t
        if len(out.posteriors):
            out.posteriors[steps] = posterior
        if len(out.counts) and out.counts.shape[2] > states + 1:
            for symbol, row in zip(sequences.symbols[steps].tolist(), posterior, strict=True):
                out.counts[0, 0, states + 1 + symbol] += row
    if len(out.counts):
        out.counts[0, 0, :states] += pairs * model.transitions.T
        out.counts[0, 0, states] += posterior.sum(axis=0)
