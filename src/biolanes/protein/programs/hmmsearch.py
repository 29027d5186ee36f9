"""hmmsearch: profile HMMs against a database of sequences. The command and the library call both run `Search`."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from biolanes import flow
from biolanes.errors import InputWarning
from biolanes.files import FilePath
from biolanes.protein.formats.hmm.sources import Models, models_of, require_cutoff, source_of
from biolanes.protein.formats.ranges import MODEL_RECORD, RecordFile
from biolanes.protein.options import Options, Settings, validate
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.database import Database, Sequences
from biolanes.protein.pipeline.sharding.plan import is_worthwhile
from biolanes.protein.pipeline.tophits import Report, rank, report_each, unchanged
from biolanes.protein.records import Comparison, Model

if TYPE_CHECKING:
    from biolanes.protein.hits import Hits
    from biolanes.protein.pipeline.sharding.groups import ModelFile

T = TypeVar("T")

_LARGE_FILE_BYTES = 16 << 20
_HUGE_FILE_BYTES = 256 << 20


def search(
    models: Models,
    sequences: Sequences,
    *,
    alignments: bool = False,
    tformat: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Unpack[Options],
) -> "Hits":
    """Search sequences with profile HMMs, and get what HMMER 3.4's hmmsearch reports as columns.

    >>> hits = search("examples/models.hmm", "examples/proteins.fa", cutoff="gathering")
    >>> len(hits.sequences), len(hits.domains)
    (83, 138)

    Args:
        models: A file of models, a folder or a list of such files, or models from `read_models` or from pyhmmer.
        sequences: A sequence file, which may be compressed, a mapping from names to sequences, pyhmmer's sequences, or
            what `read_database` gave.
        alignments: Whether `domains` gets each alignment's four lines as columns.
        tformat: The sequence file's format, which is otherwise recognised.
        threads: By default, as many as this process may use. The result does not depend on it.
        device: "auto", "cpu", "cuda" or "cuda:N".
        cluster: A Dask client, a scheduler's address or file, or "local:N".
        resume: A folder in which finished steps are kept, so that the same call carries on after a kill.
        **options: HMMER's options under their own names: E, T, domE, domT, incE, incT, incdomE, incdomT, Z, domZ,
            max, F1, F2, F3, nobias, nonull2, seed and seq_limit. `cutoff` is "gathering", "noise" or "trusted".
            `thresholds` is a file or a mapping with a score for each model, and `cut_fallback` allows models with none.
            `best_per_region` keeps only the best of the domains that overlap in a sequence.

    Raises:
        InputError: A file, a model or an option can't be used.
    """
    from biolanes.protein.output.columns import joined, tables

    settings = validate(options)
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        report = partial(tables, alignments=alignments)
        return joined(Search(models, sequences, settings, runtime, tformat).results(report, alignments))


def search_each(
    models: Models,
    sequences: Sequences,
    *,
    alignments: bool = False,
    tformat: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Unpack[Options],
) -> Iterator["Hits"]:
    """`search`, which yields each model's hits as soon as they are known, also for a model that has none.

    >>> [(hits.query, len(hits.sequences)) for hits in search_each("examples/models.hmm", {"a": "MKV"})][0]
    ('Pkinase', 0)
    """
    from biolanes.protein.output.columns import gather

    settings = validate(options)
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        for ranking in Search(models, sequences, settings, runtime, tformat).results(unchanged, alignments):
            yield gather([ranking], alignments)


class Search:
    """One run of hmmsearch. The constructor reads the first models and targets, so most bad input fails early."""

    def __init__(
        self, models: Models, sequences: Sequences, settings: Settings, runtime: flow.Runtime, format: str | None
    ) -> None:
        self._settings = settings
        self._runtime = runtime
        self._source = source_of(models)
        self._models = self._large_file(models) or self._prepared(models_of(models, sequences))
        if isinstance(self._models, list):
            alphabet = self._models[0].alphabet
            self._nodes = sum(model.nodes for model in self._models)
            if settings.cutoffs:
                settings.cutoffs.check(self._models)
        else:
            alphabet = self._models.alphabet
            self._nodes = self._models.nodes
        self._compare = comparer(runtime, sequences, format)
        with checking_start(runtime, sequences):
            self._database = Database(sequences, alphabet, format)

    def _large_file(self, models: Models) -> "ModelFile | None":
        """The models' file, if it is better parsed group by group: to share that work out, or to save memory."""
        runtime = self._runtime
        if runtime.has_devices or runtime.is_distributed or not (file := RecordFile.of(models, MODEL_RECORD)):
            return None
        if file.size < (_LARGE_FILE_BYTES if run.is_wide(runtime) else _HUGE_FILE_BYTES):
            return None
        if self._settings.cutoffs and not self._settings.cutoff:  # `check` needs all the models
            return None
        from biolanes.protein.pipeline.sharding.groups import ModelFile

        return ModelFile(file, self._prepared)

    def _prepared(self, models: list[Model]) -> list[Model]:
        """Check any run of the models against the options."""
        require_cutoff(models, self._source, self._settings.cutoff)
        return models

    @property
    def least_queries(self) -> int:
        """The number of models, or 2 for a large file of them that is not read yet."""
        return len(self._models) if isinstance(self._models, list) else 2

    @property
    def cells(self) -> float | None:
        """The total work in nodes times residues: an estimate until the database is read, and None for a pipe."""
        return (residues := self._database.residues) and self._nodes * residues

    def results(self, report: Report[T], alignments: bool, advance: run.Advance | None = None) -> Iterator[T]:
        """Run the search, which can be done only once. `advance` is called with each further number of cells done."""
        if not self._settings.best_per_region:
            return self._results(report, alignments, advance)
        from biolanes.protein.pipeline.overlaps import best_per_region

        # The last model may displace a domain of the first.
        return report_each(best_per_region(list(self._results(unchanged, alignments, advance))), report)

    def _results(self, report: Report[T], alignments: bool, advance: run.Advance | None) -> Iterator[T]:
        settings = self._settings
        models = self._models
        residues = self._database.expected_residues
        if not isinstance(models, list) or is_worthwhile(self._runtime, self._nodes, residues, settings.filters):
            from biolanes.protein.pipeline.sharding.groups import ModelList
            from biolanes.protein.pipeline.sharding.search import ShardedSearch

            queries = ModelList(models) if isinstance(models, list) else models
            return ShardedSearch(queries, self._database, settings, alignments, report).results(advance)
        found = self._compare(
            models, self._database, settings.filters, self._runtime, alignments=alignments, advance=advance
        )
        return report_each((rank(comparison, settings) for comparison in found), report)


def comparer(runtime: flow.Runtime, sequences: Sequences, format: str | None) -> Callable[..., Iterator[Comparison]]:
    """The function that compares models with the database: locally, or in coarse steps for a cluster or checkpoints.

    The file is identified now, so a later pass fails if the file has changed.
    """
    if not runtime.is_distributed:
        return run.compare
    from biolanes.protein.pipeline import distributed

    file = flow.File(sequences) if distributed.is_read_by_steps(sequences) else None  # type: ignore[arg-type]
    return partial(distributed.compare, file=file, format=format)


def checking_start(runtime: flow.Runtime, sequences: Sequences) -> AbstractContextManager[object]:
    """Suppress the warnings about a database's first block if coarse steps will read it, and warn, again."""
    if runtime.is_distributed:
        from biolanes.protein.pipeline import distributed

        if distributed.is_read_by_steps(sequences):
            return warnings.catch_warnings(action="ignore", category=InputWarning)
    return nullcontext()
