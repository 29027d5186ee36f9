"""`within`: scoring only what lies inside some regions. Both sides are clipped to them, as if they were cropped."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.batches import join_batches, ring_batches
from biolanes.pathology.choices import Choices
from biolanes.pathology.formats.source import Batch, OutlineSource
from biolanes.pathology.geometry import coverage, overlaps
from biolanes.pathology.geometry.kernels.layout import Shapes
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.geometry.shapes import rings_of, take_shapes
from biolanes.pathology.loading import load

_ROUNDING = 1e-9
"""An object with less than this share on one side of a region's edge lies wholly on the other."""
_OBJECTS_PER_STEP = 256


def regions_of(within: Any) -> Segmentation | None:
    """Reads the regions to score within. These are the annotations of a QuPath file, or every value of a mask."""
    if within is None:
        return None
    regions = load(within, "the regions", Choices(outline="cell", objects="regions", mask="objects", parts="together"))
    if not len(regions) or regions.are_points:
        raise InputError(f"{regions.name}: it has no regions to score within")
    return regions


def _cut_batches(shapes: Shapes, regions: Shapes) -> list[Any]:
    """Returns batches with the part of each shape that the regions cover."""
    import shapely

    from biolanes.pathology.geometry.polygons import shapely_rings, valid_polygons

    parts = shapely.get_parts(shapely.union_all(valid_polygons(rings_of(regions))))
    tree = shapely.STRtree(parts)

    def batch(first: int) -> Batch:
        polygons = valid_polygons(rings_of(take_shapes(shapes, np.s_[first : first + _OBJECTS_PER_STEP])))
        owners, near = tree.query(polygons)
        cut = np.full(len(polygons), None, object)
        shapely.geometrycollections(shapely.intersection(polygons[owners], parts[near]), indices=owners, out=cut)
        return Batch(shapely_rings(cut))

    return [partial(batch, first) for first in range(0, len(shapes.areas), _OBJECTS_PER_STEP)]


def clipped(objects: Segmentation, regions: Segmentation | None) -> Segmentation:
    """Keeps the part of each object that lies inside the regions."""
    if regions is None:
        return objects
    if objects.mask is not None and objects.mask.planes.kind != "image":
        raise InputError(f"{objects.name}: a volume or an array of patches can't be clipped to regions")
    found = overlaps.find(objects, regions)
    shares = coverage.share_inside(found)
    is_whole = shares >= (0.5 if objects.are_points else 1 - _ROUNDING)
    whole = np.flatnonzero(is_whole)
    cut: NDArray[Any] = np.flatnonzero(~is_whole & (shares > _ROUNDING) & (not objects.are_points))
    if len(cut):
        touched = np.unique(found.between.objects[np.isin(found.between.objects[:, 0], cut), 1])
        batches = ring_batches(take_shapes(objects.shapes, whole))
        batches += _cut_batches(take_shapes(objects.shapes, cut), take_shapes(regions.shapes, touched))
        shapes = join_batches(objects.name, OutlineSource("", batches), Choices()).shapes
        order = np.argsort(members := np.append(whole, cut))
        kept = objects.with_content(take_shapes(shapes, order), members[order])
    else:
        kept = objects.take(whole)
    kept.format += f", {len(kept):,} of {len(objects):,} objects within {regions.name}, {len(cut):,} of them clipped"
    return kept
