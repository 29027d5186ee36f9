"""Finds the series in a folder, and reads it as one volume."""

import datetime
import re
import warnings
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.dicom import stacking
from biolanes.imaging.formats.dicom.files import Slice, blaming, headers, pixels, slices
from biolanes.imaging.formats.voxels import checked_frame
from biolanes.imaging.volume import LPS, Volume

Stack = list[Slice]
"""Parallel slices of one series and one size."""

_SAME_PLACE = 0.01  # millimetres
_IN_TIME = ("TemporalPositionIdentifier", "EchoNumbers", "AcquisitionNumber", "InstanceNumber")


def read_series(path: str, series: int | str | None, frame: int | None, fill_gaps: bool) -> Volume:
    with blaming(path):
        stack = _choose(path, _stacks(path), series)
        header = stack[0].header
        if "MOSAIC" in (header.get("ImageType") or ()):
            raise InputError(f"{path}: is a Siemens mosaic, with many slices in each image; convert it with dcm2niix")
        stack = _one_volume(path, stack, frame)
        if not fill_gaps:
            stacking.refuse_gaps(path, stack)
        planes, affine = stacking.on_a_grid(path, stack, _values(stack))
        modality = re.fullmatch(r"[A-Z]{2,8}", str(header.get("Modality", "")).strip().upper())
        data = planes.T if len(planes) > 1 else planes[0].T
        return Volume(data, LPS @ affine, modality[0] if modality else None, _date(header), path)


def _stacks(path: str) -> list[Stack]:
    by_series: defaultdict[Any, list[Stack]] = defaultdict(list)
    seen = set()
    for header in headers(path):
        for one in slices(header) if "Rows" in header and header.get("Modality") != "SEG" else ():
            series, instance = header.get("SeriesInstanceUID"), header.get("SOPInstanceUID") or one.path
            identity = series, instance, header.get("InstanceNumber"), one.frame, str(one.position)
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


def _are_alike(one: Slice, other: Slice) -> bool:
    differences = np.abs(one.directions - other.directions).max(), *np.abs(np.divide(one.spacing, other.spacing) - 1)
    return one.shape == other.shape and max(differences) < 1e-3


def _is_companion(stack: Stack) -> bool:
    """Whether it is what scanners and planning systems store beside a scan."""
    header = stack[0].header
    return (
        stack[0].position is None
        or header.get("Modality") == "RTDOSE"
        or header.get("SamplesPerPixel", 1) != 1
        or "LOCALIZER" in (header.get("ImageType") or ())
    )


def _choose(path: str, stacks: list[Stack], series: int | str | None) -> Stack:
    numbers = [str(stack[0].header.get("SeriesNumber")) for stack in stacks]
    if len(set(numbers) - {"None"}) < len(stacks):
        numbers = [str(number + 1) for number in range(len(stacks))]
    named = dict(zip(numbers, stacks, strict=True))
    if series is not None:
        chosen = [stack for name, stack in named.items() if str(series) in (name, stack[0].header.SeriesInstanceUID)]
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
    header, (rows, columns) = stack[0].header, stack[0].shape
    words = header.get("Modality"), header.get("SeriesDescription"), f"{columns} x {rows} x {len(stack)}"
    return ", ".join(str(word) for word in words if word)


def _one_volume(path: str, stack: Stack, frame: int | None) -> Stack:
    """One slice for each place, in order along the normal."""
    unplaced = next((one for one in stack if one.position is None), None)
    if unplaced and len(stack) > 1:
        raise InputError(f"{unplaced.path}: has no ImagePositionPatient, so the slices can't be put in order")
    heights = stacking.offsets(stack)[:, 2]
    order = np.argsort(heights, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE) + 1)
    fewest, most = min(map(len, places)), max(map(len, places))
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
    return [sorted((stack[member] for member in place), key=_time)[index] for place in places]


def _time(one: Slice) -> list[float]:
    return [*(float(np.ravel(one.header.get(keyword) or 0)[0]) for keyword in _IN_TIME), one.frame]


def _values(stack: Stack) -> NDArray[Any]:
    """`[slice, row, column]`, each slice with its own rescaling."""
    by_file = defaultdict(list)
    for index, one in enumerate(stack):
        by_file[one.path].append(index)
    as_stored = all((one.slope, one.intercept) == (1, 0) for one in stack)
    as_stored &= len({(one.header.get("BitsAllocated"), one.header.get("PixelRepresentation")) for one in stack}) == 1
    planes = np.empty(0)
    for indices, frames in zip(by_file.values(), flow.map(pixels, by_file), strict=True):
        if not planes.size:
            planes = np.empty((len(stack), *stack[0].shape), frames.dtype.newbyteorder("=") if as_stored else "f4")
        for index in indices:
            one = stack[index]
            planes[index] = frames[one.frame] if as_stored else frames[one.frame] * one.slope + one.intercept
    return planes


def _date(header: Any) -> datetime.date | None:
    for keyword in ("StudyDate", "SeriesDate", "AcquisitionDate", "AcquisitionDateTime", "ContentDate"):
        with suppress(ValueError):
            return datetime.date.fromisoformat(re.sub(r"\D", "", str(header.get(keyword)))[:8])
    return None
