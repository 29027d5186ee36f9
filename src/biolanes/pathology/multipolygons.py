"""Whether a multipolygon is one object or many cells, where no option says.

CellViT stores each class's cells as one multipolygon, and QuPath each class's tissue, in the same layout. Only the
classes' names and colours, and the size of the parts, tell them apart.
"""

import re

from biolanes.pathology.batches import REPAIRED, join_batches, ring_batches
from biolanes.pathology.choices import Choices, OpenChoiceError, ask
from biolanes.pathology.formats.source import OutlineSource
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.geometry.transforms import Transform

CELLS = "cells"
"""The sign of a file whose parts were read as CellViT's cells."""
WHOLE = "whole"
"""The sign of a file whose multipolygons were left whole."""

_MANY_PARTS = 5
"""Objects with more parts than this, on average, may be whole classes of cells."""
_MOST_CLASSES = 64
_LARGEST_NUCLEUS = 200 * 200
"""In square pixels. At 40x it is a square of 50 micrometres."""
_CELLVIT_COLOURS = {
    "Neoplastic": b"255,0,0",
    "Inflammatory": b"34,221,77",
    "Connective": b"35,92,236",
    "Dead": b"254,255,0",
    "Epithelial": b"255,159,68",
}
_COLOUR = re.compile(rb'"color":\[([\d,]+)\]')


def _marks_of_cellvit(names: list[str], source: OutlineSource) -> tuple[bool, bool]:
    """Says whether a GeoJSON file has all of CellViT's marks, and whether it has any. Only its last colour is seen."""
    if source.format != "GeoJSON" or not source.ends:
        return False, False
    colours = _COLOUR.findall(b"".join(source.ends[-1].split()))
    colour = colours[-1] if colours else None
    has_names = set(names) <= _CELLVIT_COLOURS.keys()
    has_own_colour = colour in _CELLVIT_COLOURS.values() and colour != _CELLVIT_COLOURS["Neoplastic"]  # red is anyone's
    return has_names and colour == _CELLVIT_COLOURS[names[-1]], has_names or has_own_colour


def with_parts_settled(
    objects: Segmentation, source: OutlineSource, choices: Choices, transform: Transform | None, extra_parts: int
) -> Segmentation:
    """Splits CellViT's classes into cells, and refuses what may be such classes. Other objects stay whole.

    `extra_parts` is how many more parts than objects the whole file has.
    """
    objects.sign = WHOLE
    count = len(objects)
    classes = objects.classes if count <= _MOST_CLASSES else None
    names = [] if classes is None else classes.tolist()
    is_by_class = len(set(names)) == count
    if not is_by_class and extra_parts <= (_MANY_PARTS - 1) * count:
        return objects
    split = join_batches(objects.name, OutlineSource("", ring_batches(objects.shapes)), Choices(parts="apart"))
    parts = len(split.numbers)
    found = f"{objects.name}: its {count:,} objects have {parts:,} parts"
    if not is_by_class:
        if count > 1 and parts > _MANY_PARTS * count:
            objects.warnings.append(f"{found}. If each part is a cell, use {ask('parts', 'apart')}")
        return objects

    pixel_area = abs(transform.xx * transform.yy - transform.xy * transform.yx) if transform else 1
    are_small = split.shapes.areas.max(initial=0) <= _LARGEST_NUCLEUS * pixel_area
    has_all_marks, has_a_mark = _marks_of_cellvit(names, source)
    # Widening contours has joined the cells that touch, so they can no longer be split.
    if are_small and has_all_marks and choices.vertices != "centres":
        cells = objects.with_content(split.shapes, split.numbers)
        cells.format += ", an object for each part, as CellViT writes its cells"
        cells.sign = CELLS
        cells.repairs = split.repairs
        cells.warnings = [warning for warning in cells.warnings if not warning.endswith(REPAIRED)]
        if split.repairs:
            cells.warnings.append(f"{cells.name}: {split.repairs:,} {REPAIRED}")
        return cells
    if parts > _MANY_PARTS * count or (are_small and has_a_mark):
        raise OpenChoiceError(
            f"{found}, and each class has one object. Say whether each part is an object, as CellViT's cells are, with "
            f"{ask('parts', 'apart', 'together')}"
        )
    return objects
