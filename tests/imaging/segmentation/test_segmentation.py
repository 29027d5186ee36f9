import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import ndimage

from biolanes import InputError, InputWarning, cli, imaging
from biolanes.imaging import Volume
from tests.imaging.lesions import SHAPES, box_of, dice, lesion


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(
    ("method", "options"),
    [("chan-vese", {"spacing": (0.9, 0.9, 2.5)}), ("geodesic", {"contrast": -100, "noise": 15, "side": 50})],
)
def test_a_clear_lesion_of_any_shape_is_led_by_the_image(name, method, options):
    scan, truth = lesion(name, **options)
    found = imaging.segment(scan, box_of(truth), method=method)
    assert found.history.distinct and found.history.converged and not found.history.cautions
    assert found.data.sum() == pytest.approx(truth.sum(), rel=0.08) and dice(found.data, truth) > 0.93


@pytest.mark.parametrize("name", ["ball", "crescent", "cross", "shell"])
def test_in_2d(name):
    scan, truth = lesion(name, spacing=(0.5, 0.7))
    found = imaging.segment(scan, box_of(truth))
    assert found.shape == scan.shape and dice(found.data, truth) > 0.95


@pytest.mark.filterwarnings("ignore:.*no clear bounds")
def test_a_loose_or_moved_box_or_a_point_gives_the_same_clear_lesion():
    scan, truth = lesion("crescent")
    starts = {"box": box_of(truth, 0.3)}, {"box": box_of(truth) + 2}, {"point": (20, 30, 30)}, {"point": (22, 40, 30)}
    assert all(dice(imaging.segment(scan, **start).data, truth) > 0.97 for start in starts)
    assert dice(imaging.segment(scan, mask=ndimage.binary_dilation(truth, iterations=2)).data, truth) > 0.97


def test_a_necrotic_core_belongs_to_the_lesion():
    scan, _ = lesion("shell")
    whole = lesion("ball", scale=14.5 / 11)[1]
    scan.data[lesion("ball", scale=9.5 / 11)[1]] = 130
    assert dice(imaging.segment(scan, box_of(whole)).data, whole) > 0.97


def test_a_bright_spot_is_not_taken_for_the_faint_lesion_around_it():
    scan, truth = lesion("ball", contrast=25)
    scan.data[28:32, 28:32, 28:32] = 900
    with warnings.catch_warnings(action="ignore"):
        assert dice(imaging.segment(scan, box_of(truth)).data, truth) > 0.88


@pytest.mark.parametrize("method", ["chan-vese", "geodesic"])
def test_a_lesion_that_merges_with_its_neighbour_keeps_to_its_box(method):
    scan, truth = lesion("ball")
    scan.data[:30] += 100 * ~truth[:30]
    found = imaging.segment(scan, box_of(truth), method=method)
    assert not found.history.distinct and dice(found.data, truth) > 0.88


@pytest.mark.parametrize(
    "box", [(10, 10, 10, 30, 30, 30), (5, 5, 5, 9, 9, 9), (0, 0, 0, 60, 60, 1), (0, 0, 0, 2, 2, 60)]
)
@pytest.mark.parametrize("noise", [0, 8])
def test_nothing_to_see_gives_the_expected_shape_and_a_warning(box, noise):
    with pytest.warns(InputWarning, match="may leak"):
        found = imaging.segment(np.random.default_rng(0).normal(50, noise, (60, 60, 60)), box)
    assert 0.25 < found.data.sum() / np.prod(np.subtract(box[3:], box[:3])) <= 1


def test_a_bone_in_a_faint_mass_is_not_taken_for_it():
    x, y, z = np.indices((90, 90, 90))
    bone = (np.hypot(x - z, y - 45 + 0.6 * (z - 45)) < 6) & (abs(z - 45) < 24)
    mass = (np.sqrt((x - 45) ** 2 + (y - 45) ** 2 + (z - 45) ** 2) <= 25) & ~bone
    scan = 100 + 15 * mass + 250 * bone + np.random.default_rng(0).normal(0, 4, mass.shape)
    with warnings.catch_warnings(action="ignore"):
        assert dice(imaging.segment(scan, box_of(mass)).data, mass) > 0.8


@pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
def test_points_correct_an_outline():
    scan, truth = lesion("crescent", contrast=0)
    box = box_of(truth)
    plain = imaging.segment(scan, box).data
    corrections = {"include": [(18, 30, 30)], "exclude": [(30, 30, 30), (34, 30, 30)]}
    found = imaging.segment(scan, box, **corrections).data
    assert all(found[point] for point in corrections["include"]) and not found[29:32, 29:32, 29:32].any()
    assert dice(found, truth) > dice(plain, truth) + 0.03
    assert not imaging.assess([scan, scan], boxes=[box], restore=False, **corrections).mask(0).data[30, 30, 30]
    with pytest.raises(InputError, match="both included and excluded"):
        imaging.segment(scan, box, include=(30, 30, 30), exclude=(30, 30, 30))


