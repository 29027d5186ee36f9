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
from biolanes.imaging.formats.voxels import checked_frame, require_room
from biolanes.imaging.volume import LPS, Volume

Stack = list[Slice]
"""Parallel slices of one series and one size."""

_SAME_PLACE = 0.01  # millimetres
_AT_ONCE = 1 << 18  # pixels that one step reads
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
        planes, affine = stacking.on_a_grid(path, stack, _values(path, stack))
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
        )


def _stacks(path: str) -> list[Stack]:
    by_series: defaultdict[Any, list[Stack]] = defaultdict(list)
    seen = set()
    for header in headers(path):
        for one in slices(header) if "Rows" in header and header.get("Modality") != "SEG" else ():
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
    """Only copies are told apart by it here, so one that is no number does no harm."""
    with suppress(ValueError):
        return str(header.get("InstanceNumber"))
    return ""


def _are_alike(one: Slice, other: Slice) -> bool:
    if one.directions is other.directions and (one.shape, one.spacing) == (other.shape, other.spacing):
        return True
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


def _one_volume(path: str, stack: Stack, frame: int | None) -> Stack:
    """One slice for each place, in order along the normal."""
    unplaced = next((one for one in stack if one.position is None), None)
    if unplaced and len(stack) > 1:
        raise InputError(f"{unplaced.path}: has no ImagePositionPatient, so the slices can't be put in order")
    heights = stacking.offsets(stack)[:, 2]
    order = np.argsort(heights, kind="stable")
    cuts = [0, *(np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE) + 1).tolist(), len(order)]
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
    return [sorted((stack[member] for member in place), key=_time)[index] for place in places]


def _time(one: Slice) -> list[float]:
    return [*(float(np.ravel(one.header.get(keyword) or 0)[0]) for keyword in _IN_TIME), one.frame]


def _values(path: str, stack: Stack) -> NDArray[Any]:
    """`[slice, row, column]`, each slice with its own rescaling."""
    by_file = defaultdict(list)
    for index, one in enumerate(stack):
        by_file[one.header].append(index)
    types = set(map(_type_of, by_file))
    as_stored = len(types) == 1 and all((one.slope, one.intercept) == (1, 0) for one in stack)
    shape = (len(stack), *stack[0].shape)
    dtype = types.pop() if as_stored else np.dtype(np.float32)
    require_room(path, shape, dtype)
    planes = np.empty(shape, dtype)

    def fill(parts: list[tuple[Header, list[int]]]) -> None:
        for header, indices in parts:
            with blaming(header.path):
                for index, values in zip(
                    indices, pixels.frames(header, [stack[n].frame for n in indices]), strict=True
                ):
                    _rescale(pixels.through_table(header, values), stack[index], planes[index])

    count = max(_AT_ONCE // planes[0].size, 1)
    most = max(count, len(stack) // 64)  # frames of one file, whose fragments are sorted out once for them all
    parts = [(header, own[at : at + most]) for header, own in by_file.items() for at in range(0, len(own), most)]
    count = count if len(parts) == len(stack) else 1
    steps = [parts[at : at + count] for at in range(0, len(parts), count)]
    if len(steps) == 1:
        fill(parts)
    else:
        list(flow.map(fill, steps, name="decode"))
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
