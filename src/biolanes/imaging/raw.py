"""Tells raw scans from images, and CT from MRI, for callers that take any of them."""

import os
from typing import Any

from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.imaging.formats import kspace, projections
from biolanes.imaging.formats.arrays import container, open_arrays
from biolanes.imaging.volume import Volume


def geometry_beside(path: str) -> str | None:
    """scan.toml for scan.h5, or for the folder scan, if there is one."""
    stem = os.path.normpath(path) if os.path.isdir(path) else os.path.splitext(path)[0]
    return f"{stem}.toml" if os.path.isfile(f"{stem}.toml") else None


def raw_kind(path: FilePath) -> str | None:
    """ "ct" or "mri" if the path is a raw scan, and None if it is anything else.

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

        return reconstruct_ct(name, **{"geometry": geometry_beside(name)} | options)
    cause = "is not recognised as raw CT or MRI data" if os.path.exists(name) else "does not exist"
    raise InputError(f"{name}: {cause}")
