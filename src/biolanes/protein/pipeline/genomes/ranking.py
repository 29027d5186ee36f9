"""Gives the hits in long targets their E-values, removes duplicates, applies the thresholds and sorts.

An E-value is a P-value times the number of windows of MAXL residues in all that was searched. For nhmmer that is the
database; for nhmmscan it is the query, once for each model.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.protein import statistics
from biolanes.protein.hits import Table
from biolanes.protein.options import Settings, Threshold
from biolanes.protein.pipeline.genomes.hits import Found
from biolanes.protein.pipeline.genomes.kernels.duplicates import Placed, flag_duplicates
from biolanes.protein.pipeline.genomes.windows import LongFilters
from biolanes.protein.pipeline.tophits import QUERIES_AT_ONCE, Query, Ranking, meets, p_values
from biolanes.protein.records import Counts, Label, Model, SequenceBlock

_COORDINATES = ("hmm_from", "hmm_to", "ali_from", "ali_to", "env_from", "env_to")


def rank_search(
    models: list[Model], found: Found, targets: int, residues: int, settings: Settings
) -> Iterator[Ranking]:
    """Rank each model's hits in a database of so many sequences, which have so many residues on one strand."""
    strands = _strands(settings)
    searched = strands * (int(1_000_000 * settings.Z) if settings.Z else residues)
    ranker = _Ranker(found, settings, scanned=False)
    for number, rows in enumerate(_rows_of_each(found.hits["model"], len(models), 1)):
        model = models[number]
        log_evalue = found.hits["log_p"][rows] + _log_windows(searched, model.max_length)
        counts = Counts(targets, strands * residues, *found.passed[number].tolist())
        query = Query(model.label, model.nodes, 0, counts, 0, [])
        zeros = np.zeros(len(rows), np.intp)
        labels = [found.labels[row] for row in rows.tolist()]
        yield ranker.rank(rows, log_evalue, [query], zeros, [model], zeros, labels, searched)


def rank_scan(models: list[Model], found: Found, block: SequenceBlock, settings: Settings) -> Iterator[Ranking]:
    """Rank the hits of each sequence of a block, which are in a whole library of models."""
    lengths = np.diff(block.starts)
    nodes = sum(model.nodes for model in models)
    ranker = _Ranker(found, settings, scanned=True)
    sequence = found.hits["target"] - block.first
    for number, rows in enumerate(_rows_of_each(sequence, len(block), QUERIES_AT_ONCE)):
        first = number * QUERIES_AT_ONCE
        queries = [
            Query(
                block.label(index), int(lengths[index]), block.first + index, Counts(len(models), nodes, *passed), 0, []
            )
            for index, passed in enumerate(found.passed[first : first + QUERIES_AT_ONCE].tolist(), first)
        ]
        places, model_rows = np.unique(found.hits["model"][rows], return_inverse=True)
        own = [models[place] for place in places.tolist()]
        longest = np.array([model.max_length for model in own], np.int64)[model_rows]
        log_evalue = found.hits["log_p"][rows] + _log_windows(_strands(settings) * lengths[sequence[rows]], longest)
        log_evalue += math.log(np.float32(len(models)))
        known = [model.label for model in own]
        labels = [known[row] for row in model_rows.tolist()]
        yield ranker.rank(rows, log_evalue, queries, sequence[rows] - first, own, model_rows, labels, len(models))


def _strands(settings: Settings) -> int:
    assert isinstance(settings.filters, LongFilters)
    return settings.filters.top + settings.filters.bottom


def _log_windows(residues: Any, longest: Any) -> NDArray[np.float64]:
    with np.errstate(divide="ignore"):
        return statistics.log(np.float32(residues) / np.float32(longest))


def _rows_of_each(owners: NDArray[Any], count: int, step: int) -> list[NDArray[np.intp]]:
    """The rows of each run of `step` owners."""
    order = owners.argsort(kind="stable")
    return np.split(order, owners[order].searchsorted(np.arange(step, count, step)))


def _ranks_of(names: list[str]) -> NDArray[np.intp]:
    """Numbers that sort as the names do."""
    ranks = {name: rank for rank, name in enumerate(sorted(set(names)))}
    return np.array([ranks[name] for name in names], np.intp)


