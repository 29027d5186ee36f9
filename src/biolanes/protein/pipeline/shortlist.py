"""The option seq_limit: holds only those of a model's hits that can still be among its best N.

Of a hit that is dropped only the score stays, because domZ counts every reported hit, and which hits are reported is
not known until the size of the database is.
"""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.protein.pipeline.tophits import best_first
from biolanes.protein.records import COLUMN, DOMAIN, HIT, Comparison, Counts, Label, Model


class Part(Protocol):
    """One model's hits in a part of the database. The tables are those of `Comparison`."""

    @property
    def labels(self) -> list[Label]: ...

    @property
    def hits(self) -> NDArray[np.void]: ...

    @property
    def domains(self) -> NDArray[np.void]: ...

    @property
    def columns(self) -> NDArray[np.void]: ...


class Shortlist:
    """Gathers one model's hits, and cuts them down to `limit` whenever there are twice as many."""

    def __init__(self, model: Model, limit: int) -> None:
        self._model = model
        self._limit = limit
        self._labels: list[Label] = []
        self._hits = [np.zeros(0, HIT)]
        self._domains = [np.zeros(0, DOMAIN)]
        self._columns = [np.zeros(0, COLUMN)]
        self._surplus = [np.zeros(0, np.float32)]

    def add(self, part: Part) -> None:
        if not part.labels:
            return
        self._labels += part.labels
        # A part may be a view of the hits of many models, which it would keep in memory.
        self._hits.append(part.hits.copy())
        self._domains.append(part.domains.copy())
        self._columns.append(part.columns.copy())
        if len(self._labels) >= 2 * self._limit:
            self._cut()

    def comparison(self, counts: Counts) -> Comparison:
        hits, domains, columns = self._tables()
        return Comparison(self._model, counts, self._labels, hits, domains, columns, np.concatenate(self._surplus))

    @classmethod
    def cut(cls, comparison: Comparison, limit: int) -> Comparison:
        """The comparison with fewer than twice `limit` hits."""
        shortlist = cls(comparison.model, limit)
        shortlist._surplus.append(comparison.surplus)
        shortlist.add(comparison)
        return shortlist.comparison(comparison.counts)

    def _tables(self) -> list[NDArray[np.void]]:
        return [np.concatenate(parts) for parts in (self._hits, self._domains, self._columns)]

    def _cut(self) -> None:
        hits, domains, columns = self._tables()
        names = [label.name for label in self._labels]
        starts = domains["ali_from"][ragged.offsets(hits["domains"])[:-1]]
        order = best_first(np.zeros(len(hits), np.intp), hits["score"], hits["log_p"], names, starts, by_score=True)
        kept = np.zeros(len(hits), np.bool_)
        kept[order[: self._limit]] = True
        # The order by E-value is the same, except among the lowest scores, which all have a P-value of 1.
        kept |= hits["log_p"][order[self._limit - 1]] == 0
        kept_domains = kept.repeat(hits["domains"])
        self._surplus.append(hits["score"][~kept])
        self._labels = [self._labels[row] for row in kept.nonzero()[0].tolist()]
        self._hits = [hits[kept]]
        self._domains = [domains[kept_domains]]
        self._columns = [columns[kept_domains.repeat(domains["columns"])] if len(columns) else columns]
