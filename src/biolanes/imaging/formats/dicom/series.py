"""Opens a series of a folder.

A plain stack of slices is assembled here. One of several frames, a mosaic or a grid goes to dcm2niix, and so does
Philips' MR, whose true scale is in private attributes. Its result is checked against the standard attributes.
"""

import datetime
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.files.changes import Stamp
from biolanes.imaging.formats.dicom import converting, frames, pixels, stacking
from biolanes.imaging.formats.dicom.choosing import choose_stack, find_stacks
from biolanes.imaging.formats.dicom.converting import Part
from biolanes.imaging.formats.dicom.files import Stack, blaming, file_names
from biolanes.imaging.formats.dicom.header import Header
from biolanes.imaging.formats.dicom.identity import pseudonym
from biolanes.imaging.formats.dicom.planes import read_planes
from biolanes.imaging.formats.stored import Stored
from biolanes.imaging.formats.voxels import require_room
from biolanes.imaging.series import Gradients
from biolanes.imaging.volume import LPS

_KEPT_CONVERSIONS = 2


class Opened(NamedTuple):
    """A series, and how many of its first frames belong together. The rest are other components, such as the phase."""

    stored: Stored
    alike: int
    is_converted: bool = False


_conversions: OrderedDict[Any, Opened] = OrderedDict()
"""The latest, by the state of their files, so that a loop over a series' frames converts it once."""


def open_series(path: str, series: int | str | None, fill_gaps: bool, whole: bool) -> Stored:
    """The scan in a file or a folder. `open_stored` describes the options."""
    key = path, str(series), tuple(map(_state, file_names(path)))
    if (opened := _conversions.get(key)) is None:
        with blaming(path):
            opened = open_stack(path, choose_stack(path, find_stacks(path), series), fill_gaps)
        if opened.is_converted:
            _conversions[key] = opened
            if len(_conversions) > _KEPT_CONVERSIONS:
                _conversions.popitem(last=False)
    stored = opened.stored
    if whole and 1 < stored.frames != opened.alike:
        _warn(f"{path}: from frame {opened.alike} on it holds another component, such as the phase, which is left out")
        return stored._replace(sizes=(*stored.sizes[:3], opened.alike))
    return stored


def _state(name: str) -> Any:
    with suppress(OSError):
        return name, Stamp.of(name)
    return name


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)


def open_stack(path: str, stack: Stack, fill_gaps: bool) -> Opened:
    if converting.is_tiled(stack[0]):
        parts = converting.convert_tiled(path, stack)
        if not all(_lies_on(part, parts[0].stored.shape[:3], parts[0].affine) for part in parts):
            raise InputError(f"{path}: its frames do not lie on one grid")
        return _of_parts(path, stack, parts, len(stack))
    places = frames.by_place(path, stack)
    volumes = frames.into_frames(places)
    if not fill_gaps:
        stacking.refuse_gaps(path, volumes[0])
    grid = stacking.plan_grid(path, volumes[0])
    header = stack[0].header
    is_mr = header.get("Modality") == "MR"
    is_philips = is_mr and len(places) > 1 and "philips" in str(header.get("Manufacturer")).lower()
    if len(volumes) == 1 and not is_philips:
        return _of_slices(path, volumes, grid)
    parts = converting.convert(path, stack) if grid.is_as_stored and stack[0].has_spacing else []
    parts = [part for part in parts if _lies_on(part, grid.sizes, LPS @ grid.affine)]
    # dcm2niix leaves out the trace image that a scanner appends to a diffusion series, but nothing else.
    fewest = len(volumes) // 2 + 1 if parts and parts[0].gradients else len(volumes)
    is_complete = fewest <= sum(part.stored.shape[3] for part in parts) <= len(volumes)
    if is_complete and not _mixes_weightings(parts, places):
        return _of_parts(path, stack, [part._replace(affine=LPS @ grid.affine) for part in parts], len(volumes))
    if is_mr and not is_complete:
        _warn(f"{path}: dcm2niix can't assemble it, so its order, scale and gradients follow standard attributes alone")
    return _of_slices(path, volumes, grid)


