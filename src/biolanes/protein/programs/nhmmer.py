"""nhmmer and nhmmscan: nucleotide models against sequences of any length. Commands and library calls share these."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.protein.formats.hmm.sources import Models, require_cutoff, source_of
from biolanes.protein.options import Settings
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.database import Database, Sequences
from biolanes.protein.pipeline.genomes import search
from biolanes.protein.pipeline.genomes.hits import Task
from biolanes.protein.pipeline.genomes.targets import Targets
from biolanes.protein.pipeline.tophits import Report
from biolanes.protein.programs.nucleotide_options import LongSettings, validate_long
from biolanes.protein.programs.nucleotide_queries import check_targets, prepared, query_models, searchable
from biolanes.protein.records import Model

if TYPE_CHECKING:
    from biolanes.protein.hits import Hits
    from biolanes.protein.pipeline.library import Library

T = TypeVar("T")


def nhmmer(
    queries: Any,
    sequences: Sequences,
    *,
    alignments: bool = False,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Any,
) -> "Hits":
    """Search DNA or RNA on both strands, and get what HMMER 3.4's nhmmer reports as columns (docs/nhmmer.md).

    >>> gene = "ATGGCTAGCAAAGGAGAAGAACTTTTCACTGGAGTTGTCCCAATTCTTGTTGAATTAGAT"
    >>> hit = nhmmer({"gene": gene}, {"contig": "CA" * 50 + gene + "GT" * 50})[0]
    >>> hit.target, hit.strand, hit.ali_from, hit.ali_to
    ('contig', '+', 101, 159)

    Args:
        queries: A file of models, alignments or sequences; models or alignments that were read; or a mapping from
            names to sequences.
        sequences: A sequence file, which may be compressed, a mapping, or what `read_database` gave.
        alignments: Whether each hit gets its alignment's four lines as columns.
        threads: By default, as many as this process may use. The result does not depend on it.
        device: "auto", "cpu", "cuda" or "cuda:N".
        cluster, resume: Dask workers to run on, and a folder of checkpoints (docs/clusters.md).
        **options: The command's options under their own names, such as E=1e-5, watson=True or qformat="afa".
            `cutoff` is "gathering", "noise" or "trusted". `serial` cuts the targets as HMMER's --cpu 0 does.

    Raises:
        InputError: A file, a model or an option can't be used.
    """
    settings = validate_long(options, scans=False)
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        return _gathered(GenomeSearch(queries, sequences, settings, runtime), alignments)


def nhmmscan(
    models: "Models | Library",
    sequences: Sequences,
    *,
    alignments: bool = False,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Any,
) -> "Hits":
    """Look DNA or RNA up in a library of models, pressed or not, and get what HMMER 3.4's nhmmscan reports as columns.

    The other arguments are those of `nhmmer`. Here the queries are the sequences, and the targets are the models.
    """
    settings = validate_long(options, scans=True)
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        return _gathered(GenomeScan(models, sequences, settings, runtime), alignments)


def _gathered(searcher: "GenomeSearch | GenomeScan", alignments: bool) -> "Hits":
    from biolanes.protein.output.columns import joined, tables

    return joined(searcher.results(partial(tables, alignments=alignments), alignments))


def _checked(models: list[Model], source: str, settings: Settings) -> list[Model]:
    """Refuse models that lack the cutoff that was asked for, and calibrate those that need it."""
    require_cutoff(models, source, settings.cutoff)
    return run.with_calibrations(models)


class GenomeSearch:
    """One run of nhmmer. The constructor makes the models and reads the first targets, so bad input fails early."""

    def __init__(self, queries: Any, sequences: Sequences, settings: LongSettings, runtime: flow.Runtime) -> None:
        if isinstance(queries, str) and queries == sequences == "-":
            raise InputError("the queries and the database can't both come from standard input")
        self._settings = settings
        self._runtime = runtime
        check_targets(sequences)
        source = source_of(queries)
        self.models = _checked(query_models(queries, settings.queries), source, settings.search)
        self._targets = Targets(sequences, self.models[0].alphabet, settings.format)

    @property
    def cells(self) -> float | None:
        """The total work in nodes times residues: an estimate, and None for a pipe."""
        return self._targets.residues and self._targets.residues * sum(model.nodes for model in self.models)

    def results(self, report: Report[T], alignments: bool, advance: run.Advance | None = None) -> Iterator[T]:
        """Run the search, which can be done only once. `advance` is called with each further number of cells done."""
        settings = self._settings
        task = Task(settings.filters, alignments, scans=False)
        return search.search(
            self.models, self._targets, settings.blocks, settings.search, task, self._runtime, report, advance
        )


class GenomeScan:
    """One run of nhmmscan. The constructor reads the library and the first queries, so bad input fails early."""

    def __init__(
        self, models: "Models | Library", sequences: Sequences, settings: LongSettings, runtime: flow.Runtime
    ) -> None:
        from biolanes.protein.pipeline.library import opened

        self._settings = settings
        self._runtime = runtime
        source, library = opened(models, sequences)
        alphabet = searchable(library.alphabet, source, settings.queries.background)
        loaded = library.load(range(len(library.nodes)))
        loaded = [prepared(model, alphabet) for model in loaded]
        self._models = _checked(loaded, source, settings.search)
        self._queries = Database(sequences, alphabet, settings.queries.format, search.MOST_RESIDUES)

    @property
    def cells(self) -> float | None:
        return self._queries.residues and self._queries.residues * sum(model.nodes for model in self._models)

    def results(self, report: Report[T], alignments: bool, advance: run.Advance | None = None) -> Iterator[T]:
        task = Task(self._settings.filters, alignments, scans=True)
        residues = self._queries.expected_residues
        return search.scan(
            self._models, self._queries, residues, self._settings.search, task, self._runtime, report, advance
        )
