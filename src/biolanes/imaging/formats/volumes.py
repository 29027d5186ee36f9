"""Reads an image in the format that its content shows, and writes one in the format that its name asks for."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, kinds
from biolanes.files.reading import open_input
from biolanes.files.writing import open_output
from biolanes.imaging.formats import mgh, nifti, nrrd
from biolanes.imaging.formats.dicom.signature import holds_dicom
from biolanes.imaging.formats.voxels import note_for, storable
from biolanes.imaging.volume import Volume

SUFFIXES = (".nii", ".nii.gz", ".nrrd")


def read(
    path: FilePath, *, series: int | str | None = None, frame: int | None = None, fill_gaps: bool = False
) -> Volume:
    """Read a 2D or 3D image: NIfTI, NRRD, MGH or MGZ, Analyze, a DICOM file, or a folder that holds a DICOM series.

    Args:
        series: Which of a folder's several series: its number or its UID.
        frame: Which volume of a 4D image, from 0.
        fill_gaps: Interpolate the slices that a DICOM series lacks, instead of refusing it.
    """
    name = os.fspath(path)
    if name.lower().endswith((".img", ".img.gz")) and os.path.isfile(nifti.other_half(name)):
        name = nifti.other_half(name)
    if holds_dicom(name):
        from biolanes.imaging.formats.dicom.series import read_series

        return read_series(name, series, frame, fill_gaps)
    with open_input(name) as stream:
        start = stream.peek(8)
        for module in (nifti, nrrd, mgh):
            if module.recognises(start):
                return module.read(stream.name, stream, frame)
    raise InputError(f"{stream.name}: is {'not a NIfTI, NRRD, MGH, Analyze or DICOM image' if start else 'empty'}")


def as_volume(source: Any) -> Volume:
    """What public functions accept: a Volume, a path, or an array, whose voxels are taken to be 1 mm apart."""
    if isinstance(source, Volume):
        return source
    return read(source) if isinstance(source, str | os.PathLike) else Volume(source)


def check_destination(path: FilePath) -> None:
    """Refuses a name that asks for no known format. Commands call it before they start to work."""
    name = os.fspath(path)
    if not name.lower().endswith(SUFFIXES) and name != "-" and not name.startswith("/dev/"):
        raise InputError(f"{name}: the name of an image to write must end in one of {', '.join(SUFFIXES)}")
    if not os.path.isdir(os.path.dirname(name) or "."):
        raise InputError(f"{name}: can't be written: its folder does not exist")


@contextmanager
def open_image(path: FilePath) -> Iterator[BinaryIO]:
    """A stream to the file, which compresses if the name ends in .gz."""
    with open_output(path, kinds.IMAGE) as stream:
        if not os.fspath(path).lower().endswith(".gz"):
            yield stream
            return
        from xopen import xopen

        with xopen(stream, "wb", compresslevel=1, threads=0, format="gz") as compressed:
            yield compressed


def write(volume: Any, path: Any) -> None:
    """Write a volume as NIfTI (.nii, .nii.gz) or NRRD (.nrrd).

    The header holds the geometry, the modality and `history`, and nothing else: no name, date or other identifier.
    """
    if isinstance(volume, str | os.PathLike) and not isinstance(path, str | os.PathLike):
        volume, path = path, volume  # libraries disagree on the order, and either one is unambiguous
    volume = as_volume(volume)
    check_destination(path)
    module = nrrd if os.fspath(path).lower().endswith(".nrrd") else nifti
    if module is nifti and nifti.is_sheared(volume.affine):
        message = f"{os.fspath(path)}: its grid is sheared, which ITK and 3D Slicer read from NRRD but not from NIfTI"
        warnings.warn(message, InputWarning, stacklevel=2)
    if not volume.has_spacing:
        message = f"{os.fspath(path)}: is written with no pixel spacing, as {volume.name} has none"
        warnings.warn(f"{message}; other programs may take it for 1 mm", InputWarning, stacklevel=2)
    with open_image(path) as stream:
        module.write(stream, storable(volume.data), volume, note_for(volume.modality, volume.history))
