"""NRRD, with its voxels attached (.nrrd) or in another file (.nhdr).

pynrrd parses the header. Its reader of voxels inflates without a limit and stops at the end of the first compressed
stream, so they go through `read_voxels` instead.
"""

import io
import itertools
import math
import os
import re
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files.changes import unwritten
from biolanes.files.decompressing import Decompressed
from biolanes.files.reading import refuse_zeros
from biolanes.imaging.formats.arrays import blaming
from biolanes.imaging.formats.stored import Stored
from biolanes.imaging.formats.voxels import millimetres_in, modality_in, read_voxels, require_room, write_voxels
from biolanes.imaging.series import Gradients
from biolanes.imaging.volume import LPS, Volume

MOST_HEADER_BYTES = 1 << 24

_FIELDS = "content,data file,dimension,type,sizes,kinds,encoding,endian,line skip,byte skip,spacings"
_FIELDS += ",space,space directions,space origin,space units,measurement frame"
_SPELLINGS = {name.replace(" ", ""): name for name in _FIELDS.split(",")}
"""The fields that are read. The format allows their names in either case, and with or without spaces."""
_SIGNS_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1)}  # ITK takes every other space for LPS
_NO_THICKNESS = "(of unknown thickness)"  # ends the content field, since NRRD has no other way to say it
_FLOAT_NAMES = {"float32": "float", "float64": "double"}
_C_NAMES = {
    "int8": ["signed char"],
    "uint8": ["uchar", "unsigned char"],
    "int16": ["short", "short int", "signed short", "signed short int"],
    "uint16": ["ushort", "unsigned short", "unsigned short int"],
    "int32": ["int", "signed int"],
    "uint32": ["uint", "unsigned int"],
    "int64": ["longlong", "long long", "long long int", "signed long long", "signed long long int"],
    "uint64": ["ulonglong", "unsigned long long", "unsigned long long int"],
}
_TYPES = {name: np.dtype(kind) for kind, names in _C_NAMES.items() for name in (kind, f"{kind}_t", *names)}
_TYPES |= {name: np.dtype(kind) for kind, name in _FLOAT_NAMES.items()}
_COMPRESSIONS = {"gzip": "gz", "gz": "gz", "bzip2": "bz2", "bz2": "bz2"}
_TEXT_ENCODINGS = ("ascii", "text", "txt")
_MOST_BYTES_OF_A_NUMBER = 64

Header = dict[str, Any]


def recognises(start: bytes) -> bool:
    return start.upper().startswith((b"NRRD", b"\xef\xbb\xbfNRR"))  # `start` may have as few as six bytes


def read_header(path: str, stream: BinaryIO) -> Stored:
    header = _parse_header(path, stream)
    with blaming(path), np.errstate(all="ignore"):  # Volume refuses an affine that is not finite
        spatial_axes, affine, stated = _geometry(header)
        order = [*spatial_axes, *(axis for axis in range(header["dimension"]) if axis not in spatial_axes)]
        sizes = tuple(header["sizes"][order].tolist())
        if len(spatial_axes) < 3 <= len(sizes):
            sizes = (*sizes[:2], 1, *sizes[2:])
        gradients = _gradients(header, math.prod(sizes[3:]))

    def voxels(frames: range) -> NDArray[Any]:
        with blaming(path):
            data = _read_data(path, stream, header).transpose(order)
        wanted = data.reshape(*(*sizes, 1)[:3], -1, order="F")[..., frames.start : frames.stop]
        return np.asfortranarray(wanted)

    return Stored(path, sizes, affine, voxels, stated, modality_in(header.get("content", "")), gradients=gradients)


