"""From a label image to a `Segmentation`. The image is run-length encoded a tile at a time, and never held whole."""

from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow, ragged
from biolanes.pathology.choices import ask
from biolanes.pathology.formats.source import MaskSource, Tile
from biolanes.pathology.geometry.kernels import runs as kernels
from biolanes.pathology.geometry.kernels.layout import Runs
from biolanes.pathology.geometry.masks import Mask, blank_runs, connected_components
from biolanes.pathology.geometry.segmentation import Segmentation

MOST_CLASSES = 64
"""A mask with more values than this is taken to number objects."""

_SMALLEST_PIECE = 16
"""A connected component of fewer pixels is a speck, and is no sign that a value stands for a class."""


class _ValueRuns(NamedTuple):
    """Runs with their pixel values, before those are numbered as objects."""

    rows: NDArray[np.int32]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    values: NDArray[Any]


def _row_major(pixels: NDArray[Any]) -> NDArray[Any]:
    """Returns the pixels in row-major order and native byte order.

    An array that is stored by columns, as MATLAB's are, is transposed a few columns at a time.
    """
    dtype = pixels.dtype.newbyteorder("=")
    if abs(pixels.strides[1]) <= abs(pixels.strides[0]):
        return np.ascontiguousarray(pixels, dtype)
    copy = np.empty(pixels.shape, dtype)
    for left in range(0, pixels.shape[1], 64):
        # The padded copy keeps the columns from falling into the same few sets of the cache.
        copy[:, left : left + 64] = np.pad(pixels[:, left : left + 64].T, ((0, 0), (0, 8))).T[:-8]
    return copy


def _tile_runs(load: Callable[[], Tile]) -> tuple[int, _ValueRuns]:
    """Loads a tile, and returns its top row and its runs in the image's coordinates."""
    top, left, pixels = load()
    pixels = _row_major(pixels)
    bits = pixels.view(f"u{pixels.itemsize}")
    capacity = pixels.size // 32 + 1
    while True:
        runs = blank_runs(capacity)
        values = np.empty(capacity, bits.dtype)
        used = np.zeros(1, np.int64)
        kernels.find_runs(len(bits), bits, runs, values, used)
        if (count := int(used[0])) < capacity:
            rows = runs.rows[:count] + top
            starts = runs.starts[:count] + left
            ends = runs.ends[:count] + left
            return top, _ValueRuns(rows, starts, ends, values[:count].view(pixels.dtype).copy())
        capacity = count + 1


def _stitched(tiles: list[_ValueRuns]) -> _ValueRuns:
    """Joins the runs of a row of tiles in raster order, and merges those that a tile's border cut in two."""
    if len(tiles) == 1:
        return tiles[0]
    value_runs = ragged.concatenate(tiles)
    order = np.argsort(value_runs.rows, kind="stable")
    rows, starts, ends, values = (column[order] for column in value_runs)
    cut = np.ones(len(rows) + 1, bool)
    cut[1:-1] = (starts[1:] != ends[:-1]) | (rows[1:] != rows[:-1]) | (values[1:] != values[:-1])
    return _ValueRuns(rows[cut[:-1]], starts[cut[:-1]], ends[cut[1:]], values[cut[:-1]])


def _read_runs(image: MaskSource) -> _ValueRuns:
    tiles = flow.map(_tile_runs, image.tiles, name="find runs")
    bands = [_stitched([value_runs for _, value_runs in band]) for _, band in groupby(tiles, lambda tile: tile[0])]
    return ragged.concatenate(bands or [_ValueRuns(*np.empty((4, 0), np.int32))])


def _number_values(name: str, value_runs: _ValueRuns) -> tuple[NDArray[Any], Runs]:
    """Returns the mask's distinct values in order, and the runs with each value replaced by its index."""
    if value_runs.values.dtype.kind in "fi":
        with np.errstate(invalid="ignore"):
            whole = value_runs.values.astype(np.int64)
        if (bad := (whole != value_runs.values) | (whole < 0)).any():
            at = bad.argmax()
            raise InputError(
                f"{name}: the pixel at x = {value_runs.starts[at]}, y = {value_runs.rows[at]} is "
                f"{value_runs.values[at]}, but a label is a whole number, and 0 for the background"
            )
        value_runs = value_runs._replace(values=whole)
        if not whole.all():  # a float's negative zero
            value_runs = _ValueRuns(*(column[whole != 0] for column in value_runs))
    values = value_runs.values.view(np.uint8) if value_runs.values.dtype == bool else value_runs.values
    owners: NDArray[Any]
    if (greatest := int(values.max(initial=0))) > 8 * len(values) + 65536:
        labels, owners = np.unique(values, return_inverse=True)
    else:
        present = np.zeros(greatest + 1, bool)
        present[values] = True
        labels = np.flatnonzero(present)
        owners = (np.cumsum(present, dtype=np.int32) - 1)[values]
    return labels, Runs(value_runs.rows, value_runs.starts, value_runs.ends, owners.astype(np.int32, copy=False))


def segment(name: str, image: MaskSource, kind: str | None) -> Segmentation:
    """Finds the objects of a mask. `kind` says what its values number: "objects", "classes", or None if unknown."""
    labels, runs = _number_values(name, _read_runs(image))
    if kind == "classes" or (kind is None and 0 < len(labels) <= MOST_CLASSES):
        components, owners = connected_components(runs, image.size)
        count = len(owners)
        sizable = int((components.areas >= _SMALLEST_PIECE).sum())
        if kind == "classes" or (len(labels) == 1 and count > 1):
            classes = labels[owners] if kind == "classes" else None
            description = f"{image.format} mask of {kind or 'one value'}, split into 4-connected objects"
            split = Segmentation(name, description, components, lambda: (None, classes), np.arange(count))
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
