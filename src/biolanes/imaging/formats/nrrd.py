"""NRRD, with its voxels attached (.nrrd) or in another file (.nhdr)."""

import io
import math
import os
import re
import warnings
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.files.decompressing import Decompressed
from biolanes.files.reading import refuse_zeros
from biolanes.imaging.formats.voxels import Source, modality_in, only_volume, read_voxels, require_room, write_voxels
from biolanes.imaging.volume import LPS, Volume

MOST_HEADER = 1 << 24  # bytes

_SIGNS = {"ras": (1, 1, 1), "las": (-1, 1, 1)}  # to RAS; ITK takes every other space for LPS
_MILLIMETRES = {"m": 1000, "cm": 10, "um": 0.001, "µm": 0.001, "micron": 0.001, "microns": 0.001}
_FLOATS = {"f4": "float", "f8": "double"}
_INTEGERS = {"char": 1, "short": 2, "int": 4, "longlong": 8, "int8": 1, "int16": 2, "int32": 4, "int64": 8}
_COMPRESSIONS = {"gzip": "gz", "gz": "gz", "bzip2": "bz2", "bz2": "bz2"}
_LONGEST_NUMBER = 64  # bytes of text for a voxel

Fields = dict[str, str]
"""By their names in lower case and without spaces, as the format allows them to be spelt either way."""


def recognises(start: bytes) -> bool:
    return start.upper().startswith((b"NRRD", b"\xef\xbb\xbfNRR"))  # a peek may give as few as six bytes


def read(path: str, stream: BinaryIO, frame: int | None) -> Volume:
    try:
        fields, length = _header(path, stream)
        sizes = tuple(map(int, fields["sizes"].split()))
        if int(fields["dimension"]) != len(sizes) or len(sizes) > 16:
            raise ValueError(f"its dimension is {fields['dimension']}, but it has {len(sizes)} sizes")
        spatial, affine = _geometry(path, fields, len(sizes))
        data = np.moveaxis(_voxels(path, stream, fields, sizes, Source(path, length)), spatial, range(len(spatial)))
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:  # a damaged field can fail in many ways
        fault = f"its header has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: the NRRD file is corrupt or truncated: {fault}") from error
    shape = data.shape if len(spatial) == 3 or data.ndim <= 2 else (*data.shape[:2], 1, *data.shape[2:])
    shape, index = only_volume(path, shape, frame)
    data = np.asfortranarray(data.reshape(*shape, -1, order="F")[..., index])
    return Volume(data, affine, modality_in(fields.get("content", "")), name=path)


def data_file(path: str, stream: BinaryIO) -> str:
    """The file that holds the voxels, which is `path` unless its header names another."""
    return _data_file(path, _header(path, stream)[0])


def _data_file(path: str, fields: Fields) -> str:
    return os.path.join(os.path.dirname(path), fields["datafile"]) if "datafile" in fields else path


def _header(path: str, stream: BinaryIO) -> tuple[Fields, int]:
    """The fields and their bytes. An empty line ends them, except in a detached header, which has nothing after it."""
    fields: Fields = {}
    length = 0
    number = 0
    detached = path.lower().endswith(".nhdr")
    while (line := stream.readline(MOST_HEADER)) and (line.strip() or "datafile" in fields or detached):
        length = length + len(line)
        number = number + 1
        if max(length, 32 * number) >= MOST_HEADER:
            raise InputError(f"{path}: its NRRD header is longer than the limit of {MOST_HEADER >> 20} MB")
        refuse_zeros(path, line, length - len(line))
        if number == 1 and b"\r" in line.strip():
            raise InputError(f"{path}: its lines end in carriage returns, but those of NRRD end in line feeds")
        name, colon, value = os.fsdecode(line).strip().partition(":")
        if number == 1 or not (name or colon) or name.startswith("#") or ":=" in f"{colon}{value}"[:2]:
            continue
        if not colon:
            raise InputError(f"{path}: line {number} of its NRRD header is not a field: {name[:40]!r}")
        if ":=" not in value or name.lower() == "content":
            if (name := "".join(name.lower().split())) in fields:
                raise InputError(f"{path}: line {number} of its NRRD header gives {name} again")
            fields[name] = value.strip()
            if name == "datafile" and re.match(r"LIST\b|\S*%\d*d\S*\s+-?\d", fields[name]):
                raise InputError(f"{path}: its voxels are in several files, which is not supported")
    return fields, length + len(line)


