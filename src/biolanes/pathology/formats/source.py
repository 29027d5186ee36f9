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
from biolanes.pathology.geometry.masks import Planes
from biolanes.pathology.geometry.segmentation import Field
from biolanes.pathology.geometry.shapes import OutlineError, listed_rings
from biolanes.pathology.geometry.transforms import Transform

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
    parsing.HIERARCHY: "it holds other objects. Such a file can't be read from a pipe",
}


class SeveralImagesError(InputError):
    """A source that holds many images, where one was expected. It can be one side of a study."""


class NestedObjectsError(OutlineError):
    """An object of QuPath's hierarchy that holds others, which only the reader of whole documents can follow."""


class Batch(NamedTuple):
    """Consecutive objects of a file. A line has no rings, and a point has none or a ring of one vertex."""

    rings: Rings
    names: Any = None  # for `OutlineSource.names`
    flags: NDArray[np.uint8] | None = None  # the bits that `kernels.words` defines
    fraction: float | None = None  # how much of the file ends with this batch
    planes: NDArray[np.int64] | None = None  # each object's z + t * PLANES_PER_FRAME, or -1


def no_names(batches: list[Any], field: Field) -> None:
    return None


class OutlineSource(NamedTuple):
    """Outlines that have yet to be parsed."""

    format: str
    batches: Iterable[Callable[[], Batch]]
    names: Callable[[list[Any], Field], Any] = no_names  # from each batch's names to all ids, or to all classes
    centres: bool = False  # whether the format's outlines pass through pixel centres
    placement: Transform | None = None
    warnings: Sequence[str] = ()
    dataset: Any = None  # the COCO file that this is the only image of
    ignored: "OutlineSource | None" = None  # the regions that the file says are not to be scored
    ends: Sequence[bytes] = ()  # text from the ends of a JSON file, once its batches have been read
    may_be_points: bool = False  # whether the rows that were joined into outlines may be points that share a class


class Tile(NamedTuple):
    """A block of a mask, and where its corner lies."""

    plane: int
    top: int
    left: int
    pixels: NDArray[Any]  # (planes, rows, columns, channels)


class MaskSource(NamedTuple):
    """A mask that has yet to be read. Its tiles cover it in the order of a raster scan; empty ones may be absent."""

    format: str
    size: tuple[int, int]  # rows, columns
    tiles: Iterable[Callable[[], Tile]]
    planes: Planes = Planes()
    channels: int = 1
    presumed: bool = False  # whether the axes were taken from the shape alone, so that the content must bear them out
    placement: Transform | None = None
    release: Callable[[NDArray[Any]], None] | None = None  # called with a tile's pixels once they have been used


class PatchSource(NamedTuple):
    """An array of patches, each of which is an image of a study."""

    patches: int
    size: tuple[int, int]
    block: Callable[[range], MaskSource]


Source = OutlineSource | MaskSource | PatchSource


def listed_source(
    format: str,
    objects: Sequence[Any],
    ids: Sequence[Any] | None,
    classes: Sequence[Any] | None,
    planes: Sequence[int] = (),
) -> OutlineSource:
    """Makes a source of objects that have been read already, each in the form that `listed_rings` takes."""

    def batch(first: int) -> Batch:
        last = min(first + OBJECTS_PER_BATCH, len(objects))
        own_planes = np.array(planes[first:last], np.int64) if planes else None
        return Batch(listed_rings(objects[first:last]), fraction=last / len(objects), planes=own_planes)

    batches = [partial(batch, first) for first in range(0, len(objects), OBJECTS_PER_BATCH)]
    return OutlineSource(format, batches, lambda _, field: ids if field == "ids" else classes)


def padded(content: bytes | memoryview, size: int | None = None) -> NDArray[np.uint8]:
    """Copies text into an array with room for `size` bytes, and puts after it the zeros that parsers need."""
    array = np.empty((size or len(content)) + parsing.TEXT_PADDING, np.uint8)
    array[: len(content)] = np.frombuffer(content, np.uint8)
    array[len(content) : len(content) + parsing.TEXT_PADDING] = 0
    return array


def batch_bytes(file_size: int | None, least: int) -> int:
    """Returns the size of a file's batches. Each holds the GIL for a while, so a large file has large ones."""
    return min(max((file_size or 0) // 32, least), 6 * least)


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
    return min(max(batch_bytes(stream.size, least), min(held, most - held)), (stream.size or most) + 1)


def empty_rings(vertices: int, objects: int) -> Rings:
    """Allocates a parser's output."""
    ring_starts = np.empty(vertices + 2, np.int64)
    object_starts = np.empty(objects + 2, np.int64)
    ring_starts[0] = object_starts[0] = 0
    x, y = np.empty((2, vertices + 1))
    return Rings(x, y, ring_starts, np.empty(vertices + 1, bool), object_starts)
