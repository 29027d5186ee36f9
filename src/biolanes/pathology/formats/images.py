"""Label masks: arrays, npy, PNG, TIFF and OME-Zarr. All but PNG are read a tile at a time."""

import io
import math
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.files.mapping import Mapped
from biolanes.pathology.choices import ask
from biolanes.pathology.formats.source import MaskSource, Tile

TILE_PIXELS = 1 << 22
"""About how many pixels a step takes on."""
MOST_PIXELS = 1 << 38
MOST_PIECE_PIXELS = 1 << 31
"""The limit on what has to be decoded at once: a PNG, or one tile, strip or chunk."""

# Two of PNG's colour types
_GREY = 0
_PALETTE = 3
_DEFLATE_RATIO = 1032  # the most that it can compress


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    """Turns any error of a library into an `InputError` that names the file."""
    try:
        yield
    except (InputError, MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:  # each library and codec has exception classes of its own
        raise InputError(f"{name}: the image is truncated, corrupt or of an unknown kind ({error})") from error


def _plane(name: str, planes: int, z_plane: int | None, shape: Sequence[int]) -> tuple[int, str]:
    """Returns the plane of a stack to read, and a remark that says which it is."""
    if planes == 1:
        return 0, ""
    if z_plane is None or z_plane >= planes:
        raise InputError(
            f"{name}: its shape is {tuple(shape)}, but a mask is one plane. Choose among its {planes} "
            f"with {ask('z_plane', f'0..{planes - 1}')}"
        )
    return z_plane, f" (plane {z_plane} of {planes})"


def _check_piece(name: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MOST_PIECE_PIXELS:
        raise InputError(
            f"{name}: it is stored in a piece of shape {tuple(shape)}, and the limit is {MOST_PIECE_PIXELS:,} pixels. "
            "Save a larger mask as a tiled TIFF"
        )


def _without_colour(pixels: NDArray[Any]) -> NDArray[Any]:
    """Maps (rows, columns, channels) to one label for each colour, with 0 for black or transparent."""
    if pixels.shape[2] in (2, 4):
        pixels = np.where(pixels[..., -1:] == 0, 0, pixels[..., :-1]).astype(pixels.dtype)
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    wide: NDArray[Any] = pixels.astype(np.uint64 if pixels.itemsize > 1 else np.uint32)
    red = wide[..., 0]
    green = wide[..., 1]
    blue = wide[..., 2]
    bits = 8 * min(pixels.itemsize, 2)
    return np.where((red == green) & (green == blue), red, 1 << 3 * bits | red << 2 * bits | green << bits | blue)


def from_array(
    name: str, format: str, array: Any, z_plane: int | None, chunks: Sequence[int] | None = None
) -> MaskSource:
    """Makes a source of anything that is sliced like a NumPy array. Axes of length 1 are ignored."""
    if array.dtype.kind not in "buif" or array.dtype.itemsize > 8:
        raise InputError(f"{name}: a mask holds whole numbers, not {array.dtype}")
    _check_piece(name, chunks or ())
    if array.ndim < 2:
        raise InputError(f"{name}: a mask has two axes, but its shape is {array.shape}")
    long_axes = [axis for axis, size in enumerate(array.shape) if size != 1]
    axes = long_axes[-2:] if len(long_axes) >= 2 else [array.ndim - 2, array.ndim - 1]
    if len(long_axes) == 3 and array.shape[-1] <= 4 < array.shape[long_axes[0]]:  # channels last
        axes = long_axes[:2]
    stack = [1 if axis in axes else size for axis, size in enumerate(array.shape)]
    plane, chosen = _plane(name, math.prod(stack), z_plane, array.shape)
    height, width = (array.shape[axis] for axis in axes)
    if height * width > MOST_PIXELS or max(height, width) >= 2**31:
        raise InputError(f"{name}: it is {width} by {height} pixels, and a mask may have {MOST_PIXELS:,}")
    rows, columns = (chunks[axis] for axis in axes) if chunks else (1, 1)
    columns = min(columns * max(TILE_PIXELS // (rows * columns), 1), max(width, 1))
    rows *= max(TILE_PIXELS // (rows * columns), 1)

    def load(top: int, left: int) -> Tile:
        index: list[Any] = [int(place) for place in np.unravel_index(plane, stack)]
        index[axes[0]] = slice(top, top + rows)
        index[axes[1]] = slice(left, left + columns)
        with _decoding(name):
            return Tile(top, left, np.asarray(array[tuple(index)]))

    tiles = (partial(load, top, left) for top in range(0, height, rows) for left in range(0, width, columns))
    return MaskSource(format + chosen, (height, width), tiles)


class _MappedArray:
    """An array in a mapped file. Its slices are copies, so that writing over the file can't change them."""

    def __init__(self, file: Mapped, array: NDArray[Any]) -> None:
        self._file = file
        self._array = array
        self.dtype = array.dtype
        self.ndim = array.ndim
        self.shape = array.shape

    def __getitem__(self, index: Any) -> NDArray[Any]:
        with self._file.unchanged():
            return np.array(self._array[index])


def read_npy(name: str, file: BinaryIO, z_plane: int | None) -> MaskSource:
    with _decoding(name):
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version[0] == 1 else np.lib.format.read_array_header_2_0
        shape, by_columns, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(
                f"{name}: it holds pickled Python objects, as Cellpose's _seg.npy does, and not a plain mask"
            )
        start = file.tell()
        mapped = None if isinstance(file, io.BytesIO) else Mapped(name, file.fileno())
        content = mapped.data if mapped else file.getvalue()  # type: ignore[attr-defined]
        array = np.ndarray(shape, dtype, content, start, order="F" if by_columns else "C")
    return from_array(name, "npy", _MappedArray(mapped, array) if mapped else array, z_plane)


def read_png(name: str, file: BinaryIO) -> MaskSource:
    with _decoding(name):
        content = file.read()
        width, height, bits, colours = struct.unpack_from(">IIBB", content, 16)
        _check_piece(name, (height, width))
        if width * height * bits > 8 * _DEFLATE_RATIO * len(content):
            raise ValueError(f"its {len(content):,} bytes can't hold {width} by {height} pixels")
        if colours == _PALETTE:  # its labels are the indices into the palette, which only Pillow gives
            from PIL.PngImagePlugin import PngImageFile  # Image.open would refuse a whole slide for its size

            pixels = np.asarray(PngImageFile(io.BytesIO(content)))
        else:
            from imagecodecs import png_decode

            pixels = png_decode(content)
            pixels = pixels != 0 if bits == 1 else pixels
    if colours in (_GREY, _PALETTE):  # a value that is shown as clear gets a second channel, and is still a label
        return from_array(name, "PNG", pixels if pixels.ndim == 2 else pixels[..., 0], None)
    pixels = _without_colour(pixels)
    if pixels.all():
        raise InputError(f"{name}: it is a colour picture with no black background, not a label mask")
    return from_array(name, "colour PNG", pixels, None)


class _TiffPlane:
    """A page of a TIFF file that is sliced like an array, along the edges of its tiles or strips."""

    ndim = 2

    def __init__(self, file: BinaryIO, page: Any) -> None:
        key = page.keyframe
        self.shape = key.shaped[2:4]
        self.dtype = key.dtype
        self.chunks = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, self.shape[1])
        self._segments = np.array([page.dataoffsets, page.databytecounts], np.int64).T
        self._segments = self._segments.reshape(
            -(-self.shape[0] // self.chunks[0]), -(-self.shape[1] // self.chunks[1]), 2
        )
        self._file = file
        self._decode = key.decode
        self._samples = key.shaped[4]
        self._size = file.seek(0, io.SEEK_END)
        self._lock = threading.Lock()

    def _read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def __getitem__(self, index: tuple[slice, slice]) -> NDArray[Any]:
        rows, columns = (range(size)[own] for size, own in zip(self.shape, index, strict=True))
        pixels = np.zeros((len(rows), len(columns), self._samples), self.dtype)
        for top, left in product(rows[:: self.chunks[0]], columns[:: self.chunks[1]]):
            row = top // self.chunks[0]
            column = left // self.chunks[1]
            offset, size = self._segments[row, column].tolist()
            if offset + size > self._size:
                raise EOFError(f"it ends before the pixels at x = {left}, y = {top}")
            if offset and size:  # a sparse file leaves out tiles of background
                part = self._decode(self._read(offset, size), row * self._segments.shape[1] + column)[0][0]
                into = pixels[top - rows.start :, left - columns.start :][: part.shape[0], : part.shape[1]]
                into[:] = part[: into.shape[0], : into.shape[1]]
        return _without_colour(pixels)


def read_tiff(name: str, file: BinaryIO, z_plane: int | None) -> MaskSource:
    import tifffile

    with _decoding(name):
        series = tifffile.TiffFile(file).series[0]  # the full resolution of a pyramid
        page: Any = series.keyframe
        coloured = page.photometric == tifffile.PHOTOMETRIC.RGB and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        separate, depth, _, _, samples = page.shaped
        if page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG):
            raise InputError(f"{name}: JPEG compression changes pixels' values, so this can't be a label mask")
        if separate > 1 or depth > 1 or (samples > 1 and not coloured) or series.is_truncated:
            _check_piece(name, series.shape)
            return from_array(name, "TIFF", series.asarray(maxworkers=1), z_plane)
        plane, chosen = _plane(name, len(series), z_plane, series.shape)
        pixels = _TiffPlane(file, series[plane])
        return from_array(name, ("colour TIFF" if coloured else "TIFF") + chosen, pixels, None, pixels.chunks)


def read_zarr(name: str, z_plane: int | None) -> MaskSource:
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
