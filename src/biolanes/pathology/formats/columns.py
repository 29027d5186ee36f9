"""Outlines from Arrow columns, whichever file held them: a geometry in each row, or a vertex in each."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.choices import ask
from biolanes.pathology.formats.source import FAULTS, Batch, Source, blank_rings
from biolanes.pathology.kernels import text as tx
from biolanes.pathology.kernels import well_known
from biolanes.pathology.kernels.json_records import CELL, DETECTION, REGION
from biolanes.pathology.kernels.layout import Rings
from biolanes.pathology.shapes import OutlineError, filled_part, simple_rings, starts_of

# The names that columns go by, in lower case and in order of preference
GEOMETRY = ("geometry", "wkt", "geom", "wkb", "polygon", "wkb_geometry", "boundary", "shape")
IDS = ("entityid", "cell_id", "object_id", "id", "label", "__index_level_0__")
CLASSES = ("classification", "class", "class_name", "cell_type", "group")
OBJECT_TYPES = ("object_type",)
VERTEX_FORMATS = {
    ("vertex_x", "vertex_y"): "Xenium table",
    ("x_global_px", "y_global_px"): "CosMx table (global pixels)",
    ("x", "y"): "table of vertices",
}
VERTEX_KEYS = (("fov",), ("cell_id", "object_id", "id", "label", "label_id"), ("label_id",))
"""CosMx numbers cells within each field of view, and Xenium gives each nucleus of a cell its own label."""

OBJECTS_PER_BATCH = 1 << 13
TRAITS = {"cell": CELL, "detection": DETECTION, "annotation": REGION, "tile": REGION, "tmacore": REGION}


def _plain(name: Any) -> str:
    return re.sub(r"(?<=[a-z])[ _-](?=[a-z])", "", str(name).strip().lower())


def find(names: Iterable[str], wanted: Sequence[str]) -> str | None:
    """The column that has one of the wanted names, in any letter case and with anything between its words."""
    by_key = {_plain(name): name for name in reversed(list(names))}
    return next((by_key[key] for key in map(_plain, wanted) if key in by_key), None)


def among(names: Sequence[str], *choices: Sequence[str]) -> list[str]:
    """What `find` finds for each of the choices."""
    return list(dict.fromkeys(name for wanted in choices if (name := find(names, wanted))))


def _buffer(array: Any, number: int, dtype: Any, count: int) -> NDArray[Any]:
    """Part of an array's memory. `to_numpy` would import pandas, which takes longer than many files do."""
    return np.frombuffer(array.buffers()[number] or bytes(8), dtype)[array.offset : array.offset + count]


def _offsets(array: Any) -> NDArray[np.int64]:
    large = str(array.type).startswith("large")
    return _buffer(array, 1, np.int64 if large else np.int32, len(array) + 1).astype(np.int64)


def contiguous(column: Any) -> Any:
    """One plain array, without an extension type or a dictionary."""
    array = column
    if isinstance(column, pa.ChunkedArray):
        array = column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type)
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array


def numbers(column: Any) -> NDArray[np.float64]:
    """A column as floats, with NaN for what is missing or is not a number."""
    array = contiguous(column)
    try:
        array = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
    except pa.ArrowException:
        return np.array([_number(value) for value in array.to_pylist()])
    return _buffer(array.fill_null(np.nan) if array.null_count else array, 1, np.float64, len(array))


def _number(value: Any) -> float:
    try:
        return float(value.replace(",", "."))  # a table that is not separated by commas may have decimal ones
    except (ValueError, AttributeError):
        return np.nan


