"""Files of label masks: npy, npz, MATLAB, PNG and TIFF. An npy or TIFF file is read a tile at a time."""

import io
import mmap
import struct
import threading
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.files.mapping import Mapped
from biolanes.pathology.choices import ask
from biolanes.pathology.formats.arrays import StoredArray, check_piece, decoding

# The variables of the files of HoVer-Net, CoNSeP and Lizard
_INSTANCE_MAPS = ("inst_map", "instance_map", "masks")
_CLASS_MAPS = ("type_map", "class_map")
_CLASS_LISTS = (("inst_uid", "inst_type"), ("id", "class"))

# Two of PNG's colour types
_GREY = 0
_PALETTE = 3
_DEFLATE_RATIO = 1032  # the most that it can compress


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


def _release(content: mmap.mmap, pixels: NDArray[Any]) -> None:
    """Unmaps the pages under a tile, which would otherwise count as the process's memory until the end."""
    start = pixels.ctypes.data - np.frombuffer(content, np.uint8).ctypes.data
    if pixels.flags.c_contiguous and 0 <= start < len(content):
        content.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, pixels.nbytes)


def read_npy(name: str, file: BinaryIO, guards: ExitStack) -> StoredArray:
    """Maps the file. What is computed from it holds only if `guards` closes without finding that it has changed."""
    with decoding(name):
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version[0] == 1 else np.lib.format.read_array_header_2_0
        shape, by_columns, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(
                f"{name}: it holds pickled Python objects, as Cellpose's _seg.npy does, and loading them could run any "
                "code. If you trust the file, convert it in Python: "
                'np.save("masks.npy", np.load(FILE, allow_pickle=True).item()["masks"])'
            )
        start = file.tell()

        def view(content: Any) -> NDArray[Any]:
            return np.ndarray(shape, dtype, content, start, order="F" if by_columns else "C")

        if isinstance(file, io.BytesIO):
            return StoredArray("npy", view(file.getvalue()))
        mapped = Mapped(name, file.fileno())
        guards.enter_context(mapped.unchanged())
        release = partial(_release, mapped.data) if isinstance(mapped.data, mmap.mmap) else None
        return StoredArray("npy", view(mapped.data), release=release)


def read_npz(name: str, file: BinaryIO, variable: str | None) -> StoredArray:
    with decoding(name), np.load(file) as archive:
        return _chosen_variable(name, "npz", archive, variable)


def read_matlab(name: str, file: BinaryIO, variable: str | None) -> StoredArray:
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    with decoding(name):
        if matfile_version(file)[0] < 2:
            variables = {key: value for key, value in loadmat(file).items() if not key.startswith("__")}
        else:  # version 7.3 is HDF5, with the axes reversed
            import h5py

            with h5py.File(file) as hdf:
                variables = {key: item[()].T for key, item in hdf.items() if isinstance(item, h5py.Dataset)}
        return _chosen_variable(name, "MATLAB", variables, variable)


def _chosen_variable(name: str, format: str, variables: Any, wanted: str | None) -> StoredArray:
    """Picks the mask among a file's arrays. A map or a list of the objects' classes becomes its second channel."""
    if wanted is None:
        candidates = [key for key in _INSTANCE_MAPS if key in variables][:1] or list(variables)
        if len(candidates) > 1:
            candidates = [key for key in candidates if sum(size > 4 for size in variables[key].shape) >= 2]
        wanted = candidates[0] if len(candidates) == 1 else None
    if wanted not in variables:
        raise InputError(f"{name}: choose among its arrays, {', '.join(variables)}, with {ask('variable', 'NAME')}")
    mask = variables[wanted]
    classes = _class_channel(mask, variables) if wanted in _INSTANCE_MAPS and mask.ndim == 2 else None
    if classes is None:
        return StoredArray(f"{format} ({wanted})", mask)
    return StoredArray(f"{format} ({wanted})", np.stack([mask, classes], axis=-1), axes="YXC")


def _class_channel(instances: NDArray[Any], variables: Any) -> NDArray[Any] | None:
    for key in _CLASS_MAPS:
        if key in variables and variables[key].shape == instances.shape:
            return variables[key]
    for id_key, class_key in _CLASS_LISTS:
        if class_key in variables and (classes := variables[class_key].ravel()).size:
            ids = variables[id_key].ravel() if id_key in variables else np.arange(1, len(classes) + 1)
            order = np.argsort(ids)
            places = order[np.searchsorted(ids[order], instances).clip(max=len(ids) - 1)]
            return np.where(ids[places] == instances, classes[places], 0)
    return None


