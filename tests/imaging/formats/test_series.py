import json
import subprocess
import tempfile

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from dipy.io.gradients import read_bvals_bvecs
from pydicom import uid
from scipy.spatial.transform import Rotation

from biolanes import InputError, InputWarning, cli, imaging
from biolanes.imaging.volume import LPS
from tests.imaging.formats.dicom_files import instance, save, series

DATA = np.random.default_rng(0).integers(0, 999, (5, 6, 7, 4)).astype(np.int16)
BVALUES = [0, 1000, 1000, 2500]
VECTORS = np.array([[0, 0, 0], [1, 0, 0], [0, 0.6, 0.8], [-0.6, 0, 0.8]])
AFFINE = np.eye(4)
AFFINE[:3, :3] = Rotation.from_euler("xz", [20, 35], degrees=True).as_matrix() * [2, 2, 3]


def fsl_files(folder, affine, bval="0 1000 1000 2500\n", bvec=None):
    image = nibabel.Nifti1Image(DATA, affine)
    image.header.set_xyzt_units("mm", "msec")
    image.header["pixdim"][4] = 1500
    nibabel.save(image, folder / "dwi.nii.gz")
    (folder / "dwi.bval").write_text(bval)
    (folder / "dwi.bvec").write_text(bvec or "\n".join(" ".join(map(str, row)) for row in VECTORS.T))
    return folder / "dwi.nii.gz"


def mr_slice(pixels, number, place, series_number=1, **fields):
    one = instance(uid.MRImageStorage, "MR", SeriesInstanceUID=f"1.2.5.{series_number}", SeriesNumber=series_number)
    one.update({"InstanceNumber": number, "PixelSpacing": [1, 1], "ImagePositionPatient": [0, 0, 2 * place]})
    one.update({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "SliceThickness": 2} | fields)
    one.set_pixel_data(np.ascontiguousarray(pixels, np.uint16), "MONOCHROME2", 16)
    return one


def diffusion_slices(shuffled=()):
    return [
        mr_slice(
            DATA[:, :, k, t].T,
            4 * k + rank + 1,
            k,
            Manufacturer="Philips",
            PatientPosition="HFS",
            DiffusionBValue=float(BVALUES[t]),
            DiffusionGradientOrientation=VECTORS[t].tolist(),
        )
        for k in range(7)
        for rank, t in enumerate((2, 0, 3, 1) if k in shuffled else range(4))
    ]


@pytest.mark.parametrize("handedness", [1, -1])
def test_fsl_directions_point_the_same_way_in_either_handedness(tmp_path, handedness):
    found = imaging.read_series(fsl_files(tmp_path, np.diag([2 * handedness, 2, 3, 1])))
    np.testing.assert_allclose(found.gradients.directions, VECTORS * [-1, 1, 1], atol=1e-12)
    assert found.interval == 1.5 and len(list(found)) == 4


@pytest.mark.parametrize("name", ["out.nii", "out.nrrd"])
def test_a_series_and_its_table_survive_writing(tmp_path, name):
    imaging.write(imaging.read_series(fsl_files(tmp_path, AFFINE)), tmp_path / name)
    imaging.write(imaging.read_series(tmp_path / name), tmp_path / "last.nii.gz")
    written = nibabel.load(tmp_path / "last.nii.gz")
    np.testing.assert_array_equal(written.dataobj, DATA)
    np.testing.assert_allclose(written.affine, AFFINE, atol=1e-5)
    bvalues, vectors = read_bvals_bvecs(str(tmp_path / "last.bval"), str(tmp_path / "last.bvec"))
    np.testing.assert_allclose(bvalues, BVALUES)
    np.testing.assert_allclose(vectors, VECTORS, atol=1e-6)
    by_itk = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / name))
    np.testing.assert_array_equal(by_itk.T if name == "out.nii" else by_itk.transpose(2, 1, 0, 3), DATA)


