"""Score cutoffs that differ from model to model: those in the models' own files, and those of a table."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, input_name
from biolanes.protein.records import Model
from biolanes.protein.thresholds import Cutoff, cutoff_of, read_thresholds

_MOST_NAMED = 3


class Cutoffs:
    """Finds each model's cutoff: in the table, else in the model's own line of this `kind`, else by `fallback`."""

    def __init__(self, kind: str | None, table: FilePath | Mapping[str, Any] | None, fallback: bool) -> None:
        self._kind = kind
        self._fallback = fallback
        self._source = "thresholds"
        self._table: dict[str, Cutoff | None] = {}  # None for a model that is listed without a score
        if isinstance(table, str | os.PathLike):
            self._source = input_name(table)
            self._table = read_thresholds(table)
        elif table is not None and hasattr(table, "items"):  # a mapping, or a Series of pandas
            self._table = {name: _given(scores, f"thresholds: {name}") for name, scores in table.items()}
        elif table is not None:
            raise TypeError(f"thresholds must be a path or a mapping from names, not {type(table).__name__}")

    def of(self, model: Model) -> Cutoff:
        if (cutoff := self._find(model)) is not None:
            return cutoff
        if self._fallback:
            return Cutoff()
        if self._key(model) is None:
            raise InputError(
                f"{self._source}: has no threshold for model {model.name}; with --cut_fallback its E-value would decide"
            )
        return Cutoff(math.inf, math.inf)  # as in KofamScan, which assigns no gene to such a family

    def check(self, models: Sequence[Model]) -> None:
        """Refuse models that have no cutoff, and warn of those that can have no hits."""
        if silent := [model.name for model in models if self.of(model).sequence == math.inf]:
            warnings.warn(
                f"{self._source}: gives no score for {len(silent)} of the models, such as {silent[0]}, so they report "
                "nothing; with --cut_fallback their E-values would decide",
                InputWarning,
                stacklevel=2,
            )
        self.check_rows((model.name, model.accession) for model in models)

    def check_rows(self, models: Iterable[tuple[str, str | None]]) -> None:
        """Warn of what may be a misspelling: a model, given by name and accession, has no row, and a row has no model.

        Either is usual by itself, since a table may cover a whole library, or override a few of its cutoffs.
        """
        if not self._table:
            return
        keys = [_keys(*model) for model in models]
        known = {key for each in keys for key in each}
        unlisted = [each[0] for each in keys if self._table.keys().isdisjoint(each)]
        unused = [str(key) for key in self._table if key not in known]
        if unlisted and unused:
            warnings.warn(
                f"{self._source}: has no row for {_some(unlisted)}, and has rows that name no model: {_some(unused)}",
                InputWarning,
                stacklevel=2,
            )

    def _key(self, model: Model) -> str | None:
        return next((key for key in _keys(model.name, model.accession) if key in self._table), None)

    def _find(self, model: Model) -> Cutoff | None:
        if (key := self._key(model)) and (cutoff := self._table[key]):
            return cutoff
        return Cutoff(*model.cutoffs[self._kind]) if self._kind in model.cutoffs else None


def _keys(name: str, accession: str | None) -> tuple[str, ...]:
    """What a table may call a model, in the order in which it is looked up."""
    return (name, accession, accession.partition(".")[0]) if accession else (name, name.partition(".")[0])


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _given(scores: Any, place: str) -> Cutoff | None:
    """The cutoff of a mapping's value."""
    texts = [str(score) for score in np.ravel(scores)]
    if len(texts) not in (1, 2):
        raise InputError(f"{place}: expected one or two scores, not {len(texts)}")
    return cutoff_of(texts[0], "".join(texts[1:]), place)