def read_png(name: str, file: BinaryIO) -> StoredArray:
    with decoding(name):
        content = file.read()
        width, height, bits, colours = struct.unpack_from(">IIBB", content, 16)
        check_piece(name, (height, width))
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
        return StoredArray("PNG", pixels if pixels.ndim == 2 else pixels[..., 0])
    pixels = _without_colour(pixels)
    if pixels.all():
        raise InputError(f"{name}: it is a colour picture with no black background, not a label mask")
    return StoredArray("colour PNG", pixels)


class _TiffPlane:
    """A page of a TIFF file that is sliced like an array, along the edges of its tiles or strips."""

    def __init__(self, file: BinaryIO, page: Any, lock: threading.Lock) -> None:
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
        self._lock = lock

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


class _TiffStack:
    """The pages of a TIFF series, which are sliced like one array."""

    def __init__(self, file: BinaryIO, series: Any, leading_shape: tuple[int, ...]) -> None:
        lock = threading.Lock()
        self._pages: Any = np.empty(len(series), object)
        for number, page in enumerate(series):
            self._pages[number] = _TiffPlane(file, page, lock)
        first = self._pages[0]
        self._pages = self._pages.reshape(leading_shape)
        self.shape = (*leading_shape, *first.shape)
        self.chunks = (*(1 for _ in leading_shape), *first.chunks)
        self.dtype = first.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> NDArray[Any]:
        pages = self._pages[(*index[:-2], ...)]
        planes = [page[index[-2:]] for page in pages.flat]
        return (planes[0] if len(planes) == 1 else np.stack(planes)).reshape(pages.shape + planes[0].shape)


def _voxel_size(tiff: Any) -> tuple[float, float, float] | None:
    """Returns the spacing along z, y and x that OME's or ImageJ's metadata give."""
    if tiff.is_ome:
        from xml.etree import ElementTree

        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        sizes = [None if pixels is None else pixels.get(f"PhysicalSize{axis}") for axis in "ZYX"]
    else:
        x, y = tiff.pages.first.resolution
        sizes = [(tiff.imagej_metadata or {}).get("spacing"), y and 1 / y, x and 1 / x]
    depth, height, width = (float(size or 0) for size in sizes)
    return (depth, height, width) if min(depth, height, width) > 0 else None


def _declared_axes(tiff: Any) -> str:
    """ImageJ calls the images of any plain stack slices, so they count as z planes only if they have a spacing."""
    axes: str = tiff.series[0].axes
    is_plain = tiff.is_imagej and not tiff.is_ome and not {"hyperstack", "spacing"} & set(tiff.imagej_metadata)
    return axes.replace("Z", "Q") if is_plain else axes


def read_tiff(name: str, file: BinaryIO) -> StoredArray:
    import tifffile

    with decoding(name):
        tiff = tifffile.TiffFile(file)
        series = tiff.series[0]  # the full resolution of a pyramid
        page: Any = series.keyframe
        coloured = page.photometric == tifffile.PHOTOMETRIC.RGB and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        separate, depth, _, _, samples = page.shaped
        if page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG):
            raise InputError(f"{name}: JPEG compression changes pixels' values, so this can't be a label mask")
        axes = _declared_axes(tiff)
        spacing = _voxel_size(tiff) if "Z" in axes else None
        leading_shape = series.shape[: -3 if coloured else -2]
        is_paged = series.shape[len(leading_shape) :] == page.shape
        has_planar_pages = separate == depth == 1 and (samples == 1 or coloured)
        if not has_planar_pages or series.is_truncated or not (is_paged or len(series) == 1):
            check_piece(name, series.shape)
            return StoredArray("TIFF", series.asarray(maxworkers=1), axes=axes, spacing=spacing)
        leading_shape = leading_shape if is_paged else ()
        pages = _TiffStack(file, series, leading_shape)
        axes = axes[: len(leading_shape)] + "YX"
        return StoredArray("colour TIFF" if coloured else "TIFF", pages, pages.chunks, axes, spacing)
