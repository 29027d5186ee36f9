"""JSON that is decoded whole: LabelMe's shapes, and GeoJSON that holds points or QuPath's nested objects."""

import base64
import io
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from biolanes import InputError
from biolanes.pathology.formats import json_records
from biolanes.pathology.formats.drawn.annotations import (
    FIELD_ERRORS,
    Annotation,
    Points,
    annotation_source,
    ellipse,
    in_box,
    listed,
    point_annotations,
    rectangle,
)
from biolanes.pathology.formats.source import OutlineSource
from biolanes.pathology.geometry.kernels.layout import Runs
from biolanes.pathology.geometry.masks import trace_rings


@contextmanager
def decoding(name: str, format: str) -> Iterator[None]:
    """Turns the errors of broken JSON, and of fields that are missing or of the wrong type, into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{name}: the JSON is truncated or malformed ({error})") from error
    except FIELD_ERRORS as error:
        raise InputError(f"{name}: a field is missing or is not as {format} has it ({error!r})") from error


def _painted_rings(name: str, png: str, corner: Points) -> list[tuple[Points, bool]]:
    """Traces LabelMe's mask, which is a PNG in base 64 whose first pixel lies at `corner`."""
    from biolanes.pathology.formats.images import read_png

    pixels = read_png(name, io.BytesIO(base64.b64decode(png))).array != 0
    rows, edges = np.nonzero(np.diff(np.pad(pixels, ((0, 0), (1, 1)))))
    runs = Runs(*np.array([rows[::2], edges[::2], edges[1::2], 0 * rows[::2]], np.int32))
    (rings,) = listed(trace_rings(runs, np.array([0, len(runs.rows)])))
    return [(points + corner, hole) for points, hole in rings]


def _labelme_shapes(name: str, shape: dict[str, Any]) -> list[Annotation]:
    kind = shape.get("shape_type") or "polygon"
    points = np.array(shape["points"], float).reshape(-1, 2)
    names = shape.get("group_id"), shape.get("label")
    if kind in ("point", "points"):
        return point_annotations(points, *names)
    if kind == "mask":
        return [Annotation(_painted_rings(name, shape["mask"], points[0].astype(int)), *names)]
    if kind == "rectangle":
        points = in_box(rectangle, points)
    elif kind == "circle":
        width = 2 * math.dist(*points)
        points = ellipse(points[0], width, width)
    return [Annotation([] if kind in ("line", "linestrip") else [(points, False)], *names)]


def read_labelme(name: str, text: bytes) -> OutlineSource:
    """Shapes that share a label and a `group_id` are the parts of one object."""
    objects: dict[Any, Annotation] = {}
    with decoding(name, "LabelMe"):
        shapes = json.loads(text)["shapes"]
        kept = [shape for shape in shapes if shape.get("label") != "__ignore__"]
        parts = (part for shape in kept for part in _labelme_shapes(name, shape))
        regions = (shape for shape in shapes if shape.get("label") == "__ignore__")
        ignored = [part for shape in regions for part in _labelme_shapes(name, shape)]
        for number, part in enumerate(parts):
            whole = objects.setdefault(number if part.id is None else (part.id, part.group), part)
            if whole is not part:
                whole.rings.extend(part.rings)
    source = annotation_source("LabelMe JSON", list(objects.values()))
    return source._replace(ignored=annotation_source("__ignore__", ignored)) if ignored else source


def _features(node: Any) -> Iterator[dict[str, Any]]:
    """Yields the features of a list, a collection or a hierarchy, each parent before its children."""
    if isinstance(node, list):
        for member in node:
            yield from _features(member)
    elif "features" in node:
        yield from _features(node["features"])
    else:
        properties = node.get("properties") or {}
        children = properties.pop("childObjects", None) or node.pop("childObjects", None) or []
        if properties.get("objectType") != "root":
            yield node if "coordinates" not in node else {"geometry": node}
        yield from _features(children)


def _points(feature: dict[str, Any]) -> list[Annotation]:
    geometry = feature["geometry"]
    properties = feature.get("properties") or {}
    group = next(filter(None, map(properties.get, ("classification", "class", "class_name", "cell_type"))), None)
    if isinstance(group, dict):
        group = group.get("name") or ": ".join(group.get("names", ()))
    points = [geometry["coordinates"]] if geometry["type"] == "Point" else geometry["coordinates"]
    return point_annotations(filter(None, points), properties.get("id", feature.get("id")), group)


def read_geojson(name: str, text: bytes, nucleus: bool) -> OutlineSource:
    with decoding(name, "GeoJSON"):
        try:
            content = json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            content = [json.loads(line) for line in text.replace(b"\x1e", b"").splitlines() if line.strip()]
        features = list(_features(content))
        kinds = [(feature.get("geometry") or {}).get("type") for feature in features]
        if set(kinds) & {"Polygon", "MultiPolygon", "GeometryCollection"}:
            return json_records.from_features(features, nucleus)
        groups = (
            _points(feature) if kind in ("Point", "MultiPoint") else [Annotation([], None, None)]
            for feature, kind in zip(features, kinds, strict=True)
        )
        return annotation_source("GeoJSON", [point for group in groups for point in group])
