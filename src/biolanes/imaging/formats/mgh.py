"""FreeSurfer's MGH, and MGZ, which is the same compressed. nibabel reads the header."""

from typing import BinaryIO

import numpy as np

from biolanes.errors import InputError
from biolanes.imaging.formats.arrays import blaming
from biolanes.imaging.formats.voxels import read_frame
from biolanes.imaging.volume import Volume


def recognises(start: bytes) -> bool:
    """The header starts with its version, which is 1, and the image's width, both as big-endian 32-bit integers."""
    return start.startswith(b"\0\0\0\1\0")


def read(path: str, stream: BinaryIO, frame: int | None) -> Volume:
    from nibabel.freesurfer import mghformat

    block = stream.read(mghformat.DATA_OFFSET)
    if len(block) < mghformat.DATA_OFFSET:
        raise InputError(f"{path}: the file is truncated inside its MGH header")
    with blaming(path), np.errstate(all="ignore"):  # Volume refuses an affine that is not finite
        header = mghformat.MGHHeader(block[: mghformat.header_dtype.itemsize])
        dtype = header.get_data_dtype()
        affine = header.get_affine()
    data = read_frame(path, stream, tuple(header["dims"].tolist()), dtype, frame)
    # Without this flag the header holds no geometry, and nibabel has filled in voxels of 1 mm.
    has_spacing = bool(np.frombuffer(block, mghformat.header_dtype, 1)["goodRASFlag"][0])
    return Volume(data, affine, name=path, has_spacing=has_spacing)
