"""Outlines from Arrow columns, whichever file held them: a geometry in each row, or a vertex in each."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.pathology.formats.kernels import parsing, well_known
from biolanes.pathology.formats.kernels.words import ANNOTATION, CELL, DETECTION
from biolanes.pathology.formats.source import FAULT_MESSAGES, Batch, empty_rings, padded
from biolanes.pathology.geometry.kernels.layout import Rings
from biolanes.pathology.geometry.segmentation import Coded, Field
from biolanes.pathology.geometry.shapes import OutlineError, simple_rings, used_part

# The names that columns go by, in lower case and in order of preference
GEOMETRY = ("geometry", "wkt", "geom", "wkb", "polygon", "wkb_geometry", "boundary", "shape")
IDS = ("entityid", "cell_id", "object_id", "id", "label", "__index_level_0__")
CLASSES = ("classification", "class", "class_name", "cell_type", "group")
OBJECT_TYPES = ("object_type",)
DEPTHS = ("zindex",)

OBJECT_TYPE_FLAGS = {
    "cell": CELL,
    "detection": DETECTION,
    "annotation": ANNOTATION,
    "tile": ANNOTATION,
    "tmacore": ANNOTATION,
}


@lru_cache(1024)
def _normalised(name: Any) -> str:
    return re.sub(r"(?<=[a-z])[ _-](?=[a-z])", "", str(name).strip().lower())


def find(names: Iterable[str], wanted: Sequence[str]) -> str | None:
    """Finds the column with the first of the wanted names, ignoring letter case and separators between words."""
    by_key = {_normalised(name): name for name in reversed(list(names))}
    return next((by_key[key] for key in map(_normalised, wanted) if key in by_key), None)


def among(names: Sequence[str], *choices: Sequence[str]) -> list[str]:
    """Returns the columns that `find` finds for each list of names, without repeats."""
    return list(dict.fromkeys(name for wanted in choices if (name := find(names, wanted))))


def buffer(array: Any, number: int, dtype: Any, count: int) -> NDArray[Any]:
    """Views one of an Arrow array's buffers. `to_numpy` would import pandas, which takes longer than most files do."""
    return np.frombuffer(array.buffers()[number] or bytes(8), dtype)[array.offset : array.offset + count]


def to_arrow(values: NDArray[Any], absent: NDArray[np.bool_] | None = None) -> Any:
    """Makes an Arrow array of numbers or strings. `pyarrow.array` would import pandas too."""
    valid = None if absent is None else pa.py_buffer(np.packbits(~absent, bitorder="little"))
    if values.dtype != object:
        content = pa.py_buffer(np.ascontiguousarray(values))
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, content])
    texts = [text.encode(errors="replace") for text in values.tolist()]
    parts = ragged.offsets(list(map(len, texts))), b"".join(texts)
    return pa.Array.from_buffers(pa.large_string(), len(texts), [valid, *map(pa.py_buffer, parts)]).cast(pa.string())


def stacked(parts: list[Any]) -> Any:
    """Joins tables or record batches into one table."""
    return pa.concat_tables(part if isinstance(part, pa.Table) else pa.Table.from_batches([part]) for part in parts)


def _offsets(array: Any) -> NDArray[np.int64]:
    large = str(array.type).startswith("large")
    return buffer(array, 1, np.int64 if large else np.int32, len(array) + 1).astype(np.int64)


def contiguous(column: Any) -> Any:
    """Returns a column as one plain array, without chunks, an extension type or a dictionary."""
    array = column
    if isinstance(column, pa.ChunkedArray):
        chunks = column.chunks or [pa.nulls(0, column.type)]
        array = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array


def numbers(column: Any) -> NDArray[np.float64]:
    """Converts a column to floats, with NaN for what is missing or is not a number."""
    array = contiguous(column)
    try:
        array = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
    except pa.ArrowException:
        return np.array([_number(value) for value in array.to_pylist()])
    return buffer(array.fill_null(np.nan) if array.null_count else array, 1, np.float64, len(array))


def _number(value: Any) -> float:
    try:
        return float(value.replace(",", "."))  # a table that is not separated by commas may have decimal ones
    except (ValueError, AttributeError):
        return np.nan


def _is_nested(array: Any) -> bool:
    return pa.types.is_list(array.type) or pa.types.is_large_list(array.type)


def _bytes_of(array: Any) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Returns the data of an array of strings or of bytes, and the offsets of its rows."""
    array = array.cast(pa.large_binary()) if str(array.type).endswith("_view") else array
    offsets = _offsets(array)
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def digests(column: Any) -> NDArray[np.uint64]:
    """Hashes each row's geometry."""
    array = contiguous(column)
    if "string" in str(array.type) or "binary" in str(array.type):
        data, offsets = _bytes_of(array)
    else:
        rings = geometry_rings(array)
        data = np.column_stack([rings.x, rings.y]).view(np.uint8).ravel()
        offsets = 16 * rings.ring_starts[rings.object_starts]
    out = np.empty(len(array), np.uint64)
    well_known.digest(len(out), data, offsets, out)
    return out


