from dataclasses import replace

import numpy as np
import pytest

from biolanes import InputError, InputWarning, imaging
from biolanes.imaging.ct import planning
from tests.imaging import phantoms
from tests.imaging.phantoms import relative_error

pytestmark = pytest.mark.filterwarnings("error")

FAN = {"beam": "fan", "source_distance": 120, "detector_distance": 0}
CONE = FAN | {"beam": "cone"}


def scan(views=30, arc=180, columns=64, rows=1, radius=30, **settings):
    geometry = imaging.Geometry(np.arange(views) * arc / views, columns, rows, **settings)
    return 0.05 * phantoms.integrals(geometry, radius), geometry, 0.05 * phantoms.truth(geometry, radius)


def counted(integrals, photons=1e5):
    return np.random.default_rng(0).poisson(photons * np.exp(-integrals)).astype(np.float32)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"arc": 360},
        {"arc": -180, "pixel_size": 0.5, "radius": 14, "axis": 29.8},
        {"arc": 250},
        {"arc": 360, **FAN},
        {"arc": 215, **FAN},
        {"arc": 360, "axis": 8.5, **FAN},
        {"arc": 360, "rows": 24, "detector_distance": 90, "radius": 17} | {"beam": "cone", "source_distance": 120},
        {"pixel_size": 1, "voxel_size": 2},
    ],
    ids=str,
)
def test_filtered_back_projection_gives_attenuation(settings):
    data, geometry, truth = scan(180, **settings)
    found = imaging.reconstruct_ct(data, geometry=geometry, method="fbp")
    assert relative_error(found, truth) < 0.13
    inside = truth == np.median(truth[truth > 0])
    assert np.median(found.data[inside]) == pytest.approx(0.02, rel=0.015)
    assert found.spacing[0] == pytest.approx(geometry.grid.voxel)


@pytest.mark.parametrize("method", ["sart-tv", "em-tv"])
@pytest.mark.parametrize(
    "beam", [{}, {"arc": 360, **FAN}, {"arc": 360, "rows": 21, **CONE}], ids=["parallel", "fan", "cone"]
)
def test_few_views_are_enough(method, beam):
    data, geometry, truth = scan(21, **beam)
    found = imaging.reconstruct_ct(counted(data), geometry=geometry, flat=1e5, method=method)
    assert relative_error(found, truth) < 0.12
    assert relative_error(imaging.reconstruct_ct(data, geometry=geometry, method="fbp"), truth) > 0.25
    assert found.data.min() >= 0
    assert found.history.convergence.residual < 0.02


@pytest.mark.parametrize("factor", [1e-6, 1e5])
def test_the_defaults_follow_the_scale_of_the_data(factor):
    data, geometry, _ = scan()
    expected = imaging.reconstruct_ct(data, geometry.angles).data
    assert relative_error(imaging.reconstruct_ct(data * factor, geometry.angles).data / factor, expected) < 2e-3


def test_a_stack_of_several_slabs_has_no_seams_and_no_thread_changes_it():
    data, geometry, truth = scan(20, columns=32, rows=131, radius=15, pixel_height=0.15)
    found = imaging.reconstruct_ct(data, geometry=geometry, threads=1).data
    assert max(relative_error(found[..., z], truth[..., z]) for z in range(131)) < 0.15
    np.testing.assert_array_equal(imaging.reconstruct_ct(data, geometry=geometry, threads=3).data, found)


def test_unrelated_slices_do_not_bleed_into_each_other():
    data, geometry, truth = scan()
    found = imaging.reconstruct_ct(data * np.array([1, 0, 1, 0, 1], np.float32)[:, None], geometry.angles).data
    assert found[..., 1::2].max() < 0.01 * truth.max()
    assert relative_error(found[..., 2], truth) < 0.08


def test_a_region_is_the_middle_of_the_whole():
    data, geometry, truth = scan()
    assert relative_error(imaging.reconstruct_ct(data, geometry.angles, size=24), truth[20:44, 20:44]) < 0.06


