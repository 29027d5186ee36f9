"""A manifest: a table with a row for each image of a study, which names its files or its group."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from biolanes import InputError
from biolanes.files import FilePath
from biolanes.files.spreadsheets import as_path
from biolanes.pathology.formats.arrays import decoding
from biolanes.pathology.options import rows_of, text_of
from biolanes.pathology.studies import pairing

NAMES = ("image", "name", "image_id", "id")
REFERENCES = ("reference", "truth", "ground_truth", "gt")
GROUPS = ("group", "tissue", "site")
PATIENTS = ("patient", "patient_id", "case", "subject")

_PREDICTION = re.compile(r"pred(iction)?(?!_classes$)(_.+)?")


def _normalised(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def _keys(name: str, stem: str) -> tuple[str, ...]:
    """Returns ever looser forms of an image's name. The last allows for a spreadsheet, which turns 007 into 7."""
    key = pairing.image_key(stem)
    return name.casefold(), stem.casefold(), key, key.lstrip("0") or "0" if key.isdecimal() else key


class Manifest(NamedTuple):
    """The columns of a manifest, by their headings in lower case."""

    path: str
    columns: dict[str, list[str]]

    def column(self, headings: Sequence[str]) -> list[str] | None:
        """Returns the first of these columns that there is."""
        return next((self.columns[key] for key in map(_normalised, headings) if key in self.columns), None)

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def models(self) -> list[str]:
        """The headings of the columns of predictions."""
        return list(filter(_PREDICTION.fullmatch, self.columns))

    def paths(self, headings: Sequence[str], folder: FilePath | None = None) -> list[str | None]:
        """Returns a column's paths, which start from the folder or else from the manifest's. An empty cell has None."""
        start = os.path.dirname(self.path) if folder is None else folder
        return [as_path(start, cell) if cell else None for cell in self.column(headings) or [""] * self.rows]

    def labels(self, headings: Sequence[str]) -> list[str] | None:
        """Returns a column of groups or patients. Those that differ only in letter case get the first's spelling."""
        spellings: dict[str, str] = {}
        column = self.column(headings)
        return column and [spellings.setdefault(cell.casefold(), cell) for cell in column]

    def rows_for(self, images: list[str]) -> list[int]:
        """Finds each image's row: by its name if the manifest has no paths, and otherwise by its place."""
        names = self.column(NAMES)
        if names is None or self.column(REFERENCES):
            if self.rows != len(images):
                raise InputError(f"{self.path} has {self.rows:,} rows, but there are {len(images):,} images")
            return list(range(self.rows))
        rows_by_key = defaultdict(list)
        for row, name in enumerate(names):
            for key in enumerate(_keys(name, pairing.stem(name))):
                rows_by_key[key].append(row)
        found = []
        for image in images:
            rows = next(filter(None, map(rows_by_key.get, enumerate(_keys(image, image)))), None)
            if rows is None:
                raise InputError(f"{self.path} has no row for the image {image}")
            if len(rows) > 1 and any(len({column[row] for row in rows}) > 1 for column in self.columns.values()):
                raise InputError(f"{self.path} has {len(rows)} different rows for the image {image}")
            found.append(rows[0])
        return found


def read_manifest(source: FilePath | Manifest, group_by: str | None = None) -> Manifest:
    """Reads a table, or an npy array that has each patch's group, as PanNuke's types.npy does."""
    if isinstance(source, Manifest):
        return source
    path = os.fspath(source)
    if path.lower().endswith(".npy"):
        with decoding(path):
            return Manifest(path, {"group": np.load(path).astype(str).ravel().tolist()})
    try:
        rows = rows_of(text_of(path))
    except csv.Error as error:
        raise InputError(f"{path}: it is not a table ({error})") from error
    known = {*NAMES, *REFERENCES, *GROUPS, *PATIENTS, _normalised(group_by or "group")}
    start = next((number for number, row in enumerate(rows) if known & set(map(_normalised, row))), len(rows))
    if start + 1 >= len(rows):
        raise InputError(
            f"{path}: a manifest needs a header with columns such as reference, prediction, image, group or patient, "
            "and a row for each image"
        )
    headings = list(map(_normalised, rows[start]))
    if len(set(filter(None, headings))) < len(list(filter(None, headings))):
        raise InputError(f"{path}: two of its columns have the same heading")
    body = rows[start + 1 :]
    if long := next((row for row in body if any(row[len(headings) :])), None):
        raise InputError(f"{path}: the row that starts with {long[0]!r} has more fields than the header")
    columns = {heading: [row[at] if at < len(row) else "" for row in body] for at, heading in enumerate(headings)}
    return Manifest(path, columns)
