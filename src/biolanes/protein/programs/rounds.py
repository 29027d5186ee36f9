"""One round of jackhmmer: what it found, whether the search has converged, and the model for the next."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from biolanes.errors import InputError
from biolanes.protein.alphabet import AMINO
from biolanes.protein.builder import models
from biolanes.protein.builder.options import BuilderOptions
from biolanes.protein.formats.msa.reading import digitize
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.pipeline.kernels.optimal_accuracy import StatePaths
from biolanes.protein.pipeline.msa import included
from biolanes.protein.pipeline.tophits import Ranking
from biolanes.protein.programs.phmmer import QuerySequence
from biolanes.protein.records import Model

T = TypeVar("T")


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

    def next_model(self, options: BuilderOptions) -> Model:
        """The model of this round's alignment, with the query's columns. It is not calibrated yet."""
        try:
            return models.from_alignment(self.alignment(), AMINO, options._replace(hand=True)).model
        except InputError as error:
            raise InputError(f"can't build a model of the hits of {self.query.label.name}: {error}") from None


RoundsReport = Callable[[list[Round], bool], Iterable[T]]
"""Makes the results of one query's rounds, and is told whether it is the first. It may run in a worker process."""


def round_of(query: QuerySequence, ranking: Ranking, last: Round | None) -> Round:
    """The round that gave this ranking, after the `last` one."""
    pairs = zip(ranking.labels, ranking.hits.included.tolist(), strict=True)
    included = frozenset(label.name for label, is_included in pairs if is_included)
    if last is None:
        return Round(1, query, ranking, frozenset(), included, 1)
    return Round(last.number + 1, query, ranking, last.included, included, last.rows)
