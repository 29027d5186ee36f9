"""Tables that give each model a threshold in bits: KOfam's ko_list, and those that people make.

Under a header, columns are taken by their names. Without one, a row has a model, a score for sequences, perhaps a
score for domains, and then any notes.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from biolanes.errors import InputError
from biolanes.files import FilePath, input_name
from biolanes.files.reading import read_whole, refuse_zeros

_NO_SCORE = ("-", "", "na", "n/a")
_MOST_TITLE_LINES = 5
_LARGEST_TABLE = 1 << 28
_LEAST_BITS = 0.1  # A positive number below this is an E-value.
_NUMBER = re.compile(r"(?i)[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?;?( ?bits?)?")

# The words of a column's name. Of several columns that may hold the model, the one with the earliest word does.
_MODEL = ("knum", "model", "hmm", "profile", "ko", "accession", "acc", "pfam", "name", "family", "query", "id")
_SCORE = {"score", "bit", "bitscore", "threshold", "cutoff", "cut", "t", "ga", "tc", "nc", "gathering", "trusted"}
_DOMAIN = {"domain", "dom", "domt", "domscore"}
_SEQUENCE = {"sequence", "seq", "full"}
_QUALIFIERS = {"min", "minimum", "per", "in", "off", "noise", "value", "hmm", "hmmer", "model"}
_EVALUE = r"(.* )?([ic]?e|p) ?val(ue)?( .*)?|(inc ?)?(dom ?)?e( cutoff| threshold)?|expect(ation)?( .*)?"


class Cutoff(NamedTuple):
    """The bits that a model's hits and domains must score. Where one is NaN, the search's own threshold holds."""

    sequence: float = math.nan
    domain: float = math.nan
    best_domain: float = -math.inf  # a hit counts only if its best domain scores as much


class _Row(NamedTuple):
    place: str  # for messages
    cells: list[str]  # without empty ones at the end
    width: int  # with them
    is_comment: bool

    def at(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class _Columns(NamedTuple):
    model: int
    sequence: int
    domain: int | None
    score_type: int | None = None  # KOfam's


def read_thresholds(path: FilePath) -> dict[str, Cutoff | None]:
    """Each model's cutoff, or None if it is listed without a score."""
    rows = list(_rows(path))
    header, first = _top(rows)
    entries = [row for row in rows[first:] if not row.is_comment]
    if not entries:
        raise InputError(f"{input_name(path)}: holds no thresholds")
    columns = _named_columns(header, entries) if header else _unnamed_columns(entries)
    table: dict[str, Cutoff | None] = {}
    for row in entries:
        if not (name := row.at(columns.model)):
            if row.at(columns.sequence):
                raise InputError(f"{row.place}: has a score, but names no model")
            continue
        _check_width(row, columns, header)
        if columns.score_type is None:
            cutoff = cutoff_of(row.at(columns.sequence), row.at(columns.domain), row.place)
        else:
            cutoff = _kofam_cutoff(row.at(columns.sequence), row.at(columns.score_type).lower(), row.place)
        if repr(table.setdefault(name, cutoff)) != repr(cutoff):  # NaN differs from itself
            raise InputError(f"{row.place}: {name} already has another threshold")
    return table


def cutoff_of(sequence: str, domain: str, place: str) -> Cutoff | None:
    """The cutoff of two scores as they were written. It is None if both are missing."""
    if domain.lower() in _NO_SCORE:
        return None if sequence.lower() in _NO_SCORE else Cutoff(_score(sequence, place))
    return Cutoff(_score(sequence, place), _score(domain, place))


def _rows(path: FilePath) -> Iterator[_Row]:
    """The lines that have any text, cut into cells."""
    name = input_name(path)
    data = read_whole(path, _LARGEST_TABLE, "a table of thresholds")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(f"{name}: is UTF-16 text; save it as UTF-8")
    refuse_zeros(name, data)
    lines = re.split(r"\r\n?|\n", data.decode("utf-8-sig", "surrogateescape"))
    separator = _separator([line for line in lines if line.strip() and not line.startswith("#")])
    for number, cells in _records(name, lines, separator):
        place = f"{name}, line {number}"
        cells = [cell.strip().strip('"') for cell in cells]
        if is_comment := any(cells) and cells[0].startswith("#"):
            cells[0] = cells[0].lstrip("# ")
            cells = cells if cells[0] else cells[1:]
        width = len(cells)
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        if any(cells):
            yield _Row(place, cells, width, is_comment)


