"""What the formats of hand-drawn annotations share: rectangles and ellipses as polygons, and the nesting of rings."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.formats.source import OutlineSource, listed_source
from biolanes.pathology.geometry.kernels.layout import Rings

Points = NDArray[np.float64]
"""(n, 2)."""

ELLIPSE_VERTICES = 256
FIELD_ERRORS = (OverflowError, ValueError, TypeError, KeyError, IndexError, AttributeError)
"""What Python raises for a field that is missing or has the wrong type."""


class Annotation(NamedTuple):
    """One drawn object, with its id and its class."""

    rings: list[tuple[Points, bool]]  # each with whether it is a hole; a line has none, and a point has one vertex
    id: Any
    group: Any
    plane: int = -1


def annotation_source(format: str, annotations: list[Annotation]) -> OutlineSource:
    rings, ids, groups, planes = zip(*annotations, strict=True) if annotations else ((), (), (), ())
    return listed_source(format, rings, ids, groups, planes if max(planes, default=-1) >= 0 else ())


def point_annotations(points: Any, id: Any, group: Any, plane: int = -1) -> list[Annotation]:
    """Makes an object of each point."""
    return [Annotation([(np.array([point[:2]], float), False)], id, group, plane) for point in points]


def listed(rings: Rings) -> list[list[tuple[Points, bool]]]:
    """Returns each object's rings in the form that an `Annotation` has."""
    arrays = np.split(np.column_stack([rings.x, rings.y]), rings.ring_starts[1:-1])
    flat = list(zip(arrays, rings.holes.tolist(), strict=False))
    return [flat[first:last] for first, last in pairwise(rings.object_starts.tolist())]


def _placed(unit_shape: Points, centre: Any, width: float, height: float, angle: float = 0.0) -> Points:
    """Scales, rotates and moves a shape that spans -1 to 1. The angle is in radians."""
    cosine = math.cos(angle)
    sine = math.sin(angle)
    return (unit_shape * (width / 2, height / 2)) @ np.array([[cosine, sine], [-sine, cosine]]) + centre


def rectangle(centre: Any, width: float, height: float, angle: float = 0.0) -> Points:
    return _placed(np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]]), centre, width, height, angle)


def ellipse(centre: Any, width: float, height: float, angle: float = 0.0) -> Points:
    """Approximates an ellipse by a polygon of the same area."""
    step = 2 * math.pi / ELLIPSE_VERTICES
    turns = step * np.arange(ELLIPSE_VERTICES)
    circle = np.column_stack([np.cos(turns), np.sin(turns)]) * math.sqrt(step / math.sin(step))
    return _placed(circle, centre, width, height, angle)


def in_box(shape: Any, corners: Points) -> Points:
    """Fits `rectangle` or `ellipse` to the bounding box of some points."""
    low = corners.min(axis=0)
    high = corners.max(axis=0)
    return shape((low + high) / 2, *(high - low))


def _encloses(ring: Points, other: Points) -> bool:
    """Whether the ring holds most of a sample of the other ring's vertices, by the even-odd rule."""
    x, y = other[:: len(other) // 16 + 1].T[:, :, None]
    ends = np.roll(ring, -1, axis=0)
    spanning = (np.minimum(ring[:, 1], ends[:, 1]) <= y.max()) & (np.maximum(ring[:, 1], ends[:, 1]) > y.min())
    x0, y0 = ring[spanning].T
    x1, y1 = ends[spanning].T
    crossed = ((y0 > y) != (y1 > y)) & (((x1 - x0) * (y - y0) > (x - x0) * (y1 - y0)) == (y1 > y0))
    return bool((crossed.sum(axis=1) % 2).mean() > 0.5)


def enclosing(rings: list[Points], others: list[Points]) -> list[list[int]]:
    """Lists, for each of the others, the indices of the rings that enclose it, from the smallest box up."""
    lows, highs = (np.array([end(ring, axis=0) for ring in rings]).reshape(-1, 2) for end in (np.min, np.max))
    order = np.argsort((highs - lows).prod(axis=1), kind="stable")
    left, top = lows[order].T.copy()
    right, bottom = highs[order].T.copy()
    found = []
    for other in others:
        low = other.min(axis=0)
        high = other.max(axis=0)
        near = order[(left <= high[0]) & (right >= low[0]) & (top <= high[1]) & (bottom >= low[1])].tolist()
        found.append([at for at in near if rings[at] is not other and _encloses(rings[at], other)])
    return found
