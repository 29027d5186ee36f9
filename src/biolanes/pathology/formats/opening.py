"""Recognising a source's format by its content, and handing it to that format's reader."""

import io
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from biolanes import InputError
from biolanes.files.changes import unwritten
from biolanes.files.reading import Input, TextInput, open_input
from biolanes.pathology.choices import Choices
from biolanes.pathology.formats.source import MOST_HELD_BYTES, MaskSource, OutlineSource
from biolanes.pathology.geometry.segmentation import Segmentation

HEAD_BYTES = 1 << 18

# What a source costs one core, to read and to compare
_SECONDS_PER_BYTE = 8e-9
_SECONDS_PER_OBJECT = 1e-6
_SECONDS_PER_VERTEX = 3e-8
_SECONDS_PER_PIXEL = 1e-9

_SIGNATURES = {
    "parquet": (b"PAR1",),
    "feather": (b"ARROW1",),
    "npy": (b"\x93NUMPY",),
    "png": (b"\x89PNG",),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "zip": (b"PK\3\4", b"PK\5\6"),
    "roi": (b"Iout",),
}
_REFUSED = {
    (b"\xff\xd8\xff",): "JPEG changes pixels' values, so it can't hold a label mask",
    (b"\xff\xfe", b"\xfe\xff"): "it is UTF-16 text. Save it as UTF-8",
    (b"\x89HDF", b"MATLAB"): "HDF5 and MATLAB files can't be read. Save the mask as npy or TIFF",
    (b"\xac\xed",): "it is QuPath's own data. Export the objects as GeoJSON",
}
_FIRST_KEY = re.compile(rb'"(elements|features|geometry|coordinates|contour|path_points)"\s*:')


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_zarr(path: str | os.PathLike[str]) -> bool:
    marks = (os.path.join(path, name) for name in ("zarr.json", ".zgroup", ".zarray"))
    return os.path.isdir(path) and any(map(os.path.isfile, marks))


def is_folder(source: Any) -> bool:
    """Whether the source is a folder of segmentations. A Zarr store is a folder too, but is one segmentation."""
    return is_path(source) and os.path.isdir(source) and not is_zarr(source)


def estimated_seconds(source: Any) -> float | None:
    """Estimates one core's time on a source, or returns None if that can't be told without reading it."""
    if source is None:
        return 0.0
    if is_path(source):
        # The size of a longer file says too little: compressed, a few megabytes can hold the mask of a whole slide.
        is_short = os.path.isfile(source) and os.path.getsize(source) <= HEAD_BYTES
        return os.path.getsize(source) * _SECONDS_PER_BYTE if is_short else None
    if isinstance(source, Segmentation):
        vertices = len(source.shapes.x) if source.mask is None else len(source.mask.runs.rows)
        return max(len(source) * _SECONDS_PER_OBJECT, vertices * _SECONDS_PER_VERTEX)
    if isinstance(source, np.ndarray) and source.dtype != object:
        return math.prod(sorted(source.shape)[-2:]) * _SECONDS_PER_PIXEL
    if (shapely := sys.modules.get("shapely")) and isinstance(source, np.ndarray | list | shapely.Geometry):
        with suppress(TypeError, ValueError):  # it holds something else
            counts = shapely.get_num_coordinates(source)
            return max(counts.size * _SECONDS_PER_OBJECT, float(counts.sum()) * _SECONDS_PER_VERTEX)
    return None


@contextmanager
def open_source(name: str, source: Any, choices: Choices) -> Iterator[OutlineSource | MaskSource]:
    """Opens a path or an object in memory. A file stays open until the `with` block ends."""
    if not is_path(source):
        yield _from_memory(name, source, choices)
    elif is_zarr(source):
        from biolanes.pathology.formats import images

        yield images.read_zarr(name, choices.z_plane)
    else:
        with open_input(source) as stream:
            head = stream.read(HEAD_BYTES)
            kind = next((kind for kind, starts in _SIGNATURES.items() if head.startswith(starts)), None)
            if kind is None:
                yield _from_text(stream, head, choices)
            else:
                # These are read out of order, which only a plain file allows.
                seekable = stream.size is not None and stream.size > HEAD_BYTES and os.fspath(source) != "-"
                file = name if seekable else _whole(stream, head)
                with (
                    unwritten(name) if seekable else nullcontext(),
                    open(file, "rb") if isinstance(file, str) else io.BytesIO(file) as opened,
                ):
                    yield _from_binary(name, kind, file, opened, choices)


def _whole(stream: Input | TextInput, head: bytes) -> bytes:
    """Reads the rest of a file whose format can't be streamed, up to a limit."""
    most = stream.size or MOST_HELD_BYTES
    parts = [head, *islice(iter(lambda: stream.read(HEAD_BYTES), b""), most // HEAD_BYTES)]
    if stream.read(1):
        raise InputError(f"{stream.name}: it holds more than {most:,} bytes, so it must be unpacked into a plain file")
    return b"".join(parts)


def _from_binary(name: str, kind: str, file: str | bytes, opened: Any, choices: Choices) -> OutlineSource | MaskSource:
    if kind in ("parquet", "feather"):
        from biolanes.pathology.formats import arrow_files

        return arrow_files.read(name, file, kind == "parquet", choices.z_plane)
    if kind in ("zip", "roi"):
        from biolanes.pathology.formats import imagej

        return imagej.read(name, opened, zipped=kind == "zip")
    from biolanes.pathology.formats import images

    if kind == "npy":
        return images.read_npy(name, opened, choices.z_plane)
    return images.read_png(name, opened) if kind == "png" else images.read_tiff(name, opened, choices.z_plane)


def _from_text(file: Input, head: bytes, choices: Choices) -> OutlineSource:
    for starts, cause in _REFUSED.items():
        if head.startswith(starts):
            raise InputError(f"{file.name}: {cause}")
    stream = TextInput(file, head)
    head = head.removeprefix(b"\xef\xbb\xbf")
    text = head.lstrip(b" \t\r\n\x1e")
    if not text:
        raise InputError(f"{stream.name}: the file is empty")
    key = _FIRST_KEY.search(text) if text.startswith((b"{", b"[")) else None
    if text.startswith(b"<"):
        from biolanes.pathology.formats import xml_annotations

        return xml_annotations.read(stream.name, chain([text], iter(lambda: stream.read(HEAD_BYTES), b"")))
    if key and key[1] == b"elements":
        from biolanes.pathology.formats import dsa

        return dsa.read(stream.name, _whole(stream, text))
    if text.startswith((b"{", b"[")):
        from biolanes.pathology.formats import json_records

        return json_records.read(stream, text, choices.outline == "nucleus")
    from biolanes.pathology.formats import text_tables

    return text_tables.read(stream, head, choices.z_plane)


def _from_memory(name: str, source: Any, choices: Choices) -> OutlineSource | MaskSource:
    from biolanes.pathology.formats import in_memory

    if (geometries := in_memory.geometries_of(name, source)) is not None:
        return in_memory.from_shapely(source, geometries.ravel())
    if isinstance(source, list | tuple):
        return in_memory.from_vertices(name, source)
    if not hasattr(source, "dtype") or not hasattr(source, "shape"):
        raise InputError(f"{name} must be a path, a label array or shapely geometries, not {type(source).__name__}")
    from biolanes.pathology.formats import images

    return images.from_array(name, "array", source, choices.z_plane)
