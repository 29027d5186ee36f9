"""ImageJ's ROIs, single or zipped."""

import threading
import zipfile
from typing import Any, BinaryIO

import numpy as np
from roifile import ImagejRoi

from biolanes import InputError
from biolanes.pathology.formats.drawn.annotations import (
    Annotation,
    Points,
    annotation_source,
    ellipse,
    enclosing,
    in_box,
    point_annotations,
    rectangle,
)
from biolanes.pathology.formats.kernels.words import PLANES_PER_FRAME
from biolanes.pathology.formats.source import MOST_UNPACKED_BYTES, OutlineSource

_one_reader = threading.Lock()
"""Reading an ROI releases the GIL several times, so two archives are read sooner in turn than at once."""


def _roi_rings(roi: Any) -> list[tuple[Points, bool]]:
    kind = roi.roitype.name
    if roi.composite:  # ImageJ fills these by the even-odd rule
        rings = [np.asarray(ring, float) for ring in roi.coordinates(multi=True) if len(ring)]
        return [(ring, len(outer) % 2 == 1) for ring, outer in zip(rings, enclosing(rings, rings), strict=True)]
    if kind in ("RECT", "OVAL"):
        corners = np.array([[roi.left, roi.top], [roi.right, roi.bottom]], float)
        if roi.subpixelrect:
            corners = np.array([[roi.xd, roi.yd], [roi.xd + roi.widthd, roi.yd + roi.heightd]], float)
        return [(in_box(ellipse if kind == "OVAL" else rectangle, corners), False)]
    return [(np.asarray(roi.coordinates(), float), False)] if kind in ("POLYGON", "FREEHAND", "TRACED") else []


def _plane(roi: Any) -> int:
    """ImageJ numbers slices and frames from 1, and gives 0 to an ROI that belongs to all."""
    if roi.z_position or roi.t_position:
        return max(roi.z_position - 1, 0) + PLANES_PER_FRAME * max(roi.t_position - 1, 0)
    return roi.position - 1


def read(name: str, file: BinaryIO, zipped: bool) -> OutlineSource:
    with _one_reader:
        return annotation_source("ImageJ ROIs", _annotations(name, file, zipped))


def _annotations(name: str, file: BinaryIO, zipped: bool) -> list[Annotation]:
    annotations: list[Annotation] = []
    member = name
    try:
        archive = zipfile.ZipFile(file) if zipped else None
        members = archive.namelist() if archive else [name]
        rois = [m for m in members if not archive or (m.lower().endswith(".roi") and not m.startswith("__MACOSX"))]
        for member in rois:
            if archive and archive.getinfo(member).file_size > MOST_UNPACKED_BYTES:
                raise ValueError(f"an ROI may have {MOST_UNPACKED_BYTES:,} bytes")
            roi = ImagejRoi.frombytes(archive.read(member) if archive else file.read())
            names = roi.name or member[:-4], roi.group or None, _plane(roi)
            if roi.roitype.name == "POINT":
                annotations += point_annotations(roi.coordinates(), *names)
            else:
                annotations.append(Annotation(_roi_rings(roi), *names))
    except MemoryError:
        raise
    except Exception as error:  # zipfile, its decompressors and roifile have no class of errors in common
        place = "" if member == name else f" object {len(annotations) + 1:,} ({member}):"
        raise InputError(f"{name}:{place} it is truncated or corrupt ({error})") from error
    if members and not rois:
        raise InputError(f"{name}: this archive holds no ImageJ ROIs. If it holds a segmentation, unpack it first")
    return annotations
