"""Regions to ignore, void pixels, and CellViT's multipolygon for each class."""

import json

import numpy as np
import pytest
import shapely

from biolanes import InputError, InputWarning, pathology
from tests.pathology.outlines import feature

CELLS = shapely.box([0, 8, 40, 60], 0, [10, 18, 50, 70], 10)  # the first two overlap
COLOURS = {"Neoplastic": [255, 0, 0], "Inflammatory": [34, 221, 77], "Tumor": [255, 0, 0], "Dead": [0, 0, 0]}


def written(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=2))
    return path


def by_class(**cells):
    return [
        feature(
            shapely.multipolygons(parts), objectType="annotation", classification={"name": name, "color": COLOURS[name]}
        )
        for name, parts in cells.items()
    ]


def test_a_few_cells_of_cellvit_are_read_apart(tmp_path):
    path = written(tmp_path / "a.json", by_class(Neoplastic=CELLS[:3], Inflammatory=CELLS[3:]))
    cells = pathology.read(path)
    assert cells.classes.tolist() == ["Neoplastic"] * 3 + ["Inflammatory"]
    assert pathology.compare(CELLS, cells).pq == 1
    with pytest.warns(InputWarning, match="self-intersected"):
        assert len(pathology.read(path, parts="together")) == 2
    assert len(pathology.read(path, scale=100)) == 4
    assert len(pathology.read(written(path, by_class(Tumor=CELLS[1:])))) == 1
    tissue = [CELLS[0], shapely.box(0, 20, 500, 500)]
    assert len(pathology.read(written(path, by_class(Neoplastic=tissue)))) == 1
    with pytest.raises(InputError, match="--parts apart"):
        pathology.read(written(path, by_class(Dead=CELLS[1:])))


def test_a_study_reads_all_its_multipolygons_alike(tmp_path):
    for image, name in (("a", "Neoplastic"), ("b", "Tumor")):
        written(tmp_path / "truth" / f"{image}.json", [feature(cell) for cell in CELLS[1:]])
        written(tmp_path / "model" / f"{image}.json", by_class(**{name: CELLS[1:]}))
    assert pathology.compare(tmp_path / "truth", tmp_path / "model").pooled["tp"] == 6
    written(tmp_path / "model" / "b.json", by_class(Dead=CELLS[1:]))
    with pytest.raises(InputError, match="--parts apart"):
        pathology.compare(tmp_path / "truth", tmp_path / "model")


def coco(*crowds):
    rings = [[0, 0, 10, 0, 10, 10, 0, 10], [20, 0, 60, 0, 60, 40, 20, 40]]
    return [
        {"image_id": 1, "segmentation": [ring], "iscrowd": crowd} for ring, crowd in zip(rings, crowds, strict=True)
    ]


LABELME = {
    "shapes": [
        {"label": "cell", "shape_type": "rectangle", "points": [[0, 0], [10, 10]]},
        {"label": "__ignore__", "shape_type": "rectangle", "points": [[20, 0], [60, 40]]},
    ]
}


@pytest.mark.parametrize("content", [coco(0, 1), LABELME])
def test_regions_to_ignore_are_left_out_of_both_sides(tmp_path, content):
    path = written(tmp_path / "a.json", content)
    # A match, one inside the region, one mostly inside, and one mostly outside.
    boxes = [(0, 0, 10, 10), (30, 0, 40, 10), (52, 0, 62, 10), (58, 20, 68, 30)]
    mask = np.zeros((50, 80), np.uint8)
    for label, (left, top, right, bottom) in enumerate(boxes, 1):
        mask[top:bottom, left:right] = label
    for prediction in (mask, shapely.box(*np.transpose(boxes))):
        result = pathology.compare(path, prediction)
        assert (result.tp, result.fp, result.fn) == (1, 1, 0)
        assert result.dice == pytest.approx(200 / 280)
    assert pathology.compare(pathology.read(path, scale=2), mask, scale=2).fp == 1
    assert pathology.compare(path, path).pq == 1
    with pytest.warns(InputWarning, match="only a reference's are ignored"):
        assert pathology.compare(mask, path).fn == 3


def test_nothing_but_crowds_is_refused(tmp_path):
    with pytest.raises(InputError, match="every annotation has iscrowd 1"):
        pathology.read(written(tmp_path / "a.json", coco(1, 1)))


@pytest.mark.parametrize(("axes", "shape"), [("YX", (30, 40)), ("ZYX", (3, 10, 40))])
def test_void_pixels_are_left_out_of_both_sides(axes, shape):
    random = np.random.default_rng(0)
    truth = random.choice(np.array([0, 1, 2, 255], np.uint8), shape)
    model = np.where((truth == 255) | (random.random(shape) < 0.2), random.integers(0, 3, shape), truth)
    options = {"mask": "classes", "axes": axes}
    with pytest.raises(InputError, match="--void 255 or --void none"):
        pathology.compare(truth, model, **options)
    scored = pathology.compare(truth, model, void=255, **options)
    pixels = [(truth == value, (model == value) & (truth != 255)) for value in (1, 2)]
    expected = np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pixels])
    assert scored["mean_class_dice"] == pytest.approx(expected)
    assert pathology.compare(truth, np.where(truth == 255, 1, truth), void=255, **options).pq == 1
    assert "255" in pathology.read(truth, void="none", **options).classes


def test_a_class_mask_beside_the_objects_may_have_void_pixels():
    objects = np.zeros((20, 60), np.uint8)
    objects[:5, :5] = 1
    objects[:5, 20:25] = 2
    classes = np.where(objects == 2, 255, objects)
    model = objects * (objects == 1)
    with pytest.raises(InputError, match="--void 255"):
        pathology.compare(objects, model, class_masks=(classes, model))
    assert pathology.compare(objects, model, class_masks=(classes, model), void=255).pq == 1
