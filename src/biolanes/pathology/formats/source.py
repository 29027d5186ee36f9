"""What a reader of outlines gives: work that can be shared out, and no more of the file than that needs."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.files.reading import TextInput
from biolanes.pathology.formats.kernels import text
from biolanes.pathology.geometry.kernels.layout import Rings
from biolanes.pathology.geometry.shapes import listed_rings

MOST_HELD_BYTES = (1 << 31) - (1 << 22)
"""Of what has to be held whole: the text of one object, or a compressed file of a format that is read out of order."""
MOST_UNPACKED_BYTES = 1 << 29
"""Of one object in a compressed file or a pipe, whose length says nothing of the memory that it will take."""
OBJECTS_PER_BATCH = 1 << 13

FAULTS = {
    text.MALFORMED: "it is malformed",
    text.NOT_A_NUMBER: "a coordinate is NaN, infinite or missing",
    text.TRUNCATED: "it is truncated",
    text.TOO_DEEP: "it is nested too deeply",
    text.CURVED: "it has curves or surfaces, and only polygons can be scored",
    text.HIERARCHY: "it holds other objects. Export them from QuPath as one FeatureCollection",
}


class Batch(NamedTuple):
    """Consecutive objects. One that has no area of any kind, such as a point, has no rings."""

    rings: Rings
    names: Any = None  # for `Source.names`
    traits: NDArray[np.uint8] | None = None  # the bits that `kernels.json_records` defines
    fraction: float | None = None  # how much of the file ends with this batch


def no_names(batches: list[Any]) -> tuple[None, None]:
    return None, None


class Source(NamedTuple):
    format: str
    batches: Iterable[Callable[[], Batch]]
    names: Callable[[list[Any]], tuple[Any, Any]] = no_names  # from each batch's names to all ids and all classes
    centres: bool = False  # whether the format's outlines pass through pixel centres


def listed(format: str, objects: Sequence[Any], ids: Sequence[Any] | None, classes: Sequence[Any] | None) -> Source:
    """The source of objects that have been read already, each as `listed_rings` takes it."""

    def batch(first: int) -> Batch:
        last = min(first + OBJECTS_PER_BATCH, len(objects))
        return Batch(listed_rings(objects[first:last]), fraction=last / len(objects))

    batches = [partial(batch, first) for first in range(0, len(objects), OBJECTS_PER_BATCH)]
    return Source(format, batches, lambda _: (ids, classes))


def padded(content: bytes | memoryview, size: int | None = None) -> NDArray[np.uint8]:
    """The content as a parser takes it, with zeros after it, and room for `size` bytes."""
    array = np.empty((size or len(content)) + text.TEXT_PADDING, np.uint8)
    array[: len(content)] = np.frombuffer(content, np.uint8)
    array[len(content) : len(content) + text.TEXT_PADDING] = 0
    return array


def next_size(stream: TextInput, held: int, least: int) -> int:
    """How much more to read, after `held` bytes in which no object ended. Doubling bounds the cost of looking again."""
    most = MOST_UNPACKED_BYTES if stream.size is None else MOST_HELD_BYTES
    if held >= most:
        advice = ", or else unpack it into a plain file" if stream.size is None else ""
        raise InputError(
            f"{stream.name}: no object ends in {most:,} bytes. Look for a missing quote or bracket{advice}"
        )
    return min(max(least, min(held, most - held)), (stream.size or most) + 1)


def blank_rings(vertices: int, objects: int) -> Rings:
    """Room for a parser's output."""
    ring_starts = np.empty(vertices + 2, np.int64)
    object_starts = np.empty(objects + 2, np.int64)
    ring_starts[0] = object_starts[0] = 0
    return Rings(
        np.empty(vertices + 1), np.empty(vertices + 1), ring_starts, np.empty(vertices + 1, bool), object_starts
    )
