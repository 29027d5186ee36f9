"""OME-Zarr's labels and SpatialData's labels and shapes, with the transforms that place them."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.choices import Choices
from biolanes.pathology.formats import arrays
from biolanes.pathology.formats.source import OutlineSource, Source
from biolanes.pathology.geometry.transforms import Transform

SHAPES_FILE = "shapes.parquet"

_MICROMETRES = {"nanometer": 1e-3, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}
_SPACE = ("x", "y", "z")


def _axis_names(axes: Any) -> list[str]:
    return [(axis if isinstance(axis, str) else axis["name"]).lower() for axis in axes]


def _matrix(name: str, step: dict[str, Any], axes: list[str]) -> NDArray[np.float64]:
    """Converts one of NGFF's transforms to a homogeneous matrix over x, y and z."""
    inputs, outputs = (
        _axis_names(system["axes"]) if isinstance(system := step.get(end), dict) and "axes" in system else axes
        for end in ("input", "output")
    )
    kind = step["type"]
    if kind == "sequence":
        return _product(name, step["transformations"], inputs)
    if kind == "affine":
        given = np.array(step["affine"], float)[: len(outputs)]
    elif kind in ("identity", "scale", "translation"):
        outputs = inputs
        given = np.column_stack(
            [np.diag(step.get("scale", [1] * len(inputs))), step.get("translation", [0] * len(inputs))]
        )
    else:
        raise InputError(f"{name}: it is placed by a transform of the type {kind}, which is not supported")
    places = [*_SPACE, "offset"]
    matrix = np.eye(4)
    for output, row in zip(outputs, given, strict=True):
        for source, value in zip([*inputs, "offset"], row, strict=True):
            if output in _SPACE and source in places:
                matrix[places.index(output), places.index(source)] = value
    return matrix


def _product(name: str, steps: list[dict[str, Any]], axes: list[str]) -> NDArray[np.float64]:
    matrix = np.eye(4)
    for step in steps:
        matrix = _matrix(name, step, axes) @ matrix
    return matrix


def _to_one_system(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """OME's transforms follow one another, but each of SpatialData's leads to a coordinate system of its own."""
    systems = {step["output"].get("name"): step for step in steps if isinstance(step.get("output"), dict)}
    return [systems.get("global") or systems[min(systems)]] if systems else steps


def _in_plane(name: str, matrix: NDArray[np.float64]) -> Transform:
    placement = Transform.of_matrix(matrix[:2, [0, 1, 3]])
    if not np.isfinite(matrix).all() or not np.linalg.det(placement.matrix):
        raise InputError(f"{name}: its coordinate transform has no inverse")
    return placement


def _labels(name: str, group: Any, scales: dict[str, Any]) -> arrays.StoredArray:
    """Opens the full resolution of a pyramid."""
    dataset = scales["datasets"][0]
    array = group[dataset["path"]]
    axes = _axis_names(scales.get("axes") or "tczyx"[-array.ndim :])
    declared = "".join(axis.upper() if len(axis) == 1 else "Q" for axis in axes).replace("C", "S")
    stored = arrays.StoredArray("Zarr", array, array.chunks, declared)
    steps = dataset.get("coordinateTransformations", []) + _to_one_system(scales.get("coordinateTransformations", []))
    if not steps:
        return stored
    units = {axis["name"].lower(): axis.get("unit") for axis in scales.get("axes", ()) if isinstance(axis, dict)}
    matrix = np.diag([*(_MICROMETRES.get(str(units.get(axis)), 1) for axis in _SPACE), 1]) @ _product(name, steps, axes)
    x, y, z = np.linalg.norm(matrix[:3, :3], axis=0).tolist()
    return stored._replace(spacing=(z, y, x), placement=_in_plane(name, matrix))


def _shapes(name: str, path: str, attributes: Any, choices: Choices) -> OutlineSource:
    """Reads SpatialData's polygons, or its circles, which are points with a radius."""
    import pyarrow.parquet

    from biolanes.pathology.formats import arrow_files, columns
    from biolanes.pathology.formats.drawn.annotations import Annotation, annotation_source, ellipse

    source = arrow_files.read(path, path, True, choices.z_plane)
    if "radius" in pyarrow.parquet.read_schema(path).names:
        import shapely

        table = pyarrow.parquet.ParquetFile(path).read(use_threads=False)
        centres = shapely.get_coordinates(shapely.centroid(shapely.from_wkb(table["geometry"].to_pylist())))
        circles = zip(centres, 2 * columns.numbers(table["radius"]), strict=True)
        drawn = [Annotation([(ellipse(centre, width, width), False)], None, None) for centre, width in circles]
        source = annotation_source("", drawn)._replace(names=source.names)
    steps = _to_one_system(attributes.get("coordinateTransformations", []))
    placement = _in_plane(name, _product(name, steps, attributes.get("axes", ["x", "y"])))
    return source._replace(format="SpatialData shapes", placement=placement)


def read(name: str, choices: Choices) -> Source:
    """Reads the one segmentation that a store, or a group inside one, holds."""
    import zarr

    with arrays.decoding(name):
        node: Any = zarr.open(store=zarr.storage.LocalStore(name, read_only=True), mode="r")
        if isinstance(node, zarr.Group):
            node = next((node[kind] for kind in ("labels", "shapes") if kind in node), node)
        while isinstance(node, zarr.Group):
            attributes: Any = node.attrs.get("ome", node.attrs)
            if "multiscales" in attributes:
                return arrays.source_of(name, _labels(name, node, attributes["multiscales"][0]), choices)
            if os.path.isfile(path := os.path.join(name, node.path, SHAPES_FILE)):
                return _shapes(name, path, attributes, choices)
            if len(members := attributes.get("labels") or sorted(node)) != 1:
                inside = ", ".join(f"{node.path}/{member}".lstrip("/") for member in members) or "nothing"
                raise InputError(f"{name}: name the folder of one segmentation inside it. It holds {inside}")
            node = node[members[0]]
    return arrays.source_of(name, arrays.StoredArray("Zarr", node, node.chunks), choices)
