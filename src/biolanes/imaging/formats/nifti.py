"""NIfTI-1 and NIfTI-2, as one file or as a .hdr and .img pair, and Analyze 7.5, from which they descend.

nibabel reads and writes the headers. The voxels go through `read_voxels`, which checks their size first.
"""

import io
import os
import re
import warnings
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.files.reading import open_input
from biolanes.imaging.formats.arrays import blaming
from biolanes.imaging.formats.stored import Stored
from biolanes.imaging.formats.voxels import beside, modality_in, read_frames, rescaled, write_voxels
from biolanes.imaging.volume import Volume, spacing_of

_HEADER_BYTES = {size.to_bytes(4, order): size for size in (348, 540) for order in ("little", "big")}
"""A header starts with its own size, which tells NIfTI-1 and Analyze from NIfTI-2."""
_EXTENSION_FLAG_BYTES = 4
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the code of the unit: metres and micrometres
_SECONDS = {8: 1.0, 16: 1e-3, 24: 1e-6}  # by the code of the unit
_MOST_MAT_BYTES = 1 << 20


def recognises(start: bytes) -> bool:
    return start[:4] in _HEADER_BYTES


def other_half(path: str) -> str:
    """The name of the .img file of a .hdr file, and the reverse. Any other name is returned as it is."""
    if not (found := re.fullmatch(r"(?is)(.*)\.(hdr|img)(\.gz)?", path)):
        return path
    stem = found[1]
    ending = ".img" if found[2].lower() == "hdr" else ".hdr"
    endings = (f"{ending}.gz", ending) if found[3] else (ending, f"{ending}.gz")
    return beside(stem, endings[0]) or beside(stem, endings[1]) or stem + endings[0]


def mat_file(path: str) -> str | None:
    """The file in which SPM keeps the affine of an Analyze pair, if there is one."""
    found = re.fullmatch(r"(?is)(.*)\.(hdr|img)(\.gz)?", path)
    return beside(found[1], ".mat") if found else None


def read_header(path: str, stream: BinaryIO) -> Stored:
    return stored_with(path, stream, parse_header(path, stream))


def stored_with(path: str, stream: BinaryIO, header: Any) -> Stored:
    """The image whose header `parse_header` has taken from the stream."""
    interval = None
    with blaming(path), np.errstate(all="ignore"):  # Volume refuses an affine that is not finite
        sizes = header.get_data_shape()
        if "magic" in header:
            affine, stated = _nifti_affine(header)
            slope = float(header["scl_slope"])
            intercept = float(header["scl_inter"])
            step = float(header["pixdim"][4]) * _SECONDS.get(int(header["xyzt_units"]) & 56, 1)
            interval = step if len(sizes) == 4 and 0 < step < np.inf else None
        else:
            affine, stated = _analyze_affine(path, header)
            slope, intercept = header.get_slope_inter()

    def voxels(frames: range) -> NDArray[Any]:
        data = _read_data(path, stream, header, frames)
        if not slope or not np.isfinite(slope):
            return data
        return rescaled(data, slope, intercept if intercept and np.isfinite(intercept) else 0)

    modality = modality_in(header["descrip"].item().decode("latin-1"))
    return Stored(path, sizes, affine, voxels, stated, modality, interval=interval)


def parse_header(path: str, stream: BinaryIO) -> Any:
    """nibabel's header, without the repairs that it would make: they put 1 mm in place of a missing voxel size."""
    import nibabel

    start = stream.read(4)
    size = _HEADER_BYTES[start]
    block = start + stream.read(size - len(start))
    if len(block) < size:
        raise InputError(f"{path}: the file is truncated inside its NIfTI header")
    byte_order = "<" if start[0] else ">"
    is_version_2 = size == nibabel.Nifti2Header.sizeof_hdr
    header: Any = (nibabel.Nifti2Header if is_version_2 else nibabel.Nifti1Header)(block, byte_order, check=False)
    if not re.match(rb"n[+i][12]", header["magic"].item()):
        if is_version_2 or other_half(path) == path:
            raise InputError(f"{path}: is neither NIfTI nor the .hdr file of an Analyze pair")
        header = nibabel.Spm2AnalyzeHeader(block, byte_order, check=False)
    if not 1 <= header["dim"][0] <= 7 or not 0 <= header["vox_offset"] < 2**40:
        raise InputError(f"{path}: the header is corrupt: its number of axes or its data offset is impossible")
    return header


