"""Making `Shapes` from `Rings` and back, and joining and selecting them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.pathology.geometry.areas import plan_edges, planned_areas
from biolanes.pathology.geometry.kernels import packing, sweep_line, tiles
from biolanes.pathology.geometry.kernels import prepare as kernels
from biolanes.pathology.geometry.kernels.layout import LONG, MOST_ROWS, OFF_GRID, PADDING, Rings, Shapes

MOST_VERTICES = 2**31 - 1 - PADDING
MOST_PIECES = 20_000_000
"""Of one outline that crosses itself, or of one object's overlaps within its own set."""

_PER_OBJECT = ("packed", "paths", "drawn", "boxes", "areas", "first_rows")


class OutlineError(ValueError):
    """An outline that can't be used. `number` is its place among those that were given, from 0."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(cause)
        self.number = number


class PreparedShapes(NamedTuple):
    shapes: Shapes
    repairs: int  # how many outlines crossed themselves


def split_points(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """The transpose of an (n, 2) array, several times faster than NumPy copies it."""
    out = np.empty((2, len(points)))
    kernels.split_points(1, points.ravel(), *out)
    return out


def simple_rings(x: Any, y: Any, starts: Any) -> Rings:
    """Objects of one ring each."""
    x = np.ascontiguousarray(x, float)
    y = np.ascontiguousarray(y, float)
    starts = np.asarray(starts, np.int64)
    return Rings(x, y, starts, np.zeros(len(starts) - 1, bool), np.arange(len(starts)))


def listed_rings(objects: Iterable[Sequence[tuple[Any, bool]]]) -> Rings:
    """From a list, for each object, of its rings: an (n, 2) array, and whether it is a hole."""
    objects = list(objects)
    rings = [ring for parts in objects for ring in parts]
    x, y = split_points(np.concatenate([np.empty((0, 2)), *(points for points, _ in rings)]))
    holes = np.array([hole for _, hole in rings], bool)
    return Rings(
        x, y, ragged.offsets([len(points) for points, _ in rings]), holes, ragged.offsets(list(map(len, objects)))
    )


def used_part(rings: Rings, objects: int) -> Rings:
    """The first objects of arrays that have room for more."""
    count = rings.object_starts[objects]
    x = rings.x[: rings.ring_starts[count]]
    y = rings.y[: rings.ring_starts[count]]
    return Rings(x, y, rings.ring_starts[: count + 1], rings.holes[:count], rings.object_starts[: objects + 1])


def take_rings(rings: Rings, objects: NDArray[Any]) -> Rings:
    firsts = rings.object_starts[objects]
    lasts = rings.object_starts[objects + 1]
    kept = ragged.ranges(firsts, lasts)
    starts = rings.ring_starts[kept]
    ends = rings.ring_starts[kept + 1]
    at = ragged.ranges(starts, ends)
    return Rings(
        rings.x[at], rings.y[at], ragged.offsets(ends - starts), rings.holes[kept], ragged.offsets(lasts - firsts)
    )


def _blank(objects: int, vertices: int, rows: int) -> Shapes:
    paths = np.empty((objects, 2), np.int32)
    x = np.empty(vertices + PADDING)
    y = np.empty(vertices + PADDING)
    masks = np.empty(rows + PADDING, np.uint64)
    boxes = np.empty((objects, 4))
    areas = np.empty(objects)
    bitmask_starts = np.empty(objects, np.int32)
    codes = np.empty(PADDING, np.uint32)
    packed = np.zeros(objects, bool)
    return Shapes(x, y, codes, packed, paths, paths, boxes, areas, bitmask_starts, masks)


def _trimmed(shapes: Shapes, vertices: Any, rows: Any) -> Shapes:
    x = shapes.x[: vertices + PADDING]
    y = shapes.y[: vertices + PADDING]
    return shapes._replace(x=x, y=y, rows=shapes.rows[: rows + PADDING])


def prepare_shapes(rings: Rings) -> PreparedShapes:
    """Shapes that are filled by non-zero winding."""
    count = len(rings.object_starts) - 1
    vertices = len(rings.x) + 2 * len(rings.holes)
    shapes = _blank(count, vertices, min(vertices + 24 * count, 2**30) + MOST_ROWS)
    verdicts = np.empty(count, np.uint8)
    used = np.zeros(2, np.int64)
    kernels.prepare(count, rings, shapes, verdicts, used)
    shapes = _trimmed(shapes, *used)
    if (worst := verdicts.max(initial=0)) == kernels.OUT_OF_RANGE:
        raise out_of_range(rings, int(verdicts.argmax()), kernels.FARTHEST)
    shapes = _tiled(shapes) if vertices > LONG else shapes
    if worst == kernels.SIMPLE:
        return PreparedShapes(shapes, 0)

    # The edge-pair sum of a path with itself integrates the square of its winding number, and the area integrates the
    # number itself. They are equal only if it is 0 or 1 throughout.
    doubtful = np.flatnonzero(verdicts).astype(np.int32)
    squares = planned_areas(shapes, shapes, plan_edges(shapes, np.repeat(doubtful, 2).reshape(-1, 2)))
    boxes = shapes.boxes[doubtful]
    areas = shapes.areas[doubtful]
    flat = (squares == 0) & (abs(areas) <= 1e-9 * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    shapes.areas[doubtful[flat]] = 0
    crossing = doubtful[(squares != areas) & ~flat]
    return PreparedShapes(_repaired(shapes, crossing) if len(crossing) else shapes, len(crossing))


def out_of_range(rings: Rings, number: int, limit: float) -> OutlineError:
    own = take_rings(rings, np.array([number]))
    values = np.concatenate([own.x, own.y])
    if np.isnan(values).any():
        return OutlineError(number, "a coordinate is NaN, missing or not a number")
    worst = values[abs(values).argmax()]
    return OutlineError(number, f"a coordinate is {worst:g}, and the limit is {limit:g}")


def _repaired(shapes: Shapes, crossing: NDArray[np.int32]) -> Shapes:
    try:
        filled = filled_by_winding(take_shapes(shapes, crossing))
        used = len(shapes.x) - PADDING
    except OutlineError as fault:
        raise OutlineError(int(crossing[fault.number]), str(fault)) from None
    paths = shapes.paths.copy()
    paths[crossing] = filled.paths + used
    shapes.areas[crossing] = filled.areas
    shapes.bitmask_starts[crossing] = OFF_GRID
    x = np.concatenate([shapes.x[:used], filled.x])
    y = np.concatenate([shapes.y[:used], filled.y])
    return shapes._replace(x=x, y=y, paths=paths)


def clip_shapes(
    shapes: Shapes, others: Shapes, members: NDArray[Any], counts: NDArray[Any], *, covered: bool
) -> Shapes:
    """The part of each shape that some `others` cover, or that they don't. Each has `counts` of the `members`."""
    cuts = sweep_line.Clipping(shapes, others, members.astype(np.int32), ragged.offsets(counts), covered)
    lengths = np.diff(shapes.paths)
    longest = int(max(lengths.max(initial=0), np.diff(others.paths.take(members, axis=0)).max(initial=0)))
    room = 2 * longest + 1024
    vertices = 3 * int(lengths.sum())
    while True:
        out = _blank(len(counts), vertices + 3 * room, 0)
        state = np.zeros(2, np.int64)
        out.paths[:] = -1
        work = (room, sweep_line.EDGE_COLUMNS), (room, sweep_line.PIECE_COLUMNS), room, (2, room)
        sweep_line.fill(len(counts), cuts, out._replace(x=out.x[:-PADDING]), state, *work)
        if not state[1]:
            return _trimmed(out, state[0], 0)
        if state[1] > MOST_PIECES:
            raise OutlineError(int(out.paths[:, 0].argmin()), "its edges cross too often, millions of times")
        room = max(room, 2 * int(state[1]))
        vertices = 2 * vertices


