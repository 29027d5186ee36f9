"""A voxel size that a file does not state is never taken for 1 mm, nor written as if it were known."""

import numpy as np
import pytest
import SimpleITK as sitk

from biolanes import InputError, InputWarning, cli, imaging
from tests.imaging.formats.dicom_files import save, series

NRRD = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 8 8 8\nencoding: raw\n{}\n"
VOXELS = np.random.default_rng(0).integers(50, 100, 8**3, np.uint8).tobytes()


def one_slice(folder, thickness):
    (one,) = series([0])
    one.SliceThickness = thickness
    return save([one], folder)


@pytest.mark.parametrize(
    "line", ["", "spacings: 2 2 nan\n", *(f"spacings: 1 1 1\nspace units: {u} {u} {u}\n" for u in ('"px"', '"a.u."'))]
)
def test_nrrd_with_no_voxel_size_is_not_measured(tmp_path, line):
    (path := tmp_path / "a.nrrd").write_bytes(NRRD.format(line).encode() + VOXELS)
    with pytest.raises(InputError, match=r"a\.nrrd: has no pixel spacing"):
        imaging.segment(path, (1, 1, 1, 7, 7, 7))


@pytest.mark.parametrize("name", ["out.nii.gz", "out.nrrd"])
def test_denoising_does_not_invent_a_spacing(tmp_path, capfd, name):
    (path := tmp_path / "a.nrrd").write_bytes(NRRD.format("").encode() + VOXELS)
    assert cli.run(["denoise", str(path), "--sigma", "1", "-o", str(tmp_path / name)]) == 0
    assert "is written with no pixel spacing" in capfd.readouterr().err
    assert not imaging.read(tmp_path / name).has_spacing


@pytest.mark.parametrize("name", ["out.nii", "out.nrrd"])
def test_an_image_with_no_spacing_keeps_its_orientation(tmp_path, name):
    affine = np.eye(4)[[1, 2, 0, 3]] * [-1, 1, 1, 1]
    with pytest.warns(InputWarning, match="no pixel spacing"):
        imaging.write(imaging.Volume(np.ones((3, 4, 5)), affine, has_spacing=False), tmp_path / name)
    np.testing.assert_allclose(imaging.read(tmp_path / name).affine, affine, atol=1e-6)
    directions = np.reshape(sitk.ReadImage(tmp_path / name).GetDirection(), (3, 3))
    np.testing.assert_allclose(directions * [[-1], [-1], [1]], affine[:3, :3], atol=1e-6)


@pytest.mark.parametrize("name", ["out.nii", "out.nrrd"])
def test_a_slice_with_no_thickness_has_lengths_but_no_volume(tmp_path, name):
    scan = imaging.read(one_slice(tmp_path / "scan", None))
    imaging.write(scan, tmp_path / name)
    assert sitk.ReadImage(tmp_path / name).GetSpacing()[:2] == pytest.approx((0.8, 1.1))
    for volume in (scan, imaging.read(tmp_path / name)):
        assert volume.measurable().spacing[:2] == pytest.approx((0.8, 1.1))
        with pytest.raises(InputError, match="no stated thickness"):
            _ = volume.voxel_ml


@pytest.mark.parametrize("name", ["out.nii", "out.nrrd"])
def test_a_stated_thickness_is_written(tmp_path, name):
    imaging.write(imaging.Volume(np.ones((3, 4)), np.diag([1, 2, 5, 1])), tmp_path / name)
    assert imaging.read(tmp_path / name).voxel_ml == pytest.approx(0.01)


def test_the_commands_report_no_volume_for_a_slice_with_no_thickness(tmp_path, capfd):
    scan = str(one_slice(tmp_path / "scan", None))
    assert cli.run(["assess", scan, scan, "--box", "5,5,25,25", "-o", str(tmp_path / "response")]) == 1
    assert "no stated thickness" in capfd.readouterr().err
    assert cli.run(["segment", scan, "--box", "5,5,25,25", "-o", str(tmp_path / "mask.nii")]) == 0
    assert "volume: not evaluable" in capfd.readouterr().out
