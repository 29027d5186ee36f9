"""jackhmmer: each round searches with a model of the last round's hits. A batch of queries shares each pass."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.protein.alphabet import AMINO
from biolanes.protein.builder import models
from biolanes.protein.builder.options import FOR_SEQUENCES
from biolanes.protein.formats.msa.reading import digitize
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.pipeline.database import Sequences
from biolanes.protein.pipeline.kernels.optimal_accuracy import StatePaths
from biolanes.protein.pipeline.msa import included
from biolanes.protein.pipeline.run import is_wide
from biolanes.protein.pipeline.sharding.plan import seconds_for
from biolanes.protein.pipeline.tophits import Ranking, unchanged
from biolanes.protein.programs.hmmbuild import SECONDS_PER_COLUMN
from biolanes.protein.programs.phmmer import Advance, QuerySequence, SequenceSearch, split_options
from biolanes.protein.records import Model

if TYPE_CHECKING:
    from biolanes.protein.hits import Hits

T = TypeVar("T")

INCLUSION = 0.001
FOR_MODELS = (
    *FOR_SEQUENCES,
    *("fragthresh", "wpb", "wgsc", "wblosum", "wnone", "wid", "pnone", "plaplace"),
    *("eent", "eentexp", "eclust", "enone", "eset", "ere", "esigma", "eid"),
)

_BATCH_NODES = 48_000  # a batch's hits in every round are held until its last round has ended
_QUERIES_PER_WORKER = 8
_LEAST_QUERIES = 24
"""So many queries each go to one worker, which spares the waits between rounds. Fewer share all the workers."""


class Round(NamedTuple):
    """One iteration of the search for one query."""

    number: int  # from 1
    query: QuerySequence
    ranking: Ranking
    before: frozenset[str]  # the names of the targets that the round before included
    included: frozenset[str]
    rows_before: int  # the rows of the alignment that this round's model was built from

    @property
    def new(self) -> int:
        """How many of the included hits the round before did not include."""
        return self.marks().count(b"+")

    @property
    def rows(self) -> int:
        """The number of rows in this round's alignment: the query and the included domains."""
        return 1 + len(self.ranking.included)

    @property
    def converged(self) -> bool:
        """Whether this round included no new target, and its alignment did not grow."""
        return self.included <= self.before and self.rows <= self.rows_before

    def marks(self) -> bytes:
        """A character for each hit: + if it is newly included, - if it is no longer included, and otherwise a space."""
        pairs = zip(self.ranking.labels, self.ranking.hits.included.tolist(), strict=True)
        return bytes(b" +-"[included - (label.name in self.before)] for label, included in pairs)

    def alignment(self) -> Alignment:
        """The query and the included domains, with inserted residues in lower case."""
        size = len(self.query.residues)
        residues = self.query.residues
        slots = np.arange(1, 2 * size, 2, dtype=np.int32)
        ends = np.zeros((1, 2), np.bool_)
        query_path = StatePaths(np.array([0, size]), slots, residues, np.zeros(size, np.float32), ends)
        return replace(included(self.ranking, "jackhmmer", query_path), name=f"{self.query.label.name}-i{self.number}")

    def saved_alignment(self) -> Alignment:
        """The alignment as jackhmmer saves it: all in upper case, and with dashes for all gaps."""
        alignment = self.alignment()
        return replace(alignment, letters=np.frombuffer(AMINO.symbols.encode(), np.uint8)[digitize(alignment, AMINO)])


RoundsReport = Callable[[list[Round], bool], Iterable[T]]
"""Makes the results of one query's rounds, and is told whether it is the first. It may run in a worker process."""


class Iterated(NamedTuple):
    """What jackhmmer found for one query."""

    query: str
    rounds: "list[Hits]"  # the last is what its tables report
    converged: bool
    model: Model  # the one that the last round searched with
    alignment: Alignment  # of the query and of what the last round included


def jackhmmer(
    queries: Sequences,
    sequences: Sequences,
    *,
    N: int = 5,
    alignments: bool = False,
    qformat: str | None = None,
    tformat: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Any,
) -> list[Iterated]:
    """Search proteins with each query for up to `N` rounds, as HMMER 3.4's jackhmmer does.

    The arguments are those of `phmmer`. `options` may also have those of `build` for weights, priors and the effective
    number of sequences. incE and incdomE are 0.001 by default.
    """
    from biolanes.protein.output.columns import gather

    def result(rounds: list[Round], first: bool) -> list[Iterated]:
        last = rounds[-1]
        hits = [gather([each.ranking], alignments) for each in rounds]
        return [Iterated(last.query.label.name, hits, last.converged, last.ranking.model, last.alignment())]

    settings, builder_options = split_options(options, FOR_MODELS, INCLUSION)
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        formats = qformat, tformat
        search = SequenceSearch(queries, sequences, settings, builder_options, runtime, *formats, iterated=N != 1)
        return list(iterate(search, N, result))


