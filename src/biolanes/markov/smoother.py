"""Chooses how Forward and Backward run on a batch, and hands the sequences that a quick way gives up to a surer one."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from biolanes import flow
from biolanes import lanes as ln
from biolanes.markov import products
from biolanes.markov.checks import Floats
from biolanes.markov.families import Gaussian
from biolanes.markov.graph import NO_EDGES, graph_of
from biolanes.markov.kernels import few_states
from biolanes.markov.kernels.forward_backward import (
    PARTIAL_SUMS,
    Results,
    TiledModel,
    Workspace,
    forward_backward,
)
from biolanes.markov.kernels.layout import Sequences
from biolanes.markov.model import Model, estimated_seconds, logarithms, symbol_table, tiled
from biolanes.markov.observations import Batch, Observations, T, warps_wanted

_BATCH_CELLS = 1 << 28  # steps times states. Threads share a batch's launches, so few batches leave little to Python.
_SMALL_BATCH_CELLS = 1 << 19  # where a batch has a table of its own, or is one thread's work
_GAUSSIAN_BATCH_CELLS = 15 << 20  # as many as `lanes.memory` keeps a table of
_ITEM_CELLS = 1 << 13
_MOST_COUNTING_ITEMS = 256
_MOST_DEVICE_COUNTS = 1 << 25
_BACKWARD_COST = 3  # the time with Backward, as a multiple of Forward's alone
_LOG_SPACE_COST = 8  # likewise for log space
_FEWEST_IN_LANES = 4  # sequences at an average step
_LONGEST_IN_LANES = 1 << 18  # with Backward, a vector of sequences keeps all its steps

_NO_POSTERIORS = np.empty((0, 0))
_NO_COUNTS = np.empty((0, 0, 0, 0))
_NO_TILES = np.empty((0, 0, 0))


class Smoothed(NamedTuple):
    log_p: Floats  # for each member of the batch
    counts: Floats  # (states, events), in the order of `Results`


class Smoother:
    """Runs Forward and Backward for one model over batches of its sequences.

    Attributes:
        graph: The transitions, if they are taken as edges.
        width: How many of a state's counts are of transitions. That of the start, and those of the symbols, follow.
    """

    def __init__(self, model: Model, observations: Observations) -> None:
        self._model = model
        self._observations = observations
        self._states = len(model.start)
        self._tiled_models: dict[tuple[bool, int], TiledModel] = {}
        self._table = symbol_table(model, log_space=False)
        self.graph = graph_of(model.transitions)
        self.width = self._states if self.graph is None else int(np.bincount(self.graph.sources).max())
        self._cost = self._states if self.graph is None else self.graph.cost
        self._suits_products = self.graph is None and self._states >= products.FEWEST_STATES

    @cached_property
    def _log_table(self) -> Floats | None:
        return symbol_table(self._model, log_space=True)

    @property
    def _is_all_launches(self) -> bool:
        """Whether a large batch is done by kernels alone, and has sequences for the lanes of many threads."""
        longest = self._observations.lengths.max(initial=0) * self._states
        is_gaussian = isinstance(self._model.emissions, Gaussian)
        return is_gaussian and not self._suits_products and longest * _MOST_COUNTING_ITEMS <= _GAUSSIAN_BATCH_CELLS

    def map(self, step: Callable[[Batch], T], runtime: flow.Runtime) -> Iterator[T]:
        if self._is_all_launches and not runtime.has_devices:
            return self._observations.in_turn(step, _GAUSSIAN_BATCH_CELLS)
        fewest = 128 if self._suits_products else 16 if self._states <= few_states.MOST_STATES else 1
        cells = _SMALL_BATCH_CELLS if self._table is None or self._suits_products else _BATCH_CELLS
        return self._observations.map(step, runtime, cells, fewest)

    def smooth(self, batch: Batch, posteriors: Floats = _NO_POSTERIORS, *, counts: bool = False) -> Smoothed:
        """If `posteriors` is given, with a row for each step, it is filled in."""
        symbols = self._model.emissions.shape[1] + 1 if isinstance(self._model.emissions, np.ndarray) else 0
        total = np.zeros((self._states, self.width + 1 + symbols if counts else 0))
        log_p = np.full(len(batch.members), np.nan)
        if self._table is None:
            table, log_scales = self._observations.likelihoods(self._model, batch)
            sequences = self._observations.sequences(batch, table)
        else:
            sequences = self._observations.sequences(batch, self._table)
        methods = self._quick_methods(batch)
        methods.append(partial(self._by_states, log_space=False))
        for method in methods:
            _run_where_unsure(method, sequences, posteriors, log_p, total)
        if self._table is None:
            order = batch.first.argsort()
            with np.errstate(over="ignore"):
                log_p[order] += np.add.reduceat(log_scales, batch.first[order])
        if np.isnan(log_p).any():
            sequences = self._observations.in_logs(self._model, batch, self._log_table)
            _run_where_unsure(partial(self._by_states, log_space=True), sequences, posteriors, log_p, total)
        return Smoothed(log_p, total)

    def _quick_methods(self, batch: Batch) -> list["Method"]:
        if self.graph is not None or ln.current_target().threads > 1:
            return []
        side_by_side = batch.length.sum() / batch.length[0]
        if self._suits_products and side_by_side >= products.FEWEST_SEQUENCES:
            return [self._by_products]
        if not 1 < self._states <= few_states.MOST_STATES:
            return []
        suits_lanes = side_by_side >= _FEWEST_IN_LANES and batch.length[0] <= _LONGEST_IN_LANES
        return [partial(self._by_sequences, few_states.across_sequences if suits_lanes else few_states.one_by_one)]

    def _results(
        self, sequences: Sequences, posteriors: Floats, events: int, most: int, tiles: tuple[int, int]
    ) -> tuple[int, Results]:
        """The number of items, and room for results. Each has its own counts, so the batch alone orders the sums."""
        log_p = np.empty(len(sequences.first))
        if not events:
            return most, Results(log_p, posteriors, _NO_COUNTS)
        items = min(_MOST_COUNTING_ITEMS, 1 + int(sequences.length.sum()) // (_ITEM_CELLS // self._states + events))
        items = min(most, max(items, warps_wanted()))
        return items, Results(log_p, posteriors, ln.full((items, tiles[0], events, tiles[1]), 0, np.float64))

    def _kept_steps(self, sequences: Sequences, out: Results) -> tuple[int, float]:
        """How many steps Backward needs to have kept, and the seconds of the whole run."""
        seconds = estimated_seconds(self._states, int(sequences.length.sum()), self._cost)
        if len(out.posteriors) or len(out.counts):
            return int(sequences.length[0]), seconds * _BACKWARD_COST
        return 0, seconds

    def _by_products(self, sequences: Sequences, posteriors: Floats, events: int) -> Results:
        _, out = self._results(sequences, posteriors, events, 1, (1, self._states))
        products.smooth(self._model, sequences, out)
        return out

    def _by_sequences(self, kernel: ln.Kernel, sequences: Sequences, posteriors: Floats, events: int) -> Results:
        vectors = -(-len(sequences.first) // kernel.lanes())
        items, out = self._results(sequences, posteriors, events, vectors, (1, self._states))
        steps, seconds = self._kept_steps(sequences, out)
        lattice = ln.work(steps, self._states, kernel.lanes())
        flow.launch(kernel, items, self._states, items, *self._model[:2], sequences, lattice, out, seconds=seconds / 2)
        return out

    def _by_states(self, sequences: Sequences, posteriors: Floats, events: int, *, log_space: bool) -> Results:
        least = warps_wanted()
        if len(sequences.first) < least or least * self._states * events > _MOST_DEVICE_COUNTS:
            flow.kept_on_cpu("too few sequences were left for it, or their counts would not fit")
            with flow.on_host():
                return self._by_states(sequences, posteriors, events, log_space=log_space)
        model = self._tiled(log_space=log_space)
        items, out = self._results(sequences, posteriors, events, len(sequences.first), model.start.shape)
        steps, seconds = self._kept_steps(sequences, out)
        seconds *= _LOG_SPACE_COST if log_space else 1
        work = Workspace.sized(model, steps)
        flow.launch(forward_backward, items, log_space, items, model, sequences, work, out, seconds=seconds)
        return out

    def _tiled(self, *, log_space: bool) -> TiledModel:
        """The model, laid out for the lanes of the target on which this batch runs."""
        lanes = forward_backward.lanes()
        if (log_space, lanes) not in self._tiled_models:
            self._tiled_models[log_space, lanes] = self._laid_out(lanes, log_space)
        return self._tiled_models[log_space, lanes]

    def _laid_out(self, lanes: int, log_space: bool) -> TiledModel:
        multiple = max(lanes, PARTIAL_SUMS)
        size = -(-self._states // multiple) * multiple
        start = ln.full((size // lanes, lanes), 0, np.float64)
        start.flat[: self._states] = self._model.start
        if log_space:
            start[:] = logarithms(start)
        if self.graph is not None:
            edges = (self.graph.edges(lanes, len(start), into=into, log_space=log_space) for into in (True, False))
            return TiledModel(self._states, self.width, start, _NO_TILES, _NO_TILES, *edges)
        transitions = np.zeros((size, size))
        transitions[: self._states, : self._states] = self._model.transitions
        if log_space:
            transitions = logarithms(transitions)
        into = tiled(transitions, lanes)
        return TiledModel(self._states, self.width, start, into, tiled(transitions.T, lanes), NO_EDGES, NO_EDGES)


Method = Callable[[Sequences, Floats, int], Results]


def _run_where_unsure(method: Method, sequences: Sequences, posteriors: Floats, log_p: Floats, counts: Floats) -> None:
    """Runs a method on the sequences whose `log_p` is NaN, and adds to `counts`."""
    (unsure,) = np.isnan(log_p).nonzero()
    if not len(unsure):
        return
    states, events = counts.shape
    if len(unsure) == len(log_p):  # nothing has been written yet, so a device needs no copy
        posteriors = ln.output(posteriors) if warps_wanted() else posteriors
    out = method(sequences._replace(first=sequences.first[unsure], length=sequences.length[unsure]), posteriors, events)
    log_p[unsure] = out.log_p
    if events:
        counts += out.counts.sum(axis=0).swapaxes(1, 2).reshape(-1, events)[:states]
