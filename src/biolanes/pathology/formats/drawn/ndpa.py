"""The annotations of Hamamatsu's NDP.view, whose coordinates are nanometres from the centre of the glass slide."""

import os
from typing import Any
from xml.etree import ElementTree

import numpy as np

from biolanes import InputError
from biolanes.pathology.formats.arrays import decoding
from biolanes.pathology.formats.drawn.annotations import FIELD_ERRORS, Annotation, annotation_source, ellipse
from biolanes.pathology.formats.source import OutlineSource

# NDPI's tags for the centre of the scan
_X_OFFSET = 65422
_Y_OFFSET = 65423
_NANOMETRES_PER_CENTIMETRE = 1e7


def _point(element: Any) -> list[float]:
    return [float(element.findtext(axis)) for axis in "xy"]


def _annotation(state: Any) -> Annotation:
    """Converts one <ndpviewstate>. Rulers, arrows and open lines have no rings."""
    drawing = state.find("annotation")
    kind = "" if drawing is None else drawing.get("type", "").lower()
    points = None
    if kind == "freehand" and drawing.findtext("closed", "1").strip() != "0":
        points = np.array([_point(point) for point in drawing.iterfind("pointlist/point")]).reshape(-1, 2)
    elif kind == "circle":
        width = 2 * float(drawing.findtext("radius"))
        points = ellipse(_point(drawing), width, width)
    elif kind == "pin":
        points = np.array([_point(drawing)])
    return Annotation([] if points is None else [(points, False)], state.get("id"), state.findtext("title"))


def _in_pixels(annotations: list[Annotation], slide: str) -> list[Annotation]:
    import tifffile

    with decoding(slide), tifffile.TiffFile(slide) as tiff:
        page: Any = tiff.pages.first
        scale = np.array(page.resolution) / _NANOMETRES_PER_CENTIMETRE
        centre = np.array([page.tags[tag].value for tag in (_X_OFFSET, _Y_OFFSET)], float)
        middle = np.array([page.imagewidth, page.imagelength]) / 2
    return [
        annotation._replace(rings=[((points - centre) * scale + middle, hole) for points, hole in annotation.rings])
        for annotation in annotations
    ]


def read(name: str, text: bytes) -> OutlineSource:
    """Reads the file in the pixels of the slide that lies beside it, or else in nanometres."""
    annotations: list[Annotation] = []
    try:
        annotations += map(_annotation, ElementTree.fromstring(text).iter("ndpviewstate"))
    except (ElementTree.ParseError, LookupError, *FIELD_ERRORS) as error:
        broken = isinstance(error, ElementTree.ParseError)
        cause = "the XML is truncated or malformed" if broken else "a vertex is missing or is not a number"
        raise InputError(f"{name}: object {len(annotations) + 1:,}: {cause} ({error})") from error
    slide = name.removesuffix(".ndpa").removesuffix(".ndpi") + ".ndpi"
    if os.path.isfile(slide):
        return annotation_source(f"NDPA, in the pixels of {slide}", _in_pixels(annotations, slide))
    warning = f"{name} is in nanometres from the slide's centre. It is converted to pixels if {slide} lies beside it"
    return annotation_source("NDPA, in nanometres", annotations)._replace(warnings=[warning])
