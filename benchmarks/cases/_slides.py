"""Made slides for the pathology benchmarks, and writers of each format as its own program lays it out."""

import gzip
import json
import zipfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import shapely

TILE = 4200
VERTICES = {"eight": 8, "smooth": 32, "precise": 96}
"""Of each kind of outline but "staircase". The precise ones keep all their digits, and the others two decimals."""
_OBJECTS_PER_WRITE = 20_000


def _resampled(outlines: Any, vertices: int) -> Any:
    steps = np.arange(vertices) / vertices
    points = shapely.line_interpolate_point(shapely.get_exterior_ring(outlines)[:, None], steps, normalized=True)
    return shapely.get_coordinates(points).reshape(-1, vertices, 2)


@cache
def tile_pair(data: Path, kind: str, seed: int) -> tuple[Any, Any]:
    """Two arrays of polygons that fit in a square of side TILE.

    "staircase" is two algorithms' outlines of a real tile, along pixel edges. The others are MoNuSeg's nuclei against
    a copy that is moved, scaled and roughened, without the outlines that GEOS finds invalid and so can't intersect.
    """
    if kind == "staircase":
        with gzip.open(data / "sccg/oligoastroIII.2-tile.tsv.gz", "rt") as file:
            rows = [line.split("\t") for line in file]
        sides = (shapely.from_wkt([row[2] for row in rows if row[1] == side]) for side in "12")
        return tuple(shapely.transform(side, lambda points: points - 32769) for side in sides)
    drawn = []
    for place, path in enumerate(sorted(data.glob("monuseg/*.xml.gz"))):
        for region in ElementTree.fromstring(gzip.decompress(path.read_bytes())).iter("Region"):
            points = np.array([[float(vertex.get(axis)) for axis in "XY"] for vertex in region.iter("Vertex")])
            drawn += [shapely.Polygon(points + np.array([0, 1040 * place]))] if len(points) > 3 else []
    random = np.random.default_rng(seed)
    points = _resampled(np.array(drawn), VERTICES[kind])
    points = np.concatenate([points + np.array([1040 * column, 0]) for column in range(4)])
    points = points[points[:, 0, 1] < 4 * 1040 - 20] + 20
    centres = points.mean(axis=1, keepdims=True)
    moved = centres + (points - centres) * random.normal(1, 0.08, (len(points), 1, 1))
    moved += random.normal(0, 1.5, centres.shape) + random.normal(0, min(0.2, 6.4 / VERTICES[kind]), points.shape)
    sides = [shapely.polygons(side if kind == "precise" else side.round(2)) for side in (points, moved)]
    # With some clearance, they stay valid when they are moved, or stored as float32.
    valid = (shapely.is_valid(sides) & (shapely.minimum_clearance(sides) > 0.002)).all(axis=0)
    return sides[0][valid], sides[1][valid]


