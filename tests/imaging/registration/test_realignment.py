import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from biolanes import InputError, InputWarning, cli, imaging
from tests.imaging.lesions import pattern
from tests.imaging.scans import displaced, head, motion, places, shift_of

SHAPE = (40, 44, 30)
MOTIONS = np.array([np.eye(4), motion((1, -2, 3), (1, 0.5, -1)), motion((0, 0, 12), (-3, 2, 0))])


def moving_head(contrasts=((30, 60, 100), (31, 60, 100), (30, 61, 100))):
    heads = [head(levels, SHAPE) for levels in contrasts]
    frames = [displaced(each, shift_of(np.linalg.inv(m), each)).data for each, m in zip(heads, MOTIONS, strict=True)]
    table = imaging.Gradients(np.array([0.0, 1000, 1000]), np.array([[0.0, 0, 0], [0, 1, 0], [1, 0, 0]]))
    return imaging.Series(np.stack(frames, axis=-1), heads[0].affine, gradients=table, interval=2.0)


def worst_error(found, series):
    points = places(series[0])[series[0].data > 15]
    differences = found.transforms - MOTIONS
    return np.linalg.norm(differences[:, :3, :3] @ points.T + differences[:, :3, 3:], axis=1).mean(axis=1).max()


def test_the_command_undoes_the_motion_and_turns_the_gradients(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    imaging.write(moving_head(), "dwi.nii.gz")
    assert cli.run(["realign", "dwi.nii.gz", "-o", "still.nii.gz", "--motion", "motion.tsv"]) == 0
    assert capsys.readouterr().out.startswith("realigned 3 of 3 frames")
    still = imaging.read_series("still.nii.gz")
    assert still.interval == 2 and np.abs(still[2].data - still[0].data)[8:-8, 8:-8, 8:-8].mean() < 2.5
    # The head has turned by 12 degrees about z, so to the head the scanner's x has turned back by as much.
    np.testing.assert_allclose(still.gradients.directions[2], (0.978, -0.208, 0), atol=0.003)
    table = np.genfromtxt("motion.tsv", names=True, delimiter="\t")
    shifts = np.column_stack([table[f"trans_{axis}"] for axis in "xyz"])
    turns = np.column_stack([table[f"rot_{axis}"] for axis in "xyz"])
    np.testing.assert_allclose(shifts, MOTIONS[:, :3, 3], atol=0.05)
    np.testing.assert_allclose(turns, Rotation.from_matrix(MOTIONS[:, :3, :3]).as_euler("xyz"), atol=0.003)
    assert table["framewise_displacement"][1] == pytest.approx(2.5 + 50 * np.radians(6), abs=0.3)


def test_frames_of_another_contrast_are_realigned_alike_on_any_threads():
    series = moving_head([(100, 30, 60), (10, 40, 25), (12, 25, 40)])
    found = imaging.realign(series, threads=1)
    assert worst_error(found, series) < 0.2
    np.testing.assert_array_equal(found.series.data, imaging.realign(series, threads=3).series.data)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_frame_without_the_anatomy_is_left_and_named(tmp_path, noise):
    series = moving_head()
    series.data[..., 1] = np.random.default_rng(0).normal(0, noise, SHAPE)
    with pytest.warns(InputWarning, match="were not moved: 1$"):
        found = imaging.realign(series)
    found.write_motion(tmp_path / "motion.tsv")
    assert (tmp_path / "motion.tsv").read_text().splitlines()[2].startswith("n/a\t")
    np.testing.assert_allclose(found.series[1].data, series[1].data, atol=1e-6)


def test_a_small_crop_is_not_moved_to_fit_by_chance():
    frames = np.stack([pattern((10, 10, 10), 0.7, seed) for seed in (0, 0, 1, 2, 3, 4)], axis=-1)
    with pytest.warns(InputWarning, match="were not moved: 2, 3, 4, 5$"):
        found = imaging.realign(frames)
    assert np.abs(found.motion).max() < 0.01


@pytest.mark.filterwarnings("ignore:.*were not moved")
def test_a_crop_of_one_tract_is_not_turned_about_it():
    x, y, _ = np.indices((10, 10, 10)) - 4.5
    tract = 100 * np.exp(-(x**2 + y**2) / 12)
    frames = tract[..., None] + np.random.default_rng(0).normal(0, 6, (10, 10, 10, 12))
    assert np.abs(imaging.realign(frames).motion[:, 3:]).max() < 0.25


@pytest.mark.parametrize(
    ("frames", "options", "cause"), [(1, {}, "only one frame"), (2, {"reference": 2}, "no frame 2"), (2, {}, "blank")]
)
def test_bad_input_names_its_cause(frames, options, cause):
    with pytest.raises(InputError, match=cause):
        imaging.realign(np.zeros((*SHAPE, frames)), **options)