def _records(name: str, lines: list[str], separator: str | None) -> list[tuple[int, list[str]]]:
    """Each record's last line and its cells. A quoted note may span lines, unless the file has stray quotes."""
    import csv

    if separator is None:
        return [(number, line.split()) for number, line in enumerate(lines, 1)]
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        records = read((line + "\n" for line in lines), strict=True)
        return [(records.line_num, cells) for cells in records]
    try:
        return [(number, next(read([line]))) for number, line in enumerate(lines, 1)]
    except csv.Error as error:
        raise InputError(f"{name}: {error}") from None


def _separator(lines: list[str]) -> str | None:
    """The mark that most lines have, or None for white space. After a name, a space and a number, a comma is text."""
    marked = [line for line in lines if "\t" in line or not re.match(r" *[^ ;,]+ +[-+.]*\d[\d.,]*( |$)", line)]
    for mark in "\t;,":
        if 2 * sum(mark in line for line in marked) >= len(lines) > 0:
            return mark
    return None


def _top(rows: list[_Row]) -> tuple[_Row | None, int]:
    """The header, if there is one, and the index of the first row below it and below any titles."""
    top = [at for at, row in enumerate(rows) if not row.is_comment][: _MOST_TITLE_LINES + 2]
    scored = (at for at in top if _NUMBER.fullmatch(rows[at].at(1)) or rows[at].at(1).lower() in ("-", "na", "n/a"))
    first = next(scored, None)
    for at in reversed(range(max(top, default=0) if first is None else first)):
        if _is_header(rows[at], rows[at + 1]):
            return rows[at], at + 1
    if first is None:
        return None, 0
    # A title has no second column. A row between the header and the first score is an entry with a faulty score.
    width = len(rows[first].cells)
    columned = [at for at in top if at < first and len(rows[at].cells) == width and rows[at].at(1)]
    return (rows[columned[0]], columned[0] + 1) if columned else (None, first)


def _is_header(row: _Row, below: _Row) -> bool:
    """Whether a row names a column of scores or E-values, and is no title or comment that only speaks of them."""
    if not any(row.cells[1:]) or any(map(_NUMBER.fullmatch, row.cells)):
        return False
    if not {"sequence", "domain", "evalue"} & set(map(_role, row.cells)):
        return False
    if row.is_comment:
        return len(row.cells) in (len(below.cells), below.width) and any(
            _model_rank(cell) is not None for cell in row.cells
        )
    return len(row.cells) <= below.width or _model_rank(row.cells[0]) is not None


