"""The Forward and Backward algorithms: likelihoods, and the probability of each state at each step."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from biolanes import flow
from biolanes import lanes as ln
from biolanes.markov.distributed import run_sharded
from biolanes.markov.kernels.forward_backward import (
    PARTIAL_SUMS,
    Results,
    TiledModel,
    Workspace,
    exponentiate,
    forward_backward,
)
from biolanes.markov.kernels.layout import PADDING, Sequences
from biolanes.markov.model import Floats, Model, checked_model, emission_table, estimated_seconds, logarithms, tiled
from biolanes.markov.observations import Batch, Observations, T

_BATCH_CELLS = 1 << 18  # steps times states
_ITEM_CELLS = 1 << 13
_BACKWARD_COST = 3  # the time with Backward, as a multiple of Forward's alone
_LOG_SPACE_COST = 8  # likewise for log space

_NO_SCALES = np.empty(0)
_NO_POSTERIORS = np.empty((0, 0))
_NO_COUNTS = np.empty((0, 0, 0, 0))


class Smoother:
    """Runs Forward and Backward for one model over batches of its sequences. It must be made inside the runtime."""

    def __init__(self, model: Model, observations: Observations) -> None:
        self._model = model
        self._observations = observations
        self._states = len(model.start)
        self._tiled_models: dict[tuple[bool, int], TiledModel] = {}
        if model.emissions is None:
            self._emissions, self._log_scales = _scaled_emissions(observations.likelihoods)
        else:
            self._emissions = emission_table(model.emissions)
            self._log_scales = _NO_SCALES

    def map(self, step: Callable[[Batch], T], runtime: flow.Runtime) -> Iterator[T]:
        return self._observations.map(step, self._emissions, runtime, _BATCH_CELLS)

    def score(self, batch: Batch, posteriors: Floats = _NO_POSTERIORS) -> Floats:
        """The members' log-likelihoods. If `posteriors` is given, with a row for each step, it is filled in."""
        members = len(batch.members)
        return self._run(members, batch.sequences, Results(np.empty(members), posteriors, _NO_COUNTS))

    def count(self, batch: Batch) -> tuple[Floats, Floats]:
        """The members' log-likelihoods, and their expected counts as (states, events), in the order of `Results`.

        Each item has counts of its own, so the order of the sums depends on the batch alone.
        """
        events = self._states + 1 + (0 if self._model.emissions is None else self._model.emissions.shape[1])
        members = len(batch.members)
        tiles, lanes = self._tiled(log_space=False).start.shape
        items = min(members, 1 + len(batch.sequences.symbols) // (_ITEM_CELLS // self._states + events))
        counts = ln.full((items, tiles, events, lanes), 0, np.float64)
        log_p = self._run(items, batch.sequences, Results(np.empty(members), _NO_POSTERIORS, counts))
        total = counts.sum(axis=0) if items > 1 else counts[0]
        return log_p, total.swapaxes(1, 2).reshape(-1, events)[: self._states]

    def _run(self, items: int, sequences: Sequences, out: Results) -> Floats:
        """Runs the scaled recurrences, and then those in log space for the sequences that need them."""
        self._launch(items, sequences, out, log_space=False)
        (unsure,) = np.isnan(out.log_p).nonzero()
        if len(unsure):
            log_emissions = self._observations.log_table(self._model)
            rest = Sequences(log_emissions, sequences.symbols, sequences.first[unsure], sequences.length[unsure])
            again = out._replace(log_p=np.empty(len(unsure)))
            self._launch(min(items, len(unsure)), rest, again, log_space=True)
            out.log_p[unsure] = again.log_p
        return out.log_p

    def _launch(self, items: int, sequences: Sequences, out: Results, *, log_space: bool) -> None:
        model = self._tiled(log_space=log_space)
        backward = len(out.posteriors) or len(out.counts)
        work = Workspace.sized(model, int(sequences.length[0]) if backward else 0)
        seconds = estimated_seconds(self._states, int(sequences.length.sum()))
        seconds *= (_BACKWARD_COST if backward else 1) * (_LOG_SPACE_COST if log_space else 1)
        flow.launch(forward_backward, items, log_space, items, model, sequences, work, out, seconds=seconds)

    def _tiled(self, *, log_space: bool) -> TiledModel:
        """The model, laid out for the lanes of the target on which this batch runs."""
        lanes = forward_backward.lanes()
        if (log_space, lanes) not in self._tiled_models:
            multiple = max(lanes, PARTIAL_SUMS)
            size = -(-self._states // multiple) * multiple
            start = ln.full((size // lanes, lanes), 0, np.float64)
            start.flat[: self._states] = self._model.start
            transitions = np.zeros((size, size))
            transitions[: self._states, : self._states] = self._model.transitions
            if log_space:
                start[:] = logarithms(start)
                transitions = logarithms(transitions)
            into = tiled(transitions, lanes)
            out_of = tiled(transitions.T, lanes)
            log_scales = _NO_SCALES if log_space else self._log_scales
            self._tiled_models[log_space, lanes] = TiledModel(self._states, start, into, out_of, log_scales)
        return self._tiled_models[log_space, lanes]


def _scaled_emissions(log_likelihoods: Floats) -> tuple[Floats, Floats]:
    """`Sequences.emissions` with each step divided by its largest, and the logarithms of those divisors."""
    steps, states = log_likelihoods.shape
    rows = _ITEM_CELLS // states + 1
    emissions = np.zeros(log_likelihoods.size + PADDING)
    log_scales = np.empty(steps)
    flow.launch(exponentiate, -(-steps // rows), rows, log_likelihoods, emissions, log_scales)
    return emissions, log_scales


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
    model = checked_model(start, transitions, emissions)
    observations = Observations(model, sequences, lengths)
    if cluster is not None or resume is not None:
        return run_sharded(forward, model, observations, flow.Runtime(threads, device, cluster=cluster, resume=resume))
    log_p = np.zeros(len(observations.lengths))

    def score(batch: Batch) -> None:
        log_p[batch.members] = smoother.score(batch)

    with flow.Runtime(threads=threads, device=device) as runtime:
        smoother = Smoother(model, observations)
        list(smoother.map(score, runtime))
    return observations.per_sequence(log_p)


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
    model = checked_model(start, transitions, emissions)
    observations = Observations(model, sequences, lengths)
    if cluster is not None or resume is not None:
        return run_sharded(
            posteriors, model, observations, flow.Runtime(threads, device, cluster=cluster, resume=resume)
        )
    probabilities = np.empty((len(observations.symbols), len(model.start)))
    log_p = np.zeros(len(observations.lengths))

    def smooth(batch: Batch) -> None:
        log_p[batch.members] = smoother.score(batch, probabilities[batch.steps])

    with flow.Runtime(threads=threads, device=device) as runtime:
        smoother = Smoother(model, observations)
        list(smoother.map(smooth, runtime))
    observations.mark_impossible(probabilities, log_p, np.nan)
    return observations.per_step(probabilities), observations.per_sequence(log_p)