def test_an_object_wider_than_the_detector_leaves_no_bright_rim():
    data, geometry, truth = scan(60, radius=50)
    middle = np.s_[10:54, 10:54]
    assert relative_error(imaging.reconstruct_ct(data, geometry=geometry).data[middle], truth[middle]) < 0.2


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"arc": 120},
        {"views": 12},
        {"views": 180, "radius": 60},
        {"radius": 48},
        {"arc": 360, **FAN},
        {"arc": 220, "views": 60, **FAN},
        {"arc": 360, "rows": 9, **CONE},
        {"arc": 360, "views": 120, "axis": 12.3, "radius": 60},
    ],
    ids=str,
)
def test_the_axis_is_found(settings):
    settings = {"columns": 96, "axis": 41.2, "radius": 36} | settings
    data, geometry, _ = scan(**settings)
    beam = {key: settings[key] for key in FAN if key in settings}
    found = imaging.reconstruct_ct(counted(data), geometry.angles, flat=1.02e5, method="fbp", **beam)
    assert found.history.axis == pytest.approx(geometry.axis, abs=0.25)


@pytest.mark.parametrize("fault", ["none", "tilted flat field", "drifting flat field", "beam hardening"])
def test_the_axis_is_found_whether_or_not_the_views_are_consistent(fault):
    geometry = imaging.Geometry(np.arange(90) * 2, 128, axis=59.3)
    parts = [(density, (x + 0.15, y - 0.1, z), *rest) for density, (x, y, z), *rest in phantoms.HEAD]
    data = 0.05 * phantoms.integrals(geometry, 45, parts=parts)
    data += {
        "tilted flat field": np.linspace(0, 0.04, 128),
        "drifting flat field": np.linspace(0, 0.03, 90)[:, None, None],
        "beam hardening": -0.03 * data**2,
    }.get(fault, 0)
    found = imaging.reconstruct_ct(data, geometry.angles, method="fbp").history.axis
    assert found == pytest.approx(59.3, abs=0.02 if fault == "none" else 0.25)


def test_a_coarse_slice_is_better_for_being_subdivided(monkeypatch):
    data, geometry, truth = scan()
    found = imaging.reconstruct_ct(data, geometry=geometry)
    monkeypatch.setattr(planning, "subdivided", lambda geometry: geometry)
    plain = imaging.reconstruct_ct(data, geometry=geometry)
    assert relative_error(found, truth) < 0.85 * relative_error(plain, truth)
    np.testing.assert_array_equal(found.affine, plain.affine)


@pytest.mark.parametrize("method", ["fdk", "sart-tv"])
def test_the_end_slices_of_a_long_object_do_not_fade(method):
    data, geometry, truth = scan(60, 360, rows=20, **CONE)
    found = imaging.reconstruct_ct(data, geometry=geometry, method=method).data
    inside = truth[..., 0] == np.median(truth[truth > 0])
    assert found[..., 0][inside].mean() == pytest.approx(0.02, rel=0.03)


def test_the_real_tooth_comes_from_thirty_views(shared):
    raw = np.load(shared / "imaging/raw_ct/tooth.npz")
    fields = {"flat": raw["flat"], "dark": raw["dark"], "pixel_size": 1, "voxel_size": 2}
    full = imaging.reconstruct_ct(raw["counts"], raw["theta_deg"], method="fbp", **fields)
    few = imaging.reconstruct_ct(raw["counts"][:180:6], raw["theta_deg"][:180:6], **fields)
    assert (full.history.axis, few.history.axis) == pytest.approx((295.9, 295.9), abs=0.4)
    assert np.sqrt(np.mean((few.data - full.data) ** 2)) < 0.04 * full.data.max()


@pytest.mark.parametrize("method", ["sart-tv", "fbp"])
@pytest.mark.parametrize("fault", ["dead", "dead in the scan only", "noisy and dead", "hot", "zeros", "nan", "row"])
def test_a_faulty_detector_leaves_no_streaks(fault, method):
    data, geometry, _ = scan(rows=3)
    counts, flat = counted(data) + 100, np.full((2, 3, 64), 1e5 + 100)
    clean = imaging.reconstruct_ct(counts, geometry.angles, flat=flat, dark=100, method=method).data
    random = np.random.default_rng(1)
    if fault == "dead":
        counts[:, 1, 25:27] = flat[:, 1, 25:27] = 100
    elif fault == "dead in the scan only":
        counts[..., [0, 40]] = 0
    elif fault == "noisy and dead":
        counts[:, 0, 30] = random.normal(105, 5, 30)
    elif fault == "hot":
        counts[:, 2, 37] = 2**17
    elif fault == "row":
        counts[:, 1] = 0
    else:
        counts[random.random(counts.shape) < 0.003] = 0 if fault == "zeros" else np.nan
    with pytest.warns(InputWarning, match="readings are unusable"):
        found = imaging.reconstruct_ct(counts, geometry.angles, flat=flat, dark=100, method=method)
    assert relative_error(found, clean) < 0.05


