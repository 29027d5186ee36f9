"""The Forward and Backward algorithms: likelihoods, and the probability of each state at each step."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from biolanes import flow
from biolanes import lanes as ln
from biolanes.markov.kernels.layout import PADDING, Sequences
from biolanes.markov.kernels.sweep import PARTS, ROWS, Matrices, Results, Work, exponentiate, sweep
from biolanes.markov.model import Floats, Model, checked, flattened, logarithms
from biolanes.markov.observations import Batch, Observations, T

_ITEM_CELLS = 1 << 13  # steps times states
_TINY_CELLS = 1 << 9  # which take less time than deciding whether to share them
_NONE = [np.empty((0,) * axes) for axes in range(5)]  # by its number of axes, an array that is not wanted


class Sweeper:
    """A model and the emissions of its sequences, laid out for the kernel. It is made inside the runtime."""

    def __init__(self, model: Model, given: Observations) -> None:
        self._model = model
        self._given = given
        self._states = len(model.start)
        self._matrices: dict[tuple[int, int], Matrices] = {}
        self._table: Floats
        self._offsets: Floats
        if model.emissions is None:
            logs = given.likelihoods.ravel()
            rows = _ITEM_CELLS // self._states + 1
            self._table = np.zeros(len(logs) + PADDING)
            self._offsets = np.empty(len(given.observed))
            items = -(-len(self._offsets) // rows)
            flow.launch(exponentiate, items, rows, self._states, logs, self._table, self._offsets)
        else:
            self._table = flattened(model.emissions)
            self._offsets = _NONE[1]

    def map(self, step: Callable[[Batch], T], runtime: flow.Runtime) -> Iterator[T]:
        return self._given.map(step, self._table, runtime)

    def score(self, batch: Batch, posteriors: Floats = _NONE[2]) -> Floats:
        """The members' log-likelihoods. `posteriors` has a row for each step of the batch, if they are wanted."""
        count = len(batch.members)
        return self._run(0, self._laid_out(0), count, batch.sequences, Results(np.empty(count), posteriors, _NONE[4]))

    def count(self, batch: Batch) -> tuple[Floats, Floats]:
        """The members' log-likelihoods, and the expected counts as (states, events), as in `Results`.

        The order of the sums depends on the batch alone.
        """
        events = self._states + 1 + (0 if self._model.emissions is None else self._model.emissions.shape[1])
        members = len(batch.members)
        matrices = self._laid_out(0)
        _, tiles, _, lanes = matrices.steps.shape
        items = min(members, 1 + len(batch.sequences.observed) // (_ITEM_CELLS // self._states + events))
        counts = ln.full((items, tiles, events, lanes), 0, np.float64)
        log_p = self._run(0, matrices, items, batch.sequences, Results(np.empty(members), _NONE[2], counts))
        total = counts.sum(axis=0) if items > 1 else counts[0]
        return log_p, total.swapaxes(1, 2).reshape(-1, events)[: self._states]

    def _run(self, logs: int, matrices: Matrices, items: int, sequences: Sequences, out: Results) -> Floats:
        kept = int(sequences.length[0]) if len(out.posteriors) or len(out.counts) else 0
        work = Work((ROWS, matrices.steps.shape[2] - 1), kept and kept * self._states + PADDING, kept)  # type: ignore[arg-type]
        if len(sequences.observed) * self._states <= _TINY_CELLS:
            sweep(items, logs, items, matrices, sequences, work, out)
        else:
            flow.launch(sweep, items, logs, items, matrices, sequences, work, out)
        if not logs and len(left := np.isnan(out.log_p).nonzero()[0]):
            table = self._given.log_table(self._model)
            (_, observed, first, length) = sequences
            rest = Sequences(table, observed, first[left], length[left])
            again = out._replace(log_p=np.empty(len(left)))
            out.log_p[left] = self._run(1, self._laid_out(1), min(items, len(left)), rest, again)
        return out.log_p

    def _laid_out(self, logs: int) -> Matrices:
        """For the lanes of the target on which the batch runs."""
        states = self._states
        lanes = sweep.lanes()
        if (logs, lanes) not in self._matrices:
            size = -(-states // max(lanes, PARTS)) * max(lanes, PARTS)
            square = np.zeros((size + 1, size))
            square[:states, :states] = self._model.transitions
            square[size, :states] = self._model.start
            square = logarithms(square) if logs else square
            steps = ln.empty((2, size // lanes, size + 1, lanes), np.float64)
            steps[0] = square.reshape(size + 1, -1, lanes).swapaxes(0, 1)
            steps[1, :, :size] = square[:size].reshape(-1, lanes, size).swapaxes(1, 2)
            self._matrices[logs, lanes] = Matrices(states, steps, _NONE[1] if logs else self._offsets)
        return self._matrices[logs, lanes]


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
    given = Observations(model, sequences, lengths)
    if cluster is not None or resume is not None:
        from biolanes.markov.distributed import joined

        return joined(forward, model, given, flow.Runtime(threads, device, cluster=cluster, resume=resume))
    log_p = np.zeros(len(given.lengths))

    def score(batch: Batch) -> None:
        log_p[batch.members] = sweeper.score(batch)

    with flow.Runtime(threads=threads, device=device) as runtime:
        sweeper = Sweeper(model, given)
        list(sweeper.map(score, runtime))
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
    given = Observations(model, sequences, lengths)
    if cluster is not None or resume is not None:
        from biolanes.markov.distributed import joined

        return joined(posteriors, model, given, flow.Runtime(threads, device, cluster=cluster, resume=resume))
    states = np.empty((len(given.observed), len(model.start)))
    log_p = np.zeros(len(given.lengths))

    def smooth(batch: Batch) -> None:
        log_p[batch.members] = sweeper.score(batch, states[batch.steps])

    with flow.Runtime(threads=threads, device=device) as runtime:
        sweeper = Sweeper(model, given)
        list(sweeper.map(smooth, runtime))
    given.blank(states, log_p, np.nan)
    return given.per_step(states), given.per_sequence(log_p)
