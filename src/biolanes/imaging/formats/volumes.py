"""Reads an image in the format that its content shows, and writes one in the format that its name asks for."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, kinds
from biolanes.files.reading import open_input
from biolanes.files.writing import Output, Outputs, open_output
from biolanes.imaging.formats import gradients, metaimage, mgh, nifti, nrrd
from biolanes.imaging.formats.dicom.signature import holds_dicom
from biolanes.imaging.formats.stored import NoChoiceError, Stored
from biolanes.imaging.formats.voxels import note_for, storable
from biolanes.imaging.series import Series
from biolanes.imaging.volume import Volume

SUFFIXES = (".nii", ".nii.gz", ".nrrd")


def read(
    path: FilePath, *, series: int | str | None = None, frame: int | None = None, fill_gaps: bool = False
) -> Volume:
    """Read a 2D or 3D image: NIfTI, NRRD, MGH or MGZ, Analyze, MetaImage, a DICOM file, or a folder of DICOM.

    Args:
        series: Which of a folder's several series: its number or its UID.
        frame: Which volume of a 4D image, from 0.
        fill_gaps: Interpolate the slices that a DICOM series lacks, instead of refusing it.
    """
    with open_stored(path, series, fill_gaps) as stored:
        return stored.volume(frame)


def read_series(path: FilePath, *, series: int | str | None = None, fill_gaps: bool = False) -> Series:
    """Read all the frames of a 4D image, in any format that `read` takes, with its gradient table if it has one."""
    with open_stored(path, series, fill_gaps, whole=True) as stored:
        return stored.series()


def read_any(path: FilePath, *, series: int | str | None = None, fill_gaps: bool = False) -> Volume | Series:
    """A series if the image has several frames, and otherwise a volume."""
    with open_stored(path, series, fill_gaps, whole=True) as stored:
        return stored.series() if stored.frames > 1 else stored.volume(None)


def read_one_of_several(path: FilePath, reader: Callable[..., Volume] = read, **reading: Any) -> Volume:
    """Reads with a `series` and a `frame` that are meant for whichever of several inputs has a choice."""
    try:
        return reader(path, **reading)
    except NoChoiceError as error:
        if reading.get(error.option) is None:
            raise
        message = f"{os.fspath(path)}: has only one {error.option}, so --{error.option} does not apply to it"
        warnings.warn(message, InputWarning, stacklevel=2)
        return read_one_of_several(path, reader, **reading | {error.option: None})


@contextmanager
def open_stored(
    path: FilePath, series: int | str | None = None, fill_gaps: bool = False, *, whole: bool = False
) -> Iterator[Stored]:
    """An image's header, and the means to read its voxels. `whole` prepares for reading it as one series."""
    name = os.fspath(path)
    if name.lower().endswith((".img", ".img.gz")) and os.path.isfile(nifti.other_half(name)):
        name = nifti.other_half(name)
    if holds_dicom(name):
        from biolanes.imaging.formats.dicom.series import open_series

        yield open_series(name, series, fill_gaps, whole)
        return
    with open_input(name) as stream:
        start = stream.peek(8)
        module = next((module for module in (nifti, nrrd, mgh, metaimage) if module.recognises(start)), None)
        if module is None:
            fault = "not a NIfTI, NRRD, MGH, Analyze, MetaImage or DICOM image" if start else "empty"
            raise InputError(f"{stream.name}: is {fault}")
        stored = module.read_header(stream.name, stream)
        if whole and stored.frames > 1 and stored.gradients is None:
            affine = stored.grid(np.zeros((1, 1))).affine  # which is thereby checked
            stored = stored._replace(gradients=gradients.read_beside(name, stored.frames, affine))
        yield stored


def as_volume(source: Any) -> Volume:
    """What public functions accept: a Volume, a path, or an array, whose voxels are taken to be 1 mm apart."""
    if isinstance(source, Volume):
        return source
    return read(source) if isinstance(source, str | os.PathLike) else Volume(source)


def as_series(source: Any) -> Series:
    """The same for a Series, a path, or an array `[i, j, k, t]`."""
    if isinstance(source, Series):
        return source
    return read_series(source) if isinstance(source, str | os.PathLike) else Series(source)


def as_image(source: Any) -> Volume | Series:
    """The same for functions that take either."""
    if isinstance(source, Volume | Series):
        return source
    if isinstance(source, str | os.PathLike):
        return read_any(source)
    return Series(source) if np.ndim(source) == 4 else Volume(source)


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
    """Write a volume or a series as NIfTI (.nii, .nii.gz) or NRRD (.nrrd).

    The header holds the geometry, the modality and `history`, and nothing else: no name, date or other identifier.
    A series keeps its gradient table: in a NRRD header, or else in NAME.bval and NAME.bvec.
    """
    if isinstance(volume, str | os.PathLike) and not isinstance(path, str | os.PathLike):
        volume, path = path, volume  # libraries disagree on the order, and either one is unambiguous
    image = as_image(volume)
    check_destination(path)
    with Outputs() as files:
        write_among(image, path if isinstance(path, Output) else files.add("", path, kinds.IMAGE), files)


def claim_tables(image: Volume | Series, output: Output, files: Outputs) -> tuple[str, ...]:
    """The names of the gradient table that goes beside `output`. They are checked, so call this before the work."""
    if not isinstance(image, Series) or image.gradients is None or not output.path.lower().endswith(SUFFIXES[:2]):
        return ()
    names = gradients.names_for(output.path)
    for name in names:
        files.claim("", name, kinds.TABLE)
    return names


def write_among(image: Volume | Series, output: Output, files: Outputs) -> None:
    """Writes an image to one of `files`, and adds its gradient table to them."""
    grid = image[0] if isinstance(image, Series) else image
    table = image.gradients if isinstance(image, Series) else None
    is_nrrd = output.path.lower().endswith(".nrrd")
    if not is_nrrd and nifti.is_sheared(grid.affine):
        _warn(f"{output}: its grid is sheared, which ITK and 3D Slicer read from NRRD but not from NIfTI")
    if not grid.has_spacing:
        _warn(
            f"{output}: is written with no pixel spacing, as {grid.name} has none; other programs may take it for 1 mm"
        )
    if table is not None and not is_nrrd:
        if names := claim_tables(image, output, files):
            bval, bvec = (files.add("", name, kinds.TABLE).stream for name in names)
            gradients.write(bval, bvec, table, grid.affine)
        else:
            _warn(f"{output}: is no file, so the gradient table can't be written beside it")
    note = note_for(grid.modality, grid.history)
    with open_image(output) as stream:
        if is_nrrd:
            nrrd.write(stream, storable(image.data), grid, note, table)
        else:
            nifti.write(stream, storable(image.data), grid, note, interval=getattr(image, "interval", None))


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=4)