def filled_by_winding(shapes: Shapes) -> Shapes:
    """The areas round which paths wind."""
    return clip_shapes(shapes, shapes, np.empty(0, np.int32), np.zeros(len(shapes.areas), np.int64), covered=False)


def _tiled(shapes: Shapes) -> Shapes:
    """The shapes with their long paths cut into tiles."""
    lengths = shapes.paths[:, 1] - shapes.paths[:, 0]
    if not len(long := np.flatnonzero(lengths > LONG)):
        return shapes
    used = np.array([len(shapes.x)])
    if (room := len(shapes.x) + tiles.GROWTH * int(lengths[long].sum())) > MOST_VERTICES:
        raise OutlineError(int(lengths.argmax()), "it has too many vertices, hundreds of millions")
    x, y = np.empty((2, room + PADDING))
    x[: used[0]] = shapes.x
    y[: used[0]] = shapes.y
    shapes = shapes._replace(x=x, y=y, paths=shapes.paths.copy())
    tiles.tile(len(long), shapes, long, used, (2, 2 * tiles.GROWTH * int(lengths.max()) + PADDING))
    return shapes._replace(x=x[: used[0] + PADDING], y=y[: used[0] + PADDING])


def take_shapes(shapes: Shapes, objects: Any) -> Shapes:
    """Some of the shapes. They share their vertices with the others."""
    if isinstance(objects, np.ndarray):  # `take` is several times quicker than indexing, for rows
        objects = objects.nonzero()[0] if objects.dtype == bool else objects
        return shapes._replace(**{name: getattr(shapes, name).take(objects, axis=0) for name in _PER_OBJECT})
    return shapes._replace(**{name: getattr(shapes, name)[objects] for name in _PER_OBJECT})


