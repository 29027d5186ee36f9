import numpy as np
import pytest
from dipy.denoise.localpca import mppca
from scipy import ndimage

from biolanes import InputError, InputWarning, cli, imaging


def scan(shape=(14, 13, 12), frames=24, sigma=3.0):
    """Three components, each with a smooth map and a course of its own."""
    random = np.random.default_rng(0)
    maps = ndimage.gaussian_filter(random.standard_normal((*shape, 3)), (1.5, 1.5, 1.5, 0))
    clean = 200 + 20 * maps / maps.std() @ random.standard_normal((3, frames))
    return clean, (clean + random.normal(0, sigma, clean.shape)).astype(np.float32)


def test_it_finds_dipys_noise_level_and_leaves_no_more_error():
    clean, image = scan()
    peer, levels = mppca(image, return_sigma=True)
    restored = imaging.denoise(image)
    assert restored.history[:3] == ("mppca", "gaussian", pytest.approx(np.median(levels), rel=0.05))
    assert abs(restored.history.sigma - 3) <= abs(np.median(levels) - 3)
    np.testing.assert_allclose(restored.history.noise_map.data, 3, rtol=0.1)
    assert np.std(restored.data - clean) < 1.02 * np.std(peer - clean)


@pytest.mark.parametrize(("shape", "frames"), [((30, 31, 1), 20), ((9, 3, 25), 8), ((7, 7, 6), 150)])
def test_thin_and_long_series_are_denoised(shape, frames):
    clean, image = scan(shape, frames)
    restored = imaging.denoise(image)
    assert restored.history.sigma == pytest.approx(3, rel=0.07) and np.std(restored.data - clean) < 2


@pytest.mark.parametrize(("frames", "rank"), [(32, 28), (64, 56), (120, 40), (124, 80), (200, 110)])
def test_the_level_is_right_at_a_high_rank_and_in_a_square_patch(frames, rank):
    random = np.random.default_rng(0)
    maps = random.standard_normal((7, 7, 7, rank)) * np.geomspace(10, 2, rank)
    clean = maps @ random.standard_normal((rank, frames))
    restored = imaging.denoise(clean + random.standard_normal(clean.shape))
    assert restored.history.sigma == pytest.approx(1, rel=0.07)
    assert np.std(restored.data - clean) < 1


def test_a_real_series_of_nearly_square_patches_has_the_level_that_regression_finds(shared):
    """What the other frames can't predict of a frame is its noise, and a little of theirs."""
    series = imaging.read_series(shared / "linalg/dwi/small_101D.nii.gz")
    voxels = series.data.reshape(-1, len(series))
    unexplained = 1 / np.diag(np.linalg.inv(np.cov(voxels.T, ddof=len(series))))
    assert 0.75 < imaging.denoise(series).history.sigma / np.median(unexplained) ** 0.5 < 1


def test_strong_anatomy_does_not_swamp_the_noise_in_single_precision():
    clean, image = scan()
    anatomy = np.random.default_rng(1).uniform(0, 3e4, (*clean.shape[:3], 1)).astype(np.float32)
    restored = imaging.denoise(image + anatomy)
    assert restored.history.sigma == pytest.approx(3, rel=0.05) and np.std(restored.data - anatomy - clean) < 1.6


def test_masked_and_missing_voxels_are_neither_used_nor_changed():
    _, image = scan()
    image[:6] = 0
    image[10, 5, 5, 3] = np.nan
    with pytest.warns(InputWarning, match="NaN"):
        restored = imaging.denoise(image)
    assert not restored.data[:6].any() and restored.history.missing_voxels == 1
    np.testing.assert_array_equal(restored.data[10, 5, 5], image[10, 5, 5])
    assert np.isnan(restored.data).sum() == 1
    assert restored.history.noise_map.data[6].mean() == pytest.approx(3, rel=0.07)


def test_the_result_depends_on_neither_threads_nor_unit():
    _, image = scan((30, 30, 20), 16)
    expected = imaging.denoise(image, threads=1).data
    np.testing.assert_array_equal(imaging.denoise(image * 2.0**70, threads=3).data / 2.0**70, expected)
    np.testing.assert_array_equal(imaging.denoise(np.full((6, 6, 6, 6), 8)).data, 8)


def test_a_short_series_is_denoised_frame_by_frame_at_one_level():
    clean, image = scan((24, 24, 24), 3, sigma=20)
    restored = imaging.denoise(imaging.Series(image, modality="MR"))
    assert restored.history.method == "nlm" and np.std(restored.data - clean) < 14
    with pytest.raises(InputError, match="at least 5 frames"):
        imaging.denoise(image, method="mppca")


def test_the_command_keeps_the_table_and_spares_the_inputs(tmp_path, capsys):
    _, image = scan()
    table = imaging.Gradients(np.arange(24.0) * 100, np.tile([0, 0.6, 0.8], (24, 1)))
    imaging.write(imaging.Series(image, gradients=table, interval=2), source := str(tmp_path / "dwi.nii"))
    outputs = ["-o", str(tmp_path / "out.nii.gz"), "--noise-map", str(tmp_path / "sigma.nii")]
    assert cli.run(["denoise", source, *outputs]) == 0
    assert "method: mppca" in capsys.readouterr().out
    written = imaging.read_series(tmp_path / "out.nii.gz")
    np.testing.assert_array_equal(written.data, imaging.denoise(source).data)
    assert written.interval == 2 and imaging.read(tmp_path / "sigma.nii").shape == image.shape[:3]
    assert (tmp_path / "out.bvec").read_text() == (tmp_path / "dwi.bvec").read_text()
    assert cli.run(["denoise", source, "-o", f"{source}.gz"]) == 1
    assert "would overwrite the input" in capsys.readouterr().err