def _lies_on(part: Part, sizes: tuple[int, ...], affine: NDArray[np.float64]) -> bool:
    """Whether the part has that size, and its corners are within a fifth of a voxel of that grid's."""
    corners = np.vstack([np.indices((2, 2, 2)).reshape(3, -1) * (np.array(sizes)[:, None] - 1), np.ones(8)])
    return (
        part.stored.shape[:3] == sizes and np.abs(np.linalg.solve(affine, part.affine @ corners) - corners).max() < 0.2
    )


def _mixes_weightings(parts: list[Part], places: list[Stack]) -> bool:
    """Whether a frame has slices of different b-values or directions, as it does if dcm2niix misses a vendor's marks.

    A plane is traced to its file by the sum of its stored values.
    """
    if not frames.are_shuffled(places):
        return False
    sums = np.hstack([part.stored.sum(axis=(0, 1), dtype=np.float64) for part in parts])
    possible = [set(map(frames.weighting, places[0])) for _ in sums.T]
    for place, converted in zip(places, sums, strict=True):
        sources = np.array([next(pixels.frames(one.header, [one.frame])).sum(dtype=np.float64) for one in place])
        for weightings, total in zip(possible, converted, strict=True):
            weightings &= {frames.weighting(place[index]) for index in np.flatnonzero(sources == total)} or weightings
    return not all(possible)


def _of_parts(path: str, stack: Stack, parts: list[Part], expected: int) -> Opened:
    members = [(part, index) for part in parts for index in range(part.stored.shape[3])]
    if len(members) < expected:
        _warn(f"{path}: {expected - len(members)} of its {expected} frames left out, as derived or repeated images")
    first = parts[0]
    alike = [part for part in parts if part.component == first.component]
    tables = [part.gradients for part in alike if part.gradients]
    table = Gradients(*map(np.concatenate, zip(*tables, strict=True))) if len(tables) == len(alike) else None
    sizes = (*first.stored.shape[:3], len(members))
    stored = _stored(path, stack, sizes, first.affine, lambda index: members[index][0].frame(members[index][1]))
    stored = stored._replace(gradients=table, interval=first.interval if len(alike) == 1 else None)
    return Opened(stored, sum(part.stored.shape[3] for part in alike), is_converted=True)


def _of_slices(path: str, volumes: list[Stack], grid: stacking.Grid) -> Opened:
    def frame(index: int) -> NDArray[Any]:
        with blaming(path):
            return grid.resampled(read_planes(path, volumes[index])).T

    stored = _stored(
        path, [one for volume in volumes for one in volume], (*grid.sizes, len(volumes)), LPS @ grid.affine, frame
    )
    return Opened(stored._replace(gradients=frames.gradients(volumes)), len(volumes))


def _stored(
    path: str, stack: Stack, sizes: tuple[int, ...], affine: NDArray[np.float64], frame: Callable[[int], NDArray[Any]]
) -> Stored:
    """`sizes` has all four axes, and `frame` reads a volume."""

    def voxels(wanted: range) -> NDArray[Any]:
        if len(wanted) == 1:
            return frame(wanted.start)[..., None]
        require_room(path, (*sizes[:3], 2 * len(wanted)), np.dtype(np.float32))
        return np.stack([frame(index).T for index in wanted]).T

    header = stack[0].header
    modality = re.fullmatch(r"[A-Z]{2,8}", str(header.get("Modality", "")).strip().upper())
    has_spacing = all(one.has_spacing for one in stack)
    stated = has_spacing, has_spacing, sizes[2] > 1 or stack[0].thickness > 0
    shown = sizes if sizes[3] > 1 else sizes[:3] if sizes[2] > 1 else sizes[:2]
    files = tuple(dict.fromkeys(one.path for one in stack))
    patient = pseudonym(header.patient_digests)
    return Stored(path, shown, affine, voxels, stated, modality[0] if modality else None, _date(header), patient, files)


def _date(header: Header) -> datetime.date | None:
    for keyword in ("StudyDate", "SeriesDate", "AcquisitionDate", "AcquisitionDateTime", "ContentDate"):
        with suppress(ValueError):
            return datetime.date.fromisoformat(re.sub(r"\D", "", str(header.get(keyword)))[:8])
    return None
