"""Shapely's geometries, GeoDataFrames and arrays of vertices."""

import sys
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, ragged
from biolanes.pathology.formats.source import Batch, OutlineSource, listed_source
from biolanes.pathology.geometry.kernels.layout import Rings
from biolanes.pathology.geometry.segmentation import Field
from biolanes.pathology.geometry.shapes import simple_rings

OBJECTS_PER_BATCH = 1 << 11

_POINT = 0  # among shapely's type ids


def geometries_of(name: str, source: Any) -> NDArray[np.object_] | None:
    """Returns the source as an array of shapely geometries, or None if it holds something else."""
    shapely = sys.modules.get("shapely")
    if isinstance(source, list | tuple) and not source:
        return np.empty(0, object)
    if shapely is None:
        return None
    source = getattr(source, "geometry", source)
    if isinstance(source, list | tuple):
        if not all(value is None or isinstance(value, shapely.Geometry) for value in source):
            return None
    elif not isinstance(source, shapely.Geometry) and getattr(getattr(source, "dtype", None), "kind", "") != "O":
        return None
    array = np.asarray(source, object)
    if not (valid := np.asarray(shapely.is_valid_input(array))).all():
        raise InputError(f"{name}: object {valid.argmin() + 1:,} is not a shapely geometry")
    return array


def from_shapely(source: Any, geometries: NDArray[np.object_]) -> OutlineSource:
    """Makes a source of geometries.

    A GeoDataFrame's columns give ids, classes and QuPath's object types. Its index stands in for a column of ids.
    """
    import shapely

    from biolanes.pathology.geometry.polygons import shapely_rings

    flags = ids = classes = None
    if hasattr(source, "to_numpy") and hasattr(source, "index"):
        ids = source.index
    if hasattr(source, "columns"):
        from biolanes.pathology.formats import columns

        named = (
            columns.find(source.columns, wanted) for wanted in (columns.IDS, columns.CLASSES, columns.OBJECT_TYPES)
        )
        own_ids, classes, kinds = (None if name is None else source[name].copy() for name in named)
        ids = ids if own_ids is None else own_ids
        flags = (
            None
            if kinds is None
            else np.array([columns.OBJECT_TYPE_FLAGS.get(str(k).lower(), 0) for k in kinds], np.uint8)
        )

    are_points = source is not None and bool((shapely.get_type_id(geometries) == _POINT).all())

    def rings_of(some: NDArray[np.object_]) -> Rings:
        if not are_points:
            return shapely_rings(some)
        x, y = shapely.get_coordinates(some).T
        return simple_rings(x, y, ragged.offsets(shapely.get_num_coordinates(some)))

    def batch(first: int) -> Batch:
        block = np.s_[first : first + OBJECTS_PER_BATCH]
        fraction = min((first + OBJECTS_PER_BATCH) / len(geometries), 1)
        return Batch(rings_of(geometries[block]), None, None if flags is None else flags[block], fraction)

    def names(_: list[Any], field: Field) -> Any:
        if field == "ids":
            return None if ids is None else ids.tolist()
        return None if classes is None else map(columns.class_name, classes.astype(object).where(classes.notna(), None))

    return OutlineSource(
        "shapely", [partial(batch, first) for first in range(0, len(geometries), OBJECTS_PER_BATCH)], names
    )


def from_vertices(name: str, outlines: Any) -> OutlineSource:
    """Makes a source of a list that has an (n, 2) array of x and y for each object."""
    rings = []
    for number, outline in enumerate(outlines, 1):
        try:
            points = np.asarray(outline, float)
        except (TypeError, ValueError):
            points = np.empty(0)
        if points.ndim != 2 or points.shape[1] != 2:
            raise InputError(f"{name}: object {number:,} is neither a shapely geometry nor an (n, 2) array of vertices")
        rings.append([(points, False)])
    return listed_source("arrays of vertices", rings, None, None)
