"""The Viterbi algorithm."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow, ragged
from biolanes import lanes as ln
from biolanes.markov.checks import Floats
from biolanes.markov.distributed import run_sharded
from biolanes.markov.graph import Graph, graph_of
from biolanes.markov.kernels.layout import Sequences
from biolanes.markov.kernels.viterbi import (
    FEW_STATES,
    TILE,
    LaneWorkspace,
    Paths,
    StateWorkspace,
    TiledLogModel,
    across_sequences,
    across_states,
    along_edges,
    few_states,
    few_states_alone,
)
from biolanes.markov.model import Model, checked_model, estimated_seconds, logarithms, padded, symbol_table, tiled
from biolanes.markov.observations import Batch, Observations, warps_wanted

_BATCH_CELLS = 1 << 28  # steps times states. Threads share a batch's launches, so few batches leave little to Python.
_BATCH_CELLS_OF_ROWS = 1 << 18  # their log-likelihoods stay in the cache
_CACHED_STATES = 350  # with more, the matrix no longer fits in a core's own cache


def viterbi(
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
    """The likeliest path of states for each sequence, and the natural logarithm of its joint probability.

    >>> paths, log_p = viterbi([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]], [[0, 1, 0], [1]])
    >>> [path.tolist() for path in paths], np.exp(log_p).round(5).tolist()
    ([[0, 0, 0], [1]], [0.05184, 0.4])

    Args:
        start: The probability of each state at the first step: hmmlearn's `startprob_`.
        transitions: (states, states). Row i has the probabilities of the state after i: `transmat_`. It may be one of
            SciPy's sparse matrices; or (steps - 1, states, states), where matrix t leads from step t to the next.
        emissions: (states, symbols): `emissionprob_`. Or a `Gaussian`, `GaussianMixture` or `Poisson`, for which a step
            is a row of features. If it is None, a step is a row with the natural log-likelihood under each state.
        sequences: A list of sequences, an array with one in each row, or a single sequence.
            Masked steps are missing.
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
    model = checked_model(start, transitions, emissions)
    with flow.Runtime(threads, device, cluster=cluster, resume=resume) as runtime:
        observations = Observations(model, sequences, lengths)
        if cluster is not None or resume is not None:
            return run_sharded(viterbi, model, observations, runtime)
        return _decoded(model, observations, runtime)


def _decoded(model: Model, observations: Observations, runtime: flow.Runtime) -> tuple[Any, Any]:
    paths = np.empty(len(observations.steps), np.int32)
    log_p = np.zeros(len(observations.lengths))
    log_start = logarithms(model.start)
    log_table = symbol_table(model, log_space=True)
    if (graph := graph_of(model.transitions)) is None:
        launch = partial(_launch_dense, log_start, logarithms(model.transitions))
    else:
        launch = partial(_launch_along_edges, log_start, graph)

    def decode(batch: Batch) -> None:
        scores = np.empty(len(batch.members))
        launch(observations.in_logs(model, batch, log_table), Paths(ln.output(paths[batch.steps]), scores))
        log_p[batch.members] = scores

    list(observations.map(decode, runtime, _BATCH_CELLS if log_table is not None else _BATCH_CELLS_OF_ROWS))
    observations.mark_impossible(paths, log_p, -1)
    return observations.per_step(paths), observations.per_sequence(log_p)


def _launch_along_edges(log_start: Floats, graph: Graph, sequences: Sequences, out: Paths) -> None:
    lanes = along_edges.lanes()
    start = padded(log_start, lanes).reshape(-1, lanes)
    into = graph.edges(lanes, len(start), into=True, log_space=True)
    work = ln.work(2, start.size), ln.work(int(sequences.length[0]), start.size)
    seconds = estimated_seconds(graph.states, int(sequences.length.sum()), graph.cost)
    flow.launch(along_edges, len(out.log_p), graph.states, start, into, sequences, *work, out, seconds=seconds)


def _launch_dense(log_start: Floats, log_transitions: Floats, sequences: Sequences, out: Paths) -> None:
    if least := warps_wanted():  # one launch, in which a warp takes one sequence unless there are enough for its lanes
        together = len(sequences.length) >= least * across_sequences.lanes()
        _launch(log_start, log_transitions, sequences, out, together)
        return
    out = out._replace(states=np.asarray(out.states))  # the second launch must find the first one's paths
    alone = _count_alone(sequences.length, len(log_start), across_sequences.lanes())
    for part, together in (slice(alone), False), (slice(alone, None), True):
        chosen = sequences._replace(first=sequences.first[part], length=sequences.length[part])
        if len(chosen.length):
            _launch(log_start, log_transitions, chosen, Paths(out.states, out.log_p[part]), together)


def _tiled_model(log_start: Floats, log_transitions: Floats, width: int) -> TiledLogModel:
    return TiledLogModel(len(log_start), padded(log_start, width), tiled(log_transitions, width))


def _launch(log_start: Floats, log_transitions: Floats, sequences: Sequences, out: Paths, together: bool) -> None:
    """Runs the kernel that suits the model, with a sequence in each lane if they go `together`."""
    states = len(log_start)
    count = len(sequences.length)
    longest = int(sequences.length[0])
    launch = partial(flow.launch, seconds=estimated_seconds(states, int(sequences.length.sum())))
    if 1 < states <= FEW_STATES and (together or not warps_wanted()):
        kernel = few_states if together else few_states_alone
        work = LaneWorkspace.sized(longest, kernel.lanes())
        launch(kernel, -(-count // kernel.lanes()), states, log_start, log_transitions, sequences, work, out)
    elif together:
        lanes = across_sequences.lanes()
        model = _tiled_model(log_start, log_transitions, TILE)
        work = LaneWorkspace.sized(longest, lanes, len(model.start))
        launch(across_sequences, -(-count // lanes), model, padded(log_transitions.T, TILE), sequences, work, out)
    else:
        lanes = across_states.lanes()
        vectors = 1 if states <= 2 * lanes else 4
        model = _tiled_model(log_start, log_transitions, vectors * lanes)
        launch(across_states, count, vectors, model, sequences, StateWorkspace.sized(model, longest), out)


def _count_alone(lengths: NDArray[np.int64], states: int, lanes: int) -> int:
    """How many of the sequences, the longest first, would leave too many lanes idle, and so are decoded one by one."""
    # Decoding one by one is faster if the states fill some vectors and their matrix stays in the cache.
    least_busy = lanes * (0.6 if 2 * lanes <= states <= _CACHED_STATES else 0.3)
    if len(lengths) < least_busy:
        return len(lengths)
    starts = ragged.offsets(lengths)
    # The steps in a vector that holds each sequence and those that follow it.
    steps_in_vector = starts[np.minimum(np.arange(len(lengths)) + lanes, len(lengths))] - starts[:-1]
    busy_enough = steps_in_vector >= least_busy * lengths
    alone = int(np.argmax(busy_enough)) if busy_enough.any() else len(lengths)
    left_over = (len(lengths) - alone) % lanes
    return alone + (left_over if left_over < least_busy else 0)
