"""Tables with a row for each vertex, in which the rows of an object share their key columns: Xenium and CosMx."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, ragged
from biolanes.pathology.formats import columns
from biolanes.pathology.formats.source import Batch, OutlineSource
from biolanes.pathology.geometry.segmentation import Field
from biolanes.pathology.geometry.shapes import simple_rings

_VERTICES = "table of vertices"
_CENTROIDS = "table of centroids"
FORMATS = {
    ("vertex_x", "vertex_y"): "Xenium table",
    ("x_global_px", "y_global_px"): "CosMx table (global pixels)",
    ("x", "y"): _VERTICES,
    ("x_centroid", "y_centroid"): _CENTROIDS,
    ("centroid_x", "centroid_y"): _CENTROIDS,
}
_OBJECTS_PER_BATCH = 1 << 11
_ID_KEYS = ("cell_id", "object_id", "id", "label", "label_id", "selection")
_KEYS = (("fov",), _ID_KEYS, ("label_id",))
"""CosMx numbers cells within each field of view, and Xenium gives each nucleus of a cell its own label."""


class VertexColumns(NamedTuple):
    """The columns that a table of vertices uses."""

    format: str
    axes: list[str]
    keys: list[str]
    wanted: list[str]  # the axes, the keys and the class


class VertexGroups(NamedTuple):
    """A block of rows, divided into groups of consecutive rows that have the same keys."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    lengths: NDArray[np.int64]
    labels: Any  # the first row of each group, without its x and y


def find_axes(names: Sequence[str]) -> tuple[str, list[str]] | None:
    """Returns the format that has these columns, and the names of its x and y columns."""
    for (x, y), format in FORMATS.items():
        if len(axes := columns.among(names, [x], [y])) == 2:
            return format, axes
    return None


def find_columns(name: str, names: Sequence[str]) -> VertexColumns | None:
    """Returns the columns to read, or None if this is not a table of vertices."""
    if not (found := find_axes(names)):
        return None
    format, axes = found
    if format == _CENTROIDS:  # each row is a point, also where ids repeat
        return VertexColumns(format, axes, [], axes + columns.among(names, columns.CLASSES, columns.IDS))
    if not columns.find(names, _ID_KEYS):
        if format != _VERTICES:
            raise InputError(f"{name}: its vertices need a column that says whose they are: {', '.join(_ID_KEYS)}")
        return VertexColumns(format, axes, [], axes + columns.among(names, columns.CLASSES))
    return VertexColumns(
        format, axes, columns.among(names, *_KEYS), axes + columns.among(names, columns.CLASSES, *_KEYS)
    )


def vertex_groups(schema: VertexColumns, rows: Any) -> VertexGroups:
    """Divides a block of rows wherever a key changes."""
    import pyarrow.compute as pc

    x, y = (columns.numbers(rows[axis]) for axis in schema.axes)
    if not schema.keys:
        return VertexGroups(x, y, np.ones(len(x), np.int64), rows.drop_columns(schema.axes))
    keys = [columns.contiguous(rows[key]) for key in schema.keys]
    changes = reduce(pc.or_, (pc.not_equal(key[1:], key[:-1]) for key in keys))
    found = pc.indices_nonzero(pc.or_kleene(changes, pc.is_null(changes)))
    firsts = np.append(0, columns.buffer(found, 1, np.int64, len(found)) + 1)[: len(rows)]
    labels = rows.drop_columns(schema.axes).take(columns.to_arrow(firsts))
    return VertexGroups(x, y, np.diff(firsts, append=len(rows)), labels)


def _slice_of_parts(parts: list[NDArray[Any]], part_starts: NDArray[np.int64], start: int, end: int) -> NDArray[Any]:
    """Returns `np.concatenate(parts)[start:end]`, without joining the parts outside that range."""
    spanned = range(np.searchsorted(part_starts, start, "right") - 1, np.searchsorted(part_starts, end))
    return np.concatenate([parts[at][max(start - part_starts[at], 0) : end - part_starts[at]] for at in spanned])


def _without_keys(format: str, parts: list[VertexGroups]) -> OutlineSource:
    """Reads rows that end where they start as one outline, as in Xenium Explorer's selections, and others as points."""
    x = np.concatenate([part.x for part in parts])
    y = np.concatenate([part.y for part in parts])
    if format != _CENTROIDS and len(x) > 3 and (x[0], y[0]) == (x[-1], y[-1]):
        return OutlineSource("table of one outline", [partial(Batch, simple_rings(x, y, [0, len(x)]))])
    points = simple_rings(x, y, np.arange(len(x) + 1))
    labels = columns.stacked([part.labels for part in parts])
    description = format if format == _CENTROIDS else "table of x and y"
    return OutlineSource(description, [partial(Batch, points, labels)], columns.names_of_batches)


def read(schema: VertexColumns, parts: Iterable[VertexGroups]) -> OutlineSource:
    """Makes an object of all the groups that have the same keys. They may lie apart, and are joined in their order."""
    import pyarrow.compute as pc

    if not (parts := [part for part in parts if len(part.x)]):
        return OutlineSource(schema.format, [])
    if not schema.keys:
        return _without_keys(schema.format, parts)
    labels = columns.stacked([part.labels for part in parts])
    owners = np.zeros(1, np.int64)
    for key in schema.keys:
        coded = pc.dictionary_encode(columns.contiguous(labels[key]), null_encoding="encode")
        owners = owners * len(coded.dictionary) + columns.buffer(coded.indices, 1, np.int32, len(coded))
    _, firsts, owners = np.unique(owners, return_index=True, return_inverse=True)
    owners = firsts[owners]  # a group belongs to the first group that has its keys
    firsts = np.sort(firsts)
    lengths = np.concatenate([part.lengths for part in parts])
    x = [part.x for part in parts]
    y = [part.y for part in parts]
    if (np.diff(owners) < 0).any():
        order = np.argsort(owners, kind="stable")
        ends = ragged.offsets(lengths)
        rows = ragged.ranges(ends[order], ends[order + 1])
        x = [np.concatenate(x)[rows]]
        y = [np.concatenate(y)[rows]]
    starts = ragged.offsets(np.bincount(owners, lengths)[firsts].astype(np.int64))
    part_starts = ragged.offsets(list(map(len, x)))

    def batch(first: int) -> Batch:
        offsets = starts[first : first + _OBJECTS_PER_BATCH + 1]
        start = offsets[0]
        end = offsets[-1]
        batch_x = _slice_of_parts(x, part_starts, start, end)
        batch_y = _slice_of_parts(y, part_starts, start, end)
        return Batch(simple_rings(batch_x, batch_y, offsets - start), fraction=end / starts[-1])

    def names(_: list[Any], field: Field) -> Any:
        rows = labels.take(columns.to_arrow(firsts))
        if field == "classes":
            return columns.names_in(rows, field)
        keys = [rows[key].to_pylist() for key in schema.keys]
        return keys[0] if len(keys) == 1 else ["_".join(map(str, key)) for key in zip(*keys, strict=True)]

    batches = [partial(batch, first) for first in range(0, len(firsts), _OBJECTS_PER_BATCH)]
    may_be_points = schema.format == _VERTICES and columns.find(schema.keys, ["label"]) is not None
    return OutlineSource(schema.format, batches, names, may_be_points=may_be_points)
