"""Viterbi scores and paths for a pack of models: the arrays that the kernels need, and which kernel gets what."""

from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes import lanes as ln
from biolanes.protein.hmmer2.kernels import best_domain, forward, viterbi
from biolanes.protein.hmmer2.kernels.best_domain import (
    FOLDED_TRANSITIONS,
    LOWEST,
    MOST_LANES,
    RUN,
    FoldedProfiles,
    Queue,
)
from biolanes.protein.hmmer2.kernels.scores import CT, EC, EJ, JB, NB, NN, SYMBOLS, TRANSITIONS, Profiles, to_scores
from biolanes.protein.hmmer2.kernels.viterbi import (
    CELLS,
    LANES,
    MARKS,
    STRIPED_TRANSITIONS,
    StripedProfiles,
    TracedPairs,
)
from biolanes.protein.hmmer2.records import ModelPack, symbols
from biolanes.protein.records import SequenceBlock

Arrays = TypeVar("Arrays", Queue, FoldedProfiles)

UNKNOWN = np.iinfo(np.int32).max
"""In place of a score that `Scorer.trace` has to find."""

_LEAST_BUSY_LANES = 4  # with fewer, one sequence across all lanes is faster
_SPAN_VECTORS = 1 << 16  # four megabytes of the matrix


class SortedSequences:
    """Those of a block's sequences that can keep the lanes busy, the longest first."""

    def __init__(self, block: SequenceBlock) -> None:
        lengths = np.diff(block.starts)
        order = np.argsort(-lengths)[: np.count_nonzero(lengths)]
        ends = np.concatenate([[0], np.cumsum(lengths[order])])
        in_run = ends[np.minimum(np.arange(len(order)) + RUN, len(order))] - ends[:-1]
        in_company = in_run >= _LEAST_BUSY_LANES * lengths[order]
        self.order = order[np.argmax(in_company) :] if in_company.any() else order[:0]
        self.lengths = lengths[self.order]
        starts = block.starts[self.order].astype(np.int32)
        self.queue = _frozen(Queue(block.residues, starts, starts + self.lengths.astype(np.int32)))


def _frozen(arrays: Arrays) -> Arrays:
    """A device keeps its copy of what can't change."""
    for array in arrays:
        array.flags.writeable = False
    return arrays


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

    @cached_property
    def _folded(self) -> tuple[FoldedProfiles, NDArray[np.int64]]:
        """With the models for which it holds."""
        first = self.profiles.first
        usable = np.empty(len(self.nodes), np.uint8)
        emissions = ln.empty(self.profiles.emissions.shape, np.int32)
        folded = FoldedProfiles(first.copy(), emissions, np.empty((len(emissions), FOLDED_TRANSITIONS), np.int32))
        best_domain.fold(len(usable), self.profiles, folded, usable)
        return _frozen(folded), np.flatnonzero(usable)

    @cached_property
    def _stripes(self) -> StripedProfiles:
        first = np.concatenate([[0], np.cumsum(-(-self.nodes // LANES))])
        shapes = (SYMBOLS, 2 * first[-1], LANES), (first[-1] * STRIPED_TRANSITIONS, LANES), (len(self.nodes), LANES)
        stripes = StripedProfiles(first, *(ln.empty(shape, np.int32) for shape in shapes))
        viterbi.stripe(len(self.nodes), self.profiles, stripes)
        return stripes

    def score(self, by_length: SortedSequences, scores: NDArray[np.int64]) -> None:
        """Put into `scores`, which is (models, sequences), those of the paths that have a single domain."""
        if not len(by_length.order):
            return
        folded, models = self._folded
        best = np.empty((len(models), len(by_length.order)), np.int32)
        items = len(models) * -(-len(by_length.order) // RUN)
        cells = 2 * int(self.nodes.max()) * MOST_LANES
        flow.launch(best_domain.best_domains, items, folded, models, by_length.queue, cells, best, portable=True)
        outer = self.profiles.specials[models].T[:, :, None].astype(np.int64)
        alone = (best > LOWEST) & (best + outer[EJ] + outer[JB] <= 0) & (outer[NB] + outer[EC] + outer[CT] > LOWEST)
        whole = best + outer[NB] + outer[EC] + outer[CT] + by_length.lengths * outer[NN]
        scores[models[:, None], by_length.order] = np.where(alone, whole, UNKNOWN)

    def forward(self, pairs: TracedPairs) -> NDArray[np.int64]:
        """Each pair's Forward score."""
        from biolanes.protein.pipeline.batches import Subsequences, assign_slots

        scores = np.empty(len(pairs.model), np.int64)
        lengths = np.diff(pairs.at)
        stretches = Subsequences(*np.array([pairs.model, pairs.start, lengths, lengths], np.int32))
        seats = assign_slots(stretches, np.arange(len(scores)), 4 * forward.forward.lanes())  # it counts in quads
        filled = np.where(seats < 0, 0, lengths[seats])
        shared = filled.sum(axis=1) >= _LEAST_BUSY_LANES * filled[:, 0]
        apart = seats[~shared][seats[~shared] >= 0, None]
        for kernel, own in (forward.forward, seats[shared]), (forward.forward_alone, apart):
            if len(own):
                places = (np.where(own < 0, 0, column[own]).astype(np.int32) for column in (pairs.start, lengths))
                groups = forward.SequenceGroups(pairs.model[own[:, 0]], *places)
                found = np.empty(own.shape, np.int32)
                row = 3 * (int(self.nodes.max()) + 1), own.shape[1]
                flow.launch(kernel, len(own), self.profiles, forward.log_sums(), pairs.residues, groups, row, found)
                scores[own[own >= 0]] = found[own >= 0]
        return scores

    def trace(self, pairs: TracedPairs) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Fill in the paths. Returns each pair's score, and its number of domains."""
        scores, domains = np.empty((2, len(pairs.model)), np.int64)
        if not len(scores):
            return scores, domains
        lengths = np.diff(pairs.at)
        widths = np.diff(self._stripes.first)[pairs.model] * CELLS
        spans = np.maximum(_SPAN_VECTORS // widths, np.sqrt(lengths).astype(np.int64))
        work = (int(((spans + 2 + lengths // spans) * widths).max()), LANES), (int(lengths.max()) + 1, MARKS)
        arguments = self.profiles, self._stripes, pairs, spans, *work, scores, domains
        flow.launch(viterbi.best_paths, len(lengths), *arguments)
        return scores, domains
