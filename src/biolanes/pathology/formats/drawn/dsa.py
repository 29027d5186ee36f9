"""The JSON annotations of the Digital Slide Archive (DSA)."""

import json
from typing import Any

import numpy as np

from biolanes import InputError
from biolanes.pathology.formats.drawn.annotations import (
    FIELD_ERRORS,
    Annotation,
    Points,
    annotation_source,
    ellipse,
    rectangle,
)
from biolanes.pathology.formats.source import OutlineSource


def _points(values: Any) -> Points:
    return np.array([(x, y) for x, y, *_ in values], float).reshape(-1, 2)


def _element(element: dict[str, Any]) -> Annotation:
    """Converts one element. An open polyline has no rings."""
    kind = element["type"].strip().lower()
    rings = []
    if kind == "polyline":
        points = _points(element["points"])
        if len(points) and (element.get("closed") or (points[0] == points[-1]).all()):
            rings = [(points, False), *((_points(hole), True) for hole in element.get("holes", ()))]
    elif kind == "point":
        rings = [(_points([element["center"]]), False)]
    elif kind == "circle":
        rings = [(ellipse(element["center"][:2], 2 * element["radius"], 2 * element["radius"]), False)]
    elif kind in ("rectangle", "ellipse"):
        sizes = element["width"], element["height"], element.get("rotation", 0)
        rings = [((ellipse if kind == "ellipse" else rectangle)(element["center"][:2], *sizes), False)]
    return Annotation(rings, element.get("id"), element.get("group") or element.get("label", {}).get("value"))


def read(name: str, text: bytes) -> OutlineSource:
    annotations: list[Annotation] = []
    count = 0

    def convert(content: dict[str, Any]) -> Any:
        """Converts each element as soon as it is parsed, so that an error can name the element's number."""
        nonlocal count
        if "elements" in content:
            for element in content["elements"]:
                annotation = element if isinstance(element, Annotation) else _element(element)
                annotations.append(annotation._replace(group=annotation.group or content.get("name")))
            return None
        if content.get("type") in ("polyline", "rectangle", "ellipse", "circle", "point"):
            annotation = _element(content)
            count += 1
            return annotation
        return content

    try:
        json.loads(text, object_hook=convert)
    except (RecursionError, *FIELD_ERRORS) as error:
        broken = isinstance(error, json.JSONDecodeError | RecursionError)
        cause = "the JSON is truncated or malformed" if broken else "a field is missing or is not a number"
        raise InputError(f"{name}: object {count + 1:,}: {cause} ({error})") from error
    return annotation_source("DSA JSON", annotations)
