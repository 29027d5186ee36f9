"""Each solver on a device: the CPU's result, with little more on the bus than its inputs and outputs."""

from functools import partial

import numpy as np
import pytest
from scipy import ndimage

from biolanes import flow, imaging, lanes
from biolanes.imaging.ct import iterative, planning
from biolanes.imaging.registration import fluid
from biolanes.imaging.registration.edges import EdgeComparison
from biolanes.imaging.registration.grids import NO_FIELD
from biolanes.imaging.registration.levels import pyramids_of
from biolanes.imaging.registration.metrics import Comparison
from biolanes.imaging.restoration import deblurring, nonlocal_means
from tests.flow import spread
from tests.imaging import phantoms

pytestmark = pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
CONE = {"beam": "cone", "source_distance": 60, "detector_distance": 0}


def blobs(*shape, seed=0):
    random = np.random.default_rng(seed)
    return np.float32(
        50 + 40 * (ndimage.gaussian_filter(random.normal(size=shape), 2) > 0) + random.normal(0, 3, shape)
    )


def check(run, *inputs, tolerance=1e-5):
    """`run(device)` gives an array."""
    expected = run("cpu")
    with lanes.traffic() as seen:
        found = run("cuda")
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())
    assert seen.launches
    assert seen.bytes_up + seen.bytes_down <= 3 * sum(array.nbytes for array in (*inputs, found))


@pytest.mark.parametrize(
    "options",
    [
        {"noise": "poisson"},
        {"method": "tv", "noise": "rician"},
        {"blur": 1.0, "noise": "poisson"},
        {"kernel": np.eye(3) + 0.1},
    ],
    ids=["nlm", "tv", "blur", "kernel"],
)
def test_denoising(gpu, options, monkeypatch):
    monkeypatch.setattr(nonlocal_means, "_NEIGHBOURS", {0: 4})
    monkeypatch.setattr(deblurring, "_MOST_STEPS", 4)
    image = blobs(12, 40)
    check(lambda device: imaging.denoise(image, sigma=3, device=device, **options).data, image)


@pytest.mark.parametrize(
    "compare", [partial(Comparison, metric="ncc"), partial(Comparison, metric="mi"), EdgeComparison]
)
def test_the_fluid(gpu, compare):
    fixed = blobs(64, 60)
    moving = np.roll(fixed, 1, 0)
    levels = pyramids_of(imaging.Volume(fixed), imaging.Volume(moving), "mi", (fixed > 45, moving > 45)).levels()
    schedule = fluid.FINEST._replace(most_steps=2)
    start = fluid.solve(compare, levels[1], np.eye(4), NO_FIELD, None, schedule).field

    def run(device):
        with flow.Runtime(1, device):
            return fluid.solve(compare, levels[0], np.eye(4), start, levels[1].fixed.grid, schedule).field

    check(run, fixed, moving, tolerance=1e-3)


@pytest.mark.parametrize("method", ["chan-vese", "geodesic"])
def test_a_contour(gpu, method):
    image = np.pad(np.full((8, 8), 100.0), 12) + np.random.default_rng(0).normal(0, 5, (32, 32))
    segment = partial(imaging.segment, image, box=(11, 11, 21, 21), method=method)
    check(lambda device: np.float32(segment(device=device).data), image)


def scan(views, columns, rows, **beam):
    geometry = imaging.Geometry(np.arange(views) * 360 / views, columns, rows, **beam)
    return geometry, np.float32(phantoms.integrals(geometry, 4, 1))


@pytest.mark.parametrize(("method", "rows", "beam"), [("sart-tv", 16, CONE), ("em-tv", 1, {}), ("fbp", 16, {})])
def test_ct(gpu, method, rows, beam, monkeypatch):
    monkeypatch.setattr(planning, "_COARSE_SIZE", 0)
    monkeypatch.setattr(iterative, "_FIRST_TV_STEPS", 2)
    monkeypatch.setattr(iterative, "_TV_STEPS", 2)
    geometry, integrals = scan(3, 8 if rows > 1 else 32, rows, **beam)
    reconstruct = partial(imaging.reconstruct_ct, integrals, geometry=geometry, method=method, iterations=1)
    check(lambda device: reconstruct(device=device).data, integrals)


def test_the_projector(gpu):
    geometry, integrals = scan(2, 6, 13, **CONE)
    volume = imaging.Projector(geometry).back(integrals)
    check(lambda device: imaging.Projector(geometry, device=device).back(integrals), integrals)
    check(lambda device: imaging.Projector(geometry, device=device).forward(volume), volume)


def test_a_reconstruction_on_a_device_carries_on_from_its_checkpoint(gpu, tmp_path):
    geometry, integrals = scan(4 * 16, 3, 16)
    run = partial(imaging.reconstruct_ct, integrals, geometry=geometry, method="fbp")
    found, _ = spread.kill_and_resume(partial(run, device="cuda", resume=tmp_path), 2)
    np.testing.assert_allclose(found.data, run().data, atol=1e-6)


def test_a_volume_that_does_not_fit_runs_on_the_cpu(fake_cupy):
    image = blobs(20, 20, 20)
    fake_cupy.free_bytes = 4 * image.nbytes
    with lanes.traffic() as seen:
        found = imaging.denoise(image, method="tv", device="cuda")
    np.testing.assert_array_equal(found.data, imaging.denoise(image, method="tv").data)
    assert not seen.launches
    assert "the job needs" in seen.reasons[0]


def test_mri_and_mppca_stay_on_the_cpu_and_say_why(fake_cupy):
    kspace = phantoms.kspace(phantoms.head_image((32, 32)), 4, phantoms.pattern((32, 32), 2, 12), 0.01, 0)
    with lanes.traffic() as seen:
        imaging.reconstruct_mri(np.array(kspace), order="coil,x,y", iterations=2, device="cuda")
        imaging.denoise(imaging.Series(blobs(8, 8, 8, 6), np.eye(4)), method="mppca", device="cuda")
    assert not seen.launches
    assert seen.reasons == ["MRI is reconstructed with NumPy's FFT", "of the methods, only nlm and tv run on a GPU"]
