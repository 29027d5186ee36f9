"""Parsing and preparing a source's batches of outlines on the workers, and joining them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow
from biolanes.pathology.choices import Choices
from biolanes.pathology.formats.source import Batch, NestedObjectsError, OutlineSource
from biolanes.pathology.geometry.kernels.layout import Shapes
from biolanes.pathology.geometry.shapes import (
    OutlineError,
    PackedBlock,
    ShapeBuffer,
    packed_block,
    prepare_shapes,
    rings_of,
    take_shapes,
)
from biolanes.pathology.geometry.transforms import Transform

REPAIRED = "of its outlines self-intersected, and had to be repaired by filling with non-zero winding"

_OBJECTS_PER_STEP = 1 << 13
_KEPT_BYTES = 31 << 20


class NeedsDocumentError(InputError):
    """GeoJSON that the streaming reader can't give, because it holds only points or has nested objects."""


def ring_batches(shapes: Shapes) -> list[Callable[[], Batch]]:
    """Turns shapes back into the batches of a source."""

    def batch(first: int) -> Batch:
        return Batch(rings_of(take_shapes(shapes, np.s_[first : first + _OBJECTS_PER_STEP])))

    return [partial(batch, first) for first in range(0, len(shapes.areas), _OBJECTS_PER_STEP)]


class _PreparedBatch(NamedTuple):
    """A batch whose outlines are ready for the area kernels."""

    block: PackedBlock
    repairs: int
    batch: Batch  # without its rings
    numbers: NDArray[np.int64]  # of each shape's object in the batch
    objects: int
    shells: int  # rings that are not holes


def _prepare(centres: bool, apart: bool, transform: Transform | None, parse: Callable[[], Batch]) -> Any:
    """Parses and prepares one batch.

    An `OutlineError` is returned and not raised, because only the caller knows how many objects came before the batch.
    """
    numbers = None
    try:
        batch = parse()
        rings = batch.rings
        objects = len(batch.rings.object_starts) - 1
        numbers = np.arange(objects)
        shells = len(rings.holes) - int(np.count_nonzero(rings.holes))
        if apart:
            starts = np.sort(np.append(np.flatnonzero(~rings.holes), len(rings.holes)))
            numbers = np.searchsorted(rings.object_starts, starts[:-1], "right") - 1
            rings = rings._replace(object_starts=starts)
        if centres:
            from biolanes.pathology.geometry.masks import covered_pixels

            rings = covered_pixels(rings)
        prepared = prepare_shapes(transform.apply(rings) if transform else rings)
    except OutlineError as fault:
        fault.number = fault.number if numbers is None else int(numbers[fault.number])
        return fault
    rest = batch._replace(rings=None)  # type: ignore[arg-type]
    return _PreparedBatch(packed_block(prepared.shapes), prepared.repairs, rest, numbers, objects, shells)


class JoinedBatches(NamedTuple):
    """All the prepared batches of a source, end to end."""

    shapes: Shapes
    numbers: NDArray[np.int64]  # of each shape's object in the source
    flags: NDArray[np.uint8]  # for each object of the source
    names: list[Any]  # for each batch
    repairs: int
    shells: int
    planes: NDArray[np.int64] | None  # for each object of the source, if any has one


def join_batches(
    name: str, source: OutlineSource, choices: Choices, transform: Transform | None = None
) -> JoinedBatches:
    """Parses and prepares the batches on the workers, and joins them."""
    # Once glibc has seen a block of this size freed, it keeps smaller ones for reuse. Otherwise each batch's arrays
    # would go back to the system and be faulted in again, which costs a fifth of the reading.
    np.empty(_KEPT_BYTES, np.uint8)
    centres = source.centres if choices.vertices is None else choices.vertices == "centres"
    buffer = ShapeBuffer()
    objects = 0
    repairs = 0
    shells = 0
    numbers = [np.empty(0, np.int64)]
    flags = [np.empty(0, np.uint8)]
    names = []
    planes = []
    prepare = partial(_prepare, centres, choices.parts == "apart", transform)
    with flow.progress(f"Reading {name}", total=1) as bar:
        try:
            for ready in flow.map(prepare, source.batches, name="parse"):
                if isinstance(ready, OutlineError):
                    raise ready
                buffer.add(ready.block, ready.batch.fraction)
                numbers.append(ready.numbers + objects)
                flags.append(np.zeros(ready.objects, np.uint8) if ready.batch.flags is None else ready.batch.flags)
                names.append(ready.batch.names)
                planes.append((objects, ready.batch.planes))
                objects += ready.objects
                repairs += ready.repairs
                shells += ready.shells
                bar.advance((ready.batch.fraction or bar.completed) - bar.completed)
        except OutlineError as fault:
            kind = NeedsDocumentError if isinstance(fault, NestedObjectsError) else InputError
            raise kind(f"{name}: object {objects + fault.number + 1:,}: {fault}") from None
    all_flags = np.concatenate(flags)
    all_planes = _joined_planes(planes, objects)
    return JoinedBatches(buffer.joined(), np.concatenate(numbers), all_flags, names, repairs, shells, all_planes)


def _joined_planes(batches: list[tuple[int, NDArray[np.int64] | None]], objects: int) -> NDArray[np.int64] | None:
    """Joins the planes of batches that start at these objects. QuPath gives no plane to an object on the first."""
    if all(planes is None for _, planes in batches):
        return None
    joined = np.zeros(objects, np.int64)
    for first, planes in batches:
        if planes is not None:
            joined[first : first + len(planes)] = planes.clip(0)
    return joined
