"""What `register` does by default with scans that differ in contrast, pose or coverage, and what it says of them."""

import numpy as np
import pytest
from scipy import ndimage

from biolanes import InputWarning, cli, imaging
from biolanes.imaging import Volume
from tests.imaging.lesions import pattern
from tests.imaging.scans import displaced, error, head, motion, places, scan, shift_of, waves

OTHER_CONTRAST = (100, 30, 60)


@pytest.mark.parametrize(("millimetres", "most"), [(0, 0.3), (2.5, 1.2)])
def test_another_contrast_is_recognised_with_no_modality(millimetres, most):
    moving = head()
    truth = waves(Volume(moving.data, np.diag([0.5, 0.5, 0.5, 1]) @ moving.affine), millimetres)
    found = imaging.register(displaced(head(OTHER_CONTRAST), truth), moving)
    assert found.metric == "edges" and found.converged and found.fit > 0.5
    assert error(found, truth) < most


@pytest.mark.parametrize("modalities", [("CT", "PT"), (None, None)])
@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_a_tumour_that_only_the_pet_shows_keeps_its_volume(modalities):
    shape = (64, 64, 32)
    x, y, z = np.indices(shape)
    body = np.hypot(x - 20, y - 20) < 38
    tumour = (x - 32) ** 2 + (y - 32) ** 2 + (z - 16) ** 2 < 50
    ct = (
        np.where(body, 40, -1000) + 600 * (np.hypot(x - 14, y - 17) < 5) + np.random.default_rng(0).normal(0, 15, shape)
    )
    texture = pattern(shape, 2)
    pet = ndimage.gaussian_filter(body * (1 + 0.2 * texture / texture.std()) + 8.0 * tumour, 2)
    found = imaging.register(Volume(ct, modality=modalities[0]), Volume(pet, modality=modalities[1]))
    assert found.apply_to_labels(tumour).data.sum() == pytest.approx(tumour.sum(), rel=0.1)
    assert np.linalg.norm(found.displacement[tumour], axis=-1).mean() < 1.5


@pytest.mark.parametrize("levels", [(30, 60, 100), OTHER_CONTRAST])
@pytest.mark.parametrize("degrees", [(0, 0, 180), (172, 0, 10), (0, 95, 0)])
def test_half_and_quarter_turns_are_found(levels, degrees):
    truth = motion(degrees, (3, -2, 1))
    moving = head(levels)
    found = imaging.register(head(), Volume(moving.data, truth @ moving.affine), transform="rigid")
    assert found.converged and error(found, shift_of(truth, moving)) < 0.5


@pytest.mark.parametrize("slab_moves", [True, False])
def test_a_slab_is_found_far_from_where_its_header_puts_it(slab_moves):
    whole = head()
    slab = Volume(head().data[..., 32:38], motion((0, 0, 0), (0, 0, 20)) @ whole.affine)
    found = imaging.register(*((whole, slab) if slab_moves else (slab, whole)), transform="rigid")
    np.testing.assert_allclose(found.affine, motion((0, 0, 0), (0, 0, -44 if slab_moves else 44)), atol=0.1)


def test_other_anatomy_does_not_converge():
    with pytest.warns(InputWarning, match="did not converge"):
        found = imaging.register(head(), scan((56, 64, 48), (2, 2, 2)).with_data(pattern((56, 64, 48), 2, 9)))
    assert not found.converged and found.fit < 0.2 and "converged" not in str(found)


@pytest.mark.parametrize("seed", range(4))
def test_a_chance_fit_of_a_few_voxels_does_not_converge(seed):
    crop = Volume(pattern((8, 10, 10), 1.5, seed), motion((0, 0, 0), (-8, -10, -10)) @ np.diag([2, 2, 2, 1]))
    with pytest.warns(InputWarning, match="did not converge"):
        assert not imaging.register(head(), crop).converged


