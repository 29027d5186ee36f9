"""Runs of whole sequences as coarse steps, for a cluster or for checkpoints."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.markov.model import Model, estimated_seconds, width_of
from biolanes.markov.observations import Observations

_SHORTEST_SECONDS = 0.015
_LONGEST_SECONDS = 3.0
_MOST_CELLS = 1 << 24  # steps times states, which bounds the size of a shard's posteriors


class Shard(NamedTuple):
    """Consecutive sequences of a job."""

    first: int  # how many sequences come before them
    steps: NDArray[Any]  # their symbols or rows, end to end
    missing: NDArray[np.bool_] | None
    lengths: NDArray[np.int64]

    def masked_steps(self) -> NDArray[Any]:
        if self.missing is None:
            return self.steps
        return np.ma.masked_array(self.steps, np.broadcast_to(self.missing, self.steps.T.shape).T)


def shards(model: Model, observations: Observations) -> list[Shard]:
    """There is at least one. The cut depends on the input alone."""
    states = len(model.start)
    step_seconds = estimated_seconds(states, 1, width_of(model))
    most = min(_LONGEST_SECONDS, _MOST_CELLS / states * step_seconds)
    runs = flow.partition(observations.lengths * step_seconds, least=_SHORTEST_SECONDS, most=most) or [slice(0, 0)]
    return [Shard(run.start, *observations.steps_of(run), observations.lengths[run]) for run in runs]


def run_shard(function: Callable[..., Any], model: Model, shard: Shard) -> Any:
    return function(*model, shard.masked_steps(), lengths=shard.lengths)


def run_sharded(function: Callable[..., Any], model: Model, observations: Observations, runtime: flow.Runtime) -> Any:
    """What `function`, which is `viterbi`, `forward` or `posteriors`, gives for all the sequences."""
    calls = [(function, model, shard._replace(first=0)) for shard in shards(model, observations)]
    results = list(runtime.distribute(run_shard, calls))
    if not isinstance(results[0], tuple):
        return observations.per_sequence(np.concatenate(results))
    per_step, log_p = map(np.concatenate, zip(*results, strict=True))
    return observations.per_step(per_step), observations.per_sequence(log_p)
