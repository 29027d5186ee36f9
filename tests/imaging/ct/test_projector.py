import numpy as np
import pytest

from biolanes import InputError, imaging, lanes
from tests.imaging import phantoms

FAN = {"beam": "fan", "source_distance": 110, "detector_distance": 40}
CONE = FAN | {"beam": "cone"}
BEAMS = {"thin fan": FAN | {"rows": 2}, "deep parallel": {"rows": 13}, "cone": CONE}


def random_geometry(seed):
    random = np.random.default_rng(seed)
    beam = ("parallel", "fan", "cone")[seed % 3]
    columns, rows = int(random.choice([1, 2, 15, 17, 33, 70])), int(random.choice([1, 3, 9, 16, 17, 40]))
    settings = {"axis": random.uniform(0, columns - 1), "pixel_size": 1.0, "pixel_height": random.uniform(0.5, 2)}
    if beam != "parallel":
        settings |= {
            "source_distance": random.uniform(2.5, 9) * (columns + 1),
            "detector_distance": random.uniform(0, 50),
        }
    if beam == "cone":
        settings |= {"centre_row": random.uniform(0, rows), "slices": int(random.integers(1, 50))}
    return imaging.Geometry([0, 45, 90, *random.uniform(-360, 360, 4)], columns, rows, beam, **settings)


def mismatch(geometry, seed=0):
    projector, random = imaging.Projector(geometry), np.random.default_rng(seed)
    x, y = random.normal(size=projector.volume_shape), random.normal(size=projector.projection_shape)
    forward = projector.forward(x)
    return abs(np.vdot(forward, y) - np.vdot(x, projector.back(y))) / np.linalg.norm(forward)


@pytest.mark.parametrize("seed", range(30))
def test_back_is_the_transpose_of_forward(seed):
    assert mismatch(random_geometry(seed), seed) < 1e-5


@pytest.mark.parametrize("voxel", [0.2, 1.1, 2.0])
def test_the_transpose_holds_for_fine_and_coarse_voxels(voxel):
    assert mismatch(imaging.Geometry([10, 130], 24, 70, voxel_size=voxel, **CONE)) < 1e-5


@pytest.mark.parametrize("beam", [{}, FAN, CONE, CONE | {"voxel_size": 0.4, "centre_row": 20.2}])
def test_projections_match_exact_chords(beam):
    geometry = imaging.Geometry([0, 17, 45, 90, 200, 301], 64, 48, axis=33.3, pixel_size=0.8, **beam)
    found = imaging.Projector(geometry).forward(phantoms.truth(geometry, 15))
    exact = phantoms.integrals(geometry, 15, fine=4)
    assert phantoms.relative_error(found, exact) < 0.035
    assert found.sum() == pytest.approx(exact.sum(), rel=2e-3)


def test_a_uniform_slice_projects_without_ripples():
    found = imaging.Projector(imaging.Geometry([0, 30, 45], 64)).forward(np.ones((64, 64)))
    np.testing.assert_allclose(found[:2, 24:40], np.outer([64, 64 / np.cos(np.pi / 6)], np.ones(16)), rtol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_a_thin_stack_projects_as_it_does_within_a_deep_one(seed):
    random = np.random.default_rng(seed)
    columns, slices, voxel = (
        int(random.choice([3, 31, 70, 300])),
        int(random.choice([1, 2, 11])),
        (1, 0.7, 1.9)[seed % 3],
    )
    fan = {"beam": "fan", "source_distance": random.uniform(0.9, 4) * (columns + 2), "detector_distance": 0}
    settings = {"axis": random.uniform(0, columns - 1), "voxel_size": voxel} | (fan if seed % 2 else {})
    angles = [0, 45, 90, 135, *random.uniform(-360, 360, 4)]
    thin, deep = (imaging.Projector(imaging.Geometry(angles, columns, rows, **settings)) for rows in (slices, 16))
    x, y = random.random(deep.volume_shape), random.random(deep.projection_shape)
    np.testing.assert_allclose(thin.forward(x[..., :slices]), deep.forward(x)[:, :slices], rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(thin.back(y[:, :slices]), deep.back(y)[..., :slices], rtol=1e-4, atol=1e-3)


def assert_same_as_on_the_host(beam):
    geometry, random = (
        imaging.Geometry([20, 95], 35, **{"rows": 17, "size": 9} | beam, axis=29.5),
        np.random.default_rng(0),
    )
    projector = imaging.Projector(geometry, threads=1)
    x, y = random.random(projector.volume_shape), random.random(projector.projection_shape)
    found = projector.forward(x), projector.back(y)
    with lanes.use(lanes.host_target()):
        np.testing.assert_allclose(found[0], projector.forward(x), atol=2e-5)
        np.testing.assert_allclose(found[1], projector.back(y), atol=2e-5)


@pytest.mark.parametrize("beam", BEAMS.values(), ids=BEAMS)
def test_every_instruction_set_agrees(target, beam):
    assert_same_as_on_the_host(beam)


@pytest.mark.parametrize("beam", BEAMS.values(), ids=BEAMS)
def test_a_warp_agrees(warp, beam):
    assert_same_as_on_the_host(beam)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"beam": "helix"}, "beam must be one of"),
        ({"beam": "cone"}, "needs source_distance"),
        ({"source_distance": 100}, "parallel beam has no"),
        (CONE | {"source_distance": 5, "detector_distance": 0}, "too close"),
        ({"pixel_size": 0}, "above 0"),
        ({"pixel_size": "1 mm"}, "must be a number"),
        ({"size": 2.5}, "whole number"),
        ({"axis": 99}, "outside the detector"),
        ({"slices": 5}, "a slice for each"),
        ({"voxel_size": 1e-9, "size": 10}, "detector pixels"),
    ],
)
def test_an_impossible_geometry_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        imaging.Geometry([0, 90], 32, **settings)


def test_an_array_of_another_shape_is_refused():
    with pytest.raises(InputError, match="must be 8 x 8 x 1 real numbers, not 8 x 9"):
        imaging.Projector(imaging.Geometry([0], 8)).forward(np.ones((8, 9)))


def test_many_threads_get_narrower_bands_and_the_same_projections():
    geometry = imaging.Geometry([10.0, 55.0, 200.0], 100, 100, "cone", source_distance=250, detector_distance=80)
    volume = np.random.default_rng(0).random(imaging.Projector(geometry).volume_shape, np.float32)
    one, many = (imaging.Projector(geometry, threads=threads).forward(volume) for threads in (1, 64))
    np.testing.assert_array_equal(one, many)
