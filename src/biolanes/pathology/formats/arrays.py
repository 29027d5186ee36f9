"""What the axes of a label array are, and its division into tiles."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.choices import Choices, ask
from biolanes.pathology.formats.source import MaskSource, PatchSource, Tile
from biolanes.pathology.geometry.masks import Planes, Spacing
from biolanes.pathology.geometry.transforms import Transform

TILE_PIXELS = 1 << 22
"""About how many pixels a step takes on."""
MOST_PIXELS = 1 << 38
MOST_PIECE_PIXELS = 1 << 31
"""The limit on what has to be decoded at once: a PNG, or one tile, strip or chunk."""

_MOST_CHANNELS = 8
"""A last axis that is no longer than this, after two that are longer, holds channels."""
_KNOWN_CHANNELS = (2, 6)  # CoNIC's and PanNuke's


class StoredArray(NamedTuple):
    """Anything that is sliced like a NumPy array, with what its file says of it."""

    format: str
    array: Any
    chunks: Sequence[int] | None = None
    axes: str = ""  # a letter for each axis, as in OME
    spacing: Spacing | None = None
    placement: Transform | None = None
    release: Callable[[NDArray[Any]], None] | None = None


class _Layout(NamedTuple):
    """The axis of each of N or Z, Y, X and C that an array has. Its other axes are taken at one place."""

    axes: dict[str, int]
    places: Sequence[int]
    remark: str = ""
    presumed: bool = False


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turns any error of a library into an `InputError` that names the file."""
    try:
        yield
    except (InputError, MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:  # each library and codec has exception classes of its own
        raise InputError(f"{name}: the image is truncated, corrupt or of an unknown kind ({error})") from error


def check_piece(name: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MOST_PIECE_PIXELS:
        raise InputError(
            f"{name}: it is stored in a piece of shape {tuple(shape)}, and the limit is {MOST_PIECE_PIXELS:,} pixels. "
            "Save a larger mask as a tiled TIFF"
        )


def ask_for_axes(name: str, cause: str) -> InputError:
    return InputError(
        f"{name}: {cause}. Say what its axes are with {ask('axes', 'ZYX', 'NYX', 'YXC', 'NYXC')}: Z for a volume, "
        f"N for patches and C for channels. Or choose one plane with {ask('z_plane', 'N')}"
    )


def _named_axes(name: str, stored: StoredArray, given: str | None) -> tuple[dict[str, int], bool]:
    """Names the axes that are longer than 1, by the option, the file or the shape. Also says if it was by the shape.

    An array whose axes are unknown gets only Y and X. No volume is presumed, because a time series, or cells above
    their nuclei, can't be told from one.
    """
    shape = stored.array.shape
    long_axes = [axis for axis, size in enumerate(shape) if size != 1]
    for candidates in (range(len(shape)), long_axes):
        if given and len(given) == len(candidates):
            return dict(zip(given, candidates, strict=True)), False
    if len(long_axes) <= 2:
        y, x = long_axes if len(long_axes) == 2 else (len(shape) - 2, len(shape) - 1)
        return {"Y": y, "X": x}, False
    declared = "".join(stored.axes[axis] for axis in long_axes) if len(stored.axes) == len(shape) else ""
    if given and declared != "YXC":
        raise InputError(f"{name}: its shape is {tuple(shape)}, which does not have the axes {given}")
    if sorted(declared) == sorted("ZYX") or declared == "YXC":
        return dict(zip(declared, long_axes, strict=True)), False
    *_, rows, columns, last = (shape[axis] for axis in long_axes)
    if last <= _MOST_CHANNELS < min(rows, columns) and len(long_axes) <= 4:
        return dict(zip("NYXC"[-len(long_axes) :], long_axes, strict=True)), True
    return {"Y": long_axes[-2], "X": long_axes[-1]}, False


def _layout(name: str, stored: StoredArray, choices: Choices) -> _Layout:
    shape = tuple(stored.array.shape)
    axes, presumed = _named_axes(name, stored, choices.axes)
    if choices.z_plane is not None:
        if "N" in axes and "C" in axes:
            raise InputError(f"{name}: its shape is {shape}, so it holds patches and channels, and no z planes")
        is_classed = "C" in axes and not presumed and ("Z" in axes or not choices.axes)
        axes = {letter: axes[letter] for letter in ("YXC" if is_classed else "YX")}
        presumed = False
    stack = [1 if axis in axes.values() else size for axis, size in enumerate(shape)]
    planes = math.prod(stack)
    if planes == 1:
        if presumed and "C" in axes and shape[axes["C"]] not in _KNOWN_CHANNELS:
            raise ask_for_axes(name, f"its shape is {shape}")
        return _Layout(axes, [0] * len(shape), presumed=presumed)
    if choices.z_plane is None:
        raise ask_for_axes(name, f"its shape is {shape}")
    if choices.z_plane >= planes:
        raise InputError(f"{name}: choose among its {planes} planes with {ask('z_plane', f'0..{planes - 1}')}")
    places = [int(place) for place in np.unravel_index(choices.z_plane, stack)]
    return _Layout(axes, places, f" (plane {choices.z_plane} of {planes})")


def _tile_shape(chunk: Sequence[int], whole: Sequence[int], pixels: int) -> list[int]:
    """Grows a chunk of planes, rows and columns to about so many pixels. Each axis is filled before the one above."""
    shape = list(chunk)
    for axis in (2, 1, 0):
        shape[axis] = min(shape[axis] * max(pixels // math.prod(shape), 1), max(whole[axis], 1))
        if shape[axis] < whole[axis]:
            break
    return shape


def source_of(name: str, stored: StoredArray, choices: Choices) -> MaskSource | PatchSource:
    """Makes a source of an array: an image, a volume, or patches."""
    array = stored.array
    shape = tuple(array.shape)
    if array.dtype.kind not in "buif" or array.dtype.itemsize > 8:
        raise InputError(f"{name}: a mask holds whole numbers, not {array.dtype}")
    check_piece(name, stored.chunks or ())
    if len(shape) < 2:
        raise InputError(f"{name}: a mask has two axes, but its shape is {shape}")
    layout = _layout(name, stored, choices)
    order = [layout.axes.get("Z", layout.axes.get("N")), *map(layout.axes.get, "YXC")]
    count, height, width, channels = (1 if axis is None else shape[axis] for axis in order)
    held = count if "Z" in layout.axes else 1
    if held * height * width > MOST_PIXELS or max(held * (height + 1), width) >= 2**31:
        raise InputError(f"{name}: its shape is {shape}, and a mask may have {MOST_PIXELS:,} pixels")
    chunk = [stored.chunks[axis] if stored.chunks and axis is not None else 1 for axis in order[:3]]
    depth, rows, columns = _tile_shape(chunk, (count, height, width), TILE_PIXELS // max(channels, 1))

    def load(planes: range, first: int, top: int, left: int) -> Tile:
        index: list[Any] = [slice(place, place + 1) for place in layout.places]
        spans = np.s_[first : min(first + depth, planes.stop), top : top + rows, left : left + columns, :]
        for axis, span in zip(order, spans, strict=True):
            if axis is not None:
                index[axis] = span
        with decoding(name):
            pixels = np.asarray(array[tuple(index)])
        used = [axis for axis in order if axis is not None]
        arranged = pixels.transpose(used + [axis for axis in range(len(shape)) if axis not in used])
        extents = [1 if axis is None else pixels.shape[axis] for axis in order]
        return Tile(first - planes.start, top, left, arranged.reshape(extents))

    def block(planes: range, meaning: Planes) -> MaskSource:
        tiles = (
            partial(load, planes, first, top, left)
            for first in planes[::depth]
            for top in range(0, height, rows)
            for left in range(0, width, columns)
        )
        format = stored.format + layout.remark
        placement = stored.placement
        return MaskSource(format, (height, width), tiles, meaning, channels, layout.presumed, placement, stored.release)

    if "N" in layout.axes:
        return PatchSource(count, (height, width), lambda planes: block(planes, Planes("patches", len(planes))))
    if "Z" in layout.axes:
        return block(range(count), Planes("volume", count, choices.spacing or stored.spacing))
    return block(range(1), Planes())
