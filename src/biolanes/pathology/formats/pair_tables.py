"""The table of pairs, and its CSV and Parquet files."""

from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from biolanes.files.spreadsheets import FORMULA
from biolanes.pathology.formats.columns import to_arrow
from biolanes.pathology.scores.metrics import Agreement

STATUSES = ("matched", "overlap", "missed", "extra")
_TEXTS = (pa.string(), pa.large_string())


def pair_table(agreement: Agreement) -> Any:
    """Lists the pairs in the reference's order, then the missed reference objects, then the extra predictions."""
    missed, extra = (np.flatnonzero(agreement.absent_from(agreement.matches, side)) for side in (0, 1))
    pairs = agreement.pairs
    unmatched = len(missed) + len(extra)
    order = np.argsort(pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1], kind="stable")
    status = np.ones(len(pairs), np.int8)
    status[agreement.matches] = 0
    status = np.concatenate([status[order], np.repeat([2, 3], [len(missed), len(extra)])])
    indices = (
        np.concatenate([pairs[order, 0], missed, np.full(len(extra), -1)]),
        np.concatenate([pairs[order, 1], np.full(len(missed), -1), extra]),
    )
    sides = []
    for objects, rows in zip((agreement.reference, agreement.prediction), indices, strict=True):
        classes = pa.nulls(len(objects), pa.string()) if objects.classes is None else to_arrow(objects.classes)
        x, y = map(to_arrow, objects.centroids().T)
        properties = pa.table(
            {"id": to_arrow(objects.ids), "class": classes, "area": to_arrow(objects.areas), "x": x, "y": y}
        )
        sides.append(properties.take(to_arrow(rows, rows < 0)))
    references, predictions = sides
    absent = np.arange(len(pairs) + unmatched) >= len(pairs)
    return pa.table(
        {
            "reference_id": references["id"],
            "prediction_id": predictions["id"],
            "status": to_arrow(np.array(STATUSES, object)).take(to_arrow(status)),
            "iou": to_arrow(np.pad(agreement.ious[order], (0, unmatched)), absent),
            "intersection_area": to_arrow(np.pad(agreement.intersections[order], (0, unmatched)), absent),
            "reference_area": references["area"],
            "prediction_area": predictions["area"],
            "reference_class": references["class"],
            "prediction_class": predictions["class"],
            "x": pc.coalesce(references["x"], predictions["x"]),
            "y": pc.coalesce(references["y"], predictions["y"]),
        }
    )


def stacked(tables: dict[str, Any], column: str) -> Any:
    """Joins tables, with a first column that names each. Ids become text, since their types may differ."""
    parts = []
    for name, table in tables.items():
        schema = pa.schema(
            field.with_type(pa.string()) if field.name.endswith("_id") else field for field in table.schema
        )
        parts.append(
            table.cast(schema).add_column(0, column, pa.repeat(to_arrow(np.array([name], object))[0], len(table)))
        )
    return pa.concat_tables(parts)


def write_table(stream: BinaryIO, table: Any, name: str) -> None:
    """Writes Parquet or TSV if the file's name says so, and otherwise CSV."""
    if name.lower().endswith((".parquet", ".pq")):
        import pyarrow.parquet

        pyarrow.parquet.write_table(table, stream)
        return
    import pyarrow.csv

    # A spreadsheet would run text that starts like a formula. An apostrophe before it keeps it text.
    shown = [
        pc.replace_substring_regex(column, FORMULA, r"'\1") if column.type in _TEXTS else column
        for column in table.columns
    ]
    options = pyarrow.csv.WriteOptions(delimiter="\t" if name.lower().endswith(".tsv") else ",")
    pyarrow.csv.write_csv(pa.Table.from_arrays(shown, table.column_names), stream, options)
