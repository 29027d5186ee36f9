"""The Digital Slide Archive's JSON."""

import json
from itertools import chain
from typing import Any

import numpy as np

from biolanes import InputError
from biolanes.pathology.formats.drawings import FAULTS, Drawing, Points, ellipse, rectangle, source_of
from biolanes.pathology.formats.source import Source


def _points(values: Any) -> Points:
    if set(map(len, values)) == {3}:
        return np.fromiter(chain.from_iterable(values), float, 3 * len(values)).reshape(-1, 3)[:, :2]
    return np.array([(x, y) for x, y, *_ in values], float).reshape(-1, 2)


def _element(element: dict[str, Any]) -> Drawing:
    kind, rings = element["type"], []
    if (
        kind == "polyline"
        and element["points"]
        and (element.get("closed") or element["points"][0] == element["points"][-1])
    ):
        rings = [(_points(element["points"]), False), *((_points(hole), True) for hole in element.get("holes", ()))]
    elif kind == "circle":
        rings = [(ellipse(element["center"][:2], 2 * element["radius"], 2 * element["radius"]), False)]
    elif kind in ("rectangle", "ellipse"):
        sizes = element["width"], element["height"], element.get("rotation", 0)
        rings = [((ellipse if kind == "ellipse" else rectangle)(element["center"][:2], *sizes), False)]
    return Drawing(rings, element.get("id"), element.get("group") or element.get("label", {}).get("value"))


def read(name: str, text: bytes) -> Source:
    drawings: list[Drawing] = []
    count = 0

    def convert(content: dict[str, Any]) -> Any:
        """Each element becomes arrays as soon as it is parsed, since lists of points take ten times the memory."""
        nonlocal count
        if "elements" in content:
            for element in content["elements"]:
                drawing = element if isinstance(element, Drawing) else _element(element)
                drawings.append(drawing._replace(group=drawing.group or content.get("name")))
            return None
        if content.get("type") in ("polyline", "rectangle", "ellipse", "circle", "point"):
            drawing, count = _element(content), count + 1
            return drawing
        return content

    try:
        json.loads(text, object_hook=convert)
    except (RecursionError, *FAULTS) as error:
        broken = isinstance(error, json.JSONDecodeError | RecursionError)
        cause = "the JSON is truncated or malformed" if broken else "a field is missing or is not a number"
        raise InputError(f"{name}: object {count + 1:,}: {cause} ({error})") from error
    return source_of("DSA JSON", drawings)
