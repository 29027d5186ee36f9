"""The Baum-Welch algorithm, and the expected counts behind it."""

import math
import operator
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes import flow
from biolanes.errors import InputError
from biolanes.markov.checks import Floats
from biolanes.markov.distributed import Shard, shards
from biolanes.markov.families import Family, feature_variances
from biolanes.markov.model import Model, checked_model
from biolanes.markov.observations import Batch, Observations
from biolanes.markov.smoother import Smoother


class Fit(NamedTuple):
    """A trained model. Its first three fields are the arguments of `viterbi`."""

    start: Floats
    transitions: Any
    emissions: Any
    history: Floats
    """For each iteration, the log-likelihood of all the sequences under the model that it started from."""
    converged: bool


def baum_welch(
    start: ArrayLike,
    transitions: Any,
    emissions: Any,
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
    history: list[float] = []
    converged = False
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        observations = Observations(model, sequences, lengths)
        if not len(observations.steps) or (observations.missing is not None and observations.missing.all()):
            raise InputError("there are no observations to train with")
        variances = feature_variances(observations.observed()) if isinstance(model.emissions, Family) else np.empty(0)
        while len(history) < iterations and not converged:
            if cluster is None and resume is None:
                expected = _expectations(model, observations, 0, runtime)
            else:
                calls = [(model, shard) for shard in shards(model, observations)]
                expected = _summed(runtime.distribute(_expectations_of_shard, calls))
            history.append(expected.log_p)
            model = _reestimated(model, expected, pseudocount, variances)
            converged = len(history) > 1 and abs(history[-1] - history[-2]) < tolerance
    return Fit(*model, np.array(history), converged)


def transition_counts(
    start: ArrayLike,
    transitions: Any,
    emissions: Any,
    sequences: Any,
    *,
    lengths: ArrayLike | None = None,
    threads: int | None = None,
    device: str = "auto",
) -> Any:
    """How often each transition is expected to have been taken, over all the steps of all the sequences.

    The arguments are those of `viterbi`. The result is (states, states), and sparse if `transitions` is.

    Raises:
        InputError: As `viterbi` does, or if the model can't emit one of the sequences.
    """
    model = checked_model(start, transitions, emissions)
    with flow.Runtime(threads=threads, device=device) as runtime:
        counts = _expectations(model, Observations(model, sequences, lengths), 0, runtime).transitions
    if isinstance(model.transitions, np.ndarray):
        return np.zeros(model.transitions.shape[-2:]) + counts
    model.transitions.data[:] = counts  # it is a copy of the caller's
    return model.transitions


class Expectations(NamedTuple):
    """The results of an expectation step. Without sequences, each is the number 0."""

    log_p: Any = 0.0
    start: Any = 0.0
    transitions: Any = 0.0  # (states, states), or for a sparse matrix like its `data`
    emissions: Any = 0.0  # (states, symbols), or a family's statistics


def _summed(parts: Iterable[Expectations]) -> Expectations:
    total = Expectations()
    for part in parts:
        total = Expectations(*map(operator.add, total, part))
    return total


def _expectations_of_shard(model: Model, shard: Shard) -> Expectations:
    with flow.Runtime() as runtime:
        return _expectations(model, Observations(model, shard.masked_steps(), shard.lengths), shard.first, runtime)


def _expectations(model: Model, observations: Observations, first: int, runtime: flow.Runtime) -> Expectations:
    """The expectation step, for sequences that are numbered from `first`."""
    smoother = Smoother(model, observations)
    family = model.emissions if isinstance(model.emissions, Family) else None
    width = smoother.width

    def expect(batch: Batch) -> Expectations:
        rows = observations.steps[batch.steps]
        posteriors = observations.scratch(len(rows) if family else 0, len(model.start))
        log_p, counts = smoother.smooth(batch, posteriors, counts=True)
        if (total := sum(log_p.tolist())) == -math.inf:
            raise InputError(f"the model can't emit sequence {first + batch.members[log_p == log_p.min()].min()}")
        if family and observations.missing is not None:
            posteriors[observations.missing[batch.steps]] = 0
        emitted = family.statistics(rows, posteriors) if family else counts[:, width + 1 : -1]
        return Expectations(total, counts[:, width], counts[:, :width], emitted)

    expected = _summed(smoother.map(expect, runtime))
    if (graph := smoother.graph) is None or not np.ndim(expected.transitions):
        return expected
    by_edge = expected.transitions[graph.sources, graph.ranks()]
    if not isinstance(model.transitions, np.ndarray):
        return expected._replace(transitions=by_edge)
    dense = np.zeros((graph.states, graph.states))
    dense[graph.sources, graph.targets] = by_edge
    return expected._replace(transitions=dense)


def _reestimated(model: Model, expected: Expectations, pseudocount: float, variances: Floats) -> Model:
    """The maximisation step. Transitions that vary with the step stay as they were given."""
    transitions = model.transitions
    if not isinstance(transitions, np.ndarray):
        transitions = _normalised_sparse(expected.transitions + pseudocount, transitions)
    elif transitions.ndim == 2:
        transitions = _normalised(expected.transitions, pseudocount, transitions)
    emissions = model.emissions
    if isinstance(emissions, Family):
        emissions = emissions.reestimated(expected.emissions, variances)
    elif emissions is not None:
        emissions = _normalised(expected.emissions, pseudocount, emissions)
    return Model(_normalised(expected.start, pseudocount, model.start), transitions, emissions)


def _normalised_sparse(counts: Floats, old: Any) -> Any:
    counts = np.where(old.data > 0, counts, 0.0)
    totals = np.repeat(np.add.reduceat(counts, old.indptr[:-1]), np.diff(old.indptr))
    new = old.copy()
    np.divide(counts, totals, out=new.data, where=totals > 0)
    return new


def _normalised(counts: Floats, pseudocount: float, old: Floats) -> Floats:
    """Each row's share of its total. What was impossible stays so, and a row with no counts keeps its old values."""
    possible = np.where(old > 0, counts + pseudocount, 0.0)
    totals = possible.cumsum(axis=-1)[..., -1:]  # `sum` would add in an order that depends on the memory layout
    return np.divide(possible, totals, out=old.copy(), where=totals > 0)
