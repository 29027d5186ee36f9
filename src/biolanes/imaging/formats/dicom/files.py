"""The DICOM files under a path, and the slices in each."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.imaging.formats import arrays
from biolanes.imaging.formats.dicom.header import Header
from biolanes.imaging.formats.dicom.signature import holds_dicom
from biolanes.imaging.formats.voxels import MOST_VOXELS

_AXIAL = (1, 0, 0, 0, 1, 0)


blaming = functools.partial(arrays.blaming, fault="the DICOM file is truncated, corrupt or unsupported")
"""A value is parsed only when it is first used, and each decoder has exception classes of its own."""


def _is_index(path: str) -> bool:
    return os.path.basename(path).upper() == "DICOMDIR"


def file_names(path: str) -> list[str]:
    """The files at or below the path. A DICOMDIR stands for its folder."""
    if _is_index(path):
        path = os.path.dirname(path) or "."
    if not os.path.isdir(path):
        return [path]
    return sorted(os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)


def headers(path: str) -> list[Header]:
    """The header of each DICOM file at or below the path. A damaged one is refused if it may be part of a scan."""
    found = []
    for name in filter(holds_dicom, file_names(path)):
        if not _is_index(name):
            with blaming(name):
                found.append(Header(name))
    image_classes = {_class_of(header) for header in found if "Rows" in header}
    for header in found:
        kind = _class_of(header)
        is_image = "Rows" in header or (kind in image_classes if kind else header.has_preamble)
        matters = is_image or len(found) == 1 or (header.has_preamble and "Modality" not in header)
        if (is_image and "Rows" not in header) or (matters and not header.is_whole):
            raise InputError(f"{header.path}: the DICOM file is truncated or corrupt within its header")
    return found


def _class_of(header: Header) -> str:
    return str(header.get("MediaStorageSOPClassUID") or header.get("SOPClassUID", ""))


class Slice(NamedTuple):
    """One frame of one file. Lengths are in millimetres, in DICOM's LPS."""

    header: Header
    frame: int
    shape: tuple[int, int]  # rows and columns
    position: tuple[float, ...] | None  # of the first pixel's centre
    directions: NDArray[np.float64]  # [3, 3]: unit vectors along a row, down a column, and normal to both
    spacing: tuple[float, float]  # along a row, and down a column
    thickness: float  # the stated distance between slices, or 0
    slope: float
    intercept: float
    has_spacing: bool  # if not, `spacing` is (1, 1)

    @property
    def path(self) -> str:
        return self.header.path


Stack = list[Slice]
"""Parallel slices of one series and one size."""


def frame_values(header: Header, frame: int) -> Callable[[str, str], Any]:
    """A function of a functional group and a keyword, which gives the frame's own value, or else the file's."""
    own = header.get("PerFrameFunctionalGroupsSequence")
    shared = header.get("SharedFunctionalGroupsSequence", ())
    groups = [*([own[frame]] if own else ()), *shared[:1]]
    # Nuclear medicine keeps its geometry with the detector.
    top_level = [header, *header.get("DetectorInformationSequence", ())]

    def value(group: str, keyword: str) -> Any:
        items = [item for each in groups for item in each.get(f"{group}Sequence", ())]
        for holder in items + top_level:
            if (found := holder.get(keyword)) is not None:
                return found
        return None

    return value


def slices(header: Header) -> list[Slice]:
    """The geometry and the rescaling of each of the file's frames."""
    with blaming(header.path):
        count = header.get("NumberOfFrames") or 1
        shape = (header["Rows"], header["Columns"])
        native_bytes = count * math.prod(shape) * header.get("BitsAllocated", 1) // 8
        is_native = header.pixels is not None and not header.pixels.encapsulated
        if (
            not 0 < count * math.prod(shape) <= MOST_VOXELS
            or (native_bytes if is_native and count > 1 else count) > header.size
        ):
            size = f"{count:,} frames of {shape[1]} x {shape[0]} pixels"
            raise InputError(f"{header.path}: the header claims {size}, but the file is truncated or can't hold them")
        return [_slice(header, frame, shape) for frame in range(count)]


@functools.lru_cache(maxsize=64)
def _directions(orientation: tuple[float, ...]) -> NDArray[np.float64] | None:
    """Three orthonormal directions from the two stored ones, which are rounded; None if they span no plane."""
    along, down = np.array(orientation, float).reshape(2, 3)
    normal = np.cross(along, down)
    if not 0.5 < np.linalg.norm(normal) < 2:
        return None
    directions = np.array([along, np.cross(normal, along), normal])
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _slice(header: Header, frame: int, shape: tuple[int, int]) -> Slice:
    value = frame_values(header, frame)
    directions = _directions(tuple(value("PlaneOrientation", "ImageOrientationPatient") or _AXIAL))
    stated = value("PixelMeasures", "PixelSpacing") or header.get("ImagerPixelSpacing")
    between_rows, between_columns = stated or (1, 1)
    if directions is None or not (between_rows > 0 and between_columns > 0):
        raise InputError(f"{header.path}: its ImageOrientationPatient or PixelSpacing is impossible")
    step = float(value("PixelMeasures", "SpacingBetweenSlices") or value("PixelMeasures", "SliceThickness") or 0)
    position = value("PlanePosition", "ImagePositionPatient")
    if position is not None:
        if not isinstance(position, list) or len(position) != 3 or not math.isfinite(sum(position)):
            raise InputError(f"{header.path}: its ImagePositionPatient is not three finite numbers")
        if frame and "PerFrameFunctionalGroupsSequence" not in header:
            offsets = header.get("GridFrameOffsetVector")
            position = position + directions[2] * (offsets[frame] - offsets[0] if offsets else frame * step)
        position = tuple(position)
    slope = value("PixelValueTransformation", "RescaleSlope") or header.get("DoseGridScaling") or 1
    intercept = value("PixelValueTransformation", "RescaleIntercept") or 0
    spacing = float(between_columns), float(between_rows)
    return Slice(
        header, frame, shape, position, directions, spacing, abs(step), float(slope), float(intercept), bool(stated)
    )
