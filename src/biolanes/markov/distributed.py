"""Consecutive sequences as coarse steps, for a cluster or for checkpoints. A sequence is never cut."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from biolanes import flow
from biolanes.markov.model import Model
from biolanes.markov.observations import Observations

_LEAST_STEPS = 32
_LEAST_WORK, _MOST_WORK = 1e8, 2e10  # transitions
_MOST_CELLS = 1 << 24  # steps times states, which is what posteriors take


def pieces(model: Model, given: Observations) -> list[tuple[Model, Any, Any, int]]:
    """The model, and each piece's steps, lengths and first sequence. The cut depends on the input alone."""
    states = len(model.start)
    total = len(given.observed)
    work = states * (states + 16)  # of one step
    size = min(np.clip(total * work / _LEAST_STEPS, _LEAST_WORK, _MOST_WORK) / work, _MOST_CELLS / states)
    cuts = [0, *(np.flatnonzero(np.diff(given.starts[:-1] // size)) + 1).tolist(), len(given.lengths)]
    return [(model, given.steps(first, last), given.lengths[first:last], first) for first, last in pairwise(cuts)]


def run_piece(function: Callable[..., Any], model: Model, steps: Any, lengths: Any) -> Any:
    return function(*model, steps, lengths=lengths)


def joined(function: Callable[..., Any], model: Model, given: Observations, runtime: flow.Runtime) -> Any:
    """What `viterbi`, `forward` or `posteriors` gives for all the sequences."""
    with runtime:
        found = list(flow.distribute(run_piece, [(function, *piece[:3]) for piece in pieces(model, given)]))
    if not isinstance(found[0], tuple):
        return given.per_sequence(np.concatenate(found))
    per_step, log_p = map(np.concatenate, zip(*found, strict=True))
    return given.per_step(per_step), given.per_sequence(log_p)