def geometry_rings(column: Any, encoding: str = "") -> Rings:
    """From well-known binary or text, or from GeoArrow's nested lists."""
    array = contiguous(column)
    if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        return _nested_rings(array, encoding)
    if str(array.type).endswith("_view"):
        array = array.cast(pa.large_binary() if "binary" in str(array.type) else pa.large_string())
    is_text = str(array.type).endswith("string")
    if not is_text and not str(array.type).endswith("binary"):  # GeoArrow's points, or nothing but nulls
        return _without_rings(len(array))
    offsets = _offsets(array)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets -= offsets[0]
    rings, state = blank_rings(len(data) // (3 if is_text else 16), len(array)), np.zeros(4, np.int64)
    if is_text:
        well_known.parse_text(len(array), np.append(data, np.zeros(tx.TEXT_PADDING, np.uint8)), offsets, rings, state)
    else:
        well_known.parse_binary(len(array), data, offsets, rings, state)
    if state[tx.FAULT]:
        raise OutlineError(int(state[tx.OBJECTS]), FAULTS[int(state[tx.FAULT])])
    return filled_part(rings, len(array))


def _without_rings(objects: int) -> Rings:
    return simple_rings([], [], [0])._replace(object_starts=np.zeros(objects + 1, np.int64))


def _nested_rings(array: Any, encoding: str) -> Rings:
    count, levels = len(array), []
    while pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        offsets = _offsets(array)
        levels.append(offsets - offsets[0])
        array = array.values[offsets[0] : offsets[-1]]
    if len(levels) < 2 or "line" in encoding:
        return _without_rings(count)
    if pa.types.is_struct(array.type):
        x, y = numbers(array.field(0)), numbers(array.field(1))
    else:
        x, y = numbers(array.flatten()).reshape(len(array), -1).T[:2].copy()
    holes = np.ones(len(levels[-1]), bool)
    holes[levels[-2]] = False
    return Rings(x, y, levels[-1], holes[:-1], levels[1][levels[0]] if len(levels) == 3 else levels[0])


def listed_numbers(column: Any, separator: str) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The numbers of strings such as "[1:2:3]", and where each string's start."""
    import pyarrow.compute as pc

    lists = pc.split_pattern(pc.utf8_trim(contiguous(column).cast(pa.string()), "[] "), separator)
    return numbers(lists.values), _offsets(lists)


def traits(column: Any) -> NDArray[np.uint8]:
    """From a column of QuPath's object types."""
    coded = contiguous(column).cast(pa.string()).fill_null("").dictionary_encode()
    table = np.array([TRAITS.get(value.lower(), 0) for value in coded.dictionary.to_pylist()], np.uint8)
    return table[_buffer(coded.indices, 1, np.int32, len(coded))]


def class_name(value: Any) -> Any:
    """QuPath's classification reaches a table as a record, or as the JSON of one."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        names = value.get("names")
        return value.get("name") if names is None else ": ".join(names)
    return value


def names_in(table: Any) -> tuple[list[Any] | None, list[Any] | None]:
    """The ids and the classes of a table's rows."""
    ids, classes = find(table.column_names, IDS), find(table.column_names, CLASSES)
    return (
        None if ids is None else table[table.column_names.index(ids)].to_pylist(),
        None if classes is None else list(map(class_name, table[table.column_names.index(classes)].to_pylist())),
    )


def _one_plane(name: str, table: Any, geometry: str, z_plane: int | None) -> tuple[Any, str]:
    """The rows of one of MERSCOPE's z planes, and how to say which."""
    depths = numbers(table[find(table.column_names, ["zindex"])])
    if not (whole := depths == np.floor(depths)).all():
        raise InputError(f"{name}: object {whole.argmin() + 1:,}: its ZIndex is not a whole number")
    planes = np.unique(depths).astype(int).tolist()
    if z_plane in planes:
        return table.filter(depths == z_plane), f"z plane {z_plane}"
    if z_plane is None:
        # Most runs segment one plane and copy it to the others, which leaves nothing to choose.
        keys = [geometry, *filter(None, [find(table.column_names, ["entityid"])])]
        plain = pa.table({key: contiguous(table[key]) for key in keys})
        layers = [plain.filter(depths == plane).sort_by(keys[-1]) for plane in planes]
        if all(layer.equals(layers[0]) for layer in layers):
            return table.filter(depths == planes[0]), f"z plane {planes[0]}, since all {len(planes)} are the same"
    raise InputError(f"{name}: choose among its z planes, {', '.join(map(str, planes))}, with {ask('z_plane', 'N')}")


def from_planes(name: str, table: Any, geometry: str, z_plane: int | None) -> Source:
    """From MERSCOPE's table, which has a row for each cell in each z plane."""
    table, chosen = _one_plane(name, table, geometry, z_plane) if len(table) else (table, "empty")
    batches = [partial(geometry_batch, rows, geometry, "", None) for rows in table.to_batches(OBJECTS_PER_BATCH)]
    labels = table.drop_columns([geometry])
    return Source(f"MERSCOPE table, {chosen}", batches, lambda _: names_in(labels))


def from_vertices(name: str, table: Any, axes: tuple[str, str], format: str) -> Source:
    """From a row for each vertex, in which the rows of an object share their key columns."""
    import pyarrow.compute as pc

    if not find(table.column_names, VERTEX_KEYS[1]):
        raise InputError(f"{name}: its vertices need a column that says whose they are: {', '.join(VERTEX_KEYS[1])}")
    keys = among(table.column_names, *VERTEX_KEYS)
    owners = np.zeros(len(table), np.int64)
    for key in keys:
        coded = pc.dictionary_encode(contiguous(table[key]), null_encoding="encode")
        owners = owners * len(coded.dictionary) + _buffer(coded.indices, 1, np.int32, len(coded))
    x, y = numbers(table[axes[0]]), numbers(table[axes[1]])
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    starts = np.append(firsts, len(owners))
    if (np.diff(np.sort(owners[firsts])) == 0).any():  # objects' rows are mixed, but each keeps its order
        order = np.argsort(owners, kind="stable")
        starts = starts_of(np.unique(owners, return_counts=True)[1])
        x, y, firsts = x[order], y[order], order[starts[:-1]]

    def batch(first: int) -> Batch:
        own = starts[first : first + OBJECTS_PER_BATCH + 1]
        rings = simple_rings(x[own[0] : own[-1]], y[own[0] : own[-1]], own - own[0])
        return Batch(rings, fraction=own[-1] / starts[-1])

    labels = table.drop_columns(list(axes))

    def names(_: list[Any]) -> tuple[Any, Any]:
        rows = labels.take(firsts)
        parts = [rows[key].to_pylist() for key in keys]
        ids = parts[0] if len(parts) == 1 else ["_".join(map(str, key)) for key in zip(*parts, strict=True)]
        return ids, names_in(rows)[1]

    return Source(format, [partial(batch, first) for first in range(0, len(firsts), OBJECTS_PER_BATCH)], names)


def vertex_axes(names: Sequence[str]) -> tuple[tuple[str, str], str] | None:
    """The columns of x and y, and the format that has them."""
    for wanted, format in VERTEX_FORMATS.items():
        if (x := find(names, wanted[:1])) and (y := find(names, wanted[1:])):
            return (x, y), format
    return None


def geometry_batch(rows: Any, geometry: str, encoding: str, fraction: float | None, names: Any = None) -> Batch:
    kinds = find(rows.column_names, OBJECT_TYPES)
    return Batch(geometry_rings(rows[geometry], encoding), names, traits(rows[kinds]) if kinds else None, fraction)
