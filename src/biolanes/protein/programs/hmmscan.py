"""hmmscan: sequences against a library of profile HMMs. It runs the search's pipeline, and groups hits by sequence."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from biolanes import flow
from biolanes.files import FilePath
from biolanes.protein.formats.hmm.sources import Models, refuse_lacking
from biolanes.protein.options import Options, Settings, validate
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.database import Database, Sequences
from biolanes.protein.pipeline.domains import SECONDS_PER_CELL
from biolanes.protein.pipeline.library import Library, opened
from biolanes.protein.pipeline.tophits import Ranking, rank_scan
from biolanes.protein.records import ScanResult

if TYPE_CHECKING:
    from biolanes.protein.hits import Hits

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
    from biolanes.protein.output.columns import gather

    settings = validate(options)
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        return gather(Scan(models, sequences, settings, runtime, qformat).rankings(alignments), alignments)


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

    def rankings(self, alignments: bool, advance: Callable[[int], None] | None = None) -> Iterator[Ranking]:
        """Run the scan, which can be done only once. `advance` is called with each further number of cells done."""
        library = self._library
        settings = self._settings
        runtime = self._runtime
        for block in self._queries:
            screened = library.screen(block, settings.filters, runtime)
            filters = settings.filters
            if screened and screened.passed is not None and len(block) == 1:
                filters = replace(filters, msv=1, viterbi=1)  # every model that is left has passed them
            places = screened.places if screened else np.arange(len(library.nodes))
            if settings.cutoff and library.lacking(settings.cutoff, places):
                lacking = library.lacking(settings.cutoff, np.arange(len(library.nodes)))
                refuse_lacking(
                    self._source, settings.cutoff, library.load(lacking[:1])[0], len(lacking), len(library.nodes)
                )
            nodes = int(library.nodes[places].sum())
            residues = int(block.starts[-1])
            if advance:
                advance((self._nodes - nodes) * residues)
            with flow.Runtime(seconds=nodes * residues * SECONDS_PER_CELL) as own:
                found = self._sweep(library, places, block, filters, own, alignments=alignments, advance=advance)
            if screened and screened.passed is not None:
                found.passed[:, :3] = screened.passed
            for ranking in rank_scan(found, settings):
                if settings.best_per_region:
                    from biolanes.protein.pipeline.overlaps import best_per_region

                    (ranking,) = best_per_region([ranking])
                yield ranking
