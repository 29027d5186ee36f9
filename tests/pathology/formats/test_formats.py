import gzip
import json

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import roifile
import shapely

from biolanes import InputError, InputWarning, pathology
from biolanes.pathology.formats import json_records, parquet_pages, text_tables
from biolanes.pathology.geometry import shapes
from tests.pathology.outlines import feature, nuclei, write_geojson

CELLS = nuclei(np.random.default_rng(0), 12, 400)
HOLED = shapely.box(500, 0, 520, 20) - shapely.box(505, 5, 510, 10)
MIXED = np.append(
    CELLS, [HOLED, shapely.MultiPolygon([shapely.box(-9, -9, -5, -5), shapely.transform(HOLED, lambda p: p + 50)])]
)
NAMES = [f'{"ab"[number % 2]} "é" {{[\\' for number in range(len(MIXED))]
FRAME = geopandas.GeoDataFrame({"id": np.arange(len(MIXED)) * 7, "class": NAMES}, geometry=MIXED)
RINGS = [shapely.get_coordinates(cell).tolist() for cell in CELLS]


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "file"

    return write


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("biolanes.pathology.formats.opening.HEAD_BYTES", 2000)
    monkeypatch.setattr(json_records, "BLOCK_BYTES", 700)
    monkeypatch.setattr(text_tables, "BLOCK_BYTES", 700)


def same(source, expected=MIXED, tolerance=1e-12, **choices):
    found = pathology.read(source, **choices)
    assert found.areas == pytest.approx(shapely.area(expected), rel=tolerance)
    assert pathology.intersection_area(found, expected) == pytest.approx(found.areas, rel=tolerance)
    return found


def labelled(source):
    found = same(source)
    assert list(map(int, found.ids)) == FRAME["id"].tolist()
    assert found.classes.tolist() == NAMES


