import datetime
import gzip

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from biolanes import InputError, InputWarning, imaging
from biolanes.imaging.formats import nrrd as nrrd_format
from biolanes.imaging.volume import LPS, Volume

DATA = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)


def oblique(seed):
    random = np.random.default_rng(seed)
    affine = np.eye(4)
    turn = Rotation.random(rng=random).as_matrix() if seed > 3 else np.eye(3)[random.permutation(3)]
    affine[:3] = np.c_[turn * random.uniform(0.5, 4, 3) * random.choice([-1, 1], 3), random.uniform(-99, 99, 3)]
    return affine


def as_itk_sees(path):
    image = sitk.ReadImage(path)
    size = image.GetDimension()
    affine = np.eye(4)
    affine[:size, :size] = np.reshape(image.GetDirection(), (size, size)) * image.GetSpacing()
    affine[:size, 3] = image.GetOrigin()
    return sitk.GetArrayFromImage(image).T, LPS @ affine


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd"])
@pytest.mark.parametrize("seed", range(8))
def test_itk_agrees_in_both_directions(tmp_path, suffix, seed):
    ours = tmp_path / f"ours{suffix}"
    theirs = tmp_path / f"theirs{suffix}"
    affine = oblique(seed)
    imaging.write(Volume(DATA, affine), ours)
    sitk.WriteImage(sitk.ReadImage(ours), theirs)
    back = imaging.read(theirs)
    for data, found in (as_itk_sees(ours), (back.data, back.affine)):
        np.testing.assert_array_equal(data, DATA)
        np.testing.assert_allclose(found, affine, atol=1e-4)
    if suffix != ".nrrd":
        np.testing.assert_allclose(nibabel.load(ours).get_qform(), affine, atol=2e-3)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
@pytest.mark.parametrize("dtype", [bool, "u1", "i1", ">u2", "i4", "u8", "f2", "f4", "f8"])
def test_2d_images_of_each_type_come_back(tmp_path, suffix, dtype):
    volume = Volume(DATA[0].astype(dtype), np.diag([0.5, 2, 1, 1]), "CT")
    imaging.write(volume, path := tmp_path / f"flat{suffix}")
    back = imaging.read(path)
    (data, affine) = as_itk_sees(path)
    np.testing.assert_array_equal([back.data, data], [volume.data] * 2)
    np.testing.assert_allclose([back.affine, affine], [volume.affine] * 2)
    assert back.modality == "CT"


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image, nibabel.Nifti1Pair])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("seed", "form"), [(1, "qform"), (2, "qform"), (5, "qform"), (6, "sform")])
def test_nibabels_files_are_read(tmp_path, kind, order, seed, form):
    image = kind(DATA[..., None] * 0.25 - 3, None, kind.header_class(endianness=order), dtype="i2")
    image.set_qform(oblique(seed if form == "qform" else 0), 1)
    image.set_sform(oblique(seed) + np.eye(4, k=1) * [0, 0.3, 0, 0], 2 * (form == "sform"))
    image.header.set_xyzt_units("meter")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note"))
    image.to_filename(path := tmp_path / ("scan.img" if kind is nibabel.Nifti1Pair else "scan.nii.gz"))
    volume = imaging.read(path)
    expected = nibabel.load(path)
    np.testing.assert_allclose(volume.data, expected.get_fdata()[..., 0], atol=1e-5)
    np.testing.assert_allclose(volume.affine[:3], expected.affine[:3] * 1000, atol=1e-2)


def test_a_long_axis_is_written_as_nifti_2(tmp_path):
    imaging.write(data := np.arange(80_000.0).reshape(-1, 2), tmp_path / "long.nii")
    np.testing.assert_array_equal(nibabel.load(tmp_path / "long.nii").get_fdata(), data)


def test_shear_is_kept_and_pointed_out(tmp_path):
    volume = Volume(DATA, np.eye(4) + np.eye(4, k=1) * 0.25)
    with pytest.warns(InputWarning, match="sheared"):
        imaging.write(volume, tmp_path / "a.nii")
    imaging.write(volume, tmp_path / "a.nrrd")
    np.testing.assert_allclose(nibabel.load(tmp_path / "a.nii").affine, volume.affine)
    np.testing.assert_allclose(as_itk_sees(tmp_path / "a.nrrd")[1], volume.affine)