def centroids_of(shapes: Shapes) -> NDArray[np.float64]:
    """An (objects, 2) array."""
    out = np.empty((len(shapes.areas), 2))
    kernels.centroids(len(out), shapes, out)
    return out


def as_drawn(shapes: Shapes) -> Shapes:
    """A copy whose paths are the closed rings, one after another and not packed. It is not fit for areas."""
    starts = ragged.offsets(shapes.drawn[:, 1] - shapes.drawn[:, 0])
    x, y = np.empty((2, starts[-1] + PADDING))
    packing.unpack(len(shapes.areas), shapes._replace(paths=shapes.drawn), starts, x, y)
    paths = np.column_stack([starts[:-1], starts[1:]]).astype(np.int32)
    return shapes._replace(x=x, y=y, packed=np.zeros(len(paths), bool), paths=paths, drawn=paths)


def rings_of(shapes: Shapes) -> Rings:
    """The outlines as they were drawn, with closed rings."""
    drawn = as_drawn(shapes)
    x = drawn.x[:-PADDING]
    y = drawn.y[:-PADDING]
    object_starts = np.append(0, drawn.paths[:, 1])
    lifted = np.isnan(x)
    begins = np.append(False, lifted)
    begins[object_starts] = True
    places = np.flatnonzero(begins)
    ring_starts = places - ragged.offsets(lifted)[places]
    x = x[~lifted]
    y = y[~lifted]
    firsts = ring_starts[:-1]
    lengths = np.diff(ring_starts)
    u = x - np.repeat(x[firsts], lengths)
    v = y - np.repeat(y[firsts], lengths)
    turning = np.add.reduceat(u * np.roll(v, -1) - v * np.roll(u, -1), firsts)
    objects = np.searchsorted(places, object_starts)
    holes = turning < 0
    holes[objects[:-1][np.diff(objects) == 1]] = False  # whatever rounding makes of a ring with no area
    return Rings(x, y, ring_starts, holes, objects)


class ShapeBuffer:
    """Joins blocks of shapes as they arrive, so that each block's memory can go to the next."""

    _CURSORS = dict.fromkeys(_PER_OBJECT, packing.OBJECTS) | {
        "x": packing.VERTICES,
        "y": packing.VERTICES,
        "codes": packing.CODES,
        "rows": packing.ROWS,
    }

    def __init__(self) -> None:
        self._shapes = _blank(0, 0, 0)
        self._used = np.zeros(4, np.int64)

    def __len__(self) -> int:
        return int(self._used[packing.OBJECTS])

    def add(self, block: Shapes, fraction: float | None = None) -> None:
        """`fraction` is how much of the whole will then have arrived, if that is known."""
        used = self._used.tolist()
        coming = (len(block.areas), len(block.x), len(block.x), len(block.rows))
        if max(used) + max(coming) > MOST_VERTICES:
            raise OutlineError(0, f"a set may have at most {MOST_VERTICES:,} vertices")
        growth = min(2 / fraction, 1000) if fraction else 3  # memory that is reserved and never touched costs nothing
        for name, cursor in self._CURSORS.items():
            array = getattr(self._shapes, name)
            if used[cursor] + coming[cursor] > len(array):
                larger = np.empty((int(used[cursor] * growth) + coming[cursor], *array.shape[1:]), array.dtype)
                larger[: used[cursor]] = array[: used[cursor]]
                self._shapes = self._shapes._replace(**{name: larger})
        packing.append(len(block.areas), block, self._shapes, self._used)

    def joined(self) -> Shapes:
        objects, vertices, codes, rows = self._used
        whole = _trimmed(self._shapes, vertices, rows)._replace(codes=self._shapes.codes[: codes + PADDING])
        return take_shapes(whole, np.s_[:objects])