@pytest.mark.parametrize(("units", "signs"), [("ras", (1, 1, 1)), ("LPS", (-1, -1, 1))])
def test_a_box_or_a_point_in_millimetres(units, signs):
    scan, truth = lesion("ball", spacing=(1, 1, 2), contrast=20)
    scan = Volume(scan.data, np.array([[0, -1, 0, 5], [1, 0, 0, 6], [0, 0, 2, 7], [0, 0, 0, 1]]))
    box = box_of(truth).reshape(2, 3)
    corners = ((box - 0.5) @ scan.affine[:3, :3].T + scan.affine[:3, 3]) * signs
    with warnings.catch_warnings(action="ignore"):
        found = imaging.segment(scan, corners, units=units, exclude=np.multiply((-22, 36, 37), signs))
        np.testing.assert_array_equal(found.data, imaging.segment(scan, box, exclude=(30, 27, 15)).data)


def test_a_point_in_a_lesion_without_bounds_warns():
    scan, truth = lesion("ball")
    scan.data[:30] += 100 * ~truth[:30]
    with pytest.warns(InputWarning) as caught:
        assert imaging.segment(scan, point=(33, 30, 30)).data[33, 30, 30]
    assert "give a box" in str(caught[0].message)


def test_a_nan_voxel_is_counted_and_does_not_spread():
    scan, truth = lesion("ball")
    scan.data[30, 30, 30] = np.nan
    with pytest.warns(InputWarning, match="1 voxel is NaN"):
        assert dice(imaging.segment(scan, box_of(truth)).data, truth) > 0.98


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ({"box": (70, 0, 0, 90, 9, 9)}, "box 70,0,0,90,9,9 is outside the image, which has 20 x 20 x 20"),
        ({"box": (15, 0, 0, 90, 9, 9)}, "outside the image"),
        ({"box": (9, 0, 0, 5, 9, 9)}, "is empty"),
        ({"box": (0, 0, 9, 9)}, "needs 6 whole"),
        ({"box": (0, 0, 0, 9.5, 9, 9)}, "needs 6 whole"),
        ({"point": (0, 0, 20)}, "outside the image"),
        ({"mask": np.zeros((20, 20, 20))}, "empty"),
        ({}, "one of a box, a point and a mask"),
    ],
)
def test_bad_starts_name_their_cause(start, cause):
    with pytest.raises(InputError, match=cause):
        imaging.segment(np.zeros((20, 20, 20)), **start)


def test_the_command_writes_a_mask_on_the_scans_grid(tmp_path, capsys):
    scan, truth = lesion("ball", spacing=(1, 1, 2))
    scan = Volume(scan.data.astype(np.int16), np.array([[0, -1, 0, 5], [1, 0, 0, 6], [0, 0, 2, 7], [0, 0, 0, 1]]))
    imaging.write(scan, tmp_path / "scan.nii")
    box = str(box_of(truth).tolist())
    assert cli.run(["segment", str(tmp_path / "scan.nii"), "--box", box, "-o", str(tmp_path / "mask.nrrd")]) == 0
    mask = imaging.read(tmp_path / "mask.nrrd")
    np.testing.assert_allclose(mask.affine, scan.affine, atol=1e-6)
    assert dice(mask.data, truth) > 0.98 and f"({mask.data.sum()} voxels)" in capsys.readouterr().out


def test_the_command_loads_no_dicom_library_for_nifti(tmp_path):
    scan, truth = lesion("ball", side=40)
    imaging.write(scan, tmp_path / "scan.nii")
    box = ",".join(map(str, box_of(truth)))
    line = [sys.executable, "-X", "importtime", "-m", "biolanes", "segment", "scan.nii", "--box", box, "-o", "mask.nii"]
    imported = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert "nibabel.nifti1" in imported and "pydicom.dataset" not in imported


@pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
def test_real_tumours(shared):
    scores = []
    for path in (shared / "imaging" / "sarcomas").glob("sts00[246]*_mask.nii.gz"):
        truth = imaging.read(path).data
        scores.append(dice(imaging.segment(str(path).replace("_mask", ""), box_of(truth)).data, truth))
    assert len(scores) == 9 and np.mean(scores) >= 0.8