FEATURES = [
    feature(shape, classification={"name": name}) | {"id": 7 * at}
    for at, (shape, name) in enumerate(zip(MIXED, NAMES, strict=True))
]
COLLECTION = {"crs": {"type": "name"}, "type": "FeatureCollection", "features": FEATURES, "bbox": [0, 0, 1, 1]}
GEOJSON = {
    "collection": json.dumps(COLLECTION),
    "pretty": "\ufeff" + json.dumps(COLLECTION, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
    "sorted keys": json.dumps(COLLECTION, sort_keys=True, separators=(" , ", " : ")),
    "list": json.dumps(FEATURES, separators=(",", ":")),
    "lines": "\n".join(map(json.dumps, FEATURES)),
    "sequence": "".join(f"\x1e{json.dumps(item)}\n" for item in FEATURES),
    "geopandas": FRAME.to_json(),
    "compressed": gzip.compress(json.dumps(COLLECTION).encode()),
}


@pytest.mark.parametrize("kind", GEOJSON)
def test_geojson(file, kind):
    labelled(file(GEOJSON[kind]))


def test_bare_geometries_and_collections(file):
    same(file(shapely.to_geojson(MIXED[-1])), MIXED[-1:])
    same(file(shapely.to_geojson(shapely.GeometryCollection(list(shapely.force_3d(MIXED))))))
    collection = shapely.GeometryCollection([HOLED, shapely.LineString([(0, 0), (5, 5), (9, 0)]), CELLS[0]])
    same(
        file(json.dumps(feature(collection) | {"properties": {"geometry": {"coordinates": [[[0, 0]]]}}})),
        [HOLED | CELLS[0]],
    )
    assert (
        len(pathology.read(file('{"type": "FeatureCollection", "features": []}')))
        == len(pathology.read(file("[]")))
        == 0
    )


def test_numbers_are_the_nearest_floats(file):
    random = np.random.default_rng(1)
    values = random.uniform(-1, 1, 1500) * 10.0 ** random.integers(-4, 10, 1500)
    texts = [form % value for value in values.tolist() for form in ("%r", "%.2f", "%.0f", "%.9f", "%.8E", "%.21f")]
    path = file(
        f'{{"type": "Polygon", "coordinates": [[{",".join(f"[{text},{at}]" for at, text in enumerate(texts))}]]}}'
    )
    with pytest.warns(InputWarning, match="self-intersected"):
        rings = shapes.rings_of(pathology.read(path).shapes)
    assert (rings.x == np.array(texts, float)[rings.y.astype(int)]).all()


def test_qupath_keeps_cells_regions_and_points_apart(tmp_path):
    inner = shapely.buffer(CELLS, -2)
    cells = [feature(cell, objectType="cell", measurements={"a": float("nan")}) for cell in CELLS]
    for at in range(11):
        nucleus = {"nucleusGeometry": inner[at].__geo_interface__}
        cells[at] = cells[at] | nucleus if at % 2 else nucleus | cells[at]
    cells[0]["properties"]["classification"] = {"names": ["Tumor", "Positive"], "color": [1, 2, 3]}
    region = shapely.box(0, 0, 200, 400)
    path = write_geojson(
        tmp_path / "q.geojson", [feature(region, objectType="annotation"), *cells, shapely.Point(1, 1)]
    )
    with pytest.raises(InputError, match="--outline nucleus or --outline cell"):
        pathology.read(path)
    with pytest.warns(InputWarning, match="1 of its objects .* points"):
        found = same(path, CELLS, outline="cell")
        assert found.classes[:2].tolist() == ["Tumor: Positive", "unclassified"]
        assert "annotations set aside: 1" in found.format
        assert "nucleus outlines" in same(path, inner[:11], outline="nucleus").format
        same(path, [region], objects="annotations")
        result = pathology.compare(path, path, outline=("cell", "nucleus"), within=path)
    assert result.reference_objects == np.count_nonzero(shapely.area(CELLS & region) > shapely.area(CELLS) / 2)


def test_spellings_of_a_class_are_one_class(tmp_path):
    names = [2, 2.0, "2", "e\u0301", "\u00e9 ", None, ""]
    path = write_geojson(tmp_path / "f", [feature(CELLS[0], classification=name) for name in names])
    assert pathology.read(path).classes.tolist() == ["2"] * 3 + ["\u00e9"] * 2 + ["unclassified"] * 2


def test_parts_can_be_objects(file):
    same(file(GEOJSON["list"]), shapely.get_parts(MIXED), parts="apart")


def test_geoparquet_feather_and_frames(tmp_path):
    labelled(FRAME)
    for options in ({}, {"geometry_encoding": "geoarrow"}, {"row_group_size": 5}):
        FRAME.to_parquet(tmp_path / "f", **options)
        labelled(tmp_path / "f")
    FRAME.to_feather(tmp_path / "f")
    labelled(tmp_path / "f")
    (tmp_path / "f.gz").write_bytes(gzip.compress((tmp_path / "f").read_bytes()))
    labelled(tmp_path / "f.gz")
    FRAME[:0].to_parquet(tmp_path / "f")
    assert len(pathology.read(tmp_path / "f")) == 0


@pytest.mark.parametrize("options", [{"byte_order": 0}, {"flavor": "iso"}, {"include_srid": True}])
def test_dialects_of_well_known_binary(tmp_path, options):
    column = shapely.to_wkb(shapely.set_srid(shapely.force_3d(MIXED), 4326), **options)
    pyarrow.parquet.write_table(pa.table({"GEOM": pa.array(column, pa.large_binary())}), tmp_path / "f")
    same(tmp_path / "f")


WKT = shapely.to_wkt(MIXED, rounding_precision=-1).tolist()
TABLE = FRAME.to_wkt(rounding_precision=-1)


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("before", ["", "\ufeff", "Slide 7, nuclei\n\n"])
def test_wkt_tables(file, separator, before):
    text = TABLE.rename(columns=str.upper).to_csv(sep=separator, index=False, lineterminator="\r\n")
    labelled(file(before + text + f"\r\n{separator * 2}\r\n"))


@pytest.mark.parametrize("form", ["{}", "tile\t1\t{}", '5,"{}"', "{};x", "5,{},x", "SRID=0;{}"])
def test_wkt_without_a_header(file, form):
    same(file("\n".join(form.format(text.lower() if ";" in form else text) for text in WKT)))


@pytest.mark.parametrize("form", ['id,geometry,class\n1,"{}",a\n', '1,"{}",a', "1\t{}\ta\n", "1,{},a\n"])
def test_a_first_row_that_is_longer_than_the_head(file, form):
    region = shapely.segmentize(HOLED, 0.1)
    same(file(form.format(region.wkt)), [region])


def test_wkt_over_several_lines(file):
    same(file('id,geometry\n1,"{}"\n'.format(HOLED.wkt.replace("), (", "),\n ("))), [HOLED])


@pytest.mark.parametrize(
    ("header", "row", "first"),
    [
        ('"","cell_id","vertex_x","vertex_y"', '"1",c{at},{x},{y}', "c0"),
        ("cell_id x y", "c{at} {x} {y}", "c0"),
        ("Cell ID;Vertex X;Vertex_Y;label_id", "{half};{x};{y};{at}", "0_0"),
        ("fov,cellID,x_local_px,y_local_px,x_global_px,y_global_px", "{odd},{half},0,0,{x},{y}", "0_0"),
    ],
)
def test_a_row_for_each_vertex(file, header, row, first):
    rows = [row.format(at=at, half=at // 2, odd=at % 2, x=x, y=y) for at, ring in enumerate(RINGS) for x, y in ring]
    rows = [text.replace(".", ",") for text in rows] if ";" in header else rows
    assert same(file("\n".join([header, *rows])), CELLS).ids[0] == first
    mixed = [rows[at * 13 + step] for step in range(13) for at in range(12)]
    assert np.sort(pathology.read(file("\n".join([header, *mixed]))).areas) == pytest.approx(
        np.sort(shapely.area(CELLS))
    )


def test_merscope_planes(tmp_path):
    def write(*planes):
        columns = {"EntityID": np.tile(np.arange(12), 2), "ZIndex": np.repeat([0, 1], 12)}
        pyarrow.parquet.write_table(
            pa.table(columns | {"Geometry": shapely.to_wkb(np.concatenate(planes))}), tmp_path / "f"
        )
        return tmp_path / "f"

    assert "all 2 are the same" in same(write(CELLS, CELLS), CELLS).format
    smaller = shapely.buffer(CELLS, -1)
    with pytest.raises(InputError, match="--z-plane"):
        pathology.read(write(CELLS, smaller))
    assert "z plane 1" in same(tmp_path / "f", smaller, z_plane=1).format
    rows = [f'{z},"{text}"' for z, texts in enumerate((WKT, WKT[::-1])) for text in texts]
    (tmp_path / "f").write_text("\n".join(["ZIndex,Geometry", *rows]))
    assert same(tmp_path / "f").ids[-1] == len(WKT)


def test_contours_through_pixel_centres_are_their_masks(file):
    mask = np.zeros((12, 20), int)
    mask[np.abs(np.indices((12, 20)) - 4).sum(axis=0) <= 3] = 1
    mask[2:5, 10:14] = 2
    mask[9, 10:15] = 3
    mask[11, 19] = 4
    contours = [[[4, 1], [1, 4], [4, 7], [7, 4]], [[10, 2], [10, 4], [13, 4], [13, 2]], [[10, 9], [14, 9]], [[19, 11]]]
    records = {
        str(10 + at): {"bbox": [[0, 0], [1, 1]], "contour": ring, "type_prob": 0.9, "type": at}
        for at, ring in enumerate(contours)
    }
    for content in (records, {"mag": 40, "nuc": records}):
        result = pathology.compare(mask, file(json.dumps(content)))
        assert (result.pq, result.prediction.ids[1], result.prediction.classes[1]) == (1, "11", "1")
    rows = [f"1,1,[{':'.join(f'{x:.1f}:{y:.1f}' for x, y in ring)}]" for ring in contours]
    assert pathology.compare(mask, file("\n".join(["AreaInPixels,PhysicalSize,Polygon", *rows]))).pq == 1
    assert pathology.compare(mask, list(map(np.array, contours)), vertices="centres").pq == 1


def test_grand_challenge_and_dsa(file):
    raised = [[[*point, 0.5] for point in ring] for ring in RINGS]
    polygons = [{"name": "tumor", "seed_point": ring[0], "path_points": ring} for ring in raised]
    content = {"type": "Multiple polygons", "polygons": polygons, "version": {"major": 1}}
    assert set(same(file(json.dumps(content)), CELLS).classes) == {"tumor"}
    elements = [
        {
            "type": "polyline",
            "closed": True,
            "points": HOLED.exterior.coords[:],
            "holes": [HOLED.interiors[0].coords[:]],
        },
        {"type": "rectangle", "center": [5, 5, 0], "width": 4, "height": 2, "rotation": np.pi / 2, "group": "box"},
        {"type": "circle", "center": [50, 50, 0], "radius": 3},
    ]
    path = file(json.dumps([{"annotation": {"elements": elements, "name": "layer"}}]))
    found = same(path, [HOLED, shapely.box(4, 3, 6, 7), shapely.Point(50, 50).buffer(3, 256)], 1e-4)
    assert found.classes.tolist() == ["layer", "box", "layer"]
    text = json.dumps({"elements": elements}, indent=1)[:-2]
    with pytest.raises(InputError, match=f"object 4: .* line {len(text.splitlines())} "):
        pathology.read(file(text))


def aperio(*regions):
    text = '<Annotations><Annotation Name="A &amp; B"><Regions>'
    for points, attributes in regions:
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
        text += f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"
    return text + "</Regions></Annotation></Annotations>"


@pytest.mark.parametrize(
    "boxes",
    [
        [(10, 10, 50, 50), (30, 30, 70, 70)],  # they overlap
        [(10, 10, 50, 50), (20, 20, 30, 30)],  # one holds the other
        [(80, 10, 120, 50)],  # it reaches past the edge
    ],
)
def test_negative_regions_are_subtracted_however_they_lie(file, boxes):
    region = shapely.box(0, 0, 100, 100)
    negatives = [shapely.box(*box) for box in boxes]
    text = aperio((region.exterior.coords, ""), *((one.exterior.coords, 'NegativeROA="1"') for one in negatives))
    same(file(text), [region - shapely.union_all(negatives)])


def test_a_region_within_a_negative_one_stays(file):
    outer, hole, island, pit = (shapely.box(at, at, 100 - at, 100 - at) for at in (0, 10, 20, 30))
    rings = zip((outer, hole, island, pit), ["", 'NegativeROA="1"'] * 2, strict=True)
    same(file(aperio(*((one.exterior.coords, kind) for one, kind in rings))), [outer - hole, island - pit])


def test_a_stray_negative_region_is_counted_and_a_broken_one_is_refused(file):
    region = (shapely.box(0, 0, 10, 10).exterior.coords, "")
    with pytest.warns(InputWarning, match="1 of its objects had to be left out"):
        found = pathology.read(file(aperio(region, ([(20, 20), (30, 20), (30, 30)], 'NegativeROA="1"'))))
    assert found.areas.tolist() == [100]
    with pytest.raises(InputError, match="NaN"):
        pathology.read(file(aperio(region, ([(2, 2), ("nan", 2), (3, 3)], 'NegativeROA="1"'))))


def test_aperio_and_asap(file):
    text = aperio(
        (HOLED.interiors[0].coords, 'NegativeROA="1"'), (HOLED.exterior.coords, ""), ([(0, 0), (8, 8)], 'Type="2"')
    )
    assert same(file(text), [HOLED, shapely.Point(4, 4).buffer(4, 256)], 1e-4).classes.tolist() == ["A & B"] * 2
    annotations = ""
    for ring in RINGS:
        points = [f'<Coordinate Order="{at}" X="{x}" Y="{y}"/>'.replace(".", ",") for at, (x, y) in enumerate(ring)]
        annotations += f'<Annotation Type="Polygon"><Coordinates>{"".join(sorted(points))}</Coordinates></Annotation>'
    same(
        file(f"<?xml version='1.0'?><ASAP_Annotations><Annotations>{annotations}</Annotations></ASAP_Annotations>"),
        CELLS,
    )


def test_unusual_xml_gives_the_plain_result(file):
    text = aperio(*((ring, "") for ring in RINGS))
    for old, new in (
        ('"/>', '"></Vertex>'),
        ('"', "'"),
        (" Y=", '\n Z="0" Note="a > b" Y = '),
        ("<Vertex X", '<!-- <Vertex X="0" Y="0"/> --><Vertex X'),
        ("<Vertex ", "<V "),
        (".", "&#46;"),
    ):
        same(file(text.replace(old, new)), CELLS)
    with pytest.raises(InputError, match="line 157,"):
        pathology.read(file(text.replace('"/>', '"/>\n').replace("</Regions>", "</Oops>")))


def test_imagej(tmp_path):
    rois = [roifile.ImagejRoi.frompoints(ring, name=f"r{at}") for at, ring in enumerate(RINGS)]
    rois.append(roifile.ImagejRoi(roitype=roifile.ROI_TYPE.RECT, name="box", left=1, top=2, right=5, bottom=9))
    roifile.roiwrite(tmp_path / "RoiSet.zip", rois)
    assert same(tmp_path / "RoiSet.zip", [*CELLS, shapely.box(1, 2, 5, 9)], 1e-4).ids[-1] == "box"


@pytest.mark.parametrize(
    ("name", "objects"),
    [
        ("cellpose/stitching_test_Alexa488_cp_masks.png", 503),
        ("cosmx/DBKero-polygons.csv.gz", 905),
        ("imagej/RoiSet.zip", 115),
        ("merscope/cell_boundaries.parquet", 50),
        ("monuseg/TCGA-CH-5767-01Z-00-DX1.xml.gz", 294),
        ("puma/case1.json.gz", 453),
        ("qupath/Single_cells.geojson.gz", 121),
        ("xenium/cell_boundaries.csv", 9),
        ("xenium/nucleus_boundaries.parquet", 6),
    ],
)
@pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
def test_real_files(shared, name, objects):
    result = pathology.compare(shared / "pathology" / name, shared / "pathology" / name)
    assert (result.tp, result.pq, result.jaccard) == (objects, 1, 1)


def spoiled(text, word):
    """With the first coordinate of the ninth object replaced."""
    return text.replace(repr(RINGS[8][0][0]), word, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (spoiled(GEOJSON["collection"], "NaN"), "object 9: a coordinate is NaN"),
        (spoiled(GEOJSON["lines"], "null"), "object 9: a coordinate is NaN"),
        (spoiled(GEOJSON["list"], "-Infinity"), "object 9: a coordinate is NaN, infinite"),
        (spoiled(GEOJSON["list"], "1e999"), "object 9: a coordinate is inf"),
        (spoiled(GEOJSON["list"], "1..2"), "object 9: it is malformed"),
        (spoiled(GEOJSON["pretty"], "@").partition("@")[0], "object 9: the file is truncated"),
        (GEOJSON["list"][:-1], "object 15: the file is truncated"),
        (GEOJSON["compressed"][:-30], "truncated"),
        (spoiled("\n".join(WKT), "nan"), "object 9: a coordinate is NaN"),
        ("\n".join(WKT)[:-9], "object 14: it is truncated"),
        (f'1,"{WKT[0]}"\n2,{WKT[1]}', "outside quotes"),
        (spoiled(aperio(*((ring, "") for ring in RINGS)), "NaN"), "object 9: a coordinate is NaN"),
        (spoiled(aperio(*((ring, "") for ring in RINGS)), "@").partition("@")[0], "object 9: the XML is truncated"),
        ("cell_id,vertex_x,vertex_y\n1,0,0\n1,1,0\n1,1,1\n2,0,\n", "object 2: a coordinate is NaN"),
        ("Area In Pixels,Polygon\n5,[0:0:3:0:3:3]\n5,\n", "object 2: it is truncated"),
        ('{"type": "linestring", "coordinates": [[0, 0], [2, 0], [2, 2]]}', "none of its objects encloses an area"),
        ("id,x,y\n1,0,0\n1,5,5\n", "none of its objects encloses an area"),
        ('{"a":' * 500 + GEOJSON["list"], "nested too deeply"),
        ('{"images": [], "annotations": [{"bbox": []}]}', "has no segmentation"),
        ("AreaInPixels,Polygon\n5,[0:0:3:0:3:3]\n5,[0:0:3:x:3:3]", "object 2: a coordinate is NaN"),
        ("<html></html>", "neither Aperio"),
        ("PAR1 and no more", "truncated or corrupt"),
        ("name,age\nx,3\n", "not a segmentation"),
        ("", "empty"),
    ],
    ids=lambda value: value[:24] if len(value) < 60 else "",
)
def test_bad_files_name_the_object_and_the_cause(file, content, cause):
    with pytest.raises(InputError, match=f"file: .*{cause}"):
        pathology.read(file(content))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd", "data_page_version": "2.0", "row_group_size": 1500},
        {"compression": "none", "use_dictionary": False},
        {"compression": "gzip", "use_dictionary": False, "data_page_version": "2.0"},
    ],
)
def test_parquet_pages_are_decoded_as_arrow_does(tmp_path, monkeypatch, options):
    monkeypatch.setattr(parquet_pages, "_RUN_BYTES", 20_000)
    boxes = shapely.box(*np.random.default_rng(0).uniform(0, 1e4, (4, 4000)))
    path = str(tmp_path / "f")
    for values in (shapely.to_wkb(boxes), shapely.to_wkt(boxes, -1)):
        table = pa.table({"id": np.arange(4000), "geometry": values})
        pyarrow.parquet.write_table(table, path, data_page_size=5000, dictionary_pagesize_limit=5000, **options)
        runs = parquet_pages.runs_of(path, pyarrow.parquet.ParquetFile(path), "geometry")
        points = np.concatenate([np.column_stack(run.parse()[:2]) for run in runs])
        assert np.array_equal(points, shapely.get_coordinates(boxes))
        assert pathology.read(path, threads=4).areas == pytest.approx(shapely.area(boxes))
    values[3000] = None
    pyarrow.parquet.write_table(pa.table({"geometry": values}), path, **options)
    with pytest.warns(InputWarning, match="1 of its objects"):
        assert pathology.read(path).areas == pytest.approx(shapely.area(np.delete(boxes, 3000)))


@pytest.mark.parametrize("length", [0, 92, 94, 2**32 - 1])
def test_a_parquet_page_with_a_wrong_length_is_refused(tmp_path, monkeypatch, length):
    monkeypatch.setattr(parquet_pages, "_RUN_BYTES", 20_000)
    values = shapely.to_wkb(shapely.box(*np.random.default_rng(0).uniform(0, 1e4, (4, 1000))))
    path = tmp_path / "f"
    options = {"compression": "none", "use_dictionary": False, "write_batch_size": 50, "data_page_size": 4000}
    pyarrow.parquet.write_table(pa.table({"geometry": values}), path, **options)
    stored = (93).to_bytes(4, "little") + values[510]
    path.write_bytes(path.read_bytes().replace(stored, length.to_bytes(4, "little") + values[510]))
    monkeypatch.setattr("biolanes.pathology.formats.opening.HEAD_BYTES", 1000)
    with pytest.raises(InputError, match="values don't fill it"):
        pathology.read(path)