def _gradients(header: Header, frames: int) -> Gradients | None:
    """3D Slicer's table: the greatest b-value, and vectors whose squared lengths are in proportion to the others."""
    if "DWMRI_b-value" not in header or "DWMRI_gradient_0000" not in header or frames == 1:
        return None
    keys = [f"DWMRI_gradient_{frame:04}" for frame in range(min(frames, len(header)))]
    # A frame without a vector repeats the one before.
    texts: list[Any] = list(itertools.accumulate((header.get(key) for key in keys), lambda before, own: own or before))
    texts += texts[-1:] * min(frames - len(keys), MOST_HEADER_BYTES)
    vectors = np.array([text.split() for text in texts], np.float64)
    lengths = np.linalg.norm(vectors, axis=1)
    directions = vectors / np.where(lengths > 0, lengths, 1)[:, None] @ header.get("measurement frame", np.eye(3))
    bvalues = float(header["DWMRI_b-value"]) * np.square(lengths / (lengths.max() or 1))
    return Gradients(bvalues, directions * _signs_to_ras(header))


def data_file(path: str, stream: BinaryIO) -> str:
    """The file that holds the voxels, which is `path` unless its header names another."""
    return _data_file(path, _parse_header(path, stream))


def _data_file(path: str, header: Header) -> str:
    return os.path.join(os.path.dirname(path), header["data file"]) if "data file" in header else path


def _parse_header(path: str, stream: BinaryIO) -> Header:
    import nrrd

    fields = _read_fields(path, stream)
    for name in ("dimension", "type", "sizes", "encoding"):
        if name not in fields:
            raise InputError(f"{path}: the NRRD file is corrupt or truncated: its header has no {name}")
    with blaming(path), np.errstate(all="ignore"):
        vectors = re.findall(r"\([^()]*\)", f"{fields.get('space directions')} {fields.get('space origin')}")
        if len({vector.count(",") for vector in vectors} - {0}) > 1:
            raise ValueError("its space directions and origin differ in length; do they have decimal commas?")
        header = dict(nrrd.read_header(["NRRD0005", *(f"{name}: {value}" for name, value in fields.items())]))
        if header["dimension"] != len(header["sizes"]) or header["dimension"] > 16:
            raise ValueError(f"its dimension is {header['dimension']}, but it has {len(header['sizes'])} sizes")
    return header


def _read_fields(path: str, stream: BinaryIO) -> dict[str, str]:
    """The header's fields, spelt as pynrrd wants them. An empty line ends them, except in a detached header."""
    fields: dict[str, str] = {}
    offset = 0
    number = 0
    is_detached = path.lower().endswith(".nhdr")
    while (line := stream.readline(MOST_HEADER_BYTES)) and (line.strip() or is_detached or "data file" in fields):
        number += 1
        if max(offset + len(line), 32 * number) >= MOST_HEADER_BYTES:
            raise InputError(f"{path}: its NRRD header is longer than the limit of {MOST_HEADER_BYTES >> 20} MB")
        refuse_zeros(path, line, offset)
        offset += len(line)
        if number == 1 and b"\r" in line.strip():
            raise InputError(f"{path}: its lines end in carriage returns, but those of NRRD end in line feeds")
        if number == 1 or not line.strip() or line.lstrip().startswith(b"#"):
            continue
        word, colon, value = os.fsdecode(line).partition(":")
        if not colon:
            raise InputError(f"{path}: line {number} of its NRRD header is not a field, as it has no colon")
        if word.startswith("DWMRI_") and value.startswith("="):
            fields[word] = value[1:].strip()
        name = _SPELLINGS.get("".join(word.lower().split()))
        if name is None or value.startswith("=") or (":=" in value and name != "content"):  # a key of the user's own
            continue
        if name in fields:
            raise InputError(f"{path}: line {number} of its NRRD header gives {name} again")
        fields[name] = value.strip() if name in ("content", "data file") else _tidied(value)
        if name == "data file" and re.match(r"LIST\b|\S*%\d*d\S*\s+-?\d", fields[name]):
            raise InputError(f"{path}: its voxels are in several files, which is not supported")
    if fields.get("space origin") == "none":
        del fields["space origin"]
    return fields


def _tidied(value: str) -> str:
    """In lower case, with single spaces between its words and vectors, and none inside a vector."""
    value = re.sub(r"\([^()]*\)", lambda vector: f" {''.join(vector[0].split())} ", value.lower())
    return " ".join(value.split())


