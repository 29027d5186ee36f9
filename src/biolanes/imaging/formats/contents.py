"""`info`: what a file or a folder holds."""

import os
import re
import warnings
from typing import NamedTuple

import numpy as np

from biolanes.errors import InputError, InputWarning
from biolanes.extras import advice
from biolanes.files import FilePath
from biolanes.imaging.formats.dicom.signature import holds_dicom
from biolanes.imaging.formats.kspace import bart_stem
from biolanes.imaging.formats.stored import Stored
from biolanes.imaging.formats.volumes import open_stored

_IMAGE_NAME = re.compile(r"(?is)[^.].*\.(nii|hdr|mgh|mgz|nrrd|nhdr|mha|mhd)(\.(gz|bz2|xz|zst))?")


class Entry(NamedTuple):
    """An image, or a DICOM series. One that can't be read has a `fault`, and as its size its slices, if any."""

    size: tuple[int, ...]  # voxels along i, j and k
    frames: int = 1
    spacing: tuple[float, ...] | None = None  # in millimetres
    axes: str | None = None  # where i, j and k point most nearly, such as "LPS"
    modality: str | None = None
    interval: float | None = None  # seconds between frames
    bvalues: tuple[float, ...] | None = None  # one for each frame
    series: str | None = None  # what `series=` takes
    uid: str | None = None
    description: str | None = None
    fault: str | None = None
    file: str | None = None  # its path, if it is one of a folder's image files


def info(path: FilePath) -> list[Entry]:
    """The series, frames, size and spacing that a file or a folder holds, as `read` would give them.

    Of a folder with no DICOM image, it describes each file at any depth that is named as an image is.
    """
    name = os.fspath(path)
    if not holds_dicom(name):
        return [_file_entry(name)]
    if entries := _dicom_entries(name) or _folder_entries(name):
        return entries
    raise InputError(f"{name}: holds no DICOM image{', and no other image file' * os.path.isdir(name)}")


def _file_entry(path: str) -> Entry:
    with open_stored(path, whole=True) as stored:
        return _entry(stored)


def _folder_entries(folder: str) -> list[Entry]:
    from biolanes.imaging.formats.dicom.files import file_names

    entries = []
    for path in file_names(folder) if os.path.isdir(folder) else ():
        if not _IMAGE_NAME.fullmatch(os.path.basename(path)) or bart_stem(path):
            continue
        try:
            with warnings.catch_warnings(action="ignore", category=InputWarning):
                entry = _file_entry(path)
        except InputError as error:
            entry = Entry((), fault=str(error).removeprefix(f"{path}: "))
        except ModuleNotFoundError as error:
            entry = Entry((), fault=f"it needs {advice(error)}")
        entries.append(entry._replace(file=path))
    return entries


def _entry(stored: Stored) -> Entry:
    from nibabel import aff2axcodes

    stored.check_sizes()
    size = stored.sizes[:3]
    grid = stored.grid(np.zeros(np.minimum(size, 2)))
    return Entry(
        size,
        stored.frames,
        grid.spacing[: 3 if grid.has_thickness else 2] if grid.has_spacing else None,
        "".join(aff2axcodes(grid.affine)) if grid.has_spacing else None,
        stored.modality,
        stored.interval,
        tuple(stored.gradients.bvalues.tolist()) if stored.gradients else None,
    )


def _dicom_entries(path: str) -> list[Entry]:
    from biolanes.imaging.formats.dicom import choosing, files, pixels, series

    with files.blaming(path):
        stacks = choosing.named(choosing.find_stacks(path))
    entries = []
    for number, stack in stacks.items():
        get = stack[0].header.get
        try:
            with files.blaming(path), warnings.catch_warnings(action="ignore", category=InputWarning):
                for one in stack:
                    pixels.require_whole(one.header)
                entry = _entry(series.open_stack(path, stack, fill_gaps=False).stored)
        except InputError as error:
            size = (*stack[0].shape[::-1], len(stack))
            entry = Entry(size, modality=get("Modality"), fault=str(error).removeprefix(f"{path}: "))
        description = str(get("SeriesDescription", "")) or None
        entries.append(entry._replace(series=number, uid=get("SeriesInstanceUID"), description=description))
    return entries
