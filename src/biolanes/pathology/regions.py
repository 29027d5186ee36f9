"""Scoring only what lies `within` some regions, or outside those to ignore. Both sides are clipped, as if cropped."""

import copy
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
from biolanes.pathology.geometry.masks import connected_components
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.geometry.shapes import rings_of, take_shapes
from biolanes.pathology.loading import load
from biolanes.pathology.options import CompareOptions

_ROUNDING = 1e-9
"""An object with less than this share on one side of a region's edge lies wholly on the other."""
_OBJECTS_PER_STEP = 32
_MARGIN = 0.01  # around a group, as a share of its extent


def regions_of(within: Any) -> Segmentation | None:
    """Reads the regions to score within. These are the annotations of a QuPath file, or every value of a mask."""
    if within is None:
        return None
    regions = load(within, "the regions", Choices(outline="cell", objects="regions", mask="objects", parts="together"))
    if not len(regions) or regions.are_points:
        raise InputError(f"{regions.name}: it has no regions to score within")
    return regions


def _neighbourhoods(boxes: NDArray[np.float64], objects: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Splits the objects into small groups that lie close together, by halving them across their longer extent."""
    if len(objects) <= _OBJECTS_PER_STEP:
        return [objects]
    corners = boxes[objects, :2]
    order = corners[:, np.ptp(corners, axis=0).argmax()].argsort(kind="stable")
    return [group for half in np.array_split(objects[order], 2) for group in _neighbourhoods(boxes, half)]


def _cut_batches(shapes: Shapes, groups: list[NDArray[np.intp]], regions: Shapes, outside: bool) -> list[Any]:
    """Returns a batch for each group, with the part of each shape that the regions cover, or that lies outside them.

    A cut's time grows with the region's vertices, so the regions are first cropped to the group's surroundings.
    """
    import shapely

    from biolanes.pathology.geometry.polygons import shapely_rings, valid_polygons

    whole = shapely.get_parts(shapely.union_all(valid_polygons(rings_of(regions))))
    tree = shapely.STRtree(whole)

    def batch(group: NDArray[np.intp]) -> Batch:
        polygons = valid_polygons(rings_of(take_shapes(shapes, group)))
        low, high = shapely.total_bounds(polygons).reshape(2, 2)
        margin = _MARGIN * (high - low)
        window = shapely.box(*low - margin, *high + margin)
        parts = shapely.get_parts(shapely.intersection(whole[tree.query(window)], window))
        parts = parts[shapely.area(parts) > 0]
        owners, near = shapely.STRtree(parts).query(polygons)
        cut = np.full(len(polygons), None, object)
        if outside:
            shapely.multipolygons(parts[near], indices=owners, out=cut)
            return Batch(shapely_rings(shapely.difference(polygons, cut)))
        shapely.geometrycollections(shapely.intersection(polygons[owners], parts[near]), indices=owners, out=cut)
        return Batch(shapely_rings(cut))

    return [partial(batch, group) for group in groups]


def clipped(objects: Segmentation, regions: Segmentation | None, outside: bool = False) -> Segmentation:
    """Keeps the part of each object that lies inside the regions, or outside them."""
    if regions is None:
        return objects
    if objects.mask is not None and objects.mask.planes.kind != "image":
        raise InputError(f"{objects.name}: a volume or an array of patches can't be clipped to regions")
    found = overlaps.find(objects, regions)
    shares = coverage.share_inside(found)
    shares = 1 - shares if outside else shares
    is_whole = shares >= (0.5 if objects.are_points else 1 - _ROUNDING)
    whole = np.flatnonzero(is_whole)
    cut: NDArray[Any] = np.flatnonzero(~is_whole & (shares > _ROUNDING) & (not objects.are_points))
    if len(cut):
        touched = np.unique(found.between.objects[np.isin(found.between.objects[:, 0], cut), 1])
        batches = ring_batches(take_shapes(objects.shapes, whole))
        groups = _neighbourhoods(objects.shapes.boxes, cut)
        batches += _cut_batches(objects.shapes, groups, take_shapes(regions.shapes, touched), outside)
        shapes = join_batches(objects.name, OutlineSource("", batches), Choices()).shapes
        order = np.argsort(members := np.concatenate([whole, *groups]))
        kept = objects.with_content(take_shapes(shapes, order), members[order])
    else:
        kept = objects.take(whole)
    if not outside and objects.mask and regions.mask and objects.mask.size != regions.mask.size:
        own, other = (" by ".join(map(str, mask.size[::-1])) for mask in (regions.mask, objects.mask))
        kept.warnings.append(f"{regions.name} is {own} pixels, and was not scaled to the {other} of the mask to score")
    place = f"outside the {regions.format} regions" if outside else f"within {regions.name}"
    kept.format += f", {len(kept):,} of {len(objects):,} objects {place}, {len(cut):,} of them clipped"
    return kept


def _without(objects: Segmentation, ignored: Segmentation, are_classes: bool) -> Segmentation:
    """Cuts the regions to ignore out of one side. A mask of classes is then split into its pieces anew."""
    if not len(objects):
        return objects
    if objects.mask is None or ignored.mask is None or objects.mask.size != ignored.mask.size:
        return clipped(objects, ignored, outside=True)
    mask, members = objects.mask.without(ignored.mask)
    if are_classes:
        mask, owners = connected_components(mask)
        members = members[owners]
    kept = objects.with_content(mask, members)
    kept.format += f", outside the {ignored.format} regions"
    return kept


def outside_ignored(
    reference: Segmentation, prediction: Segmentation, options: CompareOptions
) -> tuple[Segmentation, Segmentation]:
    """Cuts the reference's regions to ignore out of both sides.

    As in panoptic quality, a prediction that lay mostly in them and matches nothing is dropped. Tissue is only cut.
    """
    if (ignored := reference.ignored) is None:
        return reference, prediction
    are_classes = [choices.mask == "classes" for choices in options.choices]
    reference = _without(reference, ignored, are_classes[0])
    if not any(are_classes) and len(prediction) and not prediction.are_points:
        # The parts of a multipolygon share their number, so each object is followed through the cut by its place.
        counted = copy.copy(prediction)
        counted.numbers = np.arange(len(prediction))
        cut = _without(counted, ignored, False)
        pairs, shared = overlaps.find(reference, cut).between
        unions = reference.areas[pairs[:, 0]] + cut.areas[pairs[:, 1]] - shared
        is_kept = cut.areas >= prediction.areas[cut.numbers] / 2
        exceeds = np.greater_equal if options.rule.inclusive else np.greater
        is_kept[pairs[exceeds(shared, options.rule.iou * unions) | reference.are_points, 1]] = True
        kept = np.flatnonzero(is_kept)
        content = cut.mask.of_objects(kept) if cut.mask else take_shapes(cut.shapes, kept)
        left = prediction.with_content(content, cut.numbers[kept])
        left.format += f", {len(left):,} of {len(prediction):,} objects outside the {ignored.format} regions"
        return reference, left
    return reference, _without(prediction, ignored, are_classes[1])
