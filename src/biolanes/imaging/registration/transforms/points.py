"""Tables of points. The headings say which axes the coordinates have, and every other column is carried along."""

import csv
import io
import math
import os
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files import FilePath, input_name, kinds
from biolanes.files.reading import read_whole, refuse_zeros
from biolanes.files.spreadsheets import as_text
from biolanes.files.writing import open_output

SUFFIXES = (".csv", ".tsv", ".txt")
MOST_BYTES = 1 << 28
_LATEST_HEADER = 50  # lines
_TO_RAS = {"xyz": (-1, -1, 1), "lps": (-1, -1, 1), "ras": (1, 1, 1), "xy": (-1, -1)}  # x, y and z are ITK's, so LPS
_HEADING = re.compile(r"(?i)\W*([a-z])(?:[\W_]+mm)?\W*")
_SLICER_SYSTEM = re.compile(r"(?i)\W*CoordinateSystem\s*=\s*(RAS|IJK|0|2)\b")  # of fiducials that are not in LPS
_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")


class Points(NamedTuple):
    """A table of points. `ras` has them as `[n, 3]`, in millimetres, and the rest keeps the table's form."""

    ras: NDArray[np.float64]
    headings: list[str]
    rows: list[list[str]]
    columns: list[int]  # of the coordinates
    axes: str
    separator: str

    def write(self, path: FilePath) -> None:
        """Write the table, with `ras` in place of its coordinates. A .csv or .tsv name sets the separator."""
        ending = os.path.splitext(os.fspath(path))[1].lower()
        separator = {".tsv": "\t", ".csv": ";" if self.separator == ";" else ","}.get(ending, self.separator)
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        writer.writerow(map(as_text, self.headings))
        for row, point in zip(self.rows, self.ras[:, : len(self.axes)] * _TO_RAS[self.axes], strict=True):
            cells = [cell if _NUMBER.fullmatch(cell) else as_text(cell) for cell in row]
            for column, value in zip(self.columns, point.tolist(), strict=True):
                cells[column] = f"{value:z.6f}"
            writer.writerow(cells)
        with open_output(path, kinds.TABLE) as stream:
            stream.write(text.getvalue().encode())


def names_a_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(SUFFIXES)


def read_points(path: FilePath) -> Points:
    name = input_name(path)
    content = read_whole(path, MOST_BYTES, "a table of points")
    try:
        lines = io.StringIO(content.decode("utf-8-sig"), newline="").readlines()
        refuse_zeros(name, content)
        first, table = _header(name, lines)
        reader = csv.reader(lines[first:], delimiter=table.separator, skipinitialspace=True, strict=True)
        points = []
        for cells in reader:
            if "".join(cells).strip() and cells != table.headings:  # tables that were joined repeat their header
                points.append(_point(f"{name}, line {first + reader.line_num}", cells, table))
                table.rows.append(cells)
    except UnicodeDecodeError:
        raise InputError(f"{name}: is not text in UTF-8; save the table as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{name}: is not a table: {error}") from None
    if not points:
        raise InputError(f"{name}: has no points")
    ras = np.zeros((len(points), 3))
    ras[:, : len(table.axes)] = np.multiply(points, _TO_RAS[table.axes])
    return table._replace(ras=ras)


def _header(name: str, lines: list[str]) -> tuple[int, Points]:
    """The header's line number, and an empty table of its form."""
    for number, line in enumerate(lines[:_LATEST_HEADER], 1):
        for separator in ",;\t| ":
            headings = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            letters = [found[1].lower() if (found := _HEADING.fullmatch(cell)) else None for cell in headings]
            named = [axes for axes in _TO_RAS if set(axes) <= set(letters) and not (axes == "xy" and "z" in letters)]
            if len(named) > 1 or any(letters.count(letter) > 1 for axes in named for letter in axes):
                raise InputError(f"{name}, line {number}: has more than one set of coordinates")
            if named:
                if "x" in named[0]:
                    _require_lps(name, lines[:number])
                columns = [letters.index(letter) for letter in named[0]]
                return number, Points(np.zeros((0, 3)), headings, [], columns, named[0], separator)
    raise InputError(f"{name}: needs a header that names the columns x, y, z or l, p, s (both LPS), or r, a, s")


def _require_lps(name: str, titles: list[str]) -> None:
    """3D Slicer's lists of fiducials call their columns x, y and z in any coordinate system, and name that above."""
    for number, line in enumerate(titles, 1):
        if system := _SLICER_SYSTEM.match(line):
            raise InputError(
                f"{name}, line {number}: its coordinate system is {system[1]}, but columns named x, y, z are LPS. "
                "If they are RAS, name them r, a, s"
            )


def _point(place: str, cells: list[str], table: Points) -> list[float]:
    if len(cells) <= max(table.columns) or "".join(cells[len(table.headings) :]).strip():
        raise InputError(f"{place}: has {len(cells)} cells, but the header has {len(table.headings)}")
    point = []
    for column in table.columns:
        if re.fullmatch(r"\s*-?[1-9]\d{0,2},\d{3}\s*", cells[column]) and table.separator != ";":
            raise InputError(
                f"{place}: {cells[column]} may have a decimal comma or mark thousands; write it with a point"
            )
        text = cells[column].replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
            raise InputError(f"{place}: {table.headings[column].strip()} must be a number, not {cells[column][:40]!r}")
        point.append(float(text))
    return point