def _words(name: str) -> list[str]:
    """The words of a column's name, in lower case and in the singular."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()
    return [word if word == "domains" else word.removesuffix("s") or word for word in re.findall("[a-z]+", spaced)]


def _model_rank(name: str) -> int | None:
    words = _words(name)
    return min(map(_MODEL.index, words)) if words and all(word in _MODEL for word in words) else None


def _role(name: str) -> str:
    """What a column of this name holds: the score of a "sequence" or a "domain", or an "evalue", and so on."""
    phrase = " ".join(_words(name))
    words = set(phrase.split())
    if re.fullmatch(_EVALUE, phrase):
        return "evalue"
    if phrase == "score type":
        return "score_type"
    if words - _SCORE - _DOMAIN - _SEQUENCE - _QUALIFIERS or (words & _DOMAIN and words & _SEQUENCE):
        return "unclear" if words & _SCORE else "other"
    if words & _DOMAIN:
        return "domain"
    return "sequence" if words & (_SCORE | _SEQUENCE) else "other"


def _has_numbers(entries: list[_Row], column: int) -> bool:
    return any(_NUMBER.fullmatch(row.at(column)) for row in entries)


def _named_columns(header: _Row, entries: list[_Row]) -> _Columns:
    names = header.cells
    roles = [_role(name) for name in names]

    def refuse(cause: str) -> InputError:
        wanted = "call the column of bits for sequences 'score', and any for domains 'domain score'"
        return InputError(f"{header.place}: {cause}; {wanted}")

    def column_of(role: str) -> int | None:
        named = [column for column, each in enumerate(roles) if each == role]
        numeric = [column for column in named if _has_numbers(entries, column)]
        if len(numeric) > 1:
            raise refuse(f"the {role} score may be in {names[numeric[0]][:30]!r} or in {names[numeric[1]][:30]!r}")
        return next(iter(numeric or (named if role == "sequence" else [])), None)

    for column, role in enumerate(roles):
        name = names[column][:30]
        if role == "evalue":
            raise InputError(f"{header.place}: the column {name!r} holds E-values, but thresholds are scores in bits")
        if role == "unclear" and _has_numbers(entries, column):
            raise refuse(f"it is unclear what the column {name!r} is a threshold for")
    if (sequence := column_of("sequence")) is None:
        raise refuse("no column of this header is named as a score for sequences")
    domain = column_of("domain")
    others = [column for column in range(len(names)) if column not in (sequence, domain)]
    ranked = [(rank, column) for column in others if (rank := _model_rank(names[column])) is not None]
    if not others:
        raise refuse("no column of this header is left for the models")
    model = min(ranked)[1] if ranked else next((each for each in others if not _has_numbers(entries, each)), others[0])
    if "score_type" in roles and domain is not None:
        raise refuse(f"both a score_type and {names[domain][:30]!r} say how domains are judged")
    return _Columns(model, sequence, domain, roles.index("score_type") if "score_type" in roles else None)


def _unnamed_columns(entries: list[_Row]) -> _Columns:
    for row in entries:
        if row.at(2).lower() in ("full", "domain"):
            raise InputError(f"{row.place}: a score_type such as {row.at(2)!r} needs the header of KOfam's ko_list")
    return _Columns(0, 1, 2 if _has_numbers(entries, 2) else None)


def _check_width(row: _Row, columns: _Columns, header: _Row | None) -> None:
    """Refuse a row that has a number with no known meaning, or whose cells may have slipped into other columns."""
    used = [column for column in columns if column is not None]
    if header is None:
        if len(row.cells) < 2:
            raise InputError(f"{row.place}: expected a model's name and a score")
        if _NUMBER.fullmatch(row.at(len(used))):
            raise InputError(f"{row.place}: has more than two numbers, so a header must say which are the scores")
    elif len(row.cells) > (width := len(header.cells)):
        ends_in_numbers = all(map(_NUMBER.fullmatch, row.cells[width - 1 : width + 1]))
        if ends_in_numbers or max(used) >= len(used):
            raise InputError(f"{row.place}: has {len(row.cells)} columns, but the header names {width}")
    elif row.width <= columns.sequence and any(row.cells[1:]):
        raise InputError(f"{row.place}: has nothing in the column {header.cells[columns.sequence][:30]!r}")


def _score(text: str, place: str) -> float:
    """A decimal comma is accepted, except before three digits, where it may separate thousands."""
    try:
        score = float(text.replace(",", ".") if re.fullmatch(r"[-+]?\d+,(\d\d?|\d{4,})", text) else text)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InputError(f"{place}: expected a score in bits, such as 25.3, but found {text[:30]!r}")
    if 0 < score < _LEAST_BITS:
        raise InputError(f"{place}: {text[:30]} looks like an E-value, but thresholds are scores in bits")
    return score


def _kofam_cutoff(threshold: str, score_type: str, place: str) -> Cutoff | None:
    if threshold.lower() in _NO_SCORE:
        return None
    if score_type not in ("full", "domain"):
        raise InputError(f"{place}: the score_type must be full or domain, not {score_type[:30]!r}")
    bits = _least_printed_as(_score(threshold, place))
    return Cutoff(bits) if score_type == "full" else Cutoff(-math.inf, bits, bits)


def _least_printed_as(threshold: float) -> float:
    """The lowest score that meets a threshold once it is printed with one decimal, which is how KofamScan sees it."""
    score = np.float32(math.ceil(round(threshold * 10, 6)) / 10 - 0.05)
    return float(score if round(float(score), 1) >= threshold else np.nextafter(score, np.float32(np.inf)))
