import numpy as np
import pytest

from biolanes import InputError, InputWarning, cli, imaging
from biolanes.imaging import Volume
from biolanes.imaging.registration import folding
from biolanes.imaging.registration.grids import Grid
from tests.imaging.lesions import dice, pattern
from tests.imaging.scans import displaced, error, head, motion, places, scan, waves


@pytest.mark.parametrize("metric", ["ncc", "mi", "ssd"])
@pytest.mark.parametrize("transform", ["rigid", "affine"])
def test_linear_motion_is_recovered_on_an_oblique_grid(transform, metric):
    moving = scan(degrees=(20, -10, 5))
    truth = motion((5, -4, 12), (3, -2, 2)) @ np.diag([1.06, 0.95, 1, 1] if transform == "affine" else [1] * 4)
    shift = places(moving) @ (truth[:3, :3] - np.eye(3)).T + truth[:3, 3]
    found = imaging.register(displaced(moving, shift), moving, transform=transform, metric=metric)
    assert found.converged and error(found, shift) < 0.15
    np.testing.assert_allclose(found.jacobian.data, np.linalg.det(truth), atol=1e-5 if transform == "rigid" else 0.02)


@pytest.mark.parametrize(
    "shape", [(44, 40, 22), (65, 47), (65, 47, 1), (1, 50, 45), (50, 1, 45), (51, 49, 2), (3, 45, 41), (17, 33, 19)]
)
def test_a_known_warp_is_recovered_at_any_shape(shape):
    moving = scan(shape, (1.1, 1.0, 1.3), (15, 25, -30))
    truth = waves(moving)
    found = imaging.register(displaced(moving, truth), moving)
    assert found.warped.shape == found.jacobian.shape == shape and found.converged
    assert error(found, truth) < 0.3
    assert found.jacobian.data.min() > 0


@pytest.mark.parametrize(("metric", "chosen"), [(None, "edges"), ("mi", "mi")])
def test_a_warp_is_recovered_between_modalities(metric, chosen):
    moving = scan()
    truth = waves(moving)
    fixed = Volume(np.abs(displaced(moving, truth).data - 100), moving.affine, "CT")
    found = imaging.register(fixed, Volume(moving.data, moving.affine, "MR"), metric=metric)
    assert found.metric == chosen and error(found, truth) < 0.5


def test_the_result_is_the_same_for_any_threads_and_memory_order():
    moving = scan()
    fixed = displaced(moving, waves(moving))
    one = imaging.register(fixed, moving, metric="mi", threads=1)
    other = imaging.register(fixed.with_data(np.asfortranarray(fixed.data)), moving, metric="mi", threads=3)
    np.testing.assert_array_equal(one.displacement, other.displacement)