def test_a_weak_fit_across_contrasts_is_not_called_converged():
    moving = head(OTHER_CONTRAST)
    texture = pattern(moving.shape, 1.5, 3)
    blurred = ndimage.gaussian_filter(moving.data, 1.5) + 6.5 * texture / texture.std()
    with pytest.warns(InputWarning, match="several millimetres off"):
        found = imaging.register(head(), Volume(blurred, motion((0, 0, 0), (8, 0, 6)) @ moving.affine), metric="edges")
    assert 0.2 < found.fit < 0.3


def test_a_noisy_warp_of_one_contrast_is_not_registered_by_edges_first(monkeypatch):
    monkeypatch.delattr("biolanes.imaging.registration.contrasts.deform")
    moving = head()
    fixed = displaced(moving, waves(moving, 5))
    noise = np.random.default_rng(0).normal(0, 5, (2, *moving.shape))
    found = imaging.register(fixed.with_data(fixed.data + noise[0]), moving.with_data(moving.data + noise[1]))
    assert found.metric == "ncc" and found.converged


def test_a_scan_is_already_aligned_with_itself():
    found = imaging.register(scan(), scan())
    assert str(found) == "fluid registration by ncc, already aligned" and found.fit > 0.99


@pytest.mark.parametrize(("modality", "offset", "outside"), [("CT", 0, -1000), (None, 0, -1000), (None, 1000, 0)])
def test_air_lies_outside_a_ct(modality, offset, outside):
    fixed = head((1000, 1040, 1100))
    fixed = Volume(fixed.data - 1000 + offset, fixed.affine, modality)
    found = imaging.register(fixed, fixed.with_data(fixed.data[..., :30]), transform="rigid")
    assert (found.warped.data[..., 32:] == outside).all()
    assert (found.apply(found.moving, outside=7).data[..., 32:] == 7).all()


def test_nothing_lies_outside_a_ct_in_units_of_attenuation():
    attenuation = np.random.default_rng(0).normal(0.01, 0.01, (16, 16, 16))
    whole = Volume(attenuation, modality="CT")
    assert not imaging.apply(np.eye(4), whole.with_data(attenuation[..., :8]), like=whole).data[..., 9:].any()


@pytest.mark.parametrize("option", ["--fixed-mask", "--moving-mask"])
def test_a_mask_chooses_which_part_is_followed(tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    moving = scan()
    x = places(moving)[..., :1]
    imaging.write(displaced(moving, np.where(x > 5, [0, 2.0, 0], [0, -2.0, 0])), "fixed.nii")
    imaging.write(moving, "moving.nii")
    imaging.write(Volume((x[::2, ::2, :, 0] > 10).astype(np.uint8), moving.affine @ np.diag([2, 2, 1, 1])), "mask.nii")
    line = f"register fixed.nii moving.nii -o w.nii --transform rigid --interpolation cubic {option} mask.nii"
    assert cli.run(line.split()) == 0
    difference = imaging.read("w.nii").data - imaging.read("fixed.nii").data
    assert np.abs(difference[32:, 4:-4, 2:-2]).mean() < 0.2


def test_a_greater_smoothness_gives_a_smoother_field():
    moving = scan()
    fixed = displaced(moving, waves(moving))
    spreads = [imaging.register(fixed, moving, smoothness=each).jacobian.data.std() for each in (1, 4)]
    assert spreads[1] < 0.9 * spreads[0]


def test_real_t1_onto_flair(shared):
    folder = shared / "imaging" / "contrasts"
    sitk = pytest.importorskip("SimpleITK")
    found = imaging.register(folder / "flair.nii.gz", folder / "t1w.nii.gz")
    published = sitk.ReadTransform(str(folder / "t1w_to_flair.txt"))
    tissue = np.nonzero(found.fixed.data > found.fixed.data.mean())
    points = places(found.fixed)[tissue][::500]
    truth = np.array([published.TransformPoint(point) for point in points * (-1, -1, 1)]) * (-1, -1, 1)
    assert found.converged
    assert np.linalg.norm(points + found.displacement[tissue][::500] - truth, axis=1).mean() < 1.5
