"""phmmer: sequences against a database, each query as a model of its own. jackhmmer shares `SequenceSearch`."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath
from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.builder import models
from biolanes.protein.builder.batches import build_in_batches, runs_of
from biolanes.protein.builder.options import FOR_SEQUENCES, BuilderOptions, validate_builder_options
from biolanes.protein.builder.substitution import substitutions
from biolanes.protein.options import BY_MODEL, OF_EVERY_SEARCH, Options, Settings, refuse_unknown, validate
from biolanes.protein.pipeline.calibration import calibrate
from biolanes.protein.pipeline.database import Database, Sequences, read_blocks
from biolanes.protein.pipeline.sharding.plan import is_worthwhile
from biolanes.protein.pipeline.tophits import Ranking, Report, rank, report_each
from biolanes.protein.programs.hmmsearch import checking_start, comparer
from biolanes.protein.records import Label, Model

if TYPE_CHECKING:
    from biolanes.protein.hits import Hits

T = TypeVar("T")
Advance = Callable[[int], None] | None

BATCH_NODES = 500_000
"""How many residues of queries share one pass over the database. Their hits are held until the pass ends."""


class QuerySequence(NamedTuple):
    label: Label
    residues: NDArray[np.uint8]


def phmmer(
    queries: Sequences,
    sequences: Sequences,
    *,
    alignments: bool = False,
    qformat: str | None = None,
    tformat: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Any,
) -> "Hits":
    """Search proteins with proteins, and get what HMMER 3.4's phmmer reports as columns.

    Args:
        queries: A sequence file, which may be compressed, or a mapping from names to sequences.
        sequences: The database, likewise.
        alignments: Whether `domains` gets each alignment's four lines as columns.
        qformat: The queries' format, which is otherwise recognised.
        tformat: The database's format, likewise.
        threads: By default, as many as this process may use. The result does not depend on it.
        device: "auto", "cpu", "cuda" or "cuda:N".
        cluster, resume: Dask workers to run on, and a folder of checkpoints (docs/clusters.md).
        **options: Those of `search`, except for the models' cutoffs and `best_per_region`; and popen, pextend, mx,
            mxfile and the options of calibration.

    Raises:
        InputError: A file or an option can't be used.
    """
    from biolanes.protein.output.columns import joined, tables

    settings, builder_options = split_options(options, FOR_SEQUENCES, 0.01)
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        search = SequenceSearch(queries, sequences, settings, builder_options, runtime, qformat, tformat)
        return joined(search.results(partial(tables, alignments=alignments), alignments))


def split_options(
    options: Mapping[str, Any], for_models: Sequence[str], inclusion: float
) -> tuple[Settings, BuilderOptions]:
    """Validate a library call's keywords, and split them into those of the search and those of the model builder."""
    for_search = [name for name in Options.__annotations__ if name not in (*BY_MODEL, "best_per_region")]
    refuse_unknown(options, [*for_search, *for_models, *OF_EVERY_SEARCH])
    search, model = ({name: options[name] for name in names if name in options} for names in (for_search, for_models))
    return validate(search, inclusion=inclusion), validate_builder_options(model)


class SequenceSearch:
    """One run of phmmer or jackhmmer.

    The constructor reads the queries and the database's first block, so bad input fails early.
    """

    def __init__(
        self,
        queries: Sequences,
        sequences: Sequences,
        settings: Settings,
        builder_options: BuilderOptions,
        runtime: flow.Runtime,
        qformat: str | None,
        tformat: str | None,
        *,
        iterated: bool = False,
    ) -> None:
        if queries == sequences == "-":
            raise InputError("the queries and the database can't both come from standard input")
        self.settings = settings
        self.builder_options = builder_options
        self.runtime = runtime
        self._substitutions = substitutions(AMINO, builder_options)
        self.queries = read_queries(queries, qformat, AMINO)
        self.nodes = sum(len(query.residues) for query in self.queries)
        self._compare = comparer(runtime, sequences, tformat)
        with checking_start(runtime, sequences):
            self.database = Database(sequences, AMINO, tformat, reused=iterated or self.nodes > BATCH_NODES)

    @property
    def cells(self) -> float | None:
        """The work of one round, as nodes times residues, if that can be estimated."""
        return self.database.residues and self.nodes * self.database.residues

    def batches(self, nodes: int) -> Iterator[list[QuerySequence]]:
        """Consecutive queries that have about `nodes` residues in all."""
        return runs_of(self.queries, lambda query: len(query.residues), nodes)

    def results(self, report: Report[T], alignments: bool, advance: Advance = None) -> Iterator[T]:
        """Run the search, which can be done only once. `advance` is called with each further number of cells done."""
        for number, batch in enumerate(self.batches(BATCH_NODES)):
            own = partial(_after_others, report) if number else report
            yield from self.search(batch, self.first_models(batch), own, alignments, advance)

    def first_models(self, queries: list[QuerySequence]) -> list[Model]:
        """Build each query's model from the substitution matrix."""

        def make(query: QuerySequence) -> Model:
            return models.from_sequence(
                query.label.name, query.residues, AMINO, self._substitutions, self.builder_options
            )

        return self.models(queries, make, lambda query: len(query.residues))

    def models(self, sources: list[T], make: Callable[[T], Model], nodes: Callable[[T], int]) -> list[Model]:
        """Build a model from each source with `make`, and calibrate it, in parallel."""

        def build(batch: list[T]) -> list[Model]:
            return calibrate(list(map(make, batch)), self.builder_options.calibration)

        return build_in_batches(sources, build, nodes)

    def search(
        self,
        queries: list[QuerySequence],
        query_models: list[Model],
        report: Report[T],
        alignments: bool,
        advance: Advance,
    ) -> Iterator[T]:
        """Search with each query's model, in one pass over the database."""
        settings = self.settings
        labels = [query.label for query in queries]
        nodes = sum(model.nodes for model in query_models)
        if is_worthwhile(self.runtime, nodes, self.database.expected_residues, settings.filters):
            from biolanes.protein.pipeline.sharding.groups import ModelList
            from biolanes.protein.pipeline.sharding.search import ShardedSearch

            listed = ModelList(query_models, labels)
            return ShardedSearch(listed, self.database, settings, alignments, report).results(advance)
        found = self._compare(
            query_models, self.database, settings.filters, self.runtime, alignments=alignments, advance=advance
        )
        return report_each((rank(each, settings, label) for each, label in zip(found, labels, strict=True)), report)


def _after_others(report: Report[T], rankings: list[Ranking], first: bool) -> Iterable[T]:
    return report(rankings, False)


def read_queries(source: Sequences, format: str | None, alphabet: Alphabet) -> list[QuerySequence]:
    every = [
        QuerySequence(block.label(index), block.residues[block.starts[index] : block.starts[index + 1]])
        for block in read_blocks(source, alphabet, format)
        for index in range(len(block))
    ]
    for query in every:
        models.check_size(len(query.residues), f"query {query.label.name}")
    if empty := [query.label.name for query in every if not len(query.residues)]:
        warnings.warn(f"query {empty[0]} has no residues; all such queries are skipped", InputWarning, stacklevel=2)
    return [query for query in every if len(query.residues)]