def test_the_same_anatomy_on_a_flipped_and_turned_grid_does_not_move():
    fixed = scan()
    reorder = np.array([[0, 0, -1, 43], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    found = imaging.register(fixed, Volume(fixed.data[::-1].transpose(1, 2, 0), fixed.affine @ reorder))
    assert np.linalg.norm(found.displacement, axis=-1).mean() < 0.05


def test_a_coils_shading_does_not_pull_aligned_scans_apart():
    brain = head((50, 60, 70), (100, 100, 64))
    radius = np.linalg.norm(places(brain) / np.multiply(brain.shape, 0.85), axis=-1)
    skull = np.exp(-(((radius - 0.85) / 0.04) ** 2))
    scalp = np.exp(-(((radius - 0.95) / 0.03) ** 2))
    even = brain.with_data(brain.data * (1 - 0.9 * skull) + 60 * scalp)
    found = imaging.register(even.with_data(even.data * np.exp(radius.clip(0, 1.2) ** 2)), even)
    assert found.converged and found.metric == "ncc"
    assert np.percentile(np.linalg.norm(found.displacement, axis=-1)[radius < 1], 99) < 3


def test_unrelated_images_and_wild_fields_end_without_a_fold():
    with pytest.warns(InputWarning, match="may not show the same anatomy"):
        found = imaging.register(pattern((40, 36, 30), 1), pattern((40, 36, 30), 1, 5), metric="ssd")
    slopes = np.stack(np.gradient(found.displacement, axis=(0, 1, 2)), axis=-1) + np.eye(3)
    np.testing.assert_allclose(found.jacobian.data, np.linalg.det(slopes), atol=1e-3)
    assert found.jacobian.data.min() > 0
    grid = Grid((32, 20, 10), np.eye(4))
    for field in (
        np.stack([5 * pattern(grid.shape, 1, seed) for seed in range(3)]),
        np.pad([[[[3]]]], [(0, 2), (4, 5), (9, 10), (9, 22)]),
    ):
        field = field.astype(np.float32)
        folding.unfold(field, grid)
        assert folding.determinants(field, grid)[1].min() >= folding.LEAST_JACOBIAN


@pytest.mark.parametrize(
    ("shape", "degrees"), [((44, 40, 22), (10, 20, 30)), ((9, 40, 42), (0, 0, 0)), ((61, 50), (0, 0, 25))]
)
def test_simpleitk_applies_the_commands_field_to_the_same_result(tmp_path, monkeypatch, capsys, shape, degrees):
    sitk = pytest.importorskip("SimpleITK")
    monkeypatch.chdir(tmp_path)
    moving = scan(shape, degrees=degrees)
    imaging.write(displaced(moving, waves(moving)), "fixed.nii")
    moving = Volume(moving.data[2:, :-3], motion((0, 0, 4), (2, 1, 0)) @ moving.affine)
    imaging.write(moving, "moving.nii.gz")
    imaging.write(moving.with_data((moving.data // 20 * 1000).astype(np.int32)), "labels.nii")
    line = "register fixed.nii moving.nii.gz -o warped.nii --field u.nii.gz --jacobian j.nii --labels labels.nii"
    assert cli.run([*line.split(), "--warped-labels", "moved.nii"]) == 0
    assert capsys.readouterr().out.startswith("fluid registration by ncc, converged\nfit 0.9")
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage("u.nii.gz", sitk.sitkVectorFloat64))
    for source, ours, how in (
        ("moving.nii.gz", "warped.nii", sitk.sitkLinear),
        ("labels.nii", "moved.nii", sitk.sitkNearestNeighbor),
    ):
        theirs = sitk.GetArrayFromImage(
            sitk.Resample(sitk.ReadImage(source), sitk.ReadImage("fixed.nii"), transform, how)
        )
        written = sitk.GetArrayFromImage(sitk.ReadImage(ours))
        assert written.dtype == theirs.dtype and np.mean(np.abs(written - theirs) > 0.01) < 1e-3


def test_a_nan_voxel_is_counted_and_does_not_spread():
    moving = scan()
    truth = waves(moving)
    fixed = displaced(moving, truth)
    moving.data[20, 20, 10] = np.nan
    with pytest.warns(InputWarning, match="1 voxel is NaN") as caught:
        found = imaging.register(fixed, moving)
        assert np.isfinite(found.warped.data).all()
    assert len(caught) == 1 and error(found, truth) < 0.3


def test_scans_that_do_not_overlap_are_refused_unless_told_to_start_from_their_centres():
    fixed = scan()
    far = Volume(fixed.data, motion((0, 0, 0), (0, 0, 300)) @ fixed.affine, name="far.nii")
    with pytest.raises(InputError, match=r"far\.nii don't overlap.* 300 mm"):
        imaging.register(fixed, far)
    found = imaging.register(fixed, far, transform="rigid", start="centres")
    np.testing.assert_allclose(found.affine[:3, 3], (0, 0, 300), atol=0.05)


@pytest.mark.parametrize(
    ("moving", "options", "cause"),
    [
        (np.ones((44, 40, 22)), {}, "all equal"),
        (pattern((44, 40), 1), {}, "3D, but .* 2D"),
        (np.ones((4, 4, 4, 4)), {}, "4D"),
        (scan().data * 1j, {}, "complex"),
        (scan(), {"metric": "best"}, "metric must be one of"),
        (scan(), {"smoothness": 0}, "smoothness must be from"),
        (scan(), {"fixed_mask": np.zeros((44, 40, 22))}, "marks no voxel"),
        (scan(), {"moving_mask": np.ones((4, 4, 4))}, "that scan's shape"),
        (scan(), {"start": -np.eye(3)}, "4 x 4"),
    ],
)
def test_bad_input_names_its_cause(moving, options, cause):
    with pytest.raises(InputError, match=cause):
        imaging.register(scan(), moving, **options)


@pytest.mark.parametrize(
    ("more", "cause"),
    [("-o a.nii", "overwrite"), ("-o c.nii --labels a.nii", "go together"), ("-o c.nii --field u.nrrd", "NIfTI")],
)
def test_the_command_refuses_before_it_works(tmp_path, monkeypatch, capsys, more, cause):
    monkeypatch.chdir(tmp_path)
    imaging.write(scan(), "a.nii")
    assert cli.run(["register", "a.nii", "a.nii", *more.split()]) == 1
    assert cause in capsys.readouterr().err and [path.name for path in tmp_path.iterdir()] == ["a.nii"]


def test_two_real_brains(shared):
    def halved(name):
        volume = imaging.read(shared / "imaging" / "brains" / f"{name}.nii.gz")
        return Volume(volume.data[::2, ::2, ::2], volume.affine @ np.diag([2, 2, 2, 1]))

    wanted = halved("a_labels").data
    found = imaging.register(halved("a_t1"), halved("b_t1")).apply_to_labels(halved("b_labels")).data
    assert np.mean([dice(wanted == label, found == label) for label in (2, 4, 10, 11, 12, 16, 17, 41, 43, 49)]) > 0.78
