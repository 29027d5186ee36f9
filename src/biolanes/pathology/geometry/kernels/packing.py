"""Appending shapes to a buffer, with their paths packed where that loses nothing, and unpacking those paths."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.pathology.geometry.kernels.layout import (
    SHORT,
    Path,
    Shapes,
    as_int64,
    box_of,
    set_box,
    set_vertex_range,
    vertex_range,
)

_HUNDREDTHS = 100.0
_WIDEST = 655.0
"""A wider or taller shape has more hundredths than 16 bits hold."""


class Usage(ln.Record):
    """How many elements of the arrays of some `Shapes` are in use."""

    objects: int
    vertices: int
    codes: int
    rows: int


def _pack(block: Shapes, shape: int, codes: Array1, to: int) -> bool:
    """Writes a path's codes, and returns whether they represent it exactly. They never do if it has a NaN."""
    first, last = vertex_range(block.paths, shape)
    box = box_of(block.boxes, shape)
    drawn_first, _ = vertex_range(block.drawn, shape)
    if last - first > SHORT or first != drawn_first or not max(box.right - box.left, box.bottom - box.top) < _WIDEST:
        return False
    left = ln.rint(box.left * _HUNDREDTHS)
    top = ln.rint(box.top * _HUNDREDTHS)
    for at in range(first, last, ln.count()):
        valid = ln.iota(np.int64) < last - at
        x = ln.select(valid, ln.load(block.x, at), box.left)
        y = ln.select(valid, ln.load(block.y, at), box.top)
        whole_x = ln.rint(x * _HUNDREDTHS)
        whole_y = ln.rint(y * _HUNDREDTHS)
        if ln.any_of((whole_x / _HUNDREDTHS != x) | (whole_y / _HUNDREDTHS != y)):
            return False
        ln.store(codes, to + at - first, ln.convert(whole_x - left + (whole_y - top) * 65536, np.uint32))
    return True


def _copy(source: Array1, first: int, last: int, out: Array1, to: int) -> int:
    for at in range(first, last, ln.count()):
        ln.store(out, to + at - first, ln.load(source, at))
    return to + last - first


def copy_path(path: Path, x: Array1, y: Array1, to: int) -> int:
    """Copies a path into x and y from index `to` on, and returns where it ends there."""
    _copy(path.x, path.first, path.last, x, to)
    return _copy(path.y, path.first, path.last, y, to)


@ln.kernel(lanes=8)
def pack(item: int, block: Shapes, codes: Array1[np.uint32], packed: Array1[np.bool_], needs: Array1[Usage]) -> None:
    """Appends a shape's codes, if it can be packed, and counts the room that `append` needs. Items run in order."""
    needed = needs[0]
    first, last = vertex_range(block.paths, item)
    drawn_first, drawn_last = vertex_range(block.drawn, item)
    packed[item] = _pack(block, item, codes, needed.codes)
    needed.objects += 1
    if packed[item]:
        needed.codes += last - first
    else:
        needed.vertices += last - first + (drawn_last - drawn_first if drawn_first != first else 0)
    if block.bitmask_starts[item] >= 0:
        box = box_of(block.boxes, item)
        needed.rows += int(box.bottom - box.top)


@ln.kernel(lanes=8)
def append(item: int, block: Shapes, buffer: Shapes, usage: Array1[Usage]) -> None:
    """Appends a shape to the buffer, where the block's codes are already. Items run in order.

    The block's paths are ranges of its vertices, also where `packed` says that the buffer's will be ranges of codes.
    """
    used = usage[0]
    to = used.objects
    first, last = vertex_range(block.paths, item)
    drawn_first, drawn_last = vertex_range(block.drawn, item)
    buffer.packed[to] = block.packed[item]
    if block.packed[item]:
        start = used.codes
        end = start + last - first
        used.codes = end
    else:
        start = used.vertices
        end = copy_path(Path(block.x, block.y, first, last), buffer.x, buffer.y, start)
        used.vertices = end
    set_vertex_range(buffer.paths, to, start, end)
    if drawn_first != first:
        start = end
        end = copy_path(Path(block.x, block.y, drawn_first, drawn_last), buffer.x, buffer.y, start)
        used.vertices = end
    set_vertex_range(buffer.drawn, to, start, end)

    box = box_of(block.boxes, item)
    row = block.bitmask_starts[item]
    set_box(buffer.boxes, to, box)
    buffer.areas[to] = block.areas[item]
    buffer.bitmask_starts[to] = row if row < 0 else used.rows
    used.objects = to + 1
    if row >= 0:
        used.rows = _copy(block.rows, row, row + int(box.bottom - box.top), buffer.rows, used.rows)


def path_of(shapes: Shapes, shape: int, x: Array1, y: Array1) -> Path:
    """Returns a shape's path. A packed path is first unpacked into x and y, which must hold SHORT and a vector more."""
    first, last = vertex_range(shapes.paths, shape)
    if not shapes.packed[shape]:
        return Path(shapes.x, shapes.y, first, last)
    box = box_of(shapes.boxes, shape)
    left = ln.rint(box.left * _HUNDREDTHS)
    top = ln.rint(box.top * _HUNDREDTHS)
    ln.sync()
    for at in range(first, last, ln.count()):
        codes = ln.load(shapes.codes, at)
        ln.store(x, at - first, (ln.convert(ln.convert(codes & 0xFFFF, np.int32), np.float64) + left) / _HUNDREDTHS)
        ln.store(y, at - first, (ln.convert(ln.convert(codes >> 16, np.int32), np.float64) + top) / _HUNDREDTHS)
    ln.sync()
    return Path(x, y, as_int64(0), last - first)


@ln.kernel(lanes=8)
def unpack(item: int, shapes: Shapes, starts: Array1[np.int64], x: Array1[np.float64], y: Array1[np.float64]) -> None:
    """Writes a shape's path from `starts[item]` on. Items run in order."""
    path = path_of(shapes, item, x[starts[item] :], y[starts[item] :])
    if not shapes.packed[item]:
        copy_path(path, x, y, starts[item])
