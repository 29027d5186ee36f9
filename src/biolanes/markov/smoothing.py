"""The Forward and Backward algorithms: likelihoods, and the probability of each state at each step."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes import flow
from biolanes.markov.kernels.layout import PADDING, TILE
from biolanes.markov.kernels.sweep import ROWS, sweep
from biolanes.markov.model import Floats, Model, chain, checked, logarithms, tiled
from biolanes.markov.observations import Batch, Observations


class Smoothed(NamedTuple):
    """The arrays of steps are (states, steps). They hold NaN for a sequence that the model can't emit."""

    log_p: Floats  # for the batch's members
    posteriors: Floats
    past: Floats  # log P(the observations up to this step, and the state) - log_p
    future: Floats  # log P(the observations from this step on, given the state)


class Sweeper:
    """A model, laid out for both directions."""

    def __init__(self, model: Model) -> None:
        self.log_steps, self._states = logarithms(model.transitions), len(model.start)
        self._tables = {
            1: (chain(logarithms(model.start), self.log_steps, TILE), tiled(model.transitions, TILE, 0)),
            -1: (chain(np.zeros(self._states), self.log_steps.T, TILE), tiled(model.transitions.T, TILE, 0)),
        }

    def sweep(self, batch: Batch, direction: int = 1, keep: bool = False) -> tuple[Floats, Floats]:
        """The members' log-likelihoods and, with `keep`, the messages."""
        lanes, (tiles, linear) = sweep.lanes(), self._tables[direction]
        log_p, messages = np.empty(len(batch.members)), np.empty((self._states * keep, len(batch.sequences.observed)))
        rows = ROWS, len(tiles.start), lanes
        flow.launch(sweep, -(-len(log_p) // lanes), tiles, linear, batch.sequences, direction, rows, messages, log_p)
        return log_p, messages

    def smooth(self, batch: Batch) -> Smoothed:
        (log_p, past), (_, future) = self.sweep(batch, 1, keep=True), self.sweep(batch, -1, keep=True)
        emitted = batch.sequences.table[:-PADDING].reshape(-1, self._states).take(batch.sequences.observed, axis=0).T
        with np.errstate(invalid="ignore", under="ignore"):
            past += emitted
            joint = past + future
            future += emitted
            # Each step is normalised by itself, so that the rounding of a long sequence's total drops out.
            peak = joint.max(axis=0)
            joint -= peak
            total = np.exp(joint, out=joint).sum(axis=0)
            joint /= total
            past -= peak + np.log(total)
        return Smoothed(log_p, joint, past, future)


def forward(
    start: ArrayLike,
    transitions: ArrayLike,
    emissions: ArrayLike | None,
    sequences: Any,
    *,
    lengths: ArrayLike | None = None,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: Any = None,
) -> Any:
    """The natural logarithm of each sequence's probability, over all paths. The arguments are those of `viterbi`."""
    model = checked(start, transitions, emissions)
    given, sweeper = Observations(model, sequences, lengths), Sweeper(model)
    if cluster is not None or resume is not None:
        from biolanes.markov.spreading import joined

        return joined(forward, model, given, flow.Runtime(threads, device, cluster=cluster, resume=resume))
    log_p = np.zeros(len(given.lengths))

    def score(batch: Batch) -> None:
        log_p[batch.members] = sweeper.sweep(batch)[0]

    with flow.Runtime(threads=threads, device=device) as runtime:
        list(given.map(score, model, runtime))
    return given.per_sequence(log_p)


def posteriors(
    start: ArrayLike,
    transitions: ArrayLike,
    emissions: ArrayLike | None,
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
    model = checked(start, transitions, emissions)
    given, sweeper = Observations(model, sequences, lengths), Sweeper(model)
    if cluster is not None or resume is not None:
        from biolanes.markov.spreading import joined

        return joined(posteriors, model, given, flow.Runtime(threads, device, cluster=cluster, resume=resume))
    states, log_p = np.empty((len(given.observed), len(model.start))), np.zeros(len(given.lengths))

    def smooth(batch: Batch) -> None:
        smoothed = sweeper.smooth(batch)
        states[batch.steps], log_p[batch.members] = smoothed.posteriors.T, smoothed.log_p

    with flow.Runtime(threads=threads, device=device) as runtime:
        list(given.map(smooth, model, runtime))
    return given.per_step(states), given.per_sequence(log_p)
