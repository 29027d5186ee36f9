"""Rings as shapely's valid polygons and back, for the few objects whose outlines have to be cut or written."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.pathology.geometry.kernels.layout import Rings
from biolanes.pathology.geometry.shapes import simple_rings, split_points, take_rings

# Shapely's type ids. Every type from MULTIPOINT on has parts.
_POLYGON = 3
_MULTIPOINT = 4


def shapely_rings(geometries: NDArray[np.object_]) -> Rings:
    """Extracts the rings of polygons, through any nesting of collections. Points and lines give none."""
    parts = geometries
    owners = None
    while ((types := shapely.get_type_id(parts)) >= _MULTIPOINT).any():
        parts, parents = shapely.get_parts(parts, return_index=True)
        owners = parents if owners is None else owners[parents]
    lengths = shapely.get_num_coordinates(parts)
    if not (is_polygon := (types == _POLYGON) & (lengths > 0)).all():
        parts = parts[is_polygon]
        lengths = lengths[is_polygon]
        owners = np.flatnonzero(is_polygon) if owners is None else owners[is_polygon]
    x, y = split_points(shapely.get_coordinates(parts))
    rings = simple_rings(x, y, ragged.offsets(lengths))
    if (holed := (ring_counts := shapely.get_num_interior_rings(parts) + 1) > 1).any():
        lengths = np.repeat(lengths, ring_counts)
        # Asking for rings makes an object of each, so only the polygons with holes are asked.
        lengths[np.repeat(holed, ring_counts)] = shapely.get_num_coordinates(shapely.get_rings(parts[holed]))
        holes = np.ones(len(lengths), bool)
        part_starts = ragged.offsets(ring_counts)
        holes[part_starts[:-1]] = False
        rings = Rings(rings.x, rings.y, ragged.offsets(lengths), holes, part_starts)
    if owners is None:
        return rings
    return rings._replace(
        object_starts=rings.object_starts[ragged.offsets(np.bincount(owners, minlength=len(geometries)))]
    )


def _winding_numbers(rings: Rings, points: NDArray[np.float64]) -> NDArray[np.int64]:
    """Counts how often closed rings wind round each point."""
    joined = np.ones(len(rings.x), bool)
    joined[rings.ring_starts[1:] - 1] = False
    at = np.flatnonzero(joined)
    x0 = rings.x[at]
    y0 = rings.y[at]
    x1 = rings.x[at + 1]
    y1 = rings.y[at + 1]
    numbers = []
    for x, y in points:
        side = (x1 - x0) * (y - y0) - (x - x0) * (y1 - y0)
        numbers.append(
            np.count_nonzero((y0 <= y) & (y1 > y) & (side > 0)) - np.count_nonzero((y0 > y) & (y1 <= y) & (side < 0))
        )
    return np.array(numbers)


def filled(rings: Rings) -> Any:
    """Returns one object's closed rings as the faces between its edges that it winds round, or else as a point."""
    points = np.column_stack([rings.x, rings.y])
    if len(points) < 4:
        return shapely.points(points[0])
    lines = shapely.linestrings(points, indices=np.repeat(np.arange(len(rings.holes)), np.diff(rings.ring_starts)))
    faces = shapely.get_parts(shapely.polygonize(shapely.get_parts(shapely.union_all(lines))))
    faces = faces[_winding_numbers(rings, shapely.get_coordinates(shapely.point_on_surface(faces))) != 0]
    return shapely.union_all(faces) if len(faces) else shapely.points(points[0])


def valid_polygons(rings: Rings) -> NDArray[np.object_]:
    """Converts what `rings_of` gives. Outlines that cross themselves are filled by non-zero winding."""
    count = len(rings.object_starts) - 1
    short = np.bincount(
        np.repeat(np.arange(count), np.diff(rings.object_starts)), np.diff(rings.ring_starts) < 4, count
    )
    plain = np.flatnonzero((short == 0) & ~rings.holes[rings.object_starts[:-1]])
    polygons = np.full(count, None, object)
    if len(plain):
        some = take_rings(rings, plain)
        part_starts = np.append(np.flatnonzero(~some.holes), len(some.holes))
        offsets = some.ring_starts, part_starts, np.searchsorted(part_starts, some.object_starts)
        points = np.column_stack([some.x, some.y])
        polygons[plain] = shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, points, offsets)
    for number in np.flatnonzero(~shapely.is_valid(polygons)):
        polygons[number] = filled(take_rings(rings, np.array([number])))
    return polygons
