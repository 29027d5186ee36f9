import gzip
import warnings

import numpy as np
import pytest
import shapely
from scipy.optimize import linear_sum_assignment

from biolanes import InputError, InputWarning, flow, pathology
from biolanes.pathology.geometry import overlaps
from biolanes.pathology.geometry.neighbours import Grid
from biolanes.pathology.scores import matching
from tests.pathology import outlines
from tests.pathology.outlines import blob, feature, nuclei, nudged, write_geojson

RATIOS = ("jaccard", "dice", "mean_pair_iou", "aji", "aji_plus", "dq", "sq", "pq")
PUBLISHED = {
    "overlapping_pairs": 5021,
    "jaccard": 0.7588147574,
    "mean_pair_iou": 0.7170643119,
    "dice": 0.8628705828,
    "aji": 0.6732236804,
    "aji_plus": 0.7206225015,
    "tp": 4075,
    "dq": 0.7930329863,
    "sq": 0.8245765611,
    "pq": 0.6539164127,
}


def agree(result, expected):
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.filterwarnings("error")
def test_the_real_pair_from_polygons_and_from_masks(shared):
    folder = shared / "pathology/sccg"
    with gzip.open(folder / "oligoastroIII.2-tile.tsv.gz", "rt") as file:
        rows = [line.split("\t") for line in file]
    a, b = (shapely.from_wkt([row[2] for row in rows if row[1] == side]) for side in "12")
    masks = [folder / f"derived_labels_alg{side}.tif" for side in "12"]
    for result in (pathology.compare(a, b), pathology.compare(*masks), pathology.compare(a, masks[1], offset=32769)):
        agree(result, PUBLISHED)
    agree(pathology.compare(b, a), {"aji": 0.7153658274})


@pytest.mark.parametrize(("seed", "side"), [(0, 400), (1, 120), (2, 50), (3, 15)])
def test_default_scores_of_sets_that_overlap_themselves(seed, side, monkeypatch):
    monkeypatch.setattr(overlaps, "ENTRIES_PER_BLOCK", 32)
    random = np.random.default_rng(seed)
    a = np.append(nuclei(random, 70, side), blob(random, (30, 30), 40, 300, 0.1))
    b = np.concatenate([nudged(random, a[:55]), nuclei(random, 20, side, 5)])
    result = pathology.compare(a, b, threads=2)
    agree(result, outlines.reference_scores(a, b))
    assert dict(pathology.compare(a, b, threads=1)) == dict(result)


@pytest.mark.filterwarnings("ignore:.*seems to be")
def test_covered_area_with_duplicates_and_shared_edges():
    random = np.random.default_rng(3)
    a, b = (np.array([outlines.pixel_shape(random, 12, random.integers(0, 30, 2)) for _ in range(30)]) for _ in "ab")
    a = np.concatenate([a, a[:5], a[:2]])
    expected = outlines.reference_scores(a, b)
    agree(pathology.compare(a, b), {key: expected[key] for key in ("jaccard", "dice", "overlapping_pairs")})


def test_a_set_against_itself_scores_exactly_one():
    cells = nuclei(np.random.default_rng(4), 100, 150)
    result = pathology.compare(cells, cells[::-1])
    assert [result[key] for key in RATIOS if key != "mean_pair_iou"] == [1] * 7


def test_a_stray_object_far_away_changes_no_pair():
    cells = nuclei(np.random.default_rng(5), 300, 300)
    stray = np.append(cells, shapely.box(1e9, -1e9, 1e9 + 5, -1e9 + 5))
    assert pathology.compare(stray, cells).overlapping_pairs == pathology.compare(cells, cells).overlapping_pairs


@pytest.mark.parametrize("seed", range(20))
def test_matching_is_optimal(seed):
    random = np.random.default_rng(seed)
    weights = random.random(random.integers(1, 40, 2)).round(1 + seed % 3)
    weights *= random.random(weights.shape) < 0.25
    pairs = np.argwhere(weights).astype(np.int32).copy()
    chosen = pairs[matching.maximum_weight(pairs, weights[weights > 0])]
    assert len(set(chosen[:, 0])) == len(set(chosen[:, 1])) == len(chosen)
    assert weights[tuple(chosen.T)].sum() == pytest.approx(weights[linear_sum_assignment(weights, maximize=True)].sum())


def test_an_iou_of_exactly_a_half_is_no_match():
    assert pathology.compare([shapely.box(0.1, 0.1, 0.7, 0.4)], [shapely.box(0.1, 0.1, 0.4, 0.4)]).tp == 0


