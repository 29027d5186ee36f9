"""From the windows that passed Viterbi to scored alignments, by the stages that every search has."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes, ragged
from biolanes.protein import statistics
from biolanes.protein.pipeline import cascade, domains
from biolanes.protein.pipeline.batches import Subsequences
from biolanes.protein.pipeline.filters import Survivors
from biolanes.protein.pipeline.forward import Candidates
from biolanes.protein.pipeline.genomes.kernels import backgrounds
from biolanes.protein.pipeline.genomes.kernels.backgrounds import BASES, NUCLEOTIDE_SYMBOLS, Compositions
from biolanes.protein.pipeline.genomes.kernels.seeds import Window
from biolanes.protein.pipeline.genomes.profile import GenomePack
from biolanes.protein.pipeline.genomes.windows import LongFilters, counted_share, excess_bias, pairs_of
from biolanes.protein.pipeline.kernels import optimal_accuracy
from biolanes.protein.pipeline.kernels.forward import MatrixWorkspace
from biolanes.protein.pipeline.kernels.layout import STRIPES, Batches, StripedOdds
from biolanes.protein.pipeline.kernels.optimal_accuracy import Alignments
from biolanes.protein.records import SEQUENCE_PADDING, SequenceBlock
from biolanes.protein.statistics import Floats

_MOST_FLANK = 20  # An envelope is cut back to this many residues on each side of its alignment.
_SHORTEST_ALIGNMENT = 8
_SMOOTHING_RESIDUES = 25
_SMOOTHING_RANGE = (50, 100)
"""The usual background weighs as much as so many residues, of a window whose length is held to this range."""


class Aligned(NamedTuple):
    """Envelopes with their alignments. Coordinates in `alignments` count from the envelope's start."""

    window: NDArray[np.int32]
    envelopes: Subsequences
    alignments: Alignments
    backgrounds: NDArray[np.float32]  # (envelopes, BASES): what each was scored against
    kept: NDArray[np.intp]  # the envelopes that are hits. The next fields have an entry for each of these
    score: Floats  # bits
    bias: Floats  # nats


def past_forward(
    pack: GenomePack, block: SequenceBlock, windows: NDArray[Window], chosen: LongFilters, runtime: flow.Runtime
) -> Candidates:
    """The windows that pass the Forward filter, and their regions."""
    pairs = pairs_of(windows)
    share = counted_share(pairs.length, chosen.bias_lengths[2]).astype(np.float64)
    null = (statistics.null_score(pairs.length) + excess_bias(pack, block, pairs, chosen) * share).astype(np.float32)
    uncounted = np.zeros((0, 3), np.int64)
    return cascade.candidates_among(pack, block, Survivors(pairs, null, uncounted, uncounted), chosen.forward, runtime)


def align(
    pack: GenomePack, block: SequenceBlock, candidates: Candidates, chosen: LongFilters, runtime: flow.Runtime
) -> Aligned:
    """Find the candidates' envelopes, and align and score each as if it were a whole target."""
    regions, found, _ = domains.delimit_envelopes(pack, block, candidates, chosen.seed, runtime)
    regions = Subsequences(*(column[found["region"]] for column in regions))
    length = found["last"] - found["first"] + 1
    envelopes = Subsequences(regions.model, regions.start + found["first"] - 1, length, length)
    smoothing = (_SMOOTHING_RESIDUES / regions.target_length.clip(*_SMOOTHING_RANGE)).astype(np.float32)
    compositions = Compositions(smoothing, np.tile(pack.symbols.background, (len(found), 1)))
    no_corrections = np.full(len(found), -1), np.zeros(0, np.float32)
    out = domains.room_for_alignments(length + pack.nodes[envelopes.model], *no_corrections, 0)
    rescorer = _Rescorer(pack, block, envelopes, compositions if chosen.null2 else None, runtime)
    rescorer.align(np.arange(len(found)), out)

    coordinates = out.coordinates
    before = np.maximum(coordinates["ali_from"] - 1 - _MOST_FLANK, 0)
    end = np.minimum(coordinates["ali_to"] + _MOST_FLANK, length)
    loose = np.flatnonzero((coordinates["columns"] > 0) & (end - before < length))
    envelopes.start[loose] += before[loose]
    length[loose] = (end - before)[loose]
    coordinates["columns"][loose] = 0
    rescorer.align(loose, out)

    aligned_length = coordinates["ali_to"] - coordinates["ali_from"] + 1
    kept = np.flatnonzero((coordinates["columns"] > 0) & (aligned_length >= _SHORTEST_ALIGNMENT))
    plain = (rescorer.plain_scores(kept) if chosen.null2 else out.score)[kept]
    nats = np.minimum(out.score[kept], plain)
    score = _bits_in_window(nats, length[kept], aligned_length[kept], pack.longest[envelopes.model[kept]])
    window = candidates.pairs.target[candidates.regions["candidate"][found["region"]]]
    return Aligned(window, envelopes, out, compositions.backgrounds, kept, score, plain - nats)


