"""Making `Shapes` from `Rings` and back, and joining and selecting them."""

from collections.abc import Iterable, Sequence
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
from biolanes.pathology.geometry.areas import plan_squares, planned_areas
from biolanes.pathology.geometry.kernels import packing, sweep_line, tiles
from biolanes.pathology.geometry.kernels import prepare as kernels
from biolanes.pathology.geometry.kernels.layout import LONG, MOST_ROWS, OFF_GRID, PADDING, Rings, Shapes
from biolanes.pathology.geometry.kernels.packing import Usage

MOST_VERTICES = 2**31 - 1 - PADDING
MOST_PIECES = 20_000_000
"""The most pieces in the boundary of a self-intersecting outline, or of one object's overlaps within its set."""

_SECONDS_PER_ELEMENT = 1e-8
"""What a core takes to write a vertex, a code or a row into fresh memory."""
_MOST_WAITING_SECONDS = 0.05

_PER_OBJECT = ("packed", "paths", "drawn", "boxes", "areas", "bitmask_starts")


class OutlineError(ValueError):
    """An outline that can't be used. `number` is its index among those that were given."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(cause)
        self.number = number


class PreparedShapes(NamedTuple):
    shapes: Shapes
    repairs: int  # how many outlines crossed themselves


def split_points(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Transposes an (n, 2) array, several times faster than NumPy does."""
    out = np.empty((2, len(points)))
    kernels.split_points(1, points.ravel(), *out)
    return out


def simple_rings(x: Any, y: Any, starts: Any) -> Rings:
    """Makes objects of one ring each."""
    x = np.ascontiguousarray(x, float)
    y = np.ascontiguousarray(y, float)
    starts = np.asarray(starts, np.int64)
    return Rings(x, y, starts, np.zeros(len(starts) - 1, bool), np.arange(len(starts)))


def listed_rings(objects: Iterable[Sequence[tuple[Any, bool]]]) -> Rings:
    """Makes objects from lists of rings. Each ring is an (n, 2) array, and whether it is a hole."""
    objects = list(objects)
    rings = [ring for parts in objects for ring in parts]
    x, y = split_points(np.concatenate([np.empty((0, 2)), *(points for points, _ in rings)]))
    holes = np.array([hole for _, hole in rings], bool)
    return Rings(
        x, y, ragged.offsets([len(points) for points, _ in rings]), holes, ragged.offsets(list(map(len, objects)))
    )


def used_part(rings: Rings, objects: int) -> Rings:
    """Trims arrays that have room to spare to their first so many objects."""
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


def _empty_shapes(objects: int, vertices: int, rows: int) -> Shapes:
    paths = np.empty((objects, 2), np.int32)
    x, y = np.empty((2, vertices + PADDING))
    bitmask_rows = np.empty(rows + PADDING, np.uint64)
    boxes = np.empty((objects, 4))
    areas = np.empty(objects)
    bitmask_starts = np.empty(objects, np.int32)
    codes = np.empty(PADDING, np.uint32)
    packed = np.zeros(objects, bool)
    return Shapes(x, y, codes, packed, paths, paths, boxes, areas, bitmask_starts, bitmask_rows)


def _trimmed(shapes: Shapes, vertices: Any, rows: Any) -> Shapes:
    x = shapes.x[: vertices + PADDING]
    y = shapes.y[: vertices + PADDING]
    return shapes._replace(x=x, y=y, rows=shapes.rows[: rows + PADDING])


