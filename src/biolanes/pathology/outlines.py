"""From a source of outlines to a `Segmentation`: which of a file's objects are scored, and what is said of the rest."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.batches import REPAIRED, JoinedBatches, NeedsDocumentError, join_batches
from biolanes.pathology.choices import Choices, ask
from biolanes.pathology.formats.kernels.words import ANNOTATION, CELL, DETECTION, HAS_NUCLEUS
from biolanes.pathology.formats.source import OutlineSource
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.geometry.shapes import take_shapes
from biolanes.pathology.geometry.transforms import Transform
from biolanes.pathology.multipolygons import with_parts_settled


def _scorable(name: str, source: OutlineSource, found: JoinedBatches) -> tuple[NDArray[np.bool_], bool]:
    """Returns a mask of the objects with outlines or, if the file has only points, of those; and which it is."""
    shapes = found.shapes
    lengths = shapes.drawn[:, 1] - shapes.drawn[:, 0]
    is_point = (lengths > 0) & (lengths <= 2)
    is_point[is_point] = (shapes.boxes[is_point, :2] == shapes.boxes[is_point, 2:]).all(axis=1)
    if not len(lengths) or shapes.areas.any():
        return (lengths > 0) & ~is_point, False
    if is_point.any() and (is_point | (lengths == 0)).all():
        return is_point, True
    kind = NeedsDocumentError if source.format == "GeoJSON" else InputError
    raise kind(f"{name}: none of its objects encloses an area: they are points, lines or empty")


def from_outlines(name: str, source: OutlineSource, choices: Choices, transform: Transform | None) -> Segmentation:
    """Reads a source of outlines, keeps the chosen objects, and notes what was repaired or left out."""
    found = join_batches(name, source, choices, transform)
    shapes = found.shapes
    numbers = found.numbers
    flags = found.flags[found.numbers]
    if source.may_be_points and 2 * found.repairs > np.count_nonzero(shapes.areas):
        raise InputError(
            f"{name}: the rows that share a label make outlines that cross themselves, so they may be points with "
            "classes. If they are, name that column class. If they are vertices, name it id"
        )
    outlined, are_points = _scorable(name, source, found)
    kept, remarks = _select_qupath_objects(name, flags, outlined, choices) if flags.any() else (outlined, [])
    if found.planes is not None and choices.z_plane is not None:
        kept = kept & (found.planes[numbers] == choices.z_plane)
        remarks.append(f"z plane {choices.z_plane}")
    if not kept.all():
        shapes = take_shapes(shapes, kept)
        numbers = numbers[kept]

    if are_points:
        remarks.append("points")
    elif choices.vertices == "centres" or (source.centres and choices.vertices is None):
        remarks.append("contours through pixel centres, widened to those pixels' edges")
    if choices.parts == "apart":
        remarks.append("an object for each part")
    description = ", ".join([source.format, *remarks, *([str(transform)] if transform else [])])
    objects = Segmentation(name, description, shapes, partial(source.names, found.names), numbers)
    objects.repairs = found.repairs
    objects.are_points = are_points
    objects.is_from_qupath = bool(flags.any())
    objects.source_planes = found.planes
    objects.placement = None if transform else source.placement
    counts = {
        REPAIRED: found.repairs,
        "of its objects had to be left out, as points, lines or empty": int(np.count_nonzero(~outlined)),
        "of its outlines enclosed no area, and so can match nothing": 0 if are_points else np.sum(shapes.areas == 0),
    }
    objects.warnings += [*source.warnings, *(f"{name}: {count:,} {what}" for what, count in counts.items() if count)]
    if source.ignored is not None:
        regions = join_batches(name, source.ignored, Choices(vertices=choices.vertices), transform)
        with_area = regions.shapes.areas > 0
        if with_area.any():
            shapes = take_shapes(regions.shapes, with_area)
            objects.ignored = Segmentation(
                name, source.ignored.format, shapes, lambda _: None, regions.numbers[with_area]
            )
    parts_are_open = choices.parts is None and choices.objects != "regions"  # `within` needs only their union
    if parts_are_open and len(objects) and found.shells > len(found.flags):
        return with_parts_settled(objects, source, choices, transform, found.shells - len(found.flags))
    return objects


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
