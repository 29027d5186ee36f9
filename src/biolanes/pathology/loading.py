"""`read`: from a file or an array to a `Segmentation`. This is the first stage of every comparison."""

import math
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, InputWarning, flow
from biolanes.files import input_name
from biolanes.pathology.choices import Choices, ask, checked
from biolanes.pathology.formats.kernels.words import ANNOTATION, CELL, DETECTION, HAS_NUCLEUS
from biolanes.pathology.formats.opening import estimated_seconds, is_path, open_source
from biolanes.pathology.formats.source import Batch, OutlineSource
from biolanes.pathology.geometry.kernels.layout import Rings, Shapes
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.geometry.shapes import (
    OutlineError,
    PreparedShapes,
    ShapeBuffer,
    prepare_shapes,
    rings_of,
    take_shapes,
)

REPAIRED = "of its outlines self-intersected, and had to be repaired by filling with non-zero winding"

_OBJECTS_PER_STEP = 1 << 13
_MANY_PARTS = 50
"""Objects with more parts than this, on average, are probably whole classes of cells."""
_COST_OF_EXTRA = 4
"""What an optional metric may cost, as a multiple of the default ones."""
_KEPT_BYTES = 31 << 20


class Transform(NamedTuple):
    """(x, y) becomes (x * scale_x + offset_x, y * scale_y + offset_y)."""

    scale_x: float = 1.0
    scale_y: float = 1.0
    offset_x: float = 0.0
    offset_y: float = 0.0

    def __str__(self) -> str:
        return "at scale {:.9g},{:.9g} and offset {:.9g},{:.9g}".format(*self)

    def apply(self, rings: Rings) -> Rings:
        return rings._replace(x=rings.x * self.scale_x + self.offset_x, y=rings.y * self.scale_y + self.offset_y)


def transform_of(scale: Any, offset: Any) -> Transform | None:
    """Checks the options `scale` and `offset`. Returns None if neither is given."""
    if scale is None and offset is None:
        return None
    values: list[float] = []
    for name, value, default in (("scale", scale, 1), ("offset", offset, 0)):
        try:
            values += np.broadcast_to(np.array(default if value is None else value, float), 2).tolist()
        except (TypeError, ValueError):
            values += [math.nan]
        if not all(map(math.isfinite, values)) or 0 in values[:2]:
            raise InputError(f"{name} must be a number, or one for x and one for y, not {value!r}")
    return Transform(*values)


def read(
    source: Any, *, scale: Any = None, offset: Any = None, threads: int | None = None, **choices: Any
) -> Segmentation:
    """Read a segmentation once, for any number of comparisons.

    Args:
        source: The path of a file in any known format, a label array, shapely geometries, a GeoDataFrame, or a list of
            (n, 2) arrays of vertices.
        scale, offset: Coordinates are multiplied by the one, and the other is then added. Each may be an (x, y) pair.
        choices: `outline`, `objects`, `mask`, `z_plane`, `vertices` and `parts`, where the file leaves them open.
    """
    with runtime_for([source], threads):
        segmentation = load(source, "the segmentation", checked(choices), transform_of(scale, offset))
    warn(segmentation.warnings)
    return segmentation


def runtime_for(sources: Iterable[Any], threads: int | None, device: Any = "auto", extras: int = 0) -> flow.Runtime:
    """Makes a runtime with no more threads than these sources can use, with so many optional metrics."""
    estimates = [estimated_seconds(source) for source in sources]
    if None in estimates:
        return flow.Runtime(threads, device)
    return flow.Runtime(threads, device, seconds=sum(filter(None, estimates)) * (1 + _COST_OF_EXTRA * extras))


def warn(messages: Iterable[str]) -> None:
    """Issues warnings for a public function. Steps only collect theirs, so that the order is always the same."""
    for message in messages:
        warnings.warn(message, InputWarning, stacklevel=3)


def load(source: Any, role: str, choices: Choices, transform: Transform | None = None) -> Segmentation:
    """Does the work of `read` in the current runtime. `role` is what messages call a source that has no name."""
    if isinstance(source, Segmentation):
        return _transformed(source, transform)
    name = input_name(source) if is_path(source) else role
    with open_source(name, source, choices) as opened:
        if isinstance(opened, OutlineSource):
            return _from_outlines(name, opened, choices, transform)
        from biolanes.pathology.label_images import segment

        return _transformed(segment(name, opened, choices.mask), transform)


def _transformed(segmentation: Segmentation, transform: Transform | None) -> Segmentation:
    """Scales and shifts a segmentation that has been read already. A mask is traced into outlines for this."""
    if transform is None or transform == Transform():
        return segmentation
    shapes = segmentation.shapes

    def batch(first: int) -> Batch:
        return Batch(rings_of(take_shapes(shapes, np.s_[first : first + _OBJECTS_PER_STEP])))

    batches = [partial(batch, first) for first in range(0, len(segmentation), _OBJECTS_PER_STEP)]
    transformed = segmentation.with_content(
        join_batches(segmentation.name, OutlineSource("", batches), Choices(), transform).shapes
    )
    transformed.format += f", {transform}"
    return transformed