def _read_data(path: str, stream: BinaryIO, header: Any, frames: range) -> NDArray[Any]:
    """The stored values, from the rest of the stream or from the other half of a pair."""
    with blaming(path):
        dtype = header.get_data_dtype()
        sizes = header.get_data_shape()
    if not dtype.itemsize or dtype.char in "gG":  # long doubles differ between machines
        raise InputError(f"{path}: its voxels have the NIfTI data type {header['datatype']}, which is not supported")
    offset = header.get_data_offset()
    if "magic" in header and header["magic"].item().startswith(b"n+"):
        return read_frames(path, stream, sizes, dtype, frames, max(offset - header.sizeof_hdr, _EXTENSION_FLAG_BYTES))
    if other_half(path) == path:
        raise InputError(f"{path}: is a NIfTI header without voxels; its name must end in .hdr, beside an .img file")
    with open_input(other_half(path)) as voxels:
        return read_frames(path, voxels, sizes, dtype, frames, offset)


def _fill_in_steps(header: Any) -> NDArray[np.bool_]:
    """Makes the header's three voxel sizes positive, with 1 for a missing one, and returns which were stated."""
    steps = np.abs(header["pixdim"][1:4])
    stated = steps > 0
    header["pixdim"][1:4] = np.where(stated, steps, 1)
    return stated


def _nifti_affine(header: Any) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The sform, or else the qform, or else the voxel sizes alone, in millimetres; and which steps are stated."""
    stated = _fill_in_steps(header)
    if header["sform_code"] > 0:
        affine = header.get_sform()
        stated = affine[:3, :3].any(axis=0)
        if header["dim"][0] == 2 and not stated[2]:
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    elif header["qform_code"] > 0:
        # nibabel refuses a sign other than -1 or 1, and a quaternion that rounding has made longer than 1.
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
        header.quaternion_threshold = 3 * np.finfo(header["quatern_b"].dtype).eps
        parts = ("quatern_b", "quatern_c", "quatern_d")
        length = np.linalg.norm([float(header[part]) for part in parts])
        if length**2 > 1 + header.quaternion_threshold:
            for part in parts:
                header[part] = header[part] / length
        affine = header.get_qform()
    else:  # ITK and 3D Slicer then put the first voxel at the origin, on axes that point to LPS
        affine = np.diag([*header["pixdim"][1:4] * (-1.0, -1.0, 1.0), 1.0])
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)
    return affine, stated


def _analyze_affine(path: str, header: Any) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The affine as SPM has it, from a .mat file or else from the header; and which steps are stated."""
    import nibabel

    stated = _fill_in_steps(header)
    if (name := mat_file(path)) is None:
        message = f"{path}: Analyze does not tell left from right, so the first axis is taken to run towards the left"
        warnings.warn(message, InputWarning, stacklevel=2)
        return header.get_best_affine(), stated
    if os.path.getsize(name) > _MOST_MAT_BYTES:
        raise InputError(f"{name}: is too large to be the affine of {path}")
    with open_input(name) as stream, blaming(name):
        files = {"header": io.BytesIO(header.binaryblock), "image": io.BytesIO(), "mat": io.BytesIO(stream.read())}
        image = nibabel.Spm2AnalyzeImage.from_file_map(nibabel.Spm2AnalyzeImage.make_file_map(files))
        return image.affine, np.ones(3, bool)


def is_sheared(affine: NDArray[np.float64]) -> bool:
    """Whether the axes are further from square than the rounding of a header explains."""
    directions = affine[:3, :3] / spacing_of(affine)
    return bool(np.abs(directions.T @ directions - np.eye(3)).max() > 2e-3)


def write(
    stream: BinaryIO, data: NDArray[Any], grid: Volume, note: str, intent: str = "none", interval: float | None = None
) -> None:
    """Writes voxels of any number of axes under a new header, which takes nothing from `grid` but its geometry.

    A voxel size that is unknown is written as 0. An sform can't say that, so the qform then stands alone.
    """
    import nibabel

    header = nibabel.Nifti1Header() if max(data.shape) <= np.iinfo(np.int16).max else nibabel.Nifti2Header()
    header.set_data_shape(data.shape)
    header.set_data_dtype(data.dtype)
    header.set_slope_inter(1, 0)
    header.set_intent(intent)
    header.set_xyzt_units("mm" if grid.has_spacing else "unknown", "sec" if interval else "unknown")
    if data.ndim == 4:
        header["pixdim"][4] = interval or 0
    header["descrip"] = note.encode()[:79]
    header.set_qform(grid.affine, "unknown" if is_sheared(grid.affine) else "scanner")  # a qform can't hold shear
    if not grid.has_spacing:
        header["pixdim"][1:4] = 0
    elif not grid.has_thickness:
        header["pixdim"][3] = 0
    else:
        header.set_sform(grid.affine, "scanner")
    header.write_to(stream)
    write_voxels(stream, data)
