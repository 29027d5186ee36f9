"""Tables with a row for each vertex, in which the rows of an object share their key columns: Xenium and CosMx."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, ragged
from biolanes.pathology.formats import columns
from biolanes.pathology.formats.source import Batch, Source
from biolanes.pathology.geometry.shapes import simple_rings

FORMATS = {
    ("vertex_x", "vertex_y"): "Xenium table",
    ("x_global_px", "y_global_px"): "CosMx table (global pixels)",
    ("x", "y"): "table of vertices",
}
_OBJECTS_PER_BATCH = 1 << 11
_KEYS = (("fov",), ("cell_id", "object_id", "id", "label", "label_id"), ("label_id",))
"""CosMx numbers cells within each field of view, and Xenium gives each nucleus of a cell its own label."""


class Layout(NamedTuple):
    format: str
    axes: list[str]
    keys: list[str]
    wanted: list[str]  # those, and the class


class Stretches(NamedTuple):
    """Consecutive rows, in stretches that have the same keys."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    lengths: NDArray[np.int64]
    labels: Any  # the first row of each, without its x and y


def find_axes(names: Sequence[str]) -> tuple[str, list[str]] | None:
    """The format that has these columns, and those of x and y."""
    for (x, y), format in FORMATS.items():
        if len(axes := columns.among(names, [x], [y])) == 2:
            return format, axes
    return None


def layout_of(name: str, names: Sequence[str]) -> Layout | None:
    if not (found := find_axes(names)):
        return None
    if not columns.find(names, _KEYS[1]):
        raise InputError(f"{name}: its vertices need a column that says whose they are: {', '.join(_KEYS[1])}")
    return Layout(*found, columns.among(names, *_KEYS), found[1] + columns.among(names, columns.CLASSES, *_KEYS))


def stretches_of(layout: Layout, rows: Any) -> Stretches:
    import pyarrow.compute as pc

    keys = [columns.contiguous(rows[key]) for key in layout.keys]
    changes = reduce(pc.or_, (pc.not_equal(key[1:], key[:-1]) for key in keys))
    found = pc.indices_nonzero(pc.or_kleene(changes, pc.is_null(changes)))
    firsts = np.append(0, columns.buffer(found, 1, np.int64, len(found)) + 1)[: len(rows)]
    x, y = (columns.numbers(rows[axis]) for axis in layout.axes)
    labels = rows.drop_columns(layout.axes).take(columns.wrapped(firsts))
    return Stretches(x, y, np.diff(firsts, append=len(rows)), labels)


def read(layout: Layout, parts: Iterable[Stretches]) -> Source:
    """The stretches of an object may lie apart, and are joined in their order."""
    import pyarrow.compute as pc

    if not (parts := [part for part in parts if len(part.x)]):
        return Source(layout.format, [])
    labels = columns.stacked([part.labels for part in parts])
    owners = np.zeros(1, np.int64)
    for key in layout.keys:
        coded = pc.dictionary_encode(columns.contiguous(labels[key]), null_encoding="encode")
        owners = owners * len(coded.dictionary) + columns.buffer(coded.indices, 1, np.int32, len(coded))
    _, firsts, owners = np.unique(owners, return_index=True, return_inverse=True)
    owners, firsts = firsts[owners], np.sort(firsts)  # each stretch's owner is the first one with its keys
    lengths = np.concatenate([part.lengths for part in parts])
    x = [part.x for part in parts]
    y = [part.y for part in parts]
    if (np.diff(owners) < 0).any():
        order = np.argsort(owners, kind="stable")
        ends = ragged.offsets(lengths)
        rows = ragged.ranges(ends[order], ends[order + 1])
        x = [np.concatenate(x)[rows]]
        y = [np.concatenate(y)[rows]]
    starts, cuts = (
        ragged.offsets(np.bincount(owners, lengths)[firsts].astype(np.int64)),
        ragged.offsets(list(map(len, x))),
    )

    def batch(first: int) -> Batch:
        own = starts[first : first + _OBJECTS_PER_BATCH + 1]
        held = range(np.searchsorted(cuts, own[0], "right") - 1, np.searchsorted(cuts, own[-1]))
        u, v = (
            np.concatenate([axis[at][max(own[0] - cuts[at], 0) : own[-1] - cuts[at]] for at in held]) for axis in (x, y)
        )
        return Batch(simple_rings(u, v, own - own[0]), fraction=own[-1] / starts[-1])

    def names(_: list[Any]) -> tuple[Any, Any]:
        rows = labels.take(columns.wrapped(firsts))
        keys = [rows[key].to_pylist() for key in layout.keys]
        ids = keys[0] if len(keys) == 1 else ["_".join(map(str, key)) for key in zip(*keys, strict=True)]
        return ids, columns.names_in(rows)[1]

    return Source(layout.format, [partial(batch, first) for first in range(0, len(firsts), _OBJECTS_PER_BATCH)], names)
