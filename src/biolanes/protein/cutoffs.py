"""Score cutoffs that differ from model to model: those in the models' own files, and those of a table."""

import math
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, input_name
from biolanes.files.reading import open_input, refuse_zeros
from biolanes.protein.records import Model

_NO_SCORE = ("-", "", "na", "n/a")
_MOST_TITLE_LINES = 5
_LARGEST_TABLE = 1 << 28


class Cutoff(NamedTuple):
    """The bits that a model's hits and domains must score. Where one is NaN, the search's own threshold holds."""

    sequence: float = math.nan
    domain: float = math.nan
    best_domain: float = -math.inf  # a hit counts only if its best domain scores as much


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
        elif isinstance(table, Mapping):
            for name, scores in table.items():
                self._table[name] = _cutoff([str(score) for score in np.ravel(scores)], f"thresholds: {name}")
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
        if self._table and not any(map(self._key, models)):
            warnings.warn(f"{self._source}: lists none of the models", InputWarning, stacklevel=2)

    def _key(self, model: Model) -> str | None:
        accession = model.accession or model.name
        return next((key for key in (model.name, accession, accession.partition(".")[0]) if key in self._table), None)

    def _find(self, model: Model) -> Cutoff | None:
        if (key := self._key(model)) and (cutoff := self._table[key]):
            return cutoff
        return Cutoff(*model.cutoffs[self._kind]) if self._kind in model.cutoffs else None


def read_thresholds(path: FilePath) -> dict[str, Cutoff | None]:
    """Read KOfam's ko_list, or rows of a model's name, a score for sequences and perhaps a score for domains."""
    table: dict[str, Cutoff | None] = {}
    rows = list(_rows(path))
    top = [[cell.lower() for cell in cells] for _, cells in rows[: _MOST_TITLE_LINES + 1]]
    header = next((row for row, cells in enumerate(top) if {"threshold", "score_type"} <= set(cells)), None)
    for place, cells in rows[_first_entry(top) if header is None else header + 1 :]:
        if header is None:
            name = cells[0]
            cutoff = _cutoff(cells[1:], place)
        else:
            name, cutoff = _kofam_entry(top[header], cells, place)
        if repr(table.setdefault(name, cutoff)) != repr(cutoff):  # NaN differs from itself
            raise InputError(f"{place}: {name} already has another threshold")
    if not table:
        raise InputError(f"{input_name(path)}: holds no thresholds")
    return table


def _rows(path: FilePath) -> Iterator[tuple[str, list[str]]]:
    """The cells of each line that has any, and the line's place for messages."""
    import csv

    with open_input(path) as stream:
        data = stream.read(_LARGEST_TABLE + 1)
        name = stream.name
    if len(data) > _LARGEST_TABLE:
        raise InputError(f"{name}: is longer than the limit of {_LARGEST_TABLE:,} bytes for a table of thresholds")
    refuse_zeros(name, data)
    lines = re.split(r"\r\n?|\n", data.decode("utf-8-sig", "surrogateescape"))
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    separator = next((mark for mark in "\t;," if 2 * sum(mark in line for line in filled) > len(filled)), None)
    for number, line in enumerate(lines, 1):
        place = f"{name}, line {number}"
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if separator else line.split()
        except csv.Error as error:
            raise InputError(f"{place}: {error}") from None
        cells = [cell.strip().strip('"') for cell in cells]
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        if cells and cells[0] and (not cells[0].startswith("#") or "score_type" in cells):
            yield place, cells


def _first_entry(top: list[list[str]]) -> int:
    """How many of the first rows are titles or the header."""
    scored = (row for row, cells in enumerate(top) if cells[1:] and re.match(r"[-+.]*\d|(-|na|n/a)$", cells[1]))
    first = next(scored, 0)
    # A title has no second column. A row between the header and this one is an entry with a faulty score.
    columned = [row for row in range(first) if len(top[row]) == len(top[first]) and top[row][1]]
    return columned[0] + 1 if columned else first


def _score(text: str, place: str) -> float:
    try:
        if math.isfinite(score := float(text)):
            return score
    except ValueError:
        pass
    raise InputError(f"{place}: expected a score in bits, such as 25.3, but found {text[:30]!r}")


def _cutoff(scores: list[str], place: str) -> Cutoff | None:
    if len(scores) not in (1, 2):
        raise InputError(f"{place}: expected a model's name and one or two scores, or the header of KOfam's ko_list")
    if all(score.lower() in _NO_SCORE for score in scores):
        return None
    return Cutoff(*(_score(score, place) for score in scores))


def _kofam_entry(header: list[str], cells: list[str], place: str) -> tuple[str, Cutoff | None]:
    row = dict(zip(header, cells, strict=False))
    name = row.get("knum", cells[0])
    kind = row.get("score_type", "").lower()
    if "threshold" in row and row["threshold"].lower() in _NO_SCORE:
        return name, None
    if kind not in ("full", "domain"):
        raise InputError(f"{place}: the score_type must be full or domain, not {kind[:30]!r}")
    bits = _least_printed_as(_score(row.get("threshold", ""), place))
    return name, Cutoff(bits) if kind == "full" else Cutoff(-math.inf, bits, bits)


def _least_printed_as(threshold: float) -> float:
    """The lowest score that meets a threshold once it is printed with one decimal, which is how KofamScan sees it."""
    score = np.float32(math.ceil(round(threshold * 10, 6)) / 10 - 0.05)
    return float(score if round(float(score), 1) >= threshold else np.nextafter(score, np.float32(np.inf)))
