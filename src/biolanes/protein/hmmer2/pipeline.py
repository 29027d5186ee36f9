"""One pack of models against one block of sequences: score every pair, and trace only those that may be hits."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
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

_TRACED_RESIDUES = 1 << 21  # how many residues' paths are held at a time


class HitTables(NamedTuple):
    """Hits and domains that may yet fail the final E-value threshold, by model and then by sequence.

    Both tables have `model` and `sequence`, which count from the start of their files, and `score` and `pvalue`.
    """

    hits: Table
    domains: Table


def join(parts: list[HitTables]) -> HitTables:
    """Concatenate the tables of one or more parts."""
    sides = zip(*parts, strict=True)
    return HitTables(
        *(Table(**{name: np.concatenate([each[name] for each in side]) for name in vars(side[0])}) for side in sides)
    )


class PackSearch:
    """The search of one block of sequences with one pack of models.

    `Z` turns P-values into provisional E-values. It is a number, or an array that broadcasts to (models, sequences).
    """

    def __init__(
        self, scorer: Scorer, first_model: int, block: SequenceBlock, settings: Settings, Z: Any, aligned: bool
    ) -> None:
        self._scorer = scorer
        self._first_model = first_model
        self._block = block
        self._settings = settings
        self._aligned = aligned
        infos = scorer.pack.infos
        self._lengths = np.diff(block.starts)
        self._Z = np.broadcast_to(Z, (len(infos), len(block)))
        self._calibration = np.array([info.calibration or (np.nan, np.nan) for info in infos])
        with np.errstate(over="ignore"):
            self._least, self._least_domain = np.array([settings.least_scores(info) for info in infos], np.float32).T
        self._null2 = kernel.Null2(symbols(scorer.pack.alphabet)[1], log_sums()[: 0 if settings.nonull2 else None])
        self.bits = np.empty((len(infos), len(block)), np.float32)
        """Every pair's score, once it has run; minus infinity where there is no path."""

    def run(self, by_length: SortedSequences) -> list[HitTables]:
        """Score all pairs, and trace those that pass or whose score the fast kernel could not give."""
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
        """Whether the pairs' scores meet the thresholds. `models` and `pairs` index the models and `bits`."""
        bits = self.bits[pairs]
        evalues = self._Z[pairs] * p_values(bits, self._calibration[models])
        return (bits > -np.inf) & (bits >= self._least[models]) & (evalues <= self._settings.E)

    def _trace(self, models: NDArray[np.int64], sequences: NDArray[np.int64]) -> HitTables:
        """Find these pairs' paths, split them into domains, and apply null2 and the thresholds."""
        scorer = self._scorer
        count = len(models)
        at = ragged.offsets(self._lengths[sequences])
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
        first = ragged.offsets(domains * passed)
        totals = np.empty(count, np.float32)
        split = kernel.Domains(first, np.empty(first[-1], kernel.Domain))
        flow.launch(kernel.split, count, scorer.pack.models, scorer.profiles, self._null2, pairs, split, totals)
        if not self._settings.forward:
            self.bits[models, sequences] = bits = np.where(passed, totals, bits)
        kept = split.table[split.table["number"] > 0]
        hits = Table(
            model=models + self._first_model,
            sequence=sequences + self._block.first,
            length=self._lengths[sequences],
            score=bits,
            pvalue=p_values(bits, self._calibration[models]),
            domains=np.bincount(kept["pair"], minlength=count),
        )
        found = self._domains(pairs, hits, kept)
        return HitTables(hits[passed & (bits >= self._least[models])], found)

    def _domains(self, pairs: TracedPairs, hits: Table, domains: NDArray[kernel.Domain]) -> Table:
        """The table of the domains that meet the thresholds for domains."""
        bits = domains["bits"]
        models = pairs.model[domains["pair"]]
        pvalues = p_values(bits, self._calibration[models])
        kept = (pvalues <= self._settings.domE) & (bits >= self._least_domain[models])
        domains = domains[kept]
        owners = hits[domains["pair"]]
        alignments = np.empty(len(domains), object)
        if self._aligned:
            alignments[:] = list(self._alignments(pairs, domains))
        return Table(
            model=owners.model,
            sequence=owners.sequence,
            length=owners.length,
            score=bits[kept],
            pvalue=pvalues[kept],
            sequence_score=owners.score,
            sequence_pvalue=owners.pvalue,
            domain=domains["number"],
            domains=owners.domains,
            ali_from=domains["sequence_from"],
            ali_to=domains["sequence_to"],
            hmm_from=domains["model_from"],
            hmm_to=domains["model_to"],
            columns=domains["columns"],
            alignment=alignments,
        )

    def _alignments(self, pairs: TracedPairs, domains: NDArray[kernel.Domain]) -> Iterator[bytes]:
        """The `LINES` of each domain, one after the other."""
        if not len(domains):
            return
        alphabet, _, models = self._scorer.pack
        letters = symbols(alphabet)[0]
        starts = ragged.offsets(domains["columns"])
        best = models.match.argmax(axis=1)
        is_weak = models.match[np.arange(len(best)), best] < np.float32(0.5 if alphabet == AMINO else 0.9)
        consensus = letters[best] + is_weak * np.uint8(ord("a") - ord("A"))
        lines = np.full((kernel.LINES, starts[-1]), ord(" "), np.uint8)
        kernel.render(len(domains), models, self._scorer.profiles, pairs, domains, letters, consensus, starts, lines)
        yield from (lines[:, first:last].tobytes() for first, last in pairwise(starts.tolist()))


def _in_bits(scores: NDArray[np.int64]) -> NDArray[np.float32]:
    return np.where(scores > IMPOSSIBLE // 2, scores.astype(np.float32) / np.float32(BIT), np.float32(-np.inf))