def test_f1_by_threshold_and_by_centroid():
    random = np.random.default_rng(6)
    a = nuclei(random, 80, 100)
    b = nudged(random, a[:70], 3)
    result = pathology.compare(a, b, metrics="f1,centroid", radius=5)
    ious = outlines.shared_table(a, b)[1]
    assert [step["tp"] for step in result.f1] == [
        len(outlines.matched(ious, step["iou_above"])[0]) for step in result.f1
    ]
    near = shapely.distance(shapely.centroid(a)[:, None], shapely.centroid(b)) <= 5
    assert result.centroid["f1"] == 2 * near[linear_sum_assignment(near, maximize=True)].sum() / 150


def test_hausdorff_distances():
    random = np.random.default_rng(7)
    box = shapely.box(0, 0, 20, 20)
    cases = [(box - shapely.box(6, 8, 14, 20), box), (box, box - shapely.box(9, 9, 11, 11))]
    for a, b in cases + [(blob(random, roughness=0.3), blob(random, (1, 0), roughness=0.3)) for _ in range(5)]:
        steps = (np.arange(4000) + 0.5) / 4000
        ways = [
            shapely.distance(p.boundary.interpolate(steps, normalized=True), q.boundary) for p, q in ((a, b), (b, a))
        ]
        result = pathology.compare([a], [b], metrics="hausdorff")
        assert 0 <= result.mean_hausdorff - np.max(ways) + 1e-4 < 0.02
        assert result.mean_hd95 == pytest.approx(np.percentile(ways, 95, axis=1).max(), abs=0.15)


def test_classes_splits_and_merges(tmp_path):
    def cell(left, right, name):
        return feature(shapely.box(left, 0, right, 10), classification={"name": name})

    a = [cell(0, 10, "A"), cell(20, 30, "A"), cell(40, 50, "B"), cell(60, 70, "B"), cell(70, 80, "B")]
    b = [cell(0, 8, "A"), cell(20, 30, "B"), cell(40, 45, "B"), cell(45, 50, "B"), cell(60, 80, "C")]
    result = pathology.compare(write_geojson(tmp_path / "a", a), write_geojson(tmp_path / "b", b), metrics="all")
    assert (result.splits, result.merges) == (1, 1)
    assert result.classes["A"] == pytest.approx({"tp": 1, "fp": 0, "fn": 1, "dq": 2 / 3, "sq": 0.8, "pq": 1.6 / 3})
    assert result.mean_class_pq == pytest.approx(1.6 / 9)
    assert pathology.compare(tmp_path / "a", [shapely.box(0, 0, 9, 9)], metrics="classes").mean_class_pq is None
    assert [tuple(cell.values()) for cell in result.confusion] == [
        ("A", "A", 1),
        ("A", "B", 1),
        ("B", None, 3),
        (None, "B", 2),
        (None, "C", 1),
    ]


@pytest.mark.parametrize("empty", [[], np.zeros((5, 5), int)], ids=["outlines", "mask"])
def test_empty_sides(empty):
    with pytest.warns(InputWarning, match="both empty"):
        assert {pathology.compare(empty, empty, metrics="all")[key] for key in RATIOS} == {1}
    for sides in ((empty, [shapely.box(0, 0, 1, 1)]), ([shapely.box(0, 0, 1, 1)], empty)):
        with pytest.warns(InputWarning, match="no objects"):
            result = pathology.compare(*sides, metrics="all")
        assert {result[key] for key in RATIOS} == {0}
        assert (result.fp + result.fn, result.mean_hausdorff, len(result.pairs())) == (1, None, 1)


def test_within_clips_both_sides_to_the_union_of_the_regions():
    random = np.random.default_rng(8)
    a = nuclei(random, 120, 200)
    regions = [blob(random, (60, 60), 60, 400, 0.05), blob(random, (90, 90), 60)]
    b = nudged(random, a)
    inside = [cut[shapely.area(cut) > 0] for cut in (side & shapely.union_all(regions) for side in (a, b))]
    agree(pathology.compare(a, b, within=regions), outlines.reference_scores(*inside))