def _geometry(header: Header) -> tuple[list[int], NDArray[np.float64], list[bool]]:
    """The axes that lie in space, their affine, and whether the header states each of its three steps."""
    axes = header["dimension"]
    for name in ("space directions",) if "space directions" in header else ("kinds", "spacings"):
        if name in header and len(header[name]) != axes:
            raise ValueError(f"it has {len(header[name])} {name} for {axes} axes")
    if "space directions" in header:
        directions = header["space directions"]
        spatial = [axis for axis, row in enumerate(directions) if row is not None and np.isfinite(row).all()][:3]
        steps = np.array([directions[axis][:3] for axis in spatial])
        stated = [True] * len(spatial)
    else:
        kinds = header.get("kinds", ["domain"] * axes)
        spatial = [axis for axis, kind in enumerate(kinds) if kind in ("domain", "space", "???", "none")][:3]
        spacings = header.get("spacings", np.full(axes, np.nan))[spatial]
        steps = np.diag(np.nan_to_num(spacings, nan=1))
        stated = np.isfinite(spacings).tolist()
    affine = np.eye(4)
    affine[: steps.shape[1], : len(steps)] = steps.T
    origin = header.get("space origin", np.zeros(3))[:3]
    affine[: len(origin), 3] = np.where(np.isnan(origin), 0, origin)
    unit = millimetres_in((header.get("space units") or [""])[0] or "mm")  # None for pixels, or any unknown word
    affine[:3] *= unit or 1
    if len(spatial) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (math.hypot(*normal) or 1)
    affine[:3] *= _signs_to_ras(header)[:, None]
    stated = [*stated, True, True][:3]  # a 2D image counts as a slice of 1 mm
    stated[2] &= not header.get("content", "").endswith(_NO_THICKNESS)
    return spatial, affine + 0.0, stated if unit else [False] * 3


def _signs_to_ras(header: Header) -> NDArray[np.int64]:
    space = header.get("space", "")
    words = re.findall("[a-z]+", space)
    initials = "".join(word[0] for word in words) if len(words) > 2 else space
    return np.array(_SIGNS_TO_RAS.get(initials[:3], (-1, -1, 1)))


def _data_type(header: Header) -> np.dtype[Any]:
    if header["type"] not in _TYPES:
        raise ValueError(f"its type is {header['type'][:20]!r}")
    dtype = _TYPES[header["type"]]
    if dtype.itemsize == 1 or header["encoding"] in _TEXT_ENCODINGS:
        return dtype
    if header.get("endian") not in ("little", "big"):
        raise ValueError("its header does not say whether its endian is little or big")
    return dtype.newbyteorder(header["endian"])


def _read_data(path: str, stream: Any, header: Header) -> NDArray[Any]:
    """All of the file's voxels, with its axes in its own order."""
    encoding = header["encoding"]
    is_text = encoding in _TEXT_ENCODINGS
    if not (is_text or encoding == "raw" or encoding in _COMPRESSIONS):
        raise InputError(f"{path}: the NRRD encoding {encoding[:20]!r} is not supported")
    dtype = _data_type(header)
    sizes = tuple(header["sizes"].tolist())
    gap = header.get("byte skip", 0)
    if is_text or gap < 0:  # the content is then held in memory beside the voxels
        require_room(path, sizes, np.dtype(f"V{2 * _MOST_BYTES_OF_A_NUMBER if is_text else 3 * dtype.itemsize}"))
    with ExitStack() as stack:
        if "data file" in header:
            if not os.path.isfile(other := _data_file(path, header)):
                raise InputError(f"{path}: its voxels should be in {other}, but there is no such file")
            stack.enter_context(unwritten(other))
            stream = stack.enter_context(open(other, "rb"))
        for _ in range(min(header.get("line skip", 0), MOST_HEADER_BYTES)):
            if not stream.readline(MOST_HEADER_BYTES).endswith(b"\n"):
                raise ValueError("it has fewer lines than are to be skipped")
        if encoding in _COMPRESSIONS:
            stream = stack.enter_context(io.BufferedReader(Decompressed(stream, path, _COMPRESSIONS[encoding])))
        elif is_text:
            stream = io.BytesIO(_parse_numbers(stream, math.prod(sizes), dtype))
        if gap < 0:  # the voxels are the end of the file
            size = math.prod(sizes) * dtype.itemsize
            content = _read_at_most(stream, size + MOST_HEADER_BYTES + 1)
            if len(content) > size + MOST_HEADER_BYTES:
                raise InputError(f"{path}: more than the limit of {MOST_HEADER_BYTES >> 20} MB come before its voxels")
            stream = io.BytesIO(content[-size:])
        return read_voxels(path, stream, sizes, dtype, gap)


