"""A reconstruction in coarse steps, or carried on from its last milestone, has the same bits."""

from functools import partial

import numpy as np
import pytest

from biolanes import cli, imaging
from biolanes.imaging.ct import rays, reconstruction
from tests.flow import spread
from tests.imaging import phantoms

pytestmark = pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
CONE = {"beam": "cone", "source_distance": 90, "detector_distance": 30}


def ct(method, views=24, rows=12, **beam):
    geometry = imaging.Geometry(np.arange(views) * 360 / views, 24, rows, **beam)
    return partial(imaging.reconstruct_ct, phantoms.integrals(geometry, 8, 1), geometry=geometry, method=method)


def mri(method, slices):
    sampled = phantoms.pattern((32, 32), 2, 12)
    data = [phantoms.kspace(phantoms.head_image((32, 32)), 1, sampled, 0.01, seed) for seed in range(slices)]
    return partial(imaging.reconstruct_mri, np.array(data), order="slice,coil,x,y", method=method, iterations=10)


def same(found, expected):
    np.testing.assert_array_equal(found.data, expected.data)
    assert found.history == expected.history


@pytest.mark.parametrize("method", ["fbp", "sart-tv"])
def test_slabs_on_a_cluster(cluster, tmp_path, monkeypatch, method):
    monkeypatch.setattr(reconstruction, "_SLAB", 8)
    spread.check(ct(method), cluster, tmp_path, 2, same)


def test_slices_on_a_cluster(cluster, tmp_path):
    spread.check(mri("tv", 3), cluster, tmp_path, 3, same)


@pytest.mark.parametrize(
    "make",
    [
        partial(ct, "sart-tv", **CONE),
        partial(ct, "em-tv"),
        partial(ct, "fdk", 4 * rays.VIEWS_AT_ONCE, **CONE),
        partial(mri, "tv", 1),
        partial(mri, "wavelet", 1),
    ],
)
def test_one_piece_carries_on_from_its_iterations(tmp_path, make):
    run = make()
    found, shares = spread.kill_and_resume(partial(run, resume=tmp_path), 2)
    same(found, run())
    assert np.diff([0, *shares, 1]).max() < 0.26
    assert len(list(tmp_path.iterdir())) == 1


def test_the_command(cluster, tmp_path):
    np.save(tmp_path / "raw.npy", ct("fbp").args[0])

    def run(**options):
        command = ["reconstruct", "ct", str(tmp_path / "raw.npy"), "--arc", "360", "-o", str(tmp_path / "out.nii")]
        assert cli.run(command + spread.flags(options)) == 0
        return (tmp_path / "out.nii").read_bytes()

    spread.check(run, cluster, tmp_path / "steps", 1)