@pytest.mark.parametrize("encoding", ["raw", "ascii", "gzip", "bzip2"])
@pytest.mark.parametrize(("name", "space"), [("a.nrrd", "RAS"), ("a.nhdr", "right-anterior-superior")])
def test_pynrrds_files_are_read(tmp_path, encoding, name, space):
    affine = oblique(7)
    header = {"encoding": encoding, "space": space, "space directions": affine[:3, :3].T, "space origin": affine[:3, 3]}
    nrrd.write(str(tmp_path / name), DATA, header)
    volume = imaging.read(tmp_path / name)
    np.testing.assert_array_equal(volume.data, DATA)
    np.testing.assert_allclose(volume.affine, affine)


DETACHED = """NRRD0004
type: short
dimension: 3
space: right-anterior-superior
sizes: 4 5 6
space directions: (0.5,0,0) (0,1.25,0) (0,0,2)
space units: "µm" "µm" "µm"
endian: little
encoding: raw
note:=sizes: 1
data file: Zoë's scan.raw
"""


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n"),
        lambda text: text.upper().replace("ZOË'S SCAN.RAW", "Zoë's scan.raw"),
        lambda text: text.replace("space d", "spaced").replace(",", ", ").replace(": ", ":\t"),
        lambda text: text.replace("short", "signed short int").replace("right-anterior-superior", "RAS"),
        lambda text: text.replace("short", "int16_t") + "byte skip: -1",
    ],
)
def test_a_nrrd_header_as_people_edit_it(tmp_path, change):
    DATA.T.astype("<i2").tofile(tmp_path / "Zoë's scan.raw")
    (tmp_path / "a.NHDR").write_bytes(change(DETACHED).encode())
    volume = imaging.read(tmp_path / "a.NHDR")
    np.testing.assert_array_equal(volume.data, DATA, strict=True)
    np.testing.assert_allclose(volume.affine, np.diag([0.0005, 0.00125, 0.002, 1]))


@pytest.mark.parametrize("endian", ["little", "big"])
def test_each_name_of_a_nrrd_type_is_read_as_itk_reads_it(tmp_path, endian):
    path = tmp_path / "a.nrrd"
    voxels = np.random.default_rng(0).choice(np.uint8([1, 60, 130, 200]), 4 * 8).tobytes()
    for name, dtype in nrrd_format._TYPES.items():
        header = f"NRRD0004\ntype: {name}\ndimension: 2\nsizes: 2 2\nendian: {endian}\nencoding: raw\n\n"
        path.write_bytes(header.encode() + voxels[: 4 * dtype.itemsize])
        expected = sitk.GetArrayFromImage(sitk.ReadImage(path)).T
        np.testing.assert_array_equal(imaging.read(path).data, expected, strict=True)


@pytest.mark.parametrize(("line", "fault"), [("endian: little", "little or big"), ("short", "its type is")])
def test_a_nrrd_of_unknown_byte_order_or_type_is_refused(tmp_path, line, fault):
    DATA.tofile(tmp_path / "Zoë's scan.raw")
    (tmp_path / "a.nhdr").write_bytes(DETACHED.replace(line, "# unknown").encode())
    with pytest.raises(InputError, match=fault):
        imaging.read(tmp_path / "a.nhdr")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1.25", "1,25", "decimal commas"),
        (" (0,0,2)", "", "2 space directions for 3 axes"),
        ("endian: little", "endian little", "line 8 .* is not a field"),
        ("endian: little", "sizes: 1 2 3", "gives sizes again"),
        ("Zoë's scan.raw", "slice%03d.raw 1 6 1", "several files"),
        ("\n", "\r", "carriage returns"),
    ],
)
def test_an_ambiguous_nrrd_header_is_refused(tmp_path, old, new, cause):
    (tmp_path / "a.nhdr").write_bytes(DETACHED.replace(old, new).encode())
    with pytest.raises(InputError, match=f"a.nhdr: .*{cause}"):
        imaging.read(tmp_path / "a.nhdr")


@pytest.mark.parametrize("suffix", [".NII", ".NII.GZ", ".Nrrd"])
@pytest.mark.parametrize("slices", [1, 70], ids=["streamed", "in one piece"])
def test_files_of_any_size_and_name_come_back(tmp_path, suffix, slices):
    data = np.arange(61 * 67 * slices, dtype=np.int32).reshape(slices, 67, 61).T
    imaging.write(data, path := tmp_path / f"Zoë's scan {suffix}")
    assert np.array_equal(imaging.read(path).data, data)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="truncated"):
        imaging.read(path)