def _vectors(text: str) -> list[list[float]]:
    """Of "(1,0) none (0,2)"."""
    words = re.findall(r"\([^()]*\)|[^\s(]+|\(", text.lower())
    return [[math.nan] if word == "none" else list(map(float, word.strip("()").split(","))) for word in words]


def _geometry(path: str, fields: Fields, axes: int) -> tuple[list[int], NDArray[np.float64]]:
    """The axes that lie in space, and their affine."""

    def for_each_axis(name: str, values: list[Any]) -> list[Any]:
        if len(values) != axes:
            raise ValueError(f"it has {len(values)} {name} for {axes} axes")
        return values

    (origin,) = _vectors(fields.get("spaceorigin", "none"))
    if "spacedirections" in fields:
        directions = for_each_axis("space directions", _vectors(fields["spacedirections"]))
        spatial = [axis for axis, row in enumerate(directions) if math.isfinite(sum(row))][:3]
        steps = [directions[axis][:3] for axis in spatial]
        if len({len(directions[axis]) for axis in spatial} | {len(origin)} - {1}) > 1:
            raise ValueError("its space directions and origin differ in length; do they have decimal commas?")
    else:
        kinds = for_each_axis("kinds", fields.get("kinds", "domain " * axes).lower().split())
        spatial = [axis for axis, kind in enumerate(kinds) if kind in ("domain", "space", "???", "none")][:3]
        if "spacings" not in fields:
            warnings.warn(f"{path}: the header lacks a voxel size, so 1 mm is used", InputWarning, stacklevel=2)
        spacings = for_each_axis("spacings", list(map(float, fields.get("spacings", "1 " * axes).split())))
        steps = np.diag(np.nan_to_num(spacings, nan=1)[spatial]).tolist()
    affine = np.eye(4)
    affine[: len(steps[0]), : len(steps)] = np.transpose(steps)
    affine[: min(len(origin), 3), 3] = [0 if math.isnan(value) else value for value in origin[:3]]
    unit, *_ = fields.get("spaceunits", "").lower().replace('"', " ").split() or ["mm"]
    affine[:3] *= _MILLIMETRES.get(unit.replace("\udcb5", "µ").replace("\N{GREEK SMALL LETTER MU}", "µ"), 1)
    if len(spatial) == 2:
        (a, b, c), (d, e, f) = affine[:3, :2].T.tolist()
        normal = b * f - c * e, c * d - a * f, a * e - b * d
        affine[:3, 2] = np.divide(normal, math.hypot(*normal) or 1)
    space = fields.get("space", "").lower()
    initials = "".join(word[0] for word in words) if len(words := re.findall("[a-z]+", space)) > 2 else space
    affine[:3] *= np.array(_SIGNS.get(initials[:3], (-1, -1, 1)))[:, None]
    return spatial, affine + 0.0


def _type(fields: Fields, is_text: bool) -> np.dtype[Any]:
    """C's names, in all the spellings that the format lists."""
    name = fields["type"].lower()
    found = re.fullmatch(r"(unsigned|u|signed|)(\w+?)(?:int|_t)?", "".join(name.split()))
    code = next((code for code, word in _FLOATS.items() if word == name), None)
    if found and found[2] in _INTEGERS:
        code = f"{'u' if found[1].startswith('u') else 'i'}{_INTEGERS[found[2]]}"
    if code is None:
        raise ValueError(f"its type is {name!r}")
    if is_text or code.endswith("1"):
        return np.dtype(code)
    if (endian := fields["endian"].lower()) not in ("little", "big"):
        raise ValueError(f"its endian is {endian!r}")
    return np.dtype(code).newbyteorder("<" if endian == "little" else ">")