def geometry_rings(column: Any, encoding: str = "") -> Rings:
    """Parses a column of WKB, of WKT or of GeoArrow's nested lists."""
    array = contiguous(column)
    if _is_nested(array):
        return _nested_rings(array, encoding)
    is_text = "string" in str(array.type)
    if not is_text and "binary" not in str(array.type):  # GeoArrow's points, or nothing but nulls
        return _without_rings(len(array))
    data, offsets = _bytes_of(array)
    return parsed_rings(well_known.Values(data, offsets[:-1], offsets[1:]), is_text)


def parsed_rings(values: well_known.Values, is_text: bool) -> Rings:
    """Parses WKT or WKB."""
    rows = len(values.starts)
    rings = empty_rings(len(values.data) // (3 if is_text else 16), rows)
    state = np.zeros(1, parsing.State)
    if is_text:
        well_known.parse_text(rows, values._replace(data=padded(values.data.data)), rings, state)
    else:
        well_known.parse_binary(rows, values, rings, state)
    if fault := state["fault"].item():
        raise OutlineError(state["objects"].item(), FAULT_MESSAGES[fault])
    return used_part(rings, rows)


def _without_rings(objects: int) -> Rings:
    return simple_rings([], [], [0])._replace(object_starts=np.zeros(objects + 1, np.int64))


def _nested_rings(array: Any, encoding: str) -> Rings:
    """Reads GeoArrow's polygons or multipolygons. The first ring of each polygon is its shell."""
    count = len(array)
    levels = []
    while _is_nested(array):
        offsets = _offsets(array)
        levels.append(offsets - offsets[0])
        array = array.values[offsets[0] : offsets[-1]]
    if len(levels) < 2 or "line" in encoding:
        return _without_rings(count)
    if pa.types.is_struct(array.type):
        x = numbers(array.field(0))
        y = numbers(array.field(1))
    else:
        x, y = numbers(array.flatten()).reshape(len(array), -1).T[:2].copy()
    holes = np.ones(len(levels[-1]), bool)
    holes[levels[-2]] = False
    return Rings(x, y, levels[-1], holes[:-1], levels[1][levels[0]] if len(levels) == 3 else levels[0])


def numbers_in_strings(column: Any, separator: str) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Parses strings such as "[1:2:3]". Returns all their numbers, and the offset of each string's first."""
    import pyarrow.compute as pc

    # The space after each row keeps its last number apart from the next row's first.
    data, offsets = _bytes_of(pc.binary_replace_slice(contiguous(column), 2**31 - 1, 2**31 - 1, " "))
    text = padded(data.data)
    values = np.empty(len(text))
    starts = np.zeros(len(offsets), np.int64)
    parsing.parse_list(len(offsets) - 1, text, offsets, ord(separator), values, starts)
    return values[: starts[-1]], starts


def object_flags(column: Any) -> NDArray[np.uint8]:
    """Converts a column of QuPath's object types to flags."""
    coded = contiguous(column).cast(pa.string()).dictionary_encode(null_encoding="encode")
    table = np.array([OBJECT_TYPE_FLAGS.get(str(value).lower(), 0) for value in coded.dictionary.to_pylist()], np.uint8)
    return table[buffer(coded.indices, 1, np.int32, len(coded))]


def class_name(value: Any) -> Any:
    """Extracts a class's name. QuPath's classification reaches a table as a record, or as the JSON of one."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        names = value.get("names")
        return value.get("name") if names is None else ": ".join(names)
    return value


def names_in(table: Any, field: Field) -> Any:
    """Returns the ids or the classes of a table's rows, or None if no column has them."""
    if (name := find(table.column_names, IDS if field == "ids" else CLASSES)) is None:
        return None
    column = table[table.column_names.index(name)]
    if field == "ids":
        return column.to_pylist()
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        return map(class_name, column.to_pylist())
    coded = contiguous(column).dictionary_encode(null_encoding="encode")
    return Coded(list(map(class_name, coded.dictionary.to_pylist())), buffer(coded.indices, 1, np.int32, len(coded)))


def names_of_batches(batches: list[Any], field: Field) -> Any:
    return names_in(stacked(batches), field) if batches else None


def geometry_batch(rows: Any, geometry: str, encoding: str, fraction: float | None, names: Any = None) -> Batch:
    kinds = find(rows.column_names, OBJECT_TYPES)
    return Batch(
        geometry_rings(rows[geometry], encoding), names, object_flags(rows[kinds]) if kinds else None, fraction
    )
