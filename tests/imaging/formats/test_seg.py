"""Writing masks as DICOM SEG."""

import highdicom
import numpy as np
import pytest

from biolanes import InputError, cli, imaging
from tests.imaging.formats import dicom_files

pytestmark = pytest.mark.filterwarnings("ignore::biolanes.InputWarning")


@pytest.mark.parametrize("labels", [(3, 7), ()])
def test_each_slice_gets_its_own_labels(tmp_path, labels):
    slices = dicom_files.series(range(8))
    scan = imaging.read(dicom_files.save(slices, tmp_path / "scan"))
    mask = np.zeros(scan.shape, np.uint8)
    for number, label in enumerate(labels):
        mask[5 + 20 * number : 14 + 20 * number, 4:20, 1 + number : 4] = label
    imaging.write_seg(mask, scan, tmp_path / "mask.dcm")
    stored = highdicom.seg.segread(tmp_path / "mask.dcm").get_pixels_by_source_instance(
        [one.SOPInstanceUID for one in slices], combine_segments=True, assert_missing_frames_are_empty=True
    )
    np.testing.assert_array_equal(np.array([0, *labels])[stored], mask.T)


def test_a_scan_that_was_resampled_has_its_labels_put_back_on_its_slices(tmp_path):
    slices = dicom_files.series(range(8), tilt=15)
    scan = imaging.read(dicom_files.save(slices, tmp_path / "scan"))
    places = np.moveaxis(np.indices(scan.shape), 0, -1) @ scan.affine[:3, :3].T + scan.affine[:3, 3]
    level = np.median(scan.data)
    imaging.write_seg(dicom_files.value_at(places * (-1, -1, 1)) > level, scan, tmp_path / "mask.dcm")
    stored = highdicom.seg.segread(tmp_path / "mask.dcm").get_pixels_by_source_instance(
        [one.SOPInstanceUID for one in slices], combine_segments=True
    )
    values = np.array([one.pixel_array * one.RescaleSlope + one.RescaleIntercept for one in slices])
    assert np.abs(values - level)[(stored > 0) != (values > level)].max(initial=0) < 3  # within half a voxel


def test_the_commands_write_it_and_never_over_a_scan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        dicom_files.save(dicom_files.series(range(12)), tmp_path / name)
    line = ["segment", "a", "--box", "9,9,2,25,25,9", "-o", "mask.nii", "--seg"]
    assert cli.run([*line, "mask.dcm"]) == cli.run([*line, "mask.dcm"]) == 0
    np.testing.assert_array_equal(imaging.read_mask("mask.dcm", "a").data, imaging.read("mask.nii").data)
    assert cli.run([*line, "b/IM0"]) == 1 and "DICOM data" in capsys.readouterr().err
    assert cli.run(["assess", "a", "b", "--mask", "mask.dcm", "mask.nii", "-o", "out", "--seg", "--no-restore"]) == 0
    np.testing.assert_array_equal(imaging.read_mask("out/mask_1.dcm", "b").data, imaging.read("mask.nii").data)
    with pytest.raises(InputError, match="is not DICOM"):
        imaging.write_seg("mask.nii", "mask.nii", "other.dcm")


def test_a_scan_that_has_no_slice_of_its_own_for_each_plane_is_refused(tmp_path):
    scan = imaging.read(dicom_files.save(dicom_files.series(range(8)), tmp_path / "scan"))
    moved = imaging.apply(np.eye(4) + 5 * np.eye(4, k=3), scan, scan)
    with pytest.raises(InputError, match="no slices to refer to"):
        imaging.write_seg(np.ones(moved.shape), moved, tmp_path / "mask.dcm")

    frame = imaging.read(dicom_files.save(dicom_files.series([0, 1, 0, 1]), tmp_path / "frames"), frame=1)
    with pytest.raises(InputError, match="series of several volumes"):
        imaging.write_seg(np.ones(frame.shape), frame, tmp_path / "mask.dcm")

    (mosaic,) = dicom_files.series([0])
    mosaic.update({"Modality": "MR", "Manufacturer": "SIEMENS", "ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]})
    mosaic.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", 4)
    scan = imaging.read(dicom_files.save([mosaic], tmp_path / "mosaic"))
    with pytest.raises(InputError, match="many slices in each image"):
        imaging.write_seg(np.ones(scan.shape), scan, tmp_path / "mask.dcm")
