"""What a reader of outlines gives: work that can be shared out, and no more of the file than that needs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.kernels import text
from biolanes.pathology.kernels.layout import Rings

FAULTS = {
    text.MALFORMED: "it is malformed",
    text.NOT_A_NUMBER: "a coordinate is NaN, infinite or missing",
    text.TRUNCATED: "it is truncated",
    text.TOO_DEEP: "it is nested too deeply",
    text.CURVED: "it has curves or surfaces, and only polygons can be scored",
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


def whole(format: str, rings: Rings, ids: Sequence[Any] | None, classes: Sequence[Any] | None) -> Source:
    """The source of a file that has been read already."""
    return Source(format, [lambda: Batch(rings)], lambda _: (ids, classes))


def blank_rings(vertices: int, objects: int) -> Rings:
    """Room for a parser's output."""
    ring_starts, object_starts = np.empty(vertices + 2, np.int64), np.empty(objects + 2, np.int64)
    ring_starts[0] = object_starts[0] = 0
    return Rings(
        np.empty(vertices + 1), np.empty(vertices + 1), ring_starts, np.empty(vertices + 1, bool), object_starts
    )
