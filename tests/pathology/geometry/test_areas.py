import numpy as np
import pytest
import shapely

from biolanes import InputError, InputWarning, flow, pathology
from biolanes.flow.testing import SimulatedDevice
from biolanes.pathology.geometry.areas import plan_areas, planned_areas
from biolanes.pathology.geometry.kernels.layout import LONG
from tests.pathology.outlines import blob, filled, nuclei, pixel_shape, reference_scores


def check(a, b, method="auto", exact=False):
    found = pathology.intersection_area(a, b, method, threads=1)
    expected = shapely.area(shapely.intersection(a, b))
    assert (abs(found - expected) <= (0 if exact else 1e-9) * np.maximum(shapely.area(a), shapely.area(b))).all()
    return found


def smooth_shapes(random, count, centre, most=70):
    def one():
        shape = blob(random, centre + random.uniform(-5, 5, 2), vertices=random.integers(3, most))
        other = blob(random, centre + random.uniform(-9, 9, 2), 3)
        return (shape, shape - other, shape | other)[random.integers(3)]

    return np.array([one() for _ in range(count)])


def coast(vertices, phase=0.0, centre=5e4):
    turns = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    radii = 300 + 60 * np.sin(7 * turns + phase) + 9 * np.sin(101 * turns)
    return shapely.Polygon(centre + radii[:, None] * np.column_stack([np.cos(turns), np.sin(turns)]))


@pytest.mark.parametrize("method", ["auto", "edges", "index"])
@pytest.mark.parametrize("centre", [0, -1e5, 1e5])
def test_smooth_shapes_with_holes_and_parts(target, method, centre):
    random = np.random.default_rng(1)
    assert check(smooth_shapes(random, 100, centre), smooth_shapes(random, 100, centre), method).any()


def test_packed_hundredths_are_the_same_floats(target):
    random = np.random.default_rng(2)
    a, b = (shapely.transform(nuclei(random, 60, 10), lambda p: (p - 99_990).round(2)) for _ in "ab")
    assert pathology.read(a).shapes.packed.all()
    check(a, b)


@pytest.mark.parametrize(
    ("method", "size"), [("bitmask", 63), ("pixelbox", 20), ("pixelbox", 700), ("edges", 64), ("auto", 90)]
)
def test_pixel_shapes_are_exact(target, method, size):
    random = np.random.default_rng(size)
    a, b = (np.array([pixel_shape(random, size, random.integers(-9, 9, 2) - 1000) for _ in range(40)]) for _ in "ab")
    assert check(a, b, method, exact=True).any()


@pytest.mark.parametrize("method", ["auto", "pixelbox", "edges"])
def test_large_pixel_regions_are_exact(method):
    pixels = np.random.default_rng(3).random((2, 45, 45)) < 0.7
    a, b = (shapely.union_all(shapely.box(5 * x, 5 * y, 5 * x + 5, 5 * y + 5)) for y, x in map(np.nonzero, pixels))
    b = shapely.transform(b, lambda points: points + np.array([2, 3]))
    assert shapely.get_num_coordinates(a) > LONG
    check(a, b, method, exact=True)


def test_huge_regions_against_nuclei_and_each_other(target):
    random = np.random.default_rng(4)
    region = coast(5000) - shapely.union_all([blob(random, 5e4 + random.uniform(-200, 200, 2), 20) for _ in range(15)])
    cells = shapely.transform(nuclei(random, 100, 760), lambda points: points + 5e4 - 380)
    found = check(cells, region)
    assert {0.0, 1.0} < set((found / pathology.read(cells).areas).tolist())
    check(region, np.array([coast(3000, 1.0), region]))


@pytest.mark.filterwarnings("ignore:.*If each part is a cell")
@pytest.mark.parametrize("seed", range(6))
def test_tiled_regions_score_as_their_unions_do(seed):
    """Many holes, long spikes that can't be cut far, and regions that overlap their own set."""
    random = np.random.default_rng(seed)
    holes = shapely.union_all(shapely.transform(nuclei(random, 300, 500), lambda points: points + 5e4 - 250))
    spiky = blob(random, (5e4, 5e4), 350, 1500, roughness=random.choice([0.02, 0.9]))
    a = np.array([coast(4000) - holes, spiky])
    b = np.array([coast(2500, seed / 9), holes, holes.geoms[0]])
    result = pathology.compare(a, b)
    expected = reference_scores(a, b)
    for key in ("jaccard", "dice", "aji", "aji_plus", "pq"):
        assert result[key] == pytest.approx(expected[key], rel=1e-10)
    assert pathology.intersection_area(a[0], holes) == 0 == result.reference_repairs


def test_a_long_outline_that_crosses_itself_is_filled():
    points = shapely.get_coordinates(coast(3000))[:-1]
    points[[100, 900, 2000]] = points[[900, 2000, 100]]
    with pytest.warns(InputWarning, match="self-intersected"):
        found = pathology.read([points])
    assert pathology.intersection_area(found, coast(2000, 1.0)) == pytest.approx(
        (filled(points) & coast(2000, 1.0)).area
    )
    assert found.centroids()[0] == pytest.approx(filled(points).centroid.coords[0], abs=1e-6)


