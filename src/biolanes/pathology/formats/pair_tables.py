"""The table of pairs, and its CSV and Parquet files."""

from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from biolanes.files.spreadsheets import FORMULA
from biolanes.pathology.formats.columns import wrapped
from biolanes.pathology.scores.metrics import Agreement

STATUSES = ("matched", "overlap", "missed", "extra")
_TEXTS = (pa.string(), pa.large_string())


def pair_table(agreement: Agreement) -> Any:
    """The pairs in the reference's order, then the reference objects with no match, then the predictions with none."""
    missed, extra = (np.flatnonzero(agreement.outside(agreement.matches, side)) for side in (0, 1))
    pairs = agreement.pairs
    alone = len(missed) + len(extra)
    order = np.argsort(pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1], kind="stable")
    status = np.ones(len(pairs), np.int8)
    status[agreement.matches] = 0
    status = np.concatenate([status[order], np.repeat([2, 3], [len(missed), len(extra)])])
    places = (
        np.concatenate([pairs[order, 0], missed, np.full(len(extra), -1)]),
        np.concatenate([pairs[order, 1], np.full(len(missed), -1), extra]),
    )
    sides = []
    for objects, place in zip((agreement.reference, agreement.prediction), places, strict=True):
        classes = pa.nulls(len(objects), pa.string()) if objects.classes is None else wrapped(objects.classes)
        x, y = map(wrapped, objects.centroids().T)
        own = pa.table({"id": wrapped(objects.ids), "class": classes, "area": wrapped(objects.areas), "x": x, "y": y})
        sides.append(own.take(wrapped(place, place < 0)))
    ours, theirs = sides
    absent = np.arange(len(pairs) + alone) >= len(pairs)
    return pa.table(
        {
            "reference_id": ours["id"],
            "prediction_id": theirs["id"],
            "status": wrapped(np.array(STATUSES, object)).take(wrapped(status)),
            "iou": wrapped(np.pad(agreement.ious[order], (0, alone)), absent),
            "intersection_area": wrapped(np.pad(agreement.shared[order], (0, alone)), absent),
            "reference_area": ours["area"],
            "prediction_area": theirs["area"],
            "reference_class": ours["class"],
            "prediction_class": theirs["class"],
            "x": pc.coalesce(ours["x"], theirs["x"]),
            "y": pc.coalesce(ours["y"], theirs["y"]),
        }
    )


def stacked(tables: dict[str, Any], column: str) -> Any:
    """Several tables as one, with a first column that names each. Ids become text, since formats may differ."""
    parts = []
    for name, table in tables.items():
        schema = pa.schema(
            field.with_type(pa.string()) if field.name.endswith("_id") else field for field in table.schema
        )
        parts.append(
            table.cast(schema).add_column(0, column, pa.repeat(wrapped(np.array([name], object))[0], len(table)))
        )
    return pa.concat_tables(parts)


def write_table(stream: BinaryIO, table: Any, name: str) -> None:
    """Parquet if the file's name says so, and otherwise CSV or TSV."""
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
