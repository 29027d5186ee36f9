"""One pack of models against one block of sequences: score every pair, and trace only those that may be hits."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError
from biolanes.protein.alphabet import AMINO
from biolanes.protein.hits import Table
from biolanes.protein.hmmer2.kernels import domains as kernel
from biolanes.protein.hmmer2.kernels.forward import log_sums
from biolanes.protein.hmmer2.kernels.scores import BIT, IMPOSSIBLE
from biolanes.protein.hmmer2.kernels.viterbi import CEILING, TracedPairs
from biolanes.protein.hmmer2.options import Settings
from biolanes.protein.hmmer2.records import symbols
from biolanes.protein.hmmer2.scoring import UNKNOWN, Scorer, SortedSequences
from biolanes.protein.hmmer2.statistics import p_values
from biolanes.protein.records import SequenceBlock

_TRACED_RESIDUES = 1 << 21  # at a time


class HitTables(NamedTuple):
    """Hits and domains that may yet fail the final E-value threshold, by model and then by sequence.

    Both tables have `model` and `sequence`, which count from the start of their files, and `score` and `pvalue`.
    """

    hits: Table
    domains: Table


def join(parts: list[HitTables]) -> HitTables:
    """There must be at least one part."""
    sides = zip(*parts, strict=True)
    return HitTables(
        *(Table(**{name: np.concatenate([each[name] for each in side]) for name in side[0]}) for side in sides)
    )


class PackSearch:
    """`searched` is the number by which P-values are multiplied meanwhile: one, or one for each model or sequence."""

    def __init__(
        self, scorer: Scorer, first_model: int, block: SequenceBlock, settings: Settings, searched: Any, aligned: bool
    ) -> None:
        self._scorer = scorer
        self._first_model = first_model
        self._block = block
        self._settings = settings
        self._aligned = aligned
        infos = scorer.pack.infos
        self._lengths = np.diff(block.starts)
        self._searched = np.broadcast_to(searched, (len(infos), len(block)))
        self._calibration = np.array([info.calibration or (np.nan, np.nan) for info in infos])
        with np.errstate(over="ignore"):
            self._least, self._least_domain = np.array([settings.least_scores(info) for info in infos], np.float32).T
        self._null2 = kernel.Null2(symbols(scorer.pack.alphabet)[1], log_sums()[: 0 if settings.nonull2 else None])
        self.bits = np.empty((len(infos), len(block)), np.float32)
        """Every pair's score, once it has run; minus infinity where there is no path."""

    def run(self, by_length: SortedSequences) -> list[HitTables]:
        scores = np.full(self.bits.shape, UNKNOWN)
        scores[:, self._lengths == 0] = IMPOSSIBLE
        if not self._settings.forward:
            self._scorer.score(by_length, scores)
        self.bits[:] = _in_bits(scores)
        models, sequences = np.nonzero((scores == UNKNOWN) | self._passes(np.s_[:, None], np.s_[:, :]))
        batches = np.cumsum(self._lengths[sequences]) // _TRACED_RESIDUES
        edges = [0, *(np.flatnonzero(np.diff(batches)) + 1).tolist(), len(models)]
        return [self._trace(models[first:last], sequences[first:last]) for first, last in pairwise(edges)]

    def _passes(self, models: Any, pairs: Any) -> NDArray[np.bool_]:
        bits = self.bits[pairs]
        evalues = self._searched[pairs] * p_values(bits, self._calibration[models])
        return (bits > -np.inf) & (bits >= self._least[models]) & (evalues <= self._settings.E)

    def _trace(self, models: NDArray[np.int64], sequences: NDArray[np.int64]) -> HitTables:
        scorer = self._scorer
        count = len(models)
        at = _offsets(self._lengths[sequences])
        paths = np.zeros(at[-1], np.int32)
        pairs = TracedPairs(self._block.residues, models.copy(), self._block.starts[sequences], at, paths)
        scores, domains = scorer.trace(pairs)
        if scores.max(initial=0) > CEILING:
            name = self._block.label(sequences[scores.argmax()]).name
            info = scorer.pack.infos[models[scores.argmax()]]
            raise InputError(f"{name} scores over the limit of {CEILING // BIT:,} bits with {info.name}; split it")
        if self._settings.forward:
            scores = scorer.forward(pairs)
        bits = _in_bits(np.where(domains > 0, scores, IMPOSSIBLE))
        if self._settings.forward:
            flow.launch(kernel.correct, count, scorer.pack.models, self._null2, pairs, bits)
        self.bits[models, sequences] = bits
        passed = self._passes(models, (models, sequences))
        first = _offsets(domains * passed)
        totals = np.empty(count, np.float32)
        split = kernel.Domains(first, np.empty((first[-1], kernel.FIELDS), np.int64), np.empty(first[-1], np.float32))
        flow.launch(kernel.split, count, scorer.pack.models, scorer.profiles, self._null2, pairs, split, totals)
        if not self._settings.forward:
            self.bits[models, sequences] = bits = np.where(passed, totals, bits)
        kept = split.fields[:, kernel.NUMBER] > 0
        hits = Table(
            model=models + self._first_model,
            sequence=sequences + self._block.first,
            length=self._lengths[sequences],
            score=bits,
            pvalue=p_values(bits, self._calibration[models]),
            domains=np.bincount(split.fields[kept, kernel.PAIR], minlength=count),
        )
        found = self._domains(pairs, hits, split.fields[kept], split.bits[kept])
        return HitTables(hits[passed & (bits >= self._least[models])], found)

    def _domains(self, pairs: TracedPairs, hits: Table, fields: NDArray[np.int64], bits: NDArray[np.float32]) -> Table:
        models = pairs.model[fields[:, kernel.PAIR]]
        pvalues = p_values(bits, self._calibration[models])
        kept = (pvalues <= self._settings.domE) & (bits >= self._least_domain[models])
        fields, own = fields[kept], hits[fields[kept, kernel.PAIR]]
        alignments = np.empty(len(fields), object)
        if self._aligned:
            alignments[:] = list(self._alignments(pairs, fields))
        return Table(
            model=own.model,
            sequence=own.sequence,
            length=own.length,
            score=bits[kept],
            pvalue=pvalues[kept],
            sequence_score=own.score,
            sequence_pvalue=own.pvalue,
            domain=fields[:, kernel.NUMBER],
            domains=own.domains,
            ali_from=fields[:, kernel.SEQUENCE_FROM],
            ali_to=fields[:, kernel.SEQUENCE_TO],
            hmm_from=fields[:, kernel.MODEL_FROM],
            hmm_to=fields[:, kernel.MODEL_TO],
            columns=fields[:, kernel.COLUMNS],
            alignment=alignments,
        )

    def _alignments(self, pairs: TracedPairs, fields: NDArray[np.int64]) -> Iterator[bytes]:
        """The `LINES` of each domain, one after the other."""
        if not len(fields):
            return
        alphabet, _, models = self._scorer.pack
        letters = symbols(alphabet)[0]
        starts = _offsets(fields[:, kernel.COLUMNS])
        best = models.match.argmax(axis=1)
        is_weak = models.match[np.arange(len(best)), best] < np.float32(0.5 if alphabet == AMINO else 0.9)
        consensus = letters[best] + is_weak * np.uint8(ord("a") - ord("A"))
        lines = np.full((kernel.LINES, starts[-1]), ord(" "), np.uint8)
        kernel.render(len(fields), models, self._scorer.profiles, pairs, fields, letters, consensus, starts, lines)
        yield from (lines[:, first:last].tobytes() for first, last in pairwise(starts.tolist()))


def _offsets(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(sizes)])


def _in_bits(scores: NDArray[np.int64]) -> NDArray[np.float32]:
    return np.where(scores > IMPOSSIBLE // 2, scores.astype(np.float32) / np.float32(BIT), np.float32(-np.inf))
