"""Label masks, held as runs. Pixel (row, column) is the square from (column, row) to (column + 1, row + 1)."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow, ragged
from biolanes.pathology.choices import ask
from biolanes.pathology.geometry import shapes as geometry
from biolanes.pathology.geometry.kernels import runs as kernels
from biolanes.pathology.geometry.kernels.layout import Rings, Runs, Shapes
from biolanes.pathology.segmentation import Segmentation

MOST_CLASSES = 64
"""A mask with more values than this is taken to number objects."""
MOST_CONTOUR_PIXELS = 1 << 28
"""In the box of a contour through pixel centres."""

_SMALLEST_PIECE = 16
_RUNS_PER_STEP = 1 << 17


class Tile(NamedTuple):
    top: int
    left: int
    pixels: NDArray[Any]  # (rows, columns)


class Image(NamedTuple):
    """A mask that has yet to be read. Its tiles cover it in the order of a raster scan; empty ones may be absent."""

    format: str
    size: tuple[int, int]  # rows, columns
    tiles: Iterable[Callable[[], Tile]]


class _Found(NamedTuple):
    """Runs, with their pixels' values."""

    rows: NDArray[np.int32]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    values: NDArray[Any]


class Mask:
    """Runs whose owners are numbered from 0 without gaps."""

    def __init__(self, runs: Runs, objects: int, size: tuple[int, int]) -> None:
        self.runs = runs
        self.size = size
        moments = np.zeros((objects, 3))
        kernels.measure(len(runs.rows), runs, moments)
        self.areas = moments[:, 0].copy()
        self.centroids = moments[:, 1:] / moments[:, :1]

    def traced(self) -> Shapes:
        """The outlines along the pixels' edges."""
        order = np.argsort(self.runs.owners, kind="stable")
        starts = ragged.offsets(np.bincount(self.runs.owners, minlength=len(self.areas)))
        cuts = np.unique([0, *np.searchsorted(starts, np.arange(0, len(order), _RUNS_PER_STEP)), len(self.areas)])

        def trace_objects(block: int) -> Shapes:
            own = starts[cuts[block] : cuts[block + 1] + 1]
            chosen = order[own[0] : own[-1]]
            return geometry.prepare(_trace(Runs(*(column[chosen] for column in self.runs)), own - own[0])).shapes

        store = geometry.Store()
        for block, shapes in enumerate(flow.map(trace_objects, range(len(cuts) - 1))):
            store.add(shapes, starts[cuts[block + 1]] / len(order))
        return store.joined()


def _blank_runs(count: int) -> Runs:
    return Runs(*np.empty((4, count), np.int32))


def _trace(runs: Runs, starts: NDArray[np.int64]) -> Rings:
    count = int(starts[-1])
    x, y = np.empty((2, 4 * count))
    out = Rings(x, y, np.zeros(count + 1, np.int64), np.empty(count, bool), np.zeros_like(starts))
    kernels.trace(len(starts) - 1, runs, starts, out, 2 * int(np.diff(starts).max(initial=0)))
    return geometry.filled_part(out, len(starts) - 1)


def covered_pixels(contours: Rings) -> Rings:
    """For contours through pixel centres, as OpenCV traces them, the outlines of those pixels and all between."""
    count = len(contours.object_starts) - 1
    firsts = contours.ring_starts[contours.object_starts]
    if not (sound := np.maximum(abs(contours.x), abs(contours.y)) <= 1e9).all():
        raise geometry.out_of_range(contours, int(np.searchsorted(firsts, sound.argmin(), "right")) - 1, 1e9)
    contours = contours._replace(x=np.rint(contours.x), y=np.rint(contours.y))
    boxes = np.zeros((count, 4), np.int64)
    present = np.diff(firsts) > 0
    for axis, values in enumerate((contours.x, contours.y)):
        boxes[present, axis] = least = np.minimum.reduceat(values, firsts[:-1][present])
        boxes[present, axis + 2] = np.maximum.reduceat(values, firsts[:-1][present]) - least + 1
    pixels = boxes[:, 2] * boxes[:, 3]
    if (most := int(pixels.max(initial=0))) > MOST_CONTOUR_PIXELS:
        raise geometry.OutlineError(int(pixels.argmax()), f"its box has more than {MOST_CONTOUR_PIXELS:,} pixels")
    starts = np.zeros(count + 1, np.int64)
    room = 2 * int(boxes[:, 3].sum()) + 1
    while True:
        runs = _blank_runs(room)
        kernels.paint(count, contours, boxes, runs, starts, most, most)
        if starts[-1] < room:
            return _trace(runs, starts)
        room = int(starts[-1]) + 1


def _by_rows(pixels: NDArray[Any]) -> NDArray[Any]:
    """As kernels take them. One that is stored by columns, as MATLAB's are, is turned a few columns at a time."""
    dtype = pixels.dtype.newbyteorder("=")
    if abs(pixels.strides[1]) <= abs(pixels.strides[0]):
        return np.ascontiguousarray(pixels, dtype)
    turned = np.empty(pixels.shape, dtype)
    for left in range(0, pixels.shape[1], 64):
        # The padded copy keeps the columns from falling into the same few sets of the cache.
        turned[:, left : left + 64] = np.pad(pixels[:, left : left + 64].T, ((0, 0), (0, 8))).T[:-8]
    return turned