def iterate(search: SequenceSearch, max_rounds: int, report: RoundsReport[T], advance: Advance = None) -> Iterator[T]:
    """Yield what `report` makes of each query, in order. Progress counts the rounds that convergence saves."""
    if not isinstance(max_rounds, Integral) or max_rounds < 1:
        raise InputError(f"the number of rounds must be a whole number above 0, not {max_rounds!r}")
    if max_rounds == 1:
        return _one_round(search, report, advance)
    if is_wide(search.runtime) and len(search.queries) >= _LEAST_QUERIES and search.database.load():
        return _query_by_query(search, max_rounds, report, advance)
    histories = (
        history for batch in search.batches(_BATCH_NODES) for history in _histories(search, batch, max_rounds, advance)
    )
    return (result for number, history in enumerate(histories) for result in report(history, not number))


def _one_round(search: SequenceSearch, report: RoundsReport[T], advance: Advance) -> Iterator[T]:
    """This is phmmer's search, so it keeps neither the database nor any query's hits."""

    def as_rounds(rankings: list[Ranking], first: bool) -> Iterator[T]:
        for number, ranking in enumerate(rankings):
            query = by_label[id(ranking.query)]
            yield from report([_round(query, ranking, None)], first and not number)

    # Names may repeat, and a worker process inherits the very labels that the queries have.
    by_label = {id(query.label): query for query in search.queries}
    return search.results(as_rounds, True, advance)


def _query_by_query(search: SequenceSearch, max_rounds: int, report: RoundsReport[T], advance: Advance) -> Iterator[T]:
    """Give each query, with all its rounds, to one worker. They all share the database in memory."""
    queries = search.queries
    residues = search.database.expected_residues

    def run_query(number: int) -> list[T]:
        alone = copy(search)
        with flow.Runtime(threads=1) as alone.runtime:
            (history,) = _histories(alone, [queries[number]], max_rounds, None)
        return list(report(history, not number))

    seconds = max_rounds * (
        seconds_for(search.nodes, residues, search.settings.filters) + SECONDS_PER_COLUMN * search.nodes
    )
    with flow.Processes(run_query, seconds=seconds) as workers:
        # The longest of each run of queries start first, so that the job does not end with a wait for one of them.
        size = _QUERIES_PER_WORKER * workers.count
        order = sorted(range(len(queries)), key=lambda number: (number // size, -len(queries[number].residues)))
        waiting = {}
        due = 0
        with closing(workers.map(run_query, order, ahead=size)) as results:
            for number, result in zip(order, results, strict=True):
                waiting[number] = result
                if advance:
                    advance(int(max_rounds * len(queries[number].residues) * residues))
                while due in waiting:
                    yield from waiting.pop(due)
                    due += 1


def _histories(
    search: SequenceSearch, batch: list[QuerySequence], max_rounds: int, advance: Advance
) -> list[list[Round]]:
    """The rounds of each query. The queries share each pass over the database."""
    rankings = search.search(batch, search.first_models(batch), unchanged, True, advance)
    histories = [[_round(query, ranking, None)] for query, ranking in zip(batch, rankings, strict=True)]
    while unconverged := [history for history in histories if len(history) < max_rounds and not history[-1].converged]:
        _next_round(search, unconverged, advance)
    if advance:
        skipped = sum((max_rounds - len(history)) * len(history[0].query.residues) for history in histories)
        advance(skipped * int(search.database.residues or 0))
    return histories


def _next_round(search: SequenceSearch, histories: list[list[Round]], advance: Advance) -> None:
    """Append the next round to each history, with one pass over the database."""
    builder_options = search.builder_options._replace(hand=True)

    def next_model(last: Round) -> Model:
        try:
            return models.from_alignment(last.alignment(), AMINO, builder_options).model
        except InputError as error:
            raise InputError(f"can't build a model of the hits of {last.query.label.name}: {error}") from None

    latest = [history[-1] for history in histories]
    query_models = search.models(latest, next_model, lambda last: last.ranking.model.nodes)
    rankings = search.search([last.query for last in latest], query_models, unchanged, True, advance)
    for history, ranking in zip(histories, rankings, strict=True):
        history.append(_round(history[-1].query, ranking, history[-1]))


def _round(query: QuerySequence, ranking: Ranking, last: Round | None) -> Round:
    pairs = zip(ranking.labels, ranking.hits.included.tolist(), strict=True)
    included = frozenset(label.name for label, is_included in pairs if is_included)
    if last is None:
        return Round(1, query, ranking, frozenset(), included, 1)
    return Round(last.number + 1, query, ranking, last.included, included, last.rows)
