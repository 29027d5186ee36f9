"""Decodes and rescales the slices of a volume, side by side."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.imaging.formats.dicom import pixels
from biolanes.imaging.formats.dicom.files import Slice, Stack, blaming
from biolanes.imaging.formats.dicom.header import Header
from biolanes.imaging.formats.voxels import require_room

_SECONDS_TO_COPY = 1e-9  # for a pixel
_SECONDS_TO_DECODE = 3e-8
_STEPS_OF_A_FILE = 64  # about; each step of a multi-frame file sorts all its fragments into frames


def read_planes(path: str, stack: Stack) -> NDArray[Any]:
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
