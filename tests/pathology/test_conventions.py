"""Classes, planes, exclusions, points and coordinate frames: what a file means beyond its outlines."""

import base64
import json
import re

import geopandas
import imagecodecs
import numpy as np
import pytest
import roifile
import shapely
import tifffile
import zarr

from biolanes import InputError, InputWarning, pathology
from tests.pathology.outlines import feature, label_mask, mask_polygons, nuclei, nudged

CELLS = shapely.box(20 * np.arange(12), 0, 20 * np.arange(12) + 10, 10)
MASK = label_mask(np.random.default_rng(0), objects=30)


@pytest.fixture
def file(tmp_path):
    def write(content, name="f"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write


def test_tissue_classes():
    truth = np.kron([[1, 2]], np.ones((40, 20), int))
    with pytest.raises(InputError, match="--mask classes"):
        pathology.compare(truth, 3 - truth)
    with pytest.warns(InputWarning, match="ignore classes"):
        assert pathology.compare(truth, 3 - truth, mask="classes").class_dice == {"1": 0, "2": 0}
    found = pathology.compare(truth, np.where(np.arange(40) < 25, 1, truth), mask="classes")
    assert found.class_dice == pytest.approx({"1": 8 / 9, "2": 6 / 7})
    assert found.mean_class_iou == pytest.approx((0.8 + 0.75) / 2)


def test_class_dice_counts_overlaps_within_a_class_once():
    random = np.random.default_rng(1)
    a = nuclei(random, 90, 100)
    b = nudged(random, a)
    sides = [geopandas.GeoDataFrame({"class": random.choice(["x", "y"], 90)}, geometry=side) for side in (a, b)]
    for name, value in pathology.compare(*sides).class_iou.items():
        first, second = (side[side["class"] == name].union_all() for side in sides)
        assert value == pytest.approx((first & second).area / (first | second).area)


def test_spellings_and_maps_of_classes(file):
    truth = file([feature(CELLS[0], classification="Tumor cell"), feature(CELLS[1], classification="Stroma")], "a")
    lower = file([feature(CELLS[0], classification="tumor_cell"), feature(CELLS[1], classification="STROMA")], "b")
    assert pathology.compare(truth, lower).class_dice == {"Stroma": 1, "Tumor cell": 1}
    cells = [{"contour": [[x, 0], [x + 9, 0], [x + 9, 9], [x, 9]], "type": x // 20 + 1} for x in (0, 20)]
    names = {"1": "Tumor cell", "2": "Stroma"}
    for content in ({"type_map": names, "cells": cells}, {"cells": cells, "type_map": names}):
        assert pathology.compare(truth, file(content), metrics="classes").mean_class_pq == 1
    with pytest.warns(InputWarning, match="share no class name"):
        pathology.compare(truth, numbered := file({"cells": cells}))
    for mapping in (names, "1=Tumor cell,2=stroma", file(names, "m.json"), file("1;Tumor cell\n2;Stroma", "m.csv")):
        assert pathology.compare(truth, numbered, class_map=mapping).mean_class_dice == 1


def test_a_multipolygon_for_each_class_may_be_cells_or_tissue(file):
    parts = [shapely.multipolygons(CELLS[start::2]) for start in (0, 1)]
    path = file([feature(part, classification=name) for part, name in zip(parts, "AB", strict=True)])
    tumour = shapely.multipolygons([*CELLS, shapely.box(0, 20, 500, 500)])
    for either in (path, file([feature(tumour, classification="Tumor")], "tumour")):
        with pytest.raises(InputError, match="--parts apart or --parts together"):
            pathology.read(either)
        assert pathology.compare(CELLS, CELLS, within=either).tp == 12
    assert pathology.compare(CELLS, path, parts="apart").tp == 12
    assert pathology.read(path, parts="together").areas.tolist() == [600, 600]


def test_a_stack_is_no_volume_unless_it_says_so(tmp_path):
    frames = np.stack([MASK] * 5).astype(np.uint16)
    tifffile.imwrite(tmp_path / "plain.tif", frames)
    tifffile.imwrite(tmp_path / "imagej.tif", frames, description="ImageJ=1.54f\nimages=5\nslices=5\n", metadata=None)
    tifffile.imwrite(tmp_path / "named.tif", frames, imagej=True, metadata={"axes": "ZYX"})
    objects = len(np.unique(MASK)) - 1
    for stack in (frames, tmp_path / "plain.tif", tmp_path / "imagej.tif"):
        with pytest.raises(InputError, match="--axes ZYX"):
            pathology.compare(stack, stack)
        assert pathology.compare(stack, stack, axes="NYX").tp == 5 * objects
        assert pathology.compare(stack, tmp_path / "named.tif", axes="ZYX").tp == objects
    assert pathology.read(tmp_path / "named.tif").is_volume
    for planes_last in (np.dstack([MASK, MASK]), np.dstack([*frames, 0 * MASK])):
        with pytest.raises(InputError, match="--axes ZYX"):
            pathology.read(planes_last)
        assert len(pathology.read(planes_last, axes="YXZ")) == objects


def test_a_transform_on_one_side_is_not_guessed(tmp_path):
    shifted = ome_zarr(tmp_path / "a", MASK, [1, 1], [0, 1])
    outlines = shapely.transform(mask_polygons(MASK), lambda points: points + np.array([1, 0]))
    for prediction in (outlines, shapely.centroid(outlines)):
        with pytest.raises(InputError, match="--offset -1,0 to apply it, or --offset 0,0"):
            pathology.compare(shifted, prediction)
    assert pathology.compare(shifted, outlines, offset=(-1, 0)).pq == pytest.approx(1)
    with pytest.warns(InputWarning, match="shifted"):
        assert pathology.compare(shifted, outlines, offset=(0, 0)).pq < 0.9
    assert pathology.compare(shifted, MASK).pq == 1


def test_labelme_masks_and_ignored_shapes(file):
    ring = np.ones((4, 6), np.uint8)
    ring[1:3, 1:3] = 0
    painted = {"label": "a", "shape_type": "mask", "points": [[10.4, 20], [15.4, 23]]}
    painted["mask"] = base64.b64encode(imagecodecs.png_encode(ring)).decode()
    ignored = {"label": "__ignore__", "shape_type": "rectangle", "points": [[0, 0], [5, 5]]}
    expected = shapely.box(10, 20, 16, 24) - shapely.box(11, 21, 13, 23)
    assert pathology.compare(file({"shapes": [painted, ignored]}), [expected]).pq == 1


def test_an_open_line_of_halo_has_no_area(file):
    vertices = '<Vertices><V X="0" Y="0"/><V X="4" Y="0"/><V X="4" Y="4"/></Vertices>'
    regions = "".join(f'<Region Type="Polygon" HasEndcaps="{caps}">{vertices}</Region>' for caps in (0, 1))
    path = file(f"<Annotations><Annotation><Regions>{regions}</Regions></Annotation></Annotations>")
    with pytest.warns(InputWarning, match="1 of its objects had to be left out"):
        assert pathology.read(path).areas.tolist() == [8]


def test_only_objects_on_one_plane_match(file, tmp_path):
    def on(planes):
        features = [feature(CELLS[0], objectType="detection") for _ in planes]
        for item, z in zip(features, planes, strict=True):
            item["geometry"] |= {"plane": {"c": -1, "z": z, "t": 0}} if z else {}
        return file(features, str(planes))

    found = pathology.compare(on([0, 1, 2]), on([2, 3, 0]))
    assert (found.tp, found.dice) == (2, pytest.approx(2 / 3))
    with pytest.warns(InputWarning, match="same z plane"):
        assert pathology.compare(on([0]), on([5])).tp == 0
    assert pathology.compare(on([1, 2]), on([5]), z_plane=(1, 5)).pq == 1
    layers = file([feature(cell, cell=0, layer=layer) for cell in CELLS for layer in range(4)])
    with pytest.raises(InputError, match="z planes, 0, 1, 2, 3, with --z-plane"):
        pathology.compare(CELLS, layers)
    assert pathology.compare(CELLS, layers, z_plane=2).pq == 1
    for name, positions in (("a.zip", (1, 2)), ("b.zip", (2, 7))):
        corners = [[0, 0], [9, 0], [9, 9]]
        roifile.roiwrite(
            tmp_path / name, [roifile.ImagejRoi.frompoints(corners, name=str(p), position=p) for p in positions]
        )
    assert pathology.compare(tmp_path / "a.zip", tmp_path / "b.zip").tp == 1


def asap(groups):
    annotations = "".join(
        f'<Annotation Type="Polygon" PartOfGroup="{group}"><Coordinates>'
        + "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(polygon.exterior.coords))
        + "</Coordinates></Annotation>"
        for group, polygon in groups
    )
    return f"<ASAP_Annotations><Annotations>{annotations}</Annotations></ASAP_Annotations>"


@pytest.mark.parametrize("names", [("Tumor", "Exclusion"), ("_0", "_2"), ("metastases", "normal")])
def test_exclusions_are_cut_out(file, names):
    tumour = shapely.box(0, 0, 100, 100)
    holes = [shapely.box(10, 10, 40, 40), shapely.box(30, 30, 60, 60), shapely.box(90, 50, 120, 60)]
    path = file(asap([(names[0], tumour), *((names[1], hole) for hole in holes)]))
    assert pathology.compare(path, [tumour - shapely.union_all(holes)]).pq == pytest.approx(1)
    assert len(pathology.read(path, exclusions="none")) == 4


def test_negative_cells_are_no_exclusions(file):
    assert len(pathology.read(file(asap([("tumor", CELLS[0]), ("negative", CELLS[1])])))) == 2


@pytest.mark.filterwarnings("ignore:.*seems to be")
def test_within_clips_a_lesion_and_cut_nuclei():
    region = [shapely.box(400, 400, 600, 600)]
    assert pathology.compare([shapely.box(0, 0, 999, 999)], [shapely.box(0, 0, 500, 999)], within=region).dice == 2 / 3
    assert (
        pathology.compare([shapely.box(400, 450, 403, 460)], [shapely.box(393, 450, 403, 460)], within=region).pq == 1
    )
    other = np.roll(MASK, 1, 0)
    found = pathology.compare(MASK, other, within=[shapely.box(0, 0, 50, 31)])
    assert found.pq == pytest.approx(pathology.compare(MASK[:31, :50], other[:31, :50]).pq)


@pytest.mark.parametrize("unit", [1, 1e-3])
def test_the_radius_follows_the_objects(unit):
    cells = shapely.transform(CELLS, lambda points: points * unit)
    assert pathology.compare(cells, cells, metrics="centroid").centroid["radius"] == pytest.approx(
        unit * 10 / np.pi**0.5
    )


def test_points(file):
    places = [[5, 5], [6, 6], [21, 9], [15, 5]]
    dots = "".join(
        f'<Annotation Type="Dot"><Coordinates><Coordinate X="{x}" Y="{y}"/></Coordinates></Annotation>'
        for x, y in places
    )
    for source in (
        shapely.points(places),
        file([feature(shapely.multipoints(places), objectType="annotation")], "a"),
        file("x,y\n" + "\n".join(f"{x},{y}" for x, y in places), "b"),
        file(f"<ASAP_Annotations>{dots}</ASAP_Annotations>", "c"),
    ):
        found = pathology.compare(source, CELLS[:3], metrics="all")
        assert (found.tp, found.fp, found.fn, found.precision, found.pq, found.dice) == (2, 1, 2, 2 / 3, None, None)
        assert pathology.compare(source, CELLS[:3], radius=3).tp == 1
    assert pathology.compare(source, CELLS, within=[shapely.box(0, 0, 12, 12)]).recall == 0.5
    assert b"Recall" in found.report_page()
    with pytest.raises(InputError, match="--radius"):
        pathology.compare(source, source)


def test_points_that_share_a_label_are_no_outline(file):
    places = np.random.default_rng(0).integers(500, size=(60, 2))
    rows = "".join(f"{x},{y},{number % 3}\n" for number, (x, y) in enumerate(places))
    with pytest.raises(InputError, match="may be points with classes"):
        pathology.read(file("x,y,label\n" + rows))
    for header in ("x,y,class", "x_centroid,y_centroid,label", "centroid_x,centroid_y,cell_id"):
        found = pathology.read(file(f"{header}\n{rows}"))
        assert found.are_points and found.centroids().tolist() == places.tolist()
    assert found.ids.tolist() == ["0", "1", "2"] * 20
    corners = "".join(f"{x},{y},{number}\n" for number, cell in enumerate(CELLS) for x, y in cell.exterior.coords)
    assert pathology.compare(file("x,y,label\n" + corners), CELLS).pq == 1


def test_a_mask_of_regions_of_another_size_is_warned_of():
    with pytest.warns(InputWarning, match="not scaled"):
        pathology.compare(MASK, MASK, within=np.ones_like(MASK)[::2, ::2])


def ome_zarr(path, mask, scale, translation):
    steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
    scales = {"axes": [{"name": "y"}, {"name": "x"}], "datasets": [{"path": "0", "coordinateTransformations": steps}]}
    zarr.open_group(path, mode="w", attributes={"multiscales": [scales]}).create_array("0", data=mask)
    return path


def test_the_transforms_of_ome_zarr_and_spatialdata(tmp_path):
    placed = ome_zarr(tmp_path / "a", MASK, [0.5, 0.5], [100, 300])
    finer = ome_zarr(
        tmp_path / "b", np.pad(np.kron(MASK, np.ones((2, 2), int)), ((4, 0), (0, 0))), [0.25, 0.25], [99, 300]
    )
    assert pathology.compare(placed, finer).pq == pytest.approx(1)
    with pytest.warns(InputWarning):
        assert pathology.compare(placed, ome_zarr(tmp_path / "c", MASK, [0.5, 0.5], [600, 800])).pq == 0
    in_pixels = mask_polygons(MASK)
    in_micrometres = shapely.transform(in_pixels, lambda points: points / 2 + [300, 100])
    assert pathology.compare(placed, in_pixels).pq == 1
    with pytest.warns(InputWarning, match="transform, which was applied"):
        assert pathology.compare(placed, in_micrometres).pq == pytest.approx(1)
    step = {"type": "affine", "affine": [[0, 0.5, 100], [0.5, 0, 300]], "input": {"axes": ["x", "y"]}}
    step["output"] = {"name": "global", "axes": ["y", "x"]}
    zarr.open_group(tmp_path / "d", mode="w", attributes={"axes": ["x", "y"], "coordinateTransformations": [step]})
    geopandas.GeoDataFrame(geometry=in_pixels).to_parquet(tmp_path / "d/shapes.parquet")
    for shapes in ("d", "d/shapes.parquet"):
        assert pathology.compare(finer, tmp_path / shapes).pq == pytest.approx(1)


def test_a_consensus_is_found_in_one_frame(tmp_path):
    doubled = np.kron(MASK, np.ones((2, 2), int))
    placed = ome_zarr(tmp_path / "a", MASK, [0.5, 0.5], [100, 300])
    finer = ome_zarr(tmp_path / "b", doubled, [0.25, 0.25], [100, 300])
    votes = np.concatenate(list(pathology.consensus([placed, finer]).votes.values()))
    assert votes.tolist() == [2] * len(pathology.read(MASK))
    with pytest.raises(InputError, match="pixels, but"):
        pathology.consensus([CELLS, MASK, doubled])
    with pytest.raises(InputError, match="needs outlines or masks"):
        pathology.consensus([shapely.centroid(CELLS)] * 2)


def test_an_affine_transform(file):
    matrix = np.array([[0.6, -0.8, 5], [-0.8, -0.6, 7]])
    moved = shapely.transform(CELLS, lambda points: points @ matrix[:, :2].T + matrix[:, 2])
    for affine in (matrix, "0.6,-0.8,5,-0.8,-0.6,7", file("0.6 -0.8 5\n-0.8 -0.6 7\n0 0 1\n")):
        assert pathology.compare(moved, CELLS, affine=affine).pq == pytest.approx(1)


@pytest.mark.filterwarnings("error")
def test_cells_cut_at_the_edge_of_a_crop_are_no_sign_of_a_scale():
    cells = np.array([shapely.Point(x, y).buffer(9) for x in range(0, 100, 20) for y in range(0, 100, 20)])
    assert not pathology.compare(cells & shapely.box(0, 0, 80, 80), cells).warnings


def test_the_report_names_three_planted_faults(tmp_path):
    random = np.random.default_rng(2)
    x, y = (np.indices((70, 70)).reshape(2, -1) * 20 + 10).astype(float)
    radii = random.uniform(3, 8, len(x))
    classes = random.choice(["tumour", "immune", "stroma"], len(x))
    cells = shapely.buffer(shapely.points(x, y), radii, quad_segs=3)
    kept = (radii > 3.8) & ~((abs(x - 1000) < 150) & (abs(y - 300) < 150))
    confused = np.where((classes == "immune") & (random.random(len(x)) < 0.6), "tumour", classes)
    tifffile.imwrite(
        tmp_path / "slide.tif", np.full((1400, 1400, 3), 200, np.uint8), tile=(256, 256), compression="zlib"
    )
    sides = [geopandas.GeoDataFrame({"class": names}, geometry=cells) for names in (classes, confused)]
    page = pathology.compare(sides[0], sides[1][kept], image=tmp_path / "slide.tif").report_page().decode()
    assert "immune is taken for tumour" in page and "Small objects are missed" in page
    region = re.search(r"from x = (\S+) to (\S+) and y = (\S+) to (\S+),", page).groups()
    assert [float(edge.replace(",", "")) for edge in region] == pytest.approx([850, 1150, 150, 450], abs=90)
    worst = re.search(r"1\. Around x = (\S+), y = (\S+):", page).groups()
    assert [float(place.replace(",", "")) for place in worst] == pytest.approx([1000, 300], abs=150)
