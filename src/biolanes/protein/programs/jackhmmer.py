"""jackhmmer: each round searches with a model of the last round's hits. A batch of queries shares each pass."""

from collections.abc import Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.protein.builder.options import FOR_SEQUENCES
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.pipeline.database import Sequences
from biolanes.protein.pipeline.run import is_wide
from biolanes.protein.pipeline.tophits import Ranking, unchanged
from biolanes.protein.programs.phmmer import Advance, QuerySequence, SequenceSearch, split_options
from biolanes.protein.programs.rounds import Round, RoundsReport, round_of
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

_BATCH_NODES = 48_000
_BATCH_NODES_IN_MEMORY = 8000
"""A batch's hits in every round are held until its last has ended. A large batch only saves reading the database."""

_LEAST_QUERIES = 4  # Fewer queries than this take each round together, even on many cores.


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
    from biolanes.protein.output.columns import NO_QUERIES, gather

    def result(rounds: list[Round], first: bool) -> list[Iterated]:
        last = rounds[-1]
        hits = [gather([each.ranking], alignments) for each in rounds]
        return [Iterated(last.query.label.name, hits, last.converged, last.ranking.model, last.alignment())]

    settings, builder_options = split_options(options, FOR_MODELS, INCLUSION)
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        formats = qformat, tformat
        search = SequenceSearch(queries, sequences, settings, builder_options, runtime, *formats, iterated=N != 1)
        if not search.queries:
            raise InputError(NO_QUERIES)
        return list(iterate(search, N, result))


def iterate(search: SequenceSearch, max_rounds: int, report: RoundsReport[T], advance: Advance = None) -> Iterator[T]:
    """Yield what `report` makes of each query, in order. Progress counts the rounds that convergence saves."""
    if not isinstance(max_rounds, Integral) or max_rounds < 1:
        raise InputError(f"the number of rounds must be a whole number above 0, not {max_rounds!r}")
    if max_rounds == 1:
        return _one_round(search, report, advance)
    if is_wide(search.runtime) and len(search.queries) >= _LEAST_QUERIES and search.database.load():
        from biolanes.protein.programs.unpaced import UnpacedRounds

        return UnpacedRounds(search, max_rounds, report).results(advance)
    batches = search.batches(_BATCH_NODES_IN_MEMORY if search.database.load() else _BATCH_NODES)
    histories = (history for batch in batches for history in _histories(search, batch, max_rounds, advance))
    return (result for number, history in enumerate(histories) for result in report(history, not number))


def _one_round(search: SequenceSearch, report: RoundsReport[T], advance: Advance) -> Iterator[T]:
    """This is phmmer's search, so it keeps neither the database nor any query's hits."""

    def as_rounds(rankings: list[Ranking], first: bool) -> Iterator[T]:
        for number, ranking in enumerate(rankings):
            query = by_label[id(ranking.query)]
            yield from report([round_of(query, ranking, None)], first and not number)

    # Names may repeat, and a worker process inherits the very labels that the queries have.
    by_label = {id(query.label): query for query in search.queries}
    return search.results(as_rounds, True, advance)


def _histories(
    search: SequenceSearch, batch: list[QuerySequence], max_rounds: int, advance: Advance
) -> list[list[Round]]:
    """The rounds of each query. The queries share each pass over the database."""
    rankings = search.search(batch, search.first_models(batch), unchanged, True, advance)
    histories = [[round_of(query, ranking, None)] for query, ranking in zip(batch, rankings, strict=True)]
    while unconverged := [history for history in histories if len(history) < max_rounds and not history[-1].converged]:
        _next_round(search, unconverged, advance)
    if advance:
        skipped = sum((max_rounds - len(history)) * len(history[0].query.residues) for history in histories)
        advance(skipped * int(search.database.residues or 0))
    return histories


def _next_round(search: SequenceSearch, histories: list[list[Round]], advance: Advance) -> None:
    """Append the next round to each history, with one pass over the database."""
    latest = [history[-1] for history in histories]
    query_models = search.models(
        latest, lambda last: last.next_model(search.builder_options), lambda last: last.ranking.model.nodes
    )
    rankings = search.search([last.query for last in latest], query_models, unchanged, True, advance)
    for history, ranking in zip(histories, rankings, strict=True):
        history.append(round_of(history[-1].query, ranking, history[-1]))
