"""HMMER's "top hits": applies the reporting and inclusion thresholds to all that a search found, and sorts it.

An E-value is a P-value times the size of the search space. That is Z, the number of targets, for a hit and for a
domain's independent E-value, and domZ, the number of reported hits, for a domain's conditional E-value.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.protein import statistics
from biolanes.protein.hits import Table
from biolanes.protein.options import Settings, Threshold
from biolanes.protein.records import DOMAIN, HIT, Comparison, Counts, Label, Model, ScanResult

T = TypeVar("T")

_SMALLEST_LOG = math.log(2.0**-1022)
QUERIES_AT_ONCE = 512  # enough to hide the cost of NumPy's calls, and few enough for their text to stay small


class Query(NamedTuple):
    """What the outputs say of one query, apart from its hits."""

    label: Label
    length: int
    place: int  # in its file, from 0, if it is scanned
    counts: Counts
    domZ: float
    candidates: list[Label]  # the targets whose names HMMER's tables leave room for
    farthest: int = 0  # the largest coordinate that they leave room for, if the targets are long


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
    long_targets: bool = False  # as in nhmmer: a hit is one domain, which runs backwards on the bottom strand

    @property
    def model(self) -> Model:
        """The model of a search that has only one. `query`, `counts` and `domZ` are for such a search too."""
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
        """The length of each hit's model, and of its sequence."""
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


Report = Callable[[list[Ranking], bool], Iterable[T]]
"""Makes the results of consecutive rankings, and is told whether they are the first. It may run in a worker process."""


def unchanged(rankings: list[Ranking], first: bool) -> list[Ranking]:
    """The `Report` that gives the rankings themselves."""
    return rankings


def report_each(rankings: Iterable[Ranking], report: Report[T]) -> Iterator[T]:
    """Report the rankings one by one, as they come."""
    for number, ranking in enumerate(rankings):
        yield from report([ranking], not number)


class _UnrankedHits(NamedTuple):
    """Hits before any threshold. Each field before `domains` has an entry for each hit."""

    hits: NDArray[np.void]
    labels: list[Label]
    query_rows: NDArray[np.intp]
    model_rows: NDArray[np.intp]
    first_domains: NDArray[np.int64]
    domains: NDArray[np.void]
    unlisted: int = 0  # how many more hits are reported, but were dropped as beyond the limit


class _Tables(NamedTuple):
    """As in `Ranking`."""

    hits: Table
    domains: Table
    included: Table


class _Thresholded(NamedTuple):
    """What the thresholds leave of `_UnrankedHits`."""

    candidates: NDArray[np.intp]  # the rows of the hits that HMMER would keep during its search
    reported: NDArray[np.intp]  # the rows of those that are reported, in the order of the tables
    domZ: list[float]  # for each query
    tables: _Tables


class _Thresholds(NamedTuple):
    report: Threshold
    report_domain: Threshold
    include: Threshold
    include_domain: Threshold
    best_domain: NDArray[np.float32] | None = None  # the bits that each hit's best domain needs, if any does

    @classmethod
    def of(cls, settings: Settings) -> "_Thresholds":
        report, report_domain, include, include_domain = settings.thresholds
        return cls(report, report_domain, include, include_domain)


def rank(comparison: Comparison, settings: Settings, query: Label | None = None) -> Ranking:
    """Apply thresholds to a comparison with the whole database. `query` is the sequence that the model stands for."""
    model = comparison.model
    hits = comparison.hits
    labels = comparison.labels
    Z = float(settings.Z or comparison.counts.targets)
    zeros = np.zeros(len(hits), np.intp)
    unlisted = _reported_surplus(comparison, Z, settings)
    found = _UnrankedHits(hits, labels, zeros, zeros, _run_starts(hits["domains"]), comparison.domains, unlisted)
    thresholded = _apply_thresholds(found, [model], 1, Z, settings)
    candidates = [labels[row] for row in thresholded.candidates.tolist()]
    reported = [labels[row] for row in thresholded.reported.tolist()]
    only = Query(query or model.label, model.nodes, 0, comparison.counts, thresholded.domZ[0], candidates)
    from_sequence = query is not None
    return Ranking(
        [only], [model], from_sequence, False, Z, _by_score(settings), comparison.columns, reported, *thresholded.tables
    )


def _reported_surplus(comparison: Comparison, Z: float, settings: Settings) -> int:
    """How many of the hits that the limit has dropped meet the reporting threshold."""
    if not len(scores := comparison.surplus):
        return 0
    fit = comparison.model.calibration
    log_p = statistics.log_p(scores, np.array([fit.forward_tau]), np.array([fit.forward_lambda]))
    report = _thresholds([comparison.model], np.zeros(1, np.intp), settings).report
    return int(np.count_nonzero(meets(report, scores, p_values(log_p) * Z)))


