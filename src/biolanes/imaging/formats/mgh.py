"""FreeSurfer's MGH, and MGZ, which is the same compressed. nibabel reads the header."""

from functools import partial
from typing import BinaryIO

import numpy as np

from biolanes.errors import InputError
from biolanes.imaging.formats.arrays import blaming
from biolanes.imaging.formats.stored import Stored
from biolanes.imaging.formats.voxels import read_frames


def recognises(start: bytes) -> bool:
    """The header starts with its version, which is 1, and the image's width, both as big-endian 32-bit integers."""
    return start.startswith(b"\0\0\0\1\0")


def read_header(path: str, stream: BinaryIO) -> Stored:
    from nibabel.freesurfer import mghformat

    block = stream.read(mghformat.DATA_OFFSET)
    if len(block) < mghformat.DATA_OFFSET:
        raise InputError(f"{path}: the file is truncated inside its MGH header")
    with blaming(path), np.errstate(all="ignore"):  # Volume refuses an affine that is not finite
        header = mghformat.MGHHeader(block[: mghformat.header_dtype.itemsize])
        dtype = header.get_data_dtype()
        affine = header.get_affine()
    sizes = tuple(header["dims"].tolist())
    # Without this flag the header holds no geometry, and nibabel has filled in voxels of 1 mm.
    has_spacing = bool(np.frombuffer(block, mghformat.header_dtype, 1)["goodRASFlag"][0])
    return Stored(
        path, sizes, affine, partial(read_frames, path, stream, sizes, dtype), (has_spacing, has_spacing, True)
    )
