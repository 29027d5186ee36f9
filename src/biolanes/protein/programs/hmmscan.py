"""hmmscan: sequences against a library of profile HMMs. It runs the search's pipeline, and groups hits by sequence."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.files import FilePath
from biolanes.protein.formats.hmm.sources import Models, refuse_lacking
from biolanes.protein.options import Options, Settings, validate
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.database import Database, Sequences
from biolanes.protein.pipeline.domains import SECONDS_PER_CELL
from biolanes.protein.pipeline.library import Library, opened
from biolanes.protein.pipeline.prefilter import MOST_SCREENED
from biolanes.protein.pipeline.sharding.plan import is_worthwhile
from biolanes.protein.pipeline.tophits import Ranking, Report, rank_scan, report_each
from biolanes.protein.records import ScanResult

if TYPE_CHECKING:
    from biolanes.protein.hits import Hits

T = TypeVar("T")

_BLOCK_RESIDUES = 4_000_000
"""The size of a block of queries. It bounds the hits held in memory, but each block builds the profiles again."""


def scan(
    models: Models | Library,
    sequences: Sequences,
    *,
    alignments: bool = False,
    qformat: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Unpack[Options],
) -> "Hits":
    """Look sequences up in a library of profile HMMs, and get what HMMER 3.4's hmmscan reports as columns.

    >>> hits = scan("examples/models.hmm", "examples/proteins.fa", cutoff="gathering")
    >>> len(hits.sequences), len(hits.domains)
    (83, 138)

    The arguments are those of `search`, with `qformat` for the sequence file's format. Here the queries are the
    sequences and the targets are the models, so E-values count models. Pressed files beside `models` are used. For
    many calls with a few sequences each, make a `Library` of the models first.
    """
    from biolanes.protein.output.columns import joined, tables

    settings = validate(options)
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        report = partial(tables, alignments=alignments)
        return joined(Scan(models, sequences, settings, runtime, qformat).results(report, alignments))


class Scan:
    """One run of hmmscan. The constructor opens the library and reads the first queries, so bad input fails early."""

    def __init__(
        self,
        models: Models | Library,
        sequences: Sequences,
        settings: Settings,
        runtime: flow.Runtime,
        format: str | None,
    ) -> None:
        self._settings = settings
        self._runtime = runtime
        self._source, self._library = opened(models, sequences)
        if settings.cutoffs:
            settings.cutoffs.check_rows(self._library.names())
        self._queries = Database(sequences, self._library.alphabet, format, _BLOCK_RESIDUES)
        self._nodes = int(self._library.nodes.sum())
        self._sweep: Callable[..., ScanResult] = run.scan_library
        if runtime.is_distributed:
            from biolanes.protein.pipeline.distributed import library_scanner

            self._sweep = library_scanner(self._library)

    @property
    def cells(self) -> float | None:
        """The total work in nodes times residues: an estimate until the queries are read, and None for a pipe."""
        return (residues := self._queries.residues) and self._nodes * residues

    def results(self, report: Report[T], alignments: bool, advance: run.Advance | None = None) -> Iterator[T]:
        """Run the scan, which can be done only once. `advance` is called with each further number of cells done."""
        settings = self._settings
        if settings.best_per_region:
            report = partial(_without_overlaps, report)
        residues = self._queries.expected_residues
        if residues <= MOST_SCREENED or not is_worthwhile(self._runtime, self._nodes, residues, settings.filters):
            return report_each(self._rankings(alignments, advance), report)
        from biolanes.protein.pipeline.sharding.scan import ShardedScan

        self._check_cutoffs(np.arange(len(self._library.nodes)))
        return ShardedScan(self._library, self._queries, settings, alignments, report).results(advance)

    def _check_cutoffs(self, places: NDArray[np.intp]) -> None:
        """Refuse the library if a model at one of these places lacks the cutoff that was asked for."""
        library = self._library
        if (cutoff := self._settings.cutoff) and library.lacking(cutoff, places):
            lacking = library.lacking(cutoff, np.arange(len(library.nodes)))
            refuse_lacking(self._source, cutoff, library.load(lacking[:1])[0], len(lacking), len(library.nodes))

    def _rankings(self, alignments: bool, advance: run.Advance | None) -> Iterator[Ranking]:
        library = self._library
        settings = self._settings
        runtime = self._runtime
        for block in self._queries:
            screened = library.screen(block, settings.filters, runtime)
            filters = settings.filters
            if screened and screened.passed is not None and len(block) == 1:
                filters = replace(filters, msv=1, viterbi=1)  # every model that is left has passed them
            places = screened.places if screened else np.arange(len(library.nodes))
            self._check_cutoffs(places)
            nodes = int(library.nodes[places].sum())
            residues = int(block.starts[-1])
            if advance:
                advance((self._nodes - nodes) * residues)
            with flow.Runtime(seconds=nodes * residues * SECONDS_PER_CELL) as own:
                found = self._sweep(library, places, block, filters, own, alignments=alignments, advance=advance)
            if screened and screened.passed is not None:
                found.passed[:, :3] = screened.passed
            yield from rank_scan(found, settings)


def _without_overlaps(report: Report[T], rankings: list[Ranking], first: bool) -> Iterable[T]:
    from biolanes.protein.pipeline.overlaps import best_per_region

    return report([best_per_region([ranking])[0] for ranking in rankings], first)
