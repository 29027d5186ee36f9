"""What viewers save of hand drawing: Aperio's and ASAP's XML, the Digital Slide Archive's JSON, and ImageJ's ROIs."""

import json
import math
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.formats.source import Source, whole
from biolanes.pathology.shapes import listed_rings

Points = NDArray[np.float64]
"""(n, 2)."""

ELLIPSE_VERTICES = 256
_FAULTS = (ValueError, TypeError, KeyError, IndexError, AttributeError)


class _Drawing(NamedTuple):
    rings: list[tuple[Points, bool]]  # none for a point or a line
    id: Any
    group: Any


def _source(format: str, drawings: list[_Drawing]) -> Source:
    rings = listed_rings(drawing.rings for drawing in drawings)
    return whole(format, rings, [drawing.id for drawing in drawings], [drawing.group for drawing in drawings])


def _placed(unit: Points, centre: Any, width: float, height: float, angle: float = 0.0) -> Points:
    cosine, sine = math.cos(angle), math.sin(angle)
    return (unit * (width / 2, height / 2)) @ np.array([[cosine, sine], [-sine, cosine]]) + centre


def _rectangle(centre: Any, width: float, height: float, angle: float = 0.0) -> Points:
    return _placed(np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]]), centre, width, height, angle)


def _ellipse(centre: Any, width: float, height: float, angle: float = 0.0) -> Points:
    """A polygon with the ellipse's area."""
    step = 2 * math.pi / ELLIPSE_VERTICES
    turns = step * np.arange(ELLIPSE_VERTICES)
    circle = np.column_stack([np.cos(turns), np.sin(turns)]) * math.sqrt(step / math.sin(step))
    return _placed(circle, centre, width, height, angle)


def _between(shape: Any, corners: Points) -> Points:
    """A rectangle or an ellipse in the box of some points."""
    low, high = corners.min(axis=0), corners.max(axis=0)
    return shape((low + high) / 2, *(high - low))


def _encloses(ring: Points, other: Points) -> bool:
    """Whether most of some of the other ring's vertices are inside."""
    if not len(ring) or (other.min(axis=0) > ring.max(axis=0)).any() or (other.max(axis=0) < ring.min(axis=0)).any():
        return False
    x, y = other[:: len(other) // 16 + 1].T[:, :, None]
    (x0, y0), (x1, y1) = ring.T, np.roll(ring, -1, axis=0).T
    crossed = ((y0 > y) != (y1 > y)) & (((x1 - x0) * (y - y0) > (x - x0) * (y1 - y0)) == (y1 > y0))
    return bool((crossed.sum(axis=1) % 2).mean() > 0.5)


# XML


def _vertices(elements: list[Any]) -> Points:
    # Both viewers write a decimal comma where Windows is set to one.
    return np.array([[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in elements]).reshape(
        -1, 2
    )


def _asap(annotation: Any) -> _Drawing:
    points = _vertices(sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0))))
    closed = annotation.get("Type", "Polygon").lower() in ("polygon", "rectangle", "spline") and len(points)
    group = annotation.get("PartOfGroup")
    return _Drawing([(points, False)] if closed else [], annotation.get("Name"), None if group == "None" else group)


def _aperio(region: Any) -> _Drawing:
    points, kind = _vertices(region.findall("Vertices/*")), region.get("Type", "0")
    if kind == "2" and len(points):
        points = _between(_ellipse, points)
    elif kind == "1" and len(points) == 2:
        points = _between(_rectangle, points)
    closed = kind in ("0", "1", "2") and len(points)  # the others are arrows, rulers and counters
    return _Drawing(
        [(points, region.get("NegativeROA") == "1")] if closed else [], region.get("Id"), region.get("Text")
    )


def _aperio_layer(annotation: Any, regions: list[_Drawing]) -> list[_Drawing]:
    """The layer's regions, with its name as their class. A negative one is a hole in the smallest that encloses it."""
    attribute = annotation.find("Attributes/Attribute")
    named = attribute is not None and attribute.get("Name") not in (None, "Description")
    group = annotation.get("Name") or (attribute.get("Name") if named else None)
    negatives = [region for region in regions if region.rings and region.rings[0][1]]
    kept = [region for region in regions if not (region.rings and region.rings[0][1])]
    shells = [region.rings for region in kept if region.rings and negatives]
    shells.sort(key=lambda rings: np.ptp(rings[0][0], axis=0).prod())
    for negative in negatives:
        if owner := next((rings for rings in shells if _encloses(rings[0][0], negative.rings[0][0])), None):
            owner += negative.rings
        else:
            kept.append(negative._replace(rings=[]))
    return [region._replace(group=group or region.group) for region in kept]


