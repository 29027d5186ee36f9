"""Sequences drawn from a model."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from biolanes import flow, ragged
from biolanes.errors import InputError
from biolanes.markov.families import Family
from biolanes.markov.graph import Graph
from biolanes.markov.kernels.walking import Choices, choose, walk
from biolanes.markov.model import check_steps, checked_model


def sample(
    start: ArrayLike, transitions: Any, emissions: Any, lengths: ArrayLike, *, seed: Any = None
) -> tuple[Any, Any]:
    """Observations, and the states behind them. The model is given as to `viterbi`.

    Args:
        lengths: The length of one sequence, for two arrays; or those of several, for two lists of arrays.
        seed: What `numpy.random.default_rng` takes.

    Returns:
        The observations, which are None if `emissions` is, and the states.
    """
    model = checked_model(start, transitions, emissions)
    sizes = np.atleast_1d(lengths)
    if sizes.ndim != 1 or (len(sizes) and (sizes.dtype.kind not in "iu" or sizes.min() < 0)):
        raise InputError("lengths must be a whole number or a row of them, none of them negative")
    check_steps(model, int(sizes.max(initial=0)))
    random = np.random.default_rng(seed)
    starts = ragged.offsets(sizes.astype(np.int64))
    states = np.empty(starts[-1], np.int32)
    steps = _choices(model.start[None]), _choices(model.transitions)
    flow.launch(walk, len(sizes), *steps, starts, random.random(len(states)), states)
    emitted = None
    if isinstance(model.emissions, Family):
        emitted = model.emissions.draw(states, random)
    elif model.emissions is not None:
        emitted = np.empty(len(states), np.int64)
        flow.launch(choose, len(states), _choices(model.emissions), states, random.random(len(states)), emitted)

    def separated(values: Any) -> Any:
        if values is None or not np.ndim(lengths):
            return values
        return [values[first:last] for first, last in pairwise(starts.tolist())]

    return separated(emitted), separated(states)


def _choices(probabilities: Any) -> Choices:
    graph = Graph.of(probabilities)
    first = ragged.offsets(np.bincount(graph.sources, minlength=graph.states))
    running = np.pad(graph.weights.cumsum(axis=1), ((0, 0), (1, 0)))
    return Choices(first, graph.targets, np.ascontiguousarray(running[:, 1:] - running[:, first[graph.sources]]))
