"""Viterbi and Forward scores for a pack of models: builds the kernels' arrays, and chooses the kernel for each pair."""

import threading
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
from biolanes import lanes as ln
from biolanes.protein.hmmer2.kernels import best_domain, forward, striped_domain, viterbi
from biolanes.protein.hmmer2.kernels.best_domain import BARRED, LOWEST, RUN, FoldedNode, FoldedProfiles, Queue
from biolanes.protein.hmmer2.kernels.scores import CT, EC, EJ, JB, NB, NN, SYMBOLS, TRANSITIONS, Profiles, to_scores
from biolanes.protein.hmmer2.kernels.striped_domain import StripedFolded
from biolanes.protein.hmmer2.kernels.viterbi import (
    CELLS,
    LANES,
    STRIPED_TRANSITIONS,
    StripedProfiles,
    TracedPairs,
)
from biolanes.protein.hmmer2.records import ModelPack, symbols
from biolanes.protein.records import SequenceBlock

UNKNOWN = np.iinfo(np.int32).max
"""Stands for a score that only `Scorer.trace` can find."""

_LEAST_BUSY_LANES = 4  # with fewer, one sequence across all lanes is faster
_SPAN_VECTORS = 1 << 16  # four megabytes of the matrix


class SortedSequences:
    """A block's sequences, the longest first, without any so long that it would leave most lanes idle."""

    def __init__(self, block: SequenceBlock) -> None:
        lengths = np.diff(block.starts)
        order = np.argsort(-lengths)[: np.count_nonzero(lengths)]
        ends = ragged.offsets(lengths[order])
        in_run = ends[np.minimum(np.arange(len(order)) + RUN, len(order))] - ends[:-1]
        fills_lanes = in_run >= _LEAST_BUSY_LANES * lengths[order]
        self.order = order[np.argmax(fills_lanes) :] if fills_lanes.any() else order[:0]
        self.lengths = lengths[self.order]
        starts = block.starts[self.order].astype(np.int32)
        self.queue = ln.frozen(Queue(block.residues, starts, starts + self.lengths.astype(np.int32)))


