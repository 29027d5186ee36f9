"""Transitions as the edges of a graph, for those that are sparse or that vary with the step."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes import ragged
from biolanes.markov.checks import Floats
from biolanes.markov.kernels.layout import Edges
from biolanes.markov.model import logarithms, sparse_width

_LEAST_SPARSITY = 8  # a dense matrix is taken as edges if at most one entry in this many is not zero

NO_EDGES = Edges(np.empty(0, np.int64), np.empty((0, 0), np.int32), np.empty((0, 0, 0)))


class Graph(NamedTuple):
    """The transitions that exist, in the order of their sources and then of their targets."""

    states: int
    sources: NDArray[np.int64]
    targets: NDArray[np.int64]
    weights: Floats  # (1, edges), or (steps - 1, edges)

    @classmethod
    def of(cls, transitions: Any) -> "Graph":
        """Any matrix of probabilities will do, square or not."""
        rows, columns = transitions.shape[-2:]
        if not isinstance(transitions, np.ndarray):
            sources = np.repeat(np.arange(rows), np.diff(transitions.indptr))
            return cls(rows, sources, transitions.indices.astype(np.int64), transitions.data[None])
        matrices = transitions.reshape(-1, rows * columns) if transitions.size else np.eye(rows).reshape(1, -1)
        places = np.flatnonzero(matrices[0] != 0 if len(matrices) == 1 else matrices.any(axis=0))
        return cls(rows, places // columns, places % columns, matrices[:, places])

    @property
    def cost(self) -> int:
        """The time of a state's edges, as a number of dense transitions."""
        return sparse_width(len(self.sources), self.states)

    def ranks(self) -> NDArray[np.int64]:
        """Each edge's number among those of its source."""
        return _ranks(self.sources, self.states)

    def edges(self, lanes: int, tiles: int, *, into: bool, log_space: bool) -> Edges:
        """The layout for a kernel that has `tiles` vectors of states."""
        order: Any = self.targets.argsort(kind="stable") if into else slice(None)
        own, others = (self.targets[order], self.sources[order]) if into else (self.sources, self.targets)
        first = ragged.offsets(np.bincount(own, minlength=tiles * lanes).reshape(tiles, lanes).max(axis=1))
        slots = first[own // lanes] + _ranks(own, self.states)
        ends = ln.full((first[-1], lanes), 0, np.int32)
        ends[slots, own % lanes] = others
        weights = ln.full((len(self.weights), *ends.shape), -np.inf if log_space else 0, np.float64)
        chosen = np.ascontiguousarray(self.weights[:, order])
        weights[:, slots, own % lanes] = logarithms(chosen) if log_space else chosen
        return Edges(first, ends, weights)


def _ranks(ascending: NDArray[np.int64], states: int) -> NDArray[np.int64]:
    return np.arange(len(ascending)) - ragged.offsets(np.bincount(ascending, minlength=states))[ascending]


def graph_of(transitions: Any) -> Graph | None:
    """The graph, or None for one dense matrix that has too few zeros to gain from it."""
    is_dense = isinstance(transitions, np.ndarray) and transitions.ndim == 2
    if is_dense and (
        len(transitions) < _LEAST_SPARSITY or np.count_nonzero(transitions != 0) * _LEAST_SPARSITY > transitions.size
    ):
        return None
    return Graph.of(transitions)
