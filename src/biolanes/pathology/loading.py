"""From a file or an array to a `Segmentation`: the first stage of the pipeline."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, InputWarning, flow
from biolanes.files import input_name
from biolanes.pathology.choices import Choices, ask, checked
from biolanes.pathology.formats.kernels.json_records import CELL, DETECTION, HAS_NUCLEUS, REGION
from biolanes.pathology.formats.opening import is_path, is_small, open_source
from biolanes.pathology.formats.source import Batch, Source
from biolanes.pathology.geometry import shapes as geometry
from biolanes.pathology.geometry.kernels.layout import Rings, Shapes
from biolanes.pathology.segmentation import Segmentation

REPAIRED = "of its outlines self-intersected, and had to be repaired by filling with non-zero winding"

_OBJECTS_PER_MOVE = 1 << 13
_MANY_PARTS = 50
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


@contextmanager
def runtime_for(sources: Iterable[Any], threads: int | None, device: Any = "auto") -> Iterator[None]:
    """Small sources get one thread: their time goes to the interpreter, and queueing for that would double it."""
    with flow.Runtime(threads, device) as runtime:
        alone = runtime.threads > 1 and not runtime.has_devices and all(map(is_small, sources))
        with flow.Runtime(1) if alone else nullcontext():
            yield


def warn(messages: Iterable[str]) -> None:
    """For a public function to call. Steps only collect their warnings, so that the order is always the same."""
    for message in messages:
        warnings.warn(message, InputWarning, stacklevel=3)


def load(source: Any, role: str, choices: Choices, transform: Transform | None = None) -> Segmentation:
    """`role` is what messages call a source that has no name."""
    if isinstance(source, Segmentation):
        return _moved(source, transform)
    name = input_name(source) if is_path(source) else role
    with open_source(name, source, choices) as opened:
        if isinstance(opened, Source):
            return _outlined(name, opened, choices, transform)
        from biolanes.pathology.geometry import masks

        return _moved(masks.segment(name, opened, choices.mask), transform)


def _moved(segmentation: Segmentation, transform: Transform | None) -> Segmentation:
    if transform is None or transform == Transform():
        return segmentation
    shapes = segmentation.shapes

    def batch(first: int) -> Batch:
        return Batch(geometry.rings_of(geometry.take(shapes, np.s_[first : first + _OBJECTS_PER_MOVE])))

    batches = [partial(batch, first) for first in range(0, len(segmentation), _OBJECTS_PER_MOVE)]
    moved = segmentation.with_content(gather(segmentation.name, Source("", batches), Choices(), transform).shapes)
    moved.format += f", {transform}"
    return moved


class _Block(NamedTuple):
    """A batch that is ready."""

    prepared: geometry.Prepared
    batch: Batch  # without its rings
    numbers: NDArray[np.int64]  # of each shape's object in the batch
    objects: int
    shells: int


def _prepare(centres: bool, apart: bool, transform: Transform | None, parse: Callable[[], Batch]) -> Any:
    """A `_Block`, or the fault that stopped it: only the caller knows how many objects came before."""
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
        prepared = geometry.prepare(transform.apply(rings) if transform else rings)
    except geometry.OutlineError as fault:
        fault.number = fault.number if numbers is None else int(numbers[fault.number])
        return fault
    return _Block(prepared, batch._replace(rings=None), numbers, objects, shells)  # type: ignore[arg-type]


class Gathered(NamedTuple):
    shapes: Shapes
    numbers: NDArray[np.int64]  # of each shape's object in the source
    traits: NDArray[np.uint8]  # for each object of the source
    names: list[Any]  # for each batch
    repairs: int
    shells: int


def gather(name: str, source: Source, choices: Choices, transform: Transform | None = None) -> Gathered:
    """Parses and prepares the batches on the workers, and joins them."""
    # Once glibc has seen a block of this size freed, it keeps smaller ones for reuse. Otherwise each batch's arrays
    # would go back to the system and be faulted in again, which costs a fifth of the reading.
    np.empty(_KEPT_BYTES, np.uint8)
    centres = source.centres if choices.vertices is None else choices.vertices == "centres"
    store = geometry.Store()
    objects = 0
    repairs = 0
    shells = 0
    numbers = [np.empty(0, np.int64)]
    traits = [np.empty(0, np.uint8)]
    names = []
    prepare = partial(_prepare, centres, choices.parts == "apart", transform)
    with flow.progress(f"Reading {name}", total=1) as bar:
        try:
            for block in flow.map(prepare, source.batches, name="parse"):
                if isinstance(block, geometry.OutlineError):
                    raise block
                store.add(block.prepared.shapes, block.batch.fraction)
                numbers.append(block.numbers + objects)
                traits.append(np.zeros(block.objects, np.uint8) if block.batch.traits is None else block.batch.traits)
                names.append(block.batch.names)
                objects = objects + block.objects
                repairs = repairs + block.prepared.repairs
                shells = shells + block.shells
                bar.advance((block.batch.fraction or bar.completed) - bar.completed)
        except geometry.OutlineError as fault:
            raise InputError(f"{name}: object {objects + fault.number + 1:,}: {fault}") from None
    return Gathered(store.joined(), np.concatenate(numbers), np.concatenate(traits), names, repairs, shells)


def _outlined(name: str, source: Source, choices: Choices, transform: Transform | None) -> Segmentation:
    found = gather(name, source, choices, transform)
    shapes = found.shapes
    numbers = found.numbers
    traits = found.traits[found.numbers]
    outlined = shapes.drawn[:, 1] > shapes.drawn[:, 0]
    if len(found.traits) and not shapes.areas.any():
        raise InputError(f"{name}: none of its objects encloses an area: they are points, lines or empty")
    kept, remarks = _chosen(name, traits, outlined, choices) if traits.any() else (outlined, [])
    if not kept.all():
        shapes = geometry.take(shapes, kept)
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
    if choices.parts is None and found.shells > _MANY_PARTS * len(found.traits) and len(found.traits) > 1:
        segmentation.warnings.append(
            f"{name}: its {len(found.traits):,} objects have {found.shells:,} parts. If each part is a cell, use "
            f"{ask('parts', 'apart')}"
        )
    return segmentation


def _chosen(
    name: str, traits: NDArray[np.uint8], outlined: NDArray[np.bool_], choices: Choices
) -> tuple[NDArray[np.bool_], list[str]]:
    """Which of QuPath's objects to keep, and what to say of that."""
    regions = outlined & (traits & REGION > 0)
    cells = outlined & (traits & REGION == 0)
    wanted = choices.objects or ("cells" if (traits[cells] & (CELL | DETECTION | HAS_NUCLEUS)).any() else "all")
    if wanted == "regions":  # for `within`
        wanted = "annotations" if regions.any() else "all"
    kept = {"cells": cells, "annotations": regions, "all": outlined}[wanted]
    remarks = []
    if others := int(np.count_nonzero(outlined & ~kept)):
        remarks.append(f"{wanted} only, {'annotations' if wanted == 'cells' else 'cells'} set aside: {others:,}")
    if (traits[kept] & HAS_NUCLEUS).any() or (choices.outline == "nucleus" and (traits[kept] & CELL).any()):
        if choices.outline is None:
            raise InputError(
                f"{name}: its cells have two outlines each. Choose with {ask('outline', 'nucleus', 'cell')}"
            )
        remarks.append(f"{choices.outline} outlines")
        bare = kept & (traits & (CELL | HAS_NUCLEUS) == CELL)
        if choices.outline == "nucleus" and bare.any():
            if (bare == kept).all():
                raise InputError(f"{name}: none of its cells has a nucleus outline")
            kept = kept & ~bare
            remarks.append(f"cells with no nucleus set aside: {np.count_nonzero(bare):,}")
    return kept, remarks
