"""Telling a source's format by its content, and handing it to that format's reader."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any

from biolanes import InputError
from biolanes.files import Input, open_input
from biolanes.pathology.choices import Choices
from biolanes.pathology.formats.source import Source

if TYPE_CHECKING:
    from biolanes.pathology.masks import Image

HEAD_BYTES = 1 << 18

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
    return any(os.path.isfile(os.path.join(path, name)) for name in ("zarr.json", ".zgroup", ".zarray"))


def is_folder(source: Any) -> bool:
    """Whether it is a folder of segmentations, and not one that is stored as a folder."""
    return is_path(source) and os.path.isdir(source) and not is_zarr(source)


@contextmanager
def open_source(name: str, source: Any, choices: Choices) -> Iterator["Source | Image"]:
    """The file stays open until the block ends."""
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
                file = name if stream.size is not None and os.fspath(source) != "-" else head + stream.read()
                with open(file, "rb") if isinstance(file, str) else io.BytesIO(file) as opened:
                    yield _from_binary(name, kind, file, opened, choices)


def _from_binary(name: str, kind: str, file: str | bytes, opened: Any, choices: Choices) -> "Source | Image":
    if kind in ("parquet", "feather"):
        from biolanes.pathology.formats import arrow_files

        return arrow_files.read(name, file, kind == "parquet", choices.z_plane)
    if kind in ("zip", "roi"):
        from biolanes.pathology.formats import drawings

        return drawings.read_rois(name, opened, zipped=kind == "zip")
    from biolanes.pathology.formats import images

    if kind == "npy":
        return images.read_npy(name, file if isinstance(file, str) else opened, choices.z_plane)
    return images.read_png(name, opened) if kind == "png" else images.read_tiff(name, opened, choices.z_plane)


def _from_text(stream: Input, head: bytes, choices: Choices) -> Source:
    for starts, cause in _REFUSED.items():
        if head.startswith(starts):
            raise InputError(f"{stream.name}: {cause}")
    head = head.removeprefix(b"\xef\xbb\xbf")
    text = head.lstrip(b" \t\r\n\x1e")
    if not text:
        raise InputError(f"{stream.name}: the file is empty")
    key = _FIRST_KEY.search(text) if text.startswith((b"{", b"[")) else None
    if text.startswith(b"<") or (key and key[1] == b"elements"):
        from biolanes.pathology.formats import drawings

        if key:
            return drawings.read_dsa(stream.name, text + stream.read())
        return drawings.read_xml(stream.name, chain([text], iter(lambda: stream.read(HEAD_BYTES), b"")))
    if text.startswith((b"{", b"[")):
        from biolanes.pathology.formats import json_records

        return json_records.read(stream, text, choices.outline == "nucleus")
    from biolanes.pathology.formats import text_tables

    return text_tables.read(stream, head, choices.z_plane)


def _from_memory(name: str, source: Any, choices: Choices) -> "Source | Image":
    from biolanes.pathology.formats import in_memory

    if (geometries := in_memory.geometries_of(name, source)) is not None:
        return in_memory.from_shapely(source, geometries.ravel())
    if isinstance(source, list | tuple):
        return in_memory.from_vertices(name, source)
    if not hasattr(source, "dtype") or not hasattr(source, "shape"):
        raise InputError(f"{name} must be a path, a label array or shapely geometries, not {type(source).__name__}")
    from biolanes.pathology.formats import images

    return images.from_array(name, "array", source, choices.z_plane)
