"""The table that lists a study's patients, with a row for each scan."""

import csv
import io
import re
import unicodedata
import warnings
from collections import Counter
from typing import NamedTuple

from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, input_name
from biolanes.files.reading import open_input, refuse_zeros
from biolanes.files.spreadsheets import as_path
from biolanes.imaging.options import numbers

MOST_BYTES = 16 << 20
MOST_LINES = 200_000
LONGEST_LINE = 20_000
_LATEST_HEADER = 100  # the header must be among this many lines
_COLUMN = re.compile(
    r"(patient|scan|day|mask|node|non[ _-]?target|progression)(?:s|(?<=patient)[ _]?id)?|(box|point)(?:e?s)?[ _]?\d*"
)
_FOLDER_NAME = re.compile(r'\w[^\x00-\x1f\x7f-\x9f/\\:*?"<>|]*')
_DECIMAL_COMMA = re.compile(r"-?\d+,(?!\d{3}$)\d+")  # before three digits, it may as well mark thousands
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-")  # as R, pandas, spreadsheets and people leave a cell empty
_NEEDED = ["patient", "scan"]
_NO = ("", "0", "no", "false", "none")
_ALL = ("all", "yes", "true")


class Row(NamedTuple):
    """One line of the table."""

    place: str  # the file and the line, for messages
    cells: dict[str, list[str]]  # those that are not empty, by their kind of column
    box_columns: list[int]  # for each of its boxes, which of the columns for boxes it is in, from 1

    def text(self, column: str) -> str:
        return self.cells.get(column, [""])[0]

    def numbers(self, column: str) -> list[list[float]]:
        """The numbers in each cell of that kind of column."""
        cells = self.cells.get(column, [])
        try:
            return [
                numbers(cell.replace(",", ".") if column == "day" and _DECIMAL_COMMA.fullmatch(cell) else cell)
                for cell in cells
            ]
        except ValueError:
            raise InputError(f"{self.place}: {column} must be numbers, not {' '.join(self.cells[column])!r}") from None


class Patient(NamedTuple):
    """The arguments of `assess`."""

    scans: list[str]
    masks: list[str | None]
    boxes: list[list[float]]
    points: list[list[float]]
    days: list[float] | None
    nodes: list[float] | bool
    non_targets: list[float] | bool
    followup_boxes: dict[tuple[int, int], list[float]]
    progression: dict[int, bool]