class _PreparedBatch(NamedTuple):
    """A batch whose outlines are ready for the area kernels."""

    prepared: PreparedShapes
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
    return _PreparedBatch(prepared, batch._replace(rings=None), numbers, objects, shells)  # type: ignore[arg-type]


class JoinedBatches(NamedTuple):
    """All the prepared batches of a source, end to end."""

    shapes: Shapes
    numbers: NDArray[np.int64]  # of each shape's object in the source
    flags: NDArray[np.uint8]  # for each object of the source
    names: list[Any]  # for each batch
    repairs: int
    shells: int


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
    prepare = partial(_prepare, centres, choices.parts == "apart", transform)
    with flow.progress(f"Reading {name}", total=1) as bar:
        try:
            for ready in flow.map(prepare, source.batches, name="parse"):
                if isinstance(ready, OutlineError):
                    raise ready
                buffer.add(ready.prepared.shapes, ready.batch.fraction)
                numbers.append(ready.numbers + objects)
                flags.append(np.zeros(ready.objects, np.uint8) if ready.batch.flags is None else ready.batch.flags)
                names.append(ready.batch.names)
                objects += ready.objects
                repairs += ready.prepared.repairs
                shells += ready.shells
                bar.advance((ready.batch.fraction or bar.completed) - bar.completed)
        except OutlineError as fault:
            raise InputError(f"{name}: object {objects + fault.number + 1:,}: {fault}") from None
    return JoinedBatches(buffer.joined(), np.concatenate(numbers), np.concatenate(flags), names, repairs, shells)


def _from_outlines(name: str, source: OutlineSource, choices: Choices, transform: Transform | None) -> Segmentation:
    """Reads a source of outlines, keeps the chosen objects, and notes what was repaired or left out."""
    found = join_batches(name, source, choices, transform)
    shapes = found.shapes
    numbers = found.numbers
    flags = found.flags[found.numbers]
    outlined = shapes.drawn[:, 1] > shapes.drawn[:, 0]
    if len(found.flags) and not shapes.areas.any():
        raise InputError(f"{name}: none of its objects encloses an area: they are points, lines or empty")
    kept, remarks = _select_qupath_objects(name, flags, outlined, choices) if flags.any() else (outlined, [])
    if not kept.all():
        shapes = take_shapes(shapes, kept)
        numbers = numbers[kept]

    if choices.vertices == "centres" or (source.centres and choices.vertices is None):
        remarks.append("contours through pixel centres, widened to those pixels' edges")
    if choices.parts == "apart":
        remarks.append("an object for each part")
    description = ", ".join([source.format, *remarks, *([str(transform)] if transform else [])])
    segmentation = Segmentation(name, description, shapes, partial(source.names, found.names), numbers)
    segmentation.repairs = found.repairs
    counts = {
        REPAIRED: found.repairs,
        "of its objects had to be left out, as points, lines or empty": int(np.count_nonzero(~outlined)),
        "of its outlines enclosed no area, and so can match nothing": int(np.count_nonzero(shapes.areas == 0)),
    }
    segmentation.warnings += [f"{name}: {count:,} {what}" for what, count in counts.items() if count]
    if choices.parts is None and found.shells > _MANY_PARTS * len(found.flags) and len(found.flags) > 1:
        segmentation.warnings.append(
            f"{name}: its {len(found.flags):,} objects have {found.shells:,} parts. If each part is a cell, use "
            f"{ask('parts', 'apart')}"
        )
    return segmentation


def _select_qupath_objects(
    name: str, flags: NDArray[np.uint8], outlined: NDArray[np.bool_], choices: Choices
) -> tuple[NDArray[np.bool_], list[str]]:
    """Returns a mask of the objects to keep, and remarks that say what was set aside."""
    regions = outlined & (flags & ANNOTATION > 0)
    cells = outlined & (flags & ANNOTATION == 0)
    wanted = choices.objects or ("cells" if (flags[cells] & (CELL | DETECTION | HAS_NUCLEUS)).any() else "all")
    if wanted == "regions":  # for `within`
        wanted = "annotations" if regions.any() else "all"
    kept = {"cells": cells, "annotations": regions, "all": outlined}[wanted]
    remarks = []
    if others := int(np.count_nonzero(outlined & ~kept)):
        remarks.append(f"{wanted} only, {'annotations' if wanted == 'cells' else 'cells'} set aside: {others:,}")
    if (flags[kept] & HAS_NUCLEUS).any() or (choices.outline == "nucleus" and (flags[kept] & CELL).any()):
        if choices.outline is None:
            raise InputError(
                f"{name}: its cells have two outlines each. Choose with {ask('outline', 'nucleus', 'cell')}"
            )
        remarks.append(f"{choices.outline} outlines")
        without_nucleus = kept & (flags & (CELL | HAS_NUCLEUS) == CELL)
        if choices.outline == "nucleus" and without_nucleus.any():
            if (without_nucleus == kept).all():
                raise InputError(f"{name}: none of its cells has a nucleus outline")
            kept = kept & ~without_nucleus
            remarks.append(f"cells with no nucleus set aside: {np.count_nonzero(without_nucleus):,}")
    return kept, remarks
