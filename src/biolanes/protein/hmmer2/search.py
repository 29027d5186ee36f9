"""hmm2search and hmm2pfam. The commands and the library calls all run `Hmmer2Search`."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, input_name
from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.sequences.reading import read_sequences
from biolanes.protein.hits import Table
from biolanes.protein.hmmer2.kernels.scores import Probabilities
from biolanes.protein.hmmer2.options import Settings
from biolanes.protein.hmmer2.pipeline import HitTables, PackSearch, join
from biolanes.protein.hmmer2.reading import read_packs
from biolanes.protein.hmmer2.records import ModelPack
from biolanes.protein.hmmer2.scoring import Scorer, SortedSequences
from biolanes.protein.options import CUTOFFS
from biolanes.protein.records import Label, SequenceBlock

Sequences = FilePath | Mapping[str, Any]

_SEARCH_RESIDUES = 1 << 21  # in a block of hmm2search
_SCAN_RESIDUES = 1 << 19  # in a block of hmm2pfam
_DEVICE_SCALE = 8  # A GPU needs thousands of sequences in a block, and gets each model once for each block.


class RankedHits(NamedTuple):
    """The hits and domains in HMMER's order, with the columns `evalue` and `reported` added.

    Unreported rows are kept, because they still widen the columns of HMMER's output.
    """

    hits: Table
    domains: Table
    labels: dict[int, Label]  # by `sequence`
    Z: float


class Hmmer2Search:
    """One run of hmm2search or, if it `scans`, of hmm2pfam.

    The constructor reads the models and the first sequences, so bad input fails early. As in HMMER, a pair is traced if
    it meets the thresholds with the number of targets read so far in place of Z.
    """

    def __init__(
        self,
        models: FilePath,
        sequences: Sequences,
        settings: Settings,
        runtime: flow.Runtime,
        format: str | None,
        scans: bool,
    ) -> None:
        if models == sequences == "-":
            raise InputError("the models and the sequences can't both come from standard input")
        self.settings = settings
        self._runtime = runtime
        source = input_name(models)
        self._packs = read_packs(models) if scans else [_first_model(read_packs(models), source)]
        self.infos = [info for pack in self._packs for info in pack.infos]
        self.alphabet = self._packs[0].alphabet
        kind = settings.cutoff
        if kind and (lacking := next((info for info in self.infos if kind not in info.cutoffs), None)):
            raise InputError(f"{source}: model {lacking.name} has no {kind} ({CUTOFFS[kind]}) cutoff")
        if settings.xnu and self.alphabet != AMINO:
            raise InputError(f"{source}: holds models of nucleotides, and the XNU filter is for proteins")
        self.sequences = 0
        """How many have been searched."""
        self.histogram: Counter[int] = Counter()
        """How many of them have each whole number of bits, in `rank_sequences`."""
        self._fraction_read = 0.0
        size = _SCAN_RESIDUES if scans else _SEARCH_RESIDUES
        blocks = self._read(sequences, format, size * _DEVICE_SCALE if runtime.has_devices else size)
        self._blocks = chain(iter(list(islice(blocks, 1))), blocks)

    def rank_sequences(self, aligned: bool, advance: Callable[[float], None] = lambda _: None) -> RankedHits:
        """Run hmm2search. `advance` is called with each further fraction of the work that is done."""
        scorer = Scorer(self._packs[0], self.settings.forward)
        settings = self.settings
        parts: list[HitTables] = []
        labels: dict[int, Label] = {}

        def arguments(block: SequenceBlock) -> tuple[Any, ...]:
            return 0, block, settings, settings.Z or block.first + 1 + np.arange(len(block)), aligned

        def compare(read: tuple[SequenceBlock, float]) -> tuple[Any, HitTables, NDArray[np.float32]]:
            pack_search = PackSearch(scorer, *arguments(read[0]))
            return read, join(pack_search.run(SortedSequences(read[0]))), pack_search.bits

        if self._runtime.is_distributed:
            from biolanes.protein.hmmer2 import distributed

            results = distributed.search(self._blocks, self._packs[0], settings, arguments)
        else:
            results = self._runtime.map(compare, self._blocks, ahead=self._runtime.threads + 1)
        for (block, share), found, (bits,) in results:
            parts.append(found)
            named = {*found.hits.sequence.tolist(), *found.domains.sequence.tolist()}
            labels |= {index: block.label(index - block.first) for index in named}
            self.sequences += len(bits)
            self.histogram.update(np.floor(bits[bits > -np.inf]).astype(np.int64).tolist())
            advance(share)
        hits, domains = join(parts or [compare((_no_sequences(), 0))[1]])
        ordered = (table[np.argsort(-table.score, kind="stable")] for table in (hits, domains))
        least = settings.least_scores(self.infos[0])[0]
        return _ranking(HitTables(*ordered), labels, settings.Z or self.sequences, least, settings)

    def rank_models(self, aligned: bool, advance: Callable[[float], None] = lambda _: None) -> Iterator[RankedHits]:
        """Run hmm2pfam. Each ranking is of consecutive sequences, and has a label for each of them."""
        nodes = sum(info.nodes for info in self.infos)
        for (block, share), by_pack in self._scans(aligned):
            parts: list[HitTables] = []
            for pack, found in zip(self._packs, by_pack, strict=True):
                parts += found
                advance(share * sum(info.nodes for info in pack.infos) / nodes)
            hits, domains = join(parts)
            hits = hits[np.lexsort((np.where(hits.pvalue > 0, 0, -hits.score), hits.pvalue, hits.sequence))]
            domains = domains[np.lexsort((domains.ali_from, domains.sequence))]
            labels = {block.first + index: block.label(index) for index in range(len(block))}
            self.sequences += len(block)
            yield _ranking(
                HitTables(hits, domains), labels, self.settings.Z or len(self.infos), self.settings.T, self.settings
            )

    def _scans(self, aligned: bool) -> Iterator[tuple[tuple[SequenceBlock, float], Iterator[list[HitTables]]]]:
        """Yield each block, with each pack's hits in it."""
        steps = list(zip(self._packs, accumulate((len(pack.infos) for pack in self._packs), initial=0), strict=False))
        reads = chain(iter(list(islice(self._blocks, 1)) or [(_no_sequences(), 0.0)]), self._blocks)
        if self._runtime.is_distributed:
            from biolanes.protein.hmmer2 import distributed

            return distributed.scan(reads, steps, self.settings, partial(self._arguments, aligned))
        scan = partial(self._scan, aligned)
        return ((read, self._runtime.map(partial(scan, read[0], SortedSequences(read[0])), steps)) for read in reads)

    def _scan(
        self, aligned: bool, block: SequenceBlock, by_length: SortedSequences, step: tuple[ModelPack, int]
    ) -> list[HitTables]:
        scorer = Scorer(step[0], self.settings.forward)
        return PackSearch(scorer, *self._arguments(aligned, block, *step)).run(by_length)

    def _arguments(self, aligned: bool, block: SequenceBlock, pack: ModelPack, first: int) -> tuple[Any, ...]:
        """The arguments of a scan's `PackSearch` that follow the scorer."""
        Z: Any = self.settings.Z or len(self.infos)
        if not (self.settings.Z or block.first):  # HMMER learns how many models there are from its first sequence
            Z = np.full((len(pack.infos), len(block)), Z)
            Z[:, :1] = first + 1 + np.arange(len(pack.infos))[:, None]
        return first, block, self.settings, Z, aligned

    def _read(self, sequences: Sequences, format: str | None, size: int) -> Iterator[tuple[SequenceBlock, float]]:
        """Yield each block, with the fraction of the file that it makes up."""
        if isinstance(sequences, str | os.PathLike):
            blocks = read_sequences(
                sequences, self.alphabet, block_residues=size, format=format, progress=self._note_progress
            )
        elif isinstance(sequences, Mapping):
            from biolanes.protein.formats.sequences.in_memory import read_mapping

            blocks = read_mapping(sequences, self.alphabet, size)
        else:
            raise TypeError(f"sequences must be a path or a mapping from names, not {type(sequences).__name__}")
        if self.settings.xnu:
            from biolanes.protein.hmmer2.masking import masked

            blocks = map(masked, blocks)
        before = 0.0
        for block in blocks:
            yield block, self._fraction_read - before
            before = self._fraction_read

    def _note_progress(self, fraction: float) -> None:
        self._fraction_read = fraction


