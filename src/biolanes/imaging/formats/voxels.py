"""The block of voxels that follows a header: i runs fastest, then j, then k."""

import math
import os
import re
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.imaging.capacity import require_memory
from biolanes.imaging.volume import shape_text

MOST_VOXELS = 2**32
MOST_GAP_BYTES = 1 << 28  # between a header and its voxels, or after them
_PIECE_BYTES = 1 << 22
_UNCHECKED_BYTES = 1 << 26  # so little is read without asking how much memory is free
_PREFIXES = {"": 1e3, "c": 10, "centi": 10, "m": 1, "milli": 1, "n": 1e-6, "nano": 1e-6}  # of the metre, in millimetres
# Micro is also the micro sign, in UTF-8 or as the byte of Latin-1, and the Greek letter.
_PREFIXES |= dict.fromkeys(("u", "micro", "\N{MICRO SIGN}", "\udcb5", "\N{GREEK SMALL LETTER MU}"), 1e-3)


def beside(stem: str, ending: str) -> str | None:
    """The file of that name, with its ending in either case, if there is one."""
    return next(filter(os.path.isfile, (stem + ending, stem + ending.upper())), None)


def note_for(modality: str | None, history: Any) -> str:
    """The one line of text that a written header holds."""
    words = ("biolanes", modality and f"modality={modality}", history)
    return " ".join(" ".join(str(word) for word in words if word).split())


def modality_in(note: str) -> str | None:
    """The modality that `note_for` put into a header's text, if it did."""
    found = re.match(r"biolanes modality=([A-Z]{2,8})\b", note)
    return found[1] if found else None


def millimetres_in(unit: str) -> float | None:
    """The size of a unit of length that a header names in lower case, or None if it is no such unit."""
    found = re.fullmatch(r"(.*?)(m|meters?|metres?|(?<=micro)ns?)", unit)
    return _PREFIXES.get(found[1]) if found else None


def require_room(path: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuses an array that would not fit in the free memory."""
    if (size := math.prod(shape) * dtype.itemsize) > _UNCHECKED_BYTES:
        require_memory(size, f"{path}: an array of {shape_text(shape)} values")


def read_frames(
    path: str, stream: BinaryIO, sizes: tuple[int, ...], dtype: np.dtype[Any], frames: range, gap: int = 0
) -> NDArray[Any]:
    """Some of the volumes that follow each other after `gap` bytes, as `[i, j, k, t]`. `sizes` is that of them all."""
    shape = sizes[:3] if len(frames) == 1 else (*sizes[:3], len(frames))
    size = math.prod(sizes[:3]) * dtype.itemsize
    following = math.prod(sizes[3:]) - frames.stop
    data = read_voxels(path, stream, shape, dtype, gap, frames.start * size, following * size)
    return data.reshape(*(*sizes, 1)[:3], -1, order="F")


def read_voxels(
    path: str,
    stream: BinaryIO,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    gap: int = 0,
    skipped: int = 0,
    following: int = 0,
) -> NDArray[Any]:
    """Reads the voxels after `gap` bytes. Those of other frames take `skipped` more, and `following` bytes after them.

    The size that the header claims is checked first, and memory is touched only as the data arrives. The array is in
    Fortran order and in the machine's byte order.
    """
    if dtype.kind not in "iufc":
        raise InputError(f"{path}: its voxels are colours or records, but single numbers are needed")
    if min(shape) < 1:
        raise InputError(f"{path}: the header gives the impossible size {shape_text(shape)}")
    size = math.prod(shape) * dtype.itemsize
    claim = f"{path}: the header claims {shape_text(shape)} voxels of {dtype.name} ({size:,} bytes)"
    stored = getattr(stream, "size", None)
    if stored is not None and stored < size:
        raise InputError(f"{claim}, but the file has only {stored:,} bytes: it is truncated, or the header is wrong")
    if math.prod(shape) > MOST_VOXELS:
        raise InputError(f"{claim}, more than the limit of {MOST_VOXELS:,} voxels: the header is probably wrong")
    if gap > MOST_GAP_BYTES:
        raise InputError(
            f"{path}: the header puts {gap:,} bytes before the voxels, more than the limit of {MOST_GAP_BYTES:,}"
        )
    if size > _UNCHECKED_BYTES:
        require_memory(size, f"{claim}, which")
    raw = _read_bytes(stream, gap + skipped, size, claim)
    if stored is None:  # it is compressed, or a pipe
        _read_to_end(path, stream, following)
    data = raw.view(dtype).reshape(shape, order="F")
    return data if dtype.isnative else data.byteswap(inplace=True).view(dtype.newbyteorder())


def _read_bytes(stream: BinaryIO, gap: int, size: int, claim: str) -> NDArray[np.uint8]:
    while gap > 0 and (passed := len(stream.read(min(gap, _PIECE_BYTES)))):
        gap -= passed
    raw = np.empty(size, np.uint8)
    filled = 0
    while filled < size and (count := stream.readinto(raw[filled : filled + _PIECE_BYTES])):  # type: ignore[attr-defined]
        filled += count
    if filled < size:
        raise InputError(f"{claim}, but the file holds only {filled:,}: it is truncated, or the header is wrong")
    return raw


def _read_to_end(path: str, stream: BinaryIO, expected: int) -> None:
    """Reads on to a compressed file's checksum, without which damaged voxels look like any others."""
    left = expected + MOST_GAP_BYTES
    while left >= 0 and (passed := len(stream.read(_PIECE_BYTES))):
        left -= passed
    if left < 0:
        raise InputError(f"{path}: more than the limit of {MOST_GAP_BYTES:,} bytes follow its voxels")


def rescaled(data: NDArray[Any], slope: float, intercept: float) -> NDArray[Any]:
    """`slope * data + intercept`, as floats that are wide enough for the stored type. It may overwrite `data`."""
    if (slope, intercept) == (1, 0):
        return data
    values = data.astype(np.result_type(data.dtype, np.float32), copy=False)
    values *= slope
    values += intercept
    return values


def storable(data: NDArray[Any]) -> NDArray[Any]:
    """The array in a type that every format and viewer has."""
    wider = {"bool": np.uint8, "float16": np.float32}
    return data.astype(wider.get(data.dtype.name, data.dtype.newbyteorder("=")), copy=False)


def write_voxels(stream: BinaryIO, data: NDArray[Any]) -> None:
    raw = np.ascontiguousarray(data.T).reshape(-1).view(np.uint8)
    for start in range(0, raw.size, _PIECE_BYTES):
        stream.write(raw[start : start + _PIECE_BYTES].data)