def test_a_dead_pixel_among_line_integrals_is_mended():
    data, geometry, truth = scan()
    data[..., 28] = 0
    with pytest.warns(InputWarning, match="stuck detector pixels: 1"):
        assert relative_error(imaging.reconstruct_ct(data, geometry.angles), truth) < 0.08


def test_a_wire_on_the_axis_is_not_taken_for_a_fault():
    geometry = imaging.Geometry(np.arange(30) * 6, 65)
    parts = [(0.01, (0, 0, 0), (0.8, 0.8, 9), 0), (0.3, (0, 0, 0), (0.02, 0.02, 9), 0)]
    found = imaging.reconstruct_ct(phantoms.integrals(geometry, 30, 4, parts), geometry.angles).data
    assert found[32, 32] > 0.1


@pytest.mark.parametrize("air", [1, 5e4])
def test_counts_without_a_flat_field_are_recognised(air):
    data, geometry, truth = scan()
    with pytest.warns(InputWarning, match="counts but no flat field"):
        assert relative_error(imaging.reconstruct_ct(air * np.exp(-data), geometry.angles), truth) < 0.08


def test_views_may_come_in_any_order_unit_and_layout():
    data, geometry, truth = scan()
    order = np.random.default_rng(0).permutation(30)
    found = imaging.reconstruct_ct(
        data[order, 0].T, np.radians(geometry.angles[order]), angle_unit="radians", order="column,view"
    )
    assert found.shape == (64, 64)
    assert relative_error(found, truth) < 0.08


@pytest.mark.parametrize("method", ["sart-tv", "em-tv", "fbp"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 2), (3, 2, 5), (5, 9, 13)])
def test_tiny_and_empty_scans_stay_finite(shape, method):
    for data in (np.zeros(shape), np.random.default_rng(0).random(shape)):
        found = imaging.reconstruct_ct(data, arc=180, axis=0, values="integrals", method=method)
        assert found.shape == (shape[2], shape[2], shape[1])
        assert np.abs(found.data).max() <= 3 * data.max() + 1e-9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"angles": np.arange(29) * 6}, "29 angles for 30 projections"),
        ({"angles": np.arange(64) * 2}, "give the order"),
        ({"angles": np.arange(30) * np.pi / 30}, "looks like radians"),
        ({"angles": np.zeros(30)}, "all 30 angles are 0"),
        ({"size": 10**6}, "too large for memory"),
        ({"flat": np.ones((2, 63))}, "flat field is 2 x 63"),
        ({"flat": 1, "dark": 5}, "swapped"),
        ({"pixels": 1}, "no setting 'pixels'"),
        ({"method": "art"}, "method must be one of"),
        ({"strength": -1}, "strength must be"),
        ({"voxel_size": 2}, "needs the detector's pixel_size"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        imaging.reconstruct_ct(np.ones((30, 64)), **{"angles": np.arange(30) * 6} | options)


def test_a_geometry_must_fit_the_data():
    data, geometry, _ = scan()
    with pytest.raises(InputError, match="detector of 1 x 60"):
        imaging.reconstruct_ct(data, geometry=replace(geometry, columns=60))


@pytest.mark.parametrize("arc", [180, 360])
@pytest.mark.parametrize("axis", [31.5, 34])
def test_without_angles_a_full_turn_is_told_from_half_of_one(arc, axis):
    data, _, truth = scan(120, arc, radius=26, axis=axis)
    with pytest.warns(InputWarning, match=f"over {arc} degrees"):
        found = imaging.reconstruct_ct(counted(data), flat=1e5, method="fbp")
    assert relative_error(found, truth) < 0.15
