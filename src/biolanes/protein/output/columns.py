"""Turns rankings into the tables of `Hits`, in which each row names its own query and target."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.formats.writing import encode
from biolanes.protein.hits import Hits, Table
from biolanes.protein.pipeline.tophits import Query, Ranking


def gather(rankings: Iterable[Ranking], alignments: bool) -> Hits:
    """Join the rankings of one or more queries."""
    return joined(tables(list(rankings), True, alignments))


def tables(rankings: list[Ranking], first: bool, alignments: bool) -> list[Hits]:
    """The tables of consecutive rankings, unless they are empty. The `first` always have them, for their types."""
    kept = [ranking for ranking in rankings if ranking.labels] or rankings[:first]
    parts = [Hits(sequence_table(ranking), domain_table(ranking, alignments)) for ranking in kept]
    return parts if len(parts) < 2 else [joined(parts)]


def joined(parts: Iterable[Hits]) -> Hits:
    """The rows of one or more results, in order."""
    first, *others = parts
    filled = [part for part in (first, *others) if len(part.sequences)] or [first]
    return Hits(_concatenate([part.sequences for part in filled]), _concatenate([part.domains for part in filled]))


def sequence_table(ranking: Ranking) -> Table:
    """The table with a row for each reported hit."""
    hits = np.arange(len(ranking.labels))
    numbers = {name: ranking.hits[name] for name in ranking.hits if not name.endswith("_row")}
    return Table(**(_names(ranking, hits) | numbers | _context(ranking, hits)))


def domain_table(ranking: Ranking, alignments: bool) -> Table:
    """The table with a row for each reported domain."""
    domains = ranking.domains
    hits = ranking.domains.hit
    columns = _names(ranking, hits)
    columns |= {f"sequence_{name}": ranking.hits[name][hits] for name in ("evalue", "score", "bias")}
    columns |= {"domain": domains.domain, "reported_domains": ranking.hits.reported_domains[hits]}
    columns |= {name: domains[name] for name in domains if name != "hit" and not name.startswith("alignment_")}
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
        "domZ": np.array([query.domZ for query in queries], np.float64),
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
        return Table(**{name: np.ascontiguousarray(tables[0][name]) for name in tables[0]})
    return Table(**{name: np.concatenate([table[name] for table in tables]) for name in tables[0]})