def _runs_of(load: Callable[[], Tile]) -> tuple[int, _Found]:
    top, left, pixels = load()
    pixels = _by_rows(pixels)
    bits = pixels.view(f"u{pixels.itemsize}")
    room = pixels.size // 32 + 1
    while True:
        runs = _blank_runs(room)
        values = np.empty(room, bits.dtype)
        used = np.zeros(1, np.int64)
        kernels.find_runs(len(bits), bits, runs, values, used)
        if (count := int(used[0])) < room:
            rows = runs.rows[:count] + top
            starts = runs.starts[:count] + left
            ends = runs.ends[:count] + left
            return top, _Found(rows, starts, ends, values[:count].view(pixels.dtype).copy())
        room = count + 1


def _joined(parts: Sequence[_Found]) -> _Found:
    return parts[0] if len(parts) == 1 else _Found(*map(np.concatenate, zip(*parts, strict=True)))


def _stitched(tiles: list[_Found]) -> _Found:
    """The runs of a row of tiles, in order, and made whole where the tiles cut them."""
    if len(tiles) == 1:
        return tiles[0]
    found = _joined(tiles)
    order = np.argsort(found.rows, kind="stable")
    rows, starts, ends, values = (column[order] for column in found)
    cut = np.ones(len(rows) + 1, bool)
    cut[1:-1] = (starts[1:] != ends[:-1]) | (rows[1:] != rows[:-1]) | (values[1:] != values[:-1])
    return _Found(rows[cut[:-1]], starts[cut[:-1]], ends[cut[1:]], values[cut[:-1]])


def _read_runs(image: Image) -> _Found:
    tiles = flow.map(_runs_of, image.tiles, name="find runs")
    bands = [_stitched([found for _, found in band]) for _, band in groupby(tiles, lambda tile: tile[0])]
    return _joined(bands or [_Found(*np.empty((4, 0), np.int32))])


def _numbered(name: str, found: _Found) -> tuple[NDArray[Any], Runs]:
    """The mask's values, in order, and the runs with their places among those."""
    if found.values.dtype.kind in "fi":
        with np.errstate(invalid="ignore"):
            whole = found.values.astype(np.int64)
        if (bad := (whole != found.values) | (whole < 0)).any():
            at = bad.argmax()
            raise InputError(
                f"{name}: the pixel at x = {found.starts[at]}, y = {found.rows[at]} is {found.values[at]}, "
                "but a label is a whole number, and 0 for the background"
            )
        found = found._replace(values=whole)
        if not whole.all():  # a float's negative zero
            found = _Found(*(column[whole != 0] for column in found))
    values = found.values.view(np.uint8) if found.values.dtype == bool else found.values
    owners: NDArray[Any]
    if (greatest := int(values.max(initial=0))) > 8 * len(values) + 65536:
        labels, owners = np.unique(values, return_inverse=True)
    else:
        present = np.zeros(greatest + 1, bool)
        present[values] = True
        labels = np.flatnonzero(present)
        owners = (np.cumsum(present, dtype=np.int32) - 1)[values]
    return labels, Runs(found.rows, found.starts, found.ends, owners.astype(np.int32, copy=False))


def _pieces(runs: Runs, size: tuple[int, int]) -> tuple[Mask, NDArray[np.int32]]:
    """The 4-connected pieces of each owner, and their owners."""
    roots = np.empty(len(runs.rows), np.int64)
    kernels.connect(1, runs, roots)
    is_first = roots == np.arange(len(roots))
    owners = (np.cumsum(is_first, dtype=np.int32) - 1)[roots]
    return Mask(runs._replace(owners=owners), int(is_first.sum()), size), runs.owners[is_first]


def segment(name: str, image: Image, kind: str | None) -> Segmentation:
    """The objects of a mask whose values number `kind`: "objects", "classes", or None if that is not known."""
    labels, runs = _numbered(name, _read_runs(image))
    if kind == "classes" or (kind is None and 0 < len(labels) <= MOST_CLASSES):
        pieces, owners = _pieces(runs, image.size)
        count = len(owners)
        sizable = int((pieces.areas >= _SMALLEST_PIECE).sum())
        if kind == "classes" or (len(labels) == 1 and count > 1):
            classes = labels[owners] if kind == "classes" else None
            how = f"{image.format} mask of {kind or 'one value'}, split into 4-connected objects"
            split = Segmentation(name, how, pieces, lambda: (None, classes), np.arange(count))
            if kind is None:
                split.warnings.append(f"{name} is a binary mask, so it was split into {count:,} connected objects")
            return split
        if sizable >= 2 * len(labels) + 4:
            raise InputError(
                f"{name}: its {len(labels)} values lie in {count:,} separate pieces, so they may be classes and not "
                f"objects. Say which with {ask('mask', 'classes', 'objects')}"
            )
    mask = Mask(runs, len(labels), image.size)
    return Segmentation(name, f"{image.format} label mask", mask, lambda: (labels, None), np.arange(len(labels)))


def shared_pixels(a: Mask, b: Mask) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """The (n, 2) pairs of objects that share pixels, and how many they share."""
    slots = 4 << (len(a.areas) + len(b.areas)).bit_length()
    while True:
        keys = np.empty(slots, np.int64)
        pixels = np.zeros(slots)
        used = np.zeros(1, np.int64)
        kernels.count_shared(1, a.runs, b.runs, keys, pixels, used)
        if 2 * used[0] <= slots:
            filled = np.flatnonzero(pixels != 0)
            return np.column_stack([keys[filled] >> 32, keys[filled] & 0xFFFFFFFF]).astype(np.int32), pixels[filled]
        slots *= 4
