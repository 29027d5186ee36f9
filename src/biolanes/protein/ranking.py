"""From all that a model found to what is reported: E-values, thresholds and order."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.records import DOMAIN, HIT, Comparison, Counts, Label, Model
from biolanes.protein.settings import Bar, Settings
from biolanes.protein.table import Table

_SMALLEST_LOG = math.log(2.0**-1022)


class Ranking(NamedTuple):
    """The reported hits of one model, best first. docs/hmmsearch.md describes the tables' columns.

    In the two tables of domains, `hit` is a row of `hits`, and a domain's alignment is `alignment_length` rows of
    `columns` from `alignment_start`. Domains are in the order of their hits, and then along the sequence.
    """

    model: Model
    counts: Counts
    Z: float
    domZ: float
    by_score: bool  # whether the order is by score, and not by E-value
    labels: list[Label]  # one for each row of `hits`
    hits: Table
    domains: Table  # the reported ones
    included: Table  # the included domains, which an odd choice of thresholds may leave unreported
    columns: NDArray[np.void]
    candidates: list[Label]  # the targets whose names HMMER's tables leave room for
    query: Label
    from_sequence: bool  # whether the query is a sequence, from which the model was made


def rank(comparison: Comparison, settings: Settings, query: Label | None = None) -> Ranking:
    """Apply thresholds to a comparison with the whole database. `query` is the sequence that the model stands for."""
    model, counts, found, labels = comparison.model, comparison.counts, comparison.hits, comparison.labels
    report, report_domain, include, include_domain = _bars(model, settings)
    space = float(settings.Z or counts.targets)
    p_value, score = _p_values(found), found["score"]
    # HMMER keeps a hit if it would be reported were the database to end there, and sizes its columns for all of those.
    candidates = _clears(report, score, p_value * (settings.Z or found["target"] + 1)).nonzero()[0]
    order = _clears(report, score, p_value * space).nonzero()[0]
    domain_space = float(settings.domZ or len(order))
    if len(order):
        first_domains = found["domains"].cumsum() - found["domains"]
        names = [labels[index].name for index in order.tolist()]
        starts = comparison.domains["ali_from"][first_domains[order]]
        order = order[best_first(score[order], found["log_p"][order], names, starts, include.by_score)]
        hits = _hit_table(found[order], space, include)
        domains = _domain_table(comparison.domains, first_domains[order], hits.domains, space, domain_space)
        tables = _judge_domains(hits, domains, report_domain, include_domain)
    else:
        tables = _no_hits()
    reported, candidate_labels = ([labels[index] for index in rows.tolist()] for rows in (order, candidates))
    return Ranking(
        model,
        counts,
        space,
        domain_space,
        include.by_score,
        reported,
        *tables,
        comparison.columns,
        candidate_labels,
        query or Label(model.name, model.accession or "", model.description or ""),
        query is not None,
    )


def _judge_domains(hits: Table, domains: Table, report: Bar, include: Bar) -> tuple[Table, Table, Table]:
    """The hits with what their domains add to them, the reported domains and the included domains."""
    owners = domains.hit
    visible = ~_duplicates(domains, hits.overlaps)
    shown = visible & _clears(report, domains.score, domains.c_evalue)
    included = visible & _clears(include, domains.score, domains.c_evalue) & hits.included[owners]
    best = np.lexsort((-domains.score, owners))[hits.domains.cumsum() - hits.domains]
    hits = Table(
        **hits,
        reported_domains=np.bincount(owners[shown], minlength=len(hits)),
        included_domains=np.bincount(owners[included], minlength=len(hits)),
        best_evalue=domains.i_evalue[best],
        best_score=domains.score[best],
        best_bias=domains.bias[best],
    )
    number = shown.cumsum() - (hits.reported_domains.cumsum() - hits.reported_domains)[owners]
    domains = Table(domain=number, **domains, included=included)
    return hits, domains if shown.all() else domains[shown], domains if included.all() else domains[included]


@cache
def _no_hits() -> tuple[Table, Table, Table]:
    """Most of Pfam's models find nothing in a proteome, so they share their empty tables."""
    bar = Bar(0.0, by_score=True)
    hits = _hit_table(np.zeros(0, HIT), 0.0, bar)
    return _judge_domains(hits, _domain_table(np.zeros(0, DOMAIN), hits.domains, hits.domains, 0.0, 0.0), bar, bar)


def best_first(
    scores: NDArray[np.float32], log_p: NDArray[np.float64], names: list[str], starts: NDArray[Any], by_score: bool
) -> list[int]:
    """The order of hits or of domains. Ties go by name, and then by where the alignment starts."""
    keys = list(zip((-scores if by_score else log_p).tolist(), names, starts.tolist(), strict=True))
    return sorted(range(len(keys)), key=keys.__getitem__)


def _bars(model: Model, settings: Settings) -> tuple[Bar, ...]:
    if settings.cutoff is None:
        return settings.bars
    # Scores are float32, so a cutoff that was set at some sequence's score has to be rounded as that score was.
    return tuple(Bar(float(np.float32(bits)), by_score=True) for bits in model.cutoffs[settings.cutoff]) * 2


def _clears(bar: Bar, scores: NDArray[np.float32], evalues: NDArray[np.float64]) -> NDArray[np.bool_]:
    return scores >= np.float64(bar.value) if bar.by_score else evalues <= bar.value


def _p_values(records: NDArray[np.void]) -> NDArray[np.float64]:
    """As in HMMER on x86, what would be a denormal number is 0."""
    log_p = records["log_p"]
    return np.exp(np.where(log_p < _SMALLEST_LOG, -np.inf, log_p))


def _hit_table(found: NDArray[np.void], space: float, include: Bar) -> Table:
    p_value = _p_values(found)
    return Table(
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
    everything: NDArray[np.void], firsts: NDArray[Any], counts: NDArray[np.int32], space: float, domain_space: float
) -> Table:
    """For each hit h, the `counts[h]` domains that start at `firsts[h]`."""
    owners = np.arange(len(counts)).repeat(counts)
    rows = np.arange(len(owners)) + (firsts + counts - counts.cumsum())[owners]
    found = everything[rows]
    p_value = _p_values(found)
    return Table(
        hit=owners,
        c_evalue=p_value * domain_space,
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
