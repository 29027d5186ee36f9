"""The Baum-Welch algorithm."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes import flow
from biolanes.errors import InputError
from biolanes.markov.model import Floats, Model, checked
from biolanes.markov.observations import Batch, Observations
from biolanes.markov.smoothing import Counts, Sweeper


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
                counts = _count(model, given, 0, runtime)
            else:
                from biolanes.markov.spreading import pieces

                counts = _sums(runtime.distribute(_count_piece, pieces(model, given)))
            history.append(counts[0])
            model = Model(*(_estimate(old, new, pseudocount) for old, new in zip(model, counts[1:], strict=True)))
            converged = len(history) > 1 and abs(history[-1] - history[-2]) < tolerance
    return Fit(*model, np.array(history), converged)


def _sums(parts: Iterable[Any]) -> list[Any]:
    counts = [0.0] * 4
    for found in parts:
        counts = [total + part for total, part in zip(counts, found, strict=True)]
    return counts


def _count_piece(model: Model, steps: Any, lengths: Any, before: int) -> list[Any]:
    with flow.Runtime() as runtime:
        return _count(model, Observations(model, steps, lengths), before, runtime)


def _count(model: Model, given: Observations, before: int, runtime: flow.Runtime) -> list[Any]:
    """The fields of `Counts`, for sequences that have `before` others before them."""
    sweeper = Sweeper(model, given)

    def count(batch: Batch) -> Counts:
        log_p, counts = sweeper.count(batch)
        if counts.log_p == -math.inf:
            raise InputError(f"the model can't emit sequence {before + batch.members[log_p == log_p.min()].min()}")
        return counts

    return _sums(sweeper.map(count, runtime))


def _estimate(old: Floats | None, counts: Any, pseudocount: float) -> Any:
    if old is None:
        return None
    counts = np.where(old > 0, counts + pseudocount, 0)
    totals = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, totals, out=old.copy(), where=totals > 0)
