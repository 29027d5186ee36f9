import datetime
import shutil
import tarfile

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

from biolanes import InputError, InputWarning, cli, imaging
from biolanes.imaging.formats.dicom import pixels
from biolanes.imaging.formats.dicom.header import Header
from biolanes.imaging.volume import LPS
from tests.imaging.formats.dicom_files import COLUMNS, ROWS, dataset, instance, save, series, value_at

EVEN = np.arange(6) * 2.5
pytestmark = pytest.mark.filterwarnings("error::biolanes.InputWarning")


def errors(volume):
    """Each voxel's distance from the scan's true value at the place that the affine gives."""
    affine = LPS @ volume.affine
    indices = np.moveaxis(np.indices(np.atleast_3d(volume.data).shape), 0, -1)
    return np.abs(np.atleast_3d(volume.data) - value_at(indices @ affine[:3, :3].T + affine[:3, 3]))


def test_a_shuffled_series_among_other_files_comes_out_in_place(tmp_path):
    slices = series(EVEN)
    slices[1].InstanceNumber = 5
    slices[4].InstanceNumber = 2
    folder = save([*slices, instance(uid.BasicTextSRStorage, "SR")], tmp_path / "Müller scan")
    (folder / "notes.txt").write_text("not an image\n" * 30)
    (folder / ".DS_Store").write_bytes(b"")
    shutil.copy(folder / "IM1", folder / "IM1 (copy)")
    volume = imaging.read(tmp_path)
    assert volume.shape == (COLUMNS, ROWS, 6) and errors(volume).max() < 0.51
    assert (volume.modality, volume.date) == ("CT", datetime.date(2020, 3, 4))


def test_one_file_is_a_2d_image_even_without_a_preamble(tmp_path):
    (one,) = series([4])
    del one.file_meta
    one.save_as(tmp_path / "old", implicit_vr=True)
    volume = imaging.read(tmp_path / "old")
    assert volume.shape == (COLUMNS, ROWS) and errors(volume).max() < 0.51


def test_an_enhanced_file_has_a_place_and_a_slope_for_each_frame(tmp_path):
    slices = [series(EVEN)[index] for index in (2, 0, 1, 5, 4, 3)]
    whole = instance(uid.EnhancedCTImageStorage, "CT")
    whole.set_pixel_data(np.stack([one.pixel_array for one in slices]), "MONOCHROME2", 16)
    whole.SharedFunctionalGroupsSequence = [
        dataset(
            PixelMeasuresSequence=[dataset(PixelSpacing=slices[0].PixelSpacing)],
            PlaneOrientationSequence=[dataset(ImageOrientationPatient=slices[0].ImageOrientationPatient)],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=one.ImagePositionPatient)],
            PixelValueTransformationSequence=[dataset(RescaleSlope=one.RescaleSlope, RescaleIntercept=-100)],
        )
        for one in slices
    ]
    volume = imaging.read(save([whole], tmp_path) / "IM0")
    assert volume.shape[2] == 6 and errors(volume).max() < 0.51


@pytest.mark.parametrize("tilt", [-25, 18.5])
@pytest.mark.parametrize("heights", [EVEN, [0, 4, 8, 9.1, 16, 23]])
def test_a_tilted_series_lands_on_a_grid_that_itk_reads(tmp_path, tilt, heights):
    with pytest.warns(InputWarning) as said:
        volume = imaging.read(save(series(heights, tilt), tmp_path / "scan"))
    assert f"tilt of {abs(tilt):.1f} degrees" in str(said[0].message)
    assert errors(volume)[:, 12:-12].max() < 0.51
    imaging.write(volume, tmp_path / "out.nii")
    found = sitk.ReadImage(tmp_path / "out.nii").TransformIndexToPhysicalPoint((30, 20, 5))
    np.testing.assert_allclose(found, (LPS @ volume.affine @ (30, 20, 5, 1))[:3], atol=1e-3)


@pytest.mark.parametrize("heights", [[0, 1, 2, 3, 5, 7, 9], [0, 5, 10, 12.5, 15], [0, 2, 4, 7, 9, 11], [0, 2, 4, 8]])
def test_uneven_steps_are_resampled(tmp_path, heights):
    with pytest.warns(InputWarning, match="unevenly spaced"):
        volume = imaging.read(save(series(heights), tmp_path))
    assert errors(volume).max() < 0.51
    assert volume.spacing[2] * (volume.shape[2] - 1) == pytest.approx(heights[-1], abs=1e-3)