def read_xml(name: str, chunks: Iterator[bytes]) -> Source:
    from xml.etree import ElementTree

    parser: Any = ElementTree.XMLPullParser(["end"])
    drawings: list[_Drawing] = []
    regions: list[_Drawing] = []
    element = None
    try:
        for chunk in chunks:
            parser.feed(chunk)
            for _, element in parser.read_events():
                if element.tag == "Region":
                    regions.append(_aperio(element))
                    element.clear()
                elif element.tag == "Annotation":
                    is_asap = element.find("Coordinates") is not None
                    drawings += [_asap(element)] if is_asap else _aperio_layer(element, regions)
                    regions = []
                    element.clear()
        parser.close()
    except InputError:
        raise
    except (ElementTree.ParseError, LookupError, *_FAULTS) as error:
        broken = isinstance(error, ElementTree.ParseError)
        cause = "the XML is truncated or malformed" if broken else "a vertex is missing or is not a number"
        raise InputError(f"{name}: object {len(drawings) + len(regions) + 1:,}: {cause} ({error})") from error
    formats = {"Annotations": "Aperio XML", "ASAP_Annotations": "ASAP XML"}
    if element is None or element.tag not in formats:
        raise InputError(f"{name}: this XML is neither Aperio's nor ASAP's annotations")
    return _source(formats[element.tag], drawings)


# The Digital Slide Archive


def _points(values: Any) -> Points:
    return np.array([point[:2] for point in values], float).reshape(-1, 2)


def _element(element: dict[str, Any]) -> _Drawing:
    kind, rings = element["type"], []
    if (
        kind == "polyline"
        and element["points"]
        and (element.get("closed") or element["points"][0] == element["points"][-1])
    ):
        rings = [(_points(element["points"]), False), *((_points(hole), True) for hole in element.get("holes", ()))]
    elif kind == "circle":
        rings = [(_ellipse(element["center"][:2], 2 * element["radius"], 2 * element["radius"]), False)]
    elif kind in ("rectangle", "ellipse"):
        sizes = element["width"], element["height"], element.get("rotation", 0)
        rings = [((_ellipse if kind == "ellipse" else _rectangle)(element["center"][:2], *sizes), False)]
    return _Drawing(rings, element.get("id"), element.get("group") or element.get("label", {}).get("value"))


def read_dsa(name: str, text: bytes) -> Source:
    drawings: list[_Drawing] = []
    count = 0

    def convert(content: dict[str, Any]) -> Any:
        """Each element becomes arrays as soon as it is parsed, since lists of points take ten times the memory."""
        nonlocal count
        if "elements" in content:
            for element in content["elements"]:
                drawing = element if isinstance(element, _Drawing) else _element(element)
                drawings.append(drawing._replace(group=drawing.group or content.get("name")))
            return None
        if content.get("type") in ("polyline", "rectangle", "ellipse", "circle", "point"):
            drawing, count = _element(content), count + 1
            return drawing
        return content

    try:
        json.loads(text, object_hook=convert)
    except (RecursionError, *_FAULTS) as error:
        broken = isinstance(error, json.JSONDecodeError | RecursionError)
        cause = "the JSON is truncated or malformed" if broken else "a field is missing or is not a number"
        raise InputError(f"{name}: object {count + 1:,}: {cause} ({error})") from error
    return _source("DSA JSON", drawings)


# ImageJ


def _roi_rings(roi: Any) -> list[tuple[Points, bool]]:
    kind = roi.roitype.name
    if roi.composite:  # ImageJ fills these by the even-odd rule
        rings = [np.asarray(ring, float) for ring in roi.coordinates(multi=True)]
        return [(ring, sum(_encloses(other, ring) for other in rings if other is not ring) % 2 == 1) for ring in rings]
    if kind in ("RECT", "OVAL"):
        corners = np.array([[roi.left, roi.top], [roi.right, roi.bottom]], float)
        if roi.subpixelrect:
            corners = np.array([[roi.xd, roi.yd], [roi.xd + roi.widthd, roi.yd + roi.heightd]], float)
        return [(_between(_ellipse if kind == "OVAL" else _rectangle, corners), False)]
    return [(np.asarray(roi.coordinates(), float), False)] if kind in ("POLYGON", "FREEHAND", "TRACED") else []


def read_rois(name: str, file: BinaryIO, zipped: bool) -> Source:
    import zipfile

    from roifile import ImagejRoi

    drawings: list[_Drawing] = []
    member = name
    try:
        archive = zipfile.ZipFile(file) if zipped else None
        members = archive.namelist() if archive else [name]
        rois = [m for m in members if not archive or (m.lower().endswith(".roi") and not m.startswith("__MACOSX"))]
        for member in rois:
            roi = ImagejRoi.frombytes(archive.read(member) if archive else file.read())
            drawings.append(_Drawing(_roi_rings(roi), roi.name or member[:-4], roi.group or None))
    except MemoryError:
        raise
    except Exception as error:  # zipfile, its decompressors and roifile have no class of errors in common
        place = "" if member == name else f" object {len(drawings) + 1:,} ({member}):"
        raise InputError(f"{name}:{place} it is truncated or corrupt ({error})") from error
    if members and not rois:
        raise InputError(f"{name}: this archive holds no ImageJ ROIs. If it holds a segmentation, unpack it first")
    return _source("ImageJ ROIs", drawings)