def test_within_cuts_hundreds_of_objects_along_a_long_edge():
    random = np.random.default_rng(3)
    a = nuclei(random, 900, 600)
    b = nudged(random, a)
    region = shapely.union_all([blob(random, centre, 30, 200, 0.05) for centre in random.uniform(0, 600, (70, 2))])
    assert np.count_nonzero(shapely.overlaps(a, region)) > 200
    inside = [cut[shapely.area(cut) > 0] for cut in (a & region, b & region)]
    agree(pathology.compare(a, b, within=[region]), outlines.reference_scores(*inside))


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, (1, 1)), (1, (20, -13)), (1, (4e4, 7e3)), (4, (0, 0)), (0.2525, (30, 5)), (1.004, (0, 0))]
)
def test_misalignment_is_estimated(scale, offset):
    random = np.random.default_rng(9)
    a = nuclei(random, 400, 900)
    b = shapely.transform(nudged(random, a[:360], 0.5), lambda points: (points - offset) / scale)
    with pytest.warns(InputWarning, match="shifted" if scale == 1 else "scaled") as caught:
        pathology.compare(a, b)
    words = str(caught[0].message).split()
    found = {"scale": float(words[words.index("--scale") + 1])} if scale != 1 else {}
    found["offset"] = [float(part) for part in words[words.index("--offset") + 1].split(",")]
    with warnings.catch_warnings(action="error"):
        assert pathology.compare(a, b, **found).pq == pytest.approx(
            pathology.compare(a, b, scale=scale, offset=offset).pq, abs=0.01
        )


def test_scattered_labels_are_not_traced_to_try_a_shift(monkeypatch):
    monkeypatch.setattr("biolanes.pathology.placing._fit", lambda *_: pytest.fail("a shift was tried"))
    a, b = np.random.default_rng(0).integers(0, 3000, (2, 1000, 1000))
    assert pathology.compare(a, b, mask="objects").pq == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [6, 30, 300])
def test_poor_agreement_alone_is_no_misalignment(count):
    random = np.random.default_rng(count)
    a = nuclei(random, count, 20 * count**0.5)
    for b in (nudged(random, a, 1), nudged(random, a, 5), nuclei(random, count, 20 * count**0.5)):
        assert not pathology.compare(a, b).warnings


@pytest.mark.parametrize(
    "option", [{"scale": 0}, {"offset": "left"}, {"metrics": "iou"}, {"radius": -1}, {"mask": "yes"}]
)
def test_bad_options(option):
    with pytest.raises(InputError, match=next(iter(option)).rstrip("s")):
        pathology.compare([], [], **option)


@pytest.mark.parametrize("vertices", [300, 9000])
def test_hausdorff_of_long_outlines(vertices):
    random = np.random.default_rng(vertices)
    a, b = (outlines.blob(random, (0, 0), 1000, vertices, 0.003) - outlines.blob(random, (x, 0), 90) for x in (0, 200))
    rings = [shapely.get_rings(shape) for shape in (a, b)]
    expected = shapely.hausdorff_distance(rings[0][1], rings[1][1], densify=0.001)
    assert pathology.compare([a], [b], metrics="hausdorff").mean_hausdorff == pytest.approx(expected, abs=0.02)


def test_a_grid_finds_all_neighbours():
    points, others = np.random.default_rng(9).normal(0, 30, (2, 300, 2))
    distances = np.hypot(*(others[:, None] - points).T).T
    for cell, radius in ((5, 5), (1e-9, 8), (40, 3)):
        i, j, _ = Grid(points, cell).near(others, radius)
        assert sorted(zip(i, j, strict=True)) == list(zip(*np.nonzero(distances <= radius), strict=True))
        i, j = Grid(points, cell).nearest(others, radius)
        assert (j == distances.argmin(axis=1)[i]).all()


def test_two_empty_sets_have_every_score():
    with pytest.warns(InputWarning, match="both empty"):
        result = pathology.compare([], [], metrics="all")
    assert (result.mean_class_pq, result.classes, result.centroid["f1"], result.mean_hd95) == (None, {}, 1, None)


@pytest.mark.parametrize("count", [0, 1, 1001, 300_001])
def test_the_index_is_sorted_in_parts(count, monkeypatch):
    monkeypatch.setattr(overlaps, "_ENTRIES_PER_SORT", 100)
    entries = np.random.default_rng(0).integers(1000, size=count)
    expected = np.sort(entries)
    with flow.Runtime(8):
        overlaps._sort(entries)
    assert np.array_equal(entries, expected)


def test_thousands_of_objects_on_one_spot_are_refused():
    pile = np.full(20_000, shapely.box(0, 0, 5, 5))
    with pytest.raises(InputError, match="on top of one another"):
        pathology.compare(pile, pile[:1])