@pytest.mark.parametrize(("lost", "renumbered"), [({1}, False), ({4}, True), ({2, 4}, False), ({3, 4}, True)])
def test_a_missing_slice_is_refused_unless_asked_for(tmp_path, lost, renumbered):
    kept = [index for index in range(9) if index not in lost]
    save(series(np.array(kept) * 2) if renumbered else [series(np.arange(9) * 2)[index] for index in kept], tmp_path)
    with pytest.raises(InputError, match=r"missing between .*IM\d and .*IM\d, where the gap is [46] mm, not 2 mm"):
        imaging.read(tmp_path)
    with pytest.warns(InputWarning, match="interpolated"):
        volume = imaging.read(tmp_path, fill_gaps=True)
    assert volume.shape[2] == 9 and errors(volume).max() < 0.51


def test_several_series_are_listed_and_one_can_be_chosen(tmp_path):
    save(series(EVEN, number=3) + series(EVEN[:4], number=7), tmp_path)
    with pytest.raises(InputError, match=r"holds 2 series \(.*7: CT, 40 x 36 x 4"):
        imaging.read(tmp_path)
    assert [imaging.read(tmp_path, series=choice).shape[2] for choice in (7, "1.2.5.3")] == [4, 6]


def test_a_localizer_is_left_out(tmp_path):
    (scout,) = series([0])
    scout.ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    scout.ImageOrientationPatient = [1, 0, 0, 0, 0, -1]
    with pytest.warns(InputWarning, match="localizers"):
        assert imaging.read(save([scout, *series(EVEN)], tmp_path)).shape[2] == 6


def test_repeated_positions_are_4d(tmp_path):
    later = series(EVEN)
    for one in later:
        one.InstanceNumber = one.InstanceNumber + 6
        one.RescaleIntercept = -90
    save(later + series(EVEN), tmp_path)
    with pytest.raises(InputError, match=r"is 4D \(40 x 36 x 6 x 2\)"):
        imaging.read(tmp_path)
    assert errors(imaging.read(tmp_path, frame=1)).mean() == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("kept", [140, 175, 400, 700, 2000])
def test_a_truncated_slice_is_named(tmp_path, kept):
    path = save(series(EVEN), tmp_path) / "IM3"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"IM3: .*truncated"):
        imaging.read(tmp_path)


def test_a_folder_without_images_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no DICOM image"):
        imaging.read(tmp_path)


@pytest.mark.parametrize("name", ["out.nii", "out.nrrd"])
def test_no_identifier_reaches_an_output(tmp_path, capsys, name):
    folder = save(series(EVEN), tmp_path / "Doe")
    assert cli.run(["denoise", str(folder), "-o", str(tmp_path / name), "--sigma", "1"]) == 0
    everything = (tmp_path / name).read_bytes()[:352] + capsys.readouterr().out.encode()
    assert not [word for word in (b"Doe", b"MRN4711", b"1961", b"2020", b"1.2.3") if word in everything]


@pytest.mark.parametrize("name", ["sts042_mr_t1", "sts042_pet"])
def test_real_series_equal_their_published_nifti(shared, tmp_path, name):
    with tarfile.open(shared / f"imaging/dicom/{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    volume = imaging.read(tmp_path)
    expected = imaging.read(shared / f"imaging/tumours/{name}.nii.gz")
    np.testing.assert_allclose(volume.data, expected.data, atol=1e-5)
    np.testing.assert_allclose(volume.affine, expected.affine, atol=1e-3)
    if volume.modality == "MR":
        published = imaging.read(shared / f"imaging/tumours/{name}_mask.nii.gz")
        np.testing.assert_array_equal(imaging.read_mask(tmp_path, like=volume).data, published.data)


def test_a_slice_that_changes_after_its_header_was_read_is_noticed(tmp_path):
    path = save(series([0]), tmp_path) / "IM0"
    header = Header(str(path))
    path.write_bytes(path.read_bytes() + bytes(2))
    with pytest.raises(InputError, match="IM0: has changed"):
        next(pixels.frames(header, [0]))
    assert "PatientName" not in header and "PatientID" not in header


def test_a_damaged_dicomdir_does_not_matter(tmp_path):
    folder = save(series(EVEN), tmp_path / "scan")
    (folder / "DICOMDIR").write_bytes(next(folder.iterdir()).read_bytes()[:400])
    assert errors(imaging.read(folder / "DICOMDIR")).max() < 1


def test_info_names_the_pixels_that_read_refuses(tmp_path):
    coloured = series(EVEN, number=2)
    for one in coloured:
        one.set_pixel_data(np.zeros((ROWS, COLUMNS, 3), np.uint8), "RGB", 8)
    grey, colour = imaging.info(save([*series(EVEN), *coloured], tmp_path / "scan"))
    assert grey.fault is None and "colour image" in colour.fault