def test_a_table_may_be_in_columns_with_commas(tmp_path):
    bvec = "\ufeff# x, y, z\r\nnan,nan,nan\r\n1,0,0\r\n\r\n0,0.6,0.8\r\n-0.6,0,0.8"
    found = imaging.read_series(fsl_files(tmp_path, np.diag([-1, 1, 1, 1]), "0\n1e3\n1000\n2500", bvec)).gradients
    np.testing.assert_allclose(found.directions, VECTORS * [-1, 1, 1], atol=1e-12)
    assert found.bvalues.tolist() == BVALUES


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"bval": "0 1000"}, r"dwi.bval: has 2 b-values"),
        ({"bval": "0 1000 b 5"}, "line 1 holds something other"),
        ({"bval": "0 1 1 -1"}, "negative"),
        ({"bvec": "0 1 0 0,6\n0 0 0,6 0\n0 0 0,8 0,8"}, "rows differ"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        imaging.read_series(fsl_files(tmp_path, AFFINE, **files))


def test_gradients_turn_with_the_anatomy_and_ignore_its_scale():
    quarter_turn = np.array([[0, -2, 0, 5], [2, 0, 0, 5], [0, 0, 3, 5], [0, 0, 0, 1]])
    turned = imaging.Gradients(np.array(BVALUES), VECTORS).rotated([quarter_turn] * 4)
    np.testing.assert_allclose(turned.directions[1:3], [[0, 1, 0], [-0.6, 0, 0.8]], atol=1e-12)


@pytest.mark.parametrize("shuffled", [(), (0, 3)])
def test_a_diffusion_frame_has_one_weighting_whatever_the_instance_numbers(tmp_path, shuffled):
    found = imaging.read_series(save(diffusion_slices(shuffled), tmp_path))
    np.testing.assert_array_equal(found.data, DATA)
    np.testing.assert_allclose(found.affine, LPS @ np.diag([1, 1, 2, 1]), atol=1e-5)
    assert found.gradients.bvalues.tolist() == BVALUES
    np.testing.assert_allclose(found.gradients.directions, VECTORS * [-1, -1, 1], atol=1e-5)


def test_a_series_is_converted_once_until_it_changes_and_leaves_no_file(tmp_path, monkeypatch):
    folder = save(diffusion_slices(), tmp_path / "scan é")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    runs, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda *given, **options: runs.append(1) or run(*given, **options))
    for frame in range(4):
        np.testing.assert_array_equal(imaging.read(folder, frame=frame).data, DATA[..., frame])
    assert len(runs) == 1 and not list(scratch.iterdir()) and len(list(folder.iterdir())) == 28
    (folder / "IM3").write_bytes((folder / "IM3").read_bytes()[:-8])
    with pytest.raises(InputError, match=r"IM3: .*truncated"):
        imaging.read(folder, frame=0)


def test_a_series_number_is_dicoms_own_beside_a_localizer(tmp_path):
    planes = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]
    scouts = [mr_slice(np.full((8, 8), 1), n, 0, ImageOrientationPatient=plane) for n, plane in enumerate(planes)]
    save(scouts + [mr_slice(np.full((8, 8), n), k, k, n) for n in (2, 3, 4) for k in range(4)], tmp_path)
    assert [imaging.read(tmp_path, series=n).data.max() for n in (4, "02", "1-3")] == [4, 2, 1]
    with pytest.raises(InputError, match=r"holds 3 series as 1 \(1-1: "):
        imaging.read(tmp_path, series=1)
    with pytest.raises(InputError, match="has no series 5"):
        imaging.read(tmp_path, series=5)
    assert [entry.series for entry in imaging.info(tmp_path)] == ["1-1", "1-2", "1-3", "2", "3", "4"]