def _no_sequences() -> SequenceBlock:
    return SequenceBlock(0, np.zeros(0, np.uint8), np.zeros(1, np.int64), b"", np.zeros(1, np.int64))


def _first_model(packs: list[ModelPack], source: str) -> ModelPack:
    """A pack of only the file's first model. Warns if there are more."""
    alphabet, infos, (first, match, inserts, steps, specials, null, marks) = packs[0]
    if (count := sum(len(pack.infos) for pack in packs)) > 1:
        message = f"{source}: only {infos[0].name}, the first of {count} models, is searched with; hmm2pfam uses all"
        warnings.warn(message, InputWarning, stacklevel=2)
    rows = slice(first[1])
    models = Probabilities(first[:2], match[rows], inserts[rows], steps[rows], specials[:1], null[:1], marks[rows])
    return ModelPack(alphabet, infos[:1], models)


def _ranking(found: HitTables, labels: dict[int, Label], Z: float, least: float, settings: Settings) -> RankedHits:
    """Add the final E-values and decide what is reported. A domain's sequence must have at least `least` bits."""
    hits, domains = found
    hits = Table(**hits, evalue=hits.pvalue * Z, reported=hits.pvalue * Z <= settings.E)
    evalues = domains.pvalue * Z
    whole = domains.sequence_pvalue * Z
    with np.errstate(over="ignore"):
        reported = (whole <= settings.E) & (domains.sequence_score >= np.float32(least)) & (evalues <= settings.domE)
    return RankedHits(hits, Table(**domains, evalue=evalues, sequence_evalue=whole, reported=reported), labels, Z)
