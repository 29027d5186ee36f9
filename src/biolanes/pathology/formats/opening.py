"""Recognising a source's format by its content, and handing it to that format's reader."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np

from biolanes import InputError
from biolanes.files.changes import unwritten
from biolanes.files.reading import Input, TextInput, open_input
from biolanes.pathology.choices import Choices
from biolanes.pathology.formats.source import MOST_HELD_BYTES, MaskSource, OutlineSource, PatchSource, Source
from biolanes.pathology.geometry.segmentation import Segmentation

HEAD_BYTES = 1 << 18

# What a source costs one core, to read and to compare
_SECONDS_PER_BYTE = 8e-9
_SECONDS_PER_OBJECT = 1e-6
_SECONDS_PER_VERTEX = 3e-8
_SECONDS_PER_PIXEL = 1e-9
_PLAIN_OUTLINES = (".geojson", ".json", ".parquet", ".csv", ".tsv")

_SIGNATURES = {
    "parquet": (b"PAR1",),
    "feather": (b"ARROW1",),
    "npy": (b"\x93NUMPY",),
    "png": (b"\x89PNG",),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "zip": (b"PK\3\4", b"PK\5\6"),
    "roi": (b"Iout",),
    "matlab": (b"MATLAB",),
}
_REFUSED = {
    (b"\xff\xd8\xff",): "JPEG changes pixels' values, so it can't hold a label mask",
    (b"\xff\xfe", b"\xfe\xff"): "it is UTF-16 text. Save it as UTF-8",
    (b"\x5c\1\0\0", b"\0\0\1\x5c", b"\x1c\2\0\0", b"\0\0\2\x1c", b"NRRD0", b"ObjectType ="): (
        "NIfTI, NRRD and MetaImage files can't be compared. Save the mask as npy or TIFF"
    ),
    (b"GIF87a", b"GIF89a"): "GIF files can't be read. Save the mask as PNG or TIFF",
    (b"\x89HDF",): "HDF5 files can't be read. Save the mask as npy or TIFF",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "it is a pickle, and loading one could run any code. If you trust the file, load it in Python and save its "
        "mask with numpy.save"
    ),
    (b"\xac\xed",): "it is QuPath's own data. Export the objects as GeoJSON",
}
_FIRST_KEY = re.compile(
    rb'"(elements|features|geometry|coordinates|contour|path_points|shapes|segmentation|images|categories|annotations)"\s*:'
)
_COCO_KEYS = (b"segmentation", b"images", b"categories", b"annotations")
_OTHER_OUTLINES = re.compile(rb'"(elements|coordinates|contour|path_points)"\s*:')
_NDPA = re.compile(rb"<annotations[\s/>]")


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
        if not os.path.isfile(source):
            return None
        # Compressed, a few megabytes can hold the mask of a whole slide.
        size = os.path.getsize(source)
        is_telling = size <= HEAD_BYTES or os.fspath(source).lower().endswith(_PLAIN_OUTLINES)
        return size * _SECONDS_PER_BYTE if is_telling else None
    if isinstance(source, Segmentation):
        vertices = len(source.shapes.x) if source.mask is None else len(source.mask.runs.rows)
        return max(len(source) * _SECONDS_PER_OBJECT, vertices * _SECONDS_PER_VERTEX)
    if isinstance(source, np.ndarray) and source.dtype != object:
        return source.size * _SECONDS_PER_PIXEL
    if (shapely := sys.modules.get("shapely")) and isinstance(source, np.ndarray | list | shapely.Geometry):
        with suppress(TypeError, ValueError):  # it holds something else
            counts = shapely.get_num_coordinates(source)
            return max(counts.size * _SECONDS_PER_OBJECT, float(counts.sum()) * _SECONDS_PER_VERTEX)
    return None


@contextmanager
def open_source(name: str, source: Any, choices: Choices, as_document: bool = False) -> Iterator[Source]:
    """Opens a path or an object in memory. A file stays open, and must stay unchanged, until the `with` block ends.

    With `as_document`, GeoJSON is decoded whole, which is slower but gives its points and its nested objects.
    """
    if isinstance(source, OutlineSource | MaskSource | PatchSource):
        yield source
    elif not is_path(source):
        yield _from_memory(name, source, choices)
    elif is_zarr(source):
        from biolanes.pathology.formats import ngff

        yield ngff.read(name, choices)
    else:
        with open_input(source) as stream, ExitStack() as guards:
            head = stream.read(HEAD_BYTES)
            kind = next((kind for kind, starts in _SIGNATURES.items() if head.startswith(starts)), None)
            if kind is None:
                yield _from_text(stream, head, choices, as_document)
            elif stream.size is not None and stream.size > HEAD_BYTES and os.fspath(source) != "-":
                # Binary formats are read out of order, which only a plain file allows.
                guards.enter_context(unwritten(name))
                yield _from_binary(name, kind, name, choices, guards)
            else:
                yield _from_binary(name, kind, _whole(stream, head), choices, guards)


def _whole(stream: Input | TextInput, head: bytes) -> bytes:
    """Reads the rest of a file whose format can't be streamed, up to a limit."""
    most = stream.size or MOST_HELD_BYTES
    parts = [head, *islice(iter(lambda: stream.read(HEAD_BYTES), b""), most // HEAD_BYTES)]
    if stream.read(1):
        raise InputError(f"{stream.name}: it holds more than {most:,} bytes, so it must be unpacked into a plain file")
    return b"".join(parts)


def _from_binary(name: str, kind: str, file: str | bytes, choices: Choices, guards: ExitStack) -> Source:
    """Reads a binary format from its path or its content. What must be closed or checked later goes into `guards`."""
    if kind in ("parquet", "feather"):
        from biolanes.pathology.formats import arrow_files, ngff

        if os.path.basename(name) == ngff.SHAPES_FILE and is_zarr(folder := os.path.dirname(name) or "."):
            return ngff.read(folder, choices)
        return arrow_files.read(name, file, kind == "parquet", choices.z_plane)
    opened: Any = guards.enter_context(open(file, "rb") if isinstance(file, str) else io.BytesIO(file))  # noqa: SIM115
    if kind == "roi" or (kind == "zip" and not _holds_arrays(opened)):
        from biolanes.pathology.formats.drawn import imagej

        return imagej.read(name, opened, zipped=kind == "zip")
    from biolanes.pathology.formats import arrays, images

    if kind == "npy":
        stored = images.read_npy(name, opened, guards)
    elif kind in ("zip", "matlab"):
        stored = (images.read_npz if kind == "zip" else images.read_matlab)(name, opened, choices.variable)
    else:
        stored = (images.read_png if kind == "png" else images.read_tiff)(name, opened)
    return arrays.source_of(name, stored, choices)


def _holds_arrays(archive: BinaryIO) -> bool:
    """Whether a zip file is an npz, by the name in the header of its first member."""
    header = archive.read(1 << 10)
    archive.seek(0)
    return header[30:][: int.from_bytes(header[26:28], "little")].endswith(b".npy")


def _from_text(file: Input, head: bytes, choices: Choices, as_document: bool) -> OutlineSource:
    for starts, cause in _REFUSED.items():
        if head.startswith(starts):
            raise InputError(f"{file.name}: {cause}")
    if head.startswith(b"BM") and head[6:10] == bytes(4):  # a table may start with those letters too
        raise InputError(f"{file.name}: BMP files can't be read. Save the mask as PNG or TIFF")
    stream = TextInput(file, head)
    head = head.removeprefix(b"\xef\xbb\xbf")
    text = head.lstrip(b" \t\r\n\x1e")
    if not text:
        raise InputError(f"{stream.name}: the file is empty")
    if text.startswith(b"<") and _NDPA.search(text[:1000]):
        from biolanes.pathology.formats.drawn import ndpa

        return ndpa.read(stream.name, _whole(stream, text))
    if text.startswith(b"<"):
        from biolanes.pathology.formats.drawn import xml_annotations

        chunks = chain([text], iter(lambda: stream.read(HEAD_BYTES), b""))
        return xml_annotations.read(stream.name, chunks, choices.exclusions)
    if text.startswith((b"{", b"[")):
        return _from_json(stream, text, choices, as_document)
    from biolanes.pathology.formats import text_tables

    return text_tables.read(stream, head, choices.z_plane)


def _from_json(stream: TextInput, head: bytes, choices: Choices, as_document: bool) -> OutlineSource:
    """Tells the dialect by the first key that only one of them has."""
    key = match[1] if (match := _FIRST_KEY.search(head)) else None
    if key in (b"shapes", *_COCO_KEYS) and (match := _OTHER_OUTLINES.search(head)):
        key = match[1]
    if key == b"elements":
        from biolanes.pathology.formats.drawn import dsa

        return dsa.read(stream.name, _whole(stream, head))
    if key in _COCO_KEYS:
        from biolanes.pathology.formats.drawn import coco

        return coco.read(stream.name, _whole(stream, head))
    from biolanes.pathology.formats import json_records

    if key == b"shapes" or as_document:
        from biolanes.pathology.formats.drawn import json_documents

        if key == b"shapes":
            return json_documents.read_labelme(stream.name, _whole(stream, head))
        return json_documents.read_geojson(stream.name, _whole(stream, head), choices.outline == "nucleus")
    return json_records.read(stream, head, choices.outline == "nucleus")


def _from_memory(name: str, source: Any, choices: Choices) -> Source:
    from biolanes.pathology.formats import in_memory

    if isinstance(source, list | tuple) and not source:
        return OutlineSource("an empty list", [])
    if (geometries := in_memory.geometries_of(name, source)) is not None:
        return in_memory.from_shapely(source, geometries.ravel())
    if isinstance(source, list | tuple):
        return in_memory.from_vertices(name, source)
    if not hasattr(source, "dtype") or not hasattr(source, "shape"):
        raise InputError(f"{name} must be a path, a label array or shapely geometries, not {type(source).__name__}")
    from biolanes.pathology.formats import arrays

    return arrays.source_of(name, arrays.StoredArray("array", source), choices)
