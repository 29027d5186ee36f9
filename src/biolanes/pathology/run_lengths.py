"""Run-length encoding of a label image, a tile at a time, so that the image is never held whole."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow, ragged
from biolanes.pathology.formats.source import MaskSource, Tile
from biolanes.pathology.geometry.kernels import runs as kernels
from biolanes.pathology.geometry.masks import blank_runs


class ValueRuns(NamedTuple):
    """Runs with their pixel values, before those are numbered as objects. No run is background in every channel."""

    rows: NDArray[np.int32]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    values: NDArray[Any]  # (runs,), or (runs, channels)

    def where(self, chosen: Any) -> "ValueRuns":
        return ValueRuns(*(column[chosen] for column in self))


def labelled(runs: ValueRuns) -> ValueRuns:
    """Drops the runs of background."""
    return runs.where(runs.values != 0 if runs.values.ndim == 1 else runs.values.any(axis=1))


def merged(runs: ValueRuns) -> ValueRuns:
    """Joins neighbouring runs that have the same value."""
    rows, starts, ends, values = runs
    differs = values[1:] != values[:-1]
    cut = np.ones(len(rows) + 1, bool)
    cut[1:-1] = (
        (starts[1:] != ends[:-1]) | (rows[1:] != rows[:-1]) | (differs.any(axis=1) if differs.ndim > 1 else differs)
    )
    return ValueRuns(rows[cut[:-1]], starts[cut[:-1]], ends[cut[1:]], values[cut[:-1]])


def numbered(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Returns the distinct values in order, and each element's index among them. Values are whole numbers from 0."""
    if (greatest := int(values.max(initial=0))) > 8 * len(values) + 65536:
        distinct, indices = np.unique(values, return_inverse=True)
        return distinct, indices.astype(np.int32)
    present = np.zeros(greatest + 1, bool)
    present[values] = True
    distinct = np.flatnonzero(present)
    index_of = np.empty(greatest + 1, np.int32)
    index_of[distinct] = np.arange(len(distinct), dtype=np.int32)
    return distinct, index_of[values]


def _row_major(pixels: NDArray[Any]) -> NDArray[Any]:
    """Returns a tile as (planes * rows, columns * channels), in row-major order and native byte order.

    An image that is stored by columns, as MATLAB's are, is transposed a few columns at a time.
    """
    dtype = pixels.dtype.newbyteorder("=")
    planes, rows, columns, channels = pixels.shape
    if planes > 1 or channels > 1 or abs(pixels.strides[2]) <= abs(pixels.strides[1]):
        return np.ascontiguousarray(pixels, dtype).reshape(planes * rows, columns * channels)
    copy = np.empty((rows, columns), dtype)
    for left in range(0, columns, 64):
        # The padded copy keeps the columns from falling into the same few sets of the cache.
        copy[:, left : left + 64] = np.pad(pixels[0, :, left : left + 64, 0].T, ((0, 0), (0, 8))).T[:-8]
    return copy


def _encoded(pixels: NDArray[Any], channels: int) -> ValueRuns:
    """Finds the runs of what `_row_major` gives."""
    bits = pixels.view(f"u{pixels.itemsize}")
    capacity = pixels.size // channels // 8 + 1  # memory that is reserved and never touched costs nothing
    while True:
        runs = blank_runs(capacity)
        values = np.empty(capacity, bits.dtype)
        used = np.zeros(1, np.int64)
        if channels == 1:
            kernels.find_runs(len(bits), bits, runs, values, used)
        else:
            kernels.find_channel_runs(len(bits), bits, channels, runs, used)
        if (count := int(used[0])) < capacity:
            break
        capacity = count + 1
    rows, starts, ends = (column[:count] for column in runs[:3])
    if channels == 1:
        return ValueRuns(rows, starts, ends, values[:count].view(pixels.dtype).copy())
    places = rows.astype(np.int64) * (pixels.shape[1] // channels) + starts
    return labelled(ValueRuns(rows, starts, ends, pixels.reshape(-1, channels).take(places, axis=0)))


def _whole_numbers(name: str, image: MaskSource, runs: ValueRuns) -> ValueRuns:
    """Refuses values that can't be labels."""
    values = runs.values
    if values.dtype.kind in "bu" or (values.dtype.kind == "i" and values.min(initial=0) >= 0):
        return runs._replace(values=values.view(np.uint8)) if values.dtype == bool else runs
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    if (bad := (whole != values) | (whole < 0)).any():
        at = np.unravel_index(bad.argmax(), bad.shape)
        raise InputError(
            f"{name}: the pixel at x = {runs.starts[at[0]]}, y = {runs.rows[at[0]] % (image.size[0] + 1)} is "
            f"{values[at]}, but a label is a whole number, and 0 for the background"
        )
    runs = runs._replace(values=whole)
    return runs if whole.ndim > 1 or whole.all() else labelled(runs)  # a float's negative zero


def _tile_runs(name: str, image: MaskSource, load: Callable[[], Tile]) -> tuple[tuple[int, int], ValueRuns]:
    """Loads a tile. Returns the band of tiles whose rows it shares, and its runs in the mask's coordinates."""
    plane, top, left, pixels = load()
    planes, height, _, channels = pixels.shape
    rows, starts, ends, values = _encoded(_row_major(pixels), channels)
    if image.release:
        image.release(pixels)
    plane_rows = image.size[0] + 1
    if planes > 1:
        rows = rows + rows // height * (plane_rows - height)
    runs = ValueRuns(rows + (plane * plane_rows + top), starts + left, ends + left, values)
    return (plane, top if planes == 1 else 0), _whole_numbers(name, image, runs)


def _stitched(tiles: list[ValueRuns]) -> ValueRuns:
    """Joins the runs of a band of tiles in raster order, and merges those that a tile's border cut in two."""
    if len(tiles) == 1:
        return tiles[0]
    runs = ragged.concatenate(tiles)
    return merged(runs.where(np.argsort(runs.rows, kind="stable")))


def read_runs(name: str, image: MaskSource) -> ValueRuns:
    tiles = flow.map(partial(_tile_runs, name, image), image.tiles, name="find runs")
    bands = [_stitched([runs for _, runs in band]) for _, band in groupby(tiles, lambda tile: tile[0])]
    rows = np.empty(0, np.int32)
    values = rows if image.channels == 1 else rows.reshape(0, image.channels)
    return ragged.concatenate(bands or [ValueRuns(rows, rows, rows, values)])
