"""COCO, LabelMe, HALO, NDPA, QuPath's hierarchies, selections, and files of several arrays."""

import json
import pickle
import struct

import h5py
import numpy as np
import pytest
import shapely

from biolanes import InputError, InputWarning, pathology
from tests.pathology.outlines import feature, label_mask

SQUARE = shapely.box(2, 2, 8, 8)
MASK = label_mask(np.random.default_rng(0), objects=30)


@pytest.fixture
def file(tmp_path):
    def write(content, name="f"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write


def same(source, expected, **choices):
    found = pathology.read(source, **choices)
    assert pathology.compare(found, expected).pq == pytest.approx(1, abs=1e-3)
    return found


def run_lengths(binary):
    changes = np.flatnonzero(np.diff(binary.T.ravel(), prepend=False))
    return {"size": binary.shape, "counts": np.diff([0, *changes, binary.size]).tolist()}


def test_coco_run_lengths(file):
    noise = np.random.default_rng(1).integers(0, 3, (9, 14))
    noise[:, 4:7] = 1
    annotations = [{"image_id": 1, "category_id": 7, "segmentation": run_lengths(noise == label)} for label in (1, 2)]
    path = file({"images": [{"id": 1}], "categories": [{"id": 7, "name": "cell"}], "annotations": annotations})
    assert same(path, pathology.read(noise, mask="objects"), parts="together").classes.tolist() == ["cell"] * 2
    # 40 pixels of background, then runs of 7, 33, 3 and 117, which are stored as 40, 7, 33, -4 and 84.
    compressed = file([{"image_id": 1, "segmentation": {"size": [40, 5], "counts": "X17Q1Ld2"}}])
    same(compressed, [shapely.box(1, 0, 2, 7) | shapely.box(2, 0, 3, 3)])


def test_a_coco_file_of_several_images_is_a_study(file, tmp_path):
    square = {"category_id": 1, "segmentation": [[2, 2, 8, 2, 8, 8, 2, 8]]}
    images = [{"id": 5, "file_name": "x/a.jpg"}, {"id": 6, "file_name": "b.png"}]
    annotations = [square | {"image_id": image} for image in (5, 6)]
    truth = file({"images": images, "categories": [{"id": 1, "name": "cell"}], "annotations": annotations}, "t")
    with pytest.warns(InputWarning, match="no objects"):
        study = pathology.compare(truth, file(annotations[1:]))
    assert ([scores.pq for scores in study.images.values()], study.class_iou) == ([0, 1], {"cell": 0.5})
    (tmp_path / "model").mkdir()
    for name in "ab":
        file(SQUARE.wkt, f"model/{name}.wkt")
    assert pathology.compare(truth, tmp_path / "model").tp == 2


def test_labelme(file):
    shapes = [
        {"label": "a", "points": [[2, 2], [8, 8]], "shape_type": "rectangle", "group_id": 1},
        {"label": "a", "points": [[10, 0], [14, 0], [14, 4]], "shape_type": "polygon", "group_id": 1},
        {"label": "b", "points": [[30, 30], [33, 34]], "shape_type": "circle", "group_id": None},
    ]
    expected = [SQUARE | shapely.Polygon(shapes[1]["points"]), shapely.Point(30, 30).buffer(5, 64)]
    assert same(file({"version": "5", "shapes": shapes}), expected).classes.tolist() == ["a", "b"]


def test_halo(file):
    def region(kind, negative, *points):
        vertices = "".join(f'<V X="{x}" Y="{y}"/>' for x, y in points)
        return f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'

    regions = region("Rectangle", 0, (0, 0), (20, 20)) + region("Polygon", 1, *SQUARE.exterior.coords)
    path = file(f'<Annotations><Annotation Name="Tumor"><Regions>{regions}</Regions></Annotation></Annotations>')
    assert same(path, [shapely.box(0, 0, 20, 20) - SQUARE]).format == "HALO XML"


def test_ndpa_is_placed_by_its_slide(file, tmp_path):
    corners = (np.array(SQUARE.exterior.coords) - [20, 10]) * 500 + [7000, -3000]
    points = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in corners)
    drawing = f'<annotation type="freehand"><closed>1</closed><pointlist>{points}</pointlist></annotation>'
    path = file(f'<annotations><ndpviewstate id="1">{drawing}</ndpviewstate></annotations>', "s.ndpi.ndpa")
    with pytest.warns(InputWarning, match="nanometres"):
        assert pathology.read(path).areas.tolist() == [3000**2]
    # NDPI is TIFF with offsets of 64 bits. These tags are the size, the resolution, its unit and the scan's centre.
    tags = {256: 40, 257: 20, 273: 0, 279: 0, 282: 20_000, 283: 20_000, 296: 3, 65422: 7000, 65423: -3000}
    entries = b"".join(
        struct.pack("<HHIi", tag, 5 if value == 20_000 else 9, 1, 12 if value == 20_000 else value)
        for tag, value in tags.items()
    )
    header = struct.pack("<4sQIIH", b"II*\0", 20, 20_000, 1, len(tags))
    (tmp_path / "s.ndpi").write_bytes(header + entries + bytes(8 + 4 * len(tags)))
    same(path, [SQUARE])


def test_nested_objects(file):
    region = shapely.box(0, 0, 20, 20)
    child = feature(SQUARE, objectType="detection", classification={"name": "A"})
    parent = feature(region, objectType="annotation", childObjects=[child])
    path = file({"type": "Feature", "properties": {"objectType": "root", "childObjects": [parent]}})
    assert same(path, [SQUARE]).classes.tolist() == ["A"]
    same(file({"type": "FeatureCollection", "features": [parent]}), [region], objects="annotations")


def test_selections_of_xenium_explorer(file):
    rows = [f"{x},{y}" for x, y in SQUARE.exterior.coords]
    same(file("\n".join(["#Selection name: Selection 1", "#Area (µm^2): 36.00", "X,Y", *rows])), [SQUARE])
    same(file("\n".join(["#Selection names: A", "Selection,X,Y", *(f"A,{row}" for row in rows)])), [SQUARE])


def test_files_of_several_arrays(tmp_path):
    np.savez_compressed(tmp_path / "m.npz", cells=MASK, nuclei=MASK * 0, scale=np.ones(2))
    with pytest.raises(InputError, match="cells, nuclei, scale, with --variable"):
        pathology.read(tmp_path / "m.npz")
    same(tmp_path / "m.npz", MASK, variable="cells")
    with h5py.File(tmp_path / "m.mat", "w", userblock_size=512) as hdf:
        hdf["inst_map"] = MASK.T
    with open(tmp_path / "m.mat", "r+b") as header:
        header.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    same(tmp_path / "m.mat", MASK)


def test_pickles_are_refused_with_advice(tmp_path):
    np.save(tmp_path / "a_seg.npy", {"masks": MASK})
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(MASK))
    for name in ("a_seg.npy", "a.pkl"):
        with pytest.raises(InputError, match=r"pickle.*(np|numpy)\.save"):
            pathology.read(tmp_path / name)