def test_a_large_file_may_have_several_gzip_members_but_no_wrong_checksum(tmp_path):
    imaging.write(data := np.arange(400 * 400, dtype=np.int32).reshape(400, 400), path := tmp_path / "a.nii")
    whole = path.read_bytes()
    path.write_bytes(gzip.compress(whole[:9999], 1) + gzip.compress(whole[9999:], 1))
    assert np.array_equal(imaging.read(path).data, data)
    path.write_bytes(gzip.compress(whole, 1)[:-8] + bytes(4) + len(whole).to_bytes(4, "little"))
    with pytest.raises(InputError, match="corrupt"):
        imaging.read(path)


@pytest.mark.parametrize(("header", "voxels"), [("é.HDR", "é.IMG"), ("é.Hdr", "é.img"), ("é.hdr", "é.img.gz")])
def test_the_halves_of_a_pair_find_each_other(tmp_path, header, voxels):
    nibabel.Nifti1Pair(DATA, np.eye(4)).to_filename(tmp_path / "a.img")
    (tmp_path / "a.hdr").rename(tmp_path / header)
    (tmp_path / voxels).write_bytes((gzip.compress if voxels.endswith("gz") else bytes)(DATA.tobytes("F")))
    np.testing.assert_array_equal(imaging.read(tmp_path / header).data, DATA)


@pytest.mark.parametrize("name", ["series.nii.gz", "series.nrrd"])
def test_a_4d_file_needs_a_frame(tmp_path, name):
    path = tmp_path / name
    if name.endswith("nrrd"):
        nrrd.write(str(path), np.stack([DATA, -DATA]), {"space directions": np.r_[[[np.nan] * 3], np.eye(3)]})
    else:
        nibabel.Nifti1Image(np.stack([DATA, -DATA], -1), np.eye(4)).to_filename(path)
    with pytest.raises(InputError, match=r"is 4D \(4 x 5 x 6 x 2\)"):
        imaging.read(path)
    with pytest.raises(InputError, match="has no frame 2"):
        imaging.read(path, frame=2)
    np.testing.assert_array_equal(imaging.read(path, frame=1).data, -DATA)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("side", [7, 1000, 30_000])
def test_a_header_that_claims_too_much_is_refused(tmp_path, pack, side):
    imaging.write(DATA, path := tmp_path / "a.nii")
    whole = path.read_bytes()
    path.write_bytes(pack(whole[:42] + np.int16([side] * 3).tobytes() + whole[48:]))
    with pytest.raises(InputError, match=f"a.nii: the header claims {side} x {side} x {side} voxels"):
        imaging.read(path)


@pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd"])
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, name):
    imaging.write(Volume(DATA, oblique(5)), path := tmp_path / name)
    whole = path.read_bytes()
    random = np.random.default_rng(0)
    refused = 0
    for trial in range(200):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(min(len(whole), 350), size=3)] = random.integers(256, size=3)
        path.write_bytes(damaged.tobytes() if trial % 4 else whole[: random.integers(len(whole))])
        try:
            imaging.read(path)
        except InputError as error:
            refused += 1
            assert name in str(error)
    assert refused >= 50


@pytest.mark.parametrize("name", ["out.nii", "out.nii.gz", "out.nrrd"])
def test_neither_name_nor_date_is_written(tmp_path, name):
    imaging.write(Volume(DATA, date=datetime.date(1987, 6, 5), name="Doe_Jane"), tmp_path / name)
    imaging.write(Volume(DATA), tmp_path / f"plain-{name}")
    assert (tmp_path / name).read_bytes() == (tmp_path / f"plain-{name}").read_bytes()


@pytest.mark.parametrize(("unit", "spacing"), [("mm", 2), ("nm", 2e-6), ("micrometer", 2e-3), ("Centimetres", 20)])
def test_nrrd_s_unit_of_length_becomes_millimetres(tmp_path, unit, spacing):
    header = "NRRD0004\ntype: uchar\ndimension: 2\nsizes: 2 2\nencoding: raw\nspace dimension: 2\n"
    (tmp_path / "a.nrrd").write_text(f'{header}space directions: (2,0) (0,2)\nspace units: "{unit}" "{unit}"\n\nabcd')
    assert imaging.read(tmp_path / "a.nrrd").spacing == pytest.approx((spacing, spacing))
