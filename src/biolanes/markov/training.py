"""The Baum-Welch algorithm."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes import flow
from biolanes.errors import InputError
from biolanes.markov.kernels.estimate import estimate
from biolanes.markov.model import Floats, Model, checked
from biolanes.markov.observations import Batch, Observations
from biolanes.markov.smoothing import Sweeper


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
    model = checked(start, transitions, emissions)
    given = Observations(model, sequences, lengths)
    if not len(given.observed):
        raise InputError("there are no observations to train with")
    history: list[float] = []
    converged = False
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        while len(history) < iterations and not converged:
            if cluster is None and resume is None:
                log_p, counts = _count(model, given, 0, runtime)
            else:
                from biolanes.markov.distributed import pieces

                log_p, counts = _sums(runtime.distribute(_count_piece, pieces(model, given)))
            history.append(log_p)
            model = _estimated(model, counts, pseudocount)
            converged = len(history) > 1 and abs(history[-1] - history[-2]) < tolerance
    return Fit(*model, np.array(history), converged)


def _sums(parts: Iterable[tuple[float, Any]]) -> tuple[float, Any]:
    total = 0.0
    counts = None
    for log_p, part in parts:
        if part is not None:  # a piece may have only empty sequences
            total = total + log_p
            counts = part if counts is None else counts + part
    return total, counts


def _count_piece(model: Model, steps: Any, lengths: Any, before: int) -> tuple[float, Floats]:
    with flow.Runtime() as runtime:
        return _count(model, Observations(model, steps, lengths), before, runtime)


def _count(model: Model, given: Observations, before: int, runtime: flow.Runtime) -> tuple[float, Floats]:
    """The log-likelihood and the expected counts of sequences that have `before` others before them."""
    sweeper = Sweeper(model, given)

    def count(batch: Batch) -> tuple[float, Floats]:
        log_p, counts = sweeper.count(batch)
        if (total := sum(log_p.tolist())) == -math.inf:
            raise InputError(f"the model can't emit sequence {before + batch.members[log_p == log_p.min()].min()}")
        return total, counts

    return _sums(sweeper.map(count, runtime))


def _estimated(model: Model, counts: Floats, pseudocount: float) -> Model:
    start = model.start.copy()
    transitions = model.transitions.copy()
    emissions = np.empty((len(start), 0)) if model.emissions is None else model.emissions.copy()
    estimate(1, np.ascontiguousarray(counts), pseudocount, start, transitions, emissions)
    return Model(start, transitions, None if model.emissions is None else emissions)