def _voxels(path: str, stream: Any, fields: Fields, sizes: tuple[int, ...], source: Source) -> NDArray[Any]:
    encoding = fields["encoding"].lower()
    gap = int(fields.get("byteskip", 0))
    dtype = _type(fields, is_text := encoding in ("ascii", "text", "txt"))
    if not (is_text or encoding == "raw" or encoding in _COMPRESSIONS):
        raise InputError(f"{path}: the NRRD encoding {encoding!r} is not supported")
    size = math.prod(sizes) * dtype.itemsize
    if is_text or gap < 0:  # these are read whole, before the voxels are
        require_room(path, sizes, np.dtype(f"V{2 * _LONGEST_NUMBER if is_text else 3 * dtype.itemsize}"))
    with ExitStack() as stack:
        if "datafile" in fields:
            if not os.path.isfile(other := _data_file(path, fields)):
                raise InputError(f"{path}: its voxels should be in {other}, but there is no such file")
            stream = stack.enter_context(open(other, "rb"))
            source = Source(other)
        for _ in range(min(int(fields.get("lineskip", 0)), MOST_HEADER)):
            if not stream.readline(MOST_HEADER).endswith(b"\n"):
                raise ValueError("it has fewer lines than are to be skipped")
        if encoding in _COMPRESSIONS:
            stream = stack.enter_context(io.BufferedReader(Decompressed(stream, path, _COMPRESSIONS[encoding])))
        elif is_text:
            stream = io.BytesIO(_numbers(stream, math.prod(sizes), dtype))
        if gap < 0:  # the voxels are the end of the file
            if len(content := _at_most(stream, size + MOST_HEADER + 1)) > size + MOST_HEADER:
                raise InputError(f"{path}: more than the limit of {MOST_HEADER >> 20} MB come before its voxels")
            stream = io.BytesIO(content[-size:])
        whole = encoding in ("gzip", "gz") and gap >= 0 and "lineskip" not in fields
        return read_voxels(path, stream, sizes, dtype, gap, source=source if whole else None)


def _at_most(stream: BinaryIO, count: int) -> bytearray:
    """`read(count)` would reserve that much, however little there is."""
    content = bytearray()
    while len(content) < count and (piece := stream.read(min(count - len(content), MOST_HEADER))):
        content += piece
    return content


def _numbers(stream: BinaryIO, count: int, dtype: np.dtype[Any]) -> bytes:
    text = bytes(_at_most(stream, MOST_HEADER + count * _LONGEST_NUMBER))
    if 0 in text:
        raise ValueError("it has zero bytes among its numbers")
    if len(words := text.replace(b",", b" ").split(maxsplit=count)) > count:  # decimal commas would do this
        raise ValueError(f"it holds more than the {count:,} numbers that its sizes call for")
    return np.array(words, dtype).tobytes()


def write(stream: BinaryIO, data: NDArray[Any], affine: NDArray[np.float64], note: str) -> None:
    """Compressed, in LPS."""
    from xopen import xopen

    if data.dtype.kind == "c":
        raise InputError("NRRD can't hold complex voxels: write NIfTI")
    affine = LPS @ affine
    if data.ndim == 2 and affine[2, (0, 1, 3)].any():  # ITK wants as many axes as the space has
        data = data[..., None]

    def vector(column: int) -> str:
        return f"({','.join(map(repr, affine[: data.ndim, column].tolist()))})"

    lines = [
        "NRRD0004",
        f"content: {note}",
        f"type: {_FLOATS.get(data.dtype.str[1:], data.dtype.name)}",
        f"dimension: {data.ndim}",
        "space: left-posterior-superior" if data.ndim == 3 else "space dimension: 2",
        f"sizes: {' '.join(map(str, data.shape))}",
        f"space directions: {' '.join(map(vector, range(data.ndim)))}",
        f"kinds:{' domain' * data.ndim}",
        f"endian: {'little' if np.little_endian else 'big'}",
        "encoding: gzip",
        f"space origin: {vector(3)}",
    ]
    stream.write("\n".join([*lines, "", ""]).encode())
    with xopen(stream, "wb", compresslevel=1, threads=0, format="gz") as compressed:
        write_voxels(compressed, data)
