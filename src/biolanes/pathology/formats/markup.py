"""Aperio's and ASAP's XML."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.formats.drawings import FAULTS, Drawing, ellipse, enclosing, in_box, rectangle, source_of
from biolanes.pathology.formats.kernels.markup import take_vertices
from biolanes.pathology.formats.source import Source, padded

DEEPEST = 200
MOST_TAG_BYTES = 1 << 24
MOST_ELEMENTS = 1 << 21
"""In or between objects, apart from plain vertices."""
_FORMATS = {"Annotations": "Aperio XML", "ASAP_Annotations": "ASAP XML"}

Vertices = NDArray[np.float64]
"""(n, 3): x, y and ASAP's order."""


def _without_vertices(chunk: bytes, stretches: list[Vertices]) -> bytes:
    """The XML that is left when its vertices have been added to the stretches."""
    out = np.empty(len(chunk), np.uint8)
    room = len(chunk) // 16 + 2
    vertices = np.empty((room, 3))
    starts = np.empty(room, np.int64)
    counts = np.array([len(stretches), 0])
    take_vertices(1, padded(chunk), out, vertices, starts, counts)
    cuts = starts[: counts[0] + 1].tolist()
    vertices = vertices[: cuts[-1]].copy()
    stretches += [vertices[first:last] for first, last in pairwise(cuts)]
    return out[: counts[1]].tobytes()


def _vertices(parent: Any, stretches: list[Vertices]) -> Vertices:
    def of(point: Any) -> Any:
        if point.tag == "_":
            return stretches[int(point.get("n"))]
        return [[*(float(point.attrib[axis].replace(",", ".")) for axis in "XY"), int(point.get("Order", 0))]]

    parts = [np.asarray(of(point)) for point in (() if parent is None else parent)]
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, 3)), *parts])


def _asap(annotation: Any, vertices: Vertices) -> Drawing:
    points = vertices.take(vertices[:, 2].argsort(kind="stable"), axis=0)[:, :2]
    closed = annotation.get("Type", "Polygon").lower() in ("polygon", "rectangle", "spline") and len(points)
    group = annotation.get("PartOfGroup")
    return Drawing([(points, False)] if closed else [], annotation.get("Name"), None if group == "None" else group)


def _aperio(region: Any, vertices: Vertices) -> Drawing:
    points = vertices[:, :2]
    kind = region.get("Type", "0")
    if kind == "2" and len(points):
        points = in_box(ellipse, points)
    elif kind == "1" and len(points) == 2:
        points = in_box(rectangle, points)
    closed = kind in ("0", "1", "2") and len(points)  # the others are arrows, rulers and counters
    return Drawing([(points, region.get("NegativeROA") == "1")] if closed else [], region.get("Id"), region.get("Text"))


def _aperio_layer(annotation: Any, regions: list[Drawing]) -> list[Drawing]:
    """The layer's regions, with its name as their class. A negative one is a hole in the smallest that encloses it."""
    attribute = annotation.find("Attributes/Attribute")
    named = attribute is not None and attribute.get("Name") not in (None, "Description")
    group = annotation.get("Name") or (attribute.get("Name") if named else None)
    negatives = [region for region in regions if region.rings and region.rings[0][1]]
    kept = [region for region in regions if not (region.rings and region.rings[0][1])]
    shells = [region.rings for region in kept if region.rings and negatives]
    owners = enclosing([rings[0][0] for rings in shells], [negative.rings[0][0] for negative in negatives])
    for negative, outer in zip(negatives, owners, strict=True):
        if outer:
            shells[outer[0]] += negative.rings
        else:
            kept.append(negative._replace(rings=[]))
    return [Drawing(region.rings, region.id, group or region.group) for region in kept]


def _elements(name: str, chunks: Iterator[bytes], stretches: list[Vertices]) -> Iterator[Any]:
    """Each element as it ends."""
    parser: Any = ElementTree.XMLPullParser(["start", "end"])
    depth = silence = held = 0
    for chunk in chunks:
        parser.feed(_without_vertices(chunk, stretches))
        if (silence := silence + len(chunk)) > MOST_TAG_BYTES:
            raise InputError(f"{name}: an XML tag or its text has more than {MOST_TAG_BYTES:,} bytes")
        for event, element in parser.read_events():
            depth = depth + (1 if event == "start" else -1)
            silence = 0
            if event == "end":
                if (held := 0 if element.tag in ("Region", "Annotation") else held + 1) > MOST_ELEMENTS:
                    raise InputError(f"{name}: no object ends in {MOST_ELEMENTS:,} XML elements")
                yield element
            elif depth > DEEPEST:
                raise InputError(f"{name}: the XML is nested too deeply")
            elif depth == 1 and element.tag not in _FORMATS:
                raise InputError(f"{name}: this XML is neither Aperio's nor ASAP's annotations")
    parser.close()


def read(name: str, chunks: Iterator[bytes]) -> Source:
    drawings: list[Drawing] = []
    regions: list[Drawing] = []
    stretches: list[Vertices] = []
    try:
        for element in _elements(name, chunks, stretches):
            if element.tag == "Region":
                regions.append(_aperio(element, _vertices(element.find("Vertices"), stretches)))
                element.clear()
            elif element.tag == "Annotation":
                if (points := element.find("Coordinates")) is None:
                    drawings += _aperio_layer(element, regions)
                else:
                    drawings.append(_asap(element, _vertices(points, stretches)))
                regions = []
                element.clear()
    except InputError:
        raise
    except (ElementTree.ParseError, LookupError, *FAULTS) as error:
        broken = isinstance(error, ElementTree.ParseError)
        cause = "the XML is truncated or malformed" if broken else "a vertex is missing or is not a number"
        raise InputError(f"{name}: object {len(drawings) + len(regions) + 1:,}: {cause} ({error})") from error
    return source_of(_FORMATS[element.tag], drawings)