def read_table(path: FilePath) -> dict[str, list[Row]]:
    """Each patient's rows, in the table's order."""
    name = input_name(path)
    lines = _lines(path, name)
    try:
        first, separator, kinds = _header(lines, name)
        reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True, strict=True)
        rows = [_row(f"{name}, line {first + reader.line_num}", kinds, cells) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{name}: is not a table: {error}") from None
    patients: dict[str, list[Row]] = {}
    spellings: dict[str, str] = {}
    # Tables that were joined repeat their header.
    for row in (row for row in rows if row.cells and [_kind(row.text(kind)) for kind in _NEEDED] != _NEEDED):
        patient = unicodedata.normalize("NFKC", row.text("patient"))
        if not _FOLDER_NAME.fullmatch(patient) or len(patient.encode()) > 255:
            raise InputError(f"{row.place}: a patient needs a name that can be a folder's, not {patient[:100]!r}")
        if (earlier := spellings.setdefault(patient.casefold().rstrip("."), patient)) != patient:
            raise InputError(f"{row.place}: it is not clear whether {patient} is the patient {earlier}")
        patients.setdefault(patient, []).append(row)
    if not patients:
        raise InputError(f"{name}: lists no patients")
    return patients


def _lines(path: FilePath, name: str) -> list[str]:
    with open_input(path) as stream:
        content = stream.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES or max(map(content.count, b"\r\n")) > MOST_LINES:
        raise InputError(f"{name}: a study's table may have {MOST_BYTES >> 20} MB and {MOST_LINES:,} lines at most")
    try:
        lines = io.StringIO(content.decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError:
        raise InputError(f"{name}: is not text in UTF-8; save the table as CSV UTF-8") from None
    refuse_zeros(name, content)
    for number, line in enumerate(lines, 1):
        if len(line) > LONGEST_LINE:
            raise InputError(f"{name}, line {number}: has more than {LONGEST_LINE:,} characters")
    return lines


def _kind(heading: str) -> str | None:
    """The kind of column that a heading names, or None if it names none."""
    found = _COLUMN.fullmatch(heading.lower())
    return found and re.sub("non.?t", "non-t", found[1] or found[2])


def _header(lines: list[str], name: str) -> tuple[int, str, list[str | None]]:
    """The header's line number, its separator, and the kind of each column."""
    for number, line in enumerate(lines[:_LATEST_HEADER], 1):
        for separator in ",;\t|":
            headings = [
                cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            kinds = list(map(_kind, headings))
            if set(_NEEDED) <= set(kinds):
                if twice := [
                    kind for kind, n in Counter(kinds).items() if kind not in (None, "box", "point") and n > 1
                ]:
                    raise InputError(f"{name}, line {number}: there are two columns for {twice[0]}")
                if others := [heading for heading, kind in zip(headings, kinds, strict=True) if heading and not kind]:
                    warnings.warn(f"{name}: these columns are ignored: {', '.join(others)}", InputWarning, stacklevel=4)
                return number, separator, kinds
    raise InputError(f"{name}: has no header with the columns patient and scan")


def _row(place: str, kinds: list[str | None], cells: list[str]) -> Row:
    if any(map(str.strip, cells[len(kinds) :])):
        raise InputError(f"{place}: has more cells than the header; write a box with spaces, or in quotes")
    row = Row(place, {}, [])
    for number, (kind, cell) in enumerate(zip(kinds, map(str.strip, cells), strict=False), 1):
        if kind and (cell if kind in _NEEDED else cell.lower() not in _MISSING):
            row.cells.setdefault(kind, []).append(cell)
            if kind == "box":
                row.box_columns.append(kinds[:number].count("box"))
    return row


def patient_of(rows: list[Row], folder: str) -> Patient:
    """Checks one patient's rows, and turns them into arguments. Relative paths start at `folder`."""
    baseline = rows[0]
    masked = max((number for number, row in enumerate(rows, 1) if "mask" in row.cells), default=0)
    dated = any("day" in row.cells for row in rows[1:])
    for number, row in enumerate(rows):
        if "scan" not in row.cells:
            raise InputError(f"{row.place}: names no scan")
        if dated and number and "day" not in row.cells:
            raise InputError(f"{row.place}: has no days, though another follow-up has")
        if any(len(day) != 1 for day in row.numbers("day")):
            raise InputError(f"{row.place}: days must be one number, not {row.text('day')!r}")
        for column in ("point", "node", "non-target"):
            if column in row.cells and row.cells[column] != baseline.cells.get(column):
                raise InputError(f"{row.place}: a {column} belongs in the patient's first row, which is the baseline")
    return Patient(
        [as_path(folder, row.text("scan")) for row in rows],
        [as_path(folder, row.text("mask")) if "mask" in row.cells else None for row in rows[:masked]],
        baseline.numbers("box"),
        baseline.numbers("point"),
        [(row.numbers("day") or [[0.0]])[0][0] for row in rows] if dated else None,
        _labels(baseline, "node"),
        _labels(baseline, "non-target"),
        _followup_boxes(rows),
        {visit: _yes_or_no(row) for visit, row in enumerate(rows) if visit and "progression" in row.cells},
    )


def _labels(row: Row, column: str) -> list[float] | bool:
    text = row.text(column).lower()
    return text in _ALL if text in _ALL + _NO else row.numbers(column)[0]


def _yes_or_no(row: Row) -> bool:
    text = row.text("progression").lower()
    if text not in ("yes", "true", "1", *_NO):
        raise InputError(f"{row.place}: progression must be yes or no, not {row.text('progression')!r}")
    return text not in _NO


def _followup_boxes(rows: list[Row]) -> dict[tuple[int, int], list[float]]:
    """A box is for the lesion that has its column in the first row, or else for the label that is the column's number.

    A copy of the baseline's box, as filling a column down leaves, says nothing about the follow-up.
    """
    first = dict(zip(rows[0].box_columns, rows[0].numbers("box"), strict=True))
    return {
        (visit, list(first).index(column) + 1 if column in first else column): box
        for visit, row in enumerate(rows[1:], 1)
        for column, box in zip(row.box_columns, row.numbers("box"), strict=True)
        if box != first.get(column)
    }


def paths_in(rows: list[Row], folder: str) -> list[str]:
    """Every scan and mask that the rows name, whatever else is wrong with them."""
    return [as_path(folder, cell) for row in rows for column in ("scan", "mask") for cell in row.cells.get(column, [])]