def rank_scan(scan: ScanResult, settings: Settings) -> Iterator[Ranking]:
    """Apply thresholds to each sequence's comparison with the whole library."""
    block = scan.block
    Z = float(settings.Z or scan.library_size[0])
    order = scan.sequence.argsort(kind="stable")
    first_domains = _run_starts(scan.hits["domains"])
    owners = scan.sequence[order]
    lengths = np.diff(block.starts).tolist()
    for first in range(0, len(block), QUERIES_AT_ONCE):
        last = min(first + QUERIES_AT_ONCE, len(block))
        rows = order[slice(*owners.searchsorted([first, last]))]
        hits = scan.hits[rows]
        models = [scan.models[place] for place in sorted(set(hits["target"].tolist()))]
        model_rows = np.cumsum(np.bincount(hits["target"]) > 0)[hits["target"]] - 1
        hits["length"] = np.array([model.nodes for model in models])[model_rows]
        known = [model.label for model in models]
        labels = [known[row] for row in model_rows.tolist()]
        found = _UnrankedHits(hits, labels, scan.sequence[rows] - first, model_rows, first_domains[rows], scan.domains)
        thresholded = _apply_thresholds(found, models, last - first, Z, settings)
        each = zip(range(first, last), scan.passed[first:last].tolist(), thresholded.domZ, strict=True)
        queries = [
            Query(block.label(index), lengths[index], block.first + index, Counts(*scan.library_size, *passed), z, [])
            for index, passed, z in each
        ]
        for index, row in zip(
            thresholded.candidates.tolist(), found.query_rows[thresholded.candidates].tolist(), strict=True
        ):
            queries[row].candidates.append(labels[index])
        reported = [labels[index] for index in thresholded.reported.tolist()]
        yield Ranking(queries, models, True, True, Z, _by_score(settings), scan.columns, reported, *thresholded.tables)


def narrowed(ranking: Ranking, kept: NDArray[np.bool_]) -> Ranking:
    """The ranking with only the `kept` rows of its reported domains, and without the hits that lose all of theirs."""
    domains = ranking.domains[kept]
    hits = ranking.hits
    included = ranking.included[~np.isin(ranking.included.alignment_start, ranking.domains.alignment_start[~kept])]
    shown = np.bincount(domains.hit, minlength=len(hits))
    counted = np.bincount(included.hit, minlength=len(hits))
    stays = (shown + counted > 0) | (hits.reported_domains == 0)
    rows = stays.cumsum() - 1
    numbers = np.arange(len(domains)) - _run_starts(shown)[domains.hit] + 1
    return ranking._replace(
        labels=[label for label, stay in zip(ranking.labels, stays.tolist(), strict=True) if stay],
        hits=hits.replace(reported_domains=shown, included_domains=counted)[stays],
        domains=domains.replace(domain=numbers, hit=rows[domains.hit]),
        included=included.replace(hit=rows[included.hit]),
    )


def _run_starts(counts: NDArray[Any]) -> NDArray[np.int64]:
    return counts.cumsum() - counts


def _by_score(settings: Settings) -> bool:
    """HMMER sorts by score if hits are included by score, and otherwise by E-value."""
    return settings.cutoffs is not None or _Thresholds.of(settings).include.by_score


