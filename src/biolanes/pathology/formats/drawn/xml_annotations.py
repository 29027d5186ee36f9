"""The XML annotations of Aperio ImageScope, of HALO and of ASAP."""

from array import array
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.formats.drawn.annotations import (
    FIELD_ERRORS,
    Annotation,
    annotation_source,
    ellipse,
    in_box,
    point_annotations,
    rectangle,
)
from biolanes.pathology.formats.drawn.exclusions import excluded_groups, without_exclusions, without_negatives
from biolanes.pathology.formats.source import OutlineSource
from biolanes.pathology.geometry.shapes import OutlineError

DEEPEST = 200
MOST_TAG_BYTES = 1 << 24
MOST_ELEMENTS = 1 << 21
"""The most elements, other than vertices, that may lie in one object or between two."""
_FORMATS = {"Annotations": "Aperio XML", "ASAP_Annotations": "ASAP XML"}
_HALO_TYPES = {"polygon": "0", "rectangle": "1", "ellipse": "2", "pin": "pin"}
_VERTEX_LISTS = ("Vertices", "Coordinates")

Vertices = NDArray[np.float64]
"""An (n, 3) array of x, y and ASAP's `Order`."""


def _asap(element: Any, vertices: Vertices) -> list[Annotation]:
    """Converts ASAP's <Annotation>. Its vertices are joined by their `Order`, whatever their order in the file."""
    points = vertices.take(vertices[:, 2].argsort(kind="stable"), axis=0)[:, :2]
    closed = element.get("Type", "Polygon").lower() in ("polygon", "rectangle", "spline") and len(points)
    group = element.get("PartOfGroup")
    names = element.get("Name"), None if group == "None" else group
    if element.get("Type", "").lower() in ("dot", "pointset"):
        return point_annotations(points, *names)
    return [Annotation([(points, False)] if closed else [], *names)]


def _aperio(region: Any, vertices: Vertices) -> Annotation:
    """Converts Aperio's <Region>, whose `Type` is 0 for a polygon, 1 for a rectangle and 2 for an ellipse.

    HALO's is the same, with a word for its `Type`.
    """
    points = vertices[:, :2]
    kind = region.get("Type", "0")
    kind = _HALO_TYPES.get(kind.lower(), kind)
    if kind == "2" and len(points):
        points = in_box(ellipse, points)
    elif kind == "1" and len(points) == 2:
        points = in_box(rectangle, points)
    closed = kind in ("0", "1", "2", "pin") and len(points)  # the others are arrows, rulers and counters
    if closed and kind == "0" and region.get("HasEndcaps") == "1":  # HALO's open line
        closed = bool((points[0] == points[-1]).all())
    return Annotation([(points, False)] if closed else [], region.get("Id"), region.get("Text"))


def _aperio_layer(layer: Any, regions: list[Annotation], negatives: list[Annotation]) -> list[Annotation]:
    """Cuts a layer's negative regions out of the others, and gives those the layer's name as their class."""
    attribute = layer.find("Attributes/Attribute")
    named = attribute is not None and attribute.get("Name") not in (None, "Description")
    group = layer.get("Name") or (attribute.get("Name") if named else None)
    kept = without_negatives(regions, negatives) if negatives else regions
    return [Annotation(region.rings, region.id, group or region.group) for region in kept]


def _events(name: str, chunks: Iterator[bytes]) -> Iterator[tuple[str, Any]]:
    """Yields the start and the end of each element."""
    parser: Any = ElementTree.XMLPullParser(["start", "end"])
    bytes_since_event = 0
    for chunk in chunks:
        parser.feed(chunk)
        bytes_since_event += len(chunk)
        if bytes_since_event > MOST_TAG_BYTES:
            raise InputError(f"{name}: an XML tag or its text has more than {MOST_TAG_BYTES:,} bytes")
        for event in parser.read_events():
            bytes_since_event = 0
            yield event
    parser.close()


def _elements(name: str, chunks: Iterator[bytes]) -> Iterator[tuple[Any, Vertices]]:
    """Yields each region and annotation as it ends, with the vertices that it holds, and last the root element.

    A vertex's element is dropped once it is read, because it takes far more memory than its numbers do.
    """
    ancestors: list[Any] = []
    values = array("d")
    held = 0
    for event, element in _events(name, chunks):
        if event == "start":
            if not ancestors and element.tag not in _FORMATS:
                raise InputError(f"{name}: this XML is neither Aperio's, HALO's, ASAP's nor NDP.view's annotations")
            ancestors.append(element)
            if len(ancestors) > DEEPEST:
                raise InputError(f"{name}: the XML is nested too deeply")
            continue
        ancestors.pop()
        if ancestors and ancestors[-1].tag in _VERTEX_LISTS:
            # Both viewers write a decimal comma where Windows is set to use one.
            values.append(float(element.attrib["X"].replace(",", ".")))
            values.append(float(element.attrib["Y"].replace(",", ".")))
            values.append(float(element.get("Order", 0)))
            del ancestors[-1][:]
        elif element.tag in ("Region", "Annotation"):
            yield element, np.array(values).reshape(-1, 3)
            values = array("d")
            held = 0
        else:
            held += 1
            if held > MOST_ELEMENTS:
                raise InputError(f"{name}: no object ends in {MOST_ELEMENTS:,} XML elements")
            if not ancestors:
                yield element, np.empty((0, 3))


def read(name: str, chunks: Iterator[bytes], exclusions: str | None) -> OutlineSource:
    """Reads the format that the root element names."""
    is_halo = False
    annotations: list[Annotation] = []
    regions: list[Annotation] = []
    negatives: list[Annotation] = []
    try:
        for element, vertices in _elements(name, chunks):
            if element.tag == "Region":
                region = _aperio(element, vertices)
                (negatives if region.rings and element.get("NegativeROA") == "1" else regions).append(region)
                is_halo |= element.get("Type", "0").isalpha()
                element.clear()
            elif element.tag == "Annotation":
                if element.find("Coordinates") is None:
                    annotations += _aperio_layer(element, regions, negatives)
                else:
                    annotations += _asap(element, vertices)
                regions = []
                negatives = []
                element.clear()
        format = "HALO XML" if is_halo else _FORMATS[element.tag]
        if groups := excluded_groups(annotations, exclusions, format == "ASAP XML"):
            format += f", with {' and '.join(sorted(groups))} cut out"
            annotations = without_exclusions(annotations, groups)
    except InputError:
        raise
    except OutlineError as fault:
        raise InputError(f"{name}: its exclusions can't be cut out, because of an outline: {fault}") from None
    except (ElementTree.ParseError, LookupError, *FIELD_ERRORS) as error:
        broken = isinstance(error, ElementTree.ParseError)
        cause = "the XML is truncated or malformed" if broken else "a vertex is missing or is not a number"
        number = len(annotations) + len(regions) + len(negatives) + 1
        raise InputError(f"{name}: object {number:,}: {cause} ({error})") from error
    return annotation_source(format, annotations)
