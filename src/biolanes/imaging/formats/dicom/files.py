"""The DICOM files under a path, and the slices in each."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from biolanes.errors import InputError
from biolanes.imaging.formats.dicom import holds_dicom
from biolanes.imaging.formats.voxels import MOST_VOXELS

_AXIAL = (1, 0, 0, 0, 1, 0)


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """pydicom parses a value when it is first used, and raises whatever its converters and decoders do."""
    try:
        yield
    except (InputError, MemoryError, ModuleNotFoundError, Warning):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{path}: the DICOM file is truncated, corrupt or unsupported: {cause}") from error


def parse(path: str, **options: Any) -> Any:
    dataset = pydicom.dcmread(path, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    return dataset


def headers(path: str) -> Iterator[Any]:
    """Each DICOM file at or below the path, without its pixels. Other files are passed over."""
    if os.path.basename(path).upper() == "DICOMDIR":
        path = os.path.dirname(path) or "."
    found = sorted(os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for name in found if os.path.isdir(path) else [path]:
        with blaming(name):
            if not holds_dicom(name):
                continue
            header = parse(name, stop_before_pixels=True)
            kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
            if "Rows" not in header and ("Image Storage" in kind.name if kind else header.preamble):
                raise InputError(f"{name}: the DICOM file is truncated: it ends before its image")
        yield header


def pixels(path: str) -> NDArray[Any]:
    """The stored values, `[frame, row, column]`."""
    with blaming(path):
        dataset = parse(path)
        if dataset.get("SamplesPerPixel", 1) != 1 or dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
            raise InputError(f"{path}: is a colour image, but one number for each voxel is needed")
        values = dataset.pixel_array
        if "ModalityLUTSequence" in dataset:
            values = pydicom.pixels.apply_modality_lut(values, dataset)
        return values.reshape(-1, dataset.Rows, dataset.Columns)


class Slice(NamedTuple):
    """One frame of one file. Lengths are in millimetres, in DICOM's LPS."""

    header: Any
    frame: int
    position: NDArray[np.float64] | None  # of the first pixel's centre
    directions: NDArray[np.float64]  # [3, 3]: unit vectors along a row, down a column, and normal to both
    spacing: tuple[float, float]  # along a row, and down a column
    thickness: float  # the stated distance between slices, or 0
    slope: float
    intercept: float

    @property
    def path(self) -> str:
        return self.header.filename

    @property
    def shape(self) -> tuple[int, int]:
        return self.header.Rows, self.header.Columns


def frame_value(header: Any, frame: int, group: str, keyword: str) -> Any:
    """A value of a frame: from its own functional group, or the shared one, or the file's top level."""
    own, shared = header.get("PerFrameFunctionalGroupsSequence"), header.get("SharedFunctionalGroupsSequence")
    holders = [*(own[frame].get(group, ()) if own else ()), *(shared[0].get(group, ()) if shared else ()), header]
    holders += header.get("DetectorInformationSequence", ())  # where nuclear medicine keeps its geometry
    return next((value for holder in holders if (value := holder.get(keyword)) not in (None, "")), None)


def slices(header: Any) -> list[Slice]:
    with blaming(header.filename):
        count = int(header.get("NumberOfFrames") or 1)
        if not 0 < count * header.Rows * header.Columns <= MOST_VOXELS or count > os.path.getsize(header.filename):
            size = f"{count:,} frames of {header.Columns} x {header.Rows} pixels"
            raise InputError(f"{header.filename}: the header claims {size}, which the file can't hold")
        return [_slice(header, frame) for frame in range(count)]


def _slice(header: Any, frame: int) -> Slice:
    def value(group: str, keyword: str) -> Any:
        return frame_value(header, frame, f"{group}Sequence", keyword)

    along, down = np.array(value("PlaneOrientation", "ImageOrientationPatient") or _AXIAL, float).reshape(2, 3)
    normal = np.cross(along, down)
    between_rows, between_columns = value("PixelMeasures", "PixelSpacing") or header.get("ImagerPixelSpacing") or (1, 1)
    if not (0.5 < np.linalg.norm(normal) < 2 and between_rows > 0 and between_columns > 0):
        raise InputError(f"{header.filename}: its ImageOrientationPatient or PixelSpacing is impossible")
    directions = np.array([along, np.cross(normal, along), normal])  # the stored ones are rounded, and not square
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    step = float(value("PixelMeasures", "SpacingBetweenSlices") or value("PixelMeasures", "SliceThickness") or 0)
    position = value("PlanePosition", "ImagePositionPatient")
    if position is not None:
        position = np.array(position, float).reshape(3)
        if not np.isfinite(position).all():
            raise InputError(f"{header.filename}: its ImagePositionPatient is not finite")
        if frame and "PerFrameFunctionalGroupsSequence" not in header:
            offsets = header.get("GridFrameOffsetVector")
            position += directions[2] * (offsets[frame] - offsets[0] if offsets else frame * step)
    slope = value("PixelValueTransformation", "RescaleSlope") or header.get("DoseGridScaling") or 1
    intercept = value("PixelValueTransformation", "RescaleIntercept") or 0
    spacing = float(between_columns), float(between_rows)
    return Slice(header, frame, position, directions, spacing, abs(step), float(slope), float(intercept))