class Scorer:
    """The scores of a pack's models, in thousandths of a bit. Each layout is made when it is first needed."""

    def __init__(self, pack: ModelPack, summed: bool) -> None:
        self.pack = pack
        self.nodes = np.diff(pack.models.first) - 1
        rows = len(pack.models.match)
        count = len(pack.infos)
        tables = ln.empty((rows, 2, SYMBOLS), np.int32), np.empty((rows, TRANSITIONS), np.int32)
        self.profiles = Profiles(pack.models.first, *tables, np.empty((count, 8), np.int32))
        to_scores(count, pack.models, symbols(pack.alphabet)[1], summed, self.profiles)
        self._by_lanes: dict[int, StripedFolded] = {}
        self._lock = threading.Lock()

    @cached_property
    def _folded(self) -> tuple[FoldedProfiles, NDArray[np.int64]]:
        """The folded profiles, and the indices of the models for which folding is exact."""
        first = self.profiles.first
        usable = np.empty(len(self.nodes), np.uint8)
        emissions = ln.empty(self.profiles.emissions.shape, np.int32)
        folded = FoldedProfiles(first, emissions, np.empty(len(emissions), FoldedNode))
        best_domain.fold(len(usable), self.profiles, folded, usable)
        return folded, np.flatnonzero(usable)

    @cached_property
    def _stripes(self) -> StripedProfiles:
        first = ragged.offsets(-(-self.nodes // LANES))
        stripes = StripedProfiles(
            first=first,
            emissions=ln.empty((SYMBOLS, first[-1], 2, LANES), np.int32),
            transitions=ln.empty((first[-1], STRIPED_TRANSITIONS, LANES), np.int32),
            across=ln.empty((len(self.nodes), LANES), np.int32),
        )
        viterbi.stripe(len(self.nodes), self.profiles, stripes)
        return stripes

    def score(self, by_length: SortedSequences, scores: NDArray[np.int64]) -> None:
        """Fill `scores`, which is (models, sequences), with the Viterbi scores of the paths that have one domain."""
        if not len(by_length.order):
            return
        models = self._folded[1]
        if not len(models):
            return
        count = len(by_length.order)
        if flow.least_items():
            bounds = [*range(0, count, RUN), count]
            parts = flow.map_merged(partial(self._best_of_run, by_length.queue), bounds, np.diff(bounds) * len(models))
            best = np.concatenate(parts, axis=1)
        else:
            best = self._best_in_lanes(by_length.queue)
        specials = self.profiles.specials[models].T[:, :, None].astype(np.int64)
        is_single = (
            (best > LOWEST)
            & (best + specials[EJ] + specials[JB] <= 0)
            & (specials[NB] + specials[EC] + specials[CT] > LOWEST)
        )
        whole = best + specials[NB] + specials[EC] + specials[CT] + by_length.lengths * specials[NN]
        scores[models[:, None], by_length.order] = np.where(is_single, whole, UNKNOWN)

    def _best_of_run(self, queue: Queue, first: int, last: int) -> NDArray[np.int32]:
        """The best domains of a run of the queue, as (models that fold, sequences), on this step's CPU or GPU."""
        if flow.current_device() is None:
            return self._best_in_lanes(queue.take(slice(first, last)))
        lengths = queue.end[first:last] - queue.start[first:last]
        return flow.longest_first(
            lambda chosen: self._best_in_stripes(queue.take(first + chosen)), lengths, len(self._folded[1])
        )

    def _best_in_lanes(self, queue: Queue) -> NDArray[np.int32]:
        folded, models = self._folded
        best = np.empty((len(models), len(queue.start)), np.int32)
        items = len(models) * -(-len(queue.start) // RUN)
        work = best_domain.Workspace.sized(int(self.nodes.max()), best_domain.best_domains.lanes())
        flow.launch(best_domain.best_domains, items, folded, models, queue, work, best)
        return best

    def _best_in_stripes(self, queue: Queue) -> NDArray[np.int32]:
        lanes = striped_domain.best_domains.lanes()
        with self._lock:
            if lanes not in self._by_lanes:
                self._by_lanes[lanes] = ln.frozen(self._fold_in_stripes(lanes))
        striped = self._by_lanes[lanes]
        best = np.empty((len(striped.first) - 1, len(queue.start)), np.int32)
        work = striped_domain.Workspace.sized(int(np.diff(striped.first).max()), lanes)
        flow.launch(striped_domain.best_domains, best.size, striped, queue, work, ln.output(best))
        return best

    def _fold_in_stripes(self, lanes: int) -> StripedFolded:
        """The folded profiles in stripes. No path gains from the lanes after a model's last node."""
        folded, models = self._folded
        Q = -(-self.nodes[models] // lanes)
        first = ragged.offsets(Q)
        owner = np.repeat(np.arange(len(Q)), Q)[:, None]
        node = np.arange(first[-1])[:, None] - first[owner] + Q[owner] * np.arange(lanes)
        is_node = node < self.nodes[models[owner]]
        rows = folded.first[models[owner]] + 1 + node * is_node
        symbols = len(self.pack.alphabet.symbols)
        emissions = ln.full((symbols, len(rows), 2, lanes), BARRED, np.int32)
        np.copyto(emissions, folded.emissions[rows, :, :symbols].transpose(3, 0, 2, 1), where=is_node[:, None])
        transitions = ln.empty((len(rows), len(striped_domain.TRANSITIONS), lanes), np.int32)
        for column, name in enumerate(striped_domain.TRANSITIONS):
            transitions[:, column] = np.where(is_node, folded.nodes[name][rows], BARRED)
        return StripedFolded(first, emissions, transitions)

    def forward(self, pairs: TracedPairs) -> NDArray[np.int64]:
        """Each pair's Forward score. Sequences share a vector where they can fill enough of its lanes."""
        from biolanes.protein.pipeline.batches import Subsequences, assign_slots
        from biolanes.protein.pipeline.kernels.layout import STRIPES

        scores = np.empty(len(pairs.model), np.int64)
        lengths = np.diff(pairs.at)
        subsequences = Subsequences(*np.array([pairs.model, pairs.start, lengths, lengths], np.int32))
        # `assign_slots` gives each sequence STRIPES lanes, and this kernel needs only one.
        slots = assign_slots(subsequences, np.arange(len(scores)), STRIPES * forward.forward.lanes())
        filled = np.where(slots < 0, 0, lengths[slots])
        shared = filled.sum(axis=1) >= _LEAST_BUSY_LANES * filled[:, 0]
        apart = slots[~shared][slots[~shared] >= 0, None]
        for kernel, chosen in (forward.forward, slots[shared]), (forward.forward_alone, apart):
            if len(chosen):
                places = (np.where(chosen < 0, 0, column[chosen]).astype(np.int32) for column in (pairs.start, lengths))
                groups = forward.SequenceGroups(pairs.model[chosen[:, 0]], *places)
                found = np.empty(chosen.shape, np.int32)
                work = forward.Workspace.sized(int(self.nodes.max()), chosen.shape[1])
                flow.launch(kernel, len(chosen), self.profiles, forward.log_sums(), pairs.residues, groups, work, found)
                scores[chosen[chosen >= 0]] = found[chosen >= 0]
        return scores

    def trace(self, pairs: TracedPairs) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Fill in the paths. Returns each pair's score, and its number of domains."""
        scores, domains = np.empty((2, len(pairs.model)), np.int64)
        if not len(scores):
            return scores, domains
        lengths = np.diff(pairs.at)
        Q = np.diff(self._stripes.first)[pairs.model]
        spans = np.maximum(_SPAN_VECTORS // (Q * CELLS), np.sqrt(lengths).astype(np.int64))
        work = viterbi.Workspace.sized(Q, lengths, spans)
        flow.launch(viterbi.best_paths, len(lengths), self.profiles, self._stripes, pairs, spans, work, scores, domains)
        return scores, domains
