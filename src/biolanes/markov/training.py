"""The Baum-Welch algorithm."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes import flow
from biolanes.errors import InputError
from biolanes.markov.distributed import Shard, shards
from biolanes.markov.model import Floats, Model, checked_model
from biolanes.markov.observations import Batch, Observations
from biolanes.markov.smoothing import Smoother


class Fit(NamedTuple):
    """A trained model. Its first three fields are the arguments of `viterbi`."""

    start: Floats
    transitions: Floats
    emissions: Floats | None
    history: Floats
    """For each iteration, the log-likelihood of all the sequences under the model that it started from."""
    converged: bool


def baum_welch(
    start: ArrayLike,
    transitions: ArrayLike,
    emissions: ArrayLike | None,
    sequences: Any,
    *,
    lengths: ArrayLike | None = None,
    iterations: int = 100,
    tolerance: float = 1e-2,
    pseudocount: float = 0.0,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: Any = None,
) -> Fit:
    """Improve a model by expectation maximisation, towards a local maximum of the sequences' likelihood.

    The other arguments are those of `viterbi`. Without `emissions`, the start and the transitions are trained. A
    probability of zero stays zero, and a state that is never visited keeps its rows.

    Args:
        iterations: At most this many.
        tolerance: Stop after an iteration whose log-likelihood differs by less than this from the last one's.
        pseudocount: Added to each expected count, so that what was not seen stays possible.

    Raises:
        InputError: As `viterbi` does, or if the first model can't emit one of the sequences.
    """
    if not (isinstance(iterations, Integral) and iterations >= 1):
        raise InputError(f"iterations needs a whole number of at least 1, not {iterations!r}")
    if not (0 <= pseudocount < math.inf and tolerance >= 0):
        raise InputError(f"pseudocount and tolerance need to be 0 or more, not {pseudocount!r} and {tolerance!r}")
    model = checked_model(start, transitions, emissions)
    observations = Observations(model, sequences, lengths)
    if not len(observations.symbols):
        raise InputError("there are no observations to train with")
    history: list[float] = []
    converged = False
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        while len(history) < iterations and not converged:
            if cluster is None and resume is None:
                log_p, counts = _expected_counts(model, observations, 0, runtime)
            else:
                calls = [(model, shard) for shard in shards(model, observations)]
                log_p, counts = _summed(runtime.distribute(_counts_of_shard, calls))
            history.append(log_p)
            model = _reestimated(model, counts, pseudocount)
            converged = len(history) > 1 and abs(history[-1] - history[-2]) < tolerance
    return Fit(*model, np.array(history), converged)


def _summed(parts: Iterable[tuple[float, Any]]) -> tuple[float, Any]:
    """Adds up log-likelihoods and counts, in order. The counts are None if all the sequences are empty."""
    total = 0.0
    counts = None
    for log_p, part in parts:
        if part is not None:
            total += log_p
            counts = part if counts is None else counts + part
    return total, counts


def _counts_of_shard(model: Model, shard: Shard) -> tuple[float, Floats]:
    with flow.Runtime() as runtime:
        return _expected_counts(model, Observations(model, shard.steps, shard.lengths), shard.first, runtime)


def _expected_counts(
    model: Model, observations: Observations, first: int, runtime: flow.Runtime
) -> tuple[float, Floats]:
    """The expectation step: the log-likelihood and expected counts of sequences that are numbered from `first`."""
    smoother = Smoother(model, observations)

    def count(batch: Batch) -> tuple[float, Floats]:
        log_p, counts = smoother.count(batch)
        if (total := sum(log_p.tolist())) == -math.inf:
            raise InputError(f"the model can't emit sequence {first + batch.members[log_p == log_p.min()].min()}")
        return total, counts

    return _summed(smoother.map(count, runtime))


def _reestimated(model: Model, counts: Floats, pseudocount: float) -> Model:
    """The maximisation step. A row of `counts` has a state's transitions, its starts, and then its emissions."""
    states = len(model.start)
    start = _normalised(counts[:, states], pseudocount, model.start)
    transitions = _normalised(counts[:, :states], pseudocount, model.transitions)
    if model.emissions is None:
        return Model(start, transitions, None)
    return Model(start, transitions, _normalised(counts[:, states + 1 :], pseudocount, model.emissions))


def _normalised(counts: Floats, pseudocount: float, old: Floats) -> Floats:
    """Each row's share of its total. What was impossible stays so, and a row with no counts keeps its old values."""
    possible = np.where(old > 0, counts + pseudocount, 0.0)
    totals = possible.cumsum(axis=-1)[..., -1:]  # `sum` would add in an order that depends on the memory layout
    return np.divide(possible, totals, out=old.copy(), where=totals > 0)
