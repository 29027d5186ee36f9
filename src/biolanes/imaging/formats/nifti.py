"""NIfTI-1 and NIfTI-2, as one file or as a .hdr and .img pair. nibabel knows the header; the voxels are read here."""

import re
import warnings
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.files import open_input
from biolanes.imaging.formats.voxels import only_volume, read_voxels, rescaled, write_voxels
from biolanes.imaging.volume import Volume

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the code of the unit: metres and micrometres
_SCANNER = 1  # the code of a transform to the scanner's coordinates
_LONGEST_NIFTI1_AXIS = 32767
_MODALITY = re.compile(rb"biolanes modality=([A-Z]{2,8})\b")


def recognises(start: bytes) -> bool:
    return bool({int.from_bytes(start[:4], order) for order in ("little", "big")} & {348, 540})  # type: ignore[arg-type]


def read(path: str, stream: BinaryIO, frame: int | None) -> Volume:
    header = _read_header(path, stream)
    try:
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        offset, (slope, intercept) = header.get_data_offset(), header.get_slope_inter()
        affine = _affine(path, header)
    except Exception as error:  # nibabel raises KeyError, ValueError and classes of its own
        raise InputError(f"{path}: the NIfTI header is corrupt ({error})") from error
    shape, skipped = only_volume(path, shape, frame)
    if header["magic"].item().startswith(b"n+"):
        data = read_voxels(path, stream, shape, dtype, max(offset - header.sizeof_hdr, 4), skipped)
    else:
        with open_input(re.sub(r"(?i)hdr(?=(\.gz)?$)", lambda m: "IMG" if m[0].isupper() else "img", path)) as voxels:
            data = read_voxels(path, voxels, shape, dtype, offset, skipped)
    named = _MODALITY.match(header["descrip"].item())
    return Volume(rescaled(data, slope or 1, intercept or 0), affine, named and named[1].decode(), name=path)


def _read_header(path: str, stream: BinaryIO) -> Any:
    from nibabel import Nifti1Header, Nifti2Header

    start = stream.read(4)
    kind = Nifti1Header if 348 in np.frombuffer(start + start[::-1], "<i4") else Nifti2Header
    block = start + stream.read(kind.sizeof_hdr - 4)
    if len(block) < kind.sizeof_hdr:
        raise InputError(f"{path}: the file is truncated inside its NIfTI header")
    header = kind(block, check=False)
    if header["magic"].item() not in (kind.single_magic, kind.pair_magic):
        raise InputError(f"{path}: is not NIfTI. If it is Analyze 7.5, which can't tell left from right, convert it")
    return header


def _affine(path: str, header: Any) -> NDArray[np.float64]:
    """The sform, or else the qform, or else the voxel sizes alone, in millimetres."""
    steps = np.abs(header["pixdim"][1:4]).astype(np.float64)
    unset = ~(steps > 0)
    steps[unset] = 1
    if header["sform_code"] > 0:
        affine = header.get_sform()
        if header["dim"][0] == 2 and not affine[:3, 2].any():
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    else:
        if unset[: header["dim"][0]].any():
            warnings.warn(f"{path}: the header lacks a voxel size, so 1 mm is used", InputWarning, stacklevel=2)
        header["pixdim"][:4] = (-1 if header["pixdim"][0] < 0 else 1, *steps)
        # With neither transform, ITK and 3D Slicer put the first voxel at the origin, on axes that point to LPS.
        affine = header.get_qform() if header["qform_code"] > 0 else np.diag([-steps[0], -steps[1], steps[2], 1])
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)
    return affine


def write(stream: BinaryIO, data: NDArray[Any], affine: NDArray[np.float64], note: str, intent: str = "none") -> None:
    """Writes a new header, with nothing of any input's but its geometry, and the voxels, of any number of axes."""
    from nibabel import Nifti1Header, Nifti2Header

    header = Nifti1Header() if max(data.shape) <= _LONGEST_NIFTI1_AXIS else Nifti2Header()
    header.set_data_shape(data.shape)
    header.set_data_dtype(data.dtype)
    header.set_qform(affine, _SCANNER)
    header.set_sform(affine, _SCANNER)
    header.set_xyzt_units("mm")
    header.set_slope_inter(1, 0)
    header.set_intent(intent)
    header["descrip"] = note.encode()[:79]
    header["vox_offset"] = header.single_vox_offset
    stream.write(header.binaryblock + bytes(4))
    write_voxels(stream, data)