def prepare_shapes(rings: Rings) -> PreparedShapes:
    """Makes shapes from rings. Outlines that cross themselves are repaired, by the non-zero winding rule."""
    count = len(rings.object_starts) - 1
    vertices = len(rings.x) + 2 * len(rings.holes)
    shapes = _empty_shapes(count, vertices, min(vertices + 24 * count, 2**30) + MOST_ROWS)
    statuses = np.empty(count, np.uint8)
    usage = np.zeros(1, Usage)
    kernels.prepare(count, rings, shapes, statuses, usage)
    shapes = _trimmed(shapes, usage[0]["vertices"], usage[0]["rows"])
    if (worst := statuses.max(initial=0)) == kernels.OUT_OF_RANGE:
        raise out_of_range(rings, int(statuses.argmax()), kernels.FARTHEST)
    shapes = _tiled(shapes) if vertices > LONG else shapes
    if worst == kernels.SIMPLE:
        return PreparedShapes(shapes, 0)

    # The edge-pair sum of a path with itself integrates the square of its winding number, and the area integrates the
    # number itself. They are equal only if it is 0 or 1 throughout.
    doubtful = np.flatnonzero(statuses).astype(np.int32)
    squares = planned_areas(shapes, shapes, plan_squares(shapes, doubtful))
    boxes = shapes.boxes[doubtful]
    areas = shapes.areas[doubtful]
    flat = (squares == 0) & (abs(areas) <= 1e-9 * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    shapes.areas[doubtful[flat]] = 0
    crossing = doubtful[(squares != areas) & ~flat]
    return PreparedShapes(_repaired(shapes, crossing) if len(crossing) else shapes, len(crossing))


def out_of_range(rings: Rings, number: int, limit: float) -> OutlineError:
    """Makes the error for an object that has a NaN, or a coordinate beyond the limit."""
    own = take_rings(rings, np.array([number]))
    values = np.concatenate([own.x, own.y])
    if np.isnan(values).any():
        return OutlineError(number, "a coordinate is NaN, missing or not a number")
    worst = values[abs(values).argmax()]
    return OutlineError(number, f"a coordinate is {worst:g}, and the limit is {limit:g}")


def _repaired(shapes: Shapes, crossing: NDArray[np.int32]) -> Shapes:
    """Gives each self-intersecting shape a new path, round the area that it fills."""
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
    """Returns the part of each shape that some of `others` cover or, without `covered`, that none of them does.

    Shape i is clipped by the next `counts[i]` of `members`, which are indices into `others`.
    """
    clipping = sweep_line.Clipping(shapes, others, members.astype(np.int32), ragged.offsets(counts), covered)
    lengths = np.diff(shapes.paths)
    longest = int(max(lengths.max(initial=0), np.diff(others.paths.take(members, axis=0)).max(initial=0)))
    capacity = 2 * longest + 1024
    vertices = 3 * int(lengths.sum())
    while True:
        out = _empty_shapes(len(counts), vertices + 3 * capacity, 0)
        progress = np.zeros(1, sweep_line.Progress)
        out.paths[:] = -1
        work = sweep_line.Workspace.sized(capacity)
        sweep_line.fill(len(counts), clipping, out._replace(x=out.x[:-PADDING]), progress, work)
        written, needed = progress[0].tolist()
        if not needed:
            return _trimmed(out, written, 0)
        if needed > MOST_PIECES:
            raise OutlineError(int(out.paths[:, 0].argmin()), "its edges cross too often, millions of times")
        capacity = max(capacity, 2 * needed)
        vertices = 2 * vertices


def filled_by_winding(shapes: Shapes) -> Shapes:
    """Returns the areas round which the paths wind, as shapes that don't cross themselves."""
    return clip_shapes(shapes, shapes, np.empty(0, np.int32), np.zeros(len(shapes.areas), np.int64), covered=False)


def _tiled(shapes: Shapes) -> Shapes:
    """Returns the shapes with their long paths cut into tiles."""
    lengths = shapes.paths[:, 1] - shapes.paths[:, 0]
    if not len(long := np.flatnonzero(lengths > LONG)):
        return shapes
    used = np.array([len(shapes.x)])
    if (capacity := len(shapes.x) + tiles.GROWTH * int(lengths[long].sum())) > MOST_VERTICES:
        raise OutlineError(int(lengths.argmax()), "it has too many vertices, hundreds of millions")
    x, y = np.empty((2, capacity + PADDING))
    x[: used[0]] = shapes.x
    y[: used[0]] = shapes.y
    shapes = shapes._replace(x=x, y=y, paths=shapes.paths.copy())
    tiles.tile(len(long), shapes, long, used, tiles.Workspace.sized(int(lengths.max())))
    return shapes._replace(x=x[: used[0] + PADDING], y=y[: used[0] + PADDING])


def take_shapes(shapes: Shapes, objects: Any) -> Shapes:
    """Selects shapes by indices, a mask or a slice. The result shares its vertices with the original."""
    if isinstance(objects, np.ndarray):  # `take` is several times quicker than indexing, for rows
        objects = objects.nonzero()[0] if objects.dtype == bool else objects
        return shapes._replace(**{name: getattr(shapes, name).take(objects, axis=0) for name in _PER_OBJECT})
    return shapes._replace(**{name: getattr(shapes, name)[objects] for name in _PER_OBJECT})


def centroids_of(shapes: Shapes) -> NDArray[np.float64]:
    """Returns the x and y of each shape's centroid, as an (objects, 2) array."""
    out = np.empty((len(shapes.areas), 2))
    kernels.centroids(len(out), shapes, out)
    return out


def as_drawn(shapes: Shapes) -> Shapes:
    """Copies the closed rings, unpacked and end to end, as the paths of new shapes. These are not fit for areas."""
    starts = ragged.offsets(shapes.drawn[:, 1] - shapes.drawn[:, 0])
    x, y = np.empty((2, starts[-1] + PADDING))
    packing.unpack(len(shapes.areas), shapes._replace(paths=shapes.drawn), starts, x, y)
    paths = np.column_stack([starts[:-1], starts[1:]]).astype(np.int32)
    return shapes._replace(x=x, y=y, packed=np.zeros(len(paths), bool), paths=paths, drawn=paths)


def rings_of(shapes: Shapes) -> Rings:
    """Recovers the outlines as they were drawn, with closed rings."""
    drawn = as_drawn(shapes)
    x = drawn.x[:-PADDING]
    y = drawn.y[:-PADDING]
    object_starts = np.append(0, drawn.paths[:, 1])
    is_separator = np.isnan(x)
    begins = np.append(False, is_separator)
    begins[object_starts] = True
    places = np.flatnonzero(begins)
    ring_starts = places - ragged.offsets(is_separator)[places]
    x = x[~is_separator]
    y = y[~is_separator]
    firsts = ring_starts[:-1]
    lengths = np.diff(ring_starts)
    u = x - np.repeat(x[firsts], lengths)
    v = y - np.repeat(y[firsts], lengths)
    twice_areas = np.add.reduceat(u * np.roll(v, -1) - v * np.roll(u, -1), firsts)
    objects = np.searchsorted(places, object_starts)
    holes = twice_areas < 0
    holes[objects[:-1][np.diff(objects) == 1]] = False  # whatever rounding makes of a ring with no area
    return Rings(x, y, ring_starts, holes, objects)


class PackedBlock(NamedTuple):
    """Shapes that are ready to be added to a `ShapeBuffer`."""

    shapes: Shapes  # as `packing.append` takes them
    needs: tuple[int, ...]  # the fields of `Usage`


def packed_block(shapes: Shapes) -> PackedBlock:
    """Packs the paths that can be packed. None of the given paths may be packed already."""
    codes = np.empty(len(shapes.x) + PADDING, np.uint32)
    packed = np.empty(len(shapes.areas), bool)
    needs = np.zeros(1, Usage)
    packing.pack(len(packed), shapes, codes, packed, needs)
    objects, vertices, used_codes, rows = needs[0].tolist()
    if not vertices:  # so that a block which waits holds little memory
        shapes = shapes._replace(x=np.empty(PADDING), y=np.empty(PADDING))
    # A vector store may run past a block's end, while another thread writes the next block.
    room = (count and count + PADDING for count in (vertices, used_codes, rows))
    return PackedBlock(shapes._replace(codes=codes[:used_codes], packed=packed), (objects, *room))


class ShapeBuffer:
    """Joins blocks of shapes as they arrive, a few at a time and in parallel, so that their memory can be reused."""

    # The place in `Usage` of the count of each array's elements
    _COUNTERS = dict.fromkeys(_PER_OBJECT, 0) | {"x": 1, "y": 1, "codes": 2, "rows": 3}

    def __init__(self) -> None:
        self._shapes = _empty_shapes(0, 0, 0)
        self._used: tuple[int, ...] = (0, 0, 0, 0)
        self._written: tuple[int, ...] = self._used
        self._waiting: list[tuple[PackedBlock, tuple[int, ...]]] = []
        self._blocks_at_once = flow.threads_for(_MOST_WAITING_SECONDS)
        self._growth = 3.0

    def __len__(self) -> int:
        return self._used[0]

    def add(self, block: PackedBlock, fraction: float | None = None) -> None:
        """Appends a block. `fraction` is how much of the whole will then have arrived, if that is known."""
        self._waiting.append((block, self._used))
        self._used = tuple(map(add, self._used, block.needs))
        if max(self._used) > MOST_VERTICES:
            raise OutlineError(0, f"a set may have at most {MOST_VERTICES:,} vertices")
        self._growth = min(1.5 / fraction, 1000) if fraction else 3  # memory that is never touched costs nothing
        if len(self._waiting) >= self._blocks_at_once:
            self._write_waiting()

    def _write(self, waiting: tuple[PackedBlock, tuple[int, ...]]) -> None:
        (block, _), starts = waiting
        first_code = starts[self._COUNTERS["codes"]]
        self._shapes.codes[first_code : first_code + len(block.codes)] = block.codes
        packing.append(len(block.areas), block, self._shapes, np.array([starts], Usage))

    def _write_waiting(self) -> None:
        for name, counter in self._COUNTERS.items():
            array = getattr(self._shapes, name)
            if self._used[counter] + (PADDING if counter else 0) > len(array):
                larger = np.empty((int(self._used[counter] * self._growth) + PADDING, *array.shape[1:]), array.dtype)
                larger[: self._written[counter]] = array[: self._written[counter]]
                self._shapes = self._shapes._replace(**{name: larger})
        flow.each(self._write, self._waiting, seconds=(sum(self._used) - sum(self._written)) * _SECONDS_PER_ELEMENT)
        self._written = self._used
        self._waiting = []

    def joined(self) -> Shapes:
        self._write_waiting()
        objects, vertices, codes, rows = self._used
        whole = _trimmed(self._shapes, vertices, rows)._replace(codes=self._shapes.codes[: codes + PADDING])
        return take_shapes(whole, np.s_[:objects])
