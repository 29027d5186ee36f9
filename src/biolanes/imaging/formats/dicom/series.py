"""Finds the series in a folder, and reads it as one volume."""

import datetime
import itertools
import re
import warnings
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.dicom import pixels, stacking
from biolanes.imaging.formats.dicom.files import Slice, blaming, headers, slices
from biolanes.imaging.formats.dicom.header import Header
from biolanes.imaging.formats.dicom.identity import pseudonym
from biolanes.imaging.formats.voxels import checked_frame, require_room
from biolanes.imaging.volume import LPS, Volume

Stack = list[Slice]
"""Parallel slices of one series and one size."""

_SAME_PLACE_MM = 0.01
_SECONDS_TO_COPY = 1e-9  # for a pixel
_SECONDS_TO_DECODE = 3e-8
_STEPS_OF_A_FILE = 64  # about; each step of a multi-frame file sorts all its fragments into frames
_TIME_KEYWORDS = ("TemporalPositionIdentifier", "EchoNumbers", "AcquisitionNumber", "InstanceNumber")


def read_series(path: str, series: int | str | None, frame: int | None, fill_gaps: bool) -> Volume:
    """The scan in a file or a folder. `imaging.read` describes the options."""
    with blaming(path):
        stack = _choose_stack(path, _find_stacks(path), series)
        header = stack[0].header
        if "MOSAIC" in (header.get("ImageType") or ()):
            raise InputError(f"{path}: is a Siemens mosaic, with many slices in each image; convert it with dcm2niix")
        stack = _choose_volume(path, stack, frame)
        if not fill_gaps:
            stacking.refuse_gaps(path, stack)
        planes, affine = stacking.regular_grid(path, stack, _read_planes(path, stack))
        modality = re.fullmatch(r"[A-Z]{2,8}", str(header.get("Modality", "")).strip().upper())
        data = planes.T if len(planes) > 1 else planes[0].T
        return Volume(
            data,
            LPS @ affine,
            modality[0] if modality else None,
            _date(header),
            name=path,
            has_spacing=all(one.has_spacing for one in stack),
            has_thickness=len(stack) > 1 or stack[0].thickness > 0,
            patient=pseudonym(header.patient_digests),
            dicom_files=tuple(dict.fromkeys(one.path for one in stack)),
        )


def _find_stacks(path: str) -> list[Stack]:
    """All the image slices at or below the path, grouped by series, size, orientation and spacing."""
    by_series: defaultdict[Any, list[Stack]] = defaultdict(list)
    seen = set()
    for header in headers(path):
        if "Rows" not in header or header.get("Modality") == "SEG":
            continue
        for one in slices(header):
            series = header.get("SeriesInstanceUID")
            instance = header.get("SOPInstanceUID") or one.path
            identity = series, instance, _instance_number(header), one.frame, one.position
            if identity in seen:  # a copy of a file
                continue
            seen.add(identity)
            stacks = by_series[series]
            if stack := next((stack for stack in stacks if _are_alike(stack[0], one)), None):
                stack.append(one)
            else:
                stacks.append([one])
    if not by_series:
        raise InputError(f"{path}: holds no DICOM image")
    return [stack for stacks in by_series.values() for stack in stacks]


def _instance_number(header: Header) -> str:
    """The instance number as text. It serves only to recognise copies, so one that is no number is ignored."""
    with suppress(ValueError):
        return str(header.get("InstanceNumber"))
    return ""


def _are_alike(one: Slice, other: Slice) -> bool:
    if one.directions is other.directions and (one.shape, one.spacing) == (other.shape, other.spacing):
        return True
    differences = np.abs(one.directions - other.directions).max(), *np.abs(np.divide(one.spacing, other.spacing) - 1)
    return one.shape == other.shape and max(differences) < 1e-3


def _is_companion(stack: Stack) -> bool:
    """Whether the stack is a localizer, a screenshot or a dose, which are often stored beside a scan."""
    header = stack[0].header
    return (
        stack[0].position is None
        or header.get("Modality") == "RTDOSE"
        or header.get("SamplesPerPixel", 1) != 1
        or "LOCALIZER" in (header.get("ImageType") or ())
    )


def _choose_stack(path: str, stacks: list[Stack], series: int | str | None) -> Stack:
    """The stack that `series` names, or else the only one that is a scan."""
    numbers = [str(stack[0].header.get("SeriesNumber")) for stack in stacks]
    if len(set(numbers) - {"None"}) < len(stacks):
        numbers = [str(number + 1) for number in range(len(stacks))]
    named = dict(zip(numbers, stacks, strict=True))
    if series is not None:
        chosen = [
            stack for name, stack in named.items() if str(series) in (name, stack[0].header.get("SeriesInstanceUID"))
        ]
    else:
        chosen = [stack for stack in stacks if not _is_companion(stack)] or stacks
    if len(chosen) != 1:
        listed = "; ".join(f"{name}: {_describe(stack)}" for name, stack in named.items())
        fault = f"holds {len(stacks)} series" if chosen else f"has no series {series}"
        raise InputError(f"{path}: {fault} ({listed}). Choose one with --series, or series=")
    if series is None and len(stacks) > 1:
        message = f"{path}: {len(stacks) - 1} series of localizers, screenshots or doses left out"
        warnings.warn(message, InputWarning, stacklevel=2)
    return chosen[0]


