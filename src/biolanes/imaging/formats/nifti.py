"""NIfTI-1 and NIfTI-2, as one file or as a .hdr and .img pair.

The few fields that matter are read directly: importing nibabel takes longer than reading and denoising a small scan.
"""

import math
import re
import warnings
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.files.reading import open_input
from biolanes.imaging.formats.voxels import (
    Source,
    beside,
    modality_in,
    only_volume,
    read_voxels,
    rescaled,
    write_voxels,
)
from biolanes.imaging.volume import Volume

_FIELDS = {  # the type and the offset in NIfTI-1, and in NIfTI-2
    "sizeof_hdr": ("i4", 0, "i4", 0),
    "magic": ("S4", 344, "S8", 4),
    "dim": ("8i2", 40, "8i8", 16),
    "intent_code": ("i2", 68, "i4", 504),
    "datatype": ("i2", 70, "i2", 12),
    "bitpix": ("i2", 72, "i2", 14),
    "pixdim": ("8f4", 76, "8f8", 104),
    "vox_offset": ("f4", 108, "i8", 168),
    "scl_slope": ("f4", 112, "f8", 176),
    "scl_inter": ("f4", 116, "f8", 184),
    "xyzt_units": ("u1", 123, "i4", 500),
    "descrip": ("S80", 148, "S80", 240),
    "qform_code": ("i2", 252, "i4", 344),
    "sform_code": ("i2", 254, "i4", 348),
    "quatern": ("3f4", 256, "3f8", 352),
    "qoffset": ("3f4", 268, "3f8", 376),
    "srow": ("(3,4)f4", 280, "(3,4)f8", 400),
}


def _layout(size: int, column: int) -> np.dtype[Any]:
    formats, offsets = zip(*(row[column : column + 2] for row in _FIELDS.values()), strict=True)
    return np.dtype({"names": [*_FIELDS], "formats": formats, "offsets": offsets, "itemsize": size})


_ONE = _layout(348, 0)
_TWO = _layout(540, 2)
_LAYOUTS = {
    np.array(layout.itemsize, f"{order}i4").tobytes(): layout.newbyteorder(order)
    for layout in (_ONE, _TWO)
    for order in ("<", ">")
}
"""By the first four bytes of the file."""
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 32: "c8", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8"}
_TYPES |= {1280: "u8", 1792: "c16", 128: "V3", 2304: "V4"}
_INTENTS = {"none": 0, "vector": 1007}
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the code of the unit: metres and micrometres
_IN_MILLIMETRES = 2
_TO_THE_SCANNER = 1


def recognises(start: bytes) -> bool:
    return start[:4] in _LAYOUTS


def other_half(path: str) -> str:
    """The name of the .img file of a .hdr file, and the reverse."""
    if not (found := re.fullmatch(r"(?is)(.*)\.(hdr|img)(\.gz)?", path)):
        return path
    stem = found[1]
    ending = ".img" if found[2].lower() == "hdr" else ".hdr"
    endings = (f"{ending}.gz", ending) if found[3] else (ending, f"{ending}.gz")
    return beside(stem, endings[0]) or beside(stem, endings[1]) or stem + endings[0]


def read(path: str, stream: BinaryIO, frame: int | None) -> Volume:
    header = _read_header(path, stream)
    if int(header["datatype"]) not in _TYPES:
        raise InputError(f"{path}: its voxels have the NIfTI data type {header['datatype']}, which is not supported")
    dtype = np.dtype(_TYPES[int(header["datatype"])]).newbyteorder(header.dtype["datatype"].byteorder)
    sizes = tuple(header["dim"][1 : header["dim"][0] + 1].tolist())
    shape, skipped = only_volume(path, sizes, frame)
    following = math.prod(sizes[3:]) - skipped - 1
    offset = int(header["vox_offset"])
    if header["magic"].startswith(b"n+"):
        gap = max(offset - header.itemsize, 4)
        data = read_voxels(path, stream, shape, dtype, gap, skipped, Source(path, 0, header.itemsize), following)
    elif other_half(path) == path:
        raise InputError(f"{path}: is a NIfTI header without voxels; its name must end in .hdr, beside an .img file")
    else:
        with open_input(other_half(path)) as voxels:
            data = read_voxels(path, voxels, shape, dtype, offset, skipped, Source(other_half(path)), following)
    slope = float(header["scl_slope"])
    intercept = float(header["scl_inter"])
    if slope and np.isfinite(slope):
        data = rescaled(data, slope, intercept if np.isfinite(intercept) else 0)
    return Volume(data, _affine(path, header), modality_in(header["descrip"].decode("latin-1")), name=path)