def _reportable(
    found: _UnrankedHits, models: list[Model], Z: float, settings: Settings
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows of the candidates, and of the hits that are reported."""
    if not found.labels:  # as for most of Pfam's models, in a proteome
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    p_value = p_values(found.hits["log_p"])
    score = found.hits["score"]
    thresholds = _thresholds(models, found.model_rows, settings)
    report = thresholds.report
    if thresholds.best_domain is not None:
        counts = found.hits["domains"]
        scores = found.domains["score"][ragged.ranges(found.first_domains, found.first_domains + counts)]
        score = np.where(np.maximum.reduceat(scores, _run_starts(counts)) >= thresholds.best_domain, score, np.nan)
    # HMMER keeps a hit if it would be reported were the database to end there, and sizes its columns for all of those.
    candidates = meets(report, score, p_value * (settings.Z or found.hits["target"] + 1)).nonzero()[0]
    return candidates, meets(report, score, p_value * Z).nonzero()[0]


def _apply_thresholds(
    found: _UnrankedHits, models: list[Model], queries: int, Z: float, settings: Settings
) -> _Thresholded:
    candidates, order = _reportable(found, models, Z, settings)
    if not len(order):
        return _Thresholded(candidates, order, [float(settings.domZ or 0)] * queries, _no_hits())
    owners = found.query_rows[order]
    domZ = np.full(queries, settings.domZ or np.bincount(owners, minlength=queries) + found.unlisted, np.float64)
    order = _first_of_each_query(found, order, settings)
    if settings.seq_limit:
        candidates = _first_of_each_query(found, candidates, settings)
    owners = found.query_rows[order]
    model_rows = found.model_rows[order]
    hits = _hit_table(found.hits[order], owners, model_rows, Z, _thresholds(models, model_rows, settings).include)
    domains = _domain_table(found.domains, found.first_domains[order], hits.domains, Z, domZ[owners])
    tables = _apply_domain_thresholds(hits, domains, _thresholds(models, model_rows[domains.hit], settings))
    return _Thresholded(candidates, order, domZ.tolist(), tables)


def _first_of_each_query(found: _UnrankedHits, rows: NDArray[np.intp], settings: Settings) -> NDArray[np.intp]:
    """These rows in the order of the tables, with no more for a query than the limit allows."""
    names = [found.labels[row].name for row in rows.tolist()]
    starts = found.domains["ali_from"][found.first_domains[rows]]
    score = found.hits["score"][rows]
    log_p = found.hits["log_p"][rows]
    rows = rows[best_first(found.query_rows[rows], score, log_p, names, starts, _by_score(settings))]
    if settings.seq_limit is None:
        return rows
    owners = found.query_rows[rows]
    return rows[np.arange(len(rows)) - owners.searchsorted(owners) < settings.seq_limit]


def _apply_domain_thresholds(hits: Table, domains: Table, thresholds: _Thresholds) -> _Tables:
    """Choose the reported and the included domains, and add their counts and the best domain to each hit."""
    owners = domains.hit
    visible = ~_duplicates(domains, hits.overlaps)
    shown = visible & meets(thresholds.report_domain, domains.score, domains.c_evalue)
    included = visible & meets(thresholds.include_domain, domains.score, domains.c_evalue) & hits.included[owners]
    best = np.lexsort((-domains.score, owners))[_run_starts(hits.domains)]
    hits = Table(
        **hits,
        reported_domains=np.bincount(owners[shown], minlength=len(hits)),
        included_domains=np.bincount(owners[included], minlength=len(hits)),
        best_evalue=domains.i_evalue[best],
        best_score=domains.score[best],
        best_bias=domains.bias[best],
    )
    number = shown.cumsum() - _run_starts(hits.reported_domains)[owners]
    domains = Table(domain=number, **domains, included=included)
    return _Tables(hits, domains if shown.all() else domains[shown], domains if included.all() else domains[included])


@cache
def _no_hits() -> _Tables:
    """Most of Pfam's models find nothing in a proteome, so they share their empty tables."""
    threshold = Threshold(0.0, by_score=True)
    rows = np.zeros(0, np.intp)
    hits = _hit_table(np.zeros(0, HIT), rows, rows, 0.0, threshold)
    domains = _domain_table(np.zeros(0, DOMAIN), rows, hits.domains, 0.0, np.zeros(0))
    return _apply_domain_thresholds(hits, domains, _Thresholds(threshold, threshold, threshold, threshold))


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


def _thresholds(models: list[Model], rows: NDArray[np.intp], settings: Settings) -> _Thresholds:
    """The thresholds for hits or domains whose models are these rows of `models`."""
    if settings.cutoffs is None or not len(rows):
        return _Thresholds.of(settings)
    # Scores are float32, so a cutoff that was set at some sequence's score has to be rounded as that score was.
    for_hits, for_domains, for_best = np.array([settings.cutoffs.of(model) for model in models], np.float32)[rows].T
    report, report_domain, include, include_domain = (
        Threshold(np.where(np.isnan(bits), np.float64(usual.value), bits), ~np.isnan(bits) | usual.by_score)
        for bits, usual in zip((for_hits, for_domains) * 2, settings.thresholds, strict=True)
    )
    return _Thresholds(report, report_domain, include, include_domain, for_best if for_best.max() > -np.inf else None)


def meets(threshold: Threshold, scores: NDArray[np.float32], evalues: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.where(threshold.by_score, scores >= np.asarray(threshold.value, np.float64), evalues <= threshold.value)


def p_values(log_p: NDArray[np.float64]) -> NDArray[np.float64]:
    """As in HMMER on x86, what would be a denormal number is 0."""
    return np.exp(np.where(log_p < _SMALLEST_LOG, -np.inf, log_p))


def _hit_table(
    found: NDArray[np.void],
    query_rows: NDArray[np.intp],
    model_rows: NDArray[np.intp],
    Z: float,
    include: Threshold,
) -> Table:
    p_value = p_values(found["log_p"])
    return Table(
        query_row=query_rows,
        model_row=model_rows,
        target_index=found["target"],
        target_length=found["length"],
        evalue=p_value * Z,
        p_value=p_value,
        log_p=found["log_p"],
        score=found["score"],
        bias=found["uncorrected"] - found["score"],
        included=meets(include, found["score"], p_value * Z),
        **{name: found[name] for name in ("expected", "regions", "clustered", "overlaps", "envelopes", "domains")},
    )


def _domain_table(
    everything: NDArray[np.void],
    firsts: NDArray[Any],
    counts: NDArray[np.int32],
    Z: float,
    domZ: NDArray[np.float64],
) -> Table:
    """For each hit h, the `counts[h]` domains that start at `firsts[h]`."""
    owners = np.arange(len(counts)).repeat(counts)
    rows = ragged.ranges(firsts, firsts + counts)
    found = everything[rows]
    p_value = p_values(found["log_p"])
    return Table(
        hit=owners,
        c_evalue=p_value * domZ[owners],
        i_evalue=p_value * Z,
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