def _describe(stack: Stack) -> str:
    header = stack[0].header
    rows, columns = stack[0].shape
    words = header.get("Modality"), header.get("SeriesDescription"), f"{columns} x {rows} x {len(stack)}"
    return ", ".join(str(word) for word in words if word)


def _choose_volume(path: str, stack: Stack, frame: int | None) -> Stack:
    """One slice for each position, in order along the normal. If positions repeat, `frame` says which time point."""
    unplaced = next((one for one in stack if one.position is None), None)
    if unplaced and len(stack) > 1:
        raise InputError(f"{unplaced.path}: has no ImagePositionPatient, so the slices can't be put in order")
    heights = stacking.offsets(stack)[:, 2]
    order = np.argsort(heights, kind="stable")
    cuts = [0, *(np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE_MM) + 1).tolist(), len(order)]
    places = [order[start:stop] for start, stop in itertools.pairwise(cuts)]
    fewest = min(map(len, places))
    most = max(map(len, places))
    if fewest < most:
        first, second = (stack[index].path for index in max(places, key=len)[:2])
        raise InputError(
            f"{path}: some positions have {most} slices and others {fewest}, so slices are missing or duplicated: "
            f"{first} and {second} lie in the same place"
        )
    if most > 1 and frame is None:
        raise InputError(
            f"{path}: is 4D, with {most} slices at each of {len(places)} positions, but a 2D or 3D image is needed. "
            f"Choose one of its {most} volumes with --frame, or frame="
        )
    index = checked_frame(path, frame, most)
    if most == 1:
        return [stack[member] for member in order]
    return [sorted((stack[member] for member in place), key=_time_order)[index] for place in places]


def _time_order(one: Slice) -> list[float]:
    return [*(float(np.ravel(one.header.get(keyword) or 0)[0]) for keyword in _TIME_KEYWORDS), one.frame]


def _read_planes(path: str, stack: Stack) -> NDArray[Any]:
    """The voxels as `[slice, row, column]`. Each slice is rescaled by its own slope and intercept."""
    by_file = defaultdict(list)
    for index, one in enumerate(stack):
        by_file[one.header].append(index)
    types = set(map(_type_of, by_file))
    as_stored = len(types) == 1 and all((one.slope, one.intercept) == (1, 0) for one in stack)
    shape = (len(stack), *stack[0].shape)
    dtype = types.pop() if as_stored else np.dtype(np.float32)
    require_room(path, shape, dtype)
    planes = np.empty(shape, dtype)

    def decode(part: tuple[Header, list[int]]) -> None:
        header, indices = part
        with blaming(header.path):
            frames = pixels.frames(header, [stack[index].frame for index in indices])
            for index, values in zip(indices, frames, strict=True):
                _rescale(pixels.apply_modality_lut(header, values), stack[index], planes[index])

    length = max(len(stack) // _STEPS_OF_A_FILE, 1)
    parts = [(header, own[at : at + length]) for header, own in by_file.items() for at in range(0, len(own), length)]
    is_compressed = any(header.pixels and header.pixels.encapsulated for header in by_file)
    seconds = planes.size * (_SECONDS_TO_DECODE if is_compressed else _SECONDS_TO_COPY)
    list(flow.map(decode, parts, name="decode", seconds=seconds))
    return planes


def _type_of(header: Header) -> np.dtype[Any]:
    with blaming(header.path):
        return np.dtype(np.uint16) if header.get("ModalityLUTSequence") else pixels.stored_type(header)


def _rescale(values: NDArray[Any], one: Slice, out: NDArray[Any]) -> None:
    if (one.slope, one.intercept) == (1, 0):
        out[...] = values
    elif one.slope == 1 and one.intercept.is_integer() and values.itemsize <= 2:  # single precision is then exact
        np.add(values, np.float32(one.intercept), out=out)
    else:
        out[...] = values * one.slope + one.intercept


def _date(header: Header) -> datetime.date | None:
    for keyword in ("StudyDate", "SeriesDate", "AcquisitionDate", "AcquisitionDateTime", "ContentDate"):
        with suppress(ValueError):
            return datetime.date.fromisoformat(re.sub(r"\D", "", str(header.get(keyword)))[:8])
    return None