def test_every_method_on_a_warp(warp):
    random = np.random.default_rng(5)
    check(smooth_shapes(random, 2, 1e5), smooth_shapes(random, 2, 1e5), "edges")
    check(blob(random, (5e4 + 300, 5e4), 30), coast(1100), "index")
    for method, size in (("bitmask", 50), ("pixelbox", 100), ("edges", 20)):
        check(pixel_shape(random, size), pixel_shape(random, size, (2, 1)), method, exact=True)


def test_the_area_step_on_a_device():
    random = np.random.default_rng(6)
    device = SimulatedDevice()
    a = nuclei(random, 50, 60)
    b = nuclei(random, 50, 60)
    assert dict(pathology.compare(a, b, device=device)) == dict(pathology.compare(a, b))
    first = pathology.read(a).shapes
    pairs = np.zeros((1, 2), np.int32)
    with flow.Runtime(device=device) as runtime:
        graph = flow.Graph()
        out = graph.items("out")
        place = runtime.places[device.name]
        plan = plan_areas(first, first, pairs)
        step = graph.step(writes=lambda tag: out[tag], portable=True, place=place)(
            lambda _: planned_areas(first, first, plan)
        )
        assert graph.run(tags={step: [0]}, want=[out[0]])[0] == pytest.approx(a[0].area)
    assert device.calls["upload"]


@pytest.mark.parametrize("centre", [0, 1e5])
def test_touching_and_disjoint_shapes_share_exactly_nothing(centre):
    random = np.random.default_rng(7)
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(centre + random.uniform(0, 90, (40, 2)))))
    finer = shapely.segmentize(cells, 0.7)  # its new vertices miss the neighbours' edges by rounding
    found = pathology.intersection_area(cells[:, None], finer[None])
    assert (found[~np.eye(40, dtype=bool)] == 0).all()
    assert np.diag(found) == pytest.approx(shapely.area(cells), rel=1e-9)


def test_a_thin_true_overlap_counts():
    a = shapely.box(1e5, 1e5, 1e5 + 10, 1e5 + 10)
    b = shapely.box(1e5 + 10 - 1e-7, 1e5, 1e5 + 20, 1e5 + 10)
    assert pathology.intersection_area(a, b) == pytest.approx(1e-6, rel=1e-3)


def scribbles(random):
    """Paths that cross, retrace and touch themselves: in general position, on a coarse grid, and along pixel edges."""
    for _ in range(60):
        yield random.uniform(0, 20, (random.integers(4, 14), 2))
        yield random.integers(0, 5, (random.integers(4, 14), 2)) * 4.0
        corners = random.integers(0, 20, (random.integers(3, 7), 2))
        yield np.column_stack([corners[:, 0].repeat(2), np.roll(corners[:, 1].repeat(2), -1)]).astype(float)
    yield np.tile([[0.0, 0], [9, 0], [9, 9], [0, 9]], (2, 1))
    yield np.cumsum(random.normal(0, 1, (400, 2)), axis=0)


@pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
def test_crossing_outlines_are_filled_by_non_zero_winding():
    random = np.random.default_rng(8)
    paths = list(scribbles(random))
    expected = np.array([filled(path) for path in paths])
    assert pathology.read(paths).areas == pytest.approx(shapely.area(expected), abs=1e-9)
    found = pathology.intersection_area(paths, paths[1:] + paths[:1])
    assert found == pytest.approx(shapely.area(shapely.intersection(expected, np.roll(expected, -1))), abs=1e-9)


def test_a_bow_tie_is_both_its_lobes():
    with pytest.warns(InputWarning, match="1 of its outlines self-intersected"):
        assert (
            pathology.intersection_area(
                shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)]), shapely.box(0, 0, 10, 10)
            )
            == 50
        )


def test_broadcasting_pairs_and_what_has_no_area():
    boxes = shapely.box(np.arange(3), 0, np.arange(3) + 2, 1)
    assert pathology.intersection_area(boxes[:, None], boxes).tolist() == [[2, 1, 0], [1, 2, 1], [0, 1, 2]]
    assert pathology.intersection_area(boxes, boxes, pairs=[[0, 2], [1, 2]]).tolist() == [1, 2]
    assert pathology.intersection_area([None, shapely.Point(1, 0.5), shapely.Polygon()], boxes[0]).tolist() == [0, 0, 0]
    assert pathology.intersection_area([], []).shape == (0,)
    with pytest.raises(InputError, match="can't be paired"):
        pathology.intersection_area(boxes, boxes[:2])


@pytest.mark.parametrize(
    ("shape", "method", "cause"),
    [
        (shapely.box(0, 0, 1.5, 1), "pixelbox", "follow pixel edges"),
        (shapely.box(0, 0, 64, 1), "bitmask", "at most 63"),
        (shapely.box(0, 0, 1, 1), "fast", "method must be"),
        (shapely.box(0, 0, 1e200, 1), "auto", "object 1: a coordinate is 1e"),
    ],
)
def test_what_a_method_cannot_do_is_refused(shape, method, cause):
    with pytest.raises(InputError, match=cause):
        pathology.intersection_area(shape, shape, method)