@pytest.mark.parametrize("stripped", [False, True])
def test_a_mosaic_is_unpacked(tmp_path, stripped, recwarn):
    tiles = np.pad(DATA[:5, :5] + 1, [(0, 0), (0, 0), (0, 2), (0, 0)]).T
    fields = {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"], "AcquisitionMatrix": [5, 0, 0, 5]}
    mosaics = [
        mr_slice(frame.reshape(3, 3, 5, 5).swapaxes(1, 2).reshape(15, 15), t + 1, 0, Manufacturer="SIEMENS", **fields)
        for t, frame in enumerate(tiles)
    ]
    for one in () if stripped else mosaics:
        one.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", 7)
    found = imaging.read_series(save(mosaics, tmp_path))
    np.testing.assert_array_equal(found.data, DATA[:5, :5] + 1)
    np.testing.assert_allclose(LPS @ found.affine @ (0, 0, 6, 1), (5, 5, 12, 1), atol=1e-4)
    assert any("taken to have 7 slices" in str(warning.message) for warning in recwarn) == stripped


def test_each_input_has_its_own_frame_and_series(tmp_path, capsys):
    from biolanes.cli.imaging import image_options
    from biolanes.cli.options import Parser

    bold = str(fsl_files(tmp_path, AFFINE))
    imaging.write(DATA[..., 3], plain := str(tmp_path / "plain.nii"))
    study = str(save(series([0, 2, 4], number=3) + series([0, 2], number=7), tmp_path / "study"))
    image_options.add_reading_options(parser := Parser("two", ""), "fixed", "moving")
    options = parser.parse_args(["--frame", "2", "--fixed-series", "3", "--moving-series", "7"])
    np.testing.assert_array_equal(image_options.read_image(bold, options, "moving").data, DATA[..., 2])
    with pytest.warns(InputWarning, match="has only one frame"):
        np.testing.assert_array_equal(image_options.read_image(plain, options, "fixed").data, DATA[..., 3])
        assert [image_options.read_image(study, options, name).shape[2] for name in ("fixed", "moving")] == [3, 2]
    with pytest.raises(InputError, match="has no frame 1"):
        image_options.read_image(plain, parser.parse_args(["--fixed-frame", "1"]), "fixed")
    image_options.add_scan_options(parser := Parser("many", ""))
    readings = image_options.scan_readings(parser.parse_args(["--series", "3,7", "--frame", "1"]), 2)
    assert [(reading["series"], reading["frame"]) for reading in readings] == [("3", 1), ("7", 1)]


def test_info_describes_a_file_and_names_a_series_that_cannot_be_read(tmp_path, capsys):
    assert cli.run(["info", str(fsl_files(tmp_path, AFFINE))]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "size: 5 x 6 x 7",
        "frames: 4, 1.5 s apart",
        "spacing: 2 x 2 x 3 mm",
        "axes: RAS",
        "b-values: 0 (x1), 1000 (x2), 2500 (x1)",
    ]
    folder = save(series([0, 2, 4], number=3) + series([0, 2, 4, 8, 10, 12], number=7), tmp_path / "study")
    assert cli.run(["info", str(folder), "--json"]) == 0
    whole, gapped = json.loads(text := capsys.readouterr().out)
    assert whole["size"] == [40, 36, 3] and whole["spacing"] == pytest.approx([0.8, 1.1, 2], abs=1e-3)
    assert "missing" in gapped["fault"] and "Doe" not in text


def test_info_lists_the_image_files_of_a_folder_without_dicom(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.run(["info", "."]) == 1 and "no other image file" in capsys.readouterr().err
    (tmp_path / "anat").mkdir()
    imaging.write(imaging.Volume(DATA[..., 0], AFFINE), "anat/T1.NII.GZ")
    nibabel.save(nibabel.Nifti1Pair(DATA, AFFINE), "pair.img")
    for name in ("broken.nrrd", "notes.txt", "._T1.nii"):
        (tmp_path / name).write_text("text")
    listed = [(entry.file, entry.size, entry.frames, bool(entry.fault)) for entry in imaging.info(".")]
    assert listed == [
        ("./anat/T1.NII.GZ", (5, 6, 7), 1, False),
        ("./broken.nrrd", (), 1, True),
        ("./pair.hdr", (5, 6, 7), 4, False),
    ]
    assert cli.run(["info", "anat"]) == 0
    assert capsys.readouterr().out.startswith("file: anat/T1.NII.GZ\nsize: 5 x 6 x 7\n")


@pytest.mark.parametrize(("name", "compressed"), [("scan.mha", True), ("scan.mhd", False)])
def test_metaimage_equals_its_nifti(tmp_path, name, compressed):
    nibabel.save(nibabel.Nifti1Image(DATA[..., 0], AFFINE), tmp_path / "scan.nii")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "scan.nii"), tmp_path / name, compressed)
    volume = imaging.read(tmp_path / name)
    np.testing.assert_array_equal(volume.data, DATA[..., 0])
    np.testing.assert_allclose(volume.affine, AFFINE, atol=1e-5)
    voxels = tmp_path / name.replace("mhd", "raw")
    voxels.write_bytes(voxels.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        imaging.read(tmp_path / name)
