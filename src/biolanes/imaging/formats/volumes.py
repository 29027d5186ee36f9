"""Reads an image in the format that its content shows, and writes one in the format that its name asks for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from biolanes.errors import InputError
from biolanes.files import FilePath, open_input, open_output
from biolanes.imaging.formats import nifti
from biolanes.imaging.formats.voxels import storable
from biolanes.imaging.volume import Volume, as_volume

SUFFIXES = (".nii", ".nii.gz")


def read(path: FilePath, *, frame: int | None = None) -> Volume:
    """Read a NIfTI file."""
    name = os.fspath(path)
    with open_input(name) as stream:
        if nifti.recognises(stream.peek(4)):
            return nifti.read(name, stream, frame)
    raise InputError(f"{name}: is not a NIfTI, NRRD or DICOM image")


def check_destination(path: FilePath) -> None:
    """Refuses a name that asks for no known format. Commands call it before they start to work."""
    name = os.fspath(path)
    if not name.lower().endswith(SUFFIXES) and name != "-" and not name.startswith("/dev/"):
        raise InputError(f"{name}: the name of an image to write must end in one of {', '.join(SUFFIXES)}")


@contextmanager
def open_image(path: FilePath) -> Iterator[BinaryIO]:
    """A stream to the file, which compresses if the name ends in .gz."""
    from xopen import xopen

    with open_output(path) as stream:
        if not os.fspath(path).lower().endswith(".gz"):
            yield stream
            return
        with xopen(stream, "wb", compresslevel=1, threads=0, format="gz") as compressed:
            yield compressed


def write(volume: Volume, path: FilePath) -> None:
    """Write NIfTI (.nii, .nii.gz). The header holds the geometry, the modality and `history`, and nothing else."""
    if isinstance(volume, str | os.PathLike):  # libraries disagree on the order, and it can't be mistaken
        volume, path = path, volume
    volume = as_volume(volume)
    check_destination(path)
    words = ("biolanes", volume.modality and f"modality={volume.modality}", volume.history)
    with open_image(path) as stream:
        nifti.write(stream, storable(volume.data), volume.affine, " ".join(str(word) for word in words if word))
