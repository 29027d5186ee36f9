"""Tells raw scans from images, and CT from MRI, for callers that take any of them."""

import os
from typing import Any

from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.imaging.formats import kspace, projections
from biolanes.imaging.formats.arrays import container, open_arrays
from biolanes.imaging.formats.volumes import read
from biolanes.imaging.formats.voxels import beside
from biolanes.imaging.volume import Volume


def geometry_beside(path: str) -> str | None:
    """The geometry file of a CT scan, if it has one: scan.toml for scan.h5, or for the folder scan."""
    stem = os.path.normpath(path) if os.path.isdir(path) else os.path.splitext(path)[0]
    return beside(stem, ".toml")


def raw_kind(path: FilePath) -> str | None:
    """Returns "ct" or "mri" if the path is a raw scan, and None if it is anything else.

    A bare array or TIFF stack of real numbers may be an image, so it counts as CT only with a geometry file beside it.
    """
    name = os.fspath(path)
    if kspace.bart_stem(name):
        return "mri"
    described = "ct" if geometry_beside(name) else None
    if os.path.isdir(name):
        return described if projections.tiff_names(name) else None
    if not os.path.isfile(name) or (kind := container(name)) is None:
        return None
    if kind == "tiff":
        return described
    with open_arrays(name, kind) as arrays:
        if kspace.ismrmrd_group(arrays) or arrays.find(*kspace.NAMES):
            return "mri"
        if arrays.find(*projections.NAMES, *projections.ANGLES):
            return "ct"
        return "mri" if any(arrays.stored(each).dtype.kind == "c" for each in arrays.names) else described


def reconstruct(path: FilePath, **options: Any) -> Volume:
    """`reconstruct_ct` or `reconstruct_mri`, whichever the file is for. A CT scan's geometry may lie beside it."""
    name = os.fspath(path)
    if (kind := raw_kind(name)) == "mri":
        from biolanes.imaging.mri.reconstruction import reconstruct_mri

        return reconstruct_mri(name, **options)
    if kind == "ct":
        from biolanes.imaging.ct.reconstruction import reconstruct_ct

        options.setdefault("geometry", geometry_beside(name))
        return reconstruct_ct(name, **options)
    cause = "is not recognised as raw CT or MRI data" if os.path.exists(name) else "does not exist"
    raise InputError(f"{name}: {cause}")


def read_scan(path: FilePath, **reading: Any) -> Volume:
    """Reads an image, or reconstructs a raw scan."""
    if (kind := raw_kind(path)) is None:
        return read(path, **reading)
    return reconstruct(path, frame=reading.get("frame")) if kind == "mri" else reconstruct(path)