def _read_header(path: str, stream: BinaryIO) -> Any:
    start = stream.read(4)
    layout = _LAYOUTS[start]
    block = start + stream.read(layout.itemsize - 4)
    if len(block) < layout.itemsize:
        raise InputError(f"{path}: the file is truncated inside its NIfTI header")
    header = np.frombuffer(block, layout)[0]
    if not re.match(rb"n[+i][12]", header["magic"]):
        raise InputError(f"{path}: is not NIfTI. If it is Analyze 7.5, which can't tell left from right, convert it")
    if not 1 <= header["dim"][0] <= 7 or not 0 <= header["vox_offset"] < 2**40:
        raise InputError(f"{path}: the NIfTI header is corrupt: its number of axes or its data offset is impossible")
    return header


@np.errstate(all="ignore")  # Volume refuses an affine that is not finite
def _affine(path: str, header: Any) -> NDArray[np.float64]:
    """The sform, or else the qform, or else the voxel sizes alone, in millimetres."""
    affine = np.eye(4)
    if header["sform_code"] > 0:
        affine[:3] = header["srow"]
        if header["dim"][0] == 2 and not affine[:3, 2].any():
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    else:
        steps = np.abs(header["pixdim"][1:4]).astype(np.float64)
        if not (steps[: header["dim"][0]] > 0).all():
            warnings.warn(f"{path}: the header lacks a voxel size, so 1 mm is used", InputWarning, stacklevel=2)
        steps[~(steps > 0)] = 1
        if header["qform_code"] > 0:
            affine[:3, :3] = _rotation(header["quatern"]) * steps * (1, 1, -1 if header["pixdim"][0] < 0 else 1)
            affine[:3, 3] = header["qoffset"]
        else:  # ITK and 3D Slicer then put the first voxel at the origin, on axes that point to LPS
            affine[:3, :3] = np.diag(steps * (-1, -1, 1))
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)
    return affine


def _rotation(imaginary: NDArray[Any]) -> NDArray[np.float64]:
    """Of a unit quaternion, whose real part is not stored."""
    vector = imaginary.astype(np.float64)
    rest = 1 - vector @ vector
    real = np.sqrt(rest) if rest > 3 * np.finfo(imaginary.dtype).eps else 0.0  # a half turn, up to rounding
    cross = np.cross(np.eye(3), vector)
    return np.eye(3) + 2 * (real * cross + cross @ cross) / (real**2 + vector @ vector)


def _quaternion(rotation: NDArray[np.float64]) -> NDArray[np.float64]:
    """The imaginary part of the nearest rotation's quaternion q: the matrix below is 4 q q' for an exact one."""
    trace = np.trace(rotation)
    skew = (rotation - rotation.T)[(2, 0, 1), (1, 2, 0)]
    outer = np.block([[1 + trace, skew], [skew[:, None], rotation + rotation.T + (1 - trace) * np.eye(3)]])
    quaternion = np.linalg.eigh(outer)[1][:, -1]
    return quaternion[1:] * (-1 if quaternion[0] < 0 else 1)


def is_sheared(affine: NDArray[np.float64]) -> bool:
    """Whether the axes are further from square than the rounding of a header explains."""
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return bool(np.abs(directions.T @ directions - np.eye(3)).max() > 2e-3)


def write(stream: BinaryIO, data: NDArray[Any], affine: NDArray[np.float64], note: str, intent: str = "none") -> None:
    """Writes a new header, with nothing of any input's but its geometry, and the voxels, of any number of axes."""
    layout, magic = (_ONE, b"n+1") if max(data.shape) <= np.iinfo(np.int16).max else (_TWO, b"n+2\0\r\n\x1a\n")
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    hand = np.sign(np.linalg.det(affine[:3, :3]))
    fields = {
        "sizeof_hdr": layout.itemsize,
        "magic": magic,
        "dim": (data.ndim, *data.shape, *[1] * (7 - data.ndim)),
        "intent_code": _INTENTS[intent],
        "datatype": next(code for code, name in _TYPES.items() if data.dtype == name),
        "bitpix": 8 * data.itemsize,
        "pixdim": (hand, *steps, 1, 1, 1, 1),
        "vox_offset": layout.itemsize + 4,
        "scl_slope": 1,
        "xyzt_units": _IN_MILLIMETRES,
        "descrip": note.encode()[:79],
        "qform_code": 0 if is_sheared(affine) else _TO_THE_SCANNER,  # a qform can't hold shear, and would mislead
        "sform_code": _TO_THE_SCANNER,
        "quatern": _quaternion(affine[:3, :3] / steps * (1, 1, hand)),
        "qoffset": affine[:3, 3],
        "srow": affine[:3],
    }
    block = bytearray(layout.itemsize + 4)
    header = np.frombuffer(block, layout, 1)
    for name, value in fields.items():
        header[name] = value
    stream.write(block)
    write_voxels(stream, data)
