"""The domains as tab-separated values, under one header row."""

import csv
import io
from typing import Any

from numpy.typing import NDArray

from biolanes.files.spreadsheets import as_text
from biolanes.protein.output.columns import domain_table
from biolanes.protein.pipeline.tophits import Ranking

_FORMATS = {"evalue": "%.2g", "value": "%.3g", "score": "%.1f", "bias": "%.1f", "accuracy": "%.2f", "p": "%.3f"}
"""Each format is keyed by the last word of a column's name. Columns that --domtblout also has are rounded alike."""


def domains(ranking: Ranking, first: bool, alignments: bool = False) -> bytes:
    """A row for each reported domain, under the header if this is the `first` ranking."""
    if not (first or len(ranking.domains)):
        return b""
    table = domain_table(ranking, alignments)
    text = io.StringIO()
    writer = csv.writer(text, dialect="excel-tab", lineterminator="\n")
    if first:
        writer.writerow(table.keys())
    writer.writerows(zip(*(_cells(name, column) for name, column in table.items()), strict=True))
    return text.getvalue().encode()


def _cells(name: str, column: NDArray[Any]) -> list[Any]:
    values = column.tolist()
    if column.dtype.kind == "T" and name != "strand":  # A bare + or - is no formula.
        return list(map(as_text, values))
    if column.dtype.kind == "f":
        form = _FORMATS.get(name.rpartition("_")[2], "%.15g")
        return [form % value for value in values]
    return values