class _Ranker:
    """Makes rankings from the rows of one table of hits."""

    def __init__(self, found: Found, settings: Settings, *, scanned: bool) -> None:
        self._found = found
        self._settings = settings
        self._scanned = scanned
        self._first_columns = ragged.offsets(found.hits["columns"])

    def rank(
        self,
        rows: NDArray[np.intp],
        log_evalue: NDArray[np.float64],
        queries: list[Query],
        query_rows: NDArray[np.intp],
        models: list[Model],
        model_rows: NDArray[np.intp],
        labels: list[Label],
        Z: float,
    ) -> Ranking:
        """Rank these rows of the hits, which are in the order of their queries."""
        settings = self._settings
        hits = self._found.hits[rows]
        names = _ranks_of([label.name for label in labels])
        evalue = p_values(log_evalue)
        report, include = self._thresholds(models, model_rows)
        is_duplicate = _duplicates(hits, names, log_evalue)
        order = np.lexsort((hits["ali_from"], hits["ali_from"] > hits["ali_to"], names, log_evalue, query_rows))
        shown = order[(meets(report, hits["score"], evalue) & ~is_duplicate)[order]]
        if settings.seq_limit:
            shown = shown[: settings.seq_limit]
            order = order[: np.flatnonzero(order == shown[-1])[0] + 1] if len(shown) == settings.seq_limit else order
        farthest = np.zeros(len(queries), np.int64)
        np.maximum.at(farthest, query_rows[order], np.maximum(hits["ali_from"], hits["ali_to"])[order])
        for row in order.tolist():
            queries[query_rows[row]].candidates.append(labels[row])
        queries = [query._replace(farthest=each) for query, each in zip(queries, farthest.tolist(), strict=True)]
        nodes = np.array([model.nodes for model in models], np.int64)
        table = Table(
            query_row=query_rows,
            model_row=model_rows,
            target_index=hits["model" if self._scanned else "target"],
            target_length=nodes[model_rows] if self._scanned else hits["length"],
            evalue=evalue,
            score=hits["score"],
            bias=hits["bias"] * np.float64(math.log2(math.e)),
            p_value=p_values(hits["log_p"]),
            log_p=hits["log_p"],
            included=meets(include, hits["score"], evalue),
            reported_domains=np.ones(len(rows), np.int64),
        )[shown]
        domains = self._domains(rows[shown])
        reported = [labels[row] for row in shown.tolist()]
        scanned = self._scanned
        columns = self._found.columns
        included = domains[table.included]
        return Ranking(
            queries, models, scanned, scanned, float(Z), False, columns, reported, table, domains, included, True
        )

    def _thresholds(self, models: list[Model], model_rows: NDArray[np.intp]) -> tuple[Threshold, Threshold]:
        """The thresholds for reporting a hit and for including it."""
        if cutoff := self._settings.cutoff:
            bits = np.array([model.cutoffs[cutoff][0] for model in models], np.float32)[model_rows]
            return Threshold(bits, by_score=True), Threshold(bits, by_score=True)
        report, _, include, _ = self._settings.thresholds
        return report, include

    def _domains(self, rows: NDArray[np.intp]) -> Table:
        hits = self._found.hits[rows]
        return Table(
            hit=np.arange(len(rows)),
            **{name: hits[name] for name in _COORDINATES},
            accuracy=hits["expected_correct"] / (abs(hits["env_to"] - hits["env_from"]) + 1.0),
            alignment_start=self._first_columns[rows],
            alignment_length=hits["columns"].astype(np.int64),
            background=hits["background"],
        )


def _duplicates(hits: NDArray[np.void], names: NDArray[np.intp], log_evalue: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether each hit repeats a better one with the same sequence and the same name."""
    left = np.minimum(hits["ali_from"], hits["ali_to"])
    right = np.maximum(hits["ali_from"], hits["ali_to"])
    group = (hits["target"] * len(names) + names) * 2 + (hits["ali_from"] > hits["ali_to"])
    order = np.lexsort((-right, left, group))
    flags = np.zeros(len(hits), np.bool_)
    columns: list[NDArray[Any]] = [group, left, right, hits["hmm_from"], hits["hmm_to"], log_evalue]
    placed = Placed(*(column[order] for column in columns))
    flag_duplicates(1, placed, flags)
    return flags[order.argsort()]
