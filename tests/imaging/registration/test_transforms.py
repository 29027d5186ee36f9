"""Saved transforms, and `apply`, against SimpleITK."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

from biolanes import InputError, InputWarning, cli, imaging
from biolanes.imaging import Volume
from biolanes.imaging.registration.kernels import displacing
from biolanes.imaging.registration.kernels.bands import band_count
from tests.imaging.lesions import pattern
from tests.imaging.scans import displaced, motion, places, scan, shift_of, waves

sitk = pytest.importorskip("SimpleITK")
pytestmark = pytest.mark.filterwarnings("error::biolanes.InputWarning")
FLIP = np.array([-1, -1, 1])


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moving = scan(degrees=(10, 20, 30))
    imaging.write(moving, "moving.nii")
    imaging.write(displaced(moving, waves(moving) + shift_of(motion((0, 3, 6), (2, 1, 0)), moving)), "fixed.nii")


def run(line):
    assert cli.run(line.split()) == 0


def assert_as_simpleitk(path, transform, how=sitk.sitkLinear, source="moving.nii", like="fixed.nii"):
    theirs = sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(source), sitk.ReadImage(like), transform, how))
    ours = sitk.GetArrayFromImage(sitk.ReadImage(path))
    assert np.mean(theirs != 0) > 0.3 and np.mean(np.abs(ours - theirs) > 0.02) < 1e-3


def field_transform(path):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))


@pytest.mark.parametrize("name", ["t.tfm", "t.mat", "t.nii.gz"])
@pytest.mark.parametrize("shape", [(44, 40, 22), (61, 50)])
def test_a_saved_transform_gives_the_warped_scan_again(name, shape):
    if len(shape) == 2:
        moving = scan(shape, degrees=(0, 0, 25))
        imaging.write(moving, "moving.nii")
        imaging.write(displaced(moving, shift_of(motion((0, 0, 6), (2, 1, 0)), moving)), "fixed.nii")
    is_field = name.endswith(".gz")
    last = "fluid" if is_field else "affine"
    for _ in range(2):  # it may overwrite its like
        run(f"register fixed.nii moving.nii -o w.nii --save-transform {name} --transform {last}")
    transform = field_transform(name) if is_field else sitk.ReadTransform(name)
    run(f"apply {name} moving.nii --like fixed.nii -o again.nii")
    run(f"apply {name} moving.nii --like fixed.nii -o cubic.nii --interpolation cubic")
    assert_as_simpleitk("w.nii", transform)
    assert_as_simpleitk("again.nii", transform)
    assert_as_simpleitk("cubic.nii", transform, sitk.sitkBSpline)


def test_a_linear_file_of_a_fluid_registration_comes_with_a_warning():
    with pytest.warns(InputWarning, match="only the rigid and affine stages"):
        imaging.register("fixed.nii", "moving.nii").save_transform("t.tfm")


def linear_transforms():
    centre = (3, -2, 5)
    other_order = sitk.Euler3DTransform(centre, 0.1, -0.2, 0.3, (1, 2, 3))
    other_order.SetComputeZYX(True)
    transforms = [
        sitk.Euler3DTransform(centre, 0.1, -0.2, 0.3, (1, 2, 3)),
        other_order,
        sitk.VersorRigid3DTransform((1, 2, 3), 0.3, (1, 2, 3), centre),
        sitk.Similarity3DTransform(1.1, (1, 2, 3), 0.3, (1, 2, 3), centre),
        sitk.TranslationTransform(3, (1, 2, 3)),
        sitk.AffineTransform((1, 0.1, 0, 0, 0.9, 0.2, 0.1, 0, 1.1), (1, 2, 3), centre),
        sitk.Transform(3, sitk.sitkIdentity),
        sitk.Euler2DTransform((3, -2), 0.3, (1, 2)),
        sitk.Similarity2DTransform(1.1, 0.3, (1, 2), (3, -2)),
    ]
    return [*transforms, sitk.CompositeTransform([transforms[0], transforms[5]])]


@pytest.mark.parametrize("transform", linear_transforms(), ids=lambda each: each.GetName())
def test_itks_linear_transforms_are_read(transform):
    point = (11.0, -7.0, 4.0)
    count = transform.GetDimension()
    for name in ["t.tfm"] + ["t.mat"] * (transform.GetName() not in ("CompositeTransform", "Transform")):
        sitk.WriteTransform(transform, name)
        moved = imaging.read_transform(name)(point * FLIP)[0] * FLIP
        np.testing.assert_allclose(moved[:count], transform.TransformPoint(point[:count]), atol=1e-6)


def test_a_warp_and_an_affine_are_applied_in_the_order_of_ants():
    pytest.importorskip("h5py")
    imaging.register("fixed.nii", "moving.nii").write_field("warp.nii.gz")
    affine = linear_transforms()[5]
    sitk.WriteTransform(affine, "affine.mat")
    both = sitk.CompositeTransform([affine, field_transform("warp.nii.gz")])
    sitk.WriteTransform(both, "both.h5")
    moving = imaging.read("moving.nii")
    imaging.write(moving.with_data((moving.data // 20 * 1000).astype(np.int32)), "labels.nii")
    for transforms in ("warp.nii.gz affine.mat", "both.h5"):
        run(f"apply {transforms} labels.nii --like fixed.nii -o moved.nii --labels")
        assert imaging.read("moved.nii").data.dtype == np.int32
        assert_as_simpleitk("moved.nii", both, sitk.sitkNearestNeighbor, "labels.nii")


@pytest.mark.parametrize("degrees", [(0, 0, 0), (170, 20, 0)])
def test_forward_and_then_inverse_returns(degrees):
    fixed = imaging.read("fixed.nii")
    moving = imaging.read("moving.nii")
    found = imaging.register(fixed, moving)
    turn = motion(degrees)
    imaging.Registration(fixed, moving, turn @ found.affine, found.field, "ncc", found.stages).write_field("u.nii")
    points = places(fixed)[1:-1:3, 1:-1:3, 1:-1:3].reshape(-1, 3) + 0.3
    there = imaging.apply("u.nii", points, inverse=True)
    np.testing.assert_allclose(there[5] * FLIP, field_transform("u.nii").TransformPoint(points[5] * FLIP), atol=1e-3)
    np.testing.assert_allclose(imaging.apply("u.nii", there), points, atol=0.01)
    back = imaging.apply("u.nii", fixed, Volume(moving.data, turn @ moving.affine), inverse=True, interpolation="cubic")
    assert np.abs(back.data - moving.data)[10:-10, 10:-10, 5:-5].mean() < 0.05 * moving.data.std()


def test_the_kernels_undo_each_other(any_target):
    field = np.stack([pattern((6, 8, 32), 2, seed) for seed in range(3)]).astype(np.float32)
    field *= 1 / np.abs(field).max()
    start = np.random.default_rng(0).uniform(0, 5, (3, 1, 2, 32)).astype(np.float32)
    moved = start.copy()
    failed = np.ones((1, 2, 32), bool)
    displacing.displace(band_count(moved.shape), field, 30, moved, failed)
    assert np.abs(moved - start).max() > 0.1 and not failed.any()
    displacing.undisplace(band_count(moved.shape), field, 30, moved, failed)
    np.testing.assert_allclose(moved, start, atol=0.005)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("x,y,z,t,label\n1,2,3,0,=a\n", "x,y,z,t,label\n0.000000,0.000000,0.000000,0,'=a\n"),
        ("Landmarks\r\n\r\nname;R;A;S\r\nb;1,5;2;3\r\n;;;\r\n", "name;R;A;S\nb;2.500000;4.000000;0.000000\n"),
        ("Z (mm)\tY (mm)\tX (mm)\n3\t2\t-1\n", "Z (mm),Y (mm),X (mm)\n0.000000,0.000000,-2.000000\n"),
    ],
)
def test_points_go_where_the_image_goes(table, expected):
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), "t.tfm")
    Path("in.csv").write_text(table)
    run("apply t.tfm in.csv -o out.csv")
    assert Path("out.csv").read_text() == expected


@pytest.mark.parametrize("name", ["field.nii", "field.nii.gz"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_a_field_s_intent_says_whether_its_vectors_are_in_ras(name, kind):
    field = kind(np.broadcast_to(np.float32([1, 2, 3]), (8, 8, 8, 1, 3)), np.eye(4))
    for intent, expected in (("displacement vector", [4, 5, 6]), ("vector", [2, 1, 6])):
        field.header.set_intent(intent)
        nibabel.save(field, name)
        np.testing.assert_allclose(imaging.read_transform(name)([3, 3, 3]), [expected], atol=1e-4)
    field.header.set_intent("vector", name="NREG_TRANS")
    nibabel.save(field, name)
    with pytest.raises(InputError, match="NiftyReg have other conventions"):
        imaging.read_transform(name)


def test_slicer_s_fiducials_are_refused_unless_x_y_and_z_are_lps():
    table = "# CoordinateSystem = {}\n# columns = id,x,y,z\n1,10,20,30\n"
    Path("in.csv").write_text(table.format("LPS"))
    assert imaging.apply(np.eye(4), "in.csv").ras.tolist() == [[-10, -20, 30]]
    for system in ("RAS", "0", "IJK"):
        Path("in.csv").write_text(table.format(system))
        with pytest.raises(InputError, match="line 1: its coordinate system is"):
            imaging.apply(np.eye(4), "in.csv")


def test_a_series_keeps_its_gradients_with_its_anatomy():
    volume = scan()
    table = imaging.Gradients(np.array([0.0, 1000]), np.array([[0.0, 0, 0], [1, 0, 0]]))
    series = imaging.Series(np.stack([volume.data] * 2, axis=-1), volume.affine, gradients=table)
    moved = imaging.apply(motion((0, 0, 90)), series, volume)
    np.testing.assert_allclose(moved.gradients.directions[1], (0, -1, 0), atol=1e-9)
    np.testing.assert_array_equal(moved[1].data, imaging.apply(motion((0, 0, 90)), volume, volume).data)


def test_points_beyond_a_field_come_with_a_warning():
    with pytest.warns(InputWarning, match="does not reach.* 1 of 2 points"):
        imaging.apply(imaging.register("fixed.nii", "moving.nii"), [[0, 0, 0], [500, 0, 0]], inverse=True)


HEAD = "#Insight Transform File V1.0\nTransform: "


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n", "not a transform of ITK's"),
        (HEAD + "BSplineTransform_double_3_3\nParameters: 1\n", "holds a BSplineTransform"),
        (HEAD + "AffineTransform_double_3_3\nParameters: 1 0 0\n", "needs 12 parameters"),
        (HEAD + "TranslationTransform_double_3_3\nParameters: 1,5 0 0\n", "line 3"),
        (HEAD + "AffineTransform_double_2_2\nParameters: 1 1 1 1 0 0\nFixedParameters: 0 0\n", "singular"),
    ],
)
def test_a_bad_transform_names_its_fault(text, cause):
    Path("t.tfm").write_text(text)
    with pytest.raises(InputError, match=cause):
        imaging.read_transform("t.tfm")


@pytest.mark.parametrize(
    ("line", "table", "cause"),
    [
        ("fixed.nii moving.nii --like fixed.nii -o out.nii", "", "not a displacement field"),
        ("t.tfm moving.nii -o out.nii", "", "needs --like"),
        ("t.tfm in.csv -o t.tfm", "x,y,z\n1,2,3\n", "overwrite"),
        ("t.tfm in.csv -o out.csv", "1,2,3\n", "needs a header"),
        ("t.tfm in.csv -o out.csv", "x,y,z\n1,2,three\n", "line 2: z must be a number"),
        ("t.tfm in.csv -o out.csv", "x,y,z\n1,5,2,5,3,5\n", "line 2: has 6 cells"),
        ("t.tfm in.csv -o out.csv", "x,y,height\n1,2,3\n", "name its third column z"),
    ],
)
def test_the_command_names_the_fault_and_writes_nothing(capsys, line, table, cause):
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), "t.tfm")
    Path("in.csv").write_text(table)
    assert cli.run(["apply", *line.split()]) == 1
    assert cause in capsys.readouterr().err and not list(Path().glob("out*"))
