"""From all that a search found to what is reported: E-values, thresholds and order."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.hits import Table
from biolanes.protein.options import Settings, Threshold
from biolanes.protein.records import DOMAIN, HIT, Comparison, Counts, Label, Model, ScanResult

_SMALLEST_LOG = math.log(2.0**-1022)
_QUERIES_AT_ONCE = 512  # enough to hide the cost of NumPy's calls, and few enough for their text to stay small


class Query(NamedTuple):
    label: Label
    length: int
    place: int  # in its file, from 0, if it is scanned
    counts: Counts
    domZ: float
    candidates: list[Label]  # the targets whose names HMMER's tables leave room for


class Ranking(NamedTuple):
    """The reported hits of consecutive queries, each query's best first. docs/hmmsearch.md describes the columns.

    A scan has many queries in a ranking, and any other search has one. In `hits`, `query_row` and `model_row` point
    into `queries` and `models`. In the two tables of domains, `hit` is a row of `hits`, and a domain's alignment is
    `alignment_length` rows of `columns` from `alignment_start`. Domains are in the order of their hits, and then along
    the sequence.
    """

    queries: list[Query]
    models: list[Model]
    from_sequence: bool  # whether the queries are sequences
    scanned: bool  # whether the targets are models
    Z: float
    by_score: bool  # whether the order is by score, and not by E-value
    columns: NDArray[np.void]
    labels: list[Label]  # the targets', one for each row of `hits`
    hits: Table
    domains: Table  # the reported ones
    included: Table  # the included domains, which an odd choice of thresholds may leave unreported

    @property
    def model(self) -> Model:
        """Of a search with one model. So are `query`, `counts` and `domZ`."""
        return self.models[0]

    @property
    def query(self) -> Label:
        return self.queries[0].label

    @property
    def counts(self) -> Counts:
        return self.queries[0].counts

    @property
    def domZ(self) -> float:
        return self.queries[0].domZ

    def spans(self) -> list[tuple[int, int]]:
        """Where each query's rows of `hits` start and end."""
        if len(self.queries) == 1:
            return [(0, len(self.labels))]
        return list(pairwise(self.hits.query_row.searchsorted(np.arange(len(self.queries) + 1)).tolist()))

    def first_domains(self) -> list[int]:
        """Where each hit's rows of `domains` start, and where the last one's end."""
        return [0, *self.hits.reported_domains.cumsum().tolist()]

    def lengths(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each hit's model's, and its sequence's."""
        queries = np.array([query.length for query in self.queries])[self.hits.query_row]
        return (self.hits.target_length, queries) if self.scanned else (queries, self.hits.target_length)

    def sequence_places(self) -> list[int]:
        """Where each hit's sequence is in its file."""
        return (self.hits.query_row + self.queries[0].place if self.scanned else self.hits.target_index).tolist()

    def model_and_sequence_labels(self) -> tuple[list[Label], list[Label]]:
        """The labels of each hit's model, and of its sequence."""
        if self.scanned:
            return self.labels, [self.queries[row].label for row in self.hits.query_row.tolist()]
        return [self.model.label] * len(self.labels), self.labels


class _UnrankedHits(NamedTuple):
    """Hits that are yet to be judged. All but `domains` have an entry for each."""

    hits: NDArray[np.void]
    labels: list[Label]
    query_rows: NDArray[np.intp]
    model_rows: NDArray[np.intp]
    first_domains: NDArray[np.int64]
    domains: NDArray[np.void]


class _Judged(NamedTuple):
    candidates: NDArray[np.intp]
    reported: NDArray[np.intp]  # in the order of the tables
    domain_spaces: list[float]  # for each query
    tables: tuple[Table, Table, Table]


def rank(comparison: Comparison, settings: Settings, query: Label | None = None) -> Ranking:
    """Apply thresholds to a comparison with the whole database. `query` is the sequence that the model stands for."""
    model = comparison.model
    hits = comparison.hits
    labels = comparison.labels
    space = float(settings.Z or comparison.counts.targets)
    zeros = np.zeros(len(hits), np.intp)
    found = _UnrankedHits(hits, labels, zeros, zeros, _starts(hits["domains"]), comparison.domains)
    judged = _judge(found, [model], 1, space, settings)
    candidates, reported = ([labels[index] for index in rows.tolist()] for rows in judged[:2])
    only = Query(query or model.label, model.nodes, 0, comparison.counts, judged.domain_spaces[0], candidates)
    kind = query is not None, False
    return Ranking([only], [model], *kind, space, _by_score(settings), comparison.columns, reported, *judged.tables)


def rank_scan(sweep: ScanResult, settings: Settings) -> Iterator[Ranking]:
    """Apply thresholds to each sequence's comparison with the whole library."""
    block = sweep.block
    space = float(settings.Z or sweep.library_size[0])
    order = sweep.sequence.argsort(kind="stable")
    first_domains = _starts(sweep.hits["domains"])
    owners = sweep.sequence[order]
    lengths = np.diff(block.starts).tolist()
    for first in range(0, len(block), _QUERIES_AT_ONCE):
        last = min(first + _QUERIES_AT_ONCE, len(block))
        rows = order[slice(*owners.searchsorted([first, last]))]
        hits = sweep.hits[rows]
        models = [sweep.models[place] for place in sorted(set(hits["target"].tolist()))]
        model_rows = np.cumsum(np.bincount(hits["target"]) > 0)[hits["target"]] - 1
        hits["length"] = np.array([model.nodes for model in models])[model_rows]
        known = [model.label for model in models]
        labels = [known[row] for row in model_rows.tolist()]
        found = _UnrankedHits(
            hits, labels, sweep.sequence[rows] - first, model_rows, first_domains[rows], sweep.domains
        )
        judged = _judge(found, models, last - first, space, settings)
        each = zip(range(first, last), sweep.passed[first:last].tolist(), judged.domain_spaces, strict=True)
        queries = [
            Query(block.label(index), lengths[index], block.first + index, Counts(*sweep.library_size, *passed), z, [])
            for index, passed, z in each
        ]
        for index, row in zip(judged.candidates.tolist(), found.query_rows[judged.candidates].tolist(), strict=True):
            queries[row].candidates.append(labels[index])
        reported = [labels[index] for index in judged.reported.tolist()]
        yield Ranking(queries, models, True, True, space, _by_score(settings), sweep.columns, reported, *judged.tables)


def narrowed(ranking: Ranking, kept: NDArray[np.bool_]) -> Ranking:
    """With only some of its reported domains, and without the hits that lose all of theirs."""
    domains = ranking.domains[kept]
    hits = ranking.hits
    included = ranking.included[~np.isin(ranking.included.alignment_start, ranking.domains.alignment_start[~kept])]
    shown, counted = (np.bincount(table.hit, minlength=len(hits)) for table in (domains, included))
    stays = (shown + counted > 0) | (hits.reported_domains == 0)
    rows = stays.cumsum() - 1
    numbers = np.arange(len(domains)) - _starts(shown)[domains.hit] + 1
    return ranking._replace(
        labels=[label for label, stay in zip(ranking.labels, stays.tolist(), strict=True) if stay],
        hits=hits.replace(reported_domains=shown, included_domains=counted)[stays],
        domains=domains.replace(domain=numbers, hit=rows[domains.hit]),
        included=included.replace(hit=rows[included.hit]),
    )


def _starts(counts: NDArray[Any]) -> NDArray[np.int64]:
    return counts.cumsum() - counts


def _by_score(settings: Settings) -> bool:
    return settings.cutoff is not None or settings.thresholds[2].by_score


def _reportable(
    found: _UnrankedHits, models: list[Model], space: float, settings: Settings
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows of the candidates, and of the hits that are reported."""
    if not found.labels:  # as for most of Pfam's models, in a proteome
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    p_value = _p_values(found.hits)
    score = found.hits["score"]
    report = _bars(models, found.model_rows, settings)[0]
    # HMMER keeps a hit if it would be reported were the database to end there, and sizes its columns for all of those.
    candidates = _clears(report, score, p_value * (settings.Z or found.hits["target"] + 1)).nonzero()[0]
    return candidates, _clears(report, score, p_value * space).nonzero()[0]


def _judge(found: _UnrankedHits, models: list[Model], queries: int, space: float, settings: Settings) -> _Judged:
    candidates, order = _reportable(found, models, space, settings)
    if not len(order):
        return _Judged(candidates, order, [float(settings.domZ or 0)] * queries, _no_hits())
    owners = found.query_rows[order]
    domain_spaces = np.full(queries, settings.domZ or np.bincount(owners, minlength=queries), np.float64)
    names = [found.labels[index].name for index in order.tolist()]
    starts = found.domains["ali_from"][found.first_domains[order]]
    score = found.hits["score"][order]
    log_p = found.hits["log_p"][order]
    order = order[best_first(owners, score, log_p, names, starts, _by_score(settings))]
    owners = found.query_rows[order]
    model_rows = found.model_rows[order]
    hits = _hit_table(found.hits[order], owners, model_rows, space, _bars(models, model_rows, settings)[2])
    domains = _domain_table(found.domains, found.first_domains[order], hits.domains, space, domain_spaces[owners])
    tables = _judge_domains(hits, domains, *_bars(models, model_rows[domains.hit], settings)[1::2])
    return _Judged(candidates, order, domain_spaces.tolist(), tables)


def _judge_domains(hits: Table, domains: Table, report: Threshold, include: Threshold) -> tuple[Table, Table, Table]:
    """The hits with what their domains add to them, the reported domains and the included domains."""
    owners = domains.hit
    visible = ~_duplicates(domains, hits.overlaps)
    shown = visible & _clears(report, domains.score, domains.c_evalue)
    included = visible & _clears(include, domains.score, domains.c_evalue) & hits.included[owners]
    best = np.lexsort((-domains.score, owners))[_starts(hits.domains)]
    hits = Table(
        **hits,
        reported_domains=np.bincount(owners[shown], minlength=len(hits)),
        included_domains=np.bincount(owners[included], minlength=len(hits)),
        best_evalue=domains.i_evalue[best],
        best_score=domains.score[best],
        best_bias=domains.bias[best],
    )
    number = shown.cumsum() - _starts(hits.reported_domains)[owners]
    domains = Table(domain=number, **domains, included=included)
    return hits, domains if shown.all() else domains[shown], domains if included.all() else domains[included]


@cache
def _no_hits() -> tuple[Table, Table, Table]:
    """Most of Pfam's models find nothing in a proteome, so they share their empty tables."""
    bar = Threshold(0.0, by_score=True)
    rows = np.zeros(0, np.intp)
    hits = _hit_table(np.zeros(0, HIT), rows, rows, 0.0, bar)
    return _judge_domains(hits, _domain_table(np.zeros(0, DOMAIN), rows, hits.domains, 0.0, np.zeros(0)), bar, bar)


def best_first(
    queries: NDArray[np.intp],
    scores: NDArray[np.float32],
    log_p: NDArray[np.float64],
    names: list[str],
    starts: NDArray[Any],
    by_score: bool,
) -> list[int]:
    """The order of hits or of domains, query by query. Ties go by name, and then by where the alignment starts."""
    keys = list(zip(queries.tolist(), (-scores if by_score else log_p).tolist(), names, starts.tolist(), strict=True))
    return sorted(range(len(keys)), key=keys.__getitem__)


def _bars(models: list[Model], rows: NDArray[np.intp], settings: Settings) -> tuple[Threshold, ...]:
    """Those of `Settings`, for hits or domains whose models are these rows of `models`."""
    if settings.cutoff is None or not len(rows):
        return settings.thresholds
    # Scores are float32, so a cutoff that was set at some sequence's score has to be rounded as that score was.
    cutoffs = np.array([model.cutoffs[settings.cutoff] for model in models], np.float32)[rows]
    return tuple(Threshold(bits, by_score=True) for bits in cutoffs.T) * 2


def _clears(bar: Threshold, scores: NDArray[np.float32], evalues: NDArray[np.float64]) -> NDArray[np.bool_]:
    return scores >= np.asarray(bar.value, np.float64) if bar.by_score else evalues <= bar.value


def _p_values(records: NDArray[np.void]) -> NDArray[np.float64]:
    """As in HMMER on x86, what would be a denormal number is 0."""
    log_p = records["log_p"]
    return np.exp(np.where(log_p < _SMALLEST_LOG, -np.inf, log_p))


def _hit_table(
    found: NDArray[np.void],
    query_rows: NDArray[np.intp],
    model_rows: NDArray[np.intp],
    space: float,
    include: Threshold,
) -> Table:
    p_value = _p_values(found)
    return Table(
        query_row=query_rows,
        model_row=model_rows,
        target_index=found["target"],
        target_length=found["length"],
        evalue=p_value * space,
        p_value=p_value,
        log_p=found["log_p"],
        score=found["score"],
        bias=found["uncorrected"] - found["score"],
        included=_clears(include, found["score"], p_value * space),
        **{name: found[name] for name in ("expected", "regions", "clustered", "overlaps", "envelopes", "domains")},
    )


def _domain_table(
    everything: NDArray[np.void],
    firsts: NDArray[Any],
    counts: NDArray[np.int32],
    space: float,
    domain_spaces: NDArray[np.float64],
) -> Table:
    """For each hit h, the `counts[h]` domains that start at `firsts[h]`."""
    owners = np.arange(len(counts)).repeat(counts)
    rows = np.arange(len(owners)) + (firsts + counts - counts.cumsum())[owners]
    found = everything[rows]
    p_value = _p_values(found)
    return Table(
        hit=owners,
        c_evalue=p_value * domain_spaces[owners],
        i_evalue=p_value * space,
        score=found["score"],
        bias=found["bias"] * np.float64(math.log2(math.e)),
        **{name: found[name] for name in ("hmm_from", "hmm_to", "ali_from", "ali_to", "env_from", "env_to")},
        accuracy=found["expected_correct"] / (found["env_to"] - found["env_from"] + 1.0),
        p_value=p_value,
        log_p=found["log_p"],
        alignment_start=everything["columns"].cumsum()[rows] - found["columns"],
        alignment_length=found["columns"].astype(np.int64),
    )


def _duplicates(domains: Table, overlaps: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Overlapping envelopes can give one alignment twice. All but the best of them are marked."""
    repeated = np.zeros(len(domains), np.bool_)
    if overlaps.any():
        keys = np.stack([domains.ali_to, domains.ali_from, domains.hit])
        order = np.lexsort((-domains.score, *keys))
        repeated[order[1:]] = (keys[:, order[1:]] == keys[:, order[:-1]]).all(axis=0)
        repeated &= overlaps[domains.hit] > 0
    return repeated
