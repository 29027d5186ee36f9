"""The table that lists a study's patients, with a row for each scan."""

import csv
import io
import os
import re
import unicodedata
import warnings
from typing import NamedTuple

from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, input_name, open_input

_COLUMN = re.compile(r"(patient|scan|day|mask|node)s?|(box|point)(?:e?s)?[ _]?\d*")
_NO_NODES, _ALL_NODES = ("", "0", "no", "false", "none"), ("all", "yes", "true")


class Row(NamedTuple):
    place: str  # for messages
    cells: dict[str, list[str]]  # those that are not empty, by their kind of column

    def text(self, column: str) -> str:
        return self.cells.get(column, [""])[0]

    def numbers(self, column: str) -> list[list[float]]:
        try:
            return [list(map(float, re.findall(r"[^\s,;()\[\]]+", cell))) for cell in self.cells.get(column, [])]
        except ValueError:
            raise InputError(f"{self.place}: {column} must be numbers, not {' '.join(self.cells[column])!r}") from None


class Patient(NamedTuple):
    """The arguments of `assess`."""

    scans: list[str]
    masks: list[str]
    boxes: list[list[float]]
    points: list[list[float]]
    days: list[float] | None
    nodes: list[float] | bool


def read_table(path: FilePath) -> dict[str, list[Row]]:
    """Each patient's rows, in the table's order."""
    name = input_name(path)
    with open_input(path) as stream:
        try:
            lines = io.StringIO(stream.read().decode("utf-8-sig"), newline="").readlines()
        except UnicodeDecodeError:
            raise InputError(f"{name}: is not text in UTF-8; save the table as CSV UTF-8") from None
    try:
        first, separator, kinds = _header(lines, name)
        reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True, strict=True)
        rows = [_row(f"{name}, line {first + reader.line_num}", kinds, cells) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{name}: is not a table: {error}") from None
    patients: dict[str, list[Row]] = {}
    spellings: dict[str, str] = {}
    for row in (row for row in rows if row.cells):
        patient = unicodedata.normalize("NFKC", row.text("patient"))
        if not re.fullmatch(r"\w[\w .,'+-]{0,99}", patient):
            raise InputError(f"{row.place}: a patient needs a name that can be a folder's, not {patient!r}")
        if (earlier := spellings.setdefault(patient.casefold().rstrip("."), patient)) != patient:
            raise InputError(f"{row.place}: it is not clear whether {patient} is the patient {earlier}")
        patients.setdefault(patient, []).append(row)
    if not patients:
        raise InputError(f"{name}: lists no patients")
    return patients


def _header(lines: list[str], name: str) -> tuple[int, str, list[str | None]]:
    """The header's line number, its separator, and the kind of each column."""
    for number, line in enumerate(lines, 1):
        for separator in ",;\t|":
            headings = [
                cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            kinds = [found and (found[1] or found[2]) for found in map(_COLUMN.fullmatch, map(str.lower, headings))]
            if "patient" in kinds and "scan" in kinds:
                if twice := [kind for kind in kinds if kind not in (None, "box", "point") and kinds.count(kind) > 1]:
                    raise InputError(f"{name}, line {number}: there are two columns for {twice[0]}")
                if others := [heading for heading, kind in zip(headings, kinds, strict=True) if heading and not kind]:
                    warnings.warn(f"{name}: these columns are ignored: {', '.join(others)}", InputWarning, stacklevel=4)
                return number, separator, kinds
    raise InputError(f"{name}: has no header with the columns patient and scan")


def _row(place: str, kinds: list[str | None], cells: list[str]) -> Row:
    if any(map(str.strip, cells[len(kinds) :])):
        raise InputError(f"{place}: has more cells than the header; write a box with spaces, or in quotes")
    row = Row(place, {})
    for kind, cell in zip(kinds, map(str.strip, cells), strict=False):
        if kind and cell:
            row.cells.setdefault(kind, []).append(cell)
    return row


def patient_of(rows: list[Row], folder: str) -> Patient:
    """Paths are taken from `folder`, which is the table's."""
    baseline, masked = rows[0], sum("mask" in row.cells for row in rows)
    dated = any("day" in row.cells for row in rows[1:])
    for number, row in enumerate(rows):
        if "scan" not in row.cells:
            raise InputError(f"{row.place}: names no scan")
        if number < masked and "mask" not in row.cells:
            raise InputError(f"{row.place}: has no mask, though a later visit has one")
        if dated and number and "day" not in row.cells:
            raise InputError(f"{row.place}: has no days, though another follow-up has")
        if any(len(day) != 1 for day in row.numbers("day")):
            raise InputError(f"{row.place}: days must be one number, not {row.text('day')!r}")
        for column in ("box", "point", "node"):
            if column in row.cells and row.cells[column] != baseline.cells.get(column):
                raise InputError(f"{row.place}: a {column} belongs in the patient's first row, which is the baseline")
    node = baseline.text("node").lower()
    return Patient(
        [os.path.join(folder, row.text("scan")) for row in rows],
        [os.path.join(folder, row.text("mask")) for row in rows[:masked]],
        baseline.numbers("box"),
        baseline.numbers("point"),
        [(row.numbers("day") or [[0.0]])[0][0] for row in rows] if dated else None,
        node in _ALL_NODES if node in _ALL_NODES + _NO_NODES else baseline.numbers("node")[0],
    )
