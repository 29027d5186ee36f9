"""The tables of pairs and of scores, and their CSV and Parquet files."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from biolanes.files.spreadsheets import FORMULA
from biolanes.pathology.formats.columns import to_arrow
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.scores.agreement import Agreement
from biolanes.pathology.scores.formulas import Columns, flat_names

STATUSES = ("matched", "overlap", "missed", "extra")
_TEXTS = (pa.string(), pa.large_string())


def _properties(objects: Segmentation) -> Any:
    """Tabulates each object's id, class, area and position, and the patch that it lies in."""
    classes = objects.classes
    centroids = objects.centroids()
    mask = objects.mask
    patches = np.zeros(len(objects), np.int64) if mask is None or mask.patches is None else mask.patches
    properties = {
        "id": to_arrow(objects.ids),
        "class": pa.nulls(len(objects), pa.string()) if classes is None else to_arrow(classes),
        "area": to_arrow(objects.areas, np.full(len(objects), objects.are_points)),
        "x": to_arrow(centroids[:, 0]),
        "y": to_arrow(centroids[:, 1] - patches * (mask.plane_rows if mask else 0)),
        "z": to_arrow(centroids[:, 2]) if objects.is_volume else pa.nulls(len(objects), pa.float64()),
        "patch": to_arrow(patches),
    }
    return pa.table(properties)


def pair_table(agreement: Agreement, images: Sequence[str] = ()) -> Any:
    """Lists the pairs in the reference's order, then the missed reference objects, then the extra predictions.

    With the names of `images`, it is a part of a study's table, with a first column that says which each row is of.
    """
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
    references, predictions = (
        _properties(objects).take(to_arrow(rows, rows < 0))
        for objects, rows in zip(agreement.sides, indices, strict=True)
    )
    absent = (np.arange(len(pairs) + unmatched) >= len(pairs)) | agreement.has_points
    axes = "xyz" if agreement.reference.is_volume else "xy"
    table = pa.table(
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
            **{axis: pc.coalesce(references[axis], predictions[axis]) for axis in axes},
        }
    )
    if not images:
        return table
    patches = pc.coalesce(references["patch"], predictions["patch"])
    named = _with_text_ids(table).add_column(0, "image", to_arrow(np.array(images, object)).take(patches))
    return named.take(pc.sort_indices(patches)) if len(images) > 1 else named


def _with_text_ids(table: Any) -> Any:
    """Ids become text where tables are joined, since their types may differ."""
    fields = (field.with_type(pa.string()) if field.name.endswith("_id") else field for field in table.schema)
    return table.cast(pa.schema(fields))


def labelled(table: Any, column: str, name: str) -> Any:
    """Adds a first column that has one name throughout."""
    return _with_text_ids(table).add_column(0, column, pa.repeat(to_arrow(np.array([name], object))[0], len(table)))


def score_table(labels: dict[str, list[str]], columns: Columns) -> Any:
    """Tabulates each score that is one number, after some columns of text."""
    scores = {name: to_arrow(columns[key], np.isnan(columns[key])) for name, key in flat_names(columns).items()}
    return pa.table({name: to_arrow(np.array(texts, object)) for name, texts in labels.items()} | scores)


def stacked(tables: Sequence[Any]) -> Any:
    return pa.concat_tables(tables, promote_options="permissive")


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
