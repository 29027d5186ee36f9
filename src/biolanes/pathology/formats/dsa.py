"""The Digital Slide Archive's JSON."""

import json
from itertools import pairwise
from typing import Any

import numpy as np

from biolanes import InputError
from biolanes.pathology.formats.drawings import FAULTS, Drawing, Points, ellipse, rectangle, source_of
from biolanes.pathology.formats.kernels import dsa as kernels
from biolanes.pathology.formats.kernels import text as tx
from biolanes.pathology.formats.kernels.json_records import STATE_SIZE
from biolanes.pathology.formats.source import Source, blank_rings, padded


def _points(values: Any) -> Points:
    return np.array([(x, y) for x, y, *_ in values], float).reshape(-1, 2)


def _without_points(content: bytes) -> tuple[bytes, list[Points]]:
    """The JSON that is left when its lists of points have been taken out, and those."""
    text = padded(content)
    rings = blank_rings(len(content) // 4, 0)
    state = np.zeros(STATE_SIZE, np.int64)
    kernels.take_points(1, text, rings, state)
    points = np.column_stack([rings.x[: state[tx.VERTICES]], rings.y[: state[tx.VERTICES]]])
    cuts = rings.ring_starts[: state[tx.RINGS] + 1].tolist()
    return text[: len(content)].tobytes(), [points[first:last] for first, last in pairwise(cuts)]


def _element(element: dict[str, Any], taken: list[Points]) -> Drawing:
    kind = element["type"].strip().lower()
    rings = []
    if kind == "polyline":
        points = taken[element[kernels.RING_KEY]] if kernels.RING_KEY in element else _points(element["points"])
        if len(points) and (element.get("closed") or (points[0] == points[-1]).all()):
            rings = [(points, False), *((_points(hole), True) for hole in element.get("holes", ()))]
    elif kind == "circle":
        rings = [(ellipse(element["center"][:2], 2 * element["radius"], 2 * element["radius"]), False)]
    elif kind in ("rectangle", "ellipse"):
        sizes = element["width"], element["height"], element.get("rotation", 0)
        rings = [((ellipse if kind == "ellipse" else rectangle)(element["center"][:2], *sizes), False)]
    return Drawing(rings, element.get("id"), element.get("group") or element.get("label", {}).get("value"))


def read(name: str, text: bytes) -> Source:
    drawings: list[Drawing] = []
    count, (text, taken) = 0, _without_points(text)

    def convert(content: dict[str, Any]) -> Any:
        """Each element is converted as soon as it is parsed, so that a fault is known by its number."""
        nonlocal count
        if "elements" in content:
            for element in content["elements"]:
                drawing = element if isinstance(element, Drawing) else _element(element, taken)
                drawings.append(drawing._replace(group=drawing.group or content.get("name")))
            return None
        if content.get("type") in ("polyline", "rectangle", "ellipse", "circle", "point"):
            drawing = _element(content, taken)
            count = count + 1
            return drawing
        return content

    try:
        json.loads(text, object_hook=convert)
    except (RecursionError, *FAULTS) as error:
        broken = isinstance(error, json.JSONDecodeError | RecursionError)
        cause = "the JSON is truncated or malformed" if broken else "a field is missing or is not a number"
        raise InputError(f"{name}: object {count + 1:,}: {cause} ({error})") from error
    return source_of("DSA JSON", drawings)
