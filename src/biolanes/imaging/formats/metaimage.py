"""ITK's MetaImage, with its voxels attached (.mha) or in another file (.mhd). SimpleITK reads it."""

import math
import os
import re
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files.changes import unwritten
from biolanes.imaging.formats.stored import Stored
from biolanes.imaging.formats.voxels import MOST_VOXELS, require_room
from biolanes.imaging.volume import LPS, shape_text

_HEADER_BYTES = 1 << 16


def recognises(start: bytes) -> bool:
    return start.startswith((b"Object", b"NDims", b"Commen"))  # `start` may have as few as six bytes


def read_header(path: str, stream: BinaryIO) -> Stored:
    import SimpleITK

    if not os.path.isfile(path) or getattr(stream, "size", None) is None:
        raise InputError(f"{path}: MetaImage can't be read from a pipe, or from a file that is compressed whole")
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(path)
    try:
        reader.ReadImageInformation()
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{path}: its MetaImage header is truncated or corrupt") from error
    sizes = reader.GetSize()
    if reader.GetNumberOfComponents() != 1:
        raise InputError(f"{path}: its voxels are colours or vectors, but single numbers are needed")
    if math.prod(sizes) > MOST_VOXELS:
        raise InputError(f"{path}: the header claims {shape_text(sizes)} voxels, over the limit of {MOST_VOXELS:,}")
    axes = min(len(sizes), 3)
    affine = np.eye(4)
    steps = np.reshape(reader.GetDirection(), (len(sizes), -1)) * reader.GetSpacing()
    affine[:axes, :axes] = steps[:axes, :axes]
    affine[:axes, 3] = reader.GetOrigin()[:axes]
    # ITK puts 1 mm in place of a spacing that the header lacks.
    header = stream.read(_HEADER_BYTES).partition(b"ElementDataFile")[0]
    has_spacing = bool(re.search(rb"Element(Spacing|Size)\s*[=:]", header))

    def voxels(frames: range) -> NDArray[Any]:
        stored_type = SimpleITK.GetArrayViewFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype
        require_room(path, (*sizes, 2), stored_type)  # ITK's copy and ours
        try:
            with unwritten(path):
                data = SimpleITK.GetArrayFromImage(reader.Execute()).T
        except RuntimeError as error:
            raise InputError(f"{path}: its voxels can't be read: they are missing, truncated or corrupt") from error
        return data.reshape(*(*sizes, 1)[:3], -1, order="F")[..., frames.start : frames.stop]

    return Stored(path, sizes, LPS @ affine, voxels, [has_spacing] * 3)
