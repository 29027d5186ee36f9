"""Sorts a folder's slices into series, and chooses one."""

import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.dicom.files import Slice, Stack, headers, slices
from biolanes.imaging.formats.dicom.header import Header
from biolanes.imaging.formats.stored import NoChoiceError


def find_stacks(path: str) -> list[Stack]:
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


def _number(stack: Stack) -> str:
    return str(stack[0].header.get("SeriesNumber", "none"))


def named(stacks: list[Stack]) -> dict[str, Stack]:
    """The stacks by DICOM's series number. Those that share one, as a localizer's planes do, are 4-1, 4-2 and so on."""
    stacks = sorted(stacks, key=lambda stack: (len(_number(stack)), _number(stack)))
    numbers = list(map(_number, stacks))
    if set(numbers) == {"none"}:
        return {str(place): stack for place, stack in enumerate(stacks, 1)}
    counts = Counter(numbers)
    seen: Counter[str] = Counter()
    names = {}
    for number, stack in zip(numbers, stacks, strict=True):
        seen[number] += 1
        names[f"{number}-{seen[number]}" if counts[number] > 1 else number] = stack
    return names


def choose_stack(path: str, stacks: list[Stack], series: int | str | None) -> Stack:
    """The only scan among the stacks that `series` names, or among them all."""
    if not stacks:
        raise InputError(f"{path}: holds no DICOM image")
    names = named(stacks)
    wanted = str(series).strip()
    wanted = str(int(wanted)) if wanted.isdecimal() else wanted
    meant = {
        name: stack
        for name, stack in names.items()
        if series is None or wanted in (name, _number(stack), stack[0].header.get("SeriesInstanceUID"))
    }
    chosen = [stack for stack in meant.values() if not _is_companion(stack)] or list(meant.values())
    if len(chosen) != 1:
        listed = "; ".join(f"{name}: {_describe(stack)}" for name, stack in (meant or names).items())
        fault = f"holds {len(meant)} series{'' if series is None else f' as {series}'}"
        message = f"{path}: {fault if meant else f'has no series {series}'} ({listed})"
        if len(stacks) == 1:
            raise NoChoiceError.of("series", message)
        raise InputError(f"{message}. Choose one with --series, or series=")
    if len(meant) > 1:
        message = f"{path}: {len(meant) - 1} series of localizers, screenshots or doses left out"
        warnings.warn(message, InputWarning, stacklevel=2)
    return chosen[0]


def _describe(stack: Stack) -> str:
    header = stack[0].header
    rows, columns = stack[0].shape
    words = header.get("Modality"), header.get("SeriesDescription"), f"{columns} x {rows} x {len(stack)}"
    return ", ".join(str(word) for word in words if word)
