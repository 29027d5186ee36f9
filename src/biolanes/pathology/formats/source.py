"""What readers return: batches of outlines or tiles of a mask, each as a function that any thread may call."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.files.reading import TextInput
from biolanes.pathology.formats.kernels import parsing
from biolanes.pathology.geometry.kernels.layout import Rings
from biolanes.pathology.geometry.shapes import listed_rings

MOST_HELD_BYTES = (1 << 31) - (1 << 22)
"""The limit on what has to be held whole: one object's text, or a compressed file that is read out of order."""
MOST_UNPACKED_BYTES = 1 << 29
"""The limit on one object in a compressed file or a pipe, whose size says nothing of the memory it will take."""
OBJECTS_PER_BATCH = 1 << 13

FAULT_MESSAGES = {
    parsing.MALFORMED: "it is malformed",
    parsing.NOT_A_NUMBER: "a coordinate is NaN, infinite or missing",
    parsing.TRUNCATED: "it is truncated",
    parsing.TOO_DEEP: "it is nested too deeply",
    parsing.CURVED: "it has curves or surfaces, and only polygons can be scored",
    parsing.HIERARCHY: "it holds other objects. Export them from QuPath as one FeatureCollection",
}


class Batch(NamedTuple):
    """Consecutive objects of a file. An object that can have no area, such as a point, has no rings."""

    rings: Rings
    names: Any = None  # for `OutlineSource.names`
    flags: NDArray[np.uint8] | None = None  # the bits that `kernels.words` defines
    fraction: float | None = None  # how much of the file ends with this batch


def no_names(batches: list[Any]) -> tuple[None, None]:
    return None, None


class OutlineSource(NamedTuple):
    """Outlines that have yet to be parsed."""

    format: str
    batches: Iterable[Callable[[], Batch]]
    names: Callable[[list[Any]], tuple[Any, Any]] = no_names  # from each batch's names to all ids and all classes
    centres: bool = False  # whether the format's outlines pass through pixel centres


class Tile(NamedTuple):
    """A rectangle of a mask, and where its corner lies."""

    top: int
    left: int
    pixels: NDArray[Any]  # (rows, columns)


class MaskSource(NamedTuple):
    """A mask that has yet to be read. Its tiles cover it in the order of a raster scan; empty ones may be absent."""

    format: str
    size: tuple[int, int]  # rows, columns
    tiles: Iterable[Callable[[], Tile]]


def listed_source(
    format: str, objects: Sequence[Any], ids: Sequence[Any] | None, classes: Sequence[Any] | None
) -> OutlineSource:
    """Makes a source of objects that have been read already, each in the form that `listed_rings` takes."""

    def batch(first: int) -> Batch:
        last = min(first + OBJECTS_PER_BATCH, len(objects))
        return Batch(listed_rings(objects[first:last]), fraction=last / len(objects))

    batches = [partial(batch, first) for first in range(0, len(objects), OBJECTS_PER_BATCH)]
    return OutlineSource(format, batches, lambda _: (ids, classes))


def padded(content: bytes | memoryview, size: int | None = None) -> NDArray[np.uint8]:
    """Copies text into an array with room for `size` bytes, and puts after it the zeros that parsers need."""
    array = np.empty((size or len(content)) + parsing.TEXT_PADDING, np.uint8)
    array[: len(content)] = np.frombuffer(content, np.uint8)
    array[len(content) : len(content) + parsing.TEXT_PADDING] = 0
    return array


def next_size(stream: TextInput, held: int, least: int) -> int:
    """Returns how much more to read after `held` bytes in which no object ended.

    The amount doubles each time, so that searching the held bytes again takes linear time in all.
    """
    most = MOST_UNPACKED_BYTES if stream.size is None else MOST_HELD_BYTES
    if held >= most:
        advice = ", or else unpack it into a plain file" if stream.size is None else ""
        raise InputError(
            f"{stream.name}: no object ends in {most:,} bytes. Look for a missing quote or bracket{advice}"
        )
    return min(max(least, min(held, most - held)), (stream.size or most) + 1)


def empty_rings(vertices: int, objects: int) -> Rings:
    """Allocates a parser's output."""
    ring_starts = np.empty(vertices + 2, np.int64)
    object_starts = np.empty(objects + 2, np.int64)
    ring_starts[0] = object_starts[0] = 0
    return Rings(
        np.empty(vertices + 1), np.empty(vertices + 1), ring_starts, np.empty(vertices + 1, bool), object_starts
    )
