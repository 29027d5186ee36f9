"""`read`: from a file or an array to a `Segmentation`. This is the first stage of every comparison."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

from biolanes import InputError, InputWarning, flow
from biolanes.files import input_name
from biolanes.pathology.batches import NeedsDocumentError, join_batches, ring_batches
from biolanes.pathology.choices import Choices, checked
from biolanes.pathology.formats.opening import estimated_seconds, is_path, open_source
from biolanes.pathology.formats.source import OutlineSource, PatchSource, SeveralImagesError
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.geometry.transforms import Transform
from biolanes.pathology.options import transform_of
from biolanes.pathology.outlines import from_outlines

_COST_OF_EXTRA = 4
"""What an optional metric may cost, as a multiple of the default ones."""


def read(
    source: Any,
    *,
    scale: Any = None,
    offset: Any = None,
    affine: Any = None,
    threads: int | None = None,
    **choices: Any,
) -> Segmentation:
    """Read a segmentation once, for any number of comparisons.

    Args:
        source: The path of a file in any known format, a label array, shapely geometries, a GeoDataFrame, or a list of
            (n, 2) arrays of vertices.
        scale, offset: Coordinates are multiplied by the one, and the other is then added. Each may be an (x, y) pair.
        affine: A 2 by 3 matrix, which is applied after those.
        choices: `outline`, `objects`, `mask`, `z_plane`, `vertices`, `parts`, `axes`, `spacing`, `variable`,
            `exclusions` and `void`, where the file leaves them open.
    """
    with runtime_for([source], threads):
        segmentation = load(source, "the segmentation", checked(choices), transform_of(scale, offset, affine))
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


def name_of(source: Any, role: str) -> str:
    """Returns what messages call a source. `role` stands in for one that has no name."""
    return input_name(source) if is_path(source) else role


def load(
    source: Any, role: str, choices: Choices, transform: Transform | None = None, provisional: bool = False
) -> Segmentation:
    """Does the work of `read` in the current runtime. `provisional` is as for `label_images.segment`."""
    if isinstance(source, Segmentation):
        return transformed(source, transform)
    name = name_of(source, role)
    try:
        with open_source(name, source, choices) as opened:
            if isinstance(opened, OutlineSource):
                return from_outlines(name, opened, choices, transform)
            if isinstance(opened, PatchSource):
                raise SeveralImagesError(
                    f"{name}: it holds {opened.patches:,} patches, so it can only be a whole study"
                )
            from biolanes.pathology.label_images import segment

            objects = segment(name, opened, choices, provisional)
    except NeedsDocumentError:
        if not is_path(source) or not os.path.isfile(source):
            raise
        with open_source(name, source, choices, as_document=True) as opened:
            assert isinstance(opened, OutlineSource)
            return from_outlines(name, opened, choices, transform)
    objects.placement = opened.placement
    return transformed(objects, transform)


def transformed(objects: Segmentation, transform: Transform | None) -> Segmentation:
    """Moves a segmentation that has been read already. A mask is traced into outlines for this."""
    if transform is None or transform.is_identity:
        return objects
    if objects.mask is not None and objects.mask.planes.kind != "image":
        raise InputError(f"{objects.name}: a volume or an array of patches can't be scaled or moved")
    source = OutlineSource("", ring_batches(objects.shapes))
    moved = objects.with_content(join_batches(objects.name, source, Choices(), transform).shapes)
    moved.format += f", {transform}"
    moved.placement = None
    moved.ignored = objects.ignored and transformed(objects.ignored, transform)
    return moved