def _read_at_most(stream: BinaryIO, count: int) -> bytearray:
    """Reads in pieces, since `read(count)` would reserve that much memory, however little there is to read."""
    content = bytearray()
    while len(content) < count and (piece := stream.read(min(count - len(content), MOST_HEADER_BYTES))):
        content += piece
    return content


def _parse_numbers(stream: BinaryIO, count: int, dtype: np.dtype[Any]) -> bytes:
    """Voxels that are stored as text, in the raw encoding."""
    text = bytes(_read_at_most(stream, MOST_HEADER_BYTES + count * _MOST_BYTES_OF_A_NUMBER))
    if 0 in text:
        raise ValueError("it has zero bytes among its numbers")
    words = text.replace(b",", b" ").split(maxsplit=count)
    if len(words) > count:  # decimal commas would do this
        raise ValueError(f"it holds more than the {count:,} numbers that its sizes call for")
    return np.array(words, dtype).tobytes()


def write(stream: BinaryIO, data: NDArray[Any], grid: Volume, note: str, gradients: Gradients | None = None) -> None:
    """Writes the voxels compressed, in LPS. pynrrd's own writer would stamp each file with the time."""
    import nrrd
    from xopen import xopen

    if data.dtype.kind == "c":
        raise InputError("NRRD can't hold complex voxels: write NIfTI")
    affine = LPS @ grid.affine
    # ITK wants as many axes as the space has, and only a third axis can carry a slice's thickness.
    if data.ndim == 2 and (affine[2, (0, 1, 3)].any() or abs(affine[2, 2]) != 1):
        data = data[..., None]
    axes = min(data.ndim, 3)
    lists = data.ndim - axes
    lines = [
        "NRRD0004",
        f"content: {note}" if grid.has_thickness else f"content: {note} {_NO_THICKNESS}",
        f"type: {_FLOAT_NAMES.get(data.dtype.name, data.dtype.name)}",
        f"dimension: {data.ndim}",
        "space: left-posterior-superior" if axes == 3 else "space dimension: 2",
        f"sizes: {nrrd.format_number_list(np.array(data.shape))}",
        f"space directions: {nrrd.format_matrix(affine[:axes, :axes].T)}{' none' * lists}",
        f"kinds:{' domain' * axes}{' list' * lists}",
        f"endian: {'little' if np.little_endian else 'big'}",
        "encoding: gzip",
        f"space origin: {nrrd.format_vector(affine[:axes, 3])}",
    ]
    if not grid.has_spacing:
        lines.append("space units:" + ' "pixels"' * axes)
    if gradients is not None:
        lines += _gradient_lines(gradients)
    stream.write("\n".join([*lines, "", ""]).encode())
    with xopen(stream, "wb", compresslevel=1, threads=0, format="gz") as compressed:
        write_voxels(compressed, data)


def _gradient_lines(table: Gradients) -> list[str]:
    greatest = table.bvalues.max()
    lengths = np.linalg.norm(table.directions, axis=1)
    if (table.bvalues[lengths == 0] > 0).any():
        raise InputError("NRRD can't hold the b-value of a frame that has no gradient direction: write NIfTI")
    scales = np.sqrt(table.bvalues / (greatest or 1)) / np.where(lengths > 0, lengths, 1)
    vectors = table.directions @ LPS[:3, :3] * scales[:, None] + 0.0
    return [
        "measurement frame: (1,0,0) (0,1,0) (0,0,1)",
        "modality:=DWMRI",
        f"DWMRI_b-value:={greatest:.10g}",
        *(f"DWMRI_gradient_{frame:04}:={x:.12g} {y:.12g} {z:.12g}" for frame, (x, y, z) in enumerate(vectors)),
    ]
