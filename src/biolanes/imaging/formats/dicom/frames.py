"""Sorts the slices of a stack by their place, and those of one place into frames, by DICOM's standard attributes."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from biolanes.errors import InputError
from biolanes.imaging.formats.dicom import stacking
from biolanes.imaging.formats.dicom.files import Slice, Stack
from biolanes.imaging.series import Gradients
from biolanes.imaging.volume import LPS

_SAME_PLACE_MM = 0.01
_TIME_KEYWORDS = ("TemporalPositionIdentifier", "EchoNumbers", "AcquisitionNumber", "InstanceNumber")


class Weighting(NamedTuple):
    """What all the slices of a frame have in common."""

    bvalue: float | None
    direction: tuple[float, ...]
    echo: str
    image_type: str


def weighting(one: Slice) -> Weighting:
    get = one.header.get
    direction = tuple(round(part, 3) for part in get("DiffusionGradientOrientation", (0, 0, 0)))
    return Weighting(get("DiffusionBValue"), direction, str(get("EchoNumbers")), str(get("ImageType")))


def by_place(path: str, stack: Stack) -> list[Stack]:
    """The slices of each position along the normal, in the order of their numbers. Each position has as many."""
    unplaced = next((one for one in stack if one.position is None), None)
    if unplaced and len(stack) > 1:
        raise InputError(f"{unplaced.path}: has no ImagePositionPatient, so the slices can't be put in order")
    heights = stacking.offsets(stack)[:, 2]
    order = np.argsort(heights, kind="stable")
    cuts = [0, *(np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE_MM) + 1).tolist(), len(order)]
    places = [[stack[index] for index in order[start:stop]] for start, stop in itertools.pairwise(cuts)]
    fullest = max(places, key=len)
    if (fewest := min(map(len, places))) < len(fullest):
        raise InputError(
            f"{path}: some positions have {len(fullest)} slices and others {fewest}, so slices are missing or "
            f"duplicated: {fullest[0].path} and {fullest[1].path} lie in the same place"
        )
    return [sorted(place, key=_time_order) for place in places] if fewest > 1 else places


def _time_order(one: Slice) -> list[float]:
    return [*(float(np.ravel(one.header.get(keyword) or 0)[0]) for keyword in _TIME_KEYWORDS), one.frame]


def are_shuffled(places: list[Stack]) -> bool:
    """Whether every place has the same weightings, but the numbers put them in different orders."""
    orders = {tuple(map(weighting, place)) for place in places}
    return len(orders) > 1 and len({frozenset(Counter(order).items()) for order in orders}) == 1


def into_frames(places: list[Stack]) -> list[Stack]:
    """The slices of each frame. If the numbers mix the weightings, these go in the order that most places have."""
    if len(places[0]) > 1 and are_shuffled(places):
        ((usual, _),) = Counter(tuple(map(weighting, place)) for place in places).most_common(1)
        places = [_reordered(place, usual) for place in places]
    return [list(frame) for frame in zip(*places, strict=True)]


def _reordered(place: Stack, order: tuple[Weighting, ...]) -> Stack:
    alike = defaultdict(list)
    for one in reversed(place):
        alike[weighting(one)].append(one)
    return [alike[wanted].pop() for wanted in order]


def gradients(frames: list[Stack]) -> Gradients | None:
    """The table in the standard attributes, if the frames have one."""
    headers = [frame[0].header for frame in frames]
    if len(frames) < 2 or any(header.get("DiffusionBValue") is None for header in headers):
        return None
    directions = np.array([header.get("DiffusionGradientOrientation", (0, 0, 0)) for header in headers], float)
    return Gradients(np.array([header["DiffusionBValue"] for header in headers], float), directions @ LPS[:3, :3])
