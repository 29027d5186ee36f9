"""Writes a mask as a DICOM segmentation (SEG), which refers to the slices of its scan."""

import io
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import __version__
from biolanes.errors import InputError
from biolanes.files import FilePath, kinds
from biolanes.files.writing import open_output
from biolanes.imaging.formats.dicom.converting import is_tiled
from biolanes.imaging.formats.dicom.files import Slice, blaming, slices
from biolanes.imaging.formats.dicom.header import Header
from biolanes.imaging.formats.masks import read_mask
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.volume import LPS, Volume

_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber"),
)
"""A segmentation copies these from its scan, and anonymisers often remove them."""
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")


def write_seg(mask: Any, scan: Any, path: FilePath) -> None:
    """Write a mask as DICOM SEG, with a segment for each label. Like its scan, the file names the patient.

    Args:
        mask: The labels, as `read_mask` takes them.
        scan: The DICOM scan: its path, or the `Volume` that was read from it.
    """
    scan = as_volume(scan)
    check_source(scan)
    labels = read_mask(mask, scan)
    content = _encoded(labels, scan)
    with open_output(path, kinds.SEGMENTS) as stream:
        stream.write(content)


def check_source(scan: Volume) -> None:
    """Refuses a scan that a DICOM segmentation can't refer to."""
    if not scan.dicom_files:
        raise InputError(f"{scan.name}: is not DICOM or was moved, so a segmentation has no slices to refer to")


def _encoded(labels: Volume, scan: Volume) -> bytes:
    import highdicom
    from pydicom.sr.codedict import codes

    stack = [one for path in scan.dicom_files for one in slices(Header(path))]
    frames = np.stack([_on_slice(labels, one) for one in stack])
    if len({one.position for one in stack}) < len(stack):
        raise InputError(f"{scan.name}: is a series of several volumes, but a DICOM segmentation needs one of its own")
    values = np.unique(frames[frames > 0]).tolist() or [1]
    algorithm = highdicom.AlgorithmIdentificationSequence("biolanes", codes.cid7162.DeformableModels, __version__)
    segments = [
        highdicom.seg.SegmentDescription(
            number,
            f"Lesion {value}",
            codes.SCT.MorphologicallyAbnormalStructure,
            codes.SCT.Lesion,
            "SEMIAUTOMATIC",
            algorithm,
        )
        for number, value in enumerate(values, 1)
    ]
    numbers = np.searchsorted([0, *values], frames).astype(np.min_scalar_type(len(values)))
    content = io.BytesIO()
    with blaming(scan.name), warnings.catch_warnings(action="ignore"):  # its warnings quote the patient's name
        highdicom.seg.Segmentation(
            [_source(path) for path in scan.dicom_files],
            numbers,
            "BINARY",
            segments,
            series_instance_uid=highdicom.UID(),
            series_number=900,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="biolanes",
            manufacturer_model_name="biolanes",
            software_versions=__version__,
            device_serial_number="none",
            series_description="Lesions (research use only)",
            omit_empty_frames=bool(numbers.any()),
        ).save_as(content)
    return content.getvalue()


def _source(path: str) -> Any:
    from pydicom import dcmread

    dataset = dcmread(path, stop_before_pixels=True, force=True)
    if missing := [keyword for keyword in _NEEDED if not dataset.get(keyword)]:
        raise InputError(f"{path}: has no {missing[0]}, by which a DICOM segmentation would refer to it")
    for keyword in (*_MAY_BE_EMPTY, "SliceThickness"):
        if keyword not in dataset:
            setattr(dataset, keyword, None)
    return dataset


def _on_slice(labels: Volume, one: Slice) -> NDArray[Any]:
    """The labels at a slice's pixels, as `[row, column]`. A scan with uneven steps was resampled when it was read."""
    if is_tiled(one):
        raise InputError(f"{one.path}: has many slices in each image, so a DICOM segmentation can't be placed on it")
    if one.position is None:
        raise InputError(f"{one.path}: has no ImagePositionPatient, so a DICOM segmentation can't be placed on it")
    to_voxels = np.linalg.solve(labels.affine, LPS)
    corner = (to_voxels @ [*one.position, 1])[:3]
    along, down = (one.directions[:2].T * one.spacing).T @ to_voxels[:3, :3].T
    row, column = np.ogrid[: one.shape[0], : one.shape[1]]
    data = np.atleast_3d(labels.data)
    voxels = (np.rint(corner[axis] + column * along[axis] + row * down[axis]).astype(np.intp) for axis in range(3))
    return data[tuple(index.clip(0, size - 1) for index, size in zip(voxels, data.shape, strict=True))]
