"""The Viterbi algorithm."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow
from biolanes import lanes as ln
from biolanes.markov.kernels.layout import PADDING, TILE, Sequences
from biolanes.markov.kernels.viterbi import FEW_STATES, across_sequences, across_states, few_states, few_states_alone
from biolanes.markov.model import Floats, chain, checked, logarithms, padded
from biolanes.markov.observations import Batch, Observations

_BATCH_CELLS = 1 << 23
_CACHED_STATES = 350  # with more, the matrix no longer fits in a core's own cache


def viterbi(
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
    """The likeliest path of states for each sequence, and the natural logarithm of its joint probability.

    >>> paths, log_p = viterbi([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]], [[0, 1, 0], [1]])
    >>> [path.tolist() for path in paths], np.exp(log_p).round(5).tolist()
    ([[0, 0, 0], [1]], [0.05184, 0.4])

    Args:
        start: The probability of each state at the first step: hmmlearn's `startprob_`.
        transitions: (states, states). Row i has the probabilities of the state after i: `transmat_`.
        emissions: (states, symbols): `emissionprob_`. If it is None, each step of a sequence is not a symbol but a row
            with the natural log-likelihood of the observation under each state.
        sequences: A list of sequences, an array with one in each row, or a single sequence.
        lengths: The lengths of sequences that are given end to end in one array, as hmmlearn takes them.
        threads: By default, as many as this process may use. The result does not depend on it.
        device: "auto", "cpu", "cuda" or "cuda:N".
        cluster, resume: Dask workers to run on, and a folder of checkpoints (docs/clusters.md).

    Returns:
        The paths, as int32 in the form of `sequences`, and an array of log-probabilities, or one for a single sequence.
        A sequence that the model can't emit has minus infinity, and a path of -1.

    Raises:
        InputError: A row is not a distribution, a shape is wrong, or a sequence has what is not a symbol.
    """
    model = checked(start, transitions, emissions)
    given = Observations(model, sequences, lengths)
    if cluster is not None or resume is not None:
        from biolanes.markov.distributed import joined

        return joined(viterbi, model, given, flow.Runtime(threads, device, cluster=cluster, resume=resume))
    paths = np.empty(len(given.observed), np.int32)
    log_p = np.zeros(len(given.lengths))
    logs = logarithms(np.concatenate([model.start[None], model.transitions]))
    decode = partial(_decode, logs[0], logs[1:], paths, log_p)
    with flow.Runtime(threads=threads, device=device) as runtime:
        list(given.map(decode, given.log_table(model), runtime, _BATCH_CELLS))
    given.blank(paths, log_p, -1)
    return given.per_step(paths), given.per_sequence(log_p)


def _decode(start: Floats, steps: Floats, paths: NDArray[np.int32], log_p: Floats, batch: Batch) -> None:
    table, observed, first, length = batch.sequences
    found = np.empty(len(first))
    alone = _count_alone(length, len(start), across_sequences.lanes())
    for part, together in (slice(alone), False), (slice(alone, None), True):
        if len(lengths := length[part]):
            kernel, lanes, tables, work = _choose(start, steps, int(lengths[0]), together)
            sequences = Sequences(table, observed, first[part], lengths)
            flow.launch(kernel, -(-len(lengths) // lanes), *tables, sequences, *work, paths[batch.steps], found[part])
    log_p[batch.members] = found


def _choose(start: Floats, steps: Floats, longest: int, together: bool) -> tuple[ln.Kernel, int, Any, Any]:
    """A kernel, how many sequences its item has, its arguments before the sequences, and its workspace."""
    states = len(start)
    if 1 < states <= FEW_STATES:
        kernel = few_states if together else few_states_alone
        return kernel, kernel.lanes(), (states, start, steps), [(longest, kernel.lanes())]
    if together:
        lanes = across_sequences.lanes()
        tiles = chain(start, steps, TILE)
        work = (longest, lanes), (longest, len(tiles.start), lanes)
        return across_sequences, lanes, (tiles, padded(steps.T, TILE)), work
    lanes = across_states.lanes()
    vectors = 1 if states <= 2 * lanes else 4
    tiles = chain(start, steps, vectors * lanes)
    return across_states, 1, (vectors, tiles), [(2, len(tiles.start)), longest * states + PADDING]


def _count_alone(lengths: NDArray[np.int64], states: int, lanes: int) -> int:
    """How many of the sequences, the longest first, would leave too many lanes idle, and so go one by one."""
    least = lanes * (0.6 if 2 * lanes <= states <= _CACHED_STATES else 0.3)
    if len(lengths) < least:
        return len(lengths)
    ends = np.concatenate([[0], np.cumsum(lengths)])
    in_company = np.concatenate([ends[lanes:], ends[-1:].repeat(lanes)])[: len(lengths)] - ends[:-1] >= least * lengths
    alone = int(np.argmax(in_company)) if in_company.any() else len(lengths)
    spare = (len(lengths) - alone) % lanes
    return alone + (spare if spare < least else 0)
