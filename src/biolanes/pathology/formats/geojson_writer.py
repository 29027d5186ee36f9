"""GeoJSON for QuPath, which opens only polygons that are valid by the simple features standard."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from biolanes import flow
from biolanes.pathology.geometry.kernels.layout import Rings
from biolanes.pathology.geometry.polygons import filled
from biolanes.pathology.geometry.segmentation import UNCLASSIFIED, Segmentation
from biolanes.pathology.geometry.shapes import rings_of, take_rings, take_shapes
from biolanes.pathology.scores.agreement import Agreement

COLOURS = {"matched": [0, 158, 115], "missed": [0, 114, 178], "extra": [213, 94, 0]}

_OBJECTS_PER_STEP = 1 << 12


class Layer(NamedTuple):
    """Objects to write, with a class and some measurements for each, and metadata that all share."""

    objects: Segmentation
    classes: NDArray[np.object_]
    measurements: dict[str, NDArray[Any]]
    metadata: dict[str, str]


def _joined(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*parts, "")


def _text(numbers: NDArray[Any]) -> Any:
    return pa.array(numbers).cast(pa.string())


def _geometries(rings: Rings) -> Any:
    """Returns each object's GeoJSON geometry. Most are one valid ring, and those are formatted all at once."""
    starts = rings.ring_starts[rings.object_starts]
    simple = (np.diff(rings.object_starts) == 1) & (np.diff(starts) >= 4)
    simple_rings = take_rings(rings, np.flatnonzero(simple))
    offsets = simple_rings.ring_starts, simple_rings.object_starts
    simple[simple] = shapely.is_valid(
        shapely.from_ragged_array(
            shapely.GeometryType.POLYGON, np.column_stack([simple_rings.x, simple_rings.y]), offsets
        )
    )
    points = pa.LargeListArray.from_arrays(starts, _joined("[", _text(rings.x), ",", _text(rings.y), "]"))
    texts = _joined('{"type":"Polygon","coordinates":[[', pc.binary_join(points, ","), "]]}")
    others = [shapely.to_geojson(filled(take_rings(rings, np.array([number])))) for number in np.flatnonzero(~simple)]
    return pc.replace_with_mask(texts, ~simple, pa.array(others, pa.string()))


@cache
def _classification(name: str) -> str:
    colour = {"color": COLOURS[name]} if name in COLOURS else {}
    return "" if name == UNCLASSIFIED else f',"classification":{json.dumps({"name": name, **colour})}'


def _features(layer: Layer, ids: NDArray[Any], first: int) -> bytes:
    """Formats a block of a layer's objects, each after a comma."""
    block = np.s_[first : first + _OBJECTS_PER_STEP]
    parts = [
        ',\n{"type":"Feature","geometry":',
        _geometries(rings_of(take_shapes(layer.objects.shapes, block))),
        ',"properties":{"objectType":"detection","name":',
        pa.array([json.dumps(str(name)) for name in ids[block].tolist()]),
        pa.array(list(map(_classification, layer.classes[block]))),
        f',"metadata":{json.dumps(layer.metadata)},"measurements":{{',
    ]
    for number, (name, values) in enumerate(layer.measurements.items()):
        parts += [f"{',' if number else ''}{json.dumps(name)}:", _text(values[block])]
    return "".join(_joined(*parts, "}}}").to_pylist()).encode()


def write_layers(stream: BinaryIO, layers: Iterable[Layer]) -> None:
    """Writes the layers as one FeatureCollection."""
    stream.write(b'{"type":"FeatureCollection","features":[')
    steps = (
        (layer, layer.objects.ids, first)
        for layer in layers
        for first in range(0, len(layer.objects), _OBJECTS_PER_STEP)
    )
    for number, text in enumerate(flow.map(lambda step: _features(*step), steps, name="write GeoJSON")):
        stream.write(text if number else text[1:])
    stream.write(b"\n]}\n")


def write_verdicts(stream: BinaryIO, agreement: Agreement) -> None:
    """Writes the matched, missed and extra objects. A match is drawn with the prediction's outline."""
    matches = agreement.matches
    missed, extra = (np.flatnonzero(agreement.absent_from(matches, side)) for side in (0, 1))

    def layer(verdict: str, objects: Segmentation, chosen: NDArray[Any], **measurements: NDArray[Any]) -> Layer:
        return Layer(
            objects.take(chosen), np.full(len(chosen), verdict, object), measurements, {"source": objects.name}
        )

    matched = layer("matched", agreement.prediction, agreement.pairs[matches, 1], IoU=agreement.ious[matches])
    write_layers(
        stream, [matched, layer("missed", agreement.reference, missed), layer("extra", agreement.prediction, extra)]
    )
