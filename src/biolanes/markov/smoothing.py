"""The Forward and Backward algorithms: likelihoods, and the probability of each state at each step."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from biolanes import flow
from biolanes.markov.distributed import run_sharded
from biolanes.markov.model import checked_model
from biolanes.markov.observations import Batch, Observations
from biolanes.markov.smoother import Smoother


def forward(
    start: ArrayLike,
    transitions: Any,
    emissions: Any,
    sequences: Any,
    *,
    lengths: ArrayLike | None = None,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: Any = None,
) -> Any:
    """The natural logarithm of each sequence's probability, over all paths. The arguments are those of `viterbi`."""
    model = checked_model(start, transitions, emissions)
    with flow.Runtime(threads, device, cluster=cluster, resume=resume) as runtime:
        observations = Observations(model, sequences, lengths)
        if cluster is not None or resume is not None:
            return run_sharded(forward, model, observations, runtime)
        log_p = np.zeros(len(observations.lengths))
        smoother = Smoother(model, observations)

        def score(batch: Batch) -> None:
            log_p[batch.members] = smoother.smooth(batch).log_p

        list(smoother.map(score, runtime))
    return observations.per_sequence(log_p)


def posteriors(
    start: ArrayLike,
    transitions: Any,
    emissions: Any,
    sequences: Any,
    *,
    lengths: ArrayLike | None = None,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: Any = None,
) -> tuple[Any, Any]:
    """The probability of each state at each step, given its whole sequence. The arguments are those of `viterbi`.

    Returns:
        An array of (steps, states) for each sequence, in the form of `sequences`, and what `forward` gives. A sequence
        that the model can't emit has NaN.
    """
    model = checked_model(start, transitions, emissions)
    with flow.Runtime(threads, device, cluster=cluster, resume=resume) as runtime:
        observations = Observations(model, sequences, lengths)
        if cluster is not None or resume is not None:
            return run_sharded(posteriors, model, observations, runtime)
        probabilities = np.empty((len(observations.steps), len(model.start)))
        log_p = np.zeros(len(observations.lengths))
        smoother = Smoother(model, observations)

        def smooth(batch: Batch) -> None:
            log_p[batch.members] = smoother.smooth(batch, probabilities[batch.steps]).log_p

        list(smoother.map(smooth, runtime))
    observations.mark_impossible(probabilities, log_p, np.nan)
    return observations.per_step(probabilities), observations.per_sequence(log_p)