def slide(data: Path, kind: str, objects: int, seed: int) -> Iterator[Any]:
    """Each side in turn: so many polygons, from copies of a tile that lie side by side."""
    for side in tile_pair(data, kind, seed):
        _, points, (starts, _) = shapely.to_ragged_array(side[:objects])
        copies = (points + TILE * np.array(divmod(place, 24)) for place in range(-(-objects // len(side))))
        copies = (copy if kind == "precise" else copy.round(2) for copy in copies)
        offsets = starts, np.arange(len(starts))
        polygons = [shapely.from_ragged_array(shapely.GeometryType.POLYGON, copy, offsets) for copy in copies]
        yield np.concatenate(polygons)[:objects]


def _coast(random: Any, vertices: int, centre: Any, radius: float) -> Any:
    """A ring that is rough at every scale. It never turns back round its centre, so it is valid."""
    waves = np.arange(1, vertices // 2 + 1)
    spectrum = np.append(0, np.exp(2j * np.pi * random.random(len(waves))) / (waves + 2) ** 1.5)
    bumps = np.fft.irfft(spectrum, vertices)
    turns = np.arange(vertices) * 2 * np.pi / vertices
    radii = radius * (1 + 0.25 * bumps / abs(bumps).max())
    return centre + radii[:, None] * np.column_stack([np.cos(turns), np.sin(turns)])


def tissue(random: Any, vertices: int, holes: int, side: float = 1e5) -> Any:
    """One polygon that fills much of a square. Its holes have half of its vertices."""
    across = int(np.ceil(np.sqrt(holes)))
    spots = (np.column_stack(np.divmod(np.arange(holes), max(across, 1))) + 0.5) * 0.4 * side / max(across, 1)
    inner = [_coast(random, vertices // 2 // holes, 0.3 * side + spot, 0.12 * side / across) for spot in spots]
    return shapely.Polygon(_coast(random, vertices // 2 if holes else vertices, side / 2, 0.4 * side), inner)


def redrawn(random: Any, polygons: Any, distance: float) -> Any:
    """The polygons, moved as one."""
    return shapely.transform(polygons, lambda points: points + random.normal(0, distance, 2))


def piles(random: Any, spots: int, depth: int) -> Any:
    """A detector's candidates before suppression: `depth` outlines of 32 vertices on each spot."""
    centres = np.repeat(np.column_stack(np.divmod(np.arange(spots), 100)) * 30.0, depth, axis=0)
    turns = np.arange(32) * np.pi / 16
    radii = random.normal(9, 1, (len(centres), 1)) * random.normal(1, 0.03, (len(centres), 32))
    rays = radii[..., None] * np.column_stack([np.cos(turns), np.sin(turns)])
    return shapely.polygons((centres + random.normal(0, 2, centres.shape))[:, None] + rays)


def blotches(random: Any, side: int, grain: int) -> Any:
    """A mask of one value, whose pieces are large and ragged, as those of thresholded tissue are."""
    frequencies = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    spectrum = np.fft.rfft2(random.normal(size=(side, side))) / (frequencies + 1 / grain) ** 2
    return np.fft.irfft2(spectrum * (frequencies > 0)) > 0


# Writers


def _text(values: Any) -> Any:
    return pa.array(values).cast(pa.large_string())


def _joined(*parts: Any) -> Any:
    whole = (pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*whole)


def _lines(path: Path, polygons: Any, frame: str, record: str, point: str, marks: tuple[str, str]) -> None:
    """Text from templates, in which @ stands for: the records; a record's number, then its points; a point's x, then y.

    `marks` stand between records and between points. A point's third @, if it has one, is its number.
    """
    with path.open("w") as file:
        file.write(frame.split("@")[0])
        for first in range(0, len(polygons), _OBJECTS_PER_WRITE):
            _, points, (starts, _) = shapely.to_ragged_array(polygons[first : first + _OBJECTS_PER_WRITE])
            values = [*points.T, np.arange(len(points)) - np.repeat(starts[:-1], np.diff(starts))]
            *befores, last = point.split("@")
            texts = _joined(*(part for pair in zip(befores, map(_text, values), strict=False) for part in pair), last)
            rings = pc.binary_join(pa.LargeListArray.from_arrays(starts, texts), pa.scalar(marks[1], texts.type))
            before, between, after = record.split("@")
            records = _joined(before, _text(first + 1 + np.arange(len(rings))), between, rings, after)
            file.write(marks[0] * (first > 0) + marks[0].join(records.to_pylist()))
        file.write(frame.split("@")[1])


def _templated(frame: str, record: str, point: str, marks: tuple[str, str]) -> Callable[[Path, Any], None]:
    return lambda path, polygons: _lines(path, polygons, frame, record, point, marks)


def _geo_table(polygons: Any) -> Any:
    columns = {"geometry": {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": None}}
    geo = json.dumps({"version": "1.0.0", "primary_column": "geometry", "columns": columns})
    return pa.table({"geometry": shapely.to_wkb(polygons)}, metadata={"geo": geo})


def _feather(path: Path, polygons: Any) -> None:
    table = _geo_table(polygons)
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table, 1 << 16)


def _geoarrow(path: Path, polygons: Any) -> None:
    import geopandas

    geopandas.GeoDataFrame(geometry=polygons).to_parquet(path, geometry_encoding="geoarrow")


def _xenium(polygons: Any) -> Any:
    points, owners = shapely.get_coordinates(polygons, return_index=True)
    ids = _joined("aaab", _text(owners), "-1").cast(pa.string())
    return pa.table({"cell_id": ids, "vertex_x": points[:, 0], "vertex_y": points[:, 1], "label_id": owners + 1})


def _cosmx(path: Path, polygons: Any) -> None:
    (x, y), owners = (part.T for part in shapely.get_coordinates(polygons, return_index=True))
    fov, cell = np.divmod(owners, 3000)
    local = {"x_local_px": (x % TILE).astype(int), "y_local_px": (y % TILE).astype(int)}
    table = pa.table({"fov": fov + 1, "cellID": cell + 1, **local, "x_global_px": x, "y_global_px": y})
    pyarrow.csv.write_csv(table, path)


def _merscope(path: Path, polygons: Any, planes: int = 7) -> None:
    shapes = pa.array(shapely.to_wkb(shapely.multipolygons(polygons[:, None])))
    cells, depths = np.divmod(np.arange(planes * len(polygons)), planes)
    table = pa.table({"EntityID": cells + 10**17, "ZIndex": depths, "Geometry": shapes.take(cells)})
    pyarrow.parquet.write_table(table, path)


def _rois(path: Path, polygons: Any) -> None:
    import roifile

    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number, polygon in enumerate(polygons):
            roi = roifile.ImagejRoi.frompoints(shapely.get_coordinates(polygon)[:-1], name=f"{number:06}")
            archive.writestr(f"{roi.name}.roi", roi.tobytes())


_COLLECTION = '{"type": "FeatureCollection", "features": [\n@\n]}\n'
_FEATURE = '{"type": "Feature", "id": "@", "geometry": {"type": "Polygon", "coordinates": [[@]]}, "properties": {%s}}'
_DETECTION = '"objectType": "detection", "classification": {"name": "Tumor"}'
_MEASURED = ", ".join(f'"Nucleus: Hematoxylin OD {number}": {0.1234567 * number}' for number in range(40))

WRITERS: dict[str, Callable[[Path, Any], None]] = {
    "geojson": _templated(_COLLECTION, _FEATURE % _DETECTION, "[@, @]", (",\n", ", ")),
    "qupath.geojson": _templated(
        _COLLECTION,
        _FEATURE % f'{_DETECTION}, "measurements": {{{_MEASURED}}}',
        "\n            [@, @]",
        (",\n", ","),
    ),
    "parquet": lambda path, polygons: pyarrow.parquet.write_table(_geo_table(polygons), path),
    "geoarrow.parquet": _geoarrow,
    "feather": _feather,
    "wkt.csv": _templated("id,geometry\n@\n", '@,"POLYGON ((@))"', "@ @", ("\n", ", ")),
    "xenium.parquet": lambda path, polygons: pyarrow.parquet.write_table(_xenium(polygons), path),
    "xenium.csv": lambda path, polygons: pyarrow.csv.write_csv(_xenium(polygons), path),
    "cosmx.csv": _cosmx,
    "merscope.parquet": _merscope,
    "hovernet.json": _templated(
        '{"mag": 40, "nuc": {@}}',
        '"@": {"bbox": [[0, 0], [9, 9]], "centroid": [4.5, 4.5], "contour": [@], "type_prob": 0.9, "type": 1}',
        "[@, @]",
        (", ", ", "),
    ),
    "quip.csv": _templated("AreaInPixels,PhysicalSize,Polygon\n@\n", "@,0,[@]", "@:@", ("\n", ":")),
    "challenge.json": _templated(
        '{"type": "Multiple polygons", "polygons": [@]}',
        '{"name": "nuclei_tumor", "sub_type": "@", "path_points": [@]}',
        "[@, @, 0.5]",
        (", ", ", "),
    ),
    "dsa.json": _templated(
        '{"name": "nuclei", "elements": [@]}',
        '{"type": "polyline", "id": "@", "closed": true, "points": [@], "lineColor": "rgb(0,255,0)"}',
        "[@, @, 0]",
        (", ", ", "),
    ),
    "aperio.xml": _templated(
        '<Annotations><Annotation Id="1" Name="Tumor"><Regions>\n@\n</Regions></Annotation></Annotations>',
        '<Region Id="@" Type="0" NegativeROA="0"><Attributes/><Vertices>\n@\n</Vertices></Region>',
        '\t<Vertex X="@" Y="@" Z="0"/>',
        ("\n", "\n"),
    ),
    "asap.xml": _templated(
        "<ASAP_Annotations><Annotations>\n@\n</Annotations></ASAP_Annotations>",
        '<Annotation Name="Cell @" Type="Polygon" PartOfGroup="None"><Coordinates>\n@\n</Coordinates></Annotation>',
        '\t<Coordinate X="@" Y="@" Order="@" />',
        ("\n", "\n"),
    ),
    "rois.zip": _rois,
}


def write_mask(path: Path, mask: Any) -> None:
    if path.suffix == ".npy":
        np.save(path, mask)
    elif path.suffix == ".png":
        import PIL.Image

        PIL.Image.fromarray(mask).save(path, compress_level=1)
    elif path.suffix == ".zarr":
        import zarr

        zarr.create_array(path, data=mask, chunks=(512, 512))
    else:
        import tifffile

        layout = {"tile": (256, 256)} if "tiled" in path.name else {"rowsperstrip": 8}
        tifffile.imwrite(path, mask, compression="zlib", compressionargs={"level": 1}, **layout)
