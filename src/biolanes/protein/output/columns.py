"""Turns rankings into the tables of `Hits`, in which each row names its own query and target."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.protein.formats.writing import encode
from biolanes.protein.hits import Hits, Table
from biolanes.protein.pipeline.tophits import Query, Ranking
from biolanes.protein.records import COLUMN

NO_QUERIES = "there are no queries to search with"

_NO_COLUMNS = np.zeros(0, COLUMN)
_INTERNAL = ("hit", "alignment_start", "alignment_length", "background")


def gather(rankings: Iterable[Ranking], alignments: bool) -> Hits:
    """Join the rankings of one or more queries."""
    return joined(tables(list(rankings), True, alignments))


class _Part(NamedTuple):
    """Some consecutive queries of a search."""

    sequences: list[Table]
    domains: list[Table]
    rankings: list[Ranking]  # without the models and the alignments, which HMMER's tables don't need


def tables(rankings: list[Ranking], first: bool, alignments: bool) -> list[_Part]:
    """The tables of consecutive rankings, unless they are empty. The `first` always have them, for their types."""
    kept = [ranking for ranking in rankings if ranking.labels] or rankings[:first]
    domains = [_concatenate([domain_table(ranking, alignments) for ranking in kept])] if kept else []
    sequences = [_concatenate(list(map(sequence_table, kept)))] if kept and not kept[0].long_targets else domains
    return [_Part(sequences, domains, [ranking._replace(models=[], columns=_NO_COLUMNS) for ranking in rankings])]


def joined(parts: Iterable[_Part]) -> Hits:
    """The rows of one or more results, in order."""
    if not (parts := list(parts)):
        raise InputError(NO_QUERIES)
    sequences, domains, rankings = (list(chain.from_iterable(field)) for field in zip(*parts, strict=True))
    return Hits(_concatenate(sequences), _concatenate(domains), _Rankings(rankings))


class _Rankings:
    """The `Origin` of gathered hits."""

    def __init__(self, rankings: list[Ranking]) -> None:
        self._rankings = rankings

    def queries(self) -> list[str]:
        return [query.label.name for ranking in self._rankings for query in ranking.queries]

    def by_query(self, hits: Hits) -> Iterator[Hits]:
        rows = slice(0, 0)
        domains = slice(0, 0)
        for ranking in (each for whole in self._rankings for each in _each_query(whole)):
            rows = slice(rows.stop, rows.stop + len(ranking.hits))
            domains = slice(domains.stop, domains.stop + len(ranking.domains))
            yield Hits(hits.sequences[rows], hits.domains[domains], _Rankings([ranking]))

    def write(self, file: FilePath | BinaryIO, format: str, header: bool) -> None:
        from biolanes.files import kinds
        from biolanes.files.writing import open_output

        if self._rankings[0].long_targets:
            from biolanes.protein.output.long_targets import FORMATS
        else:
            from biolanes.protein.output.tables import FORMATS

        if format not in FORMATS:
            raise InputError(f"{format!r} is not a table that can be written; these are: {', '.join(FORMATS)}")
        with open_output(file, kinds.RESULTS) if isinstance(file, str | os.PathLike) else nullcontext(file) as stream:
            for number, ranking in enumerate(self._rankings):
                stream.write(FORMATS[format](ranking, header and number == 0))


def _each_query(ranking: Ranking) -> Iterator[Ranking]:
    """Split a scan's ranking into one for each query, with what HMMER's tables need."""
    if len(ranking.queries) == 1:
        yield ranking
        return
    first_domains = ranking.first_domains()
    for query, (first, last) in zip(ranking.queries, ranking.spans(), strict=True):
        hits = ranking.hits[first:last].replace(query_row=np.zeros(last - first, np.intp))
        domains = ranking.domains[first_domains[first] : first_domains[last]]
        domains = domains.replace(hit=domains.hit - first)
        yield ranking._replace(queries=[query], labels=ranking.labels[first:last], hits=hits, domains=domains)


def sequence_table(ranking: Ranking) -> Table:
    """The table with a row for each reported hit."""
    hits = np.arange(len(ranking.labels))
    numbers = {name: column for name, column in ranking.hits.items() if not name.endswith("_row")}
    return Table(**(_names(ranking, hits) | numbers | _context(ranking, hits)))


def domain_table(ranking: Ranking, alignments: bool) -> Table:
    """The table with a row for each reported domain."""
    domains = ranking.domains
    hits = ranking.domains.hit
    columns = _names(ranking, hits)
    if ranking.long_targets:
        columns |= {name: ranking.hits[name] for name in ("evalue", "score", "bias", "p_value", "log_p", "included")}
        columns["strand"] = np.where(domains.ali_from > domains.ali_to, "-", "+").astype(np.dtypes.StringDType())
    else:
        columns |= {f"sequence_{name}": ranking.hits[name][hits] for name in ("evalue", "score", "bias")}
        columns |= {"domain": domains.domain, "reported_domains": ranking.hits.reported_domains[hits]}
    columns |= {name: each for name, each in domains.items() if name not in _INTERNAL}
    if alignments:
        from biolanes.protein.output.alignment_text import strings

        columns |= {name: text_column(lines) for name, lines in strings(ranking).items()}
    return Table(**columns, **_context(ranking, hits))


def _queries(ranking: Ranking, hits: NDArray[np.intp]) -> list[Query]:
    return [ranking.queries[row] for row in ranking.hits.query_row[hits].tolist()]


def _names(ranking: Ranking, hits: NDArray[np.intp]) -> dict[str, NDArray[Any]]:
    """The leading columns of both tables, for these rows of `ranking.hits`."""
    queries = _queries(ranking, hits)
    labels = [ranking.labels[hit] for hit in hits.tolist()]
    return {
        "target": text_column([label.name for label in labels]),
        "target_accession": text_column([label.accession for label in labels]),
        "target_length": ranking.hits.target_length[hits],
        "query": text_column([query.label.name for query in queries]),
        "query_accession": text_column([query.label.accession for query in queries]),
        "query_length": np.array([query.length for query in queries], np.int64),
    }


def _context(ranking: Ranking, hits: NDArray[np.intp]) -> dict[str, NDArray[Any]]:
    """The closing columns of both tables, for these rows of `ranking.hits`."""
    queries = _queries(ranking, hits)
    return {
        "Z": np.full(len(hits), ranking.Z),
        **({} if ranking.long_targets else {"domZ": np.array([query.domZ for query in queries], np.float64)}),
        **({"query_index": np.array([query.place for query in queries], np.int64)} if ranking.scanned else {}),
        "target_index": ranking.hits.target_index[hits],
        "description": text_column([ranking.labels[hit].description for hit in hits.tolist()]),
    }


def text_column(texts: list[str]) -> NDArray[Any]:
    """Make a column of strings. Bytes that are not UTF-8 become escapes such as \\xe9, which any consumer can hold."""
    valid = [text if text.isascii() else encode(text).decode(errors="backslashreplace") for text in texts]
    return np.array(valid, np.dtypes.StringDType())


def _concatenate(tables: list[Table]) -> Table:
    if len(tables) == 1:
        return Table(**{name: np.ascontiguousarray(column) for name, column in tables[0].items()})
    return Table(**{name: np.concatenate([table[name] for table in tables]) for name in vars(tables[0])})
