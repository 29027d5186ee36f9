"""Label masks: arrays, npy, PNG, TIFF and OME-Zarr. All but PNG are read a tile at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.choices import ask
from biolanes.pathology.masks import Image, Tile

TILE_PIXELS = 1 << 22
"""About how many pixels a step takes on."""
MOST_PNG_PIXELS = 1 << 31


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:  # each library and codec has exception classes of its own
        raise InputError(f"{name}: the image is truncated, corrupt or of an unknown kind ({error})") from error


def _plane(name: str, planes: int, z_plane: int | None, shape: Sequence[int]) -> tuple[int, str]:
    """Which of a stack's planes to read, and how to say so."""
    if planes == 1:
        return 0, ""
    if z_plane is None or z_plane >= planes:
        raise InputError(
            f"{name}: its shape is {tuple(shape)}, but a mask is one plane. Choose among its {planes} "
            f"with {ask('z_plane', f'0..{planes - 1}')}"
        )
    return z_plane, f" (plane {z_plane} of {planes})"


def _checked_type(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise InputError(f"{name}: a mask holds whole numbers, not {dtype}")


def _without_colour(pixels: NDArray[Any]) -> NDArray[Any]:
    """One value for each colour of (rows, columns, channels), and 0 for black or clear."""
    if pixels.shape[2] in (2, 4):
        pixels = np.where(pixels[..., -1:] == 0, 0, pixels[..., :-1]).astype(pixels.dtype)
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    wide: NDArray[Any] = pixels.astype(np.uint64 if pixels.itemsize > 1 else np.uint32)
    red, green, blue = wide[..., 0], wide[..., 1], wide[..., 2]
    bits = 8 * min(pixels.itemsize, 2)
    return np.where((red == green) & (green == blue), red, 1 << 3 * bits | red << 2 * bits | green << bits | blue)


def from_array(name: str, format: str, array: Any, z_plane: int | None, chunks: Sequence[int] | None = None) -> Image:
    """From anything that is sliced like a NumPy array. Axes of length 1 don't count."""
    _checked_type(name, array.dtype)
    if array.ndim < 2:
        raise InputError(f"{name}: a mask has two axes, but its shape is {array.shape}")
    long_axes = [axis for axis, size in enumerate(array.shape) if size != 1]
    axes = long_axes[-2:] if len(long_axes) >= 2 else [array.ndim - 2, array.ndim - 1]
    if len(long_axes) == 3 and array.shape[-1] <= 4 < array.shape[long_axes[0]]:  # channels last
        axes = long_axes[:2]
    stack = [1 if axis in axes else size for axis, size in enumerate(array.shape)]
    plane, chosen = _plane(name, math.prod(stack), z_plane, array.shape)
    height, width = (array.shape[axis] for axis in axes)
    rows, columns = (chunks[axis] for axis in axes) if chunks else (1, max(width, 1))
    columns = min(columns * max(TILE_PIXELS // (rows * columns), 1), max(width, 1))
    rows *= max(TILE_PIXELS // (rows * columns), 1)

    def load(top: int, left: int) -> Tile:
        index: list[Any] = [int(place) for place in np.unravel_index(plane, stack)]
        index[axes[0]], index[axes[1]] = slice(top, top + rows), slice(left, left + columns)
        with _decoding(name):
            return Tile(top, left, np.asarray(array[tuple(index)]))

    tiles = (partial(load, top, left) for top in range(0, height, rows) for left in range(0, width, columns))
    return Image(format + chosen, (height, width), tiles)


def read_npy(name: str, file: str | BinaryIO, z_plane: int | None) -> Image:
    try:
        array = np.load(file, mmap_mode="r" if isinstance(file, str) else None, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{name}: it is truncated, or is not a plain array of numbers ({error})") from error
    return from_array(name, "npy", array, z_plane)


def read_png(name: str, file: BinaryIO) -> Image:
    from PIL.PngImagePlugin import PngImageFile  # Image.open would refuse a whole slide for its size

    with _decoding(name), PngImageFile(file) as image:
        if image.width * image.height > MOST_PNG_PIXELS:
            raise InputError(f"{name}: a PNG may have {MOST_PNG_PIXELS:,} pixels. Save a larger mask as a tiled TIFF")
        pixels = np.asarray(image)
    if pixels.ndim == 2:
        return from_array(name, "PNG", pixels, None)
    pixels = _without_colour(pixels)
    if pixels.all():
        raise InputError(f"{name}: it is a colour picture with no black background, not a label mask")
    return from_array(name, "colour PNG", pixels, None)


def read_tiff(name: str, file: BinaryIO, z_plane: int | None) -> Image:
    import tifffile

    with _decoding(name):
        tiff = tifffile.TiffFile(file)
        series = tiff.series[0]  # the full resolution of a pyramid
        page: Any = series.keyframe
        coloured = page.photometric == tifffile.PHOTOMETRIC.RGB and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        separate, depth, height, width, samples = page.shaped
        if page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG):
            raise InputError(f"{name}: JPEG compression changes pixels' values, so this can't be a label mask")
        if separate > 1 or depth > 1 or (samples > 1 and not coloured) or series.is_truncated:
            return from_array(name, "TIFF", series.asarray(maxworkers=1), z_plane)
        _checked_type(name, series.dtype)
        plane, chosen = _plane(name, len(series), z_plane, series.shape)
        page, decode = series[plane], page.decode

    def load(index: int, data: bytes) -> Tile:
        with _decoding(name):
            pixels, (_, _, top, left, _), _ = decode(data, index)
        pixels = pixels[0, : height - top, : width - left]
        return Tile(top, left, _without_colour(pixels))

    def tiles() -> Iterator[Callable[[], Tile]]:
        for index, (offset, size) in enumerate(zip(page.dataoffsets, page.databytecounts, strict=True)):
            if offset and size:  # a sparse file leaves out tiles of background
                file.seek(offset)
                if len(data := file.read(size)) < size:
                    raise InputError(f"{name}: the file is truncated in tile or strip {index + 1}")
                yield partial(load, index, data)

    return Image(("colour TIFF" if coloured else "TIFF") + chosen, (height, width), tiles())


def read_zarr(name: str, z_plane: int | None) -> Image:
    import zarr

    with _decoding(name):
        node: Any = zarr.open(store=zarr.storage.LocalStore(name, read_only=True), mode="r")
        if isinstance(node, zarr.Group) and "labels" in node:
            node = node["labels"]
        while isinstance(node, zarr.Group):
            attributes: Any = node.attrs.get("ome", node.attrs)
            if "multiscales" in attributes:
                node = node[attributes["multiscales"][0]["datasets"][0]["path"]]
            elif len(members := attributes.get("labels") or sorted(node)) == 1:
                node = node[members[0]]
            else:
                inside = ", ".join(f"{node.path}/{member}".lstrip("/") for member in members) or "nothing"
                raise InputError(f"{name}: name the folder of one mask inside it. It holds {inside}")
    return from_array(name, "Zarr", node, z_plane, node.chunks)