def _bits_in_window(nats: Floats, length: NDArray[Any], aligned: NDArray[Any], longest: NDArray[Any]) -> Floats:
    """Exchange an envelope's flanks for those of a target of MAXL residues, so that windows have no say in a score."""
    target = np.maximum(longest, length)
    for change in (
        -2 * np.log(2 / (length + 2)),
        2 * np.log(2 / (longest + 2)),
        -(length - aligned) * statistics.log(statistics.stay_probability(length, 2)),
        (target - aligned) * statistics.log(statistics.stay_probability(longest, 2)),
    ):
        nats = (nats + change).astype(np.float32)
    return statistics.bits(nats, statistics.null_score(target))


class _Rescorer:
    """Runs the kernels on some of the envelopes. With `compositions`, it aligns each against its own background."""

    def __init__(
        self,
        pack: GenomePack,
        block: SequenceBlock,
        envelopes: Subsequences,
        compositions: Compositions | None,
        runtime: flow.Runtime,
    ) -> None:
        self._pack = pack
        self._masked = pack.masked()
        self._residues = block.residues
        self._envelopes = envelopes
        self._compositions = compositions
        self._runtime = runtime

    def _steps(self, chosen: NDArray[np.intp]) -> Any:
        width = optimal_accuracy.align_envelopes.lanes()
        return (
            domains.plan_steps(self._pack, self._envelopes, chosen, width, self._runtime.threads) if len(chosen) else []
        )

    def align(self, chosen: NDArray[np.intp], out: Alignments) -> None:
        def align_batches(step: domains.Step) -> None:
            kernel = (
                optimal_accuracy.align_envelopes_alone if step.lanes == STRIPES else optimal_accuracy.align_envelopes
            )
            kernel(len(step.batches.model), *self._adjusted(step.batches), step.alignment_work(), out)

        domains.run_steps(align_batches, self._steps(chosen), self._runtime)

    def plain_scores(self, chosen: NDArray[np.intp]) -> Floats:
        """Forward's scores against the usual background."""
        scores = np.zeros(len(self._envelopes.model), np.float32)

        def score_batches(step: domains.Step) -> None:
            kernel = backgrounds.score_envelopes_alone if step.lanes == STRIPES else backgrounds.score_envelopes
            work = MatrixWorkspace.sized(step.Q, step.lanes), lanes.work(step.rows, 2, step.lanes)
            kernel(len(step.batches.model), self._pack.odds(), self._residues, step.batches, *work, scores)

        domains.run_steps(score_batches, self._steps(chosen), self._runtime)
        return scores

    def _adjusted(self, batches: Batches) -> tuple[StripedOdds, NDArray[np.uint8], Batches]:
        """Tables in which each batch is a model of its own, with its recoded residues."""
        odds = self._pack.odds()
        if self._compositions is None:
            return odds, self._residues, batches
        quads = ragged.ranges(odds.first[batches.model], odds.first[batches.model + 1])
        lengths = batches.length[:, ::STRIPES]
        own = odds._replace(
            first=ragged.offsets(np.diff(odds.first)[batches.model]),
            emissions=lanes.empty((NUCLEOTIDE_SYMBOLS * lengths.shape[1], len(quads), STRIPES), np.float32),
            transitions=odds.transitions[quads],
            first_nodes=ragged.offsets(self._pack.nodes[batches.model]),
        )
        bounds = ragged.offsets(lengths.ravel())
        residues = np.full(bounds[-1] + SEQUENCE_PADDING, BASES, np.uint8)
        starts = bounds[:-1].astype(np.int32).reshape(lengths.shape).repeat(STRIPES, axis=1)
        count = len(batches.model)
        backgrounds.adjust(
            count, odds, self._masked, self._residues, batches, self._compositions, own, residues, starts
        )
        return own, residues, batches._replace(model=np.arange(count, dtype=np.int32), start=starts)
