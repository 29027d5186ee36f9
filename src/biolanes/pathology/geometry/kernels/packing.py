"""Moving shapes into a store, with their paths packed where that loses nothing, and getting the paths back."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.pathology.geometry.kernels.layout import SHORT, Path, Shapes, as_int64

# The elements of a store's `used`
OBJECTS, VERTICES, CODES, ROWS = range(4)

_PARTS = 100.0
_WIDEST = 655.0


def _pack(block: Shapes, shape: int, codes: Array1, to: int) -> bool:
    """Writes a path's codes, and returns whether they stand for it exactly. A NaN never does."""
    first = block.paths[shape, 0]
    last = block.paths[shape, 1]
    box = block.boxes[shape]
    if last - first > SHORT or first != block.drawn[shape, 0] or not max(box[2] - box[0], box[3] - box[1]) < _WIDEST:
        return False
    left = ln.rint(box[0] * _PARTS)
    top = ln.rint(box[1] * _PARTS)
    for at in range(first, last, ln.count()):
        real = ln.iota(np.int64) < last - at
        x = ln.select(real, ln.load(block.x, at), box[0])
        y = ln.select(real, ln.load(block.y, at), box[1])
        whole_x = ln.rint(x * _PARTS)
        whole_y = ln.rint(y * _PARTS)
        if ln.any_of((whole_x / _PARTS != x) | (whole_y / _PARTS != y)):
            return False
        ln.store(codes, to + at - first, ln.convert(whole_x - left + (whole_y - top) * 65536, np.uint32))
    return True


def _copy(source: Array1, first: int, last: int, out: Array1, to: int) -> int:
    for at in range(first, last, ln.count()):
        ln.store(out, to + at - first, ln.load(source, at))
    return to + last - first


def copy_path(path: Path, x: Array1, y: Array1, to: int) -> int:
    _copy(path[0], path[2], path[3], x, to)
    return _copy(path[1], path[2], path[3], y, to)


@ln.kernel(lanes=8)
def append(item: int, block: Shapes, store: Shapes, used: Array1[np.int64]) -> None:
    """Appends a shape of a block that has nothing packed. Items run in order."""
    to = used[OBJECTS]
    first = as_int64(block.paths[item, 0])
    last = as_int64(block.paths[item, 1])
    packed = store.packed[to] = _pack(block, item, store.codes, used[CODES])
    cursor = CODES if packed else VERTICES
    start = used[cursor]
    end = start + last - first if packed else copy_path((block.x, block.y, first, last), store.x, store.y, start)
    store.paths[to, 0] = start
    store.paths[to, 1] = end
    if block.drawn[item, 0] != first:
        drawn = block.x, block.y, block.drawn[item, 0], block.drawn[item, 1]
        start = end
        end = copy_path(drawn, store.x, store.y, end)
    store.drawn[to, 0] = start
    store.drawn[to, 1] = end
    used[cursor] = end

    box = block.boxes[item]
    row = block.bitmask_starts[item]
    for side in range(4):
        store.boxes[to, side] = box[side]
    store.areas[to] = block.areas[item]
    store.bitmask_starts[to] = row if row < 0 else used[ROWS]
    used[OBJECTS] = to + 1
    if row >= 0:
        used[ROWS] = _copy(block.rows, row, row + int(box[3] - box[1]), store.rows, used[ROWS])


def path_of(shapes: Shapes, shape: int, x: Array1, y: Array1) -> Path:
    """Where a shape's path is. A packed one is first written to the start of x and y."""
    first = as_int64(shapes.paths[shape, 0])
    last = as_int64(shapes.paths[shape, 1])
    if not shapes.packed[shape]:
        return shapes.x, shapes.y, first, last
    left = ln.rint(shapes.boxes[shape, 0] * _PARTS)
    top = ln.rint(shapes.boxes[shape, 1] * _PARTS)
    ln.sync()
    for at in range(first, last, ln.count()):
        codes = ln.load(shapes.codes, at)
        ln.store(x, at - first, (ln.convert(ln.convert(codes & 0xFFFF, np.int32), np.float64) + left) / _PARTS)
        ln.store(y, at - first, (ln.convert(ln.convert(codes >> 16, np.int32), np.float64) + top) / _PARTS)
    ln.sync()
    return x, y, 0, last - first


@ln.kernel(lanes=8)
def unpack(item: int, shapes: Shapes, starts: Array1[np.int64], x: Array1[np.float64], y: Array1[np.float64]) -> None:
    """Writes a shape's path from `starts[item]` on. Items run in order."""
    path = path_of(shapes, item, x[starts[item] :], y[starts[item] :])
    if not shapes.packed[item]:
        copy_path(path, x, y, starts[item])
